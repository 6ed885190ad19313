"""An EKS managed node group."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from nodepools import Finding, NodePool, PoolSpec
from nodepools.provider import (
    RECORD,
    Change,
    ClusterState,
    Intent,
    KubeRead,
    Machine,
    MachineState,
    PoolDriver,
    PoolState,
    RetryableError,
    Sizing,
    well_formed,
)
from nodepools_eks import findings, max_unavailable, permissions, specs
from nodepools_eks.client import EksClient
from nodepools_eks.group_api import GroupApi
from nodepools_eks.groups import group_name, group_of, machines_in
from nodepools_eks.hold import LaunchHold
from nodepools_eks.ids import names_of
from nodepools_eks.marks import next_mark
from nodepools_eks.node_role import NodeRoleCheck
from nodepools_eks.rebalancing import RebalancingHold
from nodepools_eks.sizing import Scaling
from nodepools_eks.states import as_read, auto_mode, failed_delete, pool_state
from nodepools_eks.updates import Update

_AUTO_MODE_NAMES = ("general-purpose", "system")


class EksPoolDriver(PoolDriver[EksClient]):
    def get(self) -> PoolState | None:
        if not (nodegroup := self.client.nodegroup(self.resource_id)):
            if self._is_auto_modes():  # It exists, so "gone" would be a lie.
                raise findings.auto_mode_pool(self.id)
            return None
        if nodegroup["status"] == "DELETING":  # It is polled for minutes, and its size is moot.
            return pool_state(nodegroup, {})
        read_at = self.client.now()
        return pool_state(nodegroup, group_of(self.client, nodegroup), read_at)

    def list_machines(self, state: PoolState) -> Sequence[Machine]:
        # A stale read could have an instance terminated twice, so from then on each read counts.
        if self.client.is_fresh(state) and not self.client.has_terminated:
            return machines_in(as_read(state).group)
        return machines_in(group_of(self.client, state.raw))

    def preflight(
        self, intent: Intent, cluster: ClusterState, state: PoolState, staying: Sequence[PoolState]
    ) -> Sequence[Finding]:
        # Each raises on a value from a later release.
        self._hold(state).is_ours()
        self._rebalancing(state).is_ours()
        max_unavailable.tag_on(self.id, state.raw)
        if intent is Intent.UPDATE:
            return []
        with well_formed(self.id):
            needed = permissions.needed_for(intent, as_read(state))
            return [
                *findings.about_group(self.id, intent, as_read(state).group),
                *findings.about_nodegroup(self.id, intent, state, staying),
                *permissions.lacking(self.client, self.id, needed),
            ]

    def side_effects(
        self,
        cluster: ClusterState,
        state: PoolState,
        staying: Sequence[PoolState],
        kubernetes: KubeRead | None,
    ) -> Sequence[Finding]:
        others = [as_read(each) for each in staying]
        check = NodeRoleCheck(self.client, self.resource_id, cluster, as_read(state), others)
        return check.findings(kubernetes)

    def set_marks(self, state: PoolState, marks: Mapping[str, str]) -> Change | None:
        return next_mark(
            state,
            marks,
            tag=lambda tags: self._tag(state, tags=tags),
            untag=lambda keys: self._tag(state, tagKeys=keys),
        )

    def set_autoscaling(self, state: PoolState, goal: Sizing) -> Change | None:
        wanted = Scaling.of(Sizing(state.sizing.size, goal.autoscaling))
        bounds = self._scale(state, wanted, f"set its bounds to {wanted.min}-{wanted.max}")
        # Under a record, a removal may be about to make the zones uneven.
        return bounds or (None if RECORD in state.marks else self._rebalancing(state).release())

    def resize(self, state: PoolState, goal: Sizing) -> Change | None:
        if goal.size == state.sizing.size:
            return self._hold(state).release()
        now = Scaling.of(state.sizing)
        fits = goal.size > 0 and now.min <= goal.size <= now.max
        may_overshoot = now.desired < goal.size < now.max
        if may_overshoot and (growth := self._hold(state).grow(goal.size)):
            return growth
        wanted = replace(now, desired=goal.size) if fits else Scaling.of(Sizing(goal.size))
        return self._scale(state, wanted, f"resize to {goal.size}")

    def remove_machines(self, state: PoolState, machines: Sequence[Machine]) -> Change:
        # A lower desiredSize would let the group choose, and it knows nothing of cordons.
        active = [each for each in machines if each.state is not MachineState.LEAVING]
        if not active:
            raise RetryableError("the pool's machines have changed")
        now = Scaling.of(state.sizing)
        minimum = min(now.min, max(now.desired - len(active), 0))
        room = self._scale(state, replace(now, min=minimum), f"lower its minimum to {minimum}")
        rebalancing = self._rebalancing(state)
        machine = rebalancing.next_to_go(active)
        group = GroupApi(self.client, self.id, group_name(state.raw) or "")
        send = partial(group.terminate, machine.id)
        removal = Change(f"remove {machine.id}", send, rebalancing.findings(active))
        return room or rebalancing.take(active) or removal

    def update(self, state: PoolState, changes: PoolSpec) -> Change:
        body = specs.config_changes(state.spec, changes)
        if "updateConfig" in body:
            max_size = state.raw["scalingConfig"]["maxSize"]
            body["updateConfig"], kept = max_unavailable.fitted(body["updateConfig"], max_size)
            if tagging := self._keep_unavailable(state, kept):
                return tagging
        if body:
            words = f"set its {', '.join(sorted(body))}"
            return Update(self.client, self.resource_id, state, body).change(words)
        return Change("set its tags", partial(self._tag, state, tags=changes.native["tags"]))

    def delete(self, state: PoolState) -> Change:
        def send() -> None:
            self.client.confirm(self.resource_id, state)
            self.client.get("delete_nodegroup", "nodegroup", self.id, **names_of(self.resource_id))

        return Change("delete the pool", send, failed_before=partial(failed_delete, state.raw))

    def _is_auto_modes(self) -> bool:
        """Whether the name is a built-in pool's, and was never a node group's to this handle."""
        if self.uid or self.resource_id.pool not in _AUTO_MODE_NAMES:
            return False
        cluster = self.client.cluster(self.resource_id.cluster) or {}
        return self.resource_id.pool in auto_mode(cluster).get("nodePools", ())

    def _tag(self, state: PoolState, **change: object) -> None:
        method = "tag_resource" if "tags" in change else "untag_resource"
        self.client.call("eks", method, self.id, resourceArn=state.raw["nodegroupArn"], **change)

    def _scale(self, state: PoolState, wanted: Scaling, words: str) -> Change | None:
        now, hold = Scaling.of(state.sizing), self._hold(state)
        caps = now.max > wanted.max == max(now.desired, 1)
        races = wanted != now and now.max > max(now.desired, wanted.desired)
        if caps and (taking := hold.take()):
            return taking
        # A twin's cap may be on its way. EKS takes one update at a time, so ours will show that.
        pins = wanted != now and wanted == Scaling.of(Sizing(now.desired))
        if not (caps or races or pins) and (release := hold.release()):
            return release
        config, kept = max_unavailable.fitted(max_unavailable.intended(state.raw), wanted.max)
        # The tag comes before the value is lowered, and goes after it is back.
        is_due = kept is None if wanted == now else kept is not None
        if is_due and (tagging := self._keep_unavailable(state, kept)):
            return tagging
        if wanted == now:
            return None
        body = {"scalingConfig": wanted.config()}
        # Repeating the size could undo an autoscaler's latest move. But where EKS's own copy of
        # it lags, that is what EKS would check the bounds against.
        if wanted.desired == now.desired == state.raw["scalingConfig"].get("desiredSize"):
            del body["scalingConfig"]["desiredSize"]
        if config != state.raw.get("updateConfig", {}):
            body["updateConfig"] = config
        change = Update(self.client, self.resource_id, state, body, hold.abandon).change(words)
        if caps or races:
            return replace(change, findings=hold.findings(), guard=hold.take())
        return change

    def _hold(self, state: PoolState) -> LaunchHold:
        return LaunchHold(self.client, self.id, as_read(state).group)

    def _rebalancing(self, state: PoolState) -> RebalancingHold:
        return RebalancingHold(self.client, self.id, as_read(state).group)

    def _keep_unavailable(self, state: PoolState, kept: str | None) -> Change | None:
        if kept == max_unavailable.tag_on(self.id, state.raw):
            return None
        if kept:
            send = partial(self._tag, state, tags={max_unavailable.TAG: kept})
            return Change("note its maxUnavailable", send)
        send = partial(self._tag, state, tagKeys=[max_unavailable.TAG])
        return Change("remove the note of its maxUnavailable", send)


class EksPool(NodePool):
    driver = EksPoolDriver
