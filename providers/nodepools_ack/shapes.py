"""The types of the fields that we read from ACK's replies. Others may be anything."""

from collections.abc import Iterator
from typing import Any

from nodepools import UnreachableError

# A name that ends in "!" must have a value. Any other may be null or missing.
_PAIRS = [{"key": str, "value": str}]
_PAGE = {"total_count": int}
_CLUSTER = {
    "cluster_id!": str,
    "vswitch_ids": [str],
    **dict.fromkeys(("name", "state", "region_id", "current_version"), str),
    **dict.fromkeys(("master_url", "vswitch_id"), str),
}
_POOL = {
    "nodepool_info!": {"nodepool_id!": str, "name": str, "region_id": str},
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
    "DescribeClusterUserKubeconfig": {"config!": str},
    "DescribeClusterNodePools": {"nodepools": [_POOL]},
    "DescribeClusterNodePoolDetail": _POOL,
    "DescribeClusterNodes": {
        "page!": _PAGE,
        "nodes": [dict.fromkeys(("instance_id", "instance_name", "source"), str)],
    },
    "DescribeClusterTasks": {"page_info": _PAGE, "tasks": [_TASK]},
    "DescribeTaskInfo": {**_TASK, "state!": str},
    "CheckServiceRole": {"roles!": [{"name": str, "granted": bool}]},
}
_ACCEPTED = {"task_id": str, "nodepool_id": str}


def check(action: str, reply: object) -> None:
    """Raise if `reply` is not shaped as ACK's. The error quotes no value, since some are secret."""
    shape = _SHAPES.get(action, _ACCEPTED)
    is_acks = isinstance(reply, dict) and any(name.removesuffix("!") in reply for name in shape)
    fault = next(_faults(reply, shape, "the body"), None)
    if action == "DescribeClusterNodePools" and not is_acks:
        fault = fault or "nodepools is missing"  # It may be null, but is never left out.
    if fault:
        # A stranger's page may give way to ACK's answer, but that answer will not change.
        message = f"The reply to {action} was not as ACK documents it: {fault}."
        raise UnreachableError(message, retryable=not is_acks)


def _faults(value: Any, shape: Any, where: str) -> Iterator[str]:
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if type(value) is not kind:
        yield f"{where} is {type(value).__name__}, not {kind.__name__}"
    elif kind is list:
        for item in value:
            yield from _faults(item, shape[0], f"an item of {where}")
    elif kind is dict:
        for field, inner in shape.items():
            name = field.removesuffix("!")
            if name != field and value.get(name) in (None, ""):
                yield f"{name} is missing"
            elif value.get(name) is not None:
                yield from _faults(value[name], inner, name)
