"""ACK's descriptions of clusters, pools and nodes, in the core's terms."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nodepools import Autoscaling, State
from nodepools.provider import (
    ClusterState,
    Json,
    Machine,
    MachineState,
    NodeTemplate,
    PoolState,
    Sizing,
    at,
    our_marks,
    without,
)
from nodepools_ack import marks, tasks
from nodepools_ack.bodies import secrets_in, without_secrets, writable_tags
from nodepools_ack.client import AckClient
from nodepools_ack.clones import ACCELERATED
from nodepools_ack.specs import spec_of

_CLUSTER_STATES = {
    "running": State.READY,
    "initial": State.CREATING,
    "deleting": State.DELETING,
    "failed": State.FAILED,
    "delete_failed": State.FAILED,
    "inactive": State.STOPPED,
    "unavailable": State.DEGRADED,
    "waiting": State.DEGRADED,
    "disconnected": State.DEGRADED,
}
_POOL_STATES = {
    "active": State.READY,
    "initial": State.CREATING,
    "deleting": State.DELETING,
    "failed": State.FAILED,
    "delete_failed": State.FAILED,
}
_ACKS_OWN_NAME = "worker-k8s-for-cs-"
_POOL_LABELS = ("alibabacloud.com/nodepool-id", "node.alibabacloud.com/nodepool-id")


@dataclass(frozen=True, kw_only=True)
class Instance(Machine):
    listed: bool = True
    """If not, it is only known to exist, and its id is made up."""
    offline: bool = False
    """It is not listed, and no longer joining either."""
    kept_as: str | None = None
    """Why ACK will not release it when it leaves the pool."""


def cluster_state(cluster: Json) -> ClusterState:
    state = _CLUSTER_STATES.get(cluster.get("state") or "", State.UPDATING)
    troubled = state in (State.FAILED, State.STOPPED, State.DEGRADED)
    return ClusterState(
        name=cluster.get("name") or cluster["cluster_id"],
        state=state,
        uid=cluster["cluster_id"],
        version=cluster.get("current_version"),
        serves_kubernetes=state in (State.READY, State.UPDATING, State.DEGRADED),
        problems=(f"ACK reports the cluster as {cluster['state']}.",) if troubled else (),
        raw=without(cluster, "parameters", "meta_data"),
    )


def pool_state(client: AckClient, cluster: str, pool: Json) -> PoolState:
    info = pool["nodepool_info"]
    client.check_region(cluster, info.get("region_id"))
    state = _POOL_STATES.get(at(pool, "status.state"), State.UPDATING)
    sizing = _sizing(client, cluster, pool)
    problems = (
        *(_failure(client, cluster, pool) if state is State.FAILED else ()),
        *_node_problems(pool, sizing.size),
    )
    return PoolState(
        key=info["nodepool_id"],
        uid=info["nodepool_id"],
        state=State.DEGRADED if problems and state is State.READY else state,
        sizing=replace(sizing, detail=marks.PREPAID if is_prepaid(pool) else ""),
        spec=spec_of(pool),
        marks=our_marks(writable_tags(pool)),
        identity_labels=dict.fromkeys(_POOL_LABELS, info["nodepool_id"]),
        tags=writable_tags(pool),
        template=_template(pool),
        image_type=at(pool, "scaling_group.image_type") or None,
        clone_names=r"[^\W_](?:[^\W_]|-)*",
        problems=problems,
        secrets=tuple(secrets_in(pool)),
        raw=without_secrets(pool),
    )


def _template(pool: Json) -> NodeTemplate:
    """Its zones are those of its vSwitches, which only the VPC's API could tell."""
    types = at(pool, "scaling_group.instance_types")
    image = at(pool, "scaling_group.image_type") or at(pool, "scaling_group.platform") or "Custom"
    return NodeTemplate(
        os=None if image == "Custom" else "windows" if image.startswith("Windows") else "linux",
        accelerated=any(map(ACCELERATED.match, types)) if types else None,
    )


def _failure(client: AckClient, cluster: str, pool: Json) -> list[str]:
    key, types = pool["nodepool_info"]["nodepool_id"], (tasks.CREATE, tasks.DELETE)
    reasons = conditions(pool) or filter(None, [tasks.last_failure(client, cluster, key, types)])
    return [f"ACK reports the pool as {pool['status']['state']}.", *reasons]


def conditions(pool: Mapping[str, Any]) -> list[str]:
    return [each["message"] for each in at(pool, "status.conditions") or () if each.get("message")]


def _node_problems(pool: Json, size: int) -> list[str]:
    problems = []
    if failed := count(pool, "failed"):
        problems.append(f"{failed} of its nodes failed to start.")
    stopped = max(count(pool, "total") - size, 0) if recycles(pool) else 0
    if (offline := count(pool, "offline") - stopped) > 0:
        problems.append(f"{offline} of its machines are offline, or never joined the cluster.")
    return problems


