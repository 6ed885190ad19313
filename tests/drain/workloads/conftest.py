"""Clusters with workloads on them, seen only through the public interface and Kubernetes' API."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from nodepools import BlockedError
from nodepools.events import PodEvicted
from nodepools.testing import Sandbox
from tests.inside import equipped, inside, on_control_plane

PACE = "sandbox.nodepools.dev/{}-seconds"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
OPERATORS = "operators.test/v1"
NAMESPACED = {
    "ConfigMap": "v1",
    "Deployment": "apps/v1",
    "Event": "v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "Job": "batch/v1",
    "PersistentVolumeClaim": "v1",
    "Pod": "v1",
    "PodDisruptionBudget": "policy/v1",
    "Quorum": OPERATORS,
    "ReplicaSet": "apps/v1",
    "ResourceQuota": "v1",
    "Service": "v1",
    "StatefulSet": "apps/v1",
}
VERSIONS = NAMESPACED | {
    "CSINode": "storage.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "Namespace": "v1",
    "Node": "v1",
    "PersistentVolume": "v1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "ValidatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "VolumeAttachment": "storage.k8s.io/v1",
}
SYMPTOMS = {
    "crashes": ("Running", "CrashLoopBackOff", 5),
    "crashed once": ("Running", "CrashLoopBackOff", 1),
    "has no image": ("Pending", "ImagePullBackOff", 0),
    "hangs": ("Pending", "ContainerCreating", 0),
}


def open_sandbox(cloud, control_plane, *, with_users=False):
    """Return a sandbox, and a way to call its Kubernetes. Nothing else here looks inside one."""
    if control_plane:
        box = on_control_plane(control_plane, Sandbox, cloud)
    else:
        box = equipped(cloud) if with_users else Sandbox(cloud, clock="virtual")
    return box, inside(box).kubernetes.request


class Stage:
    """A sandbox, and the people and controllers that act on its cluster beside the library."""

    def __init__(self, cloud, control_plane=None, *, with_users=False):
        self.box, self._request = open_sandbox(cloud, control_plane, with_users=with_users)
        self._beat = 0.2 if control_plane else 1
        self._symptoms = {}

    # Kubernetes' API

    def call(self, method, kind, name="", body=None, *, namespace="default", part="", unless=()):
        """`unless` lists the statuses that give None instead of an error."""
        version = VERSIONS[kind]
        scope = f"/namespaces/{namespace}" if namespace and kind in NAMESPACED else ""
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        path = f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}/{name}"
        try:
            return self._request(method, path.rstrip("/") + part, body)
        except Exception as error:
            if getattr(error, "status", None) not in unless:
                raise

    def create(self, kind, name, *, namespace="default", metadata=(), **fields):
        head = {"apiVersion": VERSIONS[kind], "kind": kind}
        body = head | {"metadata": {"name": name, **dict(metadata)}} | fields
        return self.call("POST", kind, body=body, namespace=namespace)

    def get(self, kind, name, namespace="default"):
        return self.call("GET", kind, name, namespace=namespace, unless=[404])

    def patch(self, kind, name, *, namespace="default", **fields):
        part = "/status" if "status" in fields else ""
        self.call("PATCH", kind, name, fields, namespace=namespace, part=part, unless=[404])

    def remove(self, kind, name):
        self.call("DELETE", kind, name, unless=[404])

    def withdraw_api(self, version):
        """Have embedded Kubernetes answer as a server does that is older than this API."""
        server = inside(self.box).api_server
        serve, prefix = server.handler, f"/apis/{version}/"
        server.handler = lambda request: serve(
            replace(request, path="/apis/none/v0/any")
            if request.path.startswith(prefix)
            else request
        )

    def nodes(self):
        return {node["metadata"]["name"]: node for node in self.call("GET", "Node")["items"]}

    def pods(self, app=None, *, leaving=False):
        """Return an app's pods, or all, by name. With `leaving`, also those that terminate."""
        query = f"?labelSelector=app%3D{app}" if app else ""
        return {
            pod["metadata"]["name"]: pod
            for pod in self.call("GET", "Pod", namespace="", part=query)["items"]
            if leaving or "deletionTimestamp" not in pod["metadata"]
        }

    def homes(self, app, **options):
        return {pod["spec"].get("nodeName") for pod in self.pods(app, **options).values()}

    # Time

    def now(self):
        """Return the cluster's time, as Kubernetes writes it."""
        stamp = self.create("ConfigMap", "clock")["metadata"]["creationTimestamp"]
        self.remove("ConfigMap", "clock")
        return stamp

    def until(self, condition):
        for _ in range(600):
            if condition():
                return
            self.box.advance(self._beat)
        raise TimeoutError("The test's cluster did not settle.")

    def until_ready(self, app, count):
        self.until(lambda: self.box.ready_pods(app) == count)

    def keep(self, step, every=None):
        """Run `step` now and from now on: by default once a second on virtual time."""
        step()
        self.box.after(every or self._beat, lambda: self.keep(step, every))

    def record(self, measure):
        """Return a list that grows by one measurement at each beat."""
        series = []
        self.keep(lambda: series.append(measure()))
        return series

    @staticmethod
    def at_first_eviction(action):
        """Return a listener for `on_event`."""
        pending = [action]
        return lambda event: isinstance(event, PodEvicted) and pending and pending.pop()()

    # Nodes

    def pool(self, name, size=1, *, labels=(), **options):
        return self.box.add_pool(name, size=size, labels={"pool": name, **dict(labels)}, **options)

    def label_nodes(self, pool, labels):
        for node in self.box.machines(pool):
            self.patch("Node", node, metadata={"labels": labels})

    def cordon(self, *nodes, on=True):
        for node in nodes:
            self.patch("Node", node, spec={"unschedulable": on})

    @contextmanager
    def closed(self, pool):
        """Keep new pods off a pool for a while."""
        self.cordon(*self.box.machines(pool))
        yield
        self.cordon(*self.box.machines(pool), on=False)

    def give_gpu(self, node):
        gpu = {"nvidia.com/gpu": "1"}
        self.patch("Node", node, status={"capacity": gpu, "allocatable": gpu})

    def break_node(self, node, ready="Unknown"):
        """From now on it neither runs its pods nor stops them."""
        taint = "node.kubernetes.io/" + {"Unknown": "unreachable", "False": "not-ready"}[ready]
        self.patch("Node", node, spec={"taints": [{"key": taint, "effect": "NoSchedule"}]})
        self.patch("Node", node, status={"conditions": [{"type": "Ready", "status": ready}]})
        for name, pod in self.pods().items():
            if pod["spec"].get("nodeName") == node:
                self._pace(name, pod, stop="never")
                self.report(pod, ready=False, phase=pod["status"]["phase"])

    def autoscaler(self, pool):
        """Add one machine to a pool, once a pod finds no node."""
        size = len(self.box.machines(pool))

        def grow():
            if len(self.box.machines(pool)) == size and None in self.homes(None):
                self.box.resize_pool(pool, size + 1)

        self.keep(grow)

    # Workloads

    def app(self, name, replicas=1, *, pace=(), annotations=(), **options):
        """`pace` gives the seconds that a pod takes to `start`, `stop` or `run`."""
        annotations = dict(annotations) | paced(**dict(pace))
        self.box.add_workload(name, replicas=replicas, annotations=annotations, **options)

    def fragile_app(self, name, replicas=1, **options):
        """Add an app that `spoil` can be used on."""
        if not self._symptoms:
            self.keep(self._start_fragile_pods)
        self._symptoms[name] = None
        self.app(name, replicas, pace={"start": "never"}, **options)

    def spoil(self, app, symptom):
        """Say what becomes of the pods that start from now on. With None, they are healthy."""
        self._symptoms[app] = symptom and SYMPTOMS[symptom]

    def mend(self, app):
        self.spoil(app, None)
        for pod in self.pods(app).values():
            if pod["spec"].get("nodeName"):
                self.report(pod, ready=True, containerStatuses=None)

    def report(self, pod, *, ready, phase="Running", **status):
        """Speak for a pod's kubelet."""
        meta = pod["metadata"]
        others = [each for each in pod["status"].get("conditions", ()) if each["type"] != "Ready"]
        since = meta["creationTimestamp"]
        readiness = {"type": "Ready", "status": str(ready), "lastTransitionTime": since}
        status |= {"phase": phase, "conditions": [*others, readiness]}
        self.patch("Pod", meta["name"], namespace=meta["namespace"], status=status)

    def _start_fragile_pods(self):
        for name, pod in self.pods().items():
            app, status = pod["metadata"]["labels"]["app"], pod["status"]
            is_starting = pod["spec"].get("nodeName") and status["phase"] == "Pending"
            if app not in self._symptoms or not is_starting:
                continue
            if not self._symptoms[app]:
                self._pace(name, pod, start=1)
            elif "containerStatuses" not in status:
                phase, reason, restarts = self._symptoms[app]
                container = {"name": "app", "ready": False, "restartCount": restarts}
                container["state"] = {"waiting": {"reason": reason}}
                self.report(pod, ready=False, phase=phase, containerStatuses=[container])

    def _pace(self, name, pod, **seconds):
        metadata = {"annotations": paced(**seconds)}
        self.patch("Pod", name, namespace=pod["metadata"]["namespace"], metadata=metadata)

    @staticmethod
    def owned_by(kind, name, uid=None):
        """Return the metadata of something that an operator's resource controls."""
        owner = {"apiVersion": OPERATORS, "kind": kind, "name": name, "uid": uid or f"{name}-uid"}
        return {"ownerReferences": [owner | {"controller": True}]}

    def operators_pod(self, name, app, owner, *, pace=(), **spec):
        metadata = owner | {"labels": {"app": app}, "annotations": paced(**dict(pace))}
        spec = {"containers": [{"name": "app", "image": "app"}]} | spec
        self.create("Pod", name, metadata=metadata, spec=spec)

    def operator(self, app, count, owner, **options):
        """Keep `count` pods in being, and return once they are Ready."""

        def reconcile():
            present = self.pods(app, leaving=True)
            for name in (f"{app}-{index}" for index in range(count)):
                if name not in present:
                    self.operators_pod(name, app, owner, **options)

        self.keep(reconcile)
        self.until_ready(app, count)

    def budget(self, name, labels, **limit):
        self.create("PodDisruptionBudget", name, spec={"selector": {"matchLabels": labels}} | limit)

    def disk(self, name, *, zone=None, zone_key=ZONE, mode="ReadWriteOnce", **source):
        """Bind a claim to a new volume, and return the part of a pod's spec that uses it."""
        size, terms = {"storage": "2Gi"}, {"accessModes": [mode], "storageClassName": ""}
        volume = source or {"csi": {"driver": "block.test", "volumeHandle": name}}
        volume |= {"capacity": size, "claimRef": {"namespace": "default", "name": name}}
        if zone:
            rule = {"key": zone_key, "operator": "In", "values": [zone]}
            required = {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
            volume["nodeAffinity"] = {"required": required}
        self.create("PersistentVolume", name, spec=terms | volume)
        claim = {"volumeName": name, "resources": {"requests": size}}
        self.create("PersistentVolumeClaim", name, spec=terms | claim)
        self.until(lambda: self.get("PersistentVolumeClaim", name)["status"]["phase"] == "Bound")
        return {"volumes": [{"name": "disk", "persistentVolumeClaim": {"claimName": name}}]}

    def webhook(self, app, namespace="default", **fields):
        """Have an app's pods admit every new pod. It fails closed, unless `fields` say not."""
        service = {"selector": {"app": app}, "ports": [{"port": 443}]}
        self.create("Service", app, namespace=namespace, spec=service)
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        hook = {
            "name": f"{app}.hooks.test",
            "clientConfig": {"service": {"namespace": namespace, "name": app}},
            "rules": [rule | {"operations": ["CREATE"]}],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        self.create("ValidatingWebhookConfiguration", app, webhooks=[hook | fields])

    @staticmethod
    def asking(resources):
        """Return the part of a pod's spec that requests these."""
        amounts = {"requests": resources, "limits": resources}
        return {"containers": [{"name": "app", "image": "app", "resources": amounts}]}

    # Verdicts

    @staticmethod
    def blockers(holder):
        return {finding.code for finding in holder.findings if finding.blocking}

    @staticmethod
    def unhealthy(error):
        """Return an error's `workload-unhealthy` findings, by workload."""
        return {f.objects[0]: f for f in error.findings if f.code == "workload-unhealthy"}

    def assert_refused(self, pool, code, verb="delete", **options):
        """The plan foresees it, the call raises it, and nothing has changed."""

        def state():
            pods = {pod["metadata"]["uid"] for pod in self.pods().values()}
            return pods, self.box.cordoned(), self.box.writes()

        before = state()
        assert code in self.blockers(pool.plan(verb, **options))
        with pytest.raises(BlockedError) as caught:
            getattr(pool, verb)(timeout=60, **options)
        assert code in self.blockers(caught.value)
        assert not caught.value.changed
        assert state() == before

    def assert_waivable(self, pool, code, workload, verb="delete"):
        """Each waiver that covers `namespace/name` lifts the blocker, and no other does."""
        space = workload.partition("/")[0]
        for waiver in (code, f"{code}:{space}", f"{code}:{workload}", f"*:{space}"):
            assert code not in self.blockers(pool.plan(verb, allow={waiver})), waiver
        for waiver in (f"{code}:elsewhere", f"{code}:{space}/another", "*:elsewhere"):
            assert code in self.blockers(pool.plan(verb, allow={waiver})), waiver

    def assert_retired(self, pool="blue", **ready):
        """The pool went with no pod on it, and each app has that many Ready pods."""
        assert pool not in self.box.pools()
        assert self.box.casualties() == []
        assert {app: self.box.ready_pods(app) for app in ready} == ready


def hard_spread(app, key=HOST):
    spread = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
    return {
        "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": app}}}]
    }


def step_by_step(stage, call, pause=20):
    for _ in range(200):
        if call(wait=False).done:
            return
        stage.box.advance(pause)
    pytest.fail("It never finished.")


def paced(**seconds):
    return {PACE.format(step): str(value) for step, value in seconds.items()}


@pytest.fixture
def stage(request):
    """On embedded Kubernetes and virtual time. On EKS, unless it is parametrised with a cloud."""
    stage = Stage(getattr(request, "param", "eks"))
    with stage.box:
        yield stage


@pytest.fixture
def real(control_plane):
    """For what only the real scheduler, admission or controllers can judge."""
    stage = Stage("eks", control_plane)
    with stage.box:
        yield stage
