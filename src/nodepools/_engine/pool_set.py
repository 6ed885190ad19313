"""A verb over a set of pools: planned as one, and run side by side around one drain."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum
from typing import ClassVar, Final, Literal, TypeAlias

from nodepools._drain import DrainPolicy, DrainRequest, uncordon
from nodepools._engine.call import is_blocked_by, summarise
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.lookalikes import confirmed_absence
from nodepools._engine.operation import RESTORE, Operation, accept
from nodepools._engine.pause import resume_autoscaling
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.record import is_in
from nodepools._engine.refs import PoolRef
from nodepools._engine.scope import Reporter
from nodepools._engine.shared_drain import PoolDrain, SharedDrain
from nodepools._kube import Node, Purpose, list_nodes
from nodepools._model.errors import (
    AccessDeniedError,
    BlockedError,
    NodePoolError,
    NotFoundError,
    PartialFailureError,
    UnreachableError,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import ParkedRecord, Phase
from nodepools._model.results import Plan, Result
from nodepools._model.values import counted, listed
from nodepools._model.wording import Advice, Option, Step
from nodepools.events import (
    Changed,
    Event,
    NodeCordoned,
    NodeUncordoned,
    Noticed,
    PodEvicted,
    PodGone,
)
from nodepools.provider import Impossible, Intent, Machine, PoolState, Sizing
from nodepools.provider.marks import RECORD, is_legible


class Every(Enum):
    ALL = "ALL"

    def __repr__(self) -> str:
        return "nodepools.ALL"


ALL: Final = Every.ALL
"""Every pool of a cluster, but for those on which its cloud never lets the verb act."""

Pools: TypeAlias = PoolRef | Mapping[str, PoolRef] | Literal[Every.ALL]
"""For a single `PoolRef`, that pool's result and error are the call's own."""

_REASONS_TO_SKIP = {FindingCode.BEING_DELETED, FindingCode.RETIRED}


@dataclass(frozen=True)
class PoolPlan:
    intent: Intent | None = None
    """What the cloud is to be asked for. None if it will not be asked for any change."""
    before_drain: Sequence[str] = ()
    after_drain: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    others: Sequence[PoolState] = ()
    """The pools that it counts on to stay."""


@dataclass(frozen=True)
class PoolOperation(Operation[ClusterScope]):
    """A verb that says what to do with one pool. `PoolSet` does it with any number."""

    pools: Pools
    _: KW_ONLY
    purpose: Purpose = Purpose.DRAIN
    stop_growth: bool = False
    expected: Sequence[PoolState] = ()
    """Pools that will have room for pods by the time of the drain."""
    title: str = ""
    """Completes "Cannot ...", where this is a part of another verb."""
    reports: bool = True
    """Whether the result of the call is about these pools."""

    uncordons: ClassVar[bool] = False
    """Whether it lifts our cordons, and so must be able to read them."""

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await PoolSet(cluster, self).plan()

    async def run(self, cluster: ClusterScope) -> None:
        await PoolSet(cluster, self).run()

    @abstractmethod
    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        """Decide from the pool and its machines, which have just been read."""

    @abstractmethod
    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        """Take the verb's steps. Those before `drain.start()` come before any pool is drained."""

    @property
    def accepts_absence(self) -> bool:
        """Whether there is simply nothing to do for a pool that turns out not to exist."""
        return False

    def departing(self, drain: PoolDrain, nodes: Collection[Node]) -> Sequence[Machine]:
        """Return the machines that are to be emptied."""
        return () if self.uncordons or drain.pool.deleting else drain.pool.active

    async def check_kubernetes(self, drain: PoolDrain, plan: PoolPlan) -> Sequence[Finding]:
        """Fail before the first change if a later need for Kubernetes cannot be met."""
        return ()

    async def verify(self, pools: Sequence[PoolScope], drain: SharedDrain) -> None:
        """Check what can only be told once every pool has finished."""
        await drain.until_recovered()


