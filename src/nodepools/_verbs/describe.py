"""`describe`."""

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.lookalikes import confirmed_absence
from nodepools._engine.pool_scope import PoolScope
from nodepools._model.errors import BlockedError, NotFoundError
from nodepools._model.info import ClusterInfo, PoolInfo
from nodepools.provider import with_marks


async def describe_pool(pool: PoolScope) -> PoolInfo:
    try:
        await pool.refresh()
    except NotFoundError:
        raise NotFoundError((await confirmed_absence(pool)).message) from None
    return pool_info(pool)


async def describe_pools(cluster: ClusterScope) -> list[PoolInfo]:
    """A pool that goes between the listing and the read of its machines is left out."""
    listing = await cluster.with_retry(cluster.list_pools)
    pools = [PoolScope(cluster, cluster.ref.listed_pool(state)) for state in listing]
    reads = (pool.refresh(listed=state) for pool, state in zip(pools, listing, strict=True))
    for pool, error in zip(pools, await cluster.ctx.settle(reads), strict=True):
        if error and (cluster.absence or not pool.absence):
            raise error
    infos = (pool_info(pool) for pool in pools if not pool.absence)
    return sorted(infos, key=lambda info: info.name)


def pool_info(pool: PoolScope) -> PoolInfo:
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
        tags=with_marks(state.tags, {}),
        version=state.spec.version,
        image=state.spec.image,
        zones=tuple(state.template.zones),
        spot=state.spec.spot,
    )


async def describe_cluster(cluster: ClusterScope) -> ClusterInfo:
    state = await cluster.with_retry(cluster.get)
    return ClusterInfo(cluster.id, state.name, state.state, state.version, state.raw)
