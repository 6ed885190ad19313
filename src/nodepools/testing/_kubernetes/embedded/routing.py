"""What a request's method and path ask for, and the discovery documents that list the paths."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import unquote

from nodepools.testing._http import Request
from nodepools.testing._kubernetes.embedded.refusals import no_such_path
from nodepools.testing._kubernetes.kinds import KINDS, Kind
from nodepools.testing._kubernetes.objects import Json

_EVERYTHING = [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}]
REVIEWS: dict[str, Json] = {
    "SelfSubjectAccessReview": {"allowed": True},
    "SelfSubjectRulesReview": {"resourceRules": _EVERYTHING, "incomplete": False},
}
"""The answer to each: every user is a cluster admin."""

_AUTHORIZATION = "authorization.k8s.io/v1"
_REVIEWS = [Kind(name, f"{name.lower()}s", _AUTHORIZATION, False, ()) for name in REVIEWS]
_SERVED = {(kind.root, kind.plural): kind for kind in (*KINDS.values(), *_REVIEWS)}
_CUSTOM = [kind for kind in KINDS.values() if kind.custom]
_WRITES = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_PATH = re.compile(
    r"(?P<root>/api/v1|/apis/[^/]+/[^/]+)(?:/namespaces/(?P<namespace>[^/]+)(?=/(?!status$).))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+))?)?/?"
)
_VERBS = ["create", "delete", "get", "list", "patch", "update", "watch"]


@dataclass(frozen=True)
class Target:
    verb: str
    kind: Kind
    namespace: str
    name: str
    subresource: str


def target_of(request: Request) -> Target | None:
    """Return None for a path that names no objects."""
    if not (match := _PATH.fullmatch(request.path)):
        return None
    root, namespace, plural, name, subresource = map(unquote, match.groups(""))
    kind = _SERVED.get((root, plural))
    if not kind or subresource not in ("", *kind.subresources):
        return None
    if (namespace and not kind.namespaced) or (name and kind.namespaced and not namespace):
        return None
    watching = request.param("watch").lower() in ("true", "1")
    verb = _WRITES.get(request.method, "get" if name else "watch" if watching else "list")
    return Target(verb, kind, namespace, name, subresource)


def lacks_definition(path: str, installed: Collection[str]) -> bool:
    """Tell whether a path lies in the group of a custom kind whose CRD is not installed."""
    absent = (kind for kind in _CUSTOM if kind.name not in installed)
    return any(f"{path}/".startswith(f"/apis/{kind.group}/") for kind in absent)


def discover(path: str, installed: Collection[str]) -> Json:
    served = [kind for kind in _SERVED.values() if not kind.custom or kind.name in installed]
    path = path.rstrip("/")
    if path == "/version":
        return {"major": "1", "minor": "34", "gitVersion": "v1.34.0-embedded"}
    if path == "/api":
        return {"kind": "APIVersions", "versions": ["v1"]}
    if path == "/apis":
        versions = dict.fromkeys(kind.api_version for kind in served if kind.group)
        return {"kind": "APIGroupList", "apiVersion": "v1", "groups": list(map(_group, versions))}
    if found := next((kind for kind in served if path == f"/apis/{kind.group}"), None):
        return {"kind": "APIGroup", "apiVersion": "v1", **_group(found.api_version)}
    if not (kinds := [kind for kind in served if kind.root == path]):
        raise no_such_path()
    return {
        "kind": "APIResourceList",
        "apiVersion": "v1",
        "groupVersion": kinds[0].api_version,
        "resources": [resource for kind in kinds for resource in _resources(kind)],
    }


def _group(api_version: str) -> Json:
    name, _, version = api_version.partition("/")
    only = {"groupVersion": api_version, "version": version}
    return {"name": name, "versions": [only], "preferredVersion": only}


def _resources(kind: Kind) -> list[Json]:
    common = {"singularName": "", "namespaced": kind.namespaced, "kind": kind.name}
    parts: dict[str, Json] = {
        "status": {"verbs": ["get", "patch", "update"]},
        "eviction": {"kind": "Eviction", "group": "policy", "version": "v1", "verbs": ["create"]},
    }
    parts["scale"] = parts["status"] | {"kind": "Scale", "group": "autoscaling", "version": "v1"}
    whole = {
        "name": kind.plural,
        "singularName": kind.name.lower(),
        "shortNames": list(kind.short_names),
        "verbs": ["create"] if kind.name in REVIEWS else _VERBS,
    }
    subresources = ({"name": f"{kind.plural}/{part}"} | parts[part] for part in kind.subresources)
    return [common | resource for resource in (whole, *subresources)]
