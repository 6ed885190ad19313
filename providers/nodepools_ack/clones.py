"""What a new pool can take over from an old one, or from the defaults. No request is made."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from nodepools import Finding, FindingCode, InvalidInputError, PoolSpec
from nodepools.provider import (
    Advice,
    ClusterState,
    Json,
    Option,
    PoolState,
    about_version,
    at,
    image_of,
    plain,
    without,
)

ACCELERATED = re.compile(r"ecs\.(ebm|scc|v|s)?(gn|gi|ga|f)\d")

_ARM = re.compile(r"ecs\.(ebm)?[gcr]\d+[yr]\.")
_ESSD_ONLY = re.compile(r"ecs\.([a-z]+([7-9]|\d\d)|[gcr]6[erta]\.|u\d|e-)")
_OLDER_DISKS = ("cloud", "cloud_efficiency", "cloud_ssd")
# ACK fills in one of these for an `image_type`. Hardened and custom images are named otherwise.
_STOCK_IMAGE = re.compile(r"aliyun_[\d_]+(x64|arm64)_\d+G_(container_optimized_)?alibase_|lifsea_")
_BUILT_FOR_BOTH = re.compile(r"AliyunLinux(3|4|4ContainerOptimized)")
_IMAGE_TYPES = (
    *("AliyunLinux", "AliyunLinuxSecurity", "CentOS", "ContainerOS", "Windows", "WindowsCore"),
    *(f"AliyunLinux3{each}" for each in ("", "Arm64", "ContainerOptimized", "Security")),
    *(f"AliyunLinux4{each}" for each in ("", "Arm64", "ContainerOptimized")),
)
_LAST_WITH_DOCKER = 22
# Fields of the scaling group. Older ones are filled in beside their successors.
_SUCCESSORS = {
    "security_group_id": "security_group_ids",
    "system_disk_category": "system_disk_categories",
    "platform": "image_type",
}
_DISPLACED_BY = {
    "security_group_id": ["security_group_ids"],
    "security_group_ids": ["security_group_id"],
    "system_disk_category": ["system_disk_categories"],
    "system_disk_categories": ["system_disk_category"],
    "image_type": ["image_id", "platform"],
    "platform": ["image_id", "image_type"],
    "login_password": ["key_pair"],
    "instance_types": ["instance_patterns"],
    "private_pool_options": ["resource_pool_options"],
    "resource_pool_options": ["private_pool_options"],
}
_SUBSCRIPTION = ("period", "period_unit", "auto_renew", "auto_renew_period")


def inheritable(like: PoolSpec, native: Json, cluster: Mapping[str, Any]) -> Json:
    """Return a pool's settings, less blanks, versions, and what `native` says in another way."""
    body = _without_blanks(plain(like.native))
    group = body.setdefault("scaling_group", {})
    for older, successor in _SUCCESSORS.items():
        if successor in group:
            group.pop(older, None)
    for name, value in (native.get("scaling_group") or {}).items():
        for displaced in _DISPLACED_BY.get(name, ()) if value else ():
            group.pop(displaced, None)
    # The cluster may have been upgraded since. Unasked, ACK takes the versions that suit it.
    if group.get("image_type", "Custom") != "Custom" and _is_stock(group):
        group.pop("image_id", None)
    for component in body.get("node_components", ()):
        component.pop("version", None)
    stale = ["kubernetes_config.runtime_version"]
    minor = re.match(r"1\.(\d+)", cluster.get("current_version") or "")
    if at(body, "kubernetes_config.runtime") == "docker" and minor:
        stale += ["kubernetes_config.runtime"] if int(minor[1]) > _LAST_WITH_DOCKER else []
    return without(body, *stale)


def fit(body: Json, native: Json, like: PoolSpec | None) -> list[str]:
    """Suit to the new pool's machines all that `native` leaves unsaid. Return what that loses."""
    group, given = body["scaling_group"], native.get("scaling_group") or {}
    before = at(like.native, "scaling_group") or {} if like else {}
    types = group.get("instance_types") or []
    retyped = types != list(before.get("instance_types") or ())
    moved = not set(group["vswitch_ids"]) & set(before.get("vswitch_ids") or ())
    spot = group.get("spot_strategy", "NoSpot") != "NoSpot"
    lost = []
    if retyped and types:
        _fit_image(group, given, arm=_is_arm(group), was_arm=_is_arm(before))
        if any(map(_ESSD_ONLY.match, types)):
            _fit_disks(group, given)
    if (retyped or moved) and _drop_reservations(group, given):
        lost.append("the old one's private pool, which holds other machine types or zones")
    if "spot_price_limit" not in given and _drop_price_limits(group, given):
        lost.append("the old one's limit on the spot price, which is for other types")
    if spot and "instance_charge_type" not in given:
        group["instance_charge_type"] = "PostPaid"
    if group.get("instance_charge_type") != "PrePaid":
        for name in set(_SUBSCRIPTION) - given.keys():
            group.pop(name, None)
    if like and (retyped or spot != like.spot) and not at(native, "auto_scaling.type"):
        _fit_autoscaler(body.get("auto_scaling", {}), types, spot=spot)
    return lost


