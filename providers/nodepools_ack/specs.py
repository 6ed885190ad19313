"""Between a `PoolSpec` and the body that creates a pool. Nothing here makes a request."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from alibabacloud_cs20151215.models import CreateClusterNodePoolRequest

from nodepools import InvalidInputError, PoolSpec
from nodepools.provider import (
    MARK_PREFIX,
    Json,
    at,
    image_of,
    inheriting,
    listed,
    merged,
    plain,
    read_taints,
    refuse_spec_fields,
    refuse_twice_given,
    with_marks,
    without,
)
from nodepools_ack import clones
from nodepools_ack.bodies import from_pairs, to_pairs, writable_tags
from nodepools_ack.marks import upgrades_in, upgrades_mark

_DEFAULT_MACHINE_TYPE = "ecs.g7.xlarge"
# What a description holds besides settings. The password comes back encrypted.
_NOT_SETTINGS = (
    "status",
    "nodepool_info.nodepool_id",
    "nodepool_info.created",
    "nodepool_info.updated",
    "nodepool_info.is_default",
    "nodepool_info.region_id",
    "scaling_group.scaling_group_id",
    "scaling_group.ram_policy",
    "scaling_group.login_password",
    "management.auto_repair_policy.auto_repair_policy_id",
)
_SPELLED_BY_THE_SPEC = {
    "nodepool_info.name": "name",
    "count": "size",
    "scaling_group.desired_size": "size",
    "auto_scaling.enable": "autoscaling",
    "auto_scaling.min_instances": "autoscaling",
    "auto_scaling.max_instances": "autoscaling",
    "kubernetes_config.labels": "labels",
    "kubernetes_config.taints": "taints",
}


def spec_of(pool: Json) -> PoolSpec:
    """Return a described pool's settings, with the body that would create it as `native`."""
    native = without(pool, *_NOT_SETTINGS, *_SPELLED_BY_THE_SPEC)
    for component in native.get("node_components") or ():
        component.pop("config_revision", None)
    if group := native.get("scaling_group") or {}:
        group["tags"] = to_pairs(with_marks(writable_tags(pool), {}))
    if upgrades := upgrades_in(writable_tags(pool)):
        policy = merged(upgrades, at(native, "management.auto_upgrade_policy") or {})
        native = merged(native, {"management": {"auto_upgrade_policy": policy}})
    return PoolSpec(
        pool["nodepool_info"].get("name") or pool["nodepool_info"]["nodepool_id"],
        machine_type=next(filter(str.strip, group.get("instance_types") or ()), None),
        labels=from_pairs(at(pool, "kubernetes_config.labels")),
        taints=read_taints(at(pool, "kubernetes_config.taints")),
        spot=(group.get("spot_strategy") or "NoSpot") != "NoSpot",
        disk_gb=group.get("system_disk_size") or None,
        subnets=list(filter(str.strip, group.get("vswitch_ids") or ())),
        image=(group.get("image_id") or "").strip() or None,
        native=native,
    )


def canonical(spec: PoolSpec) -> PoolSpec:
    """Tags become a dict, so that only the named ones are compared. True is a tag with no value."""
    native = without(_native(spec), *_NOT_SETTINGS)
    if at(native, "scaling_group.tags") is not None:
        tags = writable_tags(native)
        native["scaling_group"]["tags"] = {key: value or True for key, value in tags.items()}
    return replace(spec, native=native)


def changed_tags(changes: PoolSpec) -> dict[str, str]:
    """Return the tags in what differs between two canonical specs."""
    tags = at(changes.native, "scaling_group.tags") or {}
    return {key: "" if value is True else value for key, value in tags.items()}


def new_pool(
    spec: PoolSpec, marks: Mapping[str, str], like: PoolSpec | None, cluster: Mapping[str, Any]
) -> tuple[Json, list[str]]:
    """Return the body that creates `spec`, and what it could not take over from `like`.

    It has a size and no bounds. Given bounds, ACK starts too many machines, and then removes some
    with no regard to zones.
    """
    _check_fields(native := _native(spec))
    native = _with_image(native, spec)
    base = clones.inheritable(like, native, cluster) if like else _defaults(cluster)
    if spec.machine_type:
        base = without(base, "scaling_group.instance_patterns")
    body = merged(base, native)
    body.setdefault("nodepool_info", {})["name"] = spec.name
    spec = inheriting(spec, like)
    if spec.labels:
        body.setdefault("kubernetes_config", {})["labels"] = to_pairs(spec.labels)
    if spec.taints:
        body.setdefault("kubernetes_config", {})["taints"] = plain(spec.taints)
    group = body.setdefault("scaling_group", {})
    _choose_machines(group, spec)
    if not group.get("vswitch_ids"):
        raise InvalidInputError("A new pool needs a vSwitch. Give some as PoolSpec.subnets.")
    lost = clones.fit(body, native, like)
    tags = writable_tags(base) | writable_tags(native)
    group["tags"] = to_pairs(with_marks(tags, {**marks, **upgrades_mark(body)}))
    group["desired_size"] = spec.size
    return body, lost


