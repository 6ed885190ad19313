"""`Cluster.delete`: what can be put back goes first, and what cannot goes last."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

from nodepools._engine.absence import unless_cluster_gone, until_cluster_gone
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.identity import Match
from nodepools._engine.operation import Operation, accept
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.reconcile import Reconciler, refuse_if_failed_before
from nodepools._engine.refs import PoolRef
from nodepools._engine.teardown.inside import Inside
from nodepools._engine.teardown.lease import STALE_READS, Aim
from nodepools._engine.teardown.retreat import has_sent_delete, retreat, sparing_time
from nodepools._engine.teardown.sweep import COMEBACKS, keeps_returning
from nodepools._engine.unmanaged import unmanaged_by_kind
from nodepools._model.errors import (
    AccessDeniedError,
    BlockedError,
    InvalidInputError,
    NodePoolError,
    refuse_blockers,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.results import Plan
from nodepools._model.values import counted
from nodepools._model.wording import Advice, Option, Step
from nodepools._runtime import Wait
from nodepools._verbs.delete import Delete
from nodepools.events import Noticed
from nodepools.provider import Change, PoolState

_LOSSES = (FindingCode.DISKS_DELETED, FindingCode.LOCAL_DATA)
_CHECKS_HOLD = 30.0
"""Older checks are repeated before a delete is sent, as pools and data may have come since."""


@dataclass(frozen=True, kw_only=True)
class DeleteCluster(Operation[ClusterScope]):
    delete_volumes: bool = False
    missing_ok: bool = True
    confirmed: Sequence[PoolRef] | None = None
    """The only pools that may go, if someone was shown those and asked."""

    can_skip_kubernetes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delete_volumes and not self.drain:
            options = Option("delete_volumes", True), Option("drain", False)
            message = Advice(options[0], " needs Kubernetes, which ", options[1], " bars.")
            raise InvalidInputError(message)

    async def run(self, cluster: ClusterScope) -> None:
        inside = self._inside(cluster)
        cluster.reporters.append(inside.undo)
        try:
            accept(cluster.ctx, await self._plan(cluster, inside))
            inside.undo.is_due = True
            await unless_cluster_gone(cluster, _Teardown(self, cluster, inside).run)
            await until_cluster_gone(cluster, accepted=True)
        except NodePoolError as error:
            await retreat(cluster, inside.undo, error)
            raise

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await self._plan(cluster, self._inside(cluster))

    def _inside(self, cluster: ClusterScope) -> Inside:
        return Inside(cluster, self.consent, drain=self.drain, delete_volumes=self.delete_volumes)

    async def _plan(self, cluster: ClusterScope, inside: Inside) -> Plan:
        async def plan_both() -> Plan:
            cloud = await self.plan_cloud(cluster)
            inside.undo.is_due = cloud.blocked
            kube = await inside.plan()
            inside.undo.is_due |= any(f.blocking and f.code in _LOSSES for f in kube.findings)
            return replace(kube + cloud, findings=cloud.findings + kube.findings)

        await cluster.exists(missing_ok=self.missing_ok)
        plan = await unless_cluster_gone(cluster, plan_both)
        if plan and plan.blocked:  # A delete that began meanwhile would explain it.
            await unless_cluster_gone(cluster, cluster.exists)
        if cluster.absence:
            return Plan(findings=(cluster.absence,))
        if plan is None or cluster.is_going:
            return Plan((Step("wait for the delete that is under way", cluster.id),))
        return plan

    async def plan_cloud(self, cluster: ClusterScope) -> Plan:
        found = await cluster.ask(lambda driver: driver.preflight(cluster.state))
        pools = await self._plan_pools(cluster) + Plan(findings=await _left_running(cluster))
        last = Plan((Step("delete it, and wait until it is gone", cluster.id),))
        return Plan(findings=tuple(self.consent.applied(found))) + pools + last

    async def _plan_pools(self, cluster: ClusterScope) -> Plan:
        pools_go_first = cluster.capabilities.pools_before_cluster
        try:
            listing = await cluster.with_retry(cluster.list_pools)
        except (AccessDeniedError, BlockedError) as error:
            if pools_go_first:
                raise
            if isinstance(error, BlockedError):  # They are the cloud's own, as on Autopilot.
                return Plan()
            message = f"The pools that go with {cluster.id} cannot be listed: " + error.message
            return Plan(findings=(Finding(FindingCode.MISSING_RIGHT, message, (cluster.id,)),))
        if pools_go_first:
            plan = await self.delete_pools(cluster, _by_name(cluster, listing)).plan(cluster)
        else:
            plan = Plan(tuple(sorted(_goes_along(cluster, state) for state in listing)))
        unconfirmed = await cluster.with_retry(partial(self._unconfirmed, cluster, listing))
        return Plan(findings=tuple(unconfirmed)) + plan

    # The pools

    def delete_pools(self, cluster: ClusterScope, pools: Mapping[str, PoolRef]) -> Delete:
        """By name: a pool that cannot go must block, where one of ALL would be skipped."""
        return Delete(
            pools,
            drain=False,
            record=False,
            with_cluster=True,
            allow=self.consent,
            title=f"delete the pools of {cluster.id}",
        )

    async def list_confirmed(self, cluster: ClusterScope) -> Sequence[PoolState]:
        listing = await cluster.list_pools()
        refuse_blockers(f"delete {cluster.id}", await self._unconfirmed(cluster, listing))
        return listing

    async def _unconfirmed(
        self, cluster: ClusterScope, listing: Sequence[PoolState]
    ) -> list[Finding]:
        if self.confirmed is None:
            return []
        shown = {pool.key: PoolScope(cluster, pool) for pool in self.confirmed}
        return [
            Finding(
                FindingCode.NOT_CONFIRMED,
                f"The pool {state.spec.name} is not one of those that the plan showed.",
                (f"{cluster.id}/{state.key}",),
                "Run the command again, to see the plan as it is now.",
                blocking=True,
            )
            for state in listing
            if state.key not in shown or not await _is_same(shown[state.key], state)
        ]


class _Teardown:
    """The steps of one call, once its plan is accepted."""

    def __init__(self, operation: DeleteCluster, cluster: ClusterScope, inside: Inside) -> None:
        self._operation = operation
        self._cluster = cluster
        self._inside = inside
        self._lease = inside.undo.lease
        self._checked_at = cluster.ctx.elapsed
        self._deleted: defaultdict[str, set[str | None]] = defaultdict(set)
        """By key, the UIDs of the pools that this call has seen go."""

    async def run(self) -> None:
        cluster, inside = self._cluster, self._inside
        if inside.has_work:
            await self._refuse_if_failed_before()
        await inside.remove_balancers()
        if inside.has_work:  # That took minutes, and from here on there is no way back.
            await self._check_cloud_again()
            await inside.refuse_new_losses()
        await inside.remove_the_rest()
        reconciler = Reconciler(
            cluster,
            cluster.id,
            self._next_change,
            cluster.get,
            precondition=self._prepare,
            sending=self._lease.sending,
        )
        await sparing_time(cluster, inside.undo, reconciler.run())

    async def _prepare(self) -> None:
        """Before each try, deal with whatever the cluster has gained since the last."""
        cluster, inside = self._cluster, self._inside
        if has_sent_delete(cluster):
            await self._see_its_effect()
        while not cluster.is_going:
            await inside.if_it_answers(inside.clear_the_way)
            if cluster.ctx.elapsed - self._checked_at > _CHECKS_HOLD:
                await self._check_cloud_again()
                await inside.if_it_answers(inside.refuse_new_losses)
            if not (pools := await self._pools_in_the_way()):
                break
            await self._delete_pools(pools)
        async with cluster.turns:  # Wait for the quota now, since nothing does afterwards.
            pass

    async def _next_change(self) -> Change | None:
        cluster = self._cluster
        if (await cluster.get()).state is State.DELETING:
            return None
        if self._operation.confirmed is not None:
            await self._operation.list_confirmed(cluster)
        return await cluster.call(lambda driver: driver.delete(cluster.state))

    async def _see_its_effect(self) -> None:
        """If the cluster is going, so is its API server."""
        cluster = self._cluster
        await cluster.with_retry(cluster.get)
        lag = self._lease.accepted_at + STALE_READS - cluster.ctx.clock.monotonic()
        if lag > 0 and not cluster.is_going:
            await Wait(lag, f"{cluster.cloud} to show a change to {cluster.id}")
            await cluster.with_retry(cluster.get)

    async def _check_cloud_again(self) -> None:
        cluster, ctx = self._cluster, self._cluster.ctx
        findings = (await self._operation.plan_cloud(cluster)).findings
        refuse_blockers(f"delete {cluster.id}", findings)
        told = {(e.finding.code, e.finding.objects) for e in ctx.events if isinstance(e, Noticed)}
        ctx.notice(*(each for each in findings if (each.code, each.objects) not in told))
        self._checked_at = ctx.elapsed

    async def _pools_in_the_way(self) -> list[PoolState]:
        cluster = self._cluster
        if not cluster.capabilities.pools_before_cluster:
            return []
        listing = await cluster.with_retry(partial(self._operation.list_confirmed, cluster))
        pools = [state for state in listing if state.uid not in self._deleted[state.key]]
        for key in (state.key for state in pools if len(self._deleted[state.key]) >= COMEBACKS):
            raise keeps_returning(f"{cluster.id}/{key}")
        return pools

    async def _delete_pools(self, pools: Sequence[PoolState]) -> None:
        """Under a lease, since the controllers that remove load balancers may run on them."""
        cluster, lease = self._cluster, self._lease
        refs = _by_name(cluster, pools)

        def are_accepted() -> bool:
            return all(map(_has_begun, refs.values()))

        if not (are_accepted() or await lease.take(Aim.DELETE)):
            return
        delete = self._operation.delete_pools(cluster, refs).run(cluster)
        try:
            await cluster.ctx.together([delete], meanwhile=[lease.renew_until(are_accepted)])
        except NodePoolError:
            if sent := [ref for ref in refs.values() if str(ref.id) in cluster.ctx.irreversible]:
                await lease.leave(answered=all(map(_has_begun, sent)))
            raise
        await lease.leave(answered=True)
        for state in pools:
            self._deleted[state.key].add(state.uid)

    async def _refuse_if_failed_before(self) -> None:
        """Else calls that do not wait would take the balancers and put them back, in turn."""
        cluster = self._cluster

        async def check() -> None:
            listing = (
                await cluster.list_pools() if cluster.capabilities.pools_before_cluster else ()
            )
            pools = [state for state in listing if state.state is not State.DELETING]
            for state in pools:
                pool = PoolScope(cluster, cluster.ref.listed_pool(state))
                delete = await pool.call(methodcaller("delete", state))
                await refuse_if_failed_before(cluster, pool.id, delete)
            if not pools and (change := await self._next_change()):
                await refuse_if_failed_before(cluster, cluster.id, change)

        if not (cluster.ctx.waits or cluster.resends_failed):
            await cluster.with_retry(check)


def _has_begun(pool: PoolRef) -> bool:
    """Whether the cloud is known to have taken up its delete."""
    return pool.identity.delete_began or pool.identity.delete_failed or pool.identity.gone


def _by_name(cluster: ClusterScope, listing: Sequence[PoolState]) -> dict[str, PoolRef]:
    return {state.spec.name: cluster.ref.listed_pool(state) for state in listing}


async def _left_running(cluster: ClusterScope) -> tuple[Finding, ...]:
    others = cluster.ref.connector.other_kinds
    kinds = [kind for kind, driver in others.items() if driver.capabilities.outlives_cluster]
    return tuple(
        Finding(
            FindingCode.LEFT_RUNNING,
            f"{pool.key} outlives the cluster, at size {pool.sizing.size}.",
            (f"{cluster.id}/{pool.key}",),
            "Delete it first, or afterwards with the tool that made it.",
        )
        for pools in (await unmanaged_by_kind(cluster, kinds)).values()
        for pool in pools
    )


async def _is_same(pool: PoolScope, state: PoolState) -> bool:
    match = pool.identity.compare(state)
    if match is Match.SAME and not (state.uid or state.groups):
        with suppress(AccessDeniedError):
            machines = await pool.call(lambda driver: driver.list_machines(state), cost=1)
            match = pool.identity.compare_groups({each.group for each in machines if each.group})
    return match is Match.SAME


def _goes_along(cluster: ClusterScope, pool: PoolState) -> Step:
    name = "" if pool.spec.name == pool.key else f"{pool.spec.name}, "
    machines = counted(pool.sizing.size, "machine")
    return Step(f"goes with the cluster ({name}{machines})", f"{cluster.id}/{pool.key}")
