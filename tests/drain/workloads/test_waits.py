"""A call finishes or refuses, and never waits for what cannot come."""

import pytest

from nodepools import BlockedError, DrainPolicy

# Budgets that can never open


def budget_on(stage, labels):
    blue = stage.pool("blue")
    stage.app("db", 3, kind="StatefulSet")
    stage.pool("green")
    stage.patch("Pod", "db-1", metadata={"labels": {"role": "leader"}})
    stage.budget("db", labels, maxUnavailable=1)
    stage.until(lambda: stage.get("PodDisruptionBudget", "db")["status"]["expectedPods"] == 3)
    return blue


def test_a_share_of_all_replicas_cannot_be_met_by_one_of_them(stage):
    blue = budget_on(stage, {"role": "leader"})
    stage.assert_refused(blue, "budget-never")
    stage.assert_waivable(blue, "budget-never", "default/db")


def test_a_waiver_gets_past_a_budget_on_one_replica(stage):
    budget_on(stage, {"role": "leader"}).delete(allow={"budget-never"}, timeout=600)
    stage.assert_retired(db=3)
    assert stage.box.fewest_ready("db") == 2


def test_the_same_budget_on_every_replica_opens(stage):
    budget_on(stage, {"app": "db"}).delete()
    stage.assert_retired(db=3)


def lone_pod_under_a_quota(real, pods):
    blue = real.pool("blue")
    real.app("web", min_available=1)
    real.pool("green")
    hard = {"pods": str(pods)}
    real.create("ResourceQuota", "pods", spec={"hard": hard})

    def count():
        used = {"pods": str(len(real.pods(leaving=True)))}
        real.patch("ResourceQuota", "pods", status={"hard": hard, "used": used})

    real.keep(count)
    return blue


@pytest.mark.parametrize("policy", [None, DrainPolicy(surge=True)], ids=["default", "asked for"])
def test_a_surge_that_a_quota_forbids_opens_no_budget(real, policy):
    real.assert_refused(lone_pod_under_a_quota(real, 1), "budget-never", policy=policy)
    assert real.get("Deployment", "web")["spec"]["replicas"] == 1


def test_a_surge_that_the_quota_allows_does(real):
    lone_pod_under_a_quota(real, 2).delete(policy=DrainPolicy(surge=True), timeout=60)
    real.assert_retired(web=1)
    assert real.box.fewest_ready("web") == 1


# Workloads that are unwell already


def last_member_on_blue(stage, management):
    """Of three members, the first is unready, and only the last has to move."""
    stage.pool("green")
    spec = {"podManagementPolicy": management}
    stage.app("db", 2, kind="StatefulSet", min_available=1, spec=spec)
    blue = stage.pool("blue")
    with stage.closed("green"):
        stage.patch("StatefulSet", "db", spec={"replicas": 3})
        stage.until_ready("db", 3)
    stage.report(stage.get("Pod", "db-0"), ready=False)
    stage.box.advance(5)
    return blue


def test_an_ordered_set_would_not_recreate_a_member_behind_an_unready_one(stage):
    blue = last_member_on_blue(stage, "OrderedReady")
    stage.assert_refused(blue, "not-recreated")
    stage.assert_waivable(blue, "not-recreated", "default/db")


def test_a_parallel_set_would(stage):
    last_member_on_blue(stage, "Parallel").delete()
    stage.assert_retired(db=2)


def third_pod_crashes(stage, seconds, **options):
    blue = stage.pool("blue")
    stage.fragile_app("web", 2, **options)
    stage.pool("green")
    stage.spoil("web", "crashes")
    stage.patch("Deployment", "web", spec={"replicas": 3})
    stage.box.advance(seconds)
    stage.spoil("web", None)
    return blue


def test_a_workload_with_a_pod_long_stuck_has_none_to_spare(stage):
    blue = third_pod_crashes(stage, 400)
    stage.assert_refused(blue, "workload-degraded")
    stage.assert_waivable(blue, "workload-degraded", "default/web")


