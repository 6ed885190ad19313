"""Pools of several kinds in one call, and what other calls make of Karpenter."""

import pytest

from nodepools import (
    ALL,
    ALL_KINDS,
    Autoscaling,
    BlockedError,
    PartialFailureError,
    Taint,
    UnreachableError,
)
from nodepools.events import Changed, NodeCordoned, PodEvicted
from tests.inside import inside
from tests.support.karpenter import Karpenter

SYSTEM = {"role": "system"}
DNS = {"k8s-app": "kube-dns"}
OWN = {"karpenter.sh/nodepool": "default"}
EVERYTHING = ["asg:workers", "karpenter:default", "system"]
STARVED = {"budget-starved"}


def add_dns(box, **options):
    box.add_workload("coredns", namespace="kube-system", replicas=2, labels=DNS, **options)


def mixed(box, *, system_kind="managed", dns_on_karpenter=False):
    """Karpenter and DNS on a pool of their own, and an app on each of two others."""
    box.add_pool("default", kind="karpenter", size=2, limits={"cpu": 100})
    box.add_workload("web", replicas=2, max_unavailable=1)
    if dns_on_karpenter:
        add_dns(box)
    box.add_pool("system", kind=system_kind, size=2, labels=SYSTEM)
    box.add_workload("karpenter", namespace="kube-system", replicas=2, node_selector=SYSTEM)
    if not dns_on_karpenter:
        add_dns(box, node_selector=SYSTEM)
    workers = {"size": 2, "autoscaling": Autoscaling(1, 4), "labels": {"role": "db"}}
    box.add_pool("workers", kind="managed" if system_kind == "asg" else "asg", **workers)
    box.add_workload("db", replicas=2, node_selector={"role": "db"})
    return box.open_cluster()


def ready(box):
    system = [box.ready_pods(name, "kube-system") for name in ("karpenter", "coredns")]
    return [*system, box.ready_pods("web"), box.ready_pods("db")]


def is_change(event, pool, words):
    return (
        isinstance(event, Changed) and event.subject.endswith(pool) and words in event.description
    )


def first(events, pool, words):
    return next(index for index, event in enumerate(events) if is_change(event, pool, words))


def test_it_sleeps_and_wakes_in_one_call_each(either):
    cluster, events, claims_when_evicted = mixed(either), [], {}
    karpenter = Karpenter(either)

    def watch(event):
        events.append(event)
        if isinstance(event, PodEvicted):
            claims_when_evicted[event.pod] = len(karpenter.claims())

    cluster.scale_to_zero(cluster.pools(kind="any"), allow=STARVED, on_event=watch)

    assert [either.machines(name) for name in EVERYTHING] == [[], [], []]
    assert (either.casualties(), karpenter.evicted, len(claims_when_evicted)) == ([], [], 8)
    assert {n for pod, n in claims_when_evicted.items() if pod.startswith("kube-system/")} == {0}
    cordon = next(index for index, each in enumerate(events) if isinstance(each, NodeCordoned))
    assert first(events, ":default", "limits.cpu") < cordon > first(events, ":workers", "suspend")

    events.clear()
    result = cluster.restore(cluster.pools(kind="any"), on_event=events.append)

    assert ready(either) == [2, 2, 2, 2]
    order = [("/system", "remove its record"), (":workers", "resize"), (":default", "limits")]
    assert (times := [first(events, *each) for each in order]) == sorted(times)
    assert (list(result.results), result.findings) == (EVERYTHING, ())


def test_a_self_managed_group_may_be_the_one_that_holds_them(eks):
    cluster, events = mixed(eks, system_kind="asg"), []
    cluster.scale_to_zero(cluster.pools(kind="any"), allow=STARVED)

    cluster.restore(cluster.pools(kind="any"), on_event=events.append)

    assert first(events, "asg:system", "remove its record") < first(events, "/workers", "resize")
    assert (ready(eks), eks.casualties()) == ([2, 2, 2, 2], [])


