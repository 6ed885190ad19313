"""The machines that are to take the place of some nodes, before they exist."""

from collections import Counter
from collections.abc import Collection

from nodepools._drain.plan.scheduling.growth import ZONE_KEY
from nodepools._drain.plan.scheduling.shapes import is_device
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._drain.request import DrainRequest, NodeGroup
from nodepools._kube import Node, Pod
from nodepools._kube.nodes import HOSTNAME_LABEL
from nodepools._kube.selectors import matches, matches_any


def foresee_successors(snapshot: Snapshot, request: DrainRequest) -> None:
    """Add a healthy, empty copy of each node that is to be cloned."""
    for name, zone in request.cloned.items():
        if node := snapshot.nodes.items.get(name):
            pools = (g for g in request.groups if g.identity and matches(g.identity, node.labels))
            snapshot.nodes.offer(_successor(snapshot, node, zone, next(pools, None)))


def successor_of(name: str) -> str:
    return f"successor of {name}"


def _successor(snapshot: Snapshot, node: Node, zone: str, pool: NodeGroup | None) -> Node:
    """A sick node may have taints of its own, and may list fewer devices than its pods hold."""
    name, pods = successor_of(node.name), [pod for pod in snapshot.pods_on(node.name) if pod.live]
    held = sum((Counter(dict(pod.holds)) for pod in pods), Counter[str]())
    room = Counter(node.allocatable) | Counter({k: n for k, n in held.items() if is_device(k)})
    for pod in pods:
        if pod.owner.kind in ("DaemonSet", "Node"):
            room.subtract(dict(pod.holds))
    labels = {
        key: name if value == node.name or key == HOSTNAME_LABEL else value
        for key, value in node.labels.items()
    }
    if zone != node.zone:
        labels |= {key: zone for key in labels if ZONE_KEY.search(key)}
    return node._replace(
        name=name,
        uid=name,
        version=snapshot.nodes.version + 1,
        provider_id="",
        labels=labels,
        taints=tuple(each for each in node.taints if pool and each in pool.taints),
        allocatable=room,
        ready=True,
        silent=False,
        unschedulable=False,
        cordon=None,
    )


def tied_to_their_zone(snapshot: Snapshot, names: Collection[str]) -> set[str]:
    """Return those with a pod whose disk, affinity or hard spread has a say in its zone."""

    def is_tied(pod: Pod) -> bool:
        needs = pod.needs
        every = [needs.terms, *(volume.terms or () for volume in snapshot.volumes_of(pod))]
        keys = [each.key for terms in every for term in terms for each in term]
        keys += (each.topology_key for each in (*needs.affinity, *needs.anti_affinity))
        keys += (each.topology_key for each in needs.spreads)
        return any(map(ZONE_KEY.search, keys))

    pods = (pod for name in names for pod in snapshot.pods_on(name) if not pod.finished)
    tied = {pod.node for pod in pods if pod.owner.kind != "DaemonSet" and is_tied(pod)}
    # A pod that has left already may be waiting for a node in the zone of its disk.
    disks = [v.terms for pod in snapshot.pods_on("") for v in snapshot.volumes_of(pod) if v.terms]
    nodes = filter(None, map(snapshot.nodes.items.get, names))
    return tied | {n.name for n in nodes if any(matches_any(each, n.selectable) for each in disks)}
