"""Which of a pool's settings do not suit its clone. None of them is a security setting."""

import re
from collections.abc import Iterator

from nodepools.provider import Json

_SPLITS_ITS_GPU = re.compile(r"[ah]100|h200|nd96asr_v4")
_HAS_NO_TEMPORARY_DISK = re.compile(r"standard_[a-z]+[-0-9]+[a-ce-z]*_v[4-9]")
_OS_SETTINGS = ("kubeletConfig", "linuxOSConfig", "messageOfTheDay", "osSKU", "windowsProfile")


def unsuitable(old: Json, wanted: Json) -> Iterator[str]:
    """Yield properties to leave to AKS. `wanted` holds those that the clone's spec sets."""

    def changes(name: str, default: object = None) -> bool:
        return name in wanted and _folded(wanted[name]) != _folded(old.get(name, default))

    # A snapshot would pin the clone to its own version, image and family of machines.
    yield from ("creationData", "powerState")
    if (old | wanted).get("osSKU") != "Windows2019":  # No version after 1.32 has it.
        yield "orchestratorVersion"
    if changes("scaleSetPriority", "Regular"):
        # A spot pool takes no surge, and any other takes no eviction policy.
        yield from ("scaleSetEvictionPolicy", "spotMaxPrice", "upgradeSettings")
        yield from ("capacityReservationGroupID", "scaleDownMode")
    if changes("availabilityZones", []):
        yield from ("capacityReservationGroupID", "proximityPlacementGroupID")
    if changes("osType", "Linux"):
        yield from _OS_SETTINGS
    if changes("mode"):
        yield "gatewayProfile"
    if changes("vmSize"):
        yield from _unsuitable_for(wanted["vmSize"].lower())
    disk_may_not_fit = changes("vmSize") or changes("osDiskSizeGB")
    if old.get("osDiskType") == "Ephemeral" and disk_may_not_fit:
        yield "osDiskType"  # Unset, it is ephemeral wherever the disk fits the machine.


def _unsuitable_for(size: str) -> Iterator[str]:
    yield "capacityReservationGroupID"
    if not size.startswith("standard_n"):
        yield "gpuProfile"
    if not _SPLITS_ITS_GPU.search(size):
        yield "gpuInstanceProfile"
    if _HAS_NO_TEMPORARY_DISK.fullmatch(size):
        yield "kubeletDiskType"


def _folded(value: object) -> str:
    return str(sorted(value) if isinstance(value, list) else value).lower()
