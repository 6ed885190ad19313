"""A removal that leaves the zones uneven must not cost a machine that nobody has drained."""

import math
from itertools import combinations

import pytest

from nodepools import Autoscaling
from tests.inside import before_each_request, emulated_pool

HELD, FREE = (["AZRebalance"], {"nodepools-zones": "v1"}), ([], {})


def hold(box):
    pool = emulated_pool(box, "blue")
    return pool.suspended, {k: v for k, v in pool.group_tags.items() if k.startswith("nodepools-")}


def crowded(box, **options):
    """Return a pool with two machines in one zone, and one in each of the others."""
    blue = box.add_pool("blue", size=4, **options)
    box.add_workload("web", replicas=4)
    return blue, box.machines("blue")


@pytest.mark.parametrize("bounds", [None, Autoscaling(1, 6)])
def test_only_the_named_machine_goes_and_rebalancing_resumes_once_even(box, codes, bounds):
    blue, (first, lone, *rest) = crowded(box, autoscaling=bounds)
    assert "uneven-zones" not in codes(blue.plan("remove_nodes", [first]))

    assert "uneven-zones" in codes(blue.remove_nodes([lone]))
    box.advance(1800)
    assert (box.machines("blue"), box.casualties(), hold(box)) == ([first, *rest], [], HELD)

    blue.scale(3)
    assert hold(box) == HELD
    blue.scale(4)
    box.advance(1800)
    assert (box.casualties(), hold(box)) == ([], FREE)


def test_stepping_without_waiting_ends_the_same(box):
    blue, (first, lone, *rest) = crowded(box)
    for _ in range(40):
        if blue.remove_nodes([lone], wait=False).done:
            break
        box.advance(30)
    box.advance(1800)
    assert (box.machines("blue"), box.casualties(), hold(box)) == ([first, *rest], [], HELD)


@pytest.mark.parametrize("going", [*combinations(range(5), 2), *combinations(range(5), 3)], ids=str)
def test_the_zones_are_never_left_uneven_between_two_removals(box, going):
    """The group may look at any moment, and a call may stop after any request."""
    blue = box.add_pool("blue", size=5)
    pool, machines, skews = emulated_pool(box, "blue"), box.machines("blue"), set()

    def measure(_):
        counts = [pool.count_in(zone) for zone in pool.zones]
        if "AZRebalance" not in pool.suspended:
            skews.add(max(counts) - min(counts))

    before_each_request(box, measure)
    named = [machines[index] for index in going]
    blue.remove_nodes(named)
    assert (max(skews), {*box.machines("blue")}) == (1, {*machines} - {*named})


def test_a_shrink_that_spares_one_zones_nodes_keeps_them(box):
    blue, (first, _, _, last) = crowded(box)
    for name, node in (("training", first), ("tuning", last)):
        mark, home = {"karpenter.sh/do-not-disrupt": "true"}, {"kubernetes.io/hostname": node}
        box.add_workload(name, annotations=mark, node_selector=home)
    blue.scale(2)
    box.advance(1800)
    assert (box.machines("blue"), box.casualties()) == ([first, last], [])


def test_a_park_and_a_restore_resume_it(box):
    box.add_pool("green")
    blue, (_, lone, *_) = crowded(box)
    blue.remove_nodes([lone])
    blue.scale_to_zero()
    blue.restore()
    assert hold(box) == FREE


def test_someone_elses_suspension_stays(box):
    suspended = {"SuspendedProcesses": [{"ProcessName": "AZRebalance"}]}
    blue, (_, lone, *_) = crowded(box, group=suspended)
    blue.remove_nodes([lone])
    blue.scale(4)
    assert hold(box) == (["AZRebalance"], {})


def test_without_the_right_it_says_what_may_follow(box, spoil):
    blue, (_, lone, *_) = crowded(box)
    spoil(box, "autoscaling:SuspendProcesses", "denied", math.inf)
    findings = blue.remove_nodes([lone]).findings
    assert any("rebalancing" in f.message for f in findings if f.code == "missing-right")
