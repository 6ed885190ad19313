"""List 50 pools at 150 ms a request, beside the time that those requests take one after another.

Times are on the real clock. The emulators enforce the request quotas of GKE and AKS.
"""

import argparse
import statistics
import time

from nodepools.testing import Sandbox
from tests.inside import CLOUDS, exchanges

POOLS = 50
LATENCY = 0.15
TARGET_RATIO, TARGET_SECONDS = 0.25, 3.0


def measure(cloud, runs):
    """Return the median seconds, the requests of one listing, and all that were throttled."""
    with Sandbox(cloud) as box:
        for number in range(POOLS):
            box.add_pool(f"pool{number}", size=0)
        box.open_cluster().describe()  # The SDK is imported.
        box.set_latency(LATENCY)
        seconds = []
        for _ in range(runs):
            before, began = len(box.requests()), time.monotonic()
            if len(box.open_cluster().pools()) != POOLS:
                raise SystemExit(f"{cloud}: some pools are missing.")
            seconds.append(time.monotonic() - began)
        throttled = sum(exchange.response.status in (403, 429) for exchange in exchanges(box))
        return statistics.median(seconds), len(box.requests()) - before, throttled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clouds", nargs="+", choices=CLOUDS, default=CLOUDS)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("| Cloud | Requests | One after another | Time | Ratio | Throttled |")
    print("|---|---|---|---|---|---|")
    missed = []
    for cloud in options.clouds:
        seconds, requests, throttled = measure(cloud, options.runs)
        ratio = seconds / (requests * LATENCY)
        print(
            f"| {cloud.upper()} | {requests} | {requests * LATENCY:.1f} s | {seconds:.1f} s "
            f"| {ratio:.2f} | {throttled} |",
            flush=True,
        )
        if throttled or (ratio >= TARGET_RATIO and seconds >= TARGET_SECONDS):
            missed.append(cloud)
    if missed:
        raise SystemExit(f"Missed the target on {', '.join(missed)}.")


if __name__ == "__main__":
    main()