def spelled(image_type: str) -> str:
    """Return a type of image in ACK's letter case. One that we do not know is for ACK to judge."""
    return next((each for each in _IMAGE_TYPES if each.lower() == image_type.lower()), image_type)


def about_software(
    pool: str, spec: PoolSpec, cluster: ClusterState, like: PoolState | None, body: Json
) -> Iterator[Finding]:
    yield from about_version(pool, spec.version, cluster, like, may_lag=False)
    image = at(body, "scaling_group.image_id")
    if like and spec.image and not image_of(spec)[1] and image and image == like.spec.image:
        message = f"{pool} gets no newer image than {like.spec.name}: it is pinned to {image}."
        fix = Advice("Name a newer one with ", Option("image", ...), ".")
        yield Finding(FindingCode.SAME_IMAGE, message, (pool,), fix)


def _is_arm(group: Mapping[str, Any]) -> bool:
    if types := group.get("instance_types"):
        return bool(_ARM.match(types[0]))
    return str(group.get("image_type")).endswith("Arm64")


def _is_stock(group: Json) -> bool:
    return "image_id" not in group or bool(_STOCK_IMAGE.match(group["image_id"]))


def _fit_image(group: Json, given: Json, *, arm: bool, was_arm: bool) -> None:
    if arm == was_arm or given.get("image_type"):
        return
    system = (group.get("image_type") or "AliyunLinux3").removesuffix("Arm64")
    twin = _BUILT_FOR_BOTH.fullmatch(system) and "platform" not in group
    if twin and (given.get("image_id") or _is_stock(group)):
        group["image_type"] = system + ("Arm64" if arm else "")
    elif given.get("image_id"):
        group.pop("image_type", None)
    else:
        raise InvalidInputError(
            f"The old pool's image does not run on {group['instance_types'][0]}, which has another "
            "architecture. Give scaling_group.image_type or image_id in PoolSpec.native."
        )


def _fit_disks(group: Json, given: Json) -> None:
    if given.keys().isdisjoint(("system_disk_category", "system_disk_categories")):
        choices = [c for c in group.pop("system_disk_categories", ()) if c not in _OLDER_DISKS]
        if choices:
            group["system_disk_categories"] = choices
        elif group.get("system_disk_category", "cloud_efficiency") in _OLDER_DISKS:
            group["system_disk_category"] = "cloud_essd"
    for disk in () if "data_disks" in given else group.get("data_disks", ()):
        if disk.get("category") in _OLDER_DISKS:
            disk["category"] = "cloud_essd"


def _drop_reservations(group: Json, given: Json) -> bool:
    named = {"private_pool_options": "id", "resource_pool_options": "private_pool_ids"}
    stale = [
        name for name, ids in named.items() if name not in given and at(group, f"{name}.{ids}")
    ]
    for name in stale:
        del group[name]
    return bool(stale)


def _drop_price_limits(group: Json, given: Json) -> bool:
    limits = group.pop("spot_price_limit", ())
    if group.get("spot_strategy") != "SpotWithPriceLimit" or not limits:
        return False
    types = group.get("instance_types")
    if kept := [each for each in limits if not types or each.get("instance_type") in types]:
        group["spot_price_limit"] = kept
    elif "spot_strategy" not in given:
        group["spot_strategy"] = "SpotAsPriceGo"
    return not kept


def _fit_autoscaler(scaling: Json, types: list[str], *, spot: bool) -> None:
    """Its type is fixed at creation, and says what kind of machine it adds."""
    if any(map(ACCELERATED.match, types)):
        kind = "gpushare" if scaling.get("type") == "gpushare" else "gpu"
    else:
        kind = "spot" if spot else "cpu"
    if "type" in scaling:
        scaling["type"] = kind


def _without_blanks(block: Mapping[str, Any]) -> Json:
    """ACK describes an unset field with a blank."""
    tidied = {
        name: _without_blanks(value) if isinstance(value, Mapping) else value
        for name, value in block.items()
    }
    return {name: value for name, value in tidied.items() if value not in (None, "", [], {})}
