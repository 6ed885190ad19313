"""What is shown of each value and handle."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nodepools._display import inventory
from nodepools._display.cards import Block, Card, Cell, Faint, Status, Strong, Table, Tone, labelled
from nodepools._display.text import short_name, sizing
from nodepools._display.timeline import Timeline
from nodepools._model.errors import NodePoolError
from nodepools._model.findings import Finding
from nodepools._model.info import Phase
from nodepools._model.results import Plan, PodMove, Result
from nodepools._model.values import counted, listed
from nodepools._model.wording import Step

_MOST_ROWS = 30


def card(shown: Any) -> Card:
    """A handle, alone or in a list, is described first. Nothing else makes a request."""
    match shown:
        case Plan():
            return _plan(shown)
        case Result():
            return _result(shown)
        case NodePoolError():
            return _error(shown)
        case _:
            return inventory.card(shown)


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
    rows = labelled("Changes", changes)
    if result.record and result.record.phase is Phase.PARKED:
        rows += labelled("Restores to", [sizing(result.record)])
    if result.successor:
        rows += labelled("Successor", [result.successor])
    if result.error:
        rows += labelled("Error", [result.error.message])
    blocks = [
        *_table(rows),
        *_by_pool(result.results),
        *timeline(result.moves),
        *_findings(result.findings),
    ]
    return Card("Result", _outcome(result), subject, blocks)


def _error(error: NodePoolError) -> Card:
    changes = labelled("Changed so far", by_subject(error.changes)[1])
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