@pytest.mark.parametrize(
    "leeway",
    [{"min_available": 1}, {"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 2}}}}],
    ids=["budget", "rollout"],
)
def test_it_moves_as_ready_as_it_was_if_its_owner_gives_leeway(stage, leeway):
    third_pod_crashes(stage, 400, **leeway).delete()
    stage.assert_retired(web=2)


def test_so_has_one_whose_pod_has_long_been_creating(stage):
    blue = stage.pool("blue")
    stage.fragile_app("web", 2)
    stage.pool("green")
    stage.spoil("web", "hangs")
    with stage.closed("blue"):
        stage.patch("Deployment", "web", spec={"replicas": 3})
        stage.box.advance(400)
    stage.assert_refused(blue, "workload-degraded")


def test_a_pod_that_has_only_just_failed_is_waited_for(stage):
    blue = third_pod_crashes(stage, 10)
    stage.box.after(40, lambda: stage.mend("web"))
    blue.delete()
    stage.assert_retired(web=3)


def one_of_three_nodes_dies(stage, kind, ready="Unknown"):
    blue = stage.pool("blue", 3)
    stage.app("db", 3, kind=kind)
    stage.pool("green", 3)
    stage.break_node(min(stage.homes("db")), ready)
    stage.box.advance(5)
    return blue


@pytest.mark.parametrize("ready", ["Unknown", "False"])
def test_a_deployments_pod_on_a_node_that_cannot_stop_it_is_left_behind(stage, ready):
    one_of_three_nodes_dies(stage, "Deployment", ready).delete(timeout=900)
    assert stage.box.pools() == ["green"]
    assert (stage.box.ready_pods("db"), stage.box.fewest_ready("db")) == (3, 2)


def leader_and_standby(stage, age, replicas=2, **options):
    def elect():
        pods = [pod for pod in stage.pods("safe").values() if pod["spec"].get("nodeName")]
        for pod in pods:
            if pod["status"]["phase"] == "Pending":
                stage.report(pod, ready=False)
        if pods and not stage.box.ready_pods("safe"):
            stage.report(pods[0], ready=True)

    blue = stage.pool("blue", 2)
    stage.app("safe", replicas, pace={"start": "never"}, wait=False, **options)
    stage.keep(elect)
    stage.box.advance(age)
    stage.pool("green", 2)
    return blue


def test_a_standby_that_is_never_ready_is_not_waited_for(stage):
    leader_and_standby(stage, age=20).delete(timeout=900)
    stage.assert_retired(safe=1)


def test_nor_is_a_surged_pod_that_can_only_stand_by(stage):
    rollout = {"strategy": {"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 1}}}
    leader_and_standby(stage, age=20, replicas=1, spec=rollout).delete(timeout=600)
    stage.assert_retired(safe=1)
    assert stage.get("Deployment", "safe")["spec"]["replicas"] == 1


def test_a_standby_long_unready_may_be_sick_and_needs_a_waiver(stage):
    blue = leader_and_standby(stage, age=400)
    stage.assert_refused(blue, "workload-degraded")
    blue.delete(allow={"workload-degraded:default/safe"}, timeout=900)
    stage.assert_retired(safe=1)


# Changes in mid-drain


def scaled_in_mid_drain(stage, replicas, **options):
    blue = stage.pool("blue", 2)
    stage.app("web", 5, pace={"start": 15}, **options)
    stage.pool("green", 2)
    spec = {"replicas": replicas}
    scale_in = stage.at_first_eviction(lambda: stage.patch("Deployment", "web", spec=spec))
    blue.delete(timeout=600, on_event=scale_in)


@pytest.mark.parametrize("replicas", [0, 2])
@pytest.mark.parametrize("budget", [{}, {"max_unavailable": 1}], ids=["no budget", "budget"])
def test_pods_that_a_workload_no_longer_wants_are_not_waited_for(stage, replicas, budget):
    scaled_in_mid_drain(stage, replicas, **budget)
    stage.assert_retired(web=replicas)


def test_a_scale_in_that_shuts_a_budget_for_good_stops_the_call(stage):
    with pytest.raises(BlockedError) as caught:
        scaled_in_mid_drain(stage, 4, min_available=4)
    assert "budget-never" in stage.blockers(caught.value)
    assert stage.box.fewest_ready("web") == 4


def test_a_workload_that_is_deleted_is_not_waited_for(stage):
    blue = stage.pool("blue")
    stage.app("web", 3)
    stage.pool("green")
    blue.delete(on_event=stage.at_first_eviction(lambda: stage.remove("Deployment", "web")))
    stage.assert_retired(web=0)


@pytest.mark.parametrize("stage", ["eks", "gke", "aks", "ack"], indirect=True)
def test_a_machine_that_vanishes_costs_only_its_own_pods(stage):
    blue = stage.pool("blue", 3)
    stage.app("web", 9, max_unavailable=1, pace={"start": 25})
    stage.pool("green", 3)
    blue.delete(on_event=stage.at_first_eviction(lambda: stage.box.resize_pool("blue", 2)))
    assert stage.box.pools() == ["green"]
    assert stage.box.ready_pods("web") == 9
    assert 1 <= len(stage.box.casualties()) <= 3


# Storage drivers


@pytest.mark.parametrize(("container", "waits"), [("csi-attacher", True), ("exporter", False)])
def test_only_a_storage_controller_stays_until_the_volumes_are_detached(stage, container, waits):
    blue = stage.pool("blue")
    (node,) = stage.box.machines("blue")
    stage.app("db", kind="StatefulSet", pod_spec=stage.disk("db"))
    containers = [{"name": name, "image": "app"} for name in ("plugin", container)]
    stage.app("driver", kind="StatefulSet", pod_spec={"containers": containers})
    source = {"attacher": "block.test", "nodeName": node, "source": {"persistentVolumeName": "db"}}
    stage.create("VolumeAttachment", "db", spec=source)
    stage.patch("VolumeAttachment", "db", status={"attached": True})
    stage.pool("green")

    def detach():
        if node not in stage.homes("db", leaving=True):
            stage.box.after(50, lambda: stage.remove("VolumeAttachment", "db"))

    stage.keep(detach)
    left_early = stage.record(
        lambda: stage.get("VolumeAttachment", "db") and node not in stage.homes("driver")
    )
    blue.delete()
    stage.assert_retired(db=1, driver=1)
    assert any(left_early) is not waits
