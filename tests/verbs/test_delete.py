import math

import pytest

from nodepools import (
    AccessDeniedError,
    BlockedError,
    DeadlineError,
    NotFoundError,
    OperationFailedError,
    UnreachableError,
)
from nodepools.events import Changed, NodeCordoned, PodEvicted
from tests.inside import before_each_request, together


def test_a_pool_is_drained_before_it_goes(box, blue):
    result = blue.delete()
    assert (result.changed, result.done, len(result.moves)) == (True, True, 3)
    assert (box.pools(), box.casualties(), box.fewest_ready("web")) == (["green"], [], 2)


@pytest.mark.parametrize("what", ["pool", "cluster"])
def test_what_is_already_gone_is_fine_and_named(box, codes, what):
    box.add_pool("blue")
    box.remove_pool("blue") if what == "pool" else box.remove_cluster()
    pool = box.open_pool("blue")

    result = pool.delete()

    assert (result.changed, result.done, codes(result)) == (False, True, [f"{what}-absent"])
    assert box.cluster_id in result.findings[0].message
    assert (pool.exists(), pool.wait_until_gone().done) == (False, True)
    with pytest.raises(NotFoundError):
        pool.delete(missing_ok=False)


@pytest.mark.parametrize("what", ["pool", "cluster"])
@pytest.mark.parametrize("moment", [Changed, NodeCordoned, PodEvicted], ids=lambda e: e.__name__)
def test_it_may_vanish_in_the_middle(box, blue, what, moment):
    def vanish(event):
        if isinstance(event, moment) and "blue" in box.pools():
            box.remove_pool("blue") if what == "pool" else box.remove_cluster()

    assert blue.delete(on_event=vanish).done
    assert "blue" not in box.pools()


def test_the_cluster_may_vanish_between_polls(box, blue):
    def vanish_soon(event):
        if isinstance(event, Changed) and event.description.startswith("delete"):
            box.after(1, box.remove_cluster)

    assert blue.delete(on_event=vanish_soon).done
    assert box.pools() == []


def test_a_delete_under_way_is_joined(box):
    pool = box.add_pool("blue", size=0)
    while not any(write.startswith("DELETE") for write in box.writes()):
        box.advance(30)
        pool.delete(wait=False)
    writes = box.writes()

    result = box.open_pool("blue").delete()

    assert (result.done, result.changed, box.pools(), box.writes()) == (True, False, [], writes)


def test_twins_both_succeed(box, blue):
    twins = together(box, blue.delete, box.open_pool("blue").delete)
    assert [call.result().done for call in twins] == [True, True]
    assert (box.pools(), box.casualties()) == (["green"], [])


def test_busy_and_throttled_are_waited_out(box, blue):
    box.occupy(400)
    box.inject("throttle", times=5)
    box.inject("throttle", times=3, on="write")
    assert blue.delete().done
    assert box.pools() == ["green"]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("denied", AccessDeniedError),
        ("proxy-page", UnreachableError),
        ("reset", UnreachableError),
        ("server-error", UnreachableError),
    ],
)
def test_only_the_clouds_word_counts_as_gone(box, fault, error):
    pool = box.add_pool("blue")
    box.inject(fault, times=math.inf)
    for call in (pool.exists, pool.delete, pool.wait_until_gone):
        with pytest.raises(error):
            call()


def test_a_pool_that_stays_is_never_reported_gone(box):
    with pytest.raises(DeadlineError, match="to be gone"):
        box.add_pool("blue").wait_until_gone(timeout=120)


def test_a_delete_that_fails_late_says_why_and_can_be_repeated(box):
    pool = box.add_pool("blue", size=0)

    def fail_the_delete(exchange):
        if exchange.request.method == "DELETE" and not failed:
            failed.append(box.fail_next_operation("a network interface is in use"))

    failed = []
    before_each_request(box, fail_the_delete)
    with pytest.raises(OperationFailedError, match="network interface"):
        pool.delete()

    assert pool.delete().changed
    assert box.pools() == []


def test_a_pool_without_machines_needs_no_kubernetes(box):
    pool = box.add_pool("blue", size=0)
    box.stop_api_server()
    assert pool.delete().changed
    assert box.pools() == []


def test_without_kubernetes_only_drain_false_goes_on(box, blue, codes):
    box.stop_api_server()
    with pytest.raises(UnreachableError) as refusal:
        blue.delete()
    assert (codes(refusal.value), box.writes()) == (["no-kubernetes"], [])

    blue.delete(drain=False)
    assert box.pools() == ["green"]


def test_every_blocker_is_raised_before_the_first_change(box, codes):
    blue = box.add_pool("blue")
    box.add_workload("lone", kind="StatefulSet", min_available=1)
    box.add_workload("bare", kind="Pod")
    box.add_pool("green")

    assert blue.plan("delete").blocked
    with pytest.raises(BlockedError) as refusal:
        blue.delete()
    assert sorted(codes(refusal.value)) == ["budget-never", "no-controller"]
    assert (box.writes(), box.cordoned(), refusal.value.changed) == ([], [], False)

    blue.delete(allow={"budget-never:default/lone", "no-controller"})
    assert (box.pools(), box.casualties()) == (["green"], [])


def test_a_plan_changes_nothing(box, blue):
    plan = blue.plan("delete")
    assert (plan.blocked, len(plan.moves), box.writes(), box.cordoned()) == (False, 3, [], [])
    assert plan.steps[-1] == f"{blue.id}: delete it, and wait until it is gone"


def test_pods_that_come_back_do_not_go_with_the_pool_past_their_budget(gke, codes):
    blue = gke.add_pool("blue")
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    gke.add_workload("typha", replicas=3, max_unavailable=1, pod_spec=tolerant)
    gke.add_workload("web", replicas=12, cpu="500m")  # The emptied nodes will look the best.
    gke.add_pool("green")

    with pytest.raises(BlockedError) as refusal:
        blue.delete()
    assert (codes(refusal.value), gke.fewest_ready("typha")) == (["ignores-cordon"], 2)

    blue.delete(allow={"ignores-cordon:default/typha"})
    assert gke.pools() == ["green"]
