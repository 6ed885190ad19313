"""Which pods leave, in which order, and how."""

import pytest

from nodepools import BlockedError
from nodepools._drain.plan import caller
from nodepools.events import NodeCordoned, PodEvicted

TOLERANT = {"tolerations": [{"operator": "Exists"}]}


def webhook(scene, app, policy="Fail"):
    scene.create("Service", app, spec={"selector": {"app": app}, "ports": [{"port": 443}]})
    hook = {
        "name": f"{app}.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": app}},
        "failurePolicy": policy,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    scene.create("MutatingWebhookConfiguration", app, webhooks=[hook])


def test_daemons_mirrors_and_finished_pods_neither_block_nor_leave(scene):
    scratch = {"volumes": [{"name": "cache", "emptyDir": {}}]}
    scene.app("agent", kind="DaemonSet", pod_spec=scratch)
    scene.bare_pod("static", "blue-1", annotations={"kubernetes.io/config.mirror": "x"})
    scene.bare_pod("over", "blue-1", annotations={"sandbox.nodepools.dev/run-seconds": "0"})
    scene.until(lambda: scene.get("Pod", "over")["status"]["phase"] == "Succeeded")
    result = scene.drain()
    assert (result.moves, result.findings) == ((), ())
    assert scene.on_blue() == {"agent", "static", "over"}


def test_a_pod_whose_daemon_set_is_gone_leaves(scene):
    lingers = {"sandbox.nodepools.dev/stop-seconds": "never"}  # Or it is collected at once.
    lost = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "lost", "uid": "1"}
    scene.bare_pod("orphan", "blue-1", owner=lost, annotations=lingers)
    assert [move.pod for move in scene.plan().moves] == ["default/orphan"]


def test_a_pod_that_is_already_terminating_is_waited_for_and_needs_no_consent(scene):
    scene.app("slow", kind="Pod", stop=20 if scene.is_virtual else 2)
    scene.remove("Pod", "slow")
    result = scene.drain()
    assert (scene.on_blue(), scene.story()) == (set(), [("gone", "slow")])
    assert [hold.code for hold in result.moves[0].holds] == ["shutdown"]


def test_a_successor_of_the_same_name_is_not_evicted_in_its_place(scene):
    scene.app("db", kind="StatefulSet")
    first = scene.get("Pod", "db-0")["metadata"]["uid"]
    successor = []

    def replace_it_first(pod):
        if not successor:
            scene.remove("Pod", "db-0")
            scene.until(lambda: any(p["metadata"]["uid"] != first for p in scene.pods("db")))
            scene.until(lambda: scene.kube.ready_pods("db"))
            successor.append(scene.get("Pod", "db-0")["metadata"]["uid"])
        return True

    scene.drain(gate=replace_it_first)
    assert scene.asked("create", "pods/eviction") == 1
    metadata = scene.get("Pod", "db-0")["metadata"]
    assert (metadata["uid"], metadata.get("deletionTimestamp")) == (successor[0], None)
    assert scene.story() == [("gone", "db")]


def test_a_namespace_that_is_being_deleted_takes_its_pods_along(scene):
    scene.app("web", namespace="doomed", stop=1)
    scene.drain(on={NodeCordoned: lambda: scene.remove("Namespace", "doomed")})
    assert scene.on_blue() == set()


def test_each_tier_is_gone_before_the_next_begins(scene):
    scene.app("hook", 2)
    webhook(scene, "hook")
    scene.app("tolerant", pod_spec=TOLERANT)
    critical = {"priorityClassName": "system-cluster-critical"}
    scene.app("dns", namespace="kube-system", pod_spec=critical)
    scene.app("web", 2)
    scene.drain()
    order = ["web", "dns", "tolerant", "hook"]
    apps = [app for _, app in scene.story()]
    assert apps == sorted(apps, key=order.index)
    assert set(apps) == set(order)


def test_a_pod_that_comes_back_is_evicted_only_once(scene):
    scene.app("tolerant", pod_spec=TOLERANT, node_selector={"pool": "blue"})
    result = scene.drain(allow={"no-capacity"})
    assert "ignores-cordon" in scene.codes(result)
    scene.until(lambda: scene.kube.ready_pods("tolerant"))
    assert not scene.drain(allow={"no-capacity"}).changed
    assert (scene.on_blue(), scene.asked("create", "pods/eviction")) == ({"tolerant"}, 1)


