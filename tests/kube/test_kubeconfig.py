"""Kubeconfigs as they are really saved either work or name the cause."""

import base64
import gzip
import json
import os
import select
import socket
import socketserver
import sys
import threading
from pathlib import Path

import pytest
import trustme
import yaml

from nodepools import AccessDeniedError, InvalidInputError, NodePoolError, open_nodes
from nodepools._engine.connector import Access
from nodepools._kube import kubeconfig as module
from nodepools.testing._kubernetes.manifests import NodeSpec


class Config:
    """A working kubeconfig, to be changed and saved."""

    def __init__(self, kube, folder):
        kube.put_node(NodeSpec("n", labels={"pool": "blue"}))
        self.kube, self.folder = kube, folder
        self.document = json.loads(kube.kubeconfig.read_text())
        self.cluster = self.document["clusters"][0]["cluster"]
        self.user = self.document["users"][0]["user"]
        self.token = self.user["token"]

    def save(self, data=None, name="config"):
        path = self.folder / name
        path.write_bytes(data or yaml.safe_dump(self.document).encode())
        return path

    def use_plugin(self, code, **fields):
        self.user.clear()
        self.user["exec"] = {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": sys.executable,
            "args": ["-Ic", f"import json, os, sys, time\n{code}"],
            **fields,
        }


@pytest.fixture
def config(embedded_kube, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return Config(embedded_kube, tmp_path)


def works(kubeconfig=None, timeout=60, **options):
    plan = open_nodes("pool=blue", kubeconfig=kubeconfig, **options).plan(timeout=timeout)
    return plan.steps == ("cordon 1 node",)


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize(
    "dump", [yaml.safe_dump, lambda document: json.dumps(document, indent="\t")]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_editors_encoding_and_line_ends(config, dump, encoding):
    assert works(config.save(dump(config.document).replace("\n", "\r\n").encode(encoding)))


def test_several_files_are_merged_and_the_first_wins(config, monkeypatch):
    users = config.save(json.dumps({"users": config.document["users"]}).encode(), "users")
    config.user["token"] = "stale"
    (config.folder / "empty").touch()
    names = [config.folder / "absent", users, "", config.folder / "empty", config.save()]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, names)))
    assert works()


def test_the_default_is_in_the_home_folder_and_paths_start_from_the_file(config):
    (config.folder / ".kube").mkdir()
    config.save(config.kube.ca_pem, ".kube/ca.crt")
    config.save(f"{config.token}\r\n".encode("utf-8-sig"), ".kube/token")
    del config.cluster["certificate-authority-data"], config.user["token"]
    config.cluster["certificate-authority"], config.user["tokenFile"] = "ca.crt", "token"
    config.save(name=".kube/config")
    assert works()
    assert works(" ~/.kube/config\n")


def test_inside_a_pod_its_service_account_is_used(config, monkeypatch):
    config.save(config.kube.ca_pem, "ca.crt")
    config.save(config.token.encode(), "token")
    monkeypatch.setattr(module, "SERVICE_ACCOUNT", config.folder)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", config.kube.server.rpartition(":")[2])
    assert works()


def test_a_client_certificate_and_wrapped_base64(config):
    certificate, mark, key = config.kube.client_certificate("ops", 3600).partition(b"CATE-----\n-")
    config.user.clear()
    config.user["client-certificate-data"] = base64.encodebytes(certificate + mark[:-1]).decode()
    config.user["client-key-data"] = encoded(b"-" + key)
    assert works(config.save())
    assert config.kube.requests_by("ops")


def test_a_context_is_chosen_by_name(config):
    config.document["current-context"] = "deleted-long-ago"
    assert works(config.save(), context="sandbox")


