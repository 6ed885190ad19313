"""ACK's errors, and the checks on a request's body that lead to them."""

import re
from collections.abc import Mapping
from typing import Any

from nodepools.testing.emulator import EFFECTS, Pool, Refusal, Response

REQUEST_ID = "0527AC9A-C899-4341-A21A-1A5B0E1D7C3F"
SYSTEM_TAG = "ack.aliyun.com"

_MOST_LABELS = 20
_OWN_TAGS = 17
"""An instance takes 20, of which ACK and Auto Scaling use three."""
_RUNTIME_VERSIONS = {"containerd": "1.6.36", "Sandboxed-Container.runv": "2.2.0"}
_ARM_FAMILIES = ("g8y", "c8y", "r8y", "g6r", "c6r")


def refused(status: int, code: str, message: str) -> Refusal:
    """An error from ACK itself."""
    body = {"code": code, "message": message, "requestId": REQUEST_ID, "status": status}
    return Refusal(Response.json(body, status))


def turned_away(
    status: int, code: str, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """An error from Alibaba Cloud's gateway, which spells its fields differently."""
    body = {"Code": code, "Message": message, "RequestId": REQUEST_ID, "HostId": "cs.aliyuncs.com"}
    return Response.json(body, status, headers)


def require(holds: object, field: str, message: str) -> None:
    if not holds:
        raise refused(400, f"InvalidParameter.{field}", message)


def check_creation(body: Mapping[str, Any]) -> None:
    group = body.get("scaling_group", {})
    require(body.get("nodepool_info", {}).get("name"), "Name", "nodepool name is required")
    require(1 <= len(group.get("instance_types", ())) <= 10, "InstanceTypes", "need 1 to 10 types")
    require(1 <= len(group.get("vswitch_ids", ())) <= 8, "VSwitchIds", "need 1 to 8 vswitches")
    charge = group.get("instance_charge_type")
    require(charge in ("PrePaid", "PostPaid"), "InstanceChargeType", "invalid charge type")
    has_period = group.get("period") and group.get("period_unit")
    require(charge == "PostPaid" or has_period, "Period", "PrePaid needs period and period_unit")
    spot = group.get("spot_strategy", "NoSpot") != "NoSpot"
    require(charge == "PostPaid" or not spot, "SpotStrategy", "a subscription cannot be spot")
    limited = {limit["instance_type"] for limit in group.get("spot_price_limit", ())}
    require(limited <= set(group["instance_types"]), "SpotPriceLimit", "unknown instance type")
    one_login = not (group.get("key_pair") and group.get("login_password"))
    require(one_login, "LoginPassword", "give either key_pair or login_password")
    for instance_type in group["instance_types"]:
        _check_hardware(instance_type, group)
    config = body.get("kubernetes_config", {})
    offered = _RUNTIME_VERSIONS.get(config.get("runtime", "containerd"))
    valid = offered and config.get("runtime_version", offered) == offered
    require(valid, "Runtime", "the cluster's version does not support this runtime")


def _check_hardware(instance_type: str, group: Mapping[str, Any]) -> None:
    family = instance_type.removeprefix("ecs.").partition(".")[0]
    for image in (group.get("image_id", ""), group.get("image_type", "AliyunLinux3")):
        if image and image != "Custom" and not image.startswith("m-"):
            fits = ("arm64" in image.lower()) == (family in _ARM_FAMILIES)
            require(fits, "ImageId", f"{image} does not match {instance_type}")
    if re.match(r"[a-z]+[7-9]", family):
        system = group.get("system_disk_category", "cloud_efficiency")
        data = [disk.get("category", "cloud_essd") for disk in group.get("data_disks", ())]
        for choices in (
            group.get("system_disk_categories") or [system],
            *([each] for each in data),
        ):
            fits = not {"cloud_essd", "cloud_auto"}.isdisjoint(choices)
            require(fits, "DiskCategory", f"{instance_type} does not support {choices[0]}")


def check_tag_room(body: Mapping[str, Any], pool: Pool | None) -> None:
    """An autoscaler takes two more tags, and one for each label and taint."""
    config = body.get("kubernetes_config", {})
    room = _OWN_TAGS
    if body.get("auto_scaling", {}).get("enable", pool and pool.autoscaling):
        room -= 2 + len(config.get("labels", pool.labels if pool else ()))
        room -= len(config.get("taints", pool.taints if pool else ()))
    tags = body.get("scaling_group", {}).get("tags", pool.tags if pool else ())
    require(len(tags) <= room, "Tags", f"an instance takes at most 20 tags, which leaves {room}")


def check_settings(body: Mapping[str, Any], *, autoscaling: bool) -> None:
    """Check a create or a modify. `autoscaling` is whether the pool already autoscales."""
    group, config = body.get("scaling_group", {}), body.get("kubernetes_config", {})
    scaling = body.get("auto_scaling", {})
    if (name := body.get("nodepool_info", {}).get("name")) is not None:
        require(re.fullmatch(r"[^\W_]([^\W_]|-){0,62}", name), "Name", f"invalid name {name}")
    if "desired_size" in group and (autoscaling or scaling.get("enable")):
        raise refused(
            400,
            "InvalidDesiredSizeOrCount.NotNull",
            "Parameter desired_size/count setting or modification is not supported for "
            "autoscaling-enabled nodepool",
        )
    require(group.get("desired_size", 0) >= 0, "DesiredSize", "desired_size must not be negative")
    least, most = scaling.get("min_instances", 0), scaling.get("max_instances", 0)
    require(0 <= least <= most <= 2000, "AutoScaling", "need 0 <= min <= max <= 2000")
    _check_pairs("Tags", group.get("tags", []), longest_key=128)
    _check_pairs("Labels", labels := config.get("labels", []), longest_key=64)
    require(len(labels) <= _MOST_LABELS, "Labels", f"at most {_MOST_LABELS} labels are allowed")
    for taint in config.get("taints", ()):
        require(
            taint.get("effect", "NoSchedule") in EFFECTS.values(), "Taints", "invalid taint effect"
        )


def _check_pairs(field: str, pairs: list[dict[str, str]], longest_key: int) -> None:
    require(len({pair["key"] for pair in pairs}) == len(pairs), field, "keys must be unique")
    for pair in pairs:
        key, value = pair["key"], pair.get("value", "")
        reserved = any(re.search(r"^(aliyun|acs:)|https?://", text) for text in (key, value))
        fits = 0 < len(key) <= longest_key and len(value) <= 128
        require(fits and not reserved and key != SYSTEM_TAG, field, f"{key} is not allowed")
