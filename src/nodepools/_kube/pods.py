"""Pods, cut down to what a drain needs: a large cluster has tens of thousands."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, Self

from nodepools._kube.client import Object
from nodepools._kube.needs import Needs, Requests, held_by
from nodepools._kube.nodes import condition
from nodepools._kube.quantities import moment

_DRAIN_ANNOTATIONS = (
    "karpenter.sh/do-not-",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "pod.alpha.kubernetes.io/drain",
    "kubernetes.io/config.mirror",
    "components.gke.io/component-name",
)
_BUILT_IN_APIS = ("", "v1", "apps/v1", "batch/v1")
_BUILT_IN_KINDS = ("Deployment", "StatefulSet", "ReplicaSet", "Job")
_DISKS = {"awsElasticBlockStore", "azureDisk", "gcePersistentDisk", "iscsi", "rbd", "fc"}
_CLAIM = "persistentVolumeClaim"
_FINAL_PHASES = ("Succeeded", "Failed")
_STARTING = ("", "ContainerCreating", "PodInitializing")
_SPREAD_VERDICT = re.compile(r"0/(\d+) nodes are available: .*topology spread constraints")
_ATTACHER = re.compile(r"attacher|\bcsi\b")


class Ref(NamedTuple):
    """Names a namespaced object."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.namespace}/{self.name}"

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class LocalVolume(NamedTuple):
    """A volume that does not follow its pod: an emptyDir on disk, a writable hostPath, and such."""

    name: str
    kind: str
    mount_paths: tuple[str, ...]
    host_path: str = ""


class Pod(NamedTuple):
    uid: str
    version: int
    namespace: str
    name: str
    node: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    """Only those by which owners speak to those who drain."""
    owner: Ref
    """The workload that would replace it, or the pod itself if there is none."""
    owner_api: str
    needs: Needs
    holds: Requests
    """What the scheduler counts for it. That differs from its requests during a resize."""
    resized: bool
    pinned: bool
    """Whether its creator chose its node, and not the scheduler."""
    local_volumes: tuple[LocalVolume, ...]
    claims: tuple[str, ...]
    has_inline_disk: bool
    """Whether it names a block device itself, with no claim."""
    finite: bool
    """Whether it is meant to come to an end, as a Job's pod is."""
    critical: bool
    attaches_volumes: bool
    """Whether it looks like the controller of a CSI driver."""
    warm_up: float | None
    """How long its probes allow for starting. None if nothing but running makes it Ready."""
    phase: str
    ready: bool
    ready_changed: str | None
    created: str | None
    started: str | None
    unschedulable_since: str | None
    trouble: str
    """Why the scheduler or the kubelet says that it does not run."""
    crashing: bool
    """Whether a container has failed or cannot be started, and is not running now."""
    restarts: int
    unprobed_since: str | None
    """When its last container started, if no probe had to pass for it to be Ready."""
    due: float | None
    """When its grace period ends, once it has been told to leave."""
    grace_period: float
    finalizers: tuple[str, ...]
    own_grace_period: float = 30
    """How long it asks for to shut down."""
    scheduled: str | None = None
    uses_cluster_dns: bool = True

    @classmethod
    def parse(cls, raw: Object) -> Self:
        meta, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
        owner, owner_api = controller_of(meta) or (Ref("Pod", meta["namespace"], meta["name"]), "")
        volumes, needs = spec.get("volumes") or (), Needs.parse(spec, meta)
        readiness, scheduling = condition(status, "Ready"), condition(status, "PodScheduled")
        ready = readiness.get("status") == "True"
        refused = scheduling.get("reason") == "Unschedulable" and not spec.get("nodeName")
        trouble, crashing, restarts = _container_trouble(status)
        if ready:
            trouble, crashing = "", False
        warm_up, annotations = _warm_up(spec), meta.get("annotations") or {}
        # Until its kubelet reports, a pod that has waited long for a node is not slow to start.
        bound = scheduling.get("lastTransitionTime") if spec.get("nodeName") else None
        labels = meta.get("labels") or {}
        writers = meta.get("managedFields") or ()
        names = " ".join([owner.name, *[each.get("name", "") for each in spec["containers"]]])
        return cls(
            uid=meta["uid"],
            version=int(meta["resourceVersion"]),
            namespace=meta["namespace"],
            name=meta["name"],
            node=spec.get("nodeName", ""),
            labels=_shared_labels(tuple(labels.items())),
            annotations={k: v for k, v in annotations.items() if k.startswith(_DRAIN_ANNOTATIONS)},
            owner=_workload_of(owner, labels.get("pod-template-hash")),
            owner_api=owner_api,
            needs=needs,
            holds=held_by(spec, status) or needs.requests,
            resized=any(each.get("subresource") == "resize" for each in writers),
            # A binding leaves the condition, and no managed field.
            pinned=any("f:nodeName" in w.get("fieldsV1", {}).get("f:spec", ()) for w in writers)
            if writers
            else bool(spec.get("nodeName") and not scheduling),
            local_volumes=tuple(_local_volumes(spec)),
            claims=tuple([each[_CLAIM]["claimName"] for each in volumes if _CLAIM in each]),
            has_inline_disk=not all(map(_DISKS.isdisjoint, volumes)),
            finite="activeDeadlineSeconds" in spec
            or (bool(owner_api) and spec.get("restartPolicy", "Always") != "Always"),
            critical=spec.get("priorityClassName", "").startswith("system-"),
            attaches_volumes=bool(_ATTACHER.search(names)),
            warm_up=warm_up,
            phase=status.get("phase", "Pending"),
            ready=ready,
            ready_changed=readiness.get("lastTransitionTime"),
            created=meta.get("creationTimestamp"),
            started=status.get("startTime") or bound or meta.get("creationTimestamp"),
            unschedulable_since=(scheduling.get("lastTransitionTime") or "") if refused else None,
            trouble=scheduling.get("message") or trouble or status.get("message", ""),
            crashing=crashing,
            uses_cluster_dns=_uses_cluster_dns(spec),
            restarts=restarts,
            unprobed_since=_last_start(status) if warm_up is None else None,
            due=moment(meta.get("deletionTimestamp")),
            grace_period=meta.get("deletionGracePeriodSeconds") or 0,
            finalizers=tuple(meta.get("finalizers") or ()),
            own_grace_period=spec.get("terminationGracePeriodSeconds", 30),
            scheduled=bound,
        )

    @property
    def key(self) -> str:
        return self.uid

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def ref(self) -> str:
        return f"pod/{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def has_controller(self) -> bool:
        return bool(self.owner_api)

    @property
    def has_operator(self) -> bool:
        """Whether its controller is none of Kubernetes' own, and may do anything."""
        return self.owner_api not in _BUILT_IN_APIS

    @property
    def has_identity(self) -> bool:
        """Whether it is one of a kind: its successor, if any, waits until it is gone."""
        stateful = self.owner.kind in ("StatefulSet", "Pod") or self.has_operator
        return stateful and not self.finite

    @property
    def ordinal(self) -> int:
        """Its number in a StatefulSet, or else 0."""
        number = self.name.rpartition("-")[2] if self.owner.kind.startswith("StatefulSet") else ""
        return int(number) if number.isdecimal() else 0

    @property
    def finished(self) -> bool:
        return self.phase in _FINAL_PHASES

    @property
    def live(self) -> bool:
        """Whether it runs or is to run, and has not been told to leave."""
        return self.due is None and self.phase not in _FINAL_PHASES

    @property
    def spread_judged_on(self) -> int:
        """If topology spread keeps it Pending, how many Nodes the scheduler counted then."""
        verdict = self.unschedulable_since is not None and _SPREAD_VERDICT.match(self.trouble)
        return int(verdict[1]) if verdict else 0


