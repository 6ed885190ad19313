"""A pool is replaced with nothing changed: its id's case differs, and its subnet was filled in."""

import pytest

from nodepools import PoolSpec
from nodepools_aks.emulator.model import GROUP, SUBNET_ID
from tests.providers.aks.names import CLUSTER, CLUSTER_ID

BLUE_ID = f"{CLUSTER_ID}/agentPools/blue".replace("resourcegroups", "resourceGroups")
WANTED = {"count": 2, "vmSize": "Standard_D2s_v5", "mode": "User"}


@pytest.fixture
def created(box, sdk):
    body = {"properties": WANTED}
    pools = sdk.agent_pools
    pools.begin_create_or_update(GROUP, CLUSTER, "blue", body, polling=False, enforce_https=False)
    box.advance(300)
    return pools.get(GROUP, CLUSTER, "blue", enforce_https=False)


def test_with_the_sdk_an_untouched_pool_differs_from_what_was_asked_for(created):
    assert created.id != BLUE_ID
    assert created.id.lower() == BLUE_ID.lower()
    assert (WANTED.get("vnetSubnetID"), created.properties.vnet_subnet_id) == (None, SUBNET_ID)


@pytest.mark.usefixtures("created")
@pytest.mark.parametrize("subnets", [None, [SUBNET_ID], [SUBNET_ID.lower()], [f"{SUBNET_ID}/"]])
def test_there_is_no_difference_and_nothing_is_written(box, subnets):
    spec = PoolSpec("blue", size=2, machine_type="standard_d2s_v5", subnets=subnets)
    blue, writes = box.open_pool(BLUE_ID), box.writes()
    assert not blue.diff(spec)
    assert not blue.cluster.ensure_pool(spec).changed
    assert box.writes() == writes


@pytest.mark.usefixtures("created")
def test_another_subnet_is_a_difference(box):
    (difference,) = box.open_pool("blue").diff(PoolSpec("blue", subnets=[f"{SUBNET_ID}2"]))
    assert (difference.field, difference.in_place) == ("subnets", False)
