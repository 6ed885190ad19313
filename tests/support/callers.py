"""Several callers on one timeline."""

from concurrent.futures import ThreadPoolExecutor

from nodepools.testing._timeline import VirtualTimeline


def side_by_side(timeline, *calls):
    """Run calls as separate processes would, and return their futures once all have ended."""
    with ThreadPoolExecutor(len(calls)) as threads:
        if not isinstance(timeline, VirtualTimeline):
            return [threads.submit(call) for call in calls]
        futures = [threads.submit(timeline._take_turns, c, timeline._queue_up(0)) for c in calls]
        timeline._hand_over()
    return futures
