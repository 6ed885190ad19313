"""Parking, scaling, deallocated machines and quotas."""

import pytest

from nodepools import (
    ALL,
    AccessDeniedError,
    Autoscaling,
    BlockedError,
    OperationFailedError,
    PoolSpec,
    State,
)
from tests.inside import before_each_request, emulated_pool, exchanges, inside, set_tick

BOUNDS = Autoscaling(2, 5)


def puts(box):
    sent = [each.request for each in exchanges(box) if each.request.method == "PUT"]
    return [request.json()["properties"] for request in sent]


def throttled(box):
    return [each.request.method for each in exchanges(box) if each.response.status == 429]


@pytest.mark.parametrize(
    "quirk",
    [None, "strict-sizing", "keeps-omitted", "no-empty-scale-sets", "needs-count", "literal-etags"],
)
def test_parking_and_restoring_leave_the_pool_as_it_was(box, quirk):
    blue = box.add_pool(
        "blue", autoscaling=BOUNDS, spot=True, labels={"team": "data"}, tags={"Owner": "Data"}
    )
    before = emulated_pool(box, "blue").properties()
    blue.scale_to_zero()
    assert (box.machines("blue"), emulated_pool(box, "blue").autoscaling) == ([], None)
    box.open_pool("blue").restore()
    after = emulated_pool(box, "blue").properties()
    assert (after, len(box.machines("blue"))) == (before, 3)


def test_size_and_autoscaling_change_in_separate_puts_that_ask_for_no_rollback(box):
    blue = box.add_pool("blue", autoscaling=BOUNDS)
    blue.scale_to_zero()
    sizings = [(e.get("count"), e["enableAutoScaling"], "minCount" in e) for e in puts(box)]
    assert sizings == [(None, True, True), (None, False, False), *[(0, False, False)] * 2]
    assert "nodeImageVersion" in blue.describe().raw["properties"]
    assert not any("nodeImageVersion" in each for each in puts(box))


@pytest.mark.parametrize(
    ("call", "earlier_puts"),
    [
        (lambda blue: blue.drain(stop_growth=True), 0),
        (lambda blue: blue.drain(stop_growth=True), 1),
        (lambda blue: blue.cluster.ensure_pool(PoolSpec("blue", labels={"a": "b"})), 0),
        (lambda blue: blue.cluster.ensure_pool(PoolSpec("blue", autoscaling=Autoscaling(1, 9))), 0),
    ],
    ids=["record", "autoscaling-off", "labels", "bounds"],
)
@pytest.mark.parametrize("size", [2, 4])
def test_what_the_autoscaler_did_just_before_our_put_stands(box, call, earlier_puts, size):
    def autoscale(exchange):
        if exchange.request.method == "PUT" and len(puts(box)) == earlier_puts + 1:
            box.resize_pool("blue", size)

    blue = box.add_pool("blue", autoscaling=BOUNDS)
    before_each_request(box, autoscale)
    call(blue)
    box.advance(200)
    assert (emulated_pool(box, "blue").size, len(box.machines("blue"))) == (size, size)


def test_a_tag_set_between_our_read_and_our_put_survives(box, just_before):
    def tag():
        emulated_pool(box, "blue").tags["owner"] = "them"
        emulated_pool(box, "blue").etag = "changed"

    blue = box.add_pool("blue")
    just_before("PUT", tag)
    blue.scale(4)
    assert emulated_pool(box, "blue").tags == {"owner": "them"}


def test_a_record_whose_key_has_changed_case_is_still_ours(box):
    blue = box.add_pool("blue", size=2)
    blue.scale_to_zero()
    truth = emulated_pool(box, "blue")
    truth.tags = {key.title(): value for key, value in truth.tags.items()}
    blue.restore()
    assert (truth.size, truth.tags) == (2, {})


def test_a_pool_with_no_room_for_a_record_is_left_alone(box):
    blue = box.add_pool("blue", tags={f"tag{number}": "x" for number in range(50)})
    with pytest.raises(OperationFailedError, match="Too many tags") as refusal:
        blue.scale_to_zero()
    assert (refusal.value.changed, box.cordoned()) == (False, [])


@pytest.mark.parametrize("quirk", [None, "keeps-count"])
def test_scaling_down_removes_exactly_the_drained_machines(box, quirk):
    blue = box.add_pool("blue", size=5, autoscaling=BOUNDS)
    box.add_workload("web", replicas=5, max_unavailable=1)
    blue.scale(3)
    truth = emulated_pool(box, "blue")
    assert sorted(each.zone[-1] for each in truth.machines) == ["1", "2", "3"]
    assert (truth.size, truth.autoscaling, truth.born) == (3, BOUNDS, 5)
    assert (box.casualties(), box.cordoned(), box.fewest_ready("web")) == ([], [], 4)


@pytest.mark.parametrize("quirk", [None, "keeps-count"])
def test_a_count_that_a_removal_leaves_is_not_taken_for_a_failed_growth(box, quirk):
    blue = box.add_pool("blue", size=3)
    old = box.machines("blue")
    blue.replace_nodes([old[1], old[0], old[2]])
    new = box.machines("blue")
    assert (len(new), blue.describe().size, {*old} & {*new}) == (3, 3, set())


@pytest.mark.parametrize("quirk", [None, "hides-deallocated"])
def test_deallocated_nodes_stay_and_come_back_without_our_cordons(box, quirk):
    blue = box.add_pool("blue", deallocate=True)
    nodes = box.machines("blue")
    result = blue.scale_to_zero()
    assert "still-billed" in [finding.code for finding in result.findings]
    assert (blue.describe().machines, box.cordoned()) == (0, nodes)
    assert not blue.scale_to_zero().changed
    blue.restore()
    assert (box.machines("blue"), box.cordoned()) == (nodes, [])


