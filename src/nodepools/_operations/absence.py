"""Waiting until the cloud itself says that a pool or a cluster is gone."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from nodepools._model.errors import NodePoolError, OperationFailedError
from nodepools._model.info import State
from nodepools._operations.session import Session
from nodepools._operations.target import Target
from nodepools._runtime import Polling, Task

T = TypeVar("T")

# Just after a delete is accepted, a read may still show the pool as it was.
_STALE_LOOKS = 2


async def until_gone(target: Target, *, joined: bool = False) -> None:
    """With `joined`, a delete is known to be under way, so a pool at rest means that it failed."""
    session = target.session
    polling = Polling(session.ctx.clock)
    target.claim = ()
    looks_at_rest = 0
    while True:
        try:
            await session.look(target.glance)
            if not target.deleting:  # On some clouds only machines tell a new pool from the old.
                await target.refresh(listed=target.state)
        except NodePoolError:
            if target.absence:
                return
            raise
        failed = not target.deleting and (joined or target.pool._binding.delete_failed)
        looks_at_rest = looks_at_rest + 1 if failed else 0
        if looks_at_rest > (_STALE_LOOKS if session.ctx.waits else 0):
            raise failed_delete(target)
        reason = f"{target.id} to be gone (it is {target.state.state})"
        await polling.wait(reason, explain=target.problems)


def failed_delete(target: Target) -> NodePoolError:
    return _failed(target.session, target.id, target.state.state, target.state.problems)


async def until_cluster_gone(session: Session, *, joined: bool = False) -> None:
    polling = Polling(session.ctx.clock)
    was_deleting = joined
    looks_at_rest = 0
    while True:
        try:
            cluster = await session.look(session.read)
        except NodePoolError:
            if session.absence:
                return
            raise
        deleting = cluster.state is State.DELETING
        was_deleting |= deleting
        looks_at_rest = looks_at_rest + 1 if was_deleting and not deleting else 0
        if looks_at_rest > _STALE_LOOKS:
            raise _failed(session, session.id, cluster.state, cluster.problems)
        await polling.wait(f"{session.id} to be gone (it is {cluster.state})")


async def unless_cluster_gone(session: Session, task: Task[T]) -> T | None:
    """Run `task`, unless the cluster is gone or going. Then no failure matters either."""

    def is_going() -> bool:
        return bool(session.absence) or session.state.state is State.DELETING

    try:
        return None if is_going() else await task
    except NodePoolError:
        if not is_going():
            with suppress(NodePoolError):
                await session.look(session.read)
        if not is_going():
            raise
        return None


def _failed(session: Session, what: str, state: State, problems: Sequence[str]) -> NodePoolError:
    why = "; ".join(problems) or f"it is {state} again"
    message = f"{session.cloud} began to delete {what}, and failed: {session.secrets.mask(why)}"
    return OperationFailedError(message, retryable=True)
