"""A search is whole, or says where it is not."""

import json
import math
import pickle
import threading

import pytest

import nodepools
from nodepools import (
    AccessDeniedError,
    CancelledCallError,
    DeadlineError,
    InvalidInputError,
    NotFoundError,
    PartialFailureError,
    RecreatedError,
    UnreachableError,
    find_pools,
)
from nodepools.provider import POOL_SIZE
from tests.inside import CLOUDS, before_each_request, equipped, exchanges, inject_when, inside

DEV = {"env": "dev"}
every_cloud = pytest.mark.parametrize("cloud", CLOUDS)


def account(box):
    cloud, _, path = box.cluster_id.partition("://")
    return f"{cloud}://" + "/".join(path.split("/")[: 2 if cloud == "eks" else 1])


def ids(handles):
    return [each.id for each in handles]


def partial(*arguments, **options):
    with pytest.raises(PartialFailureError) as raised:
        find_pools(*arguments, **options)
    return raised.value


@pytest.fixture
def cluster(nodepools_sandbox):
    def open_cluster(cloud, name, **pools):
        box = equipped(cloud, nodepools_sandbox, cluster=name)
        box.ids = [box.add_pool(pool, size=1, tags=tags).id for pool, tags in pools.items()]
        return box

    return open_cluster


def test_four_clouds_are_searched_by_tag_and_name(cluster):
    boxes = [
        cluster(cloud, name, batch=DEV | {"team": "data"}, batch2={"env": "prod"}, web=DEV)
        for cloud in CLOUDS
        for name in ("one", "two")
    ]
    scopes = {account(box) for box in boxes}

    def expected(*places):
        in_order = sorted(boxes, key=lambda box: box.cluster_id)
        return [box.ids[place] for box in in_order for place in places]

    assert ids(find_pools(scopes)) == expected(0, 1, 2)
    assert ids(find_pools(scopes, tags=DEV)) == expected(0, 2)
    assert ids(find_pools(scopes, tags=DEV | {"team": "data"})) == expected(0)
    assert ids(find_pools(scopes, name="batch*")) == expected(0, 1)
    assert ids(find_pools(scopes, name="batch")) == expected(0)
    assert ids(find_pools(scopes, name="b*", tags=DEV)) == expected(0)
    assert find_pools(scopes, tags={"env": "Dev"}) == find_pools(scopes, name="none") == []
    assert not any(box.writes() for box in boxes)


@every_cloud
def test_a_pool_has_its_clusters_tags_unless_it_says_otherwise(cluster, cloud):
    box = cluster(cloud, "one", plain={}, ledger={"env": "prod"}, batch={"team": "data"})
    inside(box).emulator.cluster_tags.update(DEV)
    for scope in (account(box), box.cluster_id):
        assert [pool.name for pool in find_pools(scope, tags=DEV)] == ["batch", "plain"]
        assert [pool.name for pool in find_pools(scope, tags=DEV | {"team": "data"})] == ["batch"]


@pytest.mark.parametrize(("cloud", "found"), [("aks", ["web"]), ("eks", [])])
def test_letter_case_counts_as_it_does_in_the_cloud(cluster, cloud, found):
    box = cluster(cloud, "one", web={"Team": "a"}, wiki={"ENV": "prod", "Team": "a"})
    inside(box).emulator.cluster_tags.update({"Env": "dev"})
    pools = find_pools(account(box), tags={"env": "dev", "team": "a"}, name="W*")
    assert [pool.name for pool in pools] == found


def test_a_node_label_is_no_tag_on_gke(cluster):
    box = cluster("gke", "one", tagged=DEV)
    box.add_pool("labelled", labels=DEV)
    (pool,) = find_pools(account(box), tags=DEV)
    assert (pool.name, pool.describe().tags["env"]) == ("tagged", "dev")


@every_cloud
def test_scopes_that_overlap_give_each_pool_once(cluster, cloud):
    one, two = cluster(cloud, "one", web={}), cluster(cloud, "two", web={})
    scopes = [one.cluster_id, account(one), f" {account(one)}/ ", one.cluster_id.rpartition("/")[0]]
    assert ids(find_pools(scopes)) == sorted(one.ids + two.ids)


