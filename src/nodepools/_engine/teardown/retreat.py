"""When a teardown that has failed puts back what it took, and how it finds the time."""

import math
from contextlib import suppress

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.teardown.undo import Undo
from nodepools._model.errors import DeadlineError, NodePoolError, UnreachableError
from nodepools._model.findings import FindingCode
from nodepools._model.info import State
from nodepools._runtime import Expired, RetryableError, Task, Wait
from nodepools.events import Changed

_TIME_TO_PUT_BACK = 30.0
_LAST_SECOND = 1.0


def has_sent_delete(cluster: ClusterScope) -> bool:
    return cluster.id in _changed(cluster)


async def retreat(cluster: ClusterScope, undo: Undo, error: NodePoolError) -> None:
    """Stop short of whatever would end the call without `error`, which is what matters."""
    ctx = cluster.ctx
    if undo.is_due and not undo.is_empty:
        with suppress(NodePoolError, Expired):
            await ctx.within(ctx.deadline.remaining - _LAST_SECOND, _put_back(cluster, undo, error))


async def sparing_time(cluster: ClusterScope, deletion: Task[None]) -> None:
    """Give up a little early on a cloud that takes no write: at the deadline nothing is sent."""
    ctx = cluster.ctx
    spared = min(_TIME_TO_PUT_BACK, ctx.deadline.remaining / 2)

    def has_begun() -> bool:
        return any(each.startswith(cluster.id) for each in _changed(cluster))

    async def give_up() -> None:
        await Wait(ctx.deadline.remaining - spared)
        if has_begun() or await _pools_are_going(cluster):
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
    if sent:
        await cluster.with_retry(cluster.get)
    else:  # Nothing of ours can be under way, so the cloud need not answer.
        with suppress(NodePoolError, RetryableError):
            await cluster.get()
    # A cloud may go on with a delete that has failed, and would orphan new balancers.
    failed_midway = sent and cluster.state.state is State.FAILED
    if not (cluster.is_going or failed_midway or await _pools_are_going(cluster)):
        await undo.put_back()


async def _pools_are_going(cluster: ClusterScope) -> bool:
    """Whether the teardown is under way in the cloud, perhaps at another call's hands."""
    with suppress(NodePoolError, RetryableError):
        pools = await cluster.list_pools() if cluster.capabilities.pools_before_cluster else ()
        return bool(pools) and all(pool.state is State.DELETING for pool in pools)
    return False


def _changed(cluster: ClusterScope) -> set[str]:
    return {each.subject for each in cluster.ctx.events if isinstance(each, Changed)}
