import json
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from socketserver import StreamRequestHandler, TCPServer
from threading import Thread
from urllib.parse import urlsplit

import pytest
from google.api_core.exceptions import Forbidden
from google.auth import jwt
from google.auth.credentials import AnonymousCredentials
from google.oauth2 import credentials as user
from google.oauth2 import service_account

from nodepools import AccessDeniedError, InvalidInputError, PoolSpec, State, UnreachableError
from nodepools._runtime import Expired
from nodepools.provider import ResourceId
from nodepools.testing._http import Response, Server
from nodepools_gke.client import SCOPES
from nodepools_gke.cluster import GkeCluster
from tests.inside import emulated_pool, exchanges, inside


def test_the_token_is_renewed_during_a_long_drain(box):
    blue = box.add_pool("blue")
    box.add_workload("web", replicas=2, max_unavailable=1)
    box.add_pool("green")
    blue.describe()
    box.advance(3590)
    inside(box).kubernetes.pod_start_seconds = 60
    blue.drain()
    assert box.cordoned() == sorted(box.machines("blue"))
    assert len({each.request.headers["Authorization"] for each in exchanges(box)}) == 2


@pytest.mark.parametrize("credentials", [AnonymousCredentials(), user.Credentials(None)])
def test_no_credentials_is_an_error_with_the_fix(box, opened, credentials):
    with pytest.raises(AccessDeniedError, match="gcloud auth application-default login"):
        opened(box, credentials=credentials).delete()


def test_a_bare_token_works_until_it_expires(box, opened):
    box.add_pool("blue")
    blue = opened(box, credentials=user.Credentials("a-token-that-must-stay-secret"))
    assert blue.drain().changed
    box.advance(3600)
    with pytest.raises(AccessDeniedError) as raised:
        blue.describe()
    assert "must-stay-secret" not in str(raised.value)


def test_credentials_of_another_kind_are_refused(box, opened):
    with pytest.raises(InvalidInputError, match=r"google\.auth credentials, not tuple"):
        opened(box, credentials=(AnonymousCredentials(), "project")).describe()


def test_a_service_account_is_given_both_scopes_and_a_real_token(box, opened):
    class Signer:
        key_id = None

        def sign(self, message):
            return b"signature"

    def issue(request):
        assertions.append(request.body.decode().partition("assertion=")[2].partition("&")[0])
        return Response.json({"access_token": "issued", "expires_in": 3600})

    assertions = []
    box.add_pool("blue")
    with closing(Server(issue)) as tokens:
        account = service_account.Credentials(Signer(), "ci@example.com", tokens.url)
        assert opened(box, credentials=account).drain().changed
    (assertion,) = assertions
    assert jwt.decode(assertion, verify=False)["scope"].split() == list(SCOPES)
    assert exchanges(box)[-1].request.headers["Authorization"] == "Bearer issued"
    assert not account.scopes


def test_without_compute_the_size_is_not_guessed(box):
    blue = box.add_pool("blue")
    inside(box).emulator.denied.add("compute.instanceGroupManagers.get")
    with pytest.raises(AccessDeniedError, match=r"roles/compute\.viewer") as raised:
        blue.scale_to_zero()
    assert isinstance(raised.value.__cause__, Forbidden)
    assert box.writes() == []


def test_computes_rate_limit_is_a_403_that_is_waited_out(box):
    blue = box.add_pool("blue")
    box.inject("throttle", times=3)
    inside(box).gateway.injections[0].applies = lambda each: each.request.path.startswith(
        "/compute"
    )
    assert blue.describe().size == 3
    assert [each.response.status for each in exchanges(box) if each.fault] == [403] * 3


@pytest.mark.parametrize(
    "answer",
    [
        Response(404, b"<html>Not Found</html>"),
        Response(200, b"<html>Sign in</html>"),
        Response(200, b"\xff\xfe"),
        Response.json({}),
        Response.json({"error": "not found"}, 404),
        Response.json(["not found"], 404),
        Response.json({"error": {"message": "Not found: this route."}}, 404),
    ],
)
def test_a_strangers_answer_never_means_gone(box, opened, answer):
    with closing(Server(lambda _: answer)) as stranger, pytest.raises(UnreachableError):
        opened(box, endpoint=stranger.url).exists()


def test_a_redirect_is_not_followed(box, opened):
    def redirect(request):
        return Response(307, headers={"Location": box.endpoint + request.path})

    with closing(Server(redirect)) as front, pytest.raises(UnreachableError):
        opened(box, endpoint=front.url).exists()
    assert exchanges(box) == []


def test_the_sdk_neither_retries_nor_outlives_the_deadline(box, cluster_driver):
    box.inject("server-error")
    with pytest.raises(UnreachableError):
        cluster_driver.get()
    box.advance(60)
    with pytest.raises(Expired):
        cluster_driver.get()
    assert len(exchanges(box)) == 1


DNS = "gke-1234.us-central1.gke.goog"


