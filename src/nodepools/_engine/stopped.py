"""A pool's stopped machines: their nodes, their data, and the surges made for them."""

from collections.abc import Collection, Sequence

from nodepools._drain import Consent, surged_deployments, take_back_surges, volumes_lost_with
from nodepools._engine.briefly import briefly
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import is_right_cluster, nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._kube import API_SERVER, Node
from nodepools._kube.listing import NODES, read_pages
from nodepools._kube.selectors import equal_to, matches
from nodepools._model.errors import InvalidInputError, NodePoolError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.values import listed
from nodepools._runtime import RetryableError


def has_stopped_machines(pool: PoolScope) -> bool:
    """A cloud may list none for a pool that is stopped as a whole."""
    return bool(pool.stopped) or pool.state.state is State.STOPPED


async def nodes_if_reachable(cluster: ClusterScope) -> list[Node] | None:
    """Ask once: a pool with no machine at all needs no access to Kubernetes."""
    if not cluster.state.serves_kubernetes:
        return None
    try:
        listing = await cluster.ctx.request(
            API_SERVER, lambda: read_pages(cluster.kube, NODES, Node.parse, {})
        )
    except (NodePoolError, RetryableError):
        return None
    try:
        await is_right_cluster(cluster, listing.items)
    except InvalidInputError:
        return None
    return listing.items


def stopped_nodes(pool: PoolScope, nodes: Collection[Node]) -> list[Node]:
    """Where a cloud does not list a stopped machine, only its Node's labels tell whose it is."""
    known = {node.name for node in nodes_of(pool.stopped, nodes)}
    running = {node.name for node in nodes_of(pool.machines, nodes)}
    identity = equal_to(pool.state.identity_labels)
    down = (node for node in nodes if not node.ready and node.name not in running)
    known.update(node.name for node in down if identity and matches(identity, node.labels))
    return [node for node in nodes if node.name in known]


async def stopped_data(
    cluster: ClusterScope, pools: Sequence[PoolScope], nodes: Collection[Node], consent: Consent
) -> list[Finding]:
    """Object to the volumes that would go with these pools' stopped machines."""
    stopped = {node.name for pool in pools for node in stopped_nodes(pool, nodes)}
    running = {node.name for pool in pools for node in nodes_of(pool.machines, nodes)}
    unknown = listed(pool.id for pool in pools if _lacks_nodes(pool, nodes))
    if not (stopped or unknown):
        return []
    unlisted = unknown and f"a stopped machine of {unknown}"
    ctx, client = cluster.ctx, cluster.kube
    return await volumes_lost_with(ctx, client, consent, stopped, running, unlisted)


async def end_surges(pool: PoolScope, nodes: Collection[Node]) -> None:
    """Take back the replicas that were added for nodes which have stopped or gone since."""
    await take_back_surges(pool.ctx, pool.cluster.kube, stopped_nodes(pool, nodes))


async def end_orphaned_surges(cluster: ClusterScope) -> None:
    """Someone else may have removed a pool in the midst of its drain."""
    ctx = cluster.ctx
    if await briefly(cluster, lambda: surged_deployments(ctx, cluster.kube)):
        try:
            await take_back_surges(ctx, cluster.kube, ())
        except NodePoolError as error:  # The pools are gone.
            message = f"A replica that a drain has added may be left. {error.message}"
            ctx.notice(Finding(FindingCode.SURGE, message, fix="Repeat this call."))


def _lacks_nodes(pool: PoolScope, nodes: Collection[Node]) -> bool:
    if pool.stopped:
        return len(nodes_of(pool.stopped, nodes)) < len(pool.stopped)
    count = max(pool.state.sizing.size, 1)
    return has_stopped_machines(pool) and len(stopped_nodes(pool, nodes)) < count
