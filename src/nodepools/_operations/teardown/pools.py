"""The pools of a cluster that is to go: shown in the plan, and deleted first if they must be."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from nodepools._model.errors import AccessDeniedError, BlockedError, NodePoolError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.results import Plan
from nodepools._model.values import counted
from nodepools._operations.batch import Batch
from nodepools._operations.delete import Delete
from nodepools._operations.handles import PoolHandle
from nodepools._operations.identity import Likeness
from nodepools._operations.options import Options
from nodepools._operations.session import Session
from nodepools.provider import Change, PoolState


class Pools:
    def __init__(
        self, session: Session, options: Options, confirmed: Sequence[PoolHandle] | None
    ) -> None:
        """`confirmed` are the only pools that may go, if someone was shown those and asked."""
        self._session = session
        self._options = options.but(drain=False, record=False, missing_ok=True, with_cluster=True)
        self._confirmed = confirmed
        self._go_first = session.rules.pools_before_cluster
        self._listing: Sequence[PoolState] = ()
        self._batch: Batch | None = None

    async def plan(self) -> Plan:
        session = self._session
        try:
            self._listing = await session.look(session.list_pools)
        except (AccessDeniedError, BlockedError) as error:
            if self._go_first:
                raise
            if isinstance(error, BlockedError):  # They are the cloud's own, as on Autopilot.
                return Plan()
            message = f"The pools that go with {session.id} cannot be listed: {error.message}"
            return Plan(findings=(Finding(FindingCode.MISSING_RIGHT, message, (session.id,)),))
        if self._go_first:
            plan = await self._new_batch().plan()
        else:
            plan = Plan(tuple(sorted(map(self._step, self._listing))))
        unconfirmed = await session.look(self._unconfirmed)
        return Plan(plan.steps, (*unconfirmed, *plan.findings))

    def first_writes(self) -> dict[str, Callable[[], Change | None]]:
        """Return the offers to delete those that must go before the cluster, by pool id."""
        return {
            self._id(state): partial(self._session.ask_aside, self._handle(state)._delete, state)
            for state in self._listing
            if self._go_first and state.state is not State.DELETING
        }

    async def delete_if_first(self) -> None:
        if self._go_first:
            await self._session.look(self._list_afresh)
            if self._listing:
                self._batch = self._new_batch()
                await self._batch.perform(f"delete the pools of {self._session.id}")

    def refuse_newcomers(self) -> None:
        """For use within a look."""
        if self._confirmed is not None:
            self._list_afresh()

    def explain(self, error: NodePoolError) -> None:
        if self._batch:
            self._batch.explain(error)

    def _list_afresh(self) -> None:
        self._listing = self._session.list_pools()
        refuse_blockers(f"delete {self._session.id}", self._unconfirmed())

    def _new_batch(self) -> Batch:
        """By name: a pool that cannot go must block, where one of ALL would be skipped."""
        pools = {state.spec.name: self._handle(state) for state in self._listing}
        return Batch(self._session, pools, Delete, self._options)

    def _handle(self, state: PoolState) -> PoolHandle:
        pool = self._session.cluster.pool(state.key)
        pool._binding.compare(state)
        return pool

    def _id(self, state: PoolState) -> str:
        return str(self._handle(state)._address)

    def _step(self, state: PoolState) -> str:
        name = "" if state.spec.name == state.key else f"{state.spec.name}, "
        machines = counted(state.sizing.size, "machine")
        return f"{self._id(state)}: goes with the cluster ({name}{machines})"

    def _unconfirmed(self) -> list[Finding]:
        if self._confirmed is None:
            return []
        shown = {pool._address.pool: pool for pool in self._confirmed}
        return [
            Finding(
                FindingCode.NOT_CONFIRMED,
                f"The pool {state.spec.name} is not one of those that the plan showed.",
                (self._id(state),),
                "Run the command again, to see the plan as it is now.",
                blocking=True,
            )
            for state in self._listing
            if state.key not in shown or not self._is_same(shown[state.key], state)
        ]

    def _is_same(self, pool: PoolHandle, state: PoolState) -> bool:
        likeness = pool._binding.compare(state)
        if likeness is Likeness.SAME and not (state.uid or state.groups):
            with suppress(AccessDeniedError):
                machines = self._session.ask(pool._machines, state)
                likeness = pool._binding.compare_groups({m.group for m in machines if m.group})
        return likeness is Likeness.SAME
