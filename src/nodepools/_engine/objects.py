"""Kubernetes objects of any kind: naming one, finding its collection, and deleting it."""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar
from urllib.parse import quote

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._kube import API_SERVER, ApiError, list_objects
from nodepools._kube.client import StorageNotReady, lacks_right
from nodepools._kube.listing import METADATA, read_pages
from nodepools._model.errors import AccessDeniedError, InvalidInputError, UnreachableError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed
from nodepools._model.wording import UNANSWERED
from nodepools._runtime import Expired, RetryableError, Wait
from nodepools.events import Changed
from nodepools.provider.documents import at

T = TypeVar("T")

Object: TypeAlias = dict[str, Any]

_PAUSES = (0.25, 0.75)
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_FORMS = {
    "api_version": (rf"(?:{_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_DNS_LABEL}", "apps/v1"),
    "kind": (r"[A-Za-z][-A-Za-z0-9]*", "Deployment"),
    "name": (r"(?!\.\.?$)[^/%\x00-\x1f]+", "web"),
    "namespace": (_DNS_LABEL, "default"),
}


class Reference(NamedTuple):
    """An object as the caller named it."""

    api_version: str
    kind: str
    name: str
    namespace: str

    @classmethod
    def checked(cls, api_version: object, kind: object, name: object, namespace: object) -> Self:
        given = (api_version, kind, name, "default" if namespace is None else namespace)
        for (what, (pattern, example)), text in zip(_FORMS.items(), given, strict=True):
            if not (isinstance(text, str) and re.fullmatch(pattern, text.strip())):
                raise InvalidInputError(f"{what} is written like {example!r}, not {text!r}.")
        return cls(*(str(each or "").strip() for each in (api_version, kind, name, namespace)))


@dataclass(frozen=True)
class Collection:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def resource(self) -> str:
        """Its name in every version, such as `deployments.apps`."""
        return ".".join(filter(None, (self.plural, self.api_version.rpartition("/")[0])))

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        item = f"/{quote(name, safe='')}" if name else ""
        return f"{_root(self.api_version)}{scope}/{self.plural}{item}"


@dataclass(frozen=True)
class Item:
    """An object as it was just read."""

    collection: Collection
    body: Object

    def __getitem__(self, path: str) -> Any:
        return at(self.body, path)

    @property
    def uid(self) -> str:
        return str(self["metadata.uid"])

    @property
    def namespace(self) -> str:
        return self["metadata.namespace"] or ""

    @property
    def terminating(self) -> bool:
        return bool(self["metadata.deletionTimestamp"])

    @property
    def owners(self) -> list[Object]:
        return self["metadata.ownerReferences"] or []

    def __str__(self) -> str:
        parts = (self.collection.kind.lower(), self.namespace, self["metadata.name"])
        return "/".join(filter(None, parts))

    def why_it_remains(self) -> Finding:
        finalizers = [*(self["metadata.finalizers"] or ())]
        if self.collection.kind == "Namespace":
            finalizers += self["spec.finalizers"] or ()
        if not (self.terminating and finalizers):
            state = "is shutting down" if self.terminating else "has not been deleted yet"
            return Finding(FindingCode.OBJECT_REMAINS, f"{self} {state}.", (str(self),))
        return Finding(
            FindingCode.FINALIZER,
            f"{self} is held by the finalizer {listed(finalizers)}.",
            (str(self),),
            "See to the controller behind it. Stripping it would orphan what that cleans up.",
        )


