"""What drivers read, and the changes that they offer."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, NamedTuple, TypeAlias

from nodepools._model.errors import NodePoolError, OperationFailedError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Autoscaling, State, Taint
from nodepools._model.spec import PoolSpec
from nodepools._model.wording import Advice, Verb

MARK_PREFIX = "nodepools-"
"""Begins the key of each tag or label that we keep on a pool.

Keys and values suit every cloud: at most 63 of `a-z0-9.-`, with a letter or digit at each end.
"""
PAUSED = Advice("nodepools has paused it, until its call ends or ", Verb("restore"), " is called.")
"""The problem to report for a pool that `pause` has stopped."""


def our_marks(tags: Mapping[str, str]) -> dict[str, str]:
    """Return those of a pool's tags that are ours."""
    return {key: value for key, value in tags.items() if key.startswith(MARK_PREFIX)}


def with_marks(tags: Mapping[str, str], marks: Mapping[str, str]) -> dict[str, str]:
    """Return `tags` with `marks` in place of ours, and everyone else's as they are."""
    others = {key: value for key, value in tags.items() if not key.startswith(MARK_PREFIX)}
    return others | dict(marks)


@dataclass(frozen=True)
class Sizing:
    """A pool's true target size and its bounds, as totals over all zones."""

    size: int
    autoscaling: Autoscaling | None = None
    detail: str = ""
    """What else it takes to come back to exactly this, as the value of a mark.

    It is stored on pools, so its format is for ever. It may come back damaged, or beside another
    size or other bounds: the totals rule, and detail that does not add up to them is ignored.
    """
    on_demand: bool = False
    """Whether pending pods get machines, with no bounds on their number."""

    @property
    def autoscales(self) -> bool:
        return self.on_demand or self.autoscaling is not None


class Ceiling(NamedTuple):
    """A size that a pool cannot grow past, and the blocker for a call that would need it to."""

    size: int
    blocker: Finding


@dataclass(frozen=True, kw_only=True)
class NodeTemplate:
    """What a pool's next node will be like, beyond its spec. What is left out is not known."""

    os: str | None = None
    """`linux` or `windows`."""
    zones: tuple[str, ...] = ()
    """As in its nodes' labels, or what follows the last hyphen there."""
    accelerated: bool | None = None
    """Whether it has a GPU, a TPU or the like."""
    added_taints: tuple[Taint, ...] = ()
    """Those that the cloud adds by itself."""
    requirements: tuple[tuple[str, str, frozenset[str]], ...] = ()
    """If it is made to suit a pod, the key, operator and values of each rule for its labels."""
    room: Mapping[str, int] = field(default_factory=dict)
    """How much more the pool may have of each resource that it limits, in thousandths."""
    like: frozenset[str] = frozenset()
    """The provider ids of machines that it will resemble, where no label tells a pool's nodes."""
    available: bool = True
    """False if no pending pod would get one, whatever the pool's bounds."""


@dataclass(frozen=True, kw_only=True)
class PoolState:
    """A pool as it was read. The core hands it back, so an adapter may subclass it."""

    key: str
    """The last segment of the pool's id."""
    state: State
    sizing: Sizing
    spec: PoolSpec
    """Its name and live settings, without sizing, our marks, or labels that the cloud adds."""
    marks: Mapping[str, str]
    identity_labels: Mapping[str, str]
    """The labels by which pods can select this pool."""
    tags: Mapping[str, str] = field(default_factory=dict)
    """The cloud's tags on the pool itself. Our marks may be among them."""
    template: NodeTemplate = NodeTemplate()
    image_type: str | None = None
    """The family of `spec.image`, which is the most exact name that the cloud gives."""
    clone_names: str = ".+"
    """A pattern for the names that a clone can have, where the ids' own is too wide."""
    uid: str | None = None
    """Differs between two pools of one name, for certain. None if the cloud has no such thing."""
    groups: frozenset[str] = frozenset()
    """Its instance groups. If all of them change, the pool may have been recreated.

    Where a name can come back, add the group's unique id when it is known: `NAME#UNIQUE_ID`.
    """
    held: bool = False
    """Whether a change of bounds was left halfway, for `set_autoscaling` to finish."""
    has_size: bool = True
    """If not, only pods decide how many machines it has, and `sizing.size` counts those."""
    paused: bool = False
    """Whether `pause` has left something for `set_autoscaling` to undo."""
    paused_at: float = -math.inf
    """When its launches were stopped, in seconds since the epoch, if that is noted."""
    reverted: Finding | None = None
    """A blocker, if something else has undone that pause."""
    stalled: Finding | None = None
    """A blocker, if waiting will not make its machines come or go."""
    ceiling: Ceiling | None = None
    refuses: Mapping[Literal["scale", "replace_nodes"], Finding] = field(default_factory=dict)
    """The verbs that make no sense for it, each with its blocker."""
    problems: tuple[str, ...] = ()
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Secret values that were left out of `spec` and `raw`, and that the cloud may quote."""
    read_at: float = field(default=-math.inf, repr=False, compare=False)
    """`Client.now()` as the read began, for `Client.is_fresh`."""
    raw: Mapping[str, Any] = field(repr=False)
    """The cloud's description, as JSON-ready data without secrets."""


