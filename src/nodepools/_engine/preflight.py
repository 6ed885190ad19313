"""What the cloud has to say against a change, before the change."""

from collections.abc import Sequence
from dataclasses import replace

from nodepools._engine.pool_scope import PoolScope
from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding
from nodepools.provider import Intent, PoolState
from nodepools.provider.marks import refuse_later_formats


async def preflight(pool: PoolScope, intent: Intent, staying: Sequence[PoolState]) -> list[Finding]:
    """`staying` are the cluster's other pools, less those that this call removes first."""
    cluster, state = pool.cluster.state, pool.state
    try:
        refuse_later_formats(state.marks)
        return [*await pool.ask(lambda driver: driver.preflight(intent, cluster, state, staying))]
    except BlockedError as error:
        return [replace(each, objects=(pool.id,)) for each in error.findings]


async def side_effects(
    pool: PoolScope, staying: Sequence[PoolState], *, kubernetes: bool = True
) -> Sequence[Finding]:
    """Return what deleting the pool would do to other nodes."""
    cluster = pool.cluster
    read = cluster.read_kube if kubernetes else None
    return await pool.ask(lambda d: d.side_effects(cluster.state, pool.state, staying, read))
