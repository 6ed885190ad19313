"""A self-managed node group: which write comes next."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nodepools import Autoscaling, Finding, NodePool
from nodepools.provider import (
    Capabilities,
    Change,
    ClusterState,
    Intent,
    Machine,
    Mismatch,
    PoolState,
    ResourceId,
    RetryableError,
    Sizing,
    UnmanagedPoolDriver,
    name_in,
    well_formed,
)
from nodepools_eks.asg import discovery, preflight
from nodepools_eks.asg.note import LAUNCH, PROCESSES, REBALANCE, RESIZERS, Note
from nodepools_eks.asg.states import (
    AUTOSCALER_TAG,
    capacity_of,
    group_in,
    pool_state,
    scaling_of,
    weighed_machines,
)
from nodepools_eks.asg.writes import Writes
from nodepools_eks.client import EksClient
from nodepools_eks.group_api import GroupApi
from nodepools_eks.groups import (
    are_even,
    count_by_zone,
    instances_in,
    protected_in,
    serving_in,
    suspended_in,
)
from nodepools_eks.marks import next_mark
from nodepools_eks.sizing import Scaling


class AsgDriver(UnmanagedPoolDriver[EksClient]):
    capabilities = Capabilities(
        title="Auto Scaling",
        resizes_while_autoscaling=True,
        rebalances_zones=True,
        empty_before_delete=True,
        pauses=True,
        outlives_cluster=True,
    )

    @classmethod
    def list_pools(cls, client: EksClient, cluster: ResourceId) -> Sequence[PoolState]:
        read_at = client.now()
        return [pool_state(str(cluster), g, read_at) for g in discovery.groups_of(client, cluster)]

    def get(self) -> PoolState | None:
        read_at = self.client.now()
        if not (group := self._api.describe()):
            return None
        with well_formed(self.id):
            discovery.refuse_stranger(self.client, self.resource_id, group)
            hooks = preflight.hooks(self._api) if instances_in(group, "Terminating:Wait") else ()
        return pool_state(str(self.resource_id.cluster), group, read_at, hooks)

    def list_machines(self, state: PoolState) -> Sequence[Machine]:
        is_fresh = self.client.is_fresh(state) and not self.client.has_terminated
        if not (group := group_in(state) if is_fresh else self._api.describe()):
            return []
        with well_formed(self.id):
            if group["AutoScalingGroupARN"] != group_in(state)["AutoScalingGroupARN"]:
                raise Mismatch(f"{self.id} is no longer the group that was read")
            return weighed_machines(group)

    def preflight(
        self, intent: Intent, cluster: ClusterState, state: PoolState, staying: Sequence[PoolState]
    ) -> Sequence[Finding]:
        with well_formed(self.id):
            return [*preflight.check(self._api, intent, group_in(state))]

    def set_marks(self, state: PoolState, marks: Mapping[str, str]) -> Change | None:
        writes = self._writes(state)
        return next_mark(state, marks, writes.tag, writes.untag)

    def pause(self, state: PoolState, *, keep_growing: bool) -> Change | None:
        group, note, writes = group_in(state), self._note(state), self._writes(state)
        wanted = PROCESSES if group["MaxSize"] or serving_in(group) else RESIZERS
        if (running := wanted.difference(suspended_in(group))) or not note.paused:
            return writes.suspend(running, replace(note, paused=True, ours=note.ours | running))
        # The cluster autoscaler would choose this group for the evicted pods and wait in vain, or
        # remove the empty machines that are their way back.
        if AUTOSCALER_TAG in state.tags and state.sizing.autoscaling:
            return writes.set_bounds(state.sizing.size, state.sizing.size)
        return None

    def set_autoscaling(self, state: PoolState, goal: Sizing) -> Change | None:
        size, group, writes = state.sizing.size, group_in(state), self._writes(state)
        # An autoscaler has used the room that a removal left in fixed bounds, and got no machine.
        is_unlaunched = capacity_of(group) <= goal.size < size and LAUNCH in suspended_in(group)
        if is_unlaunched and not goal.autoscaling:
            return writes.resize(Scaling(goal.size, goal.size, goal.size))
        bounds = goal.autoscaling or Autoscaling(size, size)
        is_even = are_even(count_by_zone(group, serving_in(group)))
        left = Note() if is_even else Note(ours=self._note(state).ours & {REBALANCE})
        return writes.set_bounds(bounds.min, max(bounds.max, size)) or writes.resume(left)

    def resize(self, state: PoolState, goal: Sizing) -> Change | None:
        group, note, writes = group_in(state), self._note(state), self._writes(state)
        now = scaling_of(group)
        if (wanted := _resized(now, goal)) != now:
            return writes.resize(wanted)
        if not goal.size and (protected := protected_in(group)):  # A size of 0 leaves them running.
            return writes.terminate(protected[0], decrement=False)
        if not now.max:  # It cannot launch now, and whoever wakes it by hand must be able to.
            return writes.resume(Note(note.paused, note.ours & RESIZERS))
        if goal.size > capacity_of(group):
            return writes.resume(replace(note, ours=note.ours - {LAUNCH}))
        return None

    def remove_machines(self, state: PoolState, machines: Sequence[Machine]) -> Change:
        # A lower size would let the group choose, and it knows nothing of cordons.
        group, note, writes = group_in(state), self._note(state), self._writes(state)
        now, serving = scaling_of(group), [each.id for each in serving_in(group)]
        if not (going := [each.id for each in machines if each.id in serving]):
            raise RetryableError("the pool's machines have changed")
        if now.min == now.desired > 0 and (room := writes.set_bounds(now.min - 1, now.min)):
            return room if note.room else writes.suspend((), replace(note, room=True))
        return writes.terminate(going[0], decrement=now.desired > 0)

    def delete(self, state: PoolState) -> Change:
        return self._writes(state).delete()

    @property
    def _api(self) -> GroupApi:
        return GroupApi(self.client, self.id, name_in(str(self.resource_id.pool)))

    def _writes(self, state: PoolState) -> Writes:
        return Writes(self._api, group_in(state))

    def _note(self, state: PoolState) -> Note:
        return Note.on(self.id, group_in(state))


class AsgPool(NodePool):
    driver = AsgDriver


def _resized(now: Scaling, goal: Sizing) -> Scaling:
    """Without bounds to reach, it keeps those that allow the size, and is else fixed at it."""
    size = goal.size
    if bounds := goal.autoscaling:
        return Scaling(min(bounds.min, size), size, max(bounds.max, size))
    fits = size > 0 and now.min <= size <= now.max
    return replace(now, desired=size) if fits else Scaling(size, size, size)
