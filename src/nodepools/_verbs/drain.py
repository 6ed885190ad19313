"""`drain`: the pods move, and the machines stay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nodepools._drain import DrainRequest
from nodepools._engine.operation import RESTORE
from nodepools._engine.pause import pause_autoscaling, pause_steps
from nodepools._engine.pool_report import PoolPlan
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.pool_set import PoolOperation
from nodepools._engine.preflight import preflight, side_effects
from nodepools._engine.record import can_grow
from nodepools._engine.shared_drain import PoolDrain
from nodepools._kube import Purpose
from nodepools._model.wording import Advice, Verb
from nodepools.provider import Intent, PoolState


@dataclass(frozen=True, kw_only=True)
class Drain(PoolOperation):
    may_remove: bool = False
    """For `replace`, if the machines are to go afterwards."""

    @property
    def undo(self) -> str:
        return RESTORE if self.stop_growth else Advice(Verb("uncordon"))

    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        if plan.intent:
            await pause_autoscaling(pool, store=True)
        await drain.start()
        await drain.until_empty()

    def drain_request(self) -> DrainRequest:
        return replace(super().drain_request(), may_remove=self.may_remove)

    async def before_early_removal(self, pool: PoolScope) -> None:
        if not pool.record:
            await pause_autoscaling(pool, store=True)

    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        if not self.stop_growth:
            return PoolPlan()
        sizing, intent, steps, found = pool.state.sizing, None, [], []
        autoscales = sizing.autoscaling if sizing.size else can_grow(sizing, pool.capabilities)
        if autoscales or pool.state.held:
            intent, steps = Intent.UPDATE, pause_steps(pool, store=True)
            found = await preflight(pool, intent, others)
        # Infrastructure tools drain in this way, and then delete the pool themselves.
        if self.purpose is Purpose.DRAIN and not pool.deleting:
            found += await side_effects(pool, others)
        return PoolPlan(intent, steps, findings=self.consent.applied(found))
