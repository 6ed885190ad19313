"""The errors that a call can raise."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from nodepools._model.findings import Finding
from nodepools._model.values import counted, plain, printable, redacted, shortened
from nodepools._model.wording import edited

if TYPE_CHECKING:
    from nodepools._model.results import Result

_FINDINGS_SHOWN = 20
_LONGEST_MESSAGE = 4000


class NodePoolError(Exception):
    """The base of every error. The SDK's own error, if there was one, is `__cause__`."""

    retryable: bool = False
    """Whether the same call may succeed later, with nobody having fixed anything."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:  # Tracebacks give the name by which it is imported.
            cls.__module__ = "nodepools"

    def __init__(
        self, message: str, *, findings: Iterable[Finding] = (), retryable: bool | None = None
    ) -> None:
        self.message = edited(message, lambda text: shortened(redacted(text), _LONGEST_MESSAGE))
        super().__init__(self.message)
        self.findings = tuple(findings)
        self.changes: tuple[str, ...] = ()
        """What the call had changed before it failed."""
        self.advice = ""
        """The call that resumes or undoes those changes."""
        self.results: Mapping[str, Result] = {}
        """For a call on several pools, how each one fared, by name."""
        if retryable is not None:
            self.retryable = retryable

    @property
    def changed(self) -> bool:
        """Whether the call changed anything, or may have."""
        return bool(self.changes)

    def to_dict(self) -> dict[str, Any]:
        """Return the error as plain data, ready for `json.dumps`."""
        names = ("message", "retryable", "changed", "changes", "advice", "findings", "results")
        return {"error": type(self).__name__} | {name: plain(getattr(self, name)) for name in names}

    def __str__(self) -> str:
        lines = [self.message, *(f"  {finding}" for finding in self.findings[:_FINDINGS_SHOWN])]
        if hidden := self.findings[_FINDINGS_SHOWN:]:
            lines.append(f"  and {counted(len(hidden), 'more finding')}")
        if self.changes:
            lines.append(f"Changed so far: {'; '.join(self.changes)}.")
        if self.advice:
            lines.append(self.advice)
        return "\n".join(map(printable, lines))

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        from nodepools._display import notebook_errors

        return notebook_errors.render(self)


class InvalidInputError(NodePoolError, ValueError):
    """An argument is malformed, or names something that cannot be meant."""


class MissingExtraError(NodePoolError, ImportError):
    """An optional dependency is not installed. The message names the extra."""


class NotFoundError(NodePoolError):
    """The cloud says that the pool or its cluster does not exist."""


class RecreatedError(NodePoolError):
    """The name now belongs to another pool or cluster than the one this handle first saw."""


class AccessDeniedError(NodePoolError):
    """Credentials are missing, invalid, for another account, or lack a permission."""


class UnreachableError(NodePoolError):
    """The cloud or the Kubernetes API server gives no usable answer."""

    retryable = True


class BlockedError(NodePoolError):
    """Continuing would do harm, or cannot work. `findings` holds every reason."""


class DeadlineError(NodePoolError):
    """Time ran out. `findings` says what remains, and why."""

    retryable = True


class CancelledCallError(NodePoolError):
    """The caller set `cancel`. `findings` says what remains."""

    retryable = True


class OperationFailedError(NodePoolError):
    """The cloud or the cluster refused a change, or accepted it and then failed."""


class PartialFailureError(NodePoolError):
    """A call failed for some of its pools, or a search for some of its scopes.

    For pools, `results` has an entry for each.
    """

    found: Sequence[Any] = ()
    """The handles that a search did find."""
    failures: Mapping[str, NodePoolError] = MappingProxyType({})
    """Why it may have missed some, by the id of each scope or cluster that failed."""

    def to_dict(self) -> dict[str, Any]:
        search = {"found": [each.id for each in self.found], "failures": plain(self.failures)}
        return super().to_dict() | (search if self.failures else {})


def refuse_blockers(what: str, findings: Iterable[Finding]) -> None:
    """Raise every blocking finding at once. `what` completes "Cannot ..."."""
    if blockers := [finding for finding in findings if finding.blocking]:
        message = "Cannot " + what + f": {counted(len(blockers), 'blocker')}."
        raise BlockedError(message, findings=blockers)
