"""What each verb does to a self-managed group."""

import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl

import pytest

from nodepools import Autoscaling, CancelledCallError, OperationFailedError
from tests.inside import before_each_request, exchanges, together
from tests.providers.eks.asg import (
    BOUNDS,
    FOR_A_DRAIN,
    NOTE,
    QUIRKS,
    VERBS,
    WHILE_PARKED,
    abandon,
    actions,
    add,
    busy,
    codes,
    group,
    refusal,
    sizes,
    traces,
)

AUTOSCALED = {"k8s.io/cluster-autoscaler/enabled": "true"}
CLEAN = ([], [])
THEIRS = ["AlarmNotification"]
EITHER_WAY = pytest.mark.parametrize("box", [(), QUIRKS], ids=["plain", "quirks"], indirect=True)


@pytest.fixture
def box(sandbox, wire, request):
    box = sandbox(*getattr(request, "param", ()))
    yield box
    box.advance(900)  # Rebalancing takes its time.
    assert (box.casualties(), wire.sweeping(exchanges(box))) == ([], [])


def updates(box):
    forms = (dict(parse_qsl(each.request.body.decode())) for each in exchanges(box))
    return [
        tuple(key in form and int(form[key]) for key in ("MinSize", "DesiredCapacity", "MaxSize"))
        for form in forms
        if form.get("Action") == "UpdateAutoScalingGroup"
    ]


def zones(box):
    return Counter(each.zone[-1] for each in group(box).counted)


# Parking


@EITHER_WAY
@pytest.mark.parametrize(("bounds", "before"), [(BOUNDS, (1, 3, 5)), (None, (3, 3, 3))])
def test_a_park_and_a_restore_are_one_update_each(box, bounds, before):
    pool = busy(box, autoscaling=bounds)
    record = pool.scale_to_zero().record
    assert (updates(box), box.machines("workers")) == ([(0, 0, 0)], [])
    assert (record.size, record.autoscaling, pool.describe().problems) == (3, bounds, ())
    assert (group(box).suspended, box.fewest_ready("web")) == (WHILE_PARKED, 2)
    assert group(box).tags[NOTE] == "v1.paused.AlarmNotification.ScheduledActions"
    assert not {NOTE, "nodepools-record"} & group(box).propagated
    assert not pool.scale_to_zero().changed

    box.open_pool(pool.id).restore()
    assert (updates(box)[1:], len(box.machines("workers")), traces(box)) == ([before], 3, CLEAN)
    assert not pool.restore().changed


def test_only_what_we_suspended_is_resumed(box):
    theirs = ["AZRebalance", "HealthCheck", "ScheduledActions"]
    pool = busy(box, suspended=theirs)
    abandon(pool.scale_to_zero)
    assert group(box).suspended == sorted({*FOR_A_DRAIN, *theirs})
    assert "nodepools has paused it" in pool.describe().problems[0]

    pool.scale_to_zero()
    pool.restore()
    assert traces(box) == (theirs, [])


def cut_short(sandbox, prepare):
    """Yield a sandbox and its pool for each write after which the prepared call can be killed."""
    for count in range(1, 30):
        box, cancel = sandbox(), threading.Event()
        pool = add(box, autoscaling=None, suspended=THEIRS)
        call = prepare(box, pool)
        last = len(box.writes()) + count

        def cut(_, box=box, cancel=cancel, last=last):
            if len(box.writes()) >= last:
                cancel.set()

        before_each_request(box, cut)
        with suppress(CancelledCallError):
            call(cancel=cancel)
        if not cancel.is_set():
            assert count > 4
            return
        yield box, pool, call
    pytest.fail("The call never ends.")


def is_in_service(box, size):
    cordoned = {*box.cordoned()} & {each.node for each in group(box).counted}
    return (sizes(box), traces(box), cordoned) == ((size,) * 3, (THEIRS, []), set())


def restoring(box, pool):
    pool.scale_to_zero()
    return pool.restore


