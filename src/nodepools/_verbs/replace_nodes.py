"""`replace_nodes`: batch by batch, new machines first, and then exactly the named ones go."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

from nodepools._drain import DrainPolicy
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.machine_names import checked_names
from nodepools._engine.nodes import nodes_of
from nodepools._engine.operation import RESTORE, Operation, accept
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.refs import PoolRef
from nodepools._engine.removal_job import RemovalJob, machines_for
from nodepools._engine.removal_log import Batch, Job, NamedMachine
from nodepools._engine.successors import Placement, Succession, place_successors
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan
from nodepools._model.values import counted
from nodepools._model.wording import Advice, Step, Verb, allow
from nodepools._verbs.remove_nodes import RemoveMachines


@dataclass(frozen=True)
class ReplaceNodes(Operation[ClusterScope]):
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
        await job.run(partial(self._replace, job))

    async def _replace(self, job: RemovalJob) -> None:
        pool, ctx = job.pool, job.pool.ctx
        while turn := await job.next_batch(self._at_once, partial(_same_zone, job)):
            assert job.job
            succession = Succession(*turn, job.job.size)
            ctx.undo = Advice(Verb("scale", (job.job.size,)))  # A restore would wait for them too.
            await succession.add_successors(pool)
            ctx.undo = RESTORE
            await self._removal(succession.old, choose=succession.departing).run(pool.cluster)
            await job.end_batch(succession.old)

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await self._plan(self._job(cluster))

    async def _plan(self, job: RemovalJob) -> Plan:
        """Judge all batches as one, with a copy of each old node for its successor."""
        findings, pool = await job.read(), job.pool
        if job.job is None:
            return Plan(findings=tuple(findings))
        named, steps = job.job.machines, []
        placements = await _place(job, _without_successor(job, job.job))
        if placements:
            findings += self._about_growth(pool, await _offer(pool), placements)
            pace = f", {self._at_once} at a time" if len(placements) > self._at_once else ""
            steps.append(Step(f"add {counted(len(placements), 'machine')}{pace}", pool.id))
            steps.append(Step("wait for Ready nodes", pool.id))
        plan = await self._removal(
            named,
            choose=lambda pool, nodes: machines_for(named, pool.active, nodes),
            cloned={each.old.node: _as_labelled(job, each.zone) for each in placements},
        ).plan(pool.cluster)
        # A pool whose machines have not joined gets a node with its first successor.
        findings += (f for f in plan.findings if f.code != FindingCode.NO_NODES or not placements)
        return replace(plan, steps=job.steps_around([*steps, *plan.steps]), findings=(*findings,))

    def _about_growth(
        self, pool: PoolScope, offered: Sequence[Finding], placements: Sequence[Placement]
    ) -> Iterator[Finding]:
        code = FindingCode.BUYS_MACHINES
        for finding in (each for each in offered if each.code == code):
            message = f"For each successor: {finding.message}"
            fix = Advice("Pass ", allow(code), ".")
            yield from self.consent.applied([pool.finding(code, message, fix, blocking=True)])
        if (most := max(each.launches for each in placements)) > 1:
            yield pool.finding(
                FindingCode.SAME_ZONE,
                f"A successor must be in its node's zone, and {pool.cluster.cloud} chooses the "
                f"zone. Up to {counted(most - 1, 'more machine')} may start for one, and go again.",
            )

    @property
    def _at_once(self) -> int:
        return (self.policy and self.policy.max_nodes) or 1

    def _job(self, cluster: ClusterScope) -> RemovalJob:
        pool, names = PoolScope(cluster, self.pool), checked_names(self.nodes)
        return RemovalJob(pool, names, replaces=True, missing_ok=self.missing_ok)

    def _removal(self, named: Sequence[NamedMachine], **terms: Any) -> RemoveMachines:
        consent, policy = self.consent, self.policy
        if len(named) > self._at_once:  # In a plan, which must count the batches' rounds.
            policy = replace(policy or DrainPolicy(), max_nodes=self._at_once)
        return RemoveMachines(
            self.pool, named=named, has_successors=True, allow=consent, policy=policy, **terms
        )


def _without_successor(removal: RemovalJob, job: Job) -> list[NamedMachine]:
    batch = job.batch or Batch([], [], [])
    under_way = Succession(batch, [m for m in job.machines if m.id in batch.ids], job.size)
    ready = under_way.ready_successors(removal.pool, removal.nodes)
    return [each for each in removal.active(job.machines) if each.id not in ready]


async def _offer(pool: PoolScope) -> Sequence[Finding]:
    """Return what the cloud has to say of one more machine. It raises if there can be none."""
    zones = [machine.zone for machine in pool.active[:1]] or [""]
    change = await pool.cluster.with_retry(lambda: pool.add_machines(zones))
    return change.findings if change else ()


async def _place(job: RemovalJob, machines: Sequence[NamedMachine]) -> list[Placement]:
    if not machines:
        return []
    buys = any(each.code == FindingCode.BUYS_MACHINES for each in await _offer(job.pool))
    return await place_successors(job.pool, machines, job.nodes, may_retry=not buys)


async def _same_zone(job: RemovalJob, machines: Sequence[NamedMachine]) -> list[str]:
    return [each.old.id for each in await _place(job, machines) if each.is_required]


def _as_labelled(job: RemovalJob, zone: str) -> str:
    """Azure calls a machine's zone 1, and its node's zone eastus-1."""
    there = nodes_of((each for each in job.pool.machines if each.zone == zone), job.nodes)
    return there[0].zone if there else zone