def _sizing(client: AckClient, cluster: str, pool: Json) -> Sizing:
    bounds = None
    if at(pool, "auto_scaling.enable"):
        low, high = (pool["auto_scaling"].get(f"{end}_instances") or 0 for end in ("min", "max"))
        bounds = Autoscaling(low, max(low, high))
    # An autoscaler does not keep the desired size up to date, and an old pool has none.
    desired = None if bounds else desired_size(pool)
    total, leaving = count(pool, "total"), count(pool, "removing")
    # Beside machines that nothing is taking away, a zero may only stand for none.
    doubtful = desired == 0 and total > 0 and at(pool, "status.state") in ("active", "updating")
    if desired is not None and not doubtful:
        return Sizing(desired)
    if doubtful or recycles(pool):  # ACK's counts may include stopped machines.
        return Sizing(len(staying(instances(client, cluster, pool))), bounds)
    return Sizing(max(total - leaving, 0), bounds)


def desired_size(pool: Mapping[str, Any]) -> int | None:
    size: int | None = at(pool, "scaling_group.desired_size")
    return size


def count(pool: Mapping[str, Any], kind: str) -> int:
    return at(pool, f"status.{kind}_nodes") or 0


def is_prepaid(pool: Mapping[str, Any]) -> bool:
    """Whether each machine that it starts is a new subscription."""
    return bool(at(pool, "scaling_group.instance_charge_type") == "PrePaid")


def recycles(pool: Mapping[str, Any]) -> bool:
    """Whether scaling in stops its machines instead of releasing them."""
    return bool(at(pool, "scaling_group.scaling_policy") == "recycle")


def delete_failed(pool: Mapping[str, Any]) -> bool:
    """Whether it is in the state in which ACK takes no write but another delete."""
    return bool(at(pool, "status.state") == "delete_failed")


def instances(client: AckClient, cluster: str, pool: Mapping[str, Any]) -> list[Instance]:
    if (nodes := client.nodes(cluster, pool["nodepool_info"]["nodepool_id"])) is None:
        return []
    listed = [
        Instance(
            node["instance_id"],
            f"{client.region}.{node['instance_id']}",
            _machine_state(node, recycles(pool)),
            kept_as=_kept_as(node),
        )
        for node in nodes
    ]
    return listed + _unlisted(pool, listed)


def _unlisted(pool: Mapping[str, Any], listed: list[Instance]) -> list[Instance]:
    """The list leaves out machines that have not joined, but the pool counts them."""
    shown = Counter(machine.state for machine in listed)
    rest = max(count(pool, "total") - len(listed), 0)
    leaving = min(max(count(pool, "removing") - shown[MachineState.LEAVING], 0), rest)
    awake = rest - leaving
    joining = min(max(count(pool, "initial") - shown[MachineState.STARTING], 0), awake)
    desired = None if at(pool, "auto_scaling.enable") else desired_size(pool)
    if recycles(pool) and desired is not None:  # Those beyond its size are the stopped ones.
        awake = min(max(desired - len(staying(listed)), joining), awake)
    # Counts are read before the list, so a difference that ACK does not call offline may pass.
    offline = min(count(pool, "offline") + count(pool, "failed"), awake - joining)
    kinds = [MachineState.STARTING] * awake + [MachineState.LEAVING] * leaving
    kinds += [MachineState.STOPPED] * (rest - len(kinds))
    return [
        Instance(f"unlisted-{n}", f"unlisted-{n}", kind, listed=False, offline=n <= offline)
        for n, kind in enumerate(kinds, start=1)
    ]


def staying(machines: Sequence[Instance]) -> list[Instance]:
    return [m for m in machines if m.state in (MachineState.STARTING, MachineState.RUNNING)]


def _machine_state(node: Json, recycled: bool) -> MachineState:
    words = {str(node.get(field)).lower() for field in ("state", "instance_status")}
    # In any other pool, a machine that someone has switched off is still a member.
    if recycled and "stopped" in words and not _kept_as(node):
        return MachineState.STOPPED
    if "removing" in words or (recycled and "stopping" in words):
        return MachineState.LEAVING
    if words & {"initial", "pending", "starting"}:
        return MachineState.STARTING
    return MachineState.RUNNING


def _kept_as(node: Json) -> str | None:
    if node.get("instance_charge_type") == "PrePaid":
        return "prepaid"
    # Alibaba's example of an ordinary node has that source too, under the name that ACK gives.
    made_by_ack = (node.get("instance_name") or "").startswith(_ACKS_OWN_NAME)
    return "hand-added" if "attach" in (node.get("source") or "") and not made_by_ack else None
