"""etcd, the API server, the controller manager and the scheduler."""

import json
import secrets
import shutil
import time
from contextlib import AbstractContextManager, ExitStack

import urllib3

from nodepools._model.errors import UnreachableError
from nodepools.testing._http import Request, Response, Server
from nodepools.testing._kubernetes.backend import Authenticator
from nodepools.testing._kubernetes.credentials import authority, write_kubeconfig
from nodepools.testing._kubernetes.objects import ApiError, Object
from nodepools.testing._kubernetes.real.binaries import programs
from nodepools.testing._kubernetes.real.processes import Processes, free_ports

_CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,disruption,garbagecollector,namespace,podgc,"
    "persistentvolume-binder,pvc-protection,pv-protection"
)
_CLIENT_FLAGS = {
    "kubeconfig": "kubeconfig",
    "leader-elect": "false",
    "secure-port": 0,
    "kube-api-qps": 2000,
    "kube-api-burst": 4000,
}
# Calls to a Service or a node go to a socket that nothing listens on, so a webhook or an
# APIService that names one fails without a packet being sent.
_EGRESS = {
    "apiVersion": "apiserver.k8s.io/v1beta1",
    "kind": "EgressSelectorConfiguration",
    "egressSelections": [
        {
            "name": "cluster",
            "connection": {
                "proxyProtocol": "HTTPConnect",
                "transport": {"uds": {"udsName": "no-cluster-network"}},
            },
        }
    ],
}
_START_SECONDS = 180


class ControlPlane(AbstractContextManager["ControlPlane"]):
    """Runs from the moment it is made until it is left."""

    def __init__(self) -> None:
        self.authenticate: Authenticator = lambda token: None
        self.token = secrets.token_hex(16)
        self.port, self._etcd_port, self._peer_port = free_ports(3)
        self.server = f"https://127.0.0.1:{self.port}"
        with ExitStack() as stack:
            self._webhook = Server(self._review_token)
            stack.callback(self._webhook.close)
            self._processes = Processes(programs())
            stack.callback(self._processes.close)
            self._pool = stack.enter_context(self._connect())
            self._write_configuration()
            self._processes.start("etcd", self._etcd_flags())
            self.start()
            self._resources = stack.pop_all()

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def request(self, method: str, path: str, body: object = None) -> Object:
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media_type}
        response = self._pool.request(method, path, json=body, headers=headers)
        is_json = "json" in response.headers.get("Content-Type", "")
        answer = Object(response.json() if is_json else {"message": response.data.decode()})
        if response.status >= 400:
            raise ApiError(response.status, answer)
        return answer

    def stop(self) -> None:
        # Its clients go too: left running, they would back off for up to half a minute.
        self._processes.kill("kube-scheduler", "kube-controller-manager", "kube-apiserver")

    def start(self) -> None:
        self._processes.start("kube-apiserver", self._api_server_flags())
        self._wait_until_ready()
        self._processes.start("kube-scheduler", _CLIENT_FLAGS)
        controllers = {"controllers": _CONTROLLERS, "pvclaimbinder-sync-period": "500ms"}
        self._processes.start("kube-controller-manager", _CLIENT_FLAGS | controllers)

    def reset(self) -> None:
        """Start again with nothing stored."""
        self.stop()
        self._processes.kill("etcd")
        shutil.rmtree(self._processes.folder / "etcd")
        self._processes.start("etcd", self._etcd_flags())
        self.start()

    def _is_ready(self) -> bool:
        try:
            self.request("GET", "/readyz")
            for namespace in ("default", "kube-node-lease", "kube-public", "kube-system"):
                self.request("GET", f"/api/v1/namespaces/{namespace}")
            self.request("GET", "/api/v1/namespaces/default/services/kubernetes")
        except (ApiError, urllib3.exceptions.HTTPError):
            return False
        return True

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not (dead := self._processes.dead()) and time.monotonic() < deadline:
            if self._is_ready():
                return
            time.sleep(0.1)
        culprit = dead[0] if dead else "kube-apiserver"
        what = "exited" if dead else f"did not settle in {_START_SECONDS} s"
        tail = self._processes.log_tail(culprit)
        raise UnreachableError(f"The sandbox's {culprit} {what}. Its log ends:\n{tail}")

    def _review_token(self, request: Request) -> Response:
        """The API server remembers a yes for 10 s, which it has no setting for."""
        review = request.json()
        user = self.authenticate(review["spec"]["token"])
        identity = {"user": {"username": user, "groups": ["system:masters"]}} if user else {}
        return Response.json(review | {"status": {"authenticated": bool(user), **identity}})

    def _connect(self) -> urllib3.HTTPSConnectionPool:
        tls = authority().client_context
        return urllib3.HTTPSConnectionPool(
            "127.0.0.1", self.port, maxsize=16, timeout=60, retries=False, ssl_context=tls
        )

    def _write_configuration(self) -> None:
        folder, serving = self._processes.folder, authority().serving
        files = {
            "ca.pem": authority().pem,
            "server.pem": serving.cert_chain_pems[0].bytes(),
            "server.key": serving.private_key_pem.bytes(),
            "tokens.csv": f"{self.token},admin,admin,system:masters\n".encode(),
            "egress.json": json.dumps(_EGRESS).encode(),
        }
        for name, content in files.items():
            (folder / name).write_bytes(content)
        write_kubeconfig(folder / "kubeconfig", self.server, self.token)
        write_kubeconfig(folder / "webhook", self._webhook.url, "")

    def _etcd_flags(self) -> dict[str, object]:
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        return {
            "data-dir": "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "heartbeat-interval": 20,
            "election-timeout": 200,
        }

    def _api_server_flags(self) -> dict[str, object]:
        return {
            "etcd-servers": f"http://127.0.0.1:{self._etcd_port}",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "egress-selector-config-file": "egress.json",
            "service-cluster-ip-range": "10.96.0.0/16",
            "tls-cert-file": "server.pem",
            "tls-private-key-file": "server.key",
            "client-ca-file": "ca.pem",
            "token-auth-file": "tokens.csv",
            "anonymous-auth": "false",
            "authentication-token-webhook-config-file": "webhook",
            "authentication-token-webhook-version": "v1",
            "authentication-token-webhook-cache-ttl": "0s",
            "authorization-mode": "RBAC",
            "service-account-issuer": self.server,
            "service-account-key-file": "server.key",
            "service-account-signing-key-file": "server.key",
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
            "enable-priority-and-fairness": "false",
        }
