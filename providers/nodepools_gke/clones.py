"""What a new pool takes from the one that it replaces. Nothing here makes a request."""

from collections.abc import Iterator, Mapping
from typing import Any

from nodepools import Finding, FindingCode, PoolSpec
from nodepools.provider import Json, PoolState, at, merged, taint_constants, without
from nodepools_gke.flex_start import is_flex_start
from nodepools_gke.hardware import MachineType
from nodepools_gke.specs import GPU_TAINT, has_gpus, normalised, taints_of

# Two fields for one thing. A clone must not inherit one that contradicts the other.
_DISK_TYPE = ("config.diskType", "config.bootDisk.diskType")
_TWINS = (
    ("config.diskSizeGb", "config.bootDisk.sizeGb"),
    _DISK_TYPE,
    ("config.spot", "config.preemptible"),
)
_OF_HYPERDISKS = (
    "config.bootDisk.provisionedIops",
    "config.bootDisk.provisionedThroughput",
    "config.storagePools",
)
_OF_GPUS = (
    "config.accelerators",
    "config.fastSocket",
    "config.gpuDirectConfig",
    "networkConfig.acceleratorNetworkProfile",
)
_OF_LOCAL_SSDS = ("config.ephemeralStorageLocalSsdConfig", "config.localNvmeSsdBlockConfig")
_SWAP = "config.linuxNodeConfig.swapConfig"


def clone(like: PoolState, wanted: Json) -> Json:
    """Return `wanted`, with all else that suits it as in `like`."""
    old = like.spec.native
    inherited = without(
        old, *_worked_out(old, wanted), *_overruled(wanted), *_unsuited(old, wanted)
    )
    body = merged(inherited, wanted)
    config, machine = body["config"], MachineType.of(body)
    if machine != MachineType.of(old):
        if not any(at(body, path) for path in _DISK_TYPE):
            config["diskType"] = machine.default_disk
        if machine.gpus and config.get("accelerators") and not at(wanted, "config.accelerators"):
            config["accelerators"] = [_refitted(config["accelerators"][0], *machine.gpus)]
    # GKE adds this one only while some pool has no GPUs.
    if GPU_TAINT in like.template.added_taints and has_gpus(body):
        config["taints"] = taint_constants(dict.fromkeys([*taints_of(body), GPU_TAINT]))
    return body


def about_clone(pool: str, spec: PoolSpec, like: PoolState, body: Json) -> Iterator[Finding]:
    old, new = normalised(like.spec.native), normalised(body)
    deciding = ("config.imageType", "config.nodeImageConfig" if _is_custom(body) else "version")
    if spec.image and all(at(new, path) == at(old, path) for path in deciding):
        why = f"GKE's image follows the version, and {like.key} has {like.spec.version} already"
        fix = "Upgrade the control plane first."
        if _is_custom(body):
            why, fix = "it is a custom one", "Name another in native.config.nodeImageConfig."
        message = f"{pool} gets new machines, but no newer image: {why}."
        yield Finding(FindingCode.SAME_IMAGE, message, (pool,), fix)
    if lost := ", ".join(p for p in _unsuited(old, body) if at(old, p) and not at(body, p)):
        message = f"{pool} does not get {lost} from {like.key}, as it could not use that."
        fix = "Give what it needs in PoolSpec.native."
        yield Finding(FindingCode.NOT_INHERITED, message, (pool,), fix)


def with_unknown_fields(body: Json, known: Mapping[str, Any], described: Mapping[str, Any]) -> Json:
    """Return `body` with the fields of `described` that the SDK left out of `known`."""
    result = dict(body)
    for key, value in described.items():
        if key not in known:
            if value:
                result.setdefault(key, value)
        elif isinstance(value, Mapping) and key in body:
            result[key] = with_unknown_fields(body[key], known[key], value)
        elif isinstance(value, list) and body.get(key) == known[key]:
            pairs = zip(known[key], value, strict=True)
            result[key] = [
                with_unknown_fields(each, each, full) if isinstance(each, dict) else each
                for each, full in pairs
            ]
    return result


def _is_custom(pool: Mapping[str, Any]) -> bool:
    return str(at(pool, "config.imageType")).upper().startswith("CUSTOM")


def _worked_out(old: Mapping[str, Any], wanted: Json) -> Iterator[str]:
    """Yield the settings that GKE worked out for that very pool."""
    yield "networkConfig.podIpv4CidrBlock"
    labels = at(old, "config.resourceLabels") or ()
    yield from (f"config.resourceLabels.{key}" for key in labels if key.startswith("goog-"))
    # A custom image is built for one version. Any other pool's may have been withdrawn.
    if not (_is_custom(old) and _is_custom(merged(old, wanted))):
        yield from ("config.nodeImageConfig", "version")


def _overruled(wanted: Json) -> Iterator[str]:
    for twins in _TWINS:
        if any(at(wanted, path) is not None for path in twins):
            yield from twins
    if at(wanted, "networkConfig.createPodRange"):
        yield "networkConfig.podRange"


def _unsuited(old: Mapping[str, Any], wanted: Json) -> Iterator[str]:
    """Yield the settings that could not work beside what is wanted.

    None of them protects anything. One that does is sent as it is, for GKE to take or refuse.
    """
    new = merged(old, wanted)
    before, machine = MachineType.of(old), MachineType.of(new)
    if _subnet(new) != _subnet(old):
        yield "networkConfig.podRange"
    reserved = at(old, "config.reservationAffinity.consumeReservationType")
    unreservable = at(new, "config.spot") or is_flex_start(new)
    if reserved == "SPECIFIC_RESERVATION" and (machine != before or unreservable):
        yield "config.reservationAffinity"
    disk = at(old, "config.diskType") or ""
    keeps_disk = machine == before or machine.boots_from(disk)
    chosen = next(filter(None, (at(wanted, path) for path in _DISK_TYPE)), disk)
    if not keeps_disk:
        yield from _DISK_TYPE if chosen == disk else ()
    if not keeps_disk or chosen != disk:
        yield from _OF_HYPERDISKS
    if machine != before:
        yield from _unsuited_to_machine(old, before, machine)


def _unsuited_to_machine(
    old: Mapping[str, Any], before: MachineType, machine: MachineType
) -> Iterator[str]:
    if machine.series != before.series:
        yield "config.minCpuPlatform"
        if not machine.gpus:
            yield from _OF_GPUS
        if machine.generation >= 3 and not at(old, "config.gvnic.enabled"):
            yield "config.gvnic"
    if before.has_tpus and not machine.has_tpus:
        yield "placementPolicy"
    if machine.attaches_local_ssds:
        return
    yield "config.localSsdCount"
    if machine.has_local_ssds:
        yield from (f"{path}.localSsdCount" for path in _OF_LOCAL_SSDS)
        return
    yield from (*_OF_LOCAL_SSDS, "config.localSsdEncryptionMode")
    if any("LocalSsd" in profile for profile in at(old, _SWAP) or ()):
        yield _SWAP


def _refitted(accelerator: Json, model: str, count: int) -> Json:
    """The driver and the sharing carry over. A partition's size is the old model's own."""
    kept = accelerator
    if accelerator.get("acceleratorType") != model:
        kept = without(accelerator, "gpuPartitionSize")
    return kept | {"acceleratorType": model, "acceleratorCount": str(count)}


def _subnet(pool: Mapping[str, Any]) -> str:
    return str(at(pool, "networkConfig.subnetwork") or "").rpartition("/")[2]