def test_a_project_by_name_and_by_number_is_one_project(cluster):
    box = cluster("gke", "one", web={})
    assert ids(find_pools([account(box), "gke://123456789012"])) == box.ids


@every_cloud
def test_handles_are_bound_to_the_pools_that_were_seen(cluster, cloud):
    one, two = (cluster(cloud, name, batch={}, web={}) for name in ("one", "two"))
    found = {pool.id: pool for pool in find_pools(account(one))}
    one.remove_pool("batch")
    one.add_pool("batch")

    with pytest.raises((RecreatedError, NotFoundError)):
        found[one.ids[0]].scale_to_zero()
    assert one.writes() == []
    found[two.ids[0]].scale_to_zero()
    assert (two.machines("batch"), len(one.machines("batch"))) == ([], 3)


@every_cloud
def test_a_cluster_that_vanishes_after_the_list_is_no_failure(cluster, cloud):
    going, staying = cluster(cloud, "going", web={}), cluster(cloud, "staying", web={})

    def vanish(exchange):
        *earlier, _ = exchanges(staying)
        if any(each.request.path.lower().endswith("clusters") for each in earlier):
            going.remove_cluster()

    before_each_request(staying, vanish)
    before_each_request(going, lambda _: going.remove_cluster())
    assert ids(find_pools(account(going))) == staying.ids


@every_cloud
def test_a_named_cluster_must_exist(cluster, cloud):
    gone, there = cluster(cloud, "gone"), cluster(cloud, "there", web={})
    gone.remove_cluster()
    error = partial([gone.cluster_id, there.cluster_id])
    assert ids(error.found) == there.ids
    assert type(error.failures[gone.cluster_id]) is NotFoundError


def test_each_scope_that_fails_is_named_beside_what_was_found(cluster):
    eks, gke, aks = (cluster(cloud, "one", web={}) for cloud in ("eks", "gke", "aks"))
    gke.inject("denied", times=math.inf)
    aks.inject("server-error", times=math.inf)
    stranger = "eks://999999999999/eu-west-1"

    error = partial([account(eks), account(gke), account(aks), stranger])

    assert ids(error.found) == eks.ids
    assert {id: type(why) for id, why in error.failures.items()} == {
        account(aks): UnreachableError,
        stranger: AccessDeniedError,
        account(gke): AccessDeniedError,
    }
    assert all(id in str(error) for id in error.failures)
    assert not error.retryable
    assert json.loads(json.dumps(error.to_dict()))["found"] == eks.ids
    assert ids(pickle.loads(pickle.dumps(error)).found) == eks.ids


@pytest.mark.parametrize("cloud", ["eks", "aks", "ack"])
def test_one_cluster_that_cannot_be_read(cluster, cloud):
    closed, open_ = cluster(cloud, "closed", web={}), cluster(cloud, "open", web={})
    closed.inject("denied", times=math.inf)
    error = partial(account(closed))
    assert (ids(error.found), list(error.failures)) == (open_.ids, [closed.cluster_id])


def test_one_pool_that_cannot_be_read(cluster):
    box = cluster("eks", "one", batch={}, web={})
    inject_when(box, "denied", math.inf, lambda each: each.request.path.endswith("/batch"))
    error = partial(account(box))
    assert (ids(error.found), list(error.failures)) == (box.ids[1:], [box.cluster_id])
    assert ids(find_pools(account(box), name="w*")) == box.ids[1:]


def test_zones_that_do_not_answer(cluster):
    box = cluster("gke", "one", web={})
    inside(box).emulator.missing_zones.append("europe-west1-b")

    error = partial(account(box))
    assert (ids(error.found), error.retryable) == (box.ids, True)
    assert "europe-west1-b" in str(error)

    with pytest.raises(PartialFailureError, match="europe-west1-b") as raised:
        nodepools.clusters(account(box))
    assert ids(raised.value.found) == [box.cluster_id]


def test_groups_are_read_one_by_one_where_they_may_not_be_listed(cluster):
    box = cluster("gke", "one", web={})
    inside(box).emulator.denied.add("compute.instanceGroupManagers.list")
    assert ids(find_pools(account(box))) == box.ids
    inside(box).emulator.denied.add("compute.instanceGroupManagers.get")
    assert list(partial(account(box)).failures) == [box.cluster_id]


