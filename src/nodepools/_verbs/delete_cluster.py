"""`Cluster.delete`: what can be put back goes first, and what cannot goes last."""

from collections.abc import Sequence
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
from nodepools._engine.teardown.retreat import has_sent_delete, retreat, sparing_time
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
from nodepools._verbs.delete import Delete
from nodepools.provider import Change, PoolState

_LOSSES = (FindingCode.DISKS_DELETED, FindingCode.LOCAL_DATA)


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
            await unless_cluster_gone(cluster, partial(self._delete, cluster, inside))
            await until_cluster_gone(cluster, accepted=True)
        except NodePoolError as error:
            await retreat(cluster, inside.undo, error)
            raise

    async def _delete(self, cluster: ClusterScope, inside: Inside) -> None:
        if inside.has_work:
            await self._refuse_if_failed_before(cluster)
        await inside.remove_balancers()
        if inside.has_work:  # That took minutes, and from here on there is no way back.
            refuse_blockers(f"delete {cluster.id}", (await self._plan_cloud(cluster)).findings)
            await inside.refuse_new_losses()
        await inside.remove_the_rest()
        in_cloud = self._delete_in_cloud(cluster, inside)
        await (in_cloud if inside.undo.is_empty else sparing_time(cluster, in_cloud))

    async def _delete_in_cloud(self, cluster: ClusterScope, inside: Inside) -> None:
        async def precondition() -> None:
            if has_sent_delete(cluster) and cluster.ctx.waits:  # It may have had no effect.
                await cluster.with_retry(cluster.get)
            if not cluster.is_going:
                await inside.remove_returned_balancers()
            async with cluster.turns:  # Wait for the quota now, since nothing does afterwards.
                pass

        pools_go_first = cluster.capabilities.pools_before_cluster
        if pools_go_first and (pools := await cluster.with_retry(partial(self._list, cluster))):
            await self._delete_pools(cluster, pools).run(cluster)
        next_change = partial(self._next_change, cluster)
        await Reconciler(cluster, cluster.id, next_change, cluster.get, tuple, precondition).run()

    async def _next_change(self, cluster: ClusterScope) -> Change | None:
        if (await cluster.get()).state is State.DELETING:
            return None
        if self.confirmed is not None:
            await self._list(cluster)
        return await cluster.call(lambda driver: driver.delete(cluster.state))

    async def _refuse_if_failed_before(self, cluster: ClusterScope) -> None:
        """Else calls that do not wait would take the balancers and put them back, in turn."""

        async def check() -> None:
            listing = (
                await cluster.list_pools() if cluster.capabilities.pools_before_cluster else ()
            )
            pools = [state for state in listing if state.state is not State.DELETING]
            for state in pools:
                pool = PoolScope(cluster, cluster.ref.listed_pool(state))
                delete = await pool.call(methodcaller("delete", state))
                await refuse_if_failed_before(cluster, pool.id, delete)
            if not pools and (change := await self._next_change(cluster)):
                await refuse_if_failed_before(cluster, cluster.id, change)

        if not (cluster.ctx.waits or cluster.resends_failed):
            await cluster.with_retry(check)

    # Planning

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await self._plan(cluster, self._inside(cluster))

    def _inside(self, cluster: ClusterScope) -> Inside:
        return Inside(cluster, self.consent, drain=self.drain, delete_volumes=self.delete_volumes)

    async def _plan(self, cluster: ClusterScope, inside: Inside) -> Plan:
        async def plan_both() -> Plan:
            cloud = await self._plan_cloud(cluster)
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

    async def _plan_cloud(self, cluster: ClusterScope) -> Plan:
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
            plan = await self._delete_pools(cluster, listing).plan(cluster)
        else:
            plan = Plan(tuple(sorted(_goes_along(cluster, state) for state in listing)))
        unconfirmed = await cluster.with_retry(partial(self._unconfirmed, cluster, listing))
        return Plan(findings=tuple(unconfirmed)) + plan

    # The pools

    def _delete_pools(self, cluster: ClusterScope, listing: Sequence[PoolState]) -> Delete:
        """By name: a pool that cannot go must block, where one of ALL would be skipped."""
        return Delete(
            {state.spec.name: cluster.ref.listed_pool(state) for state in listing},
            drain=False,
            record=False,
            with_cluster=True,
            allow=self.consent,
            title=f"delete the pools of {cluster.id}",
        )

    async def _list(self, cluster: ClusterScope) -> Sequence[PoolState]:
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
