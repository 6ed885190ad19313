NEVER_STARTS = {"sandbox.nodepools.dev/start-seconds": "never"}
NEVER_STOPS = {"sandbox.nodepools.dev/stop-seconds": "never"}
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
STALE = {"uid": "00000000-0000-4000-8000-000000000000"}


def cause(response):
    [only] = response.json()["details"]["causes"]
    return response.status, only["reason"], only["message"]


def make_unready(kube, cluster, pod, healthy):
    status = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    kube.request(
        "PATCH", f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}/status", status
    )
    cluster.until(lambda: cluster.find(f"{BUDGETS}/web")["status"]["currentHealthy"] == healthy)


def test_an_evicted_pod_is_marked_and_a_second_eviction_is_accepted(kube, cluster, admin):
    kube.add_workload("web", kind="Pod", annotations=NEVER_STOPS)
    [pod] = cluster.pods("web")

    assert admin.evict(pod).status == 201
    assert cluster.pods("web")[0]["metadata"]["deletionGracePeriodSeconds"] == 30
    assert admin.evict(pod, gracePeriodSeconds=5).status == 201

    [pod] = cluster.pods("web")
    assert pod["metadata"]["deletionGracePeriodSeconds"] == 5
    assert "DisruptionTarget" in [each["type"] for each in pod["status"]["conditions"]]


def test_a_spent_budget_refuses_until_the_replacement_is_ready(kube, cluster, admin):
    kube.add_workload("web", replicas=3, max_unavailable=1)
    first, second, _ = cluster.pods("web")
    cluster.cordon("a")
    cluster.cordon("b")
    kube.add_workload("probe", kind="Pod", wait=False)
    cluster.until(lambda: cluster.pods("probe")[0]["status"].get("conditions"))

    assert admin.evict(first).status == 201
    cluster.until(lambda: cluster.find(f"{BUDGETS}/web")["status"]["currentHealthy"] == 2)
    refused = admin.evict(second)

    why = "The disruption budget web needs 2 healthy pods and has 2 currently"
    assert cause(refused) == (429, "DisruptionBudget", why)
    assert "Retry-After" not in refused.headers

    kube.request("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": None}})
    cluster.until(lambda: admin.evict(second).status == 201)
    assert kube.fewest_ready("web") == 2


def test_a_dry_run_spends_nothing(kube, cluster, admin):
    kube.add_workload("web", replicas=2, max_unavailable=1)

    assert [admin.evict(pod, dryRun=["All"]).status for pod in cluster.pods("web")] == [201, 201]
    assert kube.fewest_ready("web") == 2


def test_two_budgets_on_a_pod_give_a_bare_500(kube, cluster, admin):
    kube.add_workload("web", replicas=2, max_unavailable=1)
    everything = {"metadata": {"name": "all"}, "spec": {"selector": {}, "maxUnavailable": 1}}
    kube.request("POST", BUDGETS, everything)

    refused = admin.evict(cluster.pods("web")[0])

    assert refused.status == 500
    assert "more than one PodDisruptionBudget" in refused.json()["message"]
    assert not {"reason", "details"} & refused.json().keys()


def test_a_stale_uid_conflicts_and_still_spends_the_budget(kube, cluster, admin):
    kube.add_workload("web", replicas=2, max_unavailable=1)
    pod = cluster.pods("web")[0]

    refused = admin.evict(pod, preconditions=STALE)

    assert refused.status == 409
    assert "the UID in the precondition" in refused.json()["message"]
    status = cluster.find(f"{BUDGETS}/web")["status"]
    assert list(status["disruptedPods"]) == [pod["metadata"]["name"]]
    assert admin.evict(pod, preconditions=STALE).status == 429
    assert kube.ready_pods("web") == 2


def test_a_missing_pod_or_namespace_is_named(kube, admin):
    for namespace, kind in (("default", "pods"), ("nowhere", "namespaces")):
        refused = admin.evict({"metadata": {"name": "web", "namespace": namespace}})
        assert (refused.status, refused.json()["details"]["kind"]) == (404, kind)


def test_a_pending_pod_bypasses_its_budget(kube, cluster, admin):
    kube.add_workload("web", kind="Pod", min_available=1, annotations=NEVER_STARTS, wait=False)

    assert admin.evict(cluster.pods("web")[0]).status == 201


def test_a_lone_unready_pod_goes_only_under_always_allow(kube, cluster, admin):
    kube.add_workload("web", max_unavailable=1)
    [pod] = cluster.pods("web")
    make_unready(kube, cluster, pod, healthy=0)

    assert cause(admin.evict(pod))[2].endswith("needs 0 healthy pods and has 0 currently")

    policy = {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}
    kube.request("PATCH", f"{BUDGETS}/web", policy)
    assert admin.evict(pod).status == 201


def test_an_unready_pod_goes_free_while_its_budget_is_met(kube, cluster, admin):
    kube.add_workload("web", replicas=2, min_available=1)
    unready, ready = cluster.pods("web")
    make_unready(kube, cluster, unready, healthy=1)

    assert admin.evict(ready).status == 429
    assert admin.evict(unready, preconditions=STALE).headers["Retry-After"] == "10"
    assert admin.evict(unready).status == 201


def test_a_budget_that_needs_a_scale_fails_on_a_job(kube, cluster, admin):
    kube.add_workload("web", kind="Job", replicas=2, max_unavailable=1)

    assert admin.evict(cluster.pods("web")[0]).status == 429
    [condition] = cluster.find(f"{BUDGETS}/web")["status"]["conditions"]
    assert condition["reason"] == "SyncFailed"


def test_percentages_round_up(kube, cluster):
    kube.add_workload("web", replicas=3, max_unavailable="34%")
    kube.add_workload("api", replicas=3, min_available="34%")

    statuses = [cluster.find(f"{BUDGETS}/{name}")["status"] for name in ("web", "api")]
    assert [(s["desiredHealthy"], s["disruptionsAllowed"]) for s in statuses] == [(1, 2), (2, 1)]


def test_a_terminating_namespace_forbids_evictions(kube, cluster, admin):
    kube.add_workload("web", namespace="shop", kind="Pod", annotations=NEVER_STOPS)
    [pod] = cluster.pods("web", "shop")
    kube.request("DELETE", "/api/v1/namespaces/shop")

    cluster.until(lambda: admin.evict(pod).status != 201)

    assert cause(admin.evict(pod))[:2] == (403, "NamespaceTerminating")
