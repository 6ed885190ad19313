import pytest

from nodepools import (
    Autoscaling,
    BlockedError,
    DeadlineError,
    NodePoolError,
    ParkedRecord,
    Phase,
    PoolSpec,
)
from nodepools.events import Waiting
from tests.inside import emulated_pool, inside, together

AS_BEFORE = (3, 3, Autoscaling(1, 5), None)


def test_a_pool_is_parked_without_harm_and_comes_back_as_it_was(box, blue, sizing):
    record = blue.scale_to_zero().record

    assert (record.size, record.autoscaling, record.phase) == (3, Autoscaling(1, 5), Phase.PARKED)
    assert (box.machines("blue"), box.casualties(), box.fewest_ready("web")) == ([], [], 2)

    box.advance(86400)
    box.open_pool("blue").restore()

    assert (sizing(blue), box.cordoned()) == (AS_BEFORE, [])
    assert emulated_pool(box, "blue").tags == {"team": "data"}


@pytest.mark.parametrize("verb", ["scale_to_zero", "delete"])
def test_restore_undoes_a_run_that_was_interrupted(box, blue, sizing, interrupt, verb):
    machines = box.machines("blue")
    with pytest.raises(KeyboardInterrupt):
        getattr(blue, verb)(on_event=interrupt)

    box.open_pool("blue").restore()

    assert (sizing(blue), box.cordoned(), box.machines("blue")) == (AS_BEFORE, [], machines)


def test_a_repeated_run_keeps_the_first_record(box, blue, interrupt):
    with pytest.raises(KeyboardInterrupt):
        blue.scale_to_zero(on_event=interrupt)
    assert box.open_pool("blue").scale_to_zero().record.autoscaling == Autoscaling(1, 5)


def test_twins_both_succeed_and_keep_one_true_record(box, blue, sizing):
    for verb in ("scale_to_zero", "restore"):
        twins = [getattr(box.open_pool("blue"), verb) for _ in range(2)]
        assert [call.result().done for call in together(box, *twins)] == [True, True]
    assert (sizing(blue), box.casualties()) == (AS_BEFORE, [])


def test_a_restore_stops_a_park_in_progress(box, blue, sizing, codes):
    inside(box).kubernetes.pod_start_seconds = 600

    def restore_a_little_later():
        box.advance(300)
        return box.open_pool("blue").restore()

    parking, restoring = together(box, blue.scale_to_zero, restore_a_little_later)

    assert codes(parking.exception()) == ["opposite-call"]
    assert restoring.result().done
    assert (sizing(blue), box.cordoned()) == (AS_BEFORE, [])


def test_a_pool_that_was_woken_is_recorded_afresh(box, blue):
    blue.scale_to_zero()
    box.resize_pool("blue", 6)
    box.advance(600)
    assert blue.scale_to_zero().record.size == 6


def test_restore_never_shrinks(box, blue):
    blue.scale_to_zero()
    box.resize_pool("blue", 6)
    box.advance(600)
    machines = box.machines("blue")

    blue.restore()

    box.advance(600)
    assert (box.machines("blue"), len(machines)) == (machines, 6)


def test_without_a_record_a_copy_brings_the_pool_back(box, blue, sizing, codes):
    saved = blue.scale_to_zero(record=False).record.to_dict()
    assert emulated_pool(box, "blue").tags == {"team": "data"}
    with pytest.raises(BlockedError) as refusal:
        blue.restore()
    assert codes(refusal.value) == ["no-record"]

    blue.restore(to=saved)

    assert sizing(blue) == AS_BEFORE


def test_restore_leaves_a_running_pool_alone(box, blue, codes):
    result = blue.restore()
    assert (result.changed, codes(result), box.writes()) == (False, ["no-record"], [])


def test_a_damaged_record_gives_no_guess_and_can_be_overruled(box, blue, sizing, codes):
    blue.scale_to_zero()
    tags = emulated_pool(box, "blue").tags
    tags["nodepools-record"] = tags["nodepools-record"].replace("size3", "size4")

    with pytest.raises(BlockedError) as refusal:
        blue.restore()
    assert (codes(refusal.value), box.machines("blue")) == (["record-damaged"], [])

    blue.restore(to=ParkedRecord(3, Autoscaling(1, 5)))
    assert sizing(blue) == AS_BEFORE


def test_someone_elses_cordon_outlasts_ours(box, blue):
    theirs = box.machines("blue")[0]
    inside(box).kubernetes.request(
        "PATCH", f"/api/v1/nodes/{theirs}", {"spec": {"unschedulable": True}}
    )
    blue.drain()
    blue.uncordon()
    assert box.cordoned() == [theirs]


def test_a_deadline_says_what_was_changed_and_how_to_go_on(box, blue):
    inside(box).kubernetes.pod_start_seconds = 10_000
    with pytest.raises(DeadlineError) as timeout:
        blue.scale_to_zero(timeout=300)

    error = timeout.value
    assert (error.retryable, error.changed, len(box.machines("blue"))) == (True, True, 3)
    assert error.advice == "Call scale_to_zero() again to go on, or restore() to go back."
    assert "cordoned 3 nodes" in error.changes
    assert error.results["blue"].record.autoscaling == Autoscaling(1, 5)


def test_a_restore_that_gets_no_machines_keeps_the_record(box, blue):
    blue.scale_to_zero()
    box.run_out_of_machines()
    with pytest.raises(NodePoolError, match="blue"):
        blue.restore(timeout=900)
    assert blue.describe().parked.size == 3


def test_bounds_below_the_recorded_size_are_widened(box, blue, sizing, codes):
    assert "bounds-widened" in codes(blue.restore(to=ParkedRecord(3, Autoscaling(1, 2))))
    assert (sizing(blue), box.casualties()) == ((3, 3, Autoscaling(1, 3), None), [])


def test_bounds_that_were_set_after_waking_the_pool_stay(box, blue, sizing):
    blue.scale_to_zero()
    box.resize_pool("blue", 3)
    box.advance(600)
    blue.cluster.ensure_pool(PoolSpec("blue", autoscaling=Autoscaling(3, 9)))
    blue.restore()
    assert sizing(blue) == (3, 3, Autoscaling(3, 9), None)


def test_growth_after_an_abandoned_run_is_recorded(box, blue):
    blue.drain(stop_growth=True)
    blue.uncordon()
    box.resize_pool("blue", 5)
    box.advance(600)
    record = blue.scale_to_zero().record
    assert (record.size, record.autoscaling) == (5, Autoscaling(1, 5))


def test_an_interrupt_says_what_was_changed(box, blue, interrupt):
    with pytest.raises(KeyboardInterrupt, match=r"cordoned 3 nodes.*\n.*restore\(\) to go back"):
        blue.scale_to_zero(on_event=interrupt)


def test_a_repeat_awaits_the_pods_of_machines_that_something_else_has_removed(box):
    blue = box.add_pool("blue", size=1)
    box.add_workload("web", replicas=2, max_unavailable=2)
    box.add_pool("green")
    inside(box).kubernetes.pod_start_seconds = 900

    def scale_in(event):
        if isinstance(event, Waiting) and "to be Ready again" in event.reason:
            box.resize_pool("blue", 0)

    with pytest.raises(DeadlineError):
        blue.scale_to_zero(on_event=scale_in, timeout=400)
    assert (box.machines("blue"), box.ready_pods("web")) == ([], 0)

    box.open_pool("blue").scale_to_zero()
    assert box.ready_pods("web") == 2
