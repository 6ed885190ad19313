import pytest

from nodepools._model.errors import InvalidInputError
from nodepools._model.info import Taint
from nodepools.testing._kubernetes.manifests import NodeSpec

WEB = "/apis/apps/v1/namespaces/default/deployments/web"
PODS = "/api/v1/namespaces/default/pods"


def placement(pods):
    return sorted(pod["spec"].get("nodeName", "") for pod in pods)


def names(pods):
    return [pod["metadata"]["name"] for pod in pods]


def test_pods_are_spread_and_replaced_when_their_node_goes(kube, cluster):
    kube.add_workload("web", replicas=4)
    assert placement(cluster.pods("web")) == ["a", "a", "b", "b"]

    kube.remove_node("a")
    kube.remove_node("a")

    assert kube.pods_on("a") == []
    cluster.until(lambda: kube.ready_pods("web") == 4)
    assert placement(cluster.pods("web")) == ["b"] * 4
    assert kube.fewest_ready("web") < 4


def test_scaling_down_takes_the_cheapest_pod(kube, cluster):
    kube.add_workload("web", replicas=3)
    first, cheap, last = names(cluster.pods("web"))
    cost = {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}}
    kube.request("PATCH", f"{PODS}/{cheap}", cost)
    kube.add_workload("later")  # By the time this is ready, the controller has seen the cost.

    scale = kube.request("PATCH", f"{WEB}/scale", {"spec": {"replicas": 2}})

    assert (scale["kind"], scale["spec"]) == ("Scale", {"replicas": 2})
    cluster.until(lambda: len(cluster.pods("web")) == 2)
    assert names(cluster.pods("web")) == [first, last]
    assert cluster.find(WEB)["metadata"]["generation"] == 2


def test_a_rollout_keeps_the_declared_availability(kube, cluster):
    kube.add_workload("web", replicas=4)
    assert cluster.find(WEB)["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == "25%"
    old = set(names(cluster.pods("web")))

    kube.request("PATCH", WEB, {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})

    cluster.until(
        lambda: old.isdisjoint(names(cluster.pods("web"))) and kube.ready_pods("web") == 4
    )
    assert kube.fewest_ready("web") == 3


def test_a_stateful_pod_returns_under_its_name(kube, cluster, admin):
    kube.add_workload("db", kind="StatefulSet", replicas=2)
    before = cluster.pods("db")[0]

    admin.evict(before)

    cluster.until(lambda: kube.ready_pods("db") == 2)
    assert names(cluster.pods("db")) == ["db-0", "db-1"]
    assert cluster.pods("db")[0]["metadata"]["uid"] != before["metadata"]["uid"]


def test_daemons_run_on_cordoned_and_new_nodes_but_not_tainted_ones(kube, cluster):
    cluster.cordon("a")
    kube.add_workload("agent", kind="DaemonSet")

    kube.put_node(NodeSpec("tainted", taints=(Taint("gpu"),)))
    kube.put_node(NodeSpec("c"))

    cluster.until(lambda: kube.pods_on("c"))
    assert placement(cluster.pods("agent")) == ["a", "b", "c"]


def test_a_job_completes_when_its_pods_succeed(kube, cluster):
    brief = {"sandbox.nodepools.dev/run-seconds": "0.1"}
    kube.add_workload("batch", kind="Job", annotations=brief, wait=False)

    job = "/apis/batch/v1/namespaces/default/jobs/batch"
    cluster.until(lambda: cluster.find(job)["status"].get("succeeded") == 1)
    assert [pod["status"]["phase"] for pod in cluster.pods("batch")] == ["Succeeded"]


def test_the_scheduler_says_why_a_pod_has_nowhere_to_go(kube, cluster):
    kube.put_node(NodeSpec("tainted", taints=(Taint("gpu"),)))
    kube.put_node(NodeSpec("cordoned"))
    cluster.cordon("cordoned")
    term = {"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["b"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    kube.add_workload("big", cpu="5", pod_spec={"affinity": {"nodeAffinity": required}}, wait=False)

    def verdicts():
        return [c for pod in cluster.pods("big") for c in pod["status"].get("conditions", ())]

    cluster.until(verdicts)
    [verdict] = verdicts()
    assert (verdict["type"], verdict["reason"]) == ("PodScheduled", "Unschedulable")
    for reason in ("Insufficient cpu", "untolerated taint", "were unschedulable", "node affinity"):
        assert reason in verdict["message"]

    kube.put_node(NodeSpec("large", cpu="8"))
    cluster.until(lambda: kube.ready_pods("big") == 1)


def test_updating_a_node_keeps_what_others_added(kube):
    kube.put_node(NodeSpec("a", "cloud://a", {"old": "1"}, (Taint("old"),)))
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("old", "theirs")]
    theirs = {"metadata": {"labels": {"theirs": "1"}}, "spec": {"taints": taints}}
    kube.request("PATCH", "/api/v1/nodes/a", theirs)

    kube.put_node(NodeSpec("a", "cloud://a", {"new": "1"}, (Taint("new", "x"),)))

    [node] = kube.nodes()
    assert {"old", "theirs", "new"} & node["metadata"]["labels"].keys() == {"theirs", "new"}
    assert [taint["key"] for taint in node["spec"]["taints"]] == ["theirs", "new"]
    assert node["spec"]["providerID"] == "cloud://a"


def test_a_pod_on_a_silent_node_finishes_only_when_it_revives(kube, cluster, admin):
    kube.add_workload("web", node_selector={"pool": "a"}, kind="Pod")

    kube.set_node_ready("a", False)
    cluster.until(lambda: kube.ready_pods("web") == 0)
    admin.evict(cluster.pods("web")[0])
    kube.timeline.advance(4 * kube.pod_stop_seconds)

    assert kube.nodes()[0]["status"]["conditions"][0]["status"] == "Unknown"
    assert len(kube.pods_on("a")) == 1
    kube.set_node_ready("a", True)
    cluster.until(lambda: not kube.pods_on("a"))
    assert "taints" not in kube.nodes()[0]["spec"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "CronJob"}, "not 'CronJob'"),
        ({"max_unavailable": 1, "min_available": 1}, "not both"),
        ({"annotations": {"sandbox.nodepools.dev/stop-seconds": "soon"}}, "not 'soon'"),
    ],
)
def test_a_malformed_workload_makes_nothing(embedded_kube, options, message):
    with pytest.raises(InvalidInputError, match=message):
        embedded_kube.add_workload("web", namespace="shop", **options)

    assert "shop" not in names(embedded_kube.request("GET", "/api/v1/namespaces")["items"])
