"""`wait_until_gone` and `wait_until_ready`."""

from nodepools._model.errors import BlockedError
from nodepools._model.results import Plan
from nodepools._operations.absence import until_cluster_gone, until_gone
from nodepools._operations.describe import pool_exists
from nodepools._operations.handles import PoolHandle
from nodepools._operations.lookalikes import confirmed_absence
from nodepools._operations.nodes import checked_nodes
from nodepools._operations.readiness import until_ready
from nodepools._operations.session import Session
from nodepools._operations.target import Target
from nodepools._operations.work import Work


class AwaitPoolGone(Work):
    def __init__(self, session: Session, pool: PoolHandle) -> None:
        super().__init__(session)
        self._target = Target(session, pool)

    async def plan(self) -> Plan:
        target = self._target
        if not self.session.ctx.writes:  # The call itself learns this as it waits.
            try:
                await pool_exists(self.session, target.pool)
            except BlockedError as error:
                return Plan(findings=error.findings)
        return Plan((f"{target.id}: wait until it is gone",))

    async def carry_out(self) -> None:
        await until_gone(self._target)
        self.session.ctx.notice(await confirmed_absence(self._target))


class AwaitPoolReady(Work):
    def __init__(self, session: Session, pool: PoolHandle, *, kubernetes: bool) -> None:
        super().__init__(session)
        self._target = Target(session, pool)
        self._kubernetes = kubernetes

    async def plan(self) -> Plan:
        await self._target.refresh()
        if self._kubernetes and self._target.active:
            await checked_nodes(self.session, [self._target])
        return Plan((f"{self._target.id}: wait for Ready nodes",))

    async def carry_out(self) -> None:
        await until_ready(self._target, kubernetes=self._kubernetes)


class AwaitClusterGone(Work):
    async def plan(self) -> Plan:
        pass
        return Plan((f"{self.session.id}: wait until it is gone",))

    async def carry_out(self) -> None:
        await until_cluster_gone(self.session)
        if absence := self.session.absence:
            self.session.ctx.notice(absence)
