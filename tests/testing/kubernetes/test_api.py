import pytest
import urllib3

from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools.testing._kubernetes.objects import ApiError

MAPS = "/api/v1/namespaces/default/configmaps"


def add_map(kube, name, **metadata):
    return kube.request("POST", MAPS, {"metadata": {"name": name, **metadata}})


def names(listing):
    return [item["metadata"]["name"] for item in listing["items"]]


def refusal(kube, *request):
    with pytest.raises(ApiError) as caught:
        kube.request(*request)
    return caught.value.status, caught.value.body["reason"]


def test_refusals_carry_their_reason(kube):
    stale = add_map(kube, "one")["metadata"]["resourceVersion"]
    kube.request("PATCH", f"{MAPS}/one", {"data": {"a": "b"}})
    late = {"metadata": {"resourceVersion": stale}, "data": {"a": "c"}}
    wrong_uid = {"preconditions": {"uid": "other"}}

    assert refusal(kube, "POST", MAPS, {"metadata": {"name": "one"}}) == (409, "AlreadyExists")
    assert refusal(kube, "POST", MAPS, {"metadata": {"name": "One"}}) == (422, "Invalid")
    assert refusal(kube, "GET", f"{MAPS}/two") == (404, "NotFound")
    assert refusal(kube, "GET", f"{MAPS}?labelSelector=a%20b") == (400, "BadRequest")
    assert refusal(kube, "PATCH", f"{MAPS}/one", late) == (409, "Conflict")
    assert refusal(kube, "DELETE", f"{MAPS}/one", wrong_uid) == (409, "Conflict")
    assert refusal(kube, "PATCH", f"{MAPS}/one", {"metadata": {"uid": "other"}}) == (422, "Invalid")


def test_a_dry_run_and_an_empty_patch_change_nothing(kube):
    before = add_map(kube, "one")

    preview = kube.request("PATCH", f"{MAPS}/one?dryRun=All", {"data": {"a": "b"}})
    kube.request("DELETE", f"{MAPS}/one?dryRun=All")
    kube.request("POST", f"{MAPS}?dryRun=All", {"metadata": {"name": "two"}})

    assert preview["data"] == {"a": "b"}
    assert kube.request("PATCH", f"{MAPS}/one", {}) == before
    assert names(kube.request("GET", MAPS)) == ["one"]


def test_a_json_patch_is_all_or_nothing(kube, admin):
    add_map(kube, "one", labels={"a/b": "old"})

    def replace(expected):
        steps = [
            {"op": "test", "path": "/metadata/labels/a~1b", "value": expected},
            {"op": "replace", "path": "/metadata/labels/a~1b", "value": "new"},
        ]
        return admin.send("PATCH", f"{MAPS}/one", steps, "application/json-patch+json")

    assert replace("other").status == 422
    assert replace("old").json()["metadata"]["labels"] == {"a/b": "new"}


def test_a_finalizer_holds_an_object_until_it_is_removed(kube):
    add_map(kube, "one", finalizers=["example.com/hold"])

    assert "deletionTimestamp" in kube.request("DELETE", f"{MAPS}/one")["metadata"]
    kube.request("PATCH", f"{MAPS}/one", {"metadata": {"finalizers": None}})
    assert names(kube.request("GET", MAPS)) == []


def test_selectors_filter_a_list(kube):
    add_map(kube, "one", labels={"tier": "web", "old": ""})
    add_map(kube, "two", labels={"tier": "db"})
    add_map(kube, "zero")

    for query, expected in {
        "labelSelector=tier%3Dweb": ["one"],
        "labelSelector=tier!%3Dweb": ["two", "zero"],
        "labelSelector=tier+in+(web,+db),!old": ["two"],
        "labelSelector=tier+notin+(db),tier": ["one"],
        "fieldSelector=metadata.name!%3Done": ["two", "zero"],
    }.items():
        assert names(kube.request("GET", f"{MAPS}?{query}")) == expected, query


