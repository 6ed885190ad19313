import pytest

from nodepools import Autoscaling, BlockedError, InvalidInputError, OperationFailedError, PoolSpec
from tests.inside import emulated_pool

BOUNDS = Autoscaling(0, 6)
FLEX = {"flexStart": True}
STAYS_ON, NO_RESIZE = "flex-start-stays-autoscaled", "flex-start-refuses-resize"

either_way = pytest.mark.parametrize(
    "quirks", [(), (STAYS_ON,), (NO_RESIZE,), (STAYS_ON, NO_RESIZE)], ids=str
)


def finish(box, call, wait):
    codes = set()
    for _ in range(30):
        result = call(wait=wait)
        codes |= {each.code for each in result.findings}
        if result.done:
            return codes
        box.advance(120)
    pytest.fail("It never ends.")


@either_way
def test_it_is_replaced(sandbox, quirks):
    box = sandbox(*quirks)
    blue = box.add_pool("blue", autoscaling=BOUNDS, config=FLEX)
    box.add_workload("train", replicas=3, max_unavailable=1)
    blue.replace(PoolSpec("green"))
    green = box.open_pool("green").describe()
    assert (green.machines, green.autoscaling, green.parked) == (3, BOUNDS, None)
    assert green.raw["config"]["flexStart"]
    assert (box.machines("blue"), box.casualties(), box.ready_pods("train")) == ([], [], 3)


@either_way
@pytest.mark.parametrize("wait", [True, False])
def test_it_is_parked_and_restored(sandbox, quirks, wait):
    box = sandbox(*quirks)
    blue = box.add_pool("blue", autoscaling=BOUNDS, config=FLEX)
    assert ("may-regrow" in finish(box, blue.scale_to_zero, wait)) == (STAYS_ON in quirks)
    assert box.machines("blue") == []
    assert not blue.scale_to_zero().changed
    finish(box, blue.restore, wait)
    info = blue.describe()
    assert (info.machines, info.autoscaling, info.parked) == (3, BOUNDS, None)


@either_way
def test_it_is_created_scaled_and_deleted(sandbox, quirks):
    box = sandbox(*quirks)
    spec = PoolSpec("blue", size=3, autoscaling=BOUNDS, native={"config": FLEX})
    box.open_cluster().ensure_pool(spec)
    assert len(box.machines("blue")) == 3
    blue = box.open_pool("blue")
    blue.scale(2)
    assert (len(box.machines("blue")), blue.describe().autoscaling) == (2, BOUNDS)
    blue.delete()
    assert box.pools() == []


def test_autoscaling_is_never_said_to_be_off_while_it_is_on(sandbox):
    box = sandbox(STAYS_ON)
    blue = box.add_pool("blue", autoscaling=BOUNDS, config=FLEX)
    with pytest.raises(InvalidInputError, match=r"needs PoolSpec\.autoscaling"):
        blue.replace(PoolSpec("green", autoscaling=False))
    assert box.writes() == []
    with pytest.raises(OperationFailedError, match="require autoscaling"):
        blue.cluster.ensure_pool(PoolSpec("blue", autoscaling=False))


@pytest.fixture
def queued(box):
    pool = box.add_pool("blue", autoscaling=BOUNDS, config=FLEX)
    emulated_pool(box, "blue").settings["queuedProvisioning"] = {"enabled": True}
    return pool


@pytest.mark.parametrize(
    "call",
    [
        lambda pool: pool.scale(6),
        lambda pool: pool.scale_to_zero(),
        lambda pool: pool.replace(PoolSpec("green"), old="delete"),
    ],
)
def test_nothing_begins_that_needs_machines_from_a_queue(box, queued, call):
    with pytest.raises(BlockedError, match="ProvisioningRequest"):
        call(queued)
    assert (box.writes(), box.cordoned()) == ([], [])


def test_a_queued_pool_is_replaced_by_an_empty_one(box, queued):
    queued.replace(PoolSpec("green", size=0), old="delete")
    green = box.open_pool("green").describe()
    assert (box.pools(), green.size, green.autoscaling) == (["green"], 0, BOUNDS)
