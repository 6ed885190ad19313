"""The stand-in for Karpenter, seen through the raw API."""

import pytest

from nodepools import Autoscaling, InvalidInputError, NotFoundError, Taint
from nodepools.testing import Sandbox
from nodepools.testing._kubernetes.objects import ApiError, dig
from tests.inside import inside
from tests.support.karpenter import CLAIMS, POOLS, Karpenter, with_real_crds

POOL = "karpenter.sh/nodepool"
NO_CPU = {"spec": {"limits": {"cpu": "0"}}}


def add(box, name="default", **options):
    box.add_pool(name, kind="karpenter", **options)
    return Karpenter(box)


def until(box, condition):
    parts = inside(box)
    parts.timeline.wait_for(condition, "the test's condition", max(3600 * parts.emulator.pace, 30))


def api(box, *request):
    return inside(box).kubernetes.request(*request)


def status_of(box, *request):
    with pytest.raises(ApiError) as refusal:
        api(box, *request)
    return refusal.value.status


def true_conditions(obj):
    return {each["type"] for each in obj["status"]["conditions"] if each["status"] == "True"}


def test_a_pool_is_at_rest_at_once_on_every_cloud(box):
    taint = Taint("team", "data")
    karpenter = add(box, labels={"a": "b"}, taints=[taint], tags={"c": "d"}, machine_type="big")
    pool, nodes = karpenter.pool("default"), inside(box).kubernetes.nodes()
    assert (pool.is_ready, pool.labels, pool["status"]["nodes"]) == (True, {"c": "d"}, 3)
    assert box.pools() == ["karpenter:default"]
    assert sorted(box.machines("default")) == [node.name for node in nodes]
    for node, claim in zip(nodes, karpenter.claims("default"), strict=True):
        assert {"Launched", "Registered", "Initialized"} <= true_conditions(claim)
        assert node["spec"] == {
            "providerID": claim["status"]["providerID"],
            "taints": [taint.to_dict()],
        }
        assert (node.finalizers, node.owners[0]["uid"]) == (["karpenter.sh/termination"], claim.uid)
        wanted = {"a": "b", POOL: "default", "node.kubernetes.io/instance-type": "big"}
        assert wanted.items() <= node.labels.items()
    box.advance(3600)
    assert len(box.machines("default")) == 3
    assert not inside(box).timeline._agenda


@pytest.mark.parametrize(
    "options",
    [
        {"autoscaling": Autoscaling(1, 3)},
        {"consolidate_after": "soon"},
        {"budgets": ["0"]},
        {"limits": {"cpu": "much"}},
        {"static": True, "limits": {"cpu": 4}},
    ],
)
def test_bad_options_are_refused(eks, options):
    with pytest.raises(InvalidInputError):
        add(eks, **options)
    assert eks.pools() == []


def test_the_api_is_as_karpenters_crds_make_it(either, connect):
    admin = connect(inside(either).kubernetes)

    def groups():
        return [each["name"] for each in admin.send("GET", "/apis").json()["groups"]]

    absent = admin.send("GET", POOLS.path(name="x"))
    assert (absent.status, absent.data) == (404, b"404 page not found\n")
    assert "karpenter.sh" not in groups()
    with_real_crds(either)
    karpenter = add(either, size=1, limits={"cpu": 8})
    add(either, "fixed", size=0, static=True)
    until(either, lambda: "karpenter.sh" in groups())
    assert admin.send("GET", POOLS.path(name="x")).json()["details"]["kind"] == "nodepools"
    pool, path = karpenter.pool("default"), POOLS.path(name="default")
    assert dig(pool, "spec.disruption.budgets") == [{"nodes": "10%"}]
    assert status_of(either, "PATCH", path, {"spec": {"replicas": 1, "limits": None}}) == 422
    assert status_of(either, "PATCH", POOLS.path(name="fixed"), NO_CPU) == 422
    claim = CLAIMS.path(name=karpenter.claims()[0].name)
    assert status_of(either, "PATCH", claim, {"spec": {"expireAfter": "1h"}}) == 422
    lifted = api(either, "PATCH", f"{path}?fieldManager=x", {"spec": {"limits": {"cpu": None}}})
    assert lifted["spec"]["limits"] == {}
    stale = {"metadata": {"resourceVersion": str(pool.version)}, **NO_CPU}
    assert status_of(either, "PATCH", path, stale) == 409
    assert status_of(either, "DELETE", path, {"preconditions": {"uid": "other"}}) == 409


