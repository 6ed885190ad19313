import pytest

from nodepools import Autoscaling, BlockedError, PoolSpec
from tests.inside import emulated_pool, together


def test_a_pool_that_is_as_specified_gets_no_write(box, spec):
    wanted = spec("blue", size=3, labels={"team": "data"}, taints=["gpu=yes:NoSchedule"])
    box.open_cluster().ensure_pool(wanted)
    writes = box.writes()

    assert not box.open_pool("blue").diff(wanted)
    assert not box.open_pool("blue").diff(PoolSpec("blue"))
    assert not box.open_cluster().ensure_pool(wanted).changed
    assert box.writes() == writes


def test_an_autoscalers_size_is_no_difference(box, blue):
    wanted = PoolSpec("blue", size=1, autoscaling=Autoscaling(1, 5))
    assert (blue.diff(wanted), blue.cluster.ensure_pool(wanted).changed) == ((), False)


def test_a_parked_pool_stays_parked_and_takes_other_changes(box, blue, codes):
    blue.scale_to_zero()

    result = blue.cluster.ensure_pool(PoolSpec("blue", size=3, labels={"tier": "web"}))

    info = blue.describe()
    assert (info.machines, info.parked.size, info.labels) == (0, 3, {"tier": "web"})
    assert codes(result) == ["has-record"]


@pytest.mark.parametrize(
    ("fields", "after"),
    [
        ({"autoscaling": Autoscaling(1, 2)}, (2, 2, Autoscaling(1, 2), None)),
        ({"autoscaling": Autoscaling(6, 9)}, (6, 6, Autoscaling(6, 9), None)),
    ],
    ids=["lower", "higher"],
)
def test_bounds_that_exclude_the_size_resize_without_harm(box, blue, sizing, fields, after):
    blue.cluster.ensure_pool(PoolSpec("blue", **fields))
    assert (sizing(blue), box.casualties()) == (after, [])


def test_an_interrupted_resize_is_resumed(box, blue, interrupt):
    wanted = PoolSpec("blue", size=1, autoscaling=False)
    with pytest.raises(KeyboardInterrupt):
        blue.cluster.ensure_pool(wanted, on_event=interrupt)

    box.open_cluster().ensure_pool(wanted)

    assert (blue.diff(wanted), len(box.machines("blue")), box.casualties()) == ((), 1, [])
    assert blue.describe().parked is None


def test_a_shrink_that_another_call_began_is_waited_for(box):
    blue, wanted = box.add_pool("blue"), PoolSpec("blue", size=2)
    truth = emulated_pool(box, "blue")
    while truth.size == 3:
        blue.cluster.ensure_pool(wanted, wait=False)
        box.advance(5)
    assert len(truth.machines) == 3

    blue.cluster.ensure_pool(wanted)

    assert len(truth.machines) == 2


def test_a_change_that_recreates_nodes_names_the_field_and_replace(box, blue):
    wanted = PoolSpec("blue", machine_type="other", labels={"a": "b"})
    assert [(d.field, d.in_place) for d in blue.diff(wanted)] == [
        ("machine_type", False),
        ("labels", True),
    ]
    with pytest.raises(BlockedError, match=r"machine_type.*replace\(\)"):
        blue.cluster.ensure_pool(wanted)
    assert box.writes() == []


def test_twins_create_one_pool(box, spec):
    def ensure():
        return box.open_cluster().ensure_pool(spec("blue", size=3))

    assert [call.result().done for call in together(box, ensure, ensure)] == [True, True]
    assert (box.pools(), len(box.machines("blue"))) == (["blue"], 3)


def test_a_taint_that_would_throw_pods_off_is_refused(box, blue):
    with pytest.raises(BlockedError, match="needs-replacement"):
        blue.cluster.ensure_pool(PoolSpec("blue", taints=["gpu=yes:NoExecute"]))
    assert box.writes() == []


def test_an_abandoned_shrink_is_overruled(box, interrupt):
    cluster = box.add_pool("blue").cluster
    box.add_workload("web", replicas=3)
    with pytest.raises(KeyboardInterrupt):
        cluster.ensure_pool(PoolSpec("blue", size=1), on_event=interrupt)
    cluster.ensure_pool(PoolSpec("blue", size=3))
    assert (box.cordoned(), len(box.machines("blue"))) == ([], 3)


def test_an_empty_pool_gets_its_bounds_without_waiting(box):
    pool = box.add_pool("blue", size=0, autoscaling=Autoscaling(0, 3))
    pool.cluster.ensure_pool(PoolSpec("blue", autoscaling=Autoscaling(3, 6)), wait=False)
    wanted, done = PoolSpec("blue", autoscaling=Autoscaling(0, 3)), False
    for _ in range(10):
        box.advance(60)
        done = box.open_cluster().ensure_pool(wanted, wait=False).done
    assert (done, pool.diff(wanted), pool.describe().parked) == (True, (), None)
