"""Sending evictions side by side, and taking in their answers."""

import inspect
import math
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from nodepools._drain import objections
from nodepools._drain.journal import SHUTDOWN, Cause, Journal, Passage, Stage
from nodepools._drain.outlook import Outlook
from nodepools._drain.pacing import Step
from nodepools._drain.policy import ASYNC_GATE, seconds
from nodepools._kube import PEER, KubeClient
from nodepools._kube.writes import Answer, Outcome, delete, evict
from nodepools._model.errors import InvalidInputError, UnreachableError
from nodepools._model.findings import Finding, FindingCode
from nodepools._runtime import Context, RetryableError
from nodepools.events import PodEvicted

QUEUED = Cause(FindingCode.QUEUED, "other evictions to be answered")

_GATE = Cause(FindingCode.GATE, "the policy's gate")
_GATE_INTERVAL = 1.0
_AT_ONCE = 24


class Evictor:
    def __init__(self, ctx: Context, client: KubeClient, journal: Journal) -> None:
        self._ctx = ctx
        self._client = client
        self._journal = journal
        self._sent: dict[Future[Answer], Passage] = {}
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

    def send(self, outlook: Outlook, passage: Passage, step: Step) -> Cause | None:
        """Ask for a pod to leave, or return why that must wait."""
        ctx, pod, policy = self._ctx, passage.pod, outlook.policy
        if self.is_full:
            return QUEUED
        if ctx.elapsed < passage.gate_at:
            return _GATE
        if policy.gate and not _passes(policy.gate, pod.title):
            passage.gate_at = ctx.elapsed + _GATE_INTERVAL
            return _GATE
        budgets = outlook.snapshot.budgets_of(pod)
        if step is Step.DELETE:
            ctx.notice(_bypassed(passage))
        found = objections.to_evicting(outlook, pod, budgets)
        ctx.notice(*(each for each in found if (each.code, each.objects) not in self.foreseen))
        grace = math.ceil(seconds(policy.grace_period)) if policy.grace_period else None
        request = partial(delete if step is Step.DELETE else evict, self._client, pod, grace)
        self._sent[ctx.spawn(request)] = passage
        drawn = budgets[0] if budgets and step is Step.EVICT else None
        self._journal.ask(passage, drawn, ctx.elapsed)
        return None

    async def collect(self) -> list[Passage]:
        """Note the answers that have come. If the server is in trouble, pause before any more."""
        ctx, answered = self._ctx, []
        setback: RetryableError | UnreachableError | None = None
        # Failures last, so that what did succeed is reported whatever they raise.
        for future in sorted(filter(Future.done, self._sent), key=lambda f: bool(f.exception())):
            answered.append(passage := self._sent.pop(future))
            try:
                answer = future.result()
            except (RetryableError, UnreachableError) as error:
                setback, answer = error, Answer(Outcome.UNKNOWN, str(error))
            self._journal.hear(passage, answer, ctx.elapsed, ctx.runtime.random())
            if answer.outcome in (Outcome.ACCEPTED, Outcome.UNKNOWN):
                self._unconfirmed.add(passage.pod.uid)
            if answer.outcome is Outcome.ACCEPTED:
                self.confirm(passage)
        if setback:
            await self._backoff.after(setback)
        elif answered:
            self._backoff = ctx.backoff(PEER)
        return answered

    def confirm(self, passage: Passage) -> None:
        """Note that a pod is leaving. If that is our doing, say so once."""
        if passage.stage is not Stage.ASKED:
            passage.wait_for(SHUTDOWN, self._ctx.elapsed)
        if passage.pod.uid in self._unconfirmed:
            self._unconfirmed.remove(passage.pod.uid)
            self._ctx.emit(PodEvicted(passage.pod.title, passage.pod.node))


def _passes(gate: Callable[[str], bool], pod: str) -> bool:
    verdict: object = gate(pod)
    if inspect.iscoroutine(verdict):  # Which is truthy, and would let every pod go.
        verdict.close()
        raise InvalidInputError(ASYNC_GATE)
    return bool(verdict)


def _bypassed(passage: Passage) -> Finding:
    owner = passage.pod.owner
    message = f"Pods of {owner.title} were deleted without asking their budget."
    return Finding(FindingCode.BUDGET_BYPASSED, message, (str(owner),))
