import json
import ssl
from contextlib import ExitStack

import pytest
import urllib3

from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools.testing._kubernetes.objects import ApiError
from nodepools.testing._timeline import VirtualTimeline
from tests.inside import kubernetes_alone


class Client:
    """Talks to a back end over HTTPS, as a user's program would."""

    def __init__(self, kube, token=None, certificate=None):
        self.kube = kube
        tls = ssl.create_default_context(cadata=kube.ca_pem.decode())
        if certificate:
            tls.load_cert_chain(certificate)
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.pool = urllib3.connection_from_url(
            kube.server, ssl_context=tls, retries=False, timeout=60, maxsize=4
        )

    def send(self, method, path, body=None, media_type="application/json", **options):
        headers = self.headers | {"Content-Type": media_type}
        return self.pool.request(method, path, json=body, headers=headers, **options)

    def watch(self, path):
        return map(json.loads, self.send("GET", path, preload_content=False))

    def evict(self, pod, **options):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
        return self.send("POST", path, eviction | {"deleteOptions": options})


class Cluster:
    """Shorthand for what the scenarios do and look at."""

    def __init__(self, kube):
        self.kube = kube
        for name in ("a", "b"):
            kube.put_node(NodeSpec(name, labels={"pool": name}))

    def pods(self, app, namespace="default"):
        path = f"/api/v1/namespaces/{namespace}/pods?labelSelector=app%3D{app}"
        return self.kube.request("GET", path)["items"]

    def find(self, path):
        try:
            return self.kube.request("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def cordon(self, node):
        self.kube.request("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})

    def until(self, condition):
        self.kube.timeline.wait_for(condition, "the test's condition", 60)


@pytest.fixture
def connect():
    clients = []

    def connect(kube, kubeconfig=None, **credentials):
        if not credentials:
            credentials = json.loads((kubeconfig or kube.kubeconfig).read_text())["users"][0][
                "user"
            ]
        clients.append(Client(kube, **credentials))
        return clients[-1]

    yield connect
    for client in clients:
        client.pool.close()


@pytest.fixture
def admin(kube, connect):
    return connect(kube)


@pytest.fixture
def cluster(kube):
    """Two nodes, `a` and `b`, each labelled as a pool of that name."""
    return Cluster(kube)


@pytest.fixture
def virtual_cluster():
    with ExitStack() as backends:
        yield lambda: Cluster(backends.enter_context(kubernetes_alone(VirtualTimeline())))
