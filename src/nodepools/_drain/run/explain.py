"""Why a pod is still there, or a workload is not whole, in words."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from nodepools._drain.consent import waiver_for
from nodepools._drain.plan.budgets import verdict_on, waits_for_operator
from nodepools._drain.plan.shortage import ailments, lacks_only_time
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.run.queue import SHUTDOWN, PodEviction, WaitReason
from nodepools._kube import Budget, Pod
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import counted, listed
from nodepools._model.wording import Advice, allow

_MORE_TIME = "Allow more time."
_UNANSWERED = WaitReason(FindingCode.QUEUED, "its eviction to be answered")
_MOST_OF_A_CODE = 8
_FIXES: dict[str, str] = {
    FindingCode.EVICTION_REFUSED: "See to the webhook or the server that refuses.",
    FindingCode.FINALIZER: "See to the controller behind the finalizer.",
    FindingCode.RUNS_TO_END: _MORE_TIME,
    FindingCode.OTHER_CALL: _MORE_TIME,
    FindingCode.PROTECTED: Advice(
        "Allow more time, or pass ", allow(FindingCode.DO_NOT_DISRUPT), "."
    ),
}


def summary(evictions: Iterable[PodEviction]) -> str:
    """Complete "waiting for ...", with the commonest reasons."""
    reasons = Counter(each.reason for each in evictions)
    holding = [
        reason.awaited for reason, _ in reasons.most_common() if reason and reason != SHUTDOWN
    ]
    pods = counted(reasons.total(), "pod")
    return f"{pods} to leave ({listed(holding, most=2)})" if holding else f"{pods} to leave"


def about_pods(sim: Simulation, evictions: Iterable[PodEviction], now: float) -> Iterator[Finding]:
    """Yield a finding for each pod."""
    for alike in _grouped(evictions):
        shared = _circumstances(sim, alike[0], now)
        yield from (_about_pod(each, shared, now) for each in alike)


def about_workloads(
    sim: Simulation, evictions: Iterable[PodEviction], now: float
) -> Iterator[Finding]:
    """Yield one finding for all the pods of a workload that wait for the same thing."""
    for first, *rest in _grouped(evictions):
        finding, owner = _about_pod(first, _circumstances(sim, first, now), now), first.pod.owner
        if rest:
            message = f"{finding.message} The same holds for {counted(len(rest), 'more pod')}."
            objects = tuple(dict.fromkeys((*finding.objects, str(owner))))
            finding = replace(finding, message=message, objects=objects)
        yield finding


def abridged(findings: Iterable[Finding], only: Container[str] = (*FindingCode,)) -> list[Finding]:
    """Keep every blocker and the first few others of each code, and count the rest."""
    kept, seen = [], Counter[str]()
    for finding in findings:
        seen[finding.code] += finding.code in only and not finding.blocking
        if finding.blocking or seen[finding.code] <= _MOST_OF_A_CODE:
            kept.append(finding)
    more = ((code, count - _MOST_OF_A_CODE) for code, count in seen.items())
    return kept + [Finding(code, f"The same goes for {n} more.") for code, n in more if n > 0]


def _grouped(evictions: Iterable[PodEviction]) -> Iterable[list[PodEviction]]:
    groups = defaultdict(list)
    for each in evictions:
        groups[each.pod.owner, each.reason, each.refusal, each.pod.finalizers].append(each)
    return groups.values()


def _about_pod(eviction: PodEviction, shared: Finding, now: float) -> Finding:
    pod, reason = eviction.pod, eviction.reason or _UNANSWERED
    code, said = shared.code, f"waits for {reason.awaited}. {shared.message}".strip()
    if reason == SHUTDOWN:
        code, said = _about_shutdown(pod, now)
    message, fix = f"{pod.title} on {pod.node} {said}", _FIXES.get(code, shared.fix)
    return Finding(code, message, (pod.ref, *shared.objects), fix, shared.blocking)


def _circumstances(sim: Simulation, eviction: PodEviction, now: float) -> Finding:
    """Return what there is to add to its reason. It holds for the like pods of its workload."""
    pod, reason = eviction.pod, eviction.reason or _UNANSWERED
    code, budgets = reason.code, sim.snapshot.budgets_of(pod)
    if reason.blocker:
        return reason.blocker
    if code == FindingCode.EVICTION_REFUSED:
        return Finding(code, f"The last answer: {eviction.refusal}")
    if code == FindingCode.REPLACEMENT:
        family = (pod.owner, *sim.snapshot.siblings_of(pod.owner))
        is_coming = all(lacks_only_time(sim, each, now) for each in family)
        fix = _MORE_TIME if is_coming else "Get its other pods Ready."
        return Finding(code, ailments(sim, pod.owner), (str(pod.owner),), fix)
    if code != FindingCode.BUDGET_CLOSED or not budgets:
        return Finding(code, "")
    budget = budgets[0]
    message = f"That ({budget.rule}) needs {budget.needed} healthy and has {budget.healthy}."
    if budget.granted:
        message += (
            f" It counts {listed(budget.granted)} as evicted. If that request was cut off,"
            " Kubernetes forgets it within two minutes."
        )
    message += f" {budget.failure or ailments(sim, pod.owner)}"
    return Finding(code, message, (str(budget.key),), _way_past(sim, budget, pod, now))


def _way_past(sim: Simulation, budget: Budget, pod: Pod, now: float) -> str:
    if waits_for_operator(sim, budget, pod):
        waiver = waiver_for(FindingCode.BUDGET_NEVER, pod.owner)
        return Advice("See to its operator, or pass ", waiver, ".")
    owners = verdict_on(sim, budget).owners or (pod.owner,)
    is_coming = all(lacks_only_time(sim, each, now) for each in owners)
    return _MORE_TIME if is_coming else "Get its other pods Ready, or loosen the budget."


def about_node(name: str, reason: WaitReason) -> Finding:
    return Finding(reason.code, f"The node {name} waits for {reason.awaited}.", (f"node/{name}",))


def _about_shutdown(pod: Pod, now: float) -> tuple[str, str]:
    if pod.finalizers:
        return FindingCode.FINALIZER, f"is held by the finalizer {listed(pod.finalizers)}."
    if pod.due is None:
        return SHUTDOWN.code, "has been told to leave."
    if pod.due > now:
        return SHUTDOWN.code, f"is shutting down, and has {pod.due - now:.0f} s left for it."
    return SHUTDOWN.code, f"is {now - pod.due:.0f} s past the end of its grace period."
