"""Between a `PoolSpec` and the `properties` of an agent pool."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from azure.core.utils import CaseInsensitiveDict
from azure.mgmt.containerservice.models import OSSKU

from nodepools import Autoscaling, InvalidInputError, PoolSpec, Taint
from nodepools.provider import (
    MARK_PREFIX,
    ClusterState,
    Json,
    NodeTemplate,
    PoolState,
    image_of,
    inheriting,
    read_version,
    refuse_spec_fields,
    refuse_twice_given,
    version_to_ask,
    without,
)
from nodepools_aks.clones import unsuitable
from nodepools_aks.spelling import resource_key, respelled

SCALE_SET = "VirtualMachineScaleSets"
CHANGEABLE = ("mode", "scaleDownMode", "tags", "upgradeSettings")

_ADDED_BY_AKS = "kubernetes.azure.com/"
_SPELLED_BY_THE_SPEC = {
    "count": "size",
    "enableAutoScaling": "autoscaling",
    "minCount": "autoscaling",
    "maxCount": "autoscaling",
    "vmSize": "machine_type",
    "nodeLabels": "labels",
    "nodeTaints": "taints",
    "scaleSetPriority": "spot",
    "osDiskSizeGB": "disk_gb",
    "availabilityZones": "zones",
    "vnetSubnetID": "subnets",
}
_NEVER_SENT = {
    "currentOrchestratorVersion",
    "eTag",
    "nodeImageVersion",  # Writable, but only to ask for a rollback.
    "provisioningState",
    "status",
    "virtualMachineNodesStatus",
}
_DEFAULTS_NOT_ECHOED = {"scaleDownMode": "Delete", "spotMaxPrice": -1, "type": SCALE_SET}
_LONGEST_WINDOWS_NAME = 6


def tags(properties: Mapping[str, Any]) -> dict[str, str]:
    return dict(properties.get("tags") or {})


def others_tags(properties: Mapping[str, Any]) -> dict[str, str]:
    """Return the tags that are not our marks. Azure ignores the case of their keys."""
    every = tags(properties)
    return {key: every[key] for key in every if not key.lower().startswith(MARK_PREFIX)}


def read(name: str, properties: Json) -> PoolSpec:
    version = properties.get("currentOrchestratorVersion") or properties.get("orchestratorVersion")
    image, properties = properties.get("nodeImageVersion", "").strip(), writable(properties)
    known, subnet = respelled(properties, strict=False), properties.get("vnetSubnetID", "").strip()
    taints = [text for text in properties.get("nodeTaints", ()) if not _is_added(text)]
    native = without(known, *_SPELLED_BY_THE_SPEC)
    return PoolSpec(
        name,
        machine_type=properties.get("vmSize", "").strip() or None,
        labels=_own_labels(properties.get("nodeLabels") or {}),
        taints=list(_legible(taints)),
        spot=known.get("scaleSetPriority") == "Spot",
        disk_gb=properties.get("osDiskSizeGB"),
        zones=[each for each in properties.get("availabilityZones", ()) if each.strip()],
        subnets=[subnet] if subnet else (),
        version=read_version(version),
        image=image or None,
        native=_DEFAULTS_NOT_ECHOED | native | {"tags": others_tags(properties)},
    )


def read_template(properties: Json) -> NodeTemplate:
    size, taints = properties.get("vmSize"), properties.get("nodeTaints") or ()
    return NodeTemplate(
        os=(properties.get("osType") or "Linux").lower(),
        # The nodes and disks of a pool with no zones have "0" or nothing as their zone.
        zones=tuple(properties.get("availabilityZones") or ("", "0")),
        accelerated=size.lower().startswith("standard_n") if size else None,
        added_taints=tuple(_legible(filter(_is_added, taints))),
    )


def clone_names(properties: Json) -> str:
    is_windows = read_template(properties).os == "windows"
    return f".{{1,{_LONGEST_WINDOWS_NAME}}}" if is_windows else ".+"


def canonical(spec: PoolSpec) -> PoolSpec:
    subnets = spec.subnets and list({resource_key(each) for each in spec.subnets})
    if subnets and (len(subnets) > 1 or not subnets[0].startswith("/subscriptions/")):
        raise InvalidInputError(f"An AKS pool takes one subnet, as its ARM id, not {spec.subnets}.")
    native = _native(spec)
    if "tags" in native:
        native["tags"] = CaseInsensitiveDict(native["tags"])
    return replace(
        spec,
        machine_type=spec.machine_type and spec.machine_type.lower(),
        labels=spec.labels and _own_labels(spec.labels),
        taints=spec.taints and [each for each in spec.taints if not _is_added(each.key)],
        zones=spec.zones and [each.rpartition("-")[2] for each in spec.zones],  # eastus-1 is 1.
        subnets=subnets,
        native=native,
    )


def writable(properties: Mapping[str, Any]) -> Json:
    """Return what a PUT must repeat, since it replaces the pool whole."""
    kept = without(properties, *_NEVER_SENT, "localDNSProfile.state")
    if "nodeTaints" in kept:  # AKS has answered [""] to [].
        kept["nodeTaints"] = [text for text in kept["nodeTaints"] if text.strip()]
    return kept


def sized(properties: Mapping[str, Any], size: int, bounds: Autoscaling | None) -> Json:
    limits = {"minCount": bounds.min, "maxCount": bounds.max} if bounds else {}
    rest = without(properties, "minCount", "maxCount")
    return rest | {"count": size, "enableAutoScaling": bool(bounds)} | limits


def updated(properties: Mapping[str, Any], spec: PoolSpec) -> Json:
    """Return `properties` with all that `spec` sets, and the labels and taints that AKS added."""
    tidy = canonical(spec)
    given: Json = {
        "vmSize": spec.machine_type,
        "osDiskSizeGB": spec.disk_gb,
        "availabilityZones": None if tidy.zones is None else list(tidy.zones),
        "vnetSubnetID": spec.subnets[0] if spec.subnets else None,
        "scaleSetPriority": {True: "Spot", False: "Regular", None: None}[spec.spot],
    }
    if tidy.labels is not None:
        labels = properties.get("nodeLabels") or {}
        given["nodeLabels"] = {k: v for k, v in labels.items() if _is_added(k)} | dict(tidy.labels)
    if tidy.taints is not None:
        added = filter(_is_added, properties.get("nodeTaints") or ())
        given["nodeTaints"] = [*added, *map(_taint_text, tidy.taints)]
    stated = {key: value for key, value in given.items() if value is not None}
    return _merged(properties, tidy.native) | stated


def new_pool(
    spec: PoolSpec, marks: Mapping[str, str], like: PoolState | None, cluster: ClusterState
) -> Json:
    refuse_twice_given(spec, native := _native(spec), version="orchestratorVersion", image="osSKU")
    software = {"orchestratorVersion": version_to_ask(spec, cluster, like), "osSKU": _os_sku(spec)}
    spec = inheriting(replace(spec, native=software | native), like.spec if like else None)
    basis = (
        _inherited(like.raw["properties"], spec) if like else {"mode": "User", "type": SCALE_SET}
    )
    properties = sized(updated(basis, spec), spec.size or 0, spec.autoscaling or None)
    known = respelled(properties, strict=False)
    if known.get("type", SCALE_SET) != SCALE_SET:
        raise InvalidInputError(f"Only pools of the type {SCALE_SET} can be created.")
    if known.get("osType") == "Windows" and len(spec.name) > _LONGEST_WINDOWS_NAME:
        raise InvalidInputError(
            f"A Windows pool's name has at most {_LONGEST_WINDOWS_NAME} characters, "
            f"and {spec.name!r} has more."
        )
    if known.get("mode") == "System" and not spec.size:
        raise InvalidInputError(f"A System pool needs a machine, and {spec.name} would have none.")
    return properties | {"tags": others_tags(properties) | dict(marks)}


def _os_sku(spec: PoolSpec) -> str | None:
    wanted, build = image_of(spec)
    known = {each.value.lower(): each.value for each in OSSKU}
    if build or (wanted and wanted.lower() not in known):
        raise InvalidInputError(
            f"AKS gives a new pool the newest image of its osSKU, and {spec.image!r} is none. "
            f"Use one of {', '.join(known.values())}."
        )
    return wanted and known[wanted.lower()]


def _inherited(like: Json, spec: PoolSpec) -> Json:
    """Return a pool's settings, less those that AKS added and those that do not suit `spec`."""
    dropped = unsuitable(respelled(like, strict=False), updated({}, spec))
    own_tags = {k: v for k, v in tags(like).items() if not k.lower().startswith("aks-managed-")}
    return without(writable(like), "nodeLabels", "nodeTaints", *dropped) | {"tags": own_tags}


