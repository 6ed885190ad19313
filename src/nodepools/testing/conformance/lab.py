"""What a probe works with: pools of its own, and the adapter's client for requests of any kind."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeAlias, TypeVar

from nodepools import (
    InvalidInputError,
    NodePool,
    NodePoolError,
    NotFoundError,
    OperationFailedError,
    PoolSpec,
    UnreachableError,
)
from nodepools.provider import (
    Client,
    Deadline,
    Json,
    Machine,
    Mismatch,
    Missing,
    Poll,
    PoolDriver,
    PoolState,
    ResourceId,
    RetryableError,
    merged,
)
from nodepools.testing.conformance.scene import Scene, new_name

ClientT = TypeVar("ClientT", bound=Client)
T = TypeVar("T")

Write: TypeAlias = Callable[[], Poll | None]
Seen: TypeAlias = tuple[bool, str]
"""A probe's answer: whether it is as assumed, and what the cloud did."""

_SILENCES_BORNE = 5


class Inconclusive(Exception):
    """The probe cannot tell, this time or on this cluster."""


class Lab(Generic[ClientT]):
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.cluster = scene.open_cluster()
        self.id: ResourceId = self.cluster._id
        self._connector = self.cluster._home.connector
        # Each request has a timeout, and so has each wait.
        deadline = Deadline(self.cluster._runtime.clock, math.inf)
        client: Any = self._connector.connect(self.id, deadline)
        self.client: ClientT = client
        scene.closing.callback(self.client.close)

    def pool(self, size: int = 0, **fields: Any) -> "LabPool":
        """Create a pool, which the scene will delete. `native` adds to the template's."""
        native = merged(self.scene.template.get("native", {}), fields.pop("native", {}))
        spec = self.scene.spec(size=size, native=native, **fields)
        self.scene.make(spec)
        return self.adopt(spec.name, spec)

    def adopt(self, name: str, spec: PoolSpec | None = None) -> "LabPool":
        """Return a pool that has been created under a name from `scene.spec()`."""
        handle, id = self.scene.pool(name), replace(self.id, pool=name)
        pool = LabPool(self, handle, id, self._connector.pool_driver(self.client, id), spec)
        pool.id = replace(id, pool=pool.read().key)
        return pool

    def unused_name(self) -> str:
        """Return a name for what is not to exist. Unlike `scene.spec()`, it deletes nothing."""
        return new_name()

    def absence(self, read: Callable[[], object]) -> str:
        """Return the cloud's words about something that does not exist."""
        try:
            self.ask(read)
        except Missing as error:
            return str(error)
        return "It was described."

    def ask(self, request: Callable[[], T]) -> T:
        """Make a request, and again while the cloud is busy or throttles it."""
        silences, last = 0, None
        for _ in self.scene.polls():
            try:
                return request()
            except Mismatch:
                raise
            except RetryableError as refusal:
                last = refusal
                self.scene.sleep(refusal.after or 0)
            except UnreachableError:
                if (silences := silences + 1) > _SILENCES_BORNE:
                    raise
        raise Inconclusive(f"The cloud stayed busy: {last}")

    def until(self, condition: Callable[[], object], what: str) -> None:
        self.scene.wait_for(lambda: bool(self.ask(condition)), what)

    def follow(self, poll: Poll | None) -> None:
        if poll:
            self.until(poll, "an operation to end")

    def do(self, write: Write) -> None:
        self.follow(self.ask(write))

    def refusal(self, write: Write, about: str) -> str | None:
        """Carry out a write, and return the cloud's words if it is refused or fails.

        They must match the pattern `about`: a refusal for another reason answers nothing.
        """
        try:
            self.do(write)
        except (InvalidInputError, Mismatch, OperationFailedError) as error:
            return _words(error, about)
        return None

    def takes(self, write: Write, about: str) -> Seen:
        refusal = self.refusal(write, about)
        return not refusal, refusal or "It was accepted."

    def refusal_during(self, first: Write, second: Write, about: str) -> str | None:
        """Return the cloud's words if it refuses `second` while `first` is under way."""
        running = self.ask(first)
        try:
            accepted = second()
        except (RetryableError, OperationFailedError) as error:
            self.follow(running)
            return _words(error, about)
        if not running or self.ask(running):
            raise Inconclusive("The first operation ended too soon.")
        self.follow(running)
        self.follow(accepted)
        return None


@dataclass
class LabPool:
    lab: Lab[Any]
    handle: NodePool
    id: ResourceId
    driver: PoolDriver[Any]
    spec: PoolSpec | None

    @property
    def name(self) -> str:
        return self.handle.name

    def read(self) -> PoolState:
        if not (state := self.lab.ask(self.driver.get)):
            raise NotFoundError(f"The pool {self.name} has gone.")
        return state

    def raw(self) -> Json:
        return dict(self.read().raw)

    def machines(self) -> Sequence[Machine]:
        return self.lab.ask(lambda: self.driver.list_machines(self.read()))

    def delete(self) -> None:
        self.handle.delete(drain=False, record=False, progress=False)

    def recreated(self) -> "LabPool":
        """Delete it, and return its successor of the same name."""
        assert self.spec
        self.delete()
        self.lab.scene.make(self.spec)
        return self.lab.adopt(self.name, self.spec)


def _words(error: NodePoolError | RetryableError, about: str) -> str:
    if not re.search(about, str(error), re.IGNORECASE):
        raise Inconclusive(f"It was refused for another reason: {error}") from error
    return str(error)
