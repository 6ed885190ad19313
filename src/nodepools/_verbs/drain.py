"""`drain`: the pods move, and the machines stay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nodepools._drain import DrainRequest
from nodepools._engine import changes
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.operation import RESTORE
from nodepools._engine.pause import pause_autoscaling, pause_steps
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_report import PoolPlan
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.pool_set import Every, PoolOperation
from nodepools._engine.preflight import preflight, side_effects
from nodepools._engine.record import can_grow
from nodepools._kube import Purpose
from nodepools._model.errors import AccessDeniedError, NodePoolError, NotFoundError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.wording import Advice, Verb
from nodepools.provider import Intent, PoolState


@dataclass(frozen=True, kw_only=True)
class Drain(PoolOperation):
    missing_ok: bool = False
    may_remove: bool = False
    """For `replace`, if the machines are to go afterwards."""

    leaves_paused = True

    @property
    def undo(self) -> str:
        return RESTORE if self.stop_growth else Advice(Verb("uncordon"))

    def accepts(self, absence: Finding) -> bool:
        """A tool that deletes by name next may see a cluster that we do not, or hit a namesake."""
        return self.missing_ok and absence.code == FindingCode.POOL_ABSENT

    async def run(self, cluster: ClusterScope) -> None:
        try:
            await super().run(cluster)
        except NotFoundError as error:
            # A script that takes "not found" for leave to delete would do so undrained.
            is_certain = cluster.capabilities.ids_name_account or cluster.ref.identity.uid
            if is_certain or not (cluster.absence and self.stop_growth):
                raise
            raise AccessDeniedError(
                f"{error.message} It says the same of another account's cluster, so check that "
                "these are the credentials of the tool that owns the pool. If the cluster really "
                "is gone, refresh that tool's state."
            ) from error

    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        if self.missing_ok and pool.deleting:
            return
        try:
            if plan.intent and self.stop_growth:
                await pause_autoscaling(pool, store=True)
            elif plan.intent:
                await pool.reconcile(lambda: changes.stop_growth(pool))
            await drain.start()
            await drain.until_empty()
        except NodePoolError:
            if self.purpose is Purpose.REPLACE and await pool.is_going():
                return  # The replace goes on without it, once the pods that moved are Ready.
            is_going = self.missing_ok and await pool.is_going()
            if not is_going or (pool.absence and not self.accepts(pool.absence)):
                raise
            pool.ctx.notice(pool.absence or _being_deleted(pool))

    def drain_request(self) -> DrainRequest:
        return replace(super().drain_request(), may_remove=self.may_remove)

    async def before_early_removal(self, pool: PoolScope) -> None:
        if not pool.record:
            await pause_autoscaling(pool, store=True)

    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        if self.missing_ok and pool.deleting:
            return PoolPlan(findings=[_being_deleted(pool)])
        if not self.stop_growth:
            return await self._plan_mere_drain(pool, others)
        sizing, intent, steps, found = pool.state.sizing, None, [], []
        autoscales = sizing.autoscaling if sizing.size else can_grow(sizing, pool.capabilities)
        if autoscales or pool.state.held or (sizing.size and pool.capabilities.pauses):
            intent, steps = Intent.UPDATE, pause_steps(pool, store=True)
            found = await preflight(pool, intent, others)
        # Infrastructure tools drain in this way, and then delete the pool themselves.
        if self.purpose is Purpose.DRAIN and not pool.deleting:
            found += await side_effects(pool, [each for each in others if not self._names(each)])
        return PoolPlan(intent, steps, findings=self.consent.applied(found))

    async def _plan_mere_drain(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        """Its empty machines must stay, and its pods must not land on new ones, to move again."""
        takes_pods = pool.active or pool.state.sizing.on_demand
        if not (pool.capabilities.removes_empty_nodes and takes_pods) or pool.deleting:
            return PoolPlan()
        found = self.consent.applied(await preflight(pool, Intent.UPDATE, others))
        return PoolPlan(Intent.UPDATE, pause_steps(pool, store=False), findings=found)

    def _names(self, pool: PoolState) -> bool:
        if isinstance(self.pools, Mapping):
            return any(ref.key in (pool.key, pool.spec.name) for ref in self.pools.values())
        return isinstance(self.pools, Every)


def _being_deleted(pool: PoolScope) -> Finding:
    return pool.finding(FindingCode.BEING_DELETED, f"{pool.id} is being deleted already.")
