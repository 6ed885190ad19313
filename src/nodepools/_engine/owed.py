"""The workloads that a call must see through, although the nodes that they ran on are gone.

A node's cordon says how Ready each of its workloads was. So that those counts outlive the node,
they are copied to a ConfigMap before we remove it early, and wherever an autoscaler might.
"""

from collections.abc import Collection, Iterable, Sequence

from nodepools._drain import Baseline, Drainer
from nodepools._engine.config_map import MACHINES, ConfigMap, InCluster
from nodepools._engine.nodes import nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.ready_counts import ReadyCounts, counts_in
from nodepools._engine.stored_keys import own_key
from nodepools._kube import Node

_TIME_TO_GO = 600.0
"""For a machine to shut down, for its Node to go, and for the scheduler to notice."""
_ABANDONED_AFTER = 24 * 3600.0
_LOSS = "If this call stops, the next cannot check what ran on the nodes that have gone by then"


class OwedWorkloads:
    """Those of the pools in one call, until they have been seen whole."""

    def __init__(self, cluster: InCluster) -> None:
        self._stored = stored_counts(cluster)
        self._clock = cluster.ctx.clock
        self._keys: set[str] = set()
        self.exist = False

    async def load(
        self, pools: Sequence[PoolScope], nodes: Collection[Node], *, of_early_removals: bool
    ) -> Baseline | None:
        """Return what an earlier call has left, unless a drain has begun anew since."""
        await self._stored.read()
        baseline, now = Baseline(), self._clock.time()
        for pool in pools:
            if copy := counts_in(self._stored, _copy_key(pool), pool.state.uid):
                self._keys.add(_copy_key(pool))
                if has_outlived_a_node(copy, nodes, now):
                    copy.add_to(baseline)
            if of_early_removals and (
                counts := counts_in(self._stored, _key(pool), pool.state.uid)
            ):
                self._keys.add(_key(pool))
                cordons = (node.cordon for node in nodes_of(pool.active, nodes))
                began = min((cordon.at for cordon in cordons if cordon), default=0)
                if max(began, now - _ABANDONED_AFTER) <= counts.at:
                    counts.add_to(baseline)
                    baseline.patient_until = max(baseline.patient_until, counts.at + _TIME_TO_GO)
        self.exist = bool(baseline.ready)
        return baseline if self.exist else None

    async def remember(self, pool: PoolScope, ran: Baseline) -> None:
        counts = ReadyCounts(self._clock.time(), pool.state.uid, {}, {}).plus(ran)
        self._keys.add(_key(pool))
        self.exist = True
        await self._stored.write({_key(pool): counts.encode()})
        self._stored.report_refusal()

    async def copy(self, pool: PoolScope, drainer: Drainer, names: Collection[str]) -> None:
        self._keys.add(key := _copy_key(pool))
        await copy_counts(self._stored, key, pool.state.uid, drainer, names, self._clock.time())

    async def forget(self, pool: PoolScope | None = None) -> None:
        """Drop those that this call has seen: one pool's, or all."""
        await self._drop(self._keys & {_key(pool), _copy_key(pool)} if pool else set(self._keys))

    async def abandon(self, pools: Iterable[PoolScope]) -> None:
        """Drop what an earlier call has left on pools that are put back in service."""
        await self._drop({key(pool) for pool in pools for key in (_key, _copy_key)})

    async def abandon_copy(self, pool: PoolScope) -> None:
        await self._drop({_copy_key(pool)})

    async def _drop(self, keys: set[str]) -> None:
        if keys:
            await self._stored.remove(keys)
        self._keys -= keys


def stored_counts(cluster: InCluster) -> ConfigMap:
    return ConfigMap(cluster, MACHINES, _LOSS)


async def copy_counts(
    stored: ConfigMap,
    key: str,
    incarnation: str | None,
    drainer: Drainer,
    names: Collection[str],
    now: float,
) -> None:
    """Store what ran on these nodes, which an autoscaler may remove once they are empty."""
    if not (ran := drainer.what_ran(on=names)).ready:
        return
    await stored.read()
    nodes, earlier = drainer.nodes(), counts_in(stored, key, incarnation)
    at, uids = now, {node.uid for node in nodes if node.name in names}
    if earlier and _stands(earlier, nodes, now):
        earlier.add_to(ran)
        at, uids = earlier.at, uids.union(earlier.nodes)
    await stored.write({key: ReadyCounts(at, incarnation, {}, {}, sorted(uids)).plus(ran).encode()})
    stored.report_refusal()


def has_outlived_a_node(copy: ReadyCounts, nodes: Collection[Node], now: float) -> bool:
    return _stands(copy, nodes, now) and not {node.uid for node in nodes} >= set(copy.nodes)


def _stands(copy: ReadyCounts, nodes: Collection[Node], now: float) -> bool:
    """Whoever uncordons one of its nodes has called the drain off."""
    in_service = {node.uid for node in nodes if not node.unschedulable}
    return in_service.isdisjoint(copy.nodes) and now - copy.at < _ABANDONED_AFTER


def _key(pool: PoolScope) -> str:
    return f"{own_key(pool.state)}.workloads"


def _copy_key(pool: PoolScope) -> str:
    return f"{own_key(pool.state)}.drain"