def _native(spec: PoolSpec) -> Json:
    given = spec.native["properties"] if spec.native.keys() == {"properties"} else spec.native
    if not isinstance(given, Mapping):
        raise InvalidInputError(f"native.properties takes a dict, not {given!r}.")
    native = respelled(given, strict=True)
    refuse_spec_fields(native, _SPELLED_BY_THE_SPEC)
    for name in native.keys() & _NEVER_SENT:
        raise InvalidInputError(f"native.{name} is for AKS to set.")
    if "state" in native.get("localDNSProfile", ()):
        raise InvalidInputError("native.localDNSProfile.state is for AKS to set.")
    if not all(isinstance(part, str) for tag in tags(native).items() for part in tag):
        raise InvalidInputError("native.tags takes strings as keys and values.")
    if others_tags(native) != tags(native):
        raise InvalidInputError(f"Tags that begin with {MARK_PREFIX} are ours.")
    return native


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Json:
    """Lay `changes` over `base`. A tag that is there keeps the spelling of its key."""
    result = dict(base)
    spellings = {key.lower(): key for key in base}
    for given, value in changes.items():
        key = spellings.get(given.lower(), given)
        result[key] = _merged(base.get(key) or {}, value) if isinstance(value, Mapping) else value
    return result


def _legible(taints: Iterable[str]) -> Iterator[Taint]:
    """What Kubernetes would not take as a taint is on no node."""
    for text in taints:
        with suppress(InvalidInputError):
            yield Taint.parse(text)


def _taint_text(taint: Taint) -> str:
    return str(taint) if taint.value else f"{taint.key}:{taint.effect}"


def _is_added(label_or_taint: str) -> bool:
    return label_or_taint.startswith(_ADDED_BY_AKS)


def _own_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in labels.items() if not _is_added(key)}
