"""Plan a drain of a large cluster, measuring the whole process.

`real` fills a real control plane. `helm` has more pods than one can hold on a small machine, so a
server that only answers lists stands in for it. `workloads` has that server stand behind a
sandbox's pools, and compares `list_workloads()` with the plan.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from nodepools.testing import Sandbox
from nodepools.testing._http import Response, Server
from nodepools.testing._kubernetes.credentials import write_kubeconfig
from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools.testing._timeline import RealTimeline
from tests.inside import emulated_pool, kubernetes_alone
from tests.support.real import SharedControlPlane

REPLICAS = 25
PODS_PER_NODE = 20
HELM_RELEASES, HELM_REPLICAS, HELM_NODES = 2000, 15, 1000

# ru_maxrss would count the memory of the parent, from before the exec.
PLAN = """
import re, sys, time, nodepools
plan = nodepools.open_nodes("pool=blue", kubeconfig=sys.argv[1]).plan()
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
if plan.blocked or not plan.moves:
    sys.exit(f"The plan is blocked or empty: {[str(each) for each in plan.findings[:3]]}")
print(len(plan.moves), peak, time.process_time())
"""

# Drawing is a part of either. Importing the SDK is not.
LOOK = """
import re, sys, time, nodepools
pool = nodepools.open_pool(sys.argv[1], kubeconfig=sys.argv[2])
pool.exists()
began = time.process_time()
if sys.argv[3] == "plan":
    found = pool.plan("delete", timeout=600)
    pods = len(found.moves)
else:
    found = pool.list_workloads(timeout=600)
    pods = sum(row.replicas_here for row in found)
lines = len(str(found).splitlines())
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(pods, time.process_time() - began, int(peak) * 1024 / 1e6, lines)
"""

# The CPU time of one thread between two of its looks at the deadline. The threads share a lock,
# so none of them can keep a cancellation waiting for longer than that.
LONGEST_STRETCH = """
import sys, threading, time
from nodepools._drain import Consent, Drainer, DrainPolicy, DrainRequest
from nodepools._kube import KubeClient, Purpose
from nodepools._runtime import Context, Runtime

class Cancel(threading.Event):
    looked, longest = threading.local(), 0

    def is_set(self):
        now = time.thread_time()
        self.longest = max(self.longest, now - getattr(self.looked, "at", now))
        self.looked.at = now
        return False

