"""The types of the fields that we read from ACK's replies. Others may be anything."""

from typing import Any

from nodepools import UnreachableError
from nodepools.provider import Json, checked, filled, malformed

_TEXT = filled(str)
_PAIRS = [{"key": str, "value": str}]
_PAGE = {"total_count": int}
_CLUSTER = {
    "cluster_id!": _TEXT,
    "vswitch_ids": [str],
    **dict.fromkeys(("name", "state", "region_id", "current_version"), str),
    **dict.fromkeys(("master_url", "vswitch_id"), str),
}
_POOL = {
    "nodepool_info!": {"nodepool_id!": _TEXT, "name": str, "region_id": str},
    "status": {
        "state": str,
        "conditions": [{"message": str}],
        **{f"{each}_nodes": int for each in ("total", "initial", "removing", "offline", "failed")},
    },
    "auto_scaling": {"enable": bool, "min_instances": int, "max_instances": int},
    "kubernetes_config": {"labels": _PAIRS, "taints": [{"key": str, "value": str, "effect": str}]},
    "management": {"auto_upgrade_policy": {}},
    "node_components": [{}],
    "scaling_group": {
        "tags": _PAIRS,
        "data_disks": [{}],
        "spot_price_limit": [{}],
        **dict.fromkeys(("desired_size", "system_disk_size"), int),
        **dict.fromkeys(("image_id", "image_type", "platform"), str),
        **{name: [str] for name in ("instance_types", "vswitch_ids", "system_disk_categories")},
    },
}
_TASK = {
    "error": {"code": str, "message": str},
    "target": {"id": str},
    **dict.fromkeys(("task_id", "task_type", "state", "created"), str),
}
_CLUSTERS = {"page_info!": _PAGE, "clusters": [_CLUSTER]}
_SHAPES: dict[str, dict[str, Any]] = {
    "DescribeClustersV1": _CLUSTERS,
    "DescribeClustersForRegion": _CLUSTERS,
    "DescribeClusterDetail": _CLUSTER,
    "DescribeClusterUserKubeconfig": {"config!": _TEXT},
    "DescribeClusterNodePools": {"nodepools": [_POOL]},
    "DescribeClusterNodePoolDetail": _POOL,
    "DescribeClusterNodes": {
        "page!": _PAGE,
        "nodes": [dict.fromkeys(("instance_id", "instance_name", "source"), str)],
    },
    "DescribeClusterTasks": {"page_info": _PAGE, "tasks": [_TASK]},
    "DescribeTaskInfo": {**_TASK, "state!": _TEXT},
    "CheckServiceRole": {"roles!": [{"name": str, "granted": bool}]},
}
_ACCEPTED = {"task_id": str, "nodepool_id": str}


def as_documented(action: str, reply: Json) -> Json:
    shape = _SHAPES.get(action, _ACCEPTED)
    is_acks = isinstance(reply, dict) and any(name.removesuffix("!") in reply for name in shape)
    if action == "DescribeClusterNodePools" and not is_acks:
        raise malformed(action, "nodepools is missing")  # It may be null, but is never left out.
    try:
        return checked(reply, shape, action)
    except UnreachableError as error:
        # A stranger's page may give way to ACK's answer, but that answer will not change.
        error.retryable = not is_acks
        raise
