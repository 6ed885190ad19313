"""The order of a teardown: what can be put back goes first, and what cannot goes last."""

from collections.abc import Callable, Sequence
from functools import partial

from nodepools._model.errors import NodePoolError, refuse_blockers
from nodepools._model.findings import FindingCode
from nodepools._model.info import State
from nodepools._model.results import Plan
from nodepools._operations.absence import unless_cluster_gone, until_cluster_gone
from nodepools._operations.converge import Convergence
from nodepools._operations.handles import PoolHandle
from nodepools._operations.options import Options
from nodepools._operations.session import Session
from nodepools._operations.teardown.inside import Inside
from nodepools._operations.teardown.pools import Pools
from nodepools._operations.teardown.retreat import has_sent_delete, is_going, retreat, sparing_time
from nodepools._operations.work import Work
from nodepools.provider import Change

_LOSSES = (FindingCode.DISKS_DELETED, FindingCode.LOCAL_DATA)


class Teardown(Work):
    def __init__(
        self, session: Session, options: Options, confirmed: Sequence[PoolHandle] | None = None
    ) -> None:
        super().__init__(session)
        self._options = options
        self._inside = Inside(session, options)
        self._pools = Pools(session, options, confirmed)
        self._undoes = False
        """Whether a failure means that the cluster stays, and not only that this call is unfit."""

    # Planning

    async def plan(self) -> Plan:
        session = self.session
        try:
            await session.look(session.read)
        except NodePoolError:
            if not (session.absence and self._options.missing_ok):
                raise
        plan = await unless_cluster_gone(session, self._plan())
        if plan and plan.blocked:  # A delete that began meanwhile would explain it.
            await unless_cluster_gone(session, session.look(session.read))
        if session.absence:
            return Plan(findings=(session.absence,))
        if plan is None or session.state.state is State.DELETING:
            return Plan((f"{session.id}: wait for the delete that is under way",))
        return plan

    async def _plan(self) -> Plan:
        cloud = await self._plan_cloud()
        self._undoes = cloud.blocked
        inside = await self._inside.plan()
        self._undoes |= any(each.blocking and each.code in _LOSSES for each in inside.findings)
        return Plan((*inside.steps, *cloud.steps), (*cloud.findings, *inside.findings))

    async def _plan_cloud(self) -> Plan:
        session = self.session
        objections = await session.look(
            lambda: session.ask_aside(session.cluster._objections, session.state)
        )
        pools = await self._pools.plan()
        steps = (*pools.steps, f"{session.id}: delete it, and wait until it is gone")
        return Plan(steps, (*self._options.consent.applied(objections), *pools.findings))

    # Acting

    async def perform(self, what: str) -> None:
        try:
            await super().perform(what)
        except NodePoolError as error:
            if self._undoes and not self._inside.undo.is_empty:
                await retreat(self.session, self._inside.undo, error)
            raise

    async def carry_out(self) -> None:
        self._undoes = True
        await unless_cluster_gone(self.session, self._delete())
        if not self.session.absence:
            await until_cluster_gone(self.session, joined=True)

    async def _delete(self) -> None:
        session, inside = self.session, self._inside
        if inside.has_work:
            await self.refuse_if_failed_before()
        await inside.remove_balancers()
        if inside.has_work:  # That took minutes, and from here on there is no way back.
            refuse_blockers(f"delete {session.id}", (await self._plan_cloud()).findings)
            await inside.refuse_new_losses()
        await inside.remove_the_rest()
        in_cloud = self._delete_in_cloud()
        await (in_cloud if inside.undo.is_empty else sparing_time(session, in_cloud))

    async def _delete_in_cloud(self) -> None:
        await self._pools.delete_if_first()
        session = self.session
        await Convergence(
            session, session.id, self._offer, session.read, clearance=self._clear
        ).reach()

    async def _clear(self) -> None:
        if not has_sent_delete(self.session):
            await self._inside.remove_returned_balancers()
        await self.session.turn()

    def _offer(self) -> Change | None:
        session = self.session
        if session.read().state is State.DELETING:
            return None
        self._pools.refuse_newcomers()
        return session.ask_aside(session.cluster._delete, session.state)

    async def refuse_if_failed_before(self) -> None:
        """Else calls that do not wait would take the balancers and put them back, in turn."""
        session = self.session

        def check(subject: str, offer: Callable[[], Change | None]) -> None:
            if change := offer():
                Convergence(session, subject, offer, session.read).refuse_if_failed_before(change)

        if not (session.ctx.waits or session.resends_failed):
            for subject, offer in (self._pools.first_writes() or {session.id: self._offer}).items():
                await session.look(partial(check, subject, offer))

    # Reporting

    def explain(self, error: NodePoolError) -> None:
        self._pools.explain(error)
        if (findings := self._inside.undo.findings()) and not is_going(self.session):
            error.findings += tuple(findings)
