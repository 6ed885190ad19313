"""Between a `PoolSpec` and GKE's `NodePool`. Nothing here makes a request."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from google.cloud.container_v1 import NodePool
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from nodepools import InvalidInputError, PoolSpec, Taint
from nodepools.provider import (
    Json,
    NodeTemplate,
    at,
    image_of,
    merged,
    plain,
    read_taints,
    read_version,
    refuse_spec_fields,
    refuse_twice_given,
    taint_constants,
    with_marks,
    without,
)
from nodepools_gke.hardware import MachineType

CHANGEABLE = ("management", "upgradeSettings", "config.tags")

_OUTPUT_ONLY = (
    "selfLink",
    "instanceGroupUrls",
    "status",
    "statusMessage",
    "conditions",
    "podIpv4CidrSize",
    "updateInfo",
    "etag",
    "kubeletCertInfo",
    "config.effectiveCgroupMode",
    "management.upgradeOptions",
    "maintenancePolicy.exclusionUntilEndOfSupport.startTime",
    "maintenancePolicy.exclusionUntilEndOfSupport.endTime",
    "networkConfig.podIpv4RangeUtilization",
    "networkConfig.networkTierConfig",
)
_SPELLED_BY_THE_SPEC = {
    "name": "name",
    "initialNodeCount": "size",
    "autoscaling": "autoscaling",
    "config.labels": "labels",
    "config.taints": "taints",
}
_INPUT_ONLY = "networkConfig.createPodRange"
_ADDED_LABEL = "sandbox.gke.io/runtime"
_GVISOR_TAINT = Taint(_ADDED_LABEL, "gvisor")
GPU_TAINT = Taint("nvidia.com/gpu", "present")
_SECRET_FIELD = re.compile(
    r"(?<=metadata field).*|(?<=registryHosts field).*|(?<=registry_hosts field).*"
)


def message(body: Mapping[str, Any], *, ignore_unknown: bool = False) -> Any:
    """Return the SDK's `NodePool` for a body that is spelled as in the REST API."""
    try:
        return NodePool.wrap(ParseDict(plain(body), NodePool.pb()(), ignore_unknown))
    except (ParseError, TypeError) as error:
        reason = _SECRET_FIELD.sub("", str(error).partition("\n")[0])  # It quotes the value.
        raise InvalidInputError(f"PoolSpec.native is not a GKE NodePool: {reason}") from None


def normalised(body: Mapping[str, Any], *, ignore_unknown: bool = False) -> Json:
    """Return `body` as GKE would spell it, without zeros and falses."""
    return MessageToDict(NodePool.pb(message(body, ignore_unknown=ignore_unknown)))


def own_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Return the labels that GKE did not add."""
    return {key: value for key, value in labels.items() if key != _ADDED_LABEL}


def has_gpus(pool: Mapping[str, Any]) -> bool:
    return bool(at(pool, "config.accelerators")) or MachineType.of(pool).has_gpus


def added_taints(pool: Mapping[str, Any]) -> list[Taint]:
    """Return those of its taints that GKE gives such a pool. On any other, they are a user's."""
    machine = MachineType.of(pool)
    applies = {
        _GVISOR_TAINT: at(pool, "config.sandboxConfig"),
        GPU_TAINT: has_gpus(pool),
        Taint("google.com/tpu", "present"): machine.has_tpus,
        Taint("kubernetes.io/arch", "arm64"): machine.is_arm,
        Taint("node.kubernetes.io/os", "windows"): _is_windows(pool),
    }
    return [taint for taint in taints_of(pool) if applies.get(taint)]


def taints_of(pool: Mapping[str, Any]) -> list[Taint]:
    return read_taints(at(pool, "config.taints"))


def read_spec(pool: Json) -> PoolSpec:
    config = pool.get("config", {})
    subnet, added = at(pool, "networkConfig.subnetwork"), added_taints(pool)
    return PoolSpec(
        pool["name"],
        machine_type=config.get("machineType"),
        labels=own_labels(with_marks(config.get("labels", {}), {})),
        taints=[taint for taint in taints_of(pool) if taint not in added],
        spot=bool(config.get("spot") or config.get("preemptible")),
        disk_gb=config.get("diskSizeGb"),
        zones=pool.get("locations", ()),
        subnets=[subnet] if subnet else None,
        version=read_version(pool.get("version")),
        image=config.get("imageType", "").strip() or None,
        native=without(_spelled_out(pool), *_OUTPUT_ONLY, *_SPELLED_BY_THE_SPEC),
    )


def read_template(pool: Json) -> NodeTemplate:
    return NodeTemplate(
        os="windows" if _is_windows(pool) else "linux",
        zones=tuple(pool.get("locations", ())),
        accelerated=has_gpus(pool) or MachineType.of(pool).has_tpus,
        added_taints=tuple(added_taints(pool)),
    )


def _is_windows(pool: Mapping[str, Any]) -> bool:
    return str(at(pool, "config.imageType")).upper().startswith("WINDOWS")


def canonical(spec: PoolSpec) -> PoolSpec:
    native = without(_native(spec), *_OUTPUT_ONLY, _INPUT_ONLY)
    if image_type := at(native, "config.imageType"):
        native["config"]["imageType"] = image_type.upper()
    for unordered in ("oauthScopes", "tags"):
        (at(native, f"config.{unordered}") or []).sort()
    return replace(
        spec,
        labels=spec.labels and own_labels(spec.labels),
        subnets=spec.subnets and [subnet.rpartition("/")[2] for subnet in spec.subnets],
        native=native,
    )


def new_pool(spec: PoolSpec, marks: Mapping[str, str]) -> Json:
    """Return the body of a create, without its sizing."""
    if spec.subnets and len(spec.subnets) > 1:
        raise InvalidInputError(f"A GKE pool has one subnet, not {len(spec.subnets)}.")
    refuse_twice_given(spec, native := _native(spec), version="version", image="config.imageType")
    image_type, build = image_of(spec)
    if build:
        raise InvalidInputError(
            f"On GKE, an image is a type such as COS_CONTAINERD, and not {build!r}. "
            "The version decides its build."
        )
    portable = {
        "name": spec.name,
        "locations": spec.zones,
        "networkConfig": {"subnetwork": spec.subnets[0]} if spec.subnets else None,
        "config": {
            "machineType": spec.machine_type,
            "imageType": image_type and image_type.upper(),
            "diskSizeGb": spec.disk_gb,
            "spot": spec.spot,
            "labels": with_marks(own_labels(spec.labels or {}), marks),
            "taints": taint_constants(each for each in spec.taints or () if each != _GVISOR_TAINT),
        },
    }
    return merged(native, portable)


def _native(spec: PoolSpec) -> Json:
    """Return just the fields that `spec.native` gives, as GKE would spell them."""
    native = _narrowed(_spelled_out(spec.native), spec.native)
    refuse_spec_fields(native, _SPELLED_BY_THE_SPEC)
    return native


def _spelled_out(body: Mapping[str, Any]) -> Json:
    """Return `body` with the zeros and falses that GKE leaves out, so that they compare equal."""
    spelled: Json = NodePool.to_dict(
        message(body), use_integers_for_enums=False, preserving_proto_field_name=False
    )
    return spelled


def _narrowed(full: Json, given: Mapping[str, Any]) -> Json:
    result = {}
    for key, value in given.items():
        if value is not None:
            name = key if key in full else re.sub(r"_(.?)", lambda after: after[1].upper(), key)
            is_block = isinstance(value, Mapping)
            result[name] = _narrowed(full[name], value) if is_block else full[name]
    return result
