"""Taking a pool over: its record first, and then a pause of its autoscaling."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nodepools._engine import changes
from nodepools._engine.operation import RESTORE
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.record import has_loose_cap, is_in, looks_parked, record_to_keep, sizing_of
from nodepools._model.errors import InvalidInputError
from nodepools._model.info import ParkedRecord, Phase
from nodepools._model.wording import Advice, Option, Verb
from nodepools._runtime import Wait
from nodepools.provider import Change, Poll, Sizing
from nodepools.provider.marks import RECORD, read_record, with_record

PAUSE_STEP = "stop it from starting or ending machines by itself"
RESUME_STEP = "let it start and end machines by itself again"
_READ_LAG = 3.0


def pause_steps(pool: PoolScope, *, store: bool) -> list[str]:
    steps, record = [], record_to_keep(pool.state, pool.capabilities)
    if store:
        bounds = f" and autoscaling {record.autoscaling}" if record.autoscaling else ""
        steps.append(
            f"record size {record.size}{bounds}" if pool.state.has_size else "record its limits"
        )
    if pool.may_grow:
        steps.append(PAUSE_STEP if pool.capabilities.pauses else "stop its autoscaling")
    return steps


async def pause_autoscaling(
    pool: PoolScope, *, store: bool, choose: Callable[[], ParkedRecord] | None = None
) -> None:
    """Record size and autoscaling, then stop the pool's growth."""
    await acquire_record(pool, (Phase.PARKING, Phase.PARKED), store=store, choose=choose)
    warn_if_unrecorded(pool)
    await pool.reconcile(lambda: changes.stop_growth(pool))


async def acquire_record(
    pool: PoolScope,
    phases: tuple[Phase, ...],
    *,
    store: bool,
    choose: Callable[[], ParkedRecord] | None = None,
) -> None:
    """Put the pool's record in the first of `phases`, which takes it over from an opposite call.

    Without `store`, a pool that has no record gets none, and only this call remembers it.
    """
    on_pool = written = waited = False
    parked = read_record(pool.state.marks) if is_in(pool.state, [Phase.PARKED]) else None
    if pool.had_record is None:
        pool.had_record = RECORD in pool.state.marks

    async def next_change() -> Change | Wait | None:
        nonlocal on_pool, waited
        state = pool.state
        is_lost = RECORD not in state.marks and looks_parked(state.sizing, pool.capabilities)
        # An apply has just removed it. But so does a twin that restores the pool to no machines.
        if parked and is_lost and (parked.size or not written):
            state = replace(state, marks=with_record(state.marks, parked))
        on_pool = RECORD in state.marks or store
        if written and on_pool and not is_in(state, phases):
            if not waited:
                waited = True
                return Wait(_READ_LAG, f"{pool.cloud} to show a change to {pool.id}")
            pool.owned_phases = phases  # A later call has been quicker than our read. It wins.
            pool.check_ownership(has_seen_record=False)
        if phases[0] is Phase.PARKING and has_loose_cap(state, pool.capabilities):
            return await changes.set_autoscaling(pool, Sizing(state.sizing.size))
        record = choose() if choose else record_to_keep(state, pool.capabilities)
        pool.record = replace(record, phase=phases[0])
        change = await changes.set_record(pool, pool.record) if on_pool else None
        return change and replace(change, send=partial(send, change))

    def send(change: Change) -> Poll | None:
        nonlocal written
        poll = change.send()
        written = True
        return poll

    await pool.reconcile(next_change)
    pool.owned_phases = phases if on_pool else ()


def warn_if_unrecorded(pool: PoolScope) -> None:
    """With no record on the pool, only the caller's copy can undo the call."""
    if not pool.owned_phases and pool.ctx.undo == RESTORE:
        pool.ctx.undo = Advice(Verb("restore", options=(Option("to", ...),)))


def refuse_to_step_unrecorded(pool: PoolScope, why: str) -> None:
    if pool.cluster.stepping:
        options = Advice(Option("record", False), ", ", Option("wait", False))
        raise InvalidInputError(
            f"{why} With " + options + " would leave nothing to remember them by."
        )


async def resume_autoscaling(pool: PoolScope, record: ParkedRecord) -> None:
    """Take back `pause_autoscaling`."""

    async def next_change() -> Change | None:
        bounds = await changes.set_autoscaling(pool, sizing_of(record))
        return bounds or await changes.set_record(pool, None)

    pool.owned_phases = (Phase.PARKING, None)
    await pool.reconcile(next_change)
    pool.record = None


async def resume_unrecorded(pool: PoolScope, *, drains_only: bool = False) -> None:
    """Take back a pause, or a hold, for which there is no record."""

    async def next_change() -> Change | None:
        is_due = pool.is_paused_by_drain if drains_only else pool.state.held or pool.state.paused
        return await changes.set_autoscaling(pool, pool.state.sizing) if is_due else None

    if pool.state.held or pool.state.paused:
        await pool.reconcile(next_change)
