"""Retire Kubernetes node pools safely on EKS, GKE, AKS and ACK."""

import typing

from nodepools import events
from nodepools._model.contents import NodeInfo, NodeState, Outlook, WorkloadInfo
from nodepools._model.display import Listing
from nodepools._model.errors import (
    AccessDeniedError,
    BlockedError,
    CancelledCallError,
    DeadlineError,
    InvalidInputError,
    MissingExtraError,
    NodePoolError,
    NotFoundError,
    OperationFailedError,
    PartialFailureError,
    RecreatedError,
    UnreachableError,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.forecast import Estimate, PoolForecast, WorkloadForecast
from nodepools._model.info import (
    Autoscaling,
    ClusterInfo,
    ParkedRecord,
    Phase,
    PoolInfo,
    State,
    Taint,
)
from nodepools._model.lazy import lazy_exports
from nodepools._model.results import Hold, Plan, PodMove, Result
from nodepools._model.spec import Difference, PoolSpec
from nodepools._model.usage import Usage

if typing.TYPE_CHECKING:
    from nodepools._api.aio import run_async
    from nodepools._api.cluster import Cluster
    from nodepools._api.find import clusters, find_pools
    from nodepools._api.nodes import Nodes, open_nodes
    from nodepools._api.open import open_cluster, open_pool
    from nodepools._api.pool import NodePool
    from nodepools._drain import DrainPolicy
    from nodepools._engine.pool_set import ALL, ALL_KINDS
else:  # The engine is two thirds of the time to import, and a program may use little of it.
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "nodepools._api.aio": ["run_async"],
            "nodepools._api.cluster": ["Cluster"],
            "nodepools._api.find": ["clusters", "find_pools"],
            "nodepools._api.nodes": ["Nodes", "open_nodes"],
            "nodepools._api.open": ["open_cluster", "open_pool"],
            "nodepools._api.pool": ["NodePool"],
            "nodepools._drain": ["DrainPolicy"],
            "nodepools._engine.pool_set": ["ALL", "ALL_KINDS"],
        },
    )

__all__ = [
    "ALL",
    "ALL_KINDS",
    "AccessDeniedError",
    "Autoscaling",
    "BlockedError",
    "CancelledCallError",
    "Cluster",
    "ClusterInfo",
    "DeadlineError",
    "Difference",
    "DrainPolicy",
    "Estimate",
    "Finding",
    "FindingCode",
    "Hold",
    "InvalidInputError",
    "Listing",
    "MissingExtraError",
    "NodeInfo",
    "NodePool",
    "NodePoolError",
    "NodeState",
    "Nodes",
    "NotFoundError",
    "OperationFailedError",
    "Outlook",
    "ParkedRecord",
    "PartialFailureError",
    "Phase",
    "Plan",
    "PodMove",
    "PoolForecast",
    "PoolInfo",
    "PoolSpec",
    "RecreatedError",
    "Result",
    "State",
    "Taint",
    "UnreachableError",
    "Usage",
    "WorkloadForecast",
    "WorkloadInfo",
    "clusters",
    "events",
    "find_pools",
    "open_cluster",
    "open_nodes",
    "open_pool",
    "run_async",
]