def test_dns_that_runs_only_on_karpenters_machines_moves_first(eks):
    cluster = mixed(eks, dns_on_karpenter=True)

    cluster.scale_to_zero(cluster.pools(kind="any"), allow=STARVED)

    assert [eks.machines(name) for name in EVERYTHING] == [[], [], []]
    cluster.restore(cluster.pools(kind="any"))
    assert (ready(eks), eks.casualties()) == ([2, 2, 2, 2], [])


@pytest.mark.parametrize("pools", [["karpenter:default"], ["karpenter:default", "system"]])
@pytest.mark.parametrize("policy", ["ClusterFirst", "Default"])
def test_dns_with_nowhere_to_go_is_refused_if_karpenter_needs_it(eks, pools, policy):
    eks.add_pool("default", kind="karpenter", size=2)
    add_dns(eks, node_selector=OWN)
    eks.add_pool("system", size=1, labels=SYSTEM)
    on_system = {"node_selector": SYSTEM, "pod_spec": {"dnsPolicy": policy}}
    eks.add_workload("karpenter", namespace="kube-system", **on_system)

    plan = eks.open_cluster().plan("scale_to_zero", pools)

    blockers = [each.code for each in plan.findings if each.blocking]
    assert blockers == (["last-backend"] if policy == "ClusterFirst" else [])


def test_karpenter_is_not_evicted_from_its_own_last_machines(eks):
    pool = eks.add_pool("default", kind="karpenter", size=2)
    eks.add_workload("karpenter", namespace="kube-system", replicas=2)

    with pytest.raises(BlockedError, match="could not end its machines"):
        pool.scale_to_zero()


@pytest.mark.parametrize("drain", [True, False])
def test_the_pool_that_holds_karpenter_stays_if_its_machines_do(eks, codes, drain):
    cluster = mixed(eks)
    Karpenter(eks).stop()

    with pytest.raises(PartialFailureError) as caught:
        cluster.scale_to_zero(EVERYTHING, allow=STARVED if drain else (), drain=drain)

    results = caught.value.results
    assert codes(results["karpenter:default"].error) == ["controller-down"]
    assert codes(results["system"].error) == ["goes-later"]
    assert (len(eks.machines("system")), ready(eks)[:2]) == (2, [2, 2])
    assert results["asg:workers"].done == drain


def test_without_a_drain_karpenters_machines_go_first(eks):
    cluster, events = mixed(eks), []

    cluster.delete_pools(
        EVERYTHING, drain=False, on_event=events.append, allow={"node-role-unmapped"}
    )

    assert eks.pools() == []
    assert first(events, ":default", "delete the NodePool") < first(events, "/system", "delete")


def test_they_are_deleted_in_that_order_too(eks):
    cluster = mixed(eks)

    cluster.delete_pools(EVERYTHING, allow={"budget-starved", "no-capacity"})

    assert (eks.pools(), eks.casualties()) == ([], [])


@pytest.mark.parametrize("dns_on_karpenter", [False, True])
def test_calls_that_never_wait_keep_the_order(eks, dns_on_karpenter):
    mixed(eks, dns_on_karpenter=dns_on_karpenter)

    def step_by_step(verb, **options):
        for _ in range(200):
            if getattr(eks.open_cluster(), verb)(EVERYTHING, wait=False, **options).done:
                return
            eks.advance(15)
        pytest.fail(f"{verb} never ends")

    step_by_step("scale_to_zero", allow=STARVED)
    assert [eks.machines(name) for name in EVERYTHING] == [[], [], []]
    step_by_step("restore")
    assert (ready(eks), eks.casualties()) == ([2, 2, 2, 2], [])


