"""Takes a claim from its creation to a Node that is ready for pods."""

from nodepools._kube.quantities import moment
from nodepools.testing._karpenter.machines import UNREGISTERED
from nodepools.testing._karpenter.manifests import FINALIZER, INSTANCE_TYPE, owned_by
from nodepools.testing._karpenter.provisioning import capacity_of
from nodepools.testing._karpenter.view import View, holds
from nodepools.testing._kubernetes import manifests
from nodepools.testing._kubernetes.objects import Object

_LAUNCH_SECONDS = 300


def bring_up(view: View, claim: Object) -> None:
    if FINALIZER not in claim.finalizers:
        claim = view.patch(claim, {"metadata": {"finalizers": [*claim.finalizers, FINALIZER]}})
    machine = view.fleet.machines.get(claim.name)
    if not (machine := machine or (view.fleet.launch(claim) if view.reaches_cloud else None)):
        _await_launch(view, claim)
        return
    room = capacity_of(view, machine.spec.labels[INSTANCE_TYPE])
    launched = {"providerID": machine.provider_id, "capacity": room, "allocatable": room}
    claim = view.report(claim, "Launched", **launched)
    node = view.node_of(claim)
    if node.is_terminating if node else holds(claim, "Registered"):
        view.delete(claim)
    elif node and not holds(claim, "Initialized"):
        _register(view, claim, node)


def _await_launch(view: View, claim: Object) -> None:
    created = moment(claim["metadata"]["creationTimestamp"]) or view.now
    if view.now - created > view.seconds(_LAUNCH_SECONDS, at_least=2):
        view.delete(claim)
    else:
        view.set_condition(claim, "Launched", "Unknown", "LaunchFailed")
        view.retry()


def _register(view: View, claim: Object, node: Object) -> None:
    metadata = {
        "labels": {"karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"},
        "annotations": dict(claim.annotations),
        "finalizers": list(dict.fromkeys([*node.finalizers, FINALIZER])),
        "ownerReferences": [owned_by(claim)],
    }
    taints = manifests.taints(node, (UNREGISTERED,), ())
    view.patch(node, {"metadata": metadata, "spec": {"taints": taints}})
    view.report(claim, "Registered", "Ready", "Initialized", nodeName=node.name)
