"""Coroutines that take turns on one thread.

asyncio would refuse to run inside a notebook's loop, would wait for a hung thread, and has no way
to stop at the first sleep, as `wait=False` does.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from nodepools._model.errors import NodePoolError
from nodepools._model.findings import Finding
from nodepools._model.values import listed
from nodepools._runtime.clock import Deadline, Expired, Runtime

T = TypeVar("T")
Task: TypeAlias = Coroutine[Any, None, T]


@dataclass(frozen=True)
class Wait:
    """Await it to resume after `seconds`, or as soon as `until()` holds."""

    seconds: float
    reason: str = ""
    """Completes "waiting for ...". Empty for work that the caller is not waiting for."""
    until: Callable[[], bool] = lambda: False
    """Asked at every wake-up, so it must be cheap and make no request."""
    explain: Callable[[], Iterable[Finding]] = tuple
    """What remains and why, should the call end here."""
    is_request: bool = False
    """The task is not asleep but awaits an answer, which even `wait=False` sees through."""

    def __await__(self) -> Generator["Wait", None, None]:
        yield self

    def after(self, earlier: "Wait") -> "Wait":
        """A request to poll does not change what its task is waiting for."""
        if self.is_request and not self.reason:
            return replace(self, reason=earlier.reason, explain=earlier.explain)
        return self


class Lock:
    """Admits one task at a time, first come first served."""

    def __init__(self) -> None:
        self._queue: deque[object] = deque()

    async def __aenter__(self) -> None:
        self._queue.append(ticket := object())
        try:
            while self._queue[0] is not ticket:
                await Wait(math.inf, until=lambda: self._queue[0] is ticket)
        except BaseException:
            self._queue.remove(ticket)
            raise

    async def __aexit__(self, *error: object) -> None:
        self._queue.popleft()


class Scheduler:
    """Runs tasks on the caller's thread, and their requests on others, under one deadline."""

    def __init__(self, runtime: Runtime, deadline: Deadline, *, waits: bool) -> None:
        self.runtime = runtime
        self.clock = runtime.clock
        self.deadline = deadline
        self.waits = waits
        self._wake = threading.Event()
        self._threads: list[threading.Thread] = []
        self._in_flight: set[object] = set()

    def wake(self) -> None:
        """Have every `Wait.until` asked again. Any thread may call this."""
        self._wake.set()

    def spawn(self, request: Callable[[], T]) -> Future[T]:
        """Start a request, and wake the tasks when it ends."""
        self.deadline.check()
        future: Future[T] = Future()
        self._in_flight.add(future)

        def job() -> None:
            try:
                future.set_result(self.runtime.send(request))
            except BaseException as error:
                future.set_exception(error)
            self._in_flight.discard(future)
            self.wake()

        if thread := self.runtime.executor.start(job):
            self._threads = [*(other for other in self._threads if other.is_alive()), thread]
        return future

    async def together(
        self, tasks: Iterable[Task[object]], *, meanwhile: Iterable[Task[object]] = ()
    ) -> None:
        """Interleave `tasks` until all have ended. Those in `meanwhile` go until they sleep."""
        needed = list(tasks)
        paused: dict[Any, tuple[float, Wait]]
        paused = dict.fromkeys((*meanwhile, *needed), (-math.inf, Wait(0)))
        with ExitStack() as stack:
            for task in paused:
                stack.callback(task.close)
            while True:
                for task, (due, wait) in list(paused.items()):
                    if due > self.clock.monotonic() and not wait.until():
                        continue
                    if following := _resume(task):
                        paused[task] = (self._due(following), following.after(wait))
                    else:
                        del paused[task]
                if paused.keys().isdisjoint(needed):
                    paused = {task: each for task, each in paused.items() if each[1].is_request}
                if not paused:
                    return
                soonest = min(due for due, _ in paused.values())
                waits = [wait for _, wait in paused.values()]
                await _first_of(waits, soonest - self.clock.monotonic())

    async def settle(self, tasks: Iterable[Task[object]]) -> list[NodePoolError | None]:
        """Interleave `tasks` until all have ended, and return the error of each, if it has one."""
        errors: dict[Task[object], NodePoolError | None] = dict.fromkeys(tasks)

        async def catching(task: Task[object]) -> None:
            try:
                await task
            except NodePoolError as error:
                errors[task] = error

        with ExitStack() as stack:
            for task in errors:
                stack.callback(task.close)
            await self.together(map(catching, errors))
        return list(errors.values())

    async def within(self, seconds: float, task: Task[object]) -> None:
        """Run `task`, but drop it rather than let it take longer, or end a `wait=False` call."""
        end = self.clock.monotonic() + seconds
        with closing(task):
            while wait := _resume(task):
                left = end - self.clock.monotonic()
                if left <= 0 or not (wait.is_request or (self.waits and wait.seconds < left)):
                    return
                await replace(wait, seconds=min(wait.seconds, left))

    def run_until_complete(self, task: Task[object], on_wait: Callable[[Wait], None]) -> bool:
        """Return False if the task stopped where it would sleep, as it does for `wait=False`."""
        with closing(task):
            while wait := _resume(task):
                on_wait(wait)
                if self.waits or wait.is_request:
                    self._sleep(wait.until, self._due(wait))
                    continue
                self._sleep(lambda: wait.until() or not self._in_flight, math.inf)
                if not wait.until():
                    return False
        return True

    def _due(self, wait: Wait) -> float:
        return self.clock.monotonic() + wait.seconds if self.waits or wait.is_request else math.inf

    def _sleep(self, until: Callable[[], bool], due: float) -> None:
        while True:
            self._wake.clear()
            if until():
                return
            if (remaining := self.deadline.remaining) <= 0:
                raise Expired
            if (pause := due - self.clock.monotonic()) <= 0:
                return
            self.clock.sleep(min(pause, remaining), self._wake)


def _resume(task: Task[object]) -> Wait | None:
    """Run a task up to its next `Wait`. Return None once it has ended."""
    try:
        wait: Wait = task.send(None)
    except StopIteration:
        return None
    return wait


def _first_of(waits: list[Wait], seconds: float) -> Wait:
    """Merge the waits of tasks that run side by side."""
    return Wait(
        seconds,
        listed(dict.fromkeys(wait.reason for wait in waits if wait.reason), most=3),
        until=lambda: any(wait.until() for wait in waits),
        explain=lambda: dict.fromkeys(finding for wait in waits for finding in wait.explain()),
        is_request=any(wait.is_request for wait in waits),
    )
