"""`scale`: upwards it waits for Ready nodes, and downwards it removes only drained machines."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nodepools._engine import changes, parked_workloads
from nodepools._engine.operation import RESTORE
from nodepools._engine.pause import (
    acquire_record,
    pause_steps,
    refuse_to_step_unrecorded,
    warn_if_unrecorded,
)
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_report import PoolPlan
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.pool_set import PoolOperation
from nodepools._engine.preflight import preflight
from nodepools._engine.record import can_grow, is_in, record_to_keep
from nodepools._engine.refs import PoolRef
from nodepools._engine.removal import reconcile_drained, remove_all_machines, until_shut_down
from nodepools._engine.resize import (
    check_before_growing,
    grow,
    lift_cordons,
    release_record,
    unless_twin_finishes,
    until_in_service,
)
from nodepools._engine.specs import bounds_setter
from nodepools._engine.surplus import choose_surplus
from nodepools._kube import Node, Purpose
from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Phase, State, checked_count
from nodepools._model.values import counted
from nodepools._model.wording import Advice, Verb
from nodepools._verbs.scale_to_zero import ScaleToZero
from nodepools.provider import Change, Intent, Machine, PoolState, Sizing
from nodepools.provider.marks import EMPTY, RECORD


@dataclass(frozen=True, kw_only=True)
class Scale(PoolOperation):
    size: int
    record: bool = True
    ensured: Sizing | None = None
    """For `ensure_pool`: the new bounds to end with, under a phase that its next call resumes."""
    purpose: Purpose = Purpose.SCALE

    can_skip_kubernetes = True
    undo = RESTORE

    @property
    def needs_record(self) -> bool:
        return self.record and not self.ensured

    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        planned = self._goal(pool)
        if pool.busy:  # That may be another call's record, on its way.
            await pool.reconcile()
        pool.keeps_pause = pool.is_paused_by_drain
        wakes = RECORD in pool.state.marks and not pool.state.sizing.size
        self._choose_undo(pool)
        await self._call_off_growth(pool)
        goal = await self._acquire_record(pool, planned)
        await unless_twin_finishes(
            pool, self._resize(drain, goal), partial(_has_sizing, pool, goal)
        )
        if drain.grows:
            await drain.shared.owed.abandon([pool])
        if wakes and self.drain:
            await parked_workloads.forget(pool.cluster, pool.state)

    async def _resize(self, drain: PoolDrain, goal: Sizing) -> None:
        """Remove or add machines, put the autoscaling back, and remove the record."""
        pool = drain.pool
        if drain.machines:  # Before the first eviction: the surplus may have gone since the plan.
            await pool.with_retry(pool.list_machines)
            if not self._surplus(pool):
                drain.shared.assign(drain, ())
        await drain.start()
        if goal.size:
            await self._reach_size(drain, goal)
            while await _has_grown_before_it_was_fixed(pool, goal):
                await self._reach_size(drain, goal)
            if EMPTY in pool.state.marks:
                await pool.reconcile(lambda: changes.set_empty(pool, False))
        elif pool.machines or pool.state.sizing.size:
            await remove_all_machines(drain)

        def final() -> Sizing:
            """Bounds that we have never touched are as someone has last set them."""
            is_ours = pool.record or self.ensured
            return goal if is_ours else replace(goal, autoscaling=pool.state.sizing.autoscaling)

        await release_record(drain, final)

    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        pool.refuse_if_deleting()
        if refusal := pool.state.refuses.get("scale"):
            return PoolPlan(findings=[refusal])
        size, surplus, before, after = self.size, self._surplus(pool), [], []
        found = pool.blockers_to_growth(size)
        if (bounds := self._goal(pool).autoscaling) and not bounds.min <= size <= bounds.max:
            message = f"{pool.id} autoscales within {bounds}, so a size of {size} would not last."
            fix = Advice("Change the bounds first, with ", bounds_setter(pool.ref), ".")
            found.append(pool.finding(FindingCode.OUTSIDE_BOUNDS, message, fix, blocking=True))
        if self._needs_record(pool):
            if not self.record:
                refuse_to_step_unrecorded(
                    pool, f"Scaling {pool.id} changes its bounds for a while."
                )
            before = pause_steps(pool, store=self.record)
        if surplus:
            after.append(f"remove {counted(surplus, 'machine')}")
        elif pool.state.sizing.size != size:
            after.append(f"resize from {pool.state.sizing.size} to {size}")
        if before:
            after.append("put its autoscaling back, and remove its record")
        intent = (Intent.SHRINK if size else Intent.SCALE_TO_ZERO) if surplus else Intent.UPDATE
        found += self.consent.applied(await preflight(pool, intent, others))
        return PoolPlan(intent, before, after, found)

    def departing(self, drain: PoolDrain, nodes: Collection[Node]) -> Sequence[Machine]:
        return choose_surplus(drain.pool.active, nodes, self.size, drain.shared.protected_nodes)

    async def before_early_removal(self, pool: PoolScope) -> None:
        if not pool.record:  # Its autoscaler has added the surplus since the plan.
            await self._acquire_record(pool, self._goal(pool))

    async def check_kubernetes(self, drain: PoolDrain, plan: PoolPlan) -> Sequence[Finding]:
        drain.grows = self.size > drain.pool.state.sizing.size
        awaits_nodes = plan.intent is Intent.UPDATE and self.size
        return await check_before_growing(drain) if awaits_nodes else ()

    def _goal(self, pool: PoolScope) -> Sizing:
        record = pool.record or record_to_keep(pool.state, pool.capabilities)
        bounds = self.ensured.autoscaling if self.ensured else record.autoscaling
        return Sizing(self.size, bounds, record.detail)

    def _surplus(self, pool: PoolScope) -> int:
        return max(len(pool.active) - self.size, 0)

    def _needs_record(self, pool: PoolScope) -> bool:
        """Whether the bounds will be touched on the way, or already have been."""
        sizing, capabilities = pool.state.sizing, pool.capabilities
        if RECORD in pool.state.marks:
            return True
        if self._surplus(pool) or self.ensured:
            return sizing.autoscales or capabilities.pauses or not capabilities.autoscaler_switch
        pauses = sizing.autoscaling is not None and not capabilities.resizes_while_autoscaling
        return pauses and sizing.size != self.size

    def _phase(self, pool: PoolScope) -> Phase:
        if self.ensured:
            return Phase.ENSURING
        if self._surplus(pool):
            return Phase.SHRINKING
        # A twin, or an earlier run, that has got the size right is left its phase.
        record, has_size = pool.standing_record, pool.state.sizing.size == self.size
        shrank = record and record.phase is Phase.SHRINKING and has_size
        return Phase.SHRINKING if shrank else Phase.RESTORING

    def _choose_undo(self, pool: PoolScope) -> None:
        """A restore never shrinks a pool, and without a record it does not grow one."""
        if pool.ctx.undo and not (self._surplus(pool) and self._needs_record(pool)):
            is_idle = not pool.active and can_grow(pool.state.sizing, pool.capabilities)
            pool.ctx.undo = "" if is_idle else Advice(Verb("scale", (len(pool.active),)))

    async def _call_off_growth(self, pool: PoolScope) -> None:
        """A failure or a removal may leave a size set. On AKS the record's write asks for it."""

        async def next_change() -> Change | None:
            sizing = pool.state.sizing
            is_short = len(await pool.list_machines()) <= self.size < sizing.size
            return (
                await changes.resize(pool, Sizing(self.size))
                if is_short and not sizing.autoscaling
                else None
            )

        has_failed = pool.state.state is State.FAILED and RECORD in pool.state.marks
        if has_failed or is_in(pool.state, [Phase.SHRINKING]):
            await pool.reconcile(next_change)

    async def _acquire_record(self, pool: PoolScope, goal: Sizing) -> Sizing:
        """Take the pool over, stop its growth if it is to shrink, and return its final sizing."""
        pool.yields_to_park = not self._needs_record(pool)
        if pool.yields_to_park:
            return goal
        phases, before = (self._phase(pool),), record_to_keep(pool.state, pool.capabilities)
        acquiring = acquire_record(pool, phases, store=self.record)
        await unless_twin_finishes(pool, acquiring, partial(_has_sizing, pool, goal))
        warn_if_unrecorded(pool)
        goal = self._goal(pool) if pool.record else goal
        if self._surplus(pool):
            pausing = pool.reconcile(lambda: changes.stop_growth(pool))
            await unless_twin_finishes(pool, pausing, partial(_has_sizing, pool, goal))
            if pool.owned_phases and pool.state.sizing.size > before.size:
                # The record must cover the cap, or that would pass for someone's new bounds.
                await acquire_record(pool, phases, store=False)
        return goal

    async def _reach_size(self, drain: PoolDrain, goal: Sizing) -> None:
        pool = drain.pool
        before, had = pool.state.sizing.size, {machine.id for machine in pool.active}

        def has_drain() -> bool:
            """If someone else has removed the surplus, what ran on it is still seen through."""
            return len(pool.machines) > goal.size or bool(drain.machines or drain.node_names)

        shrinks = has_drain()
        while True:
            if has_drain():
                await reconcile_drained(drain, partial(self._remove_surplus, drain))
                await until_shut_down(pool)
            await pool.reconcile(partial(self._set_size, pool, goal, before))
            if not self._surplus(pool):
                break
        # More than the surplus may have been leaving, and new machines are waited for.
        shrinks &= sum(machine.id in had for machine in pool.active) >= goal.size
        await (lift_cordons if shrinks else until_in_service)(drain, restoring=False)
        may_have_autoscaled = goal.autoscaling and pool.state.sizing.autoscaling
        if pool.state.sizing.size != goal.size and not may_have_autoscaled:
            message = f"Something else has resized {pool.id} to {pool.state.sizing.size}."
            finding = pool.finding(FindingCode.OPPOSITE_CALL, message, blocking=True)
            raise BlockedError(f"{pool.id} is no longer this call's.", findings=[finding])

    async def _remove_surplus(self, drain: PoolDrain) -> Change | None:
        pool = drain.pool
        return await changes.remove_machines(pool, drain.machines) if self._surplus(pool) else None

    async def _set_size(self, pool: PoolScope, goal: Sizing, before: int) -> Change | None:
        await pool.list_machines()
        if pool.state.sizing.size < before < goal.size and not goal.autoscaling:
            return None  # A later call has shrunk it, with no record to show for that. It wins.
        # With machines to spare, a new size would let the cloud choose which go, undrained.
        if pool.state.sizing.size == goal.size or self._surplus(pool):
            return None
        old_bounds = await changes.stop_growth(pool) if self.ensured else None
        return old_bounds or await grow(pool, goal)


def scale_to(pool: PoolRef, size: int, **options: Any) -> PoolOperation:
    size = checked_count("size", size)
    return Scale(pool, size=size, **options) if size else ScaleToZero(pool, **options)


async def _has_grown_before_it_was_fixed(pool: PoolScope, goal: Sizing) -> bool:
    """With no switch for autoscaling, a removal leaves room to grow until the bounds are closed."""
    if goal.autoscaling or pool.capabilities.autoscaler_switch or pool.keeps_pause:
        return False
    if not pool.record:  # Then its bounds are not ours.
        return False
    await pool.reconcile(lambda: changes.set_autoscaling(pool, goal))
    return pool.state.sizing.size > goal.size


def _has_sizing(pool: PoolScope, goal: Sizing) -> bool:
    return (pool.state.sizing.size, pool.state.sizing.autoscaling) == (goal.size, goal.autoscaling)
