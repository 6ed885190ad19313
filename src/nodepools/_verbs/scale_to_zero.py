"""`scale_to_zero`, which parks a pool."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nodepools._engine import changes, parked_workloads, record_copy
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.operation import RESTORE
from nodepools._engine.pause import pause_autoscaling, pause_steps, refuse_to_step_unrecorded
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_report import PoolPlan
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.pool_set import PoolOperation
from nodepools._engine.preflight import preflight
from nodepools._engine.record import can_grow
from nodepools._engine.removal import remove_all_machines
from nodepools._kube import Purpose
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Phase
from nodepools._model.values import counted
from nodepools.provider import Intent, PoolState
from nodepools.provider.marks import EMPTY, RECORD, RETIRED, refuse_later_formats


@dataclass(frozen=True, kw_only=True)
class ScaleToZero(PoolOperation):
    record: bool = True
    purpose: Purpose = Purpose.PARK

    can_skip_kubernetes = True
    leaves_paused = True
    undo = RESTORE

    @property
    def needs_record(self) -> bool:
        return self.record

    async def run(self, cluster: ClusterScope) -> None:
        await super().run(cluster)
        if self.drain and self.pools:
            await record_copy.prune(cluster)

    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        if plan.intent is not Intent.SCALE_TO_ZERO:  # It is parked already.
            await self._leave_empty(pool, drain)
            return
        await self._drop_old_marks(pool, drain)
        await self._stop_growth(pool)
        await self._copy_record(pool)
        await drain.start()
        await drain.until_empty()
        await remove_all_machines(drain)
        await drain.see_the_others_off()
        if pool.machines:
            await remove_all_machines(drain)
        await _record_as_parked(pool)
        await self._copy_record(pool)  # A restore that this call overtook may have removed it.

    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        pool.refuse_if_deleting()
        pool.record = pool.standing_record
        if self._is_parked(pool):
            if not self._marks_as_empty(pool):
                return PoolPlan()
            refuse_later_formats(pool.state.marks)
            return PoolPlan(after_drain=["mark it as empty before the park"])
        has_bounds = pool.state.has_size and can_grow(pool.state.sizing, pool.capabilities)
        if has_bounds and not (self.record or pool.record):
            refuse_to_step_unrecorded(pool, f"Parking {pool.id} changes its bounds.")
        found = [*_may_regrow(pool), *await preflight(pool, Intent.SCALE_TO_ZERO, others)]
        return PoolPlan(
            Intent.SCALE_TO_ZERO,
            before_drain=pause_steps(pool, store=self.record),
            after_drain=[f"remove {counted(len(pool.machines), 'machine')}"],
            findings=self.consent.applied(found),
        )

    async def check_kubernetes(self, drain: PoolDrain, plan: PoolPlan) -> Sequence[Finding]:
        pool = drain.pool
        return await parked_workloads.blockers(pool.cluster, pool.state) if pool.active else ()

    def _is_parked(self, pool: PoolScope) -> bool:
        sizing = pool.state.sizing
        if sizing.size or pool.machines or pool.busy:
            return False
        if pool.record:
            return pool.record.phase is Phase.PARKED
        # An empty pool has nothing to remember but its bounds.
        return not (sizing.autoscales if self.record else can_grow(sizing, pool.capabilities))

    def _marks_as_empty(self, pool: PoolScope) -> bool:
        """`restore(ALL)` must tell it from a pool whose record another tool has removed."""
        return self.is_whole_cluster and self.record and not {RECORD, EMPTY} & {*pool.state.marks}

    async def _leave_empty(self, pool: PoolScope, drain: PoolDrain) -> None:
        if self._marks_as_empty(pool):
            await pool.reconcile(lambda: changes.set_empty(pool, True))
        if {RECORD, EMPTY} & {*pool.state.marks}:
            await self._copy_record(pool)
        await drain.start()
        await drain.take_back_surges()

    async def _copy_record(self, pool: PoolScope) -> None:
        if self.drain:
            await record_copy.update(pool)

    async def _drop_old_marks(self, pool: PoolScope, drain: PoolDrain) -> None:
        """Drop what is left of an earlier park or replacement, which someone has undone by hand."""
        if EMPTY in pool.state.marks and not self.record:
            await pool.reconcile(lambda: changes.set_empty(pool, False))
        if drain.was_in_service and not pool.standing_record:
            await parked_workloads.forget(pool.cluster, pool.state)
        if drain.was_in_service and RETIRED in pool.state.marks:
            await pool.reconcile(lambda: changes.set_retired(pool, False))

    async def _stop_growth(self, pool: PoolScope) -> None:
        sizing = pool.state.sizing
        was_emptied = not sizing.size and not can_grow(sizing, pool.capabilities)
        await pause_autoscaling(pool, store=self.record)
        if was_emptied and not pool.owned_phases:
            pool.record = None  # An earlier call saw how it was. This one cannot tell.


async def _record_as_parked(pool: PoolScope) -> None:
    pool.record = pool.record and replace(pool.record, phase=Phase.PARKED)
    if pool.owned_phases:
        await pool.reconcile(lambda: changes.set_record(pool, pool.record))


def _may_regrow(pool: PoolScope) -> list[Finding]:
    if pool.capabilities.autoscaler_switch:
        return []
    message = (
        f"{pool.cluster.cloud} cannot stop an autoscaler from adding one machine to {pool.id} "
        "while pods are pending."
    )
    fix = "Park the autoscaler too, or scale down the workloads that would be pending."
    return [pool.finding(FindingCode.MAY_REGROW, message, fix)]
