"""What other calls are emptying, which this one must share room and pace with."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from nodepools._drain.baseline import owner_in
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import Node, Pod, Purpose, Ref
from nodepools._model.values import listed

# An empty node may stay cordoned for months, while its workloads are scaled.
_RECORD_HOLDS = 3600.0


class OtherDrains:
    """What other calls are emptying, by their cordons. Nothing tells whether they still run."""

    def __init__(
        self, snapshot: Snapshot, staying: Sequence[Node], now: float, goes: Callable[[Pod], bool]
    ) -> None:
        self.cordons = {n.name: cordon for n in staying if (cordon := n.standing_cordon)}
        self.leaving = [
            p for name in sorted(self.cordons) for p in snapshot.pods_on(name) if goes(p)
        ]
        self.evictees: dict[Ref, list[Pod]] = defaultdict(list)
        for pod in self.leaving:
            if pod.live:
                self.evictees[pod.owner].append(pod)
        self.ready_before: dict[Ref, int] = {}
        """How Ready their workloads were. A later look may find a replica missing."""
        self.expect_room: set[Ref] = set()
        """The workloads that they are moving in the belief that there is room."""
        self.promised: set[Ref] = set()
        """Those of them that they may not leave Pending."""
        self._under_way: list[str] = []
        busy = {pod.node for pod in self.leaving}
        for name, cordon in sorted(self.cordons.items()):
            if name not in busy and now - cordon.at > _RECORD_HOLDS:
                continue
            self._under_way.append(name)
            for key, count in cordon.ready_before.items():
                owner = owner_in(key)
                self.ready_before[owner] = max(count, self.ready_before.get(owner, 0))
                if key not in cordon.unplaced:
                    self.expect_room.add(owner)
                    if cordon.purpose is not Purpose.PARK:
                        self.promised.add(owner)

    @property
    def remark(self) -> str:
        """A sentence to follow one about a lack of room, if they may be its cause."""
        names = listed(self._under_way)
        return f" Another call has cordoned {names} to empty them." if names else ""

    def began_within(self, seconds: float, now: float) -> bool:
        return any(abs(now - cordon.at) < seconds for cordon in self.cordons.values())
