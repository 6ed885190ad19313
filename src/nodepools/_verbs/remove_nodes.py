"""`remove_nodes`: exactly the named machines go, and the pool gets smaller by as many."""

from collections import Counter
from collections.abc import Iterator, Sequence

from nodepools._engine.nodes_operation import NodesOperation
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.preflight import preflight
from nodepools._engine.record import record_to_keep
from nodepools._engine.removal_job import RemovalJob
from nodepools._engine.removal_log import NamedMachine, machines_for
from nodepools._engine.remove_machines import RemoveMachines
from nodepools._engine.specs import bounds_setter
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan
from nodepools._model.wording import Advice, Verb
from nodepools.provider import Intent


class RemoveNodes(NodesOperation):
    replaces = False

    async def _run_batches(self, removal: RemovalJob) -> None:
        while job := await removal.next_batch(most=None, same_zone=None):
            await self._remove_machines(job.under_way).run(removal.pool.cluster)
            await removal.end_batch(job.under_way)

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
        own = (each for each in findings if each not in drain.findings)
        return removal.around(Plan(findings=tuple(own)) + drain)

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
        lower = bounds_setter(pool.ref)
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
