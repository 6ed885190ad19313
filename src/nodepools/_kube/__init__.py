"""Access to a Kubernetes API server: requests, compact objects, and a view that follows them."""

from nodepools._kube.budgets import Budget
from nodepools._kube.client import API_SERVER, ApiError, KubeClient, Object
from nodepools._kube.informer import Informer, Store
from nodepools._kube.listing import list_nodes, list_objects
from nodepools._kube.nodes import Node, Purpose
from nodepools._kube.pods import Pod, Ref
from nodepools._kube.workloads import Workload

__all__ = [
    "API_SERVER",
    "ApiError",
    "Budget",
    "Informer",
    "KubeClient",
    "Node",
    "Object",
    "Pod",
    "Purpose",
    "Ref",
    "Store",
    "Workload",
    "list_nodes",
    "list_objects",
]
