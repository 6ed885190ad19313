"""What the emulated subscription holds."""

from dataclasses import dataclass, field
from datetime import date

from nodepools import Autoscaling, Taint
from nodepools.testing.emulator import Json, Machine, Pool

SUBSCRIPTION = "00000000-0000-4000-8000-0000000000aa"
GROUP = "Sandbox-RG"
LOCATION = "eastus"
VERSION = "1.33"
OLDEST_VERSION = "1.31"
TENANT = "00000000-0000-4000-8000-0000000000bb"

SUBSCRIPTION_ID = f"/subscriptions/{SUBSCRIPTION}"
SUBNET_ID = (
    f"{SUBSCRIPTION_ID}/resourceGroups/Network-RG"
    "/providers/Microsoft.Network/virtualNetworks/Sandbox-VNet/subnets/Nodes"
)

_SPOT = "kubernetes.azure.com/scalesetpriority"
_BASE_36 = "0123456789abcdefghijklmnopqrstuvwxyz"
_SERVER_FILLED: Json = {
    "enableFIPS": False,
    "kubeletDiskType": "OS",
    "maxPods": 110,
    "orchestratorVersion": VERSION,
    "osDiskSizeGB": 128,
    "osDiskType": "Managed",
    "osSKU": "Ubuntu",
    "osType": "Linux",
    "securityProfile": {"enableSecureBoot": False, "enableVTPM": False},
    "type": "VirtualMachineScaleSets",
    "vmSize": "Standard_D4ds_v5",
    "vnetSubnetID": SUBNET_ID,
}
_NOT_ECHOED: Json = {"scaleDownMode": "Delete", "scaleSetPriority": "Regular", "spotMaxPrice": -1}


class Names:
    """What Resource Manager calls a cluster, and the resource group of its machines."""

    def __init__(self, cluster: str) -> None:
        # AKS answers with `resourcegroups`, however it was asked.
        service = f"{SUBSCRIPTION_ID}/resourcegroups/{GROUP}/providers/Microsoft.ContainerService"
        self.cluster_id = f"{service}/managedClusters/{cluster}"
        self.node_group = f"MC_{GROUP}_{cluster}_{LOCATION}"
        self.node_group_id = f"{SUBSCRIPTION_ID}/resourceGroups/{self.node_group}"
        self.compute = f"{self.node_group_id}/providers/Microsoft.Compute"


@dataclass(eq=False)
class Operation:
    id: str
    title: str
    """As in "an in progress update node pool operation"."""
    state: str
    """That of its subject while it runs."""
    started: str
    status: str = "InProgress"
    error: Json | None = None


@dataclass(eq=False, kw_only=True)
class Resource:
    """What a cluster and a pool have in common."""

    state: str = "Succeeded"
    power: str = "Running"
    etag: str = ""
    operation: Operation | None = None
    """The one that is under way."""
    latest: Operation | None = None
    error: Json | None = None

    def status(self) -> Json:
        problem = {"status": {"provisioningError": self.error}} if self.error else {}
        return {"provisioningState": self.state, "powerState": {"code": self.power}, **problem}


@dataclass(frozen=True)
class Lock:
    scope: str
    level: str

    def covers(self, path: str) -> bool:
        return f"{path.lower()}/".startswith(f"{self.scope.lower()}/")


@dataclass(eq=False, kw_only=True)
class AgentPool(Pool, Resource):
    names: Names
    scale_set: str
    unique_id: str
    """Its scale set's."""
    image_date: date
    settings: Json = field(default_factory=dict)
    """Its properties, less those that have a field here."""
    born: int = 0
    """How many machines it has ever had. A scale set never reuses a number."""

    @property
    def id(self) -> str:
        return f"{self.names.cluster_id}/agentPools/{self.name}"

    @property
    def version(self) -> str:
        """A minor version alone stands for its newest patch."""
        asked: str = self.settings["orchestratorVersion"]
        return asked if asked.count(".") > 1 else f"{asked}.3"

    @property
    def image(self) -> str:
        system = self.settings["osSKU"]
        family = "Ubuntu-2204gen2containerd" if system == "Ubuntu" else f"{system}-gen2"
        return f"AKS{family}-{self.image_date:%Y%m.%d}.0"

    @property
    def is_system(self) -> bool:
        return bool(self.settings["mode"] in ("System", "ManagedSystem"))

    @property
    def has_scale_set(self) -> bool:
        return bool(self.settings["type"] == "VirtualMachineScaleSets")

    @property
    def scale_set_id(self) -> str:
        return f"{self.names.compute}/virtualMachineScaleSets/{self.scale_set}"

    @property
    def deallocates(self) -> bool:
        return self.settings.get("scaleDownMode") == "Deallocate"

    def configure(self, properties: Json) -> None:
        """Take on what a PUT asks for, and fill in the rest."""
        earlier = {key: self.settings.get(key, value) for key, value in _SERVER_FILLED.items()}
        rest: Json = earlier | {"vmSize": self.machine_type or earlier["vmSize"]} | properties
        self.size = rest.pop("count", self.size)
        self.autoscaling = None
        if rest.pop("enableAutoScaling", False):
            self.autoscaling = Autoscaling(rest.pop("minCount"), rest.pop("maxCount"))
        self.machine_type = rest.pop("vmSize")
        self.tags = dict(rest.pop("tags", {}))
        self.labels = dict(rest.pop("nodeLabels", {}))
        self.taints = [Taint.parse(text) for text in rest.pop("nodeTaints", ())]
        if rest.get("scaleSetPriority") == "Spot":
            rest.setdefault("scaleSetEvictionPolicy", "Delete")
            self.labels[_SPOT] = "spot"
            self.taints = list(dict.fromkeys([*self.taints, Taint(_SPOT, "spot")]))
        else:
            rest.setdefault("upgradeSettings", {"maxSurge": "10%"})
        self.settings = rest

    def properties(self) -> Json:
        """Return what a PUT would send to have it as it is."""
        bounds = self.autoscaling
        every = self.settings | {
            "count": self.size,
            "vmSize": self.machine_type,
            "enableAutoScaling": bounds is not None,
            **({"minCount": bounds.min, "maxCount": bounds.max} if bounds else {}),
            "tags": dict(self.tags),
            "nodeLabels": dict(self.labels),
            "nodeTaints": [str(each).replace("=:", ":") for each in self.taints],
        }
        return {k: v for k, v in every.items() if v not in ({}, [], _NOT_ECHOED.get(k))}

    def new_machine(self) -> Machine:
        number, self.born = self.born, self.born + 1
        suffix = "".join(_BASE_36[number // 36**place % 36] for place in reversed(range(6)))
        zones = [f"{LOCATION}-{each}" for each in self.settings.get("availabilityZones", ())]
        zone = min(zones or ["0"], key=[each.zone for each in self.active].count)
        # The node spells the resource group in lower case, and AKS's list of machines does not.
        node, group = self.scale_set + suffix, self.names.node_group
        instance = str(number) if self.has_scale_set else node
        resource = self.resource_id(instance).replace(group, group.lower())
        return Machine(instance, node, f"azure://{resource}", zone)

    def resource_id(self, instance: str) -> str:
        parent = self.scale_set_id if self.has_scale_set else self.names.compute
        return f"{parent}/virtualMachines/{instance}"
