"""One deadline bounds a call, and a call leaves nothing behind."""

import asyncio
import math
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodepools import CancelledCallError, DeadlineError
from nodepools.testing._http import Response
from tests.inside import before_each_request, exchanges, inside, set_tick


@pytest.mark.parametrize("fault", ["throttle", "hang"])
def test_no_request_starts_after_the_deadline(box, blue, fault):
    set_tick(box, 0.01)
    blue.describe()
    box.after(5, lambda: box.inject(fault, times=math.inf))
    end = inside(box).timeline.time() + 100

    with pytest.raises(DeadlineError):
        blue.delete(timeout=100)

    assert max(exchange.at for exchange in exchanges(box)) <= end


def test_a_hung_request_does_not_outlast_the_deadline(nodepools_sandbox):
    box = nodepools_sandbox("gke")
    pool = box.add_pool("blue")
    box.inject("hang")
    with pytest.raises(DeadlineError, match="Timed out after 1 s"):
        pool.describe(timeout=1)
    assert [exchange.fault for exchange in exchanges(box)] == ["hang"]


@pytest.mark.parametrize("cloud", ["eks", "gke", "aks"])
def test_a_cancelled_call_cuts_its_hung_request(nodepools_sandbox, cloud):
    box = nodepools_sandbox(cloud)
    pool, cancel, requests = box.add_pool("blue"), threading.Event(), []

    def cancel_it(_):
        requests.extend(each for each in threading.enumerate() if each.name == "nodepools")
        cancel.set()

    box.inject("hang")
    before_each_request(box, cancel_it)
    with pytest.raises(CancelledCallError):
        pool.describe(cancel=cancel)

    requests[-1].join(15)  # Left alone, it hangs for 30 s.
    assert not requests[-1].is_alive()


@pytest.mark.parametrize(("timeout", "longest"), [(600, 16), (10, 6)])
def test_brief_throttles_do_not_add_up_to_a_long_step(gke, timeout, longest):
    set_tick(gke, 0.01)
    blue = gke.add_pool("blue")
    gke.add_workload("web", replicas=3, max_unavailable=1)
    gke.add_pool("green")
    server, timeline, seen = inside(gke).api_server, inside(gke).timeline, Counter()
    answer, began = server.handler, timeline.time()

    def throttle_most(request):
        seen[request.path] += 1
        refusal = Response(429, b'{"kind": "Status", "code": 429}', {"Retry-After": "1"})
        return refusal if seen[request.path] % 4 else answer(request)

    server.handler = throttle_most

    assert not blue.drain(wait=False, timeout=timeout).done
    assert 1 < timeline.time() - began < longest


def test_a_call_that_does_not_wait_says_what_remains(box, blue, codes):
    result = blue.delete(wait=False)
    assert (result.changed, result.done) == (True, False)
    assert "in-progress" in codes(result)


def test_a_handle_works_in_an_event_loop_and_from_several_threads(nodepools_sandbox):
    box = nodepools_sandbox("gke")
    pool = box.add_pool("blue")

    async def describe():
        return pool.describe()

    assert asyncio.run(describe()).size == 3
    with ThreadPoolExecutor() as threads:
        assert all(result.done for result in threads.map(lambda _: pool.delete(), range(3)))
    assert box.pools() == []
