"""`replace`: blue/green, as a sequence of verbs that each know when they have nothing to do.

The new pool is born with two marks. `nodepools-replaces` stays for good, and tells it from a
stranger's pool. Its record holds the autoscaling that `restore` gives it once the pods have moved.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from nodepools._kube import Purpose
from nodepools._model.errors import (
    InvalidInputError,
    NodePoolError,
    NotFoundError,
    refuse_blockers,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import ParkedRecord, Phase
from nodepools._model.results import Plan, Result
from nodepools._model.spec import Difference, PoolSpec
from nodepools._operations.batch import Single
from nodepools._operations.creation import Creation, find_pool
from nodepools._operations.delete import Delete
from nodepools._operations.diff import setting_differences
from nodepools._operations.drain import DrainPool
from nodepools._operations.handles import PoolHandle
from nodepools._operations.job import Job, objections_to
from nodepools._operations.options import Options
from nodepools._operations.park import Park
from nodepools._operations.readiness import why_stopped
from nodepools._operations.record import record_to_keep, standing_record, within
from nodepools._operations.restore import Restore
from nodepools._operations.session import Session
from nodepools._operations.target import Target
from nodepools._operations.work import Work
from nodepools.provider import Intent, NodeTemplate, PoolState
from nodepools.provider.marks import REPLACES, refuse_later_formats, with_record

Fate: TypeAlias = Literal["park", "delete", "keep"]

_RETIREMENTS: dict[str, tuple[type[Job], Intent] | None] = {
    "park": (Park, Intent.SCALE_TO_ZERO),
    "delete": (Delete, Intent.DELETE),
    "keep": None,
}


def checked_fate(old: object) -> Fate:
    if not isinstance(old, str) or (fate := old.strip().lower()) not in _RETIREMENTS:
        raise InvalidInputError(f'old is "park", "delete" or "keep", not {old!r}.')
    return fate  # type: ignore[return-value]


class Replace(Work):
    def __init__(
        self, session: Session, pool: PoolHandle, spec: PoolSpec, fate: Fate, options: Options
    ) -> None:
        super().__init__(session)
        self._old = Target(session, pool)
        self._new: Target | None = None
        self._spec = spec
        session.secrets.learn(spec)
        self._fate = fate
        self._options = options
        self._retiring: Work | None = None
        """The latest of the verbs on the old pool, which knows its record."""

    async def plan(self) -> Plan:
        session, old = self.session, self._old
        self._new = new = await session.look(lambda: find_pool(session, self._spec.name))
        try:
            await old.refresh()
        except NotFoundError:
            if not (new and self._is_ours(new.state)):
                raise
        if not old.absence and self._spec.name in (old.state.key, old.state.spec.name):
            raise InvalidInputError(f"The new pool needs another name than {self._spec.name}.")
        if new and (objections := self._objections_to(new)):
            return Plan(findings=tuple(objections))
        if not old.absence and (stopped := self._why_too_stopped()):
            return Plan(findings=tuple(stopped))
        first = Plan() if new else await self._creation().plan()
        if old.absence:
            return Plan(findings=(old.absence,))
        drain = await self._vacating(expecting=True).plan()
        steps = (
            *first.steps,
            f"{session.id}/{self._spec.name}: wait for Ready nodes",
            *drain.steps,
            "wait until the workloads that moved are healthy",
            f"{old.id}: {self._fate} it",
        )
        findings = (*first.findings, *drain.findings, *await self._retirement_objections())
        return Plan(steps, findings, drain.moves)

    async def carry_out(self) -> None:
        session, old = self.session, self._old
        session.ctx.undo = "" if self._new else f"delete() on {self._spec.name}"
        new = self._new or await self._creation().carry_out()
        refuse_blockers(f"replace {old.id}", self._objections_to(new))
        await Single(session, new.pool, _Fill, self._options).perform(f"fill {new.id}")
        session.ctx.undo = "" if old.absence else "restore()"
        if not old.absence:
            await self._vacate()
        await new.refresh()
        if standing_record(new.state, session.rules):
            releasing = Single(session, new.pool, _Release, self._options)
            await releasing.perform(f"put {new.id} in service")
        if self._fate != "delete" and not old.absence:
            await old.converge(lambda _: old.mark_retired(True))
        if (retirement := _RETIREMENTS[self._fate]) and not old.absence:
            self._retiring = Single(session, old.pool, retirement[0], self._options)
            await self._retiring.perform(f"{self._fate} {old.id}")

    def report(self, result: Result) -> Result:
        return self._retiring.report(result) if self._retiring else result

    def explain(self, error: NodePoolError) -> None:
        if self._retiring:
            self._retiring.explain(error)

    def _why_too_stopped(self) -> list[Finding]:
        """A stopped pool does not tell its size, and takes no change but its deletion."""
        knows_size = self._new or self._spec.size is not None
        return [] if knows_size and self._fate == "delete" else why_stopped(self._old)

    async def _vacate(self) -> None:
        old = self._old
        self._retiring = self._vacating(expecting=False)
        try:
            await self._retiring.perform(f"drain {old.id}")
        except NodePoolError as error:
            try:  # A twin, or an earlier run, may be removing it already.
                await old.refresh()
            except NotFoundError:
                return
            if not old.deleting:
                raise error

    def _creation(self) -> Creation:
        old, spec = self._old, self._spec
        old.refuse_if_deleting()
        refuse_later_formats(old.state.marks)
        before = record_to_keep(old.state, self.session.rules)
        if spec.size is None and before.size and not old.state.sizing.size:
            raise InvalidInputError(f"{old.id} is parked. Restore it first, or give PoolSpec.size.")
        bounds = before.autoscaling if spec.autoscaling is None else spec.autoscaling or None
        size = within(old.state.sizing.size, bounds) if spec.size is None else spec.size
        if size != within(size, bounds):
            raise InvalidInputError(
                f"PoolSpec.size is {size}, outside the autoscaling of {old.id}, {bounds}. "
                "Give PoolSpec.autoscaling too."
            )
        same_zones = spec.zones is None and spec.subnets is None
        record = ParkedRecord(size, bounds, before.detail if same_zones else "", Phase.RESTORING)
        lineage = f"v1.{_digest(old.state.key)}.{_digest(old.state.spec.name)}"
        marks = with_record({REPLACES: lineage}, record)
        first = replace(spec, size=size, autoscaling=False)
        return Creation(self.session, first, self._options.consent, marks, old.state)

    def _is_ours(self, new: PoolState) -> bool:
        version, *digests = new.marks.get(REPLACES, "").split(".")
        return version == "v1" and _digest(str(self._old.pool._address.pool)) in digests

    def _objections_to(self, new: Target) -> list[Finding]:
        """Return why a pool that has the spec's name cannot be the one to move to."""
        refuse_later_formats(new.state.marks)
        record = standing_record(new.state, self.session.rules)
        if not self._is_ours(new.state):
            message = f"{new.id} exists, and was not created to replace {self._old.id}."
            return [_blocker(FindingCode.NAME_TAKEN, message, new, "Give the spec another name.")]
        if stopped := why_stopped(new):
            return stopped
        if record and record.phase in (Phase.PARKING, Phase.PARKED, Phase.SHRINKING):
            message = f"{new.id} is {record.phase}, so pods cannot move there."
            return [
                _blocker(FindingCode.OPPOSITE_CALL, message, new, "Call restore() on it first.")
            ]
        fix = "Repeat the call with the first spec, or delete that pool."
        differences = setting_differences(self.session.cluster, new.state, self._spec)
        for name in ("size", "autoscaling") if record else ():
            planned, wanted = getattr(record, name), getattr(self._spec, name)
            if wanted is not None and (wanted or None) != (planned or None):
                differences.append(Difference(name, planned, wanted, in_place=True))
        return [
            _blocker(
                FindingCode.NAME_TAKEN, f"{new.id} was made from another spec: {each}.", new, fix
            )
            for each in differences
        ]

    def _vacating(self, *, expecting: bool) -> Work:
        """With `expecting`, count on the new pool's nodes, whether or not they are there yet."""
        expected = [self._new_state()] if expecting else []
        options = self._options.but(stop_growth=True, expected=expected)
        return Single(self.session, self._old.pool, _Vacate, options)

    def _new_state(self) -> PoolState:
        """The new pool as it is, or as it is going to be."""
        if self._new:
            return self._new.state
        old, spec = self._old.state, self._spec
        given = {name: getattr(spec, name) for name in ("name", "labels", "taints")}
        return replace(
            old,
            key=spec.name,
            spec=replace(old.spec, **{key: v for key, v in given.items() if v is not None}),
            template=self._new_template(),
            identity_labels=dict.fromkeys(old.identity_labels, spec.name),
        )

    def _new_template(self) -> NodeTemplate:
        """What the spec may change is not known until the pool exists."""
        old, spec = self._old.state.template, self._spec
        if spec.native:
            return NodeTemplate()
        zones = spec.zones or (() if spec.subnets else old.zones)
        same_kind = spec.machine_type is None and spec.spot is None
        taints = old.added_taints if same_kind else ()
        return NodeTemplate(os=old.os, zones=tuple(zones), added_taints=taints)

    async def _retirement_objections(self) -> list[Finding]:
        session, old = self.session, self._old
        if not (retirement := _RETIREMENTS[self._fate]) or old.deleting:
            return []
        pools = {state.key: state for state in await session.look(session.list_pools)}
        new = self._new_state()
        staying = [state for key, state in (pools | {new.key: new}).items() if key != old.state.key]
        return await objections_to(retirement[1], old, staying, self._options)


class _Release(Restore):
    """A restore of a pool that was never parked."""

    can_skip_kubernetes = False

    @classmethod
    async def conclude(cls, jobs: Sequence[Job]) -> None:
        pass


class _Fill(_Release):
    """The first half of a restore: Ready nodes, with autoscaling still off."""

    def survey(self) -> None:
        super().survey()
        self.findings.clear()

    async def inquire(self, others: Sequence[PoolState]) -> None:
        if self.target.record:
            await super().inquire(others)

    async def finish(self) -> None:
        if self.target.record:
            await self.unless_twin_finishes(self.reach_size())
        else:
            await self.until_in_service()


class _Vacate(DrainPool):
    purpose = Purpose.REPLACE


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:12]


def _blocker(code: FindingCode, message: str, target: Target, fix: str) -> Finding:
    return Finding(code, message, (target.id,), fix, blocking=True)
