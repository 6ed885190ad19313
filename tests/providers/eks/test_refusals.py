"""What AWS will refuse or has failed is said early, and never sent again and again."""

import json
import math

import pytest

from nodepools import (
    BlockedError,
    NodePoolError,
    OperationFailedError,
    PoolSpec,
)
from nodepools.testing._http import Response
from nodepools_eks.emulator import EksEmulator, identity
from nodepools_eks.emulator.replies import not_found
from tests.inside import before_each_request, emulated_pool, exchanges, inside

NEW = PoolSpec("green", size=0, **EksEmulator.POOL_TEMPLATE)
CALLS = {
    "grow": lambda blue, **options: blue.scale(4, **options),
    "shrink": lambda blue, **options: blue.scale(1, **options),
    "park": lambda blue, **options: blue.scale_to_zero(**options),
    "delete": lambda blue, **options: blue.delete(**options),
    "label": lambda blue, **options: blue.cluster.ensure_pool(
        PoolSpec("blue", labels={"a": "b"}), **options
    ),
    "teardown": lambda blue, **options: blue.cluster.delete(**options),
}


def rewrite(box, monkeypatch, wire, action, edit):
    door = inside(box).server.handler

    def intercept(request):
        return edit(request, door) if wire.action_of(request) == action else door(request)

    monkeypatch.setattr(inside(box).server, "handler", intercept)


def step(box, call, times):
    for _ in range(times):
        call(box.open_pool("blue"), wait=False, drain=False)
        box.advance(600)


@pytest.mark.parametrize("verb", CALLS)
def test_a_call_that_does_not_wait_learns_that_its_operation_failed(box, verb):
    box.add_pool("blue", size=2)
    box.fail_next_operation("QuotaExceeded")
    with pytest.raises(NodePoolError, match="QuotaExceeded"):
        step(box, CALLS[verb], 2)


@pytest.mark.parametrize("profiles", [[], ["batch"]])
def test_so_does_the_delete_of_a_cluster_or_a_profile(box, profiles):
    box.add_pool("blue", size=0, fargate_profiles=profiles)
    box.remove_pool("blue")
    box.fail_next_operation("a network interface is stuck")
    with pytest.raises(OperationFailedError, match="interface is stuck"):
        step(box, CALLS["teardown"], 2)


def test_a_cluster_that_never_came_up_has_had_no_failed_delete(box):
    box.break_cluster()
    step(box, CALLS["teardown"], 1)
    assert not inside(box).emulator.cluster_exists


def test_only_the_latest_update_counts_and_only_against_its_like(box):
    blue = box.add_pool("blue", size=2)
    box.fail_next_operation("QuotaExceeded")
    step(box, CALLS["grow"], 1)
    blue.scale(3, wait=False, drain=False)
    box.advance(600)
    step(box, CALLS["grow"], 1)
    assert len(box.machines("blue")) == 4


def test_without_the_right_to_list_updates_it_is_sent_again(box, spoil):
    box.add_pool("blue", size=2)
    spoil(box, "eks:ListUpdates", "denied", math.inf)
    box.fail_next_operation("QuotaExceeded")
    step(box, CALLS["grow"], 2)
    assert len(box.machines("blue")) == 4


@pytest.mark.parametrize(
    ("action", "call"),
    [
        ("eks:UpdateNodegroupConfig", CALLS["grow"]),
        ("eks:DeleteNodegroup", CALLS["delete"]),
        ("eks:CreateNodegroup", lambda blue: blue.cluster.ensure_pool(NEW)),
    ],
)
def test_a_404_that_will_not_change_is_an_error(box, monkeypatch, wire, action, call):
    blue, sent = box.add_pool("blue", size=1), []
    refusal = not_found("No such subnet").response
    rewrite(box, monkeypatch, wire, action, lambda request, _: sent.append(request) or refusal)
    with pytest.raises(OperationFailedError, match="No such subnet"):
        call(blue)
    assert len(sent) < 10


def test_a_new_pool_waits_for_a_cluster_that_is_updating(box):
    box.add_pool("blue", size=0, cluster={"status": "UPDATING"})
    box.after(900, lambda: inside(box).emulator.cluster.update(status="ACTIVE"))
    box.open_cluster().ensure_pool(NEW)
    assert box.pools() == ["blue", "green"]


def test_a_new_pool_does_not_wait_for_a_cluster_that_has_failed(box):
    box.break_cluster()
    with pytest.raises(OperationFailedError, match="not in ACTIVE status"):
        box.open_cluster().ensure_pool(NEW)


