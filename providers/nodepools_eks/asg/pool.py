"""A self-managed node group."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from botocore import xform_name

from nodepools import Finding, NodePool
from nodepools.provider import (
    Capabilities,
    Change,
    ClusterState,
    Intent,
    Json,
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
from nodepools_eks import permissions
from nodepools_eks.asg import discovery, findings
from nodepools_eks.asg.processes import LAUNCH, REBALANCE, RESIZERS, TAG, Suspended
from nodepools_eks.asg.states import AUTOSCALER_TAG, group_in, pool_state, serving, weighed_machines
from nodepools_eks.client import EksClient
from nodepools_eks.groups import are_even, count_by_zone, groups_named, suspended_in
from nodepools_eks.sizing import Scaling

_LIVE_REFRESH = ("Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress")
_ACTIONS = ("UpdateAutoScalingGroup", "SuspendProcesses", "ResumeProcesses", "DeleteTags")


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
        read_at, cluster = self.client.now(), self.resource_id.cluster
        if not (group := self._describe()):
            return None
        with well_formed(self.id):
            discovery.refuse_stranger(self.client, self.resource_id, group)
            hooks = self._hooks() if findings.instances_in(group, "Terminating:Wait") else ()
        return pool_state(str(cluster), group, read_at, hooks)

    def list_machines(self, state: PoolState) -> Sequence[Machine]:
        is_fresh = self.client.is_fresh(state) and not self.client.has_terminated
        group = group_in(state) if is_fresh else self._describe()
        with well_formed(self.id):
            return weighed_machines(group) if group else []

    def preflight(
        self, intent: Intent, cluster: ClusterState, state: PoolState, staying: Sequence[PoolState]
    ) -> Sequence[Finding]:
        group, actions = group_in(state), [*_ACTIONS]
        Suspended.on(self.id, group)  # It raises on a value from a later release.
        found = [*findings.about_owner(self.id, intent, group)]
        if intent is Intent.UPDATE:
            return found
        if intent is Intent.DELETE:
            actions.append("DeleteAutoScalingGroup")
        if intent is Intent.SHRINK or _protected(group):
            actions.append("TerminateInstanceInAutoScalingGroup")
        needed = {f"autoscaling:{action}": group["AutoScalingGroupARN"] for action in actions}
        with well_formed(self.id):
            found += findings.about_removal(self.id, intent, group)
            refreshes = self._optional("DescribeInstanceRefreshes", "InstanceRefreshes")
            live = (each for each in refreshes if each["Status"] in _LIVE_REFRESH)
            found += (findings.refreshing(self.id, each) for each in live)
            if group["Instances"] and (hooks := self._hooks()):
                found.append(findings.hooked(self.id, hooks))
            return [*found, *permissions.lacking(self.client, self.id, needed)]

    def set_marks(self, state: PoolState, marks: Mapping[str, str]) -> Change | None:
        if added := dict(marks.items() - state.marks.items()):
            return Change("write its record", partial(self._tag, state, added))
        if removed := sorted(state.marks.keys() - marks.keys()):
            return Change("remove its record", partial(self._untag, state, removed))
        return None

    def pause(self, state: PoolState, *, keep_growing: bool) -> Change | None:
        now, group = _scaling(state), group_in(state)
        wanted = (RESIZERS | {LAUNCH, REBALANCE}) if now.max or serving(group) else RESIZERS
        running, was = wanted.difference(suspended_in(group)), Suspended.on(self.id, group)
        if running or not was.paused:
            send = partial(self._suspend, state, Suspended(True, was.ours | running), running)
            return Change(f"suspend {', '.join(sorted(running)) or 'nothing more'}", send)
        # Or the cluster autoscaler would choose this group for the evicted pods, and wait in vain.
        if AUTOSCALER_TAG in state.tags and state.sizing.autoscaling and now.max > now.desired > 0:
            return self._set_bounds(state, now.desired, now.desired)
        return None

    def set_autoscaling(self, state: PoolState, goal: Sizing) -> Change | None:
        size, group = state.sizing.size, group_in(state)
        least, most = (
            (goal.autoscaling.min, goal.autoscaling.max) if goal.autoscaling else (size, size)
        )
        is_even = are_even(count_by_zone(group, serving(group)))
        ours = Suspended.on(self.id, group).ours
        left = Suspended(ours=frozenset() if is_even else ours & {REBALANCE})
        return self._set_bounds(state, least, max(most, size)) or self._resume(state, left)

    def resize(self, state: PoolState, goal: Sizing) -> Change | None:
        now, group, size = _scaling(state), group_in(state), goal.size
        if bounds := goal.autoscaling:
            wanted = Scaling(min(bounds.min, size), size, max(bounds.max, size))
        elif size and now.min <= size <= now.max:
            wanted = replace(now, desired=size)
        else:
            wanted = Scaling(size, size, size)
        if wanted != now:
            sizes = {"MinSize": wanted.min, "DesiredCapacity": size, "MaxSize": wanted.max}
            return Change(f"resize to {size}", partial(self._update, state, **sizes))
        if not size and (protected := _protected(group)):  # A lower size leaves those running.
            return self._terminate(state, protected[0], decrement=False)
        was = Suspended.on(self.id, group)
        if not wanted.max:  # It cannot launch now, and whoever wakes it by hand must be able to.
            return self._resume(state, replace(was, ours=was.ours & RESIZERS))
        if size > sum(machine.weight for machine in serving(group)):
            return self._resume(state, replace(was, ours=was.ours - {LAUNCH}))
        return None

    def remove_machines(self, state: PoolState, machines: Sequence[Machine]) -> Change:
        # A lower size would let the group choose, and it knows nothing of cordons.
        now, ids = _scaling(state), {machine.id for machine in machines}
        if not (going := [each for each in serving(group_in(state)) if each.id in ids]):
            raise RetryableError("the pool's machines have changed")
        if now.min >= now.desired > 0:
            room = self._set_bounds(state, now.desired - 1, now.desired)
            assert room
            return room
        return self._terminate(state, going[0].id, decrement=now.desired > 0)

    def delete(self, state: PoolState) -> Change:
        force = "WarmPoolConfiguration" in group_in(state)
        send = partial(self._write, state, "delete_auto_scaling_group", ForceDelete=force)
        return Change("delete the group", send)

    @property
    def _name(self) -> str:
        return name_in(str(self.resource_id.pool))

    def _describe(self) -> Json:
        return groups_named(self.client, [self._name])[0]

    def _hooks(self) -> list[str]:
        hooks = self._optional("DescribeLifecycleHooks", "LifecycleHooks")
        ending = (each for each in hooks if each["LifecycleTransition"].endswith("TERMINATING"))
        return [f"the lifecycle hook {each['LifecycleHookName']}" for each in ending]

    def _optional(self, action: str, key: str) -> list[Json]:
        """The first page will do: it has the newest refreshes, and every hook."""
        ask = partial(self._call, xform_name(action), AutoScalingGroupName=self._name)
        return list((self.client.optional(f"autoscaling:{action}", ask) or {}).get(key, ()))

    def _set_bounds(self, state: PoolState, least: int, most: int) -> Change | None:
        now = _scaling(state)
        send = partial(self._update, state, MinSize=least, MaxSize=most)
        is_due = (least, most) != (now.min, now.max)
        return Change(f"set its bounds to {least}-{most}", send) if is_due else None

    def _suspend(self, state: PoolState, note: Suspended, processes: frozenset[str]) -> None:
        self._note(state, note)
        if processes:  # An empty list would mean all.
            self._write(state, "suspend_processes", ScalingProcesses=sorted(processes))

    def _resume(self, state: PoolState, left: Suspended) -> Change | None:
        was = Suspended.on(self.id, group_in(state))
        processes = sorted(was.ours - left.ours)

        def send() -> None:
            if processes:
                self._write(state, "resume_processes", ScalingProcesses=processes)
            self._note(state, left)

        words = f"resume {', '.join(processes)}" if processes else "remove the note of its pause"
        return None if was == left else Change(words, send)

    def _note(self, state: PoolState, note: Suspended) -> None:
        if text := note.encode():
            self._tag(state, {TAG: text})
        else:
            self._untag(state, [TAG])

    def _terminate(self, state: PoolState, instance: str, *, decrement: bool) -> Change:
        def send() -> None:
            # Asking twice might lower the size twice, and the group would pick another machine.
            if instance not in [each.id for each in serving(self._confirm(state))]:
                raise RetryableError(f"{instance} is already leaving")
            self.client.has_terminated = True
            request = {"InstanceId": instance, "ShouldDecrementDesiredCapacity": decrement}
            self._call("terminate_instance_in_auto_scaling_group", **request)

        return Change(f"remove {instance}", send)

    def _update(self, state: PoolState, **sizes: int) -> None:
        if self._confirm(state)["DesiredCapacity"] != state.sizing.size:
            raise RetryableError("the pool's size has changed")
        self._call("update_auto_scaling_group", AutoScalingGroupName=self._name, **sizes)

    def _tag(self, state: PoolState, tags: Mapping[str, str]) -> None:
        values = ({"Key": k, "Value": v, "PropagateAtLaunch": False} for k, v in tags.items())
        self._confirm(state)
        self._call("create_or_update_tags", Tags=[self._as_resource | each for each in values])

    def _untag(self, state: PoolState, keys: Sequence[str]) -> None:
        self._confirm(state)
        self._call("delete_tags", Tags=[self._as_resource | {"Key": key} for key in keys])

    @property
    def _as_resource(self) -> Json:
        return {"ResourceId": self._name, "ResourceType": "auto-scaling-group"}

    def _write(self, state: PoolState, method: str, **request: object) -> None:
        self._confirm(state)
        self._call(method, AutoScalingGroupName=self._name, **request)

    def _confirm(self, state: PoolState) -> Json:
        """Make sure of the group at the last moment, since a write can give only its name."""
        group = self._describe()
        if group.get("AutoScalingGroupARN") != state.raw["AutoScalingGroupARN"]:
            raise Mismatch(f"{self.id} is no longer the group that was read")
        return group

    def _call(self, method: str, **request: object) -> Json:
        return self.client.call("autoscaling", method, self.id, **request)


class AsgPool(NodePool):
    driver = AsgDriver


def _scaling(state: PoolState) -> Scaling:
    group = group_in(state)
    return Scaling(group["MinSize"], group["DesiredCapacity"], group["MaxSize"])


def _protected(group: Json) -> list[str]:
    protected = {e["InstanceId"] for e in group["Instances"] if e.get("ProtectedFromScaleIn")}
    return [machine.id for machine in serving(group) if machine.id in protected]
