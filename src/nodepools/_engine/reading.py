"""Reading pools and their machines, for the calls that only look."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.lookalikes import confirmed_absence
from nodepools._engine.nodes import machine_key
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.stopped import has_stopped_machines, stopped_nodes
from nodepools._engine.unmanaged import unmanaged_pools
from nodepools._kube import Node
from nodepools._model.errors import NotFoundError, UnreachableError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.wording import Advice, Option
from nodepools.provider import Machine, MachineState, PoolState


async def read_pool(pool: PoolScope) -> PoolScope:
    try:
        await pool.refresh()
    except NotFoundError:
        raise NotFoundError((await confirmed_absence(pool)).message) from None
    return pool


async def read_every_pool(cluster: ClusterScope) -> list[PoolScope]:
    """Return the managed pools, and those of the other kinds that can be listed."""
    managed = await cluster.with_retry(cluster.list_pools)
    return await read_pools(cluster, [*managed, *await unmanaged_pools(cluster)])


async def read_pools(cluster: ClusterScope, listing: Sequence[PoolState]) -> list[PoolScope]:
    """Return them by name. One that is seen to have gone since the listing is left out."""
    pools = [PoolScope(cluster, cluster.ref.listed_pool(state)) for state in listing]
    reads = (pool.refresh(listed=state) for pool, state in zip(pools, listing, strict=True))
    for pool, error in zip(pools, await cluster.ctx.settle(reads), strict=True):
        if error and (cluster.absence or not pool.absence):
            raise error
    return sorted((pool for pool in pools if not pool.absence), key=lambda pool: pool.ref.name)


def machines_with_nodes(
    pool: PoolScope, nodes: Sequence[Node]
) -> Iterator[tuple[Machine, Node | None]]:
    """Yield each of a pool's machines, stopped ones too, and its node if it has one."""
    # A machine that has registered twice is best told by the node that is alive.
    by_key = {machine_key(node): node for node in sorted(nodes, key=lambda node: node.ready)}
    by_key.pop("", None)
    for machine in (*pool.machines, *pool.stopped):
        yield machine, by_key.get(machine_key(machine))
    if has_stopped_machines(pool) and not pool.stopped:  # The cloud does not list them.
        for node in stopped_nodes(pool, nodes):
            yield machine_behind(node, MachineState.STOPPED), node


def machine_behind(node: Node, state: MachineState) -> Machine:
    return Machine(node.provider_id or node.name, node.provider_id, state)


@contextmanager
def needing_kubernetes(cluster: ClusterScope) -> Iterator[None]:
    """Say how else to reach an API server that does not answer."""
    try:
        yield
    except UnreachableError as error:
        error.findings += (no_kubernetes(cluster),)
        raise


def no_kubernetes(cluster: ClusterScope) -> Finding:
    fix = "Pass a kubeconfig that reaches it"
    if cluster.access.kubeconfig is not None:
        fix = "Check the kubeconfig's server, and the network between here and there"
    if cluster.can_skip_kubernetes:
        fix = Advice(fix, ", or pass ", Option("drain", False), " to do without")
    return Finding(FindingCode.NO_KUBERNETES, "This call needs the API server.", fix=fix + ".")
