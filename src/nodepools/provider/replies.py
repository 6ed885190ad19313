"""What every cloud's replies have in common: absence, refusals, wrong shapes and operations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar

from nodepools._model.errors import AccessDeniedError, OperationFailedError, UnreachableError
from nodepools._model.shapes import Misfit, compiled
from nodepools._runtime import Mismatch
from nodepools.provider.states import Poll

P = ParamSpec("P")
T = TypeVar("T")


class Missing(Mismatch):
    """The cloud's own word that something does not exist. A proxy's 404 page is not that."""


_REFUSALS = (AccessDeniedError, Missing, OperationFailedError)


def unless_missing(read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    """Return what `read` does, or None if it raises `Missing`."""
    with suppress(Missing):
        return read(*args, **kwargs)
    return None


def unless_refused(read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    """Return what `read` does, or None if the cloud refuses a question that can go unasked."""
    with suppress(*_REFUSALS):
        return read(*args, **kwargs)
    return None


def follow(title: str, outcome: Callable[[], str | None]) -> Poll:
    """Poll an operation. `outcome` gives None while it runs, and then why it failed, or "".

    One that cannot be read counts as over: operations expire, and take permissions of their own.
    """

    def poll() -> bool:
        try:
            failure = outcome()
        except _REFUSALS:
            return True
        if failure:
            raise OperationFailedError(f"{title} failed: {failure}")
        return failure is not None

    return poll


def malformed(subject: object, why: object) -> UnreachableError:
    """Return the error for a reply that the cloud would not give. It may be a proxy's."""
    return UnreachableError(f"The reply about {subject} has the wrong shape: {why}.")


@contextmanager
def well_formed(subject: object) -> Iterator[None]:
    """Blame the reply about `subject` for whatever goes wrong in picking it apart."""
    try:
        yield
    except (AttributeError, LookupError, Misfit, RecursionError, TypeError, ValueError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise malformed(subject, why) from error


def checked(reply: T, shape: Any, subject: object) -> T:
    """Return `reply` if it has a shape such as `{"id!": filled(str), "tags": {"*": str}}`.

    A shape is a type, a list of one shape, or a dict of shapes, where `!` ends a key that must be
    there and `*` stands for every key. The fields that it names are dropped if they are null.
    """
    with well_formed(subject):
        compiled(shape)(reply)
    return reply