PREPARED = {
    "scale_to_zero": lambda box, pool: pool.scale_to_zero,
    "restore": restoring,
    "scale": lambda box, pool: partial(pool.scale, 2),
    "replace_nodes": lambda box, pool: partial(
        pool.replace_nodes, box.machines("workers")[:1], missing_ok=True
    ),
}


@pytest.mark.parametrize("verb", PREPARED)
def test_a_call_that_is_cut_short_after_any_write_can_be_repeated(sandbox, verb):
    for box, pool, call in cut_short(sandbox, PREPARED[verb]):
        call()
        if verb == "scale_to_zero":
            assert (sizes(box), group(box).suspended) == ((0, 0, 0), WHILE_PARKED)
            pool.restore()
        assert is_in_service(box, 2 if verb == "scale" else 3), box.writes()


@pytest.mark.parametrize("verb", ["scale_to_zero", "scale"])
def test_a_call_that_is_cut_short_after_any_write_is_undone_by_restore(sandbox, verb):
    for box, pool, _ in cut_short(sandbox, PREPARED[verb]):
        has_ended = not traces(box)[1]
        pool.restore()
        assert is_in_service(box, 2 if has_ended else 3), box.writes()


@pytest.mark.parametrize("verb", VERBS)
def test_every_reply_to_a_write_may_be_lost(box, verb):
    pool = busy(box, autoscaling=None)
    box.inject("lost-reply", on="write", times=99)
    VERBS[verb](box, pool)
    left = {"scale_to_zero": 0, "scale": 2, "remove_nodes": 2, "replace_nodes": 3}
    assert (sizes(box) == (left[verb],) * 3) if verb in left else box.pools() == ["green"]


@EITHER_WAY
def test_twins_remove_one_machine_between_them(box):
    pool = busy(box, autoscaling=None)
    calls = together(box, *[lambda: box.open_pool(pool.id).scale(2)] * 2)
    assert [each.result().done for each in calls] == [True, True]
    assert (sizes(box), traces(box)) == ((2, 2, 2), CLEAN)


def test_a_restore_refills_a_group_whose_park_was_abandoned(box):
    pool = busy(box)
    abandon(pool.scale_to_zero)
    box.open_pool(pool.id).drain()
    group(box).fail_health_check(box.machines("workers")[0])
    box.advance(300)
    assert len(box.machines("workers")) == 2

    pool.restore()
    assert (len(box.machines("workers")), traces(box), box.cordoned()) == (3, CLEAN, [])


def test_a_scheduled_action_does_not_wake_a_parked_group(box):
    pool = add(box)
    pool.scale_to_zero()
    assert not group(box).fire_scheduled_action(min=2, desired=2, max=4)
    pool.restore()
    assert group(box).fire_scheduled_action(desired=4)


@pytest.mark.parametrize("verb", ["restore", "scale_to_zero"])
def test_a_group_can_be_woken_by_hand(box, verb):
    pool = add(box)
    pool.scale_to_zero()
    group(box).set_bounds(2, 8)
    box.resize_pool("workers", 4)
    assert (len(box.machines("workers")), pool.describe().parked) == (4, None)
    assert "restore" in pool.describe().problems[0]

    getattr(pool, verb)()
    pool.restore()
    assert (sizes(box), traces(box)) == ((2, 4, 8), CLEAN)


@pytest.mark.parametrize("bounds", [(2, 9), (3, 4), (2, 3)], ids=str)
@pytest.mark.parametrize("verb", ["restore", "scale_to_zero"])
def test_bounds_that_are_set_during_an_abandoned_park_stand(box, verb, bounds):
    pool = busy(box)
    abandon(pool.scale_to_zero)
    group(box).set_bounds(*bounds)
    getattr(pool, verb)()
    pool.restore()
    assert (group(box).bounds, group(box).size, traces(box)) == (bounds, 3, CLEAN)


