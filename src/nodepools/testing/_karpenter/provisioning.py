"""Decides which claims to create: for pods that have no place, and for static pools."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from nodepools._kube.quantities import thousandths
from nodepools.testing._karpenter.machines import taints_of
from nodepools.testing._karpenter.manifests import AUTO_MODE, INSTANCE_TYPE, POOL, ZONE, is_static
from nodepools.testing._karpenter.view import View, holds
from nodepools.testing._kubernetes import manifests
from nodepools.testing._kubernetes.embedded import scheduler
from nodepools.testing._kubernetes.embedded.admission import needs_of
from nodepools.testing._kubernetes.embedded.scheduler import Host
from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools.testing._kubernetes.objects import Json, Object, dig

_CAPACITY_TYPE = "karpenter.sh/capacity-type"


def capacity_of(view: View, machine_type: str) -> Json:
    return manifests.capacity(NodeSpec("", **view.kubernetes.hardware.get(machine_type, {})))


def usage_of(view: View, pool: Object) -> Counter[str]:
    """In thousandths. As in the real counts, terminating machines are left out."""
    used: Counter[str] = Counter()
    for claim in view.claims_of(pool.name):
        used.update(_amounts(capacity_of(view, claim.labels.get(INSTANCE_TYPE, ""))), nodes=1000)
    return used


def offers(view: View, pool: Object) -> Iterator[Json]:
    """Yield the labels of each machine that a pool could have, those in its emptiest zone first."""
    template, cloud = pool["spec"]["template"], view.fleet.cloud
    requirements = template["spec"]["requirements"]
    allowed = {each["key"]: each["values"] for each in requirements if each["operator"] == "In"}
    labels = {
        _CAPACITY_TYPE: "on-demand",
        **{key: values[0] for key, values in allowed.items()},
        **dig(template, "metadata.labels", {}),
        POOL: pool.name,
    }
    if dig(template, "spec.nodeClassRef.group") == AUTO_MODE["group"]:
        labels["eks.amazonaws.com/compute-type"] = "auto"
    crowd = Counter(claim.labels.get(ZONE) for claim in view.claims_of(pool.name))
    for zone in sorted(allowed.get(ZONE, cloud.zones), key=lambda zone: crowd[zone]):
        for machine_type in allowed.get(INSTANCE_TYPE, [cloud.machine_type]):
            yield labels | {ZONE: zone, INSTANCE_TYPE: machine_type}


def resize(view: View, pool: Object, size: int, ceiling: float = math.inf) -> None:
    """Create claims while fewer than `ceiling` exist, or delete some, the emptiest first."""

    def worth(claim: Object) -> int:
        return len(view.movable_pods(node.name)) if (node := view.node_of(claim)) else -1

    claims = view.claims_of(pool.name)
    room = ceiling - len(view.claims_of(pool.name, terminating=True))
    for _ in range(int(min(size - len(claims), room))):
        view.add_claim(pool, next(offers(view, pool)))
    if len(claims) > size:
        for claim in sorted(claims, key=worth)[: len(claims) - size]:
            view.delete(claim)


def node_limit(pool: Object) -> float:
    return _amounts(dig(pool, "spec.limits", {})).get("nodes", math.inf) / 1000


class Placement:
    """Tries pods on the nodes that there are and will be, and claims more where none has room."""

    def __init__(self, view: View, leaving: Iterable[str]) -> None:
        self.expecting: set[str] = set()
        """The nodes that a pod is counted on to move to."""
        self._view = view
        self._leaving = set(leaving)

    def place(self, pod: Object, *, may_claim: bool = True) -> bool:
        """Return whether a node has room for it already."""
        needs = needs_of(pod)
        if (volumes := self._volumes_of(pod)) is None:
            return False

        def fits(host: Host) -> bool:
            return not host.objection(pod["spec"], needs, volumes)

        host = next(filter(fits, self._hosts), None)
        for pool, labels in self._options() if may_claim and not host else ():
            if fits(new := self._future_host(labels, pool["spec"]["template"]["spec"])):
                self._view.add_claim(pool, labels)
                self._hosts.append(host := new)
                break
        if host:
            host.take(pod)
            self.expecting.add(host.node.name)
        return bool(host and host.node.name)

    @cached_property
    def _hosts(self) -> list[Host]:
        view = self._view
        staying = (node for node in view.nodes.values() if node.name not in self._leaving)
        hosts = [Host(node, view.pods[node.name]) for node in staying if node.is_serving]
        return hosts + [
            self._future_host(dict(claim.labels), claim["spec"])
            for claim in view.claims.values()
            if not claim.is_terminating and not holds(claim, "Initialized")
        ]

    def _options(self) -> Iterator[tuple[Object, Json]]:
        view = self._view
        pools = [pool for pool in view.pools.values() if pool.is_serving and not is_static(pool)]
        for pool in sorted(pools, key=lambda pool: (-dig(pool, "spec.weight", 0), pool.name)):
            limits, used = _amounts(dig(pool, "spec.limits", {})), usage_of(view, pool)
            left = {resource: limit - used[resource] for resource, limit in limits.items()}
            # A dynamic pool heeds this limit only when it is met exactly.
            if left.pop("nodes", None) == 0:
                continue
            for labels in offers(view, pool):
                adds = _amounts(capacity_of(view, labels[INSTANCE_TYPE]))
                if all(adds.get(resource, 0) <= amount for resource, amount in left.items()):
                    yield pool, labels

    def _future_host(self, labels: Json, spec: Json) -> Host:
        node = _imagined(self._view, labels, spec)
        daemons = [
            pod
            for pod in self._daemons
            if scheduler.matches(pod["spec"], node)
            and not scheduler.untolerated(pod["spec"], node, "NoSchedule", "NoExecute")
        ]
        return Host(node, daemons)

    @cached_property
    def _daemons(self) -> list[Object]:
        return [
            Object(each["spec"]["template"]) for each in self._view.kubernetes.peek("DaemonSet")
        ]

    @cached_property
    def _volumes(self) -> dict[tuple[str, str], Object]:
        return {
            (dig(each, "spec.claimRef.namespace"), dig(each, "spec.claimRef.name")): each
            for each in self._view.kubernetes.peek("PersistentVolume")
        }

    def _volumes_of(self, pod: Object) -> list[Object] | None:
        """Return None while one is unbound, which no machine would help with."""
        keys = [(pod.namespace, name) for name in scheduler.claims_of(pod)]
        bound = [self._volumes[key] for key in keys if key in self._volumes]
        return bound if len(bound) == len(keys) else None


def _imagined(view: View, labels: Json, spec: Json) -> Object:
    """Return the Node that a machine would have. It has no name yet."""
    hardware = view.kubernetes.hardware.get(labels.get(INSTANCE_TYPE, ""), {})
    return manifests.node(replace(NodeSpec("", "", labels, taints_of(spec)), **hardware), view.now)


def _amounts(quantities: Json) -> dict[str, int]:
    return {resource: thousandths(str(amount)) for resource, amount in quantities.items()}
