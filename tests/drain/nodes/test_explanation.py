"""A drain says what it waits for, and what it waited for."""

import itertools
import threading

from nodepools.events import DrainProgress, NodeCordoned, Waiting


def test_at_the_deadline_each_pod_has_its_cause_and_the_others_have_moved(scene):
    for name in ("blue-1", "blue-2"):
        scene.patch("Node", name, {"metadata": {"labels": {"rack": "a"}}})
    scene.create("ConfigMap", "cluster-autoscaler-status", "kube-system")
    stuck = {"node_selector": {"rack": "a"}}
    scene.app("db", 2, max_unavailable=1, **stuck)
    scene.app("web", 2, **stuck)
    scene.app("held")
    held = scene.pods("held")[0]["metadata"]["name"]
    scene.patch("Pod", held, {"metadata": {"finalizers": ["example.com/backup"]}})
    scene.app("slow", stop="never", pod_spec={"terminationGracePeriodSeconds": 600})
    scene.app("fine", 2)
    error = scene.stuck(3)
    pods = [finding for finding in error.findings if finding.code != "workload-unhealthy"]
    said = {f.objects[0].split("/")[2].split("-")[0]: f for f in pods}
    assert {app: finding.code for app, finding in said.items()} == {
        "db": "budget-closed",
        "web": "replacement",
        "held": "finalizer",
        "slow": "shutdown",
    }
    assert "default/db. That (maxUnavailable: 1) needs 1 healthy and has 1." in said["db"].message
    for app in ("db", "web"):
        assert "is Pending: 0/4 nodes are available" in said[app].message
    assert "example.com/backup" in said["held"].message
    assert any("the budget default/db" in event.reason for event in scene.seen(Waiting))
    assert not [thread for thread in threading.enumerate() if thread.name == "nodepools"]
    assert "uncordon() to go back" in error.advice


def test_the_deadline_holds_when_the_server_has_gone_quiet(virtual):
    virtual.app("web", 2)
    began = virtual.now()
    virtual.stuck(on={NodeCordoned: virtual.kube.stop})
    assert 30 <= virtual.now() - began < 32


def test_a_webhooks_refusal_is_quoted_retried_and_never_overridden(real, eviction_webhook):
    for app in ("busy", "broken", "web"):
        real.app(app)
    refusals = {"busy": 429, "broken": 500}
    eviction_webhook(lambda pod: refusals.get(pod.partition("-")[0]))
    error = real.stuck()
    assert [finding.code for finding in error.findings] == ["eviction-refused"] * 2
    assert all("denied the request: ask the operator" in f.message for f in error.findings)
    assert real.on_blue() == {"busy", "broken"}
    assert 1 + 2 * 2 <= real.asked("create", "pods/eviction") <= 1 + 2 * 5
    real.kube.timeline.after(0.5, refusals.clear)
    real.drain()
    assert (real.on_blue(), real.asked("delete", "pods")) == (set(), 0)


def test_the_result_holds_a_timeline_of_who_waited_for_what(scene):
    scene.app("db", 2, max_unavailable=1, start=0.3)
    scene.app("web", 2, start=0.3)
    result = scene.drain()
    assert sorted([hold.reason for hold in move.holds] for move in result.moves) == [
        ["a Ready replacement in Deployment default/web", "its own shutdown"],
        ["its own shutdown"],
        ["its own shutdown"],
        ["the budget default/db", "its own shutdown"],
    ]
    for move in result.moves:
        assert all(hold.start <= hold.end for hold in move.holds)
        assert all(one.end == next_.start for one, next_ in itertools.pairwise(move.holds))
    progress = scene.seen(DrainProgress)
    assert (progress[0], progress[-1]) == (DrainProgress(4, 4), DrainProgress(0, 4))


def test_a_plan_lists_its_steps_and_moves_and_warns_of_gaps(scene):
    scene.app("web", 3)
    scene.app("lone")
    plan = scene.plan(load_balancer_delay=90, surge=False)
    assert plan.steps == (
        "cordon 2 nodes",
        "evict 4 pods",
        "take the nodes out of load balancers, and wait 90 s",
    )
    pods = scene.pods("web") + scene.pods("lone")
    assert {(move.pod, move.node) for move in plan.moves} == {
        (f"default/{pod['metadata']['name']}", pod["spec"]["nodeName"]) for pod in pods
    }
    assert [(f.code, f.objects) for f in plan.findings] == [
        ("single-replica", ("deployment/default/lone",))
    ]


def test_a_crash_looping_pod_that_its_budget_holds_is_warned_of(scene):
    scene.app("sick", max_unavailable=1)
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    scene.patch("Pod", scene.pods("sick")[0]["metadata"]["name"], unready, part="/status")
    scene.until(lambda: not scene.get("PodDisruptionBudget", "sick")["status"]["currentHealthy"])
    assert "AlwaysAllow" in scene.finding(scene.plan(), "budget-closed").fix
    scene.patch(
        "PodDisruptionBudget", "sick", {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}
    )
    scene.drain()
    assert scene.on_blue() == set()


def test_a_step_that_does_not_wait_names_workloads_and_counts_those_past_the_first(virtual):
    for number in range(10):
        virtual.app(f"app{number}", 4, max_unavailable=1, start=100)
    findings = virtual.drain(wait=False).findings
    *named, rest = (each for each in findings if each.code == "budget-closed")
    assert len({each.objects[-1] for each in named}) == len(named) == 8
    assert all(each.objects[-1].startswith("deployment/default/app") for each in named)
    assert all(each.message.endswith("The same holds for 2 more pods.") for each in named)
    assert rest.message == "The same goes for 2 more."
    assert sum(each.code == "budget-closed" for each in virtual.stuck().findings) == 30


def test_a_step_that_does_not_wait_evicts_on_one_reading_and_for_ten_seconds(virtual):
    virtual.app("web", 60)
    virtual.kube.timeline.latency = 0.5
    result = virtual.drain(wait=False, max_unavailable="100%")
    assert (result.changes, result.moves) == (("cordoned 2 nodes", "evicted 24 pods"), ())
    assert virtual.asked("list", "pods") == 1
