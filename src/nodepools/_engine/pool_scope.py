"""One pool within one call."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from nodepools._engine.cluster_scope import ClusterScope, recreated
from nodepools._engine.identity import Match
from nodepools._engine.reconcile import NextChange, Reconciler
from nodepools._engine.record import standing_record
from nodepools._engine.refs import PoolRef
from nodepools._model.errors import (
    AccessDeniedError,
    BlockedError,
    NodePoolError,
    NotFoundError,
    OperationFailedError,
    RecreatedError,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import ParkedRecord, Phase, State
from nodepools._model.wording import Advice, Option, Verb
from nodepools._runtime import RetryableError, Task, Wait
from nodepools.provider import Change, Machine, MachineState, PoolDriver, PoolState
from nodepools.provider.marks import (
    RECORD,
    read_record,
    refuse_later_formats,
)

T = TypeVar("T")

_REMOVING = (Phase.PARKING, Phase.PARKED, Phase.SHRINKING, Phase.REMOVING)
_SECOND_READS = 2
_JUST_NOW = 0.5
_FRESH_SECONDS = 3.0
"""How old a read may be when a write is sent on it. No pool or node comes up that fast."""


class PoolScope:
    """Reads a pool, makes sure that it is still the same one and still ours, and sends changes."""

    state: PoolState
    """The pool at the last read."""

    def __init__(self, cluster: ClusterScope, ref: PoolRef) -> None:
        self.cluster = cluster
        self.ctx = cluster.ctx
        self.capabilities = cluster.ref.connector.capabilities(ref.kind)
        self.cloud = self.capabilities.title
        self.ref = ref
        self.id = str(ref.id)
        self.identity = ref.identity
        self.machines: Sequence[Machine] = ()
        """Its machines when they were last read, without stopped ones."""
        self.stopped: Sequence[Machine] = ()
        self.record: ParkedRecord | None = None
        """The record that this call goes by."""
        self.lost_marks: Mapping[str, str] = {}
        """The marks that another tool has removed, as the cluster's copy has them."""
        self.had_record: bool | None = None
        """Whether the pool had a record before this call's, if this call has one."""
        self.owned_phases: Collection[Phase | None] = ()
        """The record's phases (None: no record) while the pool is this call's to change."""
        self.yields_to_park = False
        """Whether this call, which holds no record, stops once a park or a shrink has one."""
        self.has_paused = False
        """Whether this call counts on a pause, its own or one that it has found in place."""
        self.keeps_pause = False
        """Whether it is to end as paused as a drain had left it."""
        self._absence: Finding | None = None
        self._server = cluster.server_of(ref.kind)
        self._is_orphaned = False
        self._doubts: Counter[type[NodePoolError]] = Counter()
        self._read_at = -math.inf
        self._settled_at: int | None = None
        """`cluster.writes` when `reconcile` last ended, until the next step has used its read."""

    @property
    def absence(self) -> Finding | None:
        """The firm evidence that the pool is gone, once there is some."""
        return None if self._is_orphaned else self.cluster.absence or self._absence

    @property
    def active(self) -> list[Machine]:
        """The machines that are not already on their way out."""
        return [each for each in self.machines if each.state is not MachineState.LEAVING]

    @property
    def deleting(self) -> bool:
        return State.DELETING in (self.state.state, self.cluster.state.state)

    @property
    def busy(self) -> bool:
        return self.state.state in (State.CREATING, State.UPDATING)

    @property
    def is_fresh(self) -> bool:
        return self.age < _FRESH_SECONDS

    @property
    def age(self) -> float:
        """The seconds since `state` was read."""
        return self._now() - self._read_at

    @property
    def may_grow(self) -> bool:
        """Whether there is growth to stop. Where there is no switch, a cap is all it takes."""
        sizing = self.state.sizing
        if self.capabilities.pauses:
            is_in_use = bool(sizing.size or sizing.autoscales)
            return sizing.on_demand or (is_in_use and not self.state.paused)
        if sizing.autoscaling is None:
            return False
        return self.capabilities.autoscaler_switch or sizing.autoscaling.max > sizing.size

    @property
    def standing_record(self) -> ParkedRecord | None:
        return standing_record(self.state, self.capabilities)

    def finding(
        self, code: FindingCode, message: str, fix: str = "", *, blocking: bool = False
    ) -> Finding:
        return Finding(code, message, (self.id,), fix, blocking)

    def problems(self) -> list[Finding]:
        problems = map(self.cluster.secrets.mask, self.state.problems)
        return [self.finding(FindingCode.POOL_PROBLEM, f"{self.id}: {each}") for each in problems]

    def refuse_if_deleting(self) -> None:
        if self.deleting:
            message = f"{self.id} is being deleted."
            finding = self.finding(FindingCode.BEING_DELETED, message, blocking=True)
            raise BlockedError("A pool that is being deleted takes no change.", findings=[finding])

    @property
    def is_paused_by_drain(self) -> bool:
        """Any other pause has a record."""
        is_paused = self.state.paused and self.capabilities.removes_empty_nodes
        return is_paused and RECORD not in self.state.marks

    def raise_if_stalled(self) -> None:
        if stalled := self.state.stalled:
            raise OperationFailedError(f"{self.id} has stalled.", findings=[stalled])

    def blockers_to_growth(self, size: int) -> list[Finding]:
        ceiling = self.state.ceiling
        return [ceiling.blocker] if ceiling and size > ceiling.size else []

    # Reading, with each request made once

    async def call(self, method: Callable[[PoolDriver[Any]], T], *, cost: int = 0) -> T:
        cluster, cost = self.cluster, 0 if self.capabilities.in_cluster else cost
        return await cluster.request(
            lambda: method(cluster.pool_driver(self.ref)), cost=cost, server=self._server
        )

    async def get(self) -> PoolState:
        """Read the pool. If it is gone or was recreated, set `absence` and raise."""
        try:
            state = await self.call(lambda driver: driver.get(), cost=1)
        except NodePoolError as error:
            is_refusal = isinstance(error, AccessDeniedError | OperationFailedError)
            if self.capabilities.outlives_cluster:
                self._is_orphaned = bool(self.cluster.absence)
            elif is_refusal or self.capabilities.in_cluster:
                await self.cluster.get()  # If it has gone, that explains any error about its pool.
            raise
        # Read second, the cluster vouches for the pool: it was not recreated in between.
        if not (state and self._is_still_deleting(state)):
            await self._read_cluster(state)
        if state is None:
            self.identity.note_absence()
            message = f"{self.cloud} says that there is no pool {self.id}."
            self._absence = self.finding(FindingCode.POOL_ABSENT, message)
            raise NotFoundError(message)
        return self.observe(state)

    async def _read_cluster(self, pool: PoolState | None) -> None:
        self._is_orphaned = False
        try:
            await self.cluster.get()
        except (NotFoundError, RecreatedError) as error:
            outlives = self.capabilities.outlives_cluster
            if not (outlives and pool and self.identity.uid in (None, pool.uid)):
                raise
            self._is_orphaned = True
            message = f"{error.message} But {self.id} is still there, at size {pool.sizing.size}."
            fix = f"Remove it with the tool that made it, or in {self.cloud}."
            finding = self.finding(FindingCode.LEFT_RUNNING, message, fix, blocking=True)
            raise BlockedError(f"{self.id} has outlived its cluster.", findings=[finding]) from None

    def _is_still_deleting(self, state: PoolState) -> bool:
        """Nothing is sent to a pool that is being deleted, so polls of it need no vouching."""
        return self._read_at > -math.inf and state.state is self.state.state is State.DELETING

    async def poll(self, max_age: float = math.inf) -> PoolState:
        """Like `get`, but among many pools a listing that another has fetched will do."""
        cluster = self.cluster
        oldest = max(self._read_at, self._now() - max_age)
        # With the quota spent, writes go one by one, and a fresh listing would serve only this.
        is_wasteful = (
            max_age < math.inf and cluster.listed_at <= oldest and cluster.turns.are_scarce
        )
        if cluster.polls_by_listing and self.capabilities.polls_by_listing and not is_wasteful:
            for state in await cluster.shared_listing(newer_than=oldest):
                if state.key == self.state.key:
                    self.observe(state)
                    self._read_at = cluster.listed_at
                    return state
        return await self.get()

    def observe(self, state: PoolState) -> PoolState:
        """Take a state that was just read or listed as this pool's."""
        # The pool's handle may descend from another handle on the cluster than this call does.
        self._judge(self.ref.cluster.identity.compare_uid(self.cluster.state.uid))
        self._judge(self.identity.compare(state))
        self.state, self._read_at = state, self._now()
        self.cluster.secrets.learn(state)
        if (self.owned_phases or self.yields_to_park) and not self.deleting:
            self.check_ownership()
        if self.has_paused and state.reverted and not self.deleting:
            raise BlockedError(f"{self.id} does not stay paused.", findings=[state.reverted])
        return state

    async def list_machines(self) -> Sequence[Machine]:
        every = await self.call(lambda driver: driver.list_machines(self.state), cost=1)
        self._judge(self.identity.compare_groups({m.group for m in every if m.group}))
        self.machines = [each for each in every if each.state is not MachineState.STOPPED]
        self.stopped = [each for each in every if each.state is MachineState.STOPPED]
        running = sum(each.weight for each in every if each.state is MachineState.RUNNING)
        if running >= self.state.sizing.size and not self.busy:
            self.ctx.starting.discard(self.id)
        return self.machines

    # Reading, with retries

    async def with_retry(self, reads: Callable[[], Task[T]]) -> T:
        return await self.cluster.with_retry(reads, self._server)

    async def refresh(self, *, listed: PoolState | None = None) -> None:
        """Read the pool, unless a listing has just shown it, and its machines."""

        async def read() -> None:
            nonlocal listed
            shown, listed = listed, None  # By a retry it is too old.
            # A namesake in a listing does not prove that this pool's machines are gone.
            if shown and self.identity.uid in (None, shown.uid):
                self.observe(shown)
            elif not self._reuse_last_read():
                await self.poll(max_age=_FRESH_SECONDS - 1)
            await self.list_machines()

        await self.with_retry(read)

    async def ask(self, method: Callable[[PoolDriver[Any]], T]) -> T:
        return await self.with_retry(lambda: self.call(method))

    async def is_going(self) -> bool:
        """After a failure: whether the pool or its cluster is gone, or being deleted."""
        if not (self.absence or self.deleting):
            owned, self.owned_phases = self.owned_phases, ()  # Whose it is does not matter here.
            with suppress(NodePoolError):
                await self.with_retry(self.get)
            self.owned_phases = owned
        return bool(self.absence) or self.deleting

    # Writing

    async def reconcile(
        self,
        next_change: NextChange | None = None,
        *,
        precondition: Callable[[], Task[None]] | None = None,
        even_if_busy: bool = False,
    ) -> None:
        """Send what `next_change` makes of each fresh state. With none, wait for the pool to rest.

        A `precondition` comes before each change, and reads the pool and its machines.
        """
        polling = self.cluster.polling()

        async def read_and_decide() -> Change | Wait | None:
            if precondition:
                await self._refuse_other_machines()
            elif not self._reuse_last_read():
                await self.get()
            self.refuse_if_deleting()
            if self.busy and not even_if_busy:
                return polling.wait(f"an operation on {self.id} to end", explain=self.problems)
            refuse_later_formats(self.state.marks)
            change = await next_change() if next_change else None
            # Where only its machines tell a pool from its successor, read them before a write.
            is_anonymous = self.identity.groups and not (self.state.uid or self.state.groups)
            if isinstance(change, Change) and is_anonymous and not precondition:
                await self.list_machines()
            return change

        def progress() -> tuple[object, ...]:
            return self.state.sizing, len(self.active), str(self.state.spec)

        await Reconciler(
            self.cluster, self.id, read_and_decide, self.poll, progress, precondition, self._server
        ).run()
        self._settled_at = self.cluster.writes

    def _reuse_last_read(self) -> bool:
        """The read that ends one step may begin the next."""
        writes, self._settled_at = self._settled_at, None
        return writes == self.cluster.writes and self.age < _JUST_NOW

    async def _refuse_other_machines(self) -> None:
        """Make sure that the pool still has just the machines that the precondition saw."""
        if not self.is_fresh:
            seen = {machine.id for machine in self.active}
            await self.get()
            await self.list_machines()
            if seen != {machine.id for machine in self.active}:
                raise RetryableError("the pool's machines have changed")

    # Doubts

    def check_ownership(self, *, has_seen_record: bool = True) -> None:
        found = read_record(self.state.marks)
        phase = found and found.phase
        if phase in self.owned_phases if self.owned_phases else phase not in _REMOVING:
            self._doubts[BlockedError] = 0
            return
        if found:
            message = f"A later call has recorded {self.id} as {phase}, so this one has stopped."
            fix = "Let that call finish, or call this one again to take the pool back."
        else:
            removers = Advice(Verb("restore"), " or another tool")
            message = Advice(f"The record on {self.id} is gone: ", removers, " removed it.")
            if not has_seen_record:
                message = Advice(message, f" Or {self.cloud} accepted it, and then failed.")
            restore = Verb("restore", options=(Option("to", self.record),))
            fix = Advice("If the pool is not as it should be, call ", restore, ".")
        finding = self.finding(FindingCode.OPPOSITE_CALL, message, fix, blocking=True)
        self._doubt(BlockedError(f"{self.id} is no longer this call's.", findings=[finding]))

    def _judge(self, match: Match) -> None:
        if match is Match.OTHER:
            self._absence = recreated("pool", self.id)
            raise RecreatedError(f"{self._absence.message} {self._absence.fix}")
        if match is Match.SUSPECT:
            self._doubt(
                RecreatedError(
                    f"{self.id} does not look like the pool that this handle first saw, and "
                    f"{self.cloud} cannot say whether it was recreated or only upgraded. "
                    "Open a fresh handle to act on it as it is now."
                )
            )

    def _doubt(self, error: NodePoolError) -> NoReturn:
        """Raise `error` only once it has outlasted what a stale read could explain."""
        self._doubts[type(error)] += 1
        if self._doubts[type(error)] > _SECOND_READS or not self.ctx.waits:
            raise error
        raise RetryableError("a read may be stale")

    def _now(self) -> float:
        return self.ctx.clock.monotonic()
