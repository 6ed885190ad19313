import json
import traceback
from contextlib import closing
from dataclasses import replace

import pytest
from alibabacloud_credentials.client import Client as Credentials
from alibabacloud_credentials.exceptions import CredentialException
from alibabacloud_credentials.models import Config
from alibabacloud_tea_openapi.exceptions import ClientException

from nodepools import (
    AccessDeniedError,
    BlockedError,
    InvalidInputError,
    NodePoolError,
    PoolSpec,
    State,
    UnreachableError,
)
from nodepools._runtime import Expired
from nodepools.provider import ResourceId
from nodepools.testing._http import Response, Server
from nodepools_ack.cluster import AckCluster
from tests.inside import emulated_pool, exchanges, inside, set_tick

SECRET = "must-stay-secret"


def test_the_certificate_is_short_lived_and_renewed_during_a_long_drain(box, sent):
    blue = box.add_pool("blue")
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green")
    inside(box).kubernetes.pod_start_seconds = 500
    assert len(blue.drain().moves) == 3
    asked = sent("DescribeClusterUserKubeconfig")
    assert len(asked) > 1
    assert {request.param("TemporaryDurationMinutes") for request in asked} == {"15"}


@pytest.mark.parametrize("public", [True, False])
def test_the_private_endpoint_is_used_only_if_there_is_no_other(box, sent, public):
    inside(box).emulator.public = public
    assert box.add_pool("blue").drain().changed
    (request,) = sent("DescribeClusterUserKubeconfig")
    assert request.param("PrivateIpAddress") == str(not public)


def test_no_credentials_is_an_error_with_the_fix(box, opened):
    class NoneFound:
        def get_provider_name(self):
            return "none"

        def get_credentials(self):
            raise CredentialException(f"unable to load credentials: {SECRET}")

    with pytest.raises(AccessDeniedError, match="ALIBABA_CLOUD_ACCESS_KEY_ID") as raised:
        opened(box, credentials=Credentials(provider=NoneFound())).delete()
    assert SECRET not in str(raised.value)
    assert exchanges(box) == []


def test_credentials_of_another_kind_are_refused(box, opened):
    with pytest.raises(InvalidInputError, match=r"client\.Client, not Config"):
        opened(box, credentials=Config(type="access_key")).describe()


def test_a_security_token_is_sent(box, opened):
    box.add_pool("blue")
    sts = Config(type="sts", access_key_id="id", access_key_secret="key", security_token="token")
    assert opened(box, credentials=Credentials(sts)).exists()
    assert {each.request.headers["x-acs-security-token"] for each in exchanges(box)} == {"token"}


def test_a_denial_names_the_action(box):
    blue = box.add_pool("blue")
    inside(box).emulator.denied.add("ModifyClusterNodePool")
    with pytest.raises(AccessDeniedError, match="needs cs:ModifyClusterNodePool") as raised:
        blue.scale_to_zero()
    assert isinstance(raised.value.__cause__, ClientException)
    assert (raised.value.changed, box.cordoned()) == (False, [])


def test_a_missing_service_role_is_named(box):
    blue = box.add_pool("blue")
    inside(box).emulator.has_lifecycle_role = False
    with pytest.raises(AccessDeniedError, match="service role AliyunOOSLifecycleHook4CSRole"):
        blue.scale(4)


@pytest.mark.parametrize("verb", ["scale_to_zero", "delete"])
def test_a_missing_service_role_blocks_before_the_drain(box, verb):
    blue = box.add_pool("blue")
    inside(box).emulator.has_lifecycle_role = False
    with pytest.raises(BlockedError, match=r"missing-right.*AliyunOOSLifecycleHook4CSRole"):
        getattr(blue, verb)()
    assert (box.writes(), box.cordoned()) == ([], [])


def test_the_rights_to_check_a_role_and_to_list_tasks_are_optional(box):
    blue = box.add_pool("blue")
    inside(box).emulator.denied |= {"CheckServiceRole", "DescribeClusterTasks"}
    for _ in range(10):
        result = blue.delete(wait=False)
        box.advance(120)
    assert (result.done, box.pools()) == (True, [])


def test_throttling_is_a_400_whose_pause_is_in_milliseconds(box):
    blue = box.add_pool("blue")
    set_tick(box, 0.01)
    box.inject("throttle")
    assert blue.exists()
    refused, repeated, *_ = exchanges(box)
    assert (refused.response.status, refused.response.headers["x-acs-retry-after"]) == (400, "1000")
    assert 1 <= repeated.at - refused.at < 3


