"""The one way in which anything is written to a cloud: look, send, follow, look again."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from nodepools._model.errors import OperationFailedError, UnreachableError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._operations.session import Session
from nodepools._runtime import Expired, Mismatch, Polling, RetryableError, Task, Wait
from nodepools.events import Changed
from nodepools.provider import Change, ClusterState, Poll, PoolState

_SENDS_WITHOUT_EFFECT = 3
_MISMATCHES = 6
"""Their pauses add up to more than a stale read lasts."""
_POLLS_BETWEEN_CHECKS = 8
_FEW_OPERATIONS = 2


@dataclass
class Convergence:
    """Sends what `decide` offers until it offers nothing."""

    session: Session
    subject: str
    decide: Callable[[], Change | Wait | None]
    """Reads afresh, and names the next write, or what to wait for first."""
    check: Callable[[], PoolState | ClusterState]
    """Reads the subject, and raises if it has vanished."""
    progress: Callable[[], Hashable] = tuple
    """Tells a write that repeats in vain from one that takes another step."""
    clearance: Callable[[], Task[None]] | None = None
    """What must have happened right before each look."""

    async def reach(self) -> None:
        ctx = self.session.ctx
        backoff = ctx.backoff(self.session.cloud)
        offered: Counter[Hashable] = Counter()
        mismatches: Counter[str] = Counter()
        while True:
            await (self.clearance or self.session.turn)()
            try:
                change = self.decide()
                if change is None:
                    return
                if isinstance(change, Wait):
                    await change
                    continue
                change = change.guard if ctx.waits and change.guard else change
                attempt = (change.description, self.progress())
                if hold := self._hold(change, offered, attempt):
                    await hold
                    continue
                self.refuse_if_failed_before(change)
                poll = self._send(change)
            except Mismatch as refusal:
                await self._unless_lasting(refusal, mismatches)
                if ctx.waits or mismatches.total() != 1:  # Else look once more, to tell a race.
                    await backoff.after(refusal)
                continue
            except (RetryableError, UnreachableError) as setback:
                await backoff.after(setback)
                continue
            offered[attempt] += 1
            backoff = ctx.backoff(self.session.cloud)
            if poll:
                await self._follow(change, poll)

    def _hold(self, change: Change, offered: Counter[Hashable], attempt: Hashable) -> Wait | None:
        cloud = self.session.cloud
        if offered[attempt] % 2:  # Just sent. Reads lag behind writes, so give them a moment.
            offered[attempt] += 1
            return Wait(offered[attempt] / 2, f"{cloud} to show a change to {self.subject}")
        if offered[attempt] >= 2 * _SENDS_WITHOUT_EFFECT:
            raise OperationFailedError(
                f"{cloud} accepted '{change.description}' for {self.subject} "
                f"{_SENDS_WITHOUT_EFFECT} times, but it has no lasting effect.",
                retryable=True,
            )
        if not self._has_room():
            return Wait(math.inf, f"{cloud} to finish with other pools", until=self._has_room)
        return None

    async def _unless_lasting(self, refusal: Mismatch, seen: Counter[str]) -> None:
        """Fail once a write keeps being refused, with the subject at rest and just as it was."""
        subject = await self.session.look(self.check)
        if subject.state in (State.CREATING, State.UPDATING, State.DELETING):
            return
        waits = self.session.ctx.waits
        seen[look := f"{subject!r} {subject.raw}"] += 1
        if seen[look] >= (_MISMATCHES if waits else 2):
            message = f"{self.session.cloud} refuses a change to {self.subject}: {refusal}"
            raise OperationFailedError(message, retryable=not waits) from refusal.__cause__

    def refuse_if_failed_before(self, change: Change) -> None:
        """A call that does not wait learns only afterwards how its last operation ended."""
        session = self.session
        if session.ctx.waits or session.resends_failed:
            return
        if reason := session.request(change.failed_before):
            reason = session.secrets.mask(reason)
            finding = Finding(
                FindingCode.OPERATION_FAILED,
                f"Did not {change.description}, since the last such operation failed: {reason}",
                (self.subject,),
                "Once that is mended, call with wait=True or allow={'operation-failed'}.",
                blocking=True,
            )
            message = f"{session.cloud} failed an operation on {self.subject}: {reason}"
            raise OperationFailedError(message, findings=[finding])

    def _has_room(self) -> bool:
        return self.session.operations < (self.session.rules.operations_at_once or math.inf)

    def _send(self, change: Change) -> Poll | None:
        ctx = self.session.ctx
        assert ctx.writes, "A plan must never write."
        starting = [self.subject] if change.starts_machines else []
        try:
            poll = self.session.request(change.send)
        except (UnreachableError, Expired, GeneratorExit):
            ctx.starting.update(starting)
            ctx.emit(Changed(self.subject, f"{change.description} (sent, but not answered)"))
            raise
        ctx.starting.update(starting)
        ctx.emit(Changed(self.subject, change.description))
        ctx.notice(*change.findings)
        return poll

    async def _follow(self, change: Change, poll: Poll) -> None:
        session = self.session
        polling = Polling(session.ctx.clock)
        session.operations += 1
        try:
            for count in itertools.count(1):
                await polling.wait(f"{session.cloud} to {change.description} ({self.subject})")
                if await self._listed_as_busy():
                    continue
                await session.poll_quota.turn(1)
                session.poll_quota.charge()
                with session.secrets.masking():
                    if await session.ctx.fetch(session.cloud, poll):
                        return
                if count % _POLLS_BETWEEN_CHECKS == 0:  # An operation can outlive its subject.
                    await session.look(self.check)
        except OperationFailedError:
            await session.look(self.check)
            raise
        finally:
            session.operations -= 1

    async def _listed_as_busy(self) -> bool:
        """With many operations running, one listing shows which are worth asking about."""
        session = self.session
        if not session.polls_by_listing or session.operations <= _FEW_OPERATIONS:
            return False
        return (await session.look(self.check)).state in (State.UPDATING, State.DELETING)