@pytest.mark.parametrize(
    ("verb", "action"),
    [
        ("shrink", "autoscaling:TerminateInstanceInAutoScalingGroup"),
        ("park", "eks:UpdateNodegroupConfig"),
        ("delete", "eks:DeleteNodegroup"),
        ("teardown", "eks:DeleteNodegroup"),
        ("teardown", "eks:DeleteFargateProfile"),
        ("teardown", "eks:DeleteCluster"),
    ],
)
def test_a_right_that_iam_denies_blocks_before_any_change(box, verb, action):
    blue = box.add_pool("blue", size=2, fargate_profiles=["batch"])
    inside(box).emulator.denied.add(action)
    with pytest.raises(BlockedError, match=f"IAM denies {action}"):
        CALLS[verb](blue)
    assert (box.writes(), box.cordoned()) == ([], [])


def test_a_right_that_depends_on_a_condition_does_not_block(box):
    inside(box).emulator.allowed_by_tag.add("eks:DeleteNodegroup")
    box.add_pool("blue", size=0).delete()
    assert box.pools() == []


def test_iam_is_asked_about_the_role_behind_a_session(box, monkeypatch):
    monkeypatch.setattr(identity, "CALLER", "arn:aws:sts::123456789012:assumed-role/ops/ci-7")
    box.add_pool("blue", size=0).plan("delete")
    (asked,) = [each.request.body for each in exchanges(box) if b"Simulate" in each.request.body]
    assert b"PolicySourceArn=arn%3Aaws%3Aiam%3A%3A123456789012%3Arole%2Fops&" in asked


def test_iam_out_of_reach_is_tried_once(box, spoil):
    for name in ("blue", "green"):
        box.add_pool(name, size=0)
    spoil(box, "iam:SimulatePrincipalPolicy", "reset", math.inf)
    box.open_cluster().delete_pools(["blue", "green"])
    assert (box.pools(), [each.fault for each in exchanges(box)].count("reset")) == ([], 1)


def test_a_policy_that_leaves_out_fargate_profiles_blocks_a_teardown(box, spoil):
    box.add_pool("blue", size=0, fargate_profiles=["batch"])
    spoil(box, "eks:DescribeFargateProfile", "denied", math.inf)
    with pytest.raises(BlockedError, match="eks:DescribeFargateProfile"):
        box.open_cluster().delete()
    assert box.writes() == []


def test_a_capability_blocks_a_teardown_unless_it_is_going(box):
    box.add_pool("blue", size=0, capabilities=["argo"])
    with pytest.raises(BlockedError, match="has capabilities: argo"):
        box.open_cluster().delete()
    assert box.writes() == []

    inside(box).emulator.capabilities[0]["status"] = "DELETING"
    box.after(900, inside(box).emulator.capabilities.clear)
    box.open_cluster().delete()
    assert not inside(box).emulator.cluster_exists


def test_a_capability_that_cannot_be_listed_is_an_error_in_the_end(box, spoil):
    box.add_pool("blue", size=0, capabilities=["argo"])
    spoil(box, "eks:ListCapabilities", "denied", math.inf)
    with pytest.raises(OperationFailedError, match="capabilities attached"):
        box.open_cluster().delete()


def test_a_pool_that_is_recreated_after_the_last_look_is_spared(box, wire):
    looks = []
    box.add_pool("blue", size=0).delete(drain=False)  # A rehearsal, to learn which look is last.
    sent = [wire.action_of(each.request) for each in exchanges(box)]
    last = max(n for n in range(sent.index("eks:DeleteNodegroup")) if "autoscaling" in sent[n])
    blue = box.add_pool("blue", size=0)

    def recreate(exchange):
        looks.append(exchange)
        if len(looks) == last + 2:
            box.remove_pool("blue")
            box.add_pool("blue", size=0)

    before_each_request(box, recreate)
    assert not blue.delete(drain=False).changed
    assert emulated_pool(box, "blue").status == "ACTIVE"


@pytest.mark.parametrize(
    ("action", "key", "field"),
    [
        ("eks:DescribeNodegroup", "nodegroup", "nodegroupArn"),
        ("eks:DescribeNodegroup", "nodegroup", "scalingConfig"),
        ("eks:DescribeCluster", "cluster", "createdAt"),
    ],
)
def test_a_reply_that_lacks_a_field_names_it(box, monkeypatch, wire, action, key, field):
    def drop(request, door):
        reply = json.loads(door(request).body)
        del reply[key][field]
        return Response.json(reply)

    blue = box.add_pool("blue", size=0)
    rewrite(box, monkeypatch, wire, action, drop)
    with pytest.raises(NodePoolError, match=f"lacks '{field}'"):
        blue.describe()
