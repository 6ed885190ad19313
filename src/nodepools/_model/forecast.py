"""What a plan expects of a drain: where the pods go, and how long that takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nodepools._model.usage import Usage
from nodepools._model.values import Value

UNKNOWN_POOL = "?"
_NONE = Usage(0, 0)


@dataclass(frozen=True)
class Estimate(Value):
    """Roughly how long something takes, in seconds."""

    low: float
    """If pods stop as soon as they are told to."""
    high: float
    """If each takes its whole grace period."""
    excludes: tuple[str, ...] = ()
    """The waits that come on top, since nothing tells how long they are."""

    def __add__(self, other: "Estimate") -> "Estimate":
        excludes = tuple(dict.fromkeys(self.excludes + other.excludes))
        return Estimate(self.low + other.low, self.high + other.high, excludes)


@dataclass(frozen=True)
class WorkloadForecast(Value):
    """How a workload's pods are expected to leave, and where their replacements will run."""

    name: str
    namespace: str
    kind: str
    pods: int
    """How many leave."""
    replicas: int = 0
    """How many it has in the whole cluster."""
    rounds: int | None = 1
    """How many batches of evictions that takes. None if its PodDisruptionBudget allows none."""
    paced_by: str = ""
    """`budget`, `rollout`, `policy`, `surge` or `default`. Empty if nothing holds its pods back."""
    startup_seconds: float | None = None
    """What its present pods took to become Ready, if their status still shows it."""
    to: Mapping[str, int] = field(default_factory=dict, hash=False)
    """By pool, how many pods find room on its nodes, or on those that the call itself adds."""
    to_new_nodes: Mapping[str, int] = field(default_factory=dict, hash=False)
    """By pool, how many need an autoscaler to add a node first. The pool is `?` if unknown."""
    unplaced: int = 0
    """How many are expected to stay Pending. Any pod not counted so far gets no replacement."""


@dataclass(frozen=True)
class PoolForecast(Value):
    """How full a pool that stays is, and how full it will be. Only nodes in service count.

    `allocatable` is 0 for a machine type of which the cluster has no node yet.
    """

    name: str
    """`?` for the nodes that belong to no known pool."""
    nodes_before: int
    nodes_after: int
    cpu_before: Usage
    cpu_after: Usage
    memory_before: Usage
    memory_after: Usage
    gpus_before: Usage = _NONE
    gpus_after: Usage = _NONE