def _native(spec: PoolSpec) -> Json:
    """Return a copy of `spec.native` with its tags in order. Refuse what ACK cannot mean."""
    if spec.zones is not None:
        raise InvalidInputError(
            "An ACK pool's zones are those of its vSwitches. Give PoolSpec.subnets, not zones."
        )
    native: Json = plain(spec.native)
    refuse_spec_fields(native, _SPELLED_BY_THE_SPEC)
    if (tags := at(native, "scaling_group.tags")) is not None:
        if not (isinstance(tags, list) and all(map(_is_tag, tags))):
            raise InvalidInputError('ACK\'s tags are a list of {"key": ..., "value": ...}.')
        native["scaling_group"]["tags"] = to_pairs(writable_tags(native))
        if ours := [tag["key"] for tag in tags if tag["key"].startswith(MARK_PREFIX)]:
            raise InvalidInputError(f"Tags that begin with {MARK_PREFIX} are ours: {listed(ours)}.")
    return native


def _with_image(native: Json, spec: PoolSpec) -> Json:
    image_type, image_id = image_of(spec)
    field, image = (
        ("image_type", clones.spelled(image_type)) if image_type else ("image_id", image_id)
    )
    refuse_twice_given(spec, native, image=f"scaling_group.{field}")
    return merged(native, {"scaling_group": {field: image}})


def _is_tag(tag: object) -> bool:
    key, value = (tag.get("key"), tag.get("value")) if isinstance(tag, dict) else (None, None)
    return isinstance(key, str) and bool(key) and isinstance(value, str | None)


def _check_fields(native: Json) -> None:
    """Refuse a misspelled field, which ACK would pass over and create the wrong pool."""
    unknown: list[str] = []
    for name, block in native.items():
        try:
            known = CreateClusterNodePoolRequest().from_map({name: block}).to_map()
        except (AttributeError, TypeError) as error:
            raise InvalidInputError(f"In PoolSpec.native, {name} has the wrong shape.") from error
        unknown += _dropped({name: block}, known)
    if unknown:
        raise InvalidInputError(
            f"PoolSpec.native takes the fields of CreateClusterNodePool, not {listed(unknown)}. "
            "If ACK has added them lately, upgrade alibabacloud-cs20151215."
        )


def _dropped(given: Any, kept: Any) -> Iterator[str]:
    """Yield the path of each field that the SDK's model did not keep."""
    if isinstance(given, list):
        for pair in zip(given, kept, strict=False):
            yield from _dropped(*pair)
    elif isinstance(given, dict):
        for name, value in given.items():
            if name in kept:
                yield from (f"{name}.{path}" for path in _dropped(value, kept[name]))
            elif value is not None:
                yield name


def _defaults(cluster: Mapping[str, Any]) -> Json:
    """Return what ACK requires of a new pool, for a spec that does not say."""
    subnets = cluster.get("vswitch_ids") or (cluster.get("vswitch_id") or "").split(",")
    return {
        "scaling_group": {
            "instance_types": [_DEFAULT_MACHINE_TYPE],
            "instance_charge_type": "PostPaid",
            "vswitch_ids": list(filter(None, subnets)),
        }
    }


def _choose_machines(group: Json, spec: PoolSpec) -> None:
    # A pool has a list of types, of which the first is its `machine_type` and the rest fall-backs.
    if spec.machine_type and [spec.machine_type] != group.get("instance_types", [])[:1]:
        group["instance_types"] = [spec.machine_type]
    if spec.disk_gb is not None:
        group["system_disk_size"] = spec.disk_gb
    if spec.subnets is not None:
        group["vswitch_ids"] = list(spec.subnets)
    if spec.spot is not None and spec.spot != (group.get("spot_strategy", "NoSpot") != "NoSpot"):
        group["spot_strategy"] = "SpotAsPriceGo" if spec.spot else "NoSpot"
