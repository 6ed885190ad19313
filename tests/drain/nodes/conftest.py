import base64
from contextlib import closing

import pytest

import nodepools
from nodepools.testing._http import Response, Server
from nodepools.testing._kubernetes.credentials import authority
from nodepools.testing._kubernetes.kinds import KINDS, collection_of, manifest
from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools.testing._kubernetes.objects import ApiError
from nodepools.testing._timeline import VirtualTimeline
from tests.inside import kubernetes_alone

PACE = "sandbox.nodepools.dev"


class Scene:
    """Workloads start on the pool blue. The pool green joins when blue is first asked anything."""

    def __init__(self, kube):
        self.kube = kube
        self.is_virtual = isinstance(kube.timeline, VirtualTimeline)
        self.events = []
        self.green = [NodeSpec(f"green-{n}", labels={"pool": "green"}) for n in (1, 2)]
        self.add_node("blue-1")
        self.add_node("blue-2")

    def add_node(self, name, labels=(), **spec):
        labels = {"pool": name.partition("-")[0], **dict(labels)}
        self.kube.put_node(NodeSpec(name, labels=labels, **spec))

    def app(self, name, replicas=1, *, start=None, stop=None, run=None, annotations=(), **options):
        pace = {"start": start, "stop": stop, "run": run}
        annotations = dict(annotations) | {
            f"{PACE}/{step}-seconds": str(value)
            for step, value in pace.items()
            if value is not None
        }
        self.kube.add_workload(name, replicas=replicas, annotations=annotations, **options)

    def create(self, kind, name, namespace=None, **fields):
        namespace = namespace or ("default" if KINDS[kind].namespaced else "")
        obj = manifest(kind, name, namespace, **fields)
        return self.kube.request("POST", collection_of(obj), obj)

    def get(self, kind, name, namespace="default"):
        return self.kube.request("GET", self._path(kind, name, namespace))

    def patch(self, kind, name, patch, namespace="default", part=""):
        return self.kube.request("PATCH", self._path(kind, name, namespace) + part, patch)

    def remove(self, kind, name, namespace="default"):
        return self.kube.request("DELETE", self._path(kind, name, namespace))

    def _path(self, kind, name, namespace):
        return KINDS[kind].path(namespace if KINDS[kind].namespaced else "", name)

    def bare_pod(self, name, node, *, owner=None, labels=None, annotations=None, **spec):
        """Put a running pod on a node, past the scheduler."""
        pod = manifest("Pod", name, "default")
        pod["spec"] = {"nodeName": node, "containers": [{"name": "app", "image": "app"}], **spec}
        pod["metadata"] |= {"labels": labels or {"app": name}, "annotations": annotations or {}}
        if owner:
            pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return self.kube.request("POST", collection_of(pod), pod)

    def disk(self, name, *, mode="ReadWriteOnce", only_on=None):
        """Return the part of a pod's spec that mounts a new, bound volume."""
        size = {"storage": "1Gi"}
        common = {"accessModes": [mode], "storageClassName": ""}
        volume = {"capacity": size, "csi": {"driver": "disk.test", "volumeHandle": name}}
        volume["claimRef"] = {"namespace": "default", "name": name}
        if only_on:
            key, value = only_on
            term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
            volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        self.create("PersistentVolume", name, spec=common | volume)
        claim = {"resources": {"requests": size}, "volumeName": name}
        self.create("PersistentVolumeClaim", name, spec=common | claim)
        self.until(lambda: self.get("PersistentVolumeClaim", name)["status"]["phase"] == "Bound")
        return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}

    def nodes(self, selector="pool=blue", kubeconfig=None):
        while self.green:
            self.kube.put_node(self.green.pop(0))
        kubeconfig = kubeconfig or self.kube.kubeconfig
        if self.is_virtual:
            return nodepools.Nodes(selector, kubeconfig, None, self.kube.timeline.runtime)
        return nodepools.open_nodes(selector, kubeconfig=kubeconfig)

    def plan(self, *, kubeconfig=None, allow=(), **policy):
        policy = nodepools.DrainPolicy(**policy)
        return self.nodes(kubeconfig=kubeconfig).plan(allow=allow, policy=policy)

    def drain(self, *, kubeconfig=None, allow=(), timeout=90, wait=True, on=None, **policy):
        """`on` maps a kind of event to what is done at the first of that kind."""
        triggers = dict(on or {})

        def listen(event):
            self.events.append(event)
            if action := triggers.pop(type(event), None):
                action()

        return self.nodes(kubeconfig=kubeconfig).drain(
            allow=allow,
            policy=nodepools.DrainPolicy(**policy),
            timeout=timeout,
            wait=wait,
            on_event=listen,
        )

    def stuck(self, seconds=2.5, **options):
        """Drain until the deadline, and return the error."""
        with pytest.raises(nodepools.DeadlineError) as caught:
            self.drain(timeout=30 if self.is_virtual else seconds, **options)
        return caught.value

    def pods(self, app, namespace="default"):
        path = f"/api/v1/namespaces/{namespace}/pods?labelSelector=app%3D{app}"
        return self.kube.request("GET", path)["items"]

    def on_blue(self):
        """Return the apps that have a pod on blue."""
        nodes = [n["metadata"]["name"] for n in self.kube.nodes()]
        pods = [pod for name in nodes if "blue" in name for pod in self.kube.pods_on(name)]
        return {pod["metadata"]["labels"]["app"] for pod in pods}

    def cordoned(self):
        nodes = self.kube.nodes()
        return {node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")}

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def story(self):
        """Return each eviction and departure in order, as `("evicted", "web")`."""
        told = []
        for event in self.events:
            if isinstance(event, nodepools.events.PodEvicted):
                told.append(("evicted", event.pod))
            elif isinstance(event, nodepools.events.PodGone):
                told.append(("gone", event.move.pod))
        return [(what, pod.partition("/")[2].partition("-")[0]) for what, pod in told]

    def asked(self, verb, resource, user="admin"):
        return self.kube.requests_by(user).count((verb, resource))

    def until(self, condition):
        self.kube.timeline.wait_for(condition, "the test's condition", 60)

    def now(self):
        return self.kube.timeline.time()

    @staticmethod
    def blockers(holder):
        """Return the blocking findings of a plan or an error, as codes with their first object."""
        return {(f.code, *f.objects[:1]) for f in holder.findings if f.blocking}

    @staticmethod
    def codes(holder):
        return {finding.code for finding in holder.findings}

    @staticmethod
    def finding(holder, code):
        return next(finding for finding in holder.findings if finding.code == code)


@pytest.fixture
def virtual():
    """On the embedded back end and virtual time, where a drain has no watches."""
    with kubernetes_alone(VirtualTimeline()) as kube:
        yield Scene(kube)


@pytest.fixture
def real(real_kube):
    return Scene(real_kube)


@pytest.fixture
def embedded(embedded_kube):
    """On the embedded back end and real time."""
    return Scene(embedded_kube)


@pytest.fixture(params=["virtual", pytest.param("real", marks=pytest.mark.control_plane)])
def scene(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def eviction_webhook(real):
    """Have the API server ask `refuses(pod name)` about each eviction."""
    verdicts = []

    def review(request):
        asked = request.json()
        status = (
            verdicts[-1](asked["request"]["name"]) if asked["request"]["name"] != "probe" else 403
        )
        answer = {"uid": asked["request"]["uid"], "allowed": not status}
        if status:
            answer["status"] = {"code": status, "message": "ask the operator"}
        return Response.json(
            {key: asked[key] for key in ("apiVersion", "kind")} | {"response": answer}
        )

    def is_in_force():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "probe"}}
        with pytest.raises(ApiError) as caught:
            real.kube.request("POST", "/api/v1/namespaces/default/pods/probe/eviction", eviction)
        return caught.value.status == 403

    with closing(Server(review, authority().server_context)) as server:

        def install(refuses):
            verdicts.append(refuses)
            rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"]}
            hook = {
                "name": "guard.example.com",
                "clientConfig": {
                    "url": server.url,
                    "caBundle": base64.b64encode(authority().pem).decode(),
                },
                "rules": [rule | {"operations": ["CREATE"]}],
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            }
            real.create("ValidatingWebhookConfiguration", "guard", webhooks=[hook])
            real.until(is_in_force)

        yield install
