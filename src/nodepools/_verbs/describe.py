"""`describe`, for one pool or cluster or for many."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TypeAlias

from nodepools._engine import record_copy
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.glance import glance
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.reading import read_pool, read_pools
from nodepools._engine.record import is_retired
from nodepools._engine.refs import ClusterRef, PoolRef
from nodepools._engine.specs import oldest_kubelet
from nodepools._kube import Node
from nodepools._model.errors import BlockedError, NodePoolError
from nodepools._model.info import MANAGED, ClusterInfo, PoolInfo
from nodepools._runtime import Context
from nodepools.provider import PoolState, with_marks

Descriptions: TypeAlias = dict[PoolRef | ClusterRef, PoolInfo | ClusterInfo | NodePoolError]


async def describe_pool(pool: PoolScope) -> PoolInfo:
    await read_pool(pool)
    (info,) = await _infos(pool.cluster, [pool])
    return info


async def describe_pools(cluster: ClusterScope, kinds: Collection[str]) -> list[PoolInfo]:
    return await _infos(cluster, await read_pools(cluster, await cluster.list_kinds(kinds)))


async def describe_cluster(cluster: ClusterScope) -> ClusterInfo:
    state = await cluster.with_retry(cluster.get)
    return ClusterInfo(cluster.id, state.name, state.state, state.version, state.raw)


async def describe_many(
    ctx: Context, refs: Sequence[PoolRef | ClusterRef], found: Descriptions
) -> None:
    """Fill `found` as the answers come, with one listing for a cluster and all side by side."""

    async def describe(home: ClusterRef, wanted: Sequence[PoolRef | ClusterRef]) -> None:
        cluster = ClusterScope(ctx, home)
        try:
            if pools := [PoolScope(cluster, ref) for ref in wanted if isinstance(ref, PoolRef)]:
                await _describe_some(cluster, pools, found)
            if home in wanted:
                found[home] = await describe_cluster(cluster)
        except NodePoolError as error:
            found.update({ref: error for ref in wanted if ref not in found})

    homes: dict[ClusterRef, list[PoolRef | ClusterRef]] = defaultdict(list)
    for ref in refs:
        homes[ref.cluster if isinstance(ref, PoolRef) else ref].append(ref)
    await ctx.together(describe(*each) for each in homes.items())


async def _describe_some(
    cluster: ClusterScope, pools: Sequence[PoolScope], found: Descriptions
) -> None:
    managed = sum(pool.ref.kind == MANAGED for pool in pools)
    listing = await cluster.pools_if_allowed() if managed > 1 else None
    listed = {state.key: state for state in listing or ()}
    errors = await cluster.ctx.settle(
        each.refresh(listed=listed.get(each.ref.key)) for each in pools
    )
    found.update({pool.ref: error for pool, error in zip(pools, errors, strict=True) if error})
    read = [pool for pool, error in zip(pools, errors, strict=True) if not error]
    found.update(zip((pool.ref for pool in read), await _infos(cluster, read), strict=True))


async def _infos(cluster: ClusterScope, pools: Sequence[PoolScope]) -> list[PoolInfo]:
    await record_copy.recover_briefly(pools)
    return list(map(_info, pools, await glance(cluster, pools)))


def _info(pool: PoolScope, nodes: Sequence[Node] | None) -> PoolInfo:
    state, secrets = pool.state, pool.cluster.secrets
    record, problems = None, state.problems
    try:
        record = pool.standing_record
    except BlockedError as damage:
        problems += tuple(finding.message for finding in damage.findings)
    cordoned = None if nodes is None else sum(node.unschedulable for node in nodes)
    is_uncordoned = bool(pool.active) and cordoned == 0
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
        kind=pool.ref.kind,
        tags=with_marks(state.tags, {}),
        version=state.spec.version or oldest_kubelet(nodes or ()),
        image=state.spec.image,
        zones=_zones(state, nodes or ()),
        spot=state.spec.spot,
        retired=is_retired(state, pool.capabilities) and not is_uncordoned,
        cordoned=cordoned,
        on_demand=not state.has_size,
    )


def _zones(pool: PoolState, nodes: Sequence[Node]) -> tuple[str, ...]:
    """Azure calls having no zone zone 0."""
    zones = pool.template.zones or {node.zone for node in nodes}
    return tuple(sorted(set(zones) - {"", "0"}))
