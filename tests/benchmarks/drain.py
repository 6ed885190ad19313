"""Drain a pool on a real control plane, with nodepools and with kubectl.

Each is timed from the start of its process until it has ended and every app is Ready again. In a
run, each tool takes one turn on a cluster that is built anew. Ratios are between the turns of one
run, and a target is judged by their median.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import NamedTuple

from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools.testing._timeline import RealTimeline
from tests.benchmarks.harness import cached_bytecode, judge, spread
from tests.inside import kubernetes_alone
from tests.support.real import SharedControlPlane

DRAIN = "import sys, nodepools; nodepools.open_nodes('pool=blue', kubeconfig=sys.argv[1]).drain({})"
ONE_AT_A_TIME = "policy=nodepools.DrainPolicy(max_unavailable=1)"
KUBECTL = ("kubectl-per-node", "kubectl")


class Target(NamedTuple):
    tool: str
    rivals: tuple[str, ...]
    """It is compared with the fastest of these."""
    must: float
    aim: float | None = None


class Scenario(NamedTuple):
    nodes: int
    apps: int
    replicas: int
    max_unavailable: int | None
    kept: dict[str, int]
    """The forms of nodepools that take part, and how many pods of an app each must keep Ready."""
    targets: tuple[Target, ...] = ()
    start_seconds: float = 1

    @property
    def floor(self):
        """The seconds that the budgets and the pods' starts leave no way to save."""
        return self.replicas / (self.max_unavailable or self.replicas) * self.start_seconds


BUDGETED = Scenario(
    nodes=10,
    apps=10,
    replicas=8,
    max_unavailable=1,
    kept={"nodepools": 7},
    targets=(Target("nodepools", KUBECTL, must=2.9),),
)
SCENARIOS = {
    "budgeted": BUDGETED,
    "wide": Scenario(
        nodes=40,
        apps=40,
        replicas=25,
        max_unavailable=None,
        kept={"nodepools": 19, "nodepools-1": 24},
        targets=(
            Target("nodepools", ("kubectl-per-node",), must=1.1, aim=1.4),
            Target("nodepools-1", ("kubectl",), must=5, aim=8),
        ),
    ),
    "slow-start": BUDGETED._replace(start_seconds=10, targets=()),
}


class Outcome(NamedTuple):
    seconds: float
    cpu: float
    """Of the tool's own processes."""
    requests: int
    fewest_ready: int

    def __str__(self):
        return (
            f"{self.seconds:.2f} s, {self.cpu:.1f} CPU s, {self.requests} requests, "
            f"{self.fewest_ready} pods ready at the fewest"
        )


def run_all(*commands):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [subprocess.Popen(command, **quiet) for command in commands]
    if failed := [process.args for process in processes if process.wait()]:
        raise SystemExit(f"Failed: {failed[0]}")


def with_nodepools(kubectl, kubeconfig, nodes, options=""):
    run_all([sys.executable, "-c", DRAIN.format(options), kubeconfig])


def with_one_kubectl(kubectl, kubeconfig, nodes):
    run_all([*kubectl, "drain", "--selector=pool=blue"])


def with_a_kubectl_per_node(kubectl, kubeconfig, nodes):
    run_all([*kubectl, "cordon", "--selector=pool=blue"])
    run_all(*([*kubectl, "drain", node] for node in nodes))


TOOLS = {
    "nodepools": with_nodepools,
    "nodepools-1": partial(with_nodepools, options=ONE_AT_A_TIME),
    "kubectl-per-node": with_a_kubectl_per_node,
    "kubectl": with_one_kubectl,
}


