from contextlib import closing

import pytest

from nodepools.testing._timeline import RealTimeline
from tests.inside import kubernetes_alone

REVIEWS = "/apis/authorization.k8s.io/v1"
READ_PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}
GHOST = {"metadata": {"name": "ghost", "namespace": "default"}}


def test_a_user_has_exactly_the_given_rules(kube, connect):
    reader = connect(kube, kube.kubeconfig_for("reader", [READ_PODS]))

    def may(**attributes):
        review = {"spec": {"resourceAttributes": attributes}}
        return reader.send("POST", f"{REVIEWS}/selfsubjectaccessreviews", review).json()["status"]

    assert reader.send("GET", "/api/v1/pods").status == 200
    assert reader.send("GET", "/api/v1").status == 200
    assert reader.send("GET", "/api/v1/nodes").status == 403
    assert 'cannot create resource "pods/eviction"' in reader.evict(GHOST).json()["message"]
    assert may(verb="list", resource="pods")["allowed"]
    assert not may(verb="watch", resource="pods")["allowed"]
    assert not may(verb="get", resource="pods", subresource="status")["allowed"]
    review = {"spec": {"namespace": "default"}}
    rules = reader.send("POST", f"{REVIEWS}/selfsubjectrulesreviews", review).json()["status"]
    assert READ_PODS in rules["resourceRules"]


def test_requests_are_counted_by_user(kube, connect, admin):
    operator = connect(kube, kube.kubeconfig_for("operator"))

    operator.send("GET", "/api/v1/nodes")
    admin.send("GET", "/version")
    assert operator.evict(GHOST).status == 404

    assert kube.requests_by("operator") == [("list", "nodes"), ("create", "pods/eviction")]
    assert kube.requests_by("admin") == [("get", "/version")]


def test_a_client_certificate_makes_an_admin(kube, connect, tmp_path):
    (tmp_path / "client.pem").write_bytes(kube.client_certificate("alice", 600))

    client = connect(kube, certificate=tmp_path / "client.pem")

    assert client.send("GET", "/api/v1/nodes").status == 200
    assert kube.requests_by("alice") == [("list", "nodes")]


@pytest.mark.parametrize(
    "kind", ["embedded", pytest.param("real", marks=pytest.mark.control_plane)]
)
def test_the_cloud_decides_on_other_tokens(kind, request, connect):
    plane = request.getfixturevalue("control_plane") if kind == "real" else None
    with (
        closing(RealTimeline()) as timeline,
        kubernetes_alone(timeline, plane, {"known": "bob"}.get) as kube,
    ):
        answers = [connect(kube, token=t).send("GET", "/api/v1/nodes") for t in ("known", "no", "")]

        assert [answer.status for answer in answers] == [200, 401, 401]
        assert kube.requests_by("bob") == [("list", "nodes")]


def test_an_admin_is_told_that_it_may_do_everything(admin):
    access = {"spec": {"resourceAttributes": {"verb": "delete", "resource": "nodes"}}}
    answer = admin.send("POST", f"{REVIEWS}/selfsubjectaccessreviews", access)
    assert (answer.status, answer.json()["status"]["allowed"]) == (201, True)
    scope = {"spec": {"namespace": "default"}}
    rules = admin.send("POST", f"{REVIEWS}/selfsubjectrulesreviews", scope).json()["status"]
    assert {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]} in rules["resourceRules"]
