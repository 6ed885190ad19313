"""The shapes of Kubernetes' replies, as far as we read them."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from nodepools._kube.quantities import moment, thousandths
from nodepools._kube.replies import Object, unusable
from nodepools._model.shapes import Check, Misfit, compiled

T = TypeVar("T")

_PATH = re.compile(
    r"/api(?:/v1|s/(?P<group>[^/]+)/[^/]+)(?:/namespaces/[^/]+(?=/))?"
    r"(?:/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<part>.+))?)?)?"
)


def _read_by(read: Callable[[Any], object], name: str) -> Check:
    def check(value: object) -> None:
        try:
            read(value)
        except (TypeError, ValueError, ArithmeticError):
            raise Misfit(f"is not {name}") from None

    return check


def _share(value: object) -> None:
    if type(value) is not int and not (isinstance(value, str) and re.fullmatch(r"\+?\d+%", value)):
        raise Misfit("is not a count or a percentage")


def _texts(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), str)


def _counts(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), int)


_TIME = _read_by(lambda text: moment(text + ""), "a time")
_AMOUNTS = {"*": _read_by(lambda amount: thousandths(str(amount)), "a quantity")}
_LABELS = {"*": str}
_METADATA = {
    **_texts("name! namespace uid resourceVersion"),
    **_counts("generation deletionGracePeriodSeconds"),
    **dict.fromkeys(("creationTimestamp", "deletionTimestamp"), _TIME),
    **dict.fromkeys(("labels", "annotations"), _LABELS),
    "finalizers": [str],
    "ownerReferences": [_texts("apiVersion! kind! name! uid!")],
}
_CONDITIONS = [_texts("type! status! reason message") | {"lastTransitionTime": _TIME}]
_TERM = [_texts("key! operator!") | {"values": [str]}]
_SELECTOR = {"matchLabels": _LABELS, "matchExpressions": _TERM}
_NODE_SELECTOR = {"nodeSelectorTerms": [{"matchExpressions": _TERM, "matchFields": _TERM}]}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_POD_TERM = {"topologyKey!": str, "labelSelector": _SELECTOR}
_PROBE = _counts("initialDelaySeconds periodSeconds failureThreshold")
_CONTAINER = {
    "name": str,
    "resources": {"requests": _AMOUNTS, "limits": _AMOUNTS},
    "volumeMounts": [_texts("name! mountPath!")],
    **dict.fromkeys(("startupProbe", "readinessProbe"), _PROBE),
}
_POD_SPEC = {
    **_texts("nodeName priorityClassName"),
    "priority": int,
    "containers!": [_CONTAINER],
    "initContainers": [_CONTAINER],
    "nodeSelector": _LABELS,
    "tolerations": [_texts("key operator value effect")],
    "topologySpreadConstraints": [_POD_TERM | _counts("maxSkew! minDomains")],
    "affinity": {
        "nodeAffinity": {_REQUIRED: _NODE_SELECTOR},
        **{kind: {_REQUIRED: [_POD_TERM]} for kind in ("podAffinity", "podAntiAffinity")},
    },
    "volumes": [
        {"name!": str, "hostPath": _texts("path"), "persistentVolumeClaim": _texts("claimName!")}
    ],
}
_STATE = {"*": _texts("reason message") | {"startedAt": _TIME}}
_CONTAINER_STATUSES = [{"restartCount": int, "state": _STATE}]


def _kind(spec: Object, status: Object, *, namespaced: bool = True) -> Object:
    """A kind that Kubernetes itself stores, so that it has a UID and versions that count up."""
    metadata = {key: each for key, each in _METADATA.items() if key != "resourceVersion"}
    metadata |= {"resourceVersion!": _read_by(int, "a number"), "uid!": metadata.pop("uid")}
    metadata |= {"namespace!": metadata.pop("namespace")} if namespaced else {}
    needs_spec = "containers!" in spec or "template" in spec
    return {
        "metadata!": metadata,
        "spec!" if needs_spec else "spec": spec,
        "status": {"conditions": _CONDITIONS, **status},
    }


_WORKLOAD = _kind(
    {
        **_counts("replicas minReadySeconds"),
        "strategy": {"type": str, "rollingUpdate": {"maxUnavailable": _share, "maxSurge": _share}},
        "template": {"metadata": {"labels": _LABELS}, "spec": _POD_SPEC},
    },
    _counts("replicas updatedReplicas"),
)
_OBJECT = {"metadata!": _METADATA}
_WEBHOOKS = _OBJECT | {
    "webhooks": [{"name!": str, "clientConfig!": {"service": _texts("namespace! name!")}}]
}
_KINDS: dict[str, Object] = {
    "nodes": _kind(
        {"providerID": str, "unschedulable": bool, "taints": [_texts("key! value effect!")]},
        {"allocatable": _AMOUNTS, "nodeInfo": _texts("bootID")},
        namespaced=False,
    ),
    "pods": _kind(
        _POD_SPEC,
        {
            **_texts("phase reason message"),
            "startTime": _TIME,
            **dict.fromkeys(("containerStatuses", "initContainerStatuses"), _CONTAINER_STATUSES),
        },
    ),
    **dict.fromkeys(("deployments.apps", "replicasets.apps", "statefulsets.apps"), _WORKLOAD),
    "poddisruptionbudgets.policy": _kind(
        {"minAvailable": _share, "maxUnavailable": _share, "selector": _SELECTOR},
        {
            **_counts("disruptionsAllowed currentHealthy desiredHealthy expectedPods"),
            "disruptedPods": dict,
        },
    ),
    "persistentvolumes": _kind(
        {
            "persistentVolumeReclaimPolicy": str,
            "claimRef": _texts("namespace name uid"),
            "csi": _texts("driver volumeHandle"),
            "nodeAffinity": {"required": _NODE_SELECTOR},
        },
        {"phase": str},
        namespaced=False,
    ),
    "persistentvolumeclaims": _kind({"volumeName": str}, {}),
    "services": _kind({"type": str, "selector": _LABELS}, {}),
    "namespaces": _kind({"finalizers": [str]}, {}, namespaced=False),
    "jobs.batch": _kind(_counts("backoffLimit"), _counts("failed")),
    "volumeattachments.storage.k8s.io": _OBJECT
    | {"spec!": {"nodeName!": str, "source!": _texts("persistentVolumeName")}},
    "csinodes.storage.k8s.io": _OBJECT
    | {"spec!": {"drivers": [{"name!": str, "allocatable": _counts("count")}]}},
    "horizontalpodautoscalers.autoscaling": _OBJECT
    | {"spec!": {"scaleTargetRef!": _texts("kind! name!")}},
    "mutatingwebhookconfigurations.admissionregistration.k8s.io": _WEBHOOKS,
    "validatingwebhookconfigurations.admissionregistration.k8s.io": _WEBHOOKS,
    "apiservices.apiregistration.k8s.io": _OBJECT | {"status": {"conditions": _CONDITIONS}},
    "configmaps": _OBJECT | {"data": _LABELS},
    "events": _OBJECT
    | {"message": str, "lastTimestamp": _TIME, "eventTime": _TIME}
    | {"involvedObject!": _texts("name"), "source": _texts("host")},
    "selfsubjectaccessreviews.authorization.k8s.io": {"status!": {"allowed": bool}},
}
_VERSION = _texts("groupVersion!")
_RESOURCE = _texts("name! kind!") | {"namespaced!": bool, "verbs": [str], "shortNames": [str]}
_PAGE = {"metadata": _texts("continue resourceVersion") | _counts("remainingItemCount")}

_OBJECTS = {kind: compiled(shape) for kind, shape in _KINDS.items()}
_ANY_OBJECT = compiled(_OBJECT)
_SCALE = compiled({"spec!": _counts("replicas")})
_GROUPS = compiled({"groups!": [{"versions!": [_VERSION], "preferredVersion": _VERSION}]})
_RESOURCES = compiled({"resources": [_RESOURCE]})
_BOOKMARK = compiled({"object!": {"metadata!": {"resourceVersion!": _read_by(int, "a number")}}})
_STATUS = compiled({**_texts("message reason"), "details": {"causes": [_texts("reason message")]}})


def check_reply(method: str, path: str, reply: Object, *, metadata_only: bool = False) -> None:
    """Raise unless `reply` is what Kubernetes answers to this request. Drop its null fields."""
    request, parts = f"{method} {path}", _PATH.fullmatch(path)
    if path == "/apis":
        _check(request, _GROUPS, reply)
    elif not parts or method == "DELETE" or parts["part"] not in (None, "scale"):
        return
    elif parts["part"]:
        _check(request, _SCALE, reply)
    elif not parts["plural"]:
        if "resources" not in reply:
            raise unusable(request, "has the wrong shape: resources is missing")
        _check(request, _RESOURCES, reply)
    elif parts["name"] or parts["plural"] == "selfsubjectaccessreviews":
        _check(request, _kind_at(path), reply)
    elif method == "GET" and "items" in reply:
        item = _ANY_OBJECT if metadata_only else _kind_at(path)
        _check(request, compiled(_PAGE | {"items": [item]}), reply)
        reply.setdefault("items", [])


def check_event(path: str, event: Object) -> None:
    """Like `check_reply`, for an event that tells of an object."""
    if (change := event.get("type", "ERROR")) == "ERROR":
        return
    if change not in ("ADDED", "MODIFIED", "DELETED", "BOOKMARK"):
        raise unusable(f"a watch of {path}", "has an event of no known type")
    _check(f"a watch of {path}", _BOOKMARK if change == "BOOKMARK" else _event_at(path), event)


def as_status(body: Object) -> Object:
    """Return a refusal's body, or only its words if the rest is not a Status."""
    with suppress(Misfit):
        _STATUS(body)
        return body
    return {"message": str(body.get("message") or "")}


def parsed(path: str, parse: Callable[[Object], T], raw: Object) -> T:
    """Parse an object. A parser may trip over a field that no shape lists."""
    try:
        return parse(raw)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        name = raw.get("metadata", {}).get("name")
        raise unusable(
            f"a request for {path}", f"has the wrong shape: in {name}, {fault}"
        ) from error


def _kind_at(path: str) -> Check:
    parts = _PATH.fullmatch(path)
    kind = ".".join(filter(None, parts.group("plural", "group"))) if parts else ""
    return _OBJECTS.get(kind, _ANY_OBJECT)


@lru_cache(maxsize=32)
def _event_at(path: str) -> Check:
    return compiled({"object!": _kind_at(path)})


def _check(request: str, check: Check, reply: Object) -> None:
    try:
        check(reply)
    except Misfit as misfit:
        raise unusable(request, f"has the wrong shape: {misfit}") from None
