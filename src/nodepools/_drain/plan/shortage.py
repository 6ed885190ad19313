"""How far a workload is from being as Ready as before, and whether waiting can help."""

import math
import re
from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from nodepools._drain.consent import EVERY_CODE, waiver_for
from nodepools._drain.plan import health
from nodepools._drain.plan.restarts import Stop, without_successor
from nodepools._drain.plan.scheduling.capacity import Fit
from nodepools._drain.plan.simulation import Simulation
from nodepools._kube import Pod, Ref
from nodepools._kube.quantities import moment
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import counted
from nodepools._model.wording import Advice, Verb

# How long a pod may be left uncreated.
_PATIENCE_WITH_REFUSAL = 10.0
_PATIENCE_WITH_PASSING_REFUSAL = 60.0
_PATIENCE_IF_UNPLACED = 15.0
_PATIENCE_WITH_REJECTION = 30.0
_REJECTIONS = 3
_SLOW_OPERATOR = 60.0
_PATIENCE_WITH_OPERATOR = 300.0
_PASSING_REFUSAL = re.compile(r"quota|failed calling webhook|Internal error|[Tt]imeout")


class Condition(IntEnum):
    RECOVERING = 0
    FAILING = 1
    """A replacement is refused, crashes, has no node or is very slow. That may pass."""
    FAILED = 2


class Shortage(NamedTuple):
    owner: Ref
    serving: int
    wanted: int
    condition: Condition
    refusal: str
    """Why its pods are not admitted, if they are not."""


def shortage_of(sim: Simulation, owner: Ref, now: float) -> Shortage | None:
    snapshot, before = sim.snapshot, sim.baseline.ready.get(owner)
    if not before:
        return None
    live = live_pods(sim, owner)
    unready = [pod for pod in live if not health.is_proven(snapshot, pod, now)]
    serving, workload = len(live) - len(unready), snapshot.workload(owner)
    surge = bool(workload and workload.is_surged and any(sim.must_leave(p, now) for p in live))
    asked = sim.replicas(owner) + surge
    if serving >= min(before + surge, asked):
        return None
    if serving >= (wanted := min(before + surge, asked - excused(sim, owner, now))):
        return None
    if sim.waives(FindingCode.WORKLOAD_UNHEALTHY, owner):
        return None
    conditions = [_of_pod(sim, pod, now) for pod in unready]
    conditions += [_of_missing_pod(sim, owner, now)] * (asked - len(live))
    # As many as were not Ready before may go on being so, as may a stuck rollout's extra pods.
    worst = sorted(conditions, reverse=True)[max(asked, len(live)) - wanted :]
    if _rejected(sim, owner, now):
        worst = [Condition.FAILED]
    refusal = refusal_of(sim, owner) if len(live) < asked else ""
    return Shortage(owner, serving, wanted, worst[0] if worst else Condition.RECOVERING, refusal)


def unhealthy(sim: Simulation, shortage: Shortage, way_back: str, *, blocking: bool) -> Finding:
    owner = shortage.owner
    message = f"{owner.title} has {shortage.serving} of {counted(shortage.wanted, 'pod')} Ready."
    is_coming = shortage.condition is Condition.RECOVERING or (
        shortage.condition is Condition.FAILING and lacks_only_time(sim, owner, sim.now)
    )
    first = "Allow more time" if is_coming else "Mend that"
    waiver = waiver_for(FindingCode.WORKLOAD_UNHEALTHY, owner)
    fix = Advice(f"{first} and call again, ", way_back, "or pass ", waiver, ".")
    message = f"{message} {ailments(sim, owner)}".strip()
    return Finding(FindingCode.WORKLOAD_UNHEALTHY, message, (str(owner),), fix, blocking)


def not_recovered(sim: Simulation, shortage: Shortage, *, blocking: bool = False) -> Finding:
    undo = Verb("restore" if sim.request.precedes_removal else "uncordon")
    way_back = Advice("call ", undo, " to put its old nodes back in service, ")
    is_there = not sim.baseline.homes[shortage.owner].isdisjoint(sim.departing)
    return unhealthy(sim, shortage, way_back if is_there else "", blocking=blocking)


