"""One call in progress: its deadline, its requests and its events."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TypeVar

from nodepools._model.errors import CancelledCallError, DeadlineError, UnreachableError
from nodepools._model.findings import Finding
from nodepools._model.values import printable
from nodepools._runtime.clock import Deadline, Expired, Runtime, log
from nodepools._runtime.retry import Backoff, RetryableError
from nodepools._runtime.scheduler import Scheduler, Task, Wait
from nodepools.events import (
    Changed,
    Event,
    NodeCordoned,
    NodeUncordoned,
    Noticed,
    PodEvicted,
    Waiting,
)

T = TypeVar("T")

# A server that has answered once may be restarting. One that never has is likely out of reach.
_LONGEST_SILENCE = 120.0
_LONGEST_SILENCE_AT_FIRST = 10.0
_LONGEST_PAUSE_IN_A_STEP = 3.0
_LONGEST_THROTTLED_STEP = 15.0
_THREAD_GRACE = 0.5
_THREAD_GRACE_IF_CANCELLED = 0.1
_CHANGES = (Changed, NodeCordoned, NodeUncordoned, PodEvicted)


class ListenerFailed(BaseException):
    """Carries a listener's exception past every handler, which might take it for the call's own."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Context(Scheduler):
    def __init__(
        self,
        runtime: Runtime,
        timeout: float,
        *,
        waits: bool = True,
        writes: bool = True,
        listeners: Iterable[Callable[[Event], object]] = (),
        cancel: Iterable[threading.Event] = (),
    ) -> None:
        super().__init__(runtime, Deadline(runtime.clock, timeout, cancel), waits=waits)
        self.writes = writes
        """False for a read or a plan."""
        self.events: list[Event] = []
        self.attribute: Callable[[Event], Event] = lambda event: event
        """Names the pool or the cluster that an event concerns."""
        self.cleanup = ExitStack()
        """Whatever is registered here is closed when the call ends, however it ends."""
        self.last_wait = Wait(0)
        self.title = ""
        """Completes "Cannot ..."."""
        self.undo = ""
        """The call that would take this one back if it ended now, if there is one."""
        self.irreversible: set[str] = set()
        """The pools whose delete may have been accepted, so that `undo` no longer holds."""
        self.starting: set[str] = set()
        """The pools for which machines have been asked, and have not all come."""
        self._timeout = timeout
        self._started = self.clock.monotonic()
        self._listeners = tuple(listeners)
        self._answered: set[str] = set()
        self._noticed: set[Finding] = set()

    @property
    def elapsed(self) -> float:
        return self.clock.monotonic() - self._started

    @property
    def can_watch(self) -> bool:
        """Whether a stream can be followed in the background, and is worth opening."""
        return self.waits and self.runtime.executor.concurrent

    def emit(self, event: Event) -> None:
        """Tell the caller. Only tasks may, so that listeners run on the caller's thread."""
        self.events.append(event := self.attribute(event))
        level = logging.INFO if isinstance(event, _CHANGES) else logging.DEBUG
        if log.isEnabledFor(level):
            log.log(level, "%s", printable(str(event)))
        for listener in self._listeners:
            try:
                listener(event)
            except Exception as error:
                self._listeners = ()  # What is said on the way out must not replace this error.
                raise ListenerFailed(error) from None

    def notice(self, *findings: Finding) -> None:
        """Add findings to the result, each once."""
        for finding in findings:
            if finding not in self._noticed:
                self._noticed.add(finding)
                self.emit(Noticed(finding))

    async def request(self, server: str, send: Callable[[], T]) -> T:
        """Make a request once. Other tasks run meanwhile, and a hang holds up only this one."""
        future = self.spawn(send)
        while True:  # It yields at least once, so that tasks interleave on virtual time too.
            await Wait(math.inf, until=future.done, is_request=True)
            if future.done():
                break
        answer = future.result()
        self._answered.add(server)
        return answer

    async def fetch(self, server: str, send: Callable[[], T]) -> T:
        """Make a request that is safe to repeat, until it is answered."""
        backoff = self.backoff(server)
        while True:
            try:
                return await self.request(server, send)
            except (RetryableError, UnreachableError) as error:
                await backoff.after(error)

    def backoff(self, server: str) -> Backoff:
        def longest_silence() -> float:
            if not self.waits:
                return 0
            return _LONGEST_SILENCE if server in self._answered else _LONGEST_SILENCE_AT_FIRST

        return Backoff(self.runtime, server, longest_silence, is_brief=self._fits_in_a_step)

    def _fits_in_a_step(self, pause: float) -> bool:
        """Each step begins with the same reads. On a scarce quota none would get past them."""
        has_time = self.elapsed + pause <= min(_LONGEST_THROTTLED_STEP, self._timeout / 2)
        return not self.waits and pause <= _LONGEST_PAUSE_IN_A_STEP and has_time

    def run(self, task: Task[object]) -> bool:
        """Run `task`, then close the call. Return False if it stopped where it would sleep."""
        try:
            return self.run_until_complete(task, self._note_wait)
        except Expired:
            raise self._why_it_ended() from None
        finally:
            self._close()

    def _note_wait(self, wait: Wait) -> None:
        if wait.reason and wait.reason != self.last_wait.reason:
            self.emit(Waiting(wait.reason))
        self.last_wait = wait.after(self.last_wait)

    def _why_it_ended(self) -> CancelledCallError | DeadlineError:
        waiting = f"waiting for {self.last_wait.reason or 'an answer'}."
        findings = self.last_wait.explain()
        if self.deadline.cancelled:
            return CancelledCallError(f"Cancelled while {waiting}", findings=findings)
        return DeadlineError(f"Timed out after {self._timeout:g} s, {waiting}", findings=findings)

    def _close(self) -> None:
        self.deadline.expire()
        self.cleanup.close()
        grace = _THREAD_GRACE_IF_CANCELLED if self.deadline.cancelled else _THREAD_GRACE
        give_up = time.monotonic() + grace
        for thread in self._threads:
            thread.join(max(give_up - time.monotonic(), 0))