def test_an_exec_plugin_gets_its_environment_and_is_run_once(config):
    code = """
open(os.environ["LOG"], "a").write(os.environ["KUBERNETES_EXEC_INFO"] + "\\n")
print("a warning", file=sys.stderr)
print(json.dumps({"status": {"token": os.environ["TOKEN"]}}))
"""
    log = config.folder / "log"
    env = [{"name": "TOKEN", "value": config.token}, {"name": "LOG", "value": str(log)}]
    config.use_plugin(code, env=env, provideClusterInfo=True)
    assert works(config.save())
    [asked] = map(json.loads, log.read_text().splitlines())
    assert asked["spec"]["cluster"]["server"] == config.kube.server


@pytest.mark.parametrize(
    ("code", "fields", "cause"),
    [
        ("sys.exit('Token has expired, run login')", {}, "status 1: Token has expired"),
        ("print('Please log in')", {}, "printed no ExecCredential"),
        ("print(json.dumps({'status': {}}))", {}, "printed no ExecCredential"),
        ("print(json.dumps({'status': {'token': 'no'}}))", {}, "does not accept"),
        (
            "",
            {"command": "no-such-plugin", "installHint": "Install\nit."},
            "cannot be run.*Install it",
        ),
        ("time.sleep(60)", {}, "did not finish in time"),
    ],
)
def test_an_exec_plugin_that_fails_is_named_and_nothing_goes_on_anonymously(
    config, code, fields, cause
):
    config.use_plugin(code, **fields)
    with pytest.raises(AccessDeniedError, match=cause):
        works(config.save(), timeout=3 if "sleep" in code else 60)


def test_requests_go_through_the_proxy_url(config):
    asked = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            asked.append(self.request.recv(4096).decode())
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.request: upstream, upstream: self.request}
                while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    port = int(config.kube.server.rpartition(":")[2])
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        config.cluster["proxy-url"] = f"http://me:p%40ss@127.0.0.1:{proxy.server_address[1]}"
        try:
            assert works(config.save())
        finally:
            proxy.shutdown()
    assert asked[0].startswith(f"CONNECT 127.0.0.1:{port} ")
    assert encoded(b"me:p@ss") in asked[0]


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_an_untrusted_certificate_is_refused_unless_the_file_says_otherwise(config):
    config.cluster["certificate-authority-data"] = encoded(trustme.CA().cert_pem.bytes())
    with pytest.raises(NodePoolError, match="cannot be trusted"):
        works(config.save())
    config.cluster["insecure-skip-tls-verify"] = True
    assert works(config.save())


SECRET = "s3cr3t-t0ken"
EXPIRED_OIDC = {"name": "oidc", "config": {"id-token": f"e30.eyJleHAiOjF9.{SECRET}"}}  # exp: 1


def all_of(error):
    """Return what a crash reporter would find in an error and those that led to it."""
    return f"{error} {error!r} {all_of(error.__cause__ or error.__context__)}" if error else ""


