"""What the sandbox needs from a Kubernetes cluster, embedded or real."""

import tempfile
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias
from urllib.parse import urlencode

import yaml

from nodepools.testing._kubernetes import manifests
from nodepools.testing._kubernetes.credentials import authority, kubeconfig
from nodepools.testing._kubernetes.kinds import KINDS, Kind, collection_of, manifest, path_of
from nodepools.testing._kubernetes.manifests import UNREACHABLE, NodeSpec, WorkloadKind
from nodepools.testing._kubernetes.objects import ApiError, Json, Object
from nodepools.testing._kubernetes.readiness import WORKLOADS, is_observed, is_settled, pods_wanted
from nodepools.testing._kubernetes.standins import Delays, StandIns, at_once, check_pace
from nodepools.testing._timeline import Timeline, VirtualTimeline

Authenticator: TypeAlias = Callable[[str], str | None]
"""Gives the user behind a cloud's bearer token, or None. Such users are cluster admins."""


class Backend(Delays, ABC):
    """A cluster whose API is served over TLS on loopback, with controllers and kubelets."""

    server: str
    collects_new_kinds_late = False
    """Whether the garbage collector takes a while to hear of a CRD."""
    _stand_ins: StandIns

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.ca_pem = authority().pem
        if isinstance(timeline, VirtualTimeline):
            self.pod_start_seconds, self.pod_stop_seconds, self.cloud_seconds = 2, 1, 2
        self.hardware: dict[str, Json] = {}
        """By machine type, the `cpu`, `memory` and `gpus` of the nodes that join from now on."""
        self._registered: dict[str, NodeSpec] = {}
        self._folder = tempfile.TemporaryDirectory(prefix="nodepools-")
        self.kubeconfig = Path(self._folder.name, "kubeconfig")
        """An administrator's, for the user `admin`."""

    @abstractmethod
    def request(self, method: str, path: str, body: object = None) -> Object:
        """Call the API as an administrator, or raise `ApiError`. A PATCH is a merge patch."""

    @abstractmethod
    def pods_on(self, node: str) -> list[Object]:
        """Return the pods bound to a node."""

    @abstractmethod
    def install(self, definitions: Sequence[Json]) -> None:
        """Serve the custom kinds of these CRDs. A CRD that is already there is kept."""

    @abstractmethod
    def follow(self, kinds: Sequence[str], notify: Callable[[], None]) -> None:
        """Until the next reset, call `notify` under the lock when such an object changes."""

    @property
    @abstractmethod
    def is_serving(self) -> bool: ...

    def peek(self, kind: str) -> list[Object]:
        """Like `objects`, but cheaper where it can be, so they must not be changed in place."""
        return self.objects(kind)

    @abstractmethod
    def stop(self) -> None:
        """Make the API server refuse connections. Nodes can still be put and removed."""

    @abstractmethod
    def reset(self) -> None:
        """Become an empty cluster that is serving."""

    @abstractmethod
    def close(self) -> None: ...

    def lacks(self, kind: Kind) -> bool:
        """Whether a kind that is not served is this back end's omission, and nobody's mistake."""
        return False

    def _when_serving(self, change: Callable[[], None]) -> None:
        """Make a change to the nodes under the lock, unless the API server cannot take it."""
        with self.timeline.lock:
            change()

    def _catch_up(self) -> None:
        """Return once the stand-ins have seen what has happened to pods so far, if they lag."""

    # Users

    def certified_user(self, user: str, lifetime: float) -> Json:
        """Return a cluster admin's certificate and key, as a kubeconfig holds them."""
        parts = authority().admin_certificate(user, self.timeline.time() + lifetime)
        certificate, key = (b64encode(part).decode() for part in parts)
        return {"client-certificate-data": certificate, "client-key-data": key}

    def kubeconfig_text(self, context: str, user: Json) -> str:
        """Return a kubeconfig as a cloud hands it out."""
        return yaml.safe_dump(kubeconfig(self.server, context, user))

    # Nodes

    def nodes(self) -> list[Object]:
        return self.objects("Node")

    def put_node(self, node: NodeSpec) -> None:
        """Register a Ready node, or update the labels and taints that an earlier call gave it."""
        machine_type = node.labels.get("node.kubernetes.io/instance-type", "")
        node = replace(node, **self.hardware.get(machine_type, {}))
        before = self._registered.get(node.name, node)
        self._registered[node.name] = node

        def relabelled(live: Object) -> Json:
            return {
                "metadata": {"labels": {**dict.fromkeys(before.labels), **node.labels}},
                "spec": {"taints": manifests.taints(live, before.taints, node.taints)},
            }

        def put() -> None:
            with unless(409):
                self._create(manifests.node(node, self.timeline.time()))
                return
            self._edit_node(node.name, relabelled)

        self._when_serving(put)

    def set_node_ready(self, name: str, ready: bool) -> None:
        """Silence or revive a node's kubelet. Pods on a silent node never start or finish."""
        added = () if ready else (UNREACHABLE,)

        def reported(live: Object) -> Json:
            return {"status": manifests.heartbeat(live, self.timeline.time(), ready=ready)}

        def tainted(live: Object) -> Json:
            return {"spec": {"taints": manifests.taints(live, (UNREACHABLE,), added)}}

        def change() -> None:
            with unless(404):
                self._edit_node(name, tainted)
                self._edit_node(name, reported, "/status")
                self._stand_ins.kubelets.set_ready(name, ready)

        self._when_serving(change)

    def remove_node(self, name: str) -> None:
        """Delete a node, if it exists, and with it whatever still runs there."""
        self._registered.pop(name, None)

        def remove() -> None:
            with unless(404):
                self.request("DELETE", KINDS["Node"].path(name=name))
            for pod in self.pods_on(name):
                with unless(404, 409):
                    self.request("DELETE", path_of(pod), at_once(pod))

        self._when_serving(remove)

    def _edit_node(self, name: str, edit: Callable[[Object], Json], part: str = "") -> None:
        path = KINDS["Node"].path(name=name)
        while True:
            live = self.request("GET", path)
            patch = edit(live)
            patch.setdefault("metadata", {})["resourceVersion"] = str(live.version)
            with unless(409):
                self.request("PATCH", path + part, patch)
                return

    # Workloads

    def add_workload(
        self,
        name: str,
        *,
        replicas: int = 1,
        namespace: str = "default",
        kind: WorkloadKind = "Deployment",
        max_unavailable: int | str | None = None,
        min_available: int | str | None = None,
        cpu: str = "100m",
        memory: str | None = None,
        gpus: int = 0,
        node_selector: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        pod_spec: Json | None = None,
        spec: Json | None = None,
        wait: bool = True,
    ) -> None:
        """Run pods labelled `app=name`, with a budget of the same name if it is given a limit.

        `labels` and `annotations` go on the pods. The annotations
        `sandbox.nodepools.dev/start-seconds`, `/stop-seconds` and `/run-seconds` take a number or
        "never", and say how long a pod takes to become Ready, to terminate and to succeed.
        """
        check_pace(annotations or {})
        metadata = {"labels": dict(labels or {}), "annotations": dict(annotations or {}) or None}
        pod_spec = {"nodeSelector": dict(node_selector or {}) or None, **(pod_spec or {})}
        resources = manifests.resources(cpu, memory, gpus)
        template = manifests.pod_template(name, resources, metadata, pod_spec)
        objects = manifests.workload(kind, name, namespace, replicas, template, spec or {})
        budget = manifests.budget(name, namespace, max_unavailable, min_available)
        self._ensure_namespace(namespace)
        for obj in objects:
            self._create(obj)
        if kind == "DaemonSet":
            self._wait_for(objects, is_observed)
            replicas = pods_wanted(self.request("GET", path_of(objects[0])))
        self._follow(namespace, name, replicas)
        self._wait_for(objects if wait else [], is_settled)
        if budget:  # Made last, so that its first status counts every pod.
            self._create(budget)
            self._wait_for([budget] if wait else [], is_settled)

    def count_by_owner(self, obj: Object) -> None:
        """Have `ready_pods` and `fewest_ready` know an object that is about to be made by name."""
        if obj["kind"] in (*WORKLOADS, "Pod"):
            self._stand_ins.availability.applied.add((obj.namespace, obj.name))

    def settle(self, objects: Sequence[Object]) -> None:
        """Return once these have all that they ask for, and follow the workloads among them."""
        self._wait_for(objects, is_settled)
        for obj in objects:
            if obj["kind"] in WORKLOADS:
                live = self.request("GET", path_of(obj))
                self._follow(obj.namespace, obj.name, pods_wanted(live))

    def ready_pods(self, name: str, namespace: str = "default") -> int:
        """Count a workload's pods that are Ready and not terminating."""
        return sum(pod.is_serving for pod in self._pods_of(namespace, name))

    def fewest_ready(self, name: str, namespace: str = "default") -> int:
        """Return the lowest that `ready_pods` has been since the workload was first all ready."""
        self._catch_up()
        with self.timeline.lock:
            return self._stand_ins.availability.fewest(namespace, name)

    def _pods_of(self, namespace: str, name: str) -> list[Object]:
        workload_of = self._stand_ins.availability.workload_of
        return [pod for pod in self.objects("Pod", namespace) if workload_of(pod) == name]

    def _follow(self, namespace: str, name: str, replicas: int) -> None:
        with self.timeline.lock:
            self._stand_ins.availability.expect(namespace, name, replicas)

    def _wait_for(self, objects: Sequence[Object], holds: Callable[[Object], bool]) -> None:
        for obj in objects:
            what = f"{obj['kind']} {obj.namespace}/{obj.name}"
            try:
                self.timeline.wait_for(lambda: holds(self.request("GET", path_of(obj))), what)  # noqa: B023
            except TimeoutError as error:
                pods = self._pods_of(obj.namespace, obj.name)
                why = {pod.condition("PodScheduled").get("message", "") for pod in pods}
                raise TimeoutError(" ".join([str(error), *sorted(why - {""})])) from None

    # Load balancers

    def add_load_balancer(self, name: str, namespace: str = "default") -> None:
        """Expose the pods labelled `app=name`, and return once the cloud's balancer exists."""
        self._ensure_namespace(namespace)
        self.settle([self._create(manifests.load_balancer(name, namespace))])

    def load_balancers(self) -> set[str]:
        """Return the cloud's balancers, each as the `namespace/name` that it was made for."""
        with self.timeline.lock:
            return set(self._stand_ins.balancers.owners.values())

    def objects(self, kind: str, namespace: str = "", **query: str) -> list[Object]:
        listing = self.request("GET", f"{KINDS[kind].path(namespace)}?{urlencode(query)}")
        return [Object(item, kind=kind) for item in listing["items"]]

    def _create(self, obj: Object) -> Object:
        return self.request("POST", collection_of(obj), obj)

    def _ensure_namespace(self, name: str) -> None:
        with unless(409):
            self._create(manifest("Namespace", name))


@contextmanager
def unless(*statuses: int) -> Iterator[None]:
    """Go on after the block if the server refuses with one of these."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise
