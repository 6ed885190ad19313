"""Replies that are odd but real, and replies of the wrong shape."""

import pytest

from nodepools import (
    BlockedError,
    InvalidInputError,
    OperationFailedError,
    PoolSpec,
    State,
    UnreachableError,
)
from nodepools_aks.states import cluster_state
from tests.inside import emulated_pool
from tests.providers.aks.names import NODE_GROUP_ID

MACHINES_MODE = {"type": "VirtualMachines", "mode": "Machines"}


@pytest.mark.parametrize("operation", ["Succeeded", "Stopping", "Failed"])
def test_a_stopped_pool_is_not_ready_though_it_has_its_count(box, operation):
    blue = box.add_pool("blue", stopped=True)
    emulated_pool(box, "blue").state = operation
    assert (blue.describe().state, blue.describe().size) == (State.STOPPED, 0)
    with pytest.raises(OperationFailedError, match="is stopped"):
        blue.wait_until_ready()
    with pytest.raises(BlockedError, match="is stopped"):
        blue.cluster.ensure_pool(PoolSpec("blue"))
    assert box.writes() == []


@pytest.mark.parametrize(("size", "old"), [(None, "delete"), (2, "keep"), (2, "park")])
def test_a_stopped_pool_is_replaced_only_by_a_given_size_and_for_good(box, size, old):
    blue = box.add_pool("blue", stopped=True)
    with pytest.raises(BlockedError, match="is stopped"):
        blue.replace(PoolSpec("green", size=size), old=old)
    assert box.writes() == []
    blue.replace(PoolSpec("green", size=2), old="delete")
    assert (box.pools(), len(box.machines("green"))) == (["green"], 2)


def test_the_machines_that_a_failed_stop_left_running_are_drained(box):
    blue = box.add_pool("blue", size=1)
    box.add_workload("web")
    box.add_pool("green")
    emulated_pool(box, "blue").power, emulated_pool(box, "blue").state = "Stopped", "Failed"
    assert blue.plan("delete").moves


@pytest.mark.parametrize("quirk", ["blank-taints"])
def test_a_blank_taint_is_none_and_is_not_sent_back(box, quirk):
    blue = box.add_pool("blue", size=1)
    assert blue.describe().raw["properties"]["nodeTaints"] == [""]
    assert (blue.describe().taints, blue.diff(PoolSpec("blue", taints=[]))) == ((), ())
    assert blue.replace(PoolSpec("green")).done


def test_windows_in_lower_case_has_short_names_too(box):
    old = box.add_pool("old", size=1, properties={"osType": "windows"})
    with pytest.raises(InvalidInputError, match="at most 6"):
        old.plan("replace", PoolSpec("toolong"))


def test_the_state_of_local_dns_is_not_sent_back(box):
    blue = box.add_pool("blue", size=1, properties={"localDNSProfile": {"mode": "Required"}})
    assert blue.describe().raw["properties"]["localDNSProfile"]["state"] == "Enabled"
    blue.replace(PoolSpec("green"))
    profiles = [emulated_pool(box, name).settings["localDNSProfile"] for name in ("blue", "green")]
    assert profiles == [{"mode": "Required"}] * 2


@pytest.mark.parametrize("quirk", [None, "no-machine-ids"])
def test_a_pool_in_the_mode_machines_is_counted_and_drained(box, quirk):
    blue = box.add_pool("blue", size=2, properties=MACHINES_MODE)
    box.add_workload("web", replicas=2)
    box.add_pool("green")
    assert (blue.describe().size, len(blue.plan("delete").moves)) == (2, 2)


def test_machines_that_cannot_be_matched_to_nodes_block_a_delete(box, rewrite):
    blue = box.add_pool("blue", size=1, properties=MACHINES_MODE)
    rewrite("/machines", lambda page: page["value"][0].pop("properties"))
    with pytest.raises(BlockedError, match="no-nodes"):
        blue.delete()


def test_nulls_and_odd_values_fail_no_read(box, rewrite):
    odd = {"nodeTaints": ["a=b:Never"], "vmSize": "", "enableAutoScaling": True, "minCount": 2}
    odd |= dict.fromkeys(("powerState", "status", "tags", "nodeLabels", "availabilityZones"))
    blue = box.add_pool("blue")
    rewrite("/blue", lambda pool: pool["properties"].update(odd))
    rewrite("/sandbox", lambda it: it["properties"].update(nodeProvisioningProfile=None))
    assert (blue.describe().state, blue.describe().taints) == (State.READY, ())


@pytest.mark.parametrize(
    ("route", "edit", "cause"),
    [
        ("/sandbox", lambda it: it["properties"].update(powerState="on"), "powerState"),
        ("/agentPools", lambda it: it.update(value=[{"name": "blue"}]), "properties is missing"),
        ("/agentPools", lambda it: it.update(value=["blue"]), "not an object"),
        ("/blue", lambda it: it.update(properties={}), "properties is empty"),
        ("/blue", lambda it: it["properties"].update(count=[3]), "count"),
        ("/machines", lambda it: it["value"][0].pop("name"), "name is missing"),
        ("ScaleSets", lambda it: it["value"][0].pop("id"), "id is missing"),
        ("/locks", lambda it: it.update(value=[{"id": "a", "name": "b"}]), "properties is missing"),
        ("/permissions", lambda it: it["value"][0].update(actions="*"), "actions"),
    ],
)
def test_a_reply_of_the_wrong_shape_names_its_fault(box, rewrite, route, edit, cause):
    blue = box.add_pool("blue")
    rewrite(route, edit)
    with pytest.raises(UnreachableError, match=cause):
        blue.delete(timeout=900)
    assert box.writes() == []


def test_disks_in_the_node_group_go_with_the_cluster(box):
    doomed = cluster_state(dict(box.open_cluster().describe().raw)).deletes_along
    handles = {
        f"{NODE_GROUP_ID}/providers/Microsoft.Compute/disks/pvc-1": True,
        f"{NODE_GROUP_ID}2/providers/Microsoft.Compute/disks/pvc-2": False,
    }
    assert {h: any(each.lower() in h.lower() for each in doomed) for h in handles} == handles
