"""What kubectl takes works here too: it reaches the same server, the same way, as the same user."""

import base64
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress

import pytest
import trustme
import yaml

from nodepools import InvalidInputError, open_nodes
from nodepools._kube.proxies import proxy_for
from nodepools._kube.route import Route
from nodepools.testing._http import Response, Server
from nodepools.testing._kubernetes.credentials import authority
from nodepools.testing._kubernetes.real import binaries
from tests.support.real import obtainable

pytestmark = pytest.mark.control_plane

NODE = {"metadata": {"name": "n", "uid": "n", "resourceVersion": "1", "labels": {"pool": "blue"}}}
EXEC_API = "client.authentication.k8s.io/v1"


@pytest.fixture(scope="module")
def kubectl():
    if not obtainable():
        pytest.skip("This platform has no kubectl.")
    return binaries.programs()["kubectl"]


def connect(client):
    lines = client.recv(4096).decode().split("\r\n")
    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    logins = [("login", each.split()[-1]) for each in lines if "Proxy-Authorization" in each]
    return [("proxy", lines[0].split()[1]), *logins]


def socks5(client):
    heard = []
    for answer in (b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6)):
        heard.append(client.recv(4096))
        client.sendall(answer)
    return [("login", heard[1]), ("proxy", heard[2])]


class Bench:
    """A server that notes who calls, and a kubeconfig for it."""

    def __init__(self, kubectl, folder, stack):
        self.kubectl, self.folder, self.stack = kubectl, folder, stack
        self.seen = []
        self.server = self.serve(authority().server_context)
        self.cluster = {
            "server": self.server.url,
            "certificate-authority-data": b64(authority().pem),
        }
        self.user = {"token": "right"}
        self.document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "prod", "cluster": self.cluster}],
            "contexts": [{"name": "prod", "context": {"cluster": "prod", "user": "prod"}}],
            "current-context": "prod",
            "users": [{"name": "prod", "user": self.user}],
        }

    def serve(self, tls):
        def answer(request):
            headers = [(name.lower(), value) for name, value in request.headers.items()]
            self.seen += [
                each for each in headers if "authoriz" in each[0] or "imperson" in each[0]
            ]
            self.seen.append(("at", request.path.rpartition("/")[0].removesuffix("/api/v1")))
            if request.client_certificate:
                self.seen.append(("certificate", request.client_certificate["serialNumber"]))
            version = {"major": "1", "minor": "34", "gitVersion": "v1.34.0"}
            return Response.json({"items": [NODE], "metadata": {}, **version})

        return self.stack.enter_context(closing(Server(answer, tls)))

    def proxy(self, tls=None, greet=connect):
        """Return the address of a proxy that leads to the server, whatever it is asked for."""
        bench = self

        class Tunnel(socketserver.BaseRequestHandler):
            def handle(self):
                client = tls.wrap_socket(self.request, server_side=True) if tls else self.request
                bench.seen += greet(client)
                address = ("127.0.0.1", bench.server.server_port)
                with client, socket.create_connection(address) as upstream, suppress(OSError):
                    other = {client: upstream, upstream: client}
                    while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                        other[source].sendall(data)

        proxy = self.stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel))
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        self.stack.callback(proxy.shutdown)
        return f"127.0.0.1:{proxy.server_address[1]}"

    def plugin(self, status, code="", name="plugin", **fields):
        answer = json.dumps({"apiVersion": EXEC_API, "kind": "ExecCredential", "status": status})
        lines = ["import json, os, subprocess, sys", f"answer = {answer!r}", code, "print(answer)"]
        self.save("\n".join([f"#!{sys.executable} -IS", *lines]), name).chmod(0o700)
        self.user.clear()
        self.user["exec"] = {"apiVersion": EXEC_API, "command": f"./{name}", **fields}
        self.user["exec"]["interactiveMode"] = "IfAvailable"

    def save(self, text=None, name="config"):
        path = self.folder / name
        path.write_text(text or yaml.safe_dump(self.document), encoding="utf-8")
        return path

    def ask_kubectl(self, path):
        """Return its complaint, if it fails."""
        # Given no server, it would try port 8080.
        variables = {**os.environ, "KUBERNETES_MASTER": f"{self.server.url}/default"}
        command = [self.kubectl, "version", *([f"--kubeconfig={path}"] if path else [])]
        with (self.folder / "said").open("w+") as said:
            streams = {"stdin": subprocess.DEVNULL, "stdout": said, "stderr": said}
            failed = subprocess.run(command, env=variables, timeout=60, **streams).returncode
        return (self.folder / "said").read_text() if failed else None

    def agreed(self, path):
        """Return what the server and the proxy saw, which must be the same for both callers."""
        assert self.ask_kubectl(path) is None
        theirs, self.seen = set(self.seen), []
        open_nodes("pool=blue", kubeconfig=path).plan("uncordon", timeout=60)
        assert set(self.seen) == theirs
        return theirs


