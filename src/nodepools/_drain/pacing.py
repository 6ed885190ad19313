"""Which of a workload's pods may go now, and what each of the others waits for."""

import math
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cached_property

from nodepools._drain import health, marks, objections, release, surge
from nodepools._drain.budgets import waits_for_operator
from nodepools._drain.consent import EVERY_CODE
from nodepools._drain.journal import NODE_TURN, SHUTDOWN, Cause, Journal, Passage, Stage
from nodepools._drain.outlook import Outlook, Tier
from nodepools._drain.proofs import Prospect
from nodepools._drain.recovery import Recovery
from nodepools._drain.shortage import Condition, excused, live_pods, never_ready, standbys
from nodepools._kube.budgets import Budget
from nodepools._kube.pods import Pod, Ref
from nodepools._kube.quantities import share_of
from nodepools._model.findings import Finding, FindingCode

HALTED = Cause(FindingCode.HALTED, "the workloads that are failing to recover", on_others=True)
CANARY = Cause(FindingCode.CANARY, "a workload that is down to come back first", on_others=True)


class Step(Enum):
    EVICT = auto()
    DELETE = auto()
    SURGE = auto()


def spare_pods(outlook: Outlook, pod: Pod, now: float) -> float:
    """Return how many more pods of this one's workload may be down, were there no budget."""
    owner, snapshot = pod.owner, outlook.snapshot
    if not outlook.comes_back(pod) or outlook.waives(EVERY_CODE, owner):
        return math.inf
    workload = snapshot.workload(owner)
    wanted = workload.replicas if workload else outlook.replicas(owner)
    serving = sum(health.is_available(snapshot, each, now) for each in snapshot.replicas_of(owner))
    without = excused(outlook, owner, now)
    if without > outlook.replicas(owner):
        return math.inf
    if serving < wanted:
        without += len(standbys(outlook, owner, now))
        budgets = snapshot.budgets_of(pod)
        codes = (
            FindingCode.WORKLOAD_DEGRADED,
            FindingCode.NOT_RECREATED,
            *([FindingCode.BUDGET_NEVER] if budgets else []),
        )
        lost = never_ready(outlook, owner, now)
        if lost and any(outlook.waives(code, owner, budgets) for code in codes):
            without += lost
    return objections.allowance(outlook, owner) - max(wanted - without - serving, 0)


