"""ACK's pools, machines and tasks, and how its API describes them."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

from nodepools import Autoscaling, Taint
from nodepools.testing.emulator import Json, Machine, Pool, merged
from nodepools_ack.emulator.refusals import SYSTEM_TAG

REGION = "cn-hangzhou"
VSWITCH_ZONES = {f"vsw-bp1sandbox{letter}": f"{REGION}-{letter}" for letter in "ijk"}
CREATED = "2025-01-01T08:00:00+08:00"
VERSION = "1.32.1-aliyun.1"

_NODE_STATES = {
    "starting": ("initial", "Starting", "Unknown"),
    "running": ("running", "Running", "Ready"),
    "leaving": ("removing", "Running", "NotReady"),
    "stopped": ("stopped", "Stopped", "Offline"),
}


@dataclass(eq=False)
class Instance(Machine):
    prepaid: bool = False
    hand_added: bool = False
    version: str = VERSION
    lost: bool = False
    """It runs and is billed, but will never join."""

    @property
    def releasable(self) -> bool:
        return not (self.prepaid or self.hand_added)

    @property
    def is_offline(self) -> bool:
        return self.lost and self.state == "starting"


def server_filled() -> Json:
    """Return the settings of a pool whose creator gave none."""
    return {
        "nodepool_info": {"type": "ess", "resource_group_id": "rg-acfmsandbox"},
        "auto_scaling": {"type": "cpu"},
        "management": {"enable": False, "auto_repair": False},
        "kubernetes_config": {
            "cpu_policy": "none",
            "node_name_mode": "nodeip",
            "runtime": "containerd",
            "runtime_version": "1.6.36",
            "unschedulable": False,
            "user_data": "",
        },
        "scaling_group": {
            "data_disks": [],
            "deploymentset_id": "",
            "image_type": "AliyunLinux3",
            "instance_charge_type": "PostPaid",
            "key_pair": "",
            "login_password": "",
            "multi_az_policy": "BALANCE",
            "platform": "AliyunLinux",
            "scaling_policy": "release",
            "security_group_id": "sg-bp1sandbox",
            "security_group_ids": ["sg-bp1sandbox"],
            "spot_strategy": "NoSpot",
            "system_disk_category": "cloud_essd",
            "system_disk_size": 120,
        },
    }


def stock_image(image_type: str, built: date) -> str:
    if image_type == "ContainerOS":
        return f"lifsea_3_x64_5G_alibase_{built:%Y%m%d}.qcow2"
    cpu = "arm64" if image_type.endswith("Arm64") else "x64"
    return f"aliyun_3_{cpu}_20G_alibase_{built:%Y%m%d}.vhd"


def _pairs(mapping: dict[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in mapping.items()]


@dataclass(eq=False, kw_only=True)
class AckPool(Pool):
    id: str
    settings: Json = field(default_factory=server_filled)
    """All that the other fields do not hold, shaped as on the wire."""
    desired_size: int | None = None
    """As described: None on a legacy pool, and out of date while the pool autoscales."""
    resting_state: str = "active"
    trouble: str = ""
    """Why its creation, or its last delete, failed."""

    @property
    def group(self) -> Json:
        group: Json = self.settings["scaling_group"]
        return group

    def members(self) -> list[Instance]:
        return [each for each in self.machines if isinstance(each, Instance)]

    def serving(self) -> list[Instance]:
        return [each for each in self.members() if each.state in ("starting", "running")]

    def aim_for(self, size: int) -> None:
        self.size = size
        if self.desired_size is not None and not self.autoscaling:
            self.desired_size = size

    def configure(self, body: Json) -> None:
        """Take in all of a create or a modify but its name and size."""
        body = {name: deepcopy(block) for name, block in body.items() if isinstance(block, dict)}
        group, config = body.get("scaling_group", {}), body.get("kubernetes_config", {})
        scaling = body.get("auto_scaling", {})
        body.get("nodepool_info", {}).pop("name", None)
        group.pop("desired_size", None)
        if "tags" in group:
            self.tags = {tag["key"]: tag.get("value", "") for tag in group.pop("tags")}
        if "labels" in config:
            self.labels = {label["key"]: label.get("value", "") for label in config.pop("labels")}
        if "taints" in config:
            self.taints = [Taint(**taint) for taint in config.pop("taints")]
        if "enable" in scaling:
            bounds = Autoscaling(scaling.pop("min_instances", 0), scaling.pop("max_instances", 0))
            self.autoscaling = bounds if scaling.pop("enable") else None
        if group.get("login_password"):
            group["login_password"] = "encrypted:4f2a9c"
        self.settings = merged(self.settings, body)
        self.machine_type = self.group["instance_types"][0]

    def describe(self, cluster: str, state: str, *, in_full: bool) -> Json:
        body = deepcopy(self.settings)
        bounds = self.autoscaling or Autoscaling(0, 0)
        body["nodepool_info"] |= {
            "nodepool_id": self.id,
            "name": self.name,
            "region_id": REGION,
            "is_default": False,
            "created": CREATED,
            "updated": CREATED,
        }
        body["auto_scaling"] |= {
            "enable": self.autoscaling is not None,
            "min_instances": bounds.min,
            "max_instances": bounds.max,
        }
        body["kubernetes_config"]["labels"] = _pairs(self.labels)
        body["kubernetes_config"]["taints"] = [taint.to_dict() for taint in self.taints]
        body["scaling_group"]["scaling_group_id"] = f"asg-{self.id[2:22]}"
        body["scaling_group"]["tags"] = _pairs({SYSTEM_TAG: cluster} | self.tags)
        if self.desired_size is not None:
            body["scaling_group"]["desired_size"] = self.desired_size
        body["status"] = self._status(state)
        if not in_full:
            body["scaling_group"].pop("instance_metadata_options", None)
        elif state == "delete_failed":
            condition = {"type": "Deleted", "status": "False", "message": self.trouble}
            body["status"]["conditions"] = [condition]
        return body

    def _status(self, state: str) -> Json:
        counts = Counter("lost" if each.is_offline else each.state for each in self.members())
        return {
            "state": state,
            "total_nodes": len(self.machines),
            "initial_nodes": counts["starting"],
            "healthy_nodes": counts["running"] + counts["lost"],
            "serving_nodes": counts["running"],
            "removing_nodes": counts["leaving"],
            "offline_nodes": counts["stopped"] + counts["lost"],
            "failed_nodes": 0,
        }

    def describe_node(self, machine: Instance, cluster: str) -> Json:
        state, instance_status, node_status = _NODE_STATES[machine.state]
        return {
            "instance_id": machine.id,
            "instance_name": "spare" if machine.hand_added else f"worker-k8s-for-cs-{cluster}",
            "instance_type": self.machine_type,
            "instance_role": "Worker",
            "instance_charge_type": "PrePaid" if machine.prepaid else "PostPaid",
            "instance_status": instance_status,
            "ip_address": [machine.node.removeprefix(f"{REGION}.")],
            "is_aliyun_node": True,
            "node_name": machine.node,
            "node_status": node_status,
            "nodepool_id": self.id,
            "source": "ess_attach" if machine.hand_added else "ess",
            "state": state,
        }


@dataclass(eq=False)
class Task:
    id: str
    cluster: str
    pool: AckPool | None
    """None for a task on the whole cluster."""
    activity: str
    """The state of its pool, or of the cluster, while it runs."""
    type: str
    created: float
    state: str = "running"
    error: Json | None = None

    def summary(self) -> Json:
        """As it is listed, which is without its pool."""
        return {
            "task_id": self.id,
            "task_type": self.type,
            "created": datetime.fromtimestamp(self.created, UTC).isoformat(timespec="seconds"),
            "state": self.state,
            **({"error": self.error} if self.error else {}),
        }

    def describe(self) -> Json:
        kind, target = ("nodepool", self.pool.id) if self.pool else ("cluster", self.cluster)
        return self.summary() | {"cluster_id": self.cluster, "target": {"id": target, "type": kind}}
