"""Staying within a cloud's request quota, and its limit on operations."""

import math
import threading
from itertools import takewhile

from nodepools._runtime.clock import Clock
from nodepools._runtime.scheduler import Lock, Wait

_REASON = "the cloud's request quota"
_REQUESTS_IN_A_TURN = 4
_TURNS_AT_ONCE = 16
_SLOT_KEPT = 10.0


class RateLimiter:
    """A token bucket, which calls on any threads may share."""

    def __init__(self, clock: Clock, burst: int, per_second: float) -> None:
        self.burst = burst
        self._per_second = per_second
        self._clock = clock
        self._tokens = float(burst)
        self._counted_at = clock.monotonic()
        self._lock = threading.Lock()

    def charge(self, requests: float = 1) -> float:
        """Return the tokens that are left."""
        with self._lock:
            now = self._clock.monotonic()
            refilled = min(self._tokens + (now - self._counted_at) * self._per_second, self.burst)
            self._tokens, self._counted_at = max(refilled - requests, 0), now
            return self._tokens

    def level(self) -> float:
        return self.charge(0)

    def exhaust(self) -> None:
        """Take the cloud's word that nothing is left: others draw on the same quota."""
        self.charge(self.burst)

    def time_for(self, tokens: float) -> float:
        return max(tokens / self._per_second, 0.01)  # Rounding must not make a wait of nothing.

    async def wait_for(self, tokens: int) -> None:
        while (lacking := min(tokens, self.burst) - self.level()) > 0:
            await Wait(self.time_for(lacking), _REASON)

    async def acquire(self) -> None:
        await self.wait_for(1)
        self.charge()


class Turns:
    """Admits a call's tasks, in order, to a few requests in a row with no pause between them."""

    def __init__(self, limiter: RateLimiter, *, waits: bool) -> None:
        self._limiter = limiter
        self._waits = waits
        """A call that never sleeps takes its chances with the quota."""
        self._queue = Lock()
        self._running = 0

    @property
    def are_scarce(self) -> bool:
        return self._limiter.level() < 2 * _REQUESTS_IN_A_TURN

    async def __aenter__(self) -> None:
        async with self._queue:
            while wait := self._obstacle():
                await wait
            self._running += 1

    async def __aexit__(self, *error: object) -> None:
        self._running -= 1

    def _obstacle(self) -> Wait | None:
        limiter, running = self._limiter, self._running
        if running >= _TURNS_AT_ONCE:
            return Wait(math.inf, until=lambda: self._running < running)
        # Each turn that is running has paid for its first request, and may make the others.
        needed = min(_REQUESTS_IN_A_TURN, limiter.burst) + (_REQUESTS_IN_A_TURN - 1) * running
        if self._waits and (lacking := needed - limiter.level()) > 0:
            reason = "" if running else _REASON
            return Wait(limiter.time_for(lacking), reason, lambda: self._running < running)
        return None


class Slots:
    """Counts a call's operations. A slot that comes free wakes one task, and is kept for it."""

    def __init__(self, clock: Clock, limit: int | None) -> None:
        self.taken = 0
        self._clock = clock
        self._limit = limit or math.inf
        self._queue: dict[object, float] = {}
        """Until when each keeps its place. One that is woken must read again before it sends."""

    def is_free_for(self, task: object) -> bool:
        ahead = takewhile(lambda other: other is not task, self._queue)
        now = self._clock.monotonic()
        return self.taken + sum(self._queue[other] > now for other in ahead) < self._limit

    async def wait(self, task: object, reason: str) -> None:
        self._queue[task] = math.inf
        while not self.is_free_for(task):
            await Wait(_SLOT_KEPT, reason, until=lambda: self.is_free_for(task))
        self._queue[task] = self._clock.monotonic() + _SLOT_KEPT

    def leave(self, task: object) -> None:
        self._queue.pop(task, None)
