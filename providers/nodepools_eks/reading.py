"""EKS's descriptions, as the core's states."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nodepools import Autoscaling, State
from nodepools.provider import (
    ClusterState,
    Mismatch,
    NodeTemplate,
    PoolState,
    ResourceId,
    Sizing,
    our_marks,
    plain,
)
from nodepools_eks import hold, unavailable
from nodepools_eks.api import EksApi, Json
from nodepools_eks.errors import Missing, shaped
from nodepools_eks.specs import read_spec, without

_STATES = {
    "ACTIVE": State.READY,
    "CREATING": State.CREATING,
    "PENDING": State.CREATING,
    "DEGRADED": State.DEGRADED,
    "DELETING": State.DELETING,
    "FAILED": State.FAILED,
    "CREATE_FAILED": State.FAILED,
    "DELETE_FAILED": State.FAILED,
}
_ACCELERATED = re.compile(r"(p|g|gr|inf|trn|dl|f|vt)\d")


@dataclass(frozen=True, kw_only=True)
class NodegroupState(PoolState):
    group: Json = field(repr=False, compare=False)
    """Its Auto Scaling group as it was read, or empty."""


def as_read(state: PoolState) -> NodegroupState:
    """The core hands back the states that we gave it."""
    assert isinstance(state, NodegroupState)
    return state


def names_of(pool: ResourceId) -> dict[str, str]:
    return {"clusterName": pool.parts[2], "nodegroupName": str(pool.pool)}


def get_cluster(api: EksApi, address: ResourceId) -> Json | None:
    return api.find("describe_cluster", "cluster", address.cluster, name=address.parts[2])


def get_nodegroup(api: EksApi, pool: ResourceId) -> Json | None:
    return api.find("describe_nodegroup", "nodegroup", pool, **names_of(pool))


def confirm(api: EksApi, pool: ResourceId, state: PoolState) -> None:
    """Make sure of the pool at the last moment, since a write can give only its name."""
    if (get_nodegroup(api, pool) or {}).get("nodegroupArn") != state.raw["nodegroupArn"]:
        raise Mismatch(f"{pool} is no longer the node group that was read")


def names_in(api: EksApi, cluster: ResourceId, method: str, key: str) -> list[Any]:
    """List what a cluster holds. One that does not exist holds nothing."""
    try:
        return list(api.every("eks", method, key, cluster, clusterName=cluster.parts[2]))
    except Missing:
        return []


def auto_mode(cluster: Mapping[str, Any]) -> Json:
    """Return the settings of Auto Mode, if it is on."""
    settings: Json = cluster.get("computeConfig", {})
    return settings if settings.get("enabled") else {}


def cluster_state(cluster: Json) -> ClusterState:
    with shaped(f"the cluster {cluster.get('name')}"):
        return _cluster_state(cluster)


def pool_state(nodegroup: Json, group: Json | None) -> PoolState:
    with shaped(f"the node group {nodegroup.get('nodegroupName')}"):
        return _pool_state(nodegroup, group or {})


def _cluster_state(cluster: Json) -> ClusterState:
    state = _STATES.get(cluster["status"], State.UPDATING)
    raw = plain(cluster)
    raw.get("connectorConfig", {}).pop("activationCode", None)
    return ClusterState(
        name=cluster["name"],
        state=state,
        uid=str(cluster["createdAt"].timestamp()),  # Its ARN is only its name.
        version=cluster.get("version"),
        serves_kubernetes=state in (State.READY, State.UPDATING) and "endpoint" in cluster,
        provisions_nodes=bool(auto_mode(cluster)),
        problems=issues(cluster),
        raw=raw,
    )


def _pool_state(nodegroup: Json, group: Json) -> PoolState:
    name = nodegroup["nodegroupName"]
    return NodegroupState(
        group=group,
        held=hold.mark_on(group) is not None,
        key=name,
        state=_STATES.get(nodegroup["status"], State.UPDATING),
        sizing=_sizing(nodegroup, group),
        spec=read_spec(nodegroup),
        marks=our_marks(without(nodegroup.get("tags", {}), unavailable.TAG)),
        identity_labels={"eks.amazonaws.com/nodegroup": name},
        template=_template(nodegroup, group),
        uid=nodegroup["nodegroupArn"].rpartition("/")[2],
        problems=(*issues(nodegroup), *hold.problems(group)),
        raw=plain(nodegroup),
    )


def failed_delete(described: Mapping[str, Any]) -> str | None:
    """Return why the last delete of a cluster, a node group or a profile failed, if it did."""
    # A cluster has one status for every failure, but an authority only if it ever came up.
    came_up = described.get("certificateAuthority", {}).get("data")
    if (status := described.get("status")) == "DELETE_FAILED" or (status == "FAILED" and came_up):
        return "; ".join(issues(described)) or "EKS gives no reason"
    return None


def issues(described: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(map(in_words, described.get("health", {}).get("issues", ())))


def in_words(issue: Json) -> str:
    """Return a health issue, or the error of an update, as one line."""
    code = issue.get("code") or issue.get("errorCode")
    message = issue.get("message") or issue.get("errorMessage")
    resources = ", ".join(issue.get("resourceIds", ()))
    return f"{code}: {message}" + (f" ({resources})" if resources else "")


def _template(nodegroup: Json, group: Json) -> NodeTemplate:
    """A launch template may hold the image and the instance type, and we do not read those."""
    image, types = nodegroup.get("amiType", "CUSTOM"), nodegroup.get("instanceTypes")
    return NodeTemplate(
        os=None if image == "CUSTOM" else "windows" if image.startswith("WINDOWS") else "linux",
        zones=tuple(group.get("AvailabilityZones", ())),
        accelerated=any(map(_ACCELERATED.match, types)) if types else None,
    )


def _sizing(nodegroup: Json, group: Json) -> Sizing:
    if group:  # An autoscaler writes to the group, and EKS catches up only now and then.
        least, most, size = group["MinSize"], group["MaxSize"], group["DesiredCapacity"]
    else:
        config = nodegroup["scalingConfig"]
        least, most, size = config["minSize"], config["maxSize"], config["desiredSize"]
    # A group can be given a maximum of 0 behind EKS's back, but never through it.
    most = max(most, 1)
    return Sizing(size, None if least == most else Autoscaling(least, most))
