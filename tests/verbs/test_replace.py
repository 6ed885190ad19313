import pytest

from nodepools import (
    Autoscaling,
    BlockedError,
    DeadlineError,
    InvalidInputError,
    NodePoolError,
    PoolSpec,
)
from nodepools.events import PodEvicted
from tests.inside import emulated_pool, inside

BOUNDS = Autoscaling(1, 5)
GREEN = PoolSpec("green", disk_gb=200)


@pytest.fixture
def blue(box):
    """The cluster's only pool."""
    blue = box.add_pool("blue", autoscaling=BOUNDS, labels={"team": "data"})
    box.add_workload("web", replicas=4, max_unavailable=1, node_selector={"team": "data"})
    return blue


@pytest.mark.parametrize(("old", "machines"), [("park", 0), ("keep", 3), ("delete", None)])
def test_the_app_moves_within_its_budget(box, blue, sizing, old, machines):
    blue.replace(GREEN, old=old)

    assert (box.fewest_ready("web"), box.ready_pods("web"), box.casualties()) == (3, 4, [])
    assert sizing(box.open_pool("green")) == (3, 3, BOUNDS, None)
    assert (len(box.machines("blue")) if "blue" in box.pools() else None) == machines
    assert not box.open_pool("blue").replace(GREEN, old=old).changed


def test_the_new_pool_cannot_shrink_while_pods_move(box, blue):
    def look(event):
        if isinstance(event, PodEvicted):
            seen.add(emulated_pool(box, "green").autoscaling)

    seen = set()
    blue.replace(GREEN, on_event=look)
    assert seen in ({None}, {Autoscaling(3, 3)})


def test_the_parked_pool_is_the_way_back(box, blue, sizing):
    blue.replace(GREEN)
    blue.restore()
    box.open_pool("green").delete()
    assert (sizing(blue), box.fewest_ready("web")) == ((3, 3, BOUNDS, None), 3)


def test_if_the_new_pool_never_comes_up_the_old_is_untouched(box, blue):
    before = blue.describe()
    box.run_out_of_machines()
    with pytest.raises(NodePoolError, match="green"):
        blue.replace(GREEN, timeout=900)
    assert (blue.describe(), box.cordoned(), box.fewest_ready("web")) == (before, [], 4)


def test_the_old_pool_stays_until_the_app_is_healthy(box):
    blue = box.add_pool("blue")
    box.add_workload("web")
    inside(box).kubernetes.pod_start_seconds = 10_000
    with pytest.raises(DeadlineError, match="workload-unhealthy"):
        blue.replace(GREEN, old="delete", timeout=900)
    assert len(box.machines("blue")) == 3


def test_a_repeated_call_resumes(box, blue, sizing):
    for _ in range(100):
        if box.open_pool("blue").replace(GREEN, old="delete", wait=False).done:
            break
        box.advance(30)
    assert (box.pools(), box.fewest_ready("web"), box.casualties()) == (["green"], 3, [])
    assert sizing(box.open_pool("green")) == (3, 3, BOUNDS, None)


def test_a_strangers_pool_is_never_adopted(box, blue, codes):
    box.add_pool("green", labels={"team": "data"})
    with pytest.raises(BlockedError) as refusal:
        blue.replace(PoolSpec("green"))
    assert (codes(refusal.value), box.writes()) == (["name-taken"], [])


def test_a_pool_that_the_pods_could_not_use_is_not_created(box, blue, codes):
    with pytest.raises(BlockedError) as refusal:
        blue.replace(PoolSpec("green", taints=["gpu=yes:NoSchedule"]))
    assert "no-capacity" in codes(refusal.value)
    assert box.writes() == []


def test_a_parked_pool_is_not_replaced_by_an_empty_one(box):
    blue = box.add_pool("blue")
    blue.scale_to_zero()
    with pytest.raises(InvalidInputError, match="is parked"):
        blue.replace(GREEN, old="delete")
    assert box.pools() == ["blue"]


def test_a_resumed_call_with_another_size_is_refused(box, blue):
    blue.replace(PoolSpec("green", size=3), wait=False)
    with pytest.raises(BlockedError, match="size is 3, not 4"):
        blue.replace(PoolSpec("green", size=4), old="delete")


@pytest.mark.parametrize("old", ["park", "delete", "keep"])
def test_it_sees_moved_pods_through_if_someone_deletes_the_old_pool(box, blue, old):
    inside(box).kubernetes.pod_start_seconds = 120

    def delete_it(event):
        if isinstance(event, PodEvicted):
            box.remove_pool("blue")

    assert blue.replace(GREEN, old=old, on_event=delete_it).done
    assert box.ready_pods("web") == 4


def test_the_old_pools_deletion_does_not_hide_pods_that_have_no_place(box, blue):
    def delete_it(event):
        if isinstance(event, PodEvicted) and "blue" in box.pools():
            for node in box.machines("green"):
                closed = {"spec": {"unschedulable": True}}
                inside(box).kubernetes.request("PATCH", f"/api/v1/nodes/{node}", closed)
            box.remove_pool("blue")

    with pytest.raises(BlockedError, match="workload-unhealthy"):
        blue.replace(GREEN, on_event=delete_it)
