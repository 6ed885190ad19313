"""Delete one pool: what it asks of the cloud, and what a slow answer or a cancellation costs."""

import threading
import time
from contextlib import contextmanager, suppress
from itertools import pairwise

from nodepools import Autoscaling, CancelledCallError
from nodepools.events import NodeCordoned, PodEvicted
from nodepools.testing import Sandbox
from tests.inside import CLOUDS, exchanges, inside, set_tick

MOST_REQUESTS, MOST_RATIO = 80, 1.15
SLOW_READ, LONGEST_CANCELLATION = 8.0, 0.5
_STEP = 0.05


@contextmanager
def pool_of_two(cloud, *, clock="virtual", replicas=3):
    with Sandbox(cloud, clock=clock) as box:
        blue = box.add_pool("blue", size=2, autoscaling=Autoscaling(1, 5))
        box.add_workload("web", replicas=replicas, max_unavailable=1, cpu="10m")
        box.add_pool("green")
        if clock == "virtual":
            set_tick(box, 0.01)
        yield box, blue, inside(box).timeline.time


def delete(cloud):
    """Return the seconds that it took, those of them that it drained, and its exchanges."""
    with pool_of_two(cloud) as (box, blue, now):
        start, cordons = now(), []
        blue.delete(
            on_event=lambda event: isinstance(event, NodeCordoned) and cordons.append(now())
        )
        removal = next(each for each in exchanges(box) if each.write and each.at > cordons[0])
        return now() - start, removal.at - cordons[0], exchanges(box)


def cloud_time(cloud, writes):
    """Send the same writes, each as soon as the cloud takes it, and see the truth for free."""
    with pool_of_two(cloud) as (box, _, now):
        start = now()
        for request in writes:
            while inside(box).gateway(request).status >= 300:
                box.advance(_STEP)
        while "blue" in box.pools():
            box.advance(_STEP)
        return now() - start


def longest_gap(latency):
    """Return the longest time between evictions, with the cloud this slow from the first on."""
    with pool_of_two("eks", clock="real", replicas=60) as (box, blue, now):
        box.add_pool("idle", size=0)  # Polls of this one keep a read in flight.
        box.occupy(3600, "idle")
        evictions, cancel = [], threading.Event()

        def listen(event):
            if isinstance(event, PodEvicted):
                evictions.append((now(), len(box.requests())))
                box.set_latency(latency)
            if len(evictions) == 60:
                cancel.set()

        with suppress(CancelledCallError):
            blue.cluster.delete_pools(["blue", "idle"], on_event=listen, cancel=cancel)
        if evictions[-1][1] == evictions[0][1]:
            raise SystemExit("The cloud was not asked during the drain, so this shows nothing.")
        return max(later - earlier for (earlier, _), (later, _) in pairwise(evictions))


def cancellation(cloud):
    """Return the seconds from cancelling a call, whose request is hanging, until it ends."""
    with pool_of_two(cloud, clock="real") as (box, blue, _):
        cancel, asked_at = threading.Event(), []

        def stop():
            asked_at.append(time.monotonic())
            cancel.set()

        def listen(event):
            if isinstance(event, PodEvicted) and not timer.ident:
                box.set_latency(SLOW_READ)
                timer.start()

        timer = threading.Timer(3, stop)
        with suppress(CancelledCallError):
            blue.delete(on_event=listen, cancel=cancel)
        return time.monotonic() - asked_at[0]


def main():
    missed = False
    print("| Cloud | Requests | Floor | nodepools | Ratio | To cancel |")
    print("|---|---|---|---|---|---|")
    for cloud in CLOUDS:
        seconds, draining, log = delete(cloud)
        floor = draining + cloud_time(cloud, [each.request for each in log if each.write])
        stopping = cancellation(cloud)
        missed |= len(log) > MOST_REQUESTS or seconds / floor > MOST_RATIO
        missed |= stopping > LONGEST_CANCELLATION
        print(
            f"| {cloud.upper()} | {len(log)} | {floor:.0f} s | {seconds:.0f} s "
            f"| {seconds / floor:.2f} | {stopping:.2f} s |",
            flush=True,
        )
    usual, slow = longest_gap(0), longest_gap(SLOW_READ)
    print(f"\nLongest gap between evictions: {usual:.2f} s, and {slow:.2f} s with slow reads.")
    if missed or slow > SLOW_READ / 4:
        raise SystemExit("Missed a target.")


if __name__ == "__main__":
    main()
