"""Pods that belong to an operator's resource are paced and verified like any others."""

import itertools
from functools import partial

import pytest

from nodepools import Autoscaling, BlockedError, DeadlineError, DrainPolicy


def test_an_operators_pods_take_turns(stage):
    blue = stage.pool("blue", 3)
    stage.operator("kv", 3, stage.owned_by("Quorum", "kv"), pace={"start": 20})
    stage.pool("green", 3)
    ready = stage.record(lambda: stage.box.ready_pods("kv"))
    blue.delete()
    stage.assert_retired(kv=3)
    assert min(ready) == 2


@pytest.mark.parametrize("count", [1, 3])
def test_an_operator_that_recreates_nothing_stops_the_call(stage, count):
    blue = stage.pool("blue")
    for index in range(count):
        stage.operators_pod(f"kv-{index}", "kv", stage.owned_by("Quorum", "kv"))
    stage.until_ready("kv", count)
    stage.pool("green")
    with pytest.raises(BlockedError) as caught:
        blue.delete(timeout=600)
    assert stage.unhealthy(caught.value)["quorum/default/kv"].blocking
    assert stage.box.ready_pods("kv") == count - 1
    assert len(stage.box.machines("blue")) == 1


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
@pytest.mark.parametrize("sizes", [(1, 1), (2,)], ids=["two sets", "one set"])
def test_the_sets_of_one_owner_take_turns(stage, kind, sizes):
    blue = stage.pool("blue", 2)
    for index, size in enumerate(sizes):
        labels = {"app": "shop", "set": str(index)}
        metadata = {"labels": labels, "annotations": {"sandbox.nodepools.dev/start-seconds": "20"}}
        spec = {"replicas": size, "selector": {"matchLabels": labels}}
        spec["template"] = {"metadata": metadata, "spec": stage.asking({"cpu": "100m"})}
        stage.create(kind, f"shop-{index}", metadata=stage.owned_by("Release", "shop"), spec=spec)
    stage.until_ready("shop", 2)
    # Once this has recovered, nothing but their common owner keeps the sets from going together.
    stage.app("api", 3)
    stage.pool("green", 2)
    ready = stage.record(lambda: stage.box.ready_pods("shop"))
    blue.delete()
    stage.assert_retired(shop=2)
    assert min(ready) == 1


def define_quorums(real, **subresources):
    version = {"name": "v1", "served": True, "storage": True, "subresources": subresources}
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version["schema"] = {"openAPIV3Schema": schema}
    kind = {"group": "operators.test", "scope": "Namespaced", "versions": [version]}
    kind["names"] = {"kind": "Quorum", "plural": "quorums"}
    real.create("CustomResourceDefinition", "quorums.operators.test", spec=kind)
    real.until(lambda: real.call("GET", "Quorum", unless=[404]))


def test_an_operator_that_scales_in_is_not_waited_for(real):
    paths = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    define_quorums(real, scale=paths)
    uid = real.create("Quorum", "kv", spec={"replicas": 2})["metadata"]["uid"]
    real.pool("green")
    owner = real.owned_by("Quorum", "kv", uid)
    real.operators_pod("kv-0", "kv", owner)
    real.until_ready("kv", 1)
    blue = real.pool("blue")
    with real.closed("green"):
        real.operators_pod("kv-1", "kv", owner)
        real.until_ready("kv", 2)
    scale_in = real.at_first_eviction(lambda: real.patch("Quorum", "kv", spec={"replicas": 1}))
    blue.delete(timeout=45, on_event=scale_in)
    real.assert_retired(kv=1)


def quorum_under_a_budget(real, **limit):
    """Its kind has no scale subresource, so Kubernetes cannot tell how many pods it should have."""
    define_quorums(real)
    uid = real.create("Quorum", "kv")["metadata"]["uid"]
    blue = real.pool("blue", 3)
    real.operator("kv", 3, real.owned_by("Quorum", "kv", uid), pace={"start": 1})
    real.budget("kv", {"app": "kv"}, **limit)
    nudges = itertools.count()

    def is_judged():
        # The controller is slow to hear of a new kind, and tries again only when nudged.
        real.patch("PodDisruptionBudget", "kv", metadata={"labels": {"n": str(next(nudges))}})
        status = real.get("PodDisruptionBudget", "kv")["status"]
        return status["disruptionsAllowed"] or "scale subresource" in str(status)

    real.until(is_judged)
    real.pool("green", 3)
    return blue


