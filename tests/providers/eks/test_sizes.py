import math

import pytest

from nodepools import (
    Autoscaling,
    BlockedError,
    DeadlineError,
    OperationFailedError,
    ParkedRecord,
    PoolSpec,
    State,
)
from tests.inside import emulated_pool, exchanges

BLUE = {"clusterName": "sandbox", "nodegroupName": "blue"}
TERMINATE = "autoscaling:TerminateInstanceInAutoScalingGroup"


def group(box):
    """Return the minimum, the size and the maximum of blue's Auto Scaling group."""
    blue = emulated_pool(box, "blue")
    return blue.bounds[0], blue.size, blue.bounds[1]


def codes(outcome):
    return [finding.code for finding in outcome.findings]


def test_a_parked_pool_has_a_maximum_of_one_and_says_that_it_may_regrow(box):
    blue = box.add_pool("blue", tags={"owner": "data"})

    assert codes(blue.scale_to_zero(drain=False)) == ["may-regrow"]
    assert (group(box), box.machines("blue")) == ((0, 0, 1), [])

    box.open_pool("blue").restore(drain=False)
    assert (group(box), emulated_pool(box, "blue").tags) == ((3, 3, 3), {"owner": "data"})


@pytest.mark.parametrize("quirks", [(), ("stale-desired-size",)])
@pytest.mark.parametrize("size", [1, 4])
def test_the_size_is_the_groups_and_not_ekss_stale_copy(sandbox, quirks, size):
    box = sandbox(*quirks)
    blue = box.add_pool("blue", size=2, autoscaling=Autoscaling(1, 5))
    box.resize_pool("blue", size)
    info, machines = blue.describe(), box.machines("blue")[-size:]
    assert (info.size, info.raw["scalingConfig"]["desiredSize"]) == (size, 2)

    blue.drain(stop_growth=True)
    box.advance(200)

    assert (group(box), box.machines("blue")) == ((size, size, size), machines)
    assert blue.describe().parked.size == size


def test_new_bounds_leave_the_autoscalers_latest_move_alone(box):
    box.add_pool("blue", size=2, autoscaling=Autoscaling(1, 5))
    box.after(2, lambda: box.resize_pool("blue", 4))  # Once the update is sent, before it lands.
    box.open_cluster().ensure_pool(PoolSpec("blue", autoscaling=Autoscaling(1, 9)), drain=False)
    assert group(box) == (1, 4, 9)


def test_a_machine_that_the_autoscaler_adds_to_a_parked_pool_does_not_replace_the_record(box):
    blue = box.add_pool("blue", autoscaling=Autoscaling(2, 6))
    blue.scale_to_zero(drain=False)
    box.resize_pool("blue", 1)

    blue.scale_to_zero(drain=False)
    assert box.machines("blue") == []
    blue.restore(drain=False)
    assert group(box) == (2, 3, 6)


def test_lowering_the_desired_size_kills_pods_and_scale_does_not(box, sdk):
    blue = box.add_pool("blue", size=6)
    box.add_workload("web", replicas=6, max_unavailable=1)
    blue.scale(4)
    box.advance(600)  # Long enough for the group to rebalance its zones, if it had cause to.
    assert (group(box), box.casualties(), box.cordoned()) == ((4, 4, 4), [], [])

    sdk.update_nodegroup_config(**BLUE, scalingConfig={"minSize": 1, "desiredSize": 1})
    box.advance(60)
    assert box.casualties()


def test_scaling_down_without_waiting_comes_to_an_end(box):
    box.add_pool("blue", size=3)
    for _ in range(10):
        if done := box.open_pool("blue").scale(1, wait=False).done:
            break
        box.advance(100)
    assert (done, group(box)) == (True, (1, 1, 1))