@pytest.mark.parametrize("by_name", [False, True])
def test_pools_that_were_empty_do_not_keep_the_others_asleep(eks, by_name):
    cluster = mixed(eks)
    eks.add_pool("none", size=0)
    eks.add_pool("none", kind="asg", size=0)
    eks.add_pool("none", kind="karpenter", size=0, static=True)
    eks.add_pool("shut", kind="karpenter", size=0, limits={"cpu": 0})
    pools = cluster.pools(kind="any") if by_name else ALL_KINDS

    cluster.scale_to_zero(pools, allow=STARVED)
    cluster.restore(pools)

    assert ready(eks) == [2, 2, 2, 2]
    empty = ["none", "asg:none", "karpenter:none", "karpenter:shut"]
    assert [eks.machines(name) for name in empty] == [[]] * 4


def test_all_kinds_skips_what_can_never_be_parked(sandbox):
    aks = sandbox("aks")
    aks.add_pool("system", size=1, mode="System")
    aks.add_pool("user", size=1)
    aks.add_pool("default", kind="karpenter", size=1)
    aks.add_pool("own", kind="karpenter", size=1, built_in=True)

    result = aks.open_cluster().scale_to_zero(ALL_KINDS)

    machines = {name: len(aks.machines(name)) for name in result.results}
    assert machines == {"system": 1, "user": 0, "karpenter:default": 0, "karpenter:own": 1}


def test_all_kinds_never_passes_over_a_kind_that_it_cannot_list(eks):
    cluster = mixed(eks)
    eks.stop_api_server()

    with pytest.raises(UnreachableError):
        cluster.scale_to_zero(ALL_KINDS, drain=False)

    assert eks.writes() == []


def test_all_means_managed_pools_and_names_the_rest(eks):
    eks.add_pool("default", kind="karpenter", size=1)
    eks.add_pool("idle", kind="karpenter", size=0)
    eks.add_pool("workers", kind="asg", size=1)
    eks.add_pool("blue", size=1)
    before = {name: eks.machines(name) for name in ("karpenter:default", "asg:workers")}

    result = eks.open_cluster().scale_to_zero(ALL)

    left = {f.objects[0].rpartition("/")[2]: f for f in result.findings if f.code == "left-running"}
    assert (list(result.results), sorted(left)) == (["blue"], [*sorted(before), "karpenter:idle"])
    for name, machines in before.items():
        assert eks.machines(name) == machines
        assert machines[0] in left[name].message
        assert "nodepools.ALL_KINDS" in left[name].fix


def test_all_names_the_pools_that_it_leaves_parked(eks):
    cluster = mixed(eks)
    cluster.scale_to_zero(EVERYTHING, allow=STARVED)

    result = cluster.restore(ALL)

    named = [each.objects for each in result.findings if each.code == "still-parked"]
    assert {(f"{cluster.id}/{name}",) for name in EVERYTHING[:2]} <= {*named}
    assert eks.machines("asg:workers") == eks.machines("karpenter:default") == []


@pytest.mark.parametrize(
    ("options", "selector", "has_room"),
    [
        ({}, {}, True),
        ({}, {"karpenter.sh/nodepool": "spare", "karpenter.sh/capacity-type": "on-demand"}, True),
        ({"labels": {"team": "web"}}, {"team": "web"}, True),
        ({}, {"team": "web"}, False),
        ({"taints": [Taint("gpu")]}, {}, False),
        ({"limits": {"cpu": 0}}, {}, False),
        ({"static": True}, {}, False),
    ],
)
def test_a_drain_counts_on_the_nodepools_that_suit_its_pods(
    eks, codes, options, selector, has_room
):
    blue = eks.add_pool("blue", size=1, labels=selector)
    eks.add_workload("web", replicas=2, node_selector=selector)
    eks.add_pool("spare", kind="karpenter", size=0, **options)

    found = codes(blue.plan("delete"))

    assert ("needs-growth" in found, "no-capacity" in found) == (has_room, not has_room)


def test_pods_move_from_a_managed_pool_to_new_machines_of_karpenters(eks):
    blue = eks.add_pool("blue", size=2)
    eks.add_workload("web", replicas=2, max_unavailable=1)
    eks.add_pool("default", kind="karpenter", size=0)

    blue.delete()

    assert (eks.ready_pods("web"), eks.fewest_ready("web")) == (2, 1)


