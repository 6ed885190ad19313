"""One verb on one handle: planned, or asked about and carried out."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import click

from nodepools import (
    ALL,
    ALL_KINDS,
    AccessDeniedError,
    BlockedError,
    Cluster,
    DrainPolicy,
    InvalidInputError,
    NodePoolError,
    Plan,
    Result,
)
from nodepools._cli import output
from nodepools._cli.exits import Declined, Exit, stopped_by
from nodepools._cli.wording import HANDLE, command_line, for_shell
from nodepools._display.progress import live_progress
from nodepools._engine.call import summarise
from nodepools._model.errors import refuse_blockers
from nodepools._model.info import ANY_KIND, MANAGED
from nodepools._model.wording import Option, Step, Verb
from nodepools.events import Event

PLANNING = "nodepools.planning"


@dataclass(frozen=True)
class Request:
    handle: Any
    verb: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def plan(self) -> Plan:
        plan: Plan = self.handle.plan(self.verb, *self.arguments, **self.options)
        return plan

    def perform(self) -> Result:
        events: list[Event] = []
        options = self.options | {"progress": False}  # Its own display would speak Python.
        context = click.get_current_context()
        title = context.info_name or self.verb, context.params.get("selector") or self.handle.id

        def hear(event: Event) -> None:
            events.append(event)
            if display:
                display(for_shell(event))

        try:
            with live_progress(*title, self.options.get("progress")) as display:
                verb = getattr(self.handle, self.verb)
                result: Result = verb(*self.arguments, **options, on_event=hear)
        except KeyboardInterrupt as interrupt:
            error = stopped_by(interrupt)
            error.changes = summarise(events, done=False).changes
            error.advice = "A request may have been under way. Run the same command again to go on."
            raise error from interrupt
        return result


def carry_out(handle: Any, verb: str, *arguments: Any, as_json: bool, **given: Any) -> Exit:
    """Run a verb with a command's options. One that takes --yes asks first."""
    asks = not given.pop("yes", True)
    request = Request(handle, verb, arguments, _keywords(given))
    meta = click.get_current_context().meta
    meta[HANDLE] = handle
    if meta.get(PLANNING):
        plan = request.plan()
        output.show_value(plan, as_json=as_json)
        return Exit.BLOCKED if plan.blocked else Exit.DONE
    try:
        result = _ask_and_perform(request) if asks else request.perform()
    except NodePoolError as error:
        _hand_over_records(request, error.results.values())
        raise
    output.show_value(result, as_json=as_json)
    _hand_over_records(request, result.results.values() or [result])
    return Exit.DONE if result.done else Exit.NOT_DONE


def require_terminal(what: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InvalidInputError(f"There is no terminal to ask on. Pass --yes to {what}.")


def confirm(question: str) -> None:
    """Ask on standard error, which keeps standard output for the result."""
    click.echo(f"\n{question} [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Declined("The answer was not yes. Nothing was changed.")


def _keywords(given: dict[str, Any]) -> dict[str, Any]:
    keywords = {name: value for name, value in given.items() if value is not None}
    points = {f.name: keywords.pop(f.name) for f in fields(DrainPolicy) if f.name in keywords}
    return keywords | {"policy": DrainPolicy(**points)} if points else keywords


def _ask_and_perform(request: Request) -> Result:
    require_terminal("delete without being asked")
    plan = request.plan()
    refuse_blockers(request.verb.removesuffix("_pools"), plan.findings)
    if not plan.steps:  # Going on could only delete something that has appeared since.
        return Result(False, True, plan.findings, subject=plan.subject, verb=plan.verb)
    if request.arguments in ((ALL,), (ALL_KINDS,)):  # A yes covers no pool that appears meanwhile.
        request = replace(request, arguments=(_pools_in(plan, request),))
    elif request.verb == "delete" and isinstance(request.handle, Cluster):
        with suppress(AccessDeniedError, BlockedError):  # The plan could not list them either.
            shown = _pools_in(plan, request)
            request = replace(request, options=request.options | {"_confirmed": shown})
            for pool in shown:  # On AKS only its machines tell a pool from a successor.
                pool.exists()
    output.show_value(plan, err=True)
    confirm("Delete, as planned above? It cannot be undone.")
    return request.perform()


def _pools_in(plan: Plan, request: Request) -> list[Any]:
    shown = {Step.of(step).subject for step in plan.steps}
    kind = ANY_KIND if request.arguments == (ALL_KINDS,) else MANAGED
    return [pool for pool in request.handle.pools(kind=kind) if pool.id in shown]


def _hand_over_records(request: Request, results: Iterable[Result]) -> None:
    for result in results:
        if result.record and not request.options.get("record", True):
            undo = Verb("restore", options=(Option("to", result.record),))
            click.echo(f"To undo: {command_line(undo, result.subject)}", err=True)
