"""Where the scheduler is likely to put the pods that move.

The packing says whether they fit, by filling one node after another. The scheduler spreads them
instead, so those that fit are placed once more in its way.
"""

import copy
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from nodepools._drain.plan.forecast.pools import Pools, ScaleUp
from nodepools._drain.plan.scheduling.capacity import Fit
from nodepools._drain.plan.scheduling.filters import Filters
from nodepools._drain.plan.scheduling.growth import Startup
from nodepools._drain.plan.scheduling.hosts import Hosts, how_many
from nodepools._drain.plan.scheduling.shapes import Shape
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._drain.plan.successors import successor_of
from nodepools._drain.plan.usage import Resources
from nodepools._kube import Node, Pod, Ref
from nodepools._model.forecast import UNKNOWN_POOL, PoolForecast
from nodepools._model.usage import Usage

# The scheduler's default scores, each as the share of a node's room that it is worth.
_PER_REPLICA = 0.3
_PER_SOFT_TAINT = 3.0
_PER_POD = 0.01  # It counts a pod that requests nothing as a small one.


@dataclass
class Places:
    to: Counter[str] = field(default_factory=Counter)
    to_new_nodes: Counter[str] = field(default_factory=Counter)
    unplaced: int = 0


class Placement:
    def __init__(self, sim: Simulation) -> None:
        self._sim = sim
        startup = Startup(sim.snapshot, sim.request, sim.now)
        self._pools = pools = Pools(sim, startup)
        self._nodes = {node.name: node for node in (*sim.staying, *pools.newcomers)}
        snapshot, movers = _with_nodes(sim.snapshot, pools.newcomers), self._movers()
        self._hosts = Hosts(snapshot, list(self._nodes.values()), startup)
        leaving = [*sim.leaving, *sim.others.leaving]
        self._filters = Filters(snapshot, self._hosts, movers, leaving, paced=sim.paces)
        for name, daemons in pools.daemons.items():
            for daemon in daemons:
                self._filters.room[name].subtract(dict(daemon.holds))
        self._load = {name: self._load_of(name) for name in self._nodes}
        self._soft_taints = {
            node.name: taints
            for node in self._nodes.values()
            if (taints := [each for each in node.taints if each.effect == "PreferNoSchedule"])
        }
        self._arrivals: dict[str, list[Pod]] = defaultdict(list)
        self._requested: dict[str, Resources] = {}
        self.places: dict[Ref, Places] = defaultdict(Places)
        for shape, pods in movers.items():
            snapshot.check()
            self._place(shape, pods)

    def _movers(self) -> dict[Shape, list[Pod]]:
        """Return this call's pods that get a replacement, in the order of the packing."""
        sim, rank = self._sim, {owner: n for n, owner in enumerate(self._sim.packing.placed)}
        shapes = sorted(sim.movers.items(), key=lambda each: rank[each[0].owner])
        ours = ((shape, [p for p in pods if p.node in sim.departing]) for shape, pods in shapes)
        return {shape: pods for shape, pods in ours if pods}

    def _place(self, shape: Shape, pods: Sequence[Pod]) -> None:
        """Where the packing found too little room, its word stands, as it does in the findings."""
        packing, places = self._sim.packing, self.places[shape.owner]
        packed, shortfall = packing.placed[shape.owner], packing.shortfalls.get(shape.owner)
        fit = shortfall and shortfall.fit
        if shortfall and fit not in (Fit.NEEDS_GROWTH, Fit.STARTING):
            lost = min(max(shortfall.pods - places.unplaced, 0), len(pods))
            places.unplaced, pods = places.unplaced + lost, pods[lost:]
        most = len(pods)
        if fit is Fit.NEEDS_GROWTH and not self._pools.newcomers:
            most = min(most, packed.total() - places.to.total())
        names = self._spread(shape, most)
        if not shortfall:  # Spreading wastes room, where it is very short.
            names += islice((packed - Counter(names)).elements(), len(pods) - len(names))
        elif stand_in := self._open_question(shape, fit):
            names += [stand_in] * (len(pods) - len(names))
        for pod, name in zip(pods, names, strict=False):
            self._arrivals[self._pools.of[name]].append(pod)
            places.to[self._pools.of[name]] += 1
        for pod in pods[len(names) :]:
            if pool := self._grow_for(shape, pod):
                places.to_new_nodes[pool] += 1
            else:
                places.unplaced += 1

    def _open_question(self, shape: Shape, fit: Fit | None) -> str | None:
        """Return a node that is said to take it, though we cannot tell how it will turn out."""
        pools, candidates = self._pools, self._hosts.candidates(shape)
        for group in (each for each in self._sim.growth.groups if each.expected):
            names = [node.name for node in pools.newcomers if pools.of[node.name] == group.name]
            is_unknown = group.name in pools.unsized or set(names).isdisjoint(candidates.ready)
            if names and is_unknown and self._sim.growth.fit_in(group, shape):
                return names[0]
        return next(iter(candidates.starting), None) if fit is Fit.STARTING else None

    def _spread(self, shape: Shape, count: int) -> list[str]:
        """Return a node for each pod in turn: the emptiest, of those with the fewest like it."""
        filters, labels, requests = self._filters, self._hosts.labels, shape.at_most
        keys = filters.topology.keeps_apart(shape.needs, sample := filters.shapes[shape][0])
        skews = filters.skews(shape, for_certain=False)
        replicas = Counter(pod.node for pod in self._sim.snapshot.pods_of(shape.owner) if pod.live)

        def score(name: str) -> tuple[float, str]:
            taints = self._soft_taints.get(name, ())
            shunned = sum(not any(t.covers(e) for t in shape.needs.tolerations) for e in taints)
            penalty = _PER_REPLICA * replicas.get(name, 0) + _PER_SOFT_TAINT * shunned
            return self._load[name] + penalty, name

        # Sorted in place, since many shapes share the list and its order changes little.
        (by_load := self._hosts.candidates(shape).ready).sort(key=self._load.__getitem__)
        queue: list[tuple[float, str]] = []
        # Past as many clean nodes as there are pods, none can win, unless its zone decides.
        wanted = math.inf if skews or any(not key.endswith("hostname") for key in keys) else count
        for name in self._hosts.matching(by_load, filters.neighbourhood(shape, for_certain=False)):
            if how_many(requests, filters.room[name]):
                heapq.heappush(queue, score(name))
                wanted -= name not in replicas and name not in self._soft_taints
                if wanted <= 0:
                    break
        chosen: list[str] = []
        occupied: set[tuple[str, str]] = set()
        skewed: list[tuple[float, str]] = []
        while queue and len(chosen) < count:
            name = (best := heapq.heappop(queue))[1]
            domains = [(key, labels[name][key]) for key in keys if key in labels[name]]
            spreads = [(skew, labels[name].get(skew.spread.topology_key)) for skew in skews]
            if not all(skew.admits(domain) for skew, domain in spreads):
                skewed.append(best)
            elif occupied.isdisjoint(domains) and how_many(requests, filters.room[name]):
                chosen.append(name)
                occupied.update(domains)
                for skew, domain in spreads:
                    skew.counts[str(domain)] += skew.counts_itself
                filters.room[name].subtract(dict(requests))
                replicas[name] += 1
                self._load[name] = self._load_of(name)
                while skewed:
                    heapq.heappush(queue, skewed.pop())
                heapq.heappush(queue, score(name))
        filters.topology.place(sample._replace(needs=shape.needs), Counter(chosen))
        return chosen

    def _load_of(self, name: str) -> float:
        room, whole = self._filters.room[name], self._nodes[name].allocatable
        shares = (1 - room[key] / whole[key] for key in ("cpu", "memory") if whole.get(key))
        return sum(shares) / 2 + _PER_POD * (whole.get("pods", 0) - room["pods"]) / 1000

    def _grow_for(self, shape: Shape, pod: Pod) -> str | None:
        """Return the pool that gets a node for it, if any does."""
        growth = self._sim.growth
        if not growth.room_for(shape):
            return None
        suitable = [each for each in self._scale_ups if growth.fit_in(each.group, shape)]
        roomy = [each for each in suitable if each.nodes_with(shape) <= each.group.headroom]
        if growth.on_demand and not roomy:
            return UNKNOWN_POOL
        if not suitable:
            return None
        (chosen := (roomy or suitable)[0]).add(shape)
        self._arrivals[chosen.group.name].append(pod)
        return chosen.group.name

    @cached_property
    def _scale_ups(self) -> list[ScaleUp]:
        """A successor does not autoscale until the pods have moved."""
        return [ScaleUp(each, self._pools) for each in self._sim.growth.groups if not each.expected]

    def pools(self) -> Iterator[PoolForecast]:
        """Yield each pool that will have a node in service."""
        sim, pools = self._sim, self._pools
        before: dict[str, list[Node]] = defaultdict(list)
        after: dict[str, list[Node]] = defaultdict(list)
        to_come = set(map(successor_of, sim.request.cloned))
        for node in sim.snapshot.nodes.items.values():
            serves = node.ready and not node.unschedulable and node.name not in to_come
            if serves or node.name in sim.departing:
                before[pools.of[node.name]].append(node)
        for node in self._nodes.values():
            if node.ready and not node.unschedulable:
                after[pools.of[node.name]].append(node)
        scale_ups = {each.group.name: each for each in self._scale_ups if each.nodes}
        for name in sorted({*after, *scale_ups}):
            nodes, count, added = after[name], len(after[name]), self._arrivals[name]
            if scale_up := scale_ups.get(name):
                count += scale_up.nodes
                nodes = nodes + ([scale_up.sample] * scale_up.nodes if scale_up.sample else [])
                added = added + scale_up.daemons * scale_up.nodes
            was = _usage(map(self._requested_on, before[name]), before[name])
            requests = [*map(self._requested_on, after[name]), Resources.requested_by(added)]
            will_be = _usage(requests, [] if name in pools.unsized else nodes)
            pairs = (each for pair in zip(was, will_be, strict=True) for each in pair)
            yield PoolForecast(name, len(before[name]), count, *pairs)

    def _requested_on(self, node: Node) -> Resources:
        if (name := node.name) not in self._requested:
            self._sim.snapshot.check()
            pods = self._pools.daemons.get(name) or self._sim.snapshot.pods_on(name)
            self._requested[name] = Resources.requested_by(pods)
        return self._requested[name]


def _usage(requests: Iterable[Resources], nodes: Sequence[Node]) -> Iterator[Usage]:
    totals = (round(sum(each), 3) for each in zip(Resources(), *requests, strict=True))
    return map(Usage, totals, Resources.allocatable_on(nodes))


def _with_nodes(snapshot: Snapshot, nodes: Sequence[Node]) -> Snapshot:
    """Return a view of the cluster as it will be once these have joined."""
    future = copy.copy(snapshot)
    future.nodes = copy.copy(snapshot.nodes)
    future.nodes.items = snapshot.nodes.items | {node.name: node for node in nodes}
    return future
