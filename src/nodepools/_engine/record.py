"""What a pool's record means, beside the pool as it is now."""

from collections.abc import Collection
from dataclasses import replace

from nodepools._model.info import Autoscaling, ParkedRecord, Phase
from nodepools.provider import Capabilities, PoolState, Sizing
from nodepools.provider.marks import RECORD, RETIRED, is_legible, read_record

# Where there is no switch, this is the least that can be left to an autoscaler.
_NARROWEST_BOUNDS = Autoscaling(0, 1)


def is_in(pool: PoolState, phases: Collection[Phase]) -> bool:
    record = read_record(pool.marks) if is_legible(pool.marks) else None
    return record is not None and record.phase in phases


def sizing_of(record: ParkedRecord) -> Sizing:
    return Sizing(record.size, record.autoscaling, record.detail)


def can_grow(sizing: Sizing, capabilities: Capabilities) -> bool:
    """Whether an empty pool is an autoscaler's to fill, rather than parked."""
    parked_bounds = None if capabilities.autoscaler_switch else _NARROWEST_BOUNDS
    return sizing.on_demand or sizing.autoscaling not in (None, parked_bounds)


def looks_parked(sizing: Sizing, capabilities: Capabilities) -> bool:
    has_parked_bounds = sizing.autoscaling == _NARROWEST_BOUNDS
    is_empty = not (sizing.size or sizing.on_demand)
    return is_empty or (has_parked_bounds and not capabilities.autoscaler_switch)


def standing_record(pool: PoolState, capabilities: Capabilities) -> ParkedRecord | None:
    """Return the pool's record, unless someone has woken the pool since it was parked.

    The record of a call that stopped halfway gives way to bounds that someone has set since.
    """
    if (record := read_record(pool.marks)) is None:
        return None
    if record.phase is not Phase.PARKED:
        is_outdated = not _is_our_doing(pool.sizing, record, capabilities)
        return with_bounds_of(pool.sizing, record) if is_outdated else record
    if capabilities.autoscaler_switch:
        woken = (pool.has_size and pool.sizing.size > 0) or pool.sizing.autoscales
    else:  # One machine within those bounds is the autoscaler's doing, not a decision.
        woken = pool.sizing.autoscaling != _NARROWEST_BOUNDS
    return None if woken else record


def with_bounds_of(live: Sizing, record: ParkedRecord) -> ParkedRecord:
    size = within(record.size, live.autoscaling)
    detail = live.detail if live.size else record.detail  # An empty pool has lost its zones' sizes.
    return replace(record, size=size, autoscaling=live.autoscaling, detail=detail)


def within(size: int, bounds: Autoscaling | None) -> int:
    return min(max(size, bounds.min), bounds.max) if bounds else size


def _is_our_doing(live: Sizing, record: ParkedRecord, capabilities: Capabilities) -> bool:
    """Whether the live bounds are the recorded ones, or the way in which we stop growth."""
    if (bounds := live.autoscaling) is None or bounds == record.autoscaling:
        return True
    if capabilities.autoscaler_switch:
        return False
    if record.detail == cap_detail(bounds.max):
        return True
    if record.phase is Phase.PARKING:  # A shrink by 0.1.0 had this phase, and lowered the minimum.
        return bounds == _NARROWEST_BOUNDS or bounds.max == record.size
    return bounds.max <= max(record.size, live.size, 1)


def cap_detail(maximum: int) -> str:
    """Where there is no switch, a removal leaves the maximum behind, and the record must own it."""
    return f"v1.cap{maximum}"


def has_loose_cap(pool: PoolState, capabilities: Capabilities) -> bool:
    """Whether a shrink has left bounds that, beside a park's record, would pass for new ones."""
    record = standing_record(pool, capabilities) if is_legible(pool.marks) else None
    if record is None or record.phase in (Phase.PARKING, Phase.PARKED):
        return False
    return pool.sizing.autoscaling not in (None, _NARROWEST_BOUNDS, record.autoscaling)


def is_retired(pool: PoolState, capabilities: Capabilities) -> bool:
    if RETIRED not in pool.marks:
        return False
    woken = (
        RECORD in pool.marks and is_legible(pool.marks) and not standing_record(pool, capabilities)
    )
    return not woken


def record_to_keep(pool: PoolState, capabilities: Capabilities) -> ParkedRecord:
    """Return the standing record, since the first one is the true one, or else a new one."""
    live = pool.sizing
    record = standing_record(pool, capabilities)
    if not pool.has_size:  # Its machines come back with its pods, and only what allows that counts.
        return replace(record or ParkedRecord(0), detail=live.detail)
    if not (record or live.size) and (parked := read_record(pool.marks)):
        return with_bounds_of(live, parked)  # An apply has put its bounds back, and woken nothing.
    has_its_size = (Phase.PARKED, Phase.RESTORING, Phase.REMOVING)
    if record and record.phase not in has_its_size and live.size > record.size:
        return replace(record, size=live.size)  # That run was abandoned, and the pool has grown.
    return record or ParkedRecord(live.size, live.autoscaling, live.detail)
