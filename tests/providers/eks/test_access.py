import base64
import hashlib
import hmac
import math
import traceback
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import boto3
import botocore.session
import pytest
from botocore.credentials import CredentialResolver, DeferredRefreshableCredentials
from botocore.exceptions import ClientError

import nodepools
from nodepools import AccessDeniedError, InvalidInputError, NotFoundError, UnreachableError
from nodepools.testing._http import Response
from nodepools_eks.credentials import dummy_session
from tests.inside import exchanges, inside, set_tick


def session_with(keys):
    """Return a session that has these keys, or none, and looks nowhere else."""
    core = botocore.session.Session()
    core.register_component("data_loader", dummy_session()._loader)
    core.register_component("credential_provider", CredentialResolver([]))
    core._credentials = keys
    return boto3.Session(botocore_session=core)


def answer(box, monkeypatch, service, response, times=math.inf):
    """Have something other than the emulator answer the requests to one service."""
    door, left = inside(box).server.handler, [times]

    def intercept(request):
        if f"/{service}/aws4_request" in request.headers["Authorization"] and left[0] > 0:
            left[0] -= 1
            return response
        return door(request)

    monkeypatch.setattr(inside(box).server, "handler", intercept)


def test_credentials_for_another_account_never_make_a_pool_look_gone(box, wire):
    box.add_pool("blue")
    elsewhere = box.open_pool("eks://999999999999/eu-west-1/sandbox/blue")
    with pytest.raises(AccessDeniedError, match="999999999999, but the credentials are for 1234"):
        elsewhere.delete()
    assert {wire.action_of(each.request) for each in exchanges(box)} == {"sts:GetCallerIdentity"}


def test_the_region_is_the_ids(box):
    box.add_pool("blue")
    with pytest.raises(NotFoundError, match="no cluster eks://123456789012/us-east-1/sandbox"):
        box.open_pool("eks://123456789012/us-east-1/sandbox/blue").delete(missing_ok=False)


def test_no_credentials_is_an_error_with_the_fix(box, opened):
    with pytest.raises(AccessDeniedError, match="AWS_PROFILE"):
        opened(box, credentials=session_with(None)).delete()


def test_credentials_of_another_kind_are_refused(box, opened, sdk):
    with pytest.raises(InvalidInputError, match=r"boto3\.Session as credentials, not EKS"):
        opened(box, credentials=sdk).describe()


def test_a_not_found_from_renewing_the_keys_does_not_mean_gone(box, opened):
    def renew():
        if exchanges(box):  # The account has been checked.
            error = {"Code": "ResourceNotFoundException", "Message": "No such role"}
            raise ClientError({"Error": error}, "GetRoleCredentials")
        soon = datetime.now(UTC) + timedelta(minutes=1)
        return {"access_key": "a", "secret_key": "b", "token": "c", "expiry_time": soon.isoformat()}

    with pytest.raises(AccessDeniedError, match="No such role"):
        opened(box, credentials=session_with(DeferredRefreshableCredentials(renew, "sso"))).delete()


def test_the_sandbox_ignores_the_users_profile(box, opened, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "production")
    assert opened(box, credentials=dummy_session.__wrapped__()).exists() is False


