"""Pools, their instance groups, and what GKE accepts and fills in."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nodepools import Autoscaling, Taint
from nodepools.testing.emulator import EFFECTS, Json, Machine, Pool, compare_versions, merged
from nodepools_gke.emulator.errors import invalid
from nodepools_gke.emulator.hardware import check_hardware, default_disk

REGION = "us-central1"
ZONES = tuple(f"{REGION}-{letter}" for letter in "abc")
VERSION = "1.33.5-gke.1080000"
GPU_TAINT = Taint("nvidia.com/gpu", "present")
NEEDS_AUTOSCALING = "Flex start node pools require autoscaling enabled."

_OLDEST_MINOR = 31
_IMAGE_TYPES = {f"{each}_CONTAINERD" for each in ("COS", "CUSTOM", "UBUNTU", "WINDOWS_LTSC")}
_LOCATION_POLICIES = {1: "BALANCED", 2: "ANY"}  # The SDK sends numbers. Other clients read names.
_GVISOR = "sandbox.gke.io/runtime"
_LABEL_PART = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_OUTPUT_ONLY = {"selfLink", "instanceGroupUrls", "status", "conditions", "etag", "podIpv4CidrSize"}


@dataclass(eq=False)
class Group:
    """A managed instance group."""

    name: str
    id: int
    zone: str
    target: int = 0
    unborn: list[str] = field(default_factory=list)
    """The machines that it has named, and has so far failed to create."""
    exists: bool = True


@dataclass(eq=False, kw_only=True)
class NodePool(Pool):
    groups: list[Group]
    settings: Json
    """The part of its description that no other field holds."""
    bounds: Json = field(default_factory=dict)
    """Its `NodePoolAutoscaling`."""
    status: str = "RUNNING"
    problem: str | None = None

    def standing(self, group: Group) -> list[Machine]:
        return [machine for machine in self.active if machine.zone == group.zone]

    def set_bounds(self, bounds: Json) -> None:
        self.bounds = {key: value for key, value in bounds.items() if value}
        if (policy := self.bounds.get("locationPolicy")) in _LOCATION_POLICIES:
            self.bounds["locationPolicy"] = _LOCATION_POLICIES[policy]
        zones = len(self.groups)
        self.autoscaling = None
        if bounds.get("enabled"):
            self.bounds.setdefault("locationPolicy", "BALANCED")
            self.autoscaling = Autoscaling(
                bounds.get("totalMinNodeCount") or bounds.get("minNodeCount", 0) * zones,
                bounds.get("totalMaxNodeCount") or bounds.get("maxNodeCount", 0) * zones,
            )

    def set_labels(self, labels: Mapping[str, str]) -> None:
        self.labels = self.tags = dict(labels)

    @property
    def has_gpus(self) -> bool:
        return bool(self.settings["config"].get("accelerators"))

    @property
    def added_labels(self) -> dict[str, str]:
        return {_GVISOR: "gvisor"} if self.settings["config"].get("sandboxConfig") else {}

    @property
    def added_taints(self) -> list[Taint]:
        return [Taint(key, value) for key, value in self.added_labels.items()]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def filled_in(body: Json, project: str) -> Json:
    """Return the settings of a new pool, with GKE's defaults."""
    config = body.get("config", {})
    disk = config.get("bootDisk", {})
    size = config.get("diskSizeGb") or int(disk.get("sizeGb", 100))
    kind = config.get("diskType") or disk.get("diskType") or default_disk(config)
    model = "spot" if config.get("spot") else "on-demand"
    subnet = subnet_of(body)
    defaults = {
        "config": {"oauthScopes": ["https://www.googleapis.com/auth/cloud-platform"]},
        "networkConfig": {"podRange": _pod_range(subnet)},
        "maxPodsConstraint": {"maxPodsPerNode": "110"},
    }
    worked_out = {
        "config": {
            "diskSizeGb": size,
            "diskType": kind,
            "bootDisk": disk | {"sizeGb": str(size), "diskType": kind},
            "imageType": config.get("imageType", "COS_CONTAINERD").upper(),
            "serviceAccount": config.get("serviceAccount", "default"),
            "metadata": {"disable-legacy-endpoints": "true"} | config.get("metadata", {}),
            "resourceLabels": config.get("resourceLabels", {})
            | {"goog-gke-node-pool-provisioning-model": model},
            "effectiveCgroupMode": "EFFECTIVE_CGROUP_MODE_V2",
        },
        "networkConfig": {
            "podIpv4CidrBlock": "10.8.0.0/14",
            "subnetwork": f"projects/{project}/regions/{REGION}/subnetworks/{subnet}",
        },
        "management": body.get("management", {"autoUpgrade": True, "autoRepair": True}),
        "upgradeSettings": body.get("upgradeSettings", {"maxSurge": 1, "strategy": "SURGE"}),
        "podIpv4CidrSize": 24,
        "version": resolved(body.get("version") or VERSION),
    }
    settings: Json = merged(merged(defaults, body), worked_out)
    settings["networkConfig"].pop("createPodRange", None)
    settings.pop("autoscaling", None)
    return settings


