"""Plan a drain of half a large cluster on a real control plane, timing the whole process."""

import argparse
import statistics
import subprocess
import sys
import time
from contextlib import closing

from nodepools.testing._kubernetes import ControlPlane, NodeSpec, start_backend
from nodepools.testing._timeline import RealTimeline

REPLICAS = 25
PODS_PER_NODE = 20

# ru_maxrss would count the memory of the parent, from before the exec.
PLAN = """
import re, sys, nodepools
plan = nodepools.open_nodes("pool=blue", kubeconfig=sys.argv[1]).plan()
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
if plan.blocked or not plan.moves:
    sys.exit(f"The plan is blocked or empty: {[str(each) for each in plan.findings[:3]]}")
print(len(plan.moves), peak)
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


def measure(plane, nodes, runs):
    """Return the pods that would move, the median seconds, and the peak in megabytes."""
    with (
        closing(RealTimeline()) as timeline,
        start_backend("real", timeline, control_plane=plane) as kube,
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
            output = subprocess.check_output([sys.executable, "-c", PLAN, kube.kubeconfig])
            seconds.append(time.monotonic() - began)
            moves, peak = map(int, output.split())
            peaks.append(peak * 1024 / 1e6)
        return moves, statistics.median(seconds), max(peaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    times = []
    print("nodes    pods  moving  seconds  peak MB")
    with ControlPlane() as plane:
        for nodes in (options.nodes // 10, options.nodes):
            moves, seconds, peak = measure(plane, nodes, options.runs)
            times.append(seconds)
            pods = nodes * PODS_PER_NODE
            print(f"{nodes:5}{pods:8}{moves:8}{seconds:9.2f}{peak:9.0f}", flush=True)
    growth = times[1] / times[0]
    claims = {
        "under 10 s": seconds < 10,
        "under 300 MB": peak < 300,
        f"at most 12 times the time of a tenth the size ({growth:.1f})": growth <= 12,
    }
    for claim, holds in claims.items():
        print(f"{'met' if holds else 'MISSED'}: {claim}")
    sys.exit(not all(claims.values()))


if __name__ == "__main__":
    main()