def test_a_parked_nodepool_is_no_room(eks, codes):
    blue = eks.add_pool("blue", size=1)
    eks.add_workload("web", replicas=2)
    eks.add_pool("system", size=1, taints=[Taint("system")])
    tolerant = {"tolerations": [{"operator": "Exists", "key": "system"}]}
    eks.add_workload("karpenter", namespace="kube-system", pod_spec=tolerant)
    eks.add_pool("default", kind="karpenter", size=0).scale_to_zero()

    assert "no-capacity" in codes(blue.plan("delete"))


@pytest.mark.parametrize(("taints", "code"), [((), "needs-growth"), ([Taint("db")], "no-capacity")])
def test_a_self_managed_group_that_autoscales_is_room(eks, codes, taints, code):
    blue = eks.add_pool("blue", size=2)
    eks.add_workload("web", replicas=2, cpu="3")
    tags = {"k8s.io/cluster-autoscaler/enabled": "true"}
    eks.add_pool("w", kind="asg", size=1, autoscaling=Autoscaling(1, 5), tags=tags, taints=taints)

    assert code in codes(blue.plan("delete"))


def test_deleting_the_cluster_names_the_groups_that_outlive_it(eks):
    group = eks.add_pool("workers", kind="asg", size=1)

    result = eks.open_cluster().delete()

    assert [f.objects for f in result.findings if f.code == "left-running"] == [(group.id,)]


def test_a_slash_at_the_end_is_a_part_of_a_name_that_can_have_it(eks):
    names = [eks.open_pool(f"{eks.cluster_id}/{name}/").name for name in ("asg:a", "karpenter:a")]

    assert names == ["asg:a/", "karpenter:a"]
    assert eks.open_pool("asg:a/b").name == "asg:a/b"


@pytest.mark.parametrize(("size", "after"), [(0, 5), (0, 12), (0, 30), (1, 135), (1, 180)])
def test_a_limit_that_comes_back_while_the_others_go_is_noticed(eks, codes, size, after):
    eks.add_pool("system", size=1, labels=SYSTEM)
    eks.add_workload("karpenter", namespace="kube-system")
    eks.add_workload("web", replicas=2, annotations={"sandbox.nodepools.dev/stop-seconds": "25"})
    eks.add_pool("default", kind="karpenter", size=size, limits={"cpu": 100})
    Karpenter(eks).self_heal(after=after)

    with pytest.raises(PartialFailureError) as caught:
        eks.open_cluster().scale_to_zero(ALL_KINDS)

    assert codes(caught.value.results["karpenter:default"].error) == ["limit-reverted"]
    assert eks.machines("system") or not eks.machines("karpenter:default")


def test_a_blocked_nodepool_keeps_the_others_running(eks):
    cluster = mixed(eks)
    Karpenter(eks).patch("default", {"metadata": {"annotations": {"nodepools/pause": "{"}}})

    with pytest.raises(BlockedError) as caught:
        cluster.scale_to_zero(ALL_KINDS, drain=False)

    assert not caught.value.changed


@pytest.mark.parametrize(
    ("status", "message"), [(500, "webhook"), (429, "storage is (re)initializing")]
)
def test_managed_pools_do_not_wait_for_karpenters_api(eks, refuse, status, message):
    blue = eks.add_pool("blue", size=1)
    eks.add_workload("web")
    eks.add_pool("default", kind="karpenter", size=0)
    refuse(status, message, lambda request: "/karpenter.sh/v1/" in request.path)

    assert blue.plan("delete").steps
    blue.cluster.scale_to_zero(ALL, allow={"workload-unhealthy"})
    result = blue.cluster.restore(ALL)

    assert (len(eks.machines("blue")), result.elapsed < 200) == (1, True)


