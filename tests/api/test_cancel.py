"""A call can be cancelled, from another thread or with its asyncio task."""

import asyncio
import inspect
import threading

import pytest

import nodepools
from nodepools import CancelledCallError, Cluster, InvalidInputError, NodePool, Nodes, run_async
from nodepools.events import Changed, PodEvicted
from tests.inside import before_each_request


def test_every_verb_takes_cancel():
    handles = (NodePool, Cluster, Nodes)
    functions = [nodepools.clusters, *(f for each in handles for f in vars(each).values())]
    signatures = [inspect.signature(f).parameters for f in functions if inspect.isfunction(f)]
    bounded = [each for each in signatures if "timeout" in each]
    assert len(bounded) > 20
    assert all("cancel" in each for each in bounded)


def test_a_call_that_is_cancelled_beforehand_makes_no_request(box, blue):
    (cancel := threading.Event()).set()
    for call in (blue.delete, blue.describe, lambda **options: blue.plan("delete", **options)):
        with pytest.raises(CancelledCallError) as stop:
            call(cancel=cancel)
        assert not stop.value.changed
    assert box.requests() == []


@pytest.mark.parametrize("after", [1, 4, 9, 16, 22, 30, 41])
def test_no_request_starts_afterwards_and_the_call_can_be_repeated(box, blue, after):
    cancel = threading.Event()
    before_each_request(box, lambda _: len(box.requests()) == after and cancel.set())
    with pytest.raises(CancelledCallError) as stop:
        blue.delete(cancel=cancel)
    assert len(box.requests()) == after
    assert stop.value.changed or box.writes() == []
    assert blue.delete().done
    assert (box.pools(), box.casualties()) == (["green"], [])


def test_a_cancelled_drain_says_what_it_changed(gke):
    blue = gke.add_pool("blue")
    gke.add_workload("web", replicas=3, max_unavailable=1)
    gke.add_pool("green")
    cancel = threading.Event()
    with pytest.raises(CancelledCallError) as stop:
        blue.drain(cancel=cancel, on_event=lambda e: isinstance(e, PodEvicted) and cancel.set())
    assert stop.value.changes == ("cordoned 3 nodes", "evicted 1 pod")
    assert stop.value.advice == "Call drain() again to go on, or uncordon() to go back."


def test_a_write_that_hangs_is_reported_and_not_waited_for(nodepools_sandbox):
    box = nodepools_sandbox("gke")
    blue, cancel = box.add_pool("blue", size=0), threading.Event()
    box.inject("hang", on="write")
    before_each_request(box, lambda exchange: exchange.write and cancel.set())
    with pytest.raises(CancelledCallError) as stop:
        blue.delete(cancel=cancel)
    assert stop.value.changes == (f"{blue.id}: delete the pool (sent, but not answered)",)
    assert "restore" not in stop.value.advice


def test_run_async_gives_the_result_or_the_error_while_the_loop_runs(nodepools_sandbox):
    blue = nodepools_sandbox("gke").add_pool("blue", size=1)

    async def main():
        loop = asyncio.get_running_loop()

        def ask_the_loop(_):  # It would wait for ever if the call held the loop.
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(timeout=60)

        assert (await run_async(blue.delete, on_event=ask_the_loop)).changed
        with pytest.raises(nodepools.NotFoundError):
            await run_async(blue.describe)

    asyncio.run(main())


def test_cancelling_the_task_cancels_the_call(nodepools_sandbox):
    box = nodepools_sandbox("gke")
    blue = box.add_pool("blue", size=1)
    box.add_workload("web", kind="StatefulSet")
    box.add_pool("green", size=1)
    ended = threading.Event()

    async def main():
        loop, cordoned = asyncio.get_running_loop(), asyncio.Event()

        def shut_gate(_):
            loop.call_soon_threadsafe(cordoned.set)
            return False

        def delete():
            try:
                blue.delete(policy=nodepools.DrainPolicy(gate=shut_gate))
            except CancelledCallError:
                ended.set()
                raise

        task = asyncio.create_task(run_async(delete))
        await cordoned.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
    assert ended.wait(60)
    assert (box.pools(), box.writes()) == (["blue", "green"], [])


async def listen(event):
    pass


def test_an_async_listener_is_refused_before_any_request(gke):
    class Listener:
        async def __call__(self, event):
            pass

    blue = gke.add_pool("blue")
    for listener in (listen, Listener()):
        with pytest.raises(InvalidInputError, match="cannot be async"):
            blue.delete(on_event=listener)
    assert gke.requests() == []


def test_an_async_listener_behind_a_lambda_is_refused_at_the_first_event(gke):
    with pytest.raises(InvalidInputError, match="cannot be async"):
        gke.add_pool("blue").delete(on_event=lambda event: listen(event))
    assert gke.pools() == ["blue"]


def test_a_listeners_exception_reaches_the_caller_from_among_many_pools(gke):
    def fail(event):
        if isinstance(event, Changed):
            raise nodepools.NotFoundError("mine")

    for name in "abc":
        cluster = gke.add_pool(name, size=0).cluster
    with pytest.raises(nodepools.NotFoundError, match="mine"):
        cluster.delete_pools(["a", "b", "c"], on_event=fail)


def test_cancel_must_be_an_event(gke):
    with pytest.raises(InvalidInputError, match=r"threading\.Event"):
        gke.add_pool("blue").delete(cancel=True)


def test_run_async_ends_even_on_an_exception_that_no_future_takes():
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(asyncio.wait_for(run_async(next, iter(())), 60))
