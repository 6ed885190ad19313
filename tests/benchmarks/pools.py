"""Delete many pools in one call: its time, its lists of all pods, and the size of a step's result.

Times are on the virtual clock, where the cloud's operations have their full length, beside the
least that each emulated cloud permits. Lists are counted on the real clock, which has watches.
"""

import argparse
import json
import sys
from collections import defaultdict, deque
from contextlib import contextmanager

from nodepools.events import Changed
from nodepools.testing import Sandbox
from tests.inside import CLOUDS, exchanges, inside, set_tick, together

NAMES = [f"pool{number}" for number in range(20)]
TARGET = 1.25
SLOW_START = {"sandbox.nodepools.dev/start-seconds": "60"}
_STEP = 0.25


@contextmanager
def twenty_pools(cloud):
    with Sandbox(cloud, clock="virtual") as box:
        set_tick(box, 0.01)
        for name in ("spare", *NAMES):
            box.add_pool(name, size=2)
        yield box


def needed_writes(cloud):
    """Return the writes without which a pool cannot be deleted, for each pool."""
    writes = defaultdict(deque)
    with twenty_pools(cloud) as box:
        set_tick(box, 10)
        events = []
        box.open_cluster().delete_pools(NAMES, drain=False, record=False, on_event=events.append)
        changes = (each for each in events if isinstance(each, Changed))
        accepted = (each for each in exchanges(box) if each.write and each.response.status < 300)
        for change, exchange in zip(changes, accepted, strict=True):
            writes[change.subject].append(exchange.request)
    return deque(writes.values())


def floor(cloud):
    """Send only those writes, each as soon as the cloud takes it, and see the truth for free."""
    queues = needed_writes(cloud)
    with twenty_pools(cloud) as box:
        while box.pools() != ["spare"]:
            while queues and inside(box).gateway(queues[0][0]).status < 300:
                queues[0].popleft()
                queues.rotate(-1) if queues[0] else queues.popleft()
            box.advance(_STEP)
        return inside(box).timeline.monotonic()


def measure(cloud, callers):
    """Return the seconds, the requests, and how many of those were throttled."""
    with twenty_pools(cloud) as box:
        calls = [lambda: box.open_cluster().delete_pools(NAMES, timeout=7200)] * callers
        done = [call.result().done for call in together(box, *calls)]
        if not all(done) or box.pools() != ["spare"]:
            raise SystemExit(f"{cloud}: pools remain: {box.pools()}")
        log = exchanges(box)
        throttled = sum(exchange.response.status == 429 for exchange in log)
        return inside(box).timeline.monotonic(), len(log), throttled


def times(clouds):
    print("| Cloud | Floor | One caller | Ratio | Requests | Throttled | Two callers at once |")
    print("|---|---|---|---|---|---|---|")
    ratios = []
    for cloud in clouds:
        least = floor(cloud)
        seconds, requests, throttled = measure(cloud, callers=1)
        twins, *_ = measure(cloud, callers=2)
        ratios.append(seconds / least)
        print(
            f"| {cloud.upper()} | {least:.0f} s | {seconds:.0f} s | {ratios[-1]:.2f} "
            f"| {requests} | {throttled} | both succeed in {twins:.0f} s |",
            flush=True,
        )
    return {f"at most {TARGET} times the floor": max(ratios) <= TARGET}


def lists_of_pods(cloud):
    """Delete 12 pools that run an app each. Return the lists of all pods, and those of some."""
    with Sandbox(cloud) as box:
        for name in NAMES[:12]:
            box.add_pool(name, size=1)
            box.add_workload(name, replicas=2, max_unavailable=1)
        box.add_pool("spare", size=2)
        server, asked = inside(box).api_server, []
        answer = server.handler
        server.handler = lambda request: asked.append(request) or answer(request)
        box.open_cluster().delete_pools(NAMES[:12], progress=False)
    lists = [r.query for r in asked if r.path.endswith("/pods") and "watch" not in r.query]
    narrow = sum("fieldSelector" in query or "labelSelector" in query for query in lists)
    return len(lists) - narrow, narrow


def lists(clouds):
    print("| Cloud | Lists of all pods | Lists of a node's or a workload's |\n|---|---|---|")
    counts = []
    for cloud in clouds:
        whole, narrow = lists_of_pods(cloud)
        counts.append(whole)
        print(f"| {cloud.upper()} | {whole} | {narrow} |", flush=True)
    return {"at most 2 lists of all pods": max(counts) <= 2}


def sizes(clouds):
    """Take two steps of `wait=False` in a drain of 600 pods, whose replacements start slowly."""
    print("| Deployments | Budgets | First result | Largest | Its moves |\n|---|---|---|---|---|")
    largest = []
    for apps, budget in ((40, 1), (40, None), (200, 1)):
        with Sandbox(clouds[0], clock="virtual") as box:
            pool = box.add_pool("blue", size=20)
            for number in range(apps):
                options = {"max_unavailable": budget, "annotations": SLOW_START, "wait": False}
                box.add_workload(f"app{number}", replicas=600 // apps, **options)
            box.advance(120)
            box.add_pool("green", size=20)
            steps = []
            for _ in range(2):
                steps.append(pool.drain(wait=False, progress=False))
                box.advance(10)
        found = [(len(json.dumps(step.to_dict())) / 1000, len(step.moves)) for step in steps]
        size, moves = max(found)
        largest.append(size)
        row = (apps, "yes" if budget else "no", f"{found[0][0]:.1f} KB", f"{size:.1f} KB", moves)
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    return {"each result is under 20 KB": max(largest) < 20}


def main():
    cases = {case.__name__: case for case in (times, lists, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clouds", nargs="+", choices=CLOUDS, default=list(CLOUDS))
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    options = parser.parse_args()
    claims = {}
    for case in options.cases:
        claims |= cases[case](options.clouds)
    for claim, holds in claims.items():
        print(f"{'met' if holds else 'MISSED'}: {claim}")
    sys.exit(not all(claims.values()))


if __name__ == "__main__":
    main()
