"""Pools, as the drain's simulation sees them."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from nodepools._drain import NodeGroup
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.record import standing_record
from nodepools._kube.nodes import NodeTaint
from nodepools._kube.selectors import equal_to
from nodepools._model.info import Phase, State
from nodepools.provider import PoolState
from nodepools.provider.marks import is_legible

_CANNOT_GROW = (State.DELETING, State.STOPPED)


def as_group(pool: PoolState) -> NodeGroup:
    template, taints = pool.template, (*(pool.spec.taints or ()), *pool.template.added_taints)
    return NodeGroup(
        pool.spec.name,
        identity=equal_to(pool.identity_labels),
        labels={**(pool.spec.labels or {}), **pool.identity_labels},
        taints=[NodeTaint(each.key, each.value, each.effect) for each in taints],
        os=template.os,
        zones=template.zones,
        accelerated=template.accelerated,
        size=pool.sizing.size if pool.spec.size is None else pool.spec.size,
        machine_type=pool.spec.machine_type,
    )


def growing_groups(
    cluster: ClusterScope, pools: Iterable[PoolState], departing: Collection[str] = ()
) -> list[NodeGroup]:
    """Return every pool, with the room to grow that those have which stay and are not parked."""
    return [
        replace(as_group(pool), headroom=0 if pool.key in departing else headroom(cluster, pool))
        for pool in pools
    ]


def headroom(cluster: ClusterScope, pool: PoolState) -> int:
    bounds = pool.sizing.autoscaling
    if bounds is None or pool.state in _CANNOT_GROW or not is_legible(pool.marks):
        return 0
    record = standing_record(pool, cluster.capabilities)
    if record and record.phase in (Phase.PARKING, Phase.PARKED):
        return 0  # Where autoscaling has no switch, a parked pool still has bounds.
    return max(bounds.max - pool.sizing.size, 0)