def test_a_budget_that_needs_a_scale_never_opens_without_one(real):
    real.assert_refused(quorum_under_a_budget(real, maxUnavailable=1), "budget-never")


def test_a_budget_that_counts_pods_does(real):
    blue = quorum_under_a_budget(real, minAvailable=2)
    ready = real.record(lambda: real.box.ready_pods("kv"))
    blue.delete(timeout=60)
    assert real.box.pools() == ["green"]
    assert min(ready) == 2
    real.until_ready("kv", 3)


def storage_engine(stage, node, name, *, puts_it_back=False):
    """Pin a pod to a node, under a budget that goes once the node is cordoned and db has left."""

    def create():
        stage.operators_pod(name, name, stage.owned_by("Engine", name), nodeName=node)

    def reconcile():
        if node in stage.box.cordoned() and node not in stage.homes("db", leaving=True):
            stage.remove("PodDisruptionBudget", name)

    def put_back():
        if not stage.get("Pod", name) and stage.get("Node", node):
            create()

    create()
    stage.budget(name, {"app": name}, minAvailable=1)
    stage.until_ready(name, 1)
    stage.keep(reconcile)
    if puts_it_back:
        stage.keep(put_back, every=0.04)  # Sooner than a drain can look again.


@pytest.mark.parametrize("priority", ["system-cluster-critical", None])
def test_storage_pods_go_after_the_pods_that_their_budgets_wait_for(stage, priority):
    blue = stage.pool("blue", 2)
    stage.app("db", kind="StatefulSet", pod_spec={"priorityClassName": priority})
    for index, node in enumerate(stage.box.machines("blue")):
        storage_engine(stage, node, f"engine-{index}")
    stage.pool("green", 2)
    blue.delete(timeout=600)
    stage.assert_retired(db=1)


def test_a_pod_that_is_put_back_on_its_node_is_evicted_once(stage):
    blue = stage.pool("blue")
    stage.app("db", 2, kind="StatefulSet", pace={"start": 20})
    storage_engine(stage, *stage.box.machines("blue"), "engine", puts_it_back=True)
    stage.pool("green")
    seen = stage.record(lambda: [pod["metadata"]["uid"] for pod in stage.pods("engine").values()])
    blue.delete(timeout=600)
    assert stage.box.pools() == ["green"]
    assert stage.box.ready_pods("db") == 2
    assert len(set(itertools.chain(*seen))) == 2


@pytest.mark.parametrize(("wait_for_jobs", "phases"), [(True, ["Succeeded"]), (False, [])])
def test_an_operators_pod_that_runs_to_an_end_counts_as_a_job(stage, wait_for_jobs, phases):
    blue = stage.pool("blue")
    owner = stage.owned_by("Build", "nightly")
    stage.operators_pod("nightly", "build", owner, pace={"run": 200}, restartPolicy="Never")
    stage.until_ready("build", 1)
    stage.pool("green")
    blue.drain(policy=DrainPolicy(wait_for_jobs=wait_for_jobs))
    assert [pod["status"]["phase"] for pod in stage.pods("build").values()] == phases


def test_a_backup_that_finishes_is_not_a_lost_replica(stage):
    blue, owner = stage.pool("blue", 2), stage.owned_by("Quorum", "kv")
    stage.operator("kv", 3, owner, pace={"start": 5})
    stage.pool("green", 2)
    with stage.closed("blue"):
        stage.operators_pod("backup", "backup", owner, pace={"run": 10}, restartPolicy="OnFailure")
        stage.until_ready("backup", 1)
    blue.delete(timeout=600)
    stage.assert_retired(kv=3)


