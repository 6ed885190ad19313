"""Whether the controller that must clean up after an object is there to do it."""

import re
from collections.abc import Iterable

from nodepools._engine.objects import Item
from nodepools._engine.teardown.contents import Contents, Resident
from nodepools._kube.nodes import KARPENTER_POOL
from nodepools._kube.storage import Volume

_KARPENTER = "karpenter"
# By the domain of a finalizer, or the name of a driver: what its pods or their images are called.
_ON_NODES = {
    r"(.+\.)?(ingress|service|elbv2|gateway)\.k8s\.aws": "load-balancer-controller|alb-ingress",
    r"karpenter\.(sh|k8s\.aws)": _KARPENTER,
    r"ebs\.csi\.aws\.com": "ebs-csi-controller|csi-provisioner",
}
_IN_CONTROL_PLANE = re.compile(
    r"(.+\.)?(kubernetes\.io|gke\.io|eks\.amazonaws\.com|csi\.azure\.com|k8s\.alibaba)"
    r"|gke\.networking\.io|sandbox\.nodepools\.dev|foregroundDeletion|orphan|"
)


def why_stranded(contents: Contents, item: Item) -> str:
    """Return why nothing would finish the deletion of an object, if that is so."""
    names: Iterable[str] = item["metadata.finalizers"] or ()
    if item.collection.kind == "PersistentVolume":
        names = [Volume.parse(item.body).driver]
    return next(filter(None, (_why_absent(contents, name) for name in names)), "")


def _why_absent(contents: Contents, name: str) -> str:
    domain = name.partition("/")[0]
    if _IN_CONTROL_PLANE.fullmatch(domain):
        return ""
    nodes = {node.name: node for node in contents.nodes if node.ready}
    if not nodes:
        return f"the controller behind {name} has no node to run on"
    called = next((each for key, each in _ON_NODES.items() if re.fullmatch(key, domain)), None)
    if called is None or contents.residents is None:
        return ""
    pods = [each.pod for each in contents.residents if re.search(called, _names(each))]
    if not (hosts := [nodes[p.node] for p in pods if p.ready and p.live and p.node in nodes]):
        return f"the controller behind {name} has no Ready pod"
    if called == _KARPENTER and all(KARPENTER_POOL in node.labels for node in hosts):
        return "Karpenter runs only on machines of its own"
    return ""


def _names(resident: Resident) -> str:
    labels = resident.pod.labels
    apps = (labels.get(key, "") for key in ("app.kubernetes.io/name", "app"))
    return " ".join((resident.pod.name, *apps, *resident.images))
