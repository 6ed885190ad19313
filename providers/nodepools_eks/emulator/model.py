"""What the emulated account holds."""

import hashlib
from dataclasses import dataclass, field

from nodepools import Autoscaling
from nodepools.testing.emulator import Json, Pool, Steps

ACCOUNT = "123456789012"
REGION = "eu-west-1"
ARN = f"arn:aws:eks:{REGION}:{ACCOUNT}"
NODE_ROLE = f"arn:aws:iam::{ACCOUNT}:role/sandbox-nodes"
CALLER = f"arn:aws:iam::{ACCOUNT}:user/sandbox"
SUBNETS = {f"subnet-0000000{letter}": REGION + letter for letter in "abc"}
"""Each subnet, and its zone."""


def template_data(name_or_id: str) -> Json:
    """Every launch template exists, and its name says what it holds."""
    name = name_or_id.removeprefix("lt-")
    image = {"imageId": "ami-0123456789abcdef0"} if name.startswith("custom") else {}
    return image | ({"instanceType": "c6i.large"} if name.endswith("typed") else {})


def profile_of(role: str) -> str:
    """An instance profile's name says nothing of its role."""
    digest = hashlib.sha256(role.encode()).hexdigest()[:12]
    return f"arn:aws:iam::{ACCOUNT}:instance-profile/nodes/{digest}"


@dataclass(eq=False, kw_only=True)
class NodeGroup(Pool):
    """`size` and `bounds` are its Auto Scaling group's."""

    cluster: str
    uuid: str
    created_at: float
    settings: Json
    """The fields of its description that nothing else here holds."""
    bounds: tuple[int, int] = (0, 1)
    scaling_config: Json = field(default_factory=dict)
    """EKS's own copy of the size and the bounds, which lags."""
    status: str = "ACTIVE"
    issues: list[Json] = field(default_factory=list)
    has_group: bool = True
    group_fields: Json = field(default_factory=dict)
    instance_fields: Json = field(default_factory=dict)
    """What someone has set on the group, and on its instances, behind EKS's back."""
    group_tags: dict[str, str] = field(default_factory=dict)
    operation: Steps | None = None
    """The one under way. The steps of any other are dropped."""

    @property
    def arn(self) -> str:
        return f"{ARN}:nodegroup/{self.cluster}/{self.name}/{self.uuid}"

    @property
    def group_name(self) -> str:
        return f"eks-{self.name}-{self.uuid}"

    @property
    def zones(self) -> list[str]:
        return sorted(SUBNETS[subnet] for subnet in self.settings["subnets"])

    @property
    def suspended(self) -> list[str]:
        return [each["ProcessName"] for each in self.group_fields.get("SuspendedProcesses", ())]

    @property
    def warm_pool(self) -> Json:
        config: Json = self.settings.get("warmPoolConfig", {})
        return config if config.get("enabled") else {}

    def count_in(self, zone: str) -> int:
        return sum(machine.zone == zone for machine in self.active)

    def set_bounds(self, least: int, most: int) -> None:
        self.bounds = least, most
        self.autoscaling = None if least == most else Autoscaling(least, most)

    def catch_up(self) -> None:
        least, most = self.bounds
        self.scaling_config = {"minSize": least, "maxSize": max(most, 1), "desiredSize": self.size}

    def come_to_rest(self) -> None:
        self.status, self.operation = "DEGRADED" if self.issues else "ACTIVE", None
