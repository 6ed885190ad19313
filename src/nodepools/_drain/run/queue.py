"""What one call remembers: for each pod on its way out, what it waits for and what was tried.

None of it is needed to resume. A new call starts an empty journal, and is as safe.
"""

import inspect
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from nodepools._drain.plan import blockers
from nodepools._drain.plan.simulation import Simulation, Tier
from nodepools._drain.policy import ASYNC_GATE, seconds
from nodepools._drain.run.pacing import Action
from nodepools._kube import PEER, KubeClient
from nodepools._kube.budgets import Budget
from nodepools._kube.pods import Pod, Ref
from nodepools._kube.writes import Answer, Outcome, delete, evict
from nodepools._model.errors import InvalidInputError, UnreachableError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Hold, PodMove
from nodepools._runtime import Context, RetryableError
from nodepools.events import PodEvicted

_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0
_BUDGET_LAG = 5.0
_KNOCK_INTERVAL = 15.0


class WaitReason(NamedTuple):
    code: FindingCode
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
    cause: WaitReason | None = None
    since: float = 0.0
    holds: list[Hold] = field(default_factory=list)
    refusal: str = ""
    pause: float = _SHORTEST_PAUSE
    retry_at: float = -math.inf
    gate_at: float = -math.inf
    claim: tuple[Ref, int] | None = None
    """The budget on which its eviction draws, and the version that did not show that yet."""

    def wait_for(self, cause: WaitReason | None, now: float) -> None:
        if cause != self.cause:
            if self.cause:
                self.holds.append(Hold(self.cause.code, self.cause.awaited, self.since, now))
            self.cause, self.since = cause, now

    def draws_on(self, budget: Budget, now: float) -> bool:
        """Whether the budget, as we see it, may have one less to give on this pod's account."""
        unseen = self.claim == (budget.key, budget.version) and now < self.retry_at
        return unseen or self.stage is Stage.ASKED


class Journal:
    def __init__(self) -> None:
        self.evictions: dict[str, PodEviction] = {}
        self.on_node: dict[str, dict[str, PodEviction]] = defaultdict(dict)
        self.departed = 0
        self.surged: set[tuple[Ref, str]] = set()
        """Each Deployment that has been given a replica, with the UID of the node it was for."""
        self._tiers: Counter[Tier] = Counter()
        self._begun: set[tuple[Tier, str]] = set()
        self._claims: dict[Ref, dict[str, PodEviction]] = defaultdict(dict)
        self._knock_at: dict[Ref, float] = {}
        self._opened = min(Tier)
        self._disturbed: dict[Ref, dict[str, PodEviction]] = defaultdict(dict)
        self._last_pods: set[Ref] = set()

    @property
    def tier(self) -> Tier:
        """The last tier whose turn it is."""
        return max(min(+self._tiers, default=Tier.ORDINARY), self._opened)

    def open_next_tier(self) -> bool:
        """Let it begin although the present one is not gone. Return whether there is one."""
        later = [tier for tier in +self._tiers if tier > self.tier]
        self._opened = min(later, default=self._opened)
        return bool(later)

    def enter(self, pod: Pod, tier: Tier) -> PodEviction:
        self._tiers[tier] += 1
        self.evictions[pod.uid] = self.on_node[pod.node][pod.uid] = PodEviction(pod, tier)
        return self.evictions[pod.uid]

    def forget(self, eviction: PodEviction) -> None:
        self._tiers[eviction.tier] -= 1
        del self.evictions[eviction.pod.uid], self.on_node[eviction.pod.node][eviction.pod.uid]

    def close(self, eviction: PodEviction, now: float) -> PodMove:
        self.forget(eviction)
        self.departed += 1
        eviction.wait_for(None, now)
        pod = eviction.pod
        return PodMove(pod.title, pod.node, tuple(eviction.holds))

    # Requests

    def ask(self, eviction: PodEviction, budget: Budget | None, now: float) -> None:
        """Note that a request is on its way."""
        pod = eviction.pod
        eviction.stage, eviction.claim = Stage.ASKED, budget and (budget.key, budget.version)
        self.begin(eviction)
        if budget:
            self._claims[budget.key][pod.uid] = eviction
            self._knock_at[budget.key] = now + _KNOCK_INTERVAL

    def hear(self, eviction: PodEviction, answer: Answer, now: float, jitter: float) -> None:
        if answer.outcome in (Outcome.ACCEPTED, Outcome.GONE):
            spent = answer.outcome is Outcome.ACCEPTED and eviction.pod.ready
            eviction.stage, eviction.retry_at = Stage.ACCEPTED, now + _BUDGET_LAG * spent
            eviction.wait_for(SHUTDOWN, now)
            return
        eviction.stage = Stage.UNSURE if answer.outcome is Outcome.UNKNOWN else Stage.WAITING
        eviction.retry_at = now + eviction.pause * (0.5 + jitter / 2)
        eviction.pause = min(eviction.pause * 2, _LONGEST_PAUSE)
        if answer.outcome is Outcome.BUDGET and eviction.claim:
            eviction.refusal = ""
        else:
            eviction.refusal, eviction.claim = answer.said or "no reason was given", None

    # What pacing asks

    def room_in(self, budget: Budget, now: float) -> int:
        claims = self._claims[budget.key]
        for uid in [uid for uid, each in claims.items() if not each.draws_on(budget, now)]:
            del claims[uid]
        return budget.allowed - len(claims)

    def may_probe(self, budget: Budget, now: float, *, at_once: bool) -> bool:
        """Whether it is time to try a budget that looks closed, in case we missed its opening."""
        first = now if at_once else now + _KNOCK_INTERVAL
        return now >= self._knock_at.setdefault(budget.key, first)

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
                each.tier is tier and not _is_held(each.cause)
                for each in self.on_node[node].values()
            )
        }


