"""Exit codes. Scripts depend on them, so none may change its meaning."""

from enum import IntEnum

import nodepools


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    BLOCKED = 3
    NOT_FOUND = 4
    DENIED = 5
    UNREACHABLE = 6
    TIMED_OUT = 7
    NOT_DONE = 8
    PARTLY_FAILED = 9
    DECLINED = 10
    RECREATED = 11
    BUG = 70
    INTERRUPTED = 130
    TERMINATED = 143


class Declined(nodepools.NodePoolError):
    """The answer to a question was not yes."""


class Interrupted(nodepools.NodePoolError):
    retryable = True


class Terminated(nodepools.NodePoolError):
    retryable = True


class UnexpectedError(nodepools.NodePoolError):
    """A bug, which is reported like any other error."""


_BY_ERROR = {
    nodepools.InvalidInputError: Exit.BAD_INPUT,
    nodepools.MissingExtraError: Exit.BAD_INPUT,
    nodepools.BlockedError: Exit.BLOCKED,
    nodepools.NotFoundError: Exit.NOT_FOUND,
    nodepools.AccessDeniedError: Exit.DENIED,
    nodepools.UnreachableError: Exit.UNREACHABLE,
    nodepools.DeadlineError: Exit.TIMED_OUT,
    nodepools.PartialFailureError: Exit.PARTLY_FAILED,
    nodepools.RecreatedError: Exit.RECREATED,
    Declined: Exit.DECLINED,
    Interrupted: Exit.INTERRUPTED,
    Terminated: Exit.TERMINATED,
    UnexpectedError: Exit.BUG,
}


def exit_for(error: nodepools.NodePoolError) -> Exit:
    return next((code for kind, code in _BY_ERROR.items() if isinstance(error, kind)), Exit.FAILED)


class Sigterm(KeyboardInterrupt):
    """Unwinds a call just as Ctrl-C does."""


def stopped_by(interrupt: KeyboardInterrupt) -> nodepools.NodePoolError:
    if isinstance(interrupt, Sigterm):
        return Terminated("Stopped by SIGTERM.")
    return Interrupted("Interrupted.")
