"""The IAM actions on the page of self-managed groups are the ones that each verb uses."""

import math
import re
from contextlib import closing
from pathlib import Path

import pytest

from nodepools_eks.credentials import dummy_session
from tests.inside import equipped, exchanges
from tests.providers.eks.asg import VERBS, add

PAGE = (Path(__file__).parents[3] / "docs/clouds/asg.md").read_text()
READING, TABLE = re.search(r"Every method reads(.*?)\n\n(.*?)\n\n", PAGE, re.DOTALL).groups()
READS = set(re.findall(r"`(\w+:\w+)`", READING))
OPTIONAL = set(re.findall(r"\n\| `(\w+:\w+)` \|", PAGE))
FURTHER = {
    verb: {f"autoscaling:{action}" for action in re.findall(r"`(\w+)`", actions)}
    for verbs, actions in re.findall(r"\| (`.*) \| (.*) \|", TABLE)
    for verb in re.findall(r"`(\w+)`", verbs)
}


def restore(box, pool):
    pool.scale_to_zero()
    exchanges(box).clear()
    pool.restore()


def wait_until_gone(box, pool):
    box.after(60, lambda: box.remove_pool("workers"))
    pool.wait_until_gone()


CALLS = VERBS | {
    "describe": lambda box, pool: pool.describe(),
    "exists": lambda box, pool: pool.exists(),
    "pools": lambda box, pool: pool.cluster.pools(kind="asg"),
    "list_nodes": lambda box, pool: pool.list_nodes(),
    "drain": lambda box, pool: pool.drain(),
    "wait_until_ready": lambda box, pool: pool.wait_until_ready(),
    "wait_until_gone": wait_until_gone,
    "restore": restore,
    "take_over": lambda box, pool: add(box, "new").take_over("asg:workers"),
}


@pytest.fixture
def pool(box):
    """With it, each verb takes its longest way."""
    box.add_pool("green")
    return add(box, protected=True, hook=60, tags={"k8s.io/cluster-autoscaler/enabled": ""})


@pytest.mark.parametrize("verb", sorted(FURTHER.keys() | CALLS.keys()))
def test_a_verb_uses_just_the_documented_actions(box, pool, wire, verb):
    CALLS[verb](box, pool)

    used = {wire.action_of(each.request) for each in exchanges(box)} - {"sts:GetCallerIdentity"}
    assert used - READS - OPTIONAL == FURTHER[verb]
    assert verb != "drain" or used >= READS
    assert verb != "delete" or used >= OPTIONAL


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_does_without_every_optional_right(box, pool, spoil, verb):
    for action in OPTIONAL:
        spoil(box, action, "denied", math.inf)
    assert CALLS[verb](box, pool).done
    assert any(each.fault == "denied" for each in exchanges(box))


def test_the_wire_checker_objects_to_bad_and_to_sweeping_requests(wire):
    with equipped("eks") as box:
        add(box)
        client = dummy_session().client("autoscaling", "eu-west-1", endpoint_url=box.endpoint)
        with closing(client) as aws:
            aws.suspend_processes(AutoScalingGroupName="workers", ScalingProcesses=[])
            aws.describe_auto_scaling_groups(AutoScalingGroupNames=["w" * 256])
        assert [each["Action"] for each in wire.sweeping(exchanges(box))] == ["SuspendProcesses"]
        assert wire.violations(exchanges(box)) == [
            "POST /: request.AutoScalingGroupNames[] is out of range"
        ]
