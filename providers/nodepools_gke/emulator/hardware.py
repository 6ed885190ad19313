"""What some of Compute Engine's machine series refuse. Any other takes everything."""

from collections.abc import Mapping
from typing import Any

from nodepools_gke.emulator.errors import invalid

_PERSISTENT = ("pd-balanced", "pd-ssd", "pd-standard")
_BOOT_DISKS = {
    **dict.fromkeys(("e2", "n1", "n2", "n2d", "t2a"), _PERSISTENT),
    **dict.fromkeys(("n4", "c4", "c4a"), ("hyperdisk-balanced",)),
    "c3": ("pd-balanced", "pd-ssd", "hyperdisk-balanced"),
    "g2": ("pd-balanced", "pd-ssd"),
}
_GPUS = {"g2-standard-4": ("nvidia-l4", 1), "g2-standard-24": ("nvidia-l4", 2)}
_WITHOUT_GPUS = ("e2", "n2", "n2d", "n4", "c3", "c4", "c4a", "t2a")
_WITHOUT_INTEL = ("e2", "n2d", "c4a", "t2a")
_WITHOUT_LOCAL_SSDS = ("e2", "n4", "t2a")


def default_disk(config: Mapping[str, Any]) -> str:
    return _BOOT_DISKS.get(config.get("machineType", "").partition("-")[0], _PERSISTENT)[0]


def check_hardware(config: Mapping[str, Any]) -> None:
    machine = config.get("machineType", "e2-medium")
    series, boot = machine.partition("-")[0], config.get("bootDisk", {})
    disk = config.get("diskType") or boot.get("diskType") or default_disk(config)
    if disk not in _BOOT_DISKS.get(series, (disk,)):
        raise invalid(f"{disk} disk type cannot be used by {machine} machine type.")
    if boot.get("provisionedIops") and not disk.startswith("hyperdisk"):
        raise invalid(f"Provisioned IOPS cannot be specified with disk type {disk}.")
    for each in config.get("accelerators", ()):
        gpus = each["acceleratorType"], int(each["acceleratorCount"])
        if series in _WITHOUT_GPUS or gpus != _GPUS.get(machine, gpus):
            raise invalid(f"Machine type {machine} is not compatible with accelerators {gpus}.")
    if config.get("minCpuPlatform", "").startswith("Intel") and series in _WITHOUT_INTEL:
        raise invalid(f"Machine type {machine} does not have that minimum CPU platform.")
    ssds = config.get("localSsdCount") or config.get("ephemeralStorageLocalSsdConfig")
    if ssds and series in _WITHOUT_LOCAL_SSDS:
        raise invalid(f"Machine type {machine} does not support local SSDs.")
