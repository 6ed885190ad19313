"""What a verb needs to know of a cluster before a drain, or without one."""

from collections.abc import Collection
from typing import Any

from nodepools._drain.consent import Consent
from nodepools._drain.plan import annotations, daemons, data
from nodepools._drain.plan.backends import dead_webhooks
from nodepools._drain.plan.caller import Caller, caller_on
from nodepools._drain.plan.load import SnapshotLoader
from nodepools._drain.plan.successors import tied_to_their_zone
from nodepools._kube import API_SERVER, KubeClient, Pod, Store, list_nodes
from nodepools._kube.listing import PODS, read_pages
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
    loader = SnapshotLoader(ctx, client)
    snapshot = loader.snapshot
    await loader.read_volumes()
    lost = data.volume_blockers(snapshot, consent, nodes, also_going=also_going, unlisted=unlisted)
    return [*loader.findings, *lost]


async def nodes_to_spare(ctx: Context, client: KubeClient) -> set[str]:
    """Return those with a protected pod or a local volume. A drain's plan names a missing right."""
    loader = SnapshotLoader(ctx, client)
    snapshot = loader.snapshot
    await loader.read_volumes()
    if not snapshot.pods.version:
        await loader.fill(snapshot.pods)
    spared = {
        name for _, names, _ in data.volume_homes(snapshot) if len(names) == 1 for name in names
    }
    for pod in snapshot.pods.items.values():
        protection = daemons.protection if pod.owner.kind == "DaemonSet" else annotations.protection
        if pod.live and protection(pod):
            spared.add(pod.node)
    return spared


async def nodes_tied_to_zone(ctx: Context, client: KubeClient, names: Collection[str]) -> set[str]:
    """A drain's plan names a missing right."""
    loader = SnapshotLoader(ctx, client)
    snapshot = loader.snapshot
    stores: list[Store[Any]] = [snapshot.nodes, snapshot.volumes, snapshot.pods]
    await ctx.together(map(loader.fill, stores))
    return tied_to_their_zone(snapshot, names)


async def webhooks_in_the_way(ctx: Context, client: KubeClient) -> list[Finding]:
    """Return the webhooks that may be keeping new nodes from turning Ready."""
    loader = SnapshotLoader(ctx, client)
    await loader.read_webhooks()
    return list(dead_webhooks(loader.snapshot))


async def caller_inside(ctx: Context, client: KubeClient) -> list[Finding]:
    """Object if the caller runs anywhere in this cluster."""
    caller, nodes, pods = Caller.identify(), await list_nodes(ctx, client), []
    if caller.in_pod:
        pods = (await ctx.fetch(API_SERVER, lambda: read_pages(client, PODS, Pod.parse, {}))).items
    node = caller.node(nodes, pods)
    return [caller_on(node, "Run it from outside the cluster.")] if node else []
