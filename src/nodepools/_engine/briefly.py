"""Asking an API server that the call can do without, and that may never answer."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._model.errors import NodePoolError
from nodepools._runtime import RetryableError, Task

T = TypeVar("T")

_PATIENCE = 3.0
_SILENCE_REMEMBERED = 60.0
"""A private endpoint drops packets, and a loop over pools must not wait for it each time."""


async def briefly(cluster: ClusterScope, ask: Callable[[], Task[T]]) -> T | None:
    """Return None if the API server refuses, or takes long."""
    ctx, silences = cluster.ctx, cluster.ref.connector.kubernetes_silent_until
    if not cluster.state.serves_kubernetes or ctx.clock.time() < silences.get(cluster.id, 0):
        return None
    answer, is_silent = None, True

    async def listen() -> None:
        nonlocal answer, is_silent
        with suppress(NodePoolError, RetryableError):
            answer = await ask()
        is_silent = False

    if cluster.access.kubeconfig is None:  # The cloud is asked for the way there.
        cluster.ref.connector.limiter.charge()
    patience = min(_PATIENCE, ctx.deadline.remaining / 2)
    await ctx.within(patience, listen())
    if is_silent and patience == _PATIENCE:
        silences[cluster.id] = ctx.clock.time() + _SILENCE_REMEMBERED
    return answer
