"""Answers that the emulator never gives, in Alibaba Cloud's own wording."""

from contextlib import ExitStack, closing

import pytest

from nodepools import AccessDeniedError, OperationFailedError, UnreachableError, open_cluster
from nodepools._runtime import Deadline, Mismatch, RetryableError
from nodepools.testing._http import Response, Server
from nodepools.testing._timeline import VirtualTimeline
from nodepools_ack.api import AckApi
from nodepools_ack.cluster import AckCluster

CLUSTER = open_cluster("ack://cn-hangzhou/c" + "0" * 32)


@pytest.fixture
def answering():
    """Gives a client whose requests get these answers in turn."""
    with ExitStack() as stack:

        def connect(*answers):
            remaining = iter(answers)
            server = stack.enter_context(closing(Server(lambda _: next(remaining))))
            deadline = Deadline(stack.enter_context(closing(VirtualTimeline())), 60)
            return AckApi(
                "cn-hangzhou", AckCluster.driver.dummy_credentials(), server.url, deadline
            )

        yield connect


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (400, "InvalidStatus.Unsupported", RetryableError),
        (409, "InvalidNodePoolStatus.Forbidden", RetryableError),
        (400, "ScalingActivityInProgress", RetryableError),
        (400, "DependencyViolation.Resource", RetryableError),
        (400, "Throttling.API", RetryableError),
        (403, "Rejected.Throttling", RetryableError),
        (429, "Throttling.User", RetryableError),
        (400, "Forbidden.RAM", AccessDeniedError),
        (403, "ForbiddenQueryClusterNamespace", AccessDeniedError),
        (404, "InvalidAccessKeyId.NotFound", AccessDeniedError),
        (400, "InvalidSecurityToken.Expired", AccessDeniedError),
        (404, "InvalidVSwitchId.NotFound", OperationFailedError),
        (412, "PreconditionFailed", Mismatch),
        (500, "InternalError", UnreachableError),
    ],
)
def test_an_error_is_told_by_its_code(answering, status, code, kind):
    api = answering(Response.json({"code": code, "message": "Reworded."}, status))
    with pytest.raises(kind, match=code) as raised:
        CLUSTER._delete(api, None).send()
    assert type(raised.value) is kind


@pytest.mark.parametrize("ending", ["fail", "failed"])
def test_a_task_fails_under_either_name(answering, ending):
    error = {"code": "NodepoolScaleFailed.PartialSuccess", "message": "1 of 3"}
    stages = [{"task_id": "T-1"}, {"state": "running"}, {"state": ending, "error": error}]
    poll = CLUSTER._delete(answering(*map(Response.json, stages)), None).send()
    assert not poll()
    with pytest.raises(OperationFailedError, match="PartialSuccess: 1 of 3"):
        poll()
