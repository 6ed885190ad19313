"""What is shown of each value and handle."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nodepools._display import findings, forecast, inventory
from nodepools._display.cards import Block, Card, Cell, Faint, Status, Table, Tone, labelled
from nodepools._display.text import duration, has_kind, short_name, sizing, split_id
from nodepools._display.timeline import Timeline
from nodepools._model.errors import NodePoolError
from nodepools._model.forecast import PoolForecast, WorkloadForecast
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
        case [WorkloadForecast(), *_]:
            return Card(counted(len(shown), "workload"), blocks=[forecast.by_workload(shown)])
        case [PoolForecast(), *_]:
            return Card(counted(len(shown), "pool"), blocks=[forecast.by_pool(shown)])
        case _:
            return inventory.card(shown)


def _plan(plan: Plan) -> Card:
    status = None
    if plan.blocked:
        status = Status("blocked", Tone.BAD)
    elif not plan.steps:
        status = Status("nothing to do", Tone.QUIET)
    subject, steps = by_subject(plan.steps, plan.subject)
    rows = [(Faint(f"{number}."), step) for number, step in enumerate(steps, 1)]
    blocks = [*_table(rows), *forecast.blocks(plan), *_table(findings.rows(plan.findings))]
    return _card("Plan", plan.verb, status, subject, blocks)


def _result(result: Result) -> Card:
    subject, changes = by_subject(recounted(result.changes, result.done), result.subject)
    rows = labelled("Changes", changes)
    if (record := result.record) and record.phase is Phase.PARKED:
        # A pool that has a size gets no record if there is neither a size nor bounds to keep.
        on_demand = has_kind(subject) and not (record.size or record.autoscaling)
        rows += labelled("Restores to", [sizing(record, on_demand=on_demand)])
    if result.successor:
        rows += labelled("Successor", [result.successor])
    if result.error:
        rows += labelled("Error", [result.error.message])
    blocks = [
        *_table(rows),
        *_by_pool(result.results, timed=True),
        *timeline(result.moves),
        *_table(findings.rows(result.findings)),
    ]
    return _card("Result", result.verb, _outcome(result, timed=True), subject, blocks)


def _card(what: str, verb: str, status: Status | None, subject: str, blocks: list[Block]) -> Card:
    if not verb:
        return Card(what, status, subject, blocks)
    name = short_name(subject)
    title = f"{what} for {name}: {verb.replace('_', ' ')}"
    return Card(title, status, "" if subject == name else subject, blocks)


def _error(error: NodePoolError) -> Card:
    changes = labelled("Changed so far", by_subject(recounted(error.changes, done=False))[1])
    pools = _by_pool(error.results if len(error.results) > 1 else {})
    blocks = [*_table(findings.in_full(error.findings)), *_table(changes), *pools, error.advice]
    return Card(f"Error: {error.message}", blocks=list(filter(None, blocks)))


def _outcome(result: Result, *, timed: bool = False) -> Status:
    if result.error:
        word, link, tone = "failed", "after", Tone.BAD
    elif not result.done:
        word, link, tone = "not done yet", "after", Tone.BUSY
    elif result.changed:
        word, link, tone = "done", "in", Tone.GOOD
    else:
        word, link, tone = "nothing changed", "in", Tone.QUIET
    if timed and result.elapsed is not None:
        word += f" {link} {duration(result.elapsed)}"
    return Status(word, tone)


def _by_pool(results: Mapping[str, Result], *, timed: bool = False) -> Iterator[Block]:
    rows = [(name, _outcome(each, timed=timed and each.changed)) for name, each in results.items()]
    return _table(rows, ("Pool", "Outcome"))


def recounted(changes: Sequence[str], done: bool) -> list[Step]:
    """Return changes in the past tense, with the same change to several objects as one.

    Until a call is done, the cloud may still be working on its last change to each pool.
    """
    steps = [Step.of(each) for each in changes]
    last = {} if done else {step.subject: step for step in steps if "://" in step.subject}
    alike: dict[object, list[Step]] = defaultdict(list)
    for step in steps:
        is_object = step.subject and "://" not in step.subject
        past = step.in_the_past(finished=last.get(step.subject) is not step)
        alike[(step.description,) if is_object else step].append(past)
    return [
        Step(same[0].description, listed((each.subject for each in same), most=3))
        for same in alike.values()
    ]


def by_subject(texts: Sequence[str], subject: str = "") -> tuple[str, list[str]]:
    """Return the id that steps are about, and their lines. Other ids leave their names there."""
    steps = [Step.of(text) for text in texts]
    ids = {step.subject for step in steps if "://" in step.subject} | {subject} - {""}
    if len(ids) == 1:
        return min(ids), [step.description if step.subject in ids else step for step in steps]
    home = subject or max((split_id(id)[0] for id in ids), key=len, default="")
    return home, [Step(step.description, short_name(step.subject)) for step in steps]


def timeline(moves: Sequence[PodMove]) -> Iterator[Block]:
    if timed := [move for move in moves if move.holds]:
        yield Timeline.of(timed, _MOST_ROWS)
        if (hidden := len(timed) - _MOST_ROWS) > 0:
            yield f"{counted(hidden, 'more pod')} left before these. See moves."


def _table(rows: Sequence[Sequence[Cell]], columns: Sequence[str] = ()) -> Iterator[Block]:
    if rows:
        yield Table(rows, columns)
