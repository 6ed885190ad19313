"""Daemons are never evicted, so their marks and budgets are kept when their machines go."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nodepools._drain.plan import annotations, health
from nodepools._drain.plan.simulation import Simulation
from nodepools._kube import Budget, Pod, Ref
from nodepools._model.findings import Finding, FindingCode


class Breach(NamedTuple):
    """A budget that would have fewer Ready pods than it needs."""

    budget: Budget
    daemon: Pod
    needed: int
    ready: int
    starting: int


def left_on_nodes(sim: Simulation) -> list[Pod]:
    """Return the pods that no drain moves, if their machines are to go."""
    if not sim.request.precedes_removal:
        return []
    pods = sim.departing_pods()
    return [p for p in pods if p.live and (sim.belongs_to_node(p) or annotations.is_skipped(p))]


def protection(pod: Pod) -> annotations.Protection | None:
    """A cloud removes nodes from under its own agents, however they are marked."""
    return None if annotations.is_add_on(pod) else annotations.protection(pod)


def breaches(sim: Simulation, now: float) -> Iterator[Breach]:
    snapshot, emptied = sim.snapshot, sim.departing | sim.others.cordons.keys()
    touched: dict[Ref, Pod] = {}
    for pod in left_on_nodes(sim):
        for budget in snapshot.budgets_of(pod) if pod.ready else ():
            if budget.is_counted and not _comes_to_new_pool(sim, pod):
                touched[budget.key] = pod
    remaining = defaultdict(list)
    for pod in snapshot.pods.items.values() if touched else ():
        if pod.live and (pod.node not in emptied or sim.is_to_go(pod, now)):
            for budget in snapshot.budgets_of(pod):
                remaining[budget.key].append(pod)
    for key, daemon in touched.items():
        budget, pods = snapshot.budgets.items[key], remaining[key]
        needed, ready = budget.needed_of(budget.expected), sum(pod.ready for pod in pods)
        if ready < needed:
            coming = (pod for pod in pods if not pod.ready and pod.unschedulable_since is None)
            yield Breach(
                budget, daemon, needed, ready, sum(health.is_starting(p, now) for p in coming)
            )


def waits(sim: Simulation, now: float) -> dict[str, Finding]:
    """Return what the machines are kept for, though time will see to it, by what is awaited."""
    found = {}
    for pod in filter(protection, left_on_nodes(sim)):
        if key := sim.timed_protection(pod, now):
            message = f"The machines stay until {key} on {pod.owner.title} has expired."
            found[f"{key} to expire"] = Finding(FindingCode.PROTECTED, message, (str(pod.owner),))
    for budget, daemon, needed, ready, starting in breaches(sim, now):
        owner, is_coming = daemon.owner, ready + starting >= needed
        if is_coming and not sim.waives(FindingCode.BUDGET_STARVED, owner, [budget]):
            message = (
                f"The budget {budget.title} needs {needed} healthy and would have {ready}, so the "
                f"machines stay until more pods of {owner.title} have started."
            )
            finding = Finding(FindingCode.BUDGET_CLOSED, message, (str(owner), str(budget.key)))
            found[f"the budget {budget.title}"] = finding
    return found


def _comes_to_new_pool(sim: Simulation, pod: Pod) -> bool:
    """Whether a pool that this call has yet to fill will run it. A later plan counts those pods."""
    expected = [group for group in sim.request.groups if group.expected]
    return any(sim.growth.fit_in(group, sim.shape_on_any_node(pod)) for group in expected)
