"""`scale_to_zero`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nodepools._kube import Node, Purpose
from nodepools._model.errors import InvalidInputError
from nodepools._model.findings import FindingCode
from nodepools._model.info import Phase
from nodepools._model.values import counted
from nodepools._operations import parked_workloads
from nodepools._operations.job import Job
from nodepools._operations.record import can_grow, record_to_keep, standing_record
from nodepools.provider import Intent, Machine
from nodepools.provider.marks import EMPTY, RECORD, RETIRED, refuse_later_formats


class Park(Job):
    purpose = Purpose.PARK
    can_skip_kubernetes = True

    def survey(self) -> None:
        target = self.target
        target.refuse_if_deleting()
        if self._is_at_rest():
            if self._is_to_be_marked_empty():
                refuse_later_formats(target.state.marks)
                self.last_steps = ["mark it as empty before the park"]
            return
        if self.session.stepping and not self.options.record and self._has_bounds_to_lose():
            raise InvalidInputError(
                f"Parking {target.id} changes its bounds. With record=False, wait=False would "
                "leave nothing to remember them by."
            )
        self.removal = Intent.SCALE_TO_ZERO
        self.first_steps = self.freezing_steps(record_to_keep(target.state, self.rules))
        self.last_steps = [f"remove {counted(len(target.machines), 'machine')}"]
        if not self.rules.autoscaler_switch:
            self.note(
                FindingCode.MAY_REGROW,
                f"{self.session.cloud} cannot stop an autoscaler from adding one machine to "
                f"{target.id} while pods are pending.",
                "Park the autoscaler too, or scale down the workloads that would be pending.",
            )

    async def check_kubernetes(self) -> None:
        if self.target.active:
            self.findings += await parked_workloads.objections(self.session, self.target.state)

    def departing(self, nodes: Collection[Node]) -> Sequence[Machine]:
        return self.target.active

    async def prepare(self) -> None:
        target = self.target
        if not self.removal:
            if self._is_to_be_marked_empty():
                await target.converge(lambda _: target.mark_empty(True))
            return
        if EMPTY in target.state.marks and not self.options.record:
            await target.converge(lambda _: target.mark_empty(False))
        if self.share.was_in_service:
            await self._begin_afresh()
        sizing = self.target.state.sizing
        was_emptied = not sizing.size and not can_grow(sizing, self.rules)
        await self.freeze()
        if was_emptied and not self.target.claim:
            self.target.record = None  # An earlier call saw how it was. This one cannot tell.

    async def _begin_afresh(self) -> None:
        """Drop what is left of an earlier park or replacement, which someone has undone by hand."""
        target = self.target
        if not standing_record(target.state, self.rules):
            await parked_workloads.forget(self.session, target.state)
        if RETIRED in target.state.marks:
            await target.converge(lambda _: target.mark_retired(False))

    async def finish(self) -> None:
        if not self.removal:
            if self.options.drain:
                await self.evacuation.take_back_surges(self.target)
            return
        target = self.target
        await self.empty()
        target.record = record = target.record and replace(target.record, phase=Phase.PARKED)
        if target.claim:
            await target.converge(lambda _: target.write_record(record))

    def _is_to_be_marked_empty(self) -> bool:
        """`restore(ALL)` must tell it from a pool whose record another tool has removed."""
        marks = self.target.state.marks
        return self.options.among_all and self.options.record and not {RECORD, EMPTY} & {*marks}

    def _has_bounds_to_lose(self) -> bool:
        state = self.target.state
        return can_grow(state.sizing, self.rules) and not standing_record(state, self.rules)

    def _is_at_rest(self) -> bool:
        target = self.target
        sizing = target.state.sizing
        target.record = record = standing_record(target.state, self.rules)
        if sizing.size or target.machines or target.busy:
            return False
        if record:
            return record.phase is Phase.PARKED
        # An empty pool has nothing to remember but its bounds.
        return not (sizing.autoscaling if self.options.record else can_grow(sizing, self.rules))