@pytest.mark.parametrize("quirks", [(), ("decrements-twice",)])
def test_a_lost_reply_and_stale_reads_do_not_terminate_a_machine_twice(
    sandbox, spoil, wire, quirks
):
    box = sandbox(*quirks)
    blue = box.add_pool("blue", size=3)
    spoil(box, TERMINATE, "lost-reply")

    def go_stale(event):
        if "not answered" in str(event):
            spoil(box, "autoscaling:DescribeAutoScalingGroups", "stale-read", 2)

    blue.scale(1, drain=False, on_event=go_stale)

    sent = [e.request.body for e in exchanges(box) if wire.action_of(e.request) == TERMINATE]
    assert [each.fault for each in exchanges(box)].count("stale-read") == 2
    assert (len(sent), len(set(sent)), group(box)) == (2, 2, (1, 1, 1))


def test_bounds_that_exclude_the_size_never_remove_a_machine(box):
    blue = box.add_pool("blue", size=3)
    blue.restore(to=ParkedRecord(3, Autoscaling(1, 2)), drain=False)
    assert group(box) == (1, 3, 3)


def test_a_failed_update_is_reported_though_the_pool_is_active_again(box):
    blue = box.add_pool("blue", size=1)
    box.fail_next_operation("the subnet is full")
    with pytest.raises(OperationFailedError, match="the subnet is full"):
        blue.scale(2, drain=False)
    assert blue.describe().state is State.READY


def test_updates_need_not_be_readable(box, spoil):
    blue = box.add_pool("blue", size=1)
    spoil(box, "eks:DescribeUpdate", "denied", math.inf)
    blue.scale(2, drain=False)
    assert len(box.machines("blue")) == 2


def degraded(box):
    blue = box.add_pool("blue", size=1, autoscaling=Autoscaling(1, 5))
    box.run_out_of_machines()
    with pytest.raises(DeadlineError, match="InsufficientInstanceCapacity"):
        blue.scale(2, drain=False, timeout=200)
    return blue


def test_a_pool_that_stays_degraded_is_parked_and_restored(box):
    blue = degraded(box)
    blue.scale_to_zero(drain=False)
    box.heal()
    blue.restore(drain=False)
    assert (blue.describe().state, len(box.machines("blue"))) == (State.DEGRADED, 2)


def test_a_degraded_pool_that_takes_no_update_says_so_at_once_and_can_be_deleted(sandbox):
    box = sandbox("degraded-refuses-updates")
    blue = degraded(box)
    with pytest.raises(OperationFailedError, match=r"DEGRADED.*AsgInstanceLaunchFailures"):
        blue.scale_to_zero(drain=False)
    blue.delete()
    assert box.pools() == []


def test_a_warm_pool_is_still_billed_and_its_machines_come_back_uncordoned(box):
    warm = {"enabled": True, "reuseOnScaleIn": True}
    blue = box.add_pool("blue", size=2, nodegroup={"warmPoolConfig": warm})
    machines = box.machines("blue")

    assert "still-billed" in codes(blue.scale_to_zero())
    assert (blue.describe().machines, box.cordoned()) == (0, sorted(machines))

    blue.restore()
    assert (box.machines("blue"), box.cordoned()) == (machines, [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"instances": {"ProtectedFromScaleIn": True}}, "from scale-in"),
        ({"instances": {"LifecycleState": "Standby"}}, "in standby"),
        ({"group": {"SuspendedProcesses": [{"ProcessName": "Terminate"}]}}, "suspended"),
    ],
)
def test_a_group_that_would_keep_its_machines_is_refused_up_front(box, options, cause):
    with pytest.raises(BlockedError, match=cause):
        box.add_pool("blue", **options).scale_to_zero()
    assert (box.writes(), box.cordoned()) == ([], [])


def test_a_pool_with_no_room_for_the_record_is_left_alone(box):
    blue = box.add_pool("blue", tags={f"tag-{n}": "" for n in range(50)})
    with pytest.raises(OperationFailedError, match="at most 50 tags"):
        blue.scale_to_zero()
    assert (group(box), box.cordoned()) == ((3, 3, 3), [])
