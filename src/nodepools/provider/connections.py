"""How a call reaches a cloud: the connection that the core gives, and the client made from it."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nodepools._runtime import Deadline, Sockets
from nodepools.provider.documents import Json
from nodepools.provider.ids import ResourceId
from nodepools.provider.states import PoolState

Item = TypeVar("Item")
T = TypeVar("T")

POOL_SIZE = 32
"""The connections that a client keeps to each host, and the reads that overlap on them."""

_FRESH_SECONDS = 1.0


@dataclass(frozen=True)
class Connection:
    """The credentials, the endpoint and the deadline of one call."""

    credentials: object = field(repr=False)
    endpoint: str | None
    """A base URL that is to receive every request, in place of the cloud's own."""
    deadline: Deadline
    concurrent: bool = True
    """Whether requests may be made side by side. On a sandbox's virtual clock they may not."""
    _spare_threads: threading.Semaphore = field(
        default_factory=lambda: threading.Semaphore(POOL_SIZE - 1), init=False, repr=False
    )

    def map(self, read: Callable[[Item], T], items: Iterable[Item], burst: int = 0) -> list[T]:
        """Read side by side, and return the answers in order.

        Those past a quota's `burst` go in turn, since a read that is throttled fails them all.
        No read starts after the deadline or after an error, and the first error is raised. The
        caller's thread reads too, so calls may nest or overlap without waiting for a thread.
        """
        pending = deque(enumerate(items))
        answers: list[Any] = [None] * len(pending)
        errors: list[BaseException] = []

        def work(leaving: int = 0) -> None:
            with suppress(IndexError):  # Another thread took the last.
                while not errors and len(pending) > leaving:
                    place, item = pending.popleft()
                    try:
                        self.deadline.check()
                        answers[place] = read(item)
                    except BaseException as error:
                        errors.append(error)

        def assist() -> None:
            work(leaving=len(answers) - burst if burst else 0)
            self._spare_threads.release()

        wanted = min(len(pending), POOL_SIZE) - 1 if self.concurrent else 0
        # Unlike a thread pool's, a daemon that hangs cannot keep Python from exiting.
        threads = [
            threading.Thread(target=assist, name="nodepools", daemon=True)
            for _ in range(wanted)
            if self._spare_threads.acquire(blocking=False)
        ]
        for thread in threads:
            thread.start()
        work()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]
        return answers


class Client:
    """An adapter's way to its cloud, for the length of one call. Several threads use it at once.

    It turns its SDK's retries off. Right before each request it takes that request's timeout from
    `deadline.request_timeout("GET /path")`, which logs it, or ends a call that is over.
    """

    def __init__(self, scope: ResourceId, connection: Connection) -> None:
        self.scope = scope
        self.connection = connection
        self.deadline = connection.deadline
        self.sockets = Sockets(self.deadline)
        """Have it `track` the SDK's pool managers, and `close` cuts their connections."""
        self.refused: set[str] = set()
        """What this call has been refused and does without, so that it asks only once."""
        self.listed: dict[tuple[str, ...], Json] = {}
        """The clusters that this call's lists have described, by their segments."""
        self._answers: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def close(self) -> None:
        """Close its connections, even those of requests that are still running."""
        self.sockets.close()

    def once(self, key: Hashable, ask: Callable[[], T]) -> T:
        """Return the call's one answer for `key`. One thread asks, and an error is not kept."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers:
                self._answers[key] = ask()
        answer: T = self._answers[key]
        return answer

    def now(self) -> float:
        return self.deadline.clock.monotonic()

    def is_fresh(self, state: PoolState) -> bool:
        """Whether `state` was read so lately that the same requests would only repeat it."""
        return self.now() - state.read_at < _FRESH_SECONDS
