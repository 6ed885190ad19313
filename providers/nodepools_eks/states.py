"""EKS's descriptions, as the core's states."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nodepools import Autoscaling, State
from nodepools.provider import (
    ClusterState,
    Json,
    NodeTemplate,
    PoolState,
    Sizing,
    our_marks,
    plain,
    well_formed,
    without,
)
from nodepools_eks import hold, max_unavailable
from nodepools_eks.sizing import Scaling
from nodepools_eks.specs import read_spec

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


def auto_mode(cluster: Mapping[str, Any]) -> Json:
    """Return the settings of Auto Mode, if it is on."""
    settings: Json = cluster.get("computeConfig", {})
    return settings if settings.get("enabled") else {}


def cluster_state(cluster: Json) -> ClusterState:
    state = _STATES.get(cluster["status"], State.UPDATING)
    with well_formed(f"the cluster {cluster.get('name')}"):
        return ClusterState(
            name=cluster["name"],
            state=state,
            uid=str(cluster["createdAt"].timestamp()),  # Its ARN is only its name.
            version=cluster.get("version"),
            serves_kubernetes=state in (State.READY, State.UPDATING) and "endpoint" in cluster,
            provisions_nodes=bool(auto_mode(cluster)),
            built_in_pools=frozenset(
                f"karpenter:{n}" for n in auto_mode(cluster).get("nodePools", ())
            ),
            problems=_issues(cluster),
            raw=without(plain(cluster), "connectorConfig.activationCode"),
        )


def pool_state(nodegroup: Json, group: Json, read_at: float = -math.inf) -> NodegroupState:
    with well_formed(f"the node group {nodegroup.get('nodegroupName')}"):
        return NodegroupState(
            key=nodegroup["nodegroupName"],
            state=_STATES.get(nodegroup["status"], State.UPDATING),
            sizing=_sizing(nodegroup, group),
            spec=read_spec(nodegroup),
            marks=our_marks(without(nodegroup.get("tags", {}), max_unavailable.TAG)),
            identity_labels={"eks.amazonaws.com/nodegroup": nodegroup["nodegroupName"]},
            tags=nodegroup.get("tags", {}),
            template=_template(nodegroup, group),
            image_type=nodegroup.get("amiType"),
            uid=nodegroup["nodegroupArn"].rpartition("/")[2],
            held=hold.is_held(group),
            problems=(*_issues(nodegroup), *hold.problems(group)),
            read_at=read_at,
            raw=plain(nodegroup),
            group=group,
        )


def failed_delete(described: Mapping[str, Any]) -> str | None:
    """Return why the last delete of a cluster, a node group or a profile failed, if it did."""
    # A cluster has one status for every failure, but an authority only if it ever came up.
    came_up = described.get("certificateAuthority", {}).get("data")
    if (status := described.get("status")) == "DELETE_FAILED" or (status == "FAILED" and came_up):
        return "; ".join(_issues(described)) or "EKS gives no reason"
    return None


def _issues(described: Mapping[str, Any]) -> tuple[str, ...]:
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
        scaling = Scaling(group["MinSize"], group["DesiredCapacity"], group["MaxSize"])
    else:
        config = nodegroup["scalingConfig"]
        scaling = Scaling(config["minSize"], config["desiredSize"], config["maxSize"])
    # A group can be given a maximum of 0 behind EKS's back, but never through it.
    bounds = Autoscaling(scaling.min, max(scaling.max, 1))
    return Sizing(scaling.desired, None if bounds.min == bounds.max else bounds)
