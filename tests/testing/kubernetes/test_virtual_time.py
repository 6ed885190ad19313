import pytest

from nodepools._model.errors import InvalidInputError
from nodepools.testing import Sandbox

BUDGET = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"


def test_a_run_repeats_exactly(virtual_cluster):
    def run():
        cluster = virtual_cluster()
        cluster.kube.add_workload("web", replicas=5, max_unavailable=1)
        cluster.kube.remove_node("a")
        cluster.kube.timeline.advance(60)
        return [
            (pod["metadata"]["name"], pod["metadata"]["uid"], pod["metadata"]["resourceVersion"])
            for pod in cluster.kube.pods_on("b")
        ]

    first = run()
    assert len(first) == 5
    assert run() == first


def test_a_pod_takes_its_own_time_to_start_and_at_most_its_grace_to_stop(virtual_cluster):
    kube = virtual_cluster().kube
    pace = {f"sandbox.nodepools.dev/{step}-seconds": "600" for step in ("start", "stop")}
    kube.add_workload("web", kind="Pod", annotations=pace, wait=False)

    kube.timeline.advance(599)
    assert kube.ready_pods("web") == 0
    with pytest.raises(LookupError, match="default/web"):
        kube.fewest_ready("web")
    kube.timeline.advance(2)
    assert kube.ready_pods("web") == 1

    kube.request("DELETE", "/api/v1/namespaces/default/pods/web")
    kube.timeline.advance(29)
    assert kube.pods_on("a")
    kube.timeline.advance(2)
    assert not kube.pods_on("a")


def test_a_certificate_expires_by_the_timeline(virtual_cluster, connect, tmp_path):
    kube = virtual_cluster().kube
    (tmp_path / "client.pem").write_bytes(kube.client_certificate("alice", 900))
    client = connect(kube, certificate=tmp_path / "client.pem")

    assert client.send("GET", "/api/v1/nodes").status == 200
    kube.timeline.advance(901)
    assert client.send("GET", "/api/v1/nodes").status == 401


def test_a_watch_ends_after_its_backlog(virtual_cluster, connect):
    cluster = virtual_cluster()
    version = cluster.find("/api/v1/nodes")["metadata"]["resourceVersion"]
    cluster.cordon("a")

    events = connect(cluster.kube).watch(f"/api/v1/nodes?watch=1&resourceVersion={version}")

    assert [event["type"] for event in events] == ["MODIFIED"]


def test_a_changed_budget_asks_for_a_retry_until_its_controller_has_run(virtual_cluster, connect):
    cluster = virtual_cluster()
    cluster.kube.add_workload("web", replicas=3, max_unavailable=1)
    admin, pod = connect(cluster.kube), cluster.pods("web")[0]
    cluster.kube.request("PATCH", BUDGET, {"spec": {"maxUnavailable": 2}})

    assert admin.evict(pod).headers["Retry-After"] == "10"
    cluster.kube.timeline.advance(1)
    assert admin.evict(pod).status == 201


def test_a_budget_spent_in_vain_returns_after_two_minutes(virtual_cluster, connect):
    cluster = virtual_cluster()
    cluster.kube.add_workload("web", replicas=2, max_unavailable=1)
    admin, pod = connect(cluster.kube), cluster.pods("web")[0]
    admin.evict(pod, preconditions={"uid": "stale"})

    cluster.kube.timeline.advance(110)
    assert admin.evict(pod).status == 429
    cluster.kube.timeline.advance(20)
    assert admin.evict(pod).status == 201


def test_the_real_back_end_refuses_virtual_time():
    with pytest.raises(InvalidInputError, match="real clock"):
        Sandbox("gke", kubernetes="real", clock="virtual")
