"""`restore`."""

from collections.abc import Sequence

from nodepools._drain import Baseline
from nodepools._kube import Node, Purpose
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Autoscaling, ParkedRecord, Phase
from nodepools._operations import parked_workloads
from nodepools._operations.job import Job
from nodepools._operations.readiness import why_stopped
from nodepools._operations.record import (
    can_grow,
    is_retired,
    sizing_of,
    standing_record,
    with_bounds_of,
)
from nodepools._operations.resize import Resize
from nodepools._runtime import Polling
from nodepools.provider import Change, Intent, PoolState, Sizing
from nodepools.provider.marks import (
    DETAIL,
    EMPTY,
    RECORD,
    RETIRED,
    read_record,
    refuse_later_formats,
)

_RECORD_DELAY = 600.0
"""How long the write of a record may take. A longer operation is something else."""


class Restore(Resize):
    def survey(self) -> None:
        target = self.target
        target.refuse_if_deleting()
        refuse_later_formats(target.state.marks)
        self.share.lifts_cordons = True
        target.record = record = self._record_of(target.state)
        if record is None:
            return
        self.removal = Intent.UPDATE
        self.goal = sizing_of(record)
        refuse_later_formats({DETAIL: record.detail})
        if not self.has_size():
            self.last_steps.append(f"grow from {target.state.sizing.size} to {record.size}")
        self.last_steps.append("lift our cordons, and wait for Ready nodes")
        if record.autoscaling:
            self.last_steps.append(f"set autoscaling to {self.final_sizing().autoscaling}")
        if self.final_sizing() != self.goal:
            self.note(
                FindingCode.BOUNDS_WIDENED,
                f"{target.id} has outgrown its recorded bounds, {record.autoscaling}. "
                "The maximum is raised to its size, since restore never shrinks a pool.",
            )
        if RECORD in target.state.marks:
            self.last_steps.append("remove its record")

    async def inquire(self, others: Sequence[PoolState]) -> None:
        if self.target.record:
            await super().inquire(others)
        else:
            await self._explain_no_record()

    def skips_among_all(self) -> Finding | None:
        if not is_retired(self.target.state, self.rules):
            return None
        message = f"{self.target.id} has been replaced by another pool."
        return Finding(
            FindingCode.RETIRED, message, fix="Restore it by name to go back.", blocking=True
        )

    @classmethod
    async def conclude(cls, jobs: Sequence[Job]) -> None:
        if pools := [job.target.state for job in jobs if job.target.active or job.options.to]:
            await parked_workloads.verify(jobs[0].session, pools, jobs[0].options)

    async def prepare(self) -> None:
        surveyed = self.target.record
        if surveyed is None:
            return

        def choose(state: PoolState) -> ParkedRecord:
            return self._record_of(state) or surveyed

        await self.hold_record(Phase.RESTORING, [Phase.RESTORING], choose, create=False)
        self.goal = sizing_of(self.target.record or surveyed)

    async def finish(self) -> None:
        if not self.target.record:
            await self._look_for_late_record()
        if not self.target.record:
            await self.target.release_hold()
        # Deleting a fixed-size pool writes no record, and an unfinished one leaves only cordons.
        await (super().finish() if self.target.record else self.lift_cordons())
        if self.options.to and not (self.goal.size or can_grow(self.goal, self.rules)):
            await self.target.converge(lambda _: self.target.write_record(None))
        if RETIRED in self.target.state.marks:
            await self.target.converge(lambda _: self.target.mark_retired(False))

    async def reach_size(self) -> None:
        target = self.target
        while True:
            await target.converge(self._grow_if_smaller)
            size = target.state.sizing.size
            await self.until_in_service()
            if target.state.sizing.size >= size:  # Else something shrank it as we waited.
                return

    def has_size(self) -> bool:
        return self.target.state.sizing.size >= self.goal.size

    def final_sizing(self) -> Sizing:
        size, bounds = max(self.target.state.sizing.size, self.goal.size), self.goal.autoscaling
        if bounds and size > bounds.max:
            return Sizing(size, Autoscaling(bounds.min, size))
        return self.goal

    async def before_lifting(self, nodes: Sequence[Node]) -> None:
        """A park that stopped halfway has told only its nodes what ran."""
        ran = Baseline()
        for node in nodes:
            if node.cordon and node.cordon.purpose is Purpose.PARK:
                ran.add(node.cordon.ready_before, node.cordon.api_versions)
        if ran.ready:
            await parked_workloads.remember(self.session, self.target.state, ran)

    def lifts(self, node: Node) -> bool:
        return node.cordoned_for is not None

    def _record_of(self, state: PoolState) -> ParkedRecord | None:
        """Bounds that someone has set since waking the pool are newer than the record's."""
        if saved := self.options.to:
            return saved.record_for(self.session.id, (state.key, state.spec.name))
        if not (record := read_record(state.marks)):
            return None
        if standing := standing_record(state, self.rules):
            return standing
        return with_bounds_of(state.sizing, record) if state.sizing.autoscaling else record

    async def _look_for_late_record(self) -> None:
        """The operation that is under way may be an earlier park, writing its record."""
        target = self.target
        polling = Polling(self.session.ctx.clock)
        while target.busy and RECORD not in target.state.marks and polling.elapsed < _RECORD_DELAY:
            await polling.wait(f"an operation on {target.id} to end", explain=target.problems)
            await target.refresh()
        if RECORD in target.state.marks:
            self.survey()
            await self.prepare()

    def _grow_if_smaller(self, _: PoolState) -> Change | None:
        return None if self.has_size() else self.grow()

    async def _explain_no_record(self) -> None:
        """Another tool may have removed the record. Then only the cluster remembers the park."""
        target = self.target
        if stopped := why_stopped(target):
            self.findings += stopped
            return
        sizing = target.state.sizing
        was_parked = None
        if not sizing.size and self.options.drain:
            was_parked = await parked_workloads.was_parked(self.session, target.state)
        serves = sizing.size or can_grow(sizing, self.rules)
        always_empty = self.options.among_all and EMPTY in target.state.marks
        if not was_parked and (serves or always_empty):
            self.note(FindingCode.NO_RECORD, f"{target.id} is not parked.")
            return
        condition = "was parked" if was_parked else "is empty"
        self.note(
            FindingCode.NO_RECORD,
            f"{target.id} {condition}, and has no record of how it was.",
            "Pass restore(to=...) the record from scale_to_zero, or a ParkedRecord(size, "
            "autoscaling), with a size of 0 if it is meant to be empty.",
            blocking=True,
        )
