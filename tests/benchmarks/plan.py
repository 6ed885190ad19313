"""Plan a drain of a large cluster, measuring the whole process.

`real` fills a real control plane. `helm` has more pods than one can hold on a small machine, so a
synthetic server stands in for it. `workloads` has that server stand behind a
sandbox's pools, and compares `list_workloads()` with the plan.
"""

import argparse
import os
import statistics
import sys
import time
from collections import defaultdict
from contextlib import closing

from nodepools.testing import Sandbox
from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools.testing._timeline import RealTimeline
from tests.benchmarks.harness import PEAK_MB, cached_bytecode, judge, numbers_from
from tests.benchmarks.synthetic import container, helm_releases, serving
from tests.inside import emulated_pool, kubernetes_alone
from tests.support.real import SharedControlPlane

REPLICAS = 25
PODS_PER_NODE = 20
HELM_NODES, HELM_RELEASES, HELM_REPLICAS = 1000, 2000, 15

PLAN = f"""
import re, sys, time, nodepools
plan = nodepools.open_nodes("pool=blue", kubeconfig=sys.argv[1]).plan(timeout=600)
if plan.blocked or not plan.moves:
    sys.exit(f"The plan is blocked or empty: {{[str(each) for each in plan.findings[:3]]}}")
print(len(plan.moves), {PEAK_MB}, time.process_time())
"""

# Drawing is a part of either. Importing the SDK is not.
LOOK = f"""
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
print(pods, time.process_time() - began, {PEAK_MB}, lines)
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


def plan_in_a_process(kubeconfig):
    """Return the pods that would move, the peak in megabytes, and the CPU seconds."""
    moves, peak, cpu = numbers_from(PLAN, kubeconfig)
    return int(moves), peak, cpu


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


def with_helm_releases(options):
    times, sizes, stretches = [], [], []
    print("selectors' last label  moving  CPU seconds  peak MB  longest stretch")
    for label, one_chart in (("distinct", False), ("shared", True)):
        objects = helm_releases(HELM_NODES, HELM_RELEASES, HELM_REPLICAS, one_chart=one_chart)
        with serving(objects) as (_, kubeconfig):
            runs = [plan_in_a_process(kubeconfig) for _ in range(options.runs)]
            stretches.append(stretch := numbers_from(LONGEST_STRETCH, kubeconfig)[0])
        moves, peaks, seconds = zip(*runs, strict=True)
        times.append(cpu := statistics.median(seconds))
        sizes += peaks
        print(f"{label:21}{moves[0]:8}{cpu:13.2f}{max(peaks):9.0f}{stretch:15.2f} s", flush=True)
    ratio = times[1] / times[0]
    return {
        "under 6 CPU s": max(times) < 6,
        "under 150 MB": max(sizes) < 150,
        f"a shared label costs at most 1.25 times as much ({ratio:.2f})": ratio <= 1.25,
        "the deadline is looked at every 0.2 CPU s": max(stretches) <= 0.2,
    }


def listing_workloads(options):
    """All 10,000 pods are on the pool, and another pool of its size stands empty."""
    half = HELM_NODES // 2
    objects, runs = helm_releases(HELM_NODES, 1000, 10, hosts=half), defaultdict(list)
    with Sandbox("eks") as box:
        blue, _ = (box.add_pool(name, size=half) for name in ("blue", "green"))
        machines = emulated_pool(box, "blue").machines + emulated_pool(box, "green").machines
        for node, machine in zip(objects["nodes"], machines, strict=True):
            node["spec"]["providerID"] = machine.provider_id
        with serving(objects) as (_, kubeconfig):
            for call in ("plan", "list_workloads") * options.runs:
                env = os.environ | box.env
                runs[call].append(numbers_from(LOOK, blue.id, kubeconfig, call, env=env))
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
    with cached_bytecode():
        met = [judge(cases[case](options)) for case in options.cases]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
