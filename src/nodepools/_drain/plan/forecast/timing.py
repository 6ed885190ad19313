"""How many rounds each workload takes, and how long the drain does.

This follows the rules of `run/pacing.py` for a drain in which nothing goes wrong.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from statistics import median
from typing import NamedTuple

from nodepools._drain.consent import EVERY_CODE
from nodepools._drain.plan import annotations, daemons, health, surge
from nodepools._drain.plan.backends import load_balancer_delay
from nodepools._drain.plan.budgets import verdict_on, waits_for_operator
from nodepools._drain.plan.scheduling.capacity import Fit
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.policy import seconds
from nodepools._kube import Budget, Pod, Ref
from nodepools._kube.quantities import moment
from nodepools._model.findings import FindingCode
from nodepools._model.forecast import Estimate

_LEAST = 1.0  # The scheduler is given this long to see the cordons.


class Limit(NamedTuple):
    """How many pods may be down at once. Workloads with the same key share it."""

    at_once: int
    cause: str
    key: Ref
    budget: Budget | None = None


class Pace(NamedTuple):
    pods: Sequence[Pod]
    limit: Limit | None
    rounds: int | None
    cause: str
    startup: float | None
    is_awaited: bool
    """Whether the drain waits for its replacements."""


def pace_of(sim: Simulation, pods: Sequence[Pod], *, has_a_place: bool) -> Pace:
    """`pods` are all that leave of one workload."""
    owner = pods[0].owner
    startup = _startup(sim.snapshot.replicas_of(owner))
    if not (ready := [pod for pod in sim.evictees.get(owner, ()) if pod.ready]):
        return Pace(pods, None, 1, "", startup, is_awaited=False)
    pod = ready[0]
    is_awaited = has_a_place and sim.comes_back(pod) and not sim.would_waive(EVERY_CODE, owner)
    if surge.surges(sim, pod):
        return Pace(pods, None, 1, "surge", startup, is_awaited)
    limit = min(_limits(sim, pod, is_awaited), key=lambda each: each.at_once, default=None)
    if limit and not limit.at_once:
        return Pace(pods, None, None, limit.cause, startup, is_awaited)
    rounds, cause = 1, ""
    if limit and (turns := math.ceil(_sharing(sim, limit, owner) / limit.at_once)) > 1:
        rounds, cause = turns, limit.cause
    most = sim.policy.max_nodes
    if most and (turns := math.ceil(len({each.node for each in ready}) / most)) > rounds:
        rounds, cause = turns, "policy"
    return Pace(pods, limit, rounds, cause, startup, is_awaited)


def _limits(sim: Simulation, pod: Pod, is_awaited: bool) -> Iterator[Limit]:
    owner, asked = pod.owner, sim.policy.max_unavailable
    budgets = [each for each in sim.snapshot.budgets_of(pod) if _holds(sim, each, pod)]
    for budget in budgets:
        verdict = verdict_on(sim, budget)
        is_shut = verdict.shut or verdict.held_by or verdict.starved or len(budgets) > 1
        never = is_shut and not waits_for_operator(sim, budget, pod)
        yield Limit(0 if never else max(budget.allowed, 1), "budget", budget.key, budget)
    if is_awaited and sim.paces and (asked or not budgets):
        rolls = owner.kind == "Deployment"
        cause = "policy" if asked else "rollout" if rolls else "default"
        take_turns = not asked and sim.snapshot.siblings_of(owner)
        if take_turns:
            yield Limit(1, "default", sim.snapshot.top_owner(owner))
        else:
            yield Limit(sim.allowance(owner), cause, owner)


def _holds(sim: Simulation, budget: Budget, pod: Pod) -> bool:
    """Whether it is obeyed, which it is unless a waiver is needed to get past it."""
    verdict, budgets = verdict_on(sim, budget), sim.snapshot.budgets_of(pod)
    obstacles = {
        FindingCode.BUDGET_OVERLAP: len(budgets) > 1,
        FindingCode.BUDGET_NEVER: verdict.shut or verdict.held_by,
        FindingCode.BUDGET_STARVED: verdict.starved,
    }
    codes = (code for code, applies in obstacles.items() if applies)
    return not any(sim.would_waive(code, pod.owner, budgets) for code in codes)


def _sharing(sim: Simulation, limit: Limit, owner: Ref) -> int:
    """Return how many Ready pods must pass this limit."""
    owners: Iterable[Ref] = [owner]
    if limit.budget:
        owners = verdict_on(sim, limit.budget).owners
    elif limit.key != owner:
        owners = [owner, *sim.snapshot.siblings_of(owner)]
    return sum(pod.ready for each in owners for pod in sim.evictees.get(each, ()))


def _startup(pods: Iterable[Pod]) -> float | None:
    """A pod tells only when it last became Ready, which may have been after a later hiccup."""
    times = [
        took
        for pod in pods
        if pod.ready and not pod.restarts
        if (began := moment(pod.scheduled or pod.started)) and (ready := moment(pod.ready_changed))
        if 0 <= (took := ready - began) <= health.SLOW_START + (pod.warm_up or 0)
    ]
    return float(median(times)) if times else None


def estimate(sim: Simulation, paces: Mapping[Ref, Pace], *, grows: bool) -> Estimate | None:
    """Return the time from the first cordon until the workloads are whole, if they ever are."""
    if any(pace.rounds is None for pace in paces.values()):
        return None
    pods = [pod for pace in paces.values() for pod in pace.pods]
    budgets = (pace.limit.budget for pace in paces.values() if pace.limit and pace.limit.budget)
    fits = {each.fit for each in sim.packing.shortfalls.values()}
    unknowns = {
        "new nodes starting": grows or Fit.STARTING in fits,
        "pods that run to their end": any(map(sim.runs_to_its_end, pods)),
        "budgets that are closed now": any(not budget.allowed for budget in budgets),
        "volumes detaching": any(pod.claims for pod in pods),
        "startup times that no pod tells": any(
            pace.is_awaited and pace.startup is None for pace in paces.values()
        ),
        "the policy's gate": bool(sim.policy.gate and pods),
    }
    sim.snapshot.check()
    order = sorted((sim.tier(pod), pod.node, pod.name, pod) for pod in pods)
    low, high = (_Rehearsal(sim, paces, slow=slow).run(order) for slow in (False, True))
    excludes = tuple(what for what, applies in unknowns.items() if applies)
    return Estimate(round(low, 1), round(high, 1), excludes)


class _Rehearsal:
    """Sends each pod off at the first moment that every limit on it has a free slot."""

    def __init__(self, sim: Simulation, paces: Mapping[Ref, Pace], *, slow: bool) -> None:
        self._sim = sim
        self._paces = paces
        self._slow = slow
        self._slots: dict[Ref, list[float]] = {}
        """For each limit, a heap of the times at which its slots come free."""
        self._canaries = {False: [0.0], True: [0.0]}
        """The same for workloads that go down, by whether they keep state."""
        self._last_ready: dict[tuple[Ref, float], float] = defaultdict(float)
        self._first_ready: dict[Ref, float] = {}
        self._left = {owner: len(pace.pods) for owner, pace in paces.items()}
        self._whole = _LEAST

    def run(self, order: Sequence[tuple[int, str, str, Pod]]) -> float:
        sim, empty = self._sim, 0.0
        for _, of_tier in groupby(order, key=lambda each: each[0]):
            nodes = [empty] * min(sim.policy.max_nodes or len(order), len(order))
            for _, on_node in groupby(of_tier, key=lambda each: each[1]):
                sim.snapshot.check()
                turn = heapq.heappop(nodes)
                heapq.heappush(nodes, max(self._move(each[-1], turn) for each in on_node))
            empty = max(nodes)
        kept = (self._protected_for(pod) for pod in daemons.left_on_nodes(sim))
        return max(self._whole, empty + (load_balancer_delay(sim) or 0), *kept)

    def _move(self, pod: Pod, turn: float) -> float:
        """Return when it is gone."""
        sim, owner, pace = self._sim, pod.owner, self._paces[pod.owner]
        stop, begin = self._shutdown(pod), max(turn, self._protected_for(pod))
        self._left[owner] -= 1
        if not (pod.live and pod.ready) or sim.runs_to_its_end(pod):
            return begin + stop
        workload = sim.snapshot.workload(owner)
        start = (pace.startup or 0) if pace.is_awaited else 0
        hold = workload.min_ready_seconds if workload and pace.is_awaited else 0
        proof = max(hold, health.PROOF_WITHOUT_PROBE if pod.unprobed_since else 0)
        is_alone = sim.replicas(owner) == 1
        # One workload is down at first, and one more for each of its sort that has come back.
        canaries = self._canaries[pod.has_identity or bool(pod.claims)]
        if pace.cause == "surge":
            heapq.heappush(canaries, begin + start + hold)
            self._whole = max(self._whole, begin + start + proof)
            return begin + start + hold + stop
        goes_down = is_alone and pace.is_awaited and sim.paces
        slots = self._slots_of(pace.limit) if pace.limit else [0.0]
        begin = max(begin, heapq.heappop(slots), heapq.heappop(canaries) if goes_down else 0)
        is_last = not self._left[owner] and len(pace.pods) >= sim.replicas(owner)
        if is_last and sim.paces and (first := self._first_ready.get(owner, math.inf)) <= begin:
            begin = max(begin, first + proof)  # A replacement must have had the time to crash.
        created = begin + (stop if pod.has_identity else 0)
        if workload and workload.ordered:  # Those that left together come back one by one.
            created = max(created, self._last_ready[owner, begin])
        self._last_ready[owner, begin] = ready = created + start
        heapq.heappush(slots, ready + (0 if pace.cause == "budget" else hold))
        for _ in range(2 * goes_down):
            heapq.heappush(canaries, ready + proof)
        if pace.is_awaited:
            self._first_ready.setdefault(owner, ready)
            self._whole = max(self._whole, ready + proof)
        return begin + stop

    def _slots_of(self, limit: Limit) -> list[float]:
        if limit.key not in self._slots:
            self._slots[limit.key] = [0.0] * limit.at_once
        return self._slots[limit.key]

    def _shutdown(self, pod: Pod) -> float:
        sim = self._sim
        # Nothing confirms that a pod on a silent node has stopped.
        if not (self._slow or sim.snapshot.nodes.items[pod.node].silent):
            return 0
        if pod.due is not None:
            return max(pod.due - sim.now, 0)
        asked = sim.policy.grace_period
        return seconds(asked) if asked else pod.own_grace_period

    def _protected_for(self, pod: Pod) -> float:
        mark, now = annotations.protection(pod), self._sim.now
        if not (mark and now < mark.until < math.inf):
            return 0
        waived = self._sim.would_waive(FindingCode.DO_NOT_DISRUPT, pod.owner)
        return 0 if waived else mark.until - now
