"""`describe` and `exists`."""

from collections.abc import Callable

from nodepools._model.errors import BlockedError, NodePoolError, NotFoundError
from nodepools._model.info import ClusterInfo, PoolInfo
from nodepools._operations.handles import PoolHandle
from nodepools._operations.lookalikes import confirmed_absence
from nodepools._operations.record import standing_record
from nodepools._operations.session import Session
from nodepools._operations.target import Target
from nodepools._runtime import Task


async def describe_pool(session: Session, pool: PoolHandle) -> PoolInfo:
    target = Target(session, pool)
    try:
        await target.refresh()
    except NotFoundError:
        raise NotFoundError((await confirmed_absence(target)).message) from None
    state = target.state
    record, problems = None, state.problems
    try:
        record = standing_record(state, session.rules)
    except BlockedError as damage:
        problems += tuple(finding.message for finding in damage.findings)
    return PoolInfo(
        id=target.id,
        name=state.spec.name,
        state=state.state,
        size=state.sizing.size,
        machines=len(target.machines),
        autoscaling=state.sizing.autoscaling,
        machine_type=state.spec.machine_type,
        labels=dict(state.spec.labels or {}),
        taints=tuple(state.spec.taints or ()),
        parked=record,
        problems=tuple(map(session.secrets.mask, problems)),
        raw=session.secrets.hidden_in(state.raw),
        detail=state.sizing.detail,
    )


async def describe_cluster(session: Session) -> ClusterInfo:
    state = await session.look(session.read)
    return ClusterInfo(session.id, state.name, state.state, state.version, state.raw)


async def pool_exists(session: Session, pool: PoolHandle) -> bool:
    target = Target(session, pool)
    if not (exists := await _exists(target.refresh(), lambda: target.absence)):
        await confirmed_absence(target)
    return exists


async def cluster_exists(session: Session) -> bool:
    return await _exists(session.look(session.read), lambda: session.absence)


async def _exists(reading: Task[object], absence: Callable[[], object]) -> bool:
    try:
        await reading
    except NodePoolError:
        if absence():
            return False
        raise
    return True
