"""A call that does not wait learns from the list of tasks how its last write ended."""

import pytest

from nodepools import Autoscaling, OperationFailedError, PoolSpec
from nodepools_ack.emulator.refusals import refused
from tests.inside import inside

REASON = "QuotaExceeded-7"
CALLS = {
    "grow": lambda pool: pool.scale(4, wait=False),
    "shrink": lambda pool: pool.scale(1, drain=False, wait=False),
    "record": lambda pool: pool.scale_to_zero(drain=False, wait=False),
    "park": lambda pool: pool.scale_to_zero(drain=False, record=False, wait=False),
    "update": lambda pool: pool.cluster.ensure_pool(
        PoolSpec("blue", labels={"a": "b"}), wait=False
    ),
    "create": lambda pool: pool.cluster.ensure_pool(PoolSpec("green", size=1), wait=False),
    "delete": lambda pool: pool.cluster.pool("empty").delete(wait=False),
    "teardown": lambda pool: pool.cluster.delete(wait=False),
}


def fail(box, call):
    box.fail_next_operation(REASON)
    assert not call().done
    box.advance(600)


@pytest.mark.parametrize("quirks", [(), ["tasks-oldest-first", "resize-is-update"]])
@pytest.mark.parametrize("name", CALLS)
def test_a_failed_task_is_reported_and_not_started_again(box, name):
    blue = box.add_pool("blue", size=2)
    box.add_pool("empty", size=0)
    fail(box, lambda: CALLS[name](blue))
    with pytest.raises(OperationFailedError, match=REASON):
        CALLS[name](box.open_pool("blue"))
    assert len(box.writes()) == 1


@pytest.mark.parametrize("quirks", [["tasks-denied"]])
@pytest.mark.parametrize("name", ["delete", "teardown"])
def test_a_failed_delete_shows_without_the_right_to_read_tasks(box, name):
    empty = box.add_pool("empty", size=0)
    fail(box, lambda: CALLS[name](empty))
    with pytest.raises(OperationFailedError, match="delete_failed"):
        CALLS[name](box.open_pool("empty"))


@pytest.mark.parametrize("quirks", [(), ["tasks-oldest-first"]])
def test_it_is_found_among_many_pages(box):
    blue = box.add_pool("blue", size=2)
    for _ in range(230):
        box.occupy(0, "blue")
    box.advance(5)
    fail(box, lambda: CALLS["grow"](blue))
    with pytest.raises(OperationFailedError, match=REASON):
        CALLS["grow"](blue)


@pytest.mark.parametrize("quirks", [(), ["resize-is-update"]])
def test_a_failure_of_another_kind_or_pool_or_an_older_one_holds_nothing_back(box):
    blue, green = box.add_pool("blue", size=2), box.add_pool("green", size=2)
    fail(box, lambda: CALLS["grow"](blue))
    assert CALLS["grow"](green).changed
    box.advance(600)
    assert CALLS["update"](blue).changed
    box.advance(600)
    assert CALLS["grow"](blue).changed


def test_a_lack_of_stock_is_reported_though_the_size_is_set(box):
    blue = box.add_pool("blue", size=2)
    box.run_out_of_machines()
    blue.scale(4, wait=False)
    box.advance(600)
    for wait in (False, True):
        with pytest.raises(OperationFailedError, match="NoStock"):
            blue.scale(4, wait=wait)
    box.heal()
    box.advance(600)
    assert blue.scale(4, wait=False).done


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (404, "ErrorNodePoolNotFound", ""),
        (404, "ErrorClusterNotFound", ""),
        (412, "PreconditionFailed", ""),
        (400, "InvalidParameter.Name", "nodepool name green is already exist in cluster"),
    ],
)
def test_a_mismatch_that_does_not_pass_is_an_error(box, monkeypatch, status, code, message):
    handle, refusal = inside(box).emulator.handle, refused(status, code, message).response
    monkeypatch.setattr(
        inside(box).emulator,
        "handle",
        lambda request: handle(request) if request.method == "GET" else refusal,
    )
    with pytest.raises(OperationFailedError, match=code):
        box.open_cluster().ensure_pool(PoolSpec("green", size=1))
    assert len(box.writes()) < 10


@pytest.mark.parametrize("quirks", [["autoscaler-churns"], ["autoscaler-churns", "tasks-denied"]])
def test_a_call_outlasts_the_churn_when_autoscaling_is_turned_on(box):
    blue = box.add_pool("blue", autoscaling=Autoscaling(1, 8))
    box.add_workload("web", replicas=3, max_unavailable=1)
    blue.replace(PoolSpec("green"))
    assert (len(box.machines("green")), box.casualties()) == (3, [])
    assert box.open_pool("green").scale_to_zero(drain=False).record.size == 3


def test_two_kinds_of_task_that_fail_in_turn_do_not_hide_each_other(box):
    blue = box.add_pool("blue")
    for _ in range(2):
        fail(box, lambda: blue.delete(drain=False, wait=False))
    with pytest.raises(OperationFailedError, match=REASON):
        blue.delete(drain=False, wait=False)
