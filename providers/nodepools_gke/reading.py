"""Reading pools and clusters, and telling their absence from any other 404."""

from collections.abc import Mapping
from typing import Any

from nodepools import State, UnreachableError
from nodepools.provider import ClusterState, PoolState, ResourceId, our_marks
from nodepools_gke.api import GkeApi, Json, named
from nodepools_gke.errors import Missing, well_formed
from nodepools_gke.groups import Group, read_managers
from nodepools_gke.ids import resource_name
from nodepools_gke.sizing import read_sizing
from nodepools_gke.specs import read_spec, read_template

_STATES = {
    "PROVISIONING": State.CREATING,
    "RUNNING": State.READY,
    "RUNNING_WITH_ERROR": State.DEGRADED,
    "DEGRADED": State.DEGRADED,
    "ERROR": State.FAILED,
    "STOPPING": State.DELETING,
}
# An older cluster's password or client key, machines' metadata, and headers sent to registries.
_SECRET_KEYS = {"masterAuth", "metadata", "header"}


def get_cluster(api: GkeApi, address: ResourceId) -> Json | None:
    try:
        return named(api.call("get_cluster", address, name=resource_name(address)), address)
    except Missing as missing:
        name = address.parts[-1]
        if f"/clusters/{name}" in str(missing):
            return None
    # It may be the project that is missing. Only a complete list without the cluster settles it.
    location = ResourceId(address.scheme, address.parts[:2])
    return next((each for each in list_clusters(api, location) if each.get("name") == name), None)


def list_clusters(api: GkeApi, scope: ResourceId) -> list[Json]:
    project, location = (*scope.parts, "-")[:2]
    try:
        reply = api.call("list_clusters", scope, parent=f"projects/{project}/locations/{location}")
    except Missing as missing:
        raise UnreachableError(f"GKE cannot find {scope}: {missing}", retryable=False) from missing
    if silent := reply.get("missingZones"):
        raise UnreachableError(f"GKE could not list the clusters in {', '.join(silent)}.")
    return [named(cluster, scope) for cluster in reply.get("clusters", ())]


def get_pool(api: GkeApi, address: ResourceId) -> Json | None:
    try:
        return named(api.call("get_node_pool", address, name=resource_name(address)), address)
    except Missing as missing:
        if f'node pool "{address.pool}"' in str(missing):
            return None
    return _listed_pool(api, address)


def read_pool(api: GkeApi, address: ResourceId) -> PoolState | None:
    if not (pool := get_pool(api, address)):
        return None
    state = pool_state(api, pool)
    if state.groups or not pool.get("instanceGroupUrls") or state.state is State.DELETING:
        return state
    # All of its groups are gone. So may the pool be, and a write would then reach its successor.
    listed = _listed_pool(api, address)
    return pool_state(api, listed) if listed and listed != pool else state


def _listed_pool(api: GkeApi, address: ResourceId) -> Json | None:
    pools = (get_cluster(api, address.cluster) or {}).get("nodePools", ())
    return next((pool for pool in pools if named(pool, address)["name"] == address.pool), None)


def pool_state(api: GkeApi, pool: Json) -> PoolState:
    managers = read_managers(api, named(pool, "a pool"))
    groups = [Group.from_json(manager) for manager in managers]
    with well_formed(f"pool {pool['name']}"):
        return PoolState(
            key=pool["name"],
            state=_state(pool),
            sizing=read_sizing(pool, groups),
            spec=read_spec(pool),
            marks=our_marks(labels_of(pool)),
            identity_labels={"cloud.google.com/gke-nodepool": pool["name"]},
            template=read_template(pool),
            groups=frozenset(group.key for group in groups),
            problems=_problems(pool),
            secrets=tuple(map(str, pool.get("config", {}).get("metadata", {}).values())),
            raw=_without_secrets(pool | {"instanceGroupManagers": managers}),
        )


def cluster_state(cluster: Json) -> ClusterState:
    state = _state(cluster)
    auto_provisions = cluster.get("autoscaling", {}).get("enableNodeAutoprovisioning", False)
    with well_formed(f"cluster {cluster['name']}"):
        uid = cluster.get("id") or cluster["createTime"]
    return ClusterState(
        name=cluster["name"],
        state=state,
        uid=uid,
        version=cluster.get("currentMasterVersion"),
        serves_kubernetes=state not in (State.CREATING, State.FAILED, State.DELETING),
        provisions_nodes=auto_provisions or is_autopilot(cluster),
        problems=_problems(cluster),
        raw=_without_secrets(cluster),
    )


def groups_of(state: PoolState) -> list[Group]:
    return [Group.from_json(manager) for manager in state.raw["instanceGroupManagers"]]


def labels_of(pool: Mapping[str, Any]) -> dict[str, str]:
    return dict(pool.get("config", {}).get("labels", {}))


def is_autopilot(cluster: Mapping[str, Any]) -> bool:
    return bool(cluster.get("autopilot", {}).get("enabled"))


def _without_secrets(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_secrets(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _without_secrets(each)
        for key, each in value.items()
        if key not in _SECRET_KEYS or isinstance(each, str)  # A label may have such a key.
    }


def _state(described: Json) -> State:
    return _STATES.get(described.get("status", ""), State.UPDATING)


def _problems(described: Json) -> tuple[str, ...]:
    conditions = described.get("conditions", ())
    messages = [each.get("message") or str(each.get("code", "")) for each in conditions]
    return tuple(dict.fromkeys(filter(None, [*messages, described.get("statusMessage")])))
