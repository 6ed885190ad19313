import pytest

from nodepools import (
    ALL,
    AccessDeniedError,
    BlockedError,
    OperationFailedError,
    PoolSpec,
    RecreatedError,
    State,
)
from tests.inside import exchanges, inside

BLUE = "projects/sandbox-project/locations/us-central1/clusters/sandbox/nodePools/blue"


def test_gkes_own_delete_ignores_budgets_and_ours_does_not(box, sdk):
    box.add_pool("blue")
    box.add_workload("web", replicas=3, max_unavailable=1)
    green = box.add_pool("green")
    sdk.delete_node_pool(name=BLUE)
    box.advance(300)
    assert len(box.casualties()) == 3
    box.add_pool("red")
    green.delete()
    assert len(box.casualties()) == 3


def test_gkes_own_resize_gives_a_budget_one_hour(box, sdk):
    box.add_pool("blue")
    box.add_workload("db", max_unavailable=0)
    sdk.set_node_pool_size(request={"name": BLUE, "node_count": 0})
    box.advance(3500)
    assert box.ready_pods("db") == 1
    box.advance(200)
    assert len(box.casualties()) == 1


def test_a_failed_operation_reads_done_and_is_still_an_error(box):
    blue = box.add_pool("blue")
    box.fail_next_operation("The instance_template resource is already being used")
    with pytest.raises(OperationFailedError, match="already being used"):
        blue.delete()
    assert blue.describe().state is State.FAILED
    assert blue.delete().changed
    assert box.pools() == []


@pytest.mark.parametrize("quirks", [(), ("terse-errors",)])
def test_busy_is_a_400_that_is_waited_out(sandbox, quirks):
    box = sandbox(*quirks)
    blue = box.add_pool("blue")
    box.occupy(60)
    blue.delete()
    statuses = [each.response.status for each in exchanges(box) if each.write]
    assert (statuses[0], statuses[-1], box.pools()) == (400, 200, [])


def test_gkes_own_operations_use_up_the_quota_of_five(box):
    blue = box.add_pool("blue", size=0)
    for name in "vwxyz":
        box.add_pool(name, size=0)
        box.occupy(30, name)
    blue.delete()
    statuses = [each.response.status for each in exchanges(box) if each.write]
    assert (statuses[0], statuses[-1]) == (429, 200)


def test_operations_need_not_be_readable(box):
    inside(box).emulator.denied |= {"container.operations.get", "compute.zoneOperations.get"}
    blue = box.add_pool("blue", size=4)
    blue.scale_to_zero()
    blue.restore()
    assert len(box.machines("blue")) == 4
    blue.delete()
    assert box.pools() == []


def test_a_404_that_names_nothing_is_confirmed_by_a_list(sandbox):
    box = sandbox("terse-errors")
    blue = box.add_pool("blue")
    box.remove_cluster()
    inside(box).emulator.denied.add("container.clusters.list")
    with pytest.raises(AccessDeniedError):
        blue.exists()
    inside(box).emulator.denied.clear()
    assert not blue.exists()


def test_a_missing_project_is_not_a_missing_pool(box):
    with pytest.raises(AccessDeniedError, match="other-project"):
        box.open_pool("gke://other-project/us-central1/sandbox/blue").delete()


@pytest.mark.parametrize("quirks", [(), ("reused-group-names",)])
def test_a_pool_with_all_new_groups_is_suspect_and_left_alone(sandbox, quirks):
    box = sandbox(*quirks)
    stale = box.add_pool("blue")
    stale.describe()
    box.remove_pool("blue")
    box.add_pool("blue")
    with pytest.raises(RecreatedError, match="cannot say"):
        stale.delete()
    assert box.writes() == []


@pytest.mark.parametrize(
    "call",
    [
        lambda pool: pool.describe(),
        lambda pool: pool.delete(),
        lambda pool: pool.scale_to_zero(drain=False),
        lambda pool: pool.cluster.pools(),
        lambda pool: pool.cluster.ensure_pool(PoolSpec("green", size=3)),
    ],
)
def test_autopilot_blocks_calls_on_pools(box, call):
    blue = box.add_pool("blue", autopilot=True)
    with pytest.raises(BlockedError, match="Autopilot") as raised:
        call(blue)
    assert [(each.code, each.blocking) for each in raised.value.findings] == [
        ("cloud-forbids", True)
    ]
    assert box.writes() == []


def test_an_autopilot_cluster_is_described_and_deleted(box):
    cluster = box.add_pool("blue", autopilot=True).cluster
    assert cluster.describe().state is State.READY
    assert cluster.delete().changed
    assert not cluster.exists()


def test_a_clusters_delete_waits_for_an_operation_on_a_pool(box):
    cluster = box.add_pool("blue").cluster
    box.occupy(120, "blue")
    assert cluster.delete().changed
    statuses = [each.response.status for each in exchanges(box) if each.write]
    assert (statuses[0], statuses[-1], cluster.exists()) == (400, 200, False)


def test_a_clusters_delete_can_fail_after_it_was_accepted(box):
    cluster = box.add_pool("blue").cluster
    box.fail_next_operation("The network is still in use")
    with pytest.raises(OperationFailedError, match="still in use"):
        cluster.delete()
    assert cluster.describe().state is State.FAILED


def test_the_pool_that_a_failed_create_leaves_can_be_deleted(box):
    box.fail_next_operation("IP space is exhausted")
    with pytest.raises(OperationFailedError, match="sandbox/blue failed: IP space"):
        box.open_cluster().ensure_pool(PoolSpec("blue", size=3))
    assert box.open_pool("blue").describe().state is State.FAILED
    assert box.open_pool("blue").delete().changed
    assert box.pools() == []


def test_more_pools_than_the_quota_go_without_exceeding_it(box):
    for name in "tuvwxyz":
        box.add_pool(name, size=0, zones=["us-central1-a"])
    box.open_cluster().delete_pools(ALL)
    assert box.pools() == []
    assert 429 not in [each.response.status for each in exchanges(box)]
