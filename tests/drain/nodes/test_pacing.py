"""Each workload moves as fast as it safely can, and no faster."""

import pytest

import nodepools
from nodepools.events import PodEvicted, PodGone
from tests.support.callers import side_by_side


def rollout(max_unavailable):
    return {"strategy": {"rollingUpdate": {"maxUnavailable": max_unavailable, "maxSurge": 1}}}


def test_each_workload_keeps_what_its_owner_declared(scene):
    scene.app("usual", 8, start=0.3)
    scene.app("few", 3, start=0.3)
    scene.app("bold", 6, start=0.3, spec=rollout("50%"))
    scene.app("strict", 3, start=0.3, spec=rollout(0))
    scene.app("db", 3, start=0.1, kind="StatefulSet")
    scene.app("budgeted", 6, start=0.3, max_unavailable=3)
    scene.drain()
    least = {"usual": 6, "few": 2, "bold": 3, "strict": 2, "db": 2, "budgeted": 3}
    fewest = {app: scene.kube.fewest_ready(app) for app in least}
    assert all(fewest[app] >= least[app] for app in least), fewest
    assert fewest == least or not scene.is_virtual
    assert scene.on_blue() == set()
    members = [event.pod for event in scene.seen(PodEvicted) if "/db-" in event.pod]
    assert members == ["default/db-2", "default/db-1", "default/db-0"]


def test_a_budget_is_never_asked_for_more_than_it_has_and_pods_are_not_polled(scene):
    for app in "abc":
        scene.app(app, 5, max_unavailable=2)
    scene.drain()
    assert 15 <= scene.asked("create", "pods/eviction") <= 1.3 * 15
    assert scene.asked("get", "pods") == 0
    if not scene.is_virtual:
        assert scene.asked("list", "pods") <= 2 + 3
        assert len(scene.kube.requests_by("admin")) <= 1.3 * 15 + 2 * 2 + 30


def test_the_embedded_back_end_can_be_followed_by_watches(embedded):
    embedded.app("web", 4, max_unavailable=1)
    embedded.drain()
    assert (embedded.kube.fewest_ready("web"), embedded.on_blue()) == (3, set())
    assert embedded.asked("list", "pods") <= 2 + 3  # Of all, then of each node and of the app.


@pytest.mark.parametrize(
    ("limit", "budget", "fewest"),
    [(1, None, 7), ("100%", None, 0), ("50%", None, 4), (1, 4, 7), ("100%", 4, 4)],
)
def test_the_policy_tightens_or_loosens_but_never_overrides_a_budget(
    virtual, limit, budget, fewest
):
    virtual.app("web", 8, max_unavailable=budget)
    virtual.drain(max_unavailable=limit)
    assert virtual.kube.fewest_ready("web") == fewest


def test_a_replacement_counts_only_after_min_ready_seconds(virtual):
    virtual.app("web", 2, spec={"minReadySeconds": 30})
    virtual.kube.timeline.advance(30)
    wait, _ = virtual.drain().moves[1].holds
    assert wait.code == "replacement"
    assert wait.end - wait.start > 30


def test_a_degraded_workload_is_not_made_worse_but_its_unready_pods_go(virtual):
    virtual.app("web", 4)
    virtual.green = []
    virtual.add_node("green-1")
    never = {"annotations": {"sandbox.nodepools.dev/start-seconds": "never"}}
    [replica_set] = virtual.kube.request("GET", "/apis/apps/v1/replicasets")["items"]
    virtual.patch(
        "ReplicaSet", replica_set["metadata"]["name"], {"spec": {"template": {"metadata": never}}}
    )
    sick = virtual.pods("web")[0]["metadata"]["name"]
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    virtual.patch("Pod", sick, unready, part="/status")
    assert "workload-degraded" in virtual.codes(virtual.plan())
    assert virtual.codes(virtual.stuck()) == {"replacement"}
    assert [event.pod for event in virtual.seen(PodEvicted)] == [f"default/{sick}"]


def test_the_cap_on_nodes_holds(scene):
    scene.add_node("blue-3")
    for app in "ab":
        scene.app(app, 3)
    scene.drain(max_nodes=1, max_unavailable="100%")
    nodes = [
        event.node if isinstance(event, PodEvicted) else event.move.node
        for event in scene.seen(PodEvicted | PodGone)
    ]
    assert len(set(nodes)) > 1
    assert nodes == sorted(nodes, key=nodes.index)


def test_the_gate_holds_back_only_the_pods_that_it_refuses(scene):
    scene.app("held")
    scene.app("free", 2)
    result = scene.drain(
        surge=False, gate=lambda pod: "held" not in pod or "free" not in scene.on_blue()
    )
    assert scene.story()[-2:] == [("evicted", "held"), ("gone", "held")]
    assert [hold.code for hold in result.moves[-1].holds] == ["gate", "shutdown"]


