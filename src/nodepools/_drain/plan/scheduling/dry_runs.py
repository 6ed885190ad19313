"""What depends on the order of the moves, and on the scheduler's choices. It is played through.

The scheduler takes pods as they come, gives each a node that looks empty, and never goes back. So
small pods can use up the gaps that a large one needs, though the packing has shown a way.

A topology spread counts a cordoned node as a place with no pods, for as long as its Node exists.
So a replacement can be Pending until an empty machine goes, and hold up the pods behind it.
"""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from nodepools._drain.plan.scheduling.filters import Filters
from nodepools._drain.plan.scheduling.hosts import Room, free, how_many
from nodepools._drain.plan.scheduling.movers import Move, Mover, Movers
from nodepools._drain.plan.scheduling.shapes import Shape
from nodepools._kube import Ref
from nodepools._kube.selectors import matches_any

_MOST_RUNS = 120
_MOST_PLACEMENTS = 2400
"""In all runs together, though there is always one. The more pods, the less chance matters."""
_NODES_COMPARED = 8
_WHIMS = (0.05, 0.3, 1.5)
"""How far scores that we do not follow may outweigh a node's load, which is between 0 and 1."""
# The scheduler's default weights, as multiples of the one for load.
_PER_SOFT_TAINT = 3.0
_FOR_PREFERRED_NODES = 2.0


class Removal(NamedTuple):
    """For whose sake empty Nodes go, and when."""

    owners: Collection[Ref]
    midway: bool
    """Whether they can go while others still have pods."""


def finishers(filters: Filters, moves: Iterable[Move], removal: Removal) -> set[Ref]:
    """Return those of the removal's workloads that end up whole in some run, if all goes well."""
    movers, stuck = Movers(filters, moves, for_certain=True).all, set(removal.owners)
    for run in _runs(filters, movers, filters.hosts.room_at_best(filters.shapes), removal):
        stuck &= {shape.owner for shape in run.stuck}
        if not stuck:
            break
    return set(removal.owners) - stuck


def losers(
    filters: Filters,
    moves: Iterable[Move],
    room: Room,
    removal: Removal,
    may_wait: Callable[[Shape], bool],
) -> set[Ref]:
    """Return the workloads that, in some run, would preempt or are left without a node.

    For those that `may_wait`, a node would be added.
    """
    movers = Movers(filters, moves, for_certain=False).all
    if _fit_in_any_order(movers, room):
        return set()
    stuck: set[Shape] = set()
    preempting: set[Shape] = set()
    for run in _runs(filters, movers, room, removal):
        stuck |= run.stuck
        preempting |= run.preempting
    return {each.owner for each in stuck | preempting if each in preempting or not may_wait(each)}


def _fit_in_any_order(movers: Sequence[Mover], room: Room) -> bool:
    """Whether only room matters, and each would find it if all were as large as the largest."""
    if any(mover.tallies for mover in movers):
        return False
    largest = tuple(dict(sorted({each for mover in movers for each in mover.requests})).items())
    slots = {name: how_many(largest, room[name]) for name in room} if movers else {}
    # Shapes that the same nodes suit share one list.
    choices, pods = {id(mover.names): mover.names for mover in movers}.values(), _pods_of(movers)
    return all(sum(map(slots.__getitem__, names)) >= pods for names in choices)


def _pods_of(movers: Iterable[Mover]) -> int:
    return sum(len(mover.move.homes) + mover.move.pending for mover in movers)


