"""`restore`: a pool comes back as its record says, and never shrinks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nodepools._engine import changes, parked_workloads, record_copy
from nodepools._engine.pause import RESUME_STEP, acquire_record, resume_unrecorded
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_report import PoolPlan
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.pool_set import ALL_KINDS, Every, PoolOperation
from nodepools._engine.preflight import preflight
from nodepools._engine.readiness import why_stopped
from nodepools._engine.record import can_grow, is_retired, sizing_of, with_bounds_of
from nodepools._engine.resize import (
    check_before_growing,
    grow,
    lift_cordons,
    release_record,
    unless_twin_finishes,
    until_in_service,
)
from nodepools._engine.rest import Rest
from nodepools._engine.saved import Saved
from nodepools._engine.shared_drain import SharedDrain
from nodepools._model.errors import refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Autoscaling, ParkedRecord, Phase
from nodepools._model.wording import Advice, Option, Verb
from nodepools.provider import Change, Intent, PoolState, Sizing
from nodepools.provider.marks import (
    DETAIL,
    EMPTY,
    RECORD,
    RETIRED,
    read_record,
    refuse_later_formats,
)

_RECORD_DELAY = 600.0
"""How long the write of a record may take. A longer operation is something else."""


@dataclass(frozen=True, kw_only=True)
class Restore(PoolOperation):
    to: ParkedRecord | Mapping[str, Any] | None = None
    is_successor: bool = False
    """The pool is one that `replace` has made, so nothing ran there before."""
    stays_paused: bool = False
    """Stop at Ready nodes, with the record in place and autoscaling still off."""

    can_skip_kubernetes = True
    uncordons = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.to is not None:
            Saved.parse(self.to)

    @property
    def needs_record(self) -> bool:
        return self.to is None and not self.is_successor

    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        if not pool.capabilities.in_cluster:
            await self._acquire_record(pool)
        await drain.start()
        await drain.until_turn_to_wake()
        if pool.capabilities.in_cluster:  # A webhook that admits the write may have been parked.
            await self._acquire_record(pool)
        if not (pool.record or self.stays_paused):
            await self._look_for_late_record(pool)
        if pool.record:
            await unless_twin_finishes(pool, self._wake(pool, drain), lambda: _is_restored(pool))
        elif self.stays_paused:
            await until_in_service(drain, restoring=True)
        else:  # An unfinished delete of a fixed-size pool leaves no record, and only cordons.
            await resume_unrecorded(pool)
            await lift_cordons(drain, restoring=True)
        if not self.stays_paused:
            await self._update_marks(pool)
        if self.drain and (pool.record or _is_awake(pool)) and not self.is_successor:
            await record_copy.update(pool)

    async def verify(self, pools: Sequence[PoolScope], drain: SharedDrain) -> None:
        states = [p.state for p in pools if p.active or _is_awake(p) or self.to]
        if self.is_successor:
            return
        # An autoscaler may have emptied a pool that is in service.
        autoscales = any(pool.state.sizing.autoscaling for pool in pools)
        if states or (autoscales and await drain.nodes_if_reachable() is not None):
            await drain.owed.abandon(pools, drains_too=True)
        if states:
            for pool in () if self._wakes_controller else pools:
                await _refuse_to_wait_in_vain(pool)
            await parked_workloads.verify(pools[0].cluster, states, self.consent)

    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        if isinstance(self.pools, Every) and is_retired(pool.state, pool.capabilities):
            message = f"{pool.id} has been replaced by another pool."
            fix = "Restore it by name to go back."
            return PoolPlan(
                findings=[pool.finding(FindingCode.RETIRED, message, fix, blocking=True)]
            )
        if not (record := self._read_record(pool)):
            if pool.state.paused and (pool.state.sizing.size or not pool.state.has_size):
                return PoolPlan(after_drain=[RESUME_STEP, "lift our cordons"])
            return PoolPlan(findings=() if self.stays_paused else await self._why_no_record(pool))
        size, goal = pool.state.sizing.size, _goal(pool)
        steps = [f"grow from {size} to {record.size}"] if size < record.size else []
        awaits = ", and wait for Ready nodes" if pool.state.has_size else ""
        steps.append(f"lift our cordons{awaits}")
        steps += [f"set autoscaling to {goal.autoscaling}"] if record.autoscaling else []
        steps += [RESUME_STEP] if pool.state.paused else []
        steps += ["remove its record"] if RECORD in pool.state.marks else []
        found = pool.blockers_to_growth(record.size)
        if goal != sizing_of(record) and not self.stays_paused:
            message = (
                f"{pool.id} has outgrown its recorded bounds, {record.autoscaling}. "
                "The maximum is raised to its size, since restore never shrinks a pool."
            )
            found.append(pool.finding(FindingCode.BOUNDS_WIDENED, message))
        found += self.consent.applied(await preflight(pool, Intent.UPDATE, others))
        if self._wakes_controller:
            found = [each for each in found if each.code != FindingCode.CONTROLLER_DOWN]
        return PoolPlan(Intent.UPDATE, after_drain=steps, findings=found)

    async def check_kubernetes(self, drain: PoolDrain, plan: PoolPlan) -> Sequence[Finding]:
        record = drain.pool.record
        grows = record and (record.size or not drain.pool.state.has_size)
        return await check_before_growing(drain) if grows else ()

    def about_the_rest(self, rest: Rest) -> Iterable[Finding]:
        return rest.still_parked()

    @property
    def _wakes_controller(self) -> bool:
        """Whether a pool of another kind wakes first, and may bring a controller back."""
        return self.pools is ALL_KINDS or len(self.named_kinds) > 1

    def _read_record(self, pool: PoolScope) -> ParkedRecord | None:
        pool.refuse_if_deleting()
        refuse_later_formats(pool.state.marks)
        pool.record = self._record_of(pool)
        refuse_later_formats({DETAIL: pool.record.detail} if pool.record else {})
        return pool.record

    def _record_of(self, pool: PoolScope) -> ParkedRecord | None:
        """Bounds that someone has set since waking the pool are newer than the record's."""
        state = pool.state
        if self.to is not None:
            given = Saved.parse(self.to).record_for(pool.cluster.id, (state.key, state.spec.name))
            return given if state.has_size else replace(given, size=0, autoscaling=None)
        if not (record := read_record(state.marks)):
            return None
        if standing := pool.standing_record:
            return standing
        return with_bounds_of(state.sizing, record) if state.sizing.autoscaling else record

    async def _acquire_record(self, pool: PoolScope) -> None:
        if not (planned := pool.record):
            return
        acquire = partial(
            acquire_record,
            pool,
            (Phase.RESTORING,),
            choose=lambda: self._record_of(pool) or planned,
        )
        await acquire(store=False)
        # It has gone since the plan. Growth may pause the autoscaling, which it must remember.
        if self.to is None and not pool.owned_phases and pool.state.sizing.size < planned.size:
            await acquire(store=True)

    async def _look_for_late_record(self, pool: PoolScope) -> None:
        """The operation that is under way may be an earlier park, writing its record."""
        polling = pool.cluster.polling()
        while pool.busy and RECORD not in pool.state.marks and polling.elapsed < _RECORD_DELAY:
            await polling.wait(f"an operation on {pool.id} to end", explain=pool.problems)
            await pool.refresh()
        if RECORD in pool.state.marks:
            self._read_record(pool)
            await self._acquire_record(pool)

    async def _wake(self, pool: PoolScope, drain: PoolDrain) -> None:
        """Grow the pool, wait for its nodes, put its autoscaling back, and remove its record."""
        assert pool.record
        recorded = sizing_of(pool.record)
        # A twin has finished, so a smaller size would be an autoscaler's choice or a later call's.
        is_released = self.to is None and not pool.owned_phases

        async def grow_if_smaller() -> Change | None:
            is_due = pool.state.sizing.size < recorded.size and not is_released
            return await grow(pool, recorded) if is_due else None

        while True:
            await pool.reconcile(grow_if_smaller)
            size = pool.state.sizing.size
            await until_in_service(drain, restoring=True)
            if pool.state.sizing.size >= size:  # Else something shrank it as we waited.
                break
        if not self.stays_paused:
            await release_record(drain, lambda: _goal(pool))

    async def _update_marks(self, pool: PoolScope) -> None:
        record = pool.record if self.to is not None else None
        if record and not (record.size or can_grow(sizing_of(record), pool.capabilities)):
            await pool.reconcile(lambda: changes.set_record(pool, None))  # It is meant to be empty.
        elif record and EMPTY in pool.state.marks:
            await pool.reconcile(lambda: changes.set_empty(pool, False))
        if RETIRED in pool.state.marks:
            await pool.reconcile(lambda: changes.set_retired(pool, False))

    async def _why_no_record(self, pool: PoolScope) -> list[Finding]:
        """Another tool may have removed the record. Then only the cluster remembers the park."""
        if stopped := why_stopped(pool):
            return stopped
        sizing = pool.state.sizing
        was_parked = None
        if not _is_awake(pool) and self.drain:
            was_parked = await parked_workloads.was_parked(pool.cluster, pool.state)
        serves = sizing.size or can_grow(sizing, pool.capabilities)
        always_empty = self.is_whole_cluster and EMPTY in pool.state.marks
        if not was_parked and (serves or always_empty):
            return [pool.finding(FindingCode.NO_RECORD, f"{pool.id} is not parked.")]
        condition = "was parked" if was_parked else "is empty"
        unread = " Its copy in the cluster, if any, was not read." if was_parked is None else ""
        message = f"{pool.id} {condition}, and has no record of how it was.{unread}"
        fix = Advice(
            "Pass ",
            Verb("restore", options=(Option("to", ...),)),
            " the record from the park, or a record of a size and autoscaling, with a size of 0 "
            "if it is meant to be empty.",
        )
        return [pool.finding(FindingCode.NO_RECORD, message, fix, blocking=True)]


async def _refuse_to_wait_in_vain(pool: PoolScope) -> None:
    """Its pods get no machine while its controller is down."""
    if pool.state.sizing.on_demand and await parked_workloads.are_owed(pool.cluster, pool.state):
        found = await preflight(pool, Intent.UPDATE, ())
        down = (replace(f, blocking=True) for f in found if f.code == FindingCode.CONTROLLER_DOWN)
        refuse_blockers("bring back what ran before", down)


def _goal(pool: PoolScope) -> Sizing:
    """Return the recorded sizing, with the maximum raised if the pool has outgrown it."""
    assert pool.record
    size, bounds = max(pool.state.sizing.size, pool.record.size), pool.record.autoscaling
    if bounds and size > bounds.max:
        return Sizing(size, Autoscaling(bounds.min, size))
    return sizing_of(pool.record)


def _is_awake(pool: PoolScope) -> bool:
    """A pool that grows with its pods may have no machine, and be in service all the same."""
    return bool(pool.state.sizing.size or pool.state.sizing.on_demand)


def _is_restored(pool: PoolScope) -> bool:
    now, goal = pool.state.sizing, _goal(pool)
    return now.size >= goal.size and now.autoscaling == goal.autoscaling and not pool.state.paused
