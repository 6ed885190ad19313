"""Why a pod is still there, or a workload is not whole, in words."""

from collections import Counter
from collections.abc import Iterable

from nodepools._drain.plan.budgets import verdict_on, waits_for_operator
from nodepools._drain.plan.shortage import ailments, lacks_only_time
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.run.queue import SHUTDOWN, PodEviction, WaitReason
from nodepools._kube.budgets import Budget
from nodepools._kube.pods import Pod
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import counted, listed

_MORE_TIME = "Allow more time."
_FIXES = {
    FindingCode.EVICTION_REFUSED: "See to the webhook or the server that refuses.",
    FindingCode.FINALIZER: "See to the controller behind the finalizer.",
    FindingCode.RUNS_TO_END: _MORE_TIME,
    FindingCode.OTHER_CALL: _MORE_TIME,
    FindingCode.PROTECTED: 'Allow more time, or allow "do-not-disrupt".',
}


def summary(evictions: Iterable[PodEviction]) -> str:
    """Complete "waiting for ...", with the commonest causes."""
    causes = Counter(each.cause for each in evictions)
    holding = [cause.awaited for cause, _ in causes.most_common() if cause and cause != SHUTDOWN]
    pods = counted(causes.total(), "pod")
    return f"{pods} to leave ({listed(holding, most=2)})" if holding else f"{pods} to leave"


def about_pod(sim: Simulation, eviction: PodEviction, now: float) -> Finding:
    pod, cause = (
        eviction.pod,
        eviction.cause or WaitReason(FindingCode.QUEUED, "its eviction to be answered"),
    )
    code, objects = cause.code, [pod.ref]
    message = f"{pod.title} on {pod.node} waits for {cause.awaited}."
    budgets, fix = sim.snapshot.budgets_of(pod), ""
    if cause.blocker:
        message = f"{message} {cause.blocker.message}"
        return Finding(code, message, (pod.ref, *cause.blocker.objects), cause.blocker.fix, True)
    if cause == SHUTDOWN:
        code, message = _about_shutdown(pod, now)
    elif code == FindingCode.EVICTION_REFUSED:
        message += f" The last answer: {eviction.refusal}"
    elif code == FindingCode.REPLACEMENT:
        objects.append(str(pod.owner))
        message += f" {ailments(sim, pod.owner)}"
        family = (pod.owner, *sim.snapshot.siblings_of(pod.owner))
        is_coming = all(lacks_only_time(sim, each, now) for each in family)
        fix = _MORE_TIME if is_coming else "Get its other pods Ready."
    elif code == FindingCode.BUDGET_CLOSED and budgets:
        budget = budgets[0]
        objects.append(str(budget.key))
        message += f" That ({budget.rule}) needs {budget.needed} healthy and has {budget.healthy}."
        if budget.granted:
            message += (
                f" It counts {listed(budget.granted)} as evicted. If that request was cut off,"
                " Kubernetes forgets it within two minutes."
            )
        message += f" {budget.failure or ailments(sim, pod.owner)}"
        fix = _way_past(sim, budget, pod, now)
    return Finding(code, message.strip(), tuple(objects), _FIXES.get(code, fix))


def _way_past(sim: Simulation, budget: Budget, pod: Pod, now: float) -> str:
    if waits_for_operator(sim, budget, pod):
        return f'See to its operator, or allow "budget-never:{pod.namespace}/{pod.owner.name}".'
    owners = verdict_on(sim, budget).owners or (pod.owner,)
    is_coming = all(lacks_only_time(sim, each, now) for each in owners)
    return _MORE_TIME if is_coming else "Get its other pods Ready, or loosen the budget."


def about_node(name: str, cause: WaitReason) -> Finding:
    return Finding(cause.code, f"The node {name} waits for {cause.awaited}.", (f"node/{name}",))


def _about_shutdown(pod: Pod, now: float) -> tuple[str, str]:
    where = f"{pod.title} on {pod.node}"
    if pod.finalizers:
        return FindingCode.FINALIZER, f"{where} is held by the finalizer {listed(pod.finalizers)}."
    if pod.due is None:
        return SHUTDOWN.code, f"{where} has been told to leave."
    if pod.due > now:
        return (
            SHUTDOWN.code,
            f"{where} is shutting down, and has {pod.due - now:.0f} s left for it.",
        )
    return SHUTDOWN.code, f"{where} is {now - pod.due:.0f} s past the end of its grace period."