def resolved(version: str) -> str:
    """An alias picks the highest valid version, whatever the control plane has."""
    if re.fullmatch(r"1\.\d+", version):
        version += ".9"
    return version if "-gke." in version else f"{version}-gke.2000000"


def valid_versions() -> list[str]:
    minors = range(int(VERSION.split(".")[1]), _OLDEST_MINOR - 1, -1)
    return [resolved(f"1.{minor}{patch}") for minor in minors for patch in ("", ".5")]


def subnet_of(body: Json) -> str:
    return str(body.get("networkConfig", {}).get("subnetwork", "default")).rpartition("/")[2]


def _pod_range(subnet: str) -> str:
    return "gke-sandbox-pods" if subnet == "default" else f"{subnet}-pods"


def is_flex_start(pool: Json) -> bool:
    return bool(pool.get("config", {}).get("flexStart") or is_queued(pool))


def is_queued(pool: Json) -> bool:
    return bool(pool.get("queuedProvisioning", {}).get("enabled"))


def read_taints(taints: Iterable[Json]) -> list[Taint]:
    """The SDK sends an enum's number, and other clients its name."""
    effects = EFFECTS | dict(enumerate(EFFECTS.values(), 1))
    if any(taint.get("effect") not in effects for taint in taints):
        raise invalid("Node taints must have an effect.")
    return [Taint(each["key"], each.get("value", ""), effects[each["effect"]]) for each in taints]


def taints_json(taints: Iterable[Taint]) -> list[Json]:
    effects = {ours: theirs for theirs, ours in EFFECTS.items()}
    return [taint.to_dict() | {"effect": effects[taint.effect]} for taint in taints]


def check_not_managed(kind: str, keys: Iterable[str]) -> None:
    if _GVISOR in keys:
        raise invalid(
            f'Node {kind} with key "{_GVISOR}" are managed by GKE '
            "and must not be manually specified."
        )


def check_labels(labels: Mapping[str, str]) -> None:
    if sum(map(len, [*labels, *labels.values()])) > 1024:
        raise invalid("Node labels must not exceed 1024 characters in total.")
    for key, value in labels.items():
        if re.match(r"([^/]*\.)?(kubernetes|k8s)\.io/", key):
            raise invalid(f"Applying kubernetes label is not allowed: {key}.")
        if not re.fullmatch(rf"([a-z0-9.-]+/)?{_LABEL_PART}=({_LABEL_PART})?", f"{key}={value}"):
            raise invalid(f"Invalid node label {key}={value}.")


