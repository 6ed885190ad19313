"""`wait_until_ready`."""

from dataclasses import dataclass

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import checked_nodes
from nodepools._engine.operation import Operation
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.readiness import until_ready
from nodepools._engine.refs import PoolRef
from nodepools._model.results import Plan
from nodepools._model.wording import Step


@dataclass(frozen=True)
class WaitUntilReady(Operation[ClusterScope]):
    pool: PoolRef

    async def run(self, cluster: ClusterScope) -> None:
        await until_ready(await self._read(cluster), kubernetes=self.drain)

    async def plan(self, cluster: ClusterScope) -> Plan:
        return Plan((Step("wait for Ready nodes", (await self._read(cluster)).id),))

    async def _read(self, cluster: ClusterScope) -> PoolScope:
        pool = PoolScope(cluster, self.pool)
        await pool.refresh()
        if self.drain and pool.active:
            await checked_nodes(cluster, [pool])
        return pool
