"""The promises, checked against the emulator's state and never the library's."""

import re
from collections import Counter
from dataclasses import replace
from itertools import chain

from nodepools import Autoscaling, BlockedError, InvalidInputError, NotFoundError
from tests.campaign import kinds
from tests.campaign.availability import Availability
from tests.campaign.late_refusals import is_excused
from tests.campaign.violation import Violation
from tests.campaign.world import FOREIGN_LABELS, FOREIGN_TAGS, portrait
from tests.inside import inside

_RECORD = re.compile(r"v[12]\.\w+\.size(\d+)(?:\.min(\d+)\.max(\d+))?\.")
_MOST_FOR_A_NODE = 7
_ROUNDING = 1e-6
_SCHEDULING = 2.0
"""What a busy machine may add on the real clock."""


class Oracle:
    def __init__(self, world, scenario):
        self._world = world
        self._largest = {}
        self._records = {}
        self._seen_on_the_way = []
        self.availability = Availability(world, scenario)
        world.watchers.append(self._watch)

    # When one call ends

    def check_deadline(self, call):
        world = self._world
        late = max(call.latest_request, world.now - call.due_at)
        if late > (_SCHEDULING if world.is_real else _ROUNDING):
            raise Violation("deadline missed", f"by {late:.2f} s")

    def check_success(self, call):
        world = self._world
        goals = call.scenario.goals(world, world.pools_of(call.scenario))
        if missed := [name for name, holds in goals.items() if not (holds or name in call.reached)]:
            self._raise_what_was_seen()
            pools = (*world.emulator.pools.values(), *world.node_pools)
            raise Violation(
                "false success", f"{missed} in { {p.name: portrait(p) for p in pools} }"
            )
        self.availability.check_recovery(call)

    def check_changes(self, call, answer):
        """It owns up to its writes, and refuses before the first unless it has had news since."""
        changes = [write.what for write in call.writes if not write.is_note]
        if changes and not getattr(answer, "changed", False):
            raise Violation("change not told", changes)
        if not call.scenario.writes and (sent := [w.what for w in call.writes if w.in_cloud]):
            raise Violation("bystander changed", f"needless writes {sent}")
        if isinstance(answer, BlockedError | InvalidInputError | NotFoundError):
            if call.writes and not is_excused(self._world, call, answer):
                raise Violation("refused after a change", answer)
            self._world.happened.append(f"refused {'after' if call.writes else 'before'} a write")

    # When all have ended

    def check_state(self):
        """What must hold however they ended."""
        world = self._world
        self._watch()
        self._raise_what_was_seen()
        for call in world.calls:
            if call.latest_request > (_SCHEDULING if world.is_real else _ROUNDING):
                raise Violation("deadline missed", f"by a request, {call.latest_request:.2f} s")
        evicted = Counter(inside(world.box).karpenter.evicted)
        if ours := evicted - Counter(world.too_late_for_karpenter):
            raise Violation("left to Karpenter to evict", list(ours))
        self._check_casualties()
        self.availability.check_budgets()
        self._check_bystanders()
        self._check_foreign_settings()

    def check_settings_are_back(self):
        """What must hold once no call is unfinished, and nothing is parked or drained."""
        for pool in filter(self._world.exists, self._world.named.values()):
            due = kinds.settings_due(pool, self._world.first_settings[pool.name])
            if (now := kinds.settings(pool)) != due:
                raise Violation("setting not put back", f"{pool.name}: {due} to {now}")

    def _check_casualties(self):
        world = self._world
        # A teardown takes the pods that are left with the cluster.
        casualties = world.box.casualties()[: world.casualties_before_teardown]
        if ours := [pod for n, pod in enumerate(casualties) if n not in world.outside_casualties]:
            raise Violation("undrained machine removed", ours)

    def _check_bystanders(self):
        world = self._world
        for pool, before in world.bystanders.items():
            if world.may_be_deleting(pool) and not world.recreated_cluster:
                continue  # It goes with its cluster.
            if (
                pool in world.changed_bystanders
                or not world.exists(pool)
                or portrait(pool) != before
            ):
                raise Violation("bystander changed", f"{pool.name}: {before} to {portrait(pool)}")
            if nodes := world.cordons() & {machine.node for machine in pool.active}:
                raise Violation("bystander changed", f"{sorted(nodes)} cordoned")

    def _check_foreign_settings(self):
        world = self._world
        for pool in filter(world.exists, world.named.values()):
            kept = FOREIGN_TAGS.items() <= pool.tags.items()
            if not (
                kept and (pool.name == "spare" or FOREIGN_LABELS.items() <= pool.labels.items())
            ):
                raise Violation("foreign setting lost", portrait(pool))
        if lifted := world.lifted_foreign_cordons():
            raise Violation("foreign setting lost", f"the cordon on {lifted}")

    def _raise_what_was_seen(self):
        for violation in self._seen_on_the_way:
            raise violation

    # At every request

    def _watch(self, *, contested=()):
        world = self._world
        running = [call for call in world.calls if not call.is_over]
        # A successor is neither named nor a bystander.
        at_stake = [pool for pool in contested if pool not in world.bystanders]
        for call in (each for each in running if at_stake or self._has_a_rival(each)):
            goals = call.scenario.goals(world, world.pools_of(call.scenario))
            call.reached.update(name for name, holds in goals.items() if holds)
        for pool in world.node_pools:
            if stripped := pool.unguarded():
                self._seen_on_the_way.append(Violation("finalizer stripped", stripped))
        for pool in filter(world.exists, world.named.values()):
            self._seen_on_the_way += self._trespasses(pool)
            acting = [
                call.scenario for call in world.calls if pool in world.pools_of(call.scenario)
            ]
            self._note_partial_growth(pool)
            self._note_kept_successors(pool, acting)
            if acting and acting[0].keeps_record and not self._is_recoverable(pool):
                self._seen_on_the_way.append(Violation("record lost", portrait(pool)))
            self._watch_size(pool, running, pool in contested)

    def _note_partial_growth(self, pool):
        """A pool may grow zone by zone, and a rival may find it halfway."""
        world, sizes = self._world, self._world.sizes_seen[pool.name]
        is_halfway = world.original[pool.name].size < pool.size < max(sizes)
        if is_halfway and pool is world.named.get(world.shared_pool):
            sizes.add(pool.size)

    def _note_kept_successors(self, pool, acting):
        """A park, or a restore that finishes, counts the machines that a `replace_nodes` added."""
        record, sizes = pool.tags.get("nodepools-record", ""), self._world.sizes_seen[pool.name]
        last, self._records[pool] = self._records.get(pool, ""), record
        has_finished = ".restoring." in last and not record
        is_kept = has_finished or (last and ".parking." in record and record != last)
        is_swap = any(each.adds_successors for each in acting)
        if is_kept and is_swap and pool.size <= int(_RECORD.match(last)[1]) + _MOST_FOR_A_NODE:
            sizes.add(pool.size)
            self._note_widened_bounds(pool)

    def _note_widened_bounds(self, pool):
        """It raises the maximum to cover them, and must say so."""
        world = self._world
        bounds, told = world.original[pool.name].autoscaling, (c.findings for c in world.calls)
        if bounds and pool.size > bounds.max and "bounds-widened" in {f.code for f in chain(*told)}:
            widened = Autoscaling(bounds.min, pool.size)
            world.original[pool.name] = replace(world.original[pool.name], autoscaling=widened)
            if "bounds" in (first := world.first_settings[pool.name]):
                first["bounds"] = widened

    def _has_a_rival(self, call):
        """Whether a call with another aim is at work on its pool, or the cloud on its behalf."""
        world, name = self._world, self._world.shared_pool
        rivals = (c for c in world.calls if c.scenario is not call.scenario)
        return name in call.scenario.pools and any(
            name in each.scenario.pools and (not each.is_over or each.is_in_doubt(world))
            for each in rivals
        )

    def _watch_size(self, pool, running, is_contested):
        """While only restores act on a pool, it does not shrink."""
        world, largest = self._world, self._largest.pop(pool, 0)
        if pool.size < largest:
            self._seen_on_the_way.append(Violation("restore shrank", portrait(pool)))
        ours = [call for call in world.calls if pool in world.pools_of(call.scenario)]
        recent = (call for call in ours if call in running or call.is_in_doubt(world))
        if (
            ours
            and not is_contested
            and ours[-1] in running
            and all(c.scenario.wakes for c in recent)
        ):
            self._largest[pool] = self._size_to_keep(pool)

    def _trespasses(self, pool):
        before, kind = self._world.first_settings[pool.name], kinds.kind_of(pool)
        if kind == kinds.ASG and (resumed := before["suspended"].difference(pool.suspended)):
            yield Violation("foreign setting lost", f"the suspension of {sorted(resumed)}")
        if kind in kinds.KARPENTER:
            template = pool.object["spec"]["template"]
            if template != before["spec"]["template"]:
                yield Violation("template changed", template)

    def _size_to_keep(self, pool):
        quirks = self._world.emulator.quirks
        if "needs-count" in quirks:  # A write then repeats a count, which may miss a new machine.
            kept = [each for each in pool.active if not self._world.just_autoscaled(each)]
            return min(pool.size, len(kept))
        # There the cloud itself takes back a size for which it failed to start machines.
        return min(pool.size, len(pool.active)) if "rolls-back" in quirks else pool.size

    def _is_recoverable(self, pool):
        world = self._world
        bounds, sizes = world.original[pool.name].autoscaling, world.sizes_seen[pool.name]
        if record := _RECORD.match(pool.tags.get("nodepools-record", "")):
            size, *limits = (int(number) for number in record.groups() if number)
            return size in sizes and limits == ([bounds.min, bounds.max] if bounds else [])
        return (pool.size >= min(sizes) and pool.autoscaling == bounds) or world.may_be_deleting(
            pool
        )
