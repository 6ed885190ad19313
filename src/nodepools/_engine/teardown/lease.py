"""No call sends a delete to the cloud while another puts objects back, nor the other way round.

A call reads the record, checks its ground, and takes a lease if the record is still unchanged. So
no rival has acted since the check. Calls with the same aim do not exclude each other.

A lease to delete is removed only if the cloud refused. Otherwise it lapses once reads must show
the delete, and stays as the sign that the cloud has to be asked.
"""

import math
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple, TypeVar

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.teardown import record
from nodepools._kube import API_SERVER, ApiError
from nodepools._kube.client import Object
from nodepools._model.errors import NodePoolError, UnreachableError
from nodepools._model.findings import Finding
from nodepools._runtime import RetryableError, Task, Wait

T = TypeVar("T")

STALE_READS = 10.0
"""For so long after a delete is accepted, a read may show the cluster as it was."""
_DURATION = 90.0
_RESERVE = 50.0
"""What must be left of it when a request starts: for the answer, stale reads and clock skew."""
_RENEWAL = 20.0
_PATIENCE = 5.0
_PREFIX = "nodepools/lease-"


class Aim(StrEnum):
    DELETE = "delete"
    PUT_BACK = "put-back"


class Claim(NamedTuple):
    aim: Aim
    until: float

    def __str__(self) -> str:
        return f"v1.{self.aim}.{math.ceil(self.until)}"


class Lease:
    def __init__(self, cluster: ClusterScope) -> None:
        self._cluster = cluster
        self._ctx = cluster.ctx
        self._backoff = cluster.ctx.backoff(API_SERVER)
        self._key = _new_key()
        self._ours: Claim | None = None
        """What may be stored under our key."""
        self._others: dict[str, Claim] = {}
        self._version: str | None = None
        self._read_at = 0.0
        self.accepted_at = -math.inf
        """When the cloud last accepted a write that `sending` made."""

    def observe(self, found: Object | None) -> list[Finding]:
        """Take in the record. Without one, there is nothing to take turns by."""
        metadata = (found or {}).get("metadata", {})
        self._version, self._read_at = metadata.get("resourceVersion"), self._ctx.clock.time()
        self._others = {}
        for key, text in (metadata.get("annotations") or {}).items():
            if key.startswith(_PREFIX) and key != self._key:
                if not (match := re.fullmatch(rf"v1\.({'|'.join(Aim)})\.(\d{{1,11}})", text)):
                    return [record.unreadable(f"The annotation {key}")]
                self._others[key] = Claim(Aim(match[1]), int(match[2]))
        return []

    def is_taken_to(self, aim: Aim) -> bool:
        """Whether it was, at the last read."""
        return self._last_end(aim) > self._read_at

    @property
    def tells_of_delete(self) -> bool:
        """Whether some call may have sent one."""
        return self._last_end(Aim.DELETE) > self._read_at - record.ABANDONED_AFTER

    @property
    def is_running_out(self) -> bool:
        return self._ours is not None and self._ours.until - self._ctx.clock.time() < _RESERVE

    async def take(self, aim: Aim) -> bool:
        """Return False if the caller must read the record and check again."""
        if self._version is None:
            self._ours = None
            return True
        if any(self.is_taken_to(other) for other in Aim if other is not aim):
            return False
        # A call that puts back has asked the cloud. For the others, the last delete still counts.
        telling = Claim(Aim.DELETE, self._last_end(Aim.DELETE)) if aim is Aim.DELETE else None
        lapsed = [k for k, c in self._others.items() if c.until <= self._read_at and c != telling]
        self._ours = Claim(aim, self._ctx.clock.time() + _DURATION)
        annotations = {**dict.fromkeys(lapsed), self._key: str(self._ours)}
        body = {"metadata": {"resourceVersion": self._version, "annotations": annotations}}
        patch = record.request(self._cluster, "PATCH", record.PATH, body)
        try:
            answer = await self._ctx.request(API_SERVER, patch)
        except (RetryableError, UnreachableError) as error:  # The check would be old after a pause.
            await self._backoff.after(error)
            return False
        self._backoff = self._ctx.backoff(API_SERVER)
        if not isinstance(answer, ApiError):
            return not self.is_running_out
        if answer.status == 409 or answer.says_absent:
            return False
        self._ours = None
        self._ctx.notice(record.refused(answer))
        return True

    async def release(self) -> None:
        """Give up a lease under which nothing is under way."""
        if self._ours and await self._write(None):
            self._ours = None

    async def leave(self, *, answered: bool) -> None:
        """Leave it to lapse, since the cloud has accepted a delete or may yet do so."""
        if self._ours and answered:
            await self._write(Claim(Aim.DELETE, self._ctx.clock.time() + STALE_READS))
        self._key, self._ours = _new_key(), None

    async def sending(self, send: Callable[[], Task[T]]) -> T:
        """Send one delete under a lease."""
        if not await self.take(Aim.DELETE):
            raise RetryableError("the lease on the teardown could not be taken")
        try:
            answer = await send()
        except UnreachableError:
            await self.leave(answered=False)
            raise
        except (NodePoolError, RetryableError):
            await self.release()
            raise
        self.accepted_at = self._ctx.clock.monotonic()
        await self.leave(answered=True)
        return answer

    async def renew_until(self, are_accepted: Callable[[], bool]) -> None:
        """Hold on while other tasks send deletes."""
        while self._ours and not self.is_running_out:
            if are_accepted():
                await self.leave(answered=True)
                return
            await Wait(_RENEWAL, until=are_accepted)
            renewed = Claim(Aim.DELETE, self._ctx.clock.time() + _DURATION)
            if not (are_accepted() or self.is_running_out) and await self._write(renewed):
                self._ours = renewed

    def _last_end(self, aim: Aim) -> float:
        return max((c.until for c in self._others.values() if c.aim is aim), default=-math.inf)

    async def _write(self, claim: Claim | None) -> bool:
        """Try briefly: the API server may be going, and a lease lapses by itself."""
        body = {"metadata": {"annotations": {self._key: claim and str(claim)}}}
        patch, is_written = record.request(self._cluster, "PATCH", record.PATH, body), False

        async def write() -> None:
            nonlocal is_written
            with suppress(NodePoolError):
                is_written = not isinstance(await self._ctx.fetch(API_SERVER, patch), ApiError)

        await self._ctx.within(_PATIENCE, write())
        return is_written


def _new_key() -> str:
    return _PREFIX + uuid.uuid4().hex[:12]
