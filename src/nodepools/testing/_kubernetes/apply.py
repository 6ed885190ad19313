"""Creates the objects of manifests on either back end: all of them, or none."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.parse import quote

from nodepools._model.errors import InvalidInputError
from nodepools.testing._kubernetes.backend import Backend, unless
from nodepools.testing._kubernetes.kinds import KINDS, Kind, manifest
from nodepools.testing._kubernetes.manifest_files import read_manifests
from nodepools.testing._kubernetes.objects import ApiError, Object

# Other objects cannot even be checked until these exist.
_FIRST = ("Namespace", "CustomResourceDefinition", "PriorityClass", "RuntimeClass")
# No container runs here, so these would have the API server wait for an answer from nobody.
_NEVER = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "APIService")
_KNOWN = {(kind.api_version, kind.name) for kind in KINDS.values()}


def apply(cluster: Backend, path: Path) -> list[str]:
    """Return the kinds that were left out."""
    given = read_manifests(path)
    namespaces = {obj.namespace: file for file, obj in given if obj.namespace}
    given += [(file, manifest("Namespace", name)) for name, file in namespaces.items()]
    checked, left_out = [], set()
    with ExitStack() as undo:
        for file, obj in sorted(given, key=lambda each: each[1]["kind"] not in _FIRST):
            try:
                if not (kind := _kind_of(cluster, obj)):
                    left_out.add("{kind} ({apiVersion})".format_map(obj))
                    continue
                namespace = (obj.namespace or "default") if kind.namespaced else ""
                obj["metadata"]["namespace"] = namespace
                if kind.name not in _FIRST:
                    _put(cluster, kind, obj, "?dryRun=All")
                    checked.append((kind, obj))
                elif _put(cluster, kind, obj):
                    undo.callback(_remove, cluster, kind.path(name=obj.name))
                    if kind.name == "CustomResourceDefinition":
                        cluster.timeline.wait_for(partial(_is_served, cluster, obj), obj.name)
            # The embedded API server has no schemas, and trips over a field of the wrong type.
            except (ApiError, AttributeError, LookupError, TypeError) as error:
                raise InvalidInputError(f"{file}: {obj['kind']} {obj.name}: {error}") from None
        undo.pop_all()
    for budgets in (False, True):  # They come last, so that their first status counts every pod.
        batch = [each for each in checked if (each[0].name == "PodDisruptionBudget") == budgets]
        for kind, obj in batch:
            cluster.count_by_owner(obj)
            _put(cluster, kind, obj)
        cluster.settle([obj for _, obj in batch if (obj["apiVersion"], obj["kind"]) in _KNOWN])
    return sorted(left_out)


def _kind_of(cluster: Backend, obj: Object) -> Kind | None:
    """Return None for what is to be left out."""
    name, version = obj["kind"], obj["apiVersion"]
    if name in _NEVER:
        return None
    if (kind := _discovered(cluster, name, version)) or cluster.lacks(Kind(name, "", version)):
        return kind
    raise LookupError(f"{version} has no such kind. Is it misspelt, too old, or without its CRD?")


def _discovered(cluster: Backend, name: str, version: str) -> Kind | None:
    with unless(404):
        served = cluster.request("GET", quote(Kind(name, "", version).root))
        for each in served.get("resources", ()):
            if each["kind"] == name and "/" not in each["name"]:
                return Kind(name, each["name"], version, each["namespaced"])
    return None


def _put(cluster: Backend, kind: Kind, obj: Object, query: str = "") -> bool:
    """Create an object and return True, or else update the one that exists."""
    with unless(409):
        cluster.request("POST", kind.path(obj.namespace) + query, obj)
        return True
    cluster.request("PATCH", kind.path(obj.namespace, obj.name) + query, obj)
    return False


def _is_served(cluster: Backend, definition: Object) -> bool:
    spec = definition["spec"]
    versions = (f"{spec['group']}/{each['name']}" for each in spec["versions"] if each["served"])
    return all(_discovered(cluster, spec["names"]["kind"], each) for each in versions)


def _remove(cluster: Backend, path: str) -> None:
    def is_gone() -> bool:
        with unless(404):
            return not cluster.request("GET", path)
        return True

    cluster.request("DELETE", path)
    cluster.timeline.wait_for(is_gone, f"{path} to go")
