"""The capacity check blocks only when it is certain."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodepools import Autoscaling, BlockedError, DrainPolicy, Taint
from nodepools._drain import Consent, DrainRequest
from nodepools._drain.plan.scheduling.capacity import Fit
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import Node, Purpose
from nodepools._kube.pods import Pod
from nodepools.testing import Sandbox
from tests.inside import on_control_plane

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


def apart(app, key=HOSTNAME):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    return {"affinity": {"podAntiAffinity": required}}


def test_the_scheduler_agrees_about_every_pod_that_is_called_homeless(real):
    for name in ("blue-1", "blue-2"):
        real.add_node(name, {ZONE: "a", "disk": "ssd", "gpu": "yes"})
    port = {"name": "app", "image": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}
    real.app("selector", node_selector={"disk": "ssd"})
    real.app("taint", node_selector={"gpu": "yes"})
    real.app("zone", pod_spec=real.disk("data", only_on=(ZONE, "a")))
    real.app("big", cpu="3")
    real.app("apart", 2, pod_spec=apart("apart"))
    real.app("port", 2, pod_spec={"containers": [port]})
    real.app("fits", 2)
    real.green = []
    real.add_node("green-1", {ZONE: "b"}, cpu="2")
    real.add_node("green-2", {ZONE: "b", "gpu": "yes"}, taints=(Taint("gpu"),))
    said = {f.objects[0].split("/")[2]: f.message for f in real.plan().findings if f.blocking}
    reasons = {
        "selector": "node selector",
        "taint": "taint",
        "zone": "volume",
        "big": "cpu",
        "apart": "anti-affinity",
        "port": "host port 80/TCP",
    }
    assert said.keys() == reasons.keys()
    assert all(reasons[app] in said[app] for app in reasons), said

    def pending():
        pods = real.kube.request("GET", "/api/v1/pods?fieldSelector=spec.nodeName%3D")["items"]
        return sorted(pod["metadata"]["labels"]["app"] for pod in pods)

    real.drain(allow={"no-capacity"})
    assert pending() == sorted(reasons)


def test_pods_that_fit_one_by_one_but_not_together_are_refused(virtual):
    for app in "abc":
        virtual.app(app, 2, cpu="1")
    virtual.green = []
    virtual.add_node("green-1", cpu="5")
    assert "together" in virtual.finding(virtual.plan(), "no-capacity").message


def test_room_that_may_come_free_is_a_warning(virtual):
    virtual.app("web", 2, cpu="2")
    virtual.green = []
    virtual.add_node("green-1")
    virtual.app("batch", kind="Job", cpu="3", node_selector={"pool": "green"})
    plan = virtual.plan()
    assert (plan.blocked, virtual.codes(plan)) == (False, {"capacity-doubt"})


def test_a_node_that_is_not_ready_yet_is_a_doubt_and_a_cordoned_one_no_help(virtual):
    virtual.app("web", 2)
    virtual.green = []
    virtual.add_node("green-1")
    virtual.kube.set_node_ready("green-1", False)
    assert virtual.codes(virtual.plan()) == {"capacity-doubt"}
    virtual.patch("Node", "green-1", {"spec": {"unschedulable": True}})
    assert virtual.codes(virtual.plan()) == {"no-capacity"}


@pytest.mark.parametrize("autoscaler", ["karpenter", "cluster-autoscaler"])
def test_an_autoscaler_may_make_room_but_not_for_pods_pinned_to_what_leaves(virtual, autoscaler):
    virtual.app("big", 2, cpu="3")
    virtual.app("pinned", 2, node_selector={"pool": "blue"})
    virtual.green = []
    if autoscaler == "karpenter":
        virtual.add_node("green-1", {"karpenter.sh/nodepool": "general"}, cpu="1")
    else:
        virtual.create("ConfigMap", "cluster-autoscaler-status", "kube-system")
    plan = virtual.plan()
    assert virtual.blockers(plan) == {("no-capacity", "deployment/default/pinned")}
    assert virtual.finding(plan, "needs-growth").objects == ("deployment/default/big",)
    assert "may-regrow" in virtual.codes(plan)


@pytest.mark.parametrize(
    ("labels", "taints", "blocks"),
    [({"disk": "ssd"}, [], False), ({}, [], True), ({"disk": "ssd"}, [Taint("gpu")], True)],
)
def test_a_pool_that_can_grow_counts_if_it_would_suit(labels, taints, blocks):
    with Sandbox("gke", clock="virtual") as box:
        blue = box.add_pool("blue", labels={"disk": "ssd"})
        box.add_workload(
            "web", replicas=2, node_selector={"disk": "ssd", "kubernetes.io/os": "linux"}
        )
        box.add_pool("green", size=0, autoscaling=Autoscaling(0, 3), labels=labels, taints=taints)
        assert blue.plan("delete").blocked == blocks


@pytest.fixture(params=["embedded", pytest.param("real", marks=pytest.mark.control_plane)])
def box(request):
    if request.param == "real":
        box = on_control_plane(request.getfixturevalue("control_plane"), Sandbox, "gke")
    else:
        box = Sandbox("gke", clock="virtual")
    with box:
        yield box


def test_parking_the_last_pool_passes_the_budget_of_dns_but_not_of_a_database(box):
    pool = box.add_pool("blue", size=2)
    system = {"namespace": "kube-system"}
    box.add_workload("coredns", replicas=2, max_unavailable=1, **system)
    box.add_workload("metrics", min_available=1, **system)
    box.add_workload("web", replicas=4)
    box.add_workload("db", replicas=3, kind="StatefulSet", max_unavailable=1)
    with pytest.raises(BlockedError) as caught:
        pool.scale_to_zero()
    assert [(f.code, f.objects[0]) for f in caught.value.findings] == [
        ("budget-starved", "statefulset/default/db")
    ]
    assert box.cordoned() == []
    pool.scale_to_zero(allow={"budget-starved:default/db"}, timeout=600)
    assert (box.machines("blue"), box.casualties()) == ([], [])


def test_a_pool_is_not_the_last_while_another_node_takes_pods():
    with Sandbox("gke", clock="virtual") as box:
        pool = box.add_pool("blue", labels={"role": "system"})
        options = {"namespace": "kube-system", "node_selector": {"role": "system"}}
        box.add_workload("coredns", replicas=2, max_unavailable=1, **options)
        box.add_pool("green")
        assert pool.plan("scale_to_zero").blocked


SIZES = st.tuples(st.integers(1, 6), st.integers(1, 6))


@settings(max_examples=300, deadline=None)
@given(
    st.lists(st.tuples(SIZES, st.sampled_from("ab")), max_size=3),
    st.lists(
        st.tuples(SIZES, st.integers(1, 2), st.sampled_from(["", "a", "b"]), st.booleans()),
        max_size=3,
    ),
)
def test_a_verdict_of_certain_or_of_fitting_is_borne_out_by_trying_every_placement(nodes, apps):
    snapshot = Snapshot(lambda: None)
    for index, ((cpu, memory), zone) in enumerate([((99, 99), ""), *nodes]):
        meta = {"name": str(index), "uid": str(index), "resourceVersion": "1"}
        status = {
            "allocatable": {"cpu": cpu * 2, "memory": memory * 2, "pods": 110},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        labels = {ZONE: zone, HOSTNAME: str(index)}
        snapshot.nodes.offer(Node.parse({"metadata": meta | {"labels": labels}, "status": status}))
    pods = [(app, copy) for app, (_, replicas, *_) in enumerate(apps) for copy in range(replicas)]
    for app, copy in pods:
        (cpu, memory), _, zone, keeps_apart = apps[app]
        name = f"{app}-{copy}"
        owner = {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": str(app),
            "controller": True,
        }
        meta = {"name": name, "uid": name, "namespace": "n", "resourceVersion": "1"}
        spec = {
            "nodeName": "0",
            "nodeSelector": {ZONE: zone} if zone else {},
            "containers": [{"resources": {"requests": {"cpu": cpu, "memory": memory}}}],
        } | (apart(str(app), ZONE) if keeps_apart else {})
        meta |= {"labels": {"app": str(app)}, "ownerReferences": [owner]}
        snapshot.pods.offer(Pod.parse({"metadata": meta, "spec": spec}))

    def works(placement):
        homes = [(app, node) for (app, _), node in zip(pods, placement, strict=True)]
        zones = [(app, nodes[node][1]) for app, node in homes if apps[app][3]]
        return (
            all(apps[app][2] in ("", nodes[node][1]) for app, node in homes)
            and len(zones) == len(set(zones))
            and all(
                sum(apps[app][0][kind] for app, home in homes if home == node) <= size[kind] * 2
                for node, (size, _) in enumerate(nodes)
                for kind in (0, 1)
            )
        )

    request = DrainRequest(Purpose.DRAIN, lambda node: node.name == "0", Consent(), DrainPolicy())
    fits = {each.fit for each in Simulation(snapshot, request, 0).packing.shortfalls.values()}
    possible = any(map(works, itertools.product(range(len(nodes)), repeat=len(pods))))
    if fits & {Fit.UNSCHEDULABLE, Fit.CROWDED}:
        assert not possible
    elif not fits:
        assert possible


@pytest.mark.parametrize("has_a_home", [True, False])
def test_karpenter_makes_room_only_if_it_has_a_node_that_is_not_its_own(virtual, has_a_home):
    unmanaged = {"key": "karpenter.sh/nodepool", "operator": "DoesNotExist"}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [unmanaged]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    labels = {"app.kubernetes.io/name": "karpenter"}
    virtual.app("karpenter", labels=labels, pod_spec={"affinity": affinity})
    virtual.app("big", cpu="3")
    virtual.green = []
    virtual.add_node("green-1", {} if has_a_home else {"karpenter.sh/nodepool": "a"}, cpu="1")
    homeless = {("no-capacity", f"deployment/default/{name}") for name in ("karpenter", "big")}
    assert virtual.blockers(virtual.plan()) == (set() if has_a_home else homeless)


def test_a_volume_with_half_a_claim_is_nobodys(scene):
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    volume |= {"hostPath": {"path": "/data"}, "claimRef": {"name": "data"}}
    scene.create("PersistentVolume", "data", spec=volume)
    assert scene.plan().findings == ()


def test_no_surge_where_anti_affinity_leaves_the_second_pod_no_node(virtual):
    rule = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "solo"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}
    virtual.green = []
    for name in ("blue-1", "blue-2"):
        virtual.add_node(name, {"zone": "a"})
    virtual.app("solo", pod_spec={"affinity": affinity})
    virtual.add_node("green-1", {"zone": "a"})
    assert "surge-unsafe" in virtual.codes(virtual.plan(surge=True))
    virtual.add_node("green-2", {"zone": "b"})
    assert virtual.plan(surge=True).findings == ()
