"""Pools, as the drain's simulation sees them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import starmap

from nodepools._drain import DrainRequest, NodeGroup
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.record import standing_record
from nodepools._kube.nodes import NodeTaint
from nodepools._kube.selectors import Requirement, equal_to
from nodepools._model.info import Phase, State
from nodepools.provider import PoolState, kind_of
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
        provider_ids=template.like,
        requirements=None if pool.has_size else (*starmap(Requirement, template.requirements),),
        room=template.room,
    )


def as_expected_group(pool: PoolState, *, exists: bool) -> NodeGroup:
    """One that is being filled does not show how large it is going to be."""
    group = as_group(pool)
    return replace(group, headroom=math.inf if exists else group.size, expected=True)


def with_growth(
    request: DrainRequest,
    cluster: ClusterScope,
    pools: Sequence[PoolState] | None,
    departing: Collection[str] = (),
) -> DrainRequest:
    """Add every pool, with the room to grow that those have which stay and are not parked."""
    groups = [
        replace(as_group(pool), headroom=0 if pool.key in departing else headroom(cluster, pool))
        for pool in pools or ()
    ]
    listed = {kind_of(pool.key) for pool in pools or ()}
    is_told = cluster.capabilities.provisions_with in listed
    return replace(
        request,
        groups=groups,
        provisions_nodes=pools is None or (cluster.state.provisions_nodes and not is_told),
        knows_karpenter=any(cluster.capabilities_of(pool).in_cluster for pool in pools or ()),
    )


def headroom(cluster: ClusterScope, pool: PoolState) -> float:
    sizing = pool.sizing
    if not (sizing.autoscales and pool.template.available and is_legible(pool.marks)):
        return 0
    if pool.state in _CANNOT_GROW or (pool.paused and pool.has_size):
        return 0
    record = standing_record(pool, cluster.capabilities_of(pool))
    if record and record.phase in (Phase.PARKING, Phase.PARKED):
        return 0  # Where autoscaling has no switch, a parked pool still has bounds.
    return max(sizing.autoscaling.max - sizing.size, 0) if sizing.autoscaling else math.inf
