"""A drawn cluster on the real control plane, and what can be seen there. Nothing here predicts."""

import re
import time
from collections import defaultdict

from nodepools import Taint
from nodepools.testing._kubernetes.backend import unless
from nodepools.testing._kubernetes.kinds import KINDS, collection_of, manifest, path_of
from nodepools.testing._kubernetes.objects import dig, merged
from tests.inside import inside
from tests.scheduler.clusters import HOST, PRIORITIES

PATIENCE = 90
"""Seconds. On an idle machine, all that is waited for takes less than one."""

_NOMINATION_HOLDS = 12
_DRIVER = "disk.test"


class World:
    def __init__(self, box, cluster):
        self.box, self.cluster = box, cluster
        self.kube = inside(box).kubernetes
        self.apps = {}
        """Those that run, by name."""
        self.wanted = {}
        self.preempted = set()
        """The apps that have lost a pod to another."""
        self.refused = {}
        """The scheduler's reason, for each app of which it has at some time refused a pod."""
        self.history = []
        """What has happened to each pod, in order."""
        self._changed_at = time.monotonic()
        self._last_seen = {}
        self._doomed = set()
        self.kube.follow(["Pod"], self._take_note)

    # Building

    def build(self):
        """An app keeps the replicas that the scheduler finds room for, so all start out whole."""
        for name, value in PRIORITIES.items():
            policy = "Never" if name == "patient" else "PreemptLowerPriority"
            body = {"metadata": {"name": name}, "value": value, "preemptionPolicy": policy}
            self.kube.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", body)
        pools, apps = self.cluster.pools, self.cluster.apps
        for is_late in (False, True):
            for pool in (each for each in pools if each.is_late == is_late):
                self._add_pool(pool)
            self._deploy([app for app in apps if app.kind == "DaemonSet" and not is_late])
            self._deploy([a for a in apps if a.kind != "DaemonSet" and a.is_early != is_late])
        for app in self.apps.values():
            if app.budget and self.wanted[app.name] > 1:
                spec = app.budget | {"selector": {"matchLabels": {"app": app.name}}}
                self._create("PodDisruptionBudget", app.name, spec=spec)
        self.until(self._budgets_are_open, "the budgets to open")
        with self.kube.timeline.lock:
            self.preempted.clear()
            self.refused.clear()
            self.history.clear()

    def _add_pool(self, pool):
        kind = f"{'g2' if pool.gpus else 'n2'}-{pool.name}-{pool.cores}"
        room = {"cpu": f"{pool.millicores}m", "memory": f"{pool.mebibytes}Mi", "gpus": pool.gpus}
        self.box.add_machine_type(kind, **room)
        taints = [Taint(*pool.taint)] if pool.taint else []
        options = {"zones": pool.zones, "labels": pool.labels, "taints": taints}
        self.box.add_pool(pool.name, size=pool.size, machine_type=kind, **options)
        names = set(self.box.machines(pool.name))
        self.until(lambda: names <= {node.name for node in self.kube.watched("Node")}, "nodes")
        for node in names:
            if pool.max_pods != 110:
                status = {"status": {"allocatable": {"pods": str(pool.max_pods)}}}
                self.kube.request("PATCH", KINDS["Node"].path(name=node) + "/status", status)
            if pool.disk_slots:
                driver = {
                    "name": _DRIVER,
                    "nodeID": node,
                    "allocatable": {"count": pool.disk_slots},
                }
                self._create("CSINode", node, spec={"drivers": [driver]})

    def _deploy(self, apps):
        claims = [self._add_disk(app, n, *disk) for app in apps for n, disk in enumerate(app.disks)]
        for path in map(path_of, claims):
            self.until(lambda p=path: self.kube.request("GET", p)["status"].get("capacity"), path)
        for app in apps:
            self.apps[app.name], self.wanted[app.name] = app, app.replicas
            self._create(app.kind, app.name, spec=_workload(app))
        while pending := self.settle():
            for name in pending:
                self._trim(self.apps[name])

    def _add_disk(self, app, ordinal, key, place):
        name, size = f"data-{app.name}-{ordinal}", {"storage": "1Gi"}
        source = {"csi": {"driver": _DRIVER, "volumeHandle": name}}
        if key == HOST:
            nodes = self.box.machines(place)
            source, place = {"local": {"path": "/mnt/disk"}}, nodes[ordinal % len(nodes)]
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [place]}]}
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        volume = {"capacity": size, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        self._create("PersistentVolume", name, spec=common | volume | source)
        claim = {"resources": {"requests": size}, "volumeName": name}
        return self._create("PersistentVolumeClaim", name, spec=common | claim)

    def _trim(self, app):
        if app.kind == "DaemonSet":  # It was preempted, so its priority was too low.
            self.kube.request("DELETE", KINDS[app.kind].path("default", app.name))
            del self.apps[app.name]
            self.until(lambda: not self.pods()[app.name], f"{app.name} to go")
            return
        self.wanted[app.name] = count = sum(pod.is_serving for pod in self.pods()[app.name])
        path = KINDS[app.kind].path("default", app.name)
        self.kube.request("PATCH", path, {"spec": {"replicas": count}})
        if app.kind == "StatefulSet":  # An ordered one does not shrink past a Pending member.
            for pod in self.pods()[app.name]:
                if int(pod.name.rpartition("-")[2]) >= count:
                    self.evict(pod)

    def _budgets_are_open(self):
        budgets = self.kube.objects("PodDisruptionBudget")
        return all(dig(each, "status.currentHealthy") == self.wanted[each.name] for each in budgets)

    def _create(self, kind, name, **fields):
        obj = manifest(kind, name, "default" if KINDS[kind].namespaced else "", **fields)
        return self.kube.request("POST", collection_of(obj), obj)

    # Watching

    def pods(self):
        """Return each app's pods, as of one moment."""
        by_app = defaultdict(list)
        for pod in self.kube.watched("Pod"):
            by_app[pod.labels["app"]].append(pod)
        return by_app

    def at_rest(self, *, may_surge=False):
        """Return the Pending pods by app, or None while a controller or the scheduler has work."""
        pods, pending = self.pods(), {}
        for name, app in self.apps.items():
            own, wanted = pods[name], self._wanted_now(app)
            if any(pod.is_terminating or pod.uid in self._doomed for pod in own):
                return None
            unready = [pod for pod in own if not pod.is_ready]
            if not all(map(self._has_been_refused, unready)) or len(own) > wanted + may_surge:
                return None
            is_ordered = app.kind == "StatefulSet" and "podManagementPolicy" not in app.spec
            if len(own) < wanted and not (unready and is_ordered):
                return None
            if unready:
                pending[name] = unready
        return pending

    def _has_been_refused(self, pod):
        """One that has preempted is about to get a node, unless the scheduler has forgotten it."""
        is_nominated = dig(pod, "status.nominatedNodeName")
        return _is_unschedulable(pod) and not (is_nominated and self.quiet_for < _NOMINATION_HOLDS)

    @property
    def quiet_for(self):
        return time.monotonic() - self._changed_at

    def _wanted_now(self, app):
        if app.kind != "DaemonSet":
            return self.wanted[app.name]
        selector = app.pod_spec.get("nodeSelector", {}).items()
        return sum(selector <= node.labels.items() for node in self.kube.watched("Node"))

    def settle(self, **options):
        deadline = time.monotonic() + PATIENCE
        while (pending := self.at_rest(**options)) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"The cluster did not come to rest in {PATIENCE} s.")
            time.sleep(0.05)
        return pending

    def stranded(self, **options):
        """Return the apps with a pod that has no node in the cluster as it now is.

        The scheduler's word on a pod may be older than the last change. So the pod is deleted, and
        the word on its successor counts if nothing else has changed by then.
        """

        def state():
            placed = {pod.uid for pod in self.kube.watched("Pod") if pod.node}
            return placed, {node.name for node in self.kube.watched("Node")}

        deadline = time.monotonic() + PATIENCE
        while pending := self.settle(**options):
            before = state()
            for pod in (pod for pods in pending.values() for pod in pods):
                with unless(404, 409):
                    unchanged = {"preconditions": {"resourceVersion": str(pod.version)}}
                    self.kube.request("DELETE", path_of(pod), unchanged)
                    self._doomed.add(pod.uid)
            old = {pod.uid for pods in pending.values() for pod in pods}
            fresh = [pod for pods in self.settle(**options).values() for pod in pods]
            is_current = (p.uid not in old and _nodes_counted(p) == len(before[1]) for p in fresh)
            if fresh and all(is_current) and state() == before:
                return {
                    pod.labels["app"]: pod.condition("PodScheduled")["message"] for pod in fresh
                }
            if time.monotonic() > deadline:
                raise TimeoutError("The scheduler did not come to a last word.")
        return {}

    def until(self, condition, what):
        self.kube.timeline.wait_for(condition, what, PATIENCE)

    def _take_note(self):
        for pod in self.kube.watched("Pod"):
            if self._last_seen.get(pod.uid) != (state := _state_of(pod)):
                self._last_seen[pod.uid], self._changed_at = state, time.monotonic()
                self.history.append(f"{pod.name} {state}")
                if state.startswith("is preempted"):
                    self.preempted.add(pod.labels["app"])
                elif _is_unschedulable(pod):
                    self.refused[pod.labels["app"]] = pod.condition("PodScheduled")["message"]

    # Acting by hand

    def cordon(self, names):
        for name in names:
            patch = {"spec": {"unschedulable": True}}
            self.kube.request("PATCH", KINDS["Node"].path(name=name), patch)
        time.sleep(0.3)  # The scheduler hears of it. A pod that slips through is evicted again.

    def evict(self, pod):
        """The caller keeps to the budgets, whose status lags."""
        with unless(404):
            self.kube.request("DELETE", path_of(pod))
        self._doomed.add(pod.uid)

    def remove(self, names):
        for name in names:
            self.history.append(f"{name} is removed")
            self.kube.remove_node(name)
        self.until(lambda: not any(n.name in names for n in self.kube.watched("Node")), "removals")


def _workload(app):
    requests = {"cpu": f"{app.millicores}m", "memory": f"{app.mebibytes}Mi"}
    container = {"name": "app", "image": "app", "resources": {"requests": requests}}
    template = {
        "metadata": {"labels": {"app": app.name} | app.labels},
        "spec": app.pod_spec | {"containers": [merged(container, app.container)]},
    }
    spec = {"selector": {"matchLabels": {"app": app.name}}, "template": template} | app.spec
    if app.disks:
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    return spec if app.kind == "DaemonSet" else spec | {"replicas": app.replicas}


def _is_unschedulable(pod):
    return pod.condition("PodScheduled").get("reason") == "Unschedulable" and not pod.node


def _nodes_counted(pod):
    found = re.match(r"0/(\d+) nodes", pod.condition("PodScheduled")["message"])
    return found and int(found[1])


def _state_of(pod):
    if pod.condition("DisruptionTarget").get("reason") == "PreemptionByScheduler":
        return f"is preempted on {pod.node}"
    if pod.is_terminating:
        return f"leaves {pod.node}" if pod.node else "is deleted"
    if pod.node:
        return f"is on {pod.node}"
    return "is unschedulable" if _is_unschedulable(pod) else "is created"
