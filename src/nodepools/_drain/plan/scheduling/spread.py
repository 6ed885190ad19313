"""Topology spread counts a cordoned node as a place with no pods, for as long as its Node exists.

So a replacement can be Pending until an empty machine goes. Whether a drain gets through like that
depends on the order of its evictions, and takes a rehearsal to tell.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from nodepools._drain.plan.scheduling.filters import Filters
from nodepools._drain.plan.scheduling.hosts import how_many
from nodepools._drain.plan.scheduling.shapes import Shape
from nodepools._drain.plan.scheduling.topology import Skew
from nodepools._kube import Ref


@dataclass
class Move:
    """How far the pods of one shape have come."""

    shape: Shape
    allowance: int
    """How many may be down at once."""
    homes: list[str]
    """The node of each that has yet to leave, in the order in which they will."""
    pending: int
    has_landed: bool
    """Whether a replacement has found a node."""
    placed: Counter[str] = field(default_factory=Counter)


class Rehearsal:
    def __init__(self, filters: Filters, moves: Sequence[Move], going: Collection[str]) -> None:
        self._filters = filters
        self._nodes = filters.snapshot.nodes.items
        self._room = filters.hosts.room(lambda pod: True)
        self._moves = moves
        self._gone = set(going)

    def finishers(self, *, removes_midway: bool) -> set[Ref]:
        """Return the workloads that end up whole, if need be once every emptied node has gone."""
        while True:
            for move in self._moves:
                self._advance(move)
            occupied = {name for move in self._moves for name in move.homes}
            empty = self._filters.vanishing - occupied - self._gone
            if not any(move.pending and move.has_landed for move in self._moves):
                empty = {name for name in empty if not self._nodes[name].ready}
            if not empty or (occupied and not removes_midway):
                stuck = {move.shape.owner for move in self._moves if move.pending or move.homes}
                return {move.shape.owner for move in self._moves} - stuck
            self._gone |= empty

    def _advance(self, move: Move) -> None:
        """Evict and place its pods, until as many are Pending as may be."""
        skews = self._filters.skews(move.shape, for_certain=True, gone=self._gone)
        for name, count in (move.placed + Counter(move.homes)).items():
            self._count(skews, name, count)
        while move.homes or move.pending:
            self._filters.snapshot.check()
            if move.pending and (place := self._place_for(move, skews)):
                self._count(skews, place, 1)
                move.placed[place] += 1
                move.pending, move.has_landed = move.pending - 1, True
            elif move.homes and move.pending < move.allowance:
                self._count(skews, move.homes.pop(0), -1)
                move.pending += 1
            else:
                return

    def _place_for(self, move: Move, skews: Sequence[Skew]) -> str | None:
        hosts, requests = self._filters.hosts, move.shape.needs.requests
        names = hosts.candidates(move.shape).possible
        for skew in skews:
            admitted, key = skew.admitted(), skew.spread.topology_key
            names = [name for name in names if hosts.labels[name].get(key) in admitted]
        roomy = (name for name in names if how_many(requests, self._room[name]) > move.placed[name])
        return min(roomy, key=move.placed.__getitem__, default=None)

    def _count(self, skews: Sequence[Skew], name: str, pods: int) -> None:
        for skew in skews:
            if (domain := self._nodes[name].labels.get(skew.spread.topology_key)) in skew.counts:
                skew.counts[domain] += pods * skew.counts_itself
