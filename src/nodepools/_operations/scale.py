"""`scale` to a size above zero."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nodepools._kube import Node, Purpose
from nodepools._model.errors import BlockedError, InvalidInputError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import ParkedRecord, Phase
from nodepools._model.values import counted
from nodepools._operations import parked_workloads
from nodepools._operations.choice import choose_surplus
from nodepools._operations.readiness import until_shut_down
from nodepools._operations.record import can_grow, record_to_keep, sizing_of, standing_record
from nodepools._operations.resize import Resize
from nodepools.provider import Change, Intent, Machine, PoolState, Sizing
from nodepools.provider.marks import RECORD


class Scale(Resize):
    purpose = Purpose.SCALE
    _wakes = False

    def survey(self) -> None:
        target, size = self.target, self.options.size
        target.refuse_if_deleting()
        record = record_to_keep(target.state, self.rules)
        self.goal = self.goal_from(record)
        if (bounds := self.goal.autoscaling) and not bounds.min <= size <= bounds.max:
            self.note(
                FindingCode.OUTSIDE_BOUNDS,
                f"{target.id} autoscales within {bounds}, so a size of {size} would not last.",
                "Change the bounds first, with cluster.ensure_pool().",
                blocking=True,
            )
        self.removal = Intent.SHRINK if self._surplus else Intent.UPDATE
        if self.needs_record():
            if self.session.stepping and not self.options.record:
                raise InvalidInputError(
                    f"Scaling {target.id} changes its bounds for a while. With record=False, "
                    "wait=False would leave nothing to remember them by."
                )
            self.first_steps = self.freezing_steps(record)
        if self._surplus:
            self.last_steps.append(f"remove {counted(self._surplus, 'machine')}")
        elif not self.has_size():
            self.last_steps.append(f"resize from {target.state.sizing.size} to {size}")
        if self.first_steps:
            self.last_steps.append("put its autoscaling back, and remove its record")

    def departing(self, nodes: Collection[Node]) -> Sequence[Machine]:
        protected = self.evacuation.protected_nodes
        return choose_surplus(self.target.active, nodes, self.options.size, protected)

    async def prepare(self) -> None:
        target, ctx = self.target, self.session.ctx
        if target.busy:  # That may be another call's record, on its way.
            await target.converge(lambda _: None)
        before = record_to_keep(target.state, self.rules)
        self._wakes = RECORD in target.state.marks and not target.state.sizing.size
        if ctx.undo and not (self._surplus and self.needs_record()):
            # A restore never shrinks a pool, and without a record it does not grow one.
            is_idle = not target.active and can_grow(target.state.sizing, self.rules)
            ctx.undo = "" if is_idle else f"scale({len(target.active)})"
        if not self.needs_record():
            target.yields_to_park = True
            return
        phase = self.phase()
        await self.unless_twin_finishes(self.hold_record(phase, [phase]))
        if target.record:
            self.goal = self.goal_from(target.record)
        if self._surplus:
            await self.unless_twin_finishes(target.converge(lambda _: target.stop_growth()))
            if target.claim and target.state.sizing.size > before.size:
                # The record must cover the cap, or that would pass for someone's new bounds.
                await self.hold_record(phase, [phase], create=False)

    async def finish(self) -> None:
        await super().finish()
        if self._wakes and self.options.drain:
            await parked_workloads.forget(self.session, self.target.state)

    async def reach_size(self) -> None:
        target = self.target
        shrinks = len(target.machines) > self.goal.size
        while True:
            if len(target.machines) > self.goal.size:
                await self.remove(self._shrink)
                await until_shut_down(target, lambda: target.machines == target.active)
            await target.converge(self._settle)
            if not self._surplus:
                break
        await (self.lift_cordons() if shrinks else self.until_in_service())
        if not (self.has_size() or self.goal.autoscaling):
            message = f"Something else has resized {target.id} to {target.state.sizing.size}."
            finding = Finding(FindingCode.OPPOSITE_CALL, message, (target.id,), blocking=True)
            raise BlockedError(f"{target.id} is no longer this call's.", findings=[finding])

    def goal_from(self, record: ParkedRecord) -> Sizing:
        return replace(sizing_of(record), size=self.options.size)

    def has_size(self) -> bool:
        return self.target.state.sizing.size == self.goal.size

    @property
    def _surplus(self) -> int:
        return max(len(self.target.active) - self.options.size, 0)

    def needs_record(self) -> bool:
        """Whether the bounds will be touched on the way, or already have been."""
        state, rules = self.target.state, self.rules
        if RECORD in state.marks:
            return True
        if self._surplus:
            return state.sizing.autoscaling is not None or not rules.autoscaler_switch
        pauses = state.sizing.autoscaling is not None and not rules.resizes_while_autoscaling
        return pauses and not self.has_size()

    def phase(self) -> Phase:
        if self._surplus:
            return Phase.SHRINKING
        record = standing_record(self.target.state, self.rules)
        # A twin, or an earlier run, that has got the size right is left its phase.
        unfinished = (
            record and record.phase in (Phase.SHRINKING, Phase.RESTORING) and self.has_size()
        )
        return record.phase if record and unfinished else Phase.RESTORING

    def _shrink(self, state: PoolState) -> Change | None:
        target = self.target
        if not self._surplus:
            return None
        if state.sizing.size > len(target.machines):  # Or the cloud would replace what we remove.
            return target.resize(Sizing(len(target.machines)))
        return self.session.ask_aside(target.pool._remove, state, self.share.machines)

    def _settle(self, _: PoolState) -> Change | None:
        self.target.read_machines()
        # With machines to spare, a new size would let the cloud choose which go, undrained.
        return None if self.has_size() or self._surplus else self.grow()
