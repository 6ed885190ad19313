"""The options that all verbs share, and the way from an operation to a result or an error."""

import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, TypeVar

from nodepools._engine.operation import Operation, ScopeT
from nodepools._engine.scope import Scope
from nodepools._model.durations import Duration, checked_seconds
from nodepools._model.errors import (
    BlockedError,
    InvalidInputError,
    NodePoolError,
    NotFoundError,
    RecreatedError,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import checked_flag
from nodepools._model.results import Plan, Result
from nodepools._model.values import counted, listed, printable
from nodepools._model.wording import Advice, Option, Step, Verb
from nodepools._runtime import Context, ListenerFailed, Runtime, Task
from nodepools.events import (
    Changed,
    Event,
    NodeCordoned,
    NodeUncordoned,
    Noticed,
    PodEvicted,
    PodGone,
)

T = TypeVar("T")
Timeout: TypeAlias = Duration
Listener: TypeAlias = Callable[[Event], object]
Cancel: TypeAlias = threading.Event | None

CHANGE_TIMEOUT = 3600.0
READ_TIMEOUT = 60.0

cancel_of_task: ContextVar[Cancel] = ContextVar("cancel_of_task", default=None)
"""`run_async` sets this on its thread, so that it ends every call made there."""

_ASYNC_LISTENER = (
    "on_event cannot be async, since nothing would await it. To reach an event loop, have it call "
    "loop.call_soon_threadsafe."
)
_COUNTED_CHANGES: dict[type[Event], tuple[str, str]] = {
    NodeCordoned: ("cordoned", "node"),
    PodEvicted: ("evicted", "pod"),
    NodeUncordoned: ("uncordoned", "node"),
}


@dataclass(frozen=True)
class CallOptions:
    timeout: Timeout = READ_TIMEOUT
    cancel: Cancel = None
    wait: bool = True
    on_event: Listener | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if not checked_seconds("timeout", self.timeout):
            why = Advice(Option("timeout", 0), " leaves no time for a request. ")
            raise InvalidInputError(Advice(why, "Did you mean ", Option("wait", False), "?"))
        checked_flag("wait", self.wait)
        if self.progress is not None:
            checked_flag("progress", self.progress)
        if self.cancel is not None and not hasattr(self.cancel, "is_set"):
            raise InvalidInputError(f"cancel takes a threading.Event, not {self.cancel!r}.")
        if self.on_event is not None and not callable(self.on_event):
            raise InvalidInputError(f"on_event must be callable, not {self.on_event!r}.")
        if any(map(inspect.iscoroutinefunction, (self.on_event, type(self.on_event).__call__))):
            raise InvalidInputError(_ASYNC_LISTENER)

    def context(
        self, runtime: Runtime, *, writes: bool, listeners: Sequence[Listener] = ()
    ) -> Context:
        return Context(
            runtime,
            checked_seconds("timeout", self.timeout),
            waits=self.wait or not writes,
            writes=writes,
            listeners=[partial(_tell, listener) for listener in listeners],
            cancel=filter(None, (self.cancel, cancel_of_task.get())),
        )


def _tell(listener: Listener, event: Event) -> None:
    if inspect.iscoroutine(answer := listener(event)):  # A lambda can hide that it is async.
        answer.close()
        raise InvalidInputError(_ASYNC_LISTENER)


def read(ctx: Context, question: Task[T]) -> T:
    """Return the answer of a task that changes nothing."""
    answers: list[T] = []

    async def ask() -> None:
        answers.append(await question)

    ctx.run(ask())
    return answers[0]


def plan(operation: Operation[ScopeT], scope: ScopeT, verb: str, subject: str) -> Plan:
    scope.can_skip_kubernetes = operation.can_skip_kubernetes
    found = read(scope.ctx, operation.plan(scope))
    return found + Plan(findings=tuple(operation.consent.unused()), verb=verb, subject=subject)


def run(operation: Operation[ScopeT], scope: ScopeT, verb: str, subject: str) -> Result:
    ctx = scope.ctx
    ctx.undo, ctx.attribute = operation.undo, partial(_with_source, scope, subject)
    ctx.title = Advice("run ", Verb(verb), f" on {subject}")
    scope.can_skip_kubernetes = operation.can_skip_kubernetes
    scope.resends_failed = operation.consent.waives(FindingCode.OPERATION_FAILED)
    try:
        return _result(operation, scope, verb, subject, done=ctx.run(operation.run(scope)))
    except NodePoolError as error:
        _explain(error, operation, scope, verb)
        raise
    except ListenerFailed as failure:
        stop: BaseException = failure.error
    except (Exception, KeyboardInterrupt) as error:  # Ctrl-C, or the caller's own gate.
        stop = error
    if changes := summarise(ctx.events, done=False).changes:
        stop.add_note(printable(f"Changed so far: {'; '.join(changes)}."))
        stop.add_note(str(_advice(ctx, verb, changed=True)))
    raise stop


def _result(
    operation: Operation[ScopeT], scope: Scope, verb: str, subject: str, *, done: bool
) -> Result:
    ctx = scope.ctx
    if not done:
        waiting = Finding(FindingCode.IN_PROGRESS, f"Waiting for {ctx.last_wait.reason}.")
        ctx.notice(waiting, *ctx.last_wait.explain())
    if ctx.waits:  # A single step meets only a part of what the whole call needs.
        ctx.notice(*operation.consent.unused())
    result = summarise(ctx.events, done=done)
    result = replace(result, subject=subject, verb=verb, elapsed=ctx.elapsed)
    for reporter in scope.reporters:
        result = reporter.amend_result(result)
    return result


def _explain(error: NodePoolError, operation: Operation[ScopeT], scope: Scope, verb: str) -> None:
    """Say what was changed, and which call resumes or undoes it."""
    ctx = scope.ctx
    error.changes = summarise(ctx.events, done=False).changes
    for finding in (each for each in error.findings if each.code == FindingCode.NOT_READY):
        ctx.starting.update(finding.objects)
    if not _is_out_of_reach(error):
        error.advice = _advice(ctx, verb, changed=error.changed)
    elif not error.changed:
        error.advice = "Nothing was changed."
    if isinstance(error, BlockedError):
        error.findings += tuple(operation.consent.unused())
    for reporter in scope.reporters:
        reporter.amend_error(error)
    error.results = {name: replace(each, verb=verb) for name, each in error.results.items()}


def _advice(ctx: Context, verb: str, *, changed: bool) -> str:
    undo = Advice(", or ", ctx.undo, " to go back") if ctx.undo and not ctx.irreversible else ""
    resume = Advice("Call ", Verb(verb), " again to go on", undo, ".")
    advice = resume if changed else "Nothing was changed."
    if ctx.starting:
        advice += f" Machines of {listed(sorted(ctx.starting))} may still start, and be billed."
    return advice


def _is_out_of_reach(error: NodePoolError) -> bool:
    """Whether the subject is gone or going, so that no call can resume or undo anything."""
    going = isinstance(error, BlockedError) and is_blocked_by(error, FindingCode.BEING_DELETED)
    return going or isinstance(error, NotFoundError | RecreatedError)


def is_blocked_by(error: NodePoolError, code: FindingCode) -> bool:
    return any(each.code == code and each.blocking for each in error.findings)


def _with_source(scope: Scope, subject: str, event: Event) -> Event:
    known = (reporter.source_of(event) for reporter in reversed(scope.reporters))
    return replace(event, source=event.source or next(filter(None, known), subject))


def summarise(events: Iterable[Event], *, done: bool) -> Result:
    """Fold a call's events into its result."""
    events = list(events)
    tally = Counter(event if isinstance(event, Changed) else type(event) for event in events)
    changes = []
    for key, count in tally.items():
        if isinstance(key, Changed):
            changes.append(Step(key.description, key.subject))
        elif key in _COUNTED_CHANGES:
            verb, noun = _COUNTED_CHANGES[key]
            changes.append(Step(f"{verb} {counted(count, noun)}"))
    return Result(
        changed=bool(changes),
        done=done,
        findings=tuple(event.finding for event in events if isinstance(event, Noticed)),
        changes=tuple(changes),
        moves=tuple(event.move for event in events if isinstance(event, PodGone)),
    )
