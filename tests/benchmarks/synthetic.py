"""A stand-in for an API server, for clusters that no control plane on a small machine can hold.

It lists, watches, cordons and evicts. An eviction draws on the pod's budget, and sets off the
events that it would on a real cluster: of the old pod, the new one, the budget and the Deployment.
"""

import json
import re
import threading
import time
from bisect import bisect_right
from collections import defaultdict
from contextlib import closing, contextmanager
from itertools import count, cycle
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory

from nodepools.testing._http import Response, Server
from nodepools.testing._kubernetes.credentials import write_kubeconfig
from nodepools.testing._kubernetes.objects import merged, timestamp
from nodepools.testing._timeline import RealTimeline

RELEASE = "app.kubernetes.io/instance"
READY = {"conditions": [{"type": "Ready", "status": "True"}]}
RUNNING = READY | {"phase": "Running"}
START_SECONDS = STOP_SECONDS = 1


def container(index):
    """About as wordy as a real one, and with requests that differ between apps."""
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    return {
        "name": "app",
        "image": f"registry.example.com/team/app{index}:1.0",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{index}-{n}"} for n in range(15)],
        "ports": [{"containerPort": 8080}],
        "readinessProbe": probe,
        "livenessProbe": probe,
        "resources": {"requests": {"cpu": f"{20 + index % 50}m", "memory": f"{64 + index % 97}Mi"}},
    }


def helm_releases(nodes, releases, replicas, *, pools=10, hosts=None, one_chart=True):
    """Return, by plural, the objects of a namespace in which each release has a budget.

    One node in every `pools` is blue. The pods are on the first `hosts` nodes, or on all.
    """
    objects = defaultdict(list)

    def add(plural, name, spec, status, **metadata):
        uid = f"{plural}-{len(objects[plural]):026}"
        metadata |= {"name": name, "uid": uid, "resourceVersion": str(len(objects[plural]) + 1)}
        objects[plural].append({"metadata": metadata, "spec": spec, "status": status})

    room = {"allocatable": {"cpu": "16", "memory": "64Gi", "pods": "110"}}
    for index in range(nodes):
        pool = "green" if index % pools else "blue"
        add("nodes", f"node{index}", {}, READY | room, labels={"pool": pool})
    for index in range(releases):
        name, containers = f"app{index}", [container(index)]
        labels = {
            RELEASE: name,
            "app.kubernetes.io/managed-by": "Helm",
            "app.kubernetes.io/name": "web" if one_chart else name,
        }
        add("deployments", name, {"replicas": replicas}, {}, namespace="apps")
        rule = {"maxUnavailable": 1, "selector": {"matchLabels": labels}}
        add("poddisruptionbudgets", name, rule, _budget(replicas, replicas), namespace="apps")
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-h", "uid": name}
        metadata = {
            "namespace": "apps",
            "labels": labels | {"pod-template-hash": "h"},
            "ownerReferences": [owner | {"controller": True}],
        }
        for replica in range(replicas):
            node = f"node{(index + replica * 67) % (hosts or nodes)}"
            spec = {"nodeName": node, "containers": containers}
            add("pods", f"{name}-h-{replica}", spec, RUNNING, **metadata)
    return objects


def _budget(replicas, ready):
    return {
        "expectedPods": replicas,
        "desiredHealthy": replicas - 1,
        "currentHealthy": ready,
        "disruptionsAllowed": int(ready == replicas),
    }


@contextmanager
def serving(objects):
    """Yield a cluster that has these objects, and the path of its kubeconfig."""
    with (
        closing(RealTimeline()) as timeline,
        closing(SyntheticCluster(objects, timeline)) as cluster,
        closing(Server(cluster.answer)) as server,
        TemporaryDirectory() as folder,
    ):
        yield cluster, write_kubeconfig(Path(folder, "config"), server.url, "")


