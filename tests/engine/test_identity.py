"""A handle never acts on a later pool or cluster of the same name, or through another cluster."""

from contextlib import nullcontext

import pytest

from nodepools import BlockedError, InvalidInputError, NotFoundError, RecreatedError
from tests.inside import emulated_pool, inside


def test_a_stale_handle_leaves_a_recreated_clusters_pools_alone(box, spec):
    stale = box.add_pool("blue")
    stale.describe()
    box.recreate_cluster()

    assert box.open_cluster().ensure_pool(spec("blue", size=3)).changed
    writes = box.writes()

    assert (stale.delete().changed, stale.cluster.delete().changed) == (False, False)
    assert (stale.exists(), stale.wait_until_gone().done) == (False, True)
    # ACK gives the new cluster another id, so there the old one is simply missing.
    error = NotFoundError if box.cloud == "ack" else RecreatedError
    for call in (stale.scale_to_zero, stale.drain, lambda: stale.cluster.ensure_pool(spec("b"))):
        with pytest.raises(error):
            call()
    assert (len(box.machines("blue")), box.writes(), box.cordoned()) == (3, writes, [])


def test_a_pool_recreated_during_the_drain_is_spared(box, blue):
    def recreate(_):
        if box.cordoned() and not newcomers:
            box.remove_pool("blue")
            box.advance(2)
            box.add_pool("blue")
            newcomers.extend(box.machines("blue"))

    newcomers = []
    # Where pools have no id, nothing proves that the old one is gone, so the call fails.
    in_doubt = pytest.raises((RecreatedError, BlockedError))
    with in_doubt if box.cloud in ("gke", "aks") else nullcontext():
        blue.delete(on_event=recreate)

    box.advance(600)
    assert (box.machines("blue"), box.cordoned()) == (newcomers, [])


def test_a_kubeconfig_for_another_cluster_is_refused(box, blue, sandbox):
    other = sandbox("eks" if box.cloud == "gke" else "gke")
    other.add_pool("blue")
    pool = box.open_pool("blue", kubeconfig=other.kubeconfig)

    for call in (pool.drain, pool.delete, pool.uncordon, pool.cluster.delete):
        with pytest.raises(InvalidInputError, match="another cluster"):
            call()
    assert (box.writes(), other.cordoned()) == ([], [])


def test_the_right_kubeconfig_is_used(box, blue):
    box.open_pool("blue", kubeconfig=box.kubeconfig).drain()
    assert ("create", "pods/eviction") in inside(box).kubernetes.requests_by("admin")


def test_nodes_with_a_copied_label_are_not_the_pools(gke):
    blue = gke.add_pool("blue")
    gke.add_pool("green")
    label = {"metadata": {"labels": {"cloud.google.com/gke-nodepool": "blue"}}}
    inside(gke).kubernetes.request("PATCH", f"/api/v1/nodes/{gke.machines('green')[0]}", label)

    blue.drain()

    assert gke.cordoned() == sorted(gke.machines("blue"))


def test_a_stale_pool_handle_is_stale_in_a_fresh_clusters_call_too(sandbox):
    box = sandbox("aks")
    box.add_pool("blue")
    stale = box.open_cluster().pools()
    box.recreate_cluster()
    box.add_pool("blue")
    assert not box.open_cluster().delete_pools(stale).changed
    assert box.pools() == ["blue"]


def test_a_pool_that_outlived_its_delete_is_not_gone_once_upgraded(gke):
    blue = gke.add_pool("blue", size=1)
    gke.fail_next_operation("boom")
    blue.delete(wait=False, drain=False)
    gke.advance(900)
    truth = emulated_pool(gke, "blue")
    truth.status, truth.problem = "RUNNING", None
    assert blue.describe().state == "ready"
    for group in truth.groups:
        group.id += 1000
    for call in (blue.delete, blue.exists):
        with pytest.raises(RecreatedError, match="recreated or only upgraded"):
            call()
