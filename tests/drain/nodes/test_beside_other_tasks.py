"""Other tasks run, and the call may end, during any request or computation of a drain."""

import itertools
import json
import threading
from contextlib import suppress

import pytest

from nodepools import CancelledCallError, DrainPolicy
from nodepools._drain import Consent, Drainer, DrainRequest
from nodepools._drain.plan.simulation import Simulation
from nodepools._kube import KubeClient, Pod, Purpose
from nodepools._runtime import Context, Wait
from nodepools.events import PodEvicted
from nodepools.testing._http import Response

BLUE = ["blue-1", "blue-2"]


async def copy_nothing():
    pass


def drain_of_blue(scene, cancel=(), blue=BLUE):
    scene.nodes()
    ctx = Context(scene.kube.timeline.runtime, 120, cancel=cancel)
    client = KubeClient.from_kubeconfig(ctx, scene.kube.kubeconfig, None)
    request = DrainRequest(Purpose.DRAIN, lambda node: node.name in blue, Consent(), DrainPolicy())
    return ctx, Drainer(ctx, client, request)


def intercept(scene, handler):
    """`handler` gets each request of ours, and what answers it."""
    server = scene.kube._http
    answer = server.handler
    server.handler = lambda request: handler(request, answer)


def arrives(scene):
    scene.bare_pod("late", "blue-1")


def turns_unready(scene):
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    scene.patch("Pod", scene.pods("web")[0]["metadata"]["name"], unready, part="/status")


def vanishes(scene):
    for name in ("green-1", "green-2"):  # So that no replacement makes up for it.
        scene.patch("Node", name, {"spec": {"unschedulable": True}})
    scene.remove("Pod", scene.pods("web")[0]["metadata"]["name"])


@pytest.mark.parametrize("mishap", [None, arrives, turns_unready, vanishes])
@pytest.mark.parametrize(("nodes", "queries"), [(2, 3), (5, 1)])
def test_nodes_are_confirmed_by_small_lists_that_show_what_a_dead_watch_hides(
    embedded, mishap, nodes, queries
):
    blue = [f"blue-{n + 1}" for n in range(nodes)]
    for name in blue[2:]:
        embedded.add_node(name)
    embedded.app("web", 2, max_unavailable=1)
    ctx, drain = drain_of_blue(embedded, blue=blue)
    dead, is_small, verdicts = threading.Event(), [], []

    def mute_watches(request, answer):
        response = answer(request)
        if request.param("watch"):
            return Response(200, (line for line in response.body if not dead.is_set()))
        if request.path.endswith("/pods"):
            is_small.append("PartialObjectMetadata" in request.headers["Accept"])
        return response

    async def confirm():
        await Wait(100, until=lambda: drain.is_empty(blue))
        assert await drain.confirm_empty(blue)
        dead.set()
        is_small.clear()
        if mishap:
            mishap(embedded)
        assert drain.is_empty(blue)
        verdicts.append(await drain.confirm_empty(blue))

    async def run():
        await drain.plan()
        await ctx.together([confirm()], meanwhile=[drain.keep_draining(copy_nothing)])

    intercept(embedded, mute_watches)
    ctx.run(run())
    assert verdicts == [not mishap]
    assert is_small == [True] * queries + [False] * bool(mishap)


def test_a_newcomer_is_not_evicted_while_another_task_still_reads_what_protects_it(embedded):
    ctx, drain = drain_of_blue(embedded)
    asked, resume = threading.Event(), threading.Event()

    def hold_the_first_list_of_jobs(request, answer):
        if request.path.endswith("/jobs") and not asked.is_set():
            asked.set()
            ctx.wake()
            resume.wait(60)
        return answer(request)

    async def drain_meanwhile():
        await Wait(60, until=asked.is_set)
        await ctx.within(2, drain.keep_draining(copy_nothing))
        resume.set()

    async def run():
        await drain.plan()
        embedded.app("batch", kind="Job", spec={"backoffLimit": 0}, pod_spec={"nodeName": BLUE[0]})
        await ctx.together([drain.confirm_empty(BLUE), drain_meanwhile()])

    intercept(embedded, hold_the_first_list_of_jobs)
    ctx.run(run())
    assert not [event for event in ctx.events if isinstance(event, PodEvicted)]


@pytest.mark.parametrize(("method", "change"), [("PATCH", "cordon it"), ("POST", "evict it")])
def test_a_write_that_a_cancellation_cuts_off_is_among_the_changes(embedded, method, change):
    embedded.app("web", 2, max_unavailable=1)
    cancel, over = threading.Event(), threading.Event()

    def keep_the_answer_back(request, answer):
        response = answer(request)
        if request.method == method and ("/nodes/" in request.path or "/pods/" in request.path):
            cancel.set()
            over.wait(60)
        return response

    intercept(embedded, keep_the_answer_back)
    with pytest.raises(CancelledCallError) as caught:
        embedded.nodes().drain(cancel=cancel)
    over.set()
    said = (f"{change} (sent, but not answered)", "evicted 1 pod")  # A watch may have told.
    assert caught.value.changes[-1].endswith(said)


class Countdown(threading.Event):
    """Is set from its n-th look on, and notes how much work had been done at each."""

    def __init__(self, work, looks=None):
        super().__init__()
        self.work, self.looks, self.done = work, looks, []

    def is_set(self):
        self.done.append(len(self.work))
        return self.looks is not None and len(self.done) >= self.looks


@pytest.mark.parametrize("name", ["shape", "is_to_go", "comes_back"])
def test_a_cancellation_ends_a_plan_in_the_middle_of_computing(virtual, monkeypatch, name):
    for number in range(3, 11):
        virtual.add_node(f"blue-{number}")
    for number in range(20):
        virtual.app(f"app{number}", 2, max_unavailable=1)
    work, function = [], getattr(Simulation, name)
    monkeypatch.setattr(Simulation, name, lambda *given: work.append(1) or function(*given))
    virtual.nodes().plan(cancel=(whole := Countdown(work)))
    total = len(work)
    stretches = [after - before for before, after in itertools.pairwise([*whole.done, total])]
    assert max(stretches) <= total / 4

    work.clear()
    halfway = next(look for look, done in enumerate(whole.done, 1) if done >= total / 2)
    with pytest.raises(CancelledCallError):
        virtual.nodes().plan(cancel=Countdown(work, halfway))
    assert len(work) == whole.done[halfway - 1] < total


def test_a_cancellation_ends_the_parsing_of_a_list(virtual, monkeypatch):
    virtual.app("web", 12)
    cancel, parse, parsed = threading.Event(), Pod.parse, []

    def with_no_count(request, answer):
        page = json.loads(answer(request).body)
        page["metadata"].pop("remainingItemCount", None)
        return Response.json(page)

    monkeypatch.setattr("nodepools._kube.listing._PAGE", 3)
    monkeypatch.setattr(Pod, "parse", lambda raw: cancel.set() or parsed.append(1) or parse(raw))
    intercept(
        virtual, lambda r, answer: with_no_count(r, answer) if "pods" in r.path else answer(r)
    )
    with suppress(CancelledCallError):
        virtual.nodes().plan(cancel=cancel)
    assert len(parsed) == 3
