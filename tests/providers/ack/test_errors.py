"""Answers that the emulator never gives, in Alibaba Cloud's own wording."""

import pytest

from nodepools import AccessDeniedError, OperationFailedError, UnreachableError
from nodepools.provider import Mismatch, RetryableError
from nodepools.testing._http import Response

CLUSTER = "ack://cn-hangzhou/c" + "0" * 32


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
    cluster = answering(CLUSTER, Response.json({"code": code, "message": "Reworded."}, status))
    with pytest.raises(kind, match=code) as raised:
        cluster.delete(None).send()
    assert type(raised.value) is kind


@pytest.mark.parametrize("ending", ["fail", "failed"])
def test_a_task_fails_under_either_name(answering, ending):
    error = {"code": "NodepoolScaleFailed.PartialSuccess", "message": "1 of 3"}
    stages = [{"task_id": "T-1"}, {"state": "running"}, {"state": ending, "error": error}]
    poll = answering(CLUSTER, *map(Response.json, stages)).delete(None).send()
    assert not poll()
    with pytest.raises(OperationFailedError, match="PartialSuccess: 1 of 3"):
        poll()
