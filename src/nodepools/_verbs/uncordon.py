"""`uncordon`: it lifts our cordons, and nobody else's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nodepools._drain import uncordon
from nodepools._engine import parked_workloads
from nodepools._engine.count_copy import CountCopy
from nodepools._engine.nodes import checked_nodes, nodes_of
from nodepools._engine.pause import RESUME_STEP, resume_unrecorded
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_report import PoolPlan
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.pool_set import PoolOperation
from nodepools._engine.stopped import end_surges, stopped_nodes
from nodepools._kube import Node, Purpose, list_nodes
from nodepools._model.findings import FindingCode
from nodepools._model.values import listed
from nodepools._model.wording import Advice, Verb
from nodepools.provider import PoolState


@dataclass(frozen=True, kw_only=True)
class Uncordon(PoolOperation):
    uncordons = True

    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        if pool.active:
            await self._lift_cordons(pool)
        else:
            await drain.take_back_surges()
        if pool.state.sizing.autoscaling and await _reaches_kubernetes(drain):
            await CountCopy.of_pool(pool).call_off()
        if await _was_paused_by_drain(pool):
            await _resume_unless_drained_again(pool)

    async def _lift_cordons(self, pool: PoolScope) -> None:
        nodes = await checked_nodes(pool.cluster, [pool])
        if pool.busy and _cordoned_for_removal(pool, nodes):  # That operation may be the removal.
            await pool.reconcile()
            await pool.refresh()
            nodes = await checked_nodes(pool.cluster, [pool])
        is_going = pool.deleting or (pool.state.has_size and not pool.state.sizing.size)
        doomed = _cordoned_for_removal(pool, nodes) if is_going else []
        if doomed:
            names = listed(node.name for node in doomed)
            message = f"{pool.cloud} is about to remove {names}, so our cordon stays."
            pool.ctx.notice(pool.finding(FindingCode.BEING_DELETED, message))
        spared = [node for node in nodes_of(pool.active, nodes) if node not in doomed]
        await uncordon(pool.ctx, pool.cluster.kube, spared)
        if stopped_nodes(pool, nodes):
            await end_surges(pool, nodes)

    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        resumes = [RESUME_STEP] if await _was_paused_by_drain(pool) else []
        return PoolPlan(after_drain=["lift the cordons that nodepools placed", *resumes])


async def _reaches_kubernetes(drain: PoolDrain) -> bool:
    """A pool with no machines can do without it."""
    return bool(drain.pool.active) or await drain.shared.nodes_if_reachable() is not None


def _cordoned_for_removal(pool: PoolScope, nodes: Collection[Node]) -> list[Node]:
    own = nodes_of(pool.active, nodes)
    return [node for node in own if node.cordoned_for and node.cordoned_for.removes_machines]


async def _resume_unless_drained_again(pool: PoolScope) -> None:
    """A call that has overtaken this one needs the pause."""
    nodes = nodes_of(pool.active, await list_nodes(pool.ctx, pool.cluster.kube))
    if any(node.standing_cordon and node.cordoned_for is Purpose.DRAIN for node in nodes):
        message = f"A later drain has cordoned nodes of {pool.id}, so the pool stays paused."
        fix = Advice("Call ", Verb("uncordon"), " again when that drain is no longer needed.")
        pool.ctx.notice(pool.finding(FindingCode.OPPOSITE_CALL, message, fix))
    else:
        await resume_unrecorded(pool, drains_only=True)


async def _was_paused_by_drain(pool: PoolScope) -> bool:
    """A park with `record=False` has no record either, and is for `restore` to undo."""
    if not pool.is_paused_by_drain:
        return False
    return not (pool.deleting or await parked_workloads.was_parked(pool.cluster, pool.state))
