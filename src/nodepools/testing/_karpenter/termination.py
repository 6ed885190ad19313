"""Drains and ends the machine of a deleted claim, then releases its Node and the claim."""

import math

from nodepools._kube.quantities import duration, moment
from nodepools._model.info import Taint
from nodepools.testing._karpenter.manifests import DO_NOT_DISRUPT
from nodepools.testing._karpenter.view import View, holds
from nodepools.testing._kubernetes import manifests
from nodepools.testing._kubernetes.backend import unless
from nodepools.testing._kubernetes.embedded.scheduler import tolerates
from nodepools.testing._kubernetes.kinds import path_of
from nodepools.testing._kubernetes.objects import Object, dig, timestamp

_DISRUPTED = Taint("karpenter.sh/disrupted")
_DEADLINE = "karpenter.sh/nodeclaim-termination-timestamp"
_STUCK_SECONDS = 60
"""How long past its grace period a pod is waited for."""


def take_down(view: View, claim: Object, evicted: list[str]) -> None:
    """Take every step that can be taken now. The pods that it removes are added to `evicted`."""
    machine = view.fleet.machines.get(claim.name)
    if (node := view.node_of(claim)) and not holds(claim, "InstanceTerminating"):
        view.delete(node)
        if not _vacate(view, claim, node.name, evicted):
            view.retry()
            return
        claim = view.claims[claim.name]
    if machine:
        if not view.reaches_cloud:
            return
        view.fleet.terminate(machine)
        claim = view.report(claim, "InstanceTerminating")
        if machine.state != "stopped":
            return
        if node := view.node_of(claim):
            view.release(node)
        view.kubernetes.remove_node(machine.node)
        view.nodes.pop(machine.node, None)
        del view.fleet.machines[claim.name]
    view.release(claim)


def _vacate(view: View, claim: Object, name: str, evicted: list[str]) -> bool:
    node = view.nodes.get(name)
    if node and all(each["key"] != _DISRUPTED.key for each in dig(node, "spec.taints", ())):
        view.patch(node, {"spec": {"taints": manifests.taints(node, (), (_DISRUPTED,))}})
    deadline = _deadline(view, claim)
    if deadline < math.inf and _DEADLINE not in claim.annotations:
        claim = view.patch(claim, {"metadata": {"annotations": {_DEADLINE: timestamp(deadline)}}})
    overdue = view.now >= deadline
    if pods := [pod for pod in view.movable_pods(name) if _must_go(view, pod)]:
        for pod in pods:
            if not pod.is_terminating and _remove(view, pod, by_force=overdue):
                evicted.append(f"{pod.namespace}/{pod.name}")
        view.set_condition(claim, "Drained", "Unknown", "Draining")
        return False
    claim = view.report(claim, "Drained")
    attachments = view.kubernetes.peek("VolumeAttachment")
    if not overdue and any(dig(each, "spec.nodeName") == name for each in attachments):
        view.set_condition(claim, "VolumesDetached", "Unknown", "AwaitingVolumeDetachment")
        return False
    view.report(claim, "VolumesDetached")
    return True


def _deadline(view: View, claim: Object) -> float:
    if (grace := duration(dig(claim, "spec.terminationGracePeriod", ""))) is None:
        return math.inf
    return (moment(claim["metadata"]["deletionTimestamp"]) or view.now) + view.seconds(grace)


def _must_go(view: View, pod: Object) -> bool:
    due = moment(dig(pod, "metadata.deletionTimestamp")) or math.inf
    return view.now < due + _STUCK_SECONDS and not tolerates(pod["spec"], _DISRUPTED.to_dict())


def _remove(view: View, pod: Object, *, by_force: bool) -> bool:
    options = {"preconditions": {"uid": pod.uid}}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    with unless(403, 404, 409, 429, 500):
        if by_force:
            view.kubernetes.request("DELETE", path_of(pod), options | {"gracePeriodSeconds": 1})
            return True
        if pod.annotations.get(DO_NOT_DISRUPT) != "true":
            body = eviction | {"deleteOptions": options}
            view.kubernetes.request("POST", f"{path_of(pod)}/eviction", body)
            return True
    return False
