"""What Compute knows of a pool, and AKS does not tell."""

from dataclasses import replace

from nodepools import AccessDeniedError, Finding, FindingCode
from nodepools.provider import (
    Json,
    Machine,
    MachineState,
    PoolState,
    ResourceId,
    unless_missing,
    unless_refused,
)
from nodepools_aks import shapes
from nodepools_aks.client import AksClient

_SCALE_SETS = "Microsoft.Compute/virtualMachineScaleSets"
_VERSION = {"api-version": "2024-07-01"}


def identify(
    client: AksClient, cluster: ResourceId, pools: list[Json]
) -> dict[str, frozenset[str]]:
    """Return the scale sets of each pool, as `ID#UNIQUE_ID`. A name alone can come back.

    A recreated pool has a new eTag, so Compute is asked once for each eTag.
    """
    versions = {pool["name"].lower(): pool["properties"].get("eTag") for pool in pools}
    known = client.scale_sets
    is_news = any(not etag or (name, etag) not in known for name, etag in versions.items())
    if is_news and _SCALE_SETS not in client.refused:
        if (found := unless_refused(_list, client, cluster)) is None:
            client.refused.add(_SCALE_SETS)
        else:
            for name, etag in versions.items():
                known[name, etag] = frozenset(group for owner, group in found if owner == name)
    return {name: known.get((name, etag), frozenset()) for name, etag in versions.items()}


def doubt(client: AksClient, pool: ResourceId) -> list[Finding]:
    if _SCALE_SETS not in client.refused:
        return []
    message = f"The scale set of {pool} cannot be read, so a recreated pool might pass for it."
    fix = f"Grant {_SCALE_SETS}/read on the cluster's node resource group."
    return [Finding(FindingCode.MISSING_RIGHT, message, (str(pool),), fix)]


def group_of(resource: str, pool: PoolState) -> str | None:
    """Return a machine's scale set, spelled as in `pool.groups` if it is there."""
    parent = resource.lower().rpartition("/virtualmachines/")[0]
    if "/virtualmachinescalesets/" not in parent:
        return None
    return next((each for each in pool.groups if _id(each) == parent), parent)


def with_power(
    client: AksClient, pool: ResourceId, state: PoolState, machines: list[Machine]
) -> list[Machine]:
    """AKS does not say which machines are deallocated, and may not even list them."""
    groups = state.groups | {each.group for each in machines if each.group}
    try:
        stopped = {vm.lower(): vm for group in groups for vm in _deallocated(client, _id(group))}
    except AccessDeniedError as error:
        raise AccessDeniedError(
            f"{pool} deallocates its machines, and telling those from running ones takes the "
            f"role Reader on the cluster's node resource group. {error.message}"
        ) from error.__cause__
    listed = [
        replace(each, state=MachineState.STOPPED)
        if stopped.pop(each.provider_id.lower(), None)
        else each
        for each in machines
    ]
    return listed + [Machine(vm, vm, MachineState.STOPPED) for vm in stopped.values()]


def _list(client: AksClient, cluster: ResourceId) -> list[tuple[str, str]]:
    """Return the cluster's scale sets, each after the name of its pool."""
    if not (node_group := client.node_group(cluster)):
        return []
    path = f"{node_group}/providers/{_SCALE_SETS}"
    return [
        (name.lower(), f"{each['id']}#{unique}".lower())
        for each in unless_missing(client.list_at, path, _VERSION, shapes.SCALE_SET) or ()
        for key, name in each.get("tags", {}).items()
        if key.lower() in ("aks-managed-poolname", "poolname")
        and (unique := each.get("properties", {}).get("uniqueId"))
    ]


def _deallocated(client: AksClient, scale_set: str) -> list[str]:
    query = _VERSION | {"$expand": "instanceView"}
    return [
        vm["id"]
        for vm in client.list_at(f"{scale_set}/virtualMachines", query, shapes.VIRTUAL_MACHINE)
        for status in vm.get("properties", {}).get("instanceView", {}).get("statuses", ())
        if status.get("code") == "PowerState/deallocated"
    ]


def _id(group: str) -> str:
    return group.partition("#")[0]
