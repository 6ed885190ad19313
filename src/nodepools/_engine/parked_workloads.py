"""What a park left without a node. It is kept in the cluster, since the nodes are gone."""

import re
from collections.abc import Mapping, Sequence

from nodepools._drain import Baseline, Consent, DrainPolicy, DrainRequest, until_back
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.config_map import PARKED, ConfigMap
from nodepools._engine.node_groups import as_group, with_growth
from nodepools._engine.ready_counts import ReadyCounts, counts_in
from nodepools._engine.record import is_retired
from nodepools._engine.stored_keys import of_gone_pools, own_key
from nodepools._engine.unmanaged import every_pool
from nodepools._kube import Purpose
from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding
from nodepools.provider import PoolState
from nodepools.provider.marks import RECORD

_ESSENTIAL = re.compile(r"/kube-system/(coredns|kube-dns)$|^Deployment/.*[/-]karpenter$")
_TOGETHER = 3600.0
"""Pools that were parked within this time of each other may need each other."""


async def remember(cluster: ClusterScope, pool: PoolState, left_behind: Baseline) -> None:
    stored, first = await _read(cluster), ReadyCounts(cluster.ctx.clock.time(), pool.uid, {}, {})
    await _write(
        stored, {own_key(pool): (_entry(stored, pool) or first).plus(left_behind).encode()}
    )


async def blockers(cluster: ClusterScope, pool: PoolState) -> list[Finding]:
    """Refuse, before any change, an entry that could only be overwritten unread."""
    try:
        await was_parked(cluster, pool)
    except BlockedError as error:
        return list(error.findings)
    return []


async def was_parked(cluster: ClusterScope, pool: PoolState) -> bool | None:
    """Return whether a park has emptied the pool since its last restore, if we may know."""
    stored = await _read(cluster)
    return None if stored.refusal else _entry(stored, pool) is not None


async def are_owed(cluster: ClusterScope, pool: PoolState) -> bool:
    """Return whether its park has left any workload short."""
    entry = _entry(await _read(cluster), pool)
    return bool(entry and entry.ready_before)


async def forget(cluster: ClusterScope, pool: PoolState) -> None:
    """Drop what an earlier park left, if the pool was woken by other means than `restore`."""
    await _write(await _read(cluster), {own_key(pool): None})


async def verify(cluster: ClusterScope, restored: Sequence[PoolState], consent: Consent) -> None:
    """Return once what ran on these pools at their park is Ready again."""
    stored = await _read(cluster)
    own = {own_key(pool): entry for pool in restored if (entry := _entry(stored, pool))}
    changes: dict[str, str | None] = {own_key(pool): None for pool in restored}
    baseline = Baseline()
    for entry in own.values():
        entry.add_to(baseline)
    if baseline.ready:
        pools = await every_pool(cluster)
        partners = _parked_with(cluster, own, stored, pools or ())
        request = DrainRequest(Purpose.DRAIN, lambda node: False, consent, DrainPolicy())
        request = with_growth(request, cluster, pools)
        if any(pool.sizing.on_demand for pool in restored):
            baseline.reopened_at = cluster.ctx.clock.time()
        groups = [as_group(pool) for pool, _ in partners]
        rest = await until_back(cluster.ctx, cluster.kube, request, baseline, groups)
        changes |= {own_key(pool): entry.plus(rest).encode() for pool, entry in partners}
        if pools:
            changes |= dict.fromkeys(await of_gone_pools(cluster, stored.data, pools))
    await _write(stored, changes)


async def held_essentials(cluster: ClusterScope, pools: Sequence[PoolState]) -> set[str]:
    """Return the keys of the pools whose park took the cluster's DNS or Karpenter down."""
    stored = await _read(cluster)
    entries = {pool.key: entry for pool in pools if (entry := _entry(stored, pool))}
    return {k for k, entry in entries.items() if any(map(_ESSENTIAL.search, entry.ready_before))}


def _parked_with(
    cluster: ClusterScope,
    own: Mapping[str, ReadyCounts],
    stored: ConfigMap,
    pools: Sequence[PoolState],
) -> list[tuple[PoolState, ReadyCounts]]:
    def are_related(one: ReadyCounts, other: ReadyCounts) -> bool:
        shared = one.ready_before.keys() & other.ready_before.keys()
        return bool(shared) or abs(one.at - other.at) < _TOGETHER

    parked = (
        p
        for p in pools
        if RECORD in p.marks and own_key(p) not in own
        if not is_retired(p, cluster.capabilities_of(p))
    )
    return [
        (pool, entry)
        for pool in parked
        if (entry := _entry(stored, pool)) and any(are_related(entry, e) for e in own.values())
    ]


def _entry(stored: ConfigMap, pool: PoolState) -> ReadyCounts | None:
    return counts_in(stored, own_key(pool), pool.uid)


async def _read(cluster: ClusterScope) -> ConfigMap:
    loss = "Whether what ran before a park comes back cannot be checked"
    stored = ConfigMap(cluster, PARKED, loss)
    await stored.read()
    stored.report_refusal()
    return stored


async def _write(stored: ConfigMap, changes: Mapping[str, str | None]) -> None:
    if not stored.refusal:
        await stored.write(changes)
        stored.report_refusal()
