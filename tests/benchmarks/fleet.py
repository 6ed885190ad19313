"""Find 40 clusters of 5 pools at 150 ms a request, beside the time that one such cluster takes.

Times are on the real clock. A sandbox's quotas refill 240 times as fast as a cloud's, so the last
columns repeat the search with every quota, ours and the emulator's, at its true rate.
"""

import argparse
import os
import statistics
import time
from contextlib import ExitStack
from unittest import mock

import nodepools
from nodepools._engine.connector import SANDBOX_RUNTIMES
from nodepools._runtime import Runtime
from nodepools.testing import Sandbox
from tests.inside import CLOUDS, exchanges, inside

CLUSTERS, POOLS = 40, 5
LATENCY = 0.15
TARGET_RATIO = 4


def open_fleet(stack, cloud, clusters):
    boxes = []

    class Neighbour(Sandbox):
        def _companions(self):
            return boxes

    for number in range(clusters):
        box = stack.enter_context(Neighbour(cloud, cluster=f"dev{number}"))
        for pool in range(POOLS):
            box.add_pool(f"pool{pool}", size=0, tags={"env": "dev"})
        box.set_latency(LATENCY)
    stack.enter_context(mock.patch.dict(os.environ, boxes[-1].env))
    return boxes


def search(boxes):
    """Return the seconds, the requests, and how many of those were throttled."""
    cloud, _, path = boxes[0].cluster_id.partition("://")
    scope = f"{cloud}://" + "/".join(path.split("/")[: 2 if cloud == "eks" else 1])
    for box in boxes:
        exchanges(box).clear()
    began = time.monotonic()
    if len(nodepools.find_pools(scope, tags={"env": "dev"})) != len(boxes) * POOLS:
        raise SystemExit(f"{cloud}: some pools are missing.")
    seconds = time.monotonic() - began
    log = [exchange for box in boxes for exchange in exchanges(box)]
    return seconds, len(log), sum(each.response.status in (403, 429) for each in log)


def measure(cloud, runs):
    with ExitStack() as stack:
        one = open_fleet(stack, cloud, 1)
        many = open_fleet(stack, cloud, CLUSTERS)
        times = {1: [], CLUSTERS: []}
        for _ in range(runs + 1):  # In turns, and the first imports the SDK.
            for boxes in (one, many):
                os.environ.update(boxes[-1].env)
                seconds, requests, _ = search(boxes)
                times[len(boxes)].append(seconds)
        for box in many:
            SANDBOX_RUNTIMES[box.endpoint], inside(box).emulator.pace = Runtime(), 1
            getattr(inside(box).emulator, "buckets", {}).clear()
        true_seconds, _, throttled = search(many)
    alone, together = (statistics.median(each[1:]) for each in times.values())
    return alone, together, requests, true_seconds, throttled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clouds", nargs="+", choices=CLOUDS, default=CLOUDS)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("| Cloud | One | Forty | Ratio | Requests | At true quotas | Ratio | Throttled |")
    print("|---|---|---|---|---|---|---|---|")
    missed = []
    for cloud in options.clouds:
        alone, together, requests, true_seconds, throttled = measure(cloud, options.runs)
        print(
            f"| {cloud.upper()} | {alone:.2f} s | {together:.2f} s | {together / alone:.1f} "
            f"| {requests} | {true_seconds:.2f} s | {true_seconds / alone:.1f} | {throttled} |",
            flush=True,
        )
        if throttled or together > TARGET_RATIO * alone:
            missed.append(cloud)
    if missed:
        raise SystemExit(f"Missed the target on {', '.join(missed)}.")


if __name__ == "__main__":
    main()
