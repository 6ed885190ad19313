"""Kubernetes objects, as the JSON that the API serves."""

import json
import time
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

from nodepools.testing._kubernetes.extras import testing_extra

Json: TypeAlias = dict[str, Any]
Key: TypeAlias = tuple[str, str, str]
"""Kind, namespace and name."""

J = TypeVar("J", bound=Json)


class ApiError(Exception):
    """The API server's refusal. `body` is its Status object."""

    def __init__(self, status: int, body: Json) -> None:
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


def merged(base: J, patch: Mapping[str, Any]) -> J:
    """Apply a JSON merge patch (RFC 7386) to a copy."""
    with testing_extra():
        from json_merge_patch import merge  # type: ignore[import-untyped]

    return type(base)(merge(json.loads(json.dumps(base)), patch))


class Object(dict[str, Any]):
    """A whole object. One that is stored is never changed in place."""

    def __or__(self, fields: Json) -> "Object":  # type: ignore[override]
        return Object({**self, **fields})

    @property
    def name(self) -> str:
        return str(self["metadata"].get("name", ""))

    @property
    def namespace(self) -> str:
        return str(self["metadata"].get("namespace", ""))

    @property
    def key(self) -> Key:
        return self["kind"], self.namespace, self.name

    @property
    def uid(self) -> str:
        return str(self["metadata"]["uid"])

    @property
    def version(self) -> int:
        return int(self["metadata"]["resourceVersion"])

    @property
    def labels(self) -> Mapping[str, str]:
        return self["metadata"].get("labels") or {}

    @property
    def annotations(self) -> Mapping[str, str]:
        return self["metadata"].get("annotations") or {}

    @property
    def finalizers(self) -> list[str]:
        return self["metadata"].get("finalizers") or []

    @property
    def owners(self) -> list[Json]:
        return self["metadata"].get("ownerReferences") or []

    @property
    def controller(self) -> Json | None:
        return next((owner for owner in self.owners if owner.get("controller")), None)

    @property
    def node(self) -> str:
        return str(self["spec"].get("nodeName", ""))

    @property
    def is_terminating(self) -> bool:
        return "deletionTimestamp" in self["metadata"]

    @property
    def is_ready(self) -> bool:
        return self.condition("Ready").get("status") == "True"

    @property
    def is_serving(self) -> bool:
        return self.is_ready and not self.is_terminating

    @property
    def is_finished(self) -> bool:
        return dig(self, "status.phase") in ("Succeeded", "Failed")

    @property
    def is_active(self) -> bool:
        return not self.is_finished and not self.is_terminating

    def condition(self, name: str) -> Json:
        return next((c for c in dig(self, "status.conditions", ()) if c["type"] == name), {})

    def conditions_with(self, now: float, name: str, status: str, **rest: str) -> list[Json]:
        """Return its conditions with one of them set."""
        before, conditions = self.condition(name), dig(self, "status.conditions", [])
        since = before.get("lastTransitionTime") if before.get("status") == status else None
        after = dict(type=name, status=status, lastTransitionTime=since or timestamp(now), **rest)
        if not before:
            return [*conditions, after]
        return [after if each is before else each for each in conditions]


def timestamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