def spare_pods(sim: Simulation, pod: Pod, now: float) -> float:
    """Return how many more pods of this one's workload may be down, were there no budget."""
    owner, snapshot = pod.owner, sim.snapshot
    if not sim.comes_back(pod) or sim.waives(EVERY_CODE, owner):
        return math.inf
    workload = snapshot.workload(owner)
    wanted = workload.replicas if workload else _members(sim, owner, now)
    serving = sum(health.is_available(snapshot, each, now) for each in snapshot.replicas_of(owner))
    without = excused(sim, owner, now)
    if without > sim.replicas(owner):
        return math.inf
    if serving < wanted:
        without += len(standbys(sim, owner, now))
        budgets = snapshot.budgets_of(pod)
        codes = [FindingCode.WORKLOAD_DEGRADED, FindingCode.NOT_RECREATED]
        codes += [FindingCode.BUDGET_NEVER] if budgets else []
        lost = _never_ready(sim, owner, now) if sim.consent.waivers else 0
        if lost and any(sim.waives(code, owner, budgets) for code in codes):
            without += lost
    return sim.allowance(owner) - max(wanted - without - serving, 0)


def _members(sim: Simulation, owner: Ref, now: float) -> int:
    return max(sim.replicas(owner), len(live_pods(sim, owner)) + len(restarting(sim, owner, now)))


def restarting(sim: Simulation, owner: Ref, now: float) -> list[Stop]:
    """An operator's pod is expected back if it stopped before the cordon, or on a cordoned node."""
    if owner in sim.snapshot.scales or sim.snapshot.workload(owner):
        return []
    stops = (
        stop
        for stop in sim.snapshot.restarts.stops_of(owner).values()
        if stop.at < sim.baseline.since
        or stop.node in sim.departing
        or stop.node in sim.others.cordons
    )
    return without_successor(stops, live_pods(sim, owner), now)


def ailments(sim: Simulation, owner: Ref) -> str:
    """Say in Kubernetes' words what its pods lack."""
    snapshot, live = sim.snapshot, live_pods(sim, owner)
    ailing = sorted((pod for pod in live if not pod.ready), key=lambda p: (not p.trouble, p.name))
    sentences = [health.describe(snapshot, pod) for pod in ailing[:1]]
    if len(ailing) > 1:
        sentences.append(f"In all, {len(ailing)} are not Ready.")
    if any(sim.has_stale_verdict(pod, sim.now) for pod in ailing):
        sentences.append("The scheduler counted a Node that has gone. It retries every 5 minutes.")
    if rejected := _rejected(sim, owner, sim.now):
        sentences.append(f"{rejected.node} rejects its pods: {rejected.trouble.rstrip('.')}.")
    workload = snapshot.workload(owner)
    if len(live) < (asked := workload.replicas if workload else sim.replicas(owner)):
        sentences.append(f"Of {counted(asked, 'replica')}, {len(live)} have been created.")
        if refusal := refusal_of(sim, owner):
            sentences.append(f"Kubernetes says: {refusal.rstrip('.')}.")
        lingering = (p for p in snapshot.pods_of(owner) if p.due and p.has_identity)
        sentences += [health.describe(snapshot, pod) for pod in lingering][:1]
    return " ".join(sentences)


def lacks_only_time(sim: Simulation, owner: Ref, now: float) -> bool:
    """Whether all that keeps it from being whole is pods that stop, start or await new nodes."""
    shortfall = sim.packing.shortfalls.get(owner)
    room_comes = shortfall and shortfall.fit in (Fit.STARTING, Fit.NEEDS_GROWTH)

    def is_on_its_way(pod: Pod) -> bool:
        if pod.unschedulable_since is not None:
            is_due = bool(room_comes) or sim.awaits_removal(pod, now)
            return is_due and not sim.is_stranded(pod, now)
        if sim.goes_with_dead_node(pod):
            return True
        if health.is_on_dead_node(sim.snapshot, pod) or pod.crashing or pod.restarts:
            return False
        return health.is_starting(pod, now)

    unready = (pod for pod in live_pods(sim, owner) if not pod.ready)
    is_created = _of_missing_pod(sim, owner, now) is Condition.RECOVERING
    return is_created and not _rejected(sim, owner, now) and all(map(is_on_its_way, unready))


def live_pods(sim: Simulation, owner: Ref) -> list[Pod]:
    return [pod for pod in sim.snapshot.replicas_of(owner) if pod.live]


def refusal_of(sim: Simulation, owner: Ref) -> str:
    workload = sim.snapshot.workload(owner)
    return (workload and workload.refusal) or sim.snapshot.refusals.get(owner, "")