@pytest.mark.parametrize(
    "answer",
    [
        Response(404, b"<html>Not Found</html>"),
        Response(200, b"<html>Sign in</html>"),
        Response(200, b"\xff\xfe"),
        Response(404),
        Response.json({}),
        Response.json(["not found"], 404),
        Response.json({"message": "not found"}, 404),
        Response.json({"Code": "InvalidAction.NotFound", "Message": "No such api."}, 404),
        Response.json({"Code": "InvalidAccessKeyId.NotFound", "Message": "No such key."}, 404),
    ],
)
def test_only_acks_own_codes_mean_gone(box, opened, answer):
    with closing(Server(lambda _: answer)) as stranger, pytest.raises(NodePoolError):
        opened(box, endpoint=stranger.url).exists()


@pytest.mark.parametrize(
    "answer",
    [
        Response.json({"Code": "SignatureDoesNotMatch", "Message": f"token:{SECRET}"}, 400),
        Response(200, b'{"config": "client-key-data: %s' % SECRET.encode()),
    ],
    ids=["quoted-request", "cut-off-kubeconfig"],
)
def test_a_reply_that_holds_a_secret_is_in_no_traceback(box, opened, answer):
    with closing(Server(lambda _: answer)) as server, pytest.raises(NodePoolError) as raised:
        opened(box, endpoint=server.url).exists()
    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_a_pools_description_holds_no_secret(box):
    blue = box.add_pool("blue")
    settings = emulated_pool(box, "blue").settings
    settings["kubernetes_config"]["user_data"] = SECRET
    settings["scaling_group"]["login_password"] = SECRET
    settings["node_components"] = [{"config": {"envs": [{"name": "PROXY", "value": SECRET}]}}]
    assert SECRET not in json.dumps(blue.describe().to_dict())
    exchanges(box).clear()  # Older releases of the SDK have no such components.


def test_a_refusal_that_quotes_a_secret_of_the_request_is_masked(box, monkeypatch):
    def quoting(request):
        if request.method != "POST":
            return handle(request)
        error = {"code": "InvalidParameter.UserData", "message": f"{SECRET} is not base64"}
        return Response.json(error, 400)

    handle = inside(box).emulator.handle
    monkeypatch.setattr(inside(box).emulator, "handle", quoting)
    spec = PoolSpec("blue", size=1, native={"kubernetes_config": {"user_data": SECRET}})
    with pytest.raises(InvalidInputError, match=r"\(hidden\) is not base64") as raised:
        box.open_cluster().ensure_pool(spec)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_the_sdk_neither_retries_nor_outlives_the_deadline(box, cluster_driver):
    box.inject("server-error")
    with pytest.raises(UnreachableError):
        cluster_driver.get()
    box.advance(60)
    with pytest.raises(Expired):
        cluster_driver.get()
    assert len(exchanges(box)) == 1


def test_a_plain_http_endpoint_is_kept_off_the_proxy(box, monkeypatch):
    blue = box.add_pool("blue")
    with closing(Server(lambda _: Response(502))) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        assert blue.exists()


@pytest.mark.parametrize(("region", "found"), [("cn-hangzhou", True), ("cn-beijing", False)])
def test_clusters_are_listed_by_region(box, connect, region, found):
    client = connect(f"ack://{region}", box.endpoint).client
    clusters = AckCluster.driver.list_clusters(client, ResourceId("ack", (region,)))
    assert clusters == [("cn-hangzhou", inside(box).emulator.key)] * found


def test_a_state_that_is_new_to_us_counts_as_updating(box):
    blue = box.add_pool("blue")
    emulated_pool(box, "blue").resting_state = "something_new"
    assert blue.describe().state is State.UPDATING
    exchanges(box).clear()  # Those replies are outside the model on purpose.


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b'"desired_size"', b'"desiredSize"'),
        (b'"desired_size": 3', b'"desired_size": "3"'),
        (b'"active"', b'"running"'),
        (b'"data_disks": []', b'"data_disks": {}'),
    ],
)
def test_the_wire_check_can_fail(box, violations, before, after):
    box.add_pool("blue").describe()
    good = next(each for each in exchanges(box) if "/nodepools/" in each.request.path)
    bad_reply = replace(good, response=Response(200, good.response.body.replace(before, after)))
    bad_query = replace(good, request=replace(good.request, query={"force": ["True"]}))
    bad_verb = replace(good, request=replace(good.request, method="DELETE"))
    found = [len(violations([each])) for each in (good, bad_reply, bad_query, bad_verb)]
    assert found == [0, 1, 1, 1]
