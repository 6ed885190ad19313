"""The ways to a handle."""

from types import EllipsisType

from nodepools._api.cluster import Cluster
from nodepools._api.pool import NodePool, handle_on
from nodepools._engine.accounts import Account
from nodepools._engine.call import READ_TIMEOUT, CallOptions, Cancel, Timeout, read
from nodepools._engine.connector import Access, Connector
from nodepools._engine.identity import Identity
from nodepools._engine.refs import ClusterRef, PoolRef
from nodepools._model.access import Kubeconfig
from nodepools._model.errors import InvalidInputError
from nodepools._verbs.open_cluster import ContextSearch
from nodepools.provider import Provider, ResourceId
from nodepools.provider.registry import refuse_gaps, resolve, resolve_with_gaps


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
        id: Such as `eks://ACCOUNT/REGION/CLUSTER/POOL`, the cloud's own spelling, or its URL
            in the console.
        credentials: The cloud SDK's own object. The default is that SDK's default chain.
        endpoint: A base URL that receives all calls to the cloud.
        kubeconfig: The path of a kubeconfig, in place of the access that the cloud hands out.
        context: Which of the kubeconfig's contexts, if not the current one.
    """
    return pool_at(id, Access(credentials, endpoint, kubeconfig, context))


def open_cluster(
    id: str | EllipsisType = ...,
    *,
    credentials: object = None,
    endpoint: str | None = None,
    kubeconfig: Kubeconfig | None = None,
    context: str | None = None,
    timeout: Timeout = READ_TIMEOUT,
    cancel: Cancel = None,
) -> Cluster:
    """Return a handle on a cluster. With an id it makes no request, and is like `open_pool`.

    Without one, it finds the cluster of kubectl's current context, or of `context` and
    `kubeconfig`, and confirms that with the cloud within `timeout`. The handle then reaches
    Kubernetes through that context. An id of None is refused: it is likely an unset variable.
    """
    options = CallOptions(timeout, cancel)
    if id is not ...:
        return cluster_at(id, Access(credentials, endpoint, kubeconfig, context))
    from nodepools._kube.kubeconfig import choose  # Importing nodepools loads no dependency.

    choice = choose(kubeconfig, context)
    access = Access(credentials, endpoint, choice.kubeconfig, choice.context)
    ctx = options.context(access.runtime, writes=False)
    ref = read(ctx, ContextSearch(ctx, choice, access).run())
    cluster: Cluster = ref.connector.cluster_class(ref)
    return cluster


def id_to_read(text: str, endpoint: str | None, timeout: Timeout) -> str:
    """Return the id that `text` spells, with what a URL lacks taken from the credentials.

    Those may be for another account than the browser's, with a cluster of the same name. So this
    is only for a call that changes nothing, and shows the id.
    """
    provider, resource = resolve_with_gaps(text)
    if resource.has_gaps:
        connector = Connector(provider, Access(endpoint=endpoint))
        ctx = CallOptions(timeout).context(connector.access.runtime, writes=False)
        resource = read(ctx, Account(ctx, resource, connector).fill_gaps(resource))
        refuse_gaps(provider.ids, resource)
        return str(resource)
    return text


def pool_at(id: str, access: Access) -> NodePool:
    provider, resource = resolve(id)
    if resource.pool is None:
        what = "is a cluster's id" if _names_cluster(provider, resource) else "is incomplete"
        raise InvalidInputError(f"{id!r} {what}. A pool's is {provider.ids.template(pool=True)}.")
    cluster = _cluster(provider, resource.cluster, access)
    return handle_on(PoolRef(resource, cluster._home, Identity(resource.uid)))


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
