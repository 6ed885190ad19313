"""Drain a pool on a real control plane, with nodepools and with kubectl.

Each is timed from the start of its process until it has ended and every app is Ready again.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from typing import NamedTuple

from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools.testing._timeline import RealTimeline
from tests.inside import kubernetes_alone
from tests.support.real import SharedControlPlane

DRAIN = "import sys, nodepools; nodepools.open_nodes('pool=blue', kubeconfig=sys.argv[1]).drain()"


class Scenario(NamedTuple):
    nodes: int
    apps: int
    replicas: int
    max_unavailable: int | None
    start_seconds: float = 1


SCENARIOS = {
    "budgeted": Scenario(nodes=10, apps=10, replicas=8, max_unavailable=1),
    "wide": Scenario(nodes=40, apps=40, replicas=25, max_unavailable=None),
    "slow-start": Scenario(nodes=10, apps=10, replicas=8, max_unavailable=1, start_seconds=10),
}


class Outcome(NamedTuple):
    seconds: float
    requests: int
    fewest_ready: int


def run_all(*commands):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [subprocess.Popen(command, **quiet) for command in commands]
    if failed := [process.args for process in processes if process.wait()]:
        raise SystemExit(f"Failed: {failed[0]}")


def with_nodepools(kubectl, kubeconfig, nodes):
    run_all([sys.executable, "-c", DRAIN, kubeconfig])


def with_one_kubectl(kubectl, kubeconfig, nodes):
    run_all([*kubectl, "drain", "--selector=pool=blue"])


def with_a_kubectl_per_node(kubectl, kubeconfig, nodes):
    run_all([*kubectl, "cordon", "--selector=pool=blue"])
    run_all(*([*kubectl, "drain", node] for node in nodes))


TOOLS = {
    "nodepools": with_nodepools,
    "kubectl-per-node": with_a_kubectl_per_node,
    "kubectl": with_one_kubectl,
}


def add_pool(kube, name, size):
    nodes = [f"{name}-{index:03}" for index in range(size)]
    for node in nodes:
        kube.put_node(NodeSpec(node, labels={"pool": name}))
    return nodes


def measure(plane, scenario, tool):
    with (
        closing(RealTimeline()) as timeline,
        kubernetes_alone(timeline, plane) as kube,
        tempfile.TemporaryDirectory() as cache,
    ):
        blue = add_pool(kube, "blue", scenario.nodes)
        apps = [f"app{index}" for index in range(scenario.apps)]
        for app in apps:
            limit = scenario.max_unavailable
            kube.add_workload(app, replicas=scenario.replicas, max_unavailable=limit)
        add_pool(kube, "green", scenario.nodes)
        kube.pod_start_seconds, kube.pod_stop_seconds = scenario.start_seconds, 1
        kubectl = [plane.kubectl, f"--kubeconfig={kube.kubeconfig}", f"--cache-dir={cache}"]
        run_all([*kubectl, "get", "nodes"])  # A user's discovery cache is warm.
        before, began = len(kube.requests_by("admin")), time.monotonic()
        tool(kubectl, kube.kubeconfig, blue)
        while any(kube.serving(app) < scenario.replicas for app in apps):
            time.sleep(0.02)
        seconds = time.monotonic() - began
        if any(map(kube.pods_on, blue)):
            raise SystemExit("Pods were left on the pool.")
        requests = len(kube.requests_by("admin")) - before
        return Outcome(seconds, requests, min(map(kube.fewest_ready, apps)))


def summary(outcomes):
    """The median time, and the worst of the rest."""
    seconds, requests, fewest_ready = zip(*outcomes, strict=True)
    return Outcome(statistics.median(seconds), max(requests), min(fewest_ready))


def targets(name, results):
    """Yield each claim about a scenario, and whether it holds."""
    scenario, ours = SCENARIOS[name], results["nodepools"]
    allowance = 1.3 * scenario.apps * scenario.replicas + 2 * scenario.nodes + 30
    yield f"at most {allowance:.0f} requests", ours.requests <= allowance
    floor = scenario.replicas - (scenario.max_unavailable or scenario.replicas // 4)
    yield f"at least {floor} of {scenario.replicas} pods ready", ours.fewest_ready >= floor
    rivals = [outcome.seconds for tool, outcome in results.items() if tool != "nodepools"]
    if rivals and (wanted := {"budgeted": 2.7, "wide": 1}.get(name)):
        yield f"{wanted} times the speed of kubectl", min(rivals) / ours.seconds >= wanted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--rivals", nargs="*", choices=list(TOOLS)[1:], default=list(TOOLS)[1:])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    missed = False
    with SharedControlPlane() as plane:
        for name in options.scenarios:
            runs = {tool: [] for tool in ("nodepools", *options.rivals)}
            for _ in range(options.runs):  # In turns, so that a slow spell hits all alike.
                for tool, outcomes in runs.items():
                    outcomes.append(measure(plane, SCENARIOS[name], TOOLS[tool]))
            results = {tool: summary(outcomes) for tool, outcomes in runs.items()}
            print(f"\n{name:<18}seconds  ratio  requests  fewest ready  each run")
            for tool, (seconds, requests, ready) in results.items():
                ratio = seconds / results["nodepools"].seconds
                each = " ".join(f"{outcome.seconds:.1f}" for outcome in runs[tool])
                print(f"{tool:<18}{seconds:7.1f}{ratio:7.2f}{requests:10}{ready:14}  {each}")
            for claim, holds in targets(name, results):
                print(f"{'met' if holds else 'MISSED'}: {claim}", flush=True)
                missed |= not holds
    sys.exit(missed)


if __name__ == "__main__":
    main()