def controller_of(meta: Object) -> tuple[Ref, str] | None:
    """Return an object's controller, and that one's API version."""
    for owner in meta.get("ownerReferences") or ():
        if owner.get("controller"):
            kind, api = owner["kind"], owner["apiVersion"]
            if kind in _BUILT_IN_KINDS and api not in _BUILT_IN_APIS:  # Such as OpenKruise's.
                kind += "." + api.partition("/")[0]
            return Ref(kind, meta["namespace"], owner["name"]), api
    return None


@lru_cache(maxsize=4096)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Replicas have the same labels, and one copy serves them all."""
    return dict(labels)


@lru_cache(maxsize=4096)
def _workload_of(owner: Ref, template_hash: str | None) -> Ref:
    """Going by the name spares a list of every ReplicaSet, most of which are only history."""
    suffix = f"-{template_hash}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return Ref("Deployment", owner.namespace, owner.name.removesuffix(suffix))
    return owner


def _local_volumes(spec: Object) -> Iterator[LocalVolume]:
    for volume in spec.get("volumes") or ():
        kind = next((each for each in ("emptyDir", "hostPath", "ephemeral") if each in volume), "")
        if not kind or (source := volume[kind] or {}).get("medium"):
            continue
        mounts = [
            mount
            for container in (*(spec.get("initContainers") or ()), *spec["containers"])
            for mount in container.get("volumeMounts") or ()
            if mount["name"] == volume["name"]
        ]
        read_only = mounts and all(mount.get("readOnly") for mount in mounts)
        if kind == "hostPath" and (read_only or source.get("type") in ("Socket", "CharDevice")):
            continue
        paths = tuple(dict.fromkeys(mount["mountPath"] for mount in mounts))
        yield LocalVolume(volume["name"], kind, paths, source.get("path", ""))


def _warm_up(spec: Object) -> float | None:
    allowances = [
        probe.get("initialDelaySeconds", 0)
        + probe.get("periodSeconds", 10) * probe.get("failureThreshold", 3)
        for container in spec["containers"]
        for kind in ("startupProbe", "readinessProbe")
        if (probe := container.get(kind))
    ]
    return max(allowances, default=0 if spec.get("readinessGates") else None)


def _last_start(status: Object) -> str | None:
    states = (each.get("state") or {} for each in status.get("containerStatuses") or ())
    starts = ((state.get("running") or {}).get("startedAt") for state in states)
    return max(filter(None, starts), default=None)


def _container_trouble(status: Object) -> tuple[str, bool, int]:
    """Return what the kubelet says of the worst container, whether it failed, and its restarts."""
    found = ("", False, 0)
    for kind in ("initContainerStatuses", "containerStatuses"):
        for container in status.get(kind) or ():
            state, restarts = container.get("state") or {}, container.get("restartCount", 0)
            ended = state.get("terminated") or {}
            report = state.get("waiting") or (ended if ended.get("exitCode") else {})
            reason = report.get("reason", "")
            said = ": ".join(filter(None, (reason, report.get("message"))))
            if reason not in _STARTING:
                return said, True, restarts
            found = max(found, (said, False, restarts))
    return found


def _uses_cluster_dns(spec: Object) -> bool:
    policy = spec.get("dnsPolicy", "ClusterFirst")
    is_default = policy == "ClusterFirst" and not spec.get("hostNetwork")
    return is_default or policy == "ClusterFirstWithHostNet"
