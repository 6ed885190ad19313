"""From a command's arguments to a handle."""

from typing import Any, TypeAlias

import click

import nodepools
from nodepools.provider.registry import resolve

Access: TypeAlias = dict[str, Any]


def take_access(given: dict[str, Any]) -> Access:
    return {name: given.pop(name) for name in ("kubeconfig", "context", "endpoint")}


def is_pool(id: str) -> bool:
    return resolve(id)[1].pool is not None


def is_scope(id: str) -> bool:
    provider, address = resolve(id)
    return len(address.parts) < len(provider.ids.cluster)


def open_either(id: str, access: Access) -> nodepools.NodePool | nodepools.Cluster:
    if is_pool(id):
        return nodepools.open_pool(id, **access)
    return nodepools.open_cluster(id, **access)


def open_pool_or_nodes(
    id: str | None, selector: str | None, access: Access
) -> nodepools.NodePool | nodepools.Nodes:
    if id is not None and selector is None:
        return nodepools.open_pool(id, **access)
    if id is not None or selector is None:
        raise click.UsageError("Give either a pool's ID or --selector.")
    if access.pop("endpoint") is not None:
        raise click.UsageError("--selector reaches no cloud, so it takes no --endpoint.")
    return nodepools.open_nodes(selector, **access)


def open_pools(
    id: str, names: list[str], every: bool, access: Access
) -> tuple[nodepools.NodePool | nodepools.Cluster, tuple[Any, ...]]:
    """Return a handle, and for a cluster the argument that names its pools."""
    if is_pool(id):
        if names or every:
            raise click.UsageError("Pool names and --all follow a cluster's id, not a pool's.")
        return nodepools.open_pool(id, **access), ()
    cluster = nodepools.open_cluster(id, **access)
    # "$CLUSTER/$POOL" with an empty variable is a cluster's id, so that alone must mean nothing.
    if bool(names) == every:
        raise click.UsageError(f"{cluster.id} is a cluster. Add either pool names or --all.")
    return cluster, (nodepools.ALL if every else [cluster.pool(name) for name in names],)
