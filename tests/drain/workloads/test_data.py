"""Volumes and daemons that would go with a pool's machines."""

import pytest

from nodepools import BlockedError, DeadlineError, PoolSpec, UnreachableError
from nodepools.events import Changed
from tests.inside import inside, together

KEPT = {"karpenter.sh/do-not-disrupt": "true"}
CLAIM = {"namespace": "default", "name": "ledger"}
BOUND_BEFORE = {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}}


def volume(stage, node, phase, *, policy="Retain", metadata=(), key="kubernetes.io/hostname"):
    """Add a local volume, or with no node a hostPath that any node may have."""
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec |= {"persistentVolumeReclaimPolicy": policy}
    spec |= {"local" if node else "hostPath": {"path": "/mnt/ledger"}}
    if node:
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [node]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    if phase != "Available":
        spec["claimRef"] = CLAIM
    stage.create("PersistentVolume", "ledger", spec=spec, metadata=metadata)
    stage.patch("PersistentVolume", "ledger", status={"phase": phase})


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize("phase", ["Bound", "Released", "Failed"])
def test_a_volume_with_no_pod_is_data(stage, phase, pinned):
    blue, green = stage.pool("blue"), stage.pool("green")
    volume(stage, pinned and stage.box.machines("blue")[0], phase)
    for verb in ("delete", "scale_to_zero", "drain"):
        stage.assert_refused(blue, "local-data", verb)
    stage.assert_waivable(blue, "local-data", "default/ledger")
    assert green.plan("delete").blocked is not pinned
    assert blue.delete(allow={"local-data:default/ledger"}).done


@pytest.mark.parametrize(
    ("pinned", "options", "blocks"),
    [
        (True, {"policy": "Delete"}, False),
        (True, {"policy": "Retain"}, True),
        (True, {"policy": "Delete", "metadata": BOUND_BEFORE}, True),
        (False, {}, False),
        (False, {"metadata": BOUND_BEFORE}, True),
    ],
)
def test_an_available_volume_blocks_only_if_it_may_hold_data(stage, pinned, options, blocks):
    blue = stage.pool("blue")
    volume(stage, pinned and stage.box.machines("blue")[0], "Available", **options)
    assert blue.plan("delete").blocked is blocks


def test_a_folder_that_many_nodes_match_is_where_its_pod_is(stage):
    blue = stage.pool("blue", labels={"disks": "fast"})
    mount = stage.disk("db", zone="fast", zone_key="disks", local={"path": "/mnt/db"})
    stage.app("db", kind="StatefulSet", pod_spec=mount)
    green = stage.pool("green", labels={"disks": "fast"})
    stage.assert_refused(blue, "local-data")
    assert not green.plan("delete").blocked


@pytest.mark.parametrize("has_pod", [True, False])
def test_a_local_volume_that_is_made_after_the_plan_is_data_too(stage, has_pod):
    blue = stage.pool("blue", labels={"disks": "fast"})
    pending = ["db"]

    def deploy(event):
        if isinstance(event, Changed) and pending:
            mount = stage.disk(pending.pop(), zone="fast", zone_key="disks", local={"path": "/db"})
            stage.app("db", int(has_pod), kind="StatefulSet", pod_spec=mount)
            stage.box.advance(60)  # A cloud takes its time over the pool's record.

    with pytest.raises(BlockedError, match="local-data"):
        blue.scale_to_zero(on_event=deploy)
    assert (len(stage.box.machines("blue")), stage.box.ready_pods("db")) == (1, has_pod)


def test_a_waiver_by_workload_holds_once_its_pod_has_left(stage):
    blue = stage.pool("blue")
    (node,) = stage.box.machines("blue")
    mount = stage.disk("ledger", zone=node, zone_key="kubernetes.io/hostname")
    stage.app("db", kind="StatefulSet", pod_spec=mount)
    while not blue.scale_to_zero(allow={"local-data:default/db"}, wait=False).done:
        stage.box.advance(20)
    assert stage.box.machines("blue") == []


@pytest.mark.parametrize("chosen", [0, 1])
def test_a_shrink_spares_the_machine_with_the_volume(stage, chosen):
    blue = stage.pool("blue", 2)
    node = stage.box.machines("blue")[chosen]
    volume(stage, node, "Released")
    blue.scale(1)
    assert stage.box.machines("blue") == [node]


@pytest.mark.parametrize("node_remains", [True, False])
@pytest.mark.parametrize(
    ("stage", "option"), [("aks", "deallocate"), ("ack", "recycle")], indirect=["stage"]
)
def test_a_stopped_machine_keeps_its_data(stage, option, node_remains):
    blue, green = stage.pool("blue", **{option: True}), stage.pool("green")
    (node,) = stage.box.machines("blue")
    blue.scale_to_zero()
    assert not blue.plan("delete").blocked
    volume(stage, node, "Bound")
    if not node_remains:
        stage.remove("Node", node)
    stage.assert_refused(blue, "local-data")
    stage.assert_refused(blue, "local-data", "drain", stop_growth=True)
    assert not green.plan("delete").blocked
    assert not blue.plan("scale_to_zero").blocked
    assert blue.delete(allow={"local-data:default/ledger"}).done


