"""What every handle has in common: the way in which a verb is planned and run."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, ClassVar, Generic, Self, TypeVar

from nodepools._display.progress import live_progress
from nodepools._display.tracebacks import without_our_frames
from nodepools._engine import call
from nodepools._engine.call import CallOptions, Cancel, Timeout
from nodepools._engine.operation import Operation, ScopeT
from nodepools._model.errors import InvalidInputError
from nodepools._model.results import Plan, Result
from nodepools._runtime import Context, Runtime, Task

T = TypeVar("T")


class Handle(ABC, Generic[ScopeT]):
    _operations: ClassVar[Mapping[str, Callable[..., Operation[Any]]]]
    """What makes the operation of each verb. `plan` goes this way, and so reaches no write."""
    _signatures: ClassVar[Mapping[str, inspect.Signature]]
    """The verbs as they were written, whatever has since been wrapped around them."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_operations" in vars(cls):
            cls._signatures = {name: inspect.signature(vars(cls)[name]) for name in cls._operations}

    def __init__(self, subject: str, runtime: Runtime) -> None:
        self._subject = subject
        self._runtime = runtime

    def __repr__(self) -> str:
        kind = next(each for each in type(self).__mro__ if "_operations" in vars(each))
        return f"{kind.__name__}({self._subject!r})"

    # A copy must not be made by pickling, which would drop its credentials.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @abstractmethod
    def _scope(self, ctx: Context) -> ScopeT: ...

    def _operation(self, verb: str, arguments: dict[str, Any]) -> Operation[ScopeT]:
        return self._operations[verb](**arguments)

    @without_our_frames
    def _read(self, timeout: Timeout, cancel: Cancel, question: Callable[[ScopeT], Task[T]]) -> T:
        ctx = CallOptions(timeout, cancel).context(self._runtime, writes=False)
        return call.read(ctx, question(self._scope(ctx)))

    @without_our_frames
    def _plan(self, verb: object, args: tuple[Any, ...], given: Mapping[str, Any]) -> Plan:
        name = str(verb).strip().lower().replace("-", "_")
        if name not in self._operations:
            verbs = ", ".join(self._operations)
            raise InvalidInputError(f"Cannot plan {verb!r}. Plan one of {verbs}.")
        try:
            arguments = self._signatures[name].bind(self, *args, **given).arguments
        except TypeError as error:
            raise InvalidInputError(f"Cannot plan {name}: {error}.") from None
        del arguments["self"]
        shared = [each.name for each in fields(CallOptions) if each.name in arguments]
        options = CallOptions(**{key: arguments.pop(key) for key in shared})
        operation = self._operation(name, arguments)
        scope = self._scope(options.context(self._runtime, writes=False))
        scope.stepping = not options.wait
        return call.plan(operation, scope, name, self._subject)

    @without_our_frames
    def _run(self, verb: str, operation: Operation[ScopeT], options: CallOptions) -> Result:
        with live_progress(verb, self._subject, options.progress) as display:
            listeners = [each for each in (display, options.on_event) if each is not None]
            ctx = options.context(self._runtime, writes=True, listeners=listeners)
            return call.run(operation, self._scope(ctx), verb, self._subject)
