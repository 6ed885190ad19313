"""`uncordon`: it lifts our cordons, and nobody else's."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodepools._drain import uncordon
from nodepools._engine import parked_workloads
from nodepools._engine.nodes import checked_nodes, nodes_of
from nodepools._engine.pause import RESUME_STEP, resume_unrecorded
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_report import PoolPlan
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.pool_set import PoolOperation
from nodepools._engine.stopped import end_surges, stopped_nodes
from nodepools.provider import PoolState


@dataclass(frozen=True, kw_only=True)
class Uncordon(PoolOperation):
    uncordons = True

    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        if pool.active:
            await self._lift_cordons(pool)
        else:
            await drain.take_back_surges()
        if await _was_paused_by_drain(pool):
            await resume_unrecorded(pool)

    async def _lift_cordons(self, pool: PoolScope) -> None:
        nodes = await checked_nodes(pool.cluster, [pool])
        await uncordon(pool.ctx, pool.cluster.kube, nodes_of(pool.active, nodes))
        if stopped_nodes(pool, nodes):
            await end_surges(pool, nodes)

    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        resumes = [RESUME_STEP] if await _was_paused_by_drain(pool) else []
        return PoolPlan(after_drain=["lift the cordons that nodepools placed", *resumes])


async def _was_paused_by_drain(pool: PoolScope) -> bool:
    """A park with `record=False` has no record either, and is for `restore` to undo."""
    if not pool.is_paused_by_drain:
        return False
    return not (pool.deleting or await parked_workloads.was_parked(pool.cluster, pool.state))
