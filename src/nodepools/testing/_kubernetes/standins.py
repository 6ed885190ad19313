"""What a control plane lacks without machines or a cloud: kubelets, balancers and disks.

Both back ends feed every change to `StandIns.observe`. All of this runs under the timeline's lock
and never waits for an answer: a write that loses a race is put right at the next change.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TypeAlias

from nodepools._model.errors import InvalidInputError
from nodepools.testing._kubernetes.kinds import collection_of, manifest, path_of
from nodepools.testing._kubernetes.objects import Json, Object, dig, timestamp
from nodepools.testing._timeline import Timeline

Send: TypeAlias = Callable[[str, str, Json], object]
"""Takes a method, a path and a body. The request may be made later."""

WATCHED = ("Pod", "Node", "Service", "Ingress", "PersistentVolume", "PersistentVolumeClaim")
_DOMAIN = "sandbox.nodepools.dev"
_NUMBER = re.compile(r"\d*\.?\d+")


def at_once(obj: Object) -> Json:
    """Return the options that delete this very object, with no grace."""
    return {"gracePeriodSeconds": 0, "preconditions": {"uid": obj.uid}}


class Delays:
    pod_start_seconds = 0.1
    pod_stop_seconds = 0.1
    cloud_seconds = 0.2
    """What the cloud takes over a balancer or a disk."""


class StandIns:
    def __init__(self, timeline: Timeline, send: Send, delays: Delays) -> None:
        self.timeline = timeline
        self.delays = delays
        self.send = send
        self.seen: dict[str, dict[str, Object]] = {kind: {} for kind in WATCHED}
        """By kind and UID."""
        self.newest = dict.fromkeys(WATCHED, 0)
        """The highest resource version seen, by kind."""
        self.kubelets = Kubelets(self)
        self.balancers = Balancers(self)
        self.disks = Disks(self)
        self.availability = Availability()
        self._planned: dict[str, set[object]] = defaultdict(set)
        self._closed = False

    def observe(self, obj: Object, *, gone: bool) -> None:
        if self._closed or (kind := obj["kind"]) not in WATCHED:
            return
        self.newest[kind] = max(self.newest[kind], obj.version)
        if gone:
            self.seen[kind].pop(obj.uid, None)
            self._planned.pop(obj.uid, None)
        else:
            self.seen[kind][obj.uid] = obj
        if kind == "Pod":
            self.availability.count(obj, serving=not gone and obj.is_serving)
        if kind == "Node":
            self.kubelets.observe_node(obj.name, gone=gone)
        elif gone:
            return
        elif kind == "Pod":
            self.kubelets.observe(obj)
        elif kind in ("Service", "Ingress"):
            self.balancers.observe(obj)
        else:
            self.disks.observe(obj)

    def later(self, seconds: float, step: Callable[[Object], None], obj: Object) -> None:
        """Take a step on the object as it will then be, unless that step is already planned."""
        kind, uid, plan = obj["kind"], obj.uid, (step, seconds)

        def take_step() -> None:
            if not self._closed and (latest := self.seen[kind].get(uid)):
                self._planned[uid].discard(plan)
                step(latest)

        if seconds < math.inf and plan not in self._planned[uid]:
            self._planned[uid].add(plan)
            self.timeline.after(seconds, take_step)

    def delete_at_once(self, obj: Object) -> None:
        self.send("DELETE", path_of(obj), at_once(obj))

    def report(self, obj: Object, status: Json) -> None:
        patch = {"metadata": {"uid": obj.uid}, "status": status}
        self.send("PATCH", f"{path_of(obj)}/status", patch)

    def close(self) -> None:
        self._closed = True


class Kubelets:
    """Start and stop pods. A pod's `start-`, `stop-` and `run-seconds` annotations set the pace."""

    def __init__(self, world: StandIns) -> None:
        self._world = world
        self._silent: set[str] = set()
        self._removed: set[str] = set()

    def pods_on(self, node: str) -> list[Object]:
        return [pod for pod in self._world.seen["Pod"].values() if pod.node == node]

    def set_ready(self, node: str, ready: bool) -> None:
        if ready == (node not in self._silent):
            return
        self._silent ^= {node}
        for pod in self.pods_on(node):
            if dig(pod, "status.phase") == "Running":
                self._report_readiness(pod)
            self.observe(pod)

    def observe_node(self, node: str, *, gone: bool) -> None:
        if not gone:
            self._removed.discard(node)
            return
        self._removed.add(node)
        self._silent.discard(node)
        for pod in self.pods_on(node):
            self.observe(pod)

    def observe(self, pod: Object) -> None:
        node, delays, later = pod.node, self._world.delays, self._world.later
        grace = dig(pod, "metadata.deletionGracePeriodSeconds")
        if not node or grace == 0:
            return
        if node in self._silent:
            if pod.is_ready:
                later(0, self._report_readiness, pod)
        elif node in self._removed:
            later(0, self._world.delete_at_once, pod)
        elif pod.is_terminating:
            if (seconds := _seconds(pod, "stop", delays.pod_stop_seconds)) < math.inf:
                later(min(seconds, grace), self._stop, pod)
        elif dig(pod, "status.phase") == "Pending":
            later(_seconds(pod, "start", delays.pod_start_seconds), self._start, pod)
        elif pod.is_ready:
            later(_seconds(pod, "run", math.inf), self._finish, pod)

    def _start(self, pod: Object) -> None:
        if self._runs(pod) and dig(pod, "status.phase") == "Pending":
            self._report(pod, "Running", ready=True)

    def _report_readiness(self, pod: Object) -> None:
        self._report(pod, "Running", ready=pod.node not in self._silent)

    def _finish(self, pod: Object) -> None:
        if self._runs(pod):
            self._report(pod, "Succeeded", ready=False)

    def _stop(self, pod: Object) -> None:
        if pod.node not in self._silent:
            self._world.delete_at_once(pod)

    def _runs(self, pod: Object) -> bool:
        return pod.is_active and pod.node not in self._silent

    def _report(self, pod: Object, phase: str, *, ready: bool) -> None:
        now = self._world.timeline.time()
        status = {
            "phase": phase,
            "startTime": dig(pod, "status.startTime", timestamp(now)),
            "conditions": pod.conditions_with(now, "Ready", str(ready)),
        }
        self._world.report(pod, status)