def lacks_a_pod(sim: Simulation, owner: Ref, now: float) -> bool:
    """Whether its controller has yet to create a pod, and has no predecessor to wait for."""
    workload = sim.snapshot.workload(owner)
    pods = [pod for pod in sim.snapshot.replicas_of(owner) if not pod.finished]
    live = [pod for pod in pods if pod.live]
    if len(live) >= (workload.replicas if workload else sim.replicas(owner)):
        return False
    if any(not pod.live and not sim.is_abandoned(pod, now) for pod in pods):
        return False
    return not (workload and workload.ordered and _first_gap(live) > _first_unready(live))


def missing_for(sim: Simulation, owner: Ref, now: float) -> float:
    return now - sim.baseline.missing_since.get(owner, now)


def excused(sim: Simulation, owner: Ref, now: float) -> int:
    """Return how many of its replicas the caller has agreed to do without, as things stand."""
    snapshot, live, asked = sim.snapshot, live_pods(sim, owner), sim.replicas(owner)
    budgets = [budget for pod in live[:1] for budget in snapshot.budgets_of(pod)]
    starves = bool(budgets) and sim.would_waive(FindingCode.BUDGET_STARVED, owner, budgets)
    workload, missing = snapshot.workload(owner), max(asked - len(live), 0)
    pods: set[str] = set()
    is_waiting_in_vain = False
    if sim.may_strand(owner) or starves:
        pods = {pod.uid for pod in live if sim.is_stranded(pod, now, if_foreseen=True)}
        if pods:  # The plan had only doubts, perhaps, and so no use for the waiver.
            sim.waives(FindingCode.NO_CAPACITY, owner)
        if owner in sim.baseline.unplaced:  # Its operator, or a webhook, may have no node now.
            overdue = missing_for(sim, owner, now) >= _PATIENCE_IF_UNPLACED
            is_waiting_in_vain = bool(missing) and (overdue or bool(refusal_of(sim, owner)))
        # A webhook's last pod must stay until it has admitted a successor.
        is_plain = sim.is_last_stop and not any(map(sim.serves_webhook, live))
        if is_plain or ((pods or is_waiting_in_vain) and sim.unschedulable(owner) >= asked):
            return asked + 1  # A surged one too.
    diskless = {p.uid for p in live if not p.node and "persistentvolumeclaim" in p.trouble}
    if diskless and sim.waives(FindingCode.CLAIM_DELETED, owner):
        pods |= diskless
    if sim.would_waive(FindingCode.WORKLOAD_UNHEALTHY, owner):
        pods.update(pod.uid for pod in live if not pod.ready and _of_pod(sim, pod, now))
        is_waiting_in_vain |= _of_missing_pod(sim, owner, now) > Condition.RECOVERING
        missing += bool(workload and workload.is_surged and len(live) < workload.replicas)
    if workload and workload.ordered:  # Behind a pod that is not Ready, it creates no more.
        is_held_up = any(not pod.ready for pod in snapshot.pods_of(owner) if not pod.finished)
        is_waiting_in_vain |= bool(pods) or (
            is_held_up and sim.would_waive(FindingCode.NOT_RECREATED, owner)
        )
    return len(pods) + missing * is_waiting_in_vain


def stuck_pods(sim: Simulation, owner: Ref, now: float) -> list[Pod]:
    """Return the pods that were not Ready before we came, and that time will not make so."""
    snapshot = sim.snapshot
    pods = [pod for pod in snapshot.replicas_of(owner) if not pod.finished]
    has_one_leader = sum(pod.ready and pod.live for pod in pods) == 1

    def is_stuck(pod: Pod) -> bool:
        if health.is_on_dead_node(snapshot, pod) or sim.is_abandoned(pod, now):
            return pod.has_identity and not sim.goes_with_dead_node(pod)
        if pod.ready or not pod.live:
            return False
        if sim.must_leave(pod, now):  # A move may cure a sick pod, but not a standby.
            return has_one_leader and health.is_idle(snapshot, pod) and health.is_overdue(pod, now)
        if not pod.node:
            return not sim.may_strand(owner) and sim.is_stranded(pod, now)
        return health.is_overdue(pod, now)

    lacking = sim.replicas(owner) - sim.baseline.ready.get(owner, 0)
    return [pod for pod in pods if is_stuck(pod)][: max(lacking, 0)]


