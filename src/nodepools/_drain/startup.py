"""What a new node has yet to gain or to lose, after it has joined."""

import re

from nodepools._drain.departure import DrainRequest, NodeGroup
from nodepools._drain.snapshot import Snapshot
from nodepools._kube import Node, Purpose
from nodepools._kube.nodes import NodeTaint
from nodepools._kube.selectors import matches

SETTLES_WITHIN = 600.0
"""A GPU's driver is built or downloaded on each new node."""

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ACCELERATOR = re.compile(r"gpu|nvidia|neuron|tpu|fpga|gaudi")
# A pool's description leaves out the labels that Kubernetes and the cloud add: zone, type, arch.
CLOUD_LABEL = re.compile(
    r"(^|\.)((kubernetes|k8s|gke)\.io|k8s\.aws"
    r"|(aws|amazonaws|google|azure|alibabacloud|aliyun)\.com)/"
)

_STARTUP_TAINT = re.compile(
    r"not-?ready|uninitiali[sz]ed|unregistered|start-?up|^ignore-taint\.|^readiness\.k8s\.io/"
    r"|network-unavailable"
)
_AGENTS_LABEL = re.compile(
    r"^(feature\.node\.kubernetes\.io|nvidia\.com|topology\..*(csi|gke)\..*)/"
)


class Startup:
    """Besides the well-known names, it goes by what became of the nodes that are there."""

    def __init__(self, snapshot: Snapshot, departure: DrainRequest, now: float) -> None:
        self._departure = departure
        self._now = now
        nodes = snapshot.nodes.items.values()
        self._groups = {
            node.name: group
            for group in departure.groups
            for node in nodes
            if group.identity and matches(group.identity, node.labels)
        }
        self._lifted: set[str] = set()
        self._gained: set[str] = set()
        self._departing = [node for node in nodes if departure.selects(node)]
        for node in nodes:
            if (group := self.group_of(node)) and node.ready:
                self._lifted |= {t.key for t in group.taints} - {t.key for t in node.taints}
                if departure.purpose is Purpose.REPLACE and departure.selects(node):
                    added = node.labels.keys() - group.labels.keys()
                    self._gained.update(key for key in added if not CLOUD_LABEL.search(key))

    def group_of(self, node: Node) -> NodeGroup | None:
        return self._groups.get(node.name)

    def is_new(self, node: Node) -> bool:
        return self._now - node.joined_at < SETTLES_WITHIN and not node.silent

    def is_lifted(self, taint: NodeTaint) -> bool:
        return taint.key in self._lifted or bool(_STARTUP_TAINT.search(taint.key))

    def comes_late(self, label: str) -> bool:
        return label in self._gained or bool(_AGENTS_LABEL.search(label))

    def may_gain(self, node: Node, device: str) -> bool:
        if node.allocatable.get(device) or not self.is_new(node):
            return False
        accelerated = group.accelerated if (group := self.group_of(node)) else None
        is_clone = self._departure.purpose is Purpose.REPLACE
        if ACCELERATOR.search(device) and accelerated is not None and (accelerated or not is_clone):
            return accelerated
        kind = node.labels.get(INSTANCE_TYPE)
        twins = (each for each in self._departing if each.labels.get(INSTANCE_TYPE) == kind)
        return bool(kind) and any(each.allocatable.get(device) for each in twins)
