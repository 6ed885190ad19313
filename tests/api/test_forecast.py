"""A plan says where the pods will go and how long that takes, and the drain bears it out."""

import json
import pickle
from collections import Counter
from dataclasses import fields
from unittest import mock

import pytest

import nodepools
from nodepools import (
    Autoscaling,
    DrainPolicy,
    Estimate,
    Finding,
    Plan,
    PodMove,
    PoolSpec,
    Taint,
    Usage,
)
from nodepools._drain.run import loop
from nodepools.testing import Sandbox
from tests.inside import inside, on_control_plane, set_tick

HOSTNAME = "kubernetes.io/hostname"
APART = {
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
            ]
        }
    }
}


def paced(start, stop=0.1):
    times = {"start": start, "stop": stop}
    return {f"sandbox.nodepools.dev/{key}-seconds": str(value) for key, value in times.items()}


def named(rows):
    return {row.name: row for row in rows}


def homes(box, app):
    pool_of = {node: pool for pool in box.pools() for node in box.machines(pool)}
    pods = inside(box).kubernetes.objects("Pod")
    return Counter(pool_of[p.node] for p in pods if p.is_active and p.labels.get("app") == app)


@pytest.fixture
def old(gke):
    return gke.add_pool("blue", size=3)


def test_every_cloud_names_the_pools_and_their_fullness(box, blue):
    plan = blue.plan("delete")
    (web,), (green,) = plan.workloads, plan.pools
    assert (plan.verb, plan.subject) == ("delete", blue.id)
    assert (web.kind, web.namespace, web.name, web.pods) == ("Deployment", "default", "web", 3)
    assert (web.rounds, web.paced_by, web.to, web.unplaced) == (3, "budget", {"green": 3}, 0)
    assert (green.name, green.nodes_before, green.nodes_after) == ("green", 3, 3)
    assert (green.cpu_before, green.cpu_after) == (Usage(0, 12), Usage(0.3, 12))
    assert json.loads(json.dumps(plan.to_dict()))["workloads"][0]["to"] == {"green": 3}
    assert len({plan, pickle.loads(pickle.dumps(plan))}) == 1


@pytest.mark.parametrize(
    ("workload", "policy", "pace"),
    [
        ({"max_unavailable": 3}, {}, (3, "budget")),
        ({"min_available": "50%"}, {}, (2, "budget")),
        ({}, {}, (4, "rollout")),
        ({"kind": "StatefulSet", "spec": {"podManagementPolicy": "Parallel"}}, {}, (8, "default")),
        ({"max_unavailable": 3}, {"max_unavailable": 1}, (8, "policy")),
        ({"max_unavailable": 2}, {"max_unavailable": 4}, (4, "budget")),
        ({}, {"max_unavailable": "100%"}, (1, "")),
        ({"max_unavailable": 8}, {"max_nodes": 1}, (3, "policy")),
        ({"replicas": 1}, {}, (1, "surge")),
    ],
)
def test_rounds_are_those_that_the_drain_takes(gke, old, workload, policy, pace):
    set_tick(gke, 1)
    gke.add_workload("web", **{"replicas": 8} | workload, annotations=paced(60, stop=30))
    gke.add_pool("green")
    plan = old.plan("drain", policy=DrainPolicy(**policy))
    (web,) = plan.workloads
    assert (web.rounds, web.paced_by, web.startup_seconds) == (*pace, 60)
    took = old.drain(policy=DrainPolicy(**policy)).elapsed
    assert plan.estimate.low <= plan.estimate.high == pytest.approx(took, rel=0.15)


def test_workloads_that_share_a_budget_share_its_rounds(gke, old):
    gke.add_workload("api", replicas=2, labels={"tier": "web"})
    gke.add_workload("web", replicas=2, labels={"tier": "web"}, max_unavailable=1)
    selector = {"matchLabels": {"app": None, "tier": "web"}}
    path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"
    inside(gke).kubernetes.request("PATCH", path, {"spec": {"selector": selector}})
    gke.add_pool("green")
    assert [each.rounds for each in old.plan("drain").workloads] == [4, 4]


def test_a_budget_that_never_opens_has_no_estimate_until_it_is_waived(gke, old):
    gke.add_workload("db", replicas=2, min_available=2, kind="StatefulSet")
    gke.add_pool("green")
    plan = old.plan("drain")
    assert (plan.blocked, plan.workloads[0].rounds, plan.estimate) == (True, None, None)
    plan = old.plan("drain", allow={"budget-never"})
    assert (plan.workloads[0].rounds, plan.workloads[0].paced_by) == (2, "default")
    assert plan.estimate.high == pytest.approx(60, abs=5)


