"""A cluster that stays gets back what was taken from it."""

import json
import math
from dataclasses import replace

import pytest

from nodepools import (
    AccessDeniedError,
    BlockedError,
    DeadlineError,
    OperationFailedError,
    PartialFailureError,
    UnreachableError,
)
from nodepools.events import Changed
from nodepools.testing._http import Disconnect
from nodepools.testing._kubernetes.embedded import refusals
from nodepools.testing._kubernetes.embedded.store import Store
from tests.inside import inside

RECORD = "/api/v1/namespaces/kube-system/configmaps/nodepools-teardown"


@pytest.fixture
def gke(on):
    scene = on("gke")
    scene.box.add_load_balancer("web")
    return scene


def refuse(scene, fault="denied"):
    scene.box.inject(fault, times=math.inf, on="write")


def balancers(scene):
    scene.box.advance(30)
    return scene.box.load_balancers()


def under_way(scene, pause):
    scene.box.add_load_balancer("web")
    while not scene.box.writes():
        scene.delete(wait=False)
        scene.box.advance(pause)
    return scene


def fail(scene, error=AccessDeniedError, cluster=None, **options):
    with pytest.raises(error) as failure:
        (cluster or scene.box.open_cluster()).delete(**options)
    return failure.value


def step_until_it_ends(scene, **options):
    for _ in range(100):
        if scene.delete(wait=False, **options).done:
            return
        scene.box.advance(60)
    raise AssertionError("It never ends.")


def test_the_objects_come_back_as_they_were(scene, told):
    metadata = {"labels": {"team": "shop"}, "annotations": {"example.com/scheme": "internal"}}
    spec = {"type": "LoadBalancer", "clusterIP": "10.0.0.7", "ports": [{"port": 80}]}
    scene.create("Service", "web", metadata, spec=spec)
    scene.create("Ingress", "shop", spec={"ingressClassName": "edge"})
    scene.box.advance(5)
    refuse(scene)

    error = fail(scene, (AccessDeniedError, PartialFailureError))

    assert balancers(scene) == {"default/web", "default/shop"}
    service = scene.find("Service", "web")
    assert (service["spec"], {key: service["metadata"][key] for key in metadata}) == (
        spec,
        metadata,
    )
    assert "addresses may differ" in told(error, "put-back")
    assert "service/default/web: put it back" in error.changes
    assert not scene.api("GET", RECORD).get("data")


def test_what_a_gateway_owns_is_left_to_its_controller(on):
    scene = on("gke")
    gateway = scene.create("Gateway", "edge", spec={"gatewayClassName": "mesh"})
    owner = {"apiVersion": gateway["apiVersion"], "kind": "Gateway", "name": "edge"}
    owned = {"ownerReferences": [owner | {"uid": gateway["metadata"]["uid"]}]}
    scene.create("Service", "edge", owned, spec={"type": "LoadBalancer"})
    refuse(scene)
    assert [f.objects for f in fail(scene).findings] == [("gateway/default/edge",)]
    assert scene.find("Gateway", "edge")["spec"] == gateway["spec"]


def test_calls_that_never_wait_put_back_what_an_earlier_one_took(gke):
    refuse(gke)
    with pytest.raises(AccessDeniedError):
        step_until_it_ends(gke)
    assert balancers(gke) == {"default/web"}


def test_so_does_the_call_after_one_that_was_killed(on):
    def kill(event):
        if isinstance(event, Changed):
            raise KeyboardInterrupt

    scene = on("ack")
    scene.box.add_load_balancer("web")
    with pytest.raises(KeyboardInterrupt):
        scene.delete(on_event=kill)
    scene.box.protect_cluster()
    fail(scene, BlockedError)  # The Service is still on its way out, and is waited for.
    assert balancers(scene) == {"default/web"}


def test_an_abandoned_teardown_brings_nothing_back(gke):
    gke.delete(wait=False)
    gke.box.advance(2 * 24 * 3600)
    refuse(gke)
    assert (fail(gke).changes, balancers(gke)) == ((), set())


def test_a_record_from_a_later_release_blocks(gke):
    gke.delete(wait=False)
    ((key, text),) = gke.api("GET", RECORD)["data"].items()
    gke.api("PATCH", RECORD, {"data": {key: json.dumps(json.loads(text) | {"v": 2})}})
    assert [each.code for each in gke.refusal()] == ["unreadable-record"]


def test_a_cloud_that_stays_busy_leaves_time_to_put_them_back(gke):
    gke.box.occupy(7200, "blue")
    began = inside(gke.box).timeline.time()
    fail(gke, DeadlineError, timeout=600)
    assert 560 <= inside(gke.box).timeline.time() - began <= 600
    assert balancers(gke) == {"default/web"}


def test_a_call_that_joins_a_teardown_under_way_does_not_undo_it(on):
    scene = under_way(on("eks"), pause=5)
    assert fail(scene, DeadlineError, timeout=40).changes == ()