def _seconds(pod: Object, step: str, default: float) -> float:
    text = pod.annotations.get(f"{_DOMAIN}/{step}-seconds")
    return default if text is None else float(text) if _NUMBER.fullmatch(text) else math.inf


def check_pace(annotations: Mapping[str, str]) -> None:
    for key, text in annotations.items():
        if key.startswith(f"{_DOMAIN}/") and text != "never" and not _NUMBER.fullmatch(str(text)):
            raise InvalidInputError(f'{key} is a number of seconds or "never", not {text!r}.')


class Balancers:
    """The cloud's service controller. Stripping its finalizer leaves the balancer orphaned."""

    def __init__(self, world: StandIns) -> None:
        self._world = world
        self.owners: dict[str, str] = {}
        """`namespace/name` by the UID of the Service or Ingress."""

    def observe(self, obj: Object) -> None:
        wanted = obj["kind"] == "Ingress" or dig(obj, "spec.type") == "LoadBalancer"
        held = self._finalizer(obj) in obj.finalizers
        if wanted and not obj.is_terminating:
            self._world.later(0, self._create if held else self._hold, obj)
        elif held:
            self._world.later(self._world.delays.cloud_seconds, self._release, obj)

    def _hold(self, obj: Object) -> None:
        if not obj.is_terminating and self._finalizer(obj) not in obj.finalizers:
            self._set_finalizers(obj, [*obj.finalizers, self._finalizer(obj)])

    def _create(self, obj: Object) -> None:
        if obj.uid not in self.owners:
            self.owners[obj.uid] = f"{obj.namespace}/{obj.name}"
            address = {"hostname": f"{obj.name}.{obj.namespace}.balancer.invalid"}
            self._world.report(obj, {"loadBalancer": {"ingress": [address]}})

    def _release(self, obj: Object) -> None:
        self.owners.pop(obj.uid, None)
        self._set_finalizers(obj, [f for f in obj.finalizers if f != self._finalizer(obj)])

    def _set_finalizers(self, obj: Object, finalizers: list[str]) -> None:
        metadata = {"finalizers": finalizers, "resourceVersion": obj["metadata"]["resourceVersion"]}
        self._world.send("PATCH", path_of(obj), {"metadata": metadata})

    @staticmethod
    def _finalizer(obj: Object) -> str:
        if obj["kind"] == "Service":
            return "service.kubernetes.io/load-balancer-cleanup"
        return f"{_DOMAIN}/load-balancer-cleanup"


