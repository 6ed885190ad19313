"""Follows every Ready pod that is lost, and who took it."""

import math
from collections import defaultdict
from dataclasses import dataclass

from nodepools.testing._kubernetes.embedded.scheduler import matches, untolerated
from tests.campaign.violation import Violation

_ONE_READING = 10.0
"""For so long a call may go on evicting by what it read before someone else took a pod."""
_BUDGET_LAG = 1.0
"""On the real clock, for so long a budget's status may still count a pod that someone took."""
_VIRTUAL_BUDGET_LAG = 0.02
"""On the virtual one, two turns of the embedded controllers."""
_NOWHERE_TO_GO = ("no-capacity", "capacity-doubt", "budget-starved")
_HAS_A_GAP = ("single-replica", "surge-unsafe", "no-capacity")


@dataclass(frozen=True)
class Loss:
    at: float
    call: object
    """None if it went with someone else's machine, or before the first call."""
    has_event: bool
    """Whether its kubelet has stopped it, and said so."""


def _would_take(node, pod):
    """A node that Karpenter or an autoscaler is removing has a taint, and no cordon."""
    is_shut = node["spec"].get("unschedulable") or untolerated(pod["spec"], node, "NoSchedule")
    return matches(pod["spec"], node) and not is_shut


class Availability:
    def __init__(self, world, scenario):
        self._world = world
        self._asleep = dict.fromkeys(world.pools_of(scenario) if scenario.wakes else (), world.now)
        """When each pool's park was finished."""
        self._before = {name: world.serving(name) for name in world.apps}
        self._awake = {name: app.replicas for name, app in world.apps.items()}
        """How many of each app's pods ran before the latest park."""
        self._losses = defaultdict(list)
        """For each app, those since it was last whole."""
        self._dips = []
        self._created_at = defaultdict(float)
        self._uncounted = defaultdict(int)
        """An operator's pods that others took, and that may not have existed at the cordon."""
        self._surge_lost_at = defaultdict(lambda: -math.inf)
        """When someone else took a pod of an app that had an added replica, and was still whole."""
        world.store.listeners.append(self._observe)

    def check_budgets(self):
        """The warning of a gap may come just after the eviction, in the same breath."""
        for app, call, detail in self._dips:
            may_have_a_gap = call and app.replicas == 1 and not app.has_budget
            if not (may_have_a_gap and self._was_told(app, call.scenario, _HAS_A_GAP)):
                raise Violation("budget broken", detail)

    def check_recovery(self, call):
        """Promise 6, at the moment that a call succeeds."""
        world, scenario = self._world, call.scenario
        for name, app in world.apps.items():
            losses = self._losses[name]
            others = [loss for loss in losses if not self._is_owed(loss, call)]
            excused = max(len(others), self._uncounted[name])
            missing = self._before[name] - excused - world.serving(name)
            if missing <= 0 or len(others) == len(losses) or self._is_asked_to_stop(app):
                continue
            codes = _NOWHERE_TO_GO if scenario.parks else ["left-pending"]
            if self._stranded(app) and self._was_told(app, scenario, codes):
                world.happened.append("left Pending, as the plan said")
            elif not (scenario.parks and self._has_found_a_new_node(app, call)):
                raise Violation("workload not recovered", self._state_of(app))
        if scenario.parks:
            self._note_park(scenario)
        elif scenario.wakes and self._wakes_all_that_sleeps(scenario):
            self._check_awake(scenario)

    def check_surges_are_over(self):
        world = self._world
        for name, app in world.apps.items():
            owner = world.store.find("Deployment", "default", name)
            if owner and (owner["spec"]["replicas"], len(owner.labels)) != (app.replicas, 1):
                raise Violation("setting not put back", f"{name}: {owner.labels}")

    def _note_park(self, scenario):
        """It owes what it stopped, and not what was still starting after an earlier park."""
        world, pools = self._world, self._world.pools_of(scenario)
        since = max(self._asleep.get(pool, -math.inf) for pool in pools)
        others = (write for pool in pools for write in world.other_writes(scenario, pool))
        if since == -math.inf or any(write.at > since for write in others):
            ours = (call for call in world.calls if {*pools} & {*world.pools_of(call.scenario)})
            lifts = (write.at for call in ours for write in call.writes if write.is_uncordon)
            since = max([since, *lifts])  # They may have undone an unfinished park.
            for name, app in world.apps.items():
                stopped = sum(loss.at > since for loss in self._losses[name])
                self._awake[name] = min(world.serving(name) + stopped, app.replicas)
        self._asleep |= dict.fromkeys(pools, world.now)

    def _wakes_all_that_sleeps(self, scenario):
        """And finds those pools as their park left them."""
        world, asleep = self._world, self._asleep
        if asleep.keys() != set(world.pools_of(scenario)) or world.taken_away.intersection(asleep):
            return False
        return all(w.at <= asleep[p] for p in asleep for w in world.other_writes(scenario, p))

    def _check_awake(self, scenario):
        """A restore brings back what a finished park had left with no node."""
        world = self._world
        for name, app in world.apps.items():
            is_short = world.serving(name) + len(self._lost_to_others(name)) < self._awake[name]
            if is_short and not self._was_told(app, scenario, ["still-parked"]):
                raise Violation("workload not recovered", self._state_of(app))

    def _observe(self, change):
        world, before, pod = self._world, change.before, change.after
        if pod["kind"] != "Pod" or not (app := world.apps.get(pod.labels.get("app"))):
            return
        serving, losses = world.serving(app.name), self._losses[app.name]
        if not before:
            self._created_at[app.name] = world.now
            is_after_a_loss = app.has_operator and any(not each.call for each in losses)
            self._uncounted[app.name] += is_after_a_loss and bool(world.cordons())
        is_lost = before and before.is_serving and (change.gone or not pod.is_serving)
        if serving >= app.replicas:
            losses.clear()
            self._before[app.name] = app.replicas
            if is_lost and not world.acting and self._is_surged(app):
                self._surge_lost_at[app.name] = world.now
        elif is_lost:
            is_doomed = pod.uid in world.doomed_pods and not world.acting
            if not (is_doomed or self._is_asked_to_stop(app) or self._may_go(app, pod, serving)):
                detail = f"{pod.name} went at {world.now:.1f}, and left {serving} of {app.replicas}"
                self._dips.append((app, world.acting, detail))
            losses.append(Loss(world.now, world.acting, pod.is_terminating and not change.gone))

    def _may_go(self, app, pod, serving):
        world = self._world
        if serving >= app.floor or not world.acting:
            return serving >= app.floor
        scenario = world.acting.scenario
        if app.has_budget and not scenario.breaks_budgets:
            lag = _BUDGET_LAG if world.is_real else _VIRTUAL_BUDGET_LAG
            recent = (e for e in self._losses[app.name] if world.now - e.at < lag)
            return serving + sum(not e.call for e in recent) >= app.floor
        serving += sum(self._is_unknowable(app, loss) for loss in self._losses[app.name])
        serving += world.now - self._surge_lost_at[app.name] < _ONE_READING
        if scenario.parks and self._was_told(app, scenario, _NOWHERE_TO_GO):
            # There is no pace to keep for pods that have no node, or that wait behind such a one.
            if not any(_would_take(node, pod) for node in world.store.all("Node")):
                return True
            if stranded := self._stranded(app):
                is_certain = self._was_told(app, scenario, ["no-capacity", "budget-starved"])
                return is_certain or serving + stranded >= app.floor
        return serving >= app.floor

    def _is_surged(self, app):
        owner = self._world.store.find("Deployment", "default", app.name)
        return owner and owner["spec"]["replicas"] > app.replicas

    def _stranded(self, app):
        return sum(pod.labels["app"] == app.name for pod in self._world.unschedulable())

    def _has_found_a_new_node(self, app, call):
        """The call warned that its pods would stay Pending, and a node has joined since."""
        homes = {pod.node for pod in self._world.pods_of(app.name) if not pod.is_serving}
        return homes - call.nodes - {""} and self._was_told(app, call.scenario, ["no-capacity"])

    def _is_unknowable(self, app, loss):
        """Only an event shows that an operator lacks a pod, until that is created again."""
        world = self._world
        is_absent = len(world.pods_of(app.name)) < app.replicas
        was_absent = is_absent or world.now - self._created_at[app.name] < _ONE_READING
        is_earlier = world.acting and loss.at < world.acting.began_at
        is_unseen = app.has_operator and was_absent and is_earlier and not loss.has_event
        return not loss.call and (is_unseen or world.now - loss.at < _ONE_READING)

    def _is_asked_to_stop(self, app):
        begun = (
            call.scenario for call in self._world.calls if call.writes or call is self._world.acting
        )
        return self._world.is_torn_down or any(app.name in each.stops for each in begun)

    def _is_owed(self, loss, call):
        """A repeat answers for its forerunners, as long as their marks are on the nodes."""
        world, scenario = self._world, call.scenario
        if not loss.call or loss.call.scenario is not scenario:
            return False
        pools = world.pools_of(scenario)
        overwritten = (
            w.at >= loss.call.began_at for p in pools for w in world.other_writes(scenario, p)
        )
        return loss.call is call or not (world.taken_away.intersection(pools) or any(overwritten))

    def _lost_to_others(self, name):
        world, parked = self._world, self._asleep.keys()
        losses = self._losses[name]
        return [e for e in losses if not (e.call and parked & {*world.pools_of(e.call.scenario)})]

    def _was_told(self, app, scenario, codes):
        findings = (
            f for call in self._world.calls if call.scenario is scenario for f in call.findings
        )
        names = (name for each in findings if each.code in codes for name in each.objects)
        return any(name.split("/")[-1].split("-")[0] == app.name for name in names)

    def _state_of(self, app):
        pods = {
            pod.name: pod.is_serving or pod.condition("PodScheduled").get("message", pod.node)
            for pod in self._world.pods_of(app.name)
        }
        return f"{app.name} should have {app.replicas} Ready, and has {pods}"
