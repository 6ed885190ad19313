"""What we rely on in Azure's replies. The SDK passes on whatever it cannot make sense of."""

from nodepools.provider import filled

_TEXT = filled(str)
_STATUS = {
    "provisioningState": str,
    "powerState": {"code": str},
    "status": {"provisioningError": dict},
}
_CLUSTER = {
    **_STATUS,
    **dict.fromkeys(("currentKubernetesVersion", "kubernetesVersion"), str),
    **dict.fromkeys(("nodeResourceGroup", "resourceUID"), str),
    "nodeProvisioningProfile": dict,
}
_POOL = {
    **_STATUS,
    **dict.fromkeys(("count", "maxCount", "minCount", "osDiskSizeGB"), int),
    **dict.fromkeys(("eTag", "mode", "osType", "type", "vmSize", "vnetSubnetID"), str),
    **dict.fromkeys(("nodeImageVersion", "osSKU"), str),
    "availabilityZones": [str],
    "enableAutoScaling": bool,
    "localDNSProfile": dict,
    "nodeLabels": {"*": str},
    "nodeTaints": [str],
    "tags": {"*": str},
    "virtualMachineNodesStatus": [{"count": int}],
    "virtualMachinesProfile": {"scale": dict},
}

LISTED_CLUSTER = {"id!": _TEXT}
CLUSTER = {"name!": _TEXT, "eTag": str, "properties!": filled(_CLUSTER)}
POOL = {"name!": _TEXT, "properties!": filled(_POOL)}
KUBECONFIGS = {"kubeconfigs!": [{"value!": str}]}
VM_AUTOSCALING = [{"minCount": int, "maxCount": int}]
MACHINE = {
    "name!": _TEXT,
    "zones": [str],
    "properties": {"resourceId": str, "kubernetes": {"nodeName": str}},
}
OPERATION = {"status!": _TEXT, "error": dict, "operationType": str, "subOperationType": str}
SCALE_SET = {"id!": _TEXT, "tags": {"*": str}, "properties": {"uniqueId": str}}
VIRTUAL_MACHINE = {"id!": _TEXT, "properties": {"instanceView": {"statuses": [dict]}}}
STORE = {"id!": _TEXT, "tags": dict, "properties": {"primaryEndpoints": dict}}
LOCK = {"id!": _TEXT, "name!": _TEXT, "properties!": {"level!": _TEXT}}
PERMISSION = {"actions": [str], "notActions": [str]}
DENY_ASSIGNMENT = {
    "properties!": {"scope!": _TEXT, "permissions": [PERMISSION], "principals": [dict]}
}
