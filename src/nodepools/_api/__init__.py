"""The handles. A verb here only builds an operation from its arguments, and runs it."""

from nodepools._api.aio import run_async
from nodepools._api.cluster import Cluster
from nodepools._api.find import clusters, find_pools
from nodepools._api.nodes import Nodes, open_nodes
from nodepools._api.open import open_cluster, open_pool
from nodepools._api.pool import NodePool
from nodepools._drain import DrainPolicy
from nodepools._engine.pool_set import ALL, ALL_KINDS

__all__ = [
    "ALL",
    "ALL_KINDS",
    "Cluster",
    "DrainPolicy",
    "NodePool",
    "Nodes",
    "clusters",
    "find_pools",
    "open_cluster",
    "open_nodes",
    "open_pool",
    "run_async",
]
