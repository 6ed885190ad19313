"""Opposite calls on one pool: the later one wins, and the pool's record is never lost."""

import math
import re

import pytest

from nodepools import Autoscaling, BlockedError, RecreatedError
from nodepools.events import NodeUncordoned, PodEvicted
from tests.inside import inside, together

BOUNDS = Autoscaling(1, 6)


def race(box, first, delay, second):
    time = inside(box).timeline
    time.tick, time.latency = 3, 0.2

    def later():
        time.advance(delay)
        return second(box.open_pool("blue"))

    outcomes = together(box, lambda: first(box.open_pool("blue")), later)
    box.advance(300)
    return [each.exception() for each in outcomes]


def stopped(error):
    return isinstance(error, BlockedError) and error.findings[0].code == "opposite-call"


@pytest.mark.parametrize("delay", [5, 15])
def test_a_restore_during_a_park(box, delay, sizing):
    blue = box.add_pool("blue", autoscaling=BOUNDS)
    box.add_pool("green", size=1)
    park, restore = race(box, lambda p: p.scale_to_zero(), delay, lambda p: p.restore())
    assert restore is None
    assert stopped(park)
    assert (sizing(blue), box.cordoned()) == ((3, 3, BOUNDS, None), [])


@pytest.mark.parametrize("delay", [10, 70])
@pytest.mark.parametrize("bounds", [BOUNDS, None], ids=str)
@pytest.mark.parametrize("size", [1, 5])
def test_a_park_during_a_scale(box, size, bounds, delay, sizing):
    blue = box.add_pool("blue", autoscaling=bounds)
    box.add_pool("green", size=1)
    scale, park = race(box, lambda p: p.scale(size), delay, lambda p: p.scale_to_zero())
    assert park is None
    assert scale is None or stopped(scale)
    _, machines, _, record = sizing(blue)
    assert (machines, record.autoscaling, record.phase) == (0, bounds, "parked")


def test_a_throttled_park_does_not_write_to_the_pools_successor(box, sizing):
    box.add_pool("blue", autoscaling=BOUNDS)
    box.add_pool("green", size=1)
    blue = box.open_pool("blue")
    blue.describe()
    box.occupy(60, "blue")
    box.after(0.5, lambda: box.inject("throttle", times=math.inf))
    box.after(70, lambda: box.remove_pool("blue"))
    box.after(200, lambda: box.add_pool("blue", size=2, autoscaling=Autoscaling(2, 9)))
    box.after(210, box.heal)
    if box.cluster_id.startswith("eks"):
        box.inject("throttle", times=math.inf, on="write")  # Its tags wait for no operation.
    with pytest.raises(RecreatedError) as error:
        blue.scale_to_zero(timeout=900)
    assert sizing(box.open_pool("blue")) == (2, 2, Autoscaling(2, 9), None)
    assert "Call" not in error.value.advice


@pytest.mark.parametrize("delay", [8, 15])
@pytest.mark.parametrize("size", [1, 5])
def test_a_restore_during_a_scale_leaves_the_pool_in_service(box, size, delay, sizing):
    blue = box.add_pool("blue", autoscaling=BOUNDS)
    box.add_pool("green", size=1)
    _, restore = race(box, lambda p: p.scale(size), delay, lambda p: p.restore())
    assert restore is None
    assert (sizing(blue)[2:], box.cordoned()) == ((BOUNDS, None), [])


@pytest.mark.parametrize("bounds", [BOUNDS, None], ids=str)
def test_a_shrink_during_a_growth(box, bounds, sizing):
    blue = box.add_pool("blue", autoscaling=bounds)
    box.add_pool("green", size=1)
    growth, shrink = race(box, lambda p: p.scale(5), 8, lambda p: p.scale(1))
    assert shrink is None
    assert growth is None or stopped(growth)
    assert (sizing(blue), box.cordoned()) == ((1, 1, bounds, None), [])


@pytest.mark.parametrize("verb", ["scale_to_zero", "delete"])
def test_a_call_that_a_restore_overtakes_lifts_its_cordons(gke, verb):
    blue = gke.add_pool("blue", size=2, autoscaling=Autoscaling(1, 4))
    gke.add_workload("web", replicas=12, max_unavailable=1)
    gke.add_pool("green", size=4)
    restored = []

    def restore_once(event):
        if isinstance(event, PodEvicted) and not restored:
            restored.append(gke.open_pool("blue").restore(drain=False))

    with pytest.raises(BlockedError, match="opposite-call"):
        getattr(blue, verb)(on_event=restore_once)
    assert gke.cordoned() == []


@pytest.mark.parametrize("verb", ["scale_to_zero", "delete"])
def test_an_uncordon_opens_no_node_that_the_cloud_is_about_to_remove(box, blue, verb):
    def step():
        box.advance(30)
        return " ".join(getattr(blue, verb)(wait=False).changes)

    assert any(re.search("size to 0|delete the pool", step()) for _ in range(50))
    assert box.open_pool("blue").uncordon().changes == ()


@pytest.mark.parametrize("verb", ["uncordon", "restore"])
def test_a_cordon_that_lands_while_the_others_are_lifted_is_lifted_too(box, blue, verb):
    blue.drain()
    path = f"/api/v1/nodes/{box.machines('blue')[0]}"
    request = inside(box).kubernetes.request
    annotations = dict(request("GET", path)["metadata"]["annotations"])
    late = [{"metadata": {"annotations": annotations}, "spec": {"unschedulable": True}}]
    lifted = {"annotations": {"nodepools/cordon": None}}
    request("PATCH", path, {"metadata": lifted, "spec": {"unschedulable": None}})

    def land(event):
        if isinstance(event, NodeUncordoned) and late:
            request("PATCH", path, late.pop())

    getattr(blue, verb)(on_event=land)

    assert (late, box.cordoned()) == ([], [])
