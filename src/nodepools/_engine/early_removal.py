"""Removing empty machines before the drain is over, because a pod waits for their Nodes to go.

Their cordons say how Ready each workload was. So that a later call can still see those through,
the counts are copied to a ConfigMap first.
"""

from collections.abc import Collection, Iterable, Sequence

from nodepools._drain import Baseline, Drainer
from nodepools._engine import changes
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.config_map import MACHINES, ConfigMap
from nodepools._engine.nodes import nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.preflight import preflight
from nodepools._engine.ready_counts import ReadyCounts, counts_in
from nodepools._engine.stored_keys import own_key
from nodepools._kube import Node
from nodepools._runtime import Wait
from nodepools.provider import Change, Impossible, Intent, Machine

_TIME_TO_GO = 600.0
"""For a machine to shut down, for its Node to go, and for the scheduler to notice."""
_ABANDONED_AFTER = 24 * 3600.0


async def remove_obstacles(pool: PoolScope, drainer: Drainer, among: Sequence[Machine]) -> None:
    """Remove those of these machines that fresh reads show to be in the way."""
    ids, confirmed = {machine.id for machine in among}, set[str]()

    def machines_of(names: Collection[str]) -> list[Machine]:
        nodes = [node for node in drainer.nodes() if node.name in names]
        return [each for each in pool.active if each.id in ids and nodes_of([each], nodes)]

    async def confirm() -> None:
        nonlocal confirmed
        await pool.refresh()
        ours = nodes_of([each for each in pool.active if each.id in ids], drainer.nodes())
        confirmed = await drainer.confirm_obstacles([node.name for node in ours])
        if confirmed and len(confirmed) >= len(pool.active) and await _must_keep_a_machine(pool):
            drainer.go_with_pool |= confirmed
            confirmed = set()

    async def next_change() -> Change | Wait | None:
        if not (machines := machines_of(confirmed)):
            # On EKS, a removal leaves room below the maximum.
            return await changes.stop_growth(pool)
        change = await changes.remove_machines(pool, machines)
        has_news = not confirmed <= drainer.obstacles()
        return Wait(0, until=lambda: True) if has_news else change

    await pool.reconcile(next_change, precondition=confirm)


async def _must_keep_a_machine(pool: PoolScope) -> bool:
    findings = await preflight(pool, Intent.SCALE_TO_ZERO, ())
    return any(isinstance(each, Impossible) for each in findings)


class OwedWorkloads:
    """The workloads that ran on machines which went early, until they have been seen whole."""

    def __init__(self, cluster: ClusterScope) -> None:
        loss = "If this call stops, the next cannot check what ran on the machines that go early"
        self._stored = ConfigMap(cluster, MACHINES, loss)
        self._clock = cluster.ctx.clock
        self._keys: set[str] = set()
        self.exist = False

    async def load(self, pools: Sequence[PoolScope], nodes: Collection[Node]) -> Baseline | None:
        """Return what an earlier call has left, unless a drain has begun anew since."""
        await self._stored.read()
        baseline, now = Baseline(), self._clock.time()
        for pool in pools:
            if counts := counts_in(self._stored, _key(pool), pool.state):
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

    async def forget(self, pool: PoolScope | None = None) -> None:
        """Drop those that this call has seen: one pool's, or all."""
        await self._drop(self._keys & {_key(pool)} if pool else set(self._keys))

    async def abandon(self, pools: Iterable[PoolScope]) -> None:
        """Drop what an earlier call has left on pools that are put back in service."""
        await self._drop(set(map(_key, pools)))

    async def _drop(self, keys: set[str]) -> None:
        if keys and await self._stored.read():
            await self._stored.write(dict.fromkeys(keys))
        self._keys -= keys


def _key(pool: PoolScope) -> str:
    return f"{own_key(pool.state)}.workloads"
