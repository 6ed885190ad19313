"""The REST interface to the store."""

from typing import Any

from nodepools.testing._http import Request, Response
from nodepools.testing._kubernetes.embedded import refusals
from nodepools.testing._kubernetes.embedded.budgets import evict
from nodepools.testing._kubernetes.embedded.reading import Reader
from nodepools.testing._kubernetes.embedded.routing import (
    REVIEWS,
    Target,
    discover,
    lacks_definition,
    target_of,
)
from nodepools.testing._kubernetes.embedded.store import Store
from nodepools.testing._kubernetes.extras import testing_extra
from nodepools.testing._kubernetes.objects import Json, Object, dig, merged

_SUCCESS = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"}
_MERGE_PATCHES = ("application/merge-patch+json", "application/strategic-merge-patch+json")


class Api:
    def __init__(self, store: Store, reader: Reader) -> None:
        self._store = store
        self._reader = reader

    def answer(self, request: Request) -> Response:
        """Serve one request, or raise `ApiError`."""
        if lacks_definition(request.path, self._store.installed):
            raise refusals.no_such_group()
        if not (target := target_of(request)):
            return Response.json(discover(request.path, self._store.installed))
        if target.verb == "watch":
            return self._reader.watch(target, request)
        return Response.json(self._act(target, request), 201 if target.verb == "create" else 200)

    def _act(self, target: Target, request: Request) -> Json:
        match target.verb, bool(target.name), target.subresource:
            case "list", _, _:
                return self._reader.page(target, request)
            case "get", _, "" | "status" | "scale":
                return _view(self._get(target), target)
            case "create", _, _ if target.kind.name in REVIEWS:
                return _body(request) | {"status": REVIEWS[target.kind.name]}
            case "create", False, _:
                obj = _addressed(_body(request), target)
                return self._store.create(obj, dry_run=bool(request.param("dryRun")))
            case "create", _, "eviction":
                return self._evict(target, request)
            case "update" | "patch", True, "" | "status" | "scale":
                return self._write(target, request)
            case "delete", True, "":
                return self._delete(target, request)
        raise refusals.refusal(405, "the server does not allow this method on that resource")

    def _get(self, target: Target) -> Object:
        return self._store.get(target.kind.name, target.namespace, target.name)

    def _evict(self, target: Target, request: Request) -> Json:
        eviction = _body(request)
        if dig(eviction, "metadata.name") != target.name:
            raise refusals.refusal(400, "name in URL does not match name in Eviction object")
        options = _delete_options(eviction.get("deleteOptions") or {}, request)
        evict(self._store, target.namespace, target.name, options)
        return _SUCCESS | {"code": 201}

    def _write(self, target: Target, request: Request) -> Json:
        current = self._get(target)
        patching = target.verb == "patch"
        if patching and target.kind.custom and "strategic" in request.headers.get_content_type():
            raise refusals.refusal(415, "a custom resource takes no strategic merge patch")
        body = _patched(_view(current, target), request) if patching else _body(request)
        sent = _addressed(body, target)
        if sent.name != target.name:
            raise refusals.refusal(400, "the name of the object does not match the name on the URL")
        guards = {key: sent["metadata"].get(key) for key in ("uid", "resourceVersion")}
        if target.subresource == "scale":
            replicas = dig(sent, "spec.replicas", 0)
            obj = merged(current, {"metadata": guards, "spec": {"replicas": replicas}})
        elif target.subresource == "status":
            obj = merged(current, {"metadata": guards}) | {"status": sent.get("status", {})}
        else:
            obj = sent | {"status": current.get("status")}
        stored = self._store.update(merged(Object(), obj), dry_run="dryRun" in request.query)
        return _view(stored, target)

    def _delete(self, target: Target, request: Request) -> Json:
        options = _delete_options(_body(request), request)
        obj = self._store.delete(self._get(target), options)
        if target.kind.name == "Pod" or self._store.find(*obj.key):
            return obj
        details = {"name": target.name, "kind": target.kind.plural, "uid": obj["metadata"]["uid"]}
        return _SUCCESS | {"details": details}


def _json(request: Request) -> Any:
    if "json" not in request.headers.get("Content-Type", "json"):
        raise refusals.refusal(415, "the embedded API server reads only JSON")
    try:
        return request.json()
    except ValueError as error:
        raise refusals.refusal(400, f"the body is not JSON: {error}") from error


def _body(request: Request) -> Json:
    if not isinstance(body := _json(request), dict):
        raise refusals.refusal(400, "the body is not an object")
    return body


def _addressed(obj: Json, target: Target) -> Object:
    """Fill in what the path says about an object."""
    if target.namespace and dig(obj, "metadata.namespace") not in (None, "", target.namespace):
        raise refusals.refusal(400, "the object's namespace does not match the request's")
    kind = {"kind": target.kind.name, "apiVersion": target.kind.api_version}
    return Object(merged(obj, {**kind, "metadata": {"namespace": target.namespace or None}}))


def _view(obj: Object, target: Target) -> Json:
    if target.subresource != "scale":
        return obj
    identity = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
    return {
        "kind": "Scale",
        "apiVersion": "autoscaling/v1",
        "metadata": {key: obj["metadata"][key] for key in identity if key in obj["metadata"]},
        "spec": merged({}, {"replicas": obj["spec"].get("replicas") or None}),
        "status": {"replicas": dig(obj, "status.replicas", dig(obj, "status.nodes", 0))},
    }


def _patched(obj: Json, request: Request) -> Json:
    media_type = request.headers.get_content_type()
    if media_type in _MERGE_PATCHES:
        return merged(obj, _body(request))
    if media_type != "application/json-patch+json":
        raise refusals.refusal(415, f"the body of a patch cannot be {media_type}")
    with testing_extra():
        import jsonpatch  # type: ignore[import-untyped, unused-ignore]

    try:
        return dict(jsonpatch.apply_patch(obj, _json(request)))
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
        message = "the server rejected our request due to an error in our request"
        raise refusals.refusal(422, message) from error


def _delete_options(given: Json, request: Request) -> Json:
    query: Json = {key: request.param(key) or None for key in ("dryRun", "propagationPolicy")}
    if grace := request.param("gracePeriodSeconds"):
        query["gracePeriodSeconds"] = int(grace)
    return merged(query, given)
