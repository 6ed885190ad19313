import itertools
from collections import Counter

import pytest

from nodepools import Autoscaling, BlockedError, InvalidInputError
from nodepools.events import NodeCordoned, Noticed, PodEvicted, Waiting
from nodepools.testing import Sandbox
from tests.inside import before_each_request, emulated_pool, inside
from tests.support.console import set_bounds


def test_exactly_the_drained_machines_are_removed(box, blue, sizing):
    before, events = set(box.machines("blue")), []

    blue.scale(1, on_event=events.append)

    drained = {event.node for event in events if isinstance(event, NodeCordoned)}
    assert (before - set(box.machines("blue")), len(drained)) == (drained, 2)
    assert (box.casualties(), box.cordoned()) == ([], [])
    assert sizing(blue) == (1, 1, Autoscaling(1, 5), None)


def test_zones_stay_balanced(box):
    def zones():
        return Counter(machine.zone for machine in emulated_pool(box, "blue").machines)

    pool = box.add_pool("blue", size=6)
    before = zones()
    pool.scale(3)
    assert zones().keys() == before.keys()
    assert max(zones().values()) - min(zones().values()) <= 1


@pytest.mark.parametrize("latency", [0, 0.5])
def test_no_node_is_drained_if_the_surplus_has_gone_since_the_plan(box, latency):
    pool = box.add_pool("blue", size=3)
    for number in range(3):  # So that the plan has a warning, whichever node it takes.
        box.add_workload(f"lone-{number}", replicas=1, kind="StatefulSet")
    (chosen,) = {move.node for move in pool.plan("scale", size=2).moves}
    others, events = sorted(set(box.machines("blue")) - {chosen}), []

    def remove_another(event):
        if not events:
            assert isinstance(event, Noticed)
            box.open_pool("blue").remove_nodes(others[:1])
            box.set_latency(latency)
        events.append(event)

    assert pool.scale(2, on_event=remove_another).done
    assert (set(box.machines("blue")), box.cordoned()) == ({chosen, others[1]}, [])
    assert not any(isinstance(event, PodEvicted) for event in events)


def test_any_request_before_the_drain_may_be_throttled():
    def scale(throttled):
        """Return how many requests came before the first cordon, and how many met a fault."""
        with Sandbox("gke", clock="virtual") as box:
            pool = box.add_pool("blue", size=2, autoscaling=Autoscaling(1, 3))
            sent, early = [], []

            def throttle(exchange):
                if len(sent) == throttled:
                    box.inject("throttle")
                sent.append(exchange)

            def count(event):
                if isinstance(event, NodeCordoned):
                    early.append(len(sent))

            before_each_request(box, throttle)
            assert pool.scale(1, on_event=count).done
            return early[0], sum(bool(each.fault) for each in sent)

    requests, _ = scale(None)
    assert {scale(number)[1] for number in range(requests)} == {1}


def test_a_rerun_adopts_the_same_nodes(box, blue):
    inside(box).kubernetes.pod_stop_seconds = 200
    while not (chosen := box.cordoned()):
        box.open_pool("blue").scale(2, wait=False)
        box.advance(20)
    before = box.machines("blue")

    box.open_pool("blue").scale(2)

    assert sorted(set(before) - set(box.machines("blue"))) == chosen


def test_scaling_without_waiting_gets_there(box, blue, sizing):
    for _ in range(60):
        if box.open_pool("blue").scale(1, wait=False).done:
            break
        box.advance(20)
    assert (sizing(blue), box.casualties()) == ((1, 1, Autoscaling(1, 5), None), [])


def test_growing_returns_with_ready_nodes(box, blue, sizing):
    blue.scale(5)
    assert sizing(blue) == (5, 5, Autoscaling(1, 5), None)
    nodes = {node["metadata"]["name"] for node in inside(box).kubernetes.nodes()}
    assert set(box.machines("blue")) <= nodes


def test_it_waits_for_new_nodes_if_more_than_the_surplus_were_leaving(sandbox):
    box = sandbox("eks")
    blue = box.add_pool("blue", size=3)
    box.resize_pool("blue", 0)
    old = {machine.node for machine in emulated_pool(box, "blue").machines}

    blue.scale(1)

    (node,) = inside(box).kubernetes.nodes()
    assert (len(old), node.name in old) == (3, False)


@pytest.mark.parametrize("box", ["ack"], indirect=True)  # Its nodes join after the resize is over.
def test_a_resize_while_autoscaling_is_off_is_not_put_down_to_the_autoscaler(box, blue):
    blue.scale_to_zero()

    def resize(event):
        if isinstance(event, Waiting) and "to be Ready" in event.reason:
            box.resize_pool("blue", 3)

    with pytest.raises(BlockedError, match="no longer this call's"):
        blue.scale(1, on_event=resize)


def test_a_size_outside_the_bounds_is_refused(box, blue, codes):
    with pytest.raises(BlockedError) as refusal:
        blue.scale(6)
    assert (codes(refusal.value), box.writes()) == (["outside-bounds"], [])


def test_zero_is_parking(gke):
    assert gke.add_pool("blue").scale(0).record.size == 3


def test_bounds_are_never_changed_with_nothing_to_remember_them_by(box, blue):
    with pytest.raises(InvalidInputError, match="record=False"):
        blue.scale(2, record=False, wait=False)
    assert box.writes() == []


@pytest.mark.parametrize("kind", ["managed", "asg"])
def test_growth_keeps_the_bounds_that_someone_sets_meanwhile(sandbox, kind):
    eks = sandbox("eks")
    pool = eks.add_pool("blue", kind=kind, autoscaling=Autoscaling(1, 5))
    eks.after(45, lambda: set_bounds(eks, pool.name, Autoscaling(2, 9)))

    pool.scale(4)

    assert pool.describe().autoscaling == Autoscaling(2, 9)


@pytest.mark.parametrize("cloud", ["aks", "ack"])
def test_the_bounds_survive_an_autoscaler_that_shrinks_a_pool_of_the_right_size(cloud):
    with Sandbox(cloud, clock="virtual") as box:
        blue = box.add_pool("blue", size=3, autoscaling=Autoscaling(1, 5))
        requests = itertools.count()
        before_each_request(box, lambda _: next(requests) == 4 and box.resize_pool("blue", 2))

        blue.scale(3)

        assert (blue.describe().size, blue.describe().autoscaling) == (2, Autoscaling(1, 5))


@pytest.mark.parametrize(
    "grow", [lambda pool: pool.scale(1), lambda pool: pool.restore(to={"size": 1})]
)
def test_a_pool_that_grows_is_no_longer_marked_as_empty(box, grow):
    pool = box.add_pool("blue", size=0)
    emulated_pool(box, "blue").tags["nodepools-empty"] = "v1"
    grow(pool)
    assert "nodepools-empty" not in emulated_pool(box, "blue").tags
