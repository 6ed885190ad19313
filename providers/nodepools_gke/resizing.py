"""Setting a pool's size. GKE gives every zone the same. Any other shape takes Compute Engine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from nodepools import AccessDeniedError, Finding, FindingCode, OperationFailedError
from nodepools.provider import Change, Mismatch, Poll, PoolState, ResourceId, Sizing, counted
from nodepools_gke import flex_start
from nodepools_gke.client import GkeClient
from nodepools_gke.groups import groups_of
from nodepools_gke.operations import gke_change, last_failure
from nodepools_gke.permissions import UPDATE_GROUPS
from nodepools_gke.sizing import grown, recorded_shape, zone_sizes


@dataclass(frozen=True)
class Resizer:
    client: GkeClient
    pool: ResourceId
    state: PoolState

    def towards(self, goal: Sizing) -> Change | None:
        size = self.state.sizing.size
        if goal.size == size:
            return None
        if goal.size == 0:
            return self._empty()
        return self._grow(goal) if goal.size > size else self._call_off(size - goal.size)

    def add_in(self, zones: Sequence[str]) -> Change:
        sizes = zone_sizes(groups_of(self.state))
        if flex_start.is_queued(self.state.raw) or sizes.keys().isdisjoint(zones):
            return self._grow(Sizing(self.state.sizing.size + len(zones)))
        return self._grow_zone(sizes, {zone: n + zones.count(zone) for zone, n in sizes.items()})

    def _empty(self) -> Change:
        change = self._set_size(0, 0)
        if not flex_start.is_flex_start(self.state.raw):
            return change
        group = next(each for each in groups_of(self.state) if each.size)
        description = f"ask Compute Engine for no machines in {group.zone}"
        change = self._or_else(change, group.resizing(self.client, description, 0))
        regrows = self.state.sizing.autoscaling
        return replace(change, findings=(flex_start.may_regrow(self.pool),) if regrows else ())

    def _grow(self, goal: Sizing) -> Change:
        if flex_start.is_queued(self.state.raw):
            raise flex_start.cannot_grow(self.pool, "Leave its size to the autoscaler.")
        if not (sizes := zone_sizes(groups_of(self.state))):
            raise OperationFailedError(f"{self.pool} has no instance groups left to grow.")
        wanted = grown(sizes, goal)
        # A pool that is coming back may have too many. One given a new size may not.
        may_round_up = recorded_shape(sizes, goal) is not None
        if len(set(wanted.values())) == 1:
            even = self._set_size(goal.size // len(sizes), len(sizes))
            if flex_start.is_flex_start(self.state.raw):
                return self._or_else(even, self._grow_zone(sizes, wanted))
            return even
        if may_round_up and UPDATE_GROUPS in self.client.refused:
            return self._round_up(sizes, wanted)
        uneven = self._grow_zone(sizes, wanted)

        def send() -> Poll | None:
            try:
                return uneven.send()
            except AccessDeniedError as denied:
                if not may_round_up:
                    raise AccessDeniedError(
                        f"{denied.message} Without it, GKE can only give each of the "
                        f"{len(sizes)} zones the same size."
                    ) from denied.__cause__
                # Not RetryableError: a call with wait=False would end there, and forget this.
                self.client.refused.add(UPDATE_GROUPS)
                raise Mismatch(denied.message) from denied.__cause__

        return replace(uneven, send=send)

    def _grow_zone(self, sizes: Mapping[str, int], wanted: Mapping[str, int]) -> Change:
        group = next(each for each in groups_of(self.state) if wanted[each.zone] > sizes[each.zone])
        more = wanted[group.zone] - sizes[group.zone]
        description = f"ask Compute Engine for {counted(more, 'machine')} in {group.zone}"
        return group.resizing(self.client, description, group.size + more)

    def _round_up(self, sizes: Mapping[str, int], wanted: Mapping[str, int]) -> Change:
        each = max(math.ceil(sum(wanted.values()) / len(sizes)), *sizes.values())
        shape = ", ".join(f"{size} in {zone}" for zone, size in wanted.items())
        message = (
            f"{self.pool} gets {counted(each, 'machine')} in each zone, not {shape}: "
            "uneven zones take a write to Compute Engine, which is denied."
        )
        fix = f"Grant {UPDATE_GROUPS}."
        finding = Finding(FindingCode.ROUNDED_UP, message, (str(self.pool),), fix)
        return replace(self._set_size(each, len(sizes)), findings=(finding,))

    def _call_off(self, excess: int) -> Change | None:
        """Lower the size by machines that never came. A plain resize would pick its own victims."""
        for group in groups_of(self.state):
            if ids := group.failing(self.client)[:excess]:
                description = f"stop asking for {counted(len(ids), 'machine')} in {group.zone}"
                return group.deleting(self.client, description, ids)
        return None

    def _set_size(self, each: int, zones: int) -> Change:
        method, description = "set_node_pool_size", f"resize to {each * zones}"
        change = gke_change(self.client, self.pool, description, method, node_count=each)
        if not each:
            return change
        # A failed creation leaves a pool that is too small, and growing it is the same again.
        failure = partial(last_failure, self.client, self.pool, method, "create_node_pool")
        return replace(change, failed_before=failure)

    def _or_else(self, by_gke: Change, by_compute: Change) -> Change:
        """Go to a flex-start pool's instance groups if GKE will not resize it."""
        if (what := f"size of {self.state.key}") in self.client.refused:
            return by_compute
        return flex_start.attempt(self.client, what, by_gke, by_compute)
