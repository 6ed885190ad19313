"""Telling a pool that is gone from an id that was meant for something which is still there."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.pool_scope import PoolScope
from nodepools._kube.client import Object
from nodepools._kube.listing import METADATA, NODES, read_pages
from nodepools._model.errors import BlockedError, InvalidInputError, NodePoolError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import counted, listed
from nodepools._runtime import RetryableError, Wait
from nodepools.provider import PoolState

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
    pools = await cluster.pools_if_allowed() if pools is None else pools
    names = sorted(pool.spec.name for pool in pools or ())
    for real in (each for each in names if each != name and each.casefold() == name.casefold()):
        raise InvalidInputError(f"There is no pool {pool.id}. Did you mean {real}?")
    message = absence.message
    if pools is not None:
        others = [each for each in names if each != name]
        message += f" The cluster has {listed(others, most=20) or 'no pools'}."
    if kubernetes and cluster.state.serves_kubernetes:
        if (nodes := await _nodes(cluster)) is None:
            message += " Its nodes could not be searched for another kind of pool by that name."
        _refuse_other_kinds(pool, name, nodes or ())
    return replace(absence, message=message)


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
            finding = pool.finding(
                FindingCode.OTHER_KIND,
                f"{found[0]} is a {kind} with {counted(len(found), 'node')}, "
                f"and no pool that {pool.cluster.cloud} manages.",
                f"Drain its nodes by the selector {label}={found[0]}, and remove it with the tool "
                "that made it.",
                blocking=True,
            )
            raise BlockedError(f"{pool.id} names another kind of pool.", findings=[finding])
