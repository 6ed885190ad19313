"""From a command's arguments to a handle."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeAlias

import click

import nodepools
from nodepools._cli.options import comma_separated
from nodepools._model.info import ANY_KIND, MANAGED
from nodepools.provider.registry import resolve

Access: TypeAlias = dict[str, Any]

_EVERY = {MANAGED: nodepools.ALL, ANY_KIND: nodepools.ALL_KINDS}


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
    return open_selected(id, selector, access)


def open_selected(id: str | None, selector: str | None, access: Access) -> nodepools.Nodes:
    if id is not None or selector is None:
        raise click.UsageError("Give either a pool's ID or --selector.")
    if access.pop("endpoint") is not None:
        raise click.UsageError("--selector reaches no cloud, so it takes no --endpoint.")
    return nodepools.open_nodes(selector, **access)


def open_pools(
    id: str, given: dict[str, Any]
) -> tuple[nodepools.NodePool | nodepools.Cluster, tuple[Any, ...]]:
    """Return a handle, and for a cluster the argument that names its pools.

    The options that it reads are taken out of `given`.
    """
    texts, every, kind = (given.pop(name) for name in ("names", "every", "kind"))
    access, lists = take_access(given), [comma_separated(text) for text in texts]
    names = [name for each in lists for name in each]
    if kind is not None and not every:
        raise click.UsageError("--kind goes with --all. To name one pool, write KIND:NAME.")
    if is_pool(id):
        if names or every:
            raise click.UsageError("Pool names and --all follow a cluster's id, not a pool's.")
        return nodepools.open_pool(id, **access), ()
    cluster = nodepools.open_cluster(id, **access)
    # "$CLUSTER/$POOL" with an empty variable is a cluster's id, so that alone must mean nothing.
    if bool(names) == every:
        raise click.UsageError(f"{cluster.id} is a cluster. Add either pool names or --all.")
    if every:
        word = MANAGED if kind is None else kind.strip().lower()
        return cluster, (_EVERY.get(word) or cluster.pools(kind=word),)
    for name in (name for each in lists for name in _names_with_commas(cluster, each)):
        raise click.UsageError(
            f"{name!r} could be one pool or two. Separate two with a space, or give the one's id."
        )
    return cluster, ([cluster.pool(name) for name in names],)


def _names_with_commas(cluster: nodepools.Cluster, items: Sequence[str]) -> Iterator[str]:
    """Yield the neighbours in a list that would be a valid name together, as a group's can."""
    for pair in pairwise(items):
        with suppress(nodepools.InvalidInputError):
            yield cluster.pool(",".join(pair)).name
