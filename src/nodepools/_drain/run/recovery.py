"""What became of the workloads that were moved, and when waiting for them is in vain."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from nodepools._drain.plan import health
from nodepools._drain.plan.shortage import (
    Condition,
    Shortage,
    lacks_a_pod,
    live_pods,
    not_recovered,
    shortage_of,
)
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.run.queue import QUEUED, EvictionQueue, WaitReason
from nodepools._kube import Pod, Ref
from nodepools._kube.quantities import moment
from nodepools._model.findings import Finding
from nodepools._runtime import Context

_SEVERAL = 2
_LONG_SHUTDOWN = 120.0
# Two budgets overlap for a moment in many an upgrade.
_PATIENCE_WITH_BLOCKERS = 3.0
# Once a workload has failed, the others are seen through for as long as any of them moves.
_PATIENCE_AFTER_FAILURE = 300.0
# An operator gets a moment to act before its own pod, or its webhook, is moved.
_PATIENCE_WITH_TIER = 5.0
# A call that has just cordoned the room that we count on will find that out, and back out.
_PATIENCE_WITH_OTHER_CALL = 20.0


class Recovery:
    def __init__(self) -> None:
        self.shortages: dict[Ref, Shortage] = {}
        self.failing: set[Ref] = set()
        self.down: set[Ref] = set()
        """The workloads with no Ready pod, whose replacement is about to show how moves go."""
        self.recovered: set[Ref] = set()
        """Those that are whole, with a new pod on a node that stays."""
        self._recovered_by_sort: dict[tuple[bool, bool], set[Ref]] = defaultdict(set)

    @property
    def is_halted(self) -> bool:
        """Whether all that has been seen of the nodes that stay is failure."""
        return len(self.failing) >= _SEVERAL and not self.recovered

    def forbids_outage_in(self, namespace: str) -> bool:
        """Whether enough are down for good already, or the namespace admits no pod."""
        failing = self.setbacks()
        refused = any(each.refusal and each.owner.namespace == namespace for each in failing)
        return refused or sum(not each.serving for each in failing) >= _SEVERAL

    def precedents(self, sim: Simulation, pod: Pod) -> int:
        """Return how many workloads like this pod's have recovered."""
        return len(self._recovered_by_sort[_sort_of(sim, pod)])

    def update(self, sim: Simulation, owners: Iterable[Ref], now: float) -> bool:
        """Look at these workloads again. Return whether that matters to any other."""
        changed = False
        for owner in owners:
            sim.snapshot.check()
            if owner in sim.baseline.ready:
                before = self._standing(owner)
                self._update(sim, owner, now)
                changed |= before != self._standing(owner)
        return changed

    def awaited(self, sim: Simulation, nodes: Collection[str]) -> list[Shortage]:
        """Return the shortages for which these nodes, or some that have vanished, are kept."""
        return [self.shortages[owner] for owner in moved_off(sim, nodes, self.shortages)]

    def failures(self, sim: Simulation, now: float, *, needs_any: bool = False) -> list[Shortage]:
        """Return the shortages that waiting will not end.

        An app may depend on a moved database, or with `needs_any` on any moved workload.
        """
        failed = [each for each in self.shortages.values() if each.condition is Condition.FAILED]
        if not failed or now - last_return(sim, of_any=needs_any) >= health.CRASH_PATIENCE:
            return failed
        # An app crashes while its database moves, and is restarted only after a pause.
        return [e for e in failed if not any(p.crashing for p in live_pods(sim, e.owner))]

    def setbacks(self) -> list[Shortage]:
        """Return the shortages of the workloads that are failing, which may yet pass."""
        return [self.shortages[owner] for owner in sorted(self.failing)]

    def is_under_way(self) -> bool:
        return len(self.shortages) > len(self.failing)

    def _standing(self, owner: Ref) -> tuple[bool, ...]:
        groups = (self.shortages, self.failing, self.down, self.recovered)
        return tuple(owner in group for group in groups)

    def _update(self, sim: Simulation, owner: Ref, now: float) -> None:
        snapshot, baseline = sim.snapshot, sim.baseline
        if lacks_a_pod(sim, owner, now):
            baseline.missing_since.setdefault(owner, now)
        else:
            baseline.missing_since.pop(owner, None)
            snapshot.refusals.pop(owner, None)
        self.shortages.pop(owner, None)
        for group in (self.failing, self.down, self.recovered, *self._recovered_by_sort.values()):
            group.discard(owner)
        pods = snapshot.replicas_of(owner)
        if shortage := shortage_of(sim, owner, now):
            self.shortages[owner] = shortage
            told = (pod.due - pod.grace_period for pod in pods if pod.due)
            if shortage.condition > Condition.RECOVERING:
                self.failing.add(owner)
            elif not shortage.serving and now - max(told, default=now) < _LONG_SHUTDOWN:
                self.down.add(owner)
            return
        serving = [pod for pod in pods if health.is_available(snapshot, pod, now)]
        has_left = not baseline.homes[owner] <= {pod.node for pod in pods if pod.live}
        is_replaced = any(
            p.node not in sim.departing and baseline.is_older_than(p) for p in serving
        )
        if (has_left or is_replaced) and len(serving) >= baseline.ready[owner] > 0:
            self.recovered.add(owner)
            self._recovered_by_sort[_sort_of(sim, serving[0])].add(owner)