@dataclass
class _Member:
    name: str
    pool: PoolScope
    drain: PoolDrain
    plan: PoolPlan = PoolPlan()
    is_over: bool = False
    error: NodePoolError | None = None

    def concerns(self, event: Event) -> bool:
        match event:
            case Changed(subject=subject):
                return subject == self.pool.id
            case Noticed(finding=finding):
                return self.pool.id in finding.objects
            case PodGone(move=move):
                return move.node in self.drain.node_names
            case NodeCordoned(node=node) | NodeUncordoned(node=node) | PodEvicted(node=node):
                return node in self.drain.node_names
        return False

    def paused_record(self) -> ParkedRecord | None:
        """Return the record of a call that has stopped the pool's growth, and not finished."""
        record = self.pool.standing_record if is_legible(self.pool.state.marks) else None
        return record if record and record.phase is Phase.PARKING else None


class PoolSet(Reporter):
    """One failure does not abandon the other pools."""

    _drain: SharedDrain

    def __init__(self, cluster: ClusterScope, operation: PoolOperation) -> None:
        self._cluster = cluster
        self._operation = operation
        self._is_all = operation.pools is ALL
        self._is_single = isinstance(operation.pools, PoolRef)
        self._members: list[_Member] = []

    @property
    def _pending(self) -> list[_Member]:
        return [member for member in self._members if not member.is_over]

    # Running

    async def run(self) -> None:
        cluster, ctx, operation = self._cluster, self._cluster.ctx, self._operation
        if operation.reports:
            cluster.reporters.append(self)
        try:
            accept(ctx, await self.plan(), operation.title)
        except BlockedError as error:
            if cluster.stepping and is_blocked_by(error, FindingCode.NO_CAPACITY):
                await self._undo_earlier_steps()
            raise
        members = self._pending
        cluster.has_many_pools = len(self._members) > 1
        await ctx.together(map(self._run_pool, members), meanwhile=[self._drain.run()])
        if self._drain.drainer and self._drain.drainer.backed_out:
            await self._back_out(members)
        if failures := {each.name: each.error for each in self._members if each.error}:
            raise self._failure(failures)
        if members and operation.drain and not cluster.absence:
            await operation.verify([member.pool for member in members], self._drain)

    async def _run_pool(self, member: _Member) -> None:
        pool = member.pool
        try:
            await self._operation.run_pool(pool, member.drain, member.plan)
        except NodePoolError as error:
            member.error = error
        member.is_over = True
        member.drain.leave()
        if member.error and pool.ctx.waits and not pool.absence:
            with suppress(NodePoolError):  # The failure itself matters more.
                if is_blocked_by(member.error, FindingCode.OPPOSITE_CALL):
                    await self._stand_down(pool, member.drain.node_names)
                elif not member.error.retryable:
                    await pool.release_hold()

    async def _stand_down(self, pool: PoolScope, node_names: Collection[str]) -> None:
        """Lift what this call cordoned, after another has put the pool back in service."""
        is_back = RECORD not in pool.state.marks or is_in(pool.state, [Phase.RESTORING])
        if pool.owned_phases and is_back and node_names:
            kube, purpose = self._cluster.kube, self._operation.purpose
            ours = (node for node in await list_nodes(pool.ctx, kube) if node.name in node_names)
            await uncordon(pool.ctx, kube, [node for node in ours if node.cordoned_for is purpose])

    async def _undo_earlier_steps(self) -> None:
        """A pool that must stay, and carry the pods of another, needs its autoscaling back."""
        for member in self._pending:
            if member.drain.was_uncordoned and (record := member.paused_record()):
                self._cluster.ctx.undo = ""
                await resume_autoscaling(member.pool, record)

    async def _back_out(self, members: Sequence[_Member]) -> None:
        """The drain found its room taken by another call, so leave the pools as they were too."""
        ctx, as_found = self._cluster.ctx, 0
        for pool in (member.pool for member in members if member.error):
            if pool.had_record is None or pool.record is None:
                as_found += 1
            elif ctx.waits and not pool.had_record:
                with suppress(NodePoolError):  # The refusal matters more. `restore` finishes this.
                    await resume_autoscaling(pool, pool.record)
                    as_found += 1
        if as_found == len(members):
            ctx.undo = ""

    # Planning

    async def plan(self) -> Plan:
        while True:
            try:
                plan = await self._plan()
            except NodePoolError:
                if not await self._was_overtaken():
                    raise
            else:
                if not plan.blocked or not await self._was_overtaken():
                    return plan

    async def _was_overtaken(self) -> bool:
        """Whether a pool has begun to vanish since it was read, which would explain any trouble."""
        for pool in (member.pool for member in self._pending):
            if pool.active and not pool.deleting and not pool.absence:
                try:
                    await pool.refresh()
                except NodePoolError:
                    return pool.absence is not None
                if pool.deleting or not pool.active:
                    return True
        return False

    async def _plan(self) -> Plan:
        cluster, operation = self._cluster, self._operation
        request = DrainRequest(
            operation.purpose,
            lambda node: False,
            operation.consent,
            operation.policy or DrainPolicy(),
            stops_growth=operation.stop_growth,
        )
        self._drain, self._members = SharedDrain(cluster, request, enabled=operation.drain), []
        if not operation.pools:
            return Plan()
        listing = await self._list_pools()
        staying = {state.key: state for state in listing or ()}
        for name, ref in self._named(listing or ()).items():
            pool = PoolScope(cluster, ref)
            self._members.append(
                _Member(name, pool, PoolDrain(self._drain, pool, operation.departing))
            )
        reads = await cluster.ctx.settle(
            each.pool.refresh(listed=staying.get(each.pool.ref.key)) for each in self._members
        )
        for member, error in zip(self._members, reads, strict=True):
            await self._plan_pool(member, error, listing, staying)
        drain = await self._plan_drain(listing)
        findings = [finding for member in self._members for finding in member.plan.findings]
        findings += filter(None, [cluster.absence])
        pending = [(member.pool.id, member.plan) for member in self._pending]
        before = [Step(step, id) for id, plan in pending for step in plan.before_drain]
        after = [Step(step, id) for id, plan in pending for step in plan.after_drain]
        steps = (*before, *drain.steps, *after)
        return Plan(steps, (*dict.fromkeys(findings), *drain.findings), drain.moves)

    async def _list_pools(self) -> Sequence[PoolState] | None:
        """Return the cluster's pools, or None if we have no right to know the others."""
        cluster = self._cluster
        try:
            return await cluster.with_retry(cluster.list_pools)
        except NodePoolError as error:
            if cluster.absence and self._operation.accepts_absence:
                return ()
            if isinstance(error, AccessDeniedError) and not self._is_all:
                return None
            raise

    def _named(self, listing: Sequence[PoolState]) -> Mapping[str, PoolRef]:
        if (pools := self._operation.pools) is ALL:
            return {state.spec.name: self._cluster.ref.pool(state.key) for state in listing}
        return {pools.name: pools} if isinstance(pools, PoolRef) else pools

    async def _plan_pool(
        self,
        member: _Member,
        unread: NodePoolError | None,
        listing: Sequence[PoolState] | None,
        staying: dict[str, PoolState],
    ) -> None:
        pool = member.pool
        try:
            if unread:
                raise unread
            others = [state for key, state in staying.items() if key != pool.state.key]
            member.plan = await self._operation.plan_pool(pool, others)
        except BlockedError as error:
            member.plan = PoolPlan(
                findings=[replace(f, objects=(pool.id,)) for f in error.findings]
            )
        except NodePoolError as error:
            if not pool.absence:
                raise
            await self._plan_absent(member, error, listing)
        if any(finding.blocking for finding in member.plan.findings):
            self._set_aside(member)
        elif member.plan.intent is Intent.DELETE:
            staying.pop(pool.state.key, None)
        elif member.plan.intent is Intent.SCALE_TO_ZERO:
            staying[pool.state.key] = replace(pool.state, sizing=Sizing(0))

    async def _plan_absent(
        self, member: _Member, error: NodePoolError, listing: Sequence[PoolState] | None
    ) -> None:
        kubernetes = self._operation.drain and not self._is_all
        try:
            absence = await confirmed_absence(member.pool, kubernetes=kubernetes, pools=listing)
        except BlockedError as refusal:
            member.plan = PoolPlan(findings=refusal.findings)
            return
        if not (self._is_all or self._operation.accepts_absence):
            raise NotFoundError(absence.message) if isinstance(error, NotFoundError) else error
        member.plan, member.is_over = PoolPlan(findings=[absence]), True

    def _set_aside(self, member: _Member) -> None:
        """A blocked pool that was named blocks the call. One of ALL only drops out."""
        plan, member.is_over = member.plan, True
        blockers = [finding for finding in plan.findings if finding.blocking]
        member.error = BlockedError(f"{member.pool.id} is blocked.", findings=blockers)
        if not self._is_all:
            return
        never = any(isinstance(each, Impossible) for each in blockers)
        if (never and plan.intent is not Intent.UPDATE) or blockers[0].code in _REASONS_TO_SKIP:
            member.error = None
        skipped = f"Skipped {member.name}. "
        warnings = [replace(f, message=skipped + f.message, blocking=False) for f in blockers]
        member.plan = replace(plan, findings=warnings)

    async def _plan_drain(self, listing: Sequence[PoolState] | None) -> Plan:
        operation = self._operation
        for member in self._pending:
            self._drain.enlist(member.drain)
        if not (self._pending and operation.drain):
            return Plan()
        try:
            for member in self._pending:
                found = await operation.check_kubernetes(member.drain, member.plan)
                member.plan = replace(member.plan, findings=(*member.plan.findings, *found))
            return await self._drain.plan(
                listing, operation.expected, uncordons=operation.uncordons
            )
        except UnreachableError as error:
            error.findings += (_no_kubernetes(self._cluster),)
            raise

    # Reporting

    def source_of(self, event: Event) -> str | None:
        return next((each.pool.id for each in self._members if each.concerns(event)), None)

    def amend_result(self, result: Result) -> Result:
        if self._is_single:
            return replace(result, record=next((each.pool.record for each in self._members), None))
        return replace(result, results=self._results())

    def amend_error(self, error: NodePoolError) -> None:
        error.findings += tuple(() if error.changed else self._paused_earlier())
        if not self._is_single:
            error.results = self._results()
        elif self._members:  # With record=False, this copy is all that remembers how the pool was.
            pool = self._members[0].pool
            result = Result(error.changed, False, changes=error.changes, subject=pool.id)
            error.results = {pool.ref.name: self.amend_result(result)}

    def _paused_earlier(self) -> Iterator[Finding]:
        """An error that says "Nothing was changed" must not hide what an earlier call did."""
        for member in self._members:
            pool = member.pool
            if hasattr(pool, "state") and not (pool.absence or pool.deleting):
                record = member.paused_record()
                if pool.state.held or (record and record.autoscaling):
                    message = f"An earlier call has stopped the growth of {pool.id}."
                    yield pool.finding(FindingCode.HAS_RECORD, message, RESTORE + " undoes that.")

    def _results(self) -> dict[str, Result]:
        results = {}
        for member in self._members:
            pool, error = member.pool, member.error
            own = summarise(
                filter(member.concerns, pool.ctx.events), done=member.is_over and not error
            )
            findings = tuple(dict.fromkeys((*member.plan.findings, *own.findings)))
            results[member.name] = replace(
                own, findings=findings, record=pool.record, error=error, subject=pool.id
            )
            if error:
                error.changes = own.changes
        return results

    def _failure(self, failures: Mapping[str, NodePoolError]) -> NodePoolError:
        first = next(iter(failures.values()))
        if self._is_single:
            return first
        findings = [
            finding
            for each in self._members
            if (failure := each.error)
            for finding in (
                each.pool.finding(FindingCode.POOL_FAILED, failure.message),
                *failure.findings,
            )
        ]
        share = f"{len(failures)} of {counted(len(self._members), 'pool')}"
        error = PartialFailureError(
            f"Failed for {share}: {listed(failures)}.",
            findings=dict.fromkeys(findings),
            retryable=all(failure.retryable for failure in failures.values()),
        )
        error.__cause__ = first
        return error


def _no_kubernetes(cluster: ClusterScope) -> Finding:
    fix = "Pass a kubeconfig that reaches it"
    if cluster.access.kubeconfig is not None:
        fix = "Check the kubeconfig's server, and the network between here and there"
    if cluster.can_skip_kubernetes:
        fix = Advice(fix, ", or pass ", Option("drain", False), " to do without")
    return Finding(FindingCode.NO_KUBERNETES, "This call needs the API server.", fix=fix + ".")
