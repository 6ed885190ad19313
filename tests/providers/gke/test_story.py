"""A pool's delete races its cluster's, and a recreated cluster does not get its pool back."""

import pytest
from google.api_core import exceptions

from nodepools import Autoscaling, PoolSpec, RecreatedError
from tests.inside import inside, set_tick

CLUSTER = "projects/sandbox-project/locations/us-central1/clusters/sandbox"
BLUE = f"{CLUSTER}/nodePools/blue"


@pytest.fixture
def blue(box):
    blue = box.add_pool("blue", autoscaling=Autoscaling(1, 5))
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green")
    inside(box).kubernetes.pod_start_seconds = 20
    set_tick(box, 2)
    return blue


@pytest.mark.usefixtures("blue")
def test_with_the_sdk_deleting_a_pool_beside_its_cluster_fails(box, sdk):
    sdk.delete_cluster(name=CLUSTER)
    with pytest.raises(exceptions.BadRequest, match="incompatible operation"):
        sdk.delete_node_pool(name=BLUE)
    box.advance(600)
    with pytest.raises(exceptions.NotFound):
        sdk.delete_node_pool(name=BLUE)


@pytest.mark.parametrize("head_start", [0, 60, 600])
def test_deleting_a_pool_beside_its_cluster_succeeds(box, sdk, blue, head_start):
    sdk.delete_cluster(name=CLUSTER)
    box.advance(head_start)
    assert blue.delete().done
    assert box.pools() == []


@pytest.mark.parametrize("seconds", [0.2, 10, 60, 150], ids=["plan", "record", "drain", "delete"])
def test_the_cluster_may_vanish_at_any_stage(box, blue, seconds):
    box.after(seconds, box.remove_cluster)
    result = blue.delete()
    assert result.done
    assert "cluster-absent" in [finding.code for finding in result.findings]


def test_the_clusters_delete_may_begin_in_the_middle_of_a_drain(box, sdk, blue):
    def delete_cluster(_):
        if box.cordoned() and len(box.writes()) == 2:
            sdk.delete_cluster(name=CLUSTER)

    inside(box).kubernetes.pod_start_seconds = 60  # The API server stops before the drain can end.
    assert blue.delete(on_event=delete_cluster).done
    assert (box.pools(), box.writes()[-1]) == ([], f"DELETE /v1/{CLUSTER}")


def test_one_call_deletes_pools_and_cluster_in_order(box, blue):
    box.add_load_balancer("shop")
    assert blue.cluster.delete().changed
    assert (box.pools(), box.load_balancers()) == ([], set())
    assert box.writes() == [f"DELETE /v1/{CLUSTER}"]
    assert not blue.delete().changed


@pytest.mark.usefixtures("blue")
def test_with_the_sdk_a_recreated_cluster_lacks_its_pool(box, sdk):
    box.recreate_cluster()
    # A tool that goes by its own state finds the cluster, believes in the pool, and only sizes it.
    assert sdk.get_cluster(name=CLUSTER).status.name == "RUNNING"
    with pytest.raises(exceptions.NotFound):
        sdk.set_node_pool_size(request={"name": BLUE, "node_count": 1})


def test_a_fresh_handle_brings_the_pool_back_and_a_stale_one_leaves_it_alone(box, blue):
    spec = PoolSpec("blue", size=3)
    blue.describe()
    box.recreate_cluster()
    assert box.open_cluster().ensure_pool(spec).changed
    assert not blue.delete().changed
    with pytest.raises(RecreatedError):
        blue.cluster.ensure_pool(spec)
    assert (len(box.machines("blue")), len(box.writes())) == (3, 1)