@pytest.mark.parametrize(("size", "bounds"), [(3, (1, 5)), (3, (1, 3)), (0, (0, 5))], ids=str)
def test_the_cluster_autoscaler_is_left_no_room_either_way(box, size, bounds):
    pool = add(box, size=size, autoscaling=Autoscaling(*bounds), tags=AUTOSCALED)
    pool.drain(stop_growth=True)
    assert sizes(box) == (size, size, size)
    pool.scale_to_zero()
    pool.restore()
    assert (group(box).bounds, group(box).size, traces(box)) == (bounds, size, CLEAN)


def test_a_size_that_rises_during_the_drain_starts_no_machine(box):
    pool = busy(box)
    abandon(pool.scale, 2)
    emulated = group(box)
    emulated.cloud.set_size(emulated, 5)
    pool.scale(2)
    assert (sizes(box), len(box.machines("workers")), traces(box)) == ((1, 2, 5), 2, CLEAN)


def test_without_a_record_the_result_restores_it(box):
    pool = busy(box)
    record = pool.scale_to_zero(record=False).record
    assert traces(box) == (WHILE_PARKED, [NOTE])
    pool.restore(to=record)
    assert (sizes(box), traces(box)) == ((1, 3, 5), CLEAN)


def test_a_pause_without_a_record_keeps_narrow_bounds(box):
    pool = busy(box, autoscaling=Autoscaling(3, 4))
    abandon(pool.scale_to_zero, record=False)
    pool.restore()
    assert (sizes(box), traces(box), box.cordoned()) == ((3, 3, 4), CLEAN, [])


# Draining and deleting


def test_a_mere_drain_leaves_the_group_alone(box):
    busy(box).drain()
    assert (box.writes(), len(box.cordoned())) == ([], 3)


def test_a_drain_that_stops_growth_is_undone_by_restore(box):
    pool = busy(box)
    pool.drain(stop_growth=True)
    assert (group(box).suspended, sizes(box), len(box.cordoned())) == (FOR_A_DRAIN, (1, 3, 5), 3)
    assert not pool.drain(stop_growth=True).changed
    pool.restore()
    assert (traces(box), box.cordoned(), updates(box)) == (CLEAN, [], [])


def test_a_group_takes_over_from_another(box):
    busy(box)
    box.remove_pool("green")
    add(box, "workers-2").take_over("asg:workers*")
    assert (box.cordoned(), box.ready_pods("web")) == (sorted(box.machines("asg:workers")), 3)
    assert group(box).suspended == FOR_A_DRAIN


@EITHER_WAY
def test_a_group_is_emptied_and_then_deleted_without_force(box):
    pool = busy(box)
    pool.delete()
    assert (box.pools(), box.fewest_ready("web")) == (["green"], 2)
    assert not any(b"ForceDelete=true" in each.request.body for each in exchanges(box))
    assert codes(pool.delete()) == ["pool-absent"]


@pytest.mark.parametrize("options", [{}, {"warm_pool": 1}], ids=["plain", "warm"])
def test_a_group_that_is_woken_before_the_delete_keeps_its_machines(box, options):
    pool, reads = add(box, **options), []

    def wake(_):
        if not box.machines("workers"):
            reads.append(None)
            if len(reads) == 2:  # The first has shown it empty.
                box.resize_pool("workers", 1)

    before_each_request(box, wake)
    with pytest.raises(OperationFailedError, match="has machines again"):
        pool.delete(drain=False)
    assert (len(box.machines("workers")), "DeleteAutoScalingGroup" in actions(box)) == (1, False)


def test_waiting_ends_when_someone_else_has_deleted_the_group(box):
    pool = add(box)
    box.after(120, lambda: box.remove_pool("workers"))
    assert pool.wait_until_gone().done
    assert (box.pools(), box.writes()) == ([], [])


# Sizes and named nodes


