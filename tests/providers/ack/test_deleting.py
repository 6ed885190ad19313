import pytest
from alibabacloud_cs20151215 import models
from alibabacloud_tea_openapi.exceptions import ClientException

from nodepools import Autoscaling, BlockedError, OperationFailedError, State
from tests.inside import exchanges, inside

FORCED = models.DeleteClusterNodepoolRequest(force=True)


def refusals(box):
    return [each for each in exchanges(box) if each.write and each.response.status >= 400]


def test_a_pool_is_emptied_first_and_then_needs_no_force(box, sdk, ids, sent):
    blue = box.add_pool("blue")
    with pytest.raises(ClientException, match="still has nodes"):
        sdk.delete_cluster_nodepool(*ids("blue"), models.DeleteClusterNodepoolRequest())
    assert blue.delete().changed
    assert (box.pools(), sent("DeleteClusterNodepool")[-1].param("force")) == ([], "False")


def test_stopped_machines_take_force(box, sent):
    box.add_pool("blue", recycle=True).delete()
    assert [request.param("force") for request in sent("DeleteClusterNodepool")] == ["True"]
    assert box.pools() == []


def test_acks_own_drain_gives_a_budget_half_an_hour(box, sdk, ids):
    box.add_pool("blue")
    box.add_workload("db", max_unavailable=0)
    sdk.delete_cluster_nodepool(*ids("blue"), FORCED)
    box.advance(1700)
    assert box.ready_pods("db") == 1
    box.advance(200)
    assert len(box.casualties()) == 1


def test_a_minimum_above_zero_fails_acks_own_delete_and_not_ours(box, sdk, ids):
    blue, green = (box.add_pool(name, autoscaling=Autoscaling(1, 5)) for name in ("blue", "green"))
    sdk.delete_cluster_nodepool(*ids("blue"), FORCED)
    box.advance(300)
    assert "ScalingGroup's instances not empty" in blue.describe().problems
    green.delete()
    assert box.pools() == ["blue"]


def test_a_failed_delete_with_machines_left_says_how_to_recover(box, sdk, ids):
    blue = box.add_pool("blue", autoscaling=Autoscaling(1, 5))
    sdk.delete_cluster_nodepool(*ids("blue"), FORCED)
    box.advance(300)
    with pytest.raises(BlockedError, match=r"In Auto Scaling.* asg-"):
        blue.delete()
    assert (len(box.writes()), box.cordoned()) == (1, [])
    box.resize_pool("blue", 0)
    assert blue.delete().changed
    assert box.pools() == []


@pytest.mark.parametrize("quirks", [(), ["tasks-denied"]])
def test_an_accepted_delete_can_fail_and_be_sent_again(box):
    blue = box.add_pool("blue", size=0)
    box.fail_next_operation("the scaling group has deletion protection")
    with pytest.raises(OperationFailedError, match="scaling group has deletion protection"):
        blue.delete()
    assert blue.describe().state is State.FAILED
    assert blue.delete().changed
    assert box.pools() == []


@pytest.mark.parametrize("quirks", [["tasks-denied"]])
def test_tasks_need_not_be_readable(box):
    blue = box.add_pool("blue", autoscaling=Autoscaling(1, 5))
    blue.scale_to_zero()
    blue.restore()
    assert len(box.machines("blue")) == 3
    blue.delete()
    assert box.pools() == []


@pytest.mark.parametrize("busy", [None, "blue", "green"])
def test_busy_is_a_400_that_is_waited_out(box, busy):
    blue = box.add_pool("blue", size=0)
    box.add_pool("green")
    pending = [busy]

    def occupy_just_before(exchange):
        if exchange.write and pending:
            box.occupy(60, pending.pop())

    box.inject("reset")
    inside(box).gateway.injections[0].applies = occupy_just_before
    blue.delete()
    assert {each.response.status for each in refusals(box)} == {400}
    assert box.pools() == ["green"]


@pytest.mark.parametrize("quirks", [(), ["pool-locks"], ["tasks-denied"]])
def test_our_own_writes_never_collide(box):
    for name in ("blue", "green", "red"):
        box.add_pool(name, autoscaling=Autoscaling(1, 5))
    box.open_cluster().delete_pools(["blue", "green", "red"])
    assert (box.pools(), len(refusals(box))) == ([], 0)


def test_a_delete_under_way_is_joined(box, sdk, ids):
    blue = box.add_pool("blue")
    sdk.delete_cluster_nodepool(*ids("blue"), FORCED)
    assert blue.delete().done
    assert (box.pools(), len(box.writes())) == ([], 1)


@pytest.mark.parametrize("quirks", [(), ["older-absence"]])
@pytest.mark.parametrize("by_name", [False, True])
def test_each_way_of_saying_gone_is_understood(box, by_name):
    blue = box.add_pool("blue")
    blue = box.open_pool("blue") if by_name else blue
    box.remove_pool("blue")
    assert [each.code for each in blue.delete().findings] == ["pool-absent"]
    box.remove_cluster()
    assert [each.code for each in blue.delete().findings] == ["cluster-absent"]


def test_an_inactive_cluster_is_not_waited_for(box):
    blue = box.add_pool("blue")
    inside(box).emulator.resting_state = "inactive"
    with pytest.raises(BlockedError, match="overdue bill"):
        blue.delete(drain=False)
    assert box.writes() == []


def test_a_failed_cluster_is_not_taken_for_a_busy_one(box):
    blue = box.add_pool("blue", size=0)
    inside(box).emulator.break_cluster()
    with pytest.raises(OperationFailedError, match="state is failed"):
        blue.delete()
    assert len(box.writes()) == 1


def test_deletion_protection_blocks_before_any_change(box):
    cluster = box.add_pool("blue").cluster
    box.add_load_balancer("shop")
    box.protect_cluster()
    with pytest.raises(BlockedError, match="deletion-protection"):
        cluster.delete()
    assert (box.writes(), len(box.load_balancers())) == ([], 1)


def test_deleting_a_cluster_names_its_prepaid_machines(box):
    result = box.add_pool("blue", prepaid=True).cluster.delete()
    (message,) = [each.message for each in result.findings if each.code == "still-billed"]
    assert [machine in message for machine in inside(box).emulator.left_behind] == [True] * 3
