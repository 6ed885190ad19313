"""A verb over a set of pools: planned as one, carried out side by side."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import Final, Literal, TypeAlias

from nodepools._calls import summarise
from nodepools._model.errors import (
    AccessDeniedError,
    BlockedError,
    NodePoolError,
    NotFoundError,
    PartialFailureError,
    UnreachableError,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Phase
from nodepools._model.results import Plan, Result
from nodepools._model.values import counted, listed
from nodepools._operations.evacuation import Evacuation
from nodepools._operations.handles import PoolHandle
from nodepools._operations.job import Job
from nodepools._operations.lookalikes import confirmed_absence
from nodepools._operations.options import Options
from nodepools._operations.record import standing_record
from nodepools._operations.session import Session
from nodepools._operations.target import Target
from nodepools._operations.work import Work
from nodepools._runtime import Wait
from nodepools.provider import Impossible, Intent, PoolState, Sizing
from nodepools.provider.marks import is_legible


class Every(Enum):
    ALL = "ALL"

    def __repr__(self) -> str:
        return "nodepools.ALL"


ALL: Final = Every.ALL
"""Every pool of a cluster, but for those on which its cloud never lets the verb act."""

Pools: TypeAlias = Mapping[str, PoolHandle] | Literal[Every.ALL]

_REASONS_TO_SKIP = {FindingCode.BEING_DELETED, "retired"}
_PATIENCE_WITH_BUSY_POOLS = 120.0


class Batch(Work):
    """One failure does not abandon the other pools."""

    def __init__(self, session: Session, pools: Pools, verb: type[Job], options: Options) -> None:
        super().__init__(session)
        self._pools = pools
        self._verb = verb
        self._options = options.but(among_all=pools is ALL)
        self._listing: Sequence[PoolState] | None = None
        self._jobs: dict[str, Job] = {}
        self._outcomes: dict[str, NodePoolError | None] = {}
        self._evacuation: Evacuation
        self._unprepared: set[str] = set()
        self._began: float | None = None

    @property
    def _pending(self) -> dict[str, Job]:
        return {name: job for name, job in self._jobs.items() if name not in self._outcomes}

    # Planning

    async def plan(self) -> Plan:
        while True:
            try:
                plan = await self._plan()
            except NodePoolError:
                if not await self._overtaken():
                    raise
            else:
                if not plan.blocked or not await self._overtaken():
                    return plan

    async def _overtaken(self) -> bool:
        """Whether a pool has begun to vanish since the survey, which would explain any trouble."""
        for job in self._pending.values():
            target = job.target
            if target.active and not target.deleting and not target.absence:
                try:
                    await target.refresh()
                except NodePoolError:
                    return target.absence is not None
                if target.deleting or not target.active:
                    return True
        return False

    async def _plan(self) -> Plan:
        session, options = self.session, self._options
        self._evacuation = Evacuation(session, self._verb.purpose, options)
        self._jobs, self._outcomes = {}, {}
        if self._pools is not ALL and not self._pools:
            return Plan()
        self._listing = listing = await self._list()
        staying = {state.key: state for state in listing or ()}
        for name, pool in self._named(listing or ()).items():
            job = self._jobs[name] = self._verb(Target(session, pool), options, self._evacuation)
            await self._survey(name, job, staying)
        drain = await self._plan_drain(listing)
        findings = [finding for job in self._jobs.values() for finding in job.findings]
        if session.absence:
            findings.append(session.absence)
        return Plan(self._steps(drain), (*dict.fromkeys(findings), *drain.findings), drain.moves)

    async def _list(self) -> Sequence[PoolState] | None:
        """Return the cluster's pools, or None if we have no right to know the others."""
        session = self.session
        try:
            return await session.look(session.list_pools)
        except NodePoolError as error:
            if session.absence and self._verb.accepts_absence(self._options):
                return ()
            if isinstance(error, AccessDeniedError) and self._pools is not ALL:
                return None
            raise

    def _named(self, listing: Sequence[PoolState]) -> Mapping[str, PoolHandle]:
        if self._pools is ALL:
            return {state.spec.name: self.session.cluster.pool(state.key) for state in listing}
        return self._pools

    async def _survey(self, name: str, job: Job, staying: dict[str, PoolState]) -> None:
        target = job.target
        try:
            await target.refresh(listed=staying.get(str(target.pool._address.pool)))
            if self._pools is ALL and (reason := job.skips_among_all()):
                raise BlockedError(reason.message, findings=[reason])
            job.survey()
            await job.inquire([s for key, s in staying.items() if key != target.state.key])
        except BlockedError as error:
            job.findings += [replace(each, objects=(target.id,)) for each in error.findings]
        except NodePoolError as error:
            if not target.absence:
                raise
            await self._survey_absent(name, job, error)
        if any(finding.blocking for finding in job.findings):
            self._set_aside(name, job)
        elif job.removal is Intent.DELETE:
            staying.pop(target.state.key, None)
        elif job.removal is Intent.SCALE_TO_ZERO:
            staying[target.state.key] = replace(target.state, sizing=Sizing(0))

    async def _survey_absent(self, name: str, job: Job, error: NodePoolError) -> None:
        target, options = job.target, job.options
        job.removal = None
        try:
            absence = await confirmed_absence(
                target, kubernetes=options.drain and self._pools is not ALL, pools=self._listing
            )
        except BlockedError as refusal:
            job.findings = list(refusal.findings)
            return
        if self._pools is not ALL and not job.accepts_absence(options):
            raise NotFoundError(absence.message) if isinstance(error, NotFoundError) else error
        job.findings = [absence]
        self._outcomes[name] = None

    def _set_aside(self, name: str, job: Job) -> None:
        """A blocked pool that was named blocks the call. One of ALL only drops out."""
        blockers = [finding for finding in job.findings if finding.blocking]
        self._outcomes[name] = BlockedError(f"{job.target.id} is blocked.", findings=blockers)
        if self._pools is not ALL:
            return
        never = any(isinstance(each, Impossible) for each in blockers)
        if (never and job.removal is not Intent.UPDATE) or blockers[0].code in _REASONS_TO_SKIP:
            self._outcomes[name] = None
        job.findings = [
            replace(finding, message=f"Skipped {name}. {finding.message}", blocking=False)
            for finding in blockers
        ]

    async def _plan_drain(self, listing: Sequence[PoolState] | None) -> Plan:
        jobs = self._pending.values()
        if not jobs or not self._options.drain:
            return Plan()
        try:
            for job in jobs:
                self._evacuation.enlist(job.share)
                await job.check_kubernetes()
            return await self._evacuation.plan(listing)
        except UnreachableError as error:
            error.findings += (self._no_kubernetes(),)
            raise

    def _no_kubernetes(self) -> Finding:
        fix = "Pass a kubeconfig that reaches it"
        if self.session.cluster._access.kubeconfig is not None:
            fix = "Check the kubeconfig's server, and the network between here and there"
        fix += ", or pass drain=False to do without." if self._verb.can_skip_kubernetes else "."
        return Finding(FindingCode.NO_KUBERNETES, "This call needs the API server.", fix=fix)

    def _steps(self, drain: Plan) -> tuple[str, ...]:
        jobs = self._pending.values()
        before = [f"{job.target.id}: {step}" for job in jobs for step in job.first_steps]
        after = [f"{job.target.id}: {step}" for job in jobs for step in job.last_steps]
        return (*before, *drain.steps, *after)

    # Acting

    async def perform(self, what: str) -> None:
        try:
            await super().perform(what)
        except BlockedError as error:
            if (
                self.session.stepping
                and self._began is None
                and _has(error, FindingCode.NO_CAPACITY)
            ):
                await self._undo_earlier_steps()
            raise

    async def _undo_earlier_steps(self) -> None:
        """A pool that must stay, and carry the pods of another, needs its autoscaling back."""
        for job in self._pending.values():
            state = job.target.state
            if job.share.was_uncordoned and is_legible(state.marks):
                record = standing_record(state, self.session.rules)
                if record and record.phase is Phase.PARKING:
                    self.session.ctx.undo = ""
                    await job.undo_freeze(record)

    async def carry_out(self) -> None:
        ctx = self.session.ctx
        self.session.polls_by_listing = self.session.rules.polls_by_listing and len(self._jobs) > 1
        self._unprepared, self._began = set(self._pending), ctx.elapsed
        jobs = list(self._pending.values())
        await ctx.together(map(self._see_through, self._pending), meanwhile=[self._drain()])
        if self._evacuation.backed_out:
            await self._back_out(jobs)
        if failures := {name: error for name, error in self._outcomes.items() if error}:
            raise self._failure(failures)
        if jobs and self._options.drain and not self.session.absence:
            await self._verb.conclude(jobs)

    async def _back_out(self, jobs: Sequence[Job]) -> None:
        """The drain found its room taken by another call, so leave the pools as they were too."""
        failed = [job for name, job in self._jobs.items() if job in jobs and self._outcomes[name]]
        thawed = []
        for job in failed:
            with suppress(NodePoolError):  # The refusal matters more, and `restore` finishes this.
                if await job.thaw():
                    thawed.append(job)
        if thawed == list(jobs):
            self.session.ctx.undo = ""

    async def _see_through(self, name: str) -> None:
        job = self._jobs[name]
        try:
            await job.prepare()
            if job.target.absence:  # A successor's machines may have the same ids.
                self._evacuation.withdraw(job.target)
            self._unprepared.remove(name)
            await self._until_prepared()
            await job.finish()
            self._outcomes[name] = None
        except NodePoolError as error:
            self._outcomes[name] = error
        self._unprepared.discard(name)
        self._evacuation.withdraw(job.target)
        if (failure := self._outcomes[name]) and self.session.ctx.waits and not job.target.absence:
            with suppress(NodePoolError):  # The failure itself matters more.
                if _has(failure, FindingCode.OPPOSITE_CALL):
                    await job.stand_down()
                elif not failure.retryable:
                    await job.target.release_hold()

    async def _drain(self) -> None:
        await self._until_prepared()
        if self._pending:
            await self._evacuation.keep_draining()

    async def _until_prepared(self) -> None:
        while not self._is_prepared():
            await Wait(_PATIENCE_WITH_BUSY_POOLS / 4, until=self._is_prepared)

    def _is_prepared(self) -> bool:
        """Whether all growth has stopped, but in pools that someone else's operation holds up."""
        late = [self._jobs[name].target for name in self._unprepared]
        overdue = self.session.ctx.elapsed - (self._began or 0) > _PATIENCE_WITH_BUSY_POOLS
        others_wait = len(late) < len(self._pending) and not self.session.operations
        return not late or (overdue and others_wait and all(target.busy for target in late))

    def _failure(self, failures: Mapping[str, NodePoolError]) -> NodePoolError:
        share = f"{len(failures)} of {counted(len(self._jobs), 'pool')}"
        error = PartialFailureError(
            f"Failed for {share}: {listed(failures)}.",
            findings=dict.fromkeys(
                finding
                for name, failure in failures.items()
                for finding in (
                    Finding(
                        FindingCode.POOL_FAILED, failure.message, (self._jobs[name].target.id,)
                    ),
                    *failure.findings,
                )
            ),
            retryable=all(failure.retryable for failure in failures.values()),
        )
        error.__cause__ = next(iter(failures.values()))
        return error

    # Reporting

    def report(self, result: Result) -> Result:
        return replace(result, results=self._results())

    def explain(self, error: NodePoolError) -> None:
        error.results = self._results()
        error.findings += tuple(self._left_frozen(error))

    def _left_frozen(self, error: NodePoolError) -> Iterator[Finding]:
        """An error that says "Nothing was changed" must not hide what an earlier call did."""
        for target in (job.target for job in self._jobs.values() if not error.changed):
            state = getattr(target, "state", None)
            if state and not (target.absence or target.deleting) and is_legible(state.marks):
                record = standing_record(state, self.session.rules)
                if state.held or (record and record.phase is Phase.PARKING and record.autoscaling):
                    message = f"An earlier call has stopped the growth of {target.id}."
                    yield Finding(
                        FindingCode.HAS_RECORD, message, (target.id,), "restore() undoes that."
                    )

    def _results(self) -> dict[str, Result]:
        results = {}
        for name, job in self._jobs.items():
            error = self._outcomes.get(name)
            done = name in self._outcomes and error is None
            own = summarise(filter(job.concerns, self.session.ctx.events), done=done)
            findings = tuple(dict.fromkeys((*job.findings, *own.findings)))
            results[name] = replace(
                own, findings=findings, record=job.target.record, error=error, subject=job.target.id
            )
            if error:
                error.changes = own.changes
        return results


def _has(error: NodePoolError, code: FindingCode) -> bool:
    return any(each.code == code and each.blocking for each in error.findings)


class Single(Batch):
    """A set of one, whose result and error are the call's own."""

    def __init__(
        self, session: Session, pool: PoolHandle, verb: type[Job], options: Options
    ) -> None:
        super().__init__(session, {pool.name: pool}, verb, options)

    def _failure(self, failures: Mapping[str, NodePoolError]) -> NodePoolError:
        return next(iter(failures.values()))

    def report(self, result: Result) -> Result:
        return replace(result, record=next((j.target.record for j in self._jobs.values()), None))

    def explain(self, error: NodePoolError) -> None:
        error.findings += tuple(self._left_frozen(error))
        # With record=False, this copy is all that remembers how the pool was.
        for job in self._jobs.values():
            result = Result(error.changed, False, changes=error.changes, subject=job.target.id)
            error.results = {job.target.pool.name: self.report(result)}
