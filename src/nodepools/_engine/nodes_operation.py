"""An operation on the machines of one pool that the caller has named."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.machine_names import checked_names
from nodepools._engine.operation import RESTORE, Operation, accept
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.refs import PoolRef
from nodepools._engine.removal_job import RemovalJob
from nodepools._model.results import Plan


@dataclass(frozen=True)
class NodesOperation(Operation[ClusterScope]):
    pool: PoolRef
    nodes: Iterable[object]
    _: KW_ONLY
    missing_ok: bool = False

    replaces: ClassVar[bool]
    undo = RESTORE

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "nodes", checked_names(self.nodes))

    async def run(self, cluster: ClusterScope) -> None:
        removal = self._job(cluster)
        accept(cluster.ctx, await self._plan(removal))
        await removal.run(partial(self._run_batches, removal))

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await self._plan(self._job(cluster))

    @abstractmethod
    async def _run_batches(self, removal: RemovalJob) -> None: ...

    @abstractmethod
    async def _plan(self, removal: RemovalJob) -> Plan: ...

    def _job(self, cluster: ClusterScope) -> RemovalJob:
        pool, names = PoolScope(cluster, self.pool), checked_names(self.nodes)
        return RemovalJob(pool, names, replaces=self.replaces, missing_ok=self.missing_ok)