class SyntheticCluster:
    """Objects are replaced and never changed, so a list's later pages can be sent as they were."""

    def __init__(self, objects, timeline):
        self.objects = defaultdict(dict)
        for plural, items in objects.items():
            self.objects[plural] = {item["metadata"]["name"]: item for item in items}
        self.requests = self.evictions = 0
        self._timeline = timeline
        self._changed = threading.Condition(timeline.lock)
        self._version = max(map(len, objects.values()))
        self._events = defaultdict(list)
        self._lists = []
        self._closed = False
        self._serials = count()
        self._pod_names = defaultdict(dict)
        for pod in objects["pods"]:
            self._index(pod)
        green = (n for n in objects["nodes"] if n["metadata"]["labels"]["pool"] == "green")
        self._green = cycle([node["metadata"]["name"] for node in green])

    def close(self):
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def is_drained(self):
        """Whether the blue nodes are cordoned and empty, and every release is whole."""
        nodes = self.objects["nodes"].items()
        blue = {name: node for name, node in nodes if node["metadata"]["labels"]["pool"] == "blue"}
        budgets = self.objects["poddisruptionbudgets"].values()
        return (
            all(node["spec"].get("unschedulable") for node in blue.values())
            and blue.keys().isdisjoint(p["spec"]["nodeName"] for p in self.objects["pods"].values())
            and all(budget["status"]["disruptionsAllowed"] for budget in budgets)
        )

    def answer(self, request):
        *_, parent, last = request.path.split("/")
        with self._changed:
            self.requests += 1
            if last == "selfsubjectaccessreviews":
                return Response.json({"status": {"allowed": True}}, 201)
            if last == "apis":
                return Response.json({"groups": []})
            if last == "eviction":
                return self._evict(parent)
            if parent == "nodes":
                return self._node(last, request)
            if request.param("watch"):
                since, seconds = (
                    int(request.param(p)) for p in ("resourceVersion", "timeoutSeconds")
                )
                return Response(body=self._watch(last, since, time.monotonic() + seconds))
            if not request.param("limit"):
                return Response.json({"details": {"kind": parent}}, 404)
            page = self._page(last, request)
        return Response.json(page)

    # Reading

    def _page(self, plural, request):
        if token := request.param("continue"):
            number, start = map(int, token.split("-"))
        else:
            number, start = len(self._lists), 0
            self._lists.append((self._version, self._selected(plural, request)))
        version, items = self._lists[number]
        end, metadata = start + int(request.param("limit")), {"resourceVersion": str(version)}
        if end < len(items):
            metadata |= {"continue": f"{number}-{end}", "remainingItemCount": len(items) - end}
        page = items[start:end]
        if "PartialObjectMetadataList" in request.headers["Accept"]:
            page = [{"metadata": item["metadata"]} for item in page]
        return {"metadata": metadata, "items": page}

    def _selected(self, plural, request):
        items = self.objects[plural]
        selector = request.param("fieldSelector") or request.param("labelSelector")
        if not (items and selector):
            return list(items.values())
        key, values = re.fullmatch(r"(\S+?)(?:=| in \()([^)]+)\)?", selector).groups()
        if plural != "pods" or key not in (RELEASE, "spec.nodeName"):
            raise NotImplementedError(f"{plural} cannot be selected by {key}.")
        names = (name for value in values.split(",") for name in self._pod_names[key, value])
        return [items[name] for name in names if name in items]

    def _watch(self, plural, since, end):
        events = self._events[plural]
        sent = bisect_right(events, since, key=itemgetter(0))
        while not self._closed and (left := end - time.monotonic()) > 0:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or len(events) > sent, left)  # noqa: B023
                batch = events[sent:]
            sent += len(batch)
            yield from (line for _, line in batch)

    # Writing

    def _node(self, name, request):
        if request.method == "PATCH":
            patch, node = request.json(), self.objects["nodes"][name]
            if patch["metadata"]["resourceVersion"] != node["metadata"]["resourceVersion"]:
                return Response.json({"reason": "Conflict"}, 409)
            self._write("nodes", merged(node, patch))
        return Response.json(self.objects["nodes"][name])

    def _evict(self, name):
        if not (pod := self.objects["pods"].get(name)):
            return Response.json({"details": {"kind": "pods"}}, 404)
        if "deletionTimestamp" in pod["metadata"]:
            return Response.json({"status": "Success"}, 201)
        release = pod["metadata"]["labels"][RELEASE]
        if not self.objects["poddisruptionbudgets"][release]["status"]["disruptionsAllowed"]:
            message = "Cannot evict pod as it would violate the pod's disruption budget."
            details = {"causes": [{"reason": "DisruptionBudget"}]}
            return Response.json({"message": message, "details": details}, 429)
        self.evictions += 1
        self._count(release, missing=1)
        due = {"deletionTimestamp": timestamp(time.time() + 30), "deletionGracePeriodSeconds": 30}
        old = self._write("pods", pod | {"metadata": pod["metadata"] | due})
        self._timeline.after(STOP_SECONDS, lambda: self._write("pods", old, "DELETED"))
        self._replace(pod, release)
        return Response.json({"status": "Success"}, 201)

    def _replace(self, pod, release):
        name = f"{release}-h-new{next(self._serials)}"
        identity = {"name": name, "uid": name, "creationTimestamp": timestamp(time.time())}
        new = {
            "metadata": pod["metadata"] | identity,
            "spec": {"containers": pod["spec"]["containers"]},
            "status": {"phase": "Pending"},
        }
        self._write("pods", new, "ADDED")
        new = self._write("pods", new | {"spec": new["spec"] | {"nodeName": next(self._green)}})
        self._index(new)

        def start():
            self._write("pods", new | {"status": RUNNING})
            self._count(release, missing=0)

        self._timeline.after(START_SECONDS, start)

    def _count(self, release, *, missing):
        deployment = self.objects["deployments"][release]
        budget, replicas = (
            self.objects["poddisruptionbudgets"][release],
            deployment["spec"]["replicas"],
        )
        self._write(
            "poddisruptionbudgets", budget | {"status": _budget(replicas, replicas - missing)}
        )
        self._write("deployments", deployment | {"status": {"readyReplicas": replicas - missing}})

    def _write(self, plural, item, change="MODIFIED"):
        self._version += 1
        item = item | {"metadata": item["metadata"] | {"resourceVersion": str(self._version)}}
        self.objects[plural][item["metadata"]["name"]] = item
        if change == "DELETED":
            del self.objects[plural][item["metadata"]["name"]]
        line = json.dumps({"type": change, "object": item}) + "\n"
        self._events[plural].append((self._version, line.encode()))
        self._changed.notify_all()
        return item

    def _index(self, pod):
        name, release = pod["metadata"]["name"], pod["metadata"]["labels"][RELEASE]
        self._pod_names[RELEASE, release][name] = None
        self._pod_names["spec.nodeName", pod["spec"]["nodeName"]][name] = None
