"""When a teardown that has failed puts back what it took, and how it finds the time."""

from contextlib import suppress

from nodepools._model.errors import DeadlineError, NodePoolError, UnreachableError
from nodepools._model.findings import FindingCode
from nodepools._model.info import State
from nodepools._operations.session import Session
from nodepools._operations.teardown.undo import Undo
from nodepools._runtime import Expired, RetryableError, Task, Wait
from nodepools.events import Changed

_TIME_TO_PUT_BACK = 30.0
_LAST_SECOND = 1.0


def is_going(session: Session) -> bool:
    return bool(session.absence) or session.state.state is State.DELETING


def has_sent_delete(session: Session) -> bool:
    return session.id in _changed(session)


async def retreat(session: Session, undo: Undo, error: NodePoolError) -> None:
    """Stop short of whatever would end the call without `error`, which is what matters."""
    ctx = session.ctx
    with suppress(NodePoolError, Expired):
        await ctx.within(ctx.deadline.remaining - _LAST_SECOND, _put_back(session, undo, error))


async def sparing_time(session: Session, deletion: Task[None]) -> None:
    """Give up a little early on a cloud that takes no write: at the deadline nothing is sent."""
    ctx = session.ctx
    spared = min(_TIME_TO_PUT_BACK, ctx.deadline.remaining / 2)

    def has_begun() -> bool:
        return any(each.startswith(session.id) for each in _changed(session))

    async def give_up() -> None:
        await Wait(ctx.deadline.remaining - spared)
        if has_begun() or await _pools_are_going(session):
            return
        if not has_begun():
            message = f"Time ran out, waiting for {ctx.last_wait.reason or 'an answer'}."
            raise DeadlineError(message, findings=ctx.last_wait.explain())

    await ctx.together([deletion], meanwhile=[give_up()])


async def _put_back(session: Session, undo: Undo, error: NodePoolError) -> None:
    if isinstance(error, UnreachableError) and not session.ctx.waits:
        return  # One lost reply ends such a call, and the next goes on.
    failed = (each.objects for each in error.findings if each.code == FindingCode.OPERATION_FAILED)
    sent = has_sent_delete(session) or (session.id,) in failed
    if sent:
        await session.look(session.read)
    else:  # Nothing of ours can be under way, so the cloud need not answer.
        with suppress(NodePoolError, RetryableError):
            session.read()
    # A cloud may go on with a delete that has failed, and would orphan new balancers.
    failed_midway = sent and session.state.state is State.FAILED
    if not (is_going(session) or failed_midway or await _pools_are_going(session)):
        await undo.put_back()


async def _pools_are_going(session: Session) -> bool:
    """Whether the teardown is under way in the cloud, perhaps at another call's hands."""
    with suppress(NodePoolError, RetryableError):
        pools = session.list_pools() if session.rules.pools_before_cluster else ()
        return bool(pools) and all(pool.state is State.DELETING for pool in pools)
    return False


def _changed(session: Session) -> set[str]:
    return {each.subject for each in session.ctx.events if isinstance(each, Changed)}
