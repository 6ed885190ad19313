import pytest

from nodepools import BlockedError, InvalidInputError
from nodepools.events import Changed
from tests.inside import inside, together

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
WITH_DISK = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}]}


@pytest.fixture
def cluster(box):
    for name in ("one", "two", "three"):
        box.add_pool(name, size=1)
    box.add_workload("db", kind="StatefulSet", min_available=1, spec=WITH_DISK)
    box.add_workload("bare", kind="Pod")
    box.add_load_balancer("db")
    return box.open_cluster()


def test_one_call_removes_everything_and_reports_the_volumes(box, cluster, codes):
    result = cluster.delete()

    assert (box.pools(), box.load_balancers(), cluster.exists()) == ([], set(), False)
    assert "volumes-remain" in codes(result)
    assert codes(again := box.open_cluster().delete()) == ["cluster-absent"]
    assert not again.changed


def test_volumes_go_before_the_cloud_is_touched_and_only_when_asked(box, cluster, codes):
    def count_volumes(event):
        if isinstance(event, Changed) and event.subject.startswith(box.cluster_id) and not seen:
            seen.append(inside(box).kubernetes.request("GET", "/api/v1/persistentvolumes")["items"])

    seen = []
    assert not any("claim" in step for step in cluster.plan("delete").steps)

    result = cluster.delete(delete_volumes=True, on_event=count_volumes)

    assert (seen, "volumes-remain" in codes(result)) == ([[]], False)


@pytest.mark.parametrize("box", ["eks", "aks", "ack"], indirect=True)
def test_protection_blocks_before_the_first_change(box, cluster, codes):
    box.protect_cluster()
    with pytest.raises(BlockedError) as refusal:
        cluster.delete()
    assert "deletion-protection" in codes(refusal.value)
    assert (box.writes(), box.load_balancers()) == ([], {"default/db"})


def test_a_silent_api_server_blocks_until_waived(box, cluster, codes):
    box.stop_api_server()
    with pytest.raises(BlockedError) as refusal:
        cluster.delete()
    assert (codes(refusal.value)[0], box.writes()) == ("orphaned-load-balancers", [])

    cluster.delete(allow={"orphaned-load-balancers"})
    assert not cluster.exists()


def test_a_half_created_cluster_is_deleted(box):
    box.break_cluster()
    assert box.open_cluster().delete().changed
    assert not box.open_cluster().exists()


def test_a_pools_delete_may_race_the_clusters(box, blue):
    calls = together(box, blue.delete, box.open_cluster().delete)
    assert ([call.result().done for call in calls], box.pools()) == ([True, True], [])


def test_calls_that_never_wait_finish_the_job(box, cluster):
    for _ in range(100):
        if box.open_cluster().delete(wait=False).done:
            break
        box.advance(60)
    assert (cluster.exists(), box.load_balancers()) == (False, set())


def test_volumes_cannot_be_deleted_without_kubernetes(gke):
    with pytest.raises(InvalidInputError, match="delete_volumes"):
        gke.open_cluster().delete(delete_volumes=True, drain=False)


def test_the_plan_lists_the_pools(box, cluster):
    steps = cluster.plan("delete").steps
    assert all(any(s.startswith(f"{pool.id}: ") for s in steps) for pool in cluster.pools())
