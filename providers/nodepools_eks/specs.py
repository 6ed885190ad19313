"""Between a `PoolSpec` and EKS's node group. Nothing here makes a request."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator

from nodepools import InvalidInputError, PoolSpec, Taint
from nodepools.provider import (
    MARK_PREFIX,
    Json,
    image_of,
    minor_of,
    read_taints,
    read_version,
    refuse_spec_fields,
    refuse_twice_given,
    taint_constants,
    without,
)
from nodepools_eks import max_unavailable

CHANGEABLE = ("updateConfig", "nodeRepairConfig", "warmPoolConfig")

_SPELLED_BY_THE_SPEC = {
    "nodegroupName": "name",
    "scalingConfig": "size and PoolSpec.autoscaling",
    "instanceTypes": "machine_type",
    "diskSize": "disk_gb",
    "subnets": "subnets",
    "labels": "labels",
    "taints": "taints",
}
_NOT_SETTINGS = (
    "clusterName",
    "clientRequestToken",
    "nodegroupArn",
    "createdAt",
    "modifiedAt",
    "status",
    "resources",
    "health",
)
_RESERVED_TAGS = (MARK_PREFIX, "aws:")
# Two ways to say one thing, of which EKS takes only one.
_RIVALS = (
    {"id", "name"},
    {"maxUnavailable", "maxUnavailablePercentage"},
    {"maxUnhealthyNodeThresholdCount", "maxUnhealthyNodeThresholdPercentage"},
    {"maxParallelNodesRepairedCount", "maxParallelNodesRepairedPercentage"},
)


def read_spec(nodegroup: Json) -> PoolSpec:
    settings = _create_request().members.keys() - {*_NOT_SETTINGS, *_SPELLED_BY_THE_SPEC}
    tags = nodegroup.get("tags", {})
    nodegroup = nodegroup | _filled(updateConfig=max_unavailable.intended(nodegroup))
    return PoolSpec(
        nodegroup["nodegroupName"],
        machine_type=",".join(nodegroup.get("instanceTypes", ())) or None,
        labels=nodegroup.get("labels", {}),
        taints=read_taints(nodegroup.get("taints")),
        spot=nodegroup.get("capacityType") == "SPOT",
        disk_gb=nodegroup.get("diskSize"),
        subnets=[each for each in nodegroup.get("subnets", ()) if each],
        version=read_version(nodegroup.get("version")),
        image=nodegroup.get("releaseVersion", "").strip() or None,
        native={key: value for key, value in nodegroup.items() if key in settings}
        | {"tags": {key: tags[key] for key in tags if not key.startswith(_RESERVED_TAGS)}},
    )


def canonical(spec: PoolSpec) -> PoolSpec:
    if spec.zones:
        raise InvalidInputError("On EKS, the subnets decide the zones. Give PoolSpec.subnets.")
    types = [each.strip().lower() for each in (spec.machine_type or "").split(",")]
    native = _native(spec)
    if (capacity := native.get("capacityType")) and spec.spot not in (None, capacity == "SPOT"):
        raise InvalidInputError(f"PoolSpec.spot={spec.spot} contradicts {capacity} capacity.")
    return replace(spec, machine_type=",".join(filter(None, types)) or None, native=native)


def config_changes(live: PoolSpec, changes: PoolSpec) -> Json:
    """Return the body of the next update towards `changes`. It is empty if only tags differ."""
    goal = overlaid(dict(live.native), changes.native)
    body = {key: goal[key] for key in CHANGEABLE if key in changes.native}
    if changes.labels is not None:
        had = live.labels or {}
        body["labels"] = _filled(
            addOrUpdateLabels=dict(changes.labels.items() - had.items()),
            removeLabels=sorted(had.keys() - changes.labels.keys()),
        )
    if changes.taints is not None:
        added = set(changes.taints) - set(live.taints or ())
        # One update must not both add and remove a key. If the old taint stays, the next takes it.
        busy = {taint.key for taint in added}
        removed = [t for t in live.taints or () if t not in changes.taints and t.key not in busy]
        body["taints"] = _filled(addOrUpdateTaints=_taints(added), removeTaints=_taints(removed))
    return _filled(**body)


def overlaid(base: Json, changes: Mapping[str, Any]) -> Json:
    """Tags and groups of settings are changed key by key. Anything else is replaced."""
    result = base | dict(changes)
    for key in changes.keys() & {"launchTemplate", "remoteAccess", *CHANGEABLE}:
        rivals = [rival for pair in _RIVALS if pair & changes[key].keys() for rival in pair]
        result[key] = without(base.get(key, {}), *rivals) | changes[key]
    return result | {"tags": base.get("tags", {}) | changes.get("tags", {})}


def body_of(spec: PoolSpec) -> Json:
    portable = {
        "nodegroupName": spec.name,
        "instanceTypes": spec.machine_type and spec.machine_type.split(","),
        "capacityType": None if spec.spot is None else "SPOT" if spec.spot else "ON_DEMAND",
        "diskSize": spec.disk_gb,
        "subnets": spec.subnets,
        "taints": None if spec.taints is None else _taints(spec.taints),
        "labels": spec.labels,
    }
    body: Json = _tidy(portable) | dict(spec.native)
    return body


def software_of(spec: PoolSpec) -> Json:
    """Return the fields for a spec's version and image. The patch comes with the release."""
    version, ami_type = spec.version and minor_of(spec.version), _ami_type(spec)
    image = "amiType" if ami_type else "releaseVersion"
    refuse_twice_given(spec, spec.native, version="version", image=image)
    return _filled(version=version, amiType=ami_type, releaseVersion=image_of(spec)[1])


def _ami_type(spec: PoolSpec) -> str | None:
    if not (wanted := image_of(spec)[0]):
        return None
    known: dict[str, str] = {e.lower(): e for e in _create_request().members["amiType"].enum}
    if wanted.lower() not in known:
        alike = [each for key, each in known.items() if key.startswith(wanted.lower())]
        raise InvalidInputError(
            f"On EKS, an image is a release such as 1.34.1-20251108, or an AMI type, and not "
            f"{wanted!r}. Use one of {', '.join(alike or known.values())}."
        )
    return known[wanted.lower()]


def _native(spec: PoolSpec) -> Json:
    native = without(_tidy(spec.native), *_NOT_SETTINGS)
    refuse_spec_fields(native, _SPELLED_BY_THE_SPEC)
    report = ParamValidator().validate(native, _create_request()).generate_report()
    for line in report.splitlines():
        if line.startswith(("Unknown parameter", "Invalid type")):
            raise InvalidInputError(f"PoolSpec.native is not an EKS node group. {line}")
    for key in native.get("tags", ()):
        if key.startswith(_RESERVED_TAGS):
            raise InvalidInputError(f"The tag {key!r} is reserved, for AWS or for nodepools.")
    return native


def _tidy(value: Any) -> Any:
    """Return `value` as the SDK takes it: without None, and with whole floats as integers."""
    match value:
        case Mapping():
            return {key: _tidy(item) for key, item in value.items() if item is not None}
        case list() | tuple():
            return [_tidy(item) for item in value]
        case float() if value.is_integer():
            return int(value)
        case _:
            return value


def _taints(taints: Iterable[Taint]) -> list[Json]:
    return [_filled(**each) for each in taint_constants(sorted(taints))]


def _filled(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value}


@functools.cache
def _create_request() -> Any:
    model = ServiceModel(Loader().load_service_model("eks", "service-2"))
    return model.operation_model("CreateNodegroup").input_shape
