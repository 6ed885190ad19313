"""What a call gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from nodepools._model.display import Listing, Printed
from nodepools._model.errors import NodePoolError
from nodepools._model.findings import Finding
from nodepools._model.forecast import Estimate, PoolForecast, WorkloadForecast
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
    workloads: Listing[WorkloadForecast] = field(
        default_factory=lambda: Listing(of=WorkloadForecast), hash=False, repr=False
    )
    """The same pods by workload, with their rounds and where they are expected to go."""
    pools: Listing[PoolForecast] = field(
        default_factory=lambda: Listing(of=PoolForecast), hash=False, repr=False
    )
    """How full the pools that stay are, before the drain and after it."""
    estimate: Estimate | None = None
    """How long the drain takes, without the cloud's own steps. None if there is none, or no end."""
    verb: str = field(default="", compare=False)
    subject: str = ""
    """The id of the pool or the cluster, or the selector of `Nodes`."""

    @property
    def blocked(self) -> bool:
        """Whether the call would raise `BlockedError`."""
        return any(finding.blocking for finding in self.findings)

    def __add__(self, then: "Plan") -> "Plan":
        """Return the plan that takes these steps and then those, with all that either holds."""
        names = (each.name for each in fields(self))
        return Plan(*(_joined(getattr(self, name), getattr(then, name)) for name in names))


def _joined(first: Any, second: Any) -> Any:
    if not (first and second) or isinstance(first, str):
        return first or second
    return type(first)([*first, *second]) if isinstance(first, list) else first + second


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
    verb: str = field(default="", compare=False)
    elapsed: float | None = field(default=None, compare=False)
    """How many seconds the call took. In an entry of `results`, until that pool was done."""
    successor: str | None = None
    """For `replace`, the name of the pool that takes this one's place."""
