"""`delete`: it succeeds whenever, and only when, the cloud says that the pool is gone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nodepools._engine import record_copy
from nodepools._engine.absence import failed_delete, until_gone
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.operation import RESTORE
from nodepools._engine.pause import pause_autoscaling, pause_steps
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_report import PoolPlan
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.pool_set import PoolOperation
from nodepools._engine.preflight import preflight, side_effects
from nodepools._engine.record import record_to_keep
from nodepools._engine.removal import reconcile_drained, remove_all_machines
from nodepools._engine.stopped import end_orphaned_surges
from nodepools._kube import Purpose
from nodepools._model.errors import (
    AccessDeniedError,
    BlockedError,
    NodePoolError,
    OperationFailedError,
    refuse_blockers,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import ParkedRecord, State
from nodepools._model.values import counted
from nodepools._runtime import RetryableError
from nodepools.provider import Change, Intent, Poll, PoolState
from nodepools.provider.marks import is_legible


@dataclass(frozen=True, kw_only=True)
class Delete(PoolOperation):
    record: bool = True
    missing_ok: bool = True
    with_cluster: bool = False
    """The pools are deleted only so that their cluster can be."""
    purpose: Purpose = Purpose.DELETE

    can_skip_kubernetes = True
    undo = RESTORE

    def accepts(self, absence: Finding) -> bool:
        return self.missing_ok

    async def run(self, cluster: ClusterScope) -> None:
        await super().run(cluster)
        if self.drain and self.pools and not (self.with_cluster or cluster.is_going):
            await record_copy.prune(cluster)
            await end_orphaned_surges(cluster)

    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        try:
            if plan.intent is Intent.DELETE:  # Else one is under way already.
                await self._stop_growth(pool, plan)
                await drain.start()
                await drain.until_empty()
                await self._refuse_new_side_effects(drain, plan.others)
                await _remove_machines_if_required(drain, plan)
                await _send_delete(drain)
        except NodePoolError:  # A read that shows it going or gone ends any step, the last too.
            if not await pool.is_going():
                raise
        pool.ctx.irreversible.add(pool.id)
        drain.leave()  # The cloud is draining its nodes now, if anyone is.
        await until_gone(pool, accepted=True)
        pool.ctx.notice(*filter(None, [pool.cluster.absence]))

    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        if pool.deleting:
            return PoolPlan(after_drain=["wait for the delete that is under way"])
        before = pause_steps(pool, store=self.record) if self._changes_sizing(pool) else []
        after = ["delete it, and wait until it is gone"]
        if pool.capabilities.empty_before_delete and pool.machines:
            after.insert(0, f"remove {counted(len(pool.machines), 'machine')}")
        found = pool.problems() if pool.state.state is State.FAILED else []
        found += await preflight(pool, Intent.DELETE, others)
        if not self.with_cluster:
            found += await side_effects(pool, others, kubernetes=self.drain)
        return PoolPlan(Intent.DELETE, before, after, self.consent.applied(found), others)

    async def before_early_removal(self, pool: PoolScope) -> None:
        is_whole = pool.state.state is not State.FAILED and is_legible(pool.state.marks)
        if is_whole and not pool.record:
            await pause_autoscaling(pool, store=self.record)

    def _changes_sizing(self, pool: PoolScope) -> bool:
        """Whether sizing changes before the delete, so that `restore` may have to undo it."""
        sizing = pool.state.sizing
        if pool.state.state is State.FAILED or not is_legible(pool.state.marks):
            return False
        if pool.capabilities.empty_before_delete:
            return bool(sizing.size or sizing.autoscales)
        return bool(sizing.autoscaling and self.drain and pool.active)

    async def _stop_growth(self, pool: PoolScope, plan: PoolPlan) -> None:
        def record() -> ParkedRecord:
            record = record_to_keep(pool.state, pool.capabilities)
            # There the detail would tell `restore` that it has consent to buy them again.
            return replace(record, detail="") if _leaves_machines_billed(pool, plan) else record

        try:
            if self._changes_sizing(pool):
                await pause_autoscaling(pool, store=self.record, choose=record)
        except OperationFailedError as error:
            if await pool.is_going():
                raise
            pool.owned_phases = ()  # A pool too broken to take an update must still be deletable.
            message = f"{pool.id} may grow while it is drained: " + error.message
            pool.ctx.notice(pool.finding(FindingCode.MAY_REGROW, message))

    async def _refuse_new_side_effects(self, drain: PoolDrain, others: Sequence[PoolState]) -> None:
        """Two calls that delete a pool each must not both count on the other's to stay."""
        pool, cluster, shared = drain.pool, drain.pool.cluster, drain.shared

        def cordons_on(other: PoolState) -> set[Purpose | None]:
            return {node.cordoned_for for node in shared.nodes_labelled(other.identity_labels)}

        # The plan has judged the pools of this same call.
        others = [other for other in others if other.key not in shared.pool_keys]
        matters = self.drain and pool.capabilities.has_side_effects
        if not matters or all(None in cordons_on(other) for other in others):
            return
        keys = {other.key for other in others}
        staying = [
            other
            for other in await cluster.with_retry(cluster.list_pools)
            if other.key in keys and other.state is not State.DELETING
            if Purpose.DELETE not in cordons_on(other)
        ]
        if len(staying) < len(keys):
            found = await side_effects(pool, staying)
            refuse_blockers(f"delete {pool.id}", self.consent.applied(found))


async def _remove_machines_if_required(drain: PoolDrain, plan: PoolPlan) -> None:
    pool = drain.pool
    if _leaves_machines_billed(pool, plan):
        pool.ctx.undo = ""
    if pool.capabilities.empty_before_delete:
        await remove_all_machines(drain)


def _leaves_machines_billed(pool: PoolScope, plan: PoolPlan) -> bool:
    billed = any(each.code == FindingCode.STILL_BILLED for each in plan.findings)
    return billed and pool.capabilities.empty_before_delete


async def _send_delete(drain: PoolDrain) -> None:
    pool, was_accepted = drain.pool, False

    async def next_change() -> Change:
        if was_accepted and pool.identity.delete_failed:
            raise failed_delete(pool.cluster, pool.id, pool.state)
        change = await pool.call(lambda driver: driver.delete(pool.state))
        return replace(change, send=lambda: send(change))

    def send(change: Change) -> Poll | None:
        nonlocal was_accepted
        was_unsent = pool.id not in pool.ctx.irreversible
        pool.ctx.irreversible.add(pool.id)  # Without an answer, it may have been accepted.
        try:
            poll = change.send()
        except (RetryableError, AccessDeniedError, BlockedError, OperationFailedError):
            if was_unsent:
                pool.ctx.irreversible.remove(pool.id)
            raise
        pool.identity.note_delete()
        was_accepted = True
        return poll

    await reconcile_drained(drain, next_change, even_if_busy=True)
