"""Delete one pool: what it asks of the cloud, and what a slow answer or a cancellation costs."""

import threading
import time
from contextlib import contextmanager, suppress
from itertools import pairwise

from nodepools import Autoscaling, CancelledCallError
from nodepools.events import NodeCordoned, PodEvicted, PodGone
from nodepools.testing import Sandbox
from tests.inside import CLOUDS, inside, set_tick

MOST_REQUESTS, MOST_RATIO = 80, 1.15
SLOW_READ, LONGEST_CANCELLATION = 8.0, 0.5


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
    """Return the requests, the seconds, and those in which the cloud or the drain was at work."""
    with pool_of_two(cloud) as (box, blue, now):
        emulator, busy, drain = inside(box).emulator, [], []
        later = emulator.later

        def note_the_clouds_work(seconds, action):
            def act():
                if "blue" in emulator.pools:
                    busy.append((now() - seconds, now()))
                action()

            later(seconds, act)

        def note_the_drain(event):
            if isinstance(event, NodeCordoned | PodGone):
                drain.append(now())

        emulator.later, start = note_the_clouds_work, now()
        blue.delete(on_event=note_the_drain)
        floor, covered = 0, start
        for begins, ends in sorted([*busy, (drain[0], drain[-1])]):
            floor += max(ends - max(begins, covered), 0)
            covered = max(covered, ends)
        return len(box.requests()), now() - start, floor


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
        requests, seconds, floor = delete(cloud)
        stopping = cancellation(cloud)
        missed |= requests > MOST_REQUESTS or seconds / floor > MOST_RATIO
        missed |= stopping > LONGEST_CANCELLATION
        print(
            f"| {cloud.upper()} | {requests} | {floor:.0f} s | {seconds:.0f} s "
            f"| {seconds / floor:.2f} | {stopping:.2f} s |",
            flush=True,
        )
    usual, slow = longest_gap(0), longest_gap(SLOW_READ)
    print(f"\nLongest gap between evictions: {usual:.2f} s, and {slow:.2f} s with slow reads.")
    if missed or slow > SLOW_READ / 4:
        raise SystemExit("Missed a target.")


if __name__ == "__main__":
    main()
