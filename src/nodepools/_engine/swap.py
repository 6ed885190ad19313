"""The machines that take the place of named ones, and the zones that they must be in.

Most clouds put a new machine in the emptiest zone. To get one in another, we add machines until
one lands there. The rest are removed again with the old ones.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from nodepools._drain import nodes_tied_to_zone, uncordon
from nodepools._engine import changes
from nodepools._engine.nodes import machine_key, nodes_of, zone_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.readiness import raise_if_hopeless, resume_growth
from nodepools._engine.removal_job import RemovalJob
from nodepools._engine.removal_log import Batch, Job, NamedMachine, digest, machines_for
from nodepools._kube import Node, Purpose, list_nodes
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed
from nodepools.provider import Change, Machine, MachineState

_MOST_SPARES = 6
"""For one successor. That covers the fullest zone among four."""


class Placement(NamedTuple):
    old: NamedMachine
    zone: str
    """Where its successor is expected."""
    is_required: bool
    launches: int
    """The most that it takes to get one there."""


async def place_successors(
    pool: PoolScope, machines: Sequence[NamedMachine], nodes: Collection[Node], *, may_retry: bool
) -> list[Placement]:
    """Keep a zone that pods need, that would be left empty, or that the cloud would refill."""
    capabilities, placements = pool.capabilities, []
    tied = await nodes_tied_to_zone(
        pool.ctx, pool.cluster.kube, [m.node for m in machines if m.node]
    )
    counts = Counter(dict.fromkeys(pool.state.template.zones, 0))
    counts.update(filter(None, _zones(pool.active, nodes).values()))
    for old in machines:
        if capabilities.chooses_zone or not old.zone or old.zone not in counts:
            placements.append(Placement(old, old.zone, False, 1))
            continue
        here, emptiest = counts[old.zone], min(counts, key=lambda z: (counts[z], z == old.zone))
        launches = sum(max(here + 1 - count, 0) for count in counts.values())
        is_last = here == 1 and len(counts) > 1
        is_refilled = capabilities.rebalances_zones and here <= counts[emptiest]
        matters = old.node in tied or is_last or is_refilled
        if matters and may_retry and launches <= 1 + _MOST_SPARES:
            placements.append(Placement(old, old.zone, True, launches))
        else:
            placements.append(Placement(old, emptiest, False, 1))
            counts.update({old.zone: -1})
            counts.update([emptiest])
    return placements


async def add_successors(removal: RemovalJob, job: Job) -> "Swap":
    """Return once each machine of the batch has a successor that is a Ready node."""
    pool, swap, nodes = removal.pool, Swap.of(job), list[Node]()
    polling = pool.cluster.polling()

    async def next_change() -> Change | None:
        nonlocal swap
        await pool.list_machines()
        lacking = swap.lacking(pool, nodes)
        if not lacking:
            return None
        if swap.awaits_machines(pool, nodes):  # They do not come while its launches are paused.
            return await changes.resize(pool, pool.state.sizing) if pool.state.paused else None
        if spares := swap.unpaired(pool, nodes):
            swap = Swap.of(await removal.note_spares([each.id for each in spares]))
        return await changes.add_machines(pool, [old.zone for old in lacking])

    await resume_growth(pool, lacking=lambda: len(swap.lacking(pool, removal.nodes)))
    while True:
        nodes = await list_nodes(pool.ctx, pool.cluster.kube)
        await pool.refresh()
        if not machines_for(swap.old, pool.active, nodes):
            break
        await pool.reconcile(next_change)
        ready = swap.ready_successors(pool, nodes)
        if len(ready) == len(swap.old):
            # A stopped machine comes back with its cordon, and an overruled call leaves its own.
            if shut := [
                n for n in ready.values() if n.cordoned_for in (Purpose.PARK, Purpose.SCALE)
            ]:
                await uncordon(pool.ctx, pool.cluster.kube, shut)
            break
        raise_if_hopeless(pool)
        waiting = [old.title for old in swap.old if old.id not in ready]
        findings = [*pool.problems(), *(_not_ready(pool, each) for each in waiting)]
        await polling.wait(f"a Ready successor to {listed(waiting)}", explain=findings.copy)
    # A twin may have noted spares that this call has not seen.
    return replace(swap, batch=(await removal.note_spares(())).batch or swap.batch)


@dataclass(frozen=True)
class Swap:
    """The old machines of one batch and their successors, in the pool as it was last read."""

    batch: Batch
    old: Sequence[NamedMachine]

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(job.batch or Batch([], [], [], []), job.under_way)

    def successors(self, pool: PoolScope, nodes: Collection[Node]) -> dict[str, Machine]:
        """Pair old machines, by id, with new ones. A twin or a rerun pairs them in the same way."""
        free, paired, batch = _zones(self._newcomers(pool), nodes), {}, self.batch
        for old in sorted(self.old, key=lambda old: old.id not in batch.same_zone):
            if new := next((each for each, zone in free.items() if zone == old.zone), None):
                paired[old.id] = new
                del free[new]
        has_given_up = len(batch.spares) >= _MOST_SPARES * len(batch.same_zone)
        anywhere = (old.id for old in self.old if has_given_up or old.id not in batch.same_zone)
        return paired | dict(zip([id for id in anywhere if id not in paired], free, strict=False))

    def lacking(self, pool: PoolScope, nodes: Collection[Node]) -> list[NamedMachine]:
        """Return the old machines that have no successor."""
        paired = self.successors(pool, nodes)
        return [old for old in self.old if old.id not in paired]

    def ready_successors(self, pool: PoolScope, nodes: Collection[Node]) -> dict[str, Node]:
        return {
            old: node
            for old, new in self.successors(pool, nodes).items()
            for node in nodes_of([new], nodes)
            if node.ready and new.state is MachineState.RUNNING
        }

    def unpaired(self, pool: PoolScope, nodes: Collection[Node]) -> list[Machine]:
        paired = self.successors(pool, nodes).values()
        return [each for each in self._newcomers(pool) if each not in paired]

    def departing(self, pool: PoolScope, nodes: Collection[Node]) -> list[Machine]:
        return machines_for(self.old, pool.active, nodes) + self._spares(pool)

    def strays(self, pool: PoolScope, nodes: Collection[Node]) -> list[Machine]:
        """Return the spares that have brought the cluster a zone, which topology spread counts."""
        spares = self._spares(pool)
        theirs = {node.name for node in nodes_of(spares, nodes)}
        zones = {node.zone for node in nodes if node.name not in theirs}
        return [m for m in spares if any(n.zone not in zones for n in nodes_of([m], nodes))]

    def awaits_machines(self, pool: PoolScope, nodes: Collection[Node]) -> bool:
        """Whether the cloud has been asked for one whose zone is not known yet."""
        unplaced = self.batch.same_zone and not all(_zones(self._newcomers(pool), nodes).values())
        return bool(unplaced) or pool.state.sizing.size > len(pool.active)

    def _spares(self, pool: PoolScope) -> list[Machine]:
        return [each for each in pool.active if each.id in self.batch.spares]

    def _newcomers(self, pool: PoolScope) -> list[Machine]:
        known = {*self.batch.peers, *map(digest, self.batch.spares)}
        return sorted((m for m in pool.active if digest(m.id) not in known), key=machine_key)


def _zones(machines: Sequence[Machine], nodes: Collection[Node]) -> dict[Machine, str]:
    node_of = {machine_key(node): node for node in nodes}
    return {each: zone_of(each, node_of.get(machine_key(each) or "-")) for each in machines}


def _not_ready(pool: PoolScope, name: str) -> Finding:
    message = f"{name} has no Ready successor yet, and has not been touched."
    return pool.finding(FindingCode.NOT_READY, message)
