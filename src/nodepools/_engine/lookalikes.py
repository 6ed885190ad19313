"""Telling a pool that is gone from an id that was meant for something which is still there."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.unmanaged import unmanaged_by_kind, unmanaged_pools
from nodepools._kube.client import Object
from nodepools._kube.listing import METADATA, NODES, read_pages
from nodepools._model.errors import BlockedError, InvalidInputError, NodePoolError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import MANAGED
from nodepools._model.values import counted, listed
from nodepools._runtime import RetryableError, Wait
from nodepools.provider import PoolState, kind_of, name_in

_OTHER_KINDS = {
    "karpenter.sh/nodepool": "Karpenter NodePool",
    "karpenter.sh/provisioner-name": "Karpenter Provisioner",
    "alpha.eksctl.io/nodegroup-name": "self-managed node group",
}
_MANAGED = "eks.amazonaws.com/nodegroup"
"""eksctl puts its label on managed nodes too."""
_LONGEST_WAIT = 5.0


async def confirmed_absence(
    pool: PoolScope, *, kubernetes: bool = True, pools: Sequence[PoolState] | None = None
) -> Finding:
    """Return the pool's `absence`, or raise if its name is one that was never this cloud's."""
    cluster, identity, absence = pool.cluster, pool.identity, pool.absence
    assert absence
    if absence.code != FindingCode.POOL_ABSENT or identity.name or identity.uid:
        return absence
    name = pool.ref.key
    pools = await _of_its_kind(pool, pools)
    for other in (each for each in pools or () if _is_slip_for(name, each)):
        raise InvalidInputError(f"There is no pool {pool.id}. Did you mean {other.spec.name}?")
    message, is_managed = absence.message, pool.ref.kind == MANAGED
    if pools is not None:
        others = sorted(each.spec.name for each in pools if each.spec.name != name)
        none = "no pools" if is_managed else "none of that kind"
        message += f" The cluster has {listed(others, most=20) or none}."
    if is_managed and kubernetes and cluster.state.serves_kubernetes:
        _refuse_namesakes(pool, await unmanaged_pools(cluster))
        if (nodes := await _nodes(cluster)) is None:
            message += " Its nodes could not be searched for another kind of pool by that name."
        _refuse_other_kinds(pool, name, nodes or ())
    return replace(absence, message=message)


async def _of_its_kind(
    pool: PoolScope, listing: Sequence[PoolState] | None
) -> Sequence[PoolState] | None:
    if (kind := pool.ref.kind) != MANAGED:
        return (await unmanaged_by_kind(pool.cluster, [kind])).get(kind)
    if listing is None:
        return await pool.cluster.pools_if_allowed()
    return [each for each in listing if kind_of(each.key) == MANAGED]


def _is_slip_for(name: str, pool: PoolState) -> bool:
    """People know a self-managed group by the name in its nodes' label, and not by AWS's."""
    aliases = [name_in(pool.spec.name)]
    aliases += pool.identity_labels.values() if kind_of(pool.key) != MANAGED else ()
    return name != pool.spec.name and name_in(name).casefold() in map(str.casefold, aliases)


def _refuse_namesakes(pool: PoolScope, others: Sequence[PoolState]) -> None:
    for other in others:
        if (other.sizing.size or other.sizing.on_demand) and _is_slip_for(pool.ref.key, other):
            message = (
                f"{pool.cluster.cloud} manages no pool {pool.ref.key}, but there is {other.key}."
            )
            _refuse(pool, message, f"If you mean that, name it as {pool.cluster.id}/{other.key}.")


def _refuse(pool: PoolScope, message: str, fix: str) -> NoReturn:
    finding = pool.finding(FindingCode.OTHER_KIND, message, fix, blocking=True)
    raise BlockedError(f"{pool.id} names another kind of pool.", findings=[finding])


async def _nodes(cluster: ClusterScope) -> list[Object] | None:
    """Ask once and briefly: a pool that is gone must not come to need the API server."""
    ctx, kube = cluster.ctx, cluster.kube
    answer = ctx.spawn(lambda: read_pages(kube, NODES, dict, {}, METADATA).items)
    if not answer.done():
        await Wait(
            min(_LONGEST_WAIT, ctx.deadline.remaining / 2), until=answer.done, is_request=True
        )
    with suppress(NodePoolError, RetryableError):
        return answer.result() if answer.done() else None
    return None


def _refuse_other_kinds(pool: PoolScope, name: str, nodes: Sequence[Object]) -> None:
    labelled = [node.get("metadata", {}).get("labels") or {} for node in nodes]
    for label, kind in _OTHER_KINDS.items():
        values = [each.get(label, "") for each in labelled if _MANAGED not in each]
        if found := [value for value in values if value.casefold() == name.casefold()]:
            _refuse(
                pool,
                f"{found[0]} is a {kind} with {counted(len(found), 'node')}, "
                f"and no pool that {pool.cluster.cloud} manages.",
                f"Drain its nodes by the selector {label}={found[0]}, and remove it with the tool "
                "that made it.",
            )