async def collection_of(cluster: ClusterScope, reference: Reference) -> Collection:
    """Ask the server, so that a misspelled kind is an error and not an object that is "gone"."""
    version, kind = reference.api_version, reference.kind.lower()
    if not await serves(cluster, version):
        raise InvalidInputError(f"The cluster serves no API {version}.")
    resources = _resources(await get(cluster, _root(version)))
    for each in resources:
        if kind in (each["kind"].lower(), each["name"], *(each.get("shortNames") or ())):
            return Collection(version, each["kind"], each["name"], each["namespaced"])
    close = difflib.get_close_matches(reference.kind, [each["kind"] for each in resources], n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise InvalidInputError(f"The cluster's {version} has no kind {reference.kind}.{hint}")


async def serves(cluster: ClusterScope, api_version: str) -> bool:
    """Ask the index: for an API that it lacks, the server's 404 is as bare as a proxy's."""
    groups = (await get(cluster, "/apis")).get("groups", ())
    versions = {each["groupVersion"] for group in groups for each in group["versions"]}
    return api_version in {"v1", *versions}


async def api_versions(cluster: ClusterScope) -> list[str]:
    """Return every version of every API, each group's preferred one before its others."""
    versions = ["v1"]
    for group in (await get(cluster, "/apis")).get("groups", ()):
        listing = filter(None, (group.get("preferredVersion"), *group["versions"]))
        versions += (each["groupVersion"] for each in listing)
    return list(dict.fromkeys(versions))


async def collections_in(cluster: ClusterScope, version: str) -> list[Collection] | None:
    """Return those in which the garbage collector can delete, or None if the API does not say."""
    document = await _if_served(cluster, lambda: cluster.kube.request("GET", _root(version)))
    if document is None:
        return None
    return [
        Collection(version, each["kind"], each["name"], each["namespaced"])
        for each in _resources(document)
        if {"list", "delete"} <= {*each.get("verbs", ())} and each["kind"] != "Event"
    ]


async def metadata_in(
    cluster: ClusterScope, collection: Collection, namespace: str
) -> list[Item] | None:
    """Return a collection's items, or None if it is forbidden or broken."""
    path = collection.path(namespace)
    found = await _if_served(cluster, lambda: read_pages(cluster.kube, path, dict, {}, METADATA))
    return None if found is None else [Item(collection, body) for body in found.items]


async def _if_served(cluster: ClusterScope, request: Callable[[], T]) -> T | None:
    """Return None for what fails again and again, though the server answers other requests."""

    def attempt() -> T | Exception:
        try:
            return request()
        except (AccessDeniedError, ApiError, UnreachableError, StorageNotReady) as error:
            if isinstance(error, AccessDeniedError) and not lacks_right(error):
                raise
            return error

    for pause in (*_PAUSES, None):
        if not isinstance(answer := await cluster.ctx.fetch(API_SERVER, attempt), Exception):
            return answer
        if pause is None or not getattr(answer, "retryable", True):
            break
        if cluster.ctx.waits:
            await Wait(pause, f"{API_SERVER} to list a kind ({answer})")
        await get(cluster, "/apis")  # Waits out an outage of the whole server.
    return None


async def get(cluster: ClusterScope, path: str) -> Object:
    """Return nothing for the server's own 404."""

    def request() -> Object:
        try:
            return cluster.kube.request("GET", path)
        except ApiError as error:
            if error.status != 404 or error.body.get("reason") != "NotFound":
                raise
        return {}

    return await cluster.ctx.fetch(API_SERVER, request)


async def has_kind(cluster: ClusterScope, collection: Collection) -> bool:
    """Whether a kind that comes and goes with its definition is there."""
    if not await serves(cluster, collection.api_version):
        return False
    resources = _resources(await get(cluster, _root(collection.api_version)))
    return any(each["name"] == collection.plural for each in resources)


async def items(
    cluster: ClusterScope,
    collection: Collection,
    namespace: str = "",
    *,
    metadata_only: bool = False,
) -> list[Item]:
    path = collection.path(namespace)
    listing = list_objects(cluster.ctx, cluster.kube, path, metadata_only=metadata_only)
    return [Item(collection, body) for body in await listing]


async def delete(cluster: ClusterScope, item: Item, propagation: str = "Background") -> None:
    """Ask for this very object to go, and not a later one of its name."""
    path = item.collection.path(item.namespace, item["metadata.name"])
    options = {"propagationPolicy": propagation, "preconditions": {"uid": item.uid}}
    request = partial(cluster.kube.request, "DELETE", path, body=options)
    try:
        await write(cluster, item, "delete it", request)
    except ApiError as error:
        if error.status not in (404, 409):
            raise


async def write(
    cluster: ClusterScope, item: Item, description: str, request: Callable[[], object]
) -> None:
    """Repeat a request until it is answered, and report it however the task ends."""
    ctx, backoff = cluster.ctx, cluster.ctx.backoff(API_SERVER)
    unanswered = 0
    try:
        while True:
            ctx.deadline.check()
            unanswered += 1
            try:
                await ctx.request(API_SERVER, request)
                break
            except UnreachableError as silence:
                await backoff.after(silence)
            except Expired:
                raise
            except Exception as refusal:
                unanswered -= 1
                if not isinstance(refusal, RetryableError):
                    raise
                await backoff.after(refusal)
        unanswered = 0
        ctx.emit(Changed(str(item), description))
    finally:
        if unanswered:  # A refusal of the next attempt may be the effect of that one.
            ctx.emit(Changed(str(item), description + UNANSWERED))


async def unavailable_apis(cluster: ClusterScope) -> list[Finding]:
    services = Collection("apiregistration.k8s.io/v1", "APIService", "apiservices", False)
    try:
        listing = await items(cluster, services)
    except AccessDeniedError:
        return []
    return [
        Finding(
            FindingCode.API_UNAVAILABLE,
            f"The APIService {service['metadata.name']} is unavailable ({why.get('message')}), "
            "which can stall the garbage collector and the removal of namespaces.",
            (str(service),),
            "Bring its server back, or delete that APIService.",
        )
        for service in listing
        for why in _conditions(service["status.conditions"], "Available", "False")
    ]


def _conditions(conditions: Iterable[Object] | None, kind: str, status: str) -> list[Object]:
    return [each for each in conditions or () if (each["type"], each["status"]) == (kind, status)]


def _resources(document: Object) -> list[Object]:
    return [each for each in document.get("resources") or () if "/" not in each["name"]]


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