def test_members_that_are_put_back_on_their_nodes_do_not_go_together(stage):
    blue = stage.pool("blue", 2)
    stage.pool("green", 2)
    homes = [*stage.box.machines("blue"), stage.box.machines("green")[0]]

    def reconcile():
        for index, node in enumerate(homes):
            if not stage.get("Pod", f"kv-{index}") and stage.get("Node", node):
                owner = stage.owned_by("Quorum", "kv")
                stage.operators_pod(f"kv-{index}", "kv", owner, nodeName=node)

    stage.keep(reconcile)
    stage.until_ready("kv", 3)
    assert [finding.code for finding in blue.plan("delete").findings] == ["ignores-cordon"]
    with pytest.raises(BlockedError) as caught:
        blue.delete()
    assert (stage.blockers(caught.value), stage.box.ready_pods("kv")) == ({"ignores-cordon"}, 3)
    assert blue.drain().done
    with pytest.raises(BlockedError, match="ignores-cordon"):
        blue.drain(stop_growth=True)  # An infrastructure tool would delete the pool next.
    assert blue.delete(allow={"ignores-cordon:default/kv"}, timeout=600).done


def test_a_set_waits_for_a_sibling_that_is_starting_elsewhere(stage):
    def add_set(name, start):
        labels = {"app": "shop", "set": name}
        metadata = {"labels": labels, "annotations": {"sandbox.nodepools.dev/start-seconds": start}}
        spec = {"replicas": 1, "selector": {"matchLabels": labels}}
        spec["template"] = {"metadata": metadata, "spec": stage.asking({"cpu": "100m"})}
        stage.create("ReplicaSet", name, metadata=stage.owned_by("Release", "shop"), spec=spec)

    blue = stage.pool("blue")
    add_set("stable", "20")
    stage.until_ready("shop", 1)
    stage.pool("green")
    with stage.closed("blue"):
        add_set("canary", "60")
        stage.box.advance(2)
    ready = stage.record(lambda: stage.box.ready_pods("shop"))
    blue.delete()
    assert min(ready) == 1


def test_a_member_that_is_restarting_as_the_drain_begins_counts_as_down(stage):
    blue = stage.pool("blue", 2)
    stage.operator("db", 3, stage.owned_by("Quorum", "db"), pace={"stop": 20})
    stage.pool("green", 2)
    stage.remove("Pod", "db-1")
    stage.box.advance(2)
    ready = stage.record(lambda: stage.box.ready_pods("db"))

    blue.drain()

    assert min(ready) == 2


def slow_operator(stage, names, *, lag, lacking=()):
    """It takes `lag` seconds to notice that a pod has gone. `lacking` have gone just now."""
    owner, due = stage.owned_by("Quorum", "db"), set()

    def create(name):
        stage.operators_pod(name, "db", owner)
        due.discard(name)

    def reconcile():
        for name in {*names} - due - stage.pods("db", leaving=True).keys():
            due.add(name)
            stage.box.after(lag, partial(create, name))

    for name in {*names} - {*lacking}:
        create(name)
    stage.keep(reconcile)
    stage.until_ready("db", len(names) - len(lacking))


def report_stop(stage, name):
    about = {"involvedObject": {"kind": "Pod", "name": name}, "source": {"host": "elsewhere"}}
    stage.create("Event", f"{name}.1", reason="Killing", lastTimestamp=stage.now(), **about)


@pytest.mark.parametrize("lacking", [["db-0"], ["db-2"], ["db-0", "db-3"]])
def test_a_member_that_has_gone_just_before_the_drain_counts_as_down(stage, lacking):
    blue = stage.pool("blue", 2)
    names = sorted({"db-0", "db-1", "db-2", *lacking})
    slow_operator(stage, names, lag=30, lacking=lacking)
    stage.pool("green", 2)
    stage.operators_pod("db-client", "client", {}, nodeName=stage.box.machines("green")[0])
    for name in lacking:
        report_stop(stage, name)
    ready = stage.record(lambda: stage.box.ready_pods("db"))

    result = blue.drain()

    assert any(f"120 s to replace {lacking[0]}" in each.message for each in result.findings)
    assert min(ready) == len(names) - len(lacking)
    assert stage.box.ready_pods("db") == len(names)


