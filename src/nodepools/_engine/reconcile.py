"""The one way in which anything is written to a cloud: read, send, follow, read again."""

import itertools
import operator
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._model.errors import NodePoolError, OperationFailedError, UnreachableError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.wording import UNANSWERED, Advice, Option, allow
from nodepools._runtime import Expired, Mismatch, RetryableError, Task, Wait
from nodepools.events import Changed
from nodepools.provider import Change, ClusterState, Poll, PoolState

NextChange: TypeAlias = Callable[[], Task[Change | Wait | None]]
"""Names the next write, or what to wait for first, or None once the goal is reached."""
Send: TypeAlias = Callable[[], Task[Poll | None]]

_SENDS_WITHOUT_EFFECT = 3
_MISMATCHES = 6
"""Their pauses add up to more than a stale read lasts."""
_POLLS_BETWEEN_CHECKS = 24
_FEW_OPERATIONS = 2


@dataclass(eq=False)
class Reconciler:
    """Sends what `next_change` makes of fresh reads, until it makes nothing of them."""

    cluster: ClusterScope
    subject: str
    next_change: NextChange
    get: Callable[[], Task[PoolState | ClusterState]]
    """Reads the subject, and raises if it has vanished."""
    progress: Callable[[], Hashable] = tuple
    """Tells a write that repeats in vain from one that takes another step."""
    precondition: Callable[[], Task[None]] | None = None
    """What must have happened right before each write. No wait for the quota comes between."""
    server: str = ""
    """Who takes the writes, if not the cluster's own cloud."""
    sending: Callable[[Send], Task[Poll | None]] = operator.call
    """Makes each write, for a caller that must do something around it."""
    _offered: Counter[Hashable] = field(default_factory=Counter)
    _mismatches: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.server = self.server or self.cluster.cloud

    async def run(self) -> None:
        try:
            await self._run()
        finally:
            self.cluster.slots.leave(self)

    async def _run(self) -> None:
        cluster, ctx = self.cluster, self.cluster.ctx
        backoff = ctx.backoff(self.server)
        while True:
            if self.precondition:
                await self.precondition()
            try:
                async with nullcontext() if self.precondition else cluster.turns:
                    pause = await self._send_next()
            except Mismatch as refusal:
                await self._fail_if_lasting(refusal)
                if ctx.waits or self._mismatches.total() != 1:  # Else read again, to tell a race.
                    await backoff.after(refusal)
            except (RetryableError, UnreachableError) as error:
                await backoff.after(error)
            else:
                if pause is None:
                    return
                if not isinstance(pause, Wait):
                    backoff = ctx.backoff(self.server)
                await pause

    async def _send_next(self) -> Awaitable[None] | None:
        """Return what must pass before the next read, or None if there is nothing to send."""
        cluster = self.cluster
        if not isinstance(change := await self.next_change(), Change):
            return change
        change = change.guard if cluster.ctx.waits and change.guard else change
        attempt = (change.description, self.progress())
        if wait := self._why_not_yet(change, attempt):
            return wait
        if not cluster.slots.is_free_for(self):
            return cluster.slots.wait(self, f"{cluster.cloud} to finish with other pools")
        cluster.slots.leave(self)
        cluster.slots.taken += 1  # Before any await, or other pools would take the same slot.
        try:
            await refuse_if_failed_before(cluster, self.subject, change)
            poll = await self.sending(partial(self._send, change))
        finally:
            cluster.slots.taken -= 1
        self._offered[attempt] += 1
        return self._follow(change, poll)

    def _why_not_yet(self, change: Change, attempt: Hashable) -> Wait | None:
        cloud, offered = self.server, self._offered
        if offered[attempt] % 2:  # Just sent. Reads lag behind writes, so give them a moment.
            offered[attempt] += 1
            return Wait(offered[attempt] / 2, f"{cloud} to show a change to {self.subject}")
        if offered[attempt] >= 2 * _SENDS_WITHOUT_EFFECT:
            raise OperationFailedError(
                f"{cloud} accepted '{change.description}' for {self.subject} "
                f"{_SENDS_WITHOUT_EFFECT} times, but it has no lasting effect.",
                retryable=True,
            )
        return None

    async def _send(self, change: Change) -> Poll | None:
        ctx, subject = self.cluster.ctx, self.subject
        assert ctx.writes, "A plan must never write."

        def report(description: str) -> None:
            ctx.starting.update([subject] if change.starts_machines else [])
            ctx.emit(Changed(subject, description, source=subject))

        ctx.deadline.check()
        self.cluster.writes += 1
        cost = int(self.server == self.cluster.cloud)
        try:
            poll = await self.cluster.request(change.send, cost=cost, server=self.server)
        except (UnreachableError, Expired, GeneratorExit):
            report(change.description + UNANSWERED)
            raise
        except (RetryableError, NodePoolError):
            if change.has_begun():
                report(f"{change.description} (in part)")
            raise
        report(change.description)
        ctx.notice(*change.findings)
        return poll

    async def _follow(self, change: Change, poll: Poll | None) -> None:
        if poll is None:
            return
        cluster = self.cluster
        polling = cluster.polling()
        cluster.slots.taken += 1
        try:
            for count in itertools.count(1):
                await polling.wait(f"{cluster.cloud} to {change.description} ({self.subject})")
                if await self._is_listed_as_busy():
                    continue
                await cluster.ref.connector.poll_limiter.acquire()
                if await cluster.ctx.fetch(cluster.cloud, cluster.secrets.masking()(poll)):
                    return
                if count % _POLLS_BETWEEN_CHECKS == 0:  # An operation can outlive its subject.
                    await cluster.with_retry(self.get)
        except OperationFailedError:
            await cluster.with_retry(self.get)
            raise
        finally:
            cluster.slots.taken -= 1

    async def _is_listed_as_busy(self) -> bool:
        """With many operations running, one listing shows which are worth asking about."""
        cluster = self.cluster
        if not cluster.polls_by_listing or cluster.slots.taken <= _FEW_OPERATIONS:
            return False
        return (await cluster.with_retry(self.get)).state in (State.UPDATING, State.DELETING)

    async def _fail_if_lasting(self, refusal: Mismatch) -> None:
        """Fail once a write keeps being refused, with the subject at rest and just as it was."""
        subject = await self.cluster.with_retry(self.get)
        if subject.state in (State.CREATING, State.UPDATING, State.DELETING):
            return
        waits = self.cluster.ctx.waits
        self._mismatches[seen := f"{subject!r} {subject.raw}"] += 1
        if self._mismatches[seen] >= (_MISMATCHES if waits else 2):
            message = f"{self.server} refuses a change to {self.subject}: {refusal}"
            raise OperationFailedError(message, retryable=not waits) from refusal.__cause__


async def refuse_if_failed_before(cluster: ClusterScope, subject: str, change: Change) -> None:
    """A call that does not wait learns only afterwards how its last operation ended."""
    if cluster.ctx.waits or cluster.resends_failed:
        return
    if reason := await cluster.request(change.failed_before):
        reason, code = cluster.secrets.mask(reason), FindingCode.OPERATION_FAILED
        finding = Finding(
            code,
            f"Did not {change.description}, since the last such operation failed: {reason}",
            (subject,),
            Advice(
                "Once that is mended, call with ", Option("wait", True), " or ", allow(code), "."
            ),
            blocking=True,
        )
        message = f"{cluster.cloud} failed an operation on {subject}: {reason}"
        raise OperationFailedError(message, findings=[finding])
