"""A pool that may not exist yet."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from nodepools._drain import Consent
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.reconcile import Reconciler
from nodepools._model.errors import BlockedError, NotFoundError, OperationFailedError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan
from nodepools._model.spec import PoolSpec
from nodepools._model.values import counted
from nodepools._model.wording import Step
from nodepools.provider import Change, PoolState


async def find_pool(cluster: ClusterScope, name: str) -> PoolScope | None:
    """Read whichever pool has this name now, once."""
    pool = PoolScope(cluster, cluster.ref.pool(name))
    try:
        await pool.get()
    except NotFoundError:
        if cluster.absence or not pool.absence:
            raise
        return None
    return pool


@dataclass
class Creation:
    cluster: ClusterScope
    spec: PoolSpec
    """Its `size` and `autoscaling` are both set."""
    consent: Consent
    marks: Mapping[str, str] = field(default_factory=dict)
    like: PoolState | None = None

    @property
    def pool_id(self) -> str:
        return f"{self.cluster.id}/{self.spec.name}"

    async def plan(self) -> Plan:
        change = await self.cluster.with_retry(self._create)
        step = Step(f"create it with {counted(self.spec.size or 0, 'machine')}", self.pool_id)
        return Plan((step,), change.findings)

    async def run(self) -> PoolScope:
        """Return the pool of that name, which someone else may have been quicker to create."""
        pool: PoolScope | None = None
        change: Change | None = None

        async def next_change() -> Change | None:
            nonlocal pool, change
            pool = await find_pool(self.cluster, self.spec.name)
            change = None if pool else await self._create()
            return change

        try:
            await Reconciler(self.cluster, self.pool_id, next_change, self.cluster.get).run()
        except OperationFailedError as error:  # Only the cloud knows which versions it still has.
            found = change.findings if change else ()
            error.findings += tuple(f for f in found if f.code == FindingCode.OLDER_VERSION)
            raise
        assert pool
        return pool

    async def _create(self) -> Change:
        cluster = self.cluster
        if cluster.is_going:
            message = f"{cluster.id} is being deleted."
            finding = Finding(FindingCode.BEING_DELETED, message, (cluster.id,), blocking=True)
            raise BlockedError(f"Cannot create {self.pool_id}.", findings=[finding])
        change = await cluster.call(
            lambda driver: driver.create_pool(cluster.state, self.spec, self.marks, self.like)
        )
        findings = tuple(self.consent.applied(change.findings))
        return replace(change, findings=findings, starts_machines=bool(self.spec.size))
