"""A pool's part in the shared drain: all that a verb sees of it."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from nodepools._drain import Drainer
from nodepools._engine import parked_workloads
from nodepools._engine.early_removal import remove_obstacles
from nodepools._engine.nodes import nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.shared_drain import SharedDrain
from nodepools._engine.stopped import end_surges
from nodepools._kube import Node, Purpose
from nodepools._model.errors import NodePoolError
from nodepools._model.info import State
from nodepools._model.values import counted
from nodepools._runtime import Polling, Task, Wait
from nodepools.provider import Machine

# A machine that joined just as it was removed would take pods with it. But some never join.
_TIME_TO_JOIN = 180.0
_READ_INTERVAL = 10.0


@dataclass(eq=False)
class PoolDrain:
    shared: SharedDrain
    pool: PoolScope
    choose: Callable[["PoolDrain", Collection[Node]], Sequence[Machine]]
    """Picks the departing machines from `pool.active`, given the cluster's nodes."""
    before_early_removal: Callable[[PoolScope], Task[None]]
    machines: Sequence[Machine] = ()
    node_names: frozenset[str] = frozenset()
    """Every node that has been part of it."""
    was_in_service: bool = False
    """Whether one of them took pods when the call began."""
    was_uncordoned: bool = False
    """Whether none of them had our cordon then."""
    cordoned_before: Collection[str] | None = None
    """The nodes that had our cordon when a call to grow the pool began."""
    grows: bool = False
    emptied_at: float | None = None
    _arrivals: int = 0

    @property
    def enabled(self) -> bool:
        """False if the caller has barred Kubernetes."""
        return self.shared.enabled

    def departing(self, nodes: Collection[Node]) -> Sequence[Machine]:
        return self.choose(self, nodes)

    async def start(self) -> None:
        """Return once every pool has stopped growing. Then the nodes of all are cordoned."""
        # A successor's machines may have the same ids, so the pool must vouch for the nodes.
        if self.node_names and not (self.pool.absence or self.pool.is_fresh):
            await self.pool.refresh()
        if self.pool.absence:
            self.leave()
        self.shared.unready.discard(self)
        await self.shared.until_all_are_ready()
        if not self.pool.capabilities.in_cluster:
            await self.shared.until_hosts_may_go(self.pool)

    async def until_turn_to_wake(self) -> None:
        await self.shared.order.until_turn_to_wake(self.pool, kubernetes=self.enabled)

    def leave(self) -> None:
        """Stop draining this pool's nodes. They stay cordoned."""
        self.shared.withdraw(self)

    async def until_empty(self) -> None:
        """Return once fresh reads show the pool's departing machines cordoned and empty.

        What ran on them is Ready elsewhere by then.
        """
        pool, shared = self.pool, self.shared
        polling = Polling(pool.ctx.clock)
        if pool.cluster.writes or not self._is_just_draining():  # Else the plan's read will do.
            await pool.refresh()
        while True:
            if not self.enabled:
                self.machines = self.departing(())
                break
            pool.refuse_if_deleting()
            shared.assign(self, shared.drainer.nodes() if shared.drainer else ())
            shared.pin_nodes(self)
            # Machines that vanished by themselves leave their workloads to be seen through.
            was_emptied = self.emptied_at is not None
            has_workloads = shared.drainer and (self.node_names or shared.is_owing)
            if not self.machines and (was_emptied or not has_workloads):
                if not (was_emptied or pool.active):
                    await self.take_back_surges()
                return
            if shared.failure:
                raise _own_copy(shared.failure)
            if shared.drainer is None:
                shared.is_needed = True
                await polling.wait("the drain to start", until=shared.has_begun)
            elif wait := await self._what_to_wait_for(shared.drainer, polling):
                self.emptied_at = None  # The pool may have grown since.
                await wait
            else:
                break
            if not self._is_just_draining():
                await pool.refresh()
        shared.unpin_nodes(self)  # From here on, nobody reads the pool when a Node comes.
        self.emptied_at = pool.ctx.clock.monotonic()

    async def see_the_others_off(self) -> None:
        """Keep reading an emptied pool for as long as its controller could fill it again."""
        pool, shared = self.pool, self.shared
        if not (pool.capabilities.in_cluster and shared.order.has_hosts):
            return
        polling = Polling(pool.ctx.clock)
        while shared.drainer and shared.drainer.has_earlier_pods and not shared.failure:
            await polling.wait("the other pools to be drained")
            await pool.refresh()

    def has_news(self) -> bool:
        """Whether a node, a pod or a failure has come since the machines were seen empty."""
        if not (self.machines and (drainer := self.shared.drainer)):
            return False
        if self.shared.failure or drainer.arrivals != self._arrivals:
            return True
        return not drainer.is_empty(self._names(drainer))

    async def take_back_surges(self) -> None:
        """End an earlier call's surges whose nodes have stopped or gone, if Kubernetes answers."""
        shared = self.shared
        if self.enabled and self not in shared.unsurged:
            shared.unsurged.add(self)
            if (nodes := await shared.nodes_if_reachable()) is not None:
                await end_surges(self.pool, nodes)

    def _is_just_draining(self) -> bool:
        """While pods leave and no node comes or goes, the cloud has little to tell."""
        drainer = self.shared.drainer
        if not drainer or self.shared.failure or drainer.arrivals != self._arrivals:
            return False
        names = self._names(drainer)
        is_recent = self.pool.age < _READ_INTERVAL
        return is_recent and len(names) == len(self.machines) and not drainer.is_empty(names)

    def _names(self, drainer: Drainer) -> list[str]:
        return [node.name for node in nodes_of(self.machines, drainer.nodes())]

    def _in_the_way(self, drainer: Drainer) -> set[str]:
        """Return the empty nodes that cannot wait for the rest."""
        names = self._names(drainer)
        return set() if drainer.is_empty(names) else drainer.obstacles().intersection(names)

    async def _remove_early(self, drainer: Drainer) -> bool:
        """Return False if a fresh look shows no need to."""
        pool, shared = self.pool, self.shared
        if not await drainer.confirm_obstacles(self._names(drainer)):
            return False
        shared.unpin_nodes(self)
        await shared.owed.remember(pool, drainer.what_ran())
        await self._remember_if_parking(drainer)
        await self.before_early_removal(pool)
        await remove_obstacles(pool, drainer, self.machines)
        return True

    async def _remember_what_ran(self, drainer: Drainer) -> None:
        """Something else has removed the machines, and the cordons' records go with them."""
        if not self.shared.owed.exist:
            await self.shared.owed.remember(self.pool, drainer.what_ran())

    async def _remember_if_parking(self, drainer: Drainer) -> None:
        if self.shared.request.purpose is Purpose.PARK:
            left_behind = drainer.left_behind(self.node_names)
            await parked_workloads.remember(self.pool.cluster, self.pool.state, left_behind)

    async def _what_to_wait_for(self, drainer: Drainer, polling: Polling) -> Wait | None:
        if self._in_the_way(drainer) and await self._remove_early(drainer):
            return Wait(0, until=lambda: True)
        pool, shared, names = self.pool, self.shared, self._names(drainer)
        if drainer.serves_karpenter(names):
            shared.order.refuse_if_stuck(pool)
        self._arrivals = drainer.arrivals
        whose = f" ({pool.state.spec.name})" if len(shared.members) > 1 else ""

        def has_news() -> bool:
            return shared.failure is not None or drainer.arrivals != self._arrivals

        if not drainer.is_empty(names):
            if self.node_names and not self.machines and shared.ends_machines:
                await self._remember_what_ran(drainer)
            known = drainer.obstacles()
            return polling.wait(
                drainer.waiting_for(names) + whose,
                until=lambda: has_news() or drainer.is_empty(names) or drainer.obstacles() != known,
                explain=lambda: drainer.explain(names),
            )
        if (unjoined := len(self.machines) - len(names)) > 0 and self._may_join(polling):
            reason = f"{counted(unjoined, 'machine')} of {pool.id} to join and be cordoned"
            return polling.wait(reason, until=has_news)
        await self._remember_if_parking(drainer)
        if not await drainer.confirm_empty(names) or has_news():
            reason = drainer.waiting_for(names) + whose
            return polling.wait(reason, explain=lambda: drainer.explain(names))
        if not drainer.go_with_pool:
            await shared.owed.forget(pool)
            if self in shared.copies:
                await shared.copies[self].forget()
        return None

    def _may_join(self, polling: Polling) -> bool:
        state = self.pool.state
        healthy = state.state not in (State.FAILED, State.DEGRADED) and state.sizing.size > 0
        return healthy and self.pool.ctx.waits and polling.elapsed < _TIME_TO_JOIN


def _own_copy(error: NodePoolError) -> NodePoolError:
    """Each pool's error goes on to be told what that pool has changed."""
    own = copy.copy(error)
    own.__cause__ = error.__cause__
    return own.with_traceback(error.__traceback__)
