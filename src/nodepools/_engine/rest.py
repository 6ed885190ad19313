"""What a call on `ALL` pools leaves out: those of other kinds, and the nodes of no pool."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.reading import machines_with_nodes, read_pools
from nodepools._engine.record import is_in
from nodepools._engine.unmanaged import if_prompt, unmanaged_pools
from nodepools._kube import Node
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Phase
from nodepools._model.values import counted, listed
from nodepools._model.wording import EVERY_KIND, Advice, Verb

_NAME_THEM = Advice("To include it, name it too, or pass ", EVERY_KIND, ".")


@dataclass(frozen=True)
class Rest:
    pools: Sequence[PoolScope]
    nodes: Sequence[Node]
    """Those of none of the call's own pools, if it has seen the cluster's nodes."""

    def left_running(self) -> Iterator[Finding]:
        for pool in (each for each in self.pools if each.active or each.state.sizing.on_demand):
            pairs = machines_with_nodes(pool, self.nodes)
            names = sorted(n.name if n else m.id for m, n in pairs if m in pool.active)
            machines = (
                f"{counted(len(names), 'machine')}: {listed(names)}" if names else "no machine"
            )
            message = f"{pool.ref.name} is no managed pool, so it is left running with {machines}."
            if pool.state.sizing.on_demand:
                message += " It may start machines for the pods that are evicted."
            yield pool.finding(FindingCode.LEFT_RUNNING, message, _NAME_THEM)
        if strays := sorted(node.name for node in of_none(self.pools, self.nodes) if node.ready):
            yield Finding(
                FindingCode.LEFT_RUNNING,
                f"The nodes of no pool that can be listed are left running: {listed(strays)}.",
                tuple(f"node/{name}" for name in strays),
                Advice(
                    "Drain them with ", Verb("open_nodes"), ", and end them where they were made."
                ),
            )

    def still_parked(self) -> Iterator[Finding]:
        for pool in self.pools:
            if is_in(pool.state, [Phase.PARKING, Phase.PARKED]) and pool.standing_record:
                message = f"{pool.ref.name} is no managed pool, so it is left parked."
                yield pool.finding(FindingCode.STILL_PARKED, message, _NAME_THEM)


async def read_others(cluster: ClusterScope, *, kubernetes: bool) -> list[PoolScope]:
    """Return as many as can be read without holding up the call, which is not about them."""
    listing = await unmanaged_pools(cluster, kubernetes=kubernetes)
    return await if_prompt(cluster, lambda: read_pools(cluster, listing)) or []


def of_none(pools: Sequence[PoolScope], nodes: Collection[Node]) -> list[Node]:
    machines = (each for pool in pools for each in (*pool.machines, *pool.stopped))
    taken = {node.name for node in nodes_of(machines, nodes)}
    return [node for node in nodes if node.name not in taken]
