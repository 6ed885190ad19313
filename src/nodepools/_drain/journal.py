"""What one call remembers: for each pod on its way out, what it waits for and what was tried.

None of it is needed to resume. A new call starts an empty journal, and is as safe.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from nodepools._drain.outlook import Tier
from nodepools._kube.budgets import Budget
from nodepools._kube.pods import Pod, Ref
from nodepools._kube.writes import Answer, Outcome
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Hold, PodMove

_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0
_BUDGET_LAG = 5.0
_KNOCK_INTERVAL = 15.0


class Cause(NamedTuple):
    code: FindingCode
    awaited: str
    """Completes "waiting for ..."."""
    blocker: Finding | None = None
    """Set if only a person can end the wait."""
    on_others: bool = False
    """Whether it ends only with a change in how the moved workloads fare."""
    stalls: bool = False
    """Whether it may be waiting for a pod of a later tier."""


SHUTDOWN = Cause(FindingCode.SHUTDOWN, "its own shutdown")
NODE_TURN = Cause(FindingCode.NODE_TURN, "its node's turn", on_others=True, stalls=True)


class Stage(Enum):
    WAITING = auto()
    ASKED = auto()
    UNSURE = auto()
    """The request failed, but may have taken effect."""
    ACCEPTED = auto()


@dataclass
class Passage:
    """One pod's way off its node. Times are seconds since the call began."""

    pod: Pod
    tier: Tier
    stage: Stage = Stage.WAITING
    cause: Cause | None = None
    since: float = 0.0
    holds: list[Hold] = field(default_factory=list)
    refusal: str = ""
    pause: float = _SHORTEST_PAUSE
    retry_at: float = -math.inf
    gate_at: float = -math.inf
    claim: tuple[Ref, int] | None = None
    """The budget on which its eviction draws, and the version that did not show that yet."""

    def wait_for(self, cause: Cause | None, now: float) -> None:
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
        self.passages: dict[str, Passage] = {}
        self.on_node: dict[str, dict[str, Passage]] = defaultdict(dict)
        self.departed = 0
        self.surged: set[tuple[Ref, str]] = set()
        """Each Deployment that has been given a replica, with the UID of the node it was for."""
        self._tiers: Counter[Tier] = Counter()
        self._begun: set[tuple[Tier, str]] = set()
        self._claims: dict[Ref, dict[str, Passage]] = defaultdict(dict)
        self._knock_at: dict[Ref, float] = {}
        self._opened = min(Tier)
        self._disturbed: dict[Ref, dict[str, Passage]] = defaultdict(dict)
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

    def enter(self, pod: Pod, tier: Tier) -> Passage:
        self._tiers[tier] += 1
        self.passages[pod.uid] = self.on_node[pod.node][pod.uid] = Passage(pod, tier)
        return self.passages[pod.uid]

    def forget(self, passage: Passage) -> None:
        self._tiers[passage.tier] -= 1
        del self.passages[passage.pod.uid], self.on_node[passage.pod.node][passage.pod.uid]

    def close(self, passage: Passage, now: float) -> PodMove:
        self.forget(passage)
        self.departed += 1
        passage.wait_for(None, now)
        pod = passage.pod
        return PodMove(pod.title, pod.node, tuple(passage.holds))

    # Requests

    def ask(self, passage: Passage, budget: Budget | None, now: float) -> None:
        """Note that a request is on its way."""
        pod = passage.pod
        passage.stage, passage.claim = Stage.ASKED, budget and (budget.key, budget.version)
        self.begin(passage)
        if budget:
            self._claims[budget.key][pod.uid] = passage
            self._knock_at[budget.key] = now + _KNOCK_INTERVAL

    def hear(self, passage: Passage, answer: Answer, now: float, jitter: float) -> None:
        if answer.outcome in (Outcome.ACCEPTED, Outcome.GONE):
            spent = answer.outcome is Outcome.ACCEPTED and passage.pod.ready
            passage.stage, passage.retry_at = Stage.ACCEPTED, now + _BUDGET_LAG * spent
            passage.wait_for(SHUTDOWN, now)
            return
        passage.stage = Stage.UNSURE if answer.outcome is Outcome.UNKNOWN else Stage.WAITING
        passage.retry_at = now + passage.pause * (0.5 + jitter / 2)
        passage.pause = min(passage.pause * 2, _LONGEST_PAUSE)
        if answer.outcome is Outcome.BUDGET and passage.claim:
            passage.refusal = ""
        else:
            passage.refusal, passage.claim = answer.said or "no reason was given", None

    # What pacing asks

    def room_in(self, budget: Budget, now: float) -> int:
        claims = self._claims[budget.key]
        for uid in [uid for uid, each in claims.items() if not each.draws_on(budget, now)]:
            del claims[uid]
        return budget.allowed - len(claims)

    def may_knock(self, budget: Budget, now: float, *, at_once: bool) -> bool:
        """Whether it is time to try a budget that looks closed, in case we missed its opening."""
        first = now if at_once else now + _KNOCK_INTERVAL
        return now >= self._knock_at.setdefault(budget.key, first)

    def disturb(self, passage: Passage, *, is_last: bool) -> None:
        """Note that a Ready pod was asked to leave, which the snapshot does not show yet."""
        self._disturbed[passage.pod.owner][passage.pod.uid] = passage
        if is_last:
            self._last_pods.add(passage.pod.owner)

    def disturbs(self, owner: Ref) -> int:
        """Return how many of its pods were asked to leave, and still look Ready."""
        return sum(
            each.stage is not Stage.WAITING and each.pod.live and uid in self.passages
            for uid, each in self._disturbed[owner].items()
        )

    def going_down(self) -> set[Ref]:
        """Return the workloads for which that is true of their last pod."""
        self._last_pods = set(filter(self.disturbs, self._last_pods))
        return self._last_pods

    def begin(self, passage: Passage) -> None:
        self._begun.add((passage.tier, passage.pod.node))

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


def _is_held(cause: Cause | None) -> bool:
    return cause is not None and cause != NODE_TURN and bool(cause.blocker or cause.on_others)
