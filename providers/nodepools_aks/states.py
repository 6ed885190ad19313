"""AKS's descriptions of clusters, pools and machines, in the core's terms."""

from dataclasses import replace
from functools import partial

from nodepools import Autoscaling, OperationFailedError, State, UnreachableError
from nodepools.provider import (
    ClusterState,
    Json,
    Machine,
    MachineState,
    Missing,
    PoolState,
    ResourceId,
    Sizing,
    checked,
    our_marks,
    pruned,
)
from nodepools_aks import scale_sets, shapes, specs
from nodepools_aks.client import AksClient
from nodepools_aks.errors import explanation

BURST = 60
"""Of reads of pools and machines, for a whole subscription. It refills at one a second."""

_STATES = {
    "succeeded": State.READY,
    "failed": State.FAILED,
    "canceled": State.FAILED,
    "creating": State.CREATING,
    "deleting": State.DELETING,
}
_MACHINE_STATES = {State.CREATING: MachineState.STARTING, State.DELETING: MachineState.LEAVING}
_SECRETS = {"adminPassword", "httpProxyConfig", "secret", "serverAppSecret"}


def cluster_state(cluster: Json) -> ClusterState:
    properties = cluster["properties"]
    state = _state(properties)
    asleep = _is_stopped(properties) or _last_operation(properties) == "starting"
    group = properties.get("nodeResourceGroup")
    return ClusterState(
        name=cluster["name"],
        state=state,
        uid=properties.get("resourceUID", ""),
        version=properties.get("currentKubernetesVersion") or properties.get("kubernetesVersion"),
        # A failed or aborted upgrade leaves the API server running. A failed creation may not.
        serves_kubernetes=not asleep and state is not State.CREATING,
        provisions_nodes=properties.get("nodeProvisioningProfile", {}).get("mode") == "Auto",
        deletes_along=(f"/resourceGroups/{group}/",) if group else (),
        problems=_problems(properties),
        raw=pruned(cluster, lambda key, _: key in _SECRETS),
    )


def pool_states(client: AksClient, cluster: ResourceId, pools: list[Json]) -> list[PoolState]:
    groups = scale_sets.identify(client, cluster, pools)
    states = [_pool_state(pool, groups[pool["name"].lower()]) for pool in pools]
    return client.connection.map(partial(_with_true_size, client, cluster), states, BURST)


def list_machines(client: AksClient, pool: ResourceId, state: PoolState) -> list[Machine]:
    try:
        listed = client.list_all(client.sdk.machines.list, pool, shapes.MACHINE)
        machines = [_machine(each, state, client.node_group(pool.cluster)) for each in listed]
        if state.spec.native["scaleDownMode"] == "Deallocate" and not _is_off(state):
            return scale_sets.with_power(client, pool, state, machines)
    except Missing as error:
        # It may have no scale set. Otherwise it has just gone, and a read will say so.
        if state.sizing.size and state.state in (State.READY, State.UPDATING):
            raise UnreachableError(f"AKS does not list the machines of {pool}: {error}") from error
        return []
    except OperationFailedError:
        if _is_off(state):  # A stopped cluster may refuse even this.
            return []
        raise
    return machines


def _pool_state(pool: Json, groups: frozenset[str]) -> PoolState:
    name, properties = pool["name"].lower(), pool["properties"]
    return PoolState(
        key=name,
        state=_state(properties),
        sizing=_sizing(name, properties),
        spec=specs.read(name, properties),
        marks=our_marks({key.lower(): value for key, value in specs.tags(properties).items()}),
        identity_labels={"kubernetes.azure.com/agentpool": name, "agentpool": name},
        tags=specs.others_tags(properties),
        template=specs.read_template(properties),
        image_type=properties.get("osSKU"),
        clone_names=specs.clone_names(properties),
        groups=groups,
        problems=_problems(properties),
        raw=pool,
    )


def _with_true_size(client: AksClient, cluster: ResourceId, state: PoolState) -> PoolState:
    """After a failed shrink, `count` is still its goal, and a PUT that repeats it goes on with it.

    A pool in the mode Machines has no count at all.
    """
    if state.state is not State.FAILED and state.spec.native.get("mode") != "Machines":
        return state
    machines = list_machines(client, replace(cluster, pool=state.key), state)
    running = sum(each.state is MachineState.RUNNING for each in machines)
    return replace(state, sizing=replace(state.sizing, size=max(state.sizing.size, running)))


def _machine(machine: Json, pool: PoolState, node_group: str | None) -> Machine:
    properties = machine.get("properties", {})
    resource, node = properties.get("resourceId"), properties.get("kubernetes", {}).get("nodeName")
    if not resource and node and pool.spec.native["type"] != specs.SCALE_SET:
        resource = f"{node_group}/providers/Microsoft.Compute/virtualMachines/{node}"
    state = _MACHINE_STATES.get(pool.state, MachineState.RUNNING)
    return Machine(
        machine["name"],
        resource or "",
        MachineState.STOPPED if _is_off(pool) else state,
        zone=",".join(machine.get("zones", ())),
        group=scale_sets.group_of(resource or "", pool),
    )


def _state(properties: Json) -> State:
    operation = _last_operation(properties)
    if _is_stopped(properties) and operation not in ("creating", "deleting", "starting"):
        return State.STOPPED
    return _STATES.get(operation, State.UPDATING)


def _last_operation(properties: Json) -> str:
    return str(properties.get("provisioningState", "")).lower()


def _is_stopped(properties: Json) -> bool:
    """It says so, and a pool has a count of 0, from the moment that it is asked to stop."""
    return bool(properties.get("powerState", {}).get("code", "").lower() == "stopped")


def _is_off(pool: PoolState) -> bool:
    """Whether it has finished stopping."""
    return pool.state is State.STOPPED and _last_operation(pool.raw["properties"]) == "succeeded"


def _problems(properties: Json) -> tuple[str, ...]:
    if _STATES.get(_last_operation(properties)) is not State.FAILED:
        return ()
    error = properties.get("status", {}).get("provisioningError", {})
    return (explanation(error) or f"its last operation is {properties['provisioningState']}",)


def _sizing(name: str, properties: Json) -> Sizing:
    if properties.get("type") != "VirtualMachines":
        scales = [properties] if properties.get("enableAutoScaling") else []
        return Sizing(max(properties.get("count", 0), 0), _bounds(scales))
    # It has a count for each VM size, and bounds for one size or, in later versions, for each.
    counts = properties.get("virtualMachineNodesStatus", ())
    size = sum(each.get("count", 0) for each in counts) or properties.get("count", 0)
    scale = properties.get("virtualMachinesProfile", {}).get("scale", {}).get("autoscale") or []
    scales = scale if isinstance(scale, list) else [scale]
    return Sizing(max(size, 0), _bounds(checked(scales, shapes.VM_AUTOSCALING, name)))


def _bounds(scales: list[Json]) -> Autoscaling | None:
    low, high = (sum(max(e.get(key, 0), 0) for e in scales) for key in ("minCount", "maxCount"))
    return Autoscaling(low, max(low, high)) if scales else None
