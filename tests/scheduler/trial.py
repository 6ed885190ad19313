"""One cluster: ask the plan, empty the pool, and see whether the plan was right."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from nodepools import NodePoolError
from nodepools.testing import Sandbox
from nodepools.testing._kubernetes.objects import ApiError
from tests.inside import on_control_plane
from tests.scheduler.clusters import draw
from tests.scheduler.world import PATIENCE, World

NO_FINDING, DOUBT, CERTAINLY_NOT = VERDICTS = ("no finding", "doubt", "certainly not")
WHOLE, PREEMPTION, OUTAGE = OUTCOMES = ("all run", "preempted, and back", "left Pending")

_DOUBTS = {"capacity-doubt", "needs-growth", "nodes-starting"}
_ALLOW = {"local-data"}
"""Whether data may be lost is not the scheduler's business."""
_OF_SEVERAL = ("together, the pods", "among the pods that leave", "by preempting others")
"""These reasons say that some workload will suffer. The others say that the named one will."""
QUIET_SECONDS = {DOUBT: 7, NO_FINDING: 25}
"""For how long a call may do nothing while a pod is Pending. It pauses for 5 s between tiers,
and for 12 s before it has the scheduler look again."""


@dataclass
class Trial:
    seed: int
    verdict: str = ""
    outcome: str = ""
    violation: str = ""
    unjudged: str = ""
    """Why there is no outcome, if there is none."""
    traits: set[str] = field(default_factory=set)
    """Those of the apps that had to move."""
    story: list[str] = field(default_factory=list)


class Unjudged(Exception):
    pass


def run(plane, seed, cluster=None):
    trial = Trial(seed)
    try:
        with on_control_plane(plane, Sandbox, "gke") as box:
            world = World(box, cluster or draw(seed))
            try:
                _hold(trial, world)
            finally:
                trial.story += world.history
    except (Unjudged, TimeoutError, ApiError, NodePoolError) as error:
        trial.unjudged = f"{type(error).__name__}: {error}"
    return trial


def _hold(trial, world):
    world.build()
    blue, departing = world.box.open_pool("blue"), set(world.box.machines("blue"))
    moving = _on(world, departing)
    trial.traits = {trait for name in moving for trait in world.apps[name].traits}
    trial.story += _describe(world)
    plan = blue.plan(world.cluster.verb, allow=_ALLOW, timeout=PATIENCE)
    trial.story += [f"plan({world.cluster.verb!r})", *(f"  {each}" for each in plan.findings)]
    refusals = [each for each in plan.findings if each.code == "no-capacity"]
    if refusals:
        trial.verdict = CERTAINLY_NOT
        stranded = _drain_by_hand(world, departing)
    elif plan.blocked:
        raise Unjudged("The plan is blocked for another reason than room.")
    else:
        trial.verdict = DOUBT if _DOUBTS & {each.code for each in plan.findings} else NO_FINDING
        stranded = _call(world, blue, departing, trial.verdict)

    def is_placeholder(name):
        return world.apps[name].pod_spec.get("priorityClassName") == "placeholder"

    # To make way is what a placeholder is for.
    stranded = {k: why for k, why in stranded.items() if k in moving or not is_placeholder(k)}
    preempted = {name for name in world.preempted if not is_placeholder(name)}
    world.history += [f"{name} stays Pending: {why}" for name, why in stranded.items()]
    trial.outcome = OUTAGE if stranded else PREEMPTION if preempted else WHOLE
    if trial.verdict == NO_FINDING and trial.outcome != WHOLE:
        harmed = ", ".join(sorted(stranded or preempted))
        trial.violation = f"The plan had no finding. {harmed}: {trial.outcome}."
    for finding in refusals:
        is_named = finding.objects[0].rpartition("/")[2] in stranded
        is_shared = any(words in finding.message for words in _OF_SEVERAL)
        if not (is_named or preempted or (is_shared and stranded)):
            trial.violation = f"The scheduler found room, and the plan said: {finding.message}"


