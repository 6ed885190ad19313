"""GKE's descriptions of clusters and pools, as the core's states."""

from collections.abc import Mapping
from typing import Any

from nodepools import State
from nodepools.provider import ClusterState, Json, PoolState, our_marks, pruned, well_formed
from nodepools_gke.groups import Group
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


def pool_state(pool: Json, managers: list[Json], read_at: float) -> PoolState:
    groups = [Group.from_json(manager) for manager in managers]
    with well_formed(f"pool {pool['name']}"):
        return PoolState(
            key=pool["name"],
            state=_state(pool),
            sizing=read_sizing(pool, groups),
            spec=read_spec(pool),
            marks=our_marks(labels_of(pool)),
            identity_labels={"cloud.google.com/gke-nodepool": pool["name"]},
            tags=pool.get("config", {}).get("resourceLabels", {}),
            template=read_template(pool),
            image_type=pool.get("config", {}).get("imageType"),
            groups=frozenset(group.key for group in groups),
            problems=_problems(pool),
            secrets=tuple(map(str, pool.get("config", {}).get("metadata", {}).values())),
            read_at=read_at,
            raw=pruned(pool | {"instanceGroupManagers": managers}, _is_secret),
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
        raw=pruned(cluster, _is_secret),
    )


def labels_of(pool: Mapping[str, Any]) -> dict[str, str]:
    return dict(pool.get("config", {}).get("labels", {}))


def is_autopilot(cluster: Mapping[str, Any]) -> bool:
    return bool(cluster.get("autopilot", {}).get("enabled"))


def _is_secret(key: str, value: object) -> bool:
    return key in _SECRET_KEYS and not isinstance(value, str)  # A label may have such a key.


def _state(described: Json) -> State:
    return _STATES.get(described.get("status", ""), State.UPDATING)


def _problems(described: Json) -> tuple[str, ...]:
    conditions = described.get("conditions", ())
    messages = [each.get("message") or str(each.get("code", "")) for each in conditions]
    return tuple(dict.fromkeys(filter(None, [*messages, described.get("statusMessage")])))