@pytest.mark.parametrize("unanswered", [0, 1])
def test_what_another_call_puts_back_meanwhile_is_not_orphaned(gke, unanswered):
    gke.box.inject("proxy-page", times=unanswered, on="write")
    gke.box.occupy(600, "blue")
    gke.box.after(300, lambda: gke.create("Service", "web", spec={"type": "LoadBalancer"}))
    assert (gke.delete().done, gke.box.load_balancers()) == (True, set())


def test_another_operation_during_the_delete_is_not_its_failure(on):
    scene = under_way(on("ack"), pause=10)
    scene.box.after(20, lambda: scene.box.occupy(120))

    assert (scene.delete().done, scene.box.load_balancers()) == (True, set())


def test_a_deadline_in_the_sweep_says_where_the_manifests_are(gke, told):
    gke.create("Ingress", "shop", {"finalizers": ["example.com/slow"]}, spec={})
    said = told(fail(gke, DeadlineError, timeout=60), "not-put-back")
    assert "service/default/web" in said
    assert "kube-system/nodepools-teardown" in said


def test_one_lost_reply_does_not_undo_a_call_that_never_waits(gke):
    gke.delete(wait=False)
    gke.box.advance(60)
    gke.box.inject("server-error", on="write")
    fail(gke, UnreachableError, wait=False)
    assert balancers(gke) == set()


def test_putting_one_back_is_reported_although_no_answer_comes(gke):
    server = inside(gke.box).api_server
    serve = server.handler

    def lose_replies_to_creations(request):
        response = serve(request)
        if request.method == "POST" and request.path.endswith("/services"):
            raise Disconnect
        return response

    server.handler = lose_replies_to_creations
    refuse(gke)
    changes = fail(gke).changes
    assert "service/default/web: put it back (sent, but not answered)" in changes
    assert balancers(gke) == {"default/web"}


def test_nothing_comes_back_to_a_cluster_that_has_begun_to_go(gke, codes):
    gke.box.fail_next_operation("The network is still in use")
    assert "not-put-back" in codes(fail(gke, OperationFailedError))
    assert balancers(gke) == set()


def test_the_released_role_is_warned_and_told_what_is_missing(gke, told):
    plan = gke.as_user().plan("delete")
    assert (plan.blocked, "may not create services" in told(plan, "missing-right")) == (False, True)

    refuse(gke)
    error = fail(gke, cluster=gke.as_user())
    assert (told(error, "put-back"), "cannot create" in told(error, "not-put-back")) == ("", True)
    (kept,) = gke.api("GET", RECORD)["data"].values()
    assert json.loads(kept)["object"]["spec"]["type"] == "LoadBalancer"

    gke.box.heal()
    assert gke.as_user().delete().done


def test_a_service_whose_port_was_taken_gets_another(on, monkeypatch):
    def create(store, obj, **options):
        if "nodePort" in str(obj.get("spec")):
            raise refusals.refusal(422, "provided port is already allocated")
        return admit(store, obj, **options)

    scene, admit = on("gke"), Store.create
    ports = [{"port": 80, "nodePort": 30080}]
    scene.create("Service", "web", spec={"type": "LoadBalancer", "ports": ports})
    monkeypatch.setattr(Store, "create", create)
    refuse(scene)
    fail(scene)
    assert scene.find("Service", "web")["spec"]["ports"] == [{"port": 80}]


def test_a_right_that_is_missing_for_one_kind_spares_the_others(gke):
    gke.create("Ingress", "shop", spec={})
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]},
        {"apiGroups": ["*"], "resources": ["ingresses"], "verbs": ["delete"]},
    ]
    (blocker,) = gke.refusal(gke.as_user(rules))
    assert "may not delete services" in blocker.message


def test_so_does_a_webhook_that_guards_one_object(gke, monkeypatch):
    def delete(store, obj, options=None):
        if obj["kind"] == "Service":
            raise refusals.refusal(500, 'failed calling webhook "guard": no endpoints available')
        return admit(store, obj, options)

    admit = Store.delete
    gke.create("Ingress", "shop", spec={})
    monkeypatch.setattr(Store, "delete", delete)
    assert "guard" in gke.refusal()[0].message
    gke.delete(allow={"orphaned-load-balancers"})
    assert gke.box.load_balancers() == {"default/web"}


def test_a_pool_that_fails_to_go_has_its_result(on):
    scene = on("eks")
    scene.box.add_pool("green", size=1)
    scene.box.fail_next_operation("boom")
    results = fail(scene, PartialFailureError).results
    assert sorted(results) == ["blue", "green"]
    assert [name for name, each in results.items() if each.error] == scene.box.pools()


@pytest.mark.parametrize("cloud", ["eks", "gke"])
def test_a_failed_delete_is_sent_again_only_if_allowed(on, cloud, monkeypatch):
    def failed_before(handle):
        offer = handle.driver.delete

        def delete(*arguments):
            return replace(offer(*arguments), failed_before=lambda: "boom")

        monkeypatch.setattr(handle.driver, "delete", delete)

    scene = on(cloud)
    scene.box.add_load_balancer("web")
    failed_before(scene.blue if cloud == "eks" else scene.blue.cluster)
    assert fail(scene, OperationFailedError, wait=False).changes == ()
    step_until_it_ends(scene, allow={"operation-failed"})
