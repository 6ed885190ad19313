"""`ensure_pool`: create a pool or update it in place, and never replace it."""

from dataclasses import replace
from functools import partial

from nodepools._drain import uncordon
from nodepools._kube import Node, Purpose
from nodepools._model.errors import refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import ParkedRecord, Phase
from nodepools._model.results import Plan
from nodepools._model.spec import PoolSpec
from nodepools._operations.batch import Single
from nodepools._operations.creation import Creation, find_pool
from nodepools._operations.diff import (
    changed_settings,
    setting_differences,
    sizing_differences,
    wanted_sizing,
)
from nodepools._operations.nodes import checked_nodes, still_cordoned
from nodepools._operations.options import Options
from nodepools._operations.readiness import until_ready, until_shut_down, why_stopped
from nodepools._operations.record import standing_record
from nodepools._operations.scale import Scale
from nodepools._operations.session import Session
from nodepools._operations.target import Target
from nodepools._operations.work import Work
from nodepools.provider import Change, Intent, PoolState, Sizing
from nodepools.provider.marks import RECORD, refuse_later_formats


class Ensure(Work):
    def __init__(self, session: Session, spec: PoolSpec, options: Options) -> None:
        super().__init__(session)
        self._spec = spec
        session.secrets.learn(spec)
        self._options = options
        self._target: Target | None = None
        bounds = spec.autoscaling or False
        least = min(max(bounds.min, 1), bounds.max) if bounds else 1
        self._first_size = least if spec.size is None else spec.size
        first = replace(spec, size=self._first_size, autoscaling=bounds)
        self._creation = Creation(session, first, options.consent)

    async def plan(self) -> Plan:
        session = self.session
        self._target = target = await session.look(lambda: find_pool(session, self._spec.name))
        if target:
            return await self._plan_update(target)
        if self._options.drain and self._first_size:
            await checked_nodes(session, [])
        return await self._creation.plan()

    async def carry_out(self) -> None:
        target = self._target or await self._create()
        if changed_settings(self.session.cluster, target.state, self._spec):
            await target.converge(lambda state: self._update(target, state))
        if target.state.held or sizing_differences(target.state, self._spec, self.session.rules):
            await target.converge(lambda state: self._set_bounds(target, state))
        if resizing := self._resizing(target):
            await resizing.perform(f"resize {target.id}")
        if goal := self._goal(target.state):
            await target.resume_growth()
            lift = partial(self._lift_cordons, target)
            await until_ready(target, kubernetes=self._options.drain, each_look=lift)
            most = goal.autoscaling.max if goal.autoscaling else goal.size
            if len(target.machines) > most:  # A twin, or an earlier run, began the shrink.
                await until_shut_down(target, lambda: target.machines == target.active)

    async def _plan_update(self, target: Target) -> Plan:
        session, state = self.session, target.state
        target.refuse_if_deleting()
        refuse_later_formats(state.marks)
        await target.refresh(listed=state)
        differences = setting_differences(session.cluster, state, self._spec)
        findings = [
            Finding(
                FindingCode.NEEDS_REPLACEMENT,
                f"On {target.id}, {difference}. Changing that would cost its nodes or their pods.",
                (target.id,),
                "Call pool.replace() with a spec that has a new name.",
                blocking=True,
            )
            for difference in differences
            if not difference.in_place
        ]
        if self._goal(state) is None:
            message = f"{target.id} has a record, so its size and autoscaling are left alone."
            findings.append(
                Finding(FindingCode.HAS_RECORD, message, (target.id,), "Call restore().")
            )
        elif stopped := why_stopped(target):
            return Plan(findings=(*findings, *stopped))
        differences += sizing_differences(state, self._spec, session.rules)
        if differences:
            objections = await target.objections(Intent.UPDATE, ())
            if self._goal(state) is None:  # Its size is left alone, so nothing is bought.
                objections = [each for each in objections if each.code != FindingCode.BUYS_MACHINES]
            findings += self._options.consent.applied(objections)
            if self._options.drain:
                await checked_nodes(session, [target])
        resizing = self._resizing(target)
        rest = await resizing.plan() if resizing else Plan()
        steps = [
            f"{target.id}: change {each.field}" for each in differences if each.field != "size"
        ]
        return Plan((*steps, *rest.steps), (*findings, *rest.findings), rest.moves)

    async def _lift_cordons(self, target: Target, nodes: list[Node]) -> None:
        """An abandoned shrink is overruled. Any other cordon was asked for, and stays."""
        session = self.session
        if spared := [node for node in nodes if node.cordoned_for is Purpose.SCALE]:
            await uncordon(session.ctx, session.kube, spared)
        session.ctx.notice(*still_cordoned(target, (node for node in nodes if node not in spared)))

    async def _create(self) -> Target:
        target = await self._creation.carry_out()
        await target.converge(lambda _: None)  # It is at rest once this returns.
        refuse_blockers(f"ensure {target.id}", (await self._plan_update(target)).findings)
        return target

    def _goal(self, state: PoolState) -> Sizing | None:
        goal = wanted_sizing(state, self._spec, self.session.rules)
        if goal and not self._target:  # GKE may have begun with fewer, to keep its zones even.
            return replace(goal, size=max(goal.size, self._first_size))
        return goal

    def _update(self, target: Target, state: PoolState) -> Change | None:
        changes = changed_settings(self.session.cluster, state, self._spec)
        return self.session.ask_aside(target.pool._update, state, changes) if changes else None

    def _set_bounds(self, target: Target, state: PoolState) -> Change | None:
        """Bounds that exclude the size would have the cloud remove machines undrained."""
        goal = self._goal(state)
        return target.autoscale(goal) if goal and not self._resizing(target) else None

    def _resizing(self, target: Target) -> Work | None:
        state = target.state
        if (goal := self._goal(state)) is None:
            return None
        if goal.size == state.sizing.size and not standing_record(state, self.session.rules):
            return None
        options = self._options.but(size=goal.size, bounds=goal.autoscaling)
        return Single(self.session, target.pool, _Conform, options)


class _Conform(Scale):
    """A `scale` that ends with new bounds, under a phase which the next `ensure_pool` resumes."""

    def survey(self) -> None:
        super().survey()
        if self.removal is Intent.SHRINK and not self.goal.size:
            self.removal = Intent.SCALE_TO_ZERO

    def goal_from(self, record: ParkedRecord) -> Sizing:
        return Sizing(self.options.size, self.options.bounds, record.detail)

    def needs_record(self) -> bool:
        state = self.target.state
        fixed = self.rules.autoscaler_switch and not state.sizing.autoscaling
        return RECORD in state.marks or not fixed

    def phase(self) -> Phase:
        return Phase.ENSURING

    def grow(self) -> Change | None:
        return self.target.stop_growth() or self.target.resize(self.goal)

    async def reach_size(self) -> None:
        if self.goal.size:
            await super().reach_size()
        elif self.target.machines or not self.has_size():
            await self.empty()