class Pacer:
    """Decides for one workload at one moment. `now` is the time of day, `elapsed` the journal's."""

    def __init__(
        self,
        outlook: Outlook,
        journal: Journal,
        recovery: Recovery,
        owner: Ref,
        now: float,
        elapsed: float,
    ) -> None:
        self._outlook = outlook
        self._journal = journal
        self._recovery = recovery
        self._owner = owner
        self._now = now
        self._elapsed = elapsed
        self._tier = journal.tier
        self._pods = outlook.snapshot.pods_of(owner)
        self._passages = [journal.passages[p.uid] for p in self._pods if p.uid in journal.passages]
        self._going: set[str] = set()
        """Pods that we have asked to leave, and that still look available."""

    def decide(self) -> Iterator[tuple[Passage, Step | Cause]]:
        """Yield a verdict for each pod. A step must be in the journal before the next is asked."""
        asked = (each.pod for each in self._passages if each.stage is not Stage.WAITING)
        self._going = {pod.uid for pod in asked} & self._available
        for passage in sorted(self._passages, key=_order):
            if passage.stage is Stage.ASKED:
                continue
            yield passage, self._verdict(passage)
            if passage.stage is Stage.ASKED and passage.pod.ready:  # type: ignore[comparison-overlap]
                self._going.add(passage.pod.uid)
                self._journal.disturb(passage, is_last=self._available <= self._going)

    @cached_property
    def _available(self) -> set[str]:
        snapshot = self._outlook.snapshot
        pods = snapshot.replicas_of(self._owner)
        return {pod.uid for pod in pods if health.is_available(snapshot, pod, self._now)}

    @cached_property
    def _spare(self) -> float:
        return spare_pods(self._outlook, self._passages[0].pod, self._now)

    @cached_property
    def _replacement(self) -> Cause:
        return Cause(FindingCode.REPLACEMENT, f"a Ready replacement in {self._owner.title}")

    def _verdict(self, passage: Passage) -> Step | Cause:
        pod, outlook = passage.pod, self._outlook
        if passage.stage is Stage.ACCEPTED or not pod.live:
            return SHUTDOWN
        if outlook.runs_to_its_end(pod):
            return Cause(FindingCode.RUNS_TO_END, f"{pod.owner.title} to finish")
        budgets = outlook.snapshot.budgets_of(pod)
        found = list(objections.to_evicting(outlook, pod, budgets))
        if blocker := next((each for each in found if each.blocking), None):
            return Cause(blocker.code, f"consent to {blocker.code}", blocker)
        if hold := self._failure or self._not_yet(passage) or self._surge(pod):
            return hold
        step = self._past_budget(passage, budgets, {each.code for each in found})
        if isinstance(step, Cause):
            return step
        if not pod.ready:
            return self._standby_hold(pod) or step
        budget_decides = bool(budgets) and step is Step.EVICT and not outlook.policy.max_unavailable
        return self._ready_hold(pod, budget_decides) or step

    # Whatever the pod

    @cached_property
    def _failure(self) -> Cause | None:
        shortage = self._recovery.shortages.get(self._owner)
        if shortage and shortage.condition is Condition.FAILED:
            return Cause(
                FindingCode.WORKLOAD_UNHEALTHY, f"{self._owner.title} to recover", on_others=True
            )
        is_failing = self._owner in self._recovery.failing  # Then its own cause says more.
        return HALTED if self._recovery.is_halted and not is_failing else None

    def _not_yet(self, passage: Passage) -> Cause | None:
        pod, outlook = passage.pod, self._outlook
        mark = marks.protection(pod)
        if (
            mark
            and self._now < mark[1]
            and not outlook.waives(FindingCode.DO_NOT_DISRUPT, pod.owner)
        ):
            return Cause(FindingCode.PROTECTED, f"{mark[0]} to expire")
        # An unready pod serves nobody, and may be what a budget elsewhere is waiting for.
        if passage.tier > self._tier and (pod.ready or passage.tier is Tier.STORAGE):
            return Cause(FindingCode.GOES_LATER, "the pods that may depend on it to go first")
        if passage.tier is Tier.STORAGE and (volume := release.detaching(outlook, self._now)):
            return Cause(FindingCode.VOLUME_ATTACHED, f"the volume {volume} to be detached")
        if hold := self._no_place_yet:
            return hold
        if passage.refusal and self._elapsed < passage.retry_at:
            return Cause(
                FindingCode.EVICTION_REFUSED, "the API server to accept its eviction", stalls=True
            )
        if (most := outlook.policy.max_nodes) and pod.ready:
            busy = self._journal.busy_nodes()
            if pod.node not in busy and len(busy) >= most:
                return NODE_TURN
        return None

    @cached_property
    def _no_place_yet(self) -> Cause | None:
        outlook = self._outlook
        shortfall = outlook.packing.shortfalls.get(self._owner)
        if shortfall and shortfall.prospect is Prospect.STARTING:
            return Cause(FindingCode.NODES_STARTING, "new nodes to finish starting")
        for other in sorted(outlook.packing.follows.get(self._owner, ())):
            homes = {pod.node for pod in live_pods(outlook, other)} - {""}
            if homes and homes <= outlook.departing and not outlook.homeless(other):
                awaited = f"{other.title}, which it must run beside, to move"
                return Cause(FindingCode.GOES_LATER, awaited, on_others=True, stalls=True)
        return None

    def _surge(self, pod: Pod) -> Step | Cause | None:
        outlook, owner = self._outlook, self._owner
        workload = outlook.snapshot.workload(owner)
        if workload is None or not pod.ready:
            return None
        if not surge.surges(outlook, pod):
            # Our replica goes first, or the eviction would be answered with two.
            is_spent = workload.is_surged and owner in outlook.snapshot.unsurged
            return (
                Cause(FindingCode.SURGE, f"{owner.title} to be scaled back") if is_spent else None
            )
        if workload.is_surged:
            elsewhere = (p for p in self._pods if p.node not in outlook.departing)
            if any(p.uid in self._available for p in elsewhere) or excused(
                outlook, owner, self._now
            ):
                return None
            return Cause(FindingCode.REPLACEMENT, f"a second Ready pod in {owner.title}")
        if (owner, outlook.snapshot.nodes.items[pod.node].uid) in self._journal.surged:
            blocker = Finding(
                FindingCode.SURGE_UNDONE,
                f"Something took back the replica that was added to {owner.title}.",
                (workload.ref,),
                "Pause its autoscaler or GitOps controller, or drain without surge.",
                blocking=True,
            )
            return Cause(blocker.code, f"a second replica of {owner.title}", blocker)
        if surge.shares_a_quota(outlook, owner):
            return Cause(FindingCode.SURGE, "another surge under its quota to end", on_others=True)
        return Step.SURGE

    def _past_budget(
        self, passage: Passage, budgets: Sequence[Budget], waived: set[str]
    ) -> Step | Cause:
        pod, outlook, journal = passage.pod, self._outlook, self._journal
        if not waived.isdisjoint((FindingCode.BUDGET_NEVER, FindingCode.BUDGET_OVERLAP)):
            return Step.DELETE
        if len(budgets) != 1:
            return Step.EVICT
        budget = budgets[0]
        # To some operators, a refused eviction is the signal to move the pod themselves.
        signals = waits_for_operator(outlook, budget, pod)
        closed = Cause(FindingCode.BUDGET_CLOSED, f"the budget {budget.title}", stalls=signals)
        if passage.draws_on(budget, self._elapsed):
            return closed
        if not budget.guards(pod) or journal.room_in(budget, self._elapsed) > 0:
            return Step.EVICT
        if not budget.allowed and self._may_break(budget, waived):
            return Step.DELETE
        if pod.ready and self._owner in self._recovery.failing:
            return closed
        return Step.EVICT if journal.may_knock(budget, self._elapsed, at_once=signals) else closed

    def _may_break(self, budget: Budget, waived: set[str]) -> bool:
        outlook, snapshot = self._outlook, self._outlook.snapshot
        if not outlook.would_waive(FindingCode.BUDGET_STARVED, self._owner, [budget]):
            return False
        waiting = (pod for pod in snapshot.pods_on("") if budget in snapshot.budgets_of(pod))
        is_starved = (
            FindingCode.BUDGET_STARVED in waived
            or outlook.waives(EVERY_CODE, self._owner)
            or any(outlook.is_stranded(pod, self._now, if_foreseen=True) for pod in waiting)
        )
        return is_starved and outlook.waives(FindingCode.BUDGET_STARVED, self._owner, [budget])

    # What keeps the workload up

    def _standby_hold(self, pod: Pod) -> Cause | None:
        """The standbys of one leader serve nobody, and may still be its quorum."""
        snapshot = self._outlook.snapshot
        stands_by = pod.has_identity and len(self._available) == 1 and health.is_idle(snapshot, pod)
        if not stands_by or self._spare == math.inf or not self._outlook.paces:
            return None
        asked = {each.pod.uid for each in self._passages if each.stage is not Stage.WAITING}
        unsettled = (each for each in self._pods if not each.live or each.phase == "Pending")
        is_moving = asked - {pod.uid} or self._owner in self._outlook.baseline.missing_since
        waits = is_moving or any(not health.is_on_dead_node(snapshot, each) for each in unsettled)
        return (
            self._replacement
            if waits and not excused(self._outlook, pod.owner, self._now)
            else None
        )

    def _ready_hold(self, pod: Pod, budget_decides: bool) -> Cause | None:
        outlook, owner = self._outlook, self._owner
        going = self._going - {pod.uid}
        if self._spare == math.inf:
            return None
        if (not budget_decides and self._spare <= len(going)) or owner in self._recovery.failing:
            return self._replacement
        if self._first_unready < pod.ordinal:
            return self._replacement
        is_last = self._available - going <= {pod.uid}
        if is_last and owner in outlook.vital and (going or owner in self._recovery.shortages):
            return self._replacement
        if not outlook.paces:
            return None
        if self._leaves_only_unproven(pod, going):
            return self._replacement
        if not budget_decides and self._siblings_hold(len(going)):
            top = outlook.snapshot.top_owner(owner)
            return Cause(
                FindingCode.REPLACEMENT, f"a Ready replacement in {top.title}", on_others=True
            )
        return self._outage_hold(pod) if is_last else None

    def _leaves_only_unproven(self, pod: Pod, going: set[str]) -> bool:
        """Whether it would leave behind only replacements that have had no time to crash."""
        others = [p for p in self._pods if p.uid in self._available and p.uid not in going]
        proven = (p for p in others if health.is_proven(self._outlook.snapshot, p, self._now))
        return len(others) > 1 and all(each.uid == pod.uid for each in proven)

    @cached_property
    def _first_unready(self) -> float:
        """The ordinal behind which an ordered StatefulSet would not create a pod again."""
        outlook, owner = self._outlook, self._owner
        workload = outlook.snapshot.workload(owner)
        if not (workload and workload.ordered) or outlook.would_waive(
            FindingCode.NOT_RECREATED, owner
        ):
            return math.inf
        unready = (pod.ordinal for pod in self._pods if pod.live and not pod.ready)
        return math.inf if excused(outlook, owner, self._now) else min(unready, default=math.inf)

    def _siblings_hold(self, going: int) -> bool:
        """The workloads of one controller may be replicas of each other, so they take turns."""
        outlook, shortages = self._outlook, self._recovery.shortages
        if not (siblings := outlook.snapshot.siblings_of(self._owner)):
            return False

        def down(owner: Ref) -> int:
            if shortage := shortages.get(owner):
                return shortage.wanted - shortage.serving
            unready = (pod for pod in live_pods(outlook, owner) if pod.node and not pod.ready)
            return sum(health.is_starting(pod, self._now) for pod in unready)

        others = sum(down(each) + self._journal.disturbs(each) for each in siblings)
        total = sum(map(outlook.replicas, (self._owner, *siblings)))
        limit = max(share_of(outlook.policy.max_unavailable or 1, total, round_up=False), 1)
        return others > 0 and others + down(self._owner) + going >= limit

    def _outage_hold(self, pod: Pod) -> Cause | None:
        """One workload is down at first, and one more for each of its sort that has come back."""
        outlook, owner, recovery = self._outlook, self._owner, self._recovery
        if outlook.may_strand(owner) and owner in outlook.baseline.unplaced:
            return None
        if recovery.forbids_outage_in(owner.namespace):
            return HALTED
        down = (recovery.down | self._journal.going_down()) - {owner}
        return CANARY if len(down) > recovery.precedents(outlook, pod) else None


def _order(passage: Passage) -> tuple[object, ...]:
    """Unready pods first, then a StatefulSet from its last member, the rest node by node."""
    pod = passage.pod
    return pod.ready, -pod.ordinal, pod.node, pod.name
