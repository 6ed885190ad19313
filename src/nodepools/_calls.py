"""The options that all verbs share, and the way from a task to a result or an error."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from nodepools._model.durations import Duration, checked_seconds
from nodepools._model.errors import (
    BlockedError,
    InvalidInputError,
    NodePoolError,
    NotFoundError,
    RecreatedError,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Result
from nodepools._model.values import counted, listed, printable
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

CHANGE_TIMEOUT = 3600.0
READ_TIMEOUT = 60.0

_COUNTED_CHANGES: dict[type[Event], tuple[str, str]] = {
    NodeCordoned: ("cordoned", "node"),
    PodEvicted: ("evicted", "pod"),
    NodeUncordoned: ("uncordoned", "node"),
}


def checked_flag(what: str, flag: object) -> bool:
    """Refuse what is merely truthy, such as "false" from an environment variable."""
    if not isinstance(flag, bool):
        raise InvalidInputError(f"{what} must be True or False, not {flag!r}.")
    return flag


def _checked_timeout(timeout: object) -> float:
    if seconds := checked_seconds("timeout", timeout):
        return seconds
    raise InvalidInputError("timeout=0 leaves no time for a request. Did you mean wait=False?")


def read(runtime: Runtime, timeout: Timeout, question: Callable[[Context], Task[T]]) -> T:
    """Return the answer of a task that changes nothing."""
    ctx = Context(runtime, _checked_timeout(timeout), writes=False)
    answers: list[T] = []

    async def ask() -> None:
        answers.append(await question(ctx))

    ctx.run(ask())
    return answers[0]


@dataclass(frozen=True)
class Call:
    """A verb that changes something or waits, as the caller asked for it."""

    verb: str
    subject: str
    timeout: Timeout
    wait: bool
    on_event: Listener | None
    progress: bool | None
    undo: str = ""
    """The verb that takes back a run of this one that stopped halfway."""
    remarks: Callable[[], Iterable[Finding]] = tuple
    """What there is to say about the arguments, once the call has met the cluster."""

    def __post_init__(self) -> None:
        _checked_timeout(self.timeout)
        checked_flag("wait", self.wait)
        if self.progress is not None:
            checked_flag("progress", self.progress)
        if self.on_event is not None and not callable(self.on_event):
            raise InvalidInputError(f"on_event must be callable, not {self.on_event!r}.")

    def perform(
        self,
        runtime: Runtime,
        work: Callable[[Context], Task[object]],
        explain: Callable[[NodePoolError], object] = lambda error: None,
    ) -> Result:
        with self._display() as display:
            listeners = [each for each in (display, self.on_event) if each is not None]
            ctx = Context(
                runtime, _checked_timeout(self.timeout), waits=self.wait, listeners=listeners
            )
            ctx.undo = self.undo and f"{self.undo}()"
            try:
                return self._drive(ctx, work, explain)
            except ListenerFailed as failure:
                stop: BaseException = failure.error
            except NodePoolError:
                raise
            except (Exception, KeyboardInterrupt) as error:  # Ctrl-C, or the caller's own gate.
                stop = error
            if changes := summarise(ctx.events, done=False).changes:
                stop.add_note(printable(f"Changed so far: {'; '.join(changes)}."))
                stop.add_note(self._advice(ctx))
            raise stop

    def _drive(
        self,
        ctx: Context,
        work: Callable[[Context], Task[object]],
        explain: Callable[[NodePoolError], object],
    ) -> Result:
        try:
            done = ctx.run(work(ctx))
        except NodePoolError as error:
            error.changes = summarise(ctx.events, done=False).changes
            for finding in (each for each in error.findings if each.code == FindingCode.NOT_READY):
                ctx.starting.update(finding.objects)
            error.advice = self._advice(ctx, error)
            if isinstance(error, BlockedError):
                error.findings += tuple(self.remarks())
            explain(error)
            raise
        if not done:
            waiting = Finding(FindingCode.IN_PROGRESS, f"Waiting for {ctx.last_wait.reason}.")
            ctx.notice(waiting, *ctx.last_wait.explain())
        if ctx.waits:  # A single step meets only a part of what the whole call needs.
            ctx.notice(*self.remarks())
        return summarise(ctx.events, done=done)

    def _display(self) -> AbstractContextManager[Listener | None]:
        if self.progress is False:
            return nullcontext()
        from nodepools._display.progress import live_progress

        return live_progress(f"{self.verb} {self.subject}", always=bool(self.progress))

    def _advice(self, ctx: Context, error: NodePoolError | None = None) -> str:
        changed = error.changed if error else True
        if error and _is_out_of_reach(error):
            return "" if changed else "Nothing was changed."
        undo = f", or {ctx.undo} to go back" if ctx.undo else ""
        advice = f"Call {self.verb}() again to go on{undo}." if changed else "Nothing was changed."
        if ctx.starting:
            advice += f" Machines of {listed(sorted(ctx.starting))} may still start, and be billed."
        return advice


def _is_out_of_reach(error: NodePoolError) -> bool:
    """Whether the subject is gone or going, so that no call can resume or undo anything."""
    going = any(each.code == FindingCode.BEING_DELETED and each.blocking for each in error.findings)
    return isinstance(error, NotFoundError | RecreatedError) or (
        going and isinstance(error, BlockedError)
    )


def summarise(events: Iterable[Event], *, done: bool) -> Result:
    """Fold a call's events into its result."""
    events = list(events)
    tally = Counter(event if isinstance(event, Changed) else type(event) for event in events)
    changes = []
    for key, count in tally.items():
        if isinstance(key, Changed):
            changes.append(str(key))
        elif key in _COUNTED_CHANGES:
            verb, noun = _COUNTED_CHANGES[key]
            changes.append(f"{verb} {counted(count, noun)}")
    return Result(
        changed=bool(changes),
        done=done,
        findings=tuple(event.finding for event in events if isinstance(event, Noticed)),
        changes=tuple(changes),
        moves=tuple(event.move for event in events if isinstance(event, PodGone)),
    )
