"""Answers that the emulator never gives, in Google's own wording."""

from contextlib import ExitStack, closing

import pytest

from nodepools import AccessDeniedError, OperationFailedError, UnreachableError, open_cluster
from nodepools._runtime import Deadline, Mismatch, RetryableError
from nodepools.testing._http import Response, Server
from nodepools.testing._timeline import VirtualTimeline
from nodepools_gke.api import GkeApi
from nodepools_gke.cluster import GkeCluster
from nodepools_gke.operations import follow

CLUSTER = open_cluster("gke://shop/us-central1-a/prod")


@pytest.fixture
def answering():
    """Gives clients whose requests get these answers in turn."""
    with ExitStack() as stack:

        def connect(*answers):
            remaining = iter(answers)
            server = stack.enter_context(closing(Server(lambda _: next(remaining))))
            deadline = Deadline(stack.enter_context(closing(VirtualTimeline())), 60)
            api = GkeApi(GkeCluster.driver.dummy_credentials(), server.url, deadline)
            return stack.enter_context(closing(api))

        yield connect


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
        CLUSTER._read(answering(error(code, message, reason)))
    assert type(raised.value) is kind


@pytest.mark.parametrize("kind", ["zones", "locations"])
def test_a_missing_cluster_is_named_either_way(answering, kind):
    missing = error(404, f"Not found: projects/shop/{kind}/us-central1-a/clusters/prod.")
    assert CLUSTER._read(answering(missing)) is None


@pytest.mark.parametrize(
    "listing", [Response.json({"missingZones": ["us-central1-a"]}), error(404, "Not found: shop.")]
)
def test_only_a_complete_list_confirms_that_a_cluster_is_gone(answering, listing):
    with pytest.raises(UnreachableError):
        CLUSTER._read(answering(error(404, "Not found: shop."), listing))


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ({"error": {"code": 1}}, "error code 1"),
        ({"statusMessage": "Operation was aborted"}, "was aborted"),
    ],
)
def test_a_cancelled_operation_is_a_failure(answering, ending, reason):
    stages = [{"status": "PENDING"}, {"status": "ABORTING"}, {"status": "DONE"} | ending]
    api = answering(*(Response.json({"name": "operation-1"} | stage) for stage in stages))
    poll = CLUSTER._delete(api, None).send()
    assert not poll()
    with pytest.raises(OperationFailedError, match=reason):
        poll()


GROUP = "https://example.com/projects/shop/zones/us-central1-a/instanceGroupManagers/grp"
POOL = {"name": "blue", "instanceGroupUrls": [GROUP]}
MANAGER = {"name": "grp", "id": "1", "selfLink": GROUP, "targetSize": 1}


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([7], "not Google's"),
        ([POOL | {"config": {"diskSizeGb": -1}}, MANAGER], "disk_gb"),
        ([POOL, MANAGER | {"targetSize": "many"}], "targetSize"),
        ([POOL, {"name": "grp", "id": "1"}], "lacks 'selfLink'"),
        ([POOL, MANAGER, {"managedInstances": "none"}], "managedInstances"),
        ([POOL, MANAGER, {"managedInstances": [{}]}], "lacks 'instance'"),
        ([POOL, MANAGER, *[{"nextPageToken": "again"}] * 200], "over 200 pages"),
    ],
)
def test_a_reply_of_the_wrong_shape_is_an_error_that_says_so(answering, replies, cause):
    api, blue = answering(*map(Response.json, replies)), CLUSTER.pool("blue")
    with pytest.raises(UnreachableError, match=cause):
        blue._machines(api, blue._read(api))


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"[", "RecursionError|not Google's"), (b" " * 700, "over 64 MiB")],
    ids=["deep", "long"],
)
def test_a_reply_has_limits(answering, body, cause):
    with pytest.raises(UnreachableError, match=cause):
        CLUSTER._read(answering(Response(200, body * 100_000)))


def test_odd_values_do_not_fail_a_read(answering):
    odd = {
        "config": {"taints": [{}]},
        "autoscaling": {"enabled": True, "minNodeCount": 5, "maxNodeCount": 2},
    }
    state = CLUSTER.pool("blue")._read(answering(Response.json(POOL | odd), Response.json(MANAGER)))
    assert (state.spec.taints, str(state.sizing.autoscaling)) == ((), "2-2")


def test_a_stale_read_does_not_pass_for_a_recreated_pool(answering):
    successor = POOL | {"instanceGroupUrls": [f"{GROUP}2"]}
    api = answering(
        Response.json(POOL),
        error(404, "The resource 'grp' was not found"),
        Response.json({"name": "prod", "nodePools": [successor]}),
        Response.json(MANAGER | {"id": "2", "selfLink": f"{GROUP}2"}),
    )
    assert CLUSTER.pool("blue")._read(api).groups == {"grp2/2"}


def test_an_operation_that_misses_something_else_has_failed(answering):
    missing = {"code": 5, "message": "Subnetwork not found"}
    operation = {"name": "operation-1", "operationType": "CREATE_NODE_POOL", "status": "DONE"}
    api = answering(Response.json(operation | {"error": missing}))
    with pytest.raises(OperationFailedError, match="Subnetwork"):
        follow(api, CLUSTER.pool("blue")._address, operation)()
