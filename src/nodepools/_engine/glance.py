"""A brief look at some pools' nodes, for a call that must do without Kubernetes too."""

from collections.abc import Sequence
from functools import partial

from nodepools._engine.briefly import briefly
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._kube import API_SERVER, Node
from nodepools._kube.listing import NODES, read_pages


async def glance(cluster: ClusterScope, pools: Sequence[PoolScope]) -> list[list[Node] | None]:
    """Return each pool's nodes, or None where they are not known.

    Those that take pods are left out, unless they tell what the cloud does not.
    """
    # A kubeconfig may lead to another cluster, which only the uncordoned nodes can rule out.
    is_trusted = cluster.access.kubeconfig is None
    only_cordoned = is_trusted and all(
        p.state.spec.version and p.state.template.zones for p in pools
    )
    query = {"fieldSelector": "spec.unschedulable=true"} if only_cordoned else {}
    machines = [machine for pool in pools for machine in pool.machines]
    nodes = await _nodes(cluster, query) if machines else None
    if nodes is None or not (is_trusted or nodes_of(machines, nodes)):
        return [None if pool.machines else [] for pool in pools]
    return [nodes_of(pool.machines, nodes) for pool in pools]


async def _nodes(cluster: ClusterScope, query: dict[str, str]) -> list[Node] | None:
    async def ask() -> list[Node]:
        read = partial(read_pages, cluster.kube, NODES, Node.parse, query)
        return (await cluster.ctx.request(API_SERVER, read)).items

    return await briefly(cluster, ask)
