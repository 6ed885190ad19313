"""Odd values are read. A reply of the wrong shape is an error that says what is wrong."""

import json

import pytest

from nodepools import Taint, UnreachableError
from nodepools.testing._http import Response
from nodepools_ack.emulator.refusals import refused
from tests.inside import exchanges, inside

POOL = "DescribeClusterNodePoolDetail"


@pytest.fixture
def alter(box, monkeypatch):
    """Has something on the way put a value at a dotted path, in each reply to an action."""

    def install(action, path, value):
        def altered(request):
            response = handle(request)
            if request.headers["x-acs-action"] != action:
                return response
            *parents, name = path.split(".")
            block = body = json.loads(response.body)
            for parent in parents:
                block = block[parent]
            block[name] = value
            return Response.json(body)

        handle = inside(box).emulator.handle
        monkeypatch.setattr(inside(box).emulator, "handle", altered)

    yield install
    exchanges(box).clear()  # Those replies are outside the model on purpose.


@pytest.mark.parametrize(
    ("action", "path", "value", "complaint"),
    [
        (POOL, "nodepool_info", {}, "nodepool_id is missing"),
        (POOL, "nodepool_info.nodepool_id", "", "nodepool_id is empty"),
        (POOL, "status", [], "status is not an object"),
        (POOL, "scaling_group.desired_size", "3", "desired_size is not a whole number"),
        (POOL, "scaling_group.tags", {"a": "b"}, "tags is not a list"),
        (POOL, "kubernetes_config.taints", ["a"], r"taints\[0\] is not an object"),
        ("DescribeClusterNodePools", "nodepools", [None], r"nodepools\[0\]"),
        ("DescribeClusterNodes", "page", None, "page is missing"),
        ("DescribeClusterDetail", "state", {}, "state is not text"),
        ("DescribeClusterDetail", "master_url", "[]", "no address"),
        ("DescribeClusterUserKubeconfig", "config", "clusters: 7", "kubeconfig .* cannot be read"),
    ],
)
def test_a_wrong_shape_is_named(box, alter, action, path, value, complaint):
    box.add_pool("blue")
    alter(action, path, value)
    with pytest.raises(UnreachableError, match=complaint):
        box.open_pool("blue").plan("delete")


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("scaling_group.instance_types", [""]),
        ("scaling_group.vswitch_ids", [""]),
        ("scaling_group.tags", [{"value": "no key"}]),
        ("kubernetes_config", None),
        ("nodepool_info.name", ""),
    ],
)
def test_blanks_are_read(box, alter, path, value):
    blue = box.add_pool("blue")
    alter(POOL, path, value)
    assert blue.describe().machines == 3


def test_odd_taints_are_read(box, alter):
    blue = box.add_pool("blue")
    alter(POOL, "kubernetes_config.taints", [{"key": ""}, {"key": "a", "effect": "noexecute"}])
    assert blue.describe().taints == (Taint("a", "", "NoExecute"),)


def test_a_node_without_an_instance_is_no_machine(box, alter):
    blue = box.add_pool("blue", size=0)
    alter("DescribeClusterNodes", "nodes", [{"state": "failed"}])
    assert blue.describe().machines == 0


@pytest.mark.parametrize("total", [None, 10**9])
def test_paging_does_not_rest_on_the_total(box, alter, total):
    blue = box.add_pool("blue", size=105)
    alter("DescribeClusterNodes", "page.total_count", total)
    assert blue.scale(105, wait=False).done


def test_a_list_of_nodes_that_stays_missing_is_an_error(box, monkeypatch):
    blue = box.add_pool("blue")
    handle, missing = (
        inside(box).emulator.handle,
        refused(404, "ErrorNodePoolNotFound", "").response,
    )
    monkeypatch.setattr(
        inside(box).emulator,
        "handle",
        lambda sent: missing if "/nodes" in sent.path else handle(sent),
    )
    with pytest.raises(UnreachableError, match="lists no nodes"):
        blue.delete()