@pytest.mark.parametrize(("grace_period", "expected"), [(None, 45), (6.5, 7)])
def test_a_pod_keeps_its_grace_period_unless_the_policy_sets_one(scene, grace_period, expected):
    spec = {"terminationGracePeriodSeconds": 45}
    scene.app("evicted", stop="never", pod_spec=spec)
    scene.app("deleted", stop="never", pod_spec=spec, min_available=1)
    at_once = {"surge": False, "max_unavailable": "100%"}
    scene.drain(wait=False, allow={"budget-never"}, grace_period=grace_period, **at_once)
    for app in ("evicted", "deleted"):
        periods = {pod["metadata"].get("deletionGracePeriodSeconds") for pod in scene.pods(app)}
        assert periods - {None} == {expected}


def test_the_last_pod_of_a_vital_service_is_warned_of(scene):
    for app, replicas, policy in (("lone", 1, "Fail"), ("pair", 2, "Fail"), ("lax", 1, "Ignore")):
        scene.app(app, replicas)
        webhook(scene, app, policy)
    dns = {"labels": {"k8s-app": "kube-dns"}, "node_selector": {"pool": "blue"}}
    scene.app("coredns", 2, namespace="kube-system", **dns)
    warned = [f.objects for f in scene.plan(surge=False).findings if f.code == "last-backend"]
    assert sorted(warned) == [("deployment/default/lone",), ("deployment/kube-system/coredns",)]


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """Give this process the marks of a pod or of a node."""

    def pretend(*, pod_uid="", hostname="laptop", boot_id="", in_pod=False):
        mount = f"9 8 0:1 /var/lib/kubelet/pods/{pod_uid}/etc-hosts /etc/hosts rw\n"
        for name, text in (("MOUNTS", mount if pod_uid else ""), ("BOOT_ID", f"{boot_id}\n")):
            (tmp_path / name).write_text(text)
            monkeypatch.setattr(caller, name, tmp_path / name)
        monkeypatch.setattr(caller.socket, "gethostname", lambda: hostname)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1" if in_pod else "")

    return pretend


def test_the_caller_never_evicts_itself(scene, pretend):
    scene.app("runner", kind="StatefulSet")
    pod = scene.get("Pod", "runner-0")
    pretend(pod_uid=pod["metadata"]["uid"])
    with pytest.raises(BlockedError) as caught:
        scene.drain(allow={"no-controller", "do-not-disrupt"})
    assert scene.blockers(caught.value) == {("caller-on-node", f"node/{pod['spec']['nodeName']}")}
    assert not scene.nodes("pool=green").plan().blocked


@pytest.mark.parametrize(
    ("marks", "blocks"),
    [
        ({"hostname": "runner-0", "in_pod": True}, True),
        ({"hostname": "runner-0", "pod_uid": "0" * 36}, False),
        ({"hostname": "runner-0"}, False),
        ({"hostname": "BLUE-1.internal", "boot_id": "b1"}, True),
        ({"hostname": "blue-1", "boot_id": "another"}, False),
        ({"boot_id": "b1"}, False),
    ],
)
def test_a_name_alone_does_not_place_the_caller(virtual, pretend, marks, blocks):
    virtual.app("runner", kind="StatefulSet")
    virtual.patch("Node", "blue-1", {"status": {"nodeInfo": {"bootID": "b1"}}}, part="/status")
    pretend(**marks)
    assert virtual.plan().blocked == blocks


def test_jobs_are_evicted_unless_the_policy_waits_for_them(virtual):
    virtual.app("batch", 2, kind="Job", run=40, max_unavailable=0)
    virtual.drain(wait_for_jobs=True)
    assert [pod["status"]["phase"] for pod in virtual.pods("batch")] == ["Succeeded"] * 2
    assert not virtual.seen(PodEvicted)
    virtual.app("other", 2, kind="Job", run=400)
    virtual.nodes().uncordon()
    assert virtual.nodes("pool=green").drain().changes[-1] == "evicted 2 pods"


def test_what_a_mesh_or_a_cloud_adds_needs_no_consent(virtual):
    def scratch(name):
        return {"volumes": [{"name": name, "emptyDir": {}}]}

    virtual.app("meshed", 2, pod_spec=scratch("istio-data"))
    virtual.app("rules", 2, namespace="gmp-system", pod_spec=scratch("config"))
    assert virtual.plan().findings == ()


def test_an_operators_daemon_stays_with_its_node(virtual):
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["blue-1"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}
    owner = {"apiVersion": "example.com/v1", "kind": "Agents", "name": "agent", "uid": "agent"}
    virtual.bare_pod(
        "agent", "blue-1", owner=owner, affinity={"nodeAffinity": required}, **TOLERANT
    )
    result = virtual.drain()
    assert (result.findings, virtual.on_blue()) == ((), {"agent"})


def test_a_running_job_is_warned_of(virtual):
    virtual.app("report", kind="Job")
    assert "wait_for_jobs" in virtual.finding(virtual.plan(), "job-interrupted").fix
