"""An AKS agent pool."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from nodepools import Finding, FindingCode, NodePool, OperationFailedError, PoolSpec, State
from nodepools.provider import (
    Change,
    ClusterState,
    Intent,
    Json,
    Machine,
    MachineState,
    PoolDriver,
    PoolState,
    Sizing,
    forbidden,
    listed,
    unless_missing,
    without,
)
from nodepools_aks import locks, permissions, scale_sets, shapes, specs
from nodepools_aks.client import AksClient
from nodepools_aks.operations import Kind, if_unchanged, last_failure, start
from nodepools_aks.states import list_machines, pool_states

_ACTIONS = {
    Intent.SHRINK: "deleteMachines/action",
    Intent.SCALE_TO_ZERO: "write",
    Intent.DELETE: "delete",
}


class AksPoolDriver(PoolDriver[AksClient]):
    def get(self) -> PoolState | None:
        method = self.client.sdk.agent_pools.get
        pool = unless_missing(self.client.get, method, self.resource_id, shapes.POOL)
        return pool_states(self.client, self.resource_id.cluster, [pool])[0] if pool else None

    def list_machines(self, state: PoolState) -> Sequence[Machine]:
        return list_machines(self.client, self.resource_id, state)

    def preflight(
        self, intent: Intent, cluster: ClusterState, state: PoolState, staying: Sequence[PoolState]
    ) -> Sequence[Finding]:
        client, pool = self.client, self.resource_id
        found = list(_stoppages(self.id, intent, cluster, state))
        found += _prohibitions(self.id, intent, state, staying)
        if not found and intent in _ACTIONS:
            found += permissions.lacking(client, pool, _ACTIONS[intent])
        found += locks.on_pool(client, pool, intent)
        found += _lasting_costs(self.id, intent, state)
        return found + scale_sets.doubt(client, pool)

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
        description, body = f"remove {listed(names)}", {"machineNames": names}
        return self._change(state, description, Kind.DELETE_MACHINES, method, body)

    def update(self, state: PoolState, changes: PoolSpec) -> Change:
        fields = [name for name in ("labels", "taints") if getattr(changes, name) is not None]
        description = f"set its {listed([*fields, *changes.native])}"
        return self._put(state, description, specs.updated(_as_it_is(state), changes))

    def delete(self, state: PoolState) -> Change:
        method = self.client.sdk.agent_pools.begin_delete
        return self._change(state, "delete the pool", Kind.DELETE, method, **_condition(state))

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
        self, state: PoolState, description: str, properties: Json, kind: Kind = Kind.UPDATE
    ) -> Change:
        """Without a condition, a PUT would bring back a pool that was deleted since `state`."""
        if (made_of := state.spec.native["type"]) != specs.SCALE_SET:
            message = f"Cannot {description}: {self.resource_id} is a {made_of} pool."
            raise OperationFailedError(message)
        method = self.client.sdk.agent_pools.begin_create_or_update
        put = partial(self._change, state, description, kind, method, **_condition(state))
        whole = put({"properties": properties})
        # The autoscaler resizes the scale set behind the eTag's back. A count would undo that.
        leaves_count = state.sizing.autoscaling and properties["count"] == _count(state)
        # A pool's quota comes to one PUT a minute, which a refused one must not take each time.
        if not leaves_count or (what := f"{description} {self.id}") in self.client.refused:
            return whole
        countless = put({"properties": without(properties, "count")})
        note = partial(self.client.refused.add, what)
        return countless.or_else(whole, when=r"\.count", on_refusal=note)

    def _change(
        self, state: PoolState, description: str, kind: Kind, method: Any, *body: Json, **match: Any
    ) -> Change:
        send = partial(start, self.client, method, self.resource_id, *body, **match)
        failed = partial(last_failure, self.client, self.resource_id, state.raw, kind)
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
    pool: str, intent: Intent, cluster: ClusterState, state: PoolState
) -> Iterator[Finding]:
    """Yield what AKS would refuse for now."""
    if cluster.state is State.STOPPED:
        fix = "Run `az aks start`, or delete the whole cluster."
        yield forbidden(pool, f"{pool} is in a stopped cluster.", fix)
    elif state.state is State.STOPPED and intent is not Intent.DELETE:
        yield forbidden(pool, f"{pool} is stopped.", "Run `az aks nodepool start`.")


def _prohibitions(
    pool: str, intent: Intent, state: PoolState, staying: Sequence[PoolState]
) -> Iterator[Finding]:
    """Yield what AKS would always refuse, for such a pool."""

    def never(what: str, fix: str) -> Finding:
        return forbidden(pool, f"{pool} is {what}.", fix, ever=True)

    kind, deleting = state.spec.native["type"], intent is Intent.DELETE
    if kind == "AvailabilitySet":
        yield never("an availability set, which takes no changes", "Migrate the cluster.")
    elif kind != specs.SCALE_SET and not deleting:
        fix = "Use `az aks nodepool`."
        yield never(f"a {kind} pool, which can only be drained or deleted", fix)
    if not _is_system(state):
        return
    if intent is Intent.SCALE_TO_ZERO:
        fix = "Make it a User pool, or delete it."
        yield never("a System pool, which must keep a machine", fix)
    if deleting and not any(_is_system(p) and p.state is not State.DELETING for p in staying):
        fix = "Add another System pool first, or delete the whole cluster."
        yield never("the cluster's last System pool", fix)


def _lasting_costs(pool: str, intent: Intent, state: PoolState) -> Iterator[Finding]:
    native = state.spec.native
    if intent is Intent.SCALE_TO_ZERO and native["scaleDownMode"] == "Deallocate":
        why = "deallocates its machines: their disks stay billed, and their nodes stay, NotReady"
        fix = "Set its scaleDownMode to Delete to be rid of them."
        yield Finding(FindingCode.STILL_BILLED, f"{pool} {why}.", (pool,), fix)
    reserved = native.get("capacityReservationGroupID") or native.get("hostGroupID")
    if reserved and intent is not Intent.UPDATE:
        message = f"{pool} runs on {reserved}, which is billed when idle too."
        yield Finding(FindingCode.STILL_BILLED, message, (pool,), "Release it if it is unused.")


def _is_system(state: PoolState) -> bool:
    return state.spec.native.get("mode") in ("System", "ManagedSystem")
