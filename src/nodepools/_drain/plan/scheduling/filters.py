"""The scheduler's filters, applied to the pods that move."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain

from nodepools._drain.plan.scheduling.hosts import Hosts, Room, how_many
from nodepools._drain.plan.scheduling.shapes import Shape
from nodepools._drain.plan.scheduling.topology import Skew, Topology
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import Pod, Ref
from nodepools._kube.needs import Needs, Requests
from nodepools._kube.nodes import HOSTNAME_LABEL
from nodepools._kube.selectors import NODE_NAME, Selector


class Filters:
    """With `paced`, the replicas of a workload leave one after another.

    With `for_certain`, a method leaves out all that depends on luck: where other pods were placed,
    and whether a Job still runs.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        hosts: Hosts,
        movers: Mapping[Shape, Sequence[Pod]],
        leaving: Iterable[Pod],
        *,
        paced: bool,
        going: Collection[str] = (),
        unobstructed: Collection[Ref] = (),
    ) -> None:
        self.snapshot = snapshot
        self.hosts = hosts
        self.shapes = movers
        self.topology = Topology(snapshot, [*leaving, *chain.from_iterable(movers.values())])
        self.hopeless: set[Shape] = set()
        """The pods that will be on no node that stays, so that nothing can be beside them."""
        self._paced = paced
        self._emptied = snapshot.nodes.items.keys() - hosts.labels.keys()
        self.going = going
        """The nodes whose machines the cloud is already removing."""
        self.vanishing = self._emptied.union(going)
        """The emptied nodes, and those that are `going`. The `unobstructed` count none of them."""
        self.unobstructed = unobstructed
        """The workloads that a dry run has seen past their topology spread."""

    @cached_property
    def room(self) -> Room:
        """What is free now, less what has been placed."""
        return self.hosts.room(lambda pod: True)

    def targets(self, shape: Shape) -> set[Shape]:
        """Return the other workloads' pods that move, and that satisfy its affinity."""
        others = self.shapes.items() if shape.needs.affinity else ()
        attracts = self.topology.attracts
        return {
            s for s, pods in others if s.owner != shape.owner and attracts(shape.needs, pods[0])
        }

    def neighbourhood(self, shape: Shape, *, for_certain: bool) -> Selector:
        """Return what affinity and anti-affinity ask of its node."""
        needs, pods, topology = shape.needs, self.shapes[shape], self.topology
        barred = topology.barred(needs, pods[0], for_certain=for_certain)
        targets = self.targets(shape)
        if not needs.affinity or not topology.is_readable(needs):
            return barred
        anchors = topology.anchors(needs, for_certain=False)
        if for_certain and targets - self.hopeless:
            return barred
        if for_certain and any(pod.owner.kind == "DaemonSet" for pod, _ in anchors):
            return barred + _where_daemons_come(needs, [pod for pod, _ in anchors])
        nodes = {name for _, name in anchors}
        if for_certain:  # Its targets may not have left their zone yet.
            nodes.update(pod.node for each in targets for pod in self.shapes[each] if pod.node)
        if topology.attracts(needs, pods[0]):
            kin = [pod for pod in self.snapshot.pods_of(shape.owner) if pod.live and pod.node]
            if len(kin) > 1 and self._paced:
                nodes.update(pod.node for pod in kin)
            if not nodes:  # The first of its kind may go anywhere.
                return barred
        return barred + topology.beside(needs, nodes)

    def skews(self, shape: Shape, *, for_certain: bool, gone: Collection[str] = ()) -> list[Skew]:
        if not shape.needs.spreads:
            return []
        pod = self.shapes[shape][0]
        gone = self.vanishing if shape.owner in self.unobstructed else gone
        return self.topology.skews(
            shape.needs, pod, emptied=self._emptied, gone=gone, for_certain=for_certain
        )

    def fill(
        self,
        shape: Shape,
        names: Sequence[str],
        room: Room,
        requests: Requests,
        skews: Sequence[Skew] = (),
    ) -> Counter[str]:
        """Return how many of the shape's pods each node can take, until all have a place."""
        pods, labels = self.shapes[shape], self.hosts.labels
        keys = self.topology.keeps_apart(shape.needs, pods[0])
        occupied: set[tuple[str, str]] = set()
        taken: Counter[str] = Counter()
        left, went_round = len(pods), -1
        while left and left != went_round:
            went_round = left
            for name in names:
                if (count := min(how_many(requests, room[name]) - taken[name], left)) <= 0:
                    continue
                domains = [(key, labels[name][key]) for key in keys if key in labels[name]]
                spreads = [(skew, labels[name].get(skew.spread.topology_key)) for skew in skews]
                if occupied.isdisjoint(domains) and all(s.admits(domain) for s, domain in spreads):
                    taken[name] += (count := 1 if domains or skews else count)
                    occupied.update(domains)
                    for skew, domain in spreads:
                        skew.counts[str(domain)] += skew.counts_itself
                    if not (left := left - count):
                        break
        return taken


def _where_daemons_come(needs: Needs, anchors: Sequence[Pod]) -> Selector:
    """A new node gets its daemons too, if their node selectors take it."""
    on_same_node = any(term.topology_key == HOSTNAME_LABEL for term in needs.affinity)
    terms = [term for pod in anchors for term in pod.needs.terms]
    if not (on_same_node and terms):
        return ()
    return tuple(r for r in terms[0] if r.key != NODE_NAME and all(r in term for term in terms))