def test_pods_that_may_stay_pending_are_not_waited_for_but_the_others_are(scene):
    scene.green = []
    scene.app("web", 4, cpu="1", start=0.3, spec=rollout(1))
    scene.app("db", 2, cpu="1", kind="StatefulSet", node_selector={"pool": "blue"})
    scene.add_node("green-1", cpu="2")
    scene.drain(allow={"no-capacity"})
    assert scene.on_blue() == set()
    assert scene.kube.fewest_ready("web") == 2


def test_short_calls_keep_the_same_pace_as_one_long_one(scene):
    scene.app("web", 4)
    scene.app("db", 3, max_unavailable=1)
    calls = 1
    while not scene.drain(wait=False).done:
        scene.kube.timeline.advance(0.2)
        calls += 1
    assert calls > 2
    assert [scene.kube.fewest_ready(app) for app in ("web", "db")] == [3, 2]
    assert scene.on_blue() == set()


def test_twin_drains_keep_the_pace_of_one(scene):
    scene.app("web", 8, start=0.3)
    blue = scene.nodes()
    twins = side_by_side(scene.kube.timeline, blue.drain, blue.drain)
    assert all(twin.result().done for twin in twins)
    assert scene.kube.fewest_ready("web") >= 6


def operator_pod(scene, name, node):
    owner = {"apiVersion": "db.example.com/v1", "kind": "Cluster", "name": "pg", "uid": "1"}
    scene.bare_pod(name, node, owner=owner, labels={"app": "pg"})


def test_an_operators_pods_go_one_at_a_time(virtual):
    for name in ("pg-1", "pg-2"):
        operator_pod(virtual, name, "blue-1")
    virtual.kube.timeline.advance(5)

    def recreate():
        virtual.kube.timeline.after(5, lambda: operator_pod(virtual, "pg-3", "green-1"))
        virtual.kube.timeline.after(25, lambda: operator_pod(virtual, "pg-4", "green-1"))

    wait, _ = virtual.drain(on={PodGone: recreate}).moves[1].holds
    assert wait.code == "replacement"
    assert 7 < wait.end - wait.start < 20


def test_an_operator_is_given_the_chance_to_lift_its_own_budget(real):
    operator_pod(real, "pg-1", "blue-1")
    spec = {"selector": {"matchLabels": {"app": "pg"}}, "minAvailable": 1}
    real.create("PodDisruptionBudget", "primary", spec=spec)
    real.until(lambda: real.get("PodDisruptionBudget", "primary")["status"]["currentHealthy"])
    assert real.codes(real.plan()) == {"budget-operator"}

    def fail_over(pod):
        real.kube.timeline.after(0.5, lambda: real.patch("Pod", "pg-1", demotion))
        return True

    demotion = {"metadata": {"labels": {"app": "replica"}}}
    gate = iter([fail_over, bool])
    real.drain(gate=lambda pod: next(gate)(pod))
    assert real.asked("create", "pods/eviction") == 2
    assert real.asked("delete", "pods") == 0


@pytest.mark.parametrize("wait", [True, False])
def test_an_operator_that_replaces_nothing_loses_only_one_pod(virtual, wait):
    for name in ("pg-1", "pg-2", "pg-3"):
        operator_pod(virtual, name, "blue-1")
    virtual.kube.timeline.advance(5)
    for _ in range(4):
        virtual.stuck() if wait else virtual.drain(wait=False)
        virtual.kube.timeline.advance(40)
    assert virtual.kube.ready_pods("pg") == 2


def test_a_budget_that_an_operator_owns_is_waited_for(virtual):
    virtual.app("osd", 2, max_unavailable=0)
    owner = {"apiVersion": "ceph.rook.io/v1", "kind": "CephCluster", "name": "c", "uid": "c"}
    virtual.patch("PodDisruptionBudget", "osd", {"metadata": {"ownerReferences": [owner]}})
    reopen = {"spec": {"maxUnavailable": 1}}
    virtual.kube.timeline.after(30, lambda: virtual.patch("PodDisruptionBudget", "osd", reopen))
    assert virtual.codes(virtual.drain()) == {"budget-operator"}
    assert virtual.kube.fewest_ready("osd") == 1


async def shut(pod):
    return False


@pytest.mark.parametrize("gate", [shut, lambda pod: shut(pod)], ids=["async", "wrapped"])
def test_an_async_gate_lets_nothing_through(virtual, gate):
    virtual.app("web", 2)
    with pytest.raises(nodepools.InvalidInputError, match="cannot be async"):
        virtual.drain(gate=gate)
    assert virtual.kube.fewest_ready("web") == 2