def broken_pods(sim: Simulation, owner: Ref, now: float) -> list[Pod]:
    """Return those of its stuck pods that are not standbys."""
    standing_by = {pod.uid for pod in standbys(sim, owner, now)}
    return [pod for pod in stuck_pods(sim, owner, now) if pod.uid not in standing_by]


def _never_ready(sim: Simulation, owner: Ref, now: float) -> int:
    """Return how many replicas are stuck, or not admitted, through no move of ours."""
    is_dead, pods = partial(health.is_on_dead_node, sim.snapshot), broken_pods(sim, owner, now)
    settled = sum(is_dead(pod) or not sim.must_leave(pod, now) for pod in pods)
    return settled + never_admitted(sim, owner)


def given_up(sim: Simulation, owner: Ref, now: float) -> tuple[list[Pod], int]:
    """Return the failed replacements that a waiver excuses, and how many more are not created."""
    if not sim.would_waive(FindingCode.WORKLOAD_UNHEALTHY, owner):
        return [], 0
    live = live_pods(sim, owner)
    failed = [p for p in live if not p.ready and _of_pod(sim, p, now) is Condition.FAILED]
    is_refused = _of_missing_pod(sim, owner, now) is Condition.FAILED
    return failed, max(sim.replicas(owner) - len(live), 0) * is_refused


def never_admitted(sim: Simulation, owner: Ref) -> int:
    had = max(len(live_pods(sim, owner)), sim.baseline.ready.get(owner, 0))
    return max(sim.replicas(owner) - had, 0) if refusal_of(sim, owner) else 0


def standbys(sim: Simulation, owner: Ref, now: float) -> list[Pod]:
    """Return the new pods of a workload that had one Ready, if they too only stand by."""
    snapshot, baseline = sim.snapshot, sim.baseline
    if baseline.ready.get(owner) != 1:
        return []
    others = [pod for pod in live_pods(sim, owner) if not pod.ready]
    if any(not health.is_idle(snapshot, pod) or health.is_starting(pod, now) for pod in others):
        return []
    settled = [pod for pod in others if not sim.must_leave(pod, now)]
    moved = any(map(baseline.is_older_than, settled))
    return settled[: sim.replicas(owner) - 1] if moved else []


def _of_pod(sim: Simulation, pod: Pod, now: float) -> Condition:
    if sim.must_leave(pod, now) or sim.awaits_removal(pod, now):
        return Condition.RECOVERING
    if sim.is_stranded(pod, now) or health.is_crash_looping(pod, now):
        return Condition.FAILED
    ails = pod.crashing or pod.restarts or pod.unschedulable_since is not None
    return Condition.FAILING if ails or health.is_overdue(pod, now) else Condition.RECOVERING


def _rejected(sim: Simulation, owner: Ref, now: float) -> Pod | None:
    """Return the latest of its replacements, if kubelets keep failing them as they arrive."""
    pods = sim.snapshot.replicas_of(owner)
    failed = [p for p in pods if p.phase == "Failed" and not p.due and p.trouble]
    failed = sorted(filter(sim.baseline.is_older_than, failed), key=lambda p: p.created or "")
    if len(failed) < _REJECTIONS:
        return None
    first, last = (moment(pod.created) or 0 for pod in (failed[0], failed[-1]))
    return failed[-1] if now - last < _PATIENCE_WITH_REJECTION <= last - first else None


def _of_missing_pod(sim: Simulation, owner: Ref, now: float) -> Condition:
    refusal, waited = refusal_of(sim, owner), missing_for(sim, owner, now)
    patience = _PATIENCE_WITH_REFUSAL if refusal else _PATIENCE_WITH_OPERATOR
    if _PASSING_REFUSAL.search(refusal):
        patience = _PATIENCE_WITH_PASSING_REFUSAL
    if waited >= patience:
        return Condition.FAILED
    return Condition.FAILING if refusal or waited >= _SLOW_OPERATOR else Condition.RECOVERING


def _first_gap(members: Sequence[Pod]) -> int:
    ordinals = {pod.ordinal for pod in members}
    return min(set(range(len(members) + 1)) - ordinals)


def _first_unready(members: Sequence[Pod]) -> float:
    return min((pod.ordinal for pod in members if not pod.ready), default=math.inf)
