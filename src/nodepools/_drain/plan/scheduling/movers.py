"""The pods that move, and the rules by which each bears on where the others can go."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nodepools._drain.plan.scheduling.filters import Filters
from nodepools._drain.plan.scheduling.shapes import Shape
from nodepools._drain.plan.scheduling.topology import Skew
from nodepools._kube import Pod
from nodepools._kube.needs import Requests
from nodepools._kube.selectors import Selector, matches


class Move(NamedTuple):
    """How far the pods of one shape have come, and how they go on."""

    shape: Shape
    allowance: int
    """How many may be down at once. With none, a replacement comes before its pod goes."""
    homes: Sequence[str]
    """The node of each that has yet to leave, in the order in which they will."""
    pending: int
    has_landed: bool
    """Whether it has a hard spread, and a replacement has found a node."""


@dataclass(eq=False)
class Tally:
    """The pods that one rule is about, by domain."""

    key: str
    settled: Mapping[str, int] = field(default_factory=dict)
    nodes: Collection[str] | None = None
    """Those on which a pod counts, if not all."""
    counts: dict[str, int] = field(default_factory=dict)


@dataclass(eq=False)
class Mover:
    move: Move
    sample: Pod
    requests: Requests
    names: Sequence[str]
    """The nodes that suit it, by all but room and the pods that move."""
    shuns: dict[str, Tally] = field(default_factory=dict)
    seeks: list[Tally] = field(default_factory=list)
    spreads: list[tuple[Skew, Tally]] = field(default_factory=list)
    counts_in: list[Tally] = field(default_factory=list)
    is_own_company: bool = False
    """Whether it satisfies its own affinity, so that the first of its kind may go anywhere."""

    @property
    def tallies(self) -> list[Tally]:
        return [*self.shuns.values(), *self.seeks, *(tally for _, tally in self.spreads)]

    def count(self, name: str, labels: Mapping[str, str], pods: int) -> None:
        """Take note that its pods have come to a node, or have left it."""
        for tally in self.counts_in:
            if tally.key in labels and (tally.nodes is None or name in tally.nodes):
                domain = labels[tally.key]
                tally.counts[domain] = tally.counts.get(domain, 0) + pods

    def rules(self) -> Callable[[Mapping[str, str]], bool]:
        """Return a test of a node's labels, by where the pods now are."""
        is_first = self.is_own_company and not any(any(t.counts.values()) for t in self.seeks)
        # Each has the fewest and the most pods that the node's domain may have.
        bounds: list[tuple[Tally, float, float]] = [(t, 0, 0) for t in self.shuns.values()]
        bounds += [(tally, not is_first, math.inf) for tally in self.seeks]
        for skew, tally in self.spreads:
            skew.counts = tally.counts
            bounds.append((tally, 0, skew.most))
        keys = {tally.key for tally in self.seeks} | {tally.key for _, tally in self.spreads}
        return lambda labels: (
            keys <= labels.keys()
            and all(
                fewest <= tally.counts.get(labels[tally.key], 0) <= most
                for tally, fewest, most in bounds
                if tally.key in labels
            )
        )


class Movers:
    """With `for_certain`, nodes finish starting, Jobs end, and every affinity is met."""

    def __init__(self, filters: Filters, moves: Iterable[Move], *, for_certain: bool) -> None:
        self._filters = filters
        self._topology = filters.topology
        self._for_certain = for_certain
        self.all = [self._mover(move) for move in moves]
        self._labelled: dict[tuple[str, str], list[Mover]] = defaultdict(list)
        for mover in self.all:
            for label in mover.sample.labels.items():
                self._labelled[label].append(mover)
        for mover in self.all:
            filters.snapshot.check()
            self._keep_apart(mover)
            self._keep_together(mover)
            self._spread(mover)

    def _mover(self, move: Move) -> Mover:
        shape, hosts, for_certain = move.shape, self._filters.hosts, self._for_certain
        self._filters.snapshot.check()
        sample, candidates = self._filters.shapes[shape][0], hosts.candidates(shape)
        names = candidates.possible if for_certain else candidates.ready
        if barred := self._topology.barred(shape.needs, sample, for_certain=for_certain):
            names = hosts.matching(names, barred)
        return Mover(move, sample, shape.needs.requests if for_certain else shape.at_most, names)

    def _keep_apart(self, mover: Mover) -> None:
        for term in mover.move.shape.needs.anti_affinity:
            key = term.topology_key
            for other in self._selected_by(term.selector):
                if self._topology.selects(term, other.sample):
                    other.counts_in.append(mover.shuns.setdefault(key, Tally(key)))
                    mover.counts_in.append(other.shuns.setdefault(key, Tally(key)))

    def _keep_together(self, mover: Mover) -> None:
        topology, needs = self._topology, mover.move.shape.needs
        if self._for_certain or not (needs.affinity and topology.is_readable(needs)):
            return
        homes = {name for _, name in topology.anchors(needs, for_certain=False)}
        for key in (term.topology_key for term in needs.affinity):
            mover.seeks.append(Tally(key, dict.fromkeys(topology.domains(key, homes), 1)))
        for other in self._selected_by(needs.affinity[0].selector):
            if topology.attracts(needs, other.sample):
                other.counts_in += mover.seeks
                mover.is_own_company |= other is mover

    def _spread(self, mover: Mover) -> None:
        filters, shape = self._filters, mover.move.shape
        for skew in filters.skews(shape, for_certain=self._for_certain, gone=filters.going):
            tally = Tally(skew.spread.topology_key, skew.counts, skew.nodes)
            mover.spreads.append((skew, tally))
            for other in self._selected_by(skew.spread.selector):
                if other.sample.namespace == mover.sample.namespace:
                    other.counts_in.append(tally)

    def _selected_by(self, selector: Selector) -> Iterator[Mover]:
        bearers = (
            [mover for value in each.values for mover in self._labelled.get((each.key, value), ())]
            for each in selector
            if each.operator == "In"
        )
        few = min(bearers, key=len, default=self.all)
        return (mover for mover in few if matches(selector, mover.sample.labels))
