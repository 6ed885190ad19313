"""How long to wait before asking again."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from nodepools._model.errors import UnreachableError
from nodepools._model.findings import Finding
from nodepools._model.values import printable, redacted, shortened
from nodepools._runtime.clock import Clock, Runtime, log
from nodepools._runtime.scheduler import Wait

_SHORTEST_PAUSE = 0.2
_LONGEST_PAUSE = 10.0
_LONGEST_REASON = 1000


class RetryableError(Exception):
    """A refusal that time cures: busy, throttled, or overtaken by another write.

    The request had no effect. A write is decided anew from a fresh read before it is sent again.
    """

    def __init__(self, reason: str, *, after: float | None = None) -> None:
        super().__init__(shortened(redacted(reason), _LONGEST_REASON))
        self.after = after


class Mismatch(RetryableError):
    """A write named something that is missing, or its precondition failed: a 404 or a 412.

    That is a race only if the subject has changed. If reads show it as it was, the call fails.
    """


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a reply asks us to wait, as a number or as a date."""
    from urllib3 import Retry  # Importing nodepools loads no dependency.
    from urllib3.exceptions import InvalidHeader

    with suppress(InvalidHeader, OverflowError, ValueError):
        return Retry().parse_retry_after(headers.get("Retry-After", ""))
    return None


class Backoff:
    """Growing pauses between the attempts at one request.

    A refusal is waited out until the deadline. Silence is borne for `longest_silence` seconds.
    """

    def __init__(
        self,
        runtime: Runtime,
        server: str,
        longest_silence: Callable[[], float],
        *,
        is_brief: Callable[[float], bool] = lambda pause: False,
    ) -> None:
        self._runtime = runtime
        self._server = server
        self._longest_silence = longest_silence
        self._is_brief = is_brief
        """Whether even `wait=False` sits out a throttle that lasts so long."""
        self._pause = _SHORTEST_PAUSE
        self._silent_since: float | None = None

    def after(self, error: RetryableError | UnreachableError) -> Wait:
        """Return the pause before the next attempt, or raise `error` if there is to be none."""
        log.debug("%s did not take a request: %s", self._server, printable(str(error)))
        pause = self._pause * (0.5 + self._runtime.random() / 2)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        if isinstance(error, RetryableError):
            self._silent_since = None
            pause += error.after or 0
            is_brief = bool(error.after) and self._is_brief(pause)
            return Wait(pause, f"{self._server} to take a request ({error})", is_request=is_brief)
        now = self._runtime.clock.monotonic()
        if self._silent_since is None:
            self._silent_since = now
        if not error.retryable or now - self._silent_since >= self._longest_silence():
            raise error
        return Wait(pause, f"{self._server} to answer ({error.message})")


class Polling:
    """Pauses that grow with the time waited so far: prompt for quick work, sparing for slow."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._start = clock.monotonic()

    @property
    def elapsed(self) -> float:
        return self._clock.monotonic() - self._start

    def wait(
        self,
        reason: str,
        *,
        until: Callable[[], bool] = lambda: False,
        explain: Callable[[], Iterable[Finding]] = tuple,
    ) -> Wait:
        return Wait(max(self._pause(), _SHORTEST_PAUSE), reason, until, explain)

    def _pause(self) -> float:
        # Past the first seconds, the end of the work is noticed at most a twentieth late.
        return min(max(min(self.elapsed / 2, 3), self.elapsed / 20), _LONGEST_PAUSE)


class ThriftyPolling(Polling):
    """For work that holds up no other. Its end is noticed at most an eighth, or 3 s, late."""

    def __init__(self, clock: Clock, call_elapsed: float) -> None:
        super().__init__(clock)
        self._first_pause = call_elapsed / 10

    def _pause(self) -> float:
        early = min(self._first_pause + self.elapsed, 3)
        return min(max(early, self.elapsed / 8), 2 * _LONGEST_PAUSE)