cancel = Cancel()
ctx = Context(Runtime(), 600, writes=False, cancel=[cancel])
client = KubeClient.from_kubeconfig(ctx, sys.argv[1], None)
selects = lambda node: node.labels["pool"] == "blue"
ctx.run(Drainer(ctx, client, DrainRequest(Purpose.DRAIN, selects, Consent(), DrainPolicy())).plan())
print(cancel.longest)
"""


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


def plan_in_a_process(kubeconfig):
    """Return the pods that would move, the peak in megabytes, and the CPU seconds."""
    moves, peak, cpu = subprocess.check_output([sys.executable, "-c", PLAN, kubeconfig]).split()
    return int(moves), int(peak) * 1024 / 1e6, float(cpu)


def measure(plane, nodes, runs):
    """Return the pods that would move, the median seconds, and the peak in megabytes."""
    with (
        closing(RealTimeline()) as timeline,
        kubernetes_alone(timeline, plane) as kube,
    ):
        for index in range(nodes):
            pool = ("blue", "green")[index % 2]
            kube.put_node(NodeSpec(f"{pool}-{index}", labels={"pool": pool}))
        for index in range(nodes * PODS_PER_NODE // REPLICAS):
            kube.add_workload(
                f"app{index}",
                replicas=REPLICAS,
                namespace=f"team{index % 20}",
                max_unavailable=1 if index % 2 else None,
                pod_spec={"containers": [container(index)]},
            )
        seconds, peaks = [], []
        for _ in range(runs):
            began = time.monotonic()
            moves, peak, _ = plan_in_a_process(kube.kubeconfig)
            seconds.append(time.monotonic() - began)
            peaks.append(peak)
        return moves, statistics.median(seconds), max(peaks)


def on_a_real_control_plane(options):
    times = []
    print("nodes    pods  moving  seconds  peak MB")
    with SharedControlPlane() as plane:
        for nodes in (options.nodes // 10, options.nodes):
            moves, seconds, peak = measure(plane, nodes, options.runs)
            times.append(seconds)
            pods = nodes * PODS_PER_NODE
            print(f"{nodes:5}{pods:8}{moves:8}{seconds:9.2f}{peak:9.0f}", flush=True)
    growth = times[1] / times[0]
    return {
        "under 10 s": seconds < 10,
        "under 300 MB": peak < 300,
        f"at most 12 times the time of a tenth the size ({growth:.1f})": growth <= 12,
    }


def helm_releases(one_chart, releases=HELM_RELEASES, replicas=HELM_REPLICAS, hosts=HELM_NODES):
    """Return, by plural, the objects of a namespace in which each release has a budget."""
    objects = defaultdict(list)

    def add(plural, name, spec, status, **metadata):
        uid = f"{plural}-{len(objects[plural]):026}"
        metadata |= {"name": name, "uid": uid, "resourceVersion": str(len(objects[plural]) + 1)}
        objects[plural].append({"metadata": metadata, "spec": spec, "status": status})

    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    room = {"allocatable": {"cpu": "16", "memory": "64Gi", "pods": "110"}}
    for index in range(HELM_NODES):
        pool = "green" if index % 10 else "blue"
        add("nodes", f"node{index}", {}, ready | room, labels={"pool": pool})
    for index in range(releases):
        name = f"app{index}"
        labels = {
            "app.kubernetes.io/instance": name,
            "app.kubernetes.io/managed-by": "Helm",
            "app.kubernetes.io/name": "web" if one_chart else name,
        }
        add("deployments", name, {"replicas": replicas}, {}, namespace="apps")
        rule = {"maxUnavailable": 1, "selector": {"matchLabels": labels}}
        add("poddisruptionbudgets", name, rule, {"disruptionsAllowed": 1}, namespace="apps")
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-h", "uid": name}
        metadata = {
            "namespace": "apps",
            "labels": labels | {"pod-template-hash": "h"},
            "ownerReferences": [owner | {"controller": True}],
        }
        for replica in range(replicas):
            node = f"node{(index + replica * 67) % hosts}"
            spec = {"nodeName": node, "containers": [container(index)]}
            add("pods", f"{name}-h-{replica}", spec, ready | {"phase": "Running"}, **metadata)
    return objects


def serving(objects):
    def answer(request):
        if request.method == "POST":
            return Response.json({"status": {"allowed": True}}, 201)
        items = objects[request.path.rpartition("/")[2]]
        start = int(request.param("continue", "0"))
        end = start + int(request.param("limit", "0"))
        metadata = {"resourceVersion": str(len(objects["pods"]))}
        if "configmaps" in request.path:
            return Response.json({"details": {"kind": "configmaps"}}, 404)
        if end < len(items):
            metadata |= {"continue": str(end), "remainingItemCount": len(items) - end}
        return Response.json({"metadata": metadata, "items": items[start:end]})

    return closing(Server(answer))


def with_helm_releases(options):
    times, stretches = [], []
    print("selectors' last label  moving  CPU seconds  peak MB  longest stretch")
    for label, one_chart in (("distinct", False), ("shared", True)):
        with serving(helm_releases(one_chart)) as server, tempfile.TemporaryDirectory() as folder:
            kubeconfig = write_kubeconfig(Path(folder, "config"), server.url, "")
            runs = [plan_in_a_process(kubeconfig) for _ in range(options.runs)]
            command = [sys.executable, "-c", LONGEST_STRETCH, kubeconfig]
            stretches.append(stretch := float(subprocess.check_output(command)))
        moves, peaks, seconds = zip(*runs, strict=True)
        times.append(cpu := statistics.median(seconds))
        print(f"{label:21}{moves[0]:8}{cpu:13.2f}{max(peaks):9.0f}{stretch:15.2f} s", flush=True)
    ratio = times[1] / times[0]
    return {
        "under 6 CPU s": cpu < 6,
        "under 150 MB": max(peaks) < 150,
        f"a shared label costs at most 1.25 times as much ({ratio:.2f})": ratio <= 1.25,
        "the deadline is looked at every 0.2 CPU s": max(stretches) <= 0.2,
    }


def listing_workloads(options):
    """All 10,000 pods are on the pool, and another pool of its size stands empty."""
    half = HELM_NODES // 2
    objects, runs = helm_releases(True, releases=1000, replicas=10, hosts=half), defaultdict(list)
    with Sandbox("eks") as box, serving(objects) as server, tempfile.TemporaryDirectory() as folder:
        blue, _ = (box.add_pool(name, size=half) for name in ("blue", "green"))
        machines = emulated_pool(box, "blue").machines + emulated_pool(box, "green").machines
        for node, machine in zip(objects["nodes"], machines, strict=True):
            node["spec"]["providerID"] = machine.provider_id
        kubeconfig = write_kubeconfig(Path(folder, "config"), server.url, "")
        for call in ("plan", "list_workloads") * options.runs:
            command = [sys.executable, "-c", LOOK, blue.id, kubeconfig, call]
            printed = subprocess.check_output(command, env=os.environ | box.env)
            runs[call].append([float(each) for each in printed.split()])
    medians = {
        call: [*map(statistics.median, zip(*its, strict=True))] for call, its in runs.items()
    }
    print("call              pods  CPU seconds  peak MB  lines")
    for call, (pods, cpu, peak, lines) in medians.items():
        print(f"{call:15}{pods:7.0f}{cpu:13.2f}{peak:9.0f}{lines:7.0f}", flush=True)
    (planned, plan, _, _), (pods, cpu, _, lines) = medians.values()
    return {
        "both see all 10,000 pods": pods == planned == 10_000,
        f"list_workloads() costs no more than the plan ({cpu / plan:.2f})": cpu <= plan,
        "its table has at most 50 lines": lines <= 50,
    }


def main():
    cases = {
        "real": on_a_real_control_plane,
        "helm": with_helm_releases,
        "workloads": listing_workloads,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    claims = {
        claim: holds for case in options.cases for claim, holds in cases[case](options).items()
    }
    for claim, holds in claims.items():
        print(f"{'met' if holds else 'MISSED'}: {claim}")
    sys.exit(not all(claims.values()))


if __name__ == "__main__":
    main()
