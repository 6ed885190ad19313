"""The sandbox's time: what happens next, and when."""

import heapq
import itertools
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from nodepools._runtime import Runtime
from nodepools._runtime.clock import Clock, SystemClock

T = TypeVar("T")


class Timeline(Clock, ABC):
    """Runs scheduled actions in order. Whoever reads or changes the sandbox holds `lock`."""

    runtime: Runtime
    """What a handle needs to live on this timeline."""
    slow_answers = False
    """Whether requests overlap while their answers are delayed, even on virtual time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    @abstractmethod
    def advance(self, seconds: float) -> None:
        """Let `seconds` pass."""

    @abstractmethod
    def delay_answer(self, seconds: float) -> None:
        """Have the answer that a server is about to give take `seconds` to arrive."""

    @abstractmethod
    def close(self) -> None: ...

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """Have `action` run in `seconds`, under the lock."""
        with self.lock:
            heapq.heappush(self._agenda, (self.monotonic() + seconds, next(self._order), action))

    def wait_for(self, condition: Callable[[], object], what: str, seconds: float = 120) -> None:
        """Let time pass until `condition` holds."""
        start = self.time()
        while not condition():
            if (waited := self.time() - start) > seconds:
                raise TimeoutError(f"The sandbox waited {seconds:g} s for {what}.")
            self.advance(max(waited / 10, 0.02))


class RealTimeline(SystemClock, Timeline):
    """Follows the wall clock, on a thread of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.runtime = Runtime(pace=1 / 240)  # A minute in the cloud takes a quarter of a second.
        self._changed = threading.Condition(self.lock)
        self._closed = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._tick, name="sandbox", daemon=True)
        self._thread.start()

    def advance(self, seconds: float) -> None:
        time.sleep(seconds)
        self._report_failure()

    def delay_answer(self, seconds: float) -> None:
        self._closed.wait(seconds)

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        with self._changed:
            super().after(seconds, action)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify()
        self._thread.join()
        self._report_failure()

    def _report_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _tick(self) -> None:
        while True:
            with self._changed:
                if self._closed.is_set():
                    return
                pause = self._agenda[0][0] - self.monotonic() if self._agenda else None
                if pause is None or pause > 0:
                    self._changed.wait(pause)
                    continue
                try:
                    heapq.heappop(self._agenda)[2]()
                except Exception as error:
                    self._failure = self._failure or error


@dataclass(eq=False)
class _Sleeper:
    due: float
    wake: threading.Event | None
    turn: threading.Event = field(default_factory=threading.Event)


class VirtualTimeline(Timeline):
    """Moves only while its callers sleep, so an hour takes no time and a run repeats exactly.

    It is also the handles' clock and executor. Callers take turns: one runs until it sleeps,
    then the one that is due first goes on.
    """

    concurrent = False
    latency = 0.05
    """What a request costs. It lets twin callers interleave between their requests."""
    tick = 1.0
    """The shortest sleep. Oversleeping saves polls, and with them real time."""

    def __init__(self) -> None:
        super().__init__()
        self.runtime = Runtime(self, self, random.Random(0).random, self._send)
        # Certificates and signed tokens carry real dates, so virtual time starts from now.
        self._epoch = float(int(time.time()))
        self._elapsed = 0.0
        self._sleepers: list[_Sleeper] = []
        self._answer_delay = 0.0

    def monotonic(self) -> float:
        return self._elapsed

    def time(self) -> float:
        return self._epoch + self._elapsed

    def sleep(self, seconds: float, wake: threading.Event) -> None:
        self.advance(max(seconds, self.tick), wake)

    def start(self, job: Callable[[], None]) -> None:
        if self.slow_answers:  # It becomes a caller of its own, so that slow answers overlap.
            turn = self._queue_up(self.latency)
            threading.Thread(target=self._take_turns, args=(job, turn), daemon=True).start()
        else:
            self.advance(self.latency)
            job()

    def advance(self, seconds: float, wake: threading.Event | None = None) -> None:
        turn = self._queue_up(seconds, wake)
        self._hand_over()
        turn.wait()

    def delay_answer(self, seconds: float) -> None:
        self._answer_delay += seconds

    def close(self) -> None:
        self._agenda.clear()
        while self._sleepers:  # Requests that their calls left behind.
            self._hand_over()

    def _send(self, request: Callable[[], T]) -> T:
        self._answer_delay = 0.0
        try:
            return request()
        finally:
            if self.slow_answers:
                self.advance(self._answer_delay)
            else:  # It keeps its turn.
                with self.lock:
                    self._run_until(self._elapsed + self._answer_delay)

    def _take_turns(self, caller: Callable[[], T], turn: threading.Event) -> T:
        turn.wait()
        try:
            return caller()
        finally:
            self._hand_over()

    def _queue_up(self, seconds: float, wake: threading.Event | None = None) -> threading.Event:
        self._sleepers.append(sleeper := _Sleeper(self._elapsed + seconds, wake))
        return sleeper.turn

    def _hand_over(self) -> None:
        def due(sleeper: _Sleeper) -> float:
            return self._elapsed if sleeper.wake and sleeper.wake.is_set() else sleeper.due

        with self.lock:
            if self._sleepers:
                self._sleepers.remove(first := min(self._sleepers, key=due))
                self._run_until(due(first))
                first.turn.set()

    def _run_until(self, moment: float) -> None:
        while self._agenda and self._agenda[0][0] <= moment:
            due, _, action = heapq.heappop(self._agenda)
            self._elapsed = max(self._elapsed, due)
            action()
        self._elapsed = max(self._elapsed, moment)
