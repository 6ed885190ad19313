"""Compare what plans expect with what their drains then do.

The stand-in kubelets start and stop each pod in a set time. Pods stop at once or at the end of
their grace period, so each drain is held against one end of its estimate.
"""

import argparse
import statistics
import sys
from collections import Counter
from contextlib import ExitStack

from nodepools import DrainPolicy, PoolSpec
from nodepools._kube.quantities import thousandths
from nodepools.testing import Sandbox
from tests.benchmarks.harness import numbers_from
from tests.benchmarks.synthetic import helm_releases, serving
from tests.inside import inside, on_control_plane
from tests.support.real import SharedControlPlane

STATEFUL = {"kind": "StatefulSet"}
CASES = {
    "budget": [("web", 8, {"max_unavailable": 2})],
    "rollout": [("api", 8, {})],
    "stateful": [("db", 3, STATEFUL), ("queue", 4, STATEFUL | {"max_unavailable": 2})],
    "singles": [(f"one{n}", 1, STATEFUL) for n in range(7)],
    "mixed": [
        ("web", 8, {"max_unavailable": 2, "cpu": "400m"}),
        ("db", 3, STATEFUL | {"cpu": "700m"}),
        ("hook", 2, {"pod_spec": {"priorityClassName": "system-cluster-critical"}}),
        *((f"one{n}", 1, {"cpu": "250m"}) for n in range(6)),
    ],
}
CASES["node by node"] = CASES["replace"] = CASES["mixed"]

COST = """
import sys, time, nodepools
from nodepools._drain.run import loop

def timed(sim, forecast=loop.forecast):
    before = time.process_time()
    plan = forecast(sim)
    print(time.process_time() / before)
    return plan

loop.forecast = timed
nodepools.open_nodes("pool=blue", kubeconfig=sys.argv[1]).plan(timeout=600)
"""


def cost():
    """Return the CPU time of a plan of 30,000 pods, over what it was before the forecast began."""
    with serving(helm_releases(nodes=1000, releases=2000, replicas=15)) as (_, kubeconfig):
        return statistics.median(numbers_from(COST, kubeconfig)[0] for _ in range(3))


def set_the_scene(box, case, start, grace, slow):
    blue = box.add_pool("blue", size=3)
    pace = {"start": start, "stop": grace if slow else 0.1}
    annotations = {f"sandbox.nodepools.dev/{k}-seconds": str(v) for k, v in pace.items()}
    for name, replicas, options in CASES[case]:
        pod_spec = {"terminationGracePeriodSeconds": grace, **options.get("pod_spec", {})}
        given = options | {"pod_spec": pod_spec, "annotations": annotations}
        box.add_workload(name, replicas=replicas, **given)
    box.add_pool("green", size=3, labels={"busy": "yes"})
    box.add_workload("resident", replicas=3, cpu="1500m", node_selector={"busy": "yes"})
    box.add_pool("spot", size=2)
    return blue


def cpu_by_pool(box):
    pool_of = {node: pool for pool in box.pools() for node in box.machines(pool)}
    cores = Counter()
    for pod in inside(box).kubernetes.objects("Pod"):
        if pod.is_active:
            cpu = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]
            cores[pool_of[pod.node]] += thousandths(cpu) / 1000
    return cores


def compare(box, case, start, grace, slow):
    """Return the seconds expected and taken, and the worst pool's error in points of its CPU."""
    blue = set_the_scene(box, case, start, grace, slow)
    policy = DrainPolicy(max_nodes=1 if case == "node by node" else None)
    if case == "replace":
        plan = blue.plan("replace", PoolSpec("teal"), old="keep")
        blue.replace(PoolSpec("teal"), old="keep")
        times = None  # Most of it is the cloud's.
    else:
        plan = blue.plan("drain", policy=policy)
        times = plan.estimate.high if slow else plan.estimate.low, blue.drain(policy=policy).elapsed
    cores = cpu_by_pool(box)
    return times, 100 * max(
        abs(pool.cpu_after.share - cores[pool.name] / pool.cpu_after.allocatable)
        for pool in plan.pools
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true", help="on a real control plane")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--stops", nargs="+", choices=("quick", "slow"), default=("quick", "slow"))
    options = parser.parse_args()
    start, grace = (3, 2) if options.real else (20, 30)
    errors, points = [], []
    print("case          stops  expected    took  error  fullness off by")
    with ExitStack() as stack:
        plane = stack.enter_context(SharedControlPlane()) if options.real else None
        for case in options.cases:
            for stop in options.stops:
                box = on_control_plane(plane, Sandbox, "gke") if plane else None
                with box or Sandbox("gke", clock="virtual") as box:
                    times, off = compare(box, case, start, grace, stop == "slow")
                points.append(off)
                timing = ""
                if times:
                    errors.append(times[0] / times[1] - 1)
                    timing = f"{times[0]:8.1f}{times[1]:8.1f}{errors[-1]:+7.0%}"
                print(f"{case:14}{stop:7}{timing:23}{off:10.0f} points", flush=True)
    claims = {"each estimate is within a third": all(abs(each) <= 1 / 3 for each in errors)}
    if options.real:  # The embedded scheduler counts a node's pods, and not what they request.
        claims["each pool's CPU is within 15 points"] = max(points) <= 15
    else:
        ratio = cost()
        claims[f"a plan costs at most 1.2 times as much ({ratio:.2f})"] = ratio <= 1.2
    for claim, holds in claims.items():
        print(f"{'met' if holds else 'MISSED'}: {claim}")
    sys.exit(not all(claims.values()))


if __name__ == "__main__":
    main()