@pytest.mark.parametrize(
    ("part", "fields", "cause"),
    [
        ("document", {"current-context": "prod"}, "no context 'prod'. Its contexts: sandbox"),
        ("document", {"current-context": ""}, "does not say which context"),
        ("document", {"users": None}, "no user 'sandbox-user'"),
        ("document", {"clusters": {"server": "x"}}, "not a list of named entries"),
        ("cluster", {"server": None}, "has no server"),
        ("cluster", {"server": f"http://me:{SECRET}@127.0.0.1:1"}, "in the clear"),
        ("cluster", {"certificate-authority-data": "DATA+OMITTED"}, "not a PEM certificate"),
        ("cluster", {"certificate-authority-data": "-----BEGIN"}, "not base64"),
        ("cluster", {"proxy-url": "127.0.0.1:3128"}, "must start with http"),
        ("cluster", {"proxy-url": f"ftp://me:{SECRET}@127.0.0.1"}, "proxy-url .* must start with"),
        ("cluster", {"proxy-url": f"http://me:{SECRET}@"}, "proxy-url .* has no host"),
        ("cluster", {"proxy-url": f"http://me:{SECRET}@[::1"}, "proxy-url .* malformed host"),
        ("cluster", {"proxy-url": f"http://me:{SECRET}@a b"}, "proxy-url .* malformed host"),
        ("cluster", {"proxy-url": f"http://me:{SECRET}"}, "proxy-url .* port that is not"),
        ("cluster", {"proxy-url": "socks5://127.0.0.1:99999"}, "proxy-url .* port that is not"),
        ("cluster", {"proxy-url": f"http://me:{SECRET}/x@127.0.0.1"}, "percent-encoded"),
        ("cluster", {"server": f"https://me:{SECRET}"}, "server that has a port"),
        ("cluster", {"server": "ftp://127.0.0.1"}, "neither https"),
        ("cluster", {"server": {"token": SECRET}}, "in server, where text belongs"),
        ("cluster", {"certificate-authority-data": f"{SECRET}é"}, "not base64"),
        ("cluster", {"tls-server-name": "a..b"}, "tls-server-name"),
        ("document", {"current-context": {"token": SECRET}}, "in current-context, where text"),
        ("document", {"users": [SECRET]}, "other than a mapping in users"),
        (
            "document",
            {"users": [{"name": "sandbox-user", "user": {"as": n}} for n in "ab"]},
            "twice",
        ),
        ("user", {"as": f"{SECRET}\nX: y"}, "impersonates a name that holds a line break"),
        ("user", {"as": "me", "as-groups": SECRET}, "other than a list in as-groups"),
        ("user", {"token": None, "tokenFile": f"{SECRET}\0"}, "tokenFile that cannot be read"),
        ("user", {"token": None, "exec": SECRET}, "other than a mapping in exec"),
        ("user", {"token": None, "exec": {"command": f"login {SECRET}"}}, "cannot be run"),
        ("user", {"token": None, "exec": {"command": "a", "args": ["\0"]}}, "cannot be run"),
        ("user", {"token": None}, "no token, client certificate or exec plugin"),
        ("user", {"token": f"{SECRET}\nmore"}, "line break"),
        ("user", {"token": SECRET}, "does not accept"),
        ("user", {"token": None, "tokenFile": SECRET}, "tokenFile that cannot be read"),
        ("user", {"client-certificate-data": "AAAA"}, "only one of"),
        ("user", {"token": None, "auth-provider": {"name": "gcp"}}, "auth-provider"),
        ("user", {"token": None, "auth-provider": EXPIRED_OIDC}, "expired. Any kubectl command"),
        ("user", {"token": None, "exec": {"args": []}}, "needs a command"),
    ],
)
def test_a_fault_in_the_file_is_named_and_no_secret_is_quoted(config, part, fields, cause):
    getattr(config, part).update(fields)
    with pytest.raises(NodePoolError, match=cause) as caught:
        works(config.save())
    assert SECRET not in all_of(caught.value)


def test_what_is_no_kubeconfig_is_named(config):
    cases = {
        config.folder / "absent": "Cannot read",
        config.folder: "Cannot read",
        config.save(f"users:\n\t- token: {SECRET}".encode(), "tabs"): r"not valid YAML \(line 2\)",
        config.save(b"<html>Sign in</html>", "page"): "not a kubeconfig",
        yaml.safe_dump(config.document): "not its contents",
        "": "is empty",
        None: "no kubeconfig at",
    }
    for given, cause in cases.items():
        with pytest.raises(InvalidInputError, match=cause) as caught:
            works(given)
        assert SECRET not in all_of(caught.value)


@pytest.mark.parametrize("given_as", ["str", "Path", "KUBECONFIG"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text,
        lambda text: " ".join(text.split()),
        lambda text: json.dumps(yaml.safe_load(text), separators=(",", ":")),
        lambda text: encoded(text.encode()),
        lambda text: encoded(text.encode("utf-16")),
        lambda text: base64.encodebytes(text.encode()).decode().replace("\n", " "),
        lambda text: encoded(gzip.compress(text.encode(), mtime=0)),
    ],
)
def test_contents_where_a_path_belongs_are_not_quoted(config, monkeypatch, encode, given_as):
    value = encode(yaml.safe_dump({"users": [{"name": "a", "user": {"token": SECRET * 3}}]}))
    monkeypatch.setenv("KUBECONFIG", value)
    with pytest.raises(InvalidInputError, match=r"not its contents|characters given") as caught:
        works({"str": value, "Path": Path(value)}.get(given_as))
    shown = all_of(caught.value) + repr(Access(kubeconfig=value))
    assert not any(value[start : start + 16] in shown for start in range(len(value) - 16))