def test_a_webhook_that_admits_nodepools_goes_last_and_wakes_first(eks, refuse):
    cluster, kube = mixed(eks), inside(eks).kubernetes
    eks.add_workload("policy", namespace="kube-system", node_selector=SYSTEM)
    service = {"selector": {"app": "policy"}, "ports": [{"port": 443}]}
    path = "/api/v1/namespaces/kube-system/services"
    kube.request("POST", path, {"metadata": {"name": "policy"}, "spec": service})
    hook = {
        "name": "policy.example.com",
        "failurePolicy": "Fail",
        "clientConfig": {"service": {"name": "policy", "namespace": "kube-system"}},
        "rules": [{"apiGroups": ["karpenter.sh"], "operations": ["*"], "resources": ["*"]}],
    }
    path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    kube.request("POST", path, {"metadata": {"name": "policy"}, "webhooks": [hook]})

    def is_unadmitted(request):
        is_ours = request.method == "PATCH" and "fieldManager" in request.query
        return is_ours and not any(p.is_serving for p in kube.peek("Pod") if "policy" in p.name)

    refuse(500, "failed calling webhook", is_unadmitted)

    cluster.scale_to_zero(ALL_KINDS, allow=STARVED)
    cluster.restore(ALL_KINDS)

    assert ready(eks) == [2, 2, 2, 2]


def test_a_drain_of_several_pauses_the_idle_one_too(eks):
    eks.add_pool("a", kind="karpenter", size=1)
    eks.add_workload("web", replicas=2)
    eks.add_pool("idle", kind="karpenter", size=0, weight=50)
    eks.add_pool("open", kind="karpenter", size=0)

    eks.open_cluster().drain(["karpenter:a", "karpenter:idle"])

    assert (eks.machines("idle"), eks.ready_pods("web")) == ([], 2)


@pytest.mark.parametrize(
    ("rule", "value", "has_room"),
    [
        (("NotIn", "web"), "web", False),
        (("NotIn", "db"), "web", True),
        (("In", "db", "web"), "web", True),
        (("Exists",), "web", True),
        (("DoesNotExist",), "web", False),
        (("Gt", "4"), "4", False),
        (("Gt", "4"), "8", True),
    ],
)
def test_a_nodepools_requirements_count(eks, codes, rule, value, has_room):
    blue = eks.add_pool("blue", size=1, labels={"team": value})
    eks.add_workload("web", replicas=2, node_selector={"team": value})
    eks.add_pool("spare", kind="karpenter", size=0)
    requirements = [{"key": "team", "operator": rule[0], "values": rule[1:]}]
    Karpenter(eks).patch("spare", {"spec": {"template": {"spec": {"requirements": requirements}}}})

    assert ("no-capacity" not in codes(blue.plan("delete"))) == has_room


@pytest.mark.parametrize(
    ("limits", "pods", "has_room"),
    [
        ({"cpu": 8}, {"cpu": "20"}, False),
        ({"cpu": 24}, {"cpu": "20"}, False),
        ({"cpu": 64}, {"cpu": "20"}, True),
        ({"nvidia.com/gpu": 0}, {"gpus": 1}, False),
        ({"nvidia.com/gpu": 0}, {}, True),
        ({}, {"node_selector": {"eks.amazonaws.com/capacityType": "ON_DEMAND"}}, False),
    ],
)
def test_its_limits_count_and_it_has_no_managed_groups_labels(eks, codes, limits, pods, has_room):
    eks.add_machine_type("big", cpu=48, gpus=2)
    blue = eks.add_pool("blue", size=1, machine_type="big")
    eks.add_workload("web", replicas=2, **pods)
    eks.add_pool("spare", kind="karpenter", size=0, limits=limits)

    assert ("no-capacity" not in codes(blue.plan("delete"))) == has_room


def test_a_plan_lists_karpenters_machines_first(eks):
    plan = mixed(eks).plan("scale_to_zero", ALL_KINDS)

    removals = [step.subject for step in plan.steps if step.description.startswith("remove")]
    assert removals[0].endswith("karpenter:default")
