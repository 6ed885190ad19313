"""The plan of a drain: its steps, its blockers and its warnings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nodepools._drain.consent import waiver_for
from nodepools._drain.plan import (
    annotations,
    backends,
    blockers,
    daemons,
    interruptions,
    obstacles,
    surge,
)
from nodepools._drain.plan.blockers import BUDGET_CODES
from nodepools._drain.plan.budgets import verdict_on, waits_for_operator
from nodepools._drain.plan.caller import Caller
from nodepools._drain.plan.load import Right
from nodepools._drain.plan.restarts import TIME_TO_RESTART
from nodepools._drain.plan.scheduling.capacity import Fit
from nodepools._drain.plan.scheduling.dry_runs import Removal, losers
from nodepools._drain.plan.shortage import (
    Shortage,
    lacks_only_time,
    not_recovered,
    restarting,
    spare_pods,
)
from nodepools._drain.plan.simulation import Simulation, is_put_there
from nodepools._kube import Pod, Purpose, Ref
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan, PodMove
from nodepools._model.values import counted, listed
from nodepools._model.wording import Advice, Option, Step

_MOST_NAMED = 3


def make_plan(
    sim: Simulation, failing: Iterable[Shortage], caller: Caller, now: float
) -> tuple[Plan, dict[Right, set[str]]]:
    """Return the plan, and the rights to write that it takes, each with its namespaces."""
    findings = list(blockers.to_emptying(sim, caller))
    rights: dict[Right, set[str]] = defaultdict(set)
    evicted = deleted = 0
    for pods in sim.evictees.values():
        for pod in pods:
            sim.snapshot.check()
            found = list(blockers.to_evicting(sim, pod, sim.snapshot.budgets_of(pod)))
            findings += found
            rights[Right("create", "pods/eviction")].add(pod.namespace)
            if any(each.code in BUDGET_CODES and not each.blocking for each in found):
                rights[Right("delete", "pods")].add(pod.namespace)
                deleted += 1
            else:
                evicted += 1
    surging = [o for o, pods in sim.evictees.items() if any(surge.surges(sim, p) for p in pods)]
    for owner in surging if sim.policy.surge else ():
        rights[Right("patch", "deployments", "apps")].add(owner.namespace)
    open_nodes = sum(not n.standing_cordon for n in sim.departing_nodes())
    if open_nodes:
        findings += blockers.to_taking_room(sim)
    delay = backends.load_balancer_delay(sim)
    if open_nodes or delay is not None:
        rights[Right("patch", "nodes")] = set()

    awaited = len(sim.leaving) - evicted - deleted
    steps = {
        f"cordon {counted(open_nodes, 'node')}": open_nodes,
        f"add a replica to {_some(surging)}, and take it back": surging,
        f"evict {counted(evicted, 'pod')}": evicted,
        f"delete {counted(deleted, 'pod')} whose budget is waived": deleted,
        f"wait for {counted(awaited, 'pod')} to end": awaited,
        f"take the nodes out of load balancers, and wait {delay or 0:g} s": delay,
    }
    blocked = any(finding.blocking for finding in findings)
    # These are an earlier call's, and perhaps the blocker's cause.
    findings += (not_recovered(sim, each, blocking=blocked) for each in failing)
    findings += _warnings(sim, now)
    plan = Plan(
        tuple(Step(step) for step, applies in steps.items() if applies),
        tuple(sorted(dict.fromkeys(findings), key=lambda finding: not finding.blocking)),
        tuple(PodMove(pod.title, pod.node) for pod in sim.leaving),
    )
    return plan, rights


def _some(deployments: Sequence[Ref]) -> str:
    if len(deployments) > _MOST_NAMED:
        return f"each of {len(deployments)} Deployments"
    return listed(each.title for each in deployments)


def _warnings(sim: Simulation, now: float) -> Iterator[Finding]:
    for pods in sim.evictees.values():
        sim.snapshot.check()
        healthiest = max(pods, key=lambda pod: pod.ready)
        yield from interruptions.of_service(sim, healthiest)
        yield from _about_waiting(sim, healthiest, now)
    yield from _about_room(sim)
    yield from obstacles.foreseen(sim)
    yield from _about_services(sim)
    yield from _about_single_pods(sim, now)
    yield from daemons.waits(sim, now).values()
    if silent := [node for node in sim.departing_nodes() if node.silent]:
        yield Finding(
            FindingCode.NODE_SILENT,
            f"The kubelet of {listed(node.name for node in silent)} has stopped reporting. Its "
            "pods are evicted, but not waited for beyond their grace period, and may still run.",
            tuple(node.ref for node in silent),
        )
    request = sim.request
    if request.may_regrow or (not request.knows_pools and sim.growth.on_demand):
        message = (
            "An autoscaler may add nodes like those that are drained, or remove the empty ones."
        )
        stop = Advice("Pass ", Option("stop_growth", True), ".")
        yield Finding(
            FindingCode.MAY_REGROW, message, fix=stop if request.may_regrow else "Cap it first."
        )


def _about_waiting(sim: Simulation, pod: Pod, now: float) -> Iterator[Finding]:
    who, budgets = pod.owner.title, sim.snapshot.budgets_of(pod)
    if surge.surges(sim, pod):
        return
    if not budgets:
        waits = pod.ready and spare_pods(sim, pod, now) <= 0
        if waits and not blockers.degradation(sim, pod.owner):
            message = f"{who} has no Ready pod to spare, so the drain waits for it to recover."
            if stopped := listed(sorted(each.name for each in restarting(sim, pod.owner, now))):
                message += f" Its operator has up to {TIME_TO_RESTART:g} s to replace {stopped}."
            yield Finding(
                FindingCode.WORKLOAD_DEGRADED,
                message,
                (str(pod.owner),),
                "Allow time for that." if lacks_only_time(sim, pod.owner, now) else "Repair it.",
            )
        return
    budget = budgets[0]
    if len(budgets) > 1 or budget.allowed or not budget.guards(pod):
        return
    objects = (str(pod.owner), str(budget.key))
    verdict = verdict_on(sim, budget)
    if not (verdict.shut or verdict.held_by):
        is_coming = pod.ready or lacks_only_time(sim, pod.owner, now)
        yield Finding(
            FindingCode.BUDGET_CLOSED,
            f"The budget {budget.title} needs {budget.needed} healthy and has {budget.healthy}, "
            f"so the drain waits for {who} to recover.",
            objects,
            "" if is_coming else "Set unhealthyPodEvictionPolicy: AlwaysAllow on the budget.",
        )
    elif waits_for_operator(sim, budget, pod) and not sim.waives(
        FindingCode.BUDGET_NEVER, pod.owner, budgets
    ):
        yield Finding(
            FindingCode.BUDGET_OPERATOR,
            f"The budget {budget.title} ({budget.rule}) lets no pod of {who} go, so the drain "
            "waits for its operator to move them.",
            objects,
            Advice("If it does not, pass ", waiver_for(FindingCode.BUDGET_NEVER, pod.owner), "."),
        )


def _about_room(sim: Simulation) -> Iterator[Finding]:
    packing, purpose, short = sim.packing, sim.request.purpose, sim.packing.shortfalls.keys()

    def having(fit: Fit) -> list[Ref]:
        return [owner for owner, each in packing.shortfalls.items() if each.fit is fit]

    def about(owners: Iterable[Ref], code: FindingCode, message: str) -> Iterator[Finding]:
        if owners := sorted(owners):
            names = listed(each.title for each in owners)
            yield Finding(code, message.format(names), tuple(map(str, owners)))

    doubt = FindingCode.CAPACITY_DOUBT
    yield from about(having(Fit.DOUBTFUL), doubt, "The nodes that stay may have no room for {}.")
    message = "Where {} will run also depends on devices, a scheduler or an OS that it never names."
    yield from about(packing.unchecked - short, doubt, message)
    message = "There is room for {}, but the scheduler may place other pods so that none is left."
    yield from about(_may_lose_room(sim), doubt, message)
    if purpose is Purpose.PARK:
        rivals = sim.baseline.unplaced & packing.contested - short
        yield from about(rivals, doubt, "Other pods may take the room of {}.")
    for owner in sorted(short - sim.evictees.keys()):
        yield from (each for each in blockers.to_moving(sim, owner) if not each.blocking)
    message = "New nodes must first finish starting for {}."
    yield from about(having(Fit.STARTING), FindingCode.NODES_STARTING, message)
    if purpose is not Purpose.REPLACE:
        message = "An autoscaler must first add nodes for {}."
        yield from about(having(Fit.NEEDS_GROWTH), FindingCode.NEEDS_GROWTH, message)


def _may_lose_room(sim: Simulation) -> set[Ref]:
    """Return the workloads that the packing has placed, and that the scheduler may not."""
    moves = [
        sim.move(shape, pods)._replace(allowance=0)
        if surge.surges(sim, pods[0])
        else sim.move(shape, pods)
        for shape, pods in sim.movers.items()
        if shape.owner not in sim.packing.shortfalls
    ]
    removal = Removal(sim.obstructed, midway=sim.request.may_remove)
    room = sim.packing.room_before
    return losers(sim.filters(), moves, room, removal, lambda shape: sim.growth.room_for(shape) > 0)


def _about_services(sim: Simulation) -> Iterator[Finding]:
    for owner, loss in backends.losses(sim).items():
        if not loss.needs_consent:
            fix = "Run a replica on a node that stays."
            yield Finding(FindingCode.LAST_BACKEND, loss.message, (str(owner),), fix)


def _about_single_pods(sim: Simulation, now: float) -> Iterator[Finding]:
    for pod in sim.departing_pods():
        if sim.is_abandoned(pod, now):
            yield from not_stopping(sim, pod)
        if not pod.live or sim.belongs_to_node(pod):
            continue
        who, objects = pod.owner.title, (str(pod.owner),)
        if annotations.is_skipped(pod):
            message = f"{who} is marked to be skipped, and stays for as long as its node does."
            yield Finding(FindingCode.POD_STAYS, message, objects)
        elif sim.may_return(pod) and (sim.comes_back(pod) or not is_put_there(pod)):
            yield ignores_cordon(pod)
        if sim.runs_to_its_end(pod):
            yield Finding(FindingCode.RUNS_TO_END, f"The drain waits for {who} to finish.", objects)
        elif key := sim.timed_protection(pod, now):
            message = f"The drain waits until {key} on {who} has expired."
            yield Finding(FindingCode.PROTECTED, message, objects)
        elif not annotations.is_skipped(pod):
            yield from interruptions.of_work(pod)


def ignores_cordon(pod: Pod) -> Finding:
    return Finding(
        FindingCode.IGNORES_CORDON,
        f"The pods of {pod.owner.title} can land on a cordoned node. Each is evicted once, and "
        "a successor that comes back stays for as long as the node does.",
        (str(pod.owner),),
        "Narrow its tolerations, or drop its nodeName.",
    )


def not_stopping(sim: Simulation, pod: Pod) -> Iterator[Finding]:
    if not sim.snapshot.nodes.items[pod.node].silent:
        message = f"{pod.node} has not stopped {pod.title} in its grace period. It may still run."
        yield Finding(FindingCode.NOT_STOPPING, message, (pod.ref,), "See to that node's kubelet.")
