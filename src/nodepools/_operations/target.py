"""One pool within one call."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NoReturn, TypeAlias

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
from nodepools._operations.converge import Convergence
from nodepools._operations.handles import PoolHandle
from nodepools._operations.identity import Likeness
from nodepools._operations.record import can_grow, is_retired
from nodepools._operations.session import Session, recreated
from nodepools._runtime import Polling, RetryableError, Task, Wait
from nodepools.provider import Change, Intent, Machine, MachineState, PoolState, Sizing
from nodepools.provider.marks import EMPTY, RETIRED, read_record, refuse_later_formats, with_record

Offer: TypeAlias = Callable[[PoolState], Change | Wait | None]

_REMOVING = (Phase.PARKING, Phase.PARKED, Phase.SHRINKING)
_SECOND_LOOKS = 2
_FRESH_SECONDS = 3.0
"""How old a read may be when a write is sent on it. No pool or node comes up that fast."""


class Target:
    """Reads a pool, makes sure that it is still the same one and still ours, and changes it.

    The plain methods are for use within a look. The tasks take their own.
    """

    def __init__(self, session: Session, pool: PoolHandle) -> None:
        self.session = session
        self.pool = pool
        self.id = str(pool._address)
        self.state: PoolState
        """The pool at the last look."""
        self.machines: Sequence[Machine] = ()
        """Its machines when they were last read, without stopped ones."""
        self.stopped: Sequence[Machine] = ()
        self.record: ParkedRecord | None = None
        """The record that this call goes by."""
        self.claim: Collection[Phase | None] = ()
        """The record's phases (None: no record) while the pool is this call's to change."""
        self._absence: Finding | None = None
        self.yields_to_park = False
        """Whether this call, which holds no record, stops once a park or a shrink has one."""
        self._doubts: Counter[type[NodePoolError]] = Counter()
        self._read_at = -math.inf

    @property
    def absence(self) -> Finding | None:
        """The firm evidence that the pool is gone, once there is some."""
        return self.session.absence or self._absence

    @property
    def active(self) -> list[Machine]:
        """The machines that are not already on their way out."""
        return [each for each in self.machines if each.state is not MachineState.LEAVING]

    @property
    def deleting(self) -> bool:
        return State.DELETING in (self.state.state, self.session.state.state)

    @property
    def busy(self) -> bool:
        return self.state.state in (State.CREATING, State.UPDATING)

    @property
    def may_grow(self) -> bool:
        """Whether there is growth to stop. Where there is no switch, a cap is all it takes."""
        sizing = self.state.sizing
        if sizing.autoscaling is None:
            return False
        return self.session.rules.autoscaler_switch or sizing.autoscaling.max > sizing.size

    # Reading

    def read(self) -> PoolState:
        """Read the pool. If it is gone or was recreated, set `absence` and raise."""
        try:
            state = self.session.ask(self.pool._read)
        except (AccessDeniedError, OperationFailedError):
            self.session.read()  # A cluster that has gone explains any error about its pool.
            raise
        # Read second, the cluster vouches for the pool: it was not recreated in between.
        self.session.read()
        if state is None:
            self.pool._binding.note_absence()
            message = f"{self.session.cloud} says that there is no pool {self.id}."
            self._absence = Finding(FindingCode.POOL_ABSENT, message, (self.id,))
            raise NotFoundError(message)
        return self.adopt(state)

    def glance(self, max_age: float = math.inf) -> PoolState:
        """Like `read`, but among many pools a listing that another has fetched will do."""
        session = self.session
        oldest = max(self._read_at, self._now() - max_age)
        # With the quota spent, writes go one by one, and a fresh listing would serve only this.
        is_wasteful = max_age < math.inf and session.listed_at <= oldest and session.is_short
        if session.polls_by_listing and not is_wasteful:
            for state in session.listing(newer_than=oldest):
                if state.key == self.state.key:
                    self.adopt(state)
                    self._read_at = session.listed_at
                    return state
        return self.read()

    def adopt(self, state: PoolState) -> PoolState:
        """Take a state that was just read or listed as this pool's."""
        # The pool's handle may descend from another handle on the cluster than this call does.
        self._judge(self.pool.cluster._binding.compare_uid(self.session.state.uid))
        self._judge(self.pool._binding.compare(state))
        self.state, self._read_at = state, self._now()
        self.session.secrets.learn(state)
        if (self.claim or self.yields_to_park) and not self.deleting:
            self.check_claim()
        return state

    def read_machines(self) -> Sequence[Machine]:
        every = self.session.ask(self.pool._machines, self.state)
        self._judge(self.pool._binding.compare_groups({m.group for m in every if m.group}))
        self.machines = [each for each in every if each.state is not MachineState.STOPPED]
        self.stopped = [each for each in every if each.state is MachineState.STOPPED]
        running = sum(each.state is MachineState.RUNNING for each in every)
        if running >= self.state.sizing.size and not self.busy:
            self.session.ctx.starting.discard(self.id)
        return self.machines

    async def refresh(self, *, listed: PoolState | None = None) -> None:
        """Read the pool, unless a listing has just shown it, and its machines."""

        def look() -> None:
            nonlocal listed
            shown, listed = listed, None  # After a setback it is too old.
            if shown:
                self.adopt(shown)
            else:
                self.glance(max_age=_FRESH_SECONDS - 1)
            self.read_machines()

        await self.session.look(look)

    async def objections(self, removal: Intent, staying: Sequence[PoolState]) -> Sequence[Finding]:
        session = self.session
        facts = (removal, session.state, self.state, staying)
        return await session.look(lambda: session.ask_aside(self.pool._objections, *facts))

    async def side_effects(
        self, staying: Sequence[PoolState], *, kubernetes: bool
    ) -> Sequence[Finding]:
        session = self.session
        facts = (session.state, self.state, staying, session.read_kube if kubernetes else None)
        return await session.look(lambda: session.ask_aside(self.pool._side_effects, *facts))

    def refuse_if_deleting(self) -> None:
        if self.deleting:
            message = f"{self.id} is being deleted."
            finding = Finding(FindingCode.BEING_DELETED, message, (self.id,), blocking=True)
            raise BlockedError("A pool that is being deleted takes no change.", findings=[finding])

    def problems(self) -> list[Finding]:
        problems = map(self.session.secrets.mask, self.state.problems)
        return [
            Finding(FindingCode.POOL_PROBLEM, f"{self.id}: {each}", (self.id,)) for each in problems
        ]

    # Changing

    async def converge(
        self,
        offer: Offer,
        *,
        clearance: Callable[[], Task[None]] | None = None,
        even_if_busy: bool = False,
    ) -> None:
        """Send what `offer` makes of each fresh state, until it offers nothing.

        A `clearance` precedes each offer, and reads the pool and its machines.
        """
        polling = Polling(self.session.ctx.clock)

        def decide() -> Change | Wait | None:
            state = self._as_cleared() if clearance else self.read()
            self.refuse_if_deleting()
            if self.busy and not even_if_busy:
                return polling.wait(f"an operation on {self.id} to end", explain=self.problems)
            refuse_later_formats(state.marks)
            if isinstance(change := offer(state), Change) and not clearance:
                self._vouch()
            return change

        def progress() -> tuple[object, ...]:
            return self.state.sizing, len(self.active), str(self.state.spec)

        await Convergence(self.session, self.id, decide, self.glance, progress, clearance).reach()

    async def resume_growth(self) -> None:
        """Ask again for a size that a failed operation has left set, but not reached."""

        def offer(state: PoolState) -> Change | None:
            return self.resize(state.sizing) if state.sizing.size else None

        if self.state.state is State.FAILED or len(self.active) < self.state.sizing.size:
            await self.converge(offer)

    def write_record(self, record: ParkedRecord | None) -> Change | None:
        marks = with_record(self.state.marks, record)
        sizing = self.state.sizing
        if record is None and not (sizing.size or can_grow(sizing, self.session.rules)):
            marks[EMPTY] = "v1"  # It is back as it was, which was empty.
        rests = record is not None and record.phase in (Phase.PARKING, Phase.PARKED)
        if not (rests and is_retired(self.state, self.session.rules)):
            marks.pop(RETIRED, None)
        if marks == self.state.marks:
            return None
        change = self.session.ask_aside(self.pool._mark, self.state, marks)
        words = f"record it as {record.phase}" if record else "remove its record"
        return change and replace(change, description=words)

    def mark_retired(self, retired: bool) -> Change | None:
        return self._flag(RETIRED, retired, "retired" if retired else "in service")

    def mark_empty(self, empty: bool) -> Change | None:
        return self._flag(EMPTY, empty, "empty before the park" if empty else "in use")

    def _flag(self, mark: str, is_set: bool, meaning: str) -> Change | None:
        if (mark in self.state.marks) == is_set:
            return None
        marks = {key: value for key, value in self.state.marks.items() if key != mark}
        marks |= {mark: "v1"} if is_set else {}
        change = self.session.ask_aside(self.pool._mark, self.state, marks)
        return change and replace(change, description=f"mark it as {meaning}")

    async def release_hold(self) -> None:
        """Call off a change of bounds that an adapter was left halfway through."""
        if self.state.held:
            await self.converge(lambda pool: self.autoscale(pool.sizing) if pool.held else None)

    def autoscale(self, goal: Sizing) -> Change | None:
        return self.session.ask_aside(self.pool._autoscale, self.state, goal)

    def stop_growth(self) -> Change | None:
        is_due = self.may_grow or self.state.held
        return self.autoscale(Sizing(self.state.sizing.size)) if is_due else None

    def resize(self, goal: Sizing) -> Change | None:
        change = self.session.ask_aside(self.pool._resize, self.state, goal)
        return change and replace(change, starts_machines=goal.size > len(self.active))

    def _vouch(self) -> None:
        """Where only its machines tell a pool from its successor, read them before a write."""
        if self.pool._binding.groups and not (self.state.uid or self.state.groups):
            self.read_machines()

    def _as_cleared(self) -> PoolState:
        """Return the pool, having made sure that it has just the machines that were cleared."""
        if self._now() - self._read_at >= _FRESH_SECONDS:
            cleared = {machine.id for machine in self.active}
            self.read()
            self.read_machines()
            if cleared != {machine.id for machine in self.active}:
                raise RetryableError("the pool's machines have changed")
        return self.state

    def _now(self) -> float:
        return self.session.ctx.clock.monotonic()

    # Doubts

    def _judge(self, likeness: Likeness) -> None:
        if likeness is Likeness.OTHER:
            self._absence = recreated("pool", self.id)
            raise RecreatedError(f"{self._absence.message} {self._absence.fix}")
        if likeness is Likeness.SUSPECT:
            self._doubt(
                RecreatedError(
                    f"{self.id} does not look like the pool that this handle first saw, and "
                    f"{self.session.cloud} cannot say whether it was recreated or only upgraded. "
                    "Open a fresh handle to act on it as it is now."
                )
            )

    def check_claim(self) -> None:
        found = read_record(self.state.marks)
        phase = found and found.phase
        if phase in self.claim if self.claim else phase not in _REMOVING:
            self._doubts[BlockedError] = 0
            return
        if found:
            message = f"A later call has recorded {self.id} as {phase}, so this one has stopped."
            fix = "Let that call finish, or call this one again to take the pool back."
        else:
            message = f"The record on {self.id} is gone: restore() or another tool removed it."
            fix = f"If the pool is not as it should be, call restore(to={self.record!r})."
        finding = Finding(FindingCode.OPPOSITE_CALL, message, (self.id,), fix, blocking=True)
        self._doubt(BlockedError(f"{self.id} is no longer this call's.", findings=[finding]))

    def _doubt(self, error: NodePoolError) -> NoReturn:
        """Raise `error` only once it has outlasted what a stale read could explain."""
        self._doubts[type(error)] += 1
        if self._doubts[type(error)] > _SECOND_LOOKS or not self.session.ctx.waits:
            raise error
        raise RetryableError("a read may be stale")
