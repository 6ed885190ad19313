"""The controllers that make pods. Only a Deployment rolls out a changed template."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable

from nodepools._kube.quantities import share_of
from nodepools.testing._kubernetes.embedded.scheduler import CORDON, matches, untolerated
from nodepools.testing._kubernetes.embedded.store import Store
from nodepools.testing._kubernetes.kinds import manifest
from nodepools.testing._kubernetes.objects import Json, Object, dig, merged

_DAEMON_TOLERATIONS = [
    {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"},
    {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"},
    {**CORDON, "operator": "Exists"},
]
_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"


def reconcile_deployment(store: Store, deployment: Object) -> None:
    spec = deployment["spec"]
    digest = hashlib.sha256(json.dumps(spec["template"], sort_keys=True).encode()).hexdigest()[:10]
    name = f"{deployment.name}-{digest}"
    if not (new := store.find("ReplicaSet", deployment.namespace, name)):
        label = {"pod-template-hash": digest}
        template = merged(spec["template"], {"metadata": {"labels": label}})
        selector = merged(spec["selector"], {"matchLabels": label})
        fields = {
            "metadata": {"labels": template["metadata"]["labels"]},
            "spec": {"replicas": 0, "selector": selector, "template": template},
        }
        new = store.create(merged(_child("ReplicaSet", deployment, name), fields))
    old = [each for each in store.dependents(deployment, "ReplicaSet") if each.name != name]
    _roll(store, spec, new, old)
    pods = [pod for each in (new, *old) for pod in store.dependents(each, "Pod")]
    updated = sum(pod.is_active for pod in store.dependents(new, "Pod"))
    store.set_status(deployment, _counts(deployment, pods) | {"updatedReplicas": updated or None})


def _roll(store: Store, spec: Json, new: Object, old: list[Object]) -> None:
    def resize(replica_set: Object, size: int) -> None:
        store.patch(replica_set, {"spec": {"replicas": max(size, 0)}})

    wanted, limits = spec["replicas"], spec["strategy"].get("rollingUpdate")
    if not limits:
        for each in old:
            resize(each, 0)
        resize(new, 0 if any(store.dependents(each) for each in old) else wanted)
        return
    surge = share_of(limits["maxSurge"], wanted, round_up=True)
    room = wanted + surge - sum(each["spec"]["replicas"] for each in old)
    resize(new, min(wanted, max(room, new["spec"]["replicas"])))
    floor = wanted - share_of(limits["maxUnavailable"], wanted, round_up=False)
    to_keep = floor - sum(pod.is_serving for pod in store.dependents(new, "Pod"))
    for each in old:
        resize(each, kept := max(min(each["spec"]["replicas"], to_keep), 0))
        to_keep -= kept


def reconcile_replica_set(store: Store, replica_set: Object) -> None:
    pods = [pod for pod in store.dependents(replica_set, "Pod") if pod.is_active]
    missing = replica_set["spec"]["replicas"] - len(pods)
    for _ in range(missing):
        store.create(_pod(replica_set))
    for pod in _most_expendable_first(pods)[: max(-missing, 0)]:
        store.delete(pod)
    store.set_status(replica_set, _counts(replica_set, store.dependents(replica_set, "Pod")))


def _most_expendable_first(pods: list[Object]) -> list[Object]:
    crowd = Counter(pod.node for pod in pods)

    def worth(pod: Object) -> tuple[int, ...]:
        cost = int(pod.annotations.get("controller.kubernetes.io/pod-deletion-cost", 0))
        running = pod["status"]["phase"] == "Running"
        return bool(pod.node), running, pod.is_ready, cost, -crowd[pod.node]

    def ready_since(pod: Object) -> str:
        return str(pod.condition("Ready").get("lastTransitionTime", ""))

    return sorted(sorted(pods, key=ready_since, reverse=True), key=worth)


def reconcile_stateful_set(store: Store, owner: Object) -> None:
    pods = {int(pod.name.rpartition("-")[2]): pod for pod in store.dependents(owner, "Pod")}
    replicas = owner["spec"]["replicas"]
    for ordinal in [*range(replicas), *sorted((n for n in pods if n >= replicas), reverse=True)]:
        if not (pod := pods.get(ordinal)):
            _create_member(store, owner, f"{owner.name}-{ordinal}")
        elif ordinal >= replicas or pod.is_finished:
            store.delete(pod)
        elif pod.is_serving:
            continue
        if owner["spec"]["podManagementPolicy"] != "Parallel":
            break
    store.set_status(owner, _counts(owner, store.dependents(owner, "Pod")))


def _create_member(store: Store, owner: Object, name: str) -> None:
    pod, namespace = _pod(owner, name), owner.namespace
    volumes = list(dig(pod, "spec.volumes", ()))
    for template in owner["spec"].get("volumeClaimTemplates", ()):
        volume = template["metadata"]["name"]
        claim = f"{volume}-{name}"
        if not store.find("PersistentVolumeClaim", namespace, claim):
            store.create(manifest("PersistentVolumeClaim", claim, namespace, spec=template["spec"]))
        volumes.append({"name": volume, "persistentVolumeClaim": {"claimName": claim}})
    labels = {"statefulset.kubernetes.io/pod-name": name}
    store.create(
        merged(pod, {"metadata": {"labels": labels}, "spec": {"volumes": volumes or None}})
    )


def reconcile_daemon_set(store: Store, owner: Object) -> None:
    spec = owner["spec"]["template"]["spec"]
    spec = spec | {"tolerations": [*spec.get("tolerations", ()), *_DAEMON_TOLERATIONS]}
    nodes = [node for node in store.all("Node") if matches(spec, node)]
    may_stay = {node.name for node in nodes if not untolerated(spec, node, "NoExecute")}
    wanted = [n.name for n in nodes if not untolerated(spec, n, "NoSchedule", "NoExecute")]
    pods = {_home(pod): pod for pod in store.dependents(owner, "Pod")}
    for node, pod in pods.items():
        if node not in may_stay or pod.is_finished:
            store.delete(pod)
    for node in sorted(set(wanted) - set(pods)):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        pinned = {"affinity": {"nodeAffinity": {_AFFINITY: {"nodeSelectorTerms": [term]}}}}
        store.create(_pod(owner) | {"spec": merged(spec, pinned)})
    placed = [pods[node] for node in wanted if node in pods]
    status = {
        "observedGeneration": owner["metadata"]["generation"],
        "desiredNumberScheduled": len(wanted),
        "currentNumberScheduled": len(placed),
        "numberReady": sum(pod.is_ready for pod in placed),
        "numberMisscheduled": len(pods) - len(placed),
    }
    store.set_status(owner, status)


def _home(daemon: Object) -> str:
    if daemon.node:
        return daemon.node
    term = dig(daemon, f"spec.affinity.nodeAffinity.{_AFFINITY}.nodeSelectorTerms")[0]
    return str(term["matchFields"][0]["values"][0])


def reconcile_job(store: Store, job: Object) -> None:
    if job.condition("Complete"):
        return
    spec, pods = job["spec"], store.dependents(job, "Pod")
    finished = sum(pod["status"]["phase"] == "Succeeded" for pod in pods)
    succeeded = max(finished, dig(job, "status.succeeded", 0))
    left = spec.get("completions", 0 if succeeded else spec["parallelism"])
    wanted = min(spec["parallelism"], left - succeeded)
    for _ in range(wanted - sum(pod.is_active for pod in pods)):
        store.create(merged(_pod(job), {"metadata": {"labels": {"job-name": job.name}}}))
    active = sum(pod.is_active for pod in store.dependents(job, "Pod"))
    status: Json = {
        "active": active or None,
        "ready": sum(pod.is_serving for pod in pods),
        "succeeded": succeeded or None,
    }
    if succeeded >= left and not active:
        status["conditions"] = job.conditions_with(store.now(), "Complete", "True")
    store.set_status(job, status)


def _child(kind: str, owner: Object, name: str) -> Object:
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    metadata = {"ownerReferences": [reference], "generateName": f"{owner.name}-"}
    return merged(manifest(kind, name, owner.namespace), {"metadata": metadata})


def _pod(owner: Object, name: str = "") -> Object:
    return Object(merged(owner["spec"]["template"], _child("Pod", owner, name)))


def _counts(owner: Object, pods: Iterable[Object]) -> Json:
    present = [pod for pod in pods if pod.is_active]
    ready = sum(pod.is_ready for pod in present) or None
    return {
        "observedGeneration": owner["metadata"]["generation"],
        "replicas": len(present),
        "readyReplicas": ready,
        "availableReplicas": ready,
    }