def test_pages_show_one_moment(kube):
    for name in ("c", "a", "b"):
        add_map(kube, name)

    first = kube.request("GET", f"{MAPS}?limit=2")
    add_map(kube, "d")
    second = kube.request("GET", f"{MAPS}?limit=2&continue={first['metadata']['continue']}")

    assert (names(first), names(second)) == (["a", "b"], ["c"])
    assert second["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}
    assert "kind" not in first["items"][0]


def test_a_watch_reports_objects_entering_and_leaving_its_selector(kube, admin):
    version = add_map(kube, "one")["metadata"]["resourceVersion"]
    kube.request("PATCH", f"{MAPS}/one", {"metadata": {"labels": {"seen": "yes"}}})
    events = admin.watch(f"{MAPS}?watch=true&labelSelector=seen&resourceVersion={version}")

    add_map(kube, "other")
    kube.request("PATCH", f"{MAPS}/one", {"data": {"a": "b"}})
    kube.request("PATCH", f"{MAPS}/one", {"metadata": {"labels": None}})

    assert [next(events)["type"] for _ in range(3)] == ["ADDED", "MODIFIED", "DELETED"]


def test_a_restart_keeps_objects_expires_watches_and_catches_up_on_nodes(kube, cluster, admin):
    version = add_map(kube, "one")["metadata"]["resourceVersion"]
    kube.add_workload("web", node_selector={"pool": "a"})

    kube.stop()
    with pytest.raises(urllib3.exceptions.HTTPError):
        admin.send("GET", MAPS)
    assert len(kube.pods_on("a")) == 1
    kube.remove_node("a")
    kube.put_node(NodeSpec("c", labels={"pool": "a"}))
    kube.start()

    assert names(admin.send("GET", MAPS).json()) == ["one"]
    assert names({"items": kube.nodes()}) == ["b", "c"]
    cluster.until(lambda: kube.pods_on("c") and kube.ready_pods("web") == 1)
    event = next(admin.watch(f"{MAPS}?watch=true&resourceVersion={version}"))
    assert (event["type"], event["object"]["code"]) == ("ERROR", 410)


def test_a_reset_leaves_nothing(kube, cluster, admin):
    kube.add_workload("web", namespace="shop", replicas=4, max_unavailable=1)
    kube.add_load_balancer("web", "shop")
    add_map(kube, "held", finalizers=["example.com/hold"])
    admin.send("GET", MAPS)

    kube.reset()

    assert kube.nodes() == kube.requests_by("admin") == []
    assert kube.load_balancers() == set()
    assert cluster.find("/api/v1/namespaces/shop") is cluster.find(f"{MAPS}/held") is None
    assert names(kube.request("GET", "/api/v1/pods")) == []
    kube.put_node(NodeSpec("a"))
    kube.add_workload("web", namespace="shop", max_unavailable=1)
    assert kube.fewest_ready("web", "shop") == 1


def test_a_watch_can_resume_between_any_two_deletions_of_a_reset(real_kube, connect):
    for name in ("one", "two"):
        version = add_map(real_kube, name)["metadata"]["resourceVersion"]
    events = connect(real_kube).watch(f"{MAPS}?watch=true&resourceVersion={version}")

    real_kube.reset()

    first, second = (next(events)["object"]["metadata"]["resourceVersion"] for _ in range(2))
    assert first != second


def test_discovery_lists_resources_and_their_parts(kube):
    groups = {group["name"]: group for group in kube.request("GET", "/apis")["groups"]}
    apps = {each["name"]: each for each in kube.request("GET", "/apis/apps/v1")["resources"]}
    core = {each["name"]: each for each in kube.request("GET", "/api/v1")["resources"]}

    assert groups["policy"]["preferredVersion"]["groupVersion"] == "policy/v1"
    assert (apps["deployments"]["kind"], apps["deployments/scale"]["kind"]) == (
        "Deployment",
        "Scale",
    )
    assert (core["pods"]["namespaced"], core["nodes"]["namespaced"]) == (True, False)
    assert core["pods/eviction"]["group"] == "policy"