def test_a_member_that_goes_between_the_plan_and_the_cordon_counts_as_down(stage):
    blue = stage.pool("blue", 2, autoscaling=Autoscaling(1, 3))
    slow_operator(stage, ["db-0", "db-1", "db-2"], lag=90)
    stage.pool("green", 2)
    stage.box.occupy(30, "blue")
    stage.box.after(10, lambda: (stage.remove("Pod", "db-1"), report_stop(stage, "db-1")))
    ready = stage.record(lambda: stage.box.ready_pods("db"))

    blue.delete()

    assert min(ready) == 2


@pytest.mark.parametrize(
    ("name", "age"), [("db-1", 0), ("web-1", 0), ("db-client", 0), ("db-7", 130)]
)
def test_other_stops_do_not_hold_it_up(stage, name, age):
    """A failed liveness probe, other apps' pods, and a member that was scaled in."""
    blue = stage.pool("blue", 2)
    slow_operator(stage, ["db-0", "db-1", "db-2"], lag=1)
    stage.pool("green", 2)
    report_stop(stage, name)
    stage.box.advance(age)

    assert "workload-degraded" not in {finding.code for finding in blue.plan("drain").findings}


def test_a_member_stays_missed_once_its_kubelet_has_removed_it(real):
    """A watch shows the kubelet's deletion, whose timestamp is later than the cordon."""
    define_quorums(real)
    uid = real.create("Quorum", "db")["metadata"]["uid"]
    blue, owner = real.pool("blue"), real.owned_by("Quorum", "db", uid)
    for name in ("db-1", "db-2"):
        real.operators_pod(name, "db", owner)
    real.until_ready("db", 2)
    real.pool("green")
    real.operators_pod(
        "db-0", "db", owner, nodeName=real.box.machines("green")[0], pace={"stop": 3}
    )
    real.until_ready("db", 3)
    real.remove("Pod", "db-0")

    with pytest.raises(DeadlineError, match="a Ready replacement in Quorum"):
        blue.drain(timeout=7)

    assert real.pods("db", leaving=True).keys() == {"db-1", "db-2"}


def test_a_member_created_in_the_second_of_a_stop_is_no_successor_if_it_was_ready(stage):
    blue, owner = stage.pool("blue"), stage.owned_by("Quorum", "db")
    stage.pool("green")
    (old,), (new,) = stage.box.machines("blue"), stage.box.machines("green")
    for name, node in {"db-0": new, "db-1": old, "db-2": old}.items():
        stage.operators_pod(name, "db", owner, nodeName=node, pace={"start": 0, "stop": 3})
    stage.box.advance(0.1)
    stage.remove("Pod", "db-0")

    with pytest.raises(DeadlineError):
        blue.drain(timeout=30)

    assert stage.pods("db", leaving=True).keys() == {"db-1", "db-2"}


def test_a_member_that_never_finishes_stopping_is_not_awaited_for_good(stage):
    blue = stage.pool("blue", 2)
    owner = stage.owned_by("Quorum", "db")
    stage.operator("db", 3, owner)
    stage.pool("green", 2)
    with stage.closed("blue"):
        stage.operators_pod(
            "db-old", "db", owner, pace={"stop": 3600}, terminationGracePeriodSeconds=3600
        )
        stage.until_ready("db", 4)
    stage.remove("Pod", "db-old")
    stage.box.advance(2)

    blue.delete(timeout=600)

    stage.assert_retired(db=3)


def test_a_step_tells_a_pod_that_has_just_gone_from_one_that_an_earlier_step_missed(stage):
    blue, owner = stage.pool("blue", 3), stage.owned_by("Quorum", "kv")
    names = {f"kv-{index}" for index in range(3)}
    for name in sorted(names):
        stage.operators_pod(name, "kv", owner)
    stage.until_ready("kv", 3)
    stage.pool("green", 3)
    for _ in range(4):
        blue.drain(wait=False)
        stage.box.advance(15)
    (first,) = names - stage.pods("kv", leaving=True).keys()
    stage.operators_pod(first, "kv", owner)
    stage.box.advance(600)
    stage.remove("Pod", second := min(names - {first}))
    stage.until(lambda: second not in stage.pods("kv", leaving=True))
    assert not blue.drain(wait=False).done
    assert stage.box.ready_pods("kv") == 2
