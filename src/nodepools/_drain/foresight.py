"""The plan of a drain: its steps, its blockers and its warnings."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from nodepools._drain import backends, daemons, marks, objections, surge
from nodepools._drain.budgets import verdict_on, waits_for_operator
from nodepools._drain.caller import Caller
from nodepools._drain.objections import BUDGET_CODES
from nodepools._drain.outlook import Outlook, is_put_there
from nodepools._drain.pacing import spare_pods
from nodepools._drain.proofs import Prospect
from nodepools._drain.recovery import Recovery, not_recovered
from nodepools._drain.shortage import lacks_only_time
from nodepools._drain.survey import Right
from nodepools._kube import Purpose
from nodepools._kube.pods import Pod, Ref
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan, PodMove
from nodepools._model.values import counted, listed


def foresee(
    outlook: Outlook, recovery: Recovery, caller: Caller, now: float
) -> tuple[Plan, dict[Right, set[str]]]:
    """Return the plan, and the rights to write that it takes, each with its namespaces."""
    findings = list(objections.to_emptying(outlook, caller))
    rights: dict[Right, set[str]] = defaultdict(set)
    evicted = deleted = 0
    for pods in outlook.evictees.values():
        for pod in pods:
            found = list(objections.to_evicting(outlook, pod, outlook.snapshot.budgets_of(pod)))
            findings += found
            rights[Right("create", "pods/eviction")].add(pod.namespace)
            if any(each.code in BUDGET_CODES and not each.blocking for each in found):
                rights[Right("delete", "pods")].add(pod.namespace)
                deleted += 1
            else:
                evicted += 1
    surging = [
        o for o, pods in outlook.evictees.items() if any(surge.surges(outlook, p) for p in pods)
    ]
    for owner in surging if outlook.policy.surge else ():
        rights[Right("patch", "deployments", "apps")].add(owner.namespace)
    open_nodes = sum(not (n.cordon and n.unschedulable) for n in outlook.departing_nodes())
    if open_nodes:
        findings += objections.to_taking_room(outlook)
    delay = backends.load_balancer_delay(outlook)
    if open_nodes or delay is not None:
        rights[Right("patch", "nodes")] = set()

    awaited = len(outlook.leaving) - evicted - deleted
    steps = {
        f"cordon {counted(open_nodes, 'node')}": open_nodes,
        f"add a replica to {listed(each.title for each in surging)}, and take it back": surging,
        f"evict {counted(evicted, 'pod')}": evicted,
        f"delete {counted(deleted, 'pod')} whose budget is waived": deleted,
        f"wait for {counted(awaited, 'pod')} to end": awaited,
        f"take the nodes out of load balancers, and wait {delay or 0:g} s": delay,
    }
    blocked = any(finding.blocking for finding in findings)
    for owner in sorted(recovery.failing):  # An earlier call's, and perhaps the blocker's cause.
        findings.append(not_recovered(outlook, recovery.shortages[owner], blocking=blocked))
    findings += _warnings(outlook, now)
    plan = Plan(
        tuple(step for step, applies in steps.items() if applies),
        tuple(sorted(dict.fromkeys(findings), key=lambda finding: not finding.blocking)),
        tuple(PodMove(pod.title, pod.node) for pod in outlook.leaving),
    )
    return plan, rights


def _warnings(outlook: Outlook, now: float) -> Iterator[Finding]:
    for pods in outlook.evictees.values():
        healthiest = max(pods, key=lambda pod: pod.ready)
        yield from _about_gap(outlook, healthiest)
        yield from _about_waiting(outlook, healthiest, now)
    yield from _about_room(outlook)
    yield from _about_services(outlook)
    yield from _about_single_pods(outlook, now)
    yield from daemons.waits(outlook, now).values()
    if silent := [node for node in outlook.departing_nodes() if node.silent]:
        yield Finding(
            FindingCode.NODE_SILENT,
            f"The kubelet of {listed(node.name for node in silent)} has stopped reporting. Its "
            "pods are evicted, but not waited for beyond their grace period, and may still run.",
            tuple(node.ref for node in silent),
        )
    departure = outlook.departure
    if departure.may_regrow or (not departure.knows_pools and outlook.growth.on_demand):
        yield Finding(
            FindingCode.MAY_REGROW,
            "An autoscaler may add nodes like those that are drained, or remove the empty ones.",
            fix="Pass stop_growth=True." if departure.may_regrow else "Cap it first.",
        )


def _about_gap(outlook: Outlook, pod: Pod) -> Iterator[Finding]:
    owner, workload = pod.owner, outlook.snapshot.workload(pod.owner)
    if not (workload and workload.own_replicas == 1 and pod.ready) or outlook.homeless(owner):
        return
    who, objects = owner.title, (workload.ref,)
    if surge.surges(outlook, pod):
        if rival := surge.rival(outlook, workload):
            message = f"{rival} manages {who}, and may take back the replica that is added."
            yield Finding(
                FindingCode.SURGE_CONTESTED, message, objects, "Pause it during the drain."
            )
        return
    message = f"{who} has one replica, and will be down until its replacement is Ready."
    obstacle, way_to_surge = surge.obstacle(outlook, owner), surge.way_to_get(outlook, workload)
    if outlook.policy.surge:
        yield Finding(FindingCode.SURGE_UNSAFE, f"{who} gets no second pod: {obstacle}.", objects)
    elif outlook.policy.surge is None and owner.kind == "Deployment":
        why = obstacle or surge.why_not_by_default(outlook, workload)
        message += f" It gets no second pod: {why}."
    yield Finding(
        FindingCode.SINGLE_REPLICA, message, objects, "" if obstacle else f"{way_to_surge}."
    )


def _about_waiting(outlook: Outlook, pod: Pod, now: float) -> Iterator[Finding]:
    who, budgets = pod.owner.title, outlook.snapshot.budgets_of(pod)
    if surge.surges(outlook, pod):
        return
    if not budgets:
        waits = pod.ready and spare_pods(outlook, pod, now) <= 0
        if waits and not objections.degradation(outlook, pod.owner):
            yield Finding(
                FindingCode.WORKLOAD_DEGRADED,
                f"{who} has no Ready pod to spare, so the drain waits for it to recover.",
                (str(pod.owner),),
                "Allow time for that."
                if lacks_only_time(outlook, pod.owner, now)
                else "Repair it.",
            )
        return
    budget = budgets[0]
    if len(budgets) > 1 or budget.allowed or not budget.guards(pod):
        return
    objects = (str(pod.owner), str(budget.key))
    verdict = verdict_on(outlook, budget)
    if not (verdict.shut or verdict.held_by):
        is_coming = pod.ready or lacks_only_time(outlook, pod.owner, now)
        yield Finding(
            FindingCode.BUDGET_CLOSED,
            f"The budget {budget.title} needs {budget.needed} healthy and has {budget.healthy}, "
            f"so the drain waits for {who} to recover.",
            objects,
            "" if is_coming else "Set unhealthyPodEvictionPolicy: AlwaysAllow on the budget.",
        )
    elif waits_for_operator(outlook, budget, pod) and not outlook.waives(
        FindingCode.BUDGET_NEVER, pod.owner, budgets
    ):
        yield Finding(
            FindingCode.BUDGET_OPERATOR,
            f"The budget {budget.title} ({budget.rule}) lets no pod of {who} go, so the drain "
            "waits for its operator to move them.",
            objects,
            f'If it does not, allow "budget-never:{pod.namespace}/{pod.owner.name}".',
        )


def _about_room(outlook: Outlook) -> Iterator[Finding]:
    packing = outlook.packing

    def having(prospect: Prospect) -> list[Ref]:
        return [owner for owner, each in packing.shortfalls.items() if each.prospect is prospect]

    if doubtful := having(Prospect.DOUBTFUL):
        yield _about(
            FindingCode.CAPACITY_DOUBT, "The nodes that stay may have no room for {}.", doubtful
        )
    if unchecked := packing.unchecked - packing.shortfalls.keys():
        message = (
            "Where {} will run also depends on devices, a scheduler or an OS that it never names."
        )
        yield _about(FindingCode.CAPACITY_DOUBT, message, unchecked)
    parks = outlook.departure.purpose is Purpose.PARK
    if parks and (
        rivals := outlook.baseline.unplaced & packing.contested - packing.shortfalls.keys()
    ):
        yield _about(FindingCode.CAPACITY_DOUBT, "Other pods may take the room of {}.", rivals)
    for owner in sorted(packing.shortfalls.keys() - outlook.evictees.keys()):
        yield from (each for each in objections.to_moving(outlook, owner) if not each.blocking)
    if starting := having(Prospect.STARTING):
        yield _about(
            FindingCode.NODES_STARTING, "New nodes must first finish starting for {}.", starting
        )
    growing = having(Prospect.NEEDS_GROWTH)
    if growing and outlook.departure.purpose is not Purpose.REPLACE:
        yield _about(
            FindingCode.NEEDS_GROWTH, "An autoscaler must first add nodes for {}.", growing
        )


def _about(code: FindingCode, message: str, owners: Iterable[Ref]) -> Finding:
    owners = sorted(owners)
    return Finding(
        code, message.format(listed(each.title for each in owners)), tuple(map(str, owners))
    )


def _about_services(outlook: Outlook) -> Iterator[Finding]:
    for owner, loss in backends.losses(outlook).items():
        if not loss.needs_consent:
            fix = "Run a replica on a node that stays."
            yield Finding(FindingCode.LAST_BACKEND, loss.message, (str(owner),), fix)


def _about_single_pods(outlook: Outlook, now: float) -> Iterator[Finding]:
    for node in outlook.departing_nodes():
        for pod in outlook.snapshot.pods_on(node.name):
            if outlook.is_abandoned(pod, now):
                yield from not_stopping(outlook, pod)
            if not pod.live or outlook.belongs_to_node(pod):
                continue
            who, objects, mark = pod.owner.title, (str(pod.owner),), marks.protection(pod)
            if marks.is_skipped(pod):
                message = f"{who} is marked to be skipped, and stays for as long as its node does."
                yield Finding(FindingCode.POD_STAYS, message, objects)
            elif outlook.may_return(pod) and (outlook.comes_back(pod) or not is_put_there(pod)):
                yield ignores_cordon(pod)
            if outlook.runs_to_its_end(pod):
                yield Finding(
                    FindingCode.RUNS_TO_END, f"The drain waits for {who} to finish.", objects
                )
            elif (
                mark
                and now < mark[1] < math.inf
                and not outlook.waives(FindingCode.DO_NOT_DISRUPT, pod.owner)
            ):
                message = f"The drain waits until {mark[0]} on {who} has expired."
                yield Finding(FindingCode.PROTECTED, message, objects)
            elif pod.finite and pod.has_controller and not marks.is_skipped(pod):
                message = f"{who} loses the work of its running pods, and may count them as failed."
                fix = "Pass DrainPolicy(wait_for_jobs=True)."
                yield Finding(FindingCode.JOB_INTERRUPTED, message, objects, fix)


def ignores_cordon(pod: Pod) -> Finding:
    return Finding(
        FindingCode.IGNORES_CORDON,
        f"The pods of {pod.owner.title} can land on a cordoned node. Each is evicted once, and "
        "a successor that comes back stays for as long as the node does.",
        (str(pod.owner),),
        "Narrow its tolerations, or drop its nodeName.",
    )


def not_stopping(outlook: Outlook, pod: Pod) -> Iterator[Finding]:
    if not outlook.snapshot.nodes.items[pod.node].silent:
        message = f"{pod.node} has not stopped {pod.title} in its grace period. It may still run."
        yield Finding(FindingCode.NOT_STOPPING, message, (pod.ref,), "See to that node's kubelet.")