class Disks:
    """The volume provisioner. It leaves alone a claim that names a volume or the class ""."""

    def __init__(self, world: StandIns) -> None:
        self._world = world

    def observe(self, obj: Object) -> None:
        if obj.is_terminating:
            return
        spec, world = obj["spec"], self._world
        if obj["kind"] == "PersistentVolumeClaim":
            if not spec.get("volumeName") and spec.get("storageClassName") != "":
                world.later(world.delays.cloud_seconds, self._provision, obj)
        elif (
            dig(obj, "status.phase") in ("Released", "Failed")
            and spec.get("persistentVolumeReclaimPolicy") == "Delete"
        ):
            world.later(world.delays.cloud_seconds, world.delete_at_once, obj)

    def _provision(self, claim: Object) -> None:
        if dig(claim, "spec.volumeName") or claim.is_terminating:
            return
        name = f"pvc-{claim.uid}"
        spec = {
            "capacity": {"storage": dig(claim, "spec.resources.requests.storage", "1Gi")},
            "accessModes": dig(claim, "spec.accessModes", []),
            "storageClassName": dig(claim, "spec.storageClassName", ""),
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": {"driver": _DOMAIN, "volumeHandle": name},
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
        }
        volume = manifest("PersistentVolume", name, spec=spec)
        self._world.send("POST", collection_of(volume), volume)


class Availability:
    """Follows how many pods of each workload serve, and the fewest that ever did."""

    def __init__(self) -> None:
        self.applied: set[tuple[str, str]] = set()
        """The workloads of manifests. They have the pods that they own, whatever their labels."""
        self._serving: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._wanted: dict[tuple[str, str], int] = {}
        self._fewest: dict[tuple[str, str], int] = {}

    def expect(self, namespace: str, name: str, replicas: int) -> None:
        """Start afresh, from the moment that `replicas` pods serve."""
        self._wanted[namespace, name] = replicas
        self._fewest.pop((namespace, name), None)
        self._update((namespace, name))

    def workload_of(self, pod: Object) -> str:
        labels, owner = pod.labels, str(dig(pod.controller, "name", pod.name))
        name = owner.removesuffix(f"-{labels.get('pod-template-hash')}")
        return name if (pod.namespace, name) in self.applied else labels.get("app", "")

    def count(self, pod: Object, *, serving: bool) -> None:
        key = pod.namespace, self.workload_of(pod)
        (self._serving[key].add if serving else self._serving[key].discard)(pod.uid)
        self._update(key)

    def fewest(self, namespace: str, name: str) -> int:
        if (namespace, name) not in self._fewest:
            raise LookupError(f"No workload {namespace}/{name} has been fully ready.")
        return self._fewest[namespace, name]

    def _update(self, key: tuple[str, str]) -> None:
        serving = len(self._serving[key])
        if key in self._fewest or serving >= self._wanted.get(key, math.inf):
            self._fewest[key] = min(serving, self._fewest.get(key, serving))
