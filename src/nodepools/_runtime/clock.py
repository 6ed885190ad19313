"""Time and threads, passed in so that tests can run on virtual time."""

import logging
import operator
import random
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from nodepools._model.values import printable

log = logging.getLogger("nodepools")

# The Eviction API may retry inside the server for about ten seconds.
_LONGEST_REQUEST = 30.0


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def time(self) -> float:
        """Seconds since the epoch, for what is compared across processes."""

    def sleep(self, seconds: float, wake: threading.Event) -> None:
        """Sleep for at most `seconds`, and no longer than until `wake` is set."""


class Executor(Protocol):
    @property
    def concurrent(self) -> bool:
        """Whether jobs run beside the caller. If not, there can be no watch."""

    def start(self, job: Callable[[], None]) -> threading.Thread | None: ...


class SystemClock:
    def monotonic(self) -> float:
        return time.monotonic()

    def time(self) -> float:
        return time.time()

    def sleep(self, seconds: float, wake: threading.Event) -> None:
        # Windows and notebook kernels deliver an interrupt only between waits, and so is
        # a cancellation noticed.
        wake.wait(min(seconds, 0.1))


class DaemonThreads:
    """A thread for each job. Unlike a thread pool's, a hung one cannot keep Python from exiting."""

    concurrent = True

    def start(self, job: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=job, name="nodepools", daemon=True)
        thread.start()
        return thread


@dataclass(frozen=True)
class Runtime:
    clock: Clock = field(default_factory=SystemClock)
    executor: Executor = field(default_factory=DaemonThreads)
    random: Callable[[], float] = random.random
    send: Callable[[Callable[[], Any]], Any] = operator.call
    """Makes a request. Virtual time holds a slow answer back here, where no lock is held."""
    pace: float = 1.0
    """How long the cloud's second lasts. A sandbox on the real clock shortens it."""


class Expired(BaseException):
    """The call is over. Not an `Exception`, so that no handler on the way out swallows it."""


class Deadline:
    """The end of one call, which bounds every request that it makes. Cancelling brings it on."""

    def __init__(
        self, clock: Clock, seconds: float, cancel: Iterable[threading.Event] = ()
    ) -> None:
        self.clock = clock
        self._end = clock.monotonic() + seconds
        self._cancel = tuple(cancel)

    @property
    def cancelled(self) -> bool:
        return any(event.is_set() for event in self._cancel)

    @property
    def remaining(self) -> float:
        return 0.0 if self.cancelled else self._end - self.clock.monotonic()

    def check(self) -> None:
        """End the call if its time is up. A long computation calls this as it goes."""
        if self.remaining <= 0:
            raise Expired

    def request_timeout(self, request: str = "") -> float:
        """Return the seconds that the next request may take. Call it before every request.

        `request` is logged, so it names a method and a path, and holds no query, header or body.
        """
        if (remaining := self.remaining) <= 0:
            raise Expired
        if request:
            log.debug("request: %s", printable(request))
        return min(remaining, _LONGEST_REQUEST)

    def expire(self) -> None:
        self._end = min(self._end, self.clock.monotonic())
