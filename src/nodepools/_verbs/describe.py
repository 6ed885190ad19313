"""`describe`."""

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.lookalikes import confirmed_absence
from nodepools._engine.pool_scope import PoolScope
from nodepools._model.errors import BlockedError, NotFoundError
from nodepools._model.info import ClusterInfo, PoolInfo


async def describe_pool(pool: PoolScope) -> PoolInfo:
    try:
        await pool.refresh()
    except NotFoundError:
        raise NotFoundError((await confirmed_absence(pool)).message) from None
    state, secrets = pool.state, pool.cluster.secrets
    record, problems = None, state.problems
    try:
        record = pool.standing_record
    except BlockedError as damage:
        problems += tuple(finding.message for finding in damage.findings)
    return PoolInfo(
        id=pool.id,
        name=state.spec.name,
        state=state.state,
        size=state.sizing.size,
        machines=len(pool.machines),
        autoscaling=state.sizing.autoscaling,
        machine_type=state.spec.machine_type,
        labels=dict(state.spec.labels or {}),
        taints=tuple(state.spec.taints or ()),
        parked=record,
        problems=tuple(map(secrets.mask, problems)),
        raw=secrets.hidden_in(state.raw),
        detail=state.sizing.detail,
    )


async def describe_cluster(cluster: ClusterScope) -> ClusterInfo:
    state = await cluster.with_retry(cluster.get)
    return ClusterInfo(cluster.id, state.name, state.state, state.version, state.raw)
