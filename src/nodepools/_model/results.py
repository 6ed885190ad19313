"""What a call gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nodepools._model.display import Printed
from nodepools._model.errors import NodePoolError
from nodepools._model.findings import Finding
from nodepools._model.info import ParkedRecord
from nodepools._model.values import Value


@dataclass(frozen=True)
class Hold(Value):
    """A stretch of time in which a pod waited for one thing, in seconds since the call began."""

    code: str
    """The code of the finding that explained the wait."""
    reason: str
    start: float
    end: float


@dataclass(frozen=True)
class PodMove(Value):
    """A pod that left its node."""

    pod: str
    """`namespace/name`."""
    node: str
    holds: tuple[Hold, ...] = ()
    """What it waited for, in order. The last is its own shutdown."""


@dataclass(frozen=True)
class Plan(Value, Printed):
    """What a call would do, as things stand."""

    steps: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    moves: tuple[PodMove, ...] = ()
    """The pods that would leave their nodes."""

    @property
    def blocked(self) -> bool:
        """Whether the call would raise `BlockedError`."""
        return any(finding.blocking for finding in self.findings)


@dataclass(frozen=True)
class Result(Value, Printed):
    """What a call did."""

    changed: bool
    """Whether this call changed anything."""
    done: bool
    """False if more remains, as it may with `wait=False`. Call again to go on."""
    findings: tuple[Finding, ...] = ()
    changes: tuple[str, ...] = ()
    """The steps that it took, in order."""
    moves: tuple[PodMove, ...] = field(default=(), repr=False)
    record: ParkedRecord | None = None
    """A copy of the pool's record, for `restore(to=...)`."""
    results: Mapping[str, "Result"] = field(default_factory=dict)
    """For a call on several pools, how each one fared, by name."""
    error: NodePoolError | None = None
    """Why this pool failed, in an entry of an error's `results`."""
    subject: str = ""
    """The id of the pool or the cluster."""
    successor: str | None = None
    """For `replace`, the name of the pool that takes this one's place."""
