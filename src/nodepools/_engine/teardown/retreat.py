"""When a teardown that has failed puts back what it took, and how it finds the time."""

import math
from contextlib import suppress

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.teardown.lease import Aim
from nodepools._engine.teardown.undo import Undo
from nodepools._model.errors import DeadlineError, NodePoolError, UnreachableError
from nodepools._model.findings import FindingCode
from nodepools._model.info import State
from nodepools._model.values import listed
from nodepools._runtime import Expired, Polling, RetryableError, Task, Wait
from nodepools.events import Changed

_TIME_TO_PUT_BACK = 30.0
_LAST_SECOND = 1.0
_LONGEST_WAIT = 300.0
_IN_DOUBT = "A delete of the cluster may be under way, and would orphan their load balancers"


def has_sent_delete(cluster: ClusterScope) -> bool:
    return cluster.id in _changed(cluster)


async def retreat(cluster: ClusterScope, undo: Undo, error: NodePoolError) -> None:
    """Stop short of whatever would end the call without `error`, which is what matters."""
    ctx = cluster.ctx
    with suppress(NodePoolError, Expired):
        await undo.lease.release()
        if undo.is_due and not undo.is_empty:
            await ctx.within(ctx.deadline.remaining - _LAST_SECOND, _put_back(cluster, undo, error))


async def sparing_time(cluster: ClusterScope, undo: Undo, deletion: Task[None]) -> None:
    """Give up a little early on a cloud that takes no write: at the deadline nothing is sent."""
    ctx = cluster.ctx
    spared = min(_TIME_TO_PUT_BACK, ctx.deadline.remaining / 2)

    def has_begun() -> bool:
        return any(each.startswith(cluster.id) for each in _changed(cluster))

    async def give_up() -> None:
        await Wait(ctx.deadline.remaining - spared)
        if undo.is_empty or has_begun() or await _pools_are_seen_going(cluster):
            return
        # A write that is on its way may yet be accepted.
        await Wait(math.inf, until=lambda: not cluster.slots.taken)
        if not has_begun():
            message = f"Time ran out, waiting for {ctx.last_wait.reason or 'an answer'}."
            raise DeadlineError(message, findings=ctx.last_wait.explain())

    await ctx.together([deletion], meanwhile=[give_up()])


async def _put_back(cluster: ClusterScope, undo: Undo, error: NodePoolError) -> None:
    if isinstance(error, UnreachableError) and not cluster.ctx.waits:
        return  # One lost reply ends such a call, and the next goes on.
    failed = (each.objects for each in error.findings if each.code == FindingCode.OPERATION_FAILED)
    sent = has_sent_delete(cluster) or (cluster.id,) in failed
    polling = Polling(cluster.ctx.clock)
    while undo.awaited and polling.elapsed < _LONGEST_WAIT:
        await undo.refresh()
        is_in_doubt = sent or undo.lease.tells_of_delete
        undo.held_back = _IN_DOUBT if is_in_doubt else ""
        if await _has_begun_to_go(cluster, is_in_doubt=is_in_doubt):
            return
        # Another operation can hide a delete.
        is_busy = is_in_doubt and cluster.state.state is State.UPDATING
        if is_busy or undo.lease.is_taken_to(Aim.DELETE):
            await polling.wait(f"{cluster.cloud} to show whether {cluster.id} stays")
            continue
        if not await undo.lease.take(Aim.PUT_BACK):
            continue
        undo.held_back = ""
        await undo.put_back()
        await undo.lease.release()
        if undo.awaited:
            await polling.wait(f"{listed(undo.awaited, most=2)} to be gone, and then be put back")


async def _has_begun_to_go(cluster: ClusterScope, *, is_in_doubt: bool) -> bool:
    """The cloud must answer only if some call may have sent it a delete."""
    if not is_in_doubt:
        with suppress(NodePoolError, RetryableError):
            await cluster.get()
        return cluster.is_going or await _pools_are_seen_going(cluster)
    await cluster.with_retry(cluster.get)
    # A cloud may go on with a delete that has failed, and would orphan new balancers.
    if cluster.is_going or cluster.state.state is State.FAILED:
        return True
    return await cluster.with_retry(lambda: _pools_are_going(cluster))


async def _pools_are_going(cluster: ClusterScope) -> bool:
    """Whether the teardown is under way in the cloud, perhaps at another call's hands."""
    pools = await cluster.list_pools() if cluster.capabilities.pools_before_cluster else ()
    return bool(pools) and all(pool.state is State.DELETING for pool in pools)


async def _pools_are_seen_going(cluster: ClusterScope) -> bool:
    with suppress(NodePoolError, RetryableError):
        return await _pools_are_going(cluster)
    return False


def _changed(cluster: ClusterScope) -> set[str]:
    return {each.subject for each in cluster.ctx.events if isinstance(each, Changed)}
