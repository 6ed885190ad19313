"""What EKS refuses in a request, though the SDK lets it through."""

import re
from collections.abc import Collection, Iterable, Mapping

from nodepools.testing.emulator import EFFECTS, Json
from nodepools_eks.emulator.model import SUBNETS, template_data
from nodepools_eks.emulator.replies import eks_error, invalid

_TAG_CHARACTERS = r"[\w\s+\-=.:/@]"
_MOST_TAGS = 50
_ARM_FAMILIES = ("a1", "c6g", "c7g", "c7gn", "c8g", "g5g", "m6g", "m7g", "m8g", "r7g", "t4g")
_RESERVED_LABEL = re.compile(r"(eks\.amazonaws\.com|kubernetes\.io|k8s\.io)/")
_EXCLUSIVE = {
    "updateConfig": [("maxUnavailable", "maxUnavailablePercentage")],
    "nodeRepairConfig": [
        ("maxUnhealthyNodeThresholdCount", "maxUnhealthyNodeThresholdPercentage"),
        ("maxParallelNodesRepairedCount", "maxParallelNodesRepairedPercentage"),
    ],
}


def check_scaling(config: Json) -> None:
    if len(config) < 3:
        raise invalid("minSize, maxSize and desiredSize must be given together.")
    least, size = config["minSize"], config["desiredSize"]
    if least > size:
        raise invalid(f"Minimum capacity {least} can't be greater than desired size {size}")
    if size > config["maxSize"]:
        raise invalid("desiredSize can't be greater than maxSize")


def check_tags(new: Mapping[str, str], existing: Iterable[str], code: str) -> None:
    for key, value in new.items():
        fits = re.fullmatch(_TAG_CHARACTERS + "{1,128}", key) and not key.startswith("aws:")
        if not (fits and re.fullmatch(_TAG_CHARACTERS + "{0,256}", value)):
            raise eks_error(code, f"The tag {key} is not valid.")
    if len({*new, *(key for key in existing if not key.startswith("aws:"))}) > _MOST_TAGS:
        raise eks_error(code, f"A resource can have at most {_MOST_TAGS} tags.")


def check_max_unavailable(settings: Json, most: int) -> None:
    if settings.get("updateConfig", {}).get("maxUnavailable", 1) > most:
        raise invalid("max-unavailable must be within the range 1 and max size of the node group")


def check_creation(body: Json, cluster_version: str, quirks: Collection[str]) -> None:
    _check_name(body["nodegroupName"])
    check_scaling(body["scalingConfig"])
    check_max_unavailable(body, body["scalingConfig"]["maxSize"])
    _check_image(body, cluster_version)
    check_tags(body.get("tags", {}), (), "InvalidParameterException")
    _check_settings(body, body.get("labels", {}), body.get("taints", ()))
    if not body["subnets"] or set(body["subnets"]) - SUBNETS.keys():
        raise invalid(f"The subnets {body['subnets']} are not in the cluster's VPC.")
    if body.get("version", cluster_version) != cluster_version:
        raise invalid(f"Nodegroup Kubernetes version should be equal to {cluster_version}")
    if not body.get("releaseVersion", cluster_version).startswith(cluster_version):
        raise invalid(f"Requested release version {body['releaseVersion']} is not valid.")
    if body.get("amiType") == "CUSTOM" and "custom-ami-type-refused" in quirks:
        raise invalid("The AMI type CUSTOM follows from a launch template, and cannot be given.")
    if (template := body.get("launchTemplate")) is not None:
        if ("id" in template) == ("name" in template):
            raise invalid(
                "Either provide launch template ID or launch template name in the request."
            )
        if body.keys() & {"diskSize", "remoteAccess"}:
            raise invalid("Disk size and remote access must be specified in the launch template.")
        held = template_data(template.get("id") or template["name"])
        if "instanceType" in held and "instanceTypes" in body:
            raise invalid("Cannot specify instance types in both launch template and request.")
        pinned = body.keys() & {"version", "releaseVersion"}
        if "imageId" in held and (pinned or body.get("amiType", "CUSTOM") != "CUSTOM"):
            raise invalid("A launch template with an image takes no AMI type and no version.")


def check_update(body: Json) -> None:
    labels, taints = body.get("labels", {}), body.get("taints", {})
    added, removed = taints.get("addOrUpdateTaints", ()), taints.get("removeTaints", ())
    _check_settings(body, labels.get("addOrUpdateLabels", {}), added)
    if {each["key"] for each in added} & {each["key"] for each in removed}:
        raise invalid("A taint cannot be both added and removed.")
    if not any(value for key, value in body.items() if key != "clientRequestToken"):
        raise invalid("No changes needed")


def _check_name(name: str) -> None:
    if len(name) > 63:
        raise invalid("The nodegroup name must be 63 characters or fewer.")


def _check_image(body: Json, cluster_version: str) -> None:
    image = body.get("amiType", "CUSTOM")
    if image.startswith("AL2_") and int(cluster_version.split(".")[1]) > 32:
        raise invalid(f"AMI Type {image} is only supported for kubernetes versions 1.32 or earlier")
    for kind in body.get("instanceTypes", ()) if image != "CUSTOM" else ():
        if (kind.partition(".")[0] in _ARM_FAMILIES) != ("ARM_64" in image):
            raise invalid(f"[{kind}] is not a valid instance type for requested amiType {image}")


def _check_settings(body: Json, labels: Iterable[str], taints: Iterable[Json]) -> None:
    if reserved := [key for key in labels if _RESERVED_LABEL.match(key)]:
        raise invalid(f"Label cannot start with reserved prefixes: {reserved}")
    if any(taint.get("effect") not in EFFECTS for taint in taints):
        raise invalid(f"A taint's effect must be one of {list(EFFECTS)}")
    for name, pairs in _EXCLUSIVE.items():
        for pair in pairs:
            if set(pair) <= body.get(name, {}).keys():
                raise invalid(f"Only one of {' and '.join(pair)} may be given.")