def _runs(
    filters: Filters, movers: Sequence[Mover], room: Room, removal: Removal
) -> Iterator["_Run"]:
    chance = random.Random(0)  # The same cluster gets the same plan.
    count = min(max(_MOST_PLACEMENTS // _pods_of(movers), 1), _MOST_RUNS)
    for whim in islice(cycle(_WHIMS), count):
        run = _Run(filters, movers, room, chance, whim)
        run.play(removal)
        yield run


class _Run:
    """One way in which it could go."""

    def __init__(
        self,
        filters: Filters,
        movers: Sequence[Mover],
        room: Room,
        chance: random.Random,
        whim: float,
    ) -> None:
        self._filters = filters
        self._nodes = filters.snapshot.nodes.items
        self._movers = movers
        self._chance = chance
        self._whim = whim
        self._room: dict[str, Counter[str]] = {name: each.copy() for name, each in room.items()}
        self._homes = {mover: list(reversed(mover.move.homes)) for mover in movers}
        self._pending = {mover: mover.move.pending for mover in movers}
        self._landed = {mover for mover in movers if mover.move.has_landed}
        self._gone = set(filters.going)
        self.stuck: set[Shape] = set()
        """Those that have a pod left over once nothing more can move."""
        self.preempting: set[Shape] = set()
        for tally in (tally for mover in movers for tally in mover.tallies):
            tally.counts = dict(tally.settled)
        for mover in movers:
            for name in mover.move.homes:
                self._count(mover, name, 1)

    def play(self, removal: Removal) -> None:
        turns = self._turns()
        while turns:
            held_up: list[Mover] = []
            stuck: set[Mover] = set()
            for mover in turns:
                self._filters.snapshot.check()
                if mover in stuck or not self._advance(mover):
                    stuck.add(mover)
                    held_up.append(mover)
            if len(held_up) == len(turns) and not self._remove_empty_nodes(stuck, removal):
                self.stuck = {mover.move.shape for mover in stuck}
                return
            turns = held_up

    def _turns(self) -> list[Mover]:
        """Return a mover for each pod. Each workload begins in its own time, and has its pace."""
        timed = []
        for mover in self._movers:
            start, pace = self._chance.random(), self._chance.random() / 2
            timed += [(start + pace * index, mover) for index in range(_pods_of([mover]))]
        return [mover for _, mover in sorted(timed, key=lambda each: each[0])]

    def _advance(self, mover: Mover) -> bool:
        """Evict what may go, and return whether one replacement then finds a node."""
        homes = self._homes[mover]
        while homes and self._pending[mover] < mover.move.allowance:
            self._count(mover, homes.pop(), -1)
            self._pending[mover] += 1
        if (name := self._choose(mover)) is None:
            return False
        self._count(mover, name, 1)
        self._room[name].subtract(dict(mover.requests))
        self._landed.add(mover)
        if self._pending[mover]:
            self._pending[mover] -= 1
        else:  # It surges.
            self._count(mover, homes.pop(), -1)
        return True

    def _choose(self, mover: Mover) -> str | None:
        shape, names, allows = mover.move.shape, mover.names, mover.rules()

        def is_allowed(name: str) -> bool:
            return allows(self._nodes[name].labels)

        def fits(name: str) -> bool:
            room = self._room[name]
            return all(free(room, key) >= amount for key, amount in mover.requests)

        few = self._chance.choices(names, k=_NODES_COMPARED) if len(names) > _NODES_COMPARED else ()
        for among in (few, names):
            if suitable := [name for name in among if is_allowed(name) and fits(name)]:
                return min(suitable, key=lambda name: self._cost(shape, name))
        if shape.needs.preempts and shape.needs.priority > 0 and any(map(is_allowed, names)):
            self.preempting.add(shape)
        return None

    def _cost(self, shape: Shape, name: str) -> float:
        node, room = self._nodes[name], self._room[name]
        cost = self._whim * self._chance.random()
        for key in ("cpu", "memory"):
            if whole := node.allocatable.get(key):
                cost -= room[key] / whole / 2
        for taint in node.taints:
            if not any(each.covers(taint) for each in shape.needs.tolerations):
                cost += _PER_SOFT_TAINT
        for share, terms in shape.needs.preferences:
            if matches_any(terms, self._filters.hosts.labels[name]):
                cost -= _FOR_PREFERRED_NODES * share
        return cost

    def _remove_empty_nodes(self, stuck: set[Mover], removal: Removal) -> bool:
        """Unless they are dead, they go only once a replacement has shown that it can run."""
        waiting = {mover for mover in stuck if mover.move.shape.owner in removal.owners}
        occupied = {name for homes in self._homes.values() for name in homes}
        empty = self._filters.vanishing - occupied - self._gone
        if waiting.isdisjoint(self._landed):
            empty = {name for name in empty if not self._nodes[name].ready}
        if not (waiting and empty) or (occupied and not removal.midway):
            return False
        self._gone |= empty
        for skew, tally in (each for mover in self._movers for each in mover.spreads):
            left = self._filters.topology.domains(tally.key, set(skew.nodes) - self._gone)
            tally.counts = {domain: tally.counts[domain] for domain in left}
        return True

    def _count(self, mover: Mover, name: str, pods: int) -> None:
        mover.count(name, self._nodes[name].labels, pods)