@pytest.fixture
def bench(kubectl, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with ExitStack() as stack:
        yield Bench(kubectl, tmp_path, stack)


def b64(data):
    return base64.b64encode(data).decode()


RIGHT = ("authorization", "Bearer right")
TEXTS = {
    "a closing ---": lambda text: f"---\n{text}---\n",
    "a closing ...": lambda text: f"%YAML 1.1\n---\n{text}...\n",
    "a second document": lambda text: f"{text}---\n{text.replace('right', 'wrong')}",
    "a broken second document": lambda text: f"{text}---\n[",
    "tabs around a value": lambda text: text.replace("token: right", "token:\tright\t"),
    "a key twice": lambda text: text.replace("token: right", "token: wrong\n    token: right"),
    "a merge key": lambda text: "x: &x {token: right}\n" + text.replace("token: right", "<<: *x"),
    "bytes from Python": lambda text: text.replace("right", f"!!binary {b64(b'right')}"),
    "an unknown tag": lambda text: text.replace("right", "!secret right"),
    "a name like a time": lambda text: text.replace("prod", "12:30"),
    "a name like a date": lambda text: text.replace("prod", "2025-13-45"),
    "the name =": lambda text: text.replace("prod", "="),
    "a name quoted once": lambda text: text.replace("prod", "1:30").replace("1:30", "'1:30'", 1),
    "an entry with no name": lambda text: f"{text}- user: {{}}\n",
    "no kind": lambda text: text.replace("kind: Config\n", "").replace("apiVersion: v1\n", ""),
    "a BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "HTTPS://": lambda text: text.replace("https://", "HTTPS://"),
}


@pytest.mark.parametrize("form", TEXTS)
def test_ways_to_write_the_file(bench, form):
    assert RIGHT in bench.agreed(bench.save(TEXTS[form](yaml.safe_dump(bench.document))))


def test_a_file_named_after_an_arn(bench):
    assert RIGHT in bench.agreed(bench.save(name="arn:aws:eks:eu-west-1:1:prod"))


def test_several_files_of_which_some_are_missing_or_empty(bench, monkeypatch):
    first = bench.save(json.dumps({"users": bench.document["users"]}), "first")
    bench.user["token"] = "wrong"
    names = [
        "~nobody-here/config",
        bench.save("# none\n---\n", "empty"),
        first,
        first,
        bench.save(),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, names)))
    assert RIGHT in bench.agreed(None)


@pytest.mark.parametrize(
    ("fields", "seen"),
    [
        ({"as": "张伟"}, ("impersonate-user", "张伟".encode().decode("latin-1"))),
        ({"as": "zoë", "as-uid": "7"}, ("impersonate-user", "zoÃ«")),
        ({"as": "me", "as-groups": ["ops", "运维", "a,b"]}, ("impersonate-group", "a,b")),
        (
            {"as": "me", "as-user-extra": {"example.com/why": ["a", "b"]}},
            ("impersonate-extra-example.com%2fwhy", "b"),
        ),
        ({"tokenFile": "absent"}, RIGHT),
        ({"tokenFile": "sub/../saved"}, ("authorization", "Bearer saved")),
        ({"client-key-data": "AAAA"}, RIGHT),
        (dict.fromkeys(["exec", "as", "as-groups", "client-key-data", "auth-provider"]), RIGHT),
        (
            {"token": None, "username": "me", "password": "密码"},
            ("authorization", f"Basic {b64('me:密码'.encode())}"),
        ),
    ],
)
def test_users(bench, fields, seen):
    bench.save("saved\n", "saved")
    bench.user.update(fields)
    assert seen in bench.agreed(bench.save())


def test_an_oidc_provider_with_a_token_that_is_still_good(bench):
    claims = b64(json.dumps({"exp": int(time.time()) + 3600}).encode()).rstrip("=")
    settings = {"id-token": f"e30.{claims}.x", "client-id": "a", "idp-issuer-url": bench.server.url}
    bench.user.update({"token": None, "auth-provider": {"name": "oidc", "config": settings}})
    assert ("authorization", f"Bearer e30.{claims}.x") in bench.agreed(bench.save())


