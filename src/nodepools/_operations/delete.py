"""`delete`: it succeeds whenever, and only when, the cloud says that the pool is gone."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from nodepools._kube import Node, Purpose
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
from nodepools._operations.absence import failed_delete, until_gone
from nodepools._operations.job import Job
from nodepools._operations.options import Options
from nodepools._operations.record import record_to_keep
from nodepools._runtime import RetryableError, Task
from nodepools.provider import Change, Intent, Machine, Poll, PoolState
from nodepools.provider.marks import is_legible


class Delete(Job):
    purpose = Purpose.DELETE
    can_skip_kubernetes = True
    _accepted = False
    _others: Sequence[PoolState] = ()

    @classmethod
    def accepts_absence(cls, options: Options) -> bool:
        return options.missing_ok

    def survey(self) -> None:
        target = self.target
        if target.deleting:
            self.last_steps = ["wait for the delete that is under way"]
            return
        self.removal = Intent.DELETE
        if self._freezes():
            self.first_steps = self.freezing_steps(record_to_keep(target.state, self.rules))
        if self.rules.empty_before_delete and target.machines:
            self.last_steps.append(f"remove {counted(len(target.machines), 'machine')}")
        self.last_steps.append("delete it, and wait until it is gone")
        if target.state.state is State.FAILED:
            self.findings += target.problems()

    async def inquire(self, others: Sequence[PoolState]) -> None:
        self._others = others
        await super().inquire(others)

    def departing(self, nodes: Collection[Node]) -> Sequence[Machine]:
        return () if self.target.deleting else self.target.active

    async def prepare(self) -> None:
        if self.removal and self._freezes():
            try:
                await self._unless_going(self.freeze(self._record_to_keep))
            except OperationFailedError as error:
                # A pool too broken to take an update must still be possible to delete.
                message = f"{self.target.id} may grow while it is drained: {error.message}"
                self.session.ctx.notice(Finding(FindingCode.MAY_REGROW, message, (self.target.id,)))

    async def finish(self) -> None:
        target = self.target
        if not (target.absence or target.deleting):
            await self._unless_going(self._delete())
        self.session.ctx.undo = ""
        if not target.absence:
            # Its nodes stay cordoned. The cloud is draining them now, if anyone is.
            self.evacuation.withdraw(target)
            await until_gone(target, joined=True)
        if self.session.absence:
            self.session.ctx.notice(self.session.absence)

    async def _delete(self) -> None:
        if self.rules.has_side_effects and self.options.drain:
            await self._refuse_new_side_effects()
        if self.rules.empty_before_delete:
            if self._leaves_machines_billed():
                self.session.ctx.undo = ""
            await self.empty()
        await self.remove(self._offer, even_if_busy=True)

    async def _refuse_new_side_effects(self) -> None:
        """Two calls that delete a pool each must not both count on the other's to stay."""
        target, session = self.target, self.session
        await self.evacuation.clear(self.share)

        def cordons_on(pool: PoolState) -> set[Purpose | None]:
            return {n.cordoned_for for n in self.evacuation.nodes_labelled(pool.identity_labels)}

        # The plan has judged the pools of this same call.
        others = [pool for pool in self._others if pool.key not in self.evacuation.pool_keys]
        if all(None in cordons_on(pool) for pool in others):
            return
        keys = {pool.key for pool in others}
        staying = [
            pool
            for pool in await session.look(session.list_pools)
            if pool.key in keys and pool.state is not State.DELETING
            if Purpose.DELETE not in cordons_on(pool)
        ]
        if len(staying) < len(keys):
            found = await target.side_effects(staying, kubernetes=True)
            refuse_blockers(f"delete {target.id}", self.options.consent.applied(found))

    def _record_to_keep(self, state: PoolState) -> ParkedRecord:
        record = record_to_keep(state, self.rules)
        # There the detail would tell `restore` that it has consent to buy them again.
        return replace(record, detail="") if self._leaves_machines_billed() else record

    def _leaves_machines_billed(self) -> bool:
        billed = any(each.code == FindingCode.STILL_BILLED for each in self.findings)
        return billed and self.rules.empty_before_delete

    def _offer(self, state: PoolState) -> Change:
        target = self.target
        binding = target.pool._binding
        if self._accepted and binding.delete_failed:
            raise failed_delete(target)
        change = self.session.ask_aside(target.pool._delete, state)

        def send() -> Poll | None:
            ctx = self.session.ctx
            undo, ctx.undo = ctx.undo, ""  # Without an answer, it may have been accepted.
            try:
                poll = change.send()
            except (RetryableError, AccessDeniedError, BlockedError, OperationFailedError):
                ctx.undo = undo
                raise
            binding.note_delete()
            self._accepted = True
            return poll

        return replace(change, send=send)

    async def _unless_going(self, task: Task[None]) -> None:
        """No failure matters if the pool, or its cluster, is gone or going anyway."""
        target = self.target
        try:
            await task
        except NodePoolError:
            if not (target.absence or target.deleting):
                target.claim = ()
                with suppress(NodePoolError):
                    await self.session.look(target.read)
            if not (target.absence or target.deleting):
                raise

    def _freezes(self) -> bool:
        """Whether sizing changes before the delete, so that `restore` may have to undo it."""
        target = self.target
        sizing = target.state.sizing
        if target.state.state is State.FAILED or not is_legible(target.state.marks):
            return False
        if self.rules.empty_before_delete:
            return bool(sizing.size or sizing.autoscaling)
        return bool(sizing.autoscaling and self.options.drain and target.active)
