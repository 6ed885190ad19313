"""The promises, checked against the emulator's state and never the library's."""

import re

from tests.campaign import kinds
from tests.campaign.world import FOREIGN_LABELS, FOREIGN_TAGS, REPLICAS, portrait
from tests.inside import before_each_request, inside

_RECORD = re.compile(r"v[12]\.\w+\.size(\d+)(?:\.min(\d+)\.max(\d+))?\.")


class Violation(Exception):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


class Oracle:
    def __init__(self, world, scenario):
        self._world, self._scenario = world, scenario
        self._writes_before = len(world.box.writes())
        self._largest = {}
        self._seen_on_the_way = []
        self.restoring = scenario.starts_parked
        self.guards_record = scenario.keeps_record
        before_each_request(world.box, self._watch)
        world.watchers.append(self._watch)

    def check_success(self, achieved):
        if not achieved(self._world):
            for cause in self._seen_on_the_way:
                raise cause
            pools = (*self._world.emulator.pools.values(), *self._world.node_pools)
            raise Violation("false success", {pool.name: portrait(pool) for pool in pools})

    def check_settings_are_back(self):
        """What must hold once no call is unfinished, and nothing is parked or drained."""
        for pool in filter(self._world.exists, self._world.named.values()):
            due = kinds.settings_due(pool, self._world.first_settings[pool.name])
            if (now := kinds.settings(pool)) != due:
                raise Violation("setting not put back", f"{pool.name}: {due} to {now}")

    def check_state(self):
        """What must hold whenever a call has ended, however it ended."""
        self._watch()
        for violation in self._seen_on_the_way:
            raise violation
        if not self._scenario.stops_pods:
            self._check_pods()
        if evicted := inside(self._world.box).karpenter.evicted:
            raise Violation("left to Karpenter to evict", evicted)
        self._check_bystanders()
        self._check_foreign_settings()

    def _watch(self, _exchange=None):
        """What must hold at every request."""
        for pool in self._world.node_pools:
            if stripped := pool.unguarded():
                self._seen_on_the_way.append(Violation("finalizer stripped", stripped))
        for pool in filter(self._world.exists, self._world.named.values()):
            self._seen_on_the_way += self._trespasses(pool)
            if self.guards_record and not self._is_recoverable(pool):
                self._seen_on_the_way.append(Violation("record lost", portrait(pool)))
            if self.restoring:
                if pool.size < self._largest.get(pool, 0):
                    self._seen_on_the_way.append(Violation("restore shrank", portrait(pool)))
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
        original, sizes = self._world.original[pool.name], self._world.sizes_seen[pool.name]
        bounds = original.autoscaling
        if record := _RECORD.match(pool.tags.get("nodepools-record", "")):
            size, *limits = (int(number) for number in record.groups() if number)
            return size in sizes and limits == ([bounds.min, bounds.max] if bounds else [])
        return pool.size >= original.size and pool.autoscaling == bounds

    def _check_pods(self):
        world = self._world
        if casualties := set(world.box.casualties()) - world.outside_casualties:
            raise Violation("undrained machine removed", sorted(casualties))
        fewest = world.fewest_undisrupted if world.disrupted else world.box.fewest_ready("web")
        if fewest < REPLICAS - 1 and self._scenario.has_spare:
            raise Violation("budget broken", f"{fewest} of {REPLICAS} ready")

    def _check_bystanders(self):
        world = self._world
        cordoned = set(world.box.cordoned()) - world.foreign_cordons
        spared = world.recreated_cluster or not self._scenario.takes_cluster
        for pool, before in world.bystanders.items() if spared else ():
            if not world.exists(pool) or portrait(pool) != before:
                raise Violation("bystander changed", f"{pool.name}: {before} to {portrait(pool)}")
            if nodes := cordoned & {machine.node for machine in pool.machines}:
                raise Violation("bystander changed", f"{sorted(nodes)} cordoned")
        if not self._scenario.writes and (writes := world.box.writes()[self._writes_before :]):
            raise Violation("bystander changed", f"needless writes {writes}")

    def _check_foreign_settings(self):
        world = self._world
        for pool in filter(world.exists, world.named.values()):
            kept = FOREIGN_TAGS.items() <= pool.tags.items() or pool.tags is pool.labels
            if not (kept and FOREIGN_LABELS.items() <= pool.labels.items()):
                raise Violation("foreign setting lost", portrait(pool))
        if lifted := world.foreign_cordons - set(world.box.cordoned()):
            raise Violation("foreign setting lost", f"the cordon on {sorted(lifted)}")
