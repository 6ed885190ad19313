"""A Deployment's delete answers 200, yet it lives on, because the garbage collector has stalled."""

import json

import pytest

from nodepools import DeadlineError, InvalidInputError, NotFoundError, UnreachableError
from nodepools.testing._http import Disconnect, Response
from tests.inside import inside

WEB = "/apis/apps/v1/namespaces/default/deployments/web"
API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
METRICS = "v1.metrics.example.com"
BROKEN_API = {
    "metadata": {"name": METRICS},
    "spec": {
        "group": "metrics.example.com",
        "version": "v1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": {"namespace": "kube-system", "name": "metrics"},
    },
}


def with_web(box):
    box.add_pool("blue")
    box.add_workload("web", replicas=2)
    return box.open_cluster(), inside(box).kubernetes.request


def delete_web(cluster, **options):
    return cluster.delete_object("apps/v1", "Deployment", "web", namespace="default", **options)


def pods(request):
    return request("GET", "/api/v1/pods")["items"]


def test_a_plain_delete_succeeds_while_the_deployment_lives_on(gke):
    _, request = with_web(gke)
    request("POST", API_SERVICES, BROKEN_API)

    request("DELETE", WEB, {"propagationPolicy": "Foreground"})
    gke.advance(3600)

    assert request("GET", WEB)["metadata"]["finalizers"] == ["foregroundDeletion"]
    assert gke.ready_pods("web") == 2


def test_delete_object_names_the_cause_and_finishes_once_it_is_mended(box):
    cluster, request = with_web(box)
    request("POST", API_SERVICES, BROKEN_API)

    with pytest.raises(DeadlineError) as timeout:
        delete_web(cluster, timeout=60)
    for cause in ("foregroundDeletion", METRICS, "pod/default/web-"):
        assert cause in str(timeout.value)
    assert request("GET", WEB)["metadata"]["finalizers"] == ["foregroundDeletion"]

    box.after(30, lambda: request("DELETE", f"{API_SERVICES}/{METRICS}"))
    assert delete_web(cluster).done
    assert pods(request) == []


def test_dependents_that_an_earlier_delete_left_are_waited_for(gke):
    cluster, request = with_web(gke)
    request("POST", API_SERVICES, BROKEN_API)
    request("DELETE", WEB)
    with pytest.raises(DeadlineError, match="replicaset/default/web-"):
        delete_web(cluster, timeout=60)


def test_an_absent_object_is_fine_unless_said_otherwise(gke, codes):
    cluster = gke.open_cluster()
    result = delete_web(cluster)
    assert (result.changed, codes(result)) == (False, ["object-absent"])
    with pytest.raises(NotFoundError, match="no Deployment web in the namespace default"):
        delete_web(cluster, missing_ok=False)


@pytest.mark.parametrize(
    ("reference", "namespace", "complaint"),
    [
        (("apps/v1", "Deploymnet", "web"), "default", "Did you mean Deployment"),
        (("apps/v9", "Deployment", "web"), "default", "serves no API"),
        (("apps/v1", "Deployment", "web"), None, "needs namespace"),
        (("v1", "Namespace", "default"), "default", "takes no namespace"),
        (("apps/v1", "Deployment", ".."), "default", "name is written"),
        (("apps/v1", "Deployment", ""), "default", "name is written"),
        (("apps/v1", "Deployment", "web/scale"), "default", "name is written"),
        (("apps/v1", "Deployment", "web"), "../x", "namespace is written"),
    ],
)
def test_a_mistake_is_never_taken_for_absence(gke, reference, namespace, complaint):
    cluster, request = with_web(gke)
    with pytest.raises(InvalidInputError, match=complaint):
        cluster.delete_object(*reference, namespace=namespace)
    assert len(pods(request)) == 2


def test_a_name_stays_a_name(gke, codes):
    cluster, request = with_web(gke)
    result = cluster.delete_object("apps/v1", "Deployment", "web?x=1", namespace="default")
    assert (codes(result), len(pods(request))) == (["object-absent"], 2)


