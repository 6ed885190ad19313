"""Credentials, and what comes between us and Azure."""

import base64
import json
import logging
import traceback
from dataclasses import replace

import pytest
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError

import nodepools
from nodepools import (
    AccessDeniedError,
    InvalidInputError,
    OperationFailedError,
    UnreachableError,
)
from nodepools._runtime import Deadline, Runtime
from nodepools.testing._http import Response
from nodepools_aks import access
from nodepools_aks.cluster import AksCluster
from nodepools_aks.emulator import descriptions
from nodepools_aks.emulator.errors import arm_error
from nodepools_aks.ids import IDS
from nodepools_aks.pipeline import pipeline
from tests.inside import exchanges, inside, set_tick


class Refusing:
    """Credentials of someone who has not signed in."""

    def get_token(self, *scopes, **options):
        raise ClientAuthenticationError("Please run 'az login'.")


def answer(box, method, path_end, response):
    """Have something else than the emulator answer one route."""
    handle = inside(box).emulator.handle

    def intercept(request):
        if request.method == method and request.path.endswith(path_end):
            exchanges(box)[-1].fault = "proxy-page"
            return response
        return handle(request)

    inside(box).emulator.handle = intercept


@pytest.mark.parametrize(
    ("quirk", "entra", "user"),
    [
        (None, False, "masterclient"),
        ("token-only", False, "masterclient"),
        (None, True, "entra-user"),
    ],
)
def test_kubernetes_is_reached_with_what_the_cluster_takes(box, quirk, entra, user):
    box.add_pool("blue", entra=entra).drain()
    assert ("patch", "nodes") in inside(box).kubernetes.requests_by(user)


def test_the_token_for_kubernetes_is_of_the_clusters_own_tenant(box):
    inside(box).emulator.tenant = "11111111-2222-4333-8444-555555555555"
    assert box.add_pool("blue", entra=True).drain().changed


def test_credentials_that_take_no_tenant_are_asked_without_one(box):
    class OfOneTenant:
        def get_token(self, *scopes, tenant_id=None, **options):
            if tenant_id:
                raise ClientAuthenticationError("Not configured for that tenant.")
            return AksCluster.driver.dummy_credentials().get_token(*scopes)

    blue = box.add_pool("blue", entra=True)
    pool = nodepools.open_pool(blue.id, credentials=OfOneTenant(), endpoint=box.endpoint)
    assert not pool.plan("drain").blocked


@pytest.mark.parametrize(
    "user",
    [
        {"exec": {"args": ["get-token", "--legacy", "--server-id", "app", "--tenant-id=home"]}},
        {"auth-provider": {"config": {"apiserver-id": "app", "tenant-id": "home"}}},
    ],
    ids=["exec", "auth-provider"],
)
def test_the_kubeconfig_names_the_tokens_audience(user):
    assert access._audience(user) == ("app", "home")


def test_both_tokens_are_renewed_in_a_long_call(box):
    blue = box.add_pool("blue", size=2, entra=True)
    box.add_workload(
        "web", replicas=2, max_unavailable=1, node_selector={"kubernetes.io/os": "linux"}
    )
    box.add_pool("green")
    inside(box).kubernetes.pod_stop_seconds = 20
    box.occupy(4000)
    set_tick(box, 500)
    assert blue.delete(timeout=20_000).changed
    assert 401 in [each.response.status for each in exchanges(box)]
    assert sum(each.request.path.endswith("Credential") for each in exchanges(box)) > 1


def test_a_token_that_is_rejected_twice_is_a_denial(box):
    blue = box.add_pool("blue")
    box.inject("expired", times=float("inf"))
    with pytest.raises(AccessDeniedError, match="expiry"):
        blue.cluster.describe()
    assert len(exchanges(box)) == 2


@pytest.mark.parametrize("credentials", ["a token", AccessToken("x", 0), object()], ids=type)
def test_other_things_are_not_credentials(box, credentials):
    cluster = nodepools.open_cluster(box.cluster_id, credentials=credentials, endpoint=box.endpoint)
    with pytest.raises(InvalidInputError, match="TokenCredential"):
        cluster.describe()


def test_credentials_without_a_token_say_how_to_sign_in(box):
    cluster = nodepools.open_cluster(box.cluster_id, credentials=Refusing(), endpoint=box.endpoint)
    with pytest.raises(AccessDeniedError, match="az login"):
        cluster.describe()
    assert exchanges(box) == []


@pytest.mark.parametrize(
    ("endpoint", "host", "audience"),
    [
        (None, "management.azure.com", "management.azure.com"),
        ("https://management.chinacloudapi.cn", *["management.chinacloudapi.cn"] * 2),
    ],
)
def test_each_of_azures_clouds_gets_its_own_tokens(endpoint, host, audience):
    base_url, policies = pipeline(Refusing(), endpoint, Deadline(Runtime().clock, 1))
    scopes = [each._scopes for each in policies if hasattr(each, "_scopes")]
    assert (base_url, scopes) == (f"https://{host}", [(f"https://{audience}/.default",)])


def test_an_unknown_cloud_in_the_environment_is_named(box, monkeypatch):
    for variable in ("AZURE_CLOUD", "AZURE_SDK_CLOUD_CONF"):  # azure-core has renamed it.
        monkeypatch.setenv(variable, "AzureCloud")
    with pytest.raises(InvalidInputError, match="AZURE_PUBLIC_CLOUD"):
        box.open_cluster().describe()