def test_known_waits_are_counted_and_unknown_ones_are_named(gke, old):
    gke.add_workload("web", replicas=2, max_unavailable=2, annotations=paced(10))
    gke.add_workload("job", kind="Job")
    gke.add_load_balancer("web")
    gke.add_pool("green")
    plan = old.plan("drain", policy=DrainPolicy(wait_for_jobs=True, grace_period=5))
    assert plan.estimate == Estimate(60, 65, ("pods that run to their end",))
    assert named(plan.workloads)["job"].to == {}


def test_a_pod_that_became_ready_again_long_after_tells_no_startup(gke, old):
    gke.add_workload("web", replicas=3)
    gke.advance(7200)
    for ready in (False, True):
        for node in gke.machines("blue"):
            inside(gke).kubernetes.set_node_ready(node, ready)
        gke.advance(5)
    gke.add_pool("green")
    plan = old.plan("drain")
    assert plan.workloads[0].startup_seconds is None
    assert plan.estimate.excludes == ("startup times that no pod tells",)


def test_pods_are_spread_and_not_packed(gke, old):
    gke.add_workload("web", replicas=6)
    gke.add_pool("green", size=2)
    gke.add_pool("spot", size=1)
    gke.add_pool("tainted", taints=[Taint("team", "ml", "NoSchedule")])
    assert old.plan("drain").workloads[0].to == {"green": 4, "spot": 2}
    old.drain()
    assert homes(gke, "web") == {"green": 4, "spot": 2}


def test_the_real_scheduler_prefers_the_emptier_pool_as_the_plan_does(control_plane):
    with on_control_plane(control_plane, Sandbox, "gke") as box:
        blue = box.add_pool("blue", size=1)
        box.add_workload("web", replicas=2, cpu="500m")
        box.add_pool("busy", size=2, labels={"busy": "yes"})
        box.add_workload("resident", replicas=2, cpu="3", node_selector={"busy": "yes"})
        box.add_pool("shunned", size=2, taints=[Taint("spot", "yes", "PreferNoSchedule")])
        box.add_pool("vacant", size=2)
        assert blue.plan("drain").workloads[0].to == {"vacant": 2}
        blue.drain()
        assert homes(box, "web") == {"vacant": 2}


def test_pods_that_only_fit_when_packed_still_have_a_place(gke):
    blue = gke.add_pool("blue", size=3)
    for name, cpu, replicas in (("large", "2", 2), ("small", "1300m", 3)):
        gke.add_workload(name, replicas=replicas, cpu=cpu)
    gke.add_pool("green", size=2)
    plan = blue.plan("drain")
    assert [(each.to, each.unplaced) for each in plan.workloads] == [
        ({"green": 2}, 0),
        ({"green": 3}, 0),
    ]


@pytest.mark.parametrize(("options", "nodes"), [({"cpu": "1500m"}, 3), ({"pod_spec": APART}, 5)])
def test_a_pool_that_must_grow(gke, options, nodes):
    blue = gke.add_pool("blue", size=5)
    gke.add_workload("web", replicas=5, **options)
    gke.add_pool("green", size=1, autoscaling=Autoscaling(1, 9))
    plan = blue.plan("delete")
    (web,), (green,) = plan.workloads, plan.pools
    assert web.to["green"] + web.to_new_nodes["green"] == 5
    assert (green.nodes_before, green.nodes_after) == (1, nodes)
    assert green.cpu_after.allocatable == 4 * nodes
    assert "new nodes starting" in plan.estimate.excludes
    assert "new node of green" in str(plan)


def test_pods_with_nowhere_to_go(gke, old):
    gke.add_workload("web", replicas=3, cpu="3")
    gke.add_workload("bare", kind="Pod")
    gke.add_pool("green", size=1)
    rows = named(old.plan("delete").workloads)
    assert (rows["web"].to, rows["web"].unplaced) == ({"green": 1}, 2)
    assert (rows["bare"].to, rows["bare"].unplaced) == ({}, 0)


def test_a_park_of_the_last_pool_waits_for_no_replacement(gke, old):
    gke.add_workload("web", replicas=4, annotations=paced(100))
    plan = old.plan("scale_to_zero")
    assert (plan.workloads[0].unplaced, plan.workloads[0].rounds, plan.pools) == (4, 1, [])
    assert plan.estimate.high == 30


