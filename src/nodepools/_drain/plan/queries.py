"""What a verb needs to know of nodes before a drain, or without one."""

from collections.abc import Collection

from nodepools._drain.consent import Consent
from nodepools._drain.plan import annotations, daemons, data
from nodepools._drain.plan.load import SnapshotLoader
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import KubeClient
from nodepools._model.findings import Finding
from nodepools._runtime import Context


async def volumes_lost_with(
    ctx: Context,
    client: KubeClient,
    consent: Consent,
    nodes: Collection[str],
    also_going: Collection[str],
    unlisted: str,
) -> list[Finding]:
    """Object to the data on these nodes, and on the machines with no Node that `unlisted` names."""
    snapshot = Snapshot()
    loader = SnapshotLoader(ctx, client, snapshot)
    await loader.read_volumes()
    lost = data.volume_blockers(snapshot, consent, nodes, also_going=also_going, unlisted=unlisted)
    return [*loader.findings, *lost]


async def nodes_to_spare(ctx: Context, client: KubeClient) -> set[str]:
    """Return those with a protected pod or a local volume. A drain's plan names a missing right."""
    snapshot = Snapshot()
    loader = SnapshotLoader(ctx, client, snapshot)
    await loader.read_volumes()
    await loader.read_pods()
    spared = {
        name for _, names, _ in data.volume_homes(snapshot) if len(names) == 1 for name in names
    }
    for pod in snapshot.pods.items.values():
        protection = daemons.protection if pod.owner.kind == "DaemonSet" else annotations.protection
        if pod.live and protection(pod):
            spared.add(pod.node)
    return spared
