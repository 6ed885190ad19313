"""Each setting of a group is handled, or refused before the first change."""

import math
import re
from functools import partial

import pytest

from nodepools import AccessDeniedError, Autoscaling, DeadlineError, OperationFailedError
from tests.inside import exchanges, inside
from tests.providers.eks.asg import (
    NOTE,
    QUIRKS,
    VERBS,
    actions,
    add,
    busy,
    codes,
    group,
    refusal,
    sizes,
    traces,
)

STACK = {"aws:cloudformation:stack-name": "nodes"}
WEIGHTED = pytest.mark.parametrize(
    "options",
    [
        {"weights": [2, 4], "size": 8, "autoscaling": Autoscaling(2, 16)},
        {"capacity_type": "vcpu", "size": 12, "autoscaling": Autoscaling(4, 16)},
    ],
    ids=["weights", "vcpu"],
)


@pytest.fixture
def box(sandbox, wire, request):
    box = sandbox(*getattr(request, "param", ()))
    yield box
    assert (box.casualties(), wire.sweeping(exchanges(box))) == ([], [])


@WEIGHTED
def test_a_weighted_group_is_parked_restored_and_deleted(box, options):
    pool = busy(box, **options)
    before = sizes(box)
    pool.scale_to_zero()
    assert box.machines("workers") == []
    pool.restore()
    assert (sizes(box), traces(box)) == (before, ([], []))
    assert group(box).capacity >= before[1] > len(pool.list_nodes()) == len(group(box).counted)
    pool.delete()
    assert box.pools() == ["green"]


@WEIGHTED
@pytest.mark.parametrize("verb", ["scale", "remove_nodes", "replace_nodes"])
def test_a_weighted_group_refuses_the_verbs_that_count_machines(box, options, verb):
    refusal(box, partial(VERBS[verb], box, add(box, **options)), "weighted capacity")


@pytest.mark.parametrize("box", [(), QUIRKS], ids=["plain", "quirks"], indirect=True)
@pytest.mark.parametrize(("verb", "count"), [("scale_to_zero", 3), ("delete", 3), ("scale", 1)])
def test_protected_instances_are_terminated_by_id_once_they_are_drained(box, verb, count):
    assert VERBS[verb](box, busy(box, protected=True)).done
    assert actions(box).count("TerminateInstanceInAutoScalingGroup") == count
    assert verb == "delete" or len(box.machines("workers")) == 3 - count


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"standby": 1}, "in standby"),
        ({"refreshing": True}, "instance refresh .* is InProgress"),
        ({"suspended": ["Terminate"]}, "Terminate process suspended"),
        ({"operator": True}, "Only operator.amazonaws.com"),
        ({"tags": {f"t{n}": "" for n in range(48)}}, "49 of 50 tags"),
        ({"tags": {NOTE: "v2.other"}}, "Upgrade nodepools"),
    ],
    ids=["standby", "refresh", "terminate", "operator", "tags", "later-release"],
)
def test_what_would_leave_a_removal_hanging_blocks_it(box, verb, options, words):
    pool = add(box, **options)
    refusal(box, partial(VERBS[verb], box, pool), words)
    assert pool.describe().size == 3


def test_every_reason_is_given_at_once(box):
    pool = add(box, standby=1, refreshing=True, suspended=["Terminate"], tags=STACK)
    assert codes(refusal(box, pool.delete, "standby")).count("cloud-forbids") == 4


def test_an_instance_in_standby_blocks_growth_too(box):
    pool = add(box, standby=1)
    refusal(box, lambda: pool.scale(4), "in standby")


def test_a_refresh_that_has_ended_does_not_block(box):
    pool = add(box)
    group(box).refresh = "Successful"
    assert pool.plan("delete").findings == ()


def test_a_warm_pool_stays_in_a_park_and_goes_with_the_group(box):
    pool = busy(box, warm_pool=1)
    assert "still-billed" in codes(pool.scale_to_zero())
    assert (box.machines("workers"), len(group(box).warm)) == ([], 1)
    pool.restore()
    assert (sizes(box), len(box.machines("workers"))) == ((1, 3, 5), 3)
    pool.delete()
    assert box.pools() == ["green"]


def test_a_lifecycle_hook_is_announced_and_waited_for(box):
    pool = busy(box, hook=600)
    assert "lifecycle-hook" in codes(pool.plan("scale_to_zero"))
    pool.scale_to_zero()
    assert box.machines("workers") == []


def test_a_hook_that_outlasts_the_call_is_named(box):
    pool = add(box, hook=math.inf)
    with pytest.raises(DeadlineError, match=r"hook drain-hook holds .* in Terminating:Wait"):
        pool.scale_to_zero(timeout=600)


