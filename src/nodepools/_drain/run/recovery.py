"""What became of the workloads that were moved, taken together."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from nodepools._drain.plan import health
from nodepools._drain.plan.shortage import (
    Condition,
    Shortage,
    ailments,
    lacks_a_pod,
    lacks_only_time,
    live_pods,
    shortage_of,
)
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.run.queue import QUEUED, Journal, WaitReason
from nodepools._kube.pods import Pod, Ref
from nodepools._kube.quantities import moment
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import counted
from nodepools._runtime import Context

_SEVERAL = 2
_LONG_SHUTDOWN = 120.0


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
        failing = [self.shortages[owner] for owner in self.failing]
        refused = any(each.refusal and each.owner.namespace == namespace for each in failing)
        return refused or sum(not each.serving for each in failing) >= _SEVERAL

    def precedents(self, sim: Simulation, pod: Pod) -> int:
        """Return how many workloads like this pod's have recovered."""
        return len(self._recovered_by_sort[_sort_of(sim, pod)])

    def update(self, sim: Simulation, owners: Iterable[Ref], now: float) -> bool:
        """Look at these workloads again. Return whether that matters to any other."""
        changed = False
        for owner in owners:
            if owner in sim.baseline.ready:
                before = self._standing(owner)
                self._update(sim, owner, now)
                changed |= before != self._standing(owner)
        return changed

    def awaited(self, sim: Simulation, nodes: Collection[str]) -> list[Shortage]:
        """Return the shortages for which these nodes, or some that have vanished, are kept."""
        homes = sim.baseline.homes
        others = sim.departing.difference(nodes) if self.shortages else set()
        return [each for owner, each in self.shortages.items() if not homes[owner] <= others]

    def failures(self, sim: Simulation, now: float, *, needs_any: bool = False) -> list[Shortage]:
        """Return the shortages that waiting will not end.

        An app may depend on a moved database, or with `needs_any` on any moved workload.
        """
        failed = [each for each in self.shortages.values() if each.condition is Condition.FAILED]
        if not failed or now - last_return(sim, of_any=needs_any) >= health.CRASH_PATIENCE:
            return failed
        # An app crashes while its database moves, and is restarted only after a pause.
        return [e for e in failed if not any(p.crashing for p in live_pods(sim, e.owner))]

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


def unhealthy(sim: Simulation, shortage: Shortage, way_back: str, *, blocking: bool) -> Finding:
    owner = shortage.owner
    message = f"{owner.title} has {shortage.serving} of {counted(shortage.wanted, 'pod')} Ready."
    waiver = f'allow "workload-unhealthy:{owner.namespace}/{owner.name}"'
    is_coming = shortage.condition is Condition.RECOVERING or (
        shortage.condition is Condition.FAILING and lacks_only_time(sim, owner, sim.now)
    )
    first = "Allow more time" if is_coming else "Mend that"
    fix = f"{first} and call again, {way_back}or {waiver}."
    message = f"{message} {ailments(sim, owner)}".strip()
    return Finding(FindingCode.WORKLOAD_UNHEALTHY, message, (str(owner),), fix, blocking)


def not_recovered(sim: Simulation, shortage: Shortage, *, blocking: bool = False) -> Finding:
    undo = "restore" if sim.request.precedes_removal else "uncordon"
    is_there = not sim.baseline.homes[shortage.owner].isdisjoint(sim.departing)
    way_back = f"call {undo}() to put its old nodes back in service, " if is_there else ""
    return unhealthy(sim, shortage, way_back, blocking=blocking)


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


# Two budgets overlap for a moment in many an upgrade.
_PATIENCE_WITH_BLOCKERS = 3.0
# Once a workload has failed, the others are seen through for as long as any of them moves.
_PATIENCE_AFTER_FAILURE = 300.0
# An operator gets a moment to act before its own pod, or its webhook, is moved.
_PATIENCE_WITH_TIER = 5.0
# A call that has just cordoned the room that we count on will find that out, and back out.
_PATIENCE_WITH_OTHER_CALL = 20.0


class Impasse:
    def __init__(self, ctx: Context, journal: Journal) -> None:
        self._ctx = ctx
        self._journal = journal
        self._since = math.inf

    @property
    def looms(self) -> bool:
        return self._since < math.inf

    def awaits_later_tier(self, sim: Simulation) -> bool:
        """Whether no pod whose turn it is can go until one of a later tier has."""
        has_waited = self._ctx.clock.time() - sim.baseline.since >= _PATIENCE_WITH_TIER
        causes = self._causes()
        return has_waited and bool(causes) and all(cause.stalls for cause in causes)

    def reasons(self, sim: Simulation, recovery: Recovery, quiet_for: float) -> list[Finding]:
        """Return why the drain must give up now, if it must."""
        ctx, causes = self._ctx, self._causes()
        blockers = dict.fromkeys(cause.blocker for cause in causes if cause.blocker)
        failures = recovery.failures(sim, ctx.clock.time())
        is_held = all(c.blocker or c.on_others for c in causes) and not recovery.is_under_way()
        is_reached = is_held or (failures and quiet_for >= _PATIENCE_AFTER_FAILURE)
        if not ((blockers or failures) and is_reached):
            self._since = math.inf
            return []
        self._since = min(self._since, ctx.elapsed)
        if ctx.waits and ctx.elapsed - self._since < _PATIENCE_WITH_BLOCKERS:
            return []
        if sim.others.began_within(_PATIENCE_WITH_OTHER_CALL, ctx.clock.time()):
            return []
        failing = (recovery.shortages[owner] for owner in sorted(recovery.failing))
        return [*(not_recovered(sim, each, blocking=True) for each in failing), *blockers]

    def _causes(self) -> list[WaitReason]:
        evictions, turn = self._journal.evictions.values(), self._journal.tier
        return [each.cause or QUEUED for each in evictions if each.tier <= turn]
