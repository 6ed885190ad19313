"""Changes to a pool, for `PoolScope.reconcile` to send. Each is None if it is already so."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import methodcaller

from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.record import can_grow, cap_detail, is_retired
from nodepools._model.errors import BlockedError
from nodepools._model.info import ParkedRecord, Phase
from nodepools._model.wording import Advice, Option, Verb
from nodepools.provider import Change, Machine, Sizing
from nodepools.provider.marks import EMPTY, RETIRED, read_record, with_record

_SOONER_THAN_A_PERSON = 3600.0


async def set_autoscaling(pool: PoolScope, goal: Sizing) -> Change | None:
    return await pool.call(lambda driver: driver.set_autoscaling(pool.state, goal))


async def stop_growth(pool: PoolScope) -> Change | None:
    if pool.capabilities.pauses:
        return await _pause(pool)
    is_due = pool.may_grow or pool.state.held
    return await set_autoscaling(pool, Sizing(pool.state.sizing.size)) if is_due else None


async def _pause(pool: PoolScope) -> Change | None:
    # The pods of a few named nodes may have nowhere to go but new machines of the same pool.
    keep_growing = not pool.state.has_size and Phase.REMOVING in pool.owned_phases
    change = await pool.call(methodcaller("pause", pool.state, keep_growing=keep_growing))
    if not isinstance(change, Change):
        pool.has_paused = not keep_growing
        return None
    _refuse_to_take_turns(pool)

    def send() -> None:
        change.send()
        pool.has_paused = not keep_growing

    return replace(change, send=send)


def _refuse_to_take_turns(pool: PoolScope) -> None:
    """Calls that do not wait would pause it, and another tool undo that, for ever."""
    is_recent = pool.ctx.clock.time() - pool.state.paused_at < _SOONER_THAN_A_PERSON
    if pool.cluster.stepping and is_recent and (reverted := pool.state.reverted):
        way = Advice(" Then call ", Verb("restore"), ", or pass ", Option("wait", True), ".")
        finding = replace(reverted, fix=reverted.fix + way)
        raise BlockedError(f"{pool.id} does not stay paused.", findings=[finding])


async def resize(pool: PoolScope, goal: Sizing) -> Change | None:
    change = await pool.call(lambda driver: driver.resize(pool.state, goal))
    return change and replace(change, starts_machines=goal.size > len(pool.active))


async def add_machines(pool: PoolScope, zones: Sequence[str]) -> Change | None:
    change = await pool.call(lambda driver: driver.add_machines(pool.state, zones))
    return change and replace(change, starts_machines=True)


async def remove_machines(pool: PoolScope, machines: Sequence[Machine]) -> Change | None:
    sizing = pool.state.sizing
    if sizing.size > len(pool.machines):  # Or the cloud would replace what goes.
        return await resize(pool, Sizing(len(pool.machines)))
    record = read_record(pool.state.marks) if pool.owned_phases else None
    cap = sizing.autoscaling.max if sizing.autoscaling else sizing.size
    if record and cap != record.size and not pool.capabilities.autoscaler_switch:
        marks = with_record(pool.state.marks, replace(record, detail=cap_detail(cap)))
        if noting := await set_marks(pool, marks, f"record a maximum of {cap} as ours"):
            return noting
    return await pool.call(lambda driver: driver.remove_machines(pool.state, machines))


async def set_record(pool: PoolScope, record: ParkedRecord | None) -> Change | None:
    marks, sizing = with_record(pool.state.marks, record), pool.state.sizing
    if record is None and not (sizing.size or can_grow(sizing, pool.capabilities)):
        marks[EMPTY] = "v1"  # It is back as it was, which was empty.
    rests = record is not None and record.phase in (Phase.PARKING, Phase.PARKED, Phase.REMOVING)
    if not (rests and is_retired(pool.state, pool.capabilities)):
        marks.pop(RETIRED, None)
    words = f"record it as {record.phase}" if record else "remove its record"
    return await set_marks(pool, marks, words)


async def set_retired(pool: PoolScope, retired: bool) -> Change | None:
    return await _set_flag(pool, RETIRED, retired, "retired" if retired else "in service")


async def set_empty(pool: PoolScope, empty: bool) -> Change | None:
    return await _set_flag(pool, EMPTY, empty, "empty before the park" if empty else "in use")


async def _set_flag(pool: PoolScope, mark: str, is_set: bool, meaning: str) -> Change | None:
    others = {key: value for key, value in pool.state.marks.items() if key != mark}
    marks = {mark: "v1", **pool.state.marks} if is_set else others
    return await set_marks(pool, marks, f"mark it as {meaning}")


async def set_marks(pool: PoolScope, marks: Mapping[str, str], description: str) -> Change | None:
    if marks == pool.state.marks:
        return None
    change = await pool.call(lambda driver: driver.set_marks(pool.state, marks))
    return change and replace(change, description=description)
