"""The cluster as one pass of the controller sees it, and the writes that it makes."""

from collections import defaultdict
from functools import cached_property
from typing import Any

from nodepools.testing._karpenter.machines import Fleet
from nodepools.testing._karpenter.manifests import FINALIZER, POOL, node_claim
from nodepools.testing._kubernetes.backend import unless
from nodepools.testing._kubernetes.embedded.selectors import selects
from nodepools.testing._kubernetes.kinds import collection_of, path_of
from nodepools.testing._kubernetes.objects import Json, Object, dig
from nodepools.testing.emulator import Emulator


class View:
    """Its pools, claims and nodes reflect its own writes."""

    def __init__(self, emulator: Emulator[Any], fleet: Fleet) -> None:
        self.emulator = emulator
        self.kubernetes = emulator.kubernetes
        self.fleet = fleet
        self.now = emulator.timeline.time()
        self.again: list[float] = []
        """The seconds after which to look again, even if nothing has changed."""
        self._named = {
            kind: {obj.name: obj for obj in sorted(self.kubernetes.peek(kind), key=_age)}
            for kind in ("NodePool", "NodeClaim", "Node")
        }
        self.pools, self.claims, self.nodes = self._named.values()

    def seconds(self, in_cloud: float, *, at_least: float = 0.1) -> float:
        """Pods and schedulers do not speed up with the cloud, so there is a floor."""
        return max(in_cloud * self.emulator.pace, at_least)

    def retry(self) -> None:
        self.again.append(self.seconds(10))

    @cached_property
    def pods(self) -> dict[str, list[Object]]:
        """Those that have not finished, by node. The node "" has the pending ones."""
        by_node = defaultdict(list)
        for pod in self.kubernetes.peek("Pod"):
            if not pod.is_finished:
                by_node[pod.node].append(pod)
        return by_node

    def movable_pods(self, node: str) -> list[Object]:
        stays = ("DaemonSet", "Node")
        return [p for p in self.pods[node] if not any(each["kind"] in stays for each in p.owners)]

    def claims_of(self, pool: str, *, terminating: bool = False) -> list[Object]:
        ours = (claim for claim in self.claims.values() if claim.labels.get(POOL) == pool)
        return [claim for claim in ours if terminating or not claim.is_terminating]

    def node_of(self, claim: Object) -> Object | None:
        machine = self.fleet.machines.get(claim.name)
        return self.nodes.get(machine.node) if machine else None

    # What the controller depends on

    @cached_property
    def has_controller(self) -> bool:
        own = self._deployments("karpenter")
        return not own or any(map(self._has_ready_pod, own))

    @cached_property
    def reaches_cloud(self) -> bool:
        """A controller that runs in the cluster finds the cloud's API through the cluster's DNS."""
        dns = [each for each in self._deployments("coredns") if each.namespace == "kube-system"]
        return not self._deployments("karpenter") or all(map(self._has_ready_pod, dns))

    @cached_property
    def _all_deployments(self) -> list[Object]:
        return self.kubernetes.peek("Deployment")

    def _deployments(self, name: str) -> list[Object]:
        return [each for each in self._all_deployments if each.name == name]

    def _has_ready_pod(self, deployment: Object) -> bool:
        return any(
            pod.namespace == deployment.namespace
            and pod.is_serving
            and selects(deployment["spec"]["selector"], pod.labels)
            for pods in self.pods.values()
            for pod in pods
        )

    # Writes. One that loses a race raises 404 or 409, and the winner's change starts another pass.

    def create(self, obj: Object) -> Object:
        return self._keep(self.kubernetes.request("POST", collection_of(obj), obj))

    def add_claim(self, pool: Object, labels: Json) -> Object:
        name = f"{pool.name}-{self.emulator.new_hex(5)}"
        return self.create(node_claim(pool, name, labels))

    def patch(self, obj: Object, patch: Json, part: str = "") -> Object:
        metadata = patch.get("metadata", {}) | {"resourceVersion": str(obj.version)}
        body = patch | {"metadata": metadata}
        return self._keep(self.kubernetes.request("PATCH", path_of(obj) + part, body))

    def report(self, obj: Object, *true: str, **status: object) -> Object:
        """Set conditions to True and fields of the status, unless they already are."""
        for name in true:
            if not holds(obj, name):
                obj = self.set_condition(obj, name, "True", name)
        if any(dig(obj, f"status.{key}") != value for key, value in status.items()):
            obj = self.patch(obj, {"status": status}, "/status")
        return obj

    def set_condition(self, obj: Object, name: str, status: str, reason: str) -> Object:
        conditions = obj.conditions_with(self.now, name, status, reason=reason, message="")
        return self.report(obj, conditions=conditions)

    def delete(self, obj: Object) -> None:
        if not obj.is_terminating:
            with unless(404, 409):
                options = {"preconditions": {"uid": obj.uid}}
                answer = self.kubernetes.request("DELETE", path_of(obj), options)
                if answer["kind"] == obj["kind"]:
                    self._keep(answer)
                else:
                    self._named[obj["kind"]].pop(obj.name, None)

    def release(self, obj: Object, finalizer: str = FINALIZER) -> None:
        if finalizer in obj.finalizers:
            kept = [each for each in obj.finalizers if each != finalizer]
            self.patch(obj, {"metadata": {"finalizers": kept}})

    def _keep(self, obj: Object) -> Object:
        self._named[obj["kind"]][obj.name] = obj
        return obj


def holds(obj: Object, condition: str) -> bool:
    return obj.condition(condition).get("status") == "True"


def _age(obj: Object) -> tuple[str, str]:
    return obj["metadata"]["creationTimestamp"], obj.name