def _is_held(cause: WaitReason | None) -> bool:
    return cause is not None and cause != NODE_TURN and bool(cause.blocker or cause.on_others)


QUEUED = WaitReason(FindingCode.QUEUED, "other evictions to be answered")

_GATE = WaitReason(FindingCode.GATE, "the policy's gate")
_GATE_INTERVAL = 1.0
_AT_ONCE = 24


class Evictor:
    def __init__(self, ctx: Context, client: KubeClient, journal: Journal) -> None:
        self._ctx = ctx
        self._client = client
        self._journal = journal
        self._sent: dict[Future[Answer], PodEviction] = {}
        self._unconfirmed: set[str] = set()
        self._backoff = ctx.backoff(PEER)
        self.foreseen: set[tuple[str, tuple[str, ...]]] = set()
        """The code and the objects of each finding that the plan has already reported."""

    @property
    def is_full(self) -> bool:
        return len(self._sent) >= _AT_ONCE

    @property
    def is_busy(self) -> bool:
        return bool(self._sent)

    def has_answers(self) -> bool:
        return any(future.done() for future in self._sent)

    def has_all_answers(self) -> bool:
        return all(future.done() for future in self._sent)

    def send(self, sim: Simulation, eviction: PodEviction, step: Action) -> WaitReason | None:
        """Ask for a pod to leave, or return why that must wait."""
        ctx, pod, policy = self._ctx, eviction.pod, sim.policy
        if self.is_full:
            return QUEUED
        if ctx.elapsed < eviction.gate_at:
            return _GATE
        if policy.gate and not _passes(policy.gate, pod.title):
            eviction.gate_at = ctx.elapsed + _GATE_INTERVAL
            return _GATE
        budgets = sim.snapshot.budgets_of(pod)
        if step is Action.DELETE:
            ctx.notice(_bypassed(eviction))
        found = blockers.to_evicting(sim, pod, budgets)
        ctx.notice(*(each for each in found if (each.code, each.objects) not in self.foreseen))
        grace = math.ceil(seconds(policy.grace_period)) if policy.grace_period else None
        request = partial(delete if step is Action.DELETE else evict, self._client, pod, grace)
        self._sent[ctx.spawn(request)] = eviction
        drawn = budgets[0] if budgets and step is Action.EVICT else None
        self._journal.ask(eviction, drawn, ctx.elapsed)
        return None

    async def collect(self) -> list[PodEviction]:
        """Note the answers that have come. If the server is in trouble, pause before any more."""
        ctx, answered = self._ctx, []
        setback: RetryableError | UnreachableError | None = None
        # Failures last, so that what did succeed is reported whatever they raise.
        for future in sorted(filter(Future.done, self._sent), key=lambda f: bool(f.exception())):
            answered.append(eviction := self._sent.pop(future))
            try:
                answer = future.result()
            except (RetryableError, UnreachableError) as error:
                setback, answer = error, Answer(Outcome.UNKNOWN, str(error))
            self._journal.hear(eviction, answer, ctx.elapsed, ctx.runtime.random())
            if answer.outcome in (Outcome.ACCEPTED, Outcome.UNKNOWN):
                self._unconfirmed.add(eviction.pod.uid)
            if answer.outcome is Outcome.ACCEPTED:
                self.confirm(eviction)
        if setback:
            await self._backoff.after(setback)
        elif answered:
            self._backoff = ctx.backoff(PEER)
        return answered

    def confirm(self, eviction: PodEviction) -> None:
        """Note that a pod is leaving. If that is our doing, say so once."""
        if eviction.stage is not Stage.ASKED:
            eviction.wait_for(SHUTDOWN, self._ctx.elapsed)
        if eviction.pod.uid in self._unconfirmed:
            self._unconfirmed.remove(eviction.pod.uid)
            self._ctx.emit(PodEvicted(eviction.pod.title, eviction.pod.node))


def _passes(gate: Callable[[str], bool], pod: str) -> bool:
    verdict: object = gate(pod)
    if inspect.iscoroutine(verdict):  # Which is truthy, and would let every pod go.
        verdict.close()
        raise InvalidInputError(ASYNC_GATE)
    return bool(verdict)


def _bypassed(eviction: PodEviction) -> Finding:
    owner = eviction.pod.owner
    message = f"Pods of {owner.title} were deleted without asking their budget."
    return Finding(FindingCode.BUDGET_BYPASSED, message, (str(owner),))
