"""The pools that stay, with the nodes that they have and those that they will gain."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice

from nodepools._drain.plan.scheduling.growth import CLOUD_LABEL, Startup
from nodepools._drain.plan.scheduling.hosts import how_many
from nodepools._drain.plan.scheduling.shapes import Shape
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.request import NodeGroup
from nodepools._kube import Node, Pod
from nodepools._kube.nodes import HOSTNAME_LABEL
from nodepools._model.forecast import UNKNOWN_POOL

_POOL_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "alibabacloud.com/nodepool-id",
    "karpenter.sh/nodepool",
)


class Pools:
    def __init__(self, sim: Simulation, startup: Startup) -> None:
        self._sim = sim
        self._startup = startup
        # Whoever drains `pool=blue` tells pools apart by that label.
        own = (each.key for selector in sim.request.dead_ends for each in selector)
        self._labels = (*_POOL_LABELS, *(key for key in own if not CLOUD_LABEL.search(key)))
        self.of = {node.name: self._name(node) for node in sim.snapshot.nodes.items.values()}
        """The name of each node's pool."""
        self.daemons: dict[str, list[Pod]] = {}
        """What will run on each newcomer before any pod moves."""
        self.unsized: set[str] = set()
        """The pools of whose machine type the cluster has no node."""
        self.newcomers = [n for g in sim.request.groups if g.expected for n in self._fill(g)]
        """The nodes that the call itself adds before it drains."""

    def _name(self, node: Node) -> str:
        group = self._startup.group_of(node)
        labelled = filter(None, map(node.labels.get, self._labels))
        return group.name if group else next(labelled, UNKNOWN_POOL)

    def _fill(self, group: NodeGroup) -> Iterator[Node]:
        """Each takes after a departing node, but for what its pool says."""
        sim = self._sim
        missing = group.size - sum(self.of[node.name] == group.name for node in sim.staying)
        sample = self.sample(group)
        if sample is None:
            self.unsized.add(group.name)
        for index, model in enumerate(islice(cycle(sim.departing_nodes()), max(missing, 0))):
            name, old = f"{group.name}/{index}", self._startup.group_of(model)
            kept = {k: v for k, v in model.labels.items() if not (old and k in old.labels)}
            self.of[name], self.daemons[name] = group.name, self.daemons_on(model)
            yield model._replace(
                name=name,
                labels={**kept, **group.labels, HOSTNAME_LABEL: name},
                taints=tuple(each for each in group.taints if not self._startup.is_lifted(each)),
                allocatable=(sample or model).allocatable,
                ready=True,
                silent=False,
                unschedulable=False,
            )

    def sample(self, group: NodeGroup) -> Node | None:
        """Return a node that is as large as the pool's next."""
        nodes = [node for node in self._sim.snapshot.nodes.items.values() if node.allocatable]
        own = (node for node in nodes if self.of[node.name] == group.name)
        alike = (
            node
            for node in nodes
            if (other := self._startup.group_of(node)) and other.machine_type == group.machine_type
            if group.machine_type or (group.expected and node.name in self._sim.departing)
        )
        return next(own, None) or next(alike, None)

    def daemons_on(self, node: Node) -> list[Pod]:
        pods = self._sim.snapshot.pods_on(node.name)
        return [pod for pod in pods if pod.live and self._sim.belongs_to_node(pod)]


class ScaleUp:
    """The fewest nodes that an autoscaler must add to one pool for the pods that it is given."""

    def __init__(self, group: NodeGroup, pools: Pools) -> None:
        self.group = group
        self.sample = pools.sample(group)
        self.daemons = pools.daemons_on(self.sample) if self.sample else []
        self.nodes = 0
        self._room = Counter(self.sample.allocatable if self.sample else {})
        for daemon in self.daemons:
            self._room.subtract(dict(daemon.holds))
        self._asked: Counter[str] = Counter()
        self._pods: Counter[Shape] = Counter()

    def nodes_with(self, shape: Shape) -> int:
        """Return how many it would take with one more such pod."""
        requests = tuple((key, each) for key, each in shape.at_most if self._room[key] > 0)
        shares = [(self._asked[key] + each) / self._room[key] for key, each in requests]
        if any(term.topology_key == HOSTNAME_LABEL for term in shape.needs.anti_affinity):
            shares.append(self._pods[shape] + 1)
        elif requests:
            shares.append((self._pods[shape] + 1) / max(how_many(requests, self._room), 1))
        return max(self.nodes, math.ceil(max(shares, default=1)))

    def add(self, shape: Shape) -> None:
        self.nodes = int(min(self.nodes_with(shape), self.group.headroom))
        self._asked.update(dict(shape.at_most))
        self._pods[shape] += 1
