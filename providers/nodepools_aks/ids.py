"""AKS's ids: ours and Azure Resource Manager's. Letter case means nothing in either."""

from collections.abc import Mapping
from typing import Any

from nodepools.provider import IdFormat, ResourceId, Segment
from nodepools_aks import clues

SUBSCRIPTION = Segment(
    "SUBSCRIPTION",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "the subscription's id, a UUID, and not its name",
    ignores_case=True,
)
GROUP = Segment(
    "GROUP",
    r"[\w().-]{0,89}[\w()-]",
    "a resource group's name: up to 90 letters, digits and _-.(), with no period at the end",
    ignores_case=True,
)
CLUSTER = Segment(
    "CLUSTER",
    r"[a-z0-9](?:[a-z0-9_-]{0,61}[a-z0-9])?",
    "up to 63 letters, digits, hyphens and underscores, with a letter or digit at each end",
    ignores_case=True,
)
POOL = Segment(
    "POOL",
    r"[a-z][a-z0-9]{0,11}",
    "up to 12 letters and digits, beginning with a letter",
    ignores_case=True,
)

IDS = IdFormat(
    "aks",
    (SUBSCRIPTION, GROUP, CLUSTER),
    POOL,
    shortest_scope=1,
    spellings=(
        r"(?i)(?:https://management\.azure\.com)?/?subscriptions/(?P<SUBSCRIPTION>[^/]*)"
        r"/resourceGroups/(?P<GROUP>[^/]*)/providers/Microsoft\.ContainerService"
        r"/managedClusters/(?P<CLUSTER>[^/]*)(?:/agentPools/(?P<POOL>[^/]*))?",
    ),
    console=clues.shown_on,
    guesses=clues.guesses,
)


def arm_id(subject: ResourceId) -> str:
    """Return the ARM id of a pool, a cluster, a resource group or a subscription."""
    kinds = (
        "subscriptions",
        "resourceGroups",
        "providers/Microsoft.ContainerService/managedClusters",
        "agentPools",
    )
    parts = filter(None, (*subject.parts, subject.pool))
    return "".join(f"/{kind}/{part}" for kind, part in zip(kinds, parts, strict=False))


def node_group_id(subject: ResourceId, cluster: Mapping[str, Any]) -> str | None:
    """Return the ARM id of the resource group that holds a cluster's machines and disks."""
    name = cluster["properties"].get("nodeResourceGroup")
    return f"/subscriptions/{subject.parts[0]}/resourceGroups/{name}" if name else None


def names(subject: ResourceId) -> tuple[str, ...]:
    """Return the SDK's positional arguments: the group, the cluster and the pool."""
    return tuple(filter(None, (*subject.parts[1:], subject.pool)))
