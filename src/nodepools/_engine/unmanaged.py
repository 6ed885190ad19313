"""The pools of other kinds, for a call that was not asked about them and can do without."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TypeVar

from nodepools._engine.briefly import briefly
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._kube import API_SERVER
from nodepools._model.errors import InvalidInputError, NodePoolError
from nodepools._model.info import ANY_KIND, MANAGED
from nodepools._runtime import Task
from nodepools.provider import PoolState

T = TypeVar("T")

_PATIENCE = 15.0
"""A kind whose conversion webhook is down answers 429 or 500 for good."""


def checked_kinds(kind: object, others: Iterable[str]) -> tuple[str, ...]:
    """Return the kinds that a `kind` argument stands for."""
    every = (MANAGED, *others)
    word = kind.strip().lower() if isinstance(kind, str) else ""
    if word not in (*every, ANY_KIND):
        choices = ", ".join(map(repr, (*every, ANY_KIND)))
        raise InvalidInputError(f"kind is one of {choices}, not {kind!r}.")
    return every if word == ANY_KIND else (word,)


async def every_pool(cluster: ClusterScope) -> list[PoolState] | None:
    """Return None if we have no right to list the managed ones."""
    managed = await cluster.pools_if_allowed()
    return None if managed is None else [*managed, *await unmanaged_pools(cluster)]


async def unmanaged_pools(
    cluster: ClusterScope, *, but: Collection[str] = (), kubernetes: bool = True
) -> list[PoolState]:
    others = cluster.ref.connector.other_kinds
    kinds = [
        kind
        for kind, driver in others.items()
        if kind not in but and (kubernetes or not driver.capabilities.in_cluster)
    ]
    return [*chain.from_iterable((await unmanaged_by_kind(cluster, kinds)).values())]


async def unmanaged_by_kind(
    cluster: ClusterScope, kinds: Iterable[str]
) -> dict[str, Sequence[PoolState]]:
    """A kind that cannot be listed, for lack of a right or an answer, is left out."""
    found, connector = {}, cluster.ref.connector
    for kind in (each for each in kinds if each not in cluster.unlisted_kinds):
        pools = None
        if not connector.capabilities(kind).in_cluster or await _answers(cluster):
            listing = partial(cluster.list_unmanaged, kind)
            read = partial(cluster.with_retry, listing, cluster.server_of(kind))
            pools = await if_prompt(cluster, read)
        if pools is None:
            cluster.unlisted_kinds.add(kind)
        else:
            found[kind] = pools
    return found


async def if_prompt(cluster: ClusterScope, read: Callable[[], Task[T]]) -> T | None:
    """Return None if the read fails, or would hold up the call."""
    ctx, answer = cluster.ctx, None

    async def attempt() -> None:
        nonlocal answer
        with suppress(NodePoolError):
            answer = await read()

    await ctx.within(min(_PATIENCE, ctx.deadline.remaining / 4), attempt())
    return answer


async def _answers(cluster: ClusterScope) -> bool:
    def discover() -> set[str]:
        return cluster.in_cluster().api_versions()

    ask = partial(cluster.request, discover, cost=0, server=API_SERVER)
    return not cluster.lacks_kubernetes and await briefly(cluster, ask) is not None
