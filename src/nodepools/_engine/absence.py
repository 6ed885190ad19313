"""Waiting until the cloud itself says that a pool or a cluster is gone."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.pool_scope import PoolScope
from nodepools._model.errors import NodePoolError, OperationFailedError
from nodepools._model.info import State
from nodepools._runtime import Task
from nodepools.provider import ClusterState, PoolState

T = TypeVar("T")

# Just after a delete is accepted, a read may still show the pool as it was.
_STALE_READS = 2


async def until_gone(pool: PoolScope, *, accepted: bool = False) -> None:
    """If a delete is known to have been `accepted`, a pool at rest means that it failed."""
    polling = pool.cluster.polling()
    pool.owned_phases = ()
    reads_at_rest = 0
    while not pool.absence:
        try:
            await pool.with_retry(pool.poll)
            if not pool.deleting:  # On some clouds only machines tell a new pool from the old.
                await pool.refresh(listed=pool.state)
        except NodePoolError:
            if pool.absence:
                return
            raise
        pool.raise_if_stalled()
        failed = not pool.deleting and (accepted or pool.identity.delete_failed)
        reads_at_rest = reads_at_rest + 1 if failed else 0
        if reads_at_rest > (_STALE_READS if pool.ctx.waits else 0):
            raise failed_delete(pool.cluster, pool.id, pool.state)
        await polling.wait(
            f"{pool.id} to be gone (it is {pool.state.state})", explain=pool.problems
        )


async def until_cluster_gone(cluster: ClusterScope, *, accepted: bool = False) -> None:
    polling = cluster.polling()
    reads_at_rest = 0
    while not cluster.absence and await cluster.exists():
        deleting = cluster.state.state is State.DELETING
        accepted |= deleting
        is_at_rest = not deleting and cluster.state.state is not State.UPDATING
        reads_at_rest = reads_at_rest + 1 if accepted and is_at_rest else 0
        if reads_at_rest > _STALE_READS:
            raise failed_delete(cluster, cluster.id, cluster.state)
        await polling.wait(f"{cluster.id} to be gone (it is {cluster.state.state})")


async def unless_cluster_gone(cluster: ClusterScope, task: Callable[[], Task[T]]) -> T | None:
    """Run `task`, unless the cluster is gone or going. Then no failure matters either."""
    try:
        return None if cluster.is_going else await task()
    except NodePoolError:
        if not cluster.is_going:
            with suppress(NodePoolError):
                await cluster.exists()
        if not cluster.is_going:
            raise
        return None


def failed_delete(cluster: ClusterScope, id: str, state: PoolState | ClusterState) -> NodePoolError:
    why = cluster.secrets.mask("; ".join(state.problems) or f"it is {state.state} again")
    message = f"{cluster.cloud} began to delete {id}, and failed: {why}"
    return OperationFailedError(message, retryable=True)
