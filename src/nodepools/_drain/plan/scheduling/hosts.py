"""The nodes that stay: which of them suit a pod, and how much room they have."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from nodepools._drain.plan.scheduling.growth import Startup
from nodepools._drain.plan.scheduling.shapes import VOLUME_SLOTS, Shape, is_device
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import Node, Pod
from nodepools._kube.needs import HOST_PORT, ONE, Requests
from nodepools._kube.nodes import CORDON_TAINT, NodeTaint
from nodepools._kube.selectors import Requirement, Selector, Terms, matches, matches_any

Room: TypeAlias = Mapping[str, Counter[str]]
"""What is free, by node and resource."""

_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
_PLENTY = 10**18


class Candidates(NamedTuple):
    possible: list[str]
    """The nodes that might come to suit it."""
    ready: list[str]
    """Those that do now."""
    starting: list[str]
    """Those that are new, and may once they have finished starting."""
    why_none: str


class Hosts:
    def __init__(self, snapshot: Snapshot, staying: Sequence[Node], startup: Startup) -> None:
        self._snapshot = snapshot
        self._startup = startup
        self._nodes = sorted(staying, key=lambda node: node.name)
        self.labels = {node.name: node.selectable for node in staying}
        self._candidates: dict[object, Candidates] = {}

    def candidates(self, shape: Shape) -> Candidates:
        """Go by all that does not depend on other pods."""
        devices = tuple(key for key, _ in shape.needs.requests if is_device(key))
        key = (shape.every_term, shape.needs.tolerations, devices)
        if key not in self._candidates:
            self._snapshot.check()
            self._candidates[key] = self._sift(shape, devices)
        return self._candidates[key]

    def matching(self, names: Iterable[str], selector: Selector) -> list[str]:
        return [n for n in names if matches(selector, self.labels[n])] if selector else list(names)

    def room(self, stays: Callable[[Pod], bool], devices: Iterable[str] = ()) -> Room:
        """Return what is free beside the pods that stay, once new nodes list these devices."""
        snapshot, rooms = self._snapshot, {}
        drivers = {volume.driver for volume in snapshot.volumes.items.values()}
        for node in self._nodes:
            snapshot.check()
            rooms[node.name] = room = Counter(node.allocatable)
            room.update({key: _PLENTY for key in devices if self._startup.may_gain(node, key)})
            pods = [pod for pod in snapshot.pods_on(node.name) if pod.live and stays(pod)]
            for pod in pods:
                for key, amount in pod.holds:
                    room[key] -= amount
            limits = found.limits if (found := snapshot.csi_nodes.items.get(node.name)) else {}
            used = Counter(v.driver for v in {v for pod in pods for v in snapshot.volumes_of(pod)})
            for driver in drivers:
                room[VOLUME_SLOTS + driver] = (limits.get(driver, _PLENTY) - used[driver]) * ONE
        return rooms

    def room_at_best(self, shapes: Iterable[Shape]) -> Room:
        """Return what is free once Jobs have ended and placeholders have made way."""
        return self.room(lambda pod: pod.needs.priority >= 0 and not pod.finite, devices_of(shapes))

    def _sift(self, shape: Shape, devices: Sequence[str]) -> Candidates:
        needs, startup = shape.needs, self._startup

        def meets(node: Node, terms: Terms) -> bool:
            return matches_any(terms, self.labels[node.name])

        def may_meet(node: Node, terms: Terms) -> bool:
            labels, is_new = self.labels[node.name], startup.is_new(node)

            def may_hold(each: Requirement) -> bool:
                late = is_new and each.key not in labels and startup.comes_late(each.key)
                return late or each.accepts(labels.get(each.key))

            return any(all(map(may_hold, term)) for term in terms)

        def may_pass(node: Node, taint: NodeTaint) -> bool:
            lifted = startup.is_new(node) and startup.is_lifted(taint)
            return lifted or taint.key.startswith(_PASSING_TAINTS) or needs.tolerates(taint)

        def suits_now(node: Node) -> bool:
            tolerated = all(map(needs.tolerates, node.taints))
            return node.ready and tolerated and all(meets(node, t) for t in shape.every_term)

        def is_starting(node: Node) -> bool:
            lacks = any(startup.may_gain(node, key) for key in devices)
            return startup.is_new(node) and (lacks or not suits_now(node))

        tests: dict[str, Callable[[Node], bool]] = {
            "no other node takes pods": lambda n: (
                not n.unschedulable or needs.tolerates(CORDON_TAINT)
            ),
            "no other node matches its node selector or affinity": lambda n: may_meet(
                n, needs.terms
            ),
            "every other node that matches has a taint that it does not tolerate": lambda n: all(
                may_pass(n, taint) for taint in n.taints
            ),
            "its volume, or its template's nodeName, ties it to nodes that leave": lambda n: all(
                may_meet(n, terms) for terms in shape.confinements
            ),
            "the other nodes run another operating system": lambda n: meets(n, shape.system),
        }
        nodes = self._nodes
        for complaint, test in tests.items():
            if not (nodes := list(filter(test, nodes))):
                return Candidates([], [], [], complaint)
        return Candidates(
            [node.name for node in nodes],
            [node.name for node in nodes if suits_now(node)],
            [node.name for node in nodes if is_starting(node)],
            "",
        )


def free(room: Counter[str], key: str) -> int:
    return max(room[key] + (ONE if key.startswith(HOST_PORT) else 0), 0)


def how_many(requests: Requests, room: Counter[str]) -> int:
    return min(free(room, key) // amount for key, amount in requests)


def devices_of(shapes: Iterable[Shape]) -> set[str]:
    return {key for shape in shapes for key, _ in shape.at_most if is_device(key)}
