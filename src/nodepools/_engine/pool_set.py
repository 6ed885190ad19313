"""A verb over a set of pools: planned as one, and run side by side around one drain."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum
from itertools import chain
from typing import ClassVar, Final, TypeAlias

from nodepools._drain import DrainPolicy, DrainRequest, uncordon
from nodepools._engine import record_copy
from nodepools._engine.call import is_blocked_by
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.lookalikes import confirmed_absence
from nodepools._engine.operation import Operation, accept
from nodepools._engine.pause import resume_autoscaling, resume_unrecorded
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_report import Member, PoolPlan, PoolReport
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.reading import no_kubernetes
from nodepools._engine.record import is_in
from nodepools._engine.refs import PoolRef
from nodepools._engine.rest import Rest, of_none, read_others
from nodepools._engine.shared_drain import SharedDrain
from nodepools._engine.stopped import end_orphaned_surges
from nodepools._engine.unmanaged import unmanaged_by_kind
from nodepools._kube import Node, Purpose, list_nodes
from nodepools._model.errors import (
    AccessDeniedError,
    BlockedError,
    NodePoolError,
    NotFoundError,
    UnreachableError,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import MANAGED, Phase
from nodepools._model.results import Plan
from nodepools._model.wording import Step
from nodepools.provider import Impossible, Intent, Machine, PoolState, Sizing, kind_of
from nodepools.provider.marks import RECORD


class Every(Enum):
    ALL = "ALL"
    ALL_KINDS = "ALL_KINDS"

    def __repr__(self) -> str:
        return f"nodepools.{self.name}"


ALL: Final = Every.ALL
"""Every managed pool of a cluster, but for those on which its cloud never lets the verb act."""
ALL_KINDS: Final = Every.ALL_KINDS
"""The same for the pools of every kind: self-managed groups and Karpenter's too."""

Pools: TypeAlias = PoolRef | Mapping[str, PoolRef] | Every
"""For a single `PoolRef`, that pool's result and error are the call's own."""

_TIME_TO_CLEAN_UP = 10.0
_REASONS_TO_SKIP = {FindingCode.BEING_DELETED, FindingCode.RETIRED}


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
    leaves_paused: ClassVar[bool] = False
    """Whether a pool that it has paused is meant to stay so."""

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await PoolSet(cluster, self).plan()

    async def run(self, cluster: ClusterScope) -> None:
        await PoolSet(cluster, self).run()

    @property
    def named_kinds(self) -> set[str]:
        """The kinds of the pools that it was given by name."""
        if isinstance(self.pools, Every):
            return set()
        named = [self.pools] if isinstance(self.pools, PoolRef) else self.pools.values()
        return {pool.kind for pool in named}

    @property
    def is_whole_cluster(self) -> bool:
        """Whether its pools come from a listing, rather than from someone who knows each."""
        return isinstance(self.pools, Every) or len(self.named_kinds) > 1

    @abstractmethod
    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        """Decide from the pool and its machines, which have just been read."""

    @abstractmethod
    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        """Take the verb's steps. Those before `drain.start()` come before any pool is drained."""

    def accepts(self, absence: Finding) -> bool:
        """Whether there is simply nothing to do for a pool that turns out not to exist."""
        return False

    @property
    def needs_record(self) -> bool:
        """Whether a parked pool's record is to be put back, if another tool has removed it."""
        return False

    def drain_request(self) -> DrainRequest:
        """Return the terms of the drain. `SharedDrain` adds the nodes and the pools."""
        return DrainRequest(
            self.purpose,
            lambda node: False,
            self.consent,
            self.policy or DrainPolicy(),
            stops_growth=self.stop_growth,
            may_remove=self.purpose.removes_machines,
        )

    async def before_early_removal(self, pool: PoolScope) -> None:
        """Make sure that the call can be undone, if machines go before the drain is over."""

    def departing(self, drain: PoolDrain, nodes: Collection[Node]) -> Sequence[Machine]:
        """Return the machines that are to be emptied."""
        return () if self.uncordons or drain.pool.deleting else drain.pool.active

    async def check_kubernetes(self, drain: PoolDrain, plan: PoolPlan) -> Sequence[Finding]:
        """Fail before the first change if a later need for Kubernetes cannot be met."""
        return ()

    def about_the_rest(self, rest: Rest) -> Iterable[Finding]:
        """Tell of what `ALL` leaves out."""
        return rest.left_running()

    async def verify(self, pools: Sequence[PoolScope], drain: SharedDrain) -> None:
        """Check what can only be told once every pool has finished."""
        await drain.until_recovered()


