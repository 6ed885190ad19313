"""`replace_nodes`: batch by batch, new machines first, and then exactly the named ones go."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from nodepools._drain import DrainPolicy
from nodepools._engine import changes
from nodepools._engine.nodes import nodes_of
from nodepools._engine.nodes_operation import NodesOperation
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.removal_job import RemovalJob
from nodepools._engine.removal_log import NamedMachine, machines_for
from nodepools._engine.remove_machines import Choice, RemoveMachines
from nodepools._engine.swap import Placement, Swap, add_successors, place_successors
from nodepools._kube import list_nodes
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan
from nodepools._model.values import counted
from nodepools._model.wording import Advice, Step, Verb, allow


class ReplaceNodes(NodesOperation):
    replaces = True

    async def _run_batches(self, removal: RemovalJob) -> None:
        cluster = removal.pool.cluster
        while job := await removal.next_batch(self._at_once, partial(_same_zone, removal)):
            # A restore would keep the new machines, or wait for them.
            cluster.ctx.undo = Advice(Verb("uncordon"), " and then ", Verb("scale", (job.size,)))
            swap = await add_successors(removal, job)
            if strays := await _strays(removal.pool, swap):
                await self._remove_machines((), _among(strays)).run(cluster)
                continue  # That takes minutes, in which a successor may fail.
            await self._remove_machines(swap.old, swap.departing).run(cluster)
            await removal.end_batch(swap.old, swap.batch.spares)

    async def _plan(self, removal: RemovalJob) -> Plan:
        """Judge all batches as one, with a copy of each old node for its successor."""
        findings, pool, steps = await removal.read(), removal.pool, []
        if refusal := pool.state.refuses.get("replace_nodes"):
            return Plan(findings=(refusal,))
        if not (job := removal.job):
            return Plan(findings=tuple(findings))
        ready = Swap.of(job).ready_successors(pool, removal.nodes)
        lacking = [each for each in removal.active(job.machines) if each.id not in ready]
        findings += pool.blockers_to_growth(len(pool.active) + 1) if lacking else ()
        if placements := await _place(removal, lacking):
            findings += self._about_growth(pool, await _offer(pool), placements)
            pace = f", {self._at_once} at a time" if len(placements) > self._at_once else ""
            steps.append(Step(f"add {counted(len(placements), 'machine')}{pace}", pool.id))
            steps.append(Step("wait for Ready nodes", pool.id))
        as_one = self._remove_machines(
            job.machines, lambda pool, nodes: machines_for(job.machines, pool.active, nodes)
        )
        drain = await replace(
            as_one,
            cloned={each.old.node: _as_labelled(removal, each.zone) for each in placements},
            policy=replace(self.policy or DrainPolicy(), max_nodes=self._at_once),
        ).plan(pool.cluster)
        # A pool whose machines have not joined gets a node with its first successor.
        found = (f for f in drain.findings if f.code != FindingCode.NO_NODES or not placements)
        return removal.around(Plan((*steps,), (*findings,)) + replace(drain, findings=(*found,)))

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
                f"A successor must be in its node's zone, and {pool.cloud} chooses the "
                f"zone. Up to {counted(most - 1, 'more machine')} may start for one, and go again.",
            )

    @property
    def _at_once(self) -> int:
        return (self.policy and self.policy.max_nodes) or 1

    def _remove_machines(self, named: Sequence[NamedMachine], choose: Choice) -> RemoveMachines:
        return RemoveMachines(
            self.pool,
            named=named,
            choose=choose,
            has_successors=True,
            allow=self.consent,
            policy=self.policy,
        )


async def _strays(pool: PoolScope, swap: Swap) -> set[str]:
    nodes = await list_nodes(pool.ctx, pool.cluster.kube) if swap.batch.spares else []
    return {machine.id for machine in swap.strays(pool, nodes)}


def _among(ids: Collection[str]) -> Choice:
    return lambda pool, _: [machine for machine in pool.active if machine.id in ids]


async def _offer(pool: PoolScope) -> Sequence[Finding]:
    """Return what the cloud has to say of one more machine. It raises if there can be none."""
    zones = [machine.zone for machine in pool.active[:1]] or [""]
    change = await pool.cluster.with_retry(lambda: changes.add_machines(pool, zones))
    return change.findings if change else ()


async def _place(removal: RemovalJob, machines: Sequence[NamedMachine]) -> list[Placement]:
    if not machines:
        return []
    buys = any(each.code == FindingCode.BUYS_MACHINES for each in await _offer(removal.pool))
    return await place_successors(removal.pool, machines, removal.nodes, may_retry=not buys)


async def _same_zone(removal: RemovalJob, machines: Sequence[NamedMachine]) -> list[str]:
    return [each.old.id for each in await _place(removal, machines) if each.is_required]


def _as_labelled(removal: RemovalJob, zone: str) -> str:
    """Azure calls a machine's zone 1, and its node's zone eastus-1."""
    there = nodes_of((each for each in removal.pool.machines if each.zone == zone), removal.nodes)
    return there[0].zone if there else zone
