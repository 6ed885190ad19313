"""Delete 20 pools in one call, beside the least time that each emulated cloud permits.

Times are on the virtual clock, where the cloud's operations have their full length.
"""

import argparse
from collections import defaultdict, deque
from contextlib import contextmanager

from nodepools.events import Changed
from nodepools.testing import Sandbox
from nodepools.testing._sandbox import CLOUDS

NAMES = [f"pool{number}" for number in range(20)]
TARGET = 1.25
_STEP = 0.25


@contextmanager
def twenty_pools(cloud):
    with Sandbox(cloud, clock="virtual") as box:
        box._timeline.tick = 0.01
        for name in ("spare", *NAMES):
            box.add_pool(name, size=2)
        yield box


def needed_writes(cloud):
    """Return the writes without which a pool cannot be deleted, for each pool."""
    writes = defaultdict(deque)
    with twenty_pools(cloud) as box:
        box._timeline.tick = 10

        def note(event):
            if isinstance(event, Changed):
                writes[event.subject].append(box._gateway.log[-1].request)

        box.open_cluster().delete_pools(NAMES, drain=False, record=False, on_event=note)
    return deque(writes.values())


def floor(cloud):
    """Send only those writes, each as soon as the cloud takes it, and see the truth for free."""
    queues = needed_writes(cloud)
    with twenty_pools(cloud) as box:
        while box.pools() != ["spare"]:
            while queues and box._gateway(queues[0][0]).status < 300:
                queues[0].popleft()
                queues.rotate(-1) if queues[0] else queues.popleft()
            box.advance(_STEP)
        return box._timeline.monotonic()


def measure(cloud, callers):
    """Return the seconds, the requests, and how many of those were throttled."""
    with twenty_pools(cloud) as box:
        calls = [lambda: box.open_cluster().delete_pools(NAMES, timeout=7200)] * callers
        done = [call.result().done for call in box._timeline.together(*calls)]
        if not all(done) or box.pools() != ["spare"]:
            raise SystemExit(f"{cloud}: pools remain: {box.pools()}")
        log = box._gateway.log
        throttled = sum(exchange.response.status == 429 for exchange in log)
        return box._timeline.monotonic(), len(log), throttled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clouds", nargs="+", choices=CLOUDS, default=CLOUDS)
    print("| Cloud | Floor | One caller | Ratio | Requests | Throttled | Two callers at once |")
    print("|---|---|---|---|---|---|---|")
    ratios = []
    for cloud in parser.parse_args().clouds:
        least = floor(cloud)
        seconds, requests, throttled = measure(cloud, callers=1)
        twins, *_ = measure(cloud, callers=2)
        ratios.append(seconds / least)
        print(
            f"| {cloud.upper()} | {least:.0f} s | {seconds:.0f} s | {ratios[-1]:.2f} "
            f"| {requests} | {throttled} | both succeed in {twins:.0f} s |",
            flush=True,
        )
    if max(ratios) > TARGET:
        raise SystemExit(f"Missed the target of {TARGET} times the floor.")


if __name__ == "__main__":
    main()
