"""What `on_event` receives while a call runs, always on the caller's thread."""

from dataclasses import dataclass, field
from typing import Any

from nodepools._model.findings import Finding
from nodepools._model.results import PodMove
from nodepools._model.values import Value, counted

__all__ = [
    "Changed",
    "DrainProgress",
    "Event",
    "NodeCordoned",
    "NodeUncordoned",
    "Noticed",
    "PodEvicted",
    "PodGone",
    "Waiting",
]


@dataclass(frozen=True)
class Event(Value):
    """The base of all events. `str(event)` is a line for a log."""

    source: str = field(default="", kw_only=True, compare=False)
    """The id of the pool that it concerns, or else of the cluster, or the selector of `Nodes`."""

    def to_dict(self) -> dict[str, Any]:
        """Return the event's kind and fields as plain data."""
        return {"event": type(self).__name__} | super().to_dict()


@dataclass(frozen=True)
class Changed(Event):
    """The cloud or the cluster accepted a change."""

    subject: str
    """A pool's or a cluster's id, or a Kubernetes object."""
    description: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.description}"


@dataclass(frozen=True)
class Noticed(Event):
    """The call has a new finding, which the result will also have."""

    finding: Finding

    def __str__(self) -> str:
        return str(self.finding)


@dataclass(frozen=True)
class Waiting(Event):
    """The call now waits for something else than before."""

    reason: str

    def __str__(self) -> str:
        return f"waiting for {self.reason}"


@dataclass(frozen=True)
class NodeCordoned(Event):
    """A node takes no more pods."""

    node: str

    def __str__(self) -> str:
        return f"cordoned {self.node}"


@dataclass(frozen=True)
class NodeUncordoned(Event):
    """A cordon that nodepools had placed was lifted."""

    node: str

    def __str__(self) -> str:
        return f"uncordoned {self.node}"


@dataclass(frozen=True)
class PodEvicted(Event):
    """A pod was told to leave. It may still be shutting down."""

    pod: str
    node: str

    def __str__(self) -> str:
        return f"evicted {self.pod} from {self.node}"


@dataclass(frozen=True)
class PodGone(Event):
    """A pod no longer exists."""

    move: PodMove

    def __str__(self) -> str:
        return f"{self.move.pod} has left {self.move.node}"


@dataclass(frozen=True)
class DrainProgress(Event):
    """The number of pods on the departing nodes has changed."""

    left: int
    total: int

    def __str__(self) -> str:
        return f"{self.left} of {counted(self.total, 'pod')} left"
