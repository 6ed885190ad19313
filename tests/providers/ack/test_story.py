"""Destroying a cluster with three pools removes one pool in each run, and fails on the rest."""

from contextlib import suppress

import pytest
from alibabacloud_cs20151215 import models
from alibabacloud_tea_openapi.exceptions import ClientException

import nodepools
from tests.inside import emulated_pool

POOLS = ["blue", "green", "red"]


@pytest.fixture(autouse=True)
def three_pools(box):
    for name in POOLS:
        box.add_pool(name, size=2)
    box.add_workload("web", replicas=4)


def destroy(box, sdk, ids):
    """Empty all pools at once, ignoring errors, then delete each. Return how many failed."""
    for name in box.pools():
        machines = [machine.id for machine in emulated_pool(box, name).machines]
        removal = models.RemoveNodePoolNodesRequest(instance_ids=machines, release_node=True)
        with suppress(ClientException):
            sdk.remove_node_pool_nodes(*ids(name), removal)
    failures = 0
    for name in box.pools():
        box.advance(600)
        try:
            sdk.delete_cluster_nodepool(*ids(name), models.DeleteClusterNodepoolRequest())
        except ClientException:
            failures += 1
    box.advance(600)
    return failures


def test_with_the_sdk_each_run_removes_one_pool(box, sdk, ids):
    runs = [(destroy(box, sdk, ids), box.pools()) for _ in POOLS]
    assert runs == [(2, ["green", "red"]), (1, ["red"]), (0, [])]
    assert box.casualties()


def test_with_the_sdk_force_does_not_help(box, sdk, ids):
    forced = models.DeleteClusterNodepoolRequest(force=True)
    sdk.delete_cluster_nodepool(*ids("blue"), forced)
    with pytest.raises(ClientException, match="cannot operate cluster"):
        sdk.delete_cluster_nodepool(*ids("green"), forced)


@pytest.mark.parametrize("names", [POOLS, nodepools.ALL])
def test_one_call_deletes_all_three_pools(box, names):
    result = box.open_cluster().delete_pools(names, allow={"no-capacity"})
    assert (box.pools(), box.casualties()) == ([], [])
    assert {name: each.done for name, each in result.results.items()} == dict.fromkeys(POOLS, True)


def test_one_call_deletes_the_cluster_with_nothing_drained_by_hand(box):
    box.add_workload("db", max_unavailable=0)
    box.add_load_balancer("shop")
    cluster = box.open_cluster()
    assert cluster.delete().changed
    assert (cluster.exists(), box.pools(), box.load_balancers()) == (False, [], set())