@EITHER_WAY
@pytest.mark.parametrize(
    ("options", "size", "after"),
    [
        ({}, 1, (1, 1, 5)),
        ({"tags": AUTOSCALED}, 1, (1, 1, 5)),
        ({"autoscaling": None}, 1, (1, 1, 1)),
        ({"autoscaling": Autoscaling(2, 3)}, 2, (2, 2, 3)),
    ],
    ids=["bounded", "autoscaler", "fixed", "narrow"],
)
def test_scaling_down_terminates_drained_machines_by_id(box, options, size, after):
    busy(box, **options).scale(size)
    assert (sizes(box), traces(box), box.cordoned()) == (after, CLEAN, [])
    assert actions(box).count("TerminateInstanceInAutoScalingGroup") == 3 - size


@pytest.mark.parametrize(("bounds", "after"), [(BOUNDS, (1, 4, 5)), (None, (4, 4, 4))])
def test_scaling_up_is_one_update(box, bounds, after):
    pool = add(box, autoscaling=bounds)
    pool.scale(4)
    assert (len(box.writes()), updates(box), len(pool.list_nodes())) == (1, [after], 4)


def test_a_size_outside_the_bounds_is_refused(box):
    pool = add(box)
    refusal(box, lambda: pool.scale(6), "would not last")


def test_a_scale_up_does_not_lower_a_size_that_has_just_overshot_it(sandbox):
    rehearsal = sandbox()
    busy(rehearsal).scale(4)
    last_read = rehearsal.requests().index("POST / autoscaling:UpdateAutoScalingGroup")

    box = sandbox()
    pool = busy(box)
    before_each_request(
        box, lambda _: len(box.requests()) == last_read and box.resize_pool("workers", 5)
    )
    pool.scale(4)
    assert actions(box) == ["TerminateInstanceInAutoScalingGroup"]
    assert (sizes(box), box.casualties()) == ((1, 4, 5), [])


def test_uneven_zones_keep_rebalancing_off_until_they_are_even(box):
    pool = busy(box, size=6, autoscaling=Autoscaling(1, 9))
    going = [each.node for each in group(box).counted if each.zone.endswith("a")]
    assert "uneven-zones" in codes(pool.remove_nodes(going))
    box.advance(900)
    assert (zones(box), traces(box)) == ({"b": 2, "c": 2}, (["AZRebalance"], [NOTE]))
    assert "until its zones are even" in pool.describe().problems[0]

    pool.scale(5)
    assert traces(box) == CLEAN


@EITHER_WAY
@pytest.mark.parametrize(
    "options",
    [{}, {"autoscaling": None}, {"autoscaling": Autoscaling(1, 3), "tags": AUTOSCALED}],
    ids=["with-room", "fixed", "at-its-maximum"],
)
def test_replaced_nodes_leave_the_sizes_and_the_zones_as_they_were(box, options):
    pool = add(box, **options)
    box.add_workload("web", replicas=3, max_unavailable=1)
    (*old, kept), before = box.machines("workers"), sizes(box)
    pool.replace_nodes(old)
    assert {*box.machines("workers")} & {*old, kept} == {kept}
    assert (sizes(box), traces(box), zones(box)) == (before, CLEAN, Counter("abc"))


@pytest.mark.parametrize("verb", VERBS)
def test_calls_that_do_not_wait_get_there(box, verb):
    pool, first = busy(box, autoscaling=None), box.machines("workers")[:1]
    args = {"scale": [2], "remove_nodes": [first], "replace_nodes": [first]}.get(verb, [])
    for _ in range(40):
        if done := getattr(box.open_pool(pool.id), verb)(*args, wait=False).done:
            break
        box.advance(60)
    assert done
    if verb == "delete":
        assert box.pools() == ["green"]
    else:
        size = {"scale_to_zero": 0, "replace_nodes": 3}.get(verb, 2)
        assert (sizes(box), group(box).suspended) == ((size,) * 3, [] if size else WHILE_PARKED)
