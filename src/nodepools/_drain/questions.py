"""What a verb needs to know of nodes before a drain, or without one."""

from collections.abc import Collection

from nodepools._drain import daemons, marks, volumes
from nodepools._drain.consent import Consent
from nodepools._drain.snapshot import Snapshot
from nodepools._drain.survey import Survey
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
    survey = Survey(ctx, client, snapshot)
    await survey.read_volumes()
    lost = volumes.to_losing(snapshot, consent, nodes, also_going=also_going, unlisted=unlisted)
    return [*survey.findings, *lost]


async def nodes_to_spare(ctx: Context, client: KubeClient) -> set[str]:
    """Return those with a protected pod or a local volume. A drain's plan names a missing right."""
    snapshot = Snapshot()
    survey = Survey(ctx, client, snapshot)
    await survey.read_volumes()
    await survey.read_pods()
    spared = {name for _, names, _ in volumes.homes(snapshot) if len(names) == 1 for name in names}
    for pod in snapshot.pods.items.values():
        protection = daemons.protection if pod.owner.kind == "DaemonSet" else marks.protection
        if pod.live and protection(pod):
            spared.add(pod.node)
    return spared
