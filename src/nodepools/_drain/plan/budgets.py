"""Which budgets can never open, and which cannot be kept."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nodepools._drain.plan import health
from nodepools._drain.plan.shortage import given_up, never_admitted, standbys, stuck_pods
from nodepools._drain.plan.simulation import Simulation, per_simulation
from nodepools._drain.plan.surge import surges
from nodepools._kube import Budget, Pod, Ref
from nodepools._model.values import counted


class Verdict(NamedTuple):
    shut: str = ""
    """Why it cannot open even with every replica healthy, if it cannot."""
    held_by: Pod | None = None
    """Otherwise, a pod that keeps it closed and will not become Ready."""
    starved: bool = False
    """Whether it needs more pods than will be left running."""
    owners: tuple[Ref, ...] = ()
    """The workloads whose pods it selects."""
    lacks_one: bool = False
    """Whether it is shut, and one more replica would open it."""


def verdict_on(sim: Simulation, budget: Budget) -> Verdict:
    return _verdict(sim, budget.key)


def waits_for_operator(sim: Simulation, budget: Budget, pod: Pod) -> bool:
    return bool(verdict_on(sim, budget).shut) and budget.may_be_lifted_for(pod)


@per_simulation
def _verdict(sim: Simulation, key: Ref) -> Verdict:
    by_owner = members(sim).get(key, {})
    if not any(owner in sim.evictees for owner in by_owner):
        return Verdict()
    verdict = _judge(sim, sim.snapshot.budgets.items[key], list(by_owner.values()))
    return verdict._replace(owners=tuple(by_owner))


@per_simulation
def members(sim: Simulation) -> dict[Ref, dict[Ref, list[Pod]]]:
    """Return the pods that each budget selects, by workload."""
    found: dict[Ref, dict[Ref, list[Pod]]] = defaultdict(lambda: defaultdict(list))
    alike = defaultdict(list)
    for pod in sim.snapshot.pods.items.values():
        if not pod.finished:
            alike[pod.owner, *pod.labels.items()].append(pod)
    for pods in alike.values():
        sim.snapshot.check()
        for budget in sim.snapshot.budgets_of(pods[0]):
            found[budget.key][pods[0].owner] += pods
    return found


def _judge(sim: Simulation, budget: Budget, families: Sequence[Sequence[Pod]]) -> Verdict:
    total = sum(_full_strength(sim, pods) for pods in families)
    expected = total if budget.counts_pods else _expected(sim, budget, families)
    needed = budget.needed_of(expected)
    lost = sum(_lost(sim, pods) for pods in families)
    stranded = sum(_stranded(sim, pods) for pods in families)
    # Each pod that has yet to move takes the budget down by one more, if only for a while.
    starved = (bool(lost) and total - lost < needed) or (
        bool(stranded) and total - stranded <= needed
    )
    # A share is taken of the owners' replicas, and a bare pod has none.
    uncountable = not budget.counts_pods and not any(pods[0].has_controller for pods in families)
    if budget.failure or uncountable or needed >= total:
        why = f"not even with {total} of {total} healthy"
        if needed > total:
            why = f"it needs {needed} healthy, and selects only {total}"
        lacks_one = not (budget.failure or uncountable) and budget.needed_of(expected + 1) <= total
        return Verdict(budget.failure.rstrip(".") or why, starved=starved, lacks_one=lacks_one)
    stuck = [pod for pods in families for pod in _never_healthy(sim, budget, pods)]
    absent = sum(_never_created(sim, pods[0].owner) for pods in families)
    if total - len(stuck) - absent > needed:
        return Verdict(starved=starved)
    if stuck:
        return Verdict(held_by=stuck[0], starved=starved)
    return Verdict(f"{counted(absent, 'pod')} that it counts cannot be created", starved=starved)


def _replicas(sim: Simulation, owner: Ref) -> int:
    surged = any(surges(sim, pod) for pod in sim.evictees.get(owner, ()))
    return sim.replicas(owner) + surged


def _full_strength(sim: Simulation, selected: Sequence[Pod]) -> int:
    """Return how many pods of one workload a budget would count, were all of them healthy."""
    owner = selected[0].owner
    everyone = sum(not pod.finished for pod in sim.snapshot.pods_of(owner))
    return len(selected) if len(selected) < everyone else _replicas(sim, owner)


def _expected(sim: Simulation, budget: Budget, families: Sequence[Sequence[Pod]]) -> int:
    """Return the owners' replicas, of which it takes its share however few of them it selects."""
    owners = [pods[0].owner for pods in families]
    total = sum(_replicas(sim, owner) for owner in owners)
    return total if all(map(sim.snapshot.workload, owners)) else budget.expected or total


def _lost(sim: Simulation, selected: Sequence[Pod]) -> int:
    owner = selected[0].owner
    if not sim.is_replaced(selected[0]):
        return len(sim.evictees.get(owner, ()))
    return min(sim.unschedulable(owner), len(selected))


def _stranded(sim: Simulation, selected: Sequence[Pod]) -> int:
    """Return how many are Pending for good, as the caller has agreed."""
    pending = [pod for pod in selected if not pod.node and sim.is_stranded(pod, sim.now)]
    return len(pending) if pending and sim.may_strand(selected[0].owner) else 0


def _never_created(sim: Simulation, owner: Ref) -> int:
    return max(never_admitted(sim, owner), given_up(sim, owner, sim.now)[1])


def _never_healthy(sim: Simulation, budget: Budget, selected: Sequence[Pod]) -> list[Pod]:
    owner, now = selected[0].owner, sim.now
    if all(pod.ready and not health.is_on_dead_node(sim.snapshot, pod) for pod in selected):
        return []
    stuck = {pod.uid for pod in (*stuck_pods(sim, owner, now), *standbys(sim, owner, now))}
    stuck.update(pod.uid for pod in given_up(sim, owner, now)[0])
    for pod in sim.evictees.get(owner, ()):  # A move might cure it, if the budget let it go.
        if health.is_overdue(pod, now) and budget.guards(pod):
            stuck.add(pod.uid)
    return [pod for pod in selected if pod.uid in stuck]
