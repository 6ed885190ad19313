"""Calls that move the same workload off different nodes take turns to count its pods and evict.

A budget is spent atomically by the API server, and our own allowance is not. So a call writes a
lease on one of its nodes and then lists the nodes: of two that do so, at least one sees the other.
A call whose nodes include all of another's sees no foreign cordon, so the other marks those nodes.
"""

import math
import uuid
from collections.abc import Iterable
from typing import Any

from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.run import patches
from nodepools._drain.run.patches import Patch
from nodepools._drain.run.queue import WaitReason
from nodepools._drain.run.state import DrainState
from nodepools._kube import Informer, KubeClient, Node, Ref
from nodepools._kube.nodes import Turn, cordon_patch
from nodepools._model.findings import FindingCode
from nodepools._runtime import Context

TURN = WaitReason(
    FindingCode.OTHER_CALL, "its turn beside another call that moves the same workload"
)

# The other call takes no turns until it has seen our cordon, or our mark.
_NOTICE = 3.0
_FIRST_DURATION = 30.0
_ATTEMPTS = 4
_MARK_LASTS = 600.0


def is_shared(sim: Simulation, owner: Ref, now: float) -> bool:
    """Whether another call may be evicting pods that draw on this workload's allowance."""
    if _has_rival(sim, owner):
        return True
    homes = _homes(sim, [owner])
    times = {node.cordon.at for node in homes if node.cordon}
    has_just_joined_a_call = len(times) > 1 and abs(now - max(times)) < _NOTICE
    return has_just_joined_a_call or any(_is_marked(node, now) for node in homes)


def _is_marked(node: Node, at: float) -> bool:
    return node.cordon is not None and at < node.cordon.shared_until


def _has_rival(sim: Simulation, owner: Ref) -> bool:
    return any(each in sim.others.evictees for each in _kin(sim, owner))


def _kin(sim: Simulation, owner: Ref) -> list[Ref]:
    return [owner, *sim.snapshot.siblings_of(owner)]


def _homes(sim: Simulation, owners: Iterable[Ref]) -> list[Node]:
    """Return the nodes off which this call moves these workloads."""
    pods = (
        pod for owner in owners for kin in _kin(sim, owner) for pod in sim.evictees.get(kin, ())
    )
    nodes = sim.snapshot.nodes.items
    return [nodes[name] for name in sorted({pod.node for pod in pods}) if name in nodes]


class Lease:
    def __init__(
        self, ctx: Context, client: KubeClient, state: DrainState, informer: Informer
    ) -> None:
        self._ctx = ctx
        self._client = client
        self._state = state
        self._snapshot = state.snapshot
        self._informer = informer
        self._holder = uuid.uuid4().hex[:12]
        self._duration = _FIRST_DURATION
        self._marked_at = -math.inf

    async def acquire(self) -> bool:
        """Return whether it is our turn. If so, the pods have been read since it began."""
        await self._mark_shared_nodes()
        now = self._ctx.clock.time()
        ours = [node for node in self._state.sim.departing_nodes() if node.cordon]
        news = (self._marked_at, *(node.cordon.at for node in ours if node.cordon))
        if not ours or self._rivals() or any(abs(now - at) < _NOTICE for at in news):
            return False
        turn = Turn(self._holder, now + self._duration)
        await self._write(ours[:1], turn=turn)
        if await self._prevails(ours[0].name):
            await self._informer.refresh([self._snapshot.pods])
            if turn.until - self._ctx.clock.time() > self._duration / 3:
                return True
            self._duration *= 2  # The lists of a large cluster take long.
        await self.release()
        return False

    async def release(self) -> None:
        while held := self._held():
            await self._write(held, turn=None)

    async def _mark_shared_nodes(self) -> None:
        sim, now = self._state.sim, self._ctx.clock.time()
        contested = (owner for owner in self._state.waiting_for_turn if _has_rival(sim, owner))
        due = [
            node for node in _homes(sim, contested) if not _is_marked(node, now + _MARK_LASTS / 2)
        ]
        await self._write(due, shared_until=now + _MARK_LASTS)
        if not all(_is_marked(node, now) for node in due):
            self._marked_at = self._ctx.clock.time()

    async def _prevails(self, home: str) -> bool:
        """Of two that see each other, the one on the later node makes way."""
        for _ in range(_ATTEMPTS if self._held() else 0):
            await self._informer.refresh([self._snapshot.nodes])
            if not (rivals := self._rivals()):
                return bool(self._held())
            if min(rivals) <= home:
                break
        return False

    def _leases(self) -> list[tuple[Node, Turn]]:
        nodes = self._snapshot.nodes.items.values()
        return [(node, node.cordon.turn) for node in nodes if node.cordon and node.cordon.turn]

    def _held(self) -> list[Node]:
        return [node for node, turn in self._leases() if turn.holder == self._holder]

    def _rivals(self) -> list[str]:
        now = self._ctx.clock.time()
        return [n.name for n, t in self._leases() if t.holder != self._holder and now < t.until]

    async def _write(self, nodes: Iterable[Node], **fields: Any) -> None:
        """Only the record: someone may just have lifted the cordon."""
        changes = [
            Patch(
                node, {"metadata": cordon_patch(node.cordon._replace(**fields))["metadata"]}, None
            )
            for node in nodes
            if node.cordon
        ]
        await patches.apply(self._ctx, self._client, changes, self._state.take_in)
