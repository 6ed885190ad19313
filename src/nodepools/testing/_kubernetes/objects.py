"""Reading Kubernetes objects, which are plain JSON and are never changed in place."""

import json
import time
from collections.abc import Mapping
from typing import Any, TypeAlias

from nodepools.testing._kubernetes.extras import testing_extra

Object: TypeAlias = dict[str, Any]


class ApiError(Exception):
    """The API server's refusal. `body` is its Status object."""

    def __init__(self, status: int, body: Object) -> None:
        super().__init__(status, body)
        self.status = status
        self.body = body

    def __str__(self) -> str:
        return f"{self.status}: {self.body.get('message', self.body)}"


def dig(obj: Any, path: str, default: Any = None) -> Any:
    """Follow a dotted path, such as `spec.nodeName`."""
    for key in path.split("."):
        if not isinstance(obj, dict) or (obj := obj.get(key)) is None:
            return default
    return obj


def merged(base: Any, patch: Any) -> Any:
    """Apply a JSON merge patch (RFC 7386) to a copy."""
    with testing_extra():
        from json_merge_patch import merge  # type: ignore[import-untyped]

    return merge(json.loads(json.dumps(base)), patch)


def name_of(obj: Object) -> str:
    return str(obj["metadata"].get("name", ""))


def namespace_of(obj: Object) -> str:
    return str(obj["metadata"].get("namespace", ""))


def uid_of(obj: Object) -> str:
    return str(obj["metadata"]["uid"])


def version_of(obj: Object) -> int:
    return int(obj["metadata"]["resourceVersion"])


def labels_of(obj: Object) -> Mapping[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Object) -> Mapping[str, str]:
    return obj["metadata"].get("annotations") or {}


def finalizers_of(obj: Object) -> list[str]:
    return obj["metadata"].get("finalizers") or []


def owners_of(obj: Object) -> list[Object]:
    return obj["metadata"].get("ownerReferences") or []


def controller_of(obj: Object) -> Object | None:
    return next((owner for owner in owners_of(obj) if owner.get("controller")), None)


def node_of(pod: Object) -> str:
    return str(pod["spec"].get("nodeName", ""))


def condition_of(obj: Object, name: str) -> Object:
    return next((each for each in dig(obj, "status.conditions", ()) if each["type"] == name), {})


def conditions_with(obj: Object, now: float, name: str, status: str, **rest: str) -> list[Object]:
    """Return the object's conditions with one of them set."""
    before = condition_of(obj, name)
    since = before.get("lastTransitionTime") if before.get("status") == status else None
    after = {"type": name, "status": status, "lastTransitionTime": since or timestamp(now), **rest}
    conditions = dig(obj, "status.conditions", [])
    if not before:
        return [*conditions, after]
    return [after if each is before else each for each in conditions]


def is_terminating(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def is_ready(obj: Object) -> bool:
    return condition_of(obj, "Ready").get("status") == "True"


def is_serving(pod: Object) -> bool:
    return is_ready(pod) and not is_terminating(pod)


def is_finished(pod: Object) -> bool:
    return dig(pod, "status.phase") in ("Succeeded", "Failed")


def is_active(pod: Object) -> bool:
    return not is_finished(pod) and not is_terminating(pod)


def timestamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
