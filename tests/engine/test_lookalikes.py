"""An id that was meant for something which exists never reads as gone."""

import pytest

from nodepools import BlockedError, InvalidInputError, NotFoundError
from tests.inside import inside

VERBS = ("delete", "exists", "wait_until_gone", "describe", "drain", "restore")


def add_node(box, labels):
    node = {"metadata": {"name": "worker-1", "labels": labels}, "spec": {}}
    inside(box).kubernetes.request("POST", "/api/v1/nodes", node)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("label", ["karpenter.sh/nodepool", "alpha.eksctl.io/nodegroup-name"])
def test_another_kind_of_pool(sandbox, verb, label):
    box = sandbox("eks")
    box.add_pool("blue", size=1)
    add_node(box, {label: "workers"})
    with pytest.raises(BlockedError, match=f"other-kind.*{label}=workers"):
        getattr(box.open_pool("workers"), verb)()


def test_the_last_node_of_a_managed_group_is_no_other_kind(sandbox):
    box = sandbox("eks")
    add_node(box, {"alpha.eksctl.io/nodegroup-name": "old", "eks.amazonaws.com/nodegroup": "old"})
    assert box.open_pool("old").delete().done


def test_a_pool_that_the_handle_saw_is_gone_beside_its_namesake(sandbox):
    box = sandbox("eks")
    pool = box.add_pool("default", size=1)
    add_node(box, {"karpenter.sh/nodepool": "default"})
    assert (pool.delete().changed, pool.delete().changed, pool.exists()) == (True, False, False)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("cloud", "right", "wrong"),
    [
        ("eks", "/blue", "/Blue"),
        ("eks", "/sandbox/", "/Sandbox/"),
        ("ack", "/blue", "/BLUE"),
        ("gke", "/us-central1/", "/us-central1-a/"),
    ],
)
def test_letter_case_or_a_zone_for_its_region(sandbox, cloud, right, wrong, verb):
    box = sandbox(cloud)
    box.add_pool("blue", size=1)
    pool = box.open_pool(f"{box.cluster_id}/blue".replace(right, wrong))
    with pytest.raises(InvalidInputError, match=r"Did you mean \S*(blue|sandbox)\?"):
        getattr(pool, verb)()


@pytest.mark.parametrize("verb", ["delete", "exists", "wait_until_gone"])
def test_a_cluster_in_a_zone_of_its_region(gke, verb):
    with pytest.raises(InvalidInputError, match=f"Did you mean {gke.cluster_id}"):
        getattr(gke.open_pool("gke://sandbox-project/us-central1-a/sandbox/x").cluster, verb)()


def test_a_cluster_of_that_name_in_another_region_is_another_cluster(gke):
    assert not gke.open_pool("gke://sandbox-project/us-central12/sandbox/x").cluster.exists()


def test_an_absent_pool_is_a_success_that_lists_the_others(box):
    box.add_pool("blue", size=1)
    box.add_pool("green", size=1)
    (finding,) = box.open_pool("bleu").delete().findings
    assert finding.code == "pool-absent"
    assert finding.message.endswith("The cluster has blue, green.")
    with pytest.raises(NotFoundError, match="The cluster has blue, green"):
        box.open_pool("bleu").drain()


def test_an_absent_pool_needs_no_api_server(box):
    box.stop_api_server()
    (finding,) = box.open_pool("blue").delete().findings
    assert "could not be searched" in finding.message


def test_the_plan_of_a_wait_sees_another_kind_too(sandbox, codes):
    box = sandbox("eks")
    add_node(box, {"karpenter.sh/nodepool": "workers"})
    assert codes(box.open_pool("workers").plan("wait_until_gone")) == ["other-kind"]