def test_the_token_is_a_request_to_the_regions_sts_signed_for_this_cluster(cluster_driver):
    prefix, encoded = cluster_driver.kube_access().token.split(".")
    url = urlsplit(base64.urlsafe_b64decode(encoded + "==").decode())
    query = dict(parse_qsl(url.query))
    signature, scope = query.pop("X-Amz-Signature"), query["X-Amz-Credential"].split("/")[1:]

    request = (
        f"GET\n/\n{urlencode(sorted(query.items()), quote_via=quote)}\n"
        "host:sts.eu-west-1.amazonaws.com\nx-k8s-aws-id:sandbox\n\n"
        f"host;x-k8s-aws-id\n{hashlib.sha256().hexdigest()}"
    )
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = b"AWS4sandbox"
    for part in (*scope, f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{'/'.join(scope)}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")

    assert (prefix, url.scheme, url.netloc) == (
        "k8s-aws-v1",
        "https",
        "sts.eu-west-1.amazonaws.com",
    )
    assert signature == key.hex()
    assert "=" not in encoded


def test_the_token_is_renewed_before_it_runs_out(box, monkeypatch):
    blue = box.add_pool("blue", size=1)
    box.add_workload("web", replicas=1, max_unavailable=1)
    box.add_pool("green", size=1)
    users, check = [], inside(box).emulator.authenticate
    monkeypatch.setattr(
        inside(box).emulator, "authenticate", lambda t: users.append(check(t)) or users[-1]
    )
    set_tick(box, 120)
    box.occupy(2000, "blue")

    blue.scale_to_zero()

    assert len(inside(box).tokens_seen) > 1
    assert all(users)
    assert check(next(iter(inside(box).tokens_seen))) is None


@pytest.mark.parametrize("service", ["sts", "eks", "autoscaling"])
@pytest.mark.parametrize(
    "response",
    [
        Response(404),
        Response(404, b"<html><h1>Not Found</h1></html>"),
        Response(200, b"<html><h1>Sign in</h1></html>"),
        Response.json({}),
        Response.json([]),
        Response.json({"nodegroup": {}, "cluster": {}}),
    ],
    ids=["bare 404", "404 page", "200 page", "empty", "list", "hollow"],
)
def test_a_strangers_answer_never_means_gone_or_empty(box, monkeypatch, service, response):
    blue = box.add_pool("blue", size=1)
    answer(box, monkeypatch, service, response)
    with pytest.raises(UnreachableError):
        blue.delete(drain=False)
    assert box.writes() == []


@pytest.mark.parametrize(
    "action", ["eks:DescribeNodegroup", "autoscaling:DescribeAutoScalingGroups"]
)
@pytest.mark.parametrize("fault", ["denied", "expired"])
def test_without_a_read_nothing_is_guessed(box, spoil, action, fault):
    blue = box.add_pool("blue", size=1)
    spoil(box, action, fault, math.inf)
    with pytest.raises(AccessDeniedError) as raised:
        blue.delete()
    assert isinstance(raised.value.__cause__, ClientError)
    assert box.writes() == []


@pytest.mark.parametrize("fault", ["throttle", "server-error", "reset"])
def test_the_sdk_does_not_retry_and_the_core_does(box, spoil, fault):
    set_tick(box, 1)
    blue = box.add_pool("blue")
    for action in ("eks:DescribeNodegroup", "autoscaling:DescribeAutoScalingGroups"):
        spoil(box, action, fault)
    assert blue.describe().size == 3
    attempts = {each.request.headers["amz-sdk-request"] for each in exchanges(box)}
    assert {each.partition(";")[0] for each in attempts} == {"attempt=1"}
    assert [each.fault for each in exchanges(box) if each.fault] == [fault] * 2


def test_throttling_in_disguise_is_waited_out(box, monkeypatch):
    blue = box.add_pool("blue")
    error = {"__type": "InvalidRequestException", "message": "Request limit exceeded."}
    answer(box, monkeypatch, "eks", Response.json(error, 400), times=1)
    assert blue.describe().size == 3


def test_a_complaint_about_the_signature_keeps_the_session_token_out(box, monkeypatch):
    message = "The signature does not match.\n\nx-amz-security-token:" + "hush" * 3
    error = {"__type": "InvalidSignatureException", "message": message}
    answer(box, monkeypatch, "eks", Response.json(error, 403))
    with pytest.raises(AccessDeniedError, match="does not match") as raised:
        box.open_cluster().describe()
    assert "hushhush" not in "".join(traceback.format_exception(raised.value))


def test_clusters_are_listed_by_region(box):
    def listed(region):
        scope = f"eks://123456789012/{region}"
        return nodepools.clusters(scope, credentials=dummy_session(), endpoint=box.endpoint)

    assert [each.id for each in listed("eu-west-1")] == [box.cluster_id]
    assert listed("us-east-1") == []


def test_more_pools_than_fit_a_page_are_all_listed(box):
    names = [box.add_pool(f"pool-{n:03}", size=0).name for n in range(101)]
    assert [each.name for each in box.open_cluster().pools()] == names


def test_the_wire_check_can_fail(box, wire):
    box.add_pool("blue", size=1).scale(2, drain=False)
    by_action = {wire.action_of(each.request): each for each in exchanges(box)}

    def spoiled(action, side, old, new):
        message = getattr(by_action[action], side)
        changed = replace(message, body=message.body.replace(old, new))
        (problem,) = wire.violations([replace(by_action[action], **{side: changed})])
        return problem

    update, groups = "eks:UpdateNodegroupConfig", "autoscaling:DescribeAutoScalingGroups"
    assert "out of range" in spoiled(update, "request", b'"maxSize": 2', b'"maxSize": 0')
    assert "cannot be Running" in spoiled(update, "response", b"InProgress", b"Running")
    assert "no field GroupNames" in spoiled(groups, "request", b"AutoScalingGroupN", b"GroupN")
    assert "lacks MinSize" in spoiled(groups, "response", b"<MinSize>2</MinSize>", b"")
