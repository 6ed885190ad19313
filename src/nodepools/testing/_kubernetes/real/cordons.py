"""The one duty of the node lifecycle controller that a cluster without kubelets needs."""

from nodepools.testing._kubernetes.kinds import path_of
from nodepools.testing._kubernetes.objects import Object, dig
from nodepools.testing._kubernetes.standins import Send

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def taint_if_cordoned(node: Object, send: Send) -> None:
    """A topology spread with `nodeTaintsPolicy: Honor` goes by this taint, not by the cordon."""
    taints = dig(node, "spec.taints", [])
    others = [taint for taint in taints if taint["key"] != _CORDON["key"]]
    is_cordoned = bool(dig(node, "spec.unschedulable"))
    if is_cordoned != (taints != others):
        spec = {"taints": [*others, _CORDON] if is_cordoned else others or None}
        unchanged = {"resourceVersion": str(node.version)}
        send("PATCH", path_of(node), {"metadata": unchanged, "spec": spec})