def test_scale_sets_that_are_denied_in_one_cluster_are_still_read_in_the_next(cluster):
    one, two = cluster("aks", "one", web={}), cluster("aks", "two", web={})
    inject_when(one, "denied", math.inf, lambda each: "Compute" in each.request.path)
    _, bound = find_pools(account(one))
    two.remove_pool("web")
    two.add_pool("web")
    with pytest.raises(RecreatedError):
        bound.describe()


def test_autopilot_has_no_pools_to_find(cluster):
    cluster("gke", "auto").add_pool("theirs", autopilot=True)
    box = cluster("gke", "standard", web={})
    assert ids(find_pools(account(box))) == box.ids


@every_cloud
@pytest.mark.parametrize("fault", ["throttle", "server-error", "reset"])
def test_trouble_that_passes_is_waited_out(cluster, cloud, fault):
    box = cluster(cloud, "one", web={})
    box.inject(fault, times=2)
    assert ids(find_pools(account(box))) == box.ids


def test_the_deadline_leaves_what_was_found(cluster):
    slow, quick = cluster("eks", "slow", web={}), cluster("eks", "quick", web={})
    silent = cluster("gke", "silent", web={})
    for box in (slow, silent):
        box.set_latency(20)
    began = inside(slow).timeline.monotonic()

    error = partial([account(slow), account(silent)], timeout=10)

    assert inside(slow).timeline.monotonic() - began < 12
    assert (ids(error.found), error.retryable) == (quick.ids, True)
    assert {id: type(why) for id, why in error.failures.items()} == {
        slow.cluster_id: DeadlineError,
        account(silent): DeadlineError,
    }


def test_cancelling_is_no_partial_answer(cluster):
    box, cancel = cluster("eks", "one", web={}), threading.Event()
    before_each_request(box, lambda _: cancel.set())
    with pytest.raises(CancelledCallError):
        find_pools(account(box), cancel=cancel)
    assert len(box.requests()) == 1


def test_requests_overlap_within_a_bound_and_a_quota(cluster):
    pools = {f"pool{number}": {} for number in range(30)}
    boxes = [cluster("eks", f"dev{number}", **pools) for number in range(5)]
    for box in boxes:
        box.set_latency(1)
    assert len(find_pools(account(boxes[0]))) == 150

    times = sorted(each.at for box in boxes for each in exchanges(box) if "sts" not in each.summary)
    at_once = max(sum(start <= other < start + 1 for other in times) for start in times)
    assert POOL_SIZE // 2 < at_once <= POOL_SIZE
    assert all(count <= 101 + 10 * (at - times[0]) for count, at in enumerate(times))


@pytest.mark.parametrize(("cloud", "requests"), [("gke", 4), ("aks", 4), ("ack", 4), ("eks", 14)])
def test_what_a_list_has_shown_is_not_read_again(cluster, cloud, requests):
    boxes = [cluster(cloud, name, batch={}, web={}) for name in ("one", "two", "three")]
    assert len(find_pools(account(boxes[0]))) == 6
    assert sum(len(box.requests()) for box in boxes) == requests


def test_each_account_gets_its_own_credentials_and_endpoint(sandbox):
    eks, gke = sandbox("eks"), sandbox("gke")
    wanted = [box.add_pool("web").id for box in (eks, gke)]
    theirs = {box.cloud: inside(box).access(None).credentials for box in (eks, gke)}
    credentials = {"eks": "no session", "eks://1234-5678-9012": theirs["eks"], "GKE": theirs["gke"]}
    ways = {"credentials": credentials, "endpoint": {"eks": eks.endpoint, "gke": gke.endpoint}}

    error = partial([account(eks), account(gke), "eks://999999999999/eu-west-1"], **ways)

    assert ids(error.found) == wanted
    assert "not str" in error.failures["eks://999999999999/eu-west-1"].message
    assert [pool.describe().size for pool in error.found] == [3, 3]


