"""`list_workloads`: it reads what a plan to delete the pool reads, and judges as that does."""

from collections.abc import Sequence
from dataclasses import replace

from nodepools._drain import Consent, DrainPolicy, DrainRequest
from nodepools._drain.plan.load import SnapshotLoader
from nodepools._drain.plan.workloads import Census
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.node_groups import with_growth
from nodepools._engine.nodes import is_right_cluster, machine_key, missing_nodes, nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.reading import needing_kubernetes, read_every_pool, read_pool
from nodepools._engine.refs import PoolRef
from nodepools._engine.rest import of_none
from nodepools._engine.unmanaged import every_pool
from nodepools._kube import Purpose
from nodepools._kube.selectors import equal_to
from nodepools._model.contents import WorkloadInfo
from nodepools._model.display import Listing
from nodepools._model.errors import AccessDeniedError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import counted
from nodepools.provider import PoolState


async def list_workloads(
    cluster: ClusterScope, only: PoolRef | None = None
) -> Listing[WorkloadInfo]:
    pools = [await read_pool(PoolScope(cluster, only))] if only else await read_every_pool(cluster)
    if only and not pools[0].machines:
        return Listing([], WorkloadInfo)
    listing = await every_pool(cluster) if only else [pool.state for pool in pools]

    loader = SnapshotLoader(cluster.ctx, cluster.kube)
    with needing_kubernetes(cluster):
        await loader.read(_deletion(cluster, pools, listing))
    if needed := [finding for finding in loader.findings if finding.blocking]:
        raise AccessDeniedError("Kubernetes denies a right to list what runs.", findings=needed)
    nodes = loader.snapshot.nodes.items.values()
    if not any(nodes_of(pool.machines, nodes) for pool in pools):
        await is_right_cluster(cluster, nodes)

    census = Census(loader.snapshot, cluster.ctx.clock.time())
    for pool in pools:
        if names := sorted(node.name for node in nodes_of(pool.machines, nodes)):
            census.add(pool.ref.name, names, _deletion(cluster, [pool], listing))
    unseen = [replace(f, fix="", blocking=False) for p in pools for f in missing_nodes(p, nodes)]
    if not only and (others := len(of_none(pools, nodes))):
        message = f"What runs on {counted(others, 'node')} of no pool is not listed."
        unseen.append(Finding(FindingCode.OTHER_KIND, message))
    return Listing(census.rows(), WorkloadInfo, [*loader.findings, *unseen])


def _deletion(
    cluster: ClusterScope, pools: Sequence[PoolScope], listing: Sequence[PoolState] | None
) -> DrainRequest:
    keys = {machine_key(machine) for pool in pools for machine in pool.active} - {""}
    request = DrainRequest(
        Purpose.DELETE,
        lambda node: machine_key(node) in keys,
        Consent(),
        DrainPolicy(),
        groups_seen_at=cluster.ctx.clock.time() - cluster.ctx.elapsed,
        may_remove=True,
        dead_ends=[equal_to(pool.state.identity_labels) for pool in pools],
    )
    return with_growth(request, cluster, listing, {pool.state.key for pool in pools})
