"""An AKS agent pool."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from nodepools import Finding, FindingCode, NodePool, OperationFailedError, PoolSpec, State
from nodepools.provider import (
    Change,
    ClusterState,
    Impossible,
    Intent,
    Machine,
    MachineState,
    Poll,
    PoolDriver,
    PoolState,
    Sizing,
    listed,
)
from nodepools_aks import locks, rights, scale_sets, shapes, specs
from nodepools_aks.api import AksApi, Json, if_unchanged
from nodepools_aks.failures import Kind, failure
from nodepools_aks.reading import list_machines, pool_states

_ACTIONS = {
    Intent.SHRINK: "deleteMachines/action",
    Intent.SCALE_TO_ZERO: "write",
    Intent.DELETE: "delete",
}


class AksPoolDriver(PoolDriver[AksApi]):
    def get(self) -> PoolState | None:
        pool = self.client.get(self.client.sdk.agent_pools.get, self.resource_id, shapes.POOL)
        return pool_states(self.client, self.resource_id.cluster, [pool])[0] if pool else None

    def list_machines(self, state: PoolState) -> Sequence[Machine]:
        return list_machines(self.client, self.resource_id, state)

    def preflight(
        self,
        intent: Intent,
        cluster: ClusterState,
        state: PoolState,
        staying: Sequence[PoolState],
    ) -> Sequence[Finding]:
        pool = str(self.resource_id)
        forbidden = [
            kind(FindingCode.CLOUD_FORBIDS, f"{pool} {why}.", (pool,), fix, blocking=True)
            for kind, reasons in (
                (Finding, _stoppages(intent, cluster, state)),
                (Impossible, _prohibitions(intent, state, staying)),
            )
            for why, fix in reasons
        ]
        if not forbidden and intent in _ACTIONS:
            forbidden += rights.objections(self.client, self.resource_id, _ACTIONS[intent])
        still_billed = [
            Finding(FindingCode.STILL_BILLED, f"{pool} {why}.", (pool,), fix)
            for why, fix in _lasting_costs(intent, state)
        ]
        locked = locks.on_pool(self.client, self.resource_id, intent)
        return [
            *forbidden,
            *locked,
            *still_billed,
            *scale_sets.doubt(self.client, self.resource_id),
        ]

    def set_marks(self, state: PoolState, marks: Mapping[str, str]) -> Change | None:
        if state.marks == marks:
            return None
        properties = _as_it_is(state)
        properties["tags"] = specs.others_tags(properties) | dict(marks)
        description = "write its record" if marks else "remove its record"
        return self._put(state, description, properties)

    def set_autoscaling(self, state: PoolState, goal: Sizing) -> Change | None:
        size, bounds = state.sizing.size, goal.autoscaling
        if state.sizing.autoscaling == bounds:
            return None
        description = f"autoscale within {bounds}" if bounds else "turn autoscaling off"
        size = max(size, bounds.min) if bounds else size  # AKS may refuse a count below them.
        return self._put(state, description, specs.sized(_as_it_is(state), size, bounds))

    def resize(self, state: PoolState, goal: Sizing) -> Change | None:
        if goal.size == state.sizing.size and not self._has_stalled(state):
            return None
        properties = _as_it_is(state) | {"count": goal.size}
        # Asking for the count that it has is asking again for whatever its last PUT wanted.
        kind = Kind.PUT if goal.size == _count(state) else Kind.RESIZE
        return self._put(state, f"resize to {goal.size}", properties, kind)

    def remove_machines(self, state: PoolState, machines: Sequence[Machine]) -> Change:
        names = [machine.id for machine in machines]
        method = self.client.sdk.agent_pools.begin_delete_machines
        send = partial(self.client.start, method, self.resource_id, {"machineNames": names})
        return self._change(state, f"remove {listed(names)}", send, Kind.DELETE_MACHINES)

    def update(self, state: PoolState, changes: PoolSpec) -> Change:
        fields = [name for name in ("labels", "taints") if getattr(changes, name) is not None]
        description = f"set its {listed([*fields, *changes.native])}"
        return self._put(state, description, specs.updated(_as_it_is(state), changes))

    def delete(self, state: PoolState) -> Change:
        method = self.client.sdk.agent_pools.begin_delete
        send = partial(self.client.start, method, self.resource_id, **_condition(state))
        return self._change(state, "delete the pool", send, Kind.DELETE)

    def _has_stalled(self, state: PoolState) -> bool:
        """Whether a resize has failed. AKS does not try again, and takes the same PUT once more."""
        size = state.sizing.size
        if state.state is State.FAILED:
            return size > 0
        if state.state is not State.READY or state.sizing.autoscaling:
            return False
        # The state tells only of the last operation, which may be one of AKS's own.
        running = sum(each.state is MachineState.RUNNING for each in self.list_machines(state))
        return running < size if size else running > 0

    def _put(
        self,
        state: PoolState,
        description: str,
        properties: Json,
        kind: Kind = Kind.UPDATE,
    ) -> Change:
        """Without a condition, a PUT would bring back a pool that was deleted since `state`."""
        if (made_of := state.spec.native["type"]) != specs.SCALE_SET:
            message = f"Cannot {description}: {self.resource_id} is a {made_of} pool."
            raise OperationFailedError(message)

        def put(properties: Json) -> Poll | None:
            method, body = (
                self.client.sdk.agent_pools.begin_create_or_update,
                {"properties": properties},
            )
            return self.client.start(method, self.resource_id, body, **_condition(state))

        def send() -> Poll | None:
            # The autoscaler resizes the scale set behind the eTag's back. A count would undo that.
            if state.sizing.autoscaling and properties["count"] == _count(state):
                try:
                    return put({key: value for key, value in properties.items() if key != "count"})
                except OperationFailedError as refusal:
                    if ".count" not in refusal.message:  # As in properties.count.
                        raise
            return put(properties)

        return self._change(state, description, send, kind)

    def _change(
        self,
        state: PoolState,
        description: str,
        send: Callable[[], Poll | None],
        kind: Kind,
    ) -> Change:
        failed = partial(failure, self.client, self.resource_id, state.raw, kind)
        return Change(description, send, failed_before=failed)


class AksPool(NodePool):
    driver = AksPoolDriver


def _as_it_is(state: PoolState) -> Json:
    sizing = state.sizing
    return specs.sized(specs.writable(state.raw["properties"]), sizing.size, sizing.autoscaling)


def _count(state: PoolState) -> int:
    return int(state.raw["properties"].get("count", 0))


def _condition(state: PoolState) -> Json:
    return if_unchanged(state.raw["properties"].get("eTag"))


def _stoppages(
    intent: Intent, cluster: ClusterState, state: PoolState
) -> Iterator[tuple[str, str]]:
    """Yield why AKS would refuse for now, each with what to do about it."""
    if cluster.state is State.STOPPED:
        yield "is in a stopped cluster", "Run `az aks start`, or delete the whole cluster."
    elif state.state is State.STOPPED and intent is not Intent.DELETE:
        yield "is stopped", "Run `az aks nodepool start`."


def _prohibitions(
    intent: Intent, state: PoolState, staying: Sequence[PoolState]
) -> Iterator[tuple[str, str]]:
    """Yield why AKS would always refuse, for such a pool."""
    kind, deleting = state.spec.native["type"], intent is Intent.DELETE
    if kind == "AvailabilitySet":
        yield "is an availability set, which takes no changes", "Migrate the cluster."
    elif kind != specs.SCALE_SET and not deleting:
        yield f"is a {kind} pool, which can only be drained or deleted", "Use `az aks nodepool`."
    if not _is_system(state):
        return
    if intent is Intent.SCALE_TO_ZERO:
        yield "is a System pool, which must keep a machine", "Make it a User pool, or delete it."
    if deleting and not any(_is_system(p) and p.state is not State.DELETING for p in staying):
        fix = "Add another System pool first, or delete the whole cluster."
        yield "is the cluster's last System pool", fix


def _lasting_costs(intent: Intent, state: PoolState) -> Iterator[tuple[str, str]]:
    native = state.spec.native
    if intent is Intent.SCALE_TO_ZERO and native["scaleDownMode"] == "Deallocate":
        why = "deallocates its machines: their disks stay billed, and their nodes stay, NotReady"
        yield why, "Set its scaleDownMode to Delete to be rid of them."
    reserved = native.get("capacityReservationGroupID") or native.get("hostGroupID")
    if reserved and intent is not Intent.UPDATE:
        yield f"runs on {reserved}, which is billed when idle too", "Release it if it is unused."


def _is_system(state: PoolState) -> bool:
    return state.spec.native.get("mode") in ("System", "ManagedSystem")
