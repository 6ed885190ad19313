"""What the API server checks and fills in before it stores an object."""

import re
from collections import Counter

from nodepools._kube.quantities import thousandths
from nodepools.testing._kubernetes.embedded import karpenter
from nodepools.testing._kubernetes.embedded.refusals import invalid
from nodepools.testing._kubernetes.embedded.selectors import selects
from nodepools.testing._kubernetes.kinds import KINDS
from nodepools.testing._kubernetes.objects import Json, Object, dig, merged

PROTECTION = {
    "PersistentVolume": "kubernetes.io/pv-protection",
    "PersistentVolumeClaim": "kubernetes.io/pvc-protection",
}

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_POD = {"restartPolicy": "Always", "terminationGracePeriodSeconds": 30}
_TEMPLATED = {"template": {"spec": _POD}}
_SPECS: dict[str, Json] = {
    "Pod": _POD,
    "Node": {},
    "Namespace": {},
    "Service": {"type": "ClusterIP"},
    "PersistentVolume": {"persistentVolumeReclaimPolicy": "Retain"},
    "PersistentVolumeClaim": {},
    "PodDisruptionBudget": {},
    "Deployment": {"replicas": 1, "strategy": {"type": "RollingUpdate"}, **_TEMPLATED},
    "ReplicaSet": {"replicas": 1, **_TEMPLATED},
    "StatefulSet": {
        "replicas": 1,
        "podManagementPolicy": "OrderedReady",
        "updateStrategy": {"type": "RollingUpdate"},
        **_TEMPLATED,
    },
    "DaemonSet": {"updateStrategy": {"type": "RollingUpdate"}, **_TEMPLATED},
    "Job": {"parallelism": 1, "backoffLimit": 6, **_TEMPLATED},
}
_FIRST_STATUS: dict[str, Json] = {
    "Pod": {"phase": "Pending"},
    "Namespace": {"phase": "Active"},
    "Service": {"loadBalancer": {}},
    "Ingress": {"loadBalancer": {}},
    "PersistentVolume": {"phase": "Pending"},
    "PersistentVolumeClaim": {"phase": "Pending"},
    "PodDisruptionBudget": dict.fromkeys(
        ("disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"), 0
    ),
}


def newborn(obj: Object) -> Object:
    """Add what an object gets only when it is created."""
    kind = obj["kind"]
    if "status" in KINDS[kind].subresources:
        given = obj.get("status", {}) if kind in ("Node", "APIService") else {}
        obj = obj | {"status": _FIRST_STATUS.get(kind, given)}
    if kind == "Pod":
        priority = _PRIORITIES.get(dig(obj, "spec.priorityClassName"), dig(obj, "spec.priority", 0))
        obj = merged(obj, {"spec": {"priority": priority}})
    if kind == "Namespace":
        labels = {"kubernetes.io/metadata.name": obj.name}
        obj = merged(obj, {"metadata": {"labels": labels}, "spec": {"finalizers": ["kubernetes"]}})
    if kind in PROTECTION:
        obj = merged(obj, {"metadata": {"finalizers": [*obj.finalizers, PROTECTION[kind]]}})
    return obj


def admitted(obj: Object) -> Object:
    """Refuse a malformed object, apply defaults, and drop what the server omits when empty."""
    _check_metadata(obj)
    _check_spec(obj)
    kind = obj["kind"]
    obj = obj | {"metadata": {k: v for k, v in obj["metadata"].items() if v or v == 0}}
    if kind in _SPECS:
        obj["spec"] = merged(_SPECS[kind], obj.get("spec") or {})
    if kind in karpenter.DEFAULTS:
        obj["spec"] = karpenter.admitted_spec(obj)
    if kind == "Node":
        obj["spec"] = {key: value for key, value in obj["spec"].items() if value}
    if dig(obj, "spec.strategy.type") == "RollingUpdate":
        usual = {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}
        obj["spec"]["strategy"] = merged(usual, obj["spec"]["strategy"])
    return obj


def needs_of(pod: Json) -> Counter[str]:
    """Return how much of a node a pod needs, in thousandths."""
    needs = Counter({"pods": 1000})
    for container in pod["spec"]["containers"]:
        asked = dig(container, "resources.limits", {}) | dig(container, "resources.requests", {})
        needs.update({resource: thousandths(str(value)) for resource, value in asked.items()})
    return needs


def _check_metadata(obj: Object) -> None:
    kind, name = KINDS[obj["kind"]], obj.name
    if not _NAME.fullmatch(name):
        raise invalid(kind, name, "metadata.name: must be a lowercase RFC 1123 subdomain")
    for value in obj.labels.values():
        if not isinstance(value, str) or not _LABEL_VALUE.fullmatch(value):
            raise invalid(kind, name, f"metadata.labels: Invalid value: {value!r}")
    if not all(isinstance(value, str) for value in obj.annotations.values()):
        raise invalid(kind, name, "metadata.annotations: values must be strings")


def _check_spec(obj: Object) -> None:
    kind, name = KINDS[obj["kind"]], obj.name
    if not isinstance(replicas := dig(obj, "spec.replicas", 0), int) or replicas < 0:
        raise invalid(kind, name, "spec.replicas: must be greater than or equal to 0")
    if "template" in _SPECS.get(kind.name, {}):
        selector = dig(obj, "spec.selector", {} if kind.name == "Job" else None)
        if not selects(selector, dig(obj, "spec.template.metadata.labels", {})):
            raise invalid(kind, name, "spec.selector: does not match the template's labels")
        _check_containers(obj, dig(obj, "spec.template"), "spec.template.spec.containers")
    if kind.name == "PodDisruptionBudget":
        limits = [dig(obj, f"spec.{key}") for key in ("minAvailable", "maxUnavailable")]
        if None not in limits or not all(re.fullmatch(r"None|\d+%?", str(e)) for e in limits):
            raise invalid(kind, name, "spec: takes one limit, as a number or a percentage")
    if kind.name == "Pod":
        _check_containers(obj, obj, "spec.containers")


def _check_containers(obj: Object, pod: Json, field: str) -> None:
    if not dig(pod, "spec.containers"):
        raise invalid(KINDS[obj["kind"]], obj.name, f"{field}: Required value")
    try:
        needs_of(pod)
    except ValueError:
        raise invalid(KINDS[obj["kind"]], obj.name, f"{field}: unreadable quantity") from None
