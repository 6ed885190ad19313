"""The order in which pools of several kinds go, and come back.

A controller in the cluster ends the machines of some kinds. So it must run, and resolve names,
until those are gone, and the pools that it ran on are the first to wake.
"""

from collections.abc import Sequence

from nodepools._engine import parked_workloads
from nodepools._engine.pool_scope import PoolScope
from nodepools._model.errors import BlockedError
from nodepools._model.findings import FindingCode
from nodepools._model.values import listed
from nodepools._runtime import Lock, Polling

_LONGEST_WAIT_TO_WAKE = 600.0
"""A pool that gets no machines must not keep the others asleep."""


class Order:
    def __init__(self) -> None:
        self._pools: list[PoolScope] = []
        self._ended: set[PoolScope] = set()
        self._failed: set[PoolScope] = set()
        self._essential: set[str] | None = None
        self._reading = Lock()

    def enlist(self, pool: PoolScope) -> None:
        self._pools.append(pool)

    def end(self, pool: PoolScope, *, failed: bool) -> None:
        (self._failed if failed else self._ended).add(pool)

    # Going

    @property
    def has_hosts(self) -> bool:
        """Whether some of the pools need no controller, and so could hold it."""
        return not all(pool.capabilities.in_cluster for pool in self._pools)

    def controller_has_work(self) -> bool:
        return bool(self._dependents())

    def refuse_if_stuck(self, host: PoolScope) -> None:
        if stuck := [pool.ref.name for pool in self._dependents() if pool in self._failed]:
            message = (
                f"{host.id} stays, as it may be needed to end the machines of {listed(stuck)}."
            )
            fix = "Mend what stopped those, and repeat the call."
            finding = host.finding(FindingCode.GOES_LATER, message, fix, blocking=True)
            raise BlockedError(message, findings=[finding])

    def _dependents(self) -> list[PoolScope]:
        return [p for p in self._pools if p.capabilities.in_cluster and self._may_have_machines(p)]

    def _may_have_machines(self, pool: PoolScope) -> bool:
        if pool in self._ended:
            return False
        sizing, is_at_work = pool.state.sizing, pool.has_paused and pool not in self._failed
        return bool(pool.machines or sizing.size or sizing.on_demand) or is_at_work

    # Waking

    async def until_turn_to_wake(self, pool: PoolScope, *, kubernetes: bool) -> None:
        if len({each.ref.kind for each in self._pools}) < 2:
            return
        first = await self._held_essentials() if kubernetes else set()

        def rank(each: PoolScope) -> tuple[bool, bool]:
            return each.capabilities.in_cluster, each.state.key not in first

        def earlier() -> Sequence[PoolScope]:
            over = self._ended | self._failed
            return [each for each in self._pools if rank(each) < rank(pool) and each not in over]

        polling = Polling(pool.ctx.clock)
        while (awaited := earlier()) and polling.elapsed < _LONGEST_WAIT_TO_WAKE:
            names = listed(each.ref.name for each in awaited)
            await polling.wait(f"{names} to wake first", until=lambda: not earlier())

    async def _held_essentials(self) -> set[str]:
        async with self._reading:
            if self._essential is None:
                cluster, states = self._pools[0].cluster, [each.state for each in self._pools]
                self._essential = await parked_workloads.held_essentials(cluster, states)
            return self._essential
