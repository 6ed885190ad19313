"""The pods on their way out: what each waits for, and the evictions that are under way.

None of it is needed to resume. A new call starts with an empty queue, and is as safe.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from nodepools._drain.plan import blockers, interruptions
from nodepools._drain.plan.simulation import Simulation, Tier
from nodepools._drain.policy import passes_gate, seconds
from nodepools._drain.run.patches import unanswered
from nodepools._kube import API_SERVER, Budget, KubeClient, Pod, Ref
from nodepools._kube.listing import is_in_doubt, retryable_among, until_done
from nodepools._kube.writes import Answer, Outcome, delete, evict, evict_if_unchanged
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Hold, PodMove
from nodepools._runtime import Context
from nodepools.events import PodEvicted, PodGone

_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0
_BUDGET_LAG = 5.0
_PROBE_INTERVAL = 15.0
_GATE_INTERVAL = 1.0
_AT_ONCE = 24


class WaitReason(NamedTuple):
    code: str
    awaited: str
    """Completes "waiting for ..."."""
    blocker: Finding | None = None
    """Set if only a person can end the wait."""
    on_others: bool = False
    """Whether it ends only with a change in how the moved workloads fare."""
    stalls: bool = False
    """Whether it may be waiting for a pod of a later tier."""


SHUTDOWN = WaitReason(FindingCode.SHUTDOWN, "its own shutdown")
NODE_TURN = WaitReason(FindingCode.NODE_TURN, "its node's turn", on_others=True, stalls=True)
QUEUED = WaitReason(FindingCode.QUEUED, "other evictions to be answered")
AFTER_KARPENTER = WaitReason(
    FindingCode.GOES_LATER, "Karpenter to end its machines", on_others=True
)
_GATE = WaitReason(FindingCode.GATE, "the policy's gate")


class Action(Enum):
    EVICT = auto()
    DELETE = auto()
    SURGE = auto()


class Stage(Enum):
    WAITING = auto()
    ASKED = auto()
    UNSURE = auto()
    """The request failed, but may have taken effect."""
    ACCEPTED = auto()


@dataclass
class PodEviction:
    """One pod's way off its node. Times are seconds since the call began."""

    pod: Pod
    tier: Tier
    stage: Stage = Stage.WAITING
    reason: WaitReason | None = None
    since: float = 0.0
    holds: list[Hold] = field(default_factory=list)
    refusal: str = ""
    pause: float = _SHORTEST_PAUSE
    retry_at: float = -math.inf
    gate_at: float = -math.inf
    keeps_turn: bool = False
    """After a refusal, for its first few tries: a twin that is not refused evicts this very pod."""
    reservation: tuple[Ref, int] | None = None
    """The budget on which its eviction draws, and the version that did not show that yet."""
    may_be_ours: bool = False
    """Whether a request of ours may have told it to leave."""
    is_reported: bool = False
    is_judged: bool = False
    """Whether it has had a verdict of its own since it changed, and since the last resync."""

    def wait_for(self, reason: WaitReason | None, now: float) -> None:
        if reason != self.reason:
            if self.reason:
                self.holds.append(Hold(self.reason.code, self.reason.awaited, self.since, now))
            self.reason, self.since = reason, now

    def draws_on(self, budget: Budget, now: float) -> bool:
        """Whether the budget, as we see it, may have one less to give on this pod's account."""
        unseen = self.reservation == (budget.key, budget.version) and now < self.retry_at
        return unseen or self.stage is Stage.ASKED


