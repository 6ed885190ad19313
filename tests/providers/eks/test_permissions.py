"""The IAM actions on the EKS page are the ones that each verb uses, no more and no fewer."""

import math
import re
from pathlib import Path

import pytest

import nodepools
from nodepools import Autoscaling, PoolSpec
from nodepools_eks.credentials import dummy_session
from nodepools_eks.emulator import EksEmulator
from tests.inside import exchanges

PAGE = (Path(__file__).parents[3] / "docs/clouds/eks.md").read_text()
READING, TABLE = re.search(r"Every method reads(.*?)\n\n(.*?)\n\n", PAGE, re.DOTALL).groups()


def quoted(text):
    return set(re.findall(r"`([^`]+)`", text))


FURTHER = {
    verb: quoted(actions)
    for verbs, actions in re.findall(r"\| (`.*) \| (.*) \|", TABLE)
    for verb in quoted(verbs)
}
OPTIONAL = {
    action
    for actions in re.findall(
        r"\n\| (`.*?) \|", PAGE.split("### Optional permissions")[1].split("\n## ")[0]
    )
    for action in quoted(actions)
}


def ensure(box, _):
    box.open_cluster().ensure_pool(PoolSpec("new", size=0, **EksEmulator.POOL_TEMPLATE))
    box.open_cluster().ensure_pool(PoolSpec("blue", size=1, autoscaling=False))


def after(step, verb):
    """Leave the requests of `step` out of the count."""

    def run(box, blue):
        step(box, blue)
        exchanges(box).clear()
        verb(blue)

    return run


# Each takes its longest way.
CALLS = {
    "describe": lambda box, blue: blue.describe(),
    "exists": lambda box, blue: blue.exists(),
    "pools": lambda box, blue: blue.cluster.pools(),
    "list_nodes": lambda box, blue: blue.list_nodes(),
    "list_workloads": lambda box, blue: blue.list_workloads(),
    "pool_of": lambda box, blue: blue.cluster.pool_of(box.machines("blue")[0]),
    "diff": lambda box, blue: blue.diff(PoolSpec("blue", size=1)),
    "drain": lambda box, blue: blue.drain(),
    "uncordon": after(lambda box, blue: blue.drain(), lambda blue: blue.uncordon()),
    "wait_until_ready": lambda box, blue: blue.wait_until_ready(),
    "wait_until_gone": after(
        lambda box, blue: box.after(60, lambda: box.remove_pool("blue")),
        lambda blue: blue.wait_until_gone(),
    ),
    "scale_to_zero": lambda box, blue: blue.scale_to_zero(),
    "restore": after(lambda box, blue: blue.scale_to_zero(), lambda blue: blue.restore()),
    "scale": lambda box, blue: blue.scale(1),
    "replace_nodes": lambda box, blue: blue.replace_nodes(box.machines("blue")[:1]),
    "remove_nodes": lambda box, blue: blue.remove_nodes(box.machines("blue")[:1]),
    "delete": lambda box, blue: blue.delete(),
    "delete_pools": lambda box, blue: blue.cluster.delete_pools(["blue"]),
    "ensure_pool": ensure,
    "replace": lambda box, blue: blue.replace(PoolSpec("green"), old="delete"),
    "cluster.delete": lambda box, blue: blue.cluster.delete(),
    "clusters": lambda box, blue: nodepools.clusters(
        "eks://123456789012/eu-west-1", credentials=dummy_session(), endpoint=box.endpoint
    ),
}


@pytest.mark.parametrize("verb", sorted(FURTHER.keys() | CALLS.keys()))
def test_a_verb_uses_just_the_documented_actions(box, wire, verb):
    blue = box.add_pool("blue", size=2, autoscaling=Autoscaling(1, 4), fargate_profiles=["batch"])

    CALLS[verb](box, blue)

    used = {wire.action_of(each.request) for each in exchanges(box)}
    used.remove("sts:GetCallerIdentity")  # It needs no permission.
    assert used - quoted(READING) - OPTIONAL == FURTHER[verb]
    if verb == "drain":
        assert used == quoted(READING)


@pytest.mark.parametrize(
    "verb", ["scale_to_zero", "scale", "delete", "ensure_pool", "replace", "cluster.delete"]
)
def test_a_verb_does_without_every_optional_right(box, spoil, verb):
    blue = box.add_pool("blue", size=2, autoscaling=Autoscaling(1, 4), fargate_profiles=["batch"])
    for action in OPTIONAL:
        spoil(box, action, "denied", math.inf)

    CALLS[verb](box, blue)

    assert any(each.fault == "denied" for each in exchanges(box))
    assert "blue" not in box.pools() or len(box.machines("blue")) < 2
