"""The machines that are to take the place of some nodes, before they exist."""

from collections import Counter
from collections.abc import Collection, Mapping

from nodepools._drain.plan.scheduling.growth import ZONE_KEY
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import Node, Pod

_HOSTNAME = "kubernetes.io/hostname"
_OF_ITS_CONDITION = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler")


def add_successors(snapshot: Snapshot, zones: Mapping[str, str]) -> None:
    """Add a healthy, empty copy of each of these nodes, in the zone that is given for it."""
    for name, zone in zones.items():
        if node := snapshot.nodes.items.get(name):
            snapshot.nodes.offer(_successor(snapshot, node, zone))


def successor_of(name: str) -> str:
    return f"successor of {name}"


def _successor(snapshot: Snapshot, node: Node, zone: str) -> Node:
    name, room = successor_of(node.name), Counter(node.allocatable)
    for pod in snapshot.pods_on(node.name):
        if pod.live and pod.owner.kind in ("DaemonSet", "Node"):
            room.subtract(dict(pod.holds))
    labels = {
        key: name if value == node.name or key == _HOSTNAME else value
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
        taints=tuple(each for each in node.taints if not each.key.startswith(_OF_ITS_CONDITION)),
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
    return {pod.node for pod in pods if pod.owner.kind != "DaemonSet" and is_tied(pod)}