def test_deallocated_machines_are_not_mistaken_for_running_ones(box):
    blue = box.add_pool("blue", size=4, deallocate=True)
    box.resize_pool("blue", 2)
    box.advance(100)
    running = box.machines("blue")
    assert blue.describe().machines == 2
    blue.scale(1)
    (kept,) = box.machines("blue")
    assert kept in running


def test_only_a_pool_that_deallocates_needs_a_right_to_its_scale_set(box, deny):
    deny("/microsoft.compute/")
    deny("/Microsoft.Compute/")
    assert box.add_pool("plain").scale_to_zero().changed
    with pytest.raises(AccessDeniedError, match="Reader on the cluster's node resource") as denial:
        box.add_pool("blue", deallocate=True).scale_to_zero()
    assert not denial.value.changed


@pytest.mark.parametrize("quirk", [None, "rolls-back"])
@pytest.mark.parametrize(("verb", "left"), [("scale_to_zero", 0), ("restore", 3)])
def test_a_failed_shrink_can_be_finished_or_undone(box, quirk, verb, left):
    def fail_the_resize(_):
        if len(box.writes()) == 1 and not inside(box).emulator.failures:
            box.fail_next_operation("the scale set is busy")

    blue = box.add_pool("blue")
    nodes = box.machines("blue")
    with pytest.raises(OperationFailedError, match="the scale set is busy"):
        blue.scale_to_zero(on_event=fail_the_resize)
    assert (blue.describe().state, blue.describe().size) == (State.FAILED, 3)
    getattr(blue, verb)()
    assert box.machines("blue") == nodes[:left]


@pytest.mark.parametrize(("verb", "machines"), [("scale_to_zero", 0), ("restore", 3)])
def test_a_failed_resize_is_resumed_after_an_upgrade_has_hidden_it(box, verb, machines):
    def fail_the_resize(_):
        if len(box.writes()) == earlier + 1 and not inside(box).emulator.failures:
            box.fail_next_operation("the scale set is busy")

    blue = box.add_pool("blue")
    if verb == "restore":
        blue.scale_to_zero()
    earlier = len(box.writes())
    with pytest.raises(OperationFailedError, match="the scale set is busy"):
        getattr(blue, verb)(on_event=fail_the_resize)
    box.occupy(10, "blue")
    box.advance(20)
    assert blue.describe().state is State.READY

    getattr(blue, verb)()

    assert len(box.machines("blue")) == machines


@pytest.mark.parametrize("quirk", [None, "rolls-back"])
def test_a_restore_that_ran_out_of_machines_can_be_repeated(box, quirk):
    blue = box.add_pool("blue")
    blue.scale_to_zero()
    box.run_out_of_machines()
    with pytest.raises(OperationFailedError, match="AllocationFailed"):
        blue.restore()
    box.heal()
    blue.restore()
    assert (len(box.machines("blue")), blue.describe().parked) == (3, None)


def test_a_pool_of_single_machines_is_only_drained_or_deleted(box):
    blue = box.add_pool("blue", properties={"type": "VirtualMachines"})
    assert blue.describe().size == 3
    with pytest.raises(BlockedError, match="VirtualMachines pool"):
        blue.scale_to_zero()
    assert blue.delete().changed
    assert puts(box) == []


def test_the_autoscaling_of_single_machines_is_shown_and_said_to_go_on(box):
    blue = box.add_pool("blue", autoscaling=BOUNDS, properties={"type": "VirtualMachines"})
    assert blue.describe().autoscaling == BOUNDS
    assert "may-regrow" in [finding.code for finding in blue.delete().findings]


def test_a_state_that_is_new_to_us_counts_as_busy(box):
    blue = box.add_pool("blue")
    emulated_pool(box, "blue").state = "RefreshingServicePrincipalProfile"
    assert blue.describe().state is State.UPDATING


@pytest.mark.parametrize("quirk", ["short-pages"])
def test_every_page_is_read(box, quirk):
    for name in "abc":
        box.add_pool(name, size=5)
    assert [each.describe().machines for each in box.open_cluster().pools()] == [5, 5, 5]


def test_many_pools_stay_within_the_read_quota(box):
    for number in range(20):
        box.add_pool(f"p{number}", size=1)
    box.open_cluster().delete_pools(ALL, drain=False)
    assert (box.pools(), throttled(box)) == ([], [])


def test_the_write_quota_is_waited_out(box):
    blue = box.add_pool("blue", size=0, autoscaling=Autoscaling(0, 3))
    set_tick(box, 21)  # Just long enough for an update.
    for _ in range(12):
        blue.scale_to_zero()
        blue.restore()
        if throttled(box):
            break
    assert set(throttled(box)) == {"PUT"}
    assert emulated_pool(box, "blue").autoscaling == Autoscaling(0, 3)


@pytest.mark.parametrize("quirk", ["needs-count"])
def test_a_refused_put_does_not_take_the_last_of_the_quota_each_time(box, quirk):
    blue = box.add_pool("blue", size=0, autoscaling=Autoscaling(0, 3))
    set_tick(box, 21)
    while len(throttled(box)) < 2 and len(puts(box)) < 200:
        blue.scale_to_zero()
        blue.restore()
    assert throttled(box)
    assert emulated_pool(box, "blue").autoscaling == Autoscaling(0, 3)


def test_steps_that_outrun_the_read_quota_still_get_there(box):
    blue = box.add_pool("blue", autoscaling=BOUNDS)
    for _ in range(300):
        if blue.scale_to_zero(wait=False).done:
            break
        box.advance(1)
    assert (box.machines("blue"), "GET" in throttled(box)) == ([], True)
