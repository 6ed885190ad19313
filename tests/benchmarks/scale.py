"""Plan and then drain a pool of a synthetic cluster, at one size and at ten times that size.

Only the library's process is counted. Its start-up and imports are the same at any size, and
would flatter the ratio, so they are reported apart.
"""

import argparse
import statistics
import sys
from typing import NamedTuple

from tests.benchmarks.harness import IMPORTS, PEAK_MB, cached_bytecode, judge, numbers_from, spread
from tests.benchmarks.synthetic import helm_releases, serving

REPLICAS = 15
RELEASES_PER_NODE = 2
SHARES = {"tenth": 10, "half": 2}

PLAN_AND_DRAIN = f"""{IMPORTS}
imported, began = time.process_time(), time.monotonic()
nodes = nodepools.open_nodes("pool=blue", kubeconfig=sys.argv[1])
moves = len(nodes.plan(timeout=600).moves)
planned = time.process_time()
nodes.drain()
drained = time.process_time()
print(moves, imported, planned - imported, drained - planned, time.monotonic() - began, {PEAK_MB})
"""


class Outcome(NamedTuple):
    moves: float
    start_up: float
    plan: float
    drain: float
    seconds: float
    peak_mb: float
    requests: int

    @property
    def cpu(self):
        return self.plan + self.drain

    def __str__(self):
        return (
            f"{self.moves:.0f} pods moved in {self.seconds:.1f} s and {self.requests} requests, "
            f"{self.peak_mb:.0f} MB. CPU: start-up {self.start_up:.2f} s, "
            f"plan {self.plan:.2f} s, drain {self.drain:.2f} s"
        )


def measure(nodes, pools):
    objects = helm_releases(nodes, nodes * RELEASES_PER_NODE, REPLICAS, pools=pools)
    with serving(objects) as (cluster, kubeconfig):
        outcome = Outcome(*numbers_from(PLAN_AND_DRAIN, kubeconfig), cluster.requests)
        if not cluster.is_drained() or cluster.evictions != outcome.moves:
            raise SystemExit("The drain did not do what was planned.")
    return outcome


def compare(share, options):
    runs = {options.nodes // 10: [], options.nodes: []}
    for run in range(1, options.runs + 1):  # In turns, so that a slow spell hits both alike.
        for nodes, outcomes in runs.items():
            outcomes.append(measure(nodes, SHARES[share]))
            print(f"{share}, run {run}, {nodes} nodes: {outcomes[-1]}", flush=True)
    print(f"\n{'nodes':>5}{'plan, CPU s':>24}{'drain, CPU s':>24}{'start-up':>10}{'peak MB':>9}")
    for nodes, outcomes in runs.items():
        _, start_up, plan, drain, _, peak, _ = zip(*outcomes, strict=True)
        rest = f"{statistics.median(start_up):10.2f}{max(peak):9.0f}"
        print(f"{nodes:5}{spread(plan, 2):>24}{spread(drain, 2):>24}{rest}")
    ratios = [large.cpu / small.cpu for small, large in zip(*runs.values(), strict=True)]
    growth = statistics.median(ratios)
    print(f"Ten times the size takes {spread(ratios)} times the CPU.")
    targets = {"at most 12 times the CPU": growth <= 12, "under 250 MB": max(peak) < 250}
    return judge(targets, {"at most 10 times the CPU": growth <= 10})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shares",
        nargs="+",
        choices=SHARES,
        default=list(SHARES),
        help="how much of the cluster is drained",
    )
    parser.add_argument("--nodes", type=int, default=1000, help="of the larger cluster")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with cached_bytecode():
        met = [compare(share, options) for share in options.shares]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
