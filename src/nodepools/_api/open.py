"""The ways to a handle."""

from nodepools._api.cluster import Cluster
from nodepools._api.pool import NodePool
from nodepools._calls import READ_TIMEOUT, Timeout, read
from nodepools._engine.connector import Access, Connector
from nodepools._model.access import Kubeconfig
from nodepools._model.display import Listing
from nodepools._model.errors import InvalidInputError
from nodepools._runtime import Context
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
) -> list[Cluster]:
    """Return a handle on each cluster whose id begins with `scope`.

    That is `eks://ACCOUNT/REGION`, `gke://PROJECT[/LOCATION]`, `aks://SUBSCRIPTION[/GROUP]` or
    `ack://REGION`.
    """
    provider, address = resolve(scope)
    ids = provider.ids
    if not ids.shortest_scope <= len(address.parts) < len(ids.cluster):
        form = "/".join(segment.name for segment in ids.cluster[: ids.shortest_scope])
        raise InvalidInputError(f"To list clusters, write {ids.scheme}://{form}, not {scope!r}.")
    connector = Connector(provider, Access(credentials, endpoint))
    cloud: type[Cluster] = connector.cluster_class

    async def find(ctx: Context) -> list[Cluster]:
        title = cloud.driver.capabilities.title
        api = await ctx.fetch(title, lambda: connector.connect(address, ctx.deadline))
        ctx.cleanup.callback(api.close)
        found = await ctx.fetch(title, lambda: cloud.driver.list_clusters(api, address))
        return [cloud(ids.cluster_address(parts), connector) for parts in sorted(found)]

    return Listing(read(connector.access.runtime, timeout, find))


def pool_at(id: str, access: Access) -> NodePool:
    provider, address = resolve(id)
    if address.pool is None:
        what = "is a cluster's id" if _names_cluster(provider, address) else "is incomplete"
        raise InvalidInputError(f"{id!r} {what}. A pool's is {provider.ids.template(pool=True)}.")
    cluster = _cluster(provider, address.cluster, access)
    return cluster.pool_class(cluster, address)


def cluster_at(id: str, access: Access) -> Cluster:
    provider, address = resolve(id)
    if not _names_cluster(provider, address):
        what = "is a pool's id" if address.pool else "is incomplete"
        form = provider.ids.template(pool=False)
        raise InvalidInputError(f"{id!r} {what}. A cluster's is {form}.")
    return _cluster(provider, address, access)


def _names_cluster(provider: Provider, address: ResourceId) -> bool:
    return address.pool is None and len(address.parts) == len(provider.ids.cluster)


def _cluster(provider: Provider, address: ResourceId, access: Access) -> Cluster:
    connector = Connector(provider, access)
    cloud: type[Cluster] = connector.cluster_class
    return cloud(address, connector)
