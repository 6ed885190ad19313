"""What we rely on in Azure's replies. The SDK passes on whatever it cannot make sense of.

A shape is a type, a list of one shape, or a dict of shapes. There, `!` ends a key that must be
present, and `*` stands for every key.
"""

from typing import Any, TypeAlias

from nodepools import UnreachableError

Shape: TypeAlias = "type | list[Shape] | dict[str, Shape]"

_STATUS: dict[str, Shape] = {
    "provisioningState": str,
    "powerState": {"code": str},
    "status": {"provisioningError": dict},
}
_ACTIONS: dict[str, Shape] = {"actions": [str], "notActions": [str]}

LISTED_CLUSTER: Shape = {"id!": str}
CLUSTER: Shape = {
    "name!": str,
    "eTag": str,
    "properties!": {
        **_STATUS,
        "currentKubernetesVersion": str,
        "kubernetesVersion": str,
        "nodeProvisioningProfile": dict,
        "nodeResourceGroup": str,
        "resourceUID": str,
    },
}
POOL: Shape = {
    "name!": str,
    "properties!": {
        **_STATUS,
        **dict.fromkeys(("count", "maxCount", "minCount", "osDiskSizeGB"), int),
        **dict.fromkeys(("eTag", "mode", "osType", "type", "vmSize", "vnetSubnetID"), str),
        "availabilityZones": [str],
        "enableAutoScaling": bool,
        "localDNSProfile": dict,
        "nodeLabels": {"*": str},
        "nodeTaints": [str],
        "tags": {"*": str},
        "virtualMachineNodesStatus": [{"count": int}],
        "virtualMachinesProfile": {"scale": dict},
    },
}
VM_AUTOSCALING: Shape = [{"minCount": int, "maxCount": int}]
MACHINE: Shape = {
    "name!": str,
    "zones": [str],
    "properties": {"resourceId": str, "kubernetes": {"nodeName": str}},
}
OPERATION: Shape = {"status!": str, "error": dict, "operationType": str, "subOperationType": str}
SCALE_SET: Shape = {"id!": str, "tags": {"*": str}, "properties": {"uniqueId": str}}
VIRTUAL_MACHINE: Shape = {"id!": str, "properties": {"instanceView": {"statuses": [dict]}}}
STORE: Shape = {"id!": str, "tags": dict, "properties": {"primaryEndpoints": dict}}
LOCK: Shape = {"id!": str, "name!": str, "properties!": {"level!": str}}
PERMISSION: Shape = _ACTIONS
DENY_ASSIGNMENT: Shape = {
    "properties!": {"scope!": str, "permissions": [_ACTIONS], "principals": [dict]}
}


def checked(reply: Any, shape: Shape, subject: str) -> Any:
    """Return `reply` without its nulls, or raise an error that names the field at fault."""
    reply = _without_nulls(reply)
    if fault := _fault(reply, shape, "reply"):
        raise UnreachableError(f"The reply about {subject} is not Azure's: {fault}.")
    return reply


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value if each is not None]
    return value


def _fault(value: Any, shape: Shape, path: str) -> str | None:
    expected: Any = shape if isinstance(shape, type) else type(shape)
    if type(value) is not expected:
        return f"{path} is of the type {type(value).__name__}, not {expected.__name__}"
    parts: list[tuple[Any, Shape, str]] = []
    if isinstance(shape, list):
        parts = [(each, shape[0], f"{path}[{place}]") for place, each in enumerate(value)]
    elif isinstance(shape, dict):
        if lacking := [key for key in shape if key.endswith("!") and not value.get(key[:-1])]:
            return f"{path} has no {lacking[0][:-1]}"
        known = ((key, shape.get(key) or shape.get(f"{key}!") or shape.get("*")) for key in value)
        parts = [(value[key], inner, f"{path}.{key}") for key, inner in known if inner]
    return next(filter(None, (_fault(*part) for part in parts)), None)