def moved_off(sim: Simulation, nodes: Collection[str], owners: Collection[Ref]) -> list[Ref]:
    """Return those that had a pod on these nodes, or on one that has vanished."""
    others = sim.departing.difference(nodes) if owners else set()
    return [owner for owner in owners if not sim.baseline.homes[owner] <= others]


def last_return(sim: Simulation, *, of_any: bool) -> float:
    """Return when a moved pod that keeps state, or any moved pod, last became Ready."""
    snapshot = sim.snapshot
    pods = (pod for owner in sim.baseline.ready for pod in snapshot.pods_of(owner))
    back = (pod for pod in pods if health.is_available(snapshot, pod, sim.now))
    times = (moment(pod.ready_changed) or 0 for pod in back if of_any or _keeps_state(pod))
    return max((each for each in times if each >= sim.baseline.since), default=0)


def _sort_of(sim: Simulation, pod: Pod) -> tuple[bool, bool]:
    """A web server's move says little of a database's, whose disk must follow it."""
    return _keeps_state(pod), sim.baseline.ready.get(pod.owner) == 1


def _keeps_state(pod: Pod) -> bool:
    return pod.has_identity or bool(pod.claims)


class StallDetector:
    """A drain gives up once all that is left of it needs a person."""

    def __init__(self, ctx: Context, queue: EvictionQueue) -> None:
        self._ctx = ctx
        self._queue = queue
        self._since = math.inf

    @property
    def looms(self) -> bool:
        return self._since < math.inf

    def awaits_later_tier(self, sim: Simulation) -> bool:
        """Whether no pod whose turn it is can go until one of a later tier has."""
        has_waited = self._ctx.clock.time() - sim.baseline.since >= _PATIENCE_WITH_TIER
        reasons = self._wait_reasons()
        return has_waited and bool(reasons) and all(reason.stalls for reason in reasons)

    def blockers(self, sim: Simulation, recovery: Recovery, quiet_for: float) -> list[Finding]:
        """Return why the drain must give up now, if it must."""
        ctx, reasons = self._ctx, self._wait_reasons()
        blockers = dict.fromkeys(reason.blocker for reason in reasons if reason.blocker)
        failures = recovery.failures(sim, ctx.clock.time())
        is_held = all(c.blocker or c.on_others for c in reasons) and not recovery.is_under_way()
        is_reached = is_held or (failures and quiet_for >= _PATIENCE_AFTER_FAILURE)
        if not ((blockers or failures) and is_reached):
            self._since = math.inf
            return []
        self._since = min(self._since, ctx.elapsed)
        if ctx.waits and ctx.elapsed - self._since < _PATIENCE_WITH_BLOCKERS:
            return []
        if sim.others.began_within(_PATIENCE_WITH_OTHER_CALL, ctx.clock.time()):
            return []
        return [*(not_recovered(sim, s, blocking=True) for s in recovery.setbacks()), *blockers]

    def _wait_reasons(self) -> list[WaitReason]:
        evictions, turn = self._queue.evictions.values(), self._queue.tier
        return [each.reason or QUEUED for each in evictions if each.tier <= turn]
