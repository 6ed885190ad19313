"""How Azure describes things."""

import base64
from urllib.parse import urlsplit

from nodepools.testing.emulator import Json, Machine
from nodepools_aks.emulator.cloud import Cloud
from nodepools_aks.emulator.model import (
    LOCATION,
    VERSION,
    AgentPool,
    Lock,
    Operation,
    Resource,
)

ENTRA_SERVER_ID = "6dae42f8-4368-4678-94ff-3960e28e3630"
LOCAL_USER = "masterclient"

_TYPE = "Microsoft.ContainerService/managedClusters"
_POWER_STATES = {"leaving": "deallocating", "stopped": "deallocated"}
_OPERATION_TYPES = {
    "create node pool": "PutAgentPool",
    "update node pool": "PutAgentPool",
    "delete node pool": "DeleteAgentPool",
    "delete machines": "DeleteAgentPoolMachines",
    "update managed cluster": "PutManagedCluster",
    "delete cluster": "DeleteManagedCluster",
}
_CERTIFICATE_SECONDS = 2 * 365 * 86400


def cluster(cloud: Cloud) -> Json:
    entra = {"aadProfile": {"managed": True}, "disableLocalAccounts": True}
    return {
        "id": cloud.names.cluster_id,
        "name": cloud.name,
        "type": _TYPE,
        "location": LOCATION,
        **({"tags": cloud.cluster_tags} if cloud.cluster_tags else {}),
        **_etag(cloud, cloud.cluster),
        "properties": {
            **cloud.cluster.status(),
            "resourceUID": cloud.uid,
            "kubernetesVersion": VERSION,
            "currentKubernetesVersion": f"{VERSION}.3",
            "fqdn": urlsplit(cloud.kubernetes.server).netloc,
            "agentPoolProfiles": [
                {"name": each.name, **pool(cloud, each)["properties"]}
                for each in cloud.pools.values()
            ],
            "nodeResourceGroup": cloud.names.node_group,
            "servicePrincipalProfile": {"clientId": "msi"},
            **(entra if cloud.entra else {}),
        },
    }


def pool(cloud: Cloud, subject: AgentPool) -> Json:
    properties = subject.properties() | subject.status() | _etag(cloud, subject)
    properties |= {"currentOrchestratorVersion": subject.version, "nodeImageVersion": subject.image}
    if "localDNSProfile" in properties:
        properties["localDNSProfile"] = properties["localDNSProfile"] | {"state": "Enabled"}
    if "blank-taints" in cloud.quirks:
        properties.setdefault("nodeTaints", [""])
    if properties["type"] == "VirtualMachines":
        _size_by_profile(properties)
    return {
        "id": subject.id,
        "name": subject.name,
        "type": f"{_TYPE}/agentPools",
        "properties": properties,
    }


def _size_by_profile(properties: Json) -> None:
    machines = {"size": properties.pop("vmSize"), "count": properties.pop("count")}
    scale = {"manual": [machines]}
    if properties["enableAutoScaling"]:
        bounds = {key: properties.pop(key) for key in ("minCount", "maxCount")}
        scale = {"autoscale": [{"size": machines["size"], **bounds}]}
        properties["enableAutoScaling"] = False
    if properties["mode"] != "Machines":  # Those are added one by one, and counted nowhere.
        properties["virtualMachinesProfile"] = {"scale": scale}
        properties["virtualMachineNodesStatus"] = [machines]


def machine(cloud: Cloud, owner: AgentPool, subject: Machine) -> Json:
    """AKS says nothing of a machine's state."""
    zone = subject.zone.partition("-")[2]
    properties: Json = {"resourceId": owner.resource_id(subject.id)}
    if owner.settings["mode"] == "Machines" and "no-machine-ids" in cloud.quirks:
        properties = {"kubernetes": {"nodeName": subject.node}}
    return {
        "id": f"{owner.id}/machines/{subject.node}",
        "name": subject.node,
        "type": f"{_TYPE}/agentPools/machines",
        **({"zones": [zone]} if zone else {}),
        "properties": properties,
    }


def scale_set(owner: AgentPool) -> Json:
    return {
        "id": owner.scale_set_id,
        "name": owner.scale_set,
        "tags": owner.tags | {"aks-managed-poolName": owner.name},
        "properties": {"uniqueId": owner.unique_id},
    }


def virtual_machine(owner: AgentPool, subject: Machine, *, with_status: bool) -> Json:
    power = {"code": f"PowerState/{_POWER_STATES.get(subject.state, subject.state)}"}
    view = {"statuses": [{"code": "ProvisioningState/succeeded"}, power]}
    return {
        "id": owner.resource_id(subject.id),
        "name": f"{owner.scale_set}_{subject.id}",
        "instanceId": subject.id,
        "properties": {"instanceView": view} if with_status else {},
    }


def operation(subject: Operation) -> Json:
    error = {"error": subject.error} if subject.error else {}
    return {"name": subject.id, "status": subject.status, "startTime": subject.started, **error}


def latest_operation(cloud: Cloud, subject: Operation) -> Json:
    detail = {} if "no-suboperations" in cloud.quirks else {"subOperationType": subject.state}
    return operation(subject) | {"operationType": _OPERATION_TYPES[subject.title], **detail}


def lock(subject: Lock) -> Json:
    return {
        "id": f"{subject.scope}/providers/Microsoft.Authorization/locks/keep",
        "name": "keep",
        "type": "Microsoft.Authorization/locks",
        "properties": {"level": subject.level},
    }


def local_token(cloud: Cloud) -> str:
    return f"local-{cloud.uid}"


def user_credentials(cloud: Cloud) -> Json:
    config = base64.b64encode(cloud.kubernetes.kubeconfig_text(cloud.name, _user(cloud)).encode())
    return {"kubeconfigs": [{"name": "clusterUser", "value": config.decode()}]}


def _user(cloud: Cloud) -> Json:
    if cloud.entra:
        arguments = ["get-token", "--server-id", ENTRA_SERVER_ID, "--login", "devicecode"]
        arguments += ["--tenant-id", cloud.tenant]
        version = "client.authentication.k8s.io/v1beta1"
        return {"exec": {"apiVersion": version, "command": "kubelogin", "args": arguments}}
    if "token-only" in cloud.quirks:
        return {"token": local_token(cloud)}
    certificate = cloud.kubernetes.certified_user(LOCAL_USER, _CERTIFICATE_SECONDS)
    return certificate | {"token": local_token(cloud)}


def _etag(cloud: Cloud, subject: Resource) -> Json:
    return {} if "no-etags" in cloud.quirks else {"eTag": subject.etag}