def serve_widgets(box, versions, resource=(), **answers):
    """Add the API example.com. `answers` has each version's replies to lists, the last for good."""
    server = inside(box).api_server
    ask = server.handler
    widgets = {"name": "widgets", "kind": "Widget", "namespaced": True, "verbs": ["list", "delete"]}

    def answer(request):
        match request.path.split("/")[1:]:
            case ["apis"]:
                index = json.loads(ask(request).body)
                listed = [{"groupVersion": f"example.com/{each}"} for each in versions]
                index["groups"].append({"versions": listed, "preferredVersion": listed[0]})
                return Response.json(index)
            case ["apis", "example.com", version]:
                return Response.json(
                    {"resources": [widgets | dict(resource)] * (version in answers)}
                )
            case ["apis", "example.com", version, *_]:
                return answers[version].pop(0) if answers[version][1:] else answers[version][0]
        return ask(request)

    server.handler = answer


def widget_of_web(request):
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    owner["uid"] = request("GET", WEB)["metadata"]["uid"]
    metadata = {"name": "w", "namespace": "default", "uid": "w", "ownerReferences": [owner]}
    return Response.json(
        {"items": [{"metadata": metadata}], "metadata": {"resourceVersion": "1/2"}}
    )


DEAD_WEBHOOK = Response.json({"message": "conversion webhook for Widget failed"}, 500)


@pytest.mark.parametrize("where", ["a lesser version", "the stored version", "after a hiccup"])
def test_a_dependent_is_found_wherever_it_is_served(gke, where):
    cluster, request = with_web(gke)
    widget = widget_of_web(request)
    answers = {
        "a lesser version": {"v1alpha1": [widget]},
        "the stored version": {"v1": [DEAD_WEBHOOK], "v1alpha1": [widget]},
        "after a hiccup": {"v1": [DEAD_WEBHOOK, widget]},
    }
    serve_widgets(gke, ["v1", "v1alpha1"], **answers[where])
    with pytest.raises(DeadlineError, match="widget/default/w"):
        delete_web(cluster, timeout=60)


def test_a_dependent_in_two_versions_is_one_object(gke):
    cluster, request = with_web(gke)
    widget = widget_of_web(request)
    serve_widgets(gke, ["v1", "v1alpha1"], v1=[widget], v1alpha1=[widget])
    with pytest.raises(DeadlineError) as caught:
        delete_web(cluster, timeout=60)
    assert [each.message for each in caught.value.findings] == [
        "widget/default/w has not been deleted yet."
    ]


@pytest.mark.parametrize(
    "answer",
    [
        DEAD_WEBHOOK,
        Response.json({"message": "storage is (re)initializing"}, 429),
        Response(503, b"service unavailable"),
        Response.json({"items": [7]}),
    ],
)
def test_a_kind_that_cannot_be_listed_is_named_and_stops_nothing(gke, answer):
    cluster, request = with_web(gke)
    serve_widgets(gke, ["v1"], v1=[answer])
    [finding] = delete_web(cluster, timeout=60).findings
    assert (finding.code, pods(request)) == ("dependents-unknown", [])
    assert "widgets.example.com" in finding.message


def test_a_resource_with_null_verbs_is_passed_over(gke, codes):
    cluster, request = with_web(gke)
    serve_widgets(gke, ["v1"], {"kind": "", "verbs": None}, v1=[DEAD_WEBHOOK])
    assert (codes(delete_web(cluster)), pods(request)) == ([], [])


def test_an_empty_reply_is_not_taken_for_absence(gke):
    cluster, _ = with_web(gke)
    ask = inside(gke).api_server.handler
    inside(gke).api_server.handler = lambda sent: (
        Response.json({}) if sent.path == WEB else ask(sent)
    )
    with pytest.raises(UnreachableError, match="metadata is missing"):
        delete_web(cluster)


def test_a_delete_whose_answer_was_lost_counts_as_a_change(gke):
    cluster, _ = with_web(gke)
    server = inside(gke).api_server
    serve = server.handler

    def lose_the_first_answer(request):
        answer = serve(request)
        if request.method == "DELETE" and answer.status == 200:
            raise Disconnect
        return answer

    server.handler = lose_the_first_answer

    assert delete_web(cluster).changes == (
        "deployment/default/web: delete it (sent, but not answered)",
    )
