"""What ran on machines that went early, for a later call to see through.

Their cordons say how Ready each workload was, so the counts are copied to a ConfigMap first.
"""

from collections.abc import Collection, Sequence

from nodepools._drain import Baseline
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.config_map import MACHINES, ConfigMap
from nodepools._engine.count_copy import copy_key
from nodepools._engine.nodes import nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.ready_counts import ABANDONED_AFTER, ReadyCounts, counts_in, is_from_before
from nodepools._engine.stored_keys import own_key
from nodepools._kube import Node

_TIME_TO_GO = 600.0
"""For a machine to shut down, for its Node to go, and for the scheduler to notice."""


class OwedWorkloads:
    """The workloads that ran on machines which went early, until they have been seen whole."""

    def __init__(self, cluster: ClusterScope) -> None:
        loss = "If this call stops, the next cannot check what ran on the machines that go early"
        self._stored = ConfigMap(cluster, MACHINES, loss)
        self._clock = cluster.ctx.clock
        self._began = self._clock.time()
        self._keys: set[str] = set()
        self.exist = False

    async def load(self, pools: Sequence[PoolScope], nodes: Collection[Node]) -> Baseline | None:
        """Return what an earlier call has left, unless a drain has begun anew since."""
        await self._stored.read()
        baseline, now = Baseline(), self._clock.time()
        for pool in pools:
            if counts := counts_in(self._stored, _key(pool), pool.state.uid):
                self._keys.add(_key(pool))
                cordons = (node.cordon for node in nodes_of(pool.active, nodes))
                began = min((cordon.at for cordon in cordons if cordon), default=0)
                if max(began, now - ABANDONED_AFTER) <= counts.at:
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

    async def forget(self, pool: PoolScope | None = None) -> None:
        """Drop those that this call has seen: one pool's, or all."""
        if keys := self._keys & {_key(pool)} if pool else set(self._keys):
            await self._stored.remove(keys)
        self._keys -= keys

    async def abandon(self, pools: Sequence[PoolScope], *, drains_too: bool = False) -> None:
        """Drop what an earlier removal has left on pools that are put back in service."""
        keys = {key for pool in pools for key in (_key(pool), copy_key(pool, for_removal=True))}
        if drains_too:
            keys.update(copy_key(pool, for_removal=False) for pool in pools)
        await self._stored.read()
        earlier = (key for key in keys if is_from_before(self._stored, key, self._began))
        await self._stored.write(dict.fromkeys(earlier))


def _key(pool: PoolScope) -> str:
    return f"{own_key(pool.state)}.workloads"
