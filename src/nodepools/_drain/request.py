"""Which nodes are to be emptied, and on what terms."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from nodepools._drain.consent import Consent
from nodepools._drain.policy import DrainPolicy
from nodepools._kube import Node, Purpose
from nodepools._kube.nodes import NodeTaint
from nodepools._kube.selectors import Selector


@dataclass(frozen=True)
class NodeGroup:
    """A pool, as far as it tells what its next node will be like."""

    name: str
    identity: Selector
    labels: Mapping[str, str]
    taints: Sequence[NodeTaint]
    os: str | None = None
    zones: Sequence[str] = ()
    accelerated: bool | None = None
    headroom: float = 0
    """How many nodes an autoscaler may add. Zero if it departs, or is parked."""
    expected: bool = False
    """Whether this call will itself give it nodes."""
    size: int = 0
    """For one that is `expected`, how many nodes it has once the departing ones are gone."""
    machine_type: str | None = None
    provider_ids: Collection[str] = ()
    """Those of its nodes, where no label tells them."""
    requirements: Selector | None = None
    """If its nodes are made to suit a pod, the rules for the labels that it chooses."""
    room: Mapping[str, int] = field(default_factory=dict)
    """What its limits leave of each resource."""


@dataclass(frozen=True)
class DrainRequest:
    purpose: Purpose
    selects: Callable[[Node], bool]
    consent: Consent
    policy: DrainPolicy
    groups: Sequence[NodeGroup] = ()
    groups_seen_at: float = math.inf
    """A call that cordons a group's node after this has stopped that group's growth first."""
    provisions_nodes: bool = False
    """Whether nodes of any shape may appear on demand, or we cannot tell."""
    knows_karpenter: bool = False
    """Whether `groups` has its NodePools, so that it makes no node but in one of those."""
    karpenter_has_work: Callable[[], bool] = lambda: False
    """Whether it has yet to end some of the departing machines."""
    may_regrow: bool = False
    """Whether an autoscaler is free to add nodes to those that depart."""
    stops_growth: bool = False
    """Whether a mere drain has turned their autoscaling off."""
    knows_pools: bool = True
    """Whether a cloud has told us what can grow. If not, the cluster is searched for signs."""
    dead_ends: Sequence[Selector] = ()
    """A new node that matched one of these would depart too."""
    may_remove: bool = False
    """Whether the caller takes empty machines away early, if they are what a pod waits for."""
    is_going: Callable[[Node], bool] = lambda node: False
    """Whether the cloud is already removing a node's machine."""
    has_successors: bool = False
    """Whether new machines of the same pool take the place of those that depart."""
    cloned: Mapping[str, str] = field(default_factory=dict)
    """For a plan: the nodes whose successors are yet to come, each with its successor's zone."""

    @property
    def precedes_removal(self) -> bool:
        """A drain that stops growth is what an infrastructure tool calls before it deletes."""
        return self.purpose is not Purpose.DRAIN or self.stops_growth

    @property
    def moves_to_clones(self) -> bool:
        return self.has_successors or self.purpose is Purpose.REPLACE

    @property
    def is_last_drain(self) -> bool:
        """Whether the machines go with no further look. `replace` drains them once more."""
        return self.precedes_removal and self.purpose is not Purpose.REPLACE
