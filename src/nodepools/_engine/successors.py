"""The machines that take the place of named ones, and the zones that they must be in.

Most clouds put a new machine in the emptiest zone. To get one in another, we add machines until
one lands there. The rest are removed again with the old ones.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodepools._drain import nodes_tied_to_zone, uncordon
from nodepools._engine.nodes import machine_key, nodes_of, zone_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.readiness import raise_if_hopeless, resume_growth
from nodepools._engine.removal_job import digest, machines_for
from nodepools._engine.removal_log import Batch, NamedMachine
from nodepools._kube import Node, list_nodes
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed
from nodepools.provider import Change, Machine, MachineState

_MOST_FOR_ONE = 7
"""The launches that we spend on one zone. That covers a fullest zone among four."""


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
    """Keep a zone where pods need it, or where the cloud would even the zones out by itself."""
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
        matters = old.node in tied or (capabilities.rebalances_zones and here <= counts[emptiest])
        if matters and may_retry and launches <= _MOST_FOR_ONE:
            placements.append(Placement(old, old.zone, True, launches))
        else:
            placements.append(Placement(old, emptiest, False, 1))
            counts.update({old.zone: -1})
            counts.update([emptiest])
    return placements


@dataclass(frozen=True)
class Succession:
    """One batch, beside the pool as it was last read."""

    batch: Batch
    old: Sequence[NamedMachine]
    size: int
    """What the pool's size is to be afterwards."""

    async def add_successors(self, pool: PoolScope) -> None:
        """Return once each old machine has a successor that is a Ready node."""
        polling, nodes = pool.cluster.polling(), list[Node]()

        async def next_change() -> Change | None:
            await pool.list_machines()
            lacking = [old for old in self.old if old.id not in self.successors(pool, nodes)]
            if lacking and not self._awaits_machines(pool, nodes):
                return await pool.add_machines([old.zone for old in lacking])
            return None

        await resume_growth(pool)
        while True:
            nodes = await list_nodes(pool.ctx, pool.cluster.kube)
            await pool.refresh()
            if not machines_for(self.old, pool.active, nodes):
                return
            await pool.reconcile(next_change)
            ready = self.ready_successors(pool, nodes)
            if len(ready) == len(self.old):
                # A stopped machine comes back with the cordon that it had.
                if cordoned := [node for node in ready.values() if node.cordon]:
                    await uncordon(pool.ctx, pool.cluster.kube, cordoned)
                return
            raise_if_hopeless(pool)
            waiting = [old.title for old in self.old if old.id not in ready]
            findings = [*pool.problems(), *(_not_ready(pool, each) for each in waiting)]
            await polling.wait(f"a Ready successor to {listed(waiting)}", explain=findings.copy)

    def successors(self, pool: PoolScope, nodes: Collection[Node]) -> dict[str, Machine]:
        """Pair old machines, by id, with new ones. A twin or a rerun pairs them in the same way."""
        free, paired = _zones(self._newcomers(pool), nodes), {}
        insists = len(free) < 3 * len(self.old) + _MOST_FOR_ONE - 3
        in_order = sorted(self.old, key=lambda old: old.id not in self.batch.same_zone)
        for anywhere in (False, True):
            for old in (each for each in in_order if each.id not in paired):
                will_do = anywhere and not (insists and old.id in self.batch.same_zone)
                if new := next((m for m, z in free.items() if will_do or z == old.zone), None):
                    paired[old.id] = new
                    del free[new]
        return paired

    def ready_successors(self, pool: PoolScope, nodes: Collection[Node]) -> dict[str, Node]:
        return {
            old: node
            for old, new in self.successors(pool, nodes).items()
            for node in nodes_of([new], nodes)
            if node.ready and new.state is MachineState.RUNNING
        }

    def departing(self, pool: PoolScope, nodes: Collection[Node]) -> list[Machine]:
        """Return the old machines, and the new ones that landed in other zones than theirs."""
        old, kept = (
            machines_for(self.old, pool.active, nodes),
            self.successors(pool, nodes).values(),
        )
        unpaired = [each for each in self._newcomers(pool) if each not in kept and each not in old]
        return old + unpaired[::-1][: max(len(pool.active) - len(old) - self.size, 0)]

    def _newcomers(self, pool: PoolScope) -> list[Machine]:
        peers = set(self.batch.peers)
        return sorted((m for m in pool.active if digest(m.id) not in peers), key=machine_key)

    def _awaits_machines(self, pool: PoolScope, nodes: Collection[Node]) -> bool:
        """Whether the cloud has been asked for one whose zone is not known yet."""
        unplaced = self.batch.same_zone and not all(_zones(self._newcomers(pool), nodes).values())
        return bool(unplaced) or pool.state.sizing.size > len(pool.active)


def _zones(machines: Sequence[Machine], nodes: Collection[Node]) -> dict[Machine, str]:
    node_of = {machine_key(node): node for node in nodes}
    return {each: zone_of(each, node_of.get(machine_key(each) or "-")) for each in machines}


def _not_ready(pool: PoolScope, name: str) -> Finding:
    message = f"{name} has no Ready successor yet, and has not been touched."
    return pool.finding(FindingCode.NOT_READY, message)