@pytest.mark.parametrize("quirk", ["short-pages"])
def test_links_are_followed_at_our_endpoint_whatever_host_they_name(box, sandbox, quirk):
    other = sandbox()
    inside(box).emulator.url = other.endpoint
    assert box.add_pool("blue").delete().changed
    assert any("/operations/" in each.request.path for each in exchanges(box))
    assert exchanges(other) == []


@pytest.mark.parametrize(
    "response",
    [
        Response(404, b"<h1>Not Found</h1>"),
        Response.json({"message": "no route"}, 404),
        Response(200, b"<h1>Sign in</h1>"),
        Response.json([]),
        Response.json({"status": "ok"}),
        Response.json({"name": "gateway"}),
        Response(302, b"", {"Location": "/login"}),
    ],
    ids=["404-page", "404-json", "200-page", "200-list", "200-json", "200-named", "redirect"],
)
@pytest.mark.parametrize("route", ["/agentPools/blue", "/machines"])
def test_a_strangers_reply_is_neither_absence_nor_an_empty_pool(box, route, response):
    blue = box.add_pool("blue")
    answer(box, "GET", route, response)
    with pytest.raises(UnreachableError):
        blue.describe(timeout=600)


def test_not_found_must_say_what_is_missing(box):
    blue = box.add_pool("blue")
    answer(box, "GET", "/blue", Response.json({"code": "NotFound", "message": "No route."}, 404))
    with pytest.raises(OperationFailedError, match="No route"):
        blue.exists()


@pytest.mark.parametrize("fault", ["server-error", "reset", "throttle", "lost-reply"])
def test_a_write_is_repeated_only_after_a_fresh_read(box, fault):
    blue = box.add_pool("blue")
    box.inject(fault, on="write")
    blue.scale(2, drain=False)
    log = exchanges(box)
    spoiled = next(place for place, each in enumerate(log) if each.fault)
    assert (log[spoiled + 1].write, len(box.machines("blue"))) == (False, 2)


def test_the_sdk_registers_no_resource_provider(box):
    blue = box.add_pool("blue")
    message = "The subscription is not registered to use namespace 'Microsoft.ContainerService'."
    answer(box, "PUT", "/blue", arm_error(409, "MissingSubscriptionRegistration", message).response)
    with pytest.raises(OperationFailedError, match="not registered"):
        blue.scale(4)
    assert len(box.writes()) == 1


def test_without_the_right_to_follow_operations_the_pool_itself_tells(box, deny):
    deny("/operations/")
    blue = box.add_pool("blue")
    box.fail_next_operation("the subnet is in use")
    with pytest.raises(OperationFailedError, match="the subnet is in use"):
        blue.delete()
    assert blue.delete().changed


def test_no_token_key_or_signed_link_is_logged_or_shown(box, caplog):
    caplog.set_level(logging.DEBUG, "azure")
    caplog.set_level(logging.DEBUG, "nodepools")
    blue, events = box.add_pool("blue"), []
    box.fail_next_operation("no luck")
    with pytest.raises(OperationFailedError) as failure:
        blue.delete(on_event=events.append)
    shown = f"{caplog.text} {events} {failure.value.to_dict()} {blue.cluster.describe().to_dict()}"
    bearer = exchanges(box)[0].request.headers["Authorization"].split()[1]
    assert not [each for each in (bearer, "signed-", "local-", "PRIVATE KEY") if each in shown]


def test_a_kubeconfig_that_cannot_be_read_is_not_quoted(box):
    blue = box.add_pool("blue")
    broken = base64.b64encode(b"users: [token: hunter2").decode()
    answer(box, "POST", "Credential", Response.json({"kubeconfigs": [{"value": broken}]}))
    with pytest.raises(UnreachableError, match="kubeconfig") as failure:
        blue.drain()
    assert "hunter2" not in "".join(traceback.format_exception(failure.value))


def test_a_clusters_description_holds_no_secret(box):
    cluster = descriptions.cluster(inside(box).emulator)
    cluster["properties"]["httpProxyConfig"] = {"httpProxy": "http://me:hunter2@proxy"}
    cluster["properties"]["servicePrincipalProfile"]["secret"] = "hunter2"
    answer(box, "GET", "/sandbox", Response.json(cluster))
    assert "hunter2" not in json.dumps(box.open_cluster().describe().to_dict())


@pytest.mark.parametrize(
    ("below", "found"), [((), 1), (("sandbox-rg",), 1), (("sandbox-rg", "x"), 0)]
)
def test_clusters_are_listed_by_subscription_or_group(box, connect, below, found):
    parts = IDS.parse(box.cluster_id).parts
    cluster = connect("/".join(("aks:/", parts[0], *below)), box.endpoint)
    assert cluster.list_clusters(cluster.client, cluster.resource_id) == [parts] * found


@pytest.mark.parametrize(
    ("properties", "complaint"),
    [
        ({"nodeCount": 3}, "is not in"),
        ({"count": "3"}, "is not a int"),
        ({"mode": "Worker"}, "is not a AgentPoolMode"),
        ({"provisioningState": "Succeeded"}, "read-only"),
    ],
)
def test_the_check_of_the_wire_can_fail(box, violations, properties, complaint):
    box.add_pool("blue").scale(4, wait=False)
    put = next(each for each in exchanges(box) if each.write)
    body = json.dumps({"properties": properties}).encode()
    (problem,) = violations([replace(put, request=replace(put.request, body=body))])
    assert complaint in problem
    assert violations([replace(put, response=Response.json({"pool": "blue"}))])
