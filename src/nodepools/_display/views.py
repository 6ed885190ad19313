"""What is shown of each value and handle."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nodepools._display.cards import Block, Card, Cell, Faint, Status, Strong, Table, Tone
from nodepools._display.text import short_name
from nodepools._display.timeline import Timeline
from nodepools._model.errors import DeadlineError, NodePoolError
from nodepools._model.findings import Finding
from nodepools._model.info import ClusterInfo, ParkedRecord, Phase, PoolInfo, State
from nodepools._model.results import Plan, PodMove, Result
from nodepools._model.values import counted, listed
from nodepools._model.wording import Step

_MOST_ROWS = 30
_PATIENCE = 30.0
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
        case NodePoolError():
            return _error(shown)
        case PoolInfo():
            return _pool(shown)
        case ClusterInfo():
            version = Table(_labelled("Kubernetes", [shown.version or "unknown"]))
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
        "Restores to": [_sizing(pool.parked)] if pool.parked else [],
        "Labels": [f"{key}={value}" for key, value in sorted(pool.labels.items())],
        "Taints": [str(taint) for taint in pool.taints],
        "Problems": list(pool.problems),
    }
    rows = [row for label, values in facts.items() for row in _labelled(label, values)]
    return Card(pool.name, _status(pool), pool.id, [Table(rows)])


def _labelled(label: str, values: Sequence[str]) -> list[tuple[str, str]]:
    return [(Faint("" if index else label), value) for index, value in enumerate(values)]


def _sizing(record: ParkedRecord) -> str:
    return f"size {record.size}, autoscaling {record.autoscaling or 'off'}"


def _plan(plan: Plan) -> Card:
    status = None
    if plan.blocked:
        status = Status("blocked", Tone.BAD)
    elif not plan.steps:
        status = Status("nothing to do", Tone.QUIET)
    subject, steps = by_subject(plan.steps)
    rows = [(Faint(f"{number}."), step) for number, step in enumerate(steps, 1)]
    blocks = [*_table(rows), *_departures(plan.moves), *_findings(plan.findings)]
    return Card("Plan", status, subject, blocks)


def _result(result: Result) -> Card:
    subject, changes = by_subject(result.changes)
    rows = _labelled("Changes", changes)
    if result.record and result.record.phase is Phase.PARKED:
        rows += _labelled("Restores to", [_sizing(result.record)])
    if result.error:
        rows += _labelled("Error", [result.error.message])
    blocks = [
        *_table(rows),
        *_by_pool(result.results),
        *timeline(result.moves),
        *_findings(result.findings),
    ]
    return Card("Result", _outcome(result), subject, blocks)


def _error(error: NodePoolError) -> Card:
    changes = _labelled("Changed so far", by_subject(error.changes)[1])
    pools = _by_pool(error.results if len(error.results) > 1 else {})
    blocks = [*_findings(error.findings), *_table(changes), *pools, error.advice]
    return Card(f"Error: {error.message}", blocks=list(filter(None, blocks)))


def _outcome(result: Result) -> Status:
    if result.error:
        return Status("failed", Tone.BAD)
    if not result.done:
        return Status("not done yet", Tone.BUSY)
    return Status("done", Tone.GOOD) if result.changed else Status("nothing changed", Tone.QUIET)


def _by_pool(results: Mapping[str, Result]) -> Iterator[Block]:
    rows = [(name, _outcome(result)) for name, result in results.items()]
    return _table(rows, ("Pool", "Outcome"))


def by_subject(texts: Sequence[str]) -> tuple[str, list[str]]:
    """Return the id that steps are about, and their lines. Several ids leave their names there."""
    steps = [Step.of(text) for text in texts]
    ids = {step.subject for step in steps if "://" in step.subject}
    if len(ids) == 1:
        return min(ids), [step.description if step.subject in ids else step for step in steps]
    home = max((id.rpartition("/")[0] for id in ids), key=len, default="")
    return home, [Step(step.description, short_name(step.subject)) for step in steps]


def timeline(moves: Sequence[PodMove]) -> Iterator[Block]:
    if timed := [move for move in moves if move.holds]:
        yield Timeline.of(timed, _MOST_ROWS)
        if (hidden := len(timed) - _MOST_ROWS) > 0:
            yield f"{counted(hidden, 'more pod')} left before these. See moves."


def _departures(moves: Sequence[PodMove]) -> Iterator[Block]:
    if len(moves) <= _MOST_ROWS:
        yield from _table([(move.pod, move.node) for move in moves], ("Pod", "Leaves node"))
    else:
        namespaces = Counter(move.pod.partition("/")[0] for move in moves).most_common()
        rows = [(namespace, str(count)) for namespace, count in namespaces]
        yield Table(rows, ("Namespace", "Pods that leave"))


def _findings(findings: Sequence[Finding]) -> Iterator[Block]:
    rows: list[tuple[Cell, Cell]] = []
    for finding in sorted(findings, key=lambda finding: not finding.blocking):
        weight = Status("blocks", Tone.BAD) if finding.blocking else Status("note", Tone.BUSY)
        rows.append((weight, (Strong(f"[{finding.code}]"), finding.message)))
        if objects := _unnamed_objects(finding):
            rows.append(("", Faint(objects)))
        if finding.fix:
            rows.append(("", f"Fix: {finding.fix}"))
    return _table(rows)


def _unnamed_objects(finding: Finding) -> str:
    """List what a finding concerns, less what its message has named already."""
    words = set(re.findall(r"\w[\w./:-]*\w", finding.message))
    return listed(each for each in finding.objects if not {each, each.partition("/")[2]} & words)


def _table(rows: Sequence[Sequence[Cell]], columns: Sequence[str] = ()) -> Iterator[Block]:
    if rows:
        yield Table(rows, columns)
