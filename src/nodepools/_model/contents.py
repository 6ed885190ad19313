"""What a pool consists of, and what runs on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from nodepools._model.display import Printed
from nodepools._model.findings import Finding
from nodepools._model.info import Taint
from nodepools._model.usage import Usage
from nodepools._model.values import Value

_NOTHING = Usage(0, 0)


class NodeState(StrEnum):
    """The condition of a machine and its node, in the same words on every cloud."""

    READY = "ready"
    CORDONED = "cordoned"
    """It is Ready, and takes no new pods."""
    NOT_READY = "not-ready"
    STARTING = "starting"
    """The cloud is starting the machine."""
    NOT_JOINED = "not-joined"
    """The machine runs, and Kubernetes has no node for it."""
    LEAVING = "leaving"
    """The cloud is removing the machine."""
    STOPPED = "stopped"
    """The machine is kept, switched off."""


@dataclass(frozen=True, kw_only=True)
class NodeInfo(Value, Printed):
    """A machine and its node at one moment."""

    name: str
    """The node's name, or the machine's if it has no node."""
    id: str
    """The cloud's id of the machine."""
    pool: str | None
    """Its pool's name. None for a node of no pool that the cloud manages."""
    state: NodeState
    zone: str | None = None
    machine_type: str | None = None
    version: str | None = None
    """Its kubelet's."""
    created: datetime | None = None
    """When the node joined the cluster."""
    age: timedelta | None = None
    pods: int = 0
    """How many pods it holds, not counting those that have finished."""
    max_pods: int = 0
    cpu: Usage = _NOTHING
    """In cores."""
    memory: Usage = _NOTHING
    """In bytes."""
    gpus: Usage = _NOTHING
    cordoned: bool = False
    """Whether it is cordoned, by anyone and in any state."""
    cordoned_for: str | None = None
    """Why nodepools cordoned it, such as `drain`, `park` or `delete`. None if it did not."""
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    provider_id: str = ""


class Outlook(StrEnum):
    """What a workload's pods would do if their pool were deleted."""

    BLOCKED = "blocked"
    """They would block the call."""
    MOVES = "moves"
    """They are evicted, and others take their place."""
    RESTARTS = "restarts"
    """They are evicted, and their work is lost, as a Job's is."""
    FINISHES = "finishes"
    """They are waited for until they end."""
    ENDS = "ends"
    """They go, and nothing takes their place."""
    STAYS = "stays"
    """They are never evicted, and go with their machines, as a DaemonSet's do."""


@dataclass(frozen=True, kw_only=True)
class WorkloadInfo(Value, Printed):
    """A workload that has pods on a pool, at one moment."""

    id: str
    """As in a finding's `objects`, such as `deployment/shop/web`."""
    kind: str
    """That of its pods' controller, or `Pod` or `StaticPod` if they have none."""
    namespace: str
    name: str
    pools: tuple[str, ...]
    """The pools that it runs on, among those that were listed."""
    replicas_here: int
    """Its pods on those pools, with any that are terminating."""
    replicas: int
    """How many it asks for in the whole cluster. Where it names no number, how many it has."""
    ready: int
    """How many are Ready in the whole cluster."""
    outlook: Outlook
    cpu: float = 0
    """The cores that its pods here request together."""
    memory: float = 0
    """Likewise, in bytes."""
    gpus: float = 0
    budget: str | None = None
    """The rule of its PodDisruptionBudget, which is its `minAvailable` or `maxUnavailable`."""
    disruptions_allowed: int | None = None
    """How many evictions that budget allows now."""
    blockers: tuple[Finding, ...] = ()
    """The blockers that a plan to delete the pool would report for it."""
