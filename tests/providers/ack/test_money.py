"""ACK only detaches prepaid and hand-added machines, so growing back buys others."""

import pytest

import nodepools
from nodepools import BlockedError, ParkedRecord, PartialFailureError, PoolSpec
from tests.inside import emulated_pool, inside

BUYING = {"buys-machines"}
PARKS = {
    "scale_to_zero": lambda pool, **options: pool.scale_to_zero(**options),
    "scale": lambda pool, **options: pool.scale(0, drain=False, **options),
    "ensure_pool": lambda pool, **options: pool.cluster.ensure_pool(
        PoolSpec("blue", size=0), **options
    ),
    "replace": lambda pool, **options: pool.replace(PoolSpec("green"), **options),
}


@pytest.mark.parametrize("options", [{"prepaid": True}, {"hand_added": 1}])
@pytest.mark.parametrize("verb", PARKS)
def test_each_way_to_park_needs_consent(box, verb, options):
    with pytest.raises(BlockedError, match="buys-machines"):
        PARKS[verb](box.add_pool("blue", **options))
    assert (box.writes(), box.cordoned()) == ([], [])


@pytest.mark.parametrize("verb", PARKS)
def test_each_way_to_park_takes_consent(box, verb):
    PARKS[verb](box.add_pool("blue", prepaid=True), allow=BUYING)
    assert box.machines("blue") == []


@pytest.mark.parametrize(("pool", "machines"), [("PrePaid", False), ("PostPaid", True)])
def test_a_pool_and_its_machines_need_not_be_paid_for_alike(box, pool, machines):
    blue = box.add_pool("blue", prepaid=machines)
    emulated_pool(box, "blue").group["instance_charge_type"] = pool
    with pytest.raises(BlockedError, match="buys-machines"):
        blue.scale_to_zero()


def test_a_park_of_all_pools_leaves_a_prepaid_one_running_and_fails(box):
    box.add_pool("blue", prepaid=True)
    with pytest.raises(PartialFailureError, match="buys-machines"):
        box.add_pool("green").cluster.scale_to_zero(nodepools.ALL)
    assert (len(box.machines("blue")), box.machines("green")) == (3, [])


def test_consent_to_the_park_covers_its_restore(box):
    box.add_pool("blue", prepaid=True).scale_to_zero(allow=BUYING)
    (finding,) = box.open_pool("blue").restore().findings
    assert "buys 3 new subscriptions" in finding.message
    assert (len(box.machines("blue")), emulated_pool(box, "blue").tags) == (3, {})


def test_a_pool_that_was_parked_without_consent_needs_it_to_come_back(box):
    box.add_pool("plain").scale_to_zero()
    blue = box.add_pool("blue", size=0, prepaid=True, tags=emulated_pool(box, "plain").tags)
    before = box.writes()
    with pytest.raises(BlockedError, match="buys-machines"):
        blue.restore()
    assert box.writes() == before
    blue.restore(allow=BUYING)
    assert len(box.machines("blue")) == 3


def test_a_detail_from_a_later_release_is_an_error(box):
    blue = box.add_pool("blue", size=0)
    with pytest.raises(BlockedError, match="record-too-new"):
        blue.restore(to=ParkedRecord(3, detail="v2.prepaid"))
    assert box.writes() == []


def test_the_plan_for_a_prepaid_clone_says_what_it_buys(box):
    plan = box.add_pool("blue", prepaid=True).plan("replace", PoolSpec("green"), old="delete")
    assert not plan.blocked
    assert any("buys 3 new subscriptions" in each.message for each in plan.findings)


@pytest.mark.parametrize("quirks", [["all-attached"]])
def test_a_source_alone_does_not_make_a_machine_hand_added(box):
    blue = box.add_pool("blue")
    blue.scale(2)
    blue.scale_to_zero()
    assert inside(box).emulator.left_behind == []
    with pytest.raises(BlockedError, match="1 hand-added machine"):
        box.add_pool("green", hand_added=1).scale_to_zero()


def test_an_unfinished_delete_is_no_consent_to_buy_the_machines_again(box):
    blue = box.add_pool("blue", prepaid=True)
    while box.machines("blue"):
        blue.delete(wait=False)
        box.advance(10)
    with pytest.raises(BlockedError, match="buys-machines"):
        blue.restore()
