"""What the emulated account holds."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast

from nodepools import Autoscaling
from nodepools.testing.emulator import Json, Machine, Pool, Steps

ACCOUNT = "123456789012"
REGION = "eu-west-1"
ARN = f"arn:aws:eks:{REGION}:{ACCOUNT}"
NODE_ROLE = f"arn:aws:iam::{ACCOUNT}:role/sandbox-nodes"
CALLER = f"arn:aws:iam::{ACCOUNT}:user/sandbox"
SUBNETS = {f"subnet-0000000{letter}": REGION + letter for letter in "abc"}
"""Each subnet, and its zone."""
CLUSTER_TAG = "kubernetes.io/cluster/"

_NO_CAPACITY = {
    "code": "AsgInstanceLaunchFailures",
    "message": "Could not launch On-Demand Instances. InsufficientInstanceCapacity.",
}


def template_data(name_or_id: str) -> Json:
    """Every launch template exists, and its name says what it holds."""
    name = name_or_id.removeprefix("lt-")
    image = {"imageId": "ami-0123456789abcdef0"} if name.startswith("custom") else {}
    return image | ({"instanceType": "c6i.large"} if name.endswith("typed") else {})


def template_named(name: str, version: str = "1") -> Json:
    """A template's id spells its name."""
    return {"LaunchTemplateId": f"lt-{name}", "LaunchTemplateName": name, "Version": version}


def profile_of(role: str) -> str:
    """An instance profile's name says nothing of its role."""
    digest = hashlib.sha256(role.encode()).hexdigest()[:12]
    return f"arn:aws:iam::{ACCOUNT}:instance-profile/nodes/{digest}"


@dataclass(eq=False, kw_only=True)
class Instance(Machine):
    instance_type: str
    template: Json
    weight: int | None = None
    protected: bool = False
    standby: bool = False
    healthy: bool = True
    leaving_as: str = "Terminating:Wait"
    """Its lifecycle state, once it is leaving."""

    @property
    def units(self) -> int:
        return self.weight or 1

    @property
    def is_retained(self) -> bool:
        return self.leaving_as == "Terminating:Retained"


@dataclass(frozen=True)
class Hook:
    """A lifecycle hook on termination."""

    name: str
    seconds: float
    retains: bool = False


@dataclass(eq=False, kw_only=True)
class Group(Pool, ABC):
    """An Auto Scaling group. `size` and `bounds` are in units, if its instances have weights."""

    cluster: str
    uuid: str
    created_at: float
    zones: list[str]
    role: str
    template: Json
    """The launch template of new instances."""
    bounds: tuple[int, int] = (0, 1)
    has_group: bool = True
    group_fields: Json = field(default_factory=dict)
    instance_fields: Json = field(default_factory=dict)
    """Further fields of its description, and of each instance's."""
    group_tags: dict[str, str] = field(default_factory=dict)
    propagated: set[str] = field(default_factory=set)
    """The keys of the tags that instances get too."""
    rotation: list[tuple[str, int]] = field(default_factory=list)
    """The type and the weight of the next instances, in turn."""
    hook: Hook | None = None
    warm_pool: Json = field(default_factory=dict)
    """Its `WarmPoolConfiguration`. The instances are the stopped machines."""
    refresh: str | None = None
    """The status of its latest instance refresh."""
    occupations: int = 0
    """How many activities are under way that keep its size from being changed."""
    closing_activities: int = 0
    """How many have yet to end, though their instances have gone."""
    orphaned: bool = False
    """Whether its cluster has gone. Its instances join no other of that name."""

    @property
    @abstractmethod
    def group_name(self) -> str: ...

    @property
    def all_tags(self) -> dict[str, str]:
        return self.group_tags

    @property
    def instances(self) -> list[Instance]:
        return cast("list[Instance]", self.machines)

    @property
    def counted(self) -> list[Instance]:
        """The instances that count towards the desired capacity."""
        alive = (each for each in self.instances if each.state in ("starting", "running"))
        return [each for each in alive if not each.standby]

    @property
    def active(self) -> list[Machine]:
        return [*self.counted]

    @property
    def warm(self) -> list[Instance]:
        return [each for each in self.instances if each.state == "stopped"]

    @property
    def capacity(self) -> int:
        return sum(each.units for each in self.counted)

    @property
    def suspended(self) -> list[str]:
        return [each["ProcessName"] for each in self.group_fields.get("SuspendedProcesses", ())]

    @property
    def is_being_deleted(self) -> bool:
        return "Status" in self.group_fields

    def count_in(self, zone: str) -> int:
        return sum(machine.zone == zone for machine in self.counted)

    def propagates(self, key: str) -> bool:
        return key in self.propagated or key not in self.group_tags  # As all of EKS's own do.

    def is_protected(self, instance: Instance) -> bool:
        return bool(self.instance_fields.get("ProtectedFromScaleIn", instance.protected))

    def sizes_after(
        self, least: int | None, size: int | None, most: int | None
    ) -> tuple[int, int, int]:
        """Complete a partial change. A bound that comes without a size takes the size along."""
        least = self.bounds[0] if least is None else least
        most = self.bounds[1] if most is None else most
        return least, min(max(self.size, least), most) if size is None else size, most

    def set_bounds(self, least: int, most: int) -> None:
        self.bounds = least, most
        self.autoscaling = None if least == most else Autoscaling(least, most)

    def set_suspended(self, processes: Iterable[str]) -> None:
        self.group_fields["SuspendedProcesses"] = [{"ProcessName": p} for p in sorted(processes)]

    def catch_up(self) -> None:
        """Let whoever keeps a copy of the size see it."""

    def report_no_capacity(self) -> None:
        """Let whoever watches the group see that a launch has failed."""


@dataclass(eq=False, kw_only=True)
class NodeGroup(Group):
    """A managed node group, and the Auto Scaling group behind it."""

    settings: Json
    """The fields of its description that nothing else here holds."""
    scaling_config: Json = field(default_factory=dict)
    """EKS's own copy of the size and the bounds, which lags."""
    status: str = "ACTIVE"
    issues: list[Json] = field(default_factory=list)
    operation: Steps | None = None
    """The one under way. The steps of any other are dropped."""

    @property
    def arn(self) -> str:
        return f"{ARN}:nodegroup/{self.cluster}/{self.name}/{self.uuid}"

    @property
    def group_name(self) -> str:
        return f"eks-{self.name}-{self.uuid}"

    @property
    def all_tags(self) -> dict[str, str]:
        names = {"eks:cluster-name": self.cluster, "eks:nodegroup-name": self.name}
        return {CLUSTER_TAG + self.cluster: "owned"} | names | self.group_tags

    @property
    def warm_pool_config(self) -> Json:
        config: Json = self.settings.get("warmPoolConfig", {})
        return config if config.get("enabled") else {}

    def catch_up(self) -> None:
        least, most = self.bounds
        self.scaling_config = {"minSize": least, "maxSize": max(most, 1), "desiredSize": self.size}

    def report_no_capacity(self) -> None:
        self.issues = [_NO_CAPACITY | {"resourceIds": [self.group_name]}]  # It stays for good.
        if self.status == "ACTIVE":
            self.come_to_rest()

    def come_to_rest(self) -> None:
        self.status, self.operation = "DEGRADED" if self.issues else "ACTIVE", None