def test_pods_get_machines_and_a_deleted_pool_is_drained(either):
    karpenter = add(either, size=0, weight=10, limits={"cpu": 8})
    add(either, "light", size=0)
    add(either, "tainted", size=0, weight=50, taints=[Taint("gpu")])
    either.add_workload("web", replicas=5, cpu="2", max_unavailable=1)
    assert [len(either.machines(name)) for name in ("default", "light", "tainted")] == [2, 1, 0]
    pods = [
        pod
        for node in either.machines("default")
        for pod in inside(either).kubernetes.pods_on(node)
    ]
    karpenter.delete("default", propagationPolicy="Foreground")
    assert karpenter.pool("default").is_terminating
    until(either, lambda: not karpenter.pool("default"))
    # A garbage collector that is just hearing of the CRDs may release the pool before its claims.
    if inside(either).kubernetes.collects_new_kinds_late:
        until(either, lambda: not karpenter.claims("default"))
    assert karpenter.claims("default") == []
    assert sorted(karpenter.evicted) == sorted(f"default/{pod.name}" for pod in pods)
    assert (either.casualties(), either.fewest_ready("web")) == ([], 4)
    assert len(either.machines("light")) == len(inside(either).kubernetes.nodes()) == 3


def test_background_and_orphan_deletion(either):
    karpenter = add(either, size=1)
    add(either, "kept", size=1)
    karpenter.stop()
    karpenter.delete("default")
    karpenter.delete("kept", propagationPolicy="Orphan")
    until(
        either, lambda: karpenter.claims("default")[0].is_terminating and not karpenter.pool("kept")
    )
    assert (karpenter.pool("default"), len(either.machines("default"))) == (None, 1)
    karpenter.start()
    until(either, lambda: not karpenter.claims("default"))
    assert either.pools() == ["karpenter:kept"]
    assert [(each.owners, each.is_terminating) for each in karpenter.claims()] == [([], False)]


def test_meddlers(either):
    karpenter = add(either, size=0, limits={"cpu": 8})
    add(either, "system", size=0, built_in=True)
    karpenter.self_heal("default", after=60, recreate=True)
    karpenter.one_late_claim("default")
    karpenter.patch("default", {"metadata": {"annotations": {"a": "b"}}, **NO_CPU})
    until(either, lambda: karpenter.pool("default")["spec"]["limits"] == {"cpu": 8})
    healed = karpenter.pool("default")
    assert (healed.annotations["a"], len(karpenter.claims())) == ("b", 1)
    assert "argocd-controller" in [each["manager"] for each in healed["metadata"]["managedFields"]]
    karpenter.delete("default")
    until(either, lambda: (pool := karpenter.pool("default")) and pool.is_ready)
    karpenter.revert_built_in()
    karpenter.patch("system", NO_CPU)
    until(either, lambda: "limits" not in karpenter.pool("system")["spec"])
    karpenter.refuse_built_in()
    assert status_of(either, "PATCH", POOLS.path(name="system"), NO_CPU) == 403
    karpenter.patch("default", NO_CPU)


def test_a_changed_template_replaces_every_node(either):
    karpenter = add(either, size=2)
    either.add_workload("web", replicas=2, cpu="3", max_unavailable=1)
    old = set(either.machines("default"))
    karpenter.patch("default", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})
    until(either, lambda: any(claim.condition("Drifted") for claim in karpenter.claims()))
    until(
        either, lambda: old.isdisjoint(either.machines("default")) and either.ready_pods("web") == 2
    )
    assert (len(either.machines("default")), either.casualties()) == (2, [])


def test_the_embedded_back_end_on_the_real_clock():
    with Sandbox("gke") as box:
        karpenter = add(box, size=0)
        box.add_workload("web")
        karpenter.delete("default")
        until(box, lambda: not box.pools())