class PoolSet:
    """One failure does not abandon the other pools."""

    _drain: SharedDrain

    def __init__(self, cluster: ClusterScope, operation: PoolOperation) -> None:
        self._cluster = cluster
        self._operation = operation
        self._is_all = isinstance(operation.pools, Every)
        self._report = PoolReport(isinstance(operation.pools, PoolRef), operation.reports)
        self._members = self._report.members

    @property
    def _pending(self) -> list[Member]:
        return [member for member in self._members if not member.is_over]

    # Running

    async def run(self) -> None:
        try:
            await self._run()
        except NodePoolError:
            await self._clean_up_after_gone_pools()
            raise
        if self._operation.purpose is not Purpose.DELETE:  # That does so in any case.
            await self._clean_up_after_gone_pools()

    async def _clean_up_after_gone_pools(self) -> None:
        """No call on such a pool will get as far as the replicas that were added for its nodes."""
        cluster, ctx = self._cluster, self._cluster.ctx

        async def clean_up() -> None:
            with suppress(NodePoolError):  # The outcome of the call matters more.
                if await cluster.exists() and not cluster.is_going:
                    await end_orphaned_surges(cluster)

        is_gone = any(member.pool.absence for member in self._members)
        if is_gone and self._operation.drain and not cluster.absence:
            await ctx.within(min(_TIME_TO_CLEAN_UP, ctx.deadline.remaining / 2), clean_up())

    async def _run(self) -> None:
        cluster, ctx, operation = self._cluster, self._cluster.ctx, self._operation
        cluster.reporters.append(self._report)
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
        if operation.leaves_paused and len(members) > 1:
            await self._confirm_pauses(members)
        if failure := self._report.failure():
            raise failure
        if members and operation.drain and not cluster.absence:
            await operation.verify([member.pool for member in members], self._drain)

    async def _run_pool(self, member: Member) -> None:
        pool = member.pool
        try:
            await record_copy.put_back(pool)
            await self._operation.run_pool(pool, member.drain, member.plan)
        except NodePoolError as error:
            member.error = error
        member.is_over, member.ended_at = True, pool.ctx.elapsed
        member.drain.leave()
        self._drain.order.end(pool, failed=member.error is not None)
        if member.error and pool.ctx.waits and not pool.absence:
            with suppress(NodePoolError):  # The failure itself matters more.
                if is_blocked_by(member.error, FindingCode.OPPOSITE_CALL):
                    await self._stand_down(pool, member.drain.node_names)
                elif pool.state.held and not member.error.retryable:
                    await resume_unrecorded(pool)

    async def _confirm_pauses(self, members: Sequence[Member]) -> None:
        """GitOps may have undone that of a pool which finished long before the others."""
        paused = [
            each
            for each in members
            if each.pool.has_paused and each.pool.capabilities.in_cluster and not each.error
        ]
        errors = await self._cluster.ctx.settle(each.pool.refresh() for each in paused)
        for member, error in zip(paused, errors, strict=True):
            member.error = None if member.pool.absence else error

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

    async def _back_out(self, members: Sequence[Member]) -> None:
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
        self._drain = SharedDrain(cluster, operation.drain_request(), enabled=operation.drain)
        self._members.clear()
        if not operation.pools:
            return Plan()
        listing = await self._list_pools()
        staying = {state.key: state for state in listing or ()}
        for name, ref in self._named(listing or ()).items():
            pool = PoolScope(cluster, ref)
            part = PoolDrain(self._drain, pool, operation.departing, operation.before_early_removal)
            self._members.append(Member(name, pool, part))
        reads = await cluster.ctx.settle(
            each.pool.refresh(listed=staying.get(each.pool.ref.key)) for each in self._members
        )
        if operation.needs_record and operation.drain:
            outcomes = zip(self._members, reads, strict=True)
            await record_copy.recover([member.pool for member, error in outcomes if not error])
        for member, error in zip(self._members, reads, strict=True):
            await self._plan_pool(member, error, listing, staying)
        drain = await self._plan_drain(listing)
        findings = [finding for member in self._members for finding in member.plan.findings]
        findings += filter(None, [cluster.absence])
        if self._is_all and not cluster.absence:
            findings += operation.about_the_rest(await self._read_the_rest())
        in_order = sorted(self._pending, key=self._goes_later)
        pending = [(member.pool.id, member.plan) for member in in_order]
        before = [Step(step, id) for id, plan in pending for step in plan.before_drain]
        after = [Step(step, id) for id, plan in pending for step in plan.after_drain]
        return Plan(tuple(before), tuple(dict.fromkeys(findings))) + drain + Plan(tuple(after))

    def _goes_later(self, member: Member) -> bool:
        """Pools that need a controller are the first to go, and the last to wake."""
        return member.pool.capabilities.in_cluster != self._drain.ends_machines

    async def _list_pools(self) -> Sequence[PoolState] | None:
        """Return the cluster's pools, or None if we have no right to know the others."""
        cluster = self._cluster
        other_kinds = cluster.ref.connector.other_kinds
        kinds = [kind for kind in other_kinds if kind in self._operation.named_kinds]
        try:
            if self._operation.pools is ALL_KINDS:
                return await cluster.list_kinds([MANAGED, *other_kinds])
            managed = await cluster.with_retry(cluster.list_pools)
            others = await unmanaged_by_kind(cluster, kinds)
            return [*managed, *chain.from_iterable(others.values())]
        except NodePoolError as error:
            may_remain = any(other_kinds[kind].capabilities.outlives_cluster for kind in kinds)
            if cluster.absence and (may_remain or self._operation.accepts(cluster.absence)):
                return ()
            if isinstance(error, AccessDeniedError) and not self._is_all:
                return None
            raise

    async def _read_the_rest(self) -> Rest:
        nodes = self._drain.drainer.nodes() if self._drain.drainer else ()
        others: Sequence[PoolScope] = ()
        if self._operation.pools is ALL:
            others = await read_others(self._cluster, kubernetes=self._operation.drain)
        return Rest(others, of_none([member.pool for member in self._members], nodes))

    def _named(self, listing: Sequence[PoolState]) -> Mapping[str, PoolRef]:
        if isinstance(pools := self._operation.pools, Every):
            return {state.spec.name: self._cluster.ref.pool(state.key) for state in listing}
        return {pools.name: pools} if isinstance(pools, PoolRef) else pools

    async def _plan_pool(
        self,
        member: Member,
        unread: NodePoolError | None,
        listing: Sequence[PoolState] | None,
        staying: dict[str, PoolState],
    ) -> None:
        pool = member.pool
        try:
            if unread:
                raise unread
            alike = (state for key, state in staying.items() if kind_of(key) == pool.ref.kind)
            others = [state for state in alike if state.key != pool.state.key]
            member.plan = await self._operation.plan_pool(pool, others)
            if RECORD in pool.lost_marks:
                steps = ["put back its record, from the cluster's copy", *member.plan.before_drain]
                member.plan = replace(member.plan, before_drain=steps)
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
        self, member: Member, error: NodePoolError, listing: Sequence[PoolState] | None
    ) -> None:
        kubernetes = self._operation.drain and not self._is_all
        try:
            absence = await confirmed_absence(member.pool, kubernetes=kubernetes, pools=listing)
        except BlockedError as refusal:
            member.plan = PoolPlan(findings=refusal.findings)
            return
        if not (self._is_all or self._operation.accepts(absence)):
            raise NotFoundError(absence.message) if isinstance(error, NotFoundError) else error
        member.plan, member.is_over = PoolPlan(findings=[absence]), True

    def _set_aside(self, member: Member) -> None:
        """A blocked pool that was named blocks the call. One of ALL only drops out."""
        plan, member.is_over = member.plan, True
        blockers = [finding for finding in plan.findings if finding.blocking]
        member.error = BlockedError(f"{member.pool.id} is blocked.", findings=blockers)
        if not self._is_all:
            return
        never = any(isinstance(each, Impossible) for each in blockers)
        if (never and plan.intent is not Intent.UPDATE) or blockers[0].code in _REASONS_TO_SKIP:
            member.error = None
        elif member.pool.capabilities.in_cluster and self._drain.ends_machines:
            return  # The others may hold the controller that its machines need.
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
            error.findings += (no_kubernetes(self._cluster),)
            raise
