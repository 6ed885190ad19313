"""Deleting the last node group with a role takes that role out of aws-auth."""

import json
import math

import pytest

from nodepools import BlockedError
from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools_eks.emulator.model import NODE_ROLE
from tests.inside import inside, together

OTHER_ROLE = "arn:aws:iam::123456789012:role/others"
INSTANCE = "i-0aaaaaaaaaaaaaaaa"
CODE = "node-role-unmapped"
BOTH = "API_AND_CONFIG_MAP"


def scene(box, *mapped, mode="CONFIG_MAP", role=None, labels=None, **options):
    """Return blue, beside a node that is in no node group. EC2 knows it only if it has a `role`."""
    cluster = {"accessConfig": {"authenticationMode": mode}}
    blue = box.add_pool("blue", size=1, cluster=cluster, **options)
    lines = [{"rolearn": each, "groups": ["system:nodes"]} for each in mapped]
    aws_auth = {"metadata": {"name": "aws-auth"}, "data": {"mapRoles": json.dumps(lines)}}
    inside(box).kubernetes.request("POST", "/api/v1/namespaces/kube-system/configmaps", aws_auth)
    inside(box).kubernetes.put_node(
        NodeSpec("own-1", f"aws:///eu-west-1a/{INSTANCE}", labels or {}, ())
    )
    if role:
        inside(box).emulator.other_machines[INSTANCE] = role
    return blue


def verdict(pool, **options):
    found = [each for each in pool.plan("delete", **options).findings if each.code == CODE]
    return ["blocks" if each.blocking else "warns" for each in found]


def test_it_blocks_before_any_change_and_can_be_waived(box):
    blue = scene(box, NODE_ROLE)
    with pytest.raises(BlockedError, match="cuts off own-1"):
        blue.delete()
    assert (box.writes(), box.cordoned()) == ([], [])

    blue.delete(allow={CODE})
    assert box.pools() == []


@pytest.mark.parametrize(
    ("mapped", "options", "expected"),
    [
        ((NODE_ROLE, OTHER_ROLE), {"role": NODE_ROLE}, ["blocks"]),
        ((NODE_ROLE, OTHER_ROLE), {"role": OTHER_ROLE}, []),
        ((NODE_ROLE, OTHER_ROLE), {}, ["warns"]),
        ((OTHER_ROLE,), {}, []),
        ((NODE_ROLE,), {"labels": {"eks.amazonaws.com/compute-type": "fargate"}}, []),
        ((NODE_ROLE,), {"labels": {"eks.amazonaws.com/nodegroup": "going"}}, []),
        ((NODE_ROLE,), {"role": NODE_ROLE, "mode": "API"}, []),
        ((NODE_ROLE,), {"role": NODE_ROLE, "mode": BOTH}, []),
        (
            (NODE_ROLE,),
            {"nodegroup": {"nodeRole": NODE_ROLE.replace("role/", "role/team/")}},
            ["blocks"],
        ),
    ],
)
def test_only_a_node_that_signs_in_by_that_line_counts(box, mapped, options, expected):
    assert verdict(scene(box, *mapped, **options)) == expected


@pytest.mark.parametrize(("role", "expected"), [(NODE_ROLE, []), (OTHER_ROLE, ["blocks"])])
def test_a_node_group_that_stays_keeps_only_its_own_role(box, role, expected):
    blue = scene(box, NODE_ROLE, OTHER_ROLE)
    box.add_pool("green", size=1, nodegroup={"nodeRole": role})
    assert verdict(blue) == expected


def test_the_unlabelled_nodes_of_a_custom_image_are_no_outsiders(box):
    blue = scene(box, NODE_ROLE, OTHER_ROLE)
    inside(box).kubernetes.remove_node("own-1")
    inside(box).emulator.denied.add("ec2:DescribeInstances")
    custom = {"nodeRole": OTHER_ROLE, "launchTemplate": {"name": "custom"}}
    box.add_pool("green", size=1, nodegroup=custom)
    assert verdict(blue) == []


@pytest.mark.parametrize(
    ("entries", "expected"), [({}, ["blocks"]), ({OTHER_ROLE: "EC2_LINUX"}, ["warns"])]
)
def test_a_role_without_an_access_entry_depends_on_aws_auth(box, entries, expected):
    blue = scene(box, NODE_ROLE, mode=BOTH)
    inside(box).emulator.access_entries = entries
    assert verdict(blue) == expected


@pytest.mark.parametrize(
    ("action", "mode", "expected"),
    [
        ("ec2:DescribeInstances", "CONFIG_MAP", ["blocks"]),
        ("iam:GetInstanceProfile", "CONFIG_MAP", ["blocks"]),
        ("eks:DescribeAccessEntry", BOTH, ["warns"]),
    ],
)
def test_without_a_right_it_goes_by_what_is_known(box, spoil, action, mode, expected):
    blue = scene(box, NODE_ROLE, role=NODE_ROLE, mode=mode)
    spoil(box, action, "denied", math.inf)
    assert verdict(blue) == expected


def test_without_kubernetes_it_warns(box):
    assert verdict(scene(box, NODE_ROLE), drain=False) == ["warns"]


def test_it_is_no_concern_of_a_teardown(box):
    scene(box, NODE_ROLE).cluster.delete()
    assert not inside(box).emulator.cluster_exists


@pytest.mark.parametrize(("role", "blocking"), [("sandbox-nodes", [True]), ("others", [])])
def test_karpenter_needs_its_role_though_it_has_no_node_now(
    box, connect, cluster_driver, role, blocking
):
    blue = scene(box, NODE_ROLE)
    node_class = {"metadata": {"name": "default"}, "spec": {"role": role}}

    def read(path):
        if path.endswith("/ec2nodeclasses"):
            return {"items": [node_class]}
        return inside(box).kubernetes.request("GET", path)

    inside(box).kubernetes.remove_node("own-1")
    pool = connect(blue.id, box.endpoint)
    found = pool.side_effects(cluster_driver.get(), pool.get(), [], read)
    assert [each.blocking for each in found] == blocking


def test_the_drain_before_a_tools_delete_blocks_too(box):
    blue = scene(box, NODE_ROLE)
    with pytest.raises(BlockedError, match=CODE):
        blue.drain(stop_growth=True)
    assert blue.drain().done


def test_two_calls_do_not_each_count_on_the_others_pool_for_the_role(box):
    calls = scene(box, NODE_ROLE).delete, box.add_pool("green", size=1).delete
    errors = [str(each.exception()) for each in together(box, *calls)]
    assert box.pools()
    assert any(CODE in each for each in errors)