@pytest.mark.parametrize(
    ("server", "seen"),
    [
        ("https://{}/", ("at", "")),
        ("https://{}/k8s/clusters/c-1/", ("at", "/k8s/clusters/c-1")),
        ("https://{}/prefix?a=b#c", ("at", "/prefix")),
        ("https://me:p%40ss@{}", ("authorization", f"Basic {b64(b'me:p@ss')}")),
    ],
)
def test_servers(bench, server, seen):
    bench.cluster["server"] = server.format(f"127.0.0.1:{bench.server.server_port}")
    assert seen in bench.agreed(bench.save())


@pytest.mark.parametrize("scheme", ["http://", "HTTP://", ""])
@pytest.mark.parametrize("has_user", [True, False])
def test_plain_http_gets_no_credentials(bench, scheme, has_user):
    del bench.cluster["certificate-authority-data"]
    bench.cluster["server"] = f"{scheme}127.0.0.1:{bench.serve(None).server_port}"
    bench.document["users"] *= has_user
    assert bench.agreed(bench.save()) == {("at", "")}


def test_plain_http_through_a_proxy(bench):
    bench.cluster["server"] = f"http://127.0.0.1:{bench.server.server_port}"  # It speaks only TLS.
    bench.cluster["proxy-url"] = bench.serve(None).url
    bench.user.update({"as": "me", "as-groups": ["a", "b"]})
    seen = bench.agreed(bench.save())
    assert (("impersonate-group", "b") in seen, RIGHT in seen) == (True, False)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize("yes", ["true", "yes", "y", "On"])
def test_ways_to_skip_verification(bench, yes):
    del bench.cluster["certificate-authority-data"]
    bench.cluster["insecure-skip-tls-verify"] = "ANSWER"
    assert RIGHT in bench.agreed(bench.save(yaml.safe_dump(bench.document).replace("ANSWER", yes)))


def test_a_server_name_and_a_bundle_of_authorities(bench):
    issuer, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert("kubernetes.test").configure_cert(tls)
    bench.server = bench.serve(tls)
    bundle = "# Zürich\n".encode() + authority().pem + b"\nold:\n" + issuer.cert_pem.bytes()
    bench.cluster.update({"server": bench.server.url, "tls-server-name": "kubernetes.test"})
    bench.cluster["certificate-authority-data"] = b64(bundle)
    bench.cluster["proxy-url"] = f"http://{bench.proxy()}"
    assert RIGHT in bench.agreed(bench.save())


@pytest.mark.parametrize("form", ["HTTP://{}/", "http://zo%C3%AB:%E5%AF%86@{}", "https://{}"])
def test_proxy_urls(bench, form):
    tls = authority().server_context if form.startswith("https") else None
    bench.cluster["proxy-url"] = form.format(bench.proxy(tls))
    assert ("proxy", f"127.0.0.1:{bench.server.server_port}") in bench.agreed(bench.save())


def test_a_socks_proxy_with_a_login(bench):
    bench.cluster["proxy-url"] = f"socks5://me:p%40ss@{bench.proxy(greet=socks5)}"
    assert ("login", b"\1\2me\4p@ss") in bench.agreed(bench.save())


@pytest.mark.parametrize("url", ["127.0.0.1:1", "ftp://127.0.0.1:1", "http://[::1", "http://me:x"])
def test_proxy_urls_that_both_refuse(bench, url):
    bench.cluster["proxy-url"] = url
    assert "proxy" in bench.ask_kubectl(bench.save())
    with pytest.raises(InvalidInputError, match="proxy-url"):
        open_nodes("pool=blue", kubeconfig=bench.save()).plan()


NULLS = dict.fromkeys(["clientCertificateData", "clientKeyData", "expirationTimestamp"])


@pytest.mark.parametrize(
    ("status", "code", "fields"),
    [
        (NULLS, "", {"args": None, "env": None}),
        ({"expirationTimestamp": "2999-01-01T00:00:00.123456789+08:00"}, "", {}),
        ({}, "answer = '\\n'.join(f'{k}: {v}' for k, v in json.loads(answer).items())", {}),
        ({}, "print('x' * 2_000_000, file=sys.stderr)", {}),
        (
            {},
            "assert os.environ['A'] == os.environ['B'] == ''",
            {"env": [{"name": n} for n in "AB"]},
        ),
        ({}, "assert sys.argv[1:] == ['', 'é']", {"args": [None, "é"]}),
    ],
)
def test_plugins(bench, status, code, fields):
    bench.plugin({"token": "right", **status}, code, **fields)
    assert RIGHT in bench.agreed(bench.save())


