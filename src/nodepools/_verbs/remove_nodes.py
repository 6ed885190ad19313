"""`remove_nodes`: exactly the named machines go, and the pool gets smaller by as many."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial

from nodepools._drain import DrainRequest, nodes_to_spare
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.machine_names import checked_names
from nodepools._engine.nodes import nodes_of
from nodepools._engine.operation import RESTORE, Operation, accept
from nodepools._engine.pool_report import PoolPlan
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.pool_set import PoolOperation
from nodepools._engine.preflight import preflight
from nodepools._engine.record import record_to_keep
from nodepools._engine.refs import PoolRef
from nodepools._engine.removal import reconcile_drained, until_shut_down
from nodepools._engine.removal_job import RemovalJob, machines_for
from nodepools._engine.removal_log import NamedMachine
from nodepools._engine.shared_drain import PoolDrain
from nodepools._kube import Node, Purpose
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Phase
from nodepools._model.results import Plan
from nodepools._model.values import listed
from nodepools._model.wording import Advice, Verb, allow
from nodepools.provider import Change, Intent, Machine, PoolState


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
        job = self._job(cluster)
        accept(cluster.ctx, await self._plan(job))
        await job.run(partial(self._remove, job))

    async def _remove(self, job: RemovalJob) -> None:
        while turn := await job.next_batch(most=None, same_zone=None):
            await self._removal(turn[1]).run(job.pool.cluster)
            await job.end_batch(turn[1])

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await self._plan(self._job(cluster))

    async def _plan(self, job: RemovalJob) -> Plan:
        findings, pool = await job.read(), job.pool
        if job.job is None:
            return Plan(findings=tuple(findings))
        if going := job.active(job.job.machines):
            findings += _outside_bounds(pool, job.job.size)
            findings += self.consent.applied(await _uneven_zones(job, going))
        if going and not job.job.size:
            findings += self.consent.applied(await preflight(pool, Intent.SCALE_TO_ZERO, ()))
        plan = await self._removal(job.job.machines).plan(pool.cluster)
        steps = job.steps_around(plan.steps)
        return replace(plan, steps=steps, findings=(*findings, *plan.findings))

    def _job(self, cluster: ClusterScope) -> RemovalJob:
        pool, names = PoolScope(cluster, self.pool), checked_names(self.nodes)
        return RemovalJob(pool, names, replaces=False, missing_ok=self.missing_ok)

    def _removal(self, named: Sequence[NamedMachine]) -> "RemoveMachines":
        return RemoveMachines(
            self.pool,
            named=named,
            choose=lambda pool, nodes: machines_for(named, pool.active, nodes),
            allow=self.consent,
            policy=self.policy,
        )


@dataclass(frozen=True, kw_only=True)
class RemoveMachines(PoolOperation):
    """Drain some machines of a pool that a `RemovalJob` holds, and remove them."""

    named: Sequence[NamedMachine]
    choose: Callable[[PoolScope, Collection[Node]], Sequence[Machine]]
    has_successors: bool = False
    cloned: Mapping[str, str] = field(default_factory=dict)
    purpose: Purpose = Purpose.SCALE
    reports: bool = False

    async def run_pool(self, pool: PoolScope, drain: PoolDrain, plan: PoolPlan) -> None:
        async def next_change() -> Change | None:
            return await pool.remove_machines(drain.machines) if drain.machines else None

        pool.owned_phases, pool.record = (Phase.REMOVING,), pool.standing_record
        await drain.start()
        await reconcile_drained(drain, next_change)
        await until_shut_down(pool)

    async def plan_pool(self, pool: PoolScope, others: Sequence[PoolState]) -> PoolPlan:
        pool.refuse_if_deleting()
        steps = [f"remove {listed(each.title for each in self.named)}"] if self.named else []
        found = self.consent.applied(await preflight(pool, Intent.SHRINK, others))
        return PoolPlan(Intent.SHRINK, after_drain=steps, findings=found)

    def drain_request(self) -> DrainRequest:
        request = super().drain_request()
        return replace(request, has_successors=self.has_successors, cloned=self.cloned)

    def departing(self, drain: PoolDrain, nodes: Collection[Node]) -> Sequence[Machine]:
        return self.choose(drain.pool, nodes)


def _outside_bounds(pool: PoolScope, size: int) -> Iterator[Finding]:
    bounds = record_to_keep(pool.state, pool.capabilities).autoscaling
    if bounds and size < bounds.min:
        message = f"{pool.id} autoscales within {bounds}, so a size of {size} would not last."
        lower = Verb("ensure_pool", on="cluster")
        fix = Advice(
            "Call ", Verb("replace_nodes"), ", or first lower its minimum with ", lower, "."
        )
        yield pool.finding(FindingCode.OUTSIDE_BOUNDS, message, fix, blocking=True)


async def _uneven_zones(job: RemovalJob, going: Sequence[NamedMachine]) -> list[Finding]:
    """The cloud's own drain keeps budgets for a while, and knows nothing of data or of marks."""
    pool, cluster = job.pool, job.pool.cluster
    counts = Counter(dict.fromkeys(pool.state.template.zones, 0))
    counts.update(machine.zone for machine in pool.active)
    counts.subtract(each.zone for each in going)
    fewest, ids = min(counts.values()), {each.id for each in going}
    exposed = [m for m in pool.active if counts[m.zone] > fewest + 1 and m.id not in ids]
    if not (pool.capabilities.rebalances_zones and exposed):
        return []
    code, spared = FindingCode.UNEVEN_ZONES, await nodes_to_spare(pool.ctx, cluster.kube)
    message = (
        f"The zones of {pool.id} will differ by more than one machine, so {cluster.cloud} may then "
        "drain and replace one of its own choice."
    )
    fix = Advice("Call ", Verb("replace_nodes"), " and then ", Verb("scale"))
    if at_risk := [node.name for node in nodes_of(exposed, job.nodes) if node.name in spared]:
        message += f" That may be {listed(at_risk)}, with its local data or protected pods."
        fix = Advice(fix, ", or pass ", allow(code))
    return [pool.finding(code, message, fix + ".", blocking=bool(at_risk))]
