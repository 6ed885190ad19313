"""The findings that need consent. They are sought for the plan, and again before each eviction."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

from nodepools._drain.consent import waiver_for
from nodepools._drain.plan import annotations, backends, daemons, data, health, surge
from nodepools._drain.plan.annotations import Protection
from nodepools._drain.plan.budgets import Verdict, verdict_on, waits_for_operator
from nodepools._drain.plan.caller import Caller, caller_on
from nodepools._drain.plan.scheduling.capacity import Fit
from nodepools._drain.plan.shortage import (
    broken_pods,
    never_admitted,
    refusal_of,
    stuck_pods,
)
from nodepools._drain.plan.simulation import Simulation, is_put_there, per_simulation
from nodepools._drain.policy import WAIT_FOR_JOBS
from nodepools._kube import Budget, Pod, Ref
from nodepools._kube.nodes import unreadable_record
from nodepools._kube.workloads import unreadable_surge
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import counted, listed
from nodepools._model.wording import Advice, Verb

BUDGET_CODES = (FindingCode.BUDGET_NEVER, FindingCode.BUDGET_OVERLAP, FindingCode.BUDGET_STARVED)

_DELETE = Verb("delete", on="pool")
_UNDO_OTHER = "Put that call's nodes back in service"


def to_evicting(sim: Simulation, pod: Pod, budgets: Sequence[Budget]) -> Iterator[Finding]:
    """Findings name the workload, so those for its several pods are equal."""
    owner = pod.owner
    if not pod.has_controller and not annotations.is_disposable(pod):
        message = f"Nothing would recreate the pod {pod.title}."
        yield _finding(sim, FindingCode.NO_CONTROLLER, owner, message, "Move it yourself")
    yield from _to_losing_data(sim, pod)
    yield from _to_disrupting(sim, owner, annotations.protection(pod))
    yield from to_moving(sim, owner)
    from_budgets = [*_from_budgets(sim, pod, budgets)] if budgets else []
    yield from from_budgets
    if pod.ready and sim.comes_back(pod):
        yield from _from_order(sim, pod)
        bypassed = any(not each.blocking for each in from_budgets)
        if not budgets or (sim.policy.max_unavailable and not bypassed):
            yield from _from_degradation(sim, owner)


@per_simulation
def to_moving(sim: Simulation, owner: Ref) -> list[Finding]:
    """Return what speaks against moving a workload, whichever pod of it is next."""
    findings = list(_from_room(sim, owner))
    if (loss := backends.losses(sim).get(owner)) and loss.needs_consent:
        fix = "Give it a replica on a node that stays"
        findings.append(_finding(sim, FindingCode.LAST_BACKEND, owner, loss.message, fix))
    job, pods = sim.snapshot.jobs.items.get(owner), len(sim.evictees.get(owner, ()))
    if job and pods > max(job.retries_left, 0):
        message = f"{owner.title} would fail for good: it has no retries for its evicted pods."
        findings.append(_finding(sim, FindingCode.JOB_FAILS, owner, message, WAIT_FOR_JOBS))
    return findings


def to_emptying(sim: Simulation, caller: Caller) -> Iterator[Finding]:
    """Yield what speaks against the nodes themselves going."""
    snapshot = sim.snapshot
    yield from to_guessing(sim)
    home = caller.node(snapshot.nodes.items.values(), snapshot.pods.items.values())
    if home and home in sim.departing:
        yield caller_on(home, "Run it on a node that stays, or from outside the cluster.")
    others = sim.others.cordons
    yield from data.volume_blockers(snapshot, sim.consent, sim.departing, also_going=others)
    for owner in backends.losses(sim).keys() - sim.evictees.keys():
        yield from to_moving(sim, owner)
    yield from to_losing_daemons(sim, sim.now)


@per_simulation
def to_guessing(sim: Simulation) -> list[Finding]:
    """Return the records that we cannot read. Those on other nodes bear on room and pace too."""
    nodes, deployments = sim.snapshot.nodes, sim.snapshot.workloads["Deployment"]
    return [
        *(unreadable_record(node) for node in nodes.items.values() if node.unreadable),
        *(unreadable_surge(each) for each in deployments.items.values() if each.unreadable),
    ]


def to_losing_daemons(sim: Simulation, now: float) -> Iterator[Finding]:
    """Yield what speaks against the pods that are never evicted going with their machines."""
    for pod in daemons.left_on_nodes(sim):
        yield from _to_disrupting(sim, pod.owner, daemons.protection(pod))
        if annotations.protection(pod) or not sim.belongs_to_node(pod):
            yield from _to_losing_data(sim, pod)
    for budget, daemon, needed, ready, starting in daemons.breaches(sim, now):
        if ready + starting < needed:
            message = (
                f"The budget {budget.title} ({budget.rule}) cannot be kept: {daemon.owner.title} "
                f"would have {counted(ready + starting, 'pod')} left, and needs {needed}."
            )
            fix = "Add nodes on which it runs"
            yield _finding(sim, FindingCode.BUDGET_STARVED, daemon.owner, message, fix, [budget])


def _to_disrupting(sim: Simulation, owner: Ref, mark: Protection | None) -> Iterator[Finding]:
    if mark and mark.until == math.inf:
        message = f"{owner.title} is protected by {mark.key}, with no end in sight."
        fix = "Ask its owner to lift the mark"
        yield _finding(sim, FindingCode.DO_NOT_DISRUPT, owner, message, fix)


def to_taking_room(sim: Simulation) -> Iterator[Finding]:
    """Yield what speaks against closing nodes to the pods that other calls are moving."""
    shortfalls, others = sim.packing.shortfalls, sim.others
    for owner in sorted(others.promised & shortfalls.keys()):
        if not (shortfall := shortfalls[owner]).fit.is_certain:
            continue
        if owner in sim.evictees and not sim.may_strand(owner):
            continue  # `to_moving` says so.
        waiting = (pod for pod in sim.snapshot.pods_of(owner) if pod.live and not pod.node)
        pod = next(chain(others.evictees.get(owner, ()), waiting), None)
        if pod and (shortfall.fit is Fit.CROWDED or sim.would_suit(pod)):
            message = (
                f"{owner.title} would have nowhere to run {counted(shortfall.pods, 'pod')}: "
                f"{shortfall.why}.{others.remark}"
            )
            fix = f"{_UNDO_OTHER}, add nodes"
            yield _finding(sim, FindingCode.NO_CAPACITY, owner, message, fix)


def to_removing(sim: Simulation) -> Iterator[Finding]:
    """Yield what speaks against taking away the pods that have come back to emptied nodes."""
    snapshot = sim.snapshot
    for owner, pod in returned(sim).items():
        live = [each for each in snapshot.pods_of(owner) if each.live]
        safe = sum(each.node not in sim.departing for each in live)
        budgets = snapshot.budgets_of(pod)
        waived = sim.may_strand(owner)
        if budgets:
            waived = sim.would_waive(FindingCode.BUDGET_STARVED, owner, budgets)
        if waived and all(node.unschedulable for node in sim.staying):
            continue
        # The cloud's own agents tolerate everything, and it removes their nodes all the time.
        needed = int(len(live) > 1 and pod.namespace != "kube-system")
        if needed and pod.has_identity:  # They may be a quorum.
            needed = max(len(live) - sim.allowance(owner), 1)
        if budgets:
            needed = max(budget.needed - _elsewhere(budget, live) for budget in budgets)
        if safe < needed:
            message = (
                f"Pods of {owner.title} have come back to the cordoned nodes. Removing those "
                f"would leave it {safe} of {len(live)}, where it needs {needed}."
            )
            fix = "Narrow its tolerations and roll it out"
            if is_put_there(pod):
                fix = "Have its operator place them on other nodes"
            yield _finding(sim, FindingCode.IGNORES_CORDON, owner, message, fix, budgets)


def returned(sim: Simulation) -> dict[Ref, Pod]:
    """Return a pod of each workload that has come back to a cordoned node."""
    return {pod.owner: pod for pod in sim.departing_pods() if pod.live and sim.has_returned(pod)}


def must_return(sim: Simulation, pod: Pod) -> bool:
    """Whether a pod that goes with its machine is awaited elsewhere."""
    may_be_a_daemon = is_put_there(pod) and sim.waives(FindingCode.IGNORES_CORDON, pod.owner)
    return pod.owner in sim.baseline.ready and not may_be_a_daemon


@per_simulation
def degradation(sim: Simulation, owner: Ref) -> list[str]:
    """Return a sentence for each replica that was not Ready before we came, and will not be."""
    refused = f"A pod is not admitted: {refusal_of(sim, owner).rstrip('.')}."
    sentences = [health.describe(sim.snapshot, pod) for pod in broken_pods(sim, owner, sim.now)]
    return sentences + [refused] * never_admitted(sim, owner)


def _elsewhere(budget: Budget, family: Sequence[Pod]) -> int:
    """Return how many healthy pods of other workloads a budget counts."""
    return max(budget.healthy - sum(pod.ready for pod in family), 0)


# Data


def _to_losing_data(sim: Simulation, pod: Pod) -> Iterator[Finding]:
    owner = pod.owner
    if at_stake := data.at_stake(pod):
        names = listed(f"{volume.kind} volume {volume.name}" for volume in at_stake)
        message = f"{owner.title} would lose the data in its {names}."
        fix = "Annotate its pods cluster-autoscaler.kubernetes.io/safe-to-evict=true"
        yield _finding(sim, FindingCode.LOCAL_DATA, owner, message, fix)
    for name in pod.claims:
        if (claim := sim.snapshot.claims.items.get((pod.namespace, name))) and claim.deleted:
            message = (
                f"The claim {pod.namespace}/{name} has been deleted, and lasts only while a pod of "
                f"{owner.title} uses it. An eviction would release its volume."
            )
            fix = "Copy its data first"
            yield _finding(sim, FindingCode.CLAIM_DELETED, owner, message, fix)


# Moves that cannot end


def _from_room(sim: Simulation, owner: Ref) -> Iterator[Finding]:
    shortfall = sim.packing.shortfalls.get(owner)
    if not (shortfall and shortfall.fit.is_certain):
        return
    message = f"{owner.title} has nowhere to run {counted(shortfall.pods, 'pod')}: {shortfall.why}."
    fix = "Add nodes that can take it"
    if remark := sim.others.remark:
        message, fix = message + remark, f"{_UNDO_OTHER}, add nodes that can take it"
    if shortfall.fit is Fit.OBSTRUCTED:
        fix = "Give the constraint nodeTaintsPolicy: Honor, add nodes"
        if owner in sim.need_removal and sim.request.knows_pools:
            fix = Advice("Call ", _DELETE, ", which removes the empty machines as it goes")
    # A park may leave pods Pending. It may not harm others, or pods that do have room.
    if sim.may_strand(owner) and shortfall.fit >= Fit.UNSCHEDULABLE:
        sim.waives(FindingCode.NO_CAPACITY, owner)  # If there is a waiver, it has matched.
        yield Finding(FindingCode.NO_CAPACITY, message, (str(owner),))
    else:
        yield _finding(sim, FindingCode.NO_CAPACITY, owner, message, fix)


def _from_order(sim: Simulation, pod: Pod) -> Iterator[Finding]:
    if (first := _first_member_down(sim, pod.owner)) and first.ordinal < pod.ordinal:
        message = (
            f"{pod.owner.title} creates a pod again only once all before it are Ready. "
            f"{health.describe(sim.snapshot, first)}"
        )
        yield _finding(sim, FindingCode.NOT_RECREATED, pod.owner, message, _way_to_mend(sim, first))


@per_simulation
def _first_member_down(sim: Simulation, owner: Ref) -> Pod | None:
    snapshot, now = sim.snapshot, sim.now
    if not ((workload := snapshot.workload(owner)) and workload.ordered):
        return None
    stuck = {pod.uid for pod in stuck_pods(sim, owner, now)}

    def is_down(pod: Pod) -> bool:
        stays = pod.live and pod.node and not sim.must_leave(pod, now)
        return pod.uid in stuck or bool(stays and not (pod.ready or health.is_starting(pod, now)))

    return min(filter(is_down, snapshot.pods_of(owner)), key=lambda pod: pod.ordinal, default=None)


def _from_degradation(sim: Simulation, owner: Ref) -> Iterator[Finding]:
    sentences = degradation(sim, owner)
    if not sentences or len(sentences) < sim.allowance(owner):
        return
    excuses = (FindingCode.NOT_RECREATED, FindingCode.WORKLOAD_UNHEALTHY)
    if not any(sim.waives(code, owner) for code in excuses):
        message = f"{owner.title} has no Ready pod to spare, and will have none. {sentences[0]}"
        stuck = stuck_pods(sim, owner, sim.now)
        fix = _way_to_mend(sim, stuck[0]) if stuck else "Repair it"
        yield _finding(sim, FindingCode.WORKLOAD_DEGRADED, owner, message, fix)


def _way_to_mend(sim: Simulation, pod: Pod) -> str:
    if health.is_on_dead_node(sim.snapshot, pod):
        if not sim.request.knows_pools:
            return f"Remove the machine of {pod.node} first"
        first = Advice(f"Remove {pod.node} first with ", Verb("remove_nodes", on="pool"))
        if pod.node not in sim.departing or sim.request.may_remove:
            return first
        return Advice(first, ", call ", _DELETE, ", which removes that machine early")
    return f"Get {pod.title} Ready"


def _from_budgets(sim: Simulation, pod: Pod, budgets: Sequence[Budget]) -> Iterator[Finding]:
    owner, budget = pod.owner, budgets[0]
    who = owner.title
    if pod.phase == "Pending":
        return
    if len(budgets) > 1:
        names = listed(sorted(each.title for each in budgets))
        message = f"{who} is under several budgets ({names}), so Kubernetes refuses to evict it."
        yield _finding(sim, FindingCode.BUDGET_OVERLAP, owner, message, "Keep one of them", budgets)
        return
    if not budget.guards(pod):
        return
    named, verdict = f"The budget {budget.title} ({budget.rule})", verdict_on(sim, budget)
    waits = waits_for_operator(sim, budget, pod)
    waits = waits and not sim.waives(FindingCode.BUDGET_NEVER, owner, budgets)
    excused = verdict.starved and sim.waives(FindingCode.BUDGET_STARVED, owner, budgets)
    if verdict.shut and not (waits or excused):
        message = f"{named} can never let a pod of {who} go: {verdict.shut}."
        fix = _way_to_open(sim, pod, verdict)
        yield _finding(sim, FindingCode.BUDGET_NEVER, owner, message, fix, budgets)
    elif verdict.starved:
        message = f"{named} cannot be kept: too few pods of {who} would have a place to run."
        fix = "Add nodes for them"
        yield _finding(sim, FindingCode.BUDGET_STARVED, owner, message, fix, budgets)
    elif sick := verdict.held_by:
        message = f"{named} will not open for {who}. {health.describe(sim.snapshot, sick)}"
        fix = _way_to_mend(sim, sick)
        if not pod.ready:
            fix = "Set unhealthyPodEvictionPolicy: AlwaysAllow on the budget"
        yield _finding(sim, FindingCode.BUDGET_NEVER, owner, message, fix, budgets)


def _way_to_open(sim: Simulation, pod: Pod, verdict: Verdict) -> str:
    if pod.finite:
        return WAIT_FOR_JOBS
    if not verdict.lacks_one:
        return "Mend the budget, or what it selects"
    workload = sim.snapshot.workload(pod.owner)
    if workload and workload.own_replicas == 1 and pod.owner.kind == "Deployment":
        if why := surge.obstacle(sim, pod.owner):
            fix = "Add such a node, loosen" if why == surge.NO_NODE else "Loosen"
            return f"It gets no second pod: {why}. {fix} the budget"
        if not sim.policy.surge and pod.ready:
            return surge.way_to_get(sim, workload) + ", add a replica, loosen the budget"
    return "Add a replica, loosen the budget"


def _finding(
    sim: Simulation,
    code: FindingCode,
    owner: Ref,
    message: str,
    fix: str,
    budgets: Sequence[Budget] = (),
) -> Finding:
    objects = (str(owner), *sorted(str(budget.key) for budget in budgets))
    if sim.waives(code, owner, budgets):
        return Finding(code, message, objects)
    fix = Advice(fix, ", or pass ", waiver_for(code, owner), ".")
    return Finding(code, message, objects, fix, blocking=True)
