"""What pools and clusters have in common: an id, and the way in which a verb is run."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar, cast

from nodepools._calls import READ_TIMEOUT, Call, Timeout, read
from nodepools._model.errors import InvalidInputError, NodePoolError
from nodepools._model.findings import FindingCode
from nodepools._model.results import Plan, Result
from nodepools._operations.handles import ClusterHandle
from nodepools._operations.identity import Binding
from nodepools._operations.options import Options
from nodepools._operations.session import Session
from nodepools._operations.work import Work
from nodepools._runtime import Context, Task
from nodepools.provider import ResourceId

T = TypeVar("T")


class Handle(ABC):
    _verbs: ClassVar[tuple[str, ...]]
    _originals: ClassVar[Mapping[str, Callable[..., Any]]]
    """The verbs as they were written, whatever has since been wrapped around them."""
    _rehearsing = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_verbs" in vars(cls):
            cls._originals = {name: vars(cls)[name] for name in cls._verbs}

    def __init__(self, address: ResourceId) -> None:
        self._address = address
        self._binding = Binding(address.uid)

    @property
    def id(self) -> str:
        """Our own spelling of its id."""
        return str(self._address)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._address == other._address

    def __hash__(self) -> int:
        return hash(self._address)

    def plan(self, verb: str, /, *args: Any, **options: Any) -> Plan:
        """Say what a verb would do with these arguments, and change nothing.

        Blockers are returned among the findings, not raised.
        """
        name = verb.strip().lower().replace("-", "_") if isinstance(verb, str) else verb
        if name not in self._verbs:
            raise InvalidInputError(f"Cannot plan {verb!r}. Plan one of {', '.join(self._verbs)}.")
        rehearsal = copy.copy(self)
        rehearsal._rehearsing = True
        method = partial(self._originals[name], rehearsal)
        options.setdefault("timeout", READ_TIMEOUT)
        try:
            inspect.signature(method).bind(*args, **options)
        except TypeError as error:
            raise InvalidInputError(f"Cannot plan {name}: {error}.") from None
        return cast(Plan, method(*args, **options))

    @property
    @abstractmethod
    def _home(self) -> ClusterHandle:
        """The cluster through which its requests go."""

    def _ask(
        self, timeout: Timeout, question: Callable[[Session], Task[T]], *, stepping: bool = False
    ) -> T:
        def ask(ctx: Context) -> Task[T]:
            return question(Session(ctx, self._home, stepping=stepping))

        return read(self._home._access.runtime, timeout, ask)

    def _perform(
        self, call: Call, new_work: Callable[[Session], Work], options: Options | None = None
    ) -> Result:
        consent = (options or Options()).consent
        if self._rehearsing:  # The verb has checked its arguments, and `plan` gets what it asked.
            plan = self._ask(call.timeout, lambda s: new_work(s).plan(), stepping=not call.wait)
            return cast(Result, replace(plan, findings=(*plan.findings, *consent.unused())))
        work: Work | None = None

        async def start(ctx: Context) -> None:
            nonlocal work
            session = Session(ctx, self._home, stepping=not call.wait)
            session.resends_failed = consent.waives(FindingCode.OPERATION_FAILED)
            work = new_work(session)
            await work.perform(f"run {call.verb}() on {self.id}")

        def explain(error: NodePoolError) -> None:
            if work:
                work.explain(error)

        call = replace(call, remarks=consent.unused)
        result = replace(call.perform(self._home._access.runtime, start, explain), subject=self.id)
        return work.report(result) if work else result