def add_pool(kube, name, size):
    nodes = [f"{name}-{index:03}" for index in range(size)]
    for node in nodes:
        kube.put_node(NodeSpec(node, labels={"pool": name}))
    return nodes


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(plane, scenario, tool):
    with (
        closing(RealTimeline()) as timeline,
        kubernetes_alone(timeline, plane) as kube,
        tempfile.TemporaryDirectory() as cache,
    ):
        blue = add_pool(kube, "blue", scenario.nodes)
        apps = [f"app{index}" for index in range(scenario.apps)]
        size = {"replicas": scenario.replicas, "max_unavailable": scenario.max_unavailable}
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(partial(kube.add_workload, **size), apps))
        add_pool(kube, "green", scenario.nodes)
        kube.pod_start_seconds, kube.pod_stop_seconds = scenario.start_seconds, 1
        kubectl = [plane.kubectl, f"--kubeconfig={kube.kubeconfig}", f"--cache-dir={cache}"]
        run_all([*kubectl, "get", "nodes"])  # A user's discovery cache is warm.
        before, spent = len(kube.requests_by("admin")), cpu_of_children()
        began = time.monotonic()
        tool(kubectl, kube.kubeconfig, blue)
        while any(kube.serving(app) < scenario.replicas for app in apps):
            time.sleep(0.02)
        seconds, cpu = time.monotonic() - began, cpu_of_children() - spent
        if any(map(kube.pods_on, blue)):
            raise SystemExit("Pods were left on the pool.")
        requests = len(kube.requests_by("admin")) - before
        return Outcome(seconds, cpu, requests, min(map(kube.fewest_ready, apps)))


def speed_ups(runs, tool, rivals):
    """Return, for each run, how many times as long as the tool the fastest of the rivals took."""
    turns = zip(runs[tool], *(runs[rival] for rival in rivals), strict=True)
    return [min(each.seconds for each in theirs) / ours.seconds for ours, *theirs in turns]


def report(name, runs):
    print(f"\n{name:<18}{'seconds':>26}{'CPU s':>8}{'requests':>10}{'fewest ready':>14}")
    for tool, outcomes in runs.items():
        seconds, cpu, requests, ready = zip(*outcomes, strict=True)
        worst = f"{max(requests):10}{min(ready):14}"
        print(f"{tool:<18}{spread(seconds):>26}{statistics.median(cpu):8.1f}{worst}")
    for tool in (tool for tool in runs if tool not in KUBECTL):
        for rival in (rival for rival in runs if rival in KUBECTL):
            ratios = spread(speed_ups(runs, tool, [rival]), 2)
            print(f"{rival} takes {ratios} times as long as {tool}.")


def claims(scenario, runs):
    """Return whether each target holds, and whether each aim does."""
    targets, aims = {}, {}
    allowance = 1.3 * scenario.apps * scenario.replicas + 2 * scenario.nodes + 30
    for tool in (tool for tool in scenario.kept if tool in runs):
        seconds, _, requests, ready = zip(*runs[tool], strict=True)
        kept = scenario.kept[tool]
        targets[f"{tool} makes at most {allowance:.0f} requests"] = max(requests) <= allowance
        targets[f"{tool} keeps {kept} of {scenario.replicas} pods ready"] = min(ready) >= kept
        if scenario.max_unavailable:
            ratios = [each / scenario.floor for each in seconds]
            claim = f"{tool} takes at most 1.1 times the floor: {spread(ratios, 2)}"
            aims[claim] = statistics.median(ratios) <= 1.1
    for tool, rivals, must, aim in scenario.targets:
        claim = f"{tool} is {{}} times as fast as {' and '.join(rivals)}"
        if not runs.keys() >= {tool, *rivals}:
            print(f"not measured: {claim.format(must)}")
            continue
        ratios = speed_ups(runs, tool, rivals)
        targets[f"{claim.format(must)}: {spread(ratios, 2)}"] = statistics.median(ratios) >= must
        if aim:
            aims[claim.format(aim)] = statistics.median(ratios) >= aim
    return targets, aims


def compare(plane, name, options):
    scenario = SCENARIOS[name]
    runs = {tool: [] for tool in (*scenario.kept, *KUBECTL) if tool in options.tools}
    for run in range(1, options.runs + 1):  # In turns, so that a slow spell hits all alike.
        for tool, outcomes in runs.items():
            outcomes.append(measure(plane, scenario, TOOLS[tool]))
            print(f"{name}, run {run}, {tool}: {outcomes[-1]}", flush=True)
    report(name, runs)
    return judge(*claims(scenario, runs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument(
        "--tools",
        nargs="+",
        choices=TOOLS,
        default=list(TOOLS),
        help="nodepools-1 has max_unavailable=1, and kubectl is kubectl drain -l",
    )
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with cached_bytecode(), SharedControlPlane() as plane:
        met = [compare(plane, name, options) for name in options.scenarios]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
