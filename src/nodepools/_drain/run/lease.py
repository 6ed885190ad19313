"""Calls that move the same workload off different nodes take turns to count its pods and evict.

A budget is spent atomically by the API server, and our own allowance is not. So a call claims the
turn on one of its nodes and then lists the nodes: of two that claim, at least one sees the other.
"""

import uuid

from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._drain.run import patches
from nodepools._drain.run.patches import Patch
from nodepools._drain.run.queue import WaitReason
from nodepools._kube import KubeClient, Node
from nodepools._kube.client import Object
from nodepools._kube.informer import Informer
from nodepools._kube.nodes import Turn, cordon_patch
from nodepools._kube.pods import Ref
from nodepools._model.findings import FindingCode
from nodepools._runtime import Context

TURN = WaitReason(
    FindingCode.OTHER_CALL, "its turn beside another call that moves the same workload"
)

# The other call takes no turns until it has seen our cordon.
_NOTICE = 3.0
_FIRST_LEASE = 30.0
_LOOKS = 4


def is_shared(sim: Simulation, owner: Ref) -> bool:
    """Whether another call has yet to evict pods that draw on this workload's allowance."""
    theirs = sim.others.evictees
    return bool(theirs) and any(o in theirs for o in (owner, *sim.snapshot.siblings_of(owner)))


class Turns:
    def __init__(
        self, ctx: Context, client: KubeClient, snapshot: Snapshot, informer: Informer
    ) -> None:
        self._ctx = ctx
        self._client = client
        self._snapshot = snapshot
        self._informer = informer
        self._holder = uuid.uuid4().hex[:12]
        self._lease = _FIRST_LEASE

    async def take(self, sim: Simulation) -> bool:
        """Return whether it is our turn. If so, the pods have been read since it began."""
        now = self._ctx.clock.time()
        ours = [(node, node.cordon) for node in sim.departing_nodes() if node.cordon]
        if not ours or self._claimants() or any(abs(now - c.at) < _NOTICE for _, c in ours):
            return False
        home, turn = ours[0][0].name, Turn(self._holder, now + self._lease)
        await self._write(ours[0][0], turn)
        if await self._prevails(home):
            await self._informer.refresh([self._snapshot.pods])
            if turn.until - self._ctx.clock.time() > self._lease / 3:
                return True
            self._lease *= 2  # The lists of a large cluster take long.
        await self.give_back()
        return False

    async def give_back(self) -> None:
        while held := self._held():
            await self._write(held[0], None)

    async def _prevails(self, home: str) -> bool:
        """Of two that see each other, the one on the later node makes way."""
        for _ in range(_LOOKS if self._held() else 0):
            await self._informer.refresh([self._snapshot.nodes])
            if not (claimants := self._claimants()):
                return bool(self._held())
            if min(claimants) <= home:
                break
        return False

    def _claims(self) -> list[tuple[Node, Turn]]:
        nodes = self._snapshot.nodes.items.values()
        return [(node, node.cordon.turn) for node in nodes if node.cordon and node.cordon.turn]

    def _held(self) -> list[Node]:
        return [node for node, turn in self._claims() if turn.holder == self._holder]

    def _claimants(self) -> list[str]:
        now = self._ctx.clock.time()
        return [n.name for n, t in self._claims() if t.holder != self._holder and now < t.until]

    async def _write(self, node: Node, turn: Turn | None) -> None:
        nodes = self._snapshot.nodes

        def keep(target: Node, current: Object | None) -> None:
            nodes.offer(nodes.parse(current)) if current else nodes.drop(target)

        if node.cordon:
            # Only the record: someone may just have lifted the cordon.
            patch = {"metadata": cordon_patch(node.cordon._replace(turn=turn))["metadata"]}
            await patches.apply(self._ctx, self._client, [Patch(node, patch, None)], keep)