@pytest.mark.parametrize(
    ("scopes", "options", "complaint"),
    [
        ([], {}, "no scope"),
        (None, {}, "An id is a string"),
        (["gke://shop", ""], {}, "is not an id"),
        ("eks://123456789012", {}, "eks://ACCOUNT/REGION,"),
        ("gke://shop/us-central1/dev/web", {}, "not a scope"),
        ("gke://shop", {"name": ""}, "takes a glob"),
        ("gke://shop", {"name": ["web"]}, "takes a glob"),
        ("gke://shop", {"tags": "env=dev"}, "tags takes"),
        ("gke://shop", {"tags": {"env": None}}, "tags takes"),
        ("gke://shop", {"credentials": {"gcp": 1}}, "keys of credentials are"),
        ("gke://shop", {"credentials": {"gke://shop/us-east1/a/b": 1}}, "within a cluster"),
        ("gke://shop", {"endpoint": {"gke": "nowhere"}}, "base URL"),
        (["gke://shop", "ack://cn-beijing"], {"credentials": object()}, "must be a mapping"),
        ("gke://shop", {"timeout": 0}, "no time"),
    ],
)
def test_bad_input_is_refused_before_any_request(cluster, scopes, options, complaint):
    box = cluster("gke", "one")
    with pytest.raises(InvalidInputError, match=complaint):
        find_pools(scopes, **options)
    assert box.requests() == []


def test_a_resource_group_that_does_not_exist_is_no_empty_one(cluster):
    scope = account(cluster("aks", "dev", blue=DEV)) + "/mistyped"
    assert isinstance(partial(scope).failures[scope], NotFoundError)


# Pools of other kinds


@pytest.fixture
def mixed(cluster):
    box = cluster("eks", "mixed", web=DEV)
    box.add_pool("web/a", kind="asg", size=1, tags=DEV)
    box.add_pool("Batch", kind="asg", size=1)
    box.add_pool("web", kind="karpenter", size=0, tags=DEV)
    box.add_pool("batch", kind="karpenter", size=0)
    return box


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({}, ["web"]),
        ({"name": "*:*"}, []),
        ({"kind": "asg"}, ["asg:Batch", "asg:web/a"]),
        ({"kind": " Karpenter "}, ["karpenter:batch", "karpenter:web"]),
        ({"kind": "any", "name": "web*"}, ["asg:web/a", "karpenter:web", "web"]),
        ({"kind": "any", "name": "karpenter:w*"}, ["karpenter:web"]),
        ({"kind": "any", "name": "batch"}, ["karpenter:batch"]),
        ({"kind": "any", "tags": DEV}, ["asg:web/a", "karpenter:web", "web"]),
    ],
    ids=str,
)
def test_only_kind_widens_a_search(mixed, query, names):
    found = find_pools(account(mixed), **query)
    assert ids(found) == [f"{mixed.cluster_id}/{name}" for name in names]


def test_a_cloud_or_a_cluster_without_a_kind_has_none_of_it(mixed, cluster):
    scopes = [account(mixed), account(cluster("gke", "plain", web=DEV))]
    for kind in ("asg", "karpenter"):
        found = find_pools(scopes, kind=kind)
        assert [(each.cluster.id, each.kind) for each in found] == [(mixed.cluster_id, kind)] * 2


@pytest.mark.parametrize("kind", ["fargate", "", None, ["asg"]], ids=repr)
def test_a_bad_kind_is_refused_with_no_request(cluster, kind):
    box = cluster("gke", "plain")
    with pytest.raises(InvalidInputError, match="kind is one of 'managed', "):
        find_pools(account(box), kind=kind)
    assert box.requests() == []


def test_an_api_server_out_of_reach_promptly_costs_only_karpenters_pools(mixed):
    mixed.stop_api_server()
    began = inside(mixed).timeline.time()

    error = partial(account(mixed), kind="any", timeout="10m")

    assert inside(mixed).timeline.time() - began < 60
    assert [each.name for each in error.found] == ["asg:Batch", "asg:web/a", "web"]
    assert isinstance(error.failures[mixed.cluster_id], UnreachableError)
    assert len(find_pools(account(mixed), kind="asg")) == 2