def test_gpus_are_counted_where_there_are_some(gke):
    def equip(pool):
        for node in gke.machines(pool):
            status = {"status": {"allocatable": {"nvidia.com/gpu": "2"}}}
            inside(gke).kubernetes.request("PATCH", f"/api/v1/nodes/{node}/status", status)

    blue = gke.add_pool("blue", size=1)
    equip("blue")
    gpu = {"nvidia.com/gpu": "1"}
    container = {"name": "app", "image": "x", "resources": {"requests": gpu, "limits": gpu}}
    gke.add_workload("train", replicas=2, pod_spec={"containers": [container]})
    gke.add_pool("plain", size=1)
    gke.add_pool("teal", size=2)
    equip("teal")
    plan = blue.plan("drain")
    assert [each.gpus_after for each in plan.pools] == [Usage(0, 0), Usage(2, 4)]
    assert "0→50%" in str(plan)


def test_a_pool_that_shrinks_gets_fuller(box):
    blue = box.add_pool("blue", size=3)
    box.add_workload("web", replicas=3, cpu="1")
    for plan in (blue.plan("scale", 2), blue.cluster.plan("ensure_pool", PoolSpec("blue", size=2))):
        (pool,) = plan.pools
        assert (pool.nodes_before, pool.nodes_after) == (3, 2)
        assert (pool.cpu_before, pool.cpu_after) == (Usage(3, 12), Usage(3, 8))
        assert plan.estimate


def test_a_successor_takes_its_share_before_it_exists(box):
    blue = box.add_pool("blue", size=3)
    box.add_workload("agent", kind="DaemonSet", cpu="200m")
    box.add_workload("web", replicas=5, cpu="1")
    box.add_pool("green", size=1)
    plan = blue.plan("replace", PoolSpec("teal", size=4))
    teal = named(plan.pools)["teal"]
    assert plan.workloads[0].to == {"teal": 4, "green": 1}
    assert (teal.nodes_before, teal.nodes_after, teal.cpu_after) == (0, 4, Usage(4.8, 16))


def test_a_successor_that_is_too_small_shows_before_it_is_made(gke, old):
    gke.add_workload("web", replicas=3, cpu="3")
    (web,) = old.plan("replace", PoolSpec("teal", size=1)).workloads
    assert (web.to, web.to_new_nodes, web.unplaced) == ({"teal": 1}, {}, 2)
    (web,) = old.plan("replace", PoolSpec("teal", size=1, machine_type="n2-standard-64")).workloads
    assert (web.to, web.unplaced) == ({"teal": 3}, 0)


def test_a_machine_type_that_the_cluster_lacks_is_not_guessed_at(gke, old):
    gke.add_workload("web", replicas=3)
    plan = old.plan("replace", PoolSpec("teal", machine_type="n2-standard-64"))
    assert plan.pools[0].cpu_after == Usage(0.3, 0)
    assert "size unknown" in str(plan)


def test_without_a_cloud_pools_are_known_by_their_labels(gke):
    gke.add_pool("blue", labels={"colour": "blue"})
    gke.add_workload("web", replicas=3)
    gke.add_pool("green")
    plan = nodepools.open_nodes("colour=blue", kubeconfig=gke.kubeconfig).plan()
    assert plan.workloads[0].to == {"green": 3}
    assert str(plan).startswith("Plan for colour=blue: drain\n")


def test_a_forecast_uses_up_no_waiver_and_a_call_makes_none(gke, old):
    gke.add_workload("web", replicas=3, max_unavailable=1)
    gke.add_pool("green")
    allow = {"budget-never", "do-not-disrupt"}
    findings = old.plan("drain", allow=allow).findings
    with mock.patch.object(loop, "forecast", return_value=Plan()) as forecast:
        assert old.plan("drain", allow=allow).findings == findings != ()
        forecast.reset_mock()
        old.drain(wait=False)
        old.delete()
    forecast.assert_not_called()


def test_joining_plans_drops_nothing(gke, old):
    gke.add_workload("web", replicas=3)
    gke.add_pool("green")
    plan = old.plan("drain") + Plan(findings=(Finding("code", "A note."),))
    assert all(getattr(plan, each.name) for each in fields(Plan))
    assert Plan() + plan == plan == plan + Plan()
    twice = plan + Plan(("last",), moves=(PodMove("a/b", "n"),)) + plan
    assert twice.steps == (*plan.steps, "last", *plan.steps)
    assert twice.workloads == [*plan.workloads] * 2
    assert (twice.verb, twice.estimate.high) == ("drain", 2 * plan.estimate.high)
