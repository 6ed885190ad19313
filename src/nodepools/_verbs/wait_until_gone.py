"""`wait_until_gone`, for a pool and for a cluster."""

from dataclasses import dataclass

from nodepools._engine.absence import until_cluster_gone, until_gone
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.lookalikes import confirmed_absence
from nodepools._engine.operation import Operation
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.refs import PoolRef
from nodepools._model.errors import BlockedError
from nodepools._model.results import Plan
from nodepools._model.wording import Step
from nodepools._verbs.exists import pool_exists


@dataclass(frozen=True)
class WaitUntilGone(Operation[ClusterScope]):
    pool: PoolRef

    async def run(self, cluster: ClusterScope) -> None:
        await until_gone(pool := PoolScope(cluster, self.pool))
        cluster.ctx.notice(await confirmed_absence(pool))

    async def plan(self, cluster: ClusterScope) -> Plan:
        try:
            await pool_exists(pool := PoolScope(cluster, self.pool))
        except BlockedError as error:
            return Plan(findings=error.findings)
        return Plan((Step("wait until it is gone", pool.id),))


class WaitUntilClusterGone(Operation[ClusterScope]):
    async def run(self, cluster: ClusterScope) -> None:
        await until_cluster_gone(cluster)
        cluster.ctx.notice(*filter(None, [cluster.absence]))

    async def plan(self, cluster: ClusterScope) -> Plan:
        return Plan((Step("wait until it is gone", cluster.id),))
