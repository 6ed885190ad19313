"""Whether the pods that leave fit on the nodes that stay.

A greedy packing onto the room that is free now shows that they do. Its failure shows nothing, so
"they do not" takes a proof.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import IntEnum, auto
from functools import cached_property
from itertools import filterfalse
from typing import NamedTuple

from nodepools._drain.plan.scheduling.filters import Filters
from nodepools._drain.plan.scheduling.growth import ZONE_KEY, Growth
from nodepools._drain.plan.scheduling.hosts import Room, devices_of, free, how_many
from nodepools._drain.plan.scheduling.shapes import Shape
from nodepools._drain.plan.scheduling.topology import Skew
from nodepools._kube import Pod, Ref
from nodepools._kube.nodes import HOSTNAME_LABEL
from nodepools._kube.selectors import Requirement, Selector, matches


class Fit(IntEnum):
    """From bad to good."""

    PREEMPTS = auto()
    """Certainly without a node, unless the scheduler throws others off one."""
    OBSTRUCTED = auto()
    """Certainly without a node for as long as the emptied nodes exist."""
    UNSCHEDULABLE = auto()
    """Certainly without a node."""
    CROWDED = auto()
    """Certainly some pods go without a node, though it may be others than these."""
    STARTING = auto()
    """New nodes may take them, once they have finished starting."""
    DOUBTFUL = auto()
    NEEDS_GROWTH = auto()

    @property
    def is_certain(self) -> bool:
        return self <= Fit.CROWDED


class Shortfall(NamedTuple):
    fit: Fit
    pods: int
    why: str = ""
    is_by_spread: bool = False


class Feasibility:
    """What can be said for certain of pods for which the packing found no place.

    Every doubt is resolved in their favour: nodes finish starting, Jobs end, and placeholders of
    negative priority make way.
    """

    def __init__(self, filters: Filters, growth: Growth) -> None:
        self._filters = filters
        self._shapes = filters.shapes
        self._hosts = filters.hosts
        self._topology = filters.topology
        self._growth = growth
        self._lacking: dict[object, str] = {}

    def judge(self, shape: Shape, left: int) -> Shortfall:
        candidates = self._hosts.candidates(shape)
        asked = self._filters.neighbourhood(shape, for_certain=True)
        names = self._hosts.matching(candidates.possible, asked)
        alone = self._alone(shape, names, asked)
        still_open = self._filters.neighbourhood(shape, for_certain=False)
        victim = self.victim(shape, self._hosts.matching(names, still_open))
        if victim and (alone or self._must_preempt(shape, names)):
            why = f"only by preempting others, such as {victim.owner.title}, would it find room"
            return Shortfall(Fit.PREEMPTS, left, why)
        where = (asked + self._open_zones(shape),)
        more = self._growth.room_for(shape, where, per_node=self._most_on_a_new_node(shape))
        if more >= (alone.pods if alone else 1):
            return Shortfall(Fit.NEEDS_GROWTH, left)
        if alone:
            return alone._replace(pods=alone.pods - int(more))
        if not self._shapes[shape][0].finite:
            if resource := self._lacked_by(names, self._grounded, self._room_at_best):
                why = f"together, the pods that leave ask for more {resource} than is free"
                return Shortfall(Fit.CROWDED, left, why)
            if self._exclude_each_other(shape):
                why = "anti-affinity among the pods that leave takes more nodes or zones than stay"
                return Shortfall(Fit.CROWDED, left, why)
        starting = not set(names).isdisjoint(candidates.starting)
        return Shortfall(Fit.STARTING if starting else Fit.DOUBTFUL, left)

    def with_room_for(self, shape: Shape, names: Iterable[str]) -> list[str]:
        """Return those of these nodes that might take one such pod, if nothing else moved."""
        names = self._hosts.matching(names, self._filters.neighbourhood(shape, for_certain=True))
        return [name for name in names if how_many(shape.needs.requests, self._room_at_best[name])]

    def _alone(self, shape: Shape, names: Sequence[str], asked: Selector) -> Shortfall | None:
        """Return what would not fit even if nothing else moved."""
        pods, room, requests = self._shapes[shape], self._room_at_best, shape.needs.requests
        keys = self._topology.keeps_apart(shape.needs, pods[0])

        def left_over(*skews: Skew) -> int:
            fitting = self._filters.fill(shape, names, room, requests, skews).total()
            # Nodes in overlapping domains can be chosen in many ways, and one try proves nothing.
            provable = len({*keys, *(skew.spread.topology_key for skew in skews)}) < 2
            takes_turns = pods[0].finite
            return len(pods) - fitting if not fitting or (provable and not takes_turns) else 0

        if left := left_over():
            return Shortfall(Fit.UNSCHEDULABLE, left, self._why_not(shape, names, asked))
        if shape.owner in self._filters.unobstructed:
            return None
        for index, skew in enumerate(self._filters.skews(shape, for_certain=True)):
            if self._is_its_own(shape, skew) and (left := left_over(skew)):
                why = f"its topology spread by {skew.spread.topology_key}"
                gone = self._filters.vanishing
                if left_over(self._filters.skews(shape, for_certain=True, gone=gone)[index]):
                    fit, why = Fit.UNSCHEDULABLE, f"{why} leaves too few other nodes"
                else:
                    fit, why = Fit.OBSTRUCTED, f"{why} counts the emptied nodes"
                return Shortfall(fit, left, why, is_by_spread=True)
        return None

    def _is_its_own(self, shape: Shape, skew: Skew) -> bool:
        """Whether no other pod that moves can lift the emptiest domain, and so make room."""
        others = (pods[0] for each, pods in self._shapes.items() if each != shape)
        near = (pod for pod in others if pod.namespace == shape.owner.namespace)
        shared = any(matches(skew.spread.selector, pod.labels) for pod in near)
        return self._is_pinned_at_zero(skew) or not shared

    def _is_pinned_at_zero(self, skew: Skew) -> bool:
        staying = self._topology.domains(skew.spread.topology_key, self._hosts.labels)
        return any(not count and domain not in staying for domain, count in skew.counts.items())

    def _most_on_a_new_node(self, shape: Shape) -> float:
        if HOSTNAME_LABEL in self._topology.keeps_apart(shape.needs, self._shapes[shape][0]):
            return 1
        skews = self._filters.skews(shape, for_certain=True, gone=self._filters.vanishing)
        by_host = (e for e in skews if e.spread.topology_key == HOSTNAME_LABEL and e.counts_itself)
        # A node that stays, and never takes one, holds all others to the skew.
        usable = self._topology.domains(HOSTNAME_LABEL, self._hosts.candidates(shape).possible)
        limits = (
            skew.spread.max_skew + count
            for skew in by_host
            for host, count in skew.counts.items()
            if host not in usable
        )
        return min(limits, default=math.inf)

    def _open_zones(self, shape: Shape) -> Selector:
        """A new node adds nothing to a zone that is as far ahead of an emptied one as it may be."""
        return tuple(
            Requirement(key, "NotIn", frozenset(d for d in skew.counts if not skew.admits(d)))
            for skew in self._filters.skews(shape, for_certain=False)
            if ZONE_KEY.search(key := skew.spread.topology_key) and self._is_pinned_at_zero(skew)
        )

    def _lacked_by(self, names: Collection[str], shapes: frozenset[Shape], room: Room) -> str:
        """Return a resource of which these nodes have less than the pods confined to them ask."""
        if (key := (frozenset(names), shapes, id(room))) not in self._lacking:
            asked: Counter[str] = Counter()
            for shape in shapes:
                pods, possible = self._shapes[shape], self._hosts.candidates(shape).possible
                if possible and key[0].issuperset(possible) and not pods[0].finite:
                    asked.update({k: len(pods) * each for k, each in shape.needs.requests})
            short = (k for k in sorted(asked) if asked[k] > sum(free(room[n], k) for n in names))
            self._lacking[key] = next(short, "")
        return self._lacking[key]

    def _must_preempt(self, shape: Shape, names: Sequence[str]) -> bool:
        """The scheduler does so at once. It waits neither for a Job to end nor for a new node."""
        room, priority = self._room_at_once, shape.needs.priority
        fitting = sum(how_many(shape.needs.requests, room[name]) for name in names)
        peers = frozenset(each for each in self._shapes if each.needs.priority >= priority)
        return fitting < len(self._shapes[shape]) or bool(self._lacked_by(names, peers, room))

    @cached_property
    def _grounded(self) -> frozenset[Shape]:
        """The pods for which no node will be added."""
        return frozenset(shape for shape in self._shapes if not self._growth.room_for(shape))

    def _exclude_each_other(self, shape: Shape) -> bool:
        """Whether it is among pods that each need a domain of their own, and outnumber those."""
        topology = self._topology

        def repel(key: str, one: Shape, other: Shape) -> bool:
            pairs = ((one, other), (other, one))
            return any(key in topology.keeps_apart(a.needs, self._shapes[b][0]) for a, b in pairs)

        lasting = [s for s in self._shapes if s in self._grounded and not self._shapes[s][0].finite]
        for key in {term.topology_key for s in lasting for term in s.needs.anti_affinity}:
            clique = [shape]
            for other in lasting:
                if other != shape and all(repel(key, other, member) for member in clique):
                    clique.append(other)
            names = {name for s in clique for name in self._hosts.candidates(s).possible}
            needed = sum(len(self._shapes[s]) if repel(key, s, s) else 1 for s in clique)
            labelled = all(key in self._hosts.labels[name] for name in names)
            if labelled and needed > len(topology.domains(key, names)):
                return True
        return False

    def victim(self, shape: Shape, names: Iterable[str]) -> Pod | None:
        """Return a pod that the scheduler might throw off its node for this shape's sake."""
        needs = shape.needs
        for name in names if needs.preempts and needs.priority > 0 else ():
            pods = self._filters.snapshot.pods_on(name)
            lower = [pod for pod in pods if pod.live and 0 <= pod.needs.priority < needs.priority]
            room = self._filters.room[name].copy()
            is_full = not how_many(needs.requests, room)
            for pod in lower:
                room.update(dict(pod.holds))
            if is_full and how_many(needs.requests, room):
                return min(lower, key=lambda pod: (pod.owner.kind == "DaemonSet", pod.owner))
        return None

    def _why_not(self, shape: Shape, names: Sequence[str], asked: Selector) -> str:
        candidates, pods = self._hosts.candidates(shape), self._shapes[shape]
        if candidates.why_none:
            return candidates.why_none
        beside = tuple(each for each in asked if each.operator == "In")
        if not self._hosts.matching(candidates.possible, beside):
            if self._topology.attracts(shape.needs, pods[0]):
                return "its pod affinity keeps the replicas together, so none can move first"
            return "its pod affinity ties it to pods that will not be on the other nodes"
        for key, amount in shape.needs.requests if names else ():
            if sum(free(self._room_at_best[name], key) // amount for name in names) < len(pods):
                return f"the other nodes have too little free: {key}"
        if shape.needs.anti_affinity or not names:
            return "anti-affinity, its own or that of other pods, leaves too few other nodes"
        return "too few other nodes have all that it requests free"

    @cached_property
    def _room_at_best(self) -> Room:
        return self._hosts.room_at_best(self._shapes)

    @cached_property
    def _room_at_once(self) -> Room:
        return self._hosts.room(lambda pod: pod.needs.priority >= 0, devices_of(self._shapes))


class Packing:
    def __init__(self, filters: Filters, growth: Growth, *, first: Collection[Ref]) -> None:
        self._filters = filters
        self._shapes = filters.shapes
        self._hosts = filters.hosts
        self._topology = filters.topology
        self._room = filters.room
        self.room_before: Room = {name: room.copy() for name, room in filters.room.items()}
        self._growth = growth
        self._first = first
        self._feasibility = Feasibility(filters, growth)
        self._wanted: set[str] = set()
        self.placed: dict[Ref, Counter[str]] = defaultdict(Counter)
        """For each workload, how many pods the packing put on each node. It is one way of many."""
        self.shortfalls: dict[Ref, Shortfall] = {}
        """The workloads that were not placed whole."""
        self.left_over: set[Shape] = set()
        """The pods that made them so."""
        self.unchecked: set[Ref] = set()
        """Those about whose place something has a say that the packing does not follow."""
        self.follows: dict[Ref, set[Ref]] = defaultdict(set)
        """For each workload, those that it has an affinity to and that must move first."""
        for shape in self._in_order():
            filters.snapshot.check()
            self._pack(shape)

    @cached_property
    def contested(self) -> set[Ref]:
        """The workloads that were placed on nodes where others found too little room."""
        return {owner for owner, names in self.placed.items() if names.keys() & self._wanted}

    def has_a_place_beside(self, shape: Shape, pod: Pod) -> bool:
        """Whether its rules about other pods might let a twin run while it does."""
        needs, topology = shape.needs, self._topology
        keys = topology.keeps_apart(needs, pod)
        asked = tuple(
            Requirement(key, "NotIn", frozenset(topology.domains(key, [pod.node]))) for key in keys
        )
        if topology.attracts(needs, pod):
            asked += topology.beside(needs, [pod.node])
        for skew in self._filters.skews(shape, for_certain=True):
            key = skew.spread.topology_key
            for domain in topology.domains(key, [pod.node]) & skew.counts.keys():
                skew.counts[domain] += skew.counts_itself
            asked += (Requirement(key, "NotIn", frozenset(filterfalse(skew.admits, skew.counts))),)
        names = self._hosts.candidates(shape).possible
        if asked:  # The packing may have counted on a node that only the first pod's going opens.
            names = self._feasibility.with_room_for(shape, self._hosts.matching(names, asked))
        return bool(names or self._growth.room_for(shape, (asked,)))

    def would_one_more_preempt(self, shape: Shape) -> bool:
        names = self._hosts.candidates(shape).ready
        has_room = any(how_many(shape.at_most, self._room[name]) for name in names)
        return not has_room and self._feasibility.victim(shape, names) is not None

    def _in_order(self) -> Iterator[Shape]:
        """The hardest first, but after those that they want to be beside."""

        def hardest_first(shape: Shape) -> tuple[object, ...]:
            asked, choice = dict(shape.at_most), len(self._hosts.candidates(shape).ready)
            size = (-asked.get("cpu", 0), -asked.get("memory", 0))
            return -shape.needs.priority, shape.owner not in self._first, choice, size, shape.owner

        targets_of = self._filters.targets
        waiting = dict.fromkeys(sorted(self._shapes, key=hardest_first))
        while waiting:
            free_to_go = (s for s in waiting if waiting.keys().isdisjoint(targets_of(s)))
            shape = next(free_to_go, next(iter(waiting)))
            del waiting[shape]
            if not waiting.keys().isdisjoint(targets := targets_of(shape)):
                if not self._topology.anchors(shape.needs, for_certain=False):
                    # Each waits for the other.
                    self._filters.hopeless.update(targets & waiting.keys())
            elif targets:
                self.follows[shape.owner].update(each.owner for each in targets)
            yield shape

    def _pack(self, shape: Shape) -> None:
        pods, filters, topology = self._shapes[shape], self._filters, self._topology
        candidates = self._hosts.candidates(shape)
        any_system = self._hosts.candidates(shape._replace(system=((),)))
        astray = candidates.ready and len(any_system.ready) > len(candidates.ready)
        if shape.uncertain or astray or not topology.is_readable(shape.needs):
            self.unchecked.add(shape.owner)
        asked = filters.neighbourhood(shape, for_certain=False)
        names = self._hosts.matching(candidates.ready, asked)
        skews = filters.skews(shape, for_certain=False)
        taken = filters.fill(shape, names, self._room, shape.at_most, skews)
        for name, count in taken.items():
            self._room[name].subtract({key: count * each for key, each in shape.at_most})
        topology.place(pods[0]._replace(needs=shape.needs), taken)
        self.placed[shape.owner].update(taken)
        if left := len(pods) - taken.total():
            self._wanted.update(names)
            self.left_over.add(shape)
            shortfall = self._feasibility.judge(shape, left)
            if shortfall.fit is Fit.UNSCHEDULABLE and shortfall.pods == len(pods):
                self._filters.hopeless.add(shape)
            self._record(shape.owner, shortfall)

    def _record(self, owner: Ref, new: Shortfall) -> None:
        old = self.shortfalls.get(owner)
        if old is None or new.fit < old.fit:
            self.shortfalls[owner] = new
        elif new.fit is old.fit:
            self.shortfalls[owner] = old._replace(pods=old.pods + new.pods)
