"""`remove_nodes`: exactly the named machines go, and the pool gets smaller by as many."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.machine_names import checked_names
from nodepools._engine.operation import RESTORE, Operation, accept
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.preflight import preflight
from nodepools._engine.record import record_to_keep
from nodepools._engine.refs import PoolRef
from nodepools._engine.removal_job import RemovalJob
from nodepools._engine.removal_log import NamedMachine, machines_for
from nodepools._engine.remove_machines import RemoveMachines
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan
from nodepools._model.wording import Advice, Verb
from nodepools.provider import Intent


@dataclass(frozen=True)
class RemoveNodes(Operation[ClusterScope]):
    pool: PoolRef
    nodes: Iterable[object]
    _: KW_ONLY
    missing_ok: bool = False

    undo = RESTORE

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "nodes", checked_names(self.nodes))

    async def run(self, cluster: ClusterScope) -> None:
        removal = self._job(cluster)
        accept(cluster.ctx, await self._plan(removal))
        await removal.run(partial(self._remove, removal))

    async def _remove(self, removal: RemovalJob) -> None:
        while job := await removal.next_batch(most=None, same_zone=None):
            await self._remove_machines(job.under_way).run(removal.pool.cluster)
            await removal.end_batch(job.under_way)

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await self._plan(self._job(cluster))

    async def _plan(self, removal: RemovalJob) -> Plan:
        findings, pool = await removal.read(), removal.pool
        if not (job := removal.job):
            return Plan(findings=tuple(findings))
        if going := removal.active(job.machines):
            findings += () if job.found_in else _outside_bounds(pool, job.size)
            findings += _uneven_zones(pool, going)
        if going and not job.size:
            findings += self.consent.applied(await preflight(pool, Intent.SCALE_TO_ZERO, ()))
        drain = await self._remove_machines(job.machines).plan(pool.cluster)
        return removal.around(Plan(findings=tuple(findings)) + drain)

    def _job(self, cluster: ClusterScope) -> RemovalJob:
        pool, names = PoolScope(cluster, self.pool), checked_names(self.nodes)
        return RemovalJob(pool, names, replaces=False, missing_ok=self.missing_ok)

    def _remove_machines(self, named: Sequence[NamedMachine]) -> RemoveMachines:
        return RemoveMachines(
            self.pool,
            named=named,
            choose=lambda pool, nodes: machines_for(named, pool.active, nodes),
            allow=self.consent,
            policy=self.policy,
        )


def _outside_bounds(pool: PoolScope, size: int) -> Iterator[Finding]:
    bounds = record_to_keep(pool.state, pool.capabilities).autoscaling
    if bounds and size < bounds.min:
        message = f"{pool.id} autoscales within {bounds}, so a size of {size} would not last."
        lower = Verb("ensure_pool", on="cluster")
        fix = Advice(
            "Call ", Verb("replace_nodes"), ", or first lower its minimum with ", lower, "."
        )
        yield pool.finding(FindingCode.OUTSIDE_BOUNDS, message, fix, blocking=True)


def _uneven_zones(pool: PoolScope, going: Sequence[NamedMachine]) -> Iterator[Finding]:
    counts = Counter(dict.fromkeys(pool.state.template.zones, 0))
    counts.update(machine.zone for machine in pool.active)
    counts.subtract(each.zone for each in going)
    if pool.capabilities.rebalances_zones and max(counts.values()) > min(counts.values()) + 1:
        message = (
            f"The zones of {pool.id} will differ by more than one machine. Its rebalancing, which "
            "would replace a healthy machine, stays suspended until a later call finds them even."
        )
        fix = Advice("To keep them even, call ", Verb("replace_nodes"), " and ", Verb("scale"), ".")
        yield pool.finding(FindingCode.UNEVEN_ZONES, message, fix)
