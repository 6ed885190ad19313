"""Binds each pending pod to a node that can take it, spreading a workload's pods."""

from collections import Counter

from nodepools._kube.quantities import thousandths
from nodepools.testing._kubernetes.embedded.admission import needs_of
from nodepools.testing._kubernetes.embedded.selectors import selects_node
from nodepools.testing._kubernetes.embedded.store import Store
from nodepools.testing._kubernetes.objects import Json, Object, dig

CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}

_REQUIRED = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"


def schedule(store: Store) -> None:
    ungated = (pod for pod in store.pods_on("") if not dig(pod, "spec.schedulingGates"))
    if not (pending := [pod for pod in ungated if pod.is_active]):
        return
    nodes = sorted(store.all("Node"), key=lambda each: each.name)
    hosts = [Host(node, store.pods_on(node.name)) for node in nodes]
    for pod in sorted(pending, key=lambda pod: -pod["spec"]["priority"]):
        _place(store, pod, hosts)


def matches(spec: Json, node: Object) -> bool:
    """Tell whether a pod's spec asks for such a node."""
    labelled = spec.get("nodeSelector", {}).items() <= node.labels.items()
    return labelled and selects_node(dig(spec, _REQUIRED), node)


def untolerated(spec: Json, node: Object, *effects: str) -> Json | None:
    taints = (each for each in dig(node, "spec.taints", ()) if each["effect"] in effects)
    return next((taint for taint in taints if not tolerates(spec, taint)), None)


def claims_of(pod: Object) -> list[str]:
    volumes = dig(pod, "spec.volumes", ())
    return [name for each in volumes if (name := dig(each, "persistentVolumeClaim.claimName"))]


def tolerates(spec: Json, taint: Json) -> bool:
    return any(
        each.get("key") in (None, "", taint["key"])
        and each.get("effect") in (None, "", taint["effect"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in spec.get("tolerations", ())
    )


def _family(pod: Object) -> str:
    return str(dig(pod.controller, "uid", ""))


class Host:
    def __init__(self, node: Object, pods: list[Object]) -> None:
        self.node = node
        self.families: Counter[str] = Counter()
        room = dig(node, "status.allocatable", {})
        self._free = Counter({name: thousandths(str(value)) for name, value in room.items()})
        for pod in pods:
            if not pod.is_finished:
                self.take(pod)

    def take(self, pod: Object) -> None:
        self._free.subtract(needs_of(pod))
        self.families[_family(pod)] += not pod.is_terminating

    def objection(self, spec: Json, needs: Counter[str], volumes: list[Object]) -> str:
        node = self.node
        if dig(node, "spec.unschedulable") and not tolerates(spec, CORDON):
            return "node(s) were unschedulable"
        if untolerated(spec, node, "NoSchedule", "NoExecute"):
            return "node(s) had untolerated taint(s)"
        if not matches(spec, node):
            return "node(s) didn't match Pod's node affinity/selector"
        for resource, amount in needs.items():
            if amount > max(self._free[resource], 0):
                return "Too many pods" if resource == "pods" else f"Insufficient {resource}"
        if not all(selects_node(dig(each, "spec.nodeAffinity.required"), node) for each in volumes):
            return "node(s) didn't match PersistentVolume's node affinity"
        return ""


def _place(store: Store, pod: Object, hosts: list[Host]) -> None:
    volumes = [_volume(store, pod.namespace, claim) for claim in claims_of(pod)]
    bound = [volume for volume in volumes if volume]
    if len(bound) < len(volumes):
        _give_up(store, pod, len(hosts), "pod has unbound immediate PersistentVolumeClaims")
        return
    needs, family = needs_of(pod), _family(pod)
    objections = {host: host.objection(pod["spec"], needs, bound) for host in hosts}
    if not (willing := [host for host in hosts if not objections[host]]):
        tally = sorted(f"{count} {why}" for why, count in Counter(objections.values()).items())
        _give_up(store, pod, len(hosts), ", ".join(tally))
        return
    chosen = min(willing, key=lambda host: (host.families[family], host.families.total()))
    chosen.take(pod)
    conditions = pod.conditions_with(store.now(), "PodScheduled", "True")
    binding = {"spec": {"nodeName": chosen.node.name}, "status": {"conditions": conditions}}
    store.patch(pod, binding)


def _volume(store: Store, namespace: str, claim_name: str) -> Object | None:
    claim = store.find("PersistentVolumeClaim", namespace, claim_name)
    if not claim or claim.is_terminating or dig(claim, "status.phase") != "Bound":
        return None
    return store.find("PersistentVolume", "", claim["spec"]["volumeName"])


def _give_up(store: Store, pod: Object, nodes: int, why: str) -> None:
    tally = f"0/{nodes} nodes are available: {why}."
    message = tally if nodes else "no nodes available to schedule pods"
    store.set_condition(pod, "PodScheduled", False, reason="Unschedulable", message=message)