@pytest.mark.parametrize(
    "endpoints",
    [
        {"dnsEndpointConfig": {"endpoint": DNS, "allowExternalTraffic": True}},
        {"dnsEndpointConfig": {"endpoint": DNS}, "ipEndpointsConfig": {"enabled": False}},
    ],
)
def test_the_dns_endpoint_is_trusted_by_public_roots(box, cluster_driver, endpoints):
    assert cluster_driver.kube_access().ca_pem == inside(box).kubernetes.ca_pem
    inside(box).emulator.cluster["controlPlaneEndpointsConfig"] = endpoints
    access = cluster_driver.kube_access()  # Only read: nothing connects to it.
    assert (access.server, access.ca_pem) == (f"https://{DNS}", None)


@pytest.mark.parametrize(
    ("scope", "found"),
    [((), True), (("us-central1",), True), (("us-east1",), False), (("us-central1", "x"), False)],
)
def test_clusters_are_listed_by_project_or_location(cluster_driver, scope, found):
    client = cluster_driver.client
    clusters = GkeCluster.driver.list_clusters(
        client, ResourceId("gke", ("sandbox-project", *scope))
    )
    assert clusters == [("sandbox-project", "us-central1", "sandbox")] * found


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_the_dns_endpoint_is_trusted_by_the_sdks_ca_bundle(box, monkeypatch, tmp_path, variable):
    blue = box.add_pool("blue")
    dns = {"endpoint": urlsplit(inside(box).kubernetes.server).netloc, "allowExternalTraffic": True}
    inside(box).emulator.cluster["controlPlaneEndpointsConfig"] = {"dnsEndpointConfig": dns}
    with pytest.raises(UnreachableError, match="cannot be trusted"):
        blue.drain()
    monkeypatch.setenv(variable, str(bundle := tmp_path / "bundle.pem"))
    with pytest.raises(InvalidInputError, match=r"bundle\.pem"):
        blue.drain()
    bundle.write_bytes(inside(box).kubernetes.ca_pem)
    assert blue.drain().changed


def test_requests_stay_in_the_credentials_universe(box, connect, monkeypatch):
    class Proxy(StreamRequestHandler):
        def handle(self):
            hosts.append(self.rfile.readline().split()[1].decode())

    hosts = []
    credentials = user.Credentials("dummy", universe_domain="universe.test")
    with TCPServer(("127.0.0.1", 0), Proxy) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "")
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.server_address[1]}")
        Thread(target=proxy.serve_forever, daemon=True).start()
        cluster = connect(box.cluster_id, None, credentials=credentials)
        with pytest.raises(UnreachableError):
            cluster.get()
        with pytest.raises(UnreachableError):
            cluster.client.compute("GET", "projects/shop")
        assert cluster.preflight(None) == []
        proxy.shutdown()
    services = ("container", "compute", "cloudresourcemanager")
    assert hosts == [f"{service}.universe.test:443" for service in services]


def test_metadata_and_registry_headers_are_cloned_and_not_shown(box):
    host = {"host": "example.com", "header": [{"key": "Authorization", "value": ["hunter2"]}]}
    config = {
        "metadata": {"join-token": "hunter2"},
        "containerdConfig": {"registryHosts": [{"server": "example.com", "hosts": [host]}]},
    }
    blue = box.add_pool("blue", labels={"metadata": "kept"}, config=config)
    assert "hunter2" not in json.dumps([each.describe().to_dict() for each in (blue, blue.cluster)])
    blue.replace(PoolSpec("green"))
    assert str(emulated_pool(box, "green").settings).count("hunter2") == 2
    assert blue.describe().labels == {"metadata": "kept"}
    host["header"][0]["value"] = "hunter2"
    with pytest.raises(InvalidInputError, match="registryHosts") as raised:
        blue.diff(PoolSpec("blue", native={"config": config}))
    assert "hunter2" not in f"{raised.value} {raised.value.__cause__}"


def test_a_clusters_description_holds_no_secret(box):
    inside(box).emulator.cluster["masterAuth"] = {"password": "hunter2", "clientKey": "hunter2"}
    assert "hunter2" not in json.dumps(box.open_cluster().describe().to_dict())


@pytest.mark.parametrize("status", ["SOMETHING_NEW", 99])
def test_a_state_that_is_new_to_the_sdk_counts_as_updating(box, status):
    blue = box.add_pool("blue")
    emulated_pool(box, "blue").status = status
    assert blue.describe().state is State.UPDATING
    exchanges(box).clear()  # Those replies are outside the model on purpose.


def test_computes_sdk_is_never_imported():
    code = "import sys, nodepools_gke.cluster; sys.exit('google.cloud.compute_v1' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("/nodePools/blue", b'"machineType"', b'"machineKind"'),
        ("/nodePools/blue", b'"diskSizeGb": 100', b'"diskSizeGb": "large"'),
        ("/nodePools/blue", b'"RUNNING"', b"99"),
        ("/listManagedInstances", b'"NONE"', b'"IDLE"'),
    ],
)
def test_the_wire_check_can_fail(box, violations, path, before, after):
    box.add_pool("blue").describe()
    good = next(each for each in exchanges(box) if each.request.path.endswith(path))
    bad_reply = replace(good, response=Response(200, good.response.body.replace(before, after)))
    bad_request = replace(good, request=replace(good.request, body=b'{"force": true}'))
    assert [len(violations([each])) for each in (good, bad_reply, bad_request)] == [0, 1, 1]