def _call(world, blue, departing, verdict):
    """Let the library move the pods, and end its wait once the scheduler has had its last word."""
    cancel, verb = threading.Event(), getattr(blue, world.cluster.verb)
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(verb, allow=_ALLOW, cancel=cancel, timeout=2 * PATIENCE)
        try:
            while not wait([call], timeout=0.2).done:
                is_quiet = world.quiet_for > QUIET_SECONDS[verdict]
                if is_quiet and (pending := world.at_rest(may_surge=True)):
                    if stranded := world.stranded(may_surge=True):
                        return stranded
                    if verdict == NO_FINDING:  # A fresh pod has a node, and the call made none.
                        return dict.fromkeys(pending, "The scheduler had not looked at it again.")
        finally:
            cancel.set()
    if error := call.exception():
        # A call that gives up takes back a surge, and with it the pod that had no node.
        if stranded := world.stranded(may_surge=True) or world.refused:
            return stranded
        raise Unjudged(f"The call failed with no pod Pending: {error}")
    if left := _on(world, departing):
        raise Unjudged(f"The call has left pods of {sorted(left)} on the pool.")
    if "left-pending" in {each.code for each in call.result().findings}:
        world.remove(departing)
    return world.stranded()


def _drain_by_hand(world, departing):
    """Do what the manual says of the verb, with no regard for the plan.

    Each workload moves at its pace. `delete` removes the empty nodes that a hard spread counts,
    once one replacement has run. After `drain`, they go once all are empty.
    """
    old = {pod.uid for pods in world.pods().values() for pod in pods}
    world.cordon(departing)
    while True:
        world.settle()
        if _evict_what_may_go(world, departing):
            continue
        stranded = world.stranded()
        if _evict_what_may_go(world, departing):
            continue
        occupied = {pod.node for pods in _on(world, departing).values() for pod in pods}
        pods = world.pods()
        has_landed = any(
            "hard spread" in world.apps[name].traits and pod.is_ready and pod.uid not in old
            for name in stranded
            for pod in pods[name]
        )
        may_remove = has_landed and (world.cluster.verb == "delete" or not occupied)
        if not (may_remove and (empty := departing - occupied)):
            return stranded
        world.remove(empty)
        departing = occupied


def _evict_what_may_go(world, departing):
    pods, going = world.pods(), []
    for name, left in _on(world, departing).items():
        app, replicas = world.apps[name], world.wanted[name]
        down = replicas - sum(pod.is_serving for pod in pods[name])
        left.sort(key=lambda pod: (pod.node, pod.name))
        if app.kind == "StatefulSet":
            left.sort(key=lambda pod: pod.name, reverse=True)
        going += left[: max(_allowance(app, replicas) - down, 0)]
    for pod in going:
        world.evict(pod)
    return bool(going)


def _allowance(app, replicas):
    if app.budget and replicas > 1:
        if "minAvailable" in app.budget:
            return replicas - app.budget["minAvailable"]
        return math.ceil(replicas / 2) if app.budget["maxUnavailable"] == "50%" else 1
    return 1 if app.kind == "StatefulSet" else max(replicas // 4, 1)


def _on(world, nodes):
    """Return, by app, the pods that have yet to leave these nodes."""
    pods = world.pods()
    apps = (name for name, app in world.apps.items() if app.kind != "DaemonSet")
    return {name: left for name in apps if (left := [p for p in pods[name] if p.node in nodes])}


def _describe(world):
    pods = world.pods()
    for pool in world.cluster.pools:
        yield str(pool)
        for node in world.kube.watched("Node"):
            if node.labels["pool"] == pool.name:
                apps = sorted(name for name in pods for pod in pods[name] if pod.node == node.name)
                yield f"  {node.name}: {' '.join(apps)}"
    for name, app in world.apps.items():
        if pods[name]:
            rules = (app.labels, app.container, app.pod_spec, app.spec, app.budget, app.disks)
            size = f"{len(pods[name])} x {app.millicores}m, {app.mebibytes}Mi"
            yield " ".join([f"{app.kind} {name}: {size}", *map(str, filter(None, rules))])
