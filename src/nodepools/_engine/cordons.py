"""Which of a pool's nodes are cordoned, for a read that must do without Kubernetes too."""

from collections.abc import Sequence
from contextlib import suppress

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import machine_key, nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._kube import API_SERVER, Node
from nodepools._kube.listing import NODES, read_pages
from nodepools._model.errors import NodePoolError
from nodepools._runtime import RetryableError

_PATIENCE = 3.0
_SILENCE_REMEMBERED = 60.0
"""A private endpoint drops packets, and a loop over pools must not wait for it each time."""


async def count_cordoned(cluster: ClusterScope, pools: Sequence[PoolScope]) -> list[int | None]:
    """Return how many nodes of each pool are cordoned, or None where that is not known."""
    nodes = await _nodes(cluster) if any(pool.machines for pool in pools) else None
    machines = (machine for pool in pools for machine in pool.machines)
    if nodes is None or not (cluster.access.kubeconfig is None or nodes_of(machines, nodes)):
        return [None if pool.machines else 0 for pool in pools]
    cordoned = {machine_key(node) for node in nodes if node.unschedulable} - {""}
    return [sum(machine_key(each) in cordoned for each in pool.machines) for pool in pools]


async def _nodes(cluster: ClusterScope) -> list[Node] | None:
    """Ask once, and briefly."""
    ctx, silences = cluster.ctx, cluster.ref.connector.kubernetes_silent_until
    if not cluster.state.serves_kubernetes or ctx.clock.time() < silences.get(cluster.id, 0):
        return None
    # A kubeconfig may lead to another cluster, which only the uncordoned nodes can rule out.
    query = (
        {"fieldSelector": "spec.unschedulable=true"} if cluster.access.kubeconfig is None else {}
    )
    nodes, is_silent = None, True

    async def ask() -> None:
        nonlocal nodes, is_silent
        with suppress(NodePoolError, RetryableError):
            kube = cluster.kube
            listing = await ctx.request(
                API_SERVER, lambda: read_pages(kube, NODES, Node.parse, query)
            )
            nodes = listing.items
        is_silent = False

    if cluster.access.kubeconfig is None:  # The cloud is asked for the way there.
        cluster.ref.connector.limiter.charge()
    patience = min(_PATIENCE, ctx.deadline.remaining / 2)
    await ctx.within(patience, ask())
    if is_silent and patience == _PATIENCE:
        silences[cluster.id] = ctx.clock.time() + _SILENCE_REMEMBERED
    return nodes
