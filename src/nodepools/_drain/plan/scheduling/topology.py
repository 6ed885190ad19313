"""The scheduler's rules that depend on where other pods run: affinity, anti-affinity, spread."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import Node, Pod
from nodepools._kube.needs import Needs, PodTerm, Spread
from nodepools._kube.nodes import CORDON_TAINT
from nodepools._kube.selectors import Requirement, Selector, matches, matches_any


@dataclass
class _Replicas:
    """Pods that every selector treats alike, by node."""

    sample: Pod
    nodes: Counter[str] = field(default_factory=Counter)


@dataclass
class Skew:
    """One spread constraint, with its pods counted by domain."""

    spread: Spread
    counts: dict[str, int]
    counts_itself: bool
    nodes: Collection[str]
    """Those whose pods it counts."""

    def admits(self, domain: str | None) -> bool:
        return domain in self.counts and self.counts[domain] <= self.most

    def admitted(self) -> set[str]:
        most = self.most
        return {domain for domain, count in self.counts.items() if count <= most}

    @property
    def most(self) -> int:
        """How many pods a domain may have, and still take this one."""
        floor = min(self.counts.values()) if len(self.counts) >= self.spread.min_domains else 0
        return floor + self.spread.max_skew - self.counts_itself


class Topology:
    """Where pods will be once the departing nodes are empty. `place` adds those that move."""

    def __init__(self, snapshot: Snapshot, movers: Collection[Pod]) -> None:
        self._snapshot = snapshot
        self._moving = {pod.uid for pod in movers}
        self._placed: list[_Replicas] = []
        self._placed_repelling: list[_Replicas] = []

    def place(self, pod: Pod, nodes: Mapping[str, int]) -> None:
        self._placed.append(placed := _Replicas(pod, Counter(nodes)))
        if pod.needs.anti_affinity:
            self._placed_repelling.append(placed)

    def selects(self, term: PodTerm, pod: Pod) -> bool:
        if not matches(term.selector, pod.labels):
            return False
        chosen = term.namespace_selector
        return pod.namespace in term.namespaces or bool(
            chosen is not None and self._snapshot.selects_namespace(chosen, pod.namespace)
        )

    def attracts(self, needs: Needs, pod: Pod) -> bool:
        """One pod must satisfy all the terms of an affinity."""
        return bool(needs.affinity) and all(self.selects(term, pod) for term in needs.affinity)

    def is_readable(self, needs: Needs) -> bool:
        """Whether we know enough of namespaces to follow its terms."""
        selectors = (term.namespace_selector for term in (*needs.affinity, *needs.anti_affinity))
        known = self._snapshot.selects_namespace
        return all(known(each, "default") is not None for each in selectors if each)

    def keeps_apart(self, needs: Needs, pod: Pod) -> list[str]:
        """Return the topology keys by which the first keeps away from such a pod."""
        return [term.topology_key for term in needs.anti_affinity if self.selects(term, pod)]

    def barred(self, needs: Needs, pod: Pod, *, for_certain: bool) -> Selector:
        """Return what anti-affinity, its own and that of others, asks of its node."""
        rivals = [
            (term.topology_key, each)
            for term in needs.anti_affinity
            for each in self._near(term, for_certain)
        ] + [
            (key, each)
            for each in _present(self._repelling, self._placed_repelling, for_certain)
            for key in self.keeps_apart(each.sample.needs, pod)
        ]
        domains: dict[str, set[str]] = defaultdict(set)
        for key, each in rivals:
            is_placeholder = each.sample.needs.priority < min(needs.priority, 0)
            if not (for_certain and is_placeholder and needs.preempts):
                domains[key] |= self.domains(key, each.nodes)
        return tuple(Requirement(k, "NotIn", frozenset(v)) for k, v in domains.items() if v)

    def anchors(self, needs: Needs, *, for_certain: bool) -> list[tuple[Pod, str]]:
        """Return the pods that satisfy its affinity, each with its node."""
        found = self._near(needs.affinity[0], for_certain)
        return [(e.sample, n) for e in found if self.attracts(needs, e.sample) for n in e.nodes]

    def beside(self, needs: Needs, nodes: Collection[str]) -> Selector:
        """Return what its affinity to pods on these nodes asks of its own node."""
        keys = (term.topology_key for term in needs.affinity)
        return tuple(Requirement(key, "In", frozenset(self.domains(key, nodes))) for key in keys)

    def skews(
        self,
        needs: Needs,
        pod: Pod,
        *,
        emptied: Collection[str],
        gone: Collection[str],
        for_certain: bool,
    ) -> list[Skew]:
        """Count as the scheduler will. The `emptied` nodes are cordoned, if not `gone`."""
        nodes = [n for n in self._snapshot.nodes.items.values() if n.name not in gone]
        nodes = [n for n in nodes if all(each.topology_key in n.labels for each in needs.spreads)]
        skews = []
        for spread in needs.spreads:
            key = spread.topology_key
            counted = {n.name: n.labels[key] for n in nodes if _counts(spread, needs, n, emptied)}
            counts = dict.fromkeys(counted.values(), 0)
            own = PodTerm(key, spread.selector, frozenset([pod.namespace]), None)
            for each in self._near(own, for_certain):
                for name in counted.keys() & each.nodes.keys():
                    counts[counted[name]] += each.nodes[name]
            skews.append(Skew(spread, counts, matches(spread.selector, pod.labels), counted))
        return skews

    def domains(self, key: str, names: Iterable[str]) -> set[str]:
        nodes = filter(None, map(self._snapshot.nodes.items.get, names))
        return {node.labels[key] for node in nodes if key in node.labels}

    def _near(self, term: PodTerm, for_certain: bool) -> Iterator[_Replicas]:
        namespaces = term.namespaces if term.namespace_selector is None else self._settled
        settled = (each for namespace in namespaces for each in self._settled.get(namespace, ()))
        present = _present(settled, self._placed, for_certain)
        return (each for each in present if self.selects(term, each.sample))

    @cached_property
    def _settled(self) -> dict[str, list[_Replicas]]:
        by_namespace = defaultdict(list)
        for each in self._grouped(self._snapshot.pods.items.values()):
            by_namespace[each.sample.namespace].append(each)
        return by_namespace

    @cached_property
    def _repelling(self) -> list[_Replicas]:
        return self._grouped(p for p in self._snapshot.pods.items.values() if p.needs.anti_affinity)

    def _grouped(self, pods: Iterable[Pod]) -> list[_Replicas]:
        """Return those that do not move."""
        alike: dict[object, _Replicas] = {}
        for pod in pods:
            self._snapshot.check()
            if pod.node and pod.live and pod.uid not in self._moving:
                key = (pod.owner, frozenset(pod.labels.items()), pod.needs.anti_affinity)
                (alike.get(key) or alike.setdefault(key, _Replicas(pod))).nodes[pod.node] += 1
        return list(alike.values())


def _present(
    settled: Iterable[_Replicas], placed: list[_Replicas], for_certain: bool
) -> list[_Replicas]:
    """A placement is one of many, and a Job may end."""
    return [e for e in settled if not e.sample.finite] if for_certain else [*settled, *placed]


def _counts(spread: Spread, needs: Needs, node: Node, emptied: Collection[str]) -> bool:
    labels = node.selectable
    if spread.honors_affinity and not matches_any(needs.terms, labels):
        return False
    cordon = [CORDON_TAINT] if node.unschedulable or node.name in emptied else []
    return not spread.honors_taints or all(map(needs.tolerates, (*node.taints, *cordon)))