@dataclass(frozen=True, kw_only=True)
class ClusterState:
    """A cluster as it was read."""

    name: str
    state: State
    uid: str
    """Differs between two clusters of one name, for certain."""
    version: str | None = None
    serves_kubernetes: bool = True
    """Whether its API server should answer. It does not if half created, failed or stopped."""
    provisions_nodes: bool = False
    """Whether the cloud makes nodes for pending pods, outside the pools that exist."""
    built_in_pools: frozenset[str] = frozenset()
    """The keys of the pools of other kinds that the cloud keeps as they are."""
    deletes_along: tuple[str, ...] = ()
    """Disks and shares whose ids contain one of these, in any letter case, go with the cluster."""
    problems: tuple[str, ...] = ()
    raw: Mapping[str, Any] = field(repr=False)
    """The cloud's description, as JSON-ready data without secrets."""


@dataclass(frozen=True)
class Stores:
    """The disks, snapshots and shares that the cloud would delete with a cluster."""

    ids: tuple[str, ...] = ()
    unread: str | None = None
    """Why there may be more, and which right would show them."""


class MachineState(StrEnum):
    """Where a machine is in its life."""

    STARTING = "starting"
    RUNNING = "running"
    LEAVING = "leaving"
    STOPPED = "stopped"
    """Kept but switched off. It no longer counts as one of the pool's machines."""


@dataclass(frozen=True)
class Machine:
    """One of a pool's virtual machines, whether or not it is a Node."""

    id: str
    """What the cloud's call to remove it takes."""
    provider_id: str
    """Its Node's `spec.providerID`. Scheme, leading slashes and letter case do not matter."""
    state: MachineState
    zone: str = ""
    group: str | None = None
    """Its instance group, if `PoolState.groups` cannot tell."""
    weight: int = 1
    """How much of its pool's size it makes up."""


class Impossible(Finding):
    """A blocker that no setting, right or wait can lift. `ALL` passes over such a pool."""


def forbidden(subject: object, message: str, fix: str, *, ever: bool = False) -> Finding:
    """Return the blocker for what the cloud forbids for now, or for `ever`, on an id."""
    kind = Impossible if ever else Finding
    return kind(FindingCode.CLOUD_FORBIDS, message, (str(subject),), fix, blocking=True)


class Intent(StrEnum):
    """What a call means to do to a pool."""

    UPDATE = "update"
    """It is to be grown or updated."""
    SHRINK = "shrink"
    SCALE_TO_ZERO = "scale to zero"
    DELETE = "delete"


Poll: TypeAlias = Callable[[], bool]
"""Asks once about an operation: False while it runs, `OperationFailedError` if it failed.

True means that it is over, or cannot be followed (denied, expired, superseded). It proves
nothing: the core goes by what it reads afterwards.
"""


@dataclass(frozen=True)
class Change:
    """One write, not yet sent."""

    description: str
    """In the imperative and without the pool's name, such as "turn autoscaling off"."""
    send: Callable[[], Poll | None]
    """Sends it once. Returns None if there is no operation to follow."""
    findings: tuple[Finding, ...] = ()
    failed_before: Callable[[], str | None] = lambda: None
    """Returns the cloud's reason if its last operation on the subject was like this, and failed.

    Only a call that does not wait asks, since it never sees how its operations end.
    """
    guard: "Change | None" = None
    """A write that makes this one safer, and that a later offer undoes.

    A call that waits sends it first. One that does not would leave it in place, and skips it.
    """
    has_begun: Callable[[], bool] = lambda: False
    """Where `send` takes several requests and has been refused: whether one had been accepted."""
    starts_machines: bool = False
    """The core sets this."""

    def or_else(
        self,
        other: "Change",
        *,
        when: str,
        error: type[NodePoolError] = OperationFailedError,
        on_refusal: Callable[[], object] = lambda: None,
    ) -> "Change":
        """Send `other` instead if this write is refused in words that match the pattern `when`."""

        def send() -> Poll | None:
            try:
                return self.send()
            except error as refusal:
                if not re.search(when, refusal.message, re.IGNORECASE):
                    raise
            on_refusal()
            return other.send()

        return replace(self, send=send)


KubeRead: TypeAlias = Callable[[str], Mapping[str, Any] | None]
"""Gets a path from the cluster's API server, a list with all its pages. None if it is absent."""