class EvictionQueue:
    def __init__(self, ctx: Context, client: KubeClient) -> None:
        self.evictions: dict[str, PodEviction] = {}
        self.on_node: dict[str, dict[str, PodEviction]] = defaultdict(dict)
        self.departed = 0
        self.foreseen: set[tuple[str, tuple[str, ...]]] = set()
        """The code and the objects of each finding that the plan has already reported."""
        self._ctx = ctx
        self._client = client
        self._backoff = ctx.backoff(API_SERVER)
        self._sent: dict[Future[Answer], PodEviction] = {}
        self._tiers: Counter[Tier] = Counter()
        self._begun: set[tuple[Tier, str]] = set()
        self._reservations: dict[Ref, dict[str, PodEviction]] = defaultdict(dict)
        self._probe_at: dict[Ref, float] = {}
        self._opened = min(Tier)
        self._disturbed: dict[Ref, dict[str, PodEviction]] = defaultdict(dict)
        self._last_pods: set[Ref] = set()
        self._long_refused: set[Ref] = set()
        """Their pods keep no turn, or a webhook that picks the next would be asked too slowly."""

    @property
    def tier(self) -> Tier:
        """The last tier whose turn it is."""
        return max(min(+self._tiers, default=Tier.ORDINARY), self._opened)

    def open_next_tier(self) -> bool:
        """Let it begin although the present one is not gone. Return whether there is one."""
        later = [tier for tier in +self._tiers if self.tier < tier < Tier.LAST]
        self._opened = min(later, default=self._opened)
        return bool(later)

    def enter(self, pod: Pod, tier: Tier) -> PodEviction:
        self._tiers[tier] += 1
        self.evictions[pod.uid] = self.on_node[pod.node][pod.uid] = PodEviction(pod, tier)
        return self.evictions[pod.uid]

    def forget(self, eviction: PodEviction) -> None:
        pod = eviction.pod
        self._tiers[eviction.tier] -= 1
        del self.evictions[pod.uid], self.on_node[pod.node][pod.uid]
        if not self.on_node[pod.node]:
            self._begun -= {(tier, pod.node) for tier in Tier}

    def close(self, eviction: PodEviction) -> None:
        self.forget(eviction)
        self.departed += 1
        eviction.wait_for(None, self._ctx.elapsed)
        pod = eviction.pod
        self._ctx.emit(PodGone(PodMove(pod.title, pod.node, tuple(eviction.holds))))

    def notice(self, findings: Iterable[Finding]) -> None:
        """Report those that the plan has not."""
        self._ctx.notice(*(f for f in findings if (f.code, f.objects) not in self.foreseen))

    # Requests

    @property
    def is_full(self) -> bool:
        return len(self._sent) >= _AT_ONCE

    @property
    def is_busy(self) -> bool:
        return bool(self._sent)

    def has_answers(self) -> bool:
        return any(map(Future.done, self._sent))

    async def until_answered(self) -> None:
        await until_done(self._sent)

    def send(self, sim: Simulation, eviction: PodEviction, action: Action) -> WaitReason | None:
        """Ask for a pod to leave, or return why that must wait."""
        ctx, pod, policy = self._ctx, eviction.pod, sim.policy
        if self.is_full:
            return QUEUED
        if ctx.elapsed < eviction.gate_at:
            return _GATE
        if not passes_gate(policy.gate, pod.title):
            eviction.gate_at = ctx.elapsed + _GATE_INTERVAL
            return _GATE
        budgets = sim.snapshot.budgets_of(pod)
        if action is Action.DELETE:
            message = f"Pods of {pod.owner.title} were deleted without asking their budget."
            ctx.notice(Finding(FindingCode.BUDGET_BYPASSED, message, (str(pod.owner),)))
        self.notice(blockers.to_evicting(sim, pod, budgets))
        self.notice([*interruptions.of_service(sim, pod), *interruptions.of_work(pod)])
        grace = math.ceil(seconds(policy.grace_period)) if policy.grace_period else None
        # An unready pod keeps no pace, and with no budget nothing else would see it turn Ready.
        skips_pace = not (pod.ready or budgets) and sim.comes_back(pod)
        ask = delete if action is Action.DELETE else evict_if_unchanged if skips_pace else evict
        self._sent[ctx.spawn(partial(ask, self._client, pod, grace))] = eviction
        eviction.stage, eviction.reservation = Stage.ASKED, None
        self.begin(eviction)
        for budget in budgets[:1] if action is Action.EVICT else ():
            eviction.reservation = (budget.key, budget.version)
            self._reservations[budget.key][pod.uid] = eviction
            self._probe_at[budget.key] = ctx.elapsed + _PROBE_INTERVAL
        return None

    async def collect(self, answered: Callable[[Pod], object]) -> None:
        """Note the answers that have come. If the server is in trouble, pause before any more."""
        done = [future for future in self._sent if future.done()]
        for future in done:
            eviction, failure = self._sent.pop(future), future.exception()
            if failure is None:
                self._hear(eviction, future.result())
            else:
                is_open = is_in_doubt(future) or eviction.may_be_ours
                outcome = Outcome.UNKNOWN if is_open else Outcome.REFUSED
                self._hear(eviction, Answer(outcome, str(failure)))
            answered(eviction.pod)
        if retryable := retryable_among(done):
            await self._backoff.after(retryable)
        elif done:
            self._backoff = self._ctx.backoff(API_SERVER)

    def confirm(self, eviction: PodEviction) -> None:
        """Note that a pod is leaving. If that is our doing, say so once."""
        if eviction.stage is not Stage.ASKED:
            eviction.wait_for(SHUTDOWN, self._ctx.elapsed)
        if eviction.may_be_ours and not eviction.is_reported:
            eviction.is_reported = True
            self._ctx.emit(PodEvicted(eviction.pod.title, eviction.pod.node))

    def report_outstanding(self) -> None:
        """Tell of the requests that did or may have done something, where the drain stops."""
        doubtful = [each for each in self.evictions.values() if each.stage is Stage.UNSURE]
        for future, eviction in self._sent.items():
            if is_in_doubt(future):
                doubtful.append(eviction)
            elif future.exception():
                continue
            elif future.result().outcome is Outcome.UNKNOWN:
                doubtful.append(eviction)
            elif future.result().outcome is Outcome.ACCEPTED:
                eviction.may_be_ours = True
                self.confirm(eviction)
        for eviction in (each for each in doubtful if not each.is_reported):
            self._ctx.emit(unanswered(eviction.pod.ref, "evict it"))

    def _hear(self, eviction: PodEviction, answer: Answer) -> None:
        now = self._ctx.elapsed
        eviction.may_be_ours |= answer.outcome in (Outcome.ACCEPTED, Outcome.UNKNOWN)
        if answer.outcome in (Outcome.ACCEPTED, Outcome.GONE):
            spent = answer.outcome is Outcome.ACCEPTED and eviction.pod.ready
            eviction.stage, eviction.retry_at = Stage.ACCEPTED, now + _BUDGET_LAG * spent
            self.confirm(eviction)
            return
        eviction.stage = Stage.UNSURE if answer.outcome is Outcome.UNKNOWN else Stage.WAITING
        eviction.retry_at = now + eviction.pause * (0.5 + self._ctx.runtime.random() / 2)
        eviction.pause = min(eviction.pause * 2, _LONGEST_PAUSE)
        if eviction.pause == _LONGEST_PAUSE:
            self._long_refused.add(eviction.pod.owner)
        # A step would never get past the first tries.
        eviction.keeps_turn = self._ctx.waits and eviction.pod.owner not in self._long_refused
        if answer.outcome is Outcome.BUDGET and eviction.reservation:
            eviction.refusal = ""
        else:
            eviction.refusal, eviction.reservation = answer.said or "no reason was given", None

    # What pacing asks

    def room_in(self, budget: Budget, now: float) -> int:
        reservations = self._reservations[budget.key]
        for uid in [uid for uid, each in reservations.items() if not each.draws_on(budget, now)]:
            del reservations[uid]
        return budget.allowed - len(reservations)

    def may_probe(self, budget: Budget, now: float, *, at_once: bool) -> bool:
        """Whether it is time to try a budget that looks closed, in case we missed its opening."""
        first = now if at_once else now + _PROBE_INTERVAL
        return now >= self._probe_at.setdefault(budget.key, first)

    def disturb(self, eviction: PodEviction, *, is_last: bool) -> None:
        """Note that a Ready pod was asked to leave, which the snapshot does not show yet."""
        self._disturbed[eviction.pod.owner][eviction.pod.uid] = eviction
        if is_last:
            self._last_pods.add(eviction.pod.owner)

    def disturbs(self, owner: Ref) -> int:
        """Return how many of its pods were asked to leave, and still look Ready."""
        return sum(
            each.stage is not Stage.WAITING and each.pod.live and uid in self.evictions
            for uid, each in self._disturbed[owner].items()
        )

    def going_down(self) -> set[Ref]:
        """Return the workloads for which that is true of their last pod."""
        self._last_pods = set(filter(self.disturbs, self._last_pods))
        return self._last_pods

    def begin(self, eviction: PodEviction) -> None:
        self._begun.add((eviction.tier, eviction.pod.node))

    def busy_nodes(self) -> set[str]:
        """Return the nodes that have begun to lose this tier's pods, and can still lose more."""
        turn = self.tier
        return {
            node
            for tier, node in self._begun
            if tier <= turn
            and any(
                each.tier is tier and not _is_held(each.reason)
                for each in self.on_node[node].values()
            )
        }


def _is_held(reason: WaitReason | None) -> bool:
    return reason is not None and reason != NODE_TURN and bool(reason.blocker or reason.on_others)