@pytest.mark.parametrize("stage", ["aks"], indirect=True)
def test_also_beside_running_ones_or_if_the_cloud_does_not_list_it(stage):
    blue = stage.pool("blue", 2, deallocate=True)
    before = set(stage.box.machines("blue"))
    stage.box.resize_pool("blue", 1)
    stage.box.advance(100)
    (stopped,) = before - set(stage.box.machines("blue"))
    volume(stage, stopped, "Released")
    stage.assert_refused(blue, "local-data")
    blue.scale_to_zero()
    inside(stage.box).emulator.quirks = {"hides-deallocated"}
    stage.assert_refused(blue, "local-data")


@pytest.mark.parametrize("stage", ["aks"], indirect=True)
def test_a_pool_that_is_stopped_as_a_whole_is_not_deleted_unseen(stage):
    blue = stage.pool("blue", stopped=True)
    volume(stage, "aks-blue-1-vmss000000", "Bound")
    stage.assert_refused(blue, "local-data")
    stage.box.stop_api_server()
    with pytest.raises(UnreachableError):
        blue.delete()
    assert blue.delete(drain=False).done


def test_a_volume_whose_machine_is_long_gone_blocks_nothing(stage):
    volume(stage, "long-gone", "Released")
    assert stage.pool("blue").delete().done
    assert stage.pool("empty", 0).delete().done


@pytest.mark.parametrize("mark", [KEPT, {"pod.alpha.kubernetes.io/drain": "never"}])
def test_a_daemons_mark_keeps_its_machine(stage, mark):
    blue = stage.pool("blue", 2)
    stage.app("store", kind="DaemonSet", annotations=mark)
    for verb in ("delete", "scale_to_zero"):
        stage.assert_refused(blue, "do-not-disrupt", verb)
    stage.assert_refused(blue, "do-not-disrupt", "drain", stop_growth=True)
    assert blue.plan("scale", 1).blocked
    assert not blue.plan("drain").blocked
    assert blue.delete(allow={"do-not-disrupt:default/store"}).done


def test_but_not_the_mark_of_a_clouds_own_agent(stage):
    blue = stage.pool("blue")
    add_on = {"addonmanager.kubernetes.io/mode": "Reconcile"}
    stage.app("agent", kind="DaemonSet", namespace="kube-system", labels=add_on, annotations=KEPT)
    assert blue.delete().done


def test_a_mark_that_is_set_during_the_drain_is_kept(stage):
    blue = stage.pool("blue")
    stage.app("store", kind="DaemonSet")
    stage.app("web", 2)
    (daemon,) = stage.pods("store")
    stage.pool("green")
    mark = stage.at_first_eviction(
        lambda: stage.patch("Pod", daemon, metadata={"annotations": KEPT})
    )
    with pytest.raises(BlockedError, match="do-not-disrupt"):
        blue.delete(on_event=mark)
    assert stage.box.machines("blue")


def test_a_daemons_timed_mark_is_waited_out(stage):
    blue = stage.pool("blue")
    stage.app("store", kind="DaemonSet", annotations={"karpenter.sh/do-not-disrupt": "10m"})
    with pytest.raises(DeadlineError, match=r"\[protected\]"):
        blue.delete(timeout=400)
    assert stage.box.writes() == []
    assert blue.delete().done


def test_a_pod_that_is_skipped_does_not_take_its_data_along_unasked(stage):
    blue = stage.pool("blue")
    mount = {"name": "app", "image": "app", "volumeMounts": [{"name": "db", "mountPath": "/db"}]}
    spec = {"volumes": [{"name": "db", "emptyDir": {}}], "containers": [mount]}
    stage.app("db", labels={"cluster.x-k8s.io/drain": "skip"}, pod_spec=spec)
    stage.assert_refused(blue, "local-data")
    assert not blue.plan("drain").blocked


def store(stage, size=3, **options):
    blue = stage.pool("blue", size, labels={"role": "store"})
    stage.app("store", kind="DaemonSet", node_selector={"role": "store"}, **options)
    stage.pool("green")
    return blue


def test_a_daemons_budget_is_kept(stage):
    blue = store(stage, min_available=2)
    stage.assert_refused(blue, "budget-starved")
    stage.assert_waivable(blue, "budget-starved", "default/store")
    assert blue.plan("scale", 1).blocked
    blue.scale(2)
    assert stage.box.fewest_ready("store") == 2


def test_but_not_one_that_kubernetes_cannot_count(stage):
    assert store(stage, max_unavailable=1).delete().done


def test_machines_stay_until_the_daemons_of_their_successors_are_ready(stage):
    blue = store(stage, 2, min_available=2, pace={"start": 100})
    blue.replace(PoolSpec("next"), old="delete")
    assert stage.box.fewest_ready("store") == 2


def test_two_calls_do_not_both_spend_a_daemons_budget(stage):
    blue = store(stage, 1, min_available=1)
    other = stage.pool("other", labels={"role": "store"})
    stage.until_ready("store", 2)
    together(stage.box, blue.delete, other.delete)
    assert stage.box.fewest_ready("store") == 1
