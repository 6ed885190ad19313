"""The step that `remove_nodes` and `replace_nodes` share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from nodepools._drain import DrainRequest
from nodepools._engine import changes
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_report import PoolPlan
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.pool_set import PoolOperation
from nodepools._engine.preflight import preflight
from nodepools._engine.removal import reconcile_drained, until_shut_down
from nodepools._engine.removal_log import NamedMachine
from nodepools._kube import Node, Purpose
from nodepools._model.info import Phase
from nodepools._model.values import listed
from nodepools.provider import Change, Intent, Machine, PoolState

Choice: TypeAlias = Callable[[PoolScope, Collection[Node]], Sequence[Machine]]


@dataclass(frozen=True, kw_only=True)
class RemoveMachines(PoolOperation):
    """Drain some machines of a pool that a `RemovalJob` holds, and remove them."""

    named: Sequence[NamedMachine]
    choose: Choice
    has_successors: bool = False
    cloned: Mapping[str, str] = field(default_factory=dict)
    purpose: Purpose = Purpose.SCALE
    reports: bool = False

    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        async def next_change() -> Change | None:
            return await changes.remove_machines(pool, drain.machines) if drain.machines else None

        pool.owned_phases, pool.record = (Phase.REMOVING,), pool.standing_record
        await drain.start()
        await reconcile_drained(drain, next_change)
        await until_shut_down(pool)

    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        pool.refuse_if_deleting()
        steps = [f"remove {listed(each.title for each in self.named)}"] if self.named else []
        found = self.consent.applied(await preflight(pool, Intent.SHRINK, others))
        return PoolPlan(Intent.SHRINK, after_drain=steps, findings=found)

    def drain_request(self) -> DrainRequest:
        request = super().drain_request()
        return replace(request, has_successors=self.has_successors, cloned=self.cloned)

    def departing(self, drain: PoolDrain, nodes: Collection[Node]) -> Sequence[Machine]:
        return self.choose(drain.pool, nodes)