def test_a_plugin_that_leaves_a_child_holding_stderr(bench):
    with socket.create_server(("127.0.0.1", 0)) as leash:  # The children end when this closes.
        child = f"import socket; socket.create_connection({leash.getsockname()}).recv(1)"
        code = f"subprocess.Popen([sys.executable, '-ISc', {child!r}], stdout=subprocess.DEVNULL)"
        bench.plugin({"token": "right"}, code)
        assert RIGHT in bench.agreed(bench.save())


def test_a_plugin_that_gives_a_certificate_and_a_null_token(bench):
    pem = b"".join(authority().admin_certificate("ops", time.time() + 3600)).decode()
    bench.plugin({"token": None, "clientCertificateData": pem, "clientKeyData": pem})
    assert "certificate" in dict(bench.agreed(bench.save()))


def test_a_plugin_is_found_on_our_path_and_not_on_its_own(bench, monkeypatch):
    monkeypatch.setenv("PATH", str(bench.folder))
    bench.plugin({"token": "right"}, command="plugin", env=[{"name": "PATH", "value": "/absent"}])
    assert RIGHT in bench.agreed(bench.save())


def test_a_plugin_is_told_the_same(bench):
    log = bench.folder / "log"
    code = f"open({str(log)!r}, 'a').write(os.environ['KUBERNETES_EXEC_INFO'].strip() + '\\n')"
    bench.plugin({"token": "right"}, code, provideClusterInfo=True)
    extension = {"audience": "a", "port": 8, "since": "2025-01-01"}
    bench.cluster["extensions"] = [{"name": f"{EXEC_API[:-3]}/exec", "extension": extension}]
    bench.agreed(bench.save(yaml.safe_dump(bench.document).replace("'2025-01-01'", "2025-01-01")))
    theirs, ours = map(json.loads, log.read_text().splitlines())
    assert ours == theirs


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "api.cluster.test", False),
        ("*", "api.cluster.test", True),
        ("other.test, * ", "192.0.2.7", True),
        ("*.cluster.test", "api.cluster.test", True),
        ("*.cluster.test", "cluster.test", False),
        ("*cluster.test", "api.cluster.test", False),
        (".cluster.test", "a.b.cluster.test", True),
        (".cluster.test", "cluster.test", False),
        ("cluster.test", "api.cluster.test", True),
        ("cluster.test", "mycluster.test", False),
        (",, CLUSTER.test ,", "Cluster.TEST", True),
        ("a.test cluster.test", "cluster.test", False),
        ("https://cluster.test", "cluster.test", False),
        ("cluster.test", "cluster.test.", False),
        ("cluster.test:PORT", "api.cluster.test", True),
        ("*.cluster.test:PORT", "api.cluster.test", True),
        ("cluster.test:443", "cluster.test", False),
        ("cluster.test:", "cluster.test", True),
        (":PORT", "cluster.test", False),
        ("bücher.test", "xn--bcher-kva.test", True),
        ("192.0.2.7", "192.0.2.7", True),
        ("192.0.2.7:PORT", "192.0.2.7", True),
        ("192.0.2.7:443", "192.0.2.7", False),
        ("192.0.2.9/24", "192.0.2.7", True),
        ("192.0.2.0/30", "192.0.2.7", False),
        ("192.0.2.0/255.255.255.0", "192.0.2.7", False),
        ("192.0.2.*", "192.0.2.7", False),
        (".2.7", "192.0.2.7", False),
        ("192.0.2.0/24", "[::ffff:192.0.2.7]", True),
        ("2001:db8:0::7", "[2001:db8::7]", True),
        ("[2001:db8::7]:PORT", "[2001:db8::7]", True),
        ("2001:db8::/32", "[2001:db8::7]", True),
        ("2001:db8::/32", "192.0.2.7", False),
    ],
)
def test_no_proxy(bench, monkeypatch, no_proxy, host, direct):
    """kubectl gets an impossible port, so that going direct fails before any name is looked up."""
    monkeypatch.setenv("https_proxy", bench.proxy())
    monkeypatch.setenv("no_proxy", "" if no_proxy == "" else "*")
    monkeypatch.setenv("NO_PROXY", no_proxy.replace("PORT", "99999"))
    bench.cluster.update({"server": f"https://{host}:99999", "tls-server-name": "localhost"})
    complaint = bench.ask_kubectl(bench.save())
    assert "invalid port" in complaint if direct else complaint is None

    monkeypatch.setenv("NO_PROXY", no_proxy.replace("PORT", "6443"))
    assert (proxy_for(Route(f"https://{host}:6443")) is None) == direct


def test_no_proxy_knows_the_default_port(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "cluster.test:443")
    assert proxy_for(Route("https://cluster.test")) is None
