"""The ways to a handle."""

from nodepools._api.cluster import Cluster
from nodepools._api.pool import NodePool
from nodepools._engine.call import READ_TIMEOUT, CallOptions, Cancel, Timeout, read
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.connector import Access, Connector
from nodepools._engine.identity import Identity
from nodepools._engine.refs import ClusterRef, PoolRef
from nodepools._model.access import Kubeconfig
from nodepools._model.display import Listing
from nodepools._model.errors import InvalidInputError
from nodepools.provider import Provider, ResourceId
from nodepools.provider.registry import resolve


def open_pool(
    id: str,
    *,
    credentials: object = None,
    endpoint: str | None = None,
    kubeconfig: Kubeconfig | None = None,
    context: str | None = None,
) -> NodePool:
    """Return a handle on a pool, without any request.

    Args:
        id: Such as `eks://ACCOUNT/REGION/CLUSTER/POOL`, or the cloud's own spelling.
        credentials: The cloud SDK's own object. The default is that SDK's usual chain.
        endpoint: A base URL that receives all calls to the cloud.
        kubeconfig: A way to the cluster, in place of the one that the cloud hands out.
        context: Which of the kubeconfig's contexts, if not the current one.
    """
    return pool_at(id, Access(credentials, endpoint, kubeconfig, context))


def open_cluster(
    id: str,
    *,
    credentials: object = None,
    endpoint: str | None = None,
    kubeconfig: Kubeconfig | None = None,
    context: str | None = None,
) -> Cluster:
    """Return a handle on a cluster, without any request. The arguments are as for `open_pool`."""
    return cluster_at(id, Access(credentials, endpoint, kubeconfig, context))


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
    `ack://REGION`.
    """
    provider, resource = resolve(scope)
    ids = provider.ids
    if not ids.shortest_scope <= len(resource.parts) < len(ids.cluster):
        form = "/".join(segment.name for segment in ids.cluster[: ids.shortest_scope])
        raise InvalidInputError(f"To list clusters, write {ids.scheme}://{form}, not {scope!r}.")
    connector = Connector(provider, Access(credentials, endpoint))
    ctx = CallOptions(timeout, cancel).context(connector.access.runtime, writes=False)
    region = ClusterScope(ctx, ClusterRef(resource, connector))
    found = read(ctx, region.ask(lambda driver: driver.list_clusters(driver.client, resource)))
    refs = (ClusterRef(ids.cluster_address(parts), connector) for parts in sorted(found))
    return Listing(map(connector.cluster_class, refs), Cluster)


def pool_at(id: str, access: Access) -> NodePool:
    provider, resource = resolve(id)
    if resource.pool is None:
        what = "is a cluster's id" if _names_cluster(provider, resource) else "is incomplete"
        raise InvalidInputError(f"{id!r} {what}. A pool's is {provider.ids.template(pool=True)}.")
    cluster = _cluster(provider, resource.cluster, access)
    return cluster.pool_class(PoolRef(resource, cluster._home, Identity(resource.uid)))


def cluster_at(id: str, access: Access) -> Cluster:
    provider, resource = resolve(id)
    if not _names_cluster(provider, resource):
        what = "is a pool's id" if resource.pool else "is incomplete"
        form = provider.ids.template(pool=False)
        raise InvalidInputError(f"{id!r} {what}. A cluster's is {form}.")
    return _cluster(provider, resource, access)


def _names_cluster(provider: Provider, resource: ResourceId) -> bool:
    return resource.pool is None and len(resource.parts) == len(provider.ids.cluster)


def _cluster(provider: Provider, resource: ResourceId, access: Access) -> Cluster:
    connector = Connector(provider, access)
    cloud: type[Cluster] = connector.cluster_class
    return cloud(ClusterRef(resource, connector, Identity(resource.uid)))
