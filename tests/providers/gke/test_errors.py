"""Answers that the emulator never gives, in Google's own wording."""

import pytest

from nodepools import AccessDeniedError, OperationFailedError, UnreachableError
from nodepools.provider import Mismatch, RetryableError
from nodepools.testing._http import Response
from nodepools_gke.operations import poll_of

CLUSTER = "gke://shop/us-central1-a/prod"
BLUE = f"{CLUSTER}/blue"


def error(code, message, reason=None):
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason}
    details = [info] if reason else []
    return Response.json({"error": {"code": code, "message": message, "details": details}}, code)


@pytest.mark.parametrize(
    ("code", "message", "reason", "kind"),
    [
        (400, "Cluster is running incompatible operation operation-1.", None, RetryableError),
        (400, "Operation operation-1 is currently deleting a node pool", None, RetryableError),
        (
            400,
            "Cluster is currently being created, deleted, updated or repaired",
            None,
            RetryableError,
        ),
        (400, "Reworded.", "CLUSTER_ALREADY_HAS_OPERATION", RetryableError),
        (429, "Reworded.", None, RetryableError),
        (409, "Cluster is running incompatible operation operation-1.", None, RetryableError),
        (409, "Already exists: the secondary range", None, Mismatch),
        (412, "Precondition check failed.", None, Mismatch),
        (403, "Kubernetes Engine API has not been used in project shop", None, AccessDeniedError),
        (400, "Project 'shop' not found or deleted.", "USER_PROJECT_DENIED", AccessDeniedError),
        (403, "Insufficient regional quota to satisfy request", None, OperationFailedError),
        (429, "Quota 'CPUS' exceeded. Limit: 24.0", None, OperationFailedError),
        (504, "Deadline exceeded", None, UnreachableError),
    ],
)
def test_an_error_is_told_by_its_body(answering, code, message, reason, kind):
    with pytest.raises(kind, match=message) as raised:
        answering(CLUSTER, error(code, message, reason)).get()
    assert type(raised.value) is kind


@pytest.mark.parametrize("kind", ["zones", "locations"])
def test_a_missing_cluster_is_named_either_way(answering, kind):
    missing = error(404, f"Not found: projects/shop/{kind}/us-central1-a/clusters/prod.")
    assert answering(CLUSTER, missing).get() is None


@pytest.mark.parametrize(
    "listing", [Response.json({"missingZones": ["us-central1-a"]}), error(404, "Not found: shop.")]
)
def test_only_a_complete_list_confirms_that_a_cluster_is_gone(answering, listing):
    with pytest.raises(UnreachableError):
        answering(CLUSTER, error(404, "Not found: shop."), listing).get()


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ({"error": {"code": 1}}, "error code 1"),
        ({"statusMessage": "Operation was aborted"}, "was aborted"),
    ],
)
def test_a_cancelled_operation_is_a_failure(answering, ending, reason):
    stages = [{"status": "PENDING"}, {"status": "ABORTING"}, {"status": "DONE"} | ending]
    cluster = answering(
        CLUSTER, *(Response.json({"name": "operation-1"} | stage) for stage in stages)
    )
    poll = cluster.delete(None).send()
    assert not poll()
    with pytest.raises(OperationFailedError, match=reason):
        poll()


GROUP = "https://example.com/projects/shop/zones/us-central1-a/instanceGroupManagers/grp"
POOL = {"name": "blue", "instanceGroupUrls": [GROUP]}
MANAGER = {"name": "grp", "id": "1", "selfLink": GROUP, "targetSize": 1}


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([7], "wrong shape"),
        ([POOL | {"config": {"diskSizeGb": -1}}, MANAGER], "disk_gb"),
        ([POOL, MANAGER | {"targetSize": "many"}], "targetSize"),
        ([POOL, {"name": "grp", "id": "1"}], "lacks 'selfLink'"),
        ([POOL, MANAGER, {"managedInstances": "none"}], "managedInstances"),
        ([POOL, MANAGER, {"managedInstances": [{}]}], "lacks 'instance'"),
        ([POOL, MANAGER, *[{"nextPageToken": "again"}] * 200], "over 200 pages"),
    ],
)
def test_a_reply_of_the_wrong_shape_is_an_error_that_says_so(answering, replies, cause):
    blue = answering(BLUE, *map(Response.json, replies))
    with pytest.raises(UnreachableError, match=cause):
        blue.list_machines(blue.get())


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"[", "RecursionError|wrong shape"), (b" " * 700, "over 64 MiB")],
    ids=["deep", "long"],
)
def test_a_reply_has_limits(answering, body, cause):
    with pytest.raises(UnreachableError, match=cause):
        answering(CLUSTER, Response(200, body * 100_000)).get()


def test_odd_values_do_not_fail_a_read(answering):
    odd = {
        "config": {"taints": [{}]},
        "autoscaling": {"enabled": True, "minNodeCount": 5, "maxNodeCount": 2},
    }
    state = answering(BLUE, Response.json(POOL | odd), Response.json(MANAGER)).get()
    assert (state.spec.taints, str(state.sizing.autoscaling)) == ((), "2-2")


def test_a_stale_read_does_not_pass_for_a_recreated_pool(answering):
    successor = POOL | {"instanceGroupUrls": [f"{GROUP}2"]}
    blue = answering(
        BLUE,
        Response.json(POOL),
        error(404, "The resource 'grp' was not found"),
        Response.json({"name": "prod", "nodePools": [successor]}),
        Response.json(MANAGER | {"id": "2", "selfLink": f"{GROUP}2"}),
    )
    assert blue.get().groups == {"grp2/2"}


def test_an_operation_that_misses_something_else_has_failed(answering):
    missing = {"code": 5, "message": "Subnetwork not found"}
    operation = {"name": "operation-1", "operationType": "CREATE_NODE_POOL", "status": "DONE"}
    blue = answering(BLUE, Response.json(operation | {"error": missing}))
    with pytest.raises(OperationFailedError, match="Subnetwork"):
        poll_of(blue.client, blue.resource_id, operation)()


def many_pools(count):
    urls = [f"{GROUP}{number}" for number in range(count)]
    pools = [{"name": f"pool{n}", "instanceGroupUrls": [url]} for n, url in enumerate(urls)]
    managers = [
        {"name": f"grp{n}", "id": str(n), "selfLink": url, "targetSize": n}
        for n, url in enumerate(urls)
    ]
    return Response.json({"name": "prod", "nodePools": pools}), managers


def sizes(cluster):
    return [state.sizing.size for state in cluster.list_pools()]


def test_the_many_groups_of_a_zone_are_listed_together(answering):
    described, managers = many_pools(5)
    stranger = {"name": "grp-of-another-cluster"}
    pages = [{"items": managers[:2], "nextPageToken": "2"}, {"items": [stranger, *managers[2:]]}]
    assert sizes(answering(CLUSTER, described, *map(Response.json, pages))) == [0, 1, 2, 3, 4]


def test_a_group_that_the_list_lacks_is_not_taken_for_gone(answering):
    described, (*managers, last) = many_pools(5)
    cluster = answering(CLUSTER, described, Response.json({"items": managers}), Response.json(last))
    assert sizes(cluster) == [0, 1, 2, 3, 4]


def test_groups_that_may_not_be_listed_are_read_one_by_one(answering):
    described, managers = many_pools(5)
    denial, each = error(403, "Required 'list' permission"), list(map(Response.json, managers))
    cluster = answering(CLUSTER, described, denial, *each, described, *each)
    assert sizes(cluster) == sizes(cluster) == [0, 1, 2, 3, 4]
