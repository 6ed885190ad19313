"""Which of a workload's pods may go now, and what each of the others waits for."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from nodepools._drain.consent import EVERY_CODE
from nodepools._drain.plan import blockers, health, surge
from nodepools._drain.plan.budgets import waits_for_operator
from nodepools._drain.plan.scheduling.capacity import Fit
from nodepools._drain.plan.shortage import Condition, excused, live_pods, spare_pods
from nodepools._drain.plan.simulation import Tier, eviction_order
from nodepools._drain.run import cordon
from nodepools._drain.run.queue import (
    AFTER_KARPENTER,
    NODE_TURN,
    SHUTDOWN,
    Action,
    PodEviction,
    Stage,
    WaitReason,
)
from nodepools._drain.run.state import DrainState
from nodepools._kube import Budget, Pod, Ref
from nodepools._kube.quantities import share_of
from nodepools._model.findings import Finding, FindingCode
from nodepools._runtime import Context

HALTED = WaitReason(FindingCode.HALTED, "the workloads that are failing to recover", on_others=True)
CANARY = WaitReason(
    FindingCode.CANARY, "a workload that is down to come back first", on_others=True
)
_REFUSED = WaitReason(
    FindingCode.EVICTION_REFUSED, "the API server to accept its eviction", stalls=True
)

Verdict: TypeAlias = Action | WaitReason


def decide(ctx: Context, state: DrainState) -> Iterator[tuple[PodEviction, Verdict]]:
    """Yield a verdict for each pod of the workloads that may have a new one.

    An action must be in the queue before the next verdict is asked for, which counts on it.
    """
    now, surging = ctx.clock.time(), set()
    under_quota = {quota.namespace for quota in state.snapshot.quotas}
    for owner in list(state.undecided):
        ctx.deadline.check()
        if state.queue.is_full:
            return
        if owner.namespace in surging and owner.namespace in under_quota:
            continue  # It must first see the surge that is about to be made.
        del state.undecided[owner]
        state.waiting_for_turn.pop(owner, None)
        for eviction, verdict in _Pacer(state, owner, now, ctx.elapsed).decide():
            if verdict is Action.SURGE:
                surging.add(owner.namespace)
            yield eviction, verdict


class _Pacer:
    """Decides for one workload at one moment. `now` is the time of day, `elapsed` the call's."""

    def __init__(self, state: DrainState, owner: Ref, now: float, elapsed: float) -> None:
        self._sim, self._queue, self._recovery = state.sim, state.queue, state.recovery
        self._surged = state.surged
        self._owner = owner
        self._now = now
        self._elapsed = elapsed
        self._tier = state.queue.tier
        self._pods = state.snapshot.pods_of(owner)
        queued = state.queue.evictions
        self._evictions = [queued[pod.uid] for pod in self._pods if pod.uid in queued]
        self._going: set[str] = set()
        """Pods that we have asked to leave, and that still look available."""
        self._no_room: tuple[WaitReason, Mapping[str, str]] | None = None
        """Once it has no Ready pod to spare, what those with these labels wait for."""

    def decide(self) -> Iterator[tuple[PodEviction, Verdict]]:
        asked = (each.pod for each in self._evictions if each.stage is not Stage.WAITING)
        self._going = {pod.uid for pod in asked} & self._available
        for eviction in sorted(self._evictions, key=self._order):
            if eviction.stage is Stage.ASKED or self._goes_on_waiting(eviction):
                continue
            eviction.is_judged = True
            yield eviction, self._verdict(eviction)
            if eviction.stage is Stage.ASKED and eviction.pod.ready:  # type: ignore[comparison-overlap]
                self._going.add(eviction.pod.uid)
                self._queue.disturb(eviction, is_last=self._available <= self._going)
            elif eviction.reason == _REFUSED and eviction.keeps_turn and eviction.pod.ready:
                self._going.add(eviction.pod.uid)

    def _goes_on_waiting(self, eviction: PodEviction) -> bool:
        """Replicas wait for the same room, so one verdict serves for all that already do."""
        pod, is_unchanged = eviction.pod, eviction.is_judged and eviction.stage is Stage.WAITING
        return is_unchanged and pod.ready and self._no_room == (eviction.reason, pod.labels)

    def _order(self, eviction: PodEviction) -> tuple[object, ...]:
        """A pod that may stay Pending goes last, or it would keep the budget shut for the rest."""
        pod, sim = eviction.pod, self._sim
        is_short = self._owner in sim.packing.shortfalls and sim.shape(pod) in sim.packing.left_over
        return pod.ready and is_short, eviction_order(pod)

    @cached_property
    def _available(self) -> set[str]:
        snapshot = self._sim.snapshot
        pods = snapshot.replicas_of(self._owner)
        return {pod.uid for pod in pods if health.is_available(snapshot, pod, self._now)}

    @cached_property
    def _spare(self) -> float:
        return spare_pods(self._sim, self._evictions[0].pod, self._now)

    @cached_property
    def _replacement(self) -> WaitReason:
        return WaitReason(FindingCode.REPLACEMENT, f"a Ready replacement in {self._owner.title}")

    def _verdict(self, eviction: PodEviction) -> Verdict:
        pod, sim = eviction.pod, self._sim
        if eviction.stage is Stage.ACCEPTED or not pod.live:
            return SHUTDOWN
        if sim.runs_to_its_end(pod):
            return WaitReason(FindingCode.RUNS_TO_END, f"{pod.owner.title} to finish")
        budgets = sim.snapshot.budgets_of(pod)
        found = list(blockers.to_evicting(sim, pod, budgets))
        if blocker := next((each for each in found if each.blocking), None):
            return WaitReason(blocker.code, f"consent to {blocker.code}", blocker)
        if hold := self._failure or self._not_yet(eviction) or self._surge(pod):
            return hold
        action = self._past_budget(eviction, budgets, {each.code for each in found})
        if isinstance(action, WaitReason):
            return action
        if not pod.ready:
            return self._standby_hold(pod) or action
        budget_decides = bool(budgets) and action is Action.EVICT and not sim.policy.max_unavailable
        return self._ready_hold(pod, budget_decides) or action

    # Whatever the pod

    @cached_property
    def _failure(self) -> WaitReason | None:
        shortage = self._recovery.shortages.get(self._owner)
        if shortage and shortage.condition is Condition.FAILED:
            return WaitReason(
                FindingCode.WORKLOAD_UNHEALTHY, f"{self._owner.title} to recover", on_others=True
            )
        is_failing = self._owner in self._recovery.failing  # Then its own reason says more.
        return HALTED if self._recovery.is_halted and not is_failing else None

    def _not_yet(self, eviction: PodEviction) -> WaitReason | None:
        pod, sim = eviction.pod, self._sim
        if key := sim.timed_protection(pod, self._now):
            return WaitReason(FindingCode.PROTECTED, f"{key} to expire")
        if eviction.tier is Tier.LAST and sim.request.karpenter_has_work():
            return AFTER_KARPENTER
        # An unready pod serves nobody, and may be what a budget elsewhere is waiting for.
        if eviction.tier > self._tier and (pod.ready or eviction.tier is Tier.STORAGE):
            return WaitReason(FindingCode.GOES_LATER, "the pods that may depend on it to go first")
        if eviction.tier is Tier.STORAGE and (volume := cordon.detaching(sim, self._now)):
            return WaitReason(FindingCode.VOLUME_ATTACHED, f"the volume {volume} to be detached")
        if hold := self._no_place_yet:
            return hold
        if eviction.refusal and self._elapsed < eviction.retry_at:
            return _REFUSED
        if (most := sim.policy.max_nodes) and pod.ready:
            busy = self._queue.busy_nodes()
            if pod.node not in busy and len(busy) >= most:
                return NODE_TURN
        return None

    @cached_property
    def _no_place_yet(self) -> WaitReason | None:
        sim = self._sim
        shortfall = sim.packing.shortfalls.get(self._owner)
        if shortfall and shortfall.fit is Fit.STARTING:
            return WaitReason(FindingCode.NODES_STARTING, "new nodes to finish starting")
        for other in sorted(sim.packing.follows.get(self._owner, ())):
            homes = {pod.node for pod in live_pods(sim, other)} - {""}
            if homes and homes <= sim.departing and not sim.unschedulable(other):
                awaited = f"{other.title}, which it must run beside, to move"
                return WaitReason(FindingCode.GOES_LATER, awaited, on_others=True, stalls=True)
        return None

    def _surge(self, pod: Pod) -> Verdict | None:
        sim, owner = self._sim, self._owner
        workload = sim.snapshot.workload(owner)
        if workload is None or not pod.ready:
            return None
        if not surge.surges(sim, pod):
            # Our replica goes first, or the eviction would be answered with two.
            is_spent = workload.is_surged and owner in sim.snapshot.unsurged
            return (
                WaitReason(FindingCode.SURGE, f"{owner.title} to be scaled back")
                if is_spent
                else None
            )
        if workload.is_surged:
            # The other may be on a node that leaves too, if another call added it.
            if self._available - self._going - {pod.uid} or excused(sim, owner, self._now):
                return None
            return WaitReason(FindingCode.REPLACEMENT, f"a second Ready pod in {owner.title}")
        if sim.snapshot.nodes.items[pod.node].uid in self._surged.get(owner, ()):
            blocker = Finding(
                FindingCode.SURGE_UNDONE,
                f"Something took back the replica that was added to {owner.title}.",
                (workload.ref,),
                "Pause its autoscaler or GitOps controller, or drain without surge.",
                blocking=True,
            )
            return WaitReason(blocker.code, f"a second replica of {owner.title}", blocker)
        if surge.shares_a_quota(sim, owner):
            return WaitReason(
                FindingCode.SURGE, "another surge under its quota to end", on_others=True
            )
        return Action.SURGE

    def _past_budget(
        self, eviction: PodEviction, budgets: Sequence[Budget], waived: set[str]
    ) -> Verdict:
        pod, sim, queue = eviction.pod, self._sim, self._queue
        if not waived.isdisjoint((FindingCode.BUDGET_NEVER, FindingCode.BUDGET_OVERLAP)):
            return Action.DELETE
        if len(budgets) != 1:
            return Action.EVICT
        budget = budgets[0]
        # To some operators, a refused eviction is the signal to move the pod themselves.
        signals = waits_for_operator(sim, budget, pod)
        closed = WaitReason(FindingCode.BUDGET_CLOSED, f"the budget {budget.title}", stalls=signals)
        if eviction.draws_on(budget, self._elapsed):
            return closed
        if not budget.guards(pod) or queue.room_in(budget, self._elapsed) > 0:
            return Action.EVICT
        if not budget.allowed and self._may_break(budget, waived):
            return Action.DELETE
        if pod.ready and self._owner in self._recovery.failing:
            return closed
        if queue.may_probe(budget, self._elapsed, at_once=signals):
            return Action.EVICT
        self._no_room = (closed, pod.labels)
        return closed

    def _may_break(self, budget: Budget, waived: set[str]) -> bool:
        sim, snapshot = self._sim, self._sim.snapshot
        if not sim.would_waive(FindingCode.BUDGET_STARVED, self._owner, [budget]):
            return False
        waiting = (pod for pod in snapshot.pods_on("") if budget in snapshot.budgets_of(pod))
        is_starved = (
            FindingCode.BUDGET_STARVED in waived
            or sim.waives(EVERY_CODE, self._owner)
            or any(sim.is_stranded(pod, self._now, if_foreseen=True) for pod in waiting)
        )
        return is_starved and sim.waives(FindingCode.BUDGET_STARVED, self._owner, [budget])

    # What keeps the workload up

    def _standby_hold(self, pod: Pod) -> WaitReason | None:
        """The standbys of one leader serve nobody, and may still be its quorum."""
        snapshot = self._sim.snapshot
        stands_by = pod.has_identity and len(self._available) == 1 and health.is_idle(snapshot, pod)
        if not stands_by or self._spare == math.inf or not self._sim.paces:
            return None
        asked = {each.pod.uid for each in self._evictions if each.stage is not Stage.WAITING}
        unsettled = (each for each in self._pods if not each.live or each.phase == "Pending")
        is_moving = asked - {pod.uid} or self._owner in self._sim.baseline.missing_since
        waits = is_moving or any(not health.is_on_dead_node(snapshot, each) for each in unsettled)
        return self._replacement if waits and not excused(self._sim, pod.owner, self._now) else None

    def _ready_hold(self, pod: Pod, budget_decides: bool) -> WaitReason | None:
        sim, owner = self._sim, self._owner
        going = self._going - {pod.uid}
        if self._spare == math.inf:
            return None
        if (not budget_decides and self._spare <= len(going)) or owner in self._recovery.failing:
            self._no_room = (self._replacement, pod.labels)
            return self._replacement
        if self._first_unready < pod.ordinal:
            return self._replacement
        is_last = self._available - going <= {pod.uid}
        if is_last and owner in sim.vital and (going or owner in self._recovery.shortages):
            return self._replacement
        if not sim.paces:
            return None
        if self._leaves_only_unproven(pod, going):
            return self._replacement
        if not budget_decides and self._siblings_hold(len(going)):
            top = sim.snapshot.top_owner(owner)
            return WaitReason(
                FindingCode.REPLACEMENT, f"a Ready replacement in {top.title}", on_others=True
            )
        return self._outage_hold(pod) if is_last else None

    def _leaves_only_unproven(self, pod: Pod, going: set[str]) -> bool:
        """Whether it would leave behind only replacements that have had no time to crash."""
        others = [p for p in self._pods if p.uid in self._available and p.uid not in going]
        proven = (p for p in others if health.is_proven(self._sim.snapshot, p, self._now))
        return len(others) > 1 and all(each.uid == pod.uid for each in proven)

    @cached_property
    def _first_unready(self) -> float:
        """The ordinal behind which an ordered StatefulSet would not create a pod again."""
        sim, owner = self._sim, self._owner
        workload = sim.snapshot.workload(owner)
        if not (workload and workload.ordered) or sim.would_waive(FindingCode.NOT_RECREATED, owner):
            return math.inf
        unready = (pod.ordinal for pod in self._pods if pod.live and not pod.ready)
        return math.inf if excused(sim, owner, self._now) else min(unready, default=math.inf)

    def _siblings_hold(self, going: int) -> bool:
        """The workloads of one controller may be replicas of each other, so they take turns."""
        sim, shortages = self._sim, self._recovery.shortages
        if not (siblings := sim.snapshot.siblings_of(self._owner)):
            return False

        def down(owner: Ref) -> int:
            if shortage := shortages.get(owner):
                return shortage.wanted - shortage.serving
            unready = (pod for pod in live_pods(sim, owner) if pod.node and not pod.ready)
            return sum(health.is_starting(pod, self._now) for pod in unready)

        others = sum(down(each) + self._queue.disturbs(each) for each in siblings)
        total = sum(map(sim.replicas, (self._owner, *siblings)))
        limit = max(share_of(sim.policy.max_unavailable or 1, total, round_up=False), 1)
        return others > 0 and others + down(self._owner) + going >= limit

    def _outage_hold(self, pod: Pod) -> WaitReason | None:
        """One workload is down at first, and one more for each of its sort that has come back."""
        sim, owner, recovery = self._sim, self._owner, self._recovery
        if sim.may_strand(owner) and owner in sim.baseline.unplaced:
            return None
        if recovery.forbids_outage_in(owner.namespace):
            return HALTED
        down = (recovery.down | self._queue.going_down()) - {owner}
        return CANARY if len(down) > recovery.precedents(sim, pod) else None
