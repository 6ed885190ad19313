"""What is shown of pools and clusters."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from nodepools._display.cards import Block, Card, Cell, Status, Table, Tone, labelled
from nodepools._display.text import short_name, sizing
from nodepools._model.errors import DeadlineError, NodePoolError
from nodepools._model.info import ClusterInfo, Phase, PoolInfo, State
from nodepools._model.values import counted

_PATIENCE = 30.0
_TONES = {
    State.READY: Tone.GOOD,
    State.DEGRADED: Tone.BAD,
    State.FAILED: Tone.BAD,
    State.STOPPED: Tone.QUIET,
}


def card(shown: Any) -> Card:
    match shown:
        case PoolInfo():
            return _pool(shown)
        case ClusterInfo():
            version = Table(labelled("Kubernetes", [shown.version or "unknown"]))
            return Card(shown.name, _status(shown), shown.id, [version])
        case list() if all(isinstance(each, PoolInfo) for each in shown):
            return inventory(shown)
        case list():
            return _handles(shown)
        case _:
            return _handle(shown)


def inventory(infos: Sequence[PoolInfo | ClusterInfo]) -> Card:
    pools = [info for info in infos if isinstance(info, PoolInfo)]
    clusters = [info for info in infos if isinstance(info, ClusterInfo)]
    blocks: list[Block] = []
    if clusters:
        rows = [(each.name, _status(each), each.version or "", each.id) for each in clusters]
        blocks.append(Table(rows, ("Cluster", "State", "Version", "Id")))
    if pools:
        columns = ("Pool", "State", "Size", "Machines", "Autoscaling", "Machine type")
        blocks.append(Table([_pool_row(pool) for pool in pools], columns))
        blocks += [f"{pool.name}: {each}" for pool in pools for each in pool.problems]
    counts = [counted(len(them), n) for them, n in ((clusters, "cluster"), (pools, "pool")) if them]
    homes = {pool.id.rpartition("/")[0] for pool in pools}
    return Card(", ".join(counts) or "Nothing here", None, ", ".join(sorted(homes)), blocks)


def _handle(handle: Any) -> Card:
    try:
        return card(handle.describe(timeout=_PATIENCE))
    except NodePoolError as error:
        status = Status(type(error).__name__, Tone.BAD)
        return Card(short_name(handle.id), status, handle.id, [error.message])


def describe_each(handles: Sequence[Any], timeout: float) -> Iterator[tuple[str, Any]]:
    """Yield each handle's id, and its info or its error. Running out of time ends the list."""
    give_up = time.monotonic() + timeout
    for index, handle in enumerate(handles):
        if (remaining := give_up - time.monotonic()) <= 0:
            yield handle.id, DeadlineError(f"Timed out, with {len(handles) - index} to describe.")
            return
        try:
            yield handle.id, handle.describe(timeout=remaining)
        except NodePoolError as error:
            yield handle.id, error


def _handles(handles: Sequence[Any]) -> Card:
    infos, trouble = [], []
    for id, found in describe_each(handles, _PATIENCE):
        if isinstance(found, NodePoolError):
            trouble.append(f"{short_name(id)}: {found.message}")
        else:
            infos.append(found)
    table = inventory(infos)
    title = table.title if infos or not trouble else "Could not describe them"
    return Card(title, None, table.subject, [*table.blocks, *trouble])


def _status(info: PoolInfo | ClusterInfo) -> Status:
    if isinstance(info, PoolInfo) and info.parked and info.state is State.READY:
        phase = info.parked.phase
        return Status(phase, Tone.QUIET if phase is Phase.PARKED else Tone.BUSY)
    return Status(info.state, _TONES.get(info.state, Tone.BUSY))


def _pool_row(pool: PoolInfo) -> Sequence[Cell]:
    size = f"{pool.size} (was {pool.parked.size})" if pool.parked else str(pool.size)
    bounds = str(pool.autoscaling or "off")
    return pool.name, _status(pool), size, str(pool.machines), bounds, pool.machine_type or ""


def _pool(pool: PoolInfo) -> Card:
    facts = {
        "Size": [str(pool.size)],
        "Machines": [str(pool.machines)],
        "Autoscaling": [str(pool.autoscaling or "off")],
        "Machine type": [pool.machine_type] if pool.machine_type else [],
        "Restores to": [sizing(pool.parked)] if pool.parked else [],
        "Labels": [f"{key}={value}" for key, value in sorted(pool.labels.items())],
        "Taints": [str(taint) for taint in pool.taints],
        "Problems": list(pool.problems),
    }
    rows = [row for label, values in facts.items() for row in labelled(label, values)]
    return Card(pool.name, _status(pool), pool.id, [Table(rows)])
