"""What is shown of each value and handle."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nodepools._display.cards import Block, Card, Cell, Findings, Remark, Status, Table, Tone
from nodepools._display.text import without_paths
from nodepools._display.timeline import Timeline
from nodepools._model.errors import NodePoolError
from nodepools._model.findings import Finding
from nodepools._model.info import ClusterInfo, ParkedRecord, Phase, PoolInfo, State
from nodepools._model.results import Plan, PodMove, Result
from nodepools._model.values import counted

_MOST_ROWS = 30
_PATIENCE = 30.0
_ABOUT = re.compile(r"([a-z]+://\S+): ")
_TONES = {
    State.READY: Tone.GOOD,
    State.DEGRADED: Tone.BAD,
    State.FAILED: Tone.BAD,
    State.STOPPED: Tone.QUIET,
}


def card(shown: Any) -> Card:
    """A handle, alone or in a list, is described first. Nothing else makes a request."""
    match shown:
        case Plan():
            return _plan(shown)
        case Result():
            return _result(shown)
        case PoolInfo():
            return _pool(shown)
        case ClusterInfo():
            version = Table([("Kubernetes", shown.version or "unknown")])
            return Card(shown.name, _status(shown), shown.id, [version])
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
        blocks += [Remark(f"{pool.name}: {each}") for pool in pools for each in pool.problems]
    counts = [counted(len(them), n) for them, n in ((clusters, "cluster"), (pools, "pool")) if them]
    homes = {pool.id.rpartition("/")[0] for pool in pools}
    return Card(", ".join(counts) or "Nothing here", None, ", ".join(sorted(homes)), blocks)


def _handle(handle: Any) -> Card:
    try:
        return card(handle.describe(timeout=_PATIENCE))
    except NodePoolError as error:
        status = Status(type(error).__name__, Tone.BAD)
        return Card(without_paths(handle.id), status, handle.id, [Remark(error.message)])


def _handles(handles: Sequence[Any]) -> Card:
    infos, trouble = [], []
    give_up = time.monotonic() + _PATIENCE
    for index, handle in enumerate(handles):
        if (remaining := give_up - time.monotonic()) <= 0:
            trouble.append(Remark(f"No time was left to describe {len(handles) - index} more."))
            break
        try:
            infos.append(handle.describe(timeout=remaining))
        except NodePoolError as error:
            trouble.append(Remark(f"{without_paths(handle.id)}: {error.message}"))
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
        "Restores to": [_sizing(pool.parked)] if pool.parked else [],
        "Labels": [f"{key}={value}" for key, value in sorted(pool.labels.items())],
        "Taints": [str(taint) for taint in pool.taints],
        "Problems": list(pool.problems),
    }
    rows = [row for label, values in facts.items() for row in labelled(label, values)]
    return Card(pool.name, _status(pool), pool.id, [Table(rows)])


def labelled(label: str, values: Sequence[str]) -> list[tuple[str, str]]:
    return [("" if index else label, value) for index, value in enumerate(values)]


def _sizing(record: ParkedRecord) -> str:
    return f"size {record.size}, autoscaling {record.autoscaling or 'off'}"


def _plan(plan: Plan) -> Card:
    status = None
    if plan.blocked:
        status = Status("blocked", Tone.BAD)
    elif not plan.steps:
        status = Status("nothing to do", Tone.QUIET)
    subject, steps = split_subject(plan.steps)
    rows = [(f"{number}.", step) for number, step in enumerate(steps, 1)]
    blocks = [*_table(rows), *_departures(plan.moves), *_findings(plan.findings)]
    return Card("Plan", status, subject, blocks)


def _result(result: Result) -> Card:
    subject, changes = split_subject(result.changes)
    rows = labelled("Changes", changes)
    if result.record and result.record.phase is Phase.PARKED:
        rows.append(("Restores to", _sizing(result.record)))
    if result.error:
        rows.append(("Error", result.error.message))
    blocks = [
        *_table(rows),
        *by_pool(result.results),
        *timeline(result.moves),
        *_findings(result.findings),
    ]
    return Card("Result", _outcome(result), subject, blocks)


def _outcome(result: Result) -> Status:
    if result.error:
        return Status("failed", Tone.BAD)
    if not result.done:
        return Status("not done yet", Tone.BUSY)
    return Status("done", Tone.GOOD) if result.changed else Status("nothing changed", Tone.QUIET)


def by_pool(results: Mapping[str, Result]) -> Iterator[Block]:
    rows = [(name, _outcome(result)) for name, result in results.items()]
    return _table(rows, ("Pool", "Outcome"))


def split_subject(lines: Sequence[str]) -> tuple[str, list[str]]:
    """Take out the id that lines begin with. If there are several, leave each one's last part."""
    subjects = {about[1] for line in lines if (about := _ABOUT.match(line))}
    if len(subjects) == 1:
        subject = subjects.pop()
        return subject, [line.removeprefix(f"{subject}: ") for line in lines]
    homes = sorted({subject.rpartition("/")[0] for subject in subjects}, key=len)
    return homes[-1] if homes else "", [without_paths(line) for line in lines]


def timeline(moves: Sequence[PodMove]) -> Iterator[Block]:
    if timed := [move for move in moves if move.holds]:
        yield Timeline.of(timed, _MOST_ROWS)
        if (hidden := len(timed) - _MOST_ROWS) > 0:
            yield Remark(f"{counted(hidden, 'more pod')} left before these. See moves.")


def _departures(moves: Sequence[PodMove]) -> Iterator[Block]:
    if len(moves) <= _MOST_ROWS:
        yield from _table([(move.pod, move.node) for move in moves], ("Pod", "Leaves node"))
    else:
        namespaces = Counter(move.pod.partition("/")[0] for move in moves).most_common()
        rows = [(namespace, str(count)) for namespace, count in namespaces]
        yield Table(rows, ("Namespace", "Pods that leave"))


def _findings(findings: Sequence[Finding]) -> Iterator[Block]:
    if findings:
        yield Findings(sorted(findings, key=lambda finding: not finding.blocking))


def _table(rows: Sequence[Sequence[Cell]], columns: Sequence[str] = ()) -> Iterator[Block]:
    if rows:
        yield Table(rows, columns)