@pytest.mark.parametrize("verb", ["scale_to_zero", "delete", "scale"])
def test_a_retained_instance_ends_the_call_and_blocks_the_next(box, verb):
    pool = add(box, retains=True)
    with pytest.raises(OperationFailedError, match="since a lifecycle hook was abandoned"):
        VERBS[verb](box, pool, timeout=400)
    assert pool.plan("delete").blocked


def test_a_stacks_group_is_parked_with_a_warning_and_never_deleted(box):
    pool = add(box, tags=STACK)
    refusal(box, pool.delete, "CloudFormation stack nodes")
    assert "may-regrow" in codes(pool.scale_to_zero())
    assert pool.restore().findings == ()


def test_an_operators_group_can_only_be_drained(box):
    pool = busy(box, operator=True)
    refusal(box, lambda: pool.scale(4), "Only operator")
    refusal(box, lambda: pool.drain(stop_growth=True), "Only operator")
    assert pool.drain().done


@pytest.mark.parametrize(
    "options",
    [
        {"deletion_protection": "prevent-all-deletion"},
        {"deletion_protection": "prevent-force-deletion", "warm_pool": 0},
    ],
    ids=["all", "force"],
)
def test_deletion_protection_blocks_only_a_delete(box, options):
    pool = add(box, **options)
    refusal(box, pool.delete, "deletion protection")
    assert pool.scale_to_zero().done


def test_protection_from_force_does_not_block_a_plain_delete(box):
    add(box, deletion_protection="prevent-force-deletion").delete()
    assert box.pools() == []


def test_launches_that_someone_else_has_suspended_block_growth_and_stay_so(box):
    pool = add(box, suspended=["Launch"])
    refusal(box, lambda: pool.scale(4), "someone else has suspended its Launch")
    refusal(box, partial(VERBS["replace_nodes"], box, pool), "someone else has suspended")
    pool.scale(2)
    assert traces(box) == (["Launch"], [])
    pool.scale_to_zero()
    assert pool.plan("restore").blocked


@pytest.mark.parametrize(
    ("verb", "action", "options"),
    [
        ("scale_to_zero", "CreateOrUpdateTags", {}),
        ("scale_to_zero", "SuspendProcesses", {}),
        ("scale_to_zero", "ResumeProcesses", {}),
        ("scale_to_zero", "UpdateAutoScalingGroup", {}),
        ("scale_to_zero", "TerminateInstanceInAutoScalingGroup", {"protected": True}),
        ("scale", "DeleteTags", {}),
        ("remove_nodes", "TerminateInstanceInAutoScalingGroup", {}),
        ("replace_nodes", "TerminateInstanceInAutoScalingGroup", {}),
        ("delete", "DeleteAutoScalingGroup", {}),
    ],
)
def test_a_right_that_iam_denies_blocks_before_any_change(box, verb, action, options):
    pool = add(box, **options)
    inside(box).emulator.denied.add(f"autoscaling:{action}")
    refusal(box, partial(VERBS[verb], box, pool), f"IAM denies autoscaling:{action}")


def test_a_role_that_can_only_park_is_refused_a_restore(box):
    pool = add(box)
    inside(box).emulator.denied.add("autoscaling:DeleteTags")
    pool.scale_to_zero()
    assert codes(pool.plan("restore")) == ["missing-right"]
    assert pool.plan("restore").blocked


def test_a_suspension_that_is_denied_is_not_claimed(box, spoil):
    pool = busy(box)
    spoil(box, "autoscaling:SuspendProcesses", "denied", math.inf)
    with pytest.raises(AccessDeniedError):
        pool.drain(stop_growth=True)
    assert (traces(box), box.cordoned()) == (([], ["nodepools-record"]), [])


@pytest.mark.parametrize("kind", ["asg", "managed"])
def test_a_suspension_that_is_cut_short_after_its_tag_is_told(box, spoil, kind):
    pool = box.add_pool("blue", kind=kind, size=2, autoscaling=Autoscaling(1, 5))
    spoil(box, "autoscaling:SuspendProcesses", "throttle", math.inf)
    changes = pool.scale_to_zero(wait=False).changes
    assert re.search(r"suspend .* \(in part\)$", changes[-1])


def test_a_refresh_that_cannot_be_looked_for_is_a_warning(box, spoil):
    pool = add(box)
    spoil(box, "autoscaling:DescribeInstanceRefreshes", "denied", math.inf)
    assert codes(pool.scale_to_zero()) == ["missing-right"]


def test_a_server_error_does_not_hide_a_refresh(box, spoil):
    pool = add(box, refreshing=True)
    spoil(box, "autoscaling:DescribeInstanceRefreshes", "server-error", 2)
    refusal(box, pool.delete, "instance refresh")
