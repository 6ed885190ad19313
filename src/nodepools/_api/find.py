"""Handles on what accounts, projects and subscriptions hold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nodepools._api.cluster import Cluster
from nodepools._api.pool import NodePool, handle_on
from nodepools._engine.accounts import Account
from nodepools._engine.call import READ_TIMEOUT, CallOptions, Cancel, Timeout, read
from nodepools._engine.connector import Access, Connector
from nodepools._engine.refs import ClusterRef
from nodepools._engine.unmanaged import checked_kinds
from nodepools._model.access import checked_endpoint
from nodepools._model.display import Listing
from nodepools._model.errors import InvalidInputError, NodePoolError, PartialFailureError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import MANAGED
from nodepools._model.values import counted, listed
from nodepools._verbs.find_pools import Match, Query, Search
from nodepools.provider import Provider, ResourceId
from nodepools.provider.registry import providers, resolve


def clusters(
    scope: str,
    *,
    credentials: object = None,
    endpoint: str | None = None,
    timeout: Timeout = READ_TIMEOUT,
    cancel: Cancel = None,
) -> Listing[Cluster]:
    """Return a handle on each cluster whose id begins with `scope`.

    That is `eks://ACCOUNT/REGION`, `gke://PROJECT[/LOCATION]`, `aks://SUBSCRIPTION[/GROUP]` or
    `ack://REGION`. If the cloud lists only some, `PartialFailureError` has those as `found`.
    """
    provider, resource = resolve(scope)
    ids = provider.ids
    if not ids.shortest_scope <= len(resource.parts) < len(ids.cluster):
        raise InvalidInputError(f"To list clusters, write {_widest(provider)}, not {scope!r}.")
    connector = Connector(provider, Access(credentials, endpoint))
    ctx = CallOptions(timeout, cancel).context(connector.access.runtime, writes=False)
    found, gap = read(ctx, Account(ctx, resource, connector).clusters(resource))
    handles = Listing((connector.cluster_class(ClusterRef(id, connector)) for id in found), Cluster)
    refuse_partial(handles, "cluster", {str(resource): gap} if gap else {})
    return handles


def find_pools(
    scopes: str | Iterable[str],
    *,
    tags: Mapping[str, str] | None = None,
    name: str | None = None,
    kind: str = MANAGED,
    credentials: object = None,
    endpoint: str | Mapping[str, str] | None = None,
    timeout: Timeout = READ_TIMEOUT,
    cancel: Cancel = None,
) -> Listing[NodePool]:
    """Search several clouds in parallel, and return the pools that match, by cluster and name.

    Args:
        scopes: What `clusters` takes, or clusters' ids. They may overlap.
        tags: A pool must have all of these. It inherits its cluster's, unless it sets the same
            key. On GKE they are resource labels.
        name: A glob for the pool's whole name, such as `dev-*`. It may leave out a kind.
        kind: As in `Cluster.pools`. Finding Karpenter's pools needs each cluster's API server.
        credentials: A mapping from a cloud or the beginning of an id, such as `"gke"` or
            `"eks://123456789012"`, to its SDK's own object. The longest matching key is used, or
            else the SDK's default chain. For a single cloud, you can pass just the object.
        endpoint: A base URL, or a mapping to some, with keys as in `credentials`.

    Raises:
        PartialFailureError: A scope or a cluster failed, answered in part, or ran out of time.
            `found` has the pools that were found, and `failures` each reason.
    """
    options = CallOptions(timeout, cancel)
    matches, failures = search(scopes, tags, name, kind, credentials, endpoint, options)
    pools = handles_of(matches)
    refuse_partial(pools, "pool", failures)
    return pools


def search(
    scopes: str | Iterable[str],
    tags: Mapping[str, str] | None,
    name: str | None,
    kind: str,
    credentials: object,
    endpoint: str | Mapping[str, str] | None,
    options: CallOptions,
) -> tuple[list[Match], Mapping[str, NodePoolError]]:
    known = dict.fromkeys(each for provider in providers() for each in provider.ids.kinds)
    kinds = checked_kinds(kind, known)
    query = Query({} if tags is None else tags, "*" if name is None else name, kinds)
    given = [scopes] if isinstance(scopes, str) or not isinstance(scopes, Iterable) else scopes
    if not (places := dict(map(_checked_scope, given))):
        raise InvalidInputError("There is no scope to search. Give one such as gke://PROJECT.")
    clouds = sorted({id.scheme for id in places})
    if len(clouds) > 1 and not isinstance(credentials, Mapping | None):
        raise InvalidInputError(f"credentials must be a mapping, with keys for {listed(clouds)}.")
    for url in endpoint.values() if isinstance(endpoint, Mapping) else ():
        checked_endpoint(url)
    credentials_of, endpoint_of = _by_id("credentials", credentials), _by_id("endpoint", endpoint)
    usual = Access(endpoint=None if isinstance(endpoint, Mapping) else endpoint)

    def access(id: ResourceId) -> Access:
        return replace(usual, credentials=credentials_of(id), endpoint=endpoint_of(id))

    ctx = options.context(usual.runtime, writes=False)
    running = Search(ctx, query, access)
    return running.run(places), running.failures


def handles_of(matches: Iterable[Match]) -> Listing[NodePool]:
    return Listing((handle_on(match.pool) for match in matches), NodePool)


def refuse_partial(found: Sequence[Any], noun: str, failures: Mapping[str, NodePoolError]) -> None:
    """A short list must never pass for a whole one."""
    if not failures:
        return
    failures = dict(sorted(failures.items()))
    findings = [
        Finding(FindingCode.NOT_SEARCHED, f"{id}: " + why.message, (id,), blocking=True)
        for id, why in failures.items()
    ]
    error = PartialFailureError(
        f"Found {counted(len(found), noun)}, but there may be more in {listed(failures, 3)}.",
        findings=findings,
        retryable=all(why.retryable for why in failures.values()),
    )
    error.found, error.failures = found, failures
    raise error


def _checked_scope(text: object) -> tuple[ResourceId, Provider]:
    provider, scope = resolve(text)
    if scope.pool or len(scope.parts) < provider.ids.shortest_scope:
        raise InvalidInputError(
            f"{text!r} is not a scope. Write {_widest(provider)}, or more of a cluster's id."
        )
    provider.load()
    return scope.cluster, provider


def _widest(provider: Provider) -> str:
    ids = provider.ids
    return ids.with_placeholders(ResourceId(ids.scheme, ("",) * ids.shortest_scope))


def _by_id(what: str, given: object) -> Callable[[ResourceId], Any]:
    """Return a way to look up the value of the longest key with which an id begins."""
    if not isinstance(given, Mapping):
        return lambda id: given
    clouds = sorted(provider.ids.scheme for provider in providers())
    values = {}
    for key, value in given.items():
        cloud = str(key).strip().lower().removesuffix("://")
        if cloud not in clouds and "/" not in str(key):
            raise InvalidInputError(
                f"The keys of {what} are {listed(clouds)}, or the beginning of an id, not {key!r}."
            )
        prefix = ResourceId(cloud, ()) if cloud in clouds else resolve(key)[1]
        if prefix.pool:
            raise InvalidInputError(f"{what} cannot differ within a cluster, as for {prefix}.")
        values[prefix] = value

    def look_up(id: ResourceId) -> Any:
        keys = (replace(id, parts=id.parts[:length]) for length in range(len(id.parts), -1, -1))
        return next((values[key] for key in keys if key in values), None)

    return look_up
