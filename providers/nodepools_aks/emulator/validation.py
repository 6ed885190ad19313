"""What AKS checks in the body of a PUT."""

import re
from collections.abc import Set

from nodepools.testing.emulator import Json, compare_versions
from nodepools_aks.emulator.errors import aks_error, invalid
from nodepools_aks.emulator.model import OLDEST_VERSION, VERSION, AgentPool

_READ_ONLY = ("currentOrchestratorVersion", "eTag", "provisioningState", "status")
_IMMUTABLE = (
    "availabilityZones",
    "maxPods",
    "osDiskSizeGB",
    "osDiskType",
    "osType",
    "scaleSetPriority",
    "type",
    "vmSize",
    "vnetSubnetID",
)
_UNSTATED: Json = {"availabilityZones": [], "scaleSetPriority": "Regular"}
_BOUNDS = ("minCount", "maxCount")
_TAINT = r"[^=:\s]+(=[^=:\s]*)?:(NoSchedule|PreferNoSchedule|NoExecute)"


def accepted(name: str, body: Json, pool: AgentPool | None, quirks: Set[str]) -> Json:
    """Return the properties that the pool is to have, or refuse."""
    ignored = (*_READ_ONLY, "nodeImageVersion", "powerState")
    sent = {
        k: v for k, v in body.get("properties", {}).items() if k not in ignored and v is not None
    }
    before = pool.properties() if pool else {}
    _check_name(name, sent)
    if pool:
        _check_immutable(before, sent)
    else:
        _check_fit(sent)
    kept = (
        before if "keeps-omitted" in quirks else {k: before[k] for k in _IMMUTABLE if k in before}
    )
    goal = {key: value for key, value in kept.items() if key != "count"} | sent
    if goal.get("mode") not in ("System", "User", "Gateway", "Machines", "ManagedSystem"):
        raise invalid("The value of parameter agentPoolProfile.mode is invalid.")
    switches = bool(sent.get("enableAutoScaling")) != before.get("enableAutoScaling")
    needs_count = sent.get("enableAutoScaling") or "needs-count" in quirks
    if "count" not in sent and (not pool or (switches and needs_count)):
        raise invalid("Required parameter properties.count is missing (null).")
    _check_size({"count": before.get("count")} | goal)
    if "strict-sizing" in quirks:
        _check_size_strictly(before, sent)
    _check_metadata(before, goal)
    if goal.get("scaleSetPriority") == "Spot" and goal.get("upgradeSettings", {}).get("maxSurge"):
        raise invalid("Spot pools can't set max surge.")
    if goal.get("scaleDownMode") == "Deallocate" and goal.get("osDiskType") == "Ephemeral":
        raise invalid("Ephemeral OS disks do not support the scale down mode Deallocate.")
    return goal


def _check_name(name: str, sent: Json) -> None:
    longest = 6 if sent.get("osType", "").lower() == "windows" else 12
    if not re.fullmatch("[a-z][a-z0-9]*", name) or len(name) > longest:
        raise invalid("The value of parameter agentPoolProfile.name is invalid.")


def _check_fit(sent: Json) -> None:
    """What a new pool's settings must agree on."""
    version, size = sent.get("orchestratorVersion", OLDEST_VERSION), sent.get("vmSize", "").lower()
    if compare_versions(version, f"{VERSION}.3") > 0:
        raise invalid(f"Node pool version {version} is greater than the control plane's.")
    if compare_versions(version, OLDEST_VERSION) < 0 or not re.fullmatch(r"[\d.]+", version):
        message = f"Version {version} is not supported in this region."
        raise aks_error(400, "AgentPoolK8sVersionNotSupported", message)
    if "gpuProfile" in sent and not size.startswith("standard_n"):
        raise invalid("gpuProfile is only for sizes with a GPU.")
    if "gpuInstanceProfile" in sent and not re.search("a100|h100|nd96asr", size):
        raise invalid("gpuInstanceProfile is only for sizes whose GPU can be partitioned.")
    if sent.get("scaleSetPriority") == "Spot" and sent.get("scaleDownMode") == "Deallocate":
        raise invalid("Spot pools do not support the scale down mode Deallocate.")


def _check_immutable(before: Json, sent: Json) -> None:
    for key in _IMMUTABLE:
        if key in sent and str(sent[key]).lower() != str((_UNSTATED | before).get(key)).lower():
            message = f"Changing property 'properties.{key}' is not allowed."
            raise aks_error(400, "PropertyChangeNotAllowed", message)


def _check_size(goal: Json) -> None:
    least, count = int(goal["mode"] == "System"), goal["count"]
    if not least <= count <= 1000:
        raise invalid(
            f"agentPoolProfile.count was {count}. It must be greater or equal to "
            f"minCount:{least} and less than or equal to maxCount:1000."
        )
    low, high = (goal.get(key, -1) for key in _BOUNDS)
    if goal.get("enableAutoScaling") and not least <= low <= high <= 1000:
        raise invalid("The value of parameter agentPoolProfile.minCount or maxCount is invalid.")


def _check_size_strictly(before: Json, sent: Json) -> None:
    count, low, high = ((before | sent).get(key, 0) for key in ("count", *_BOUNDS))
    if not sent.get("enableAutoScaling"):
        if any(key in sent for key in _BOUNDS):
            raise invalid("minCount and maxCount must be null when enableAutoScaling is false.")
        if before.get("enableAutoScaling") and count != before["count"]:
            raise invalid("count cannot change in the request that disables autoscaling.")
    elif not low <= count <= high:
        raise invalid("count must lie between minCount and maxCount.")


def _check_metadata(before: Json, goal: Json) -> None:
    tags = goal.get("tags", {})
    if len(tags) > 50:
        raise invalid("Too many tags: the maximum is 50.")
    if len({key.lower() for key in tags}) < len(tags):
        raise invalid("Tag names are case-insensitive, and must be unique.")
    for key, value in tags.items():
        if re.search(r"[<>%&\\?/]", key) or len(key) > 512 or len(value) > 256:
            raise invalid(f"The tag {key!r} is invalid.")
    for key in goal.get("nodeLabels", {}).keys() - before.get("nodeLabels", {}).keys():
        if key.startswith("kubernetes.azure.com/"):
            raise invalid(f"Invalid node label key {key}. Its prefix is preserved by AKS.")
    for taint in goal.get("nodeTaints", ()):
        if not re.fullmatch(_TAINT, taint):
            raise invalid(f"The node taint {taint!r} is invalid.")