def check_bounds(bounds: Json) -> None:
    if not bounds.get("enabled"):
        return
    each = bounds.get("minNodeCount", 0), bounds.get("maxNodeCount", 0)
    total = bounds.get("totalMinNodeCount", 0), bounds.get("totalMaxNodeCount", 0)
    if any(each) and any(total):
        raise invalid("Node_pool_autoscaling cannot have both per-zone and total limits.")
    if not each[1] and not total[1]:
        raise invalid(
            "Node_pool_autoscaling.max_node_count and node_pool_autoscaling.total_max_node_count "
            "cannot be both set to zero."
        )
    if each[0] > each[1] or total[0] > total[1]:
        raise invalid("Node_pool_autoscaling.max_node_count must be at least min_node_count.")


def _check_provisioning(body: Json) -> None:
    bounds = body.get("autoscaling", {})
    if is_flex_start(body) and not bounds.get("enabled"):
        raise invalid(NEEDS_AUTOSCALING)
    if is_flex_start(body) and body.get("initialNodeCount"):
        raise invalid("Flex start node pools require initial node count to be set to 0.")
    topology = body.get("placementPolicy", {}).get("tpuTopology")
    if topology and bounds.get("enabled") and not bounds.get("maxNodeCount"):
        raise invalid(f'Maximum node count 0 is not a valid size of TPU pod slice "{topology}".')


def _check_inherited(body: Json) -> None:
    """Refuse what another pool can have, and this one cannot be given."""
    if body.get("management", {}).get("upgradeOptions"):
        raise invalid("Output only fields cannot be set: ['upgradeOptions'].")
    if (minor := re.match(r"1\.(\d+)", body.get("version", ""))) and int(minor[1]) < _OLDEST_MINOR:
        raise invalid(f'Node version "{body["version"]}" is unsupported.')
    if minor and compare_versions(version := resolved(body["version"]), VERSION) > 0:
        raise invalid(
            f'Node version "{version}" must not be newer than master version "{VERSION}".'
        )
    if body.get("config", {}).get("imageType", "COS_CONTAINERD").upper() not in _IMAGE_TYPES:
        raise invalid(f'Unsupported image type "{body["config"]["imageType"]}".')
    subnet, pods = subnet_of(body), body.get("networkConfig", {}).get("podRange")
    if subnet != "default" and pods == _pod_range("default"):
        raise invalid(f'Pod secondary range "{pods}" not found in subnetwork "{subnet}".')


def check_new_pool(body: Json) -> None:
    config, network = body.get("config", {}), body.get("networkConfig", {})
    if not re.fullmatch(r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?", body.get("name", "")):
        raise invalid("Node_pool.name must be a match of regex '[a-z]([-a-z0-9]{0,38}[a-z0-9])?'.")
    if echoed := _OUTPUT_ONLY & body.keys() | {"effectiveCgroupMode"} & config.keys():
        raise invalid(f"Output only fields cannot be set: {sorted(echoed)}.")
    if any(key.startswith("goog-") for key in config.get("resourceLabels", ())):
        raise invalid("Resource labels with the prefix goog- are reserved.")
    if "podIpv4CidrBlock" in network and not network.get("createPodRange"):
        raise invalid("Pod_ipv4_cidr_block applies only when create_pod_range is true.")
    if strange := [zone for zone in body.get("locations", ()) if zone[:-2] != REGION]:
        raise invalid(f'Specified location "{strange[0]}" is not a valid zone in {REGION}.')
    if config.get("spot") and config.get("preemptible"):
        raise invalid("Spot and preemptible cannot both be set.")
    sizes = {config.get("diskSizeGb"), int(config.get("bootDisk", {}).get("sizeGb", 0))}
    if len(set(filter(None, sizes))) > 1:
        raise invalid("Disk_size_gb and boot_disk.size_gb must match.")
    _check_inherited(body)
    check_hardware(config)
    _check_provisioning(body)
    check_bounds(body.get("autoscaling", {}))
    check_labels(config.get("labels", {}))
    check_not_managed("labels", config.get("labels", {}))
    check_not_managed("taints", [taint["key"] for taint in config.get("taints", ())])
