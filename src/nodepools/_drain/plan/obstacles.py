"""Empty machines stay until the workloads have recovered, unless they are what those wait for."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from nodepools._drain.plan import health
from nodepools._drain.plan.scheduling.filters import Filters
from nodepools._drain.plan.shortage import live_pods
from nodepools._drain.plan.simulation import Simulation
from nodepools._kube import Pod, Ref
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed

_HONOR = "To keep them to the end, give the constraint nodeTaintsPolicy: Honor."


class Obstruction(NamedTuple):
    nodes: frozenset[str] = frozenset()
    """The empty nodes without which one of a workload's Pending pods would have a place."""
    is_all: bool = False
    """Whether every one of them would."""


def foreseen(sim: Simulation) -> Iterator[Finding]:
    """Say beforehand which machines will not be there as the way back."""
    if not sim.request.may_remove:
        yield from map(left_pending, sorted(sim.obstructed))
        return
    for owner in sorted(sim.obstructed) if sim.departing else ():
        message = (
            f"The topology spread of {owner.title} counts empty nodes. Once one of its new pods is "
            "Ready, the empty machines that keep another Pending go, before all have moved."
        )
        yield Finding(FindingCode.GOES_EARLY, message, (str(owner),), _HONOR)
    if any(group.expected for group in sim.request.groups):
        spread = (o for o, pods in sim.evictees.items() if len(pods) > 1 and pods[0].needs.spreads)
        if owners := sorted(set(spread) - sim.obstructed):
            message = (
                f"Empty machines go before all pods have moved if the topology spread of "
                f"{listed(each.title for each in owners)} counts them, and keeps a pod Pending."
            )
            yield Finding(FindingCode.GOES_EARLY, message, tuple(map(str, owners)), _HONOR)
    for pod in filter(sim.goes_with_dead_node, sim.departing_pods()):
        if any(each.node != pod.node for each in sim.evictees.get(pod.owner, ())):
            message = (
                f"{pod.title} cannot be created again while {pod.node}, which is not Ready, "
                f"exists. That machine goes before the other pods of {pod.owner.title} move."
            )
            yield Finding(FindingCode.GOES_EARLY, message, (str(pod.owner), f"node/{pod.node}"))


def left_pending(owner: Ref) -> Finding:
    return Finding(
        FindingCode.LEFT_PENDING,
        f"The last pods of {owner.title} stay Pending until the empty machines are removed, since "
        "its topology spread counts their nodes.",
        (str(owner),),
        "Remove them soon, or give the constraint nodeTaintsPolicy: Honor.",
    )


def in_the_way(
    sim: Simulation,
    empty: frozenset[str],
    short: Collection[Ref],
    moving: Iterable[Ref],
    now: float,
) -> set[str]:
    """Return the `empty` nodes that hold up a workload which is `short` of pods, or `moving`."""
    snapshot = sim.snapshot
    dead = {name for name in empty if not snapshot.nodes.items[name].ready}
    pending = {pod.owner for pod in snapshot.pods_on("") if pod.needs.spreads}
    if not (dead or pending):
        return set()
    awaited = {*short, *moving}
    counted_by = {owner: obstruction(sim, owner, empty, now).nodes for owner in pending & awaited}
    counted = set[str]().union(*counted_by.values())

    def waits_for_removal(owner: Ref) -> bool:
        for_a_later_one = owner in sim.obstructed and pending_for_spread(sim, owner, now)
        return bool(counted_by.get(owner) or for_a_later_one)

    # A live node is still the way back for any other workload that has left it.
    if any(sim.baseline.homes[o] & counted for o in short if not waits_for_removal(o)):
        counted &= dead
    lingering = (pod for name in dead for pod in snapshot.pods_on(name) if pod.owner in awaited)
    return counted | {pod.node for pod in lingering if sim.goes_with_dead_node(pod)}


def pending_for_spread(sim: Simulation, owner: Ref, now: float) -> list[Pod]:
    """Return its Pending pods, if they have a hard spread and no other replacement is unready."""
    pods = (pod for pod in live_pods(sim, owner) if pod.node not in sim.departing)
    unready = [pod for pod in pods if not health.is_proven(sim.snapshot, pod, now)]
    pending = [pod for pod in unready if pod.unschedulable_since is not None and pod.needs.spreads]
    earlier = (pod for pod in unready if pod.node and not sim.baseline.is_older_than(pod))
    return pending if len(pending) + sum(1 for _ in earlier) == len(unready) else []


def obstruction(sim: Simulation, owner: Ref, empty: frozenset[str], now: float) -> Obstruction:
    """Unless they are dead, nodes count only once a replacement has shown that it can run."""
    if not (empty and (pending := pending_for_spread(sim, owner, now))):
        return Obstruction()
    pods = live_pods(sim, owner)
    if not any(sim.has_landed(pod) and health.is_proven(sim.snapshot, pod, now) for pod in pods):
        empty = frozenset(name for name in empty if not sim.snapshot.nodes.items[name].ready)
    if (key := (obstruction, empty, *((pod.uid, pod.node) for pod in pods))) not in sim.memo:
        sim.memo[key] = _obstruction(sim, pending, empty)
    found: Obstruction = sim.memo[key]
    return found


def _obstruction(sim: Simulation, pending: list[Pod], empty: frozenset[str]) -> Obstruction:
    shape, nodes = sim.shape(pending[0]), sim.snapshot.nodes.items
    filters = Filters(sim.snapshot, sim.hosts, {shape: pending}, (), paced=sim.paces)
    asked = filters.neighbourhood(shape, for_certain=False)
    names = sim.hosts.matching(sim.hosts.candidates(shape).ready, asked)
    with_them = filters.skews(shape, for_certain=False, gone=sim.going)
    without = filters.skews(shape, for_certain=False, gone=empty | sim.going)
    counted = frozenset(
        name
        for before, after in zip(with_them, without, strict=True)
        for lost in [before.counts.keys() - after.counts.keys()]
        for name in empty
        if nodes[name].labels.get(before.spread.topology_key) in lost
    )
    fit_now, fit_then = (
        filters.fill(shape, names, filters.room, shape.needs.requests, skews).total()
        for skews in (with_them, without)
    )
    return Obstruction(counted, fit_then == len(pending)) if fit_then > fit_now else Obstruction()