def test_a_long_path_that_is_missing_is_quoted(config):
    with pytest.raises(InvalidInputError, match="prod-eu-west-1/config"):
        works(config.folder / "infrastructure/environments/clusters/prod-eu-west-1/config")


@pytest.mark.parametrize(
    "text",
    [f"token: !!int {SECRET}", f"token: *{SECRET}", f"token: '{SECRET}", "a: " + "[" * 100_000],
    ids=["tag", "alias", "quote", "nested"],
)
def test_what_yaml_cannot_read_is_not_quoted(config, text):
    with pytest.raises(InvalidInputError, match="not valid YAML") as caught:
        works(config.save(text.encode()))
    assert SECRET not in all_of(caught.value)


@pytest.mark.parametrize(
    ("said", "secret"),
    [
        ("sent {}", "given-in-env"),
        ("sent {}", "given-in-args"),
        ("sent {}", "given-by-shell"),
        ("sent {}", "on-stdout"),
        ("sent {}", SECRET),
        ("sent {}", "eyJhbGciOiJub25lIn0.eyJzdWIiOiJtZSJ9."),
        ("key id {}", "AKIADUMMYDUMMYDUMMYX"),
        ("password={}", "hunter"),
        ("password: {}", "hunter"),
        ('{{"refresh_token": "{}"}}', "open sesame"),
        ("Authorization: Basic {}", "bWUpdw=="),
        ("through http://me:{}@proxy.test", "hunter"),
        ("-----BEGIN EC PRIVATE KEY-----\n{}\n-----END EC PRIVATE KEY-----", "abcd"),
    ],
)
def test_a_failing_plugin_is_quoted_without_credentials(config, monkeypatch, caplog, said, secret):
    reason = "getting token: ExpiredTokenException for profile prod in eu-west-1, run aws sso login"
    code = "print(json.dumps({'status': {'token': 'on-stdout'}}))\nsys.exit(open('said').read())"
    config.use_plugin(code)
    config.user["exec"]["args"] += ["--client-secret", "given-in-args"]
    config.user["exec"]["env"] = [
        {"name": "API_TOKEN", "value": "given-in-env"},
        {"name": "AWS_PROFILE", "value": "prod"},
    ]
    config.save(f"{said.format(secret)}\n{reason}".encode(), "said")
    monkeypatch.chdir(config.folder)
    monkeypatch.setenv("VAULT_TOKEN", "given-by-shell")
    caplog.set_level("DEBUG")
    with pytest.raises(AccessDeniedError, match=reason) as caught:
        works(config.save())
    assert secret not in all_of(caught.value) + caplog.text


def test_a_plugin_that_never_stops_printing_is_stopped(config):
    config.use_plugin("while True: print('y' * 9999)")
    with pytest.raises(AccessDeniedError, match="printed more than 1 MiB"):
        works(config.save())


def test_a_proxy_that_refuses_the_login_is_named_without_the_password(config, caplog):
    class Refuser(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")

    caplog.set_level("DEBUG")
    with socketserver.TCPServer(("127.0.0.1", 0), Refuser) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        address = f"127.0.0.1:{proxy.server_address[1]}"
        config.cluster["proxy-url"] = f"http://me:{SECRET}@{address}"
        with pytest.raises(NodePoolError, match=f"the proxy http://{address}.* 407") as caught:
            open_nodes("pool=blue", kubeconfig=config.save()).plan("uncordon")
    assert not caught.value.retryable
    assert SECRET not in all_of(caught.value) + caplog.text
