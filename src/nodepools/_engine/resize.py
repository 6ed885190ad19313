"""What `restore` and `scale` share: both end with a pool in service and without a record."""

from collections.abc import Callable, Sequence
from functools import partial

from nodepools._drain import Baseline, uncordon
from nodepools._engine import changes, parked_workloads, record_copy
from nodepools._engine.nodes import checked_nodes, nodes_of, still_cordoned
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.readiness import resume_growth, until_ready
from nodepools._kube import Node, Purpose, list_nodes
from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding
from nodepools._runtime import Task
from nodepools.provider import Change, Sizing
from nodepools.provider.marks import RECORD


async def check_before_growing(drain: PoolDrain) -> list[Finding]:
    """Fail now if new nodes could not be seen, and note the cordons that are no later call's."""
    pool = drain.pool
    nodes = await checked_nodes(pool.cluster, [pool])
    drain.cordoned_before = {node.name for node in nodes if node.cordoned_for}
    has_record = RECORD in pool.state.marks
    return await parked_workloads.blockers(pool.cluster, pool.state) if has_record else []


async def grow(pool: PoolScope, goal: Sizing) -> Change | None:
    pause = None if pool.capabilities.resizes_while_autoscaling else await changes.stop_growth(pool)
    if pause and not pool.record:
        return None  # Its autoscaler has shrunk it since the plan, and the bounds would be lost.
    return pause or await changes.resize(pool, goal)


async def until_in_service(drain: PoolDrain, *, restoring: bool) -> None:
    if not drain.pool.state.has_size:  # It has no node to wait for until it is resumed.
        await drain.pool.refresh()
        await lift_cordons(drain, restoring=restoring)
        return
    await resume_growth(drain.pool)
    # Stopped machines come back with the cordons that they had, so lift them as they appear.
    lift = partial(_lift, drain, restoring=restoring)
    await until_ready(drain.pool, kubernetes=drain.enabled, on_nodes=lift)


async def lift_cordons(drain: PoolDrain, *, restoring: bool) -> None:
    pool, cluster = drain.pool, drain.pool.cluster
    if drain.enabled and pool.active:
        nodes = await list_nodes(pool.ctx, cluster.kube)
        await _lift(drain, nodes_of(pool.active, nodes), restoring=restoring)
        await uncordon(pool.ctx, cluster.kube, ())  # Surges outlive nodes.
    else:
        await drain.take_back_surges()


async def release_record(drain: PoolDrain, goal: Callable[[], Sizing]) -> None:
    await drain.take_back_surges()
    if drain.enabled:  # First, or a later step would take the record for lost, and put it back.
        await record_copy.remove(drain.pool)
    await release_pool(drain.pool, goal)


async def release_pool(pool: PoolScope, goal: Callable[[], Sizing]) -> None:
    """Put the autoscaling back, and then remove the record."""
    if holds_record := bool(pool.owned_phases):
        pool.owned_phases = (*pool.owned_phases, None)

    async def next_change() -> Change | None:
        """The record goes only on a read that shows the bounds back: a twin may pause them."""
        bounds = None if pool.keeps_pause else await changes.set_autoscaling(pool, goal())
        return bounds or (await changes.set_record(pool, None) if holds_record else None)

    await pool.reconcile(next_change)


async def unless_twin_finishes(
    pool: PoolScope, task: Task[None], is_as_wanted: Callable[[], bool]
) -> None:
    """A record that disappears is no cause to stop if the pool is just as we want it."""
    try:
        await task
    except BlockedError:
        is_released = pool.owned_phases and not pool.deleting and RECORD not in pool.state.marks
        if not (is_released and is_as_wanted()):
            raise


async def _lift(drain: PoolDrain, nodes: list[Node], *, restoring: bool) -> None:
    """A restore lifts all our cordons. A scale lifts those that are left over from a removal."""
    pool, before = drain.pool, drain.cordoned_before
    ours = [node for node in nodes if node.cordoned_for]
    if not restoring:
        earlier = (node for node in ours if before is None or node.name in before)
        ours = [node for node in earlier if node.cordoned_for is not Purpose.DRAIN]
    if ours:
        drain.node_names |= {node.name for node in ours}
        if restoring:
            await _remember_what_ran(pool, ours)
        readable = [node for node in nodes if not node.unreadable]
        await uncordon(pool.ctx, pool.cluster.kube, readable if restoring else ours)
    pool.ctx.notice(*still_cordoned(pool, (node for node in nodes if node not in ours)))


async def _remember_what_ran(pool: PoolScope, nodes: Sequence[Node]) -> None:
    """A park that stopped halfway has told only its nodes what ran."""
    ran = Baseline()
    for node in nodes:
        if node.cordon and node.cordon.purpose is Purpose.PARK:
            ran.add(node.cordon.ready_before, node.cordon.api_versions)
    if ran.ready:
        await parked_workloads.remember(pool.cluster, pool.state, ran)
