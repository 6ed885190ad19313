"""A copy of the Ready counts on a drain's cordons, where an autoscaler may remove the nodes."""

import hashlib
from collections.abc import Collection
from typing import Self

from nodepools._drain import Baseline, Drainer
from nodepools._engine.config_map import MACHINES, ConfigMap, InCluster
from nodepools._engine.nodes import nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.ready_counts import ABANDONED_AFTER, ReadyCounts, counts_in, is_from_before
from nodepools._engine.stored_keys import own_key
from nodepools._kube import Node, Purpose
from nodepools.provider.marks import RECORD

_LOSS = "If this call stops, the next cannot check what ran on nodes that an autoscaler has removed"


class CountCopy:
    def __init__(self, cluster: InCluster, key: str, incarnation: str | None = None) -> None:
        self._stored = ConfigMap(cluster, MACHINES, _LOSS)
        self._ctx, self._clock = cluster.ctx, cluster.ctx.clock
        self._key = key
        self._incarnation = incarnation
        self._may_exist = False

    @classmethod
    def of_pool(cls, pool: PoolScope, *, for_removal: bool = False) -> Self:
        """A removal ends with the pool's record, and a mere drain with its cordons."""
        incarnation = pool.state.uid or ",".join(sorted(pool.state.groups)) or None
        return cls(pool.cluster, copy_key(pool, for_removal=for_removal), incarnation)

    @classmethod
    def of_selector(cls, cluster: InCluster, selector: str) -> Self:
        digest = hashlib.sha256("".join(selector.split()).encode()).hexdigest()
        return cls(cluster, f"_selector_{digest[:8]}")

    async def recover(self, nodes: Collection[Node], baseline: Baseline) -> None:
        """Add its counts to `baseline`, if one of its nodes has gone."""
        present = {node.uid for node in nodes}
        if (copy := await self._read(nodes)) and not present.issuperset(copy.cordons):
            copy.add_to(baseline)

    async def save(self, drainer: Drainer, names: Collection[str]) -> None:
        if not (ran := drainer.what_ran(on=names)).ready:
            return
        nodes = drainer.nodes()
        cordons = {n.uid: n.cordon.at for n in nodes if n.name in names and n.cordon}
        at = self._clock.time()
        if earlier := await self._read(nodes):
            earlier.add_to(ran)
            at, cordons = earlier.at, {**earlier.cordons, **cordons}
        copy = ReadyCounts(at, self._incarnation, {}, {}, cordons).plus(ran)
        self._may_exist = True
        await self._stored.write({self._key: copy.encode()})
        self._stored.report_refusal()

    async def forget(self) -> None:
        """Remove it if this call has seen it, now that its workloads are whole."""
        if self._may_exist:
            await self._stored.remove([self._key])
            self._may_exist = False

    async def call_off(self) -> None:
        """Remove what the drains before this call have left."""
        await self._stored.read()
        if is_from_before(self._stored, self._key, self._clock.time() - self._ctx.elapsed):
            await self._stored.write({self._key: None})

    async def _read(self, nodes: Collection[Node]) -> ReadyCounts | None:
        """Whoever has lifted one of its cordons has called that drain off."""
        await self._stored.read()
        self._may_exist = self._key in self._stored.data
        copy = counts_in(self._stored, self._key, self._incarnation)
        if copy is None or self._clock.time() - copy.at > ABANDONED_AFTER:
            return None
        left = (node for node in nodes if node.uid in copy.cordons)
        stands = (n.standing_cordon and n.standing_cordon.at == copy.cordons[n.uid] for n in left)
        return copy if all(stands) else None


class PoolCopies:
    """Those that concern one call on one pool."""

    def __init__(self, pool: PoolScope, purpose: Purpose) -> None:
        drains = removals = None
        may_have_autoscaled = pool.state.sizing.autoscaling or RECORD in pool.state.marks
        # A scale takes only some nodes, so what a drain of them all has left is not its affair.
        if may_have_autoscaled and purpose is not Purpose.SCALE:
            drains = CountCopy.of_pool(pool)
        if purpose.removes_machines and _shrinks_while_paused(pool):
            removals = CountCopy.of_pool(pool, for_removal=True)
        self._pool = pool
        self._own = removals if purpose.removes_machines else drains
        self._all = [copy for copy in (drains, removals) if copy]

    def __bool__(self) -> bool:
        return bool(self._all)

    async def recover(self, nodes: Collection[Node], baseline: Baseline) -> None:
        """A Node whose machine is shutting down is no longer drained, so it counts as gone."""
        for copy in self._all:
            await copy.recover(nodes_of(self._pool.active, nodes), baseline)

    async def save(self, drainer: Drainer, names: Collection[str]) -> None:
        if self._own and self._pool.state.sizing.autoscaling:
            await self._own.save(drainer, names)

    async def forget(self) -> None:
        for copy in self._all:
            await copy.forget()


def copy_key(pool: PoolScope, *, for_removal: bool) -> str:
    return f"{own_key(pool.state)}.{'emptying' if for_removal else 'drain'}"


def _shrinks_while_paused(pool: PoolScope) -> bool:
    """Its pause stops launches, and leaves the bounds within which an autoscaler ends machines."""
    return pool.capabilities.pauses and bool(pool.state.sizing.autoscaling)