def test_a_deleted_node_ends_in_order_and_within_its_budget(eks):
    karpenter = add(eks, size=1, limits={"cpu": "0"})
    eks.add_workload("web", min_available=1)
    api(eks, "DELETE", f"/api/v1/nodes/{eks.machines('default')[0]}")
    eks.advance(3600)
    [claim], [node] = karpenter.claims(), inside(eks).kubernetes.nodes()
    assert (claim.is_terminating, claim.condition("Drained")["status"]) == (True, "Unknown")
    assert node["spec"]["taints"] == [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]
    assert karpenter.pool("default")["status"]["nodes"] == 0
    api(eks, "DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web")
    eks.advance(30)
    ending = {"Drained", "VolumesDetached", "InstanceTerminating"}
    assert ending <= true_conditions(karpenter.claims()[0])
    assert eks.machines("default") == [node.name]
    eks.advance(300)
    assert eks.machines("default") == karpenter.claims() == inside(eks).kubernetes.nodes() == []


def test_a_static_pool_keeps_its_size_and_sheds_empty_nodes_first(eks):
    karpenter = add(eks, static=True, consolidate_after="0s")
    eks.add_workload("web")
    eks.resize_pool("default", 1)
    eks.advance(600)
    assert (len(eks.machines("default")), karpenter.evicted) == (1, [])
    karpenter.patch("default", {"spec": {"replicas": 5, "limits": {"nodes": "2"}}})
    eks.advance(600)
    assert len(eks.machines("default")) == 2


@pytest.mark.parametrize(("budgets", "left"), [(None, 2), ([{"nodes": "0"}], 4)])
def test_empty_nodes_are_consolidated(eks, budgets, left):
    add(eks, size=4, consolidate_after="0s", budgets=budgets)
    eks.add_workload("web")
    *_, spared, cordoned = sorted(eks.machines("default"))
    mark = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    api(eks, "PATCH", f"/api/v1/nodes/{spared}", {"metadata": mark})
    api(eks, "PATCH", f"/api/v1/nodes/{cordoned}", {"spec": {"unschedulable": True}})
    eks.advance(900)
    assert len(eks.machines("default")) == left
    assert spared in eks.machines("default")


@pytest.mark.parametrize("needed", ["karpenter", "coredns"])
def test_the_controller_needs_its_own_pod_and_dns(eks, needed):
    eks.add_pool("system", size=1)
    for name in ("karpenter", "coredns"):
        eks.add_workload(name, namespace="kube-system")
    for query in ("fieldSelector=metadata.name=karpenter", "labelSelector=app=karpenter"):
        assert len(api(eks, "GET", f"/apis/apps/v1/deployments?{query}")["items"]) == 1
    karpenter = add(eks, size=1, taints=[Taint("apps")])
    deployment = f"/apis/apps/v1/namespaces/kube-system/deployments/{needed}"
    api(eks, "PATCH", deployment, {"spec": {"replicas": 0}})
    karpenter.delete("default")
    eks.advance(3600)
    assert len(eks.machines("default")) == 1
    api(eks, "PATCH", deployment, {"spec": {"replicas": 1}})
    eks.advance(300)
    assert eks.pools() == ["system"]


def test_no_machine_comes_while_the_cloud_has_none(eks):
    karpenter = add(eks, size=0)
    eks.run_out_of_machines()
    eks.add_workload("web", wait=False)
    eks.advance(1000)
    assert (eks.machines("default"), len(karpenter.claims())) == ([], 1)
    eks.heal()
    until(eks, lambda: eks.ready_pods("web"))


def test_pools_vanish(either):
    karpenter = add(either, size=1)
    either.add_workload("web")
    either.remove_pool("default")
    assert (either.pools(), karpenter.claims(), len(either.casualties())) == ([], [], 1)
    add(either, size=1)
    either.recreate_cluster()
    assert either.pools() == []
    until(either, lambda: "karpenter.sh" not in str(api(either, "GET", "/apis")))
    add(either, size=2)
    assert len(either.machines("default")) == 2


def test_a_bare_name_means_the_managed_pool_first(eks):
    add(eks, size=1)
    with pytest.raises(InvalidInputError, match="no operations"):
        eks.occupy(60, "default")
    eks.add_pool("default", size=2)
    assert [len(eks.machines(name)) for name in ("default", "karpenter:default")] == [2, 1]
    with pytest.raises(NotFoundError):
        eks.machines("other")
