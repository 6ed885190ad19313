"""The objects that a sandbox is furnished with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from nodepools._kube.quantities import thousandths
from nodepools._model.errors import InvalidInputError
from nodepools._model.info import Taint, checked_count
from nodepools.testing._kubernetes.kinds import manifest
from nodepools.testing._kubernetes.objects import Json, Object, dig, merged

WorkloadKind: TypeAlias = Literal["Deployment", "StatefulSet", "DaemonSet", "Job", "Pod"]

GPU = "nvidia.com/gpu"
UNREACHABLE = Taint("node.kubernetes.io/unreachable")


@dataclass(frozen=True)
class NodeSpec:
    name: str
    provider_id: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    cpu: str = "4"
    memory: str = "16Gi"
    gpus: int = 0
    version: str = "v1.34.0"
    """Its kubelet's."""


def capacity(spec: NodeSpec) -> Json:
    room = {"cpu": spec.cpu, "memory": spec.memory, "pods": "110"}
    return room | ({GPU: str(spec.gpus)} if spec.gpus else {})


def node(spec: NodeSpec, now: float) -> Object:
    room = capacity(spec)
    labels = {"kubernetes.io/hostname": spec.name, "kubernetes.io/os": "linux", **spec.labels}
    new = merged(manifest("Node", spec.name), {"metadata": {"labels": labels}})
    details = {"providerID": spec.provider_id or None, "taints": taints(new, (), spec.taints)}
    status = {"capacity": room, "allocatable": room, **heartbeat(new, now, ready=True)}
    status["nodeInfo"] = {"kubeletVersion": spec.version}
    return merged(new, {"spec": details, "status": status})


def heartbeat(node: Object, now: float, *, ready: bool) -> Json:
    status, reason = ("True", "KubeletReady") if ready else ("Unknown", "NodeStatusUnknown")
    return {"conditions": node.conditions_with(now, "Ready", status, reason=reason)}


def taints(node: Object, remove: tuple[Taint, ...], add: tuple[Taint, ...]) -> list[Json] | None:
    """Return a node's taints after a change, as a merge patch wants them."""
    replaced = {(taint.key, taint.effect) for taint in remove + add}
    kept = [t for t in dig(node, "spec.taints", ()) if (t["key"], t["effect"]) not in replaced]
    added: list[Json] = [merged(t.to_dict(), {"value": t.value or None}) for t in add]
    return kept + added or None


def quantity(what: str, given: object) -> str:
    try:
        if thousandths(text := str(given).strip()) >= 0:
            return text
    except ValueError:
        pass
    raise InvalidInputError(f'{what} is a quantity such as "500m" or "2Gi", not {given!r}.')


def resources(cpu: object, memory: object, gpus: int) -> Json:
    requests = {"cpu": quantity("cpu", cpu)}
    if memory is not None:
        requests["memory"] = quantity("memory", memory)
    devices = {GPU: str(gpus)} if checked_count("gpus", gpus) else {}
    return {"requests": requests | devices} | ({"limits": devices} if devices else {})


def pod_template(name: str, resources: Json, metadata: Json, spec: Json) -> Json:
    container = {"name": "app", "image": "app", "resources": resources}
    given = merged(Json(), {"metadata": metadata, "spec": {"containers": [container], **spec}})
    return merged(given, {"metadata": {"labels": {"app": name}}})


def workload(
    kind: WorkloadKind, name: str, namespace: str, replicas: int, template: Json, spec: Json
) -> list[Object]:
    """Return one controller, or `replicas` bare pods."""
    if kind == "Pod":
        names = [name] if replicas == 1 else [f"{name}-{index}" for index in range(replicas)]
        pod = merged(template, {"spec": spec})
        return [merged(manifest(kind, each, namespace), pod) for each in names]
    selector = {"matchLabels": {"app": name}}
    specs: dict[str, Json] = {
        "Deployment": {"selector": selector, "replicas": replicas},
        "StatefulSet": {"selector": selector, "replicas": replicas, "serviceName": name},
        "DaemonSet": {"selector": selector},
        "Job": {
            "parallelism": replicas,
            "completions": replicas,
            "template": {"spec": {"restartPolicy": "Never"}},
        },
    }
    if kind not in specs:
        raise InvalidInputError(f"A workload is a {', '.join(specs)} or Pod, not {kind!r}.")
    full_spec = merged(merged(specs[kind], {"template": template}), spec)
    labelled = {"metadata": {"labels": {"app": name}}, "spec": full_spec}
    return [merged(manifest(kind, name, namespace), labelled)]


def budget(
    name: str, namespace: str, max_unavailable: int | str | None, min_available: int | str | None
) -> Object | None:
    limit: Json = merged({}, {"maxUnavailable": max_unavailable, "minAvailable": min_available})
    if len(limit) > 1:
        raise InvalidInputError("A budget takes max_unavailable or min_available, not both.")
    spec = {"selector": {"matchLabels": {"app": name}}, **limit}
    return manifest("PodDisruptionBudget", name, namespace, spec=spec) if limit else None


def load_balancer(name: str, namespace: str) -> Object:
    spec = {
        "type": "LoadBalancer",
        "selector": {"app": name},
        "ports": [{"port": 80}],
        "allocateLoadBalancerNodePorts": False,
    }
    return manifest("Service", name, namespace, spec=spec)
