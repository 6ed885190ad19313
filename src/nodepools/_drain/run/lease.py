"""Calls that move the same workload off different nodes take turns to count its pods and evict.

A budget is spent atomically by the API server, and our own allowance is not. So a call writes a
lease on one of its nodes and then lists the nodes: of two that do so, at least one sees the other.
"""

import uuid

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

# The other call takes no turns until it has seen our cordon.
_NOTICE = 3.0
_FIRST_DURATION = 30.0
_ATTEMPTS = 4


def is_shared(sim: Simulation, owner: Ref) -> bool:
    """Whether another call has yet to evict pods that draw on this workload's allowance."""
    theirs = sim.others.evictees
    return bool(theirs) and any(o in theirs for o in (owner, *sim.snapshot.siblings_of(owner)))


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

    async def acquire(self) -> bool:
        """Return whether it is our turn. If so, the pods have been read since it began."""
        now = self._ctx.clock.time()
        ours = [(node, node.cordon) for node in self._state.sim.departing_nodes() if node.cordon]
        if not ours or self._rivals() or any(abs(now - c.at) < _NOTICE for _, c in ours):
            return False
        home, turn = ours[0][0].name, Turn(self._holder, now + self._duration)
        await self._write(ours[0][0], turn)
        if await self._prevails(home):
            await self._informer.refresh([self._snapshot.pods])
            if turn.until - self._ctx.clock.time() > self._duration / 3:
                return True
            self._duration *= 2  # The lists of a large cluster take long.
        await self.release()
        return False

    async def release(self) -> None:
        while held := self._held():
            await self._write(held[0], None)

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

    async def _write(self, node: Node, turn: Turn | None) -> None:
        if node.cordon:
            # Only the record: someone may just have lifted the cordon.
            body = {"metadata": cordon_patch(node.cordon._replace(turn=turn))["metadata"]}
            patch = Patch(node, body, None)
            await patches.apply(self._ctx, self._client, [patch], self._state.take_in)
