"""Cordons, and what a node waits for besides its pods."""

import json
from pathlib import Path

import pytest

from nodepools import BlockedError, OperationFailedError
from nodepools._kube.nodes import CORDON_ANNOTATION, EXCLUSION_LABEL
from nodepools.events import NodeCordoned, PodEvicted, PodGone
from nodepools.testing._kubernetes.objects import ApiError

RECORDS = sorted(Path(__file__).with_name("cordons").glob("*.json"))


def test_every_node_is_cordoned_before_the_first_eviction_so_pods_move_once(scene):
    scene.app("web", 6)
    cordoned = []
    result = scene.drain(on={PodEvicted: lambda: cordoned.extend(scene.cordoned())})
    assert sorted(cordoned) == ["blue-1", "blue-2"]
    assert result.changes == ("cordoned 2 nodes", "evicted 6 pods")
    again = scene.drain()
    assert (again.done, again.changed) == (True, False)


def test_a_cordon_that_fails_stops_the_drain(real):
    policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["UPDATE"]}]},
        "validations": [{"expression": "object.metadata.name != 'blue-1'", "message": "frozen"}],
    }
    binding = {"policyName": "freeze", "validationActions": ["Deny"]}
    real.kube.request("POST", f"{policies}ies", {"metadata": {"name": "freeze"}, "spec": policy})
    real.kube.request("POST", f"{policies}ybindings", {"metadata": {"name": "f"}, "spec": binding})
    real.app("web", 2)

    def is_frozen():
        try:
            real.patch("Node", "blue-1", {"metadata": {"labels": {"probe": "x"}}})
        except ApiError as error:
            return "frozen" in str(error)
        return False

    real.until(is_frozen)
    with pytest.raises(OperationFailedError, match="frozen") as caught:
        real.drain()
    assert caught.value.changes == ("cordoned 1 node",)
    assert real.asked("create", "pods/eviction") == 0
    real.kube.request("DELETE", f"{policies}ybindings/f")
    real.until(lambda: not is_frozen())


def test_a_node_that_someone_else_cordoned_is_drained_and_keeps_that_cordon(scene):
    scene.app("web", 4)
    foreign = {"metadata": {"labels": {EXCLUSION_LABEL: "theirs"}}, "spec": {"unschedulable": True}}
    scene.patch("Node", "blue-1", foreign)

    def looks():
        nodes = scene.kube.nodes()
        return [
            # The taint follows the cordon a moment later.
            (
                n["spec"] | {"taints": None},
                n["metadata"]["labels"],
                n["metadata"].get("annotations") or {},
            )
            for n in nodes
        ]

    blue = scene.nodes()
    before = looks()
    scene.drain(load_balancer_delay=0)
    assert scene.on_blue() == set()
    assert looks() != before
    assert blue.uncordon().changes == ("uncordoned 2 nodes",)
    assert looks() == before
    assert not blue.uncordon().changed


def test_a_node_that_joins_meanwhile_is_drained_too(scene):
    def join():
        scene.add_node("blue-3")
        scene.bare_pod("late", "blue-3")

    scene.app("web", 2)
    scene.drain(allow={"no-controller"}, on={PodGone: join})
    assert scene.cordoned() == {"blue-1", "blue-2", "blue-3"}
    assert scene.on_blue() == set()


def test_a_pod_bound_just_after_the_cordon_is_not_missed(scene):
    def bind_late():
        scene.kube.timeline.after(0.4, lambda: scene.bare_pod("late", "blue-1"))

    result = scene.drain(allow={"no-controller"}, on={NodeCordoned: bind_late})
    assert [move.pod for move in result.moves] == ["default/late"]


def test_a_silent_nodes_pods_are_evicted_but_not_waited_for(scene):
    scene.app("web", 4, pod_spec={"terminationGracePeriodSeconds": 1})
    scene.kube.set_node_ready("blue-1", False)
    result = scene.drain()
    assert "blue-1" in scene.finding(result, "node-silent").message
    stuck = scene.kube.pods_on("blue-1")
    assert stuck
    assert all("deletionTimestamp" in pod["metadata"] for pod in stuck)


def attach(scene, volume, node):
    spec = {"attacher": "disk.test", "nodeName": node, "source": {"persistentVolumeName": volume}}
    scene.create("VolumeAttachment", f"{volume}-{node}", spec=spec)


def test_volumes_must_detach_except_those_of_pods_that_stay(scene):
    scene.app("db", pod_spec=scene.disk("data"))
    scene.app("agent", kind="DaemonSet", pod_spec=scene.disk("logs", mode="ReadWriteMany"))
    attach(scene, "data", "blue-1")
    attach(scene, "logs", "blue-1")
    [finding] = scene.stuck().findings
    assert finding.message == "The node blue-1 waits for the volume data to be detached."
    scene.kube.timeline.after(0.5, lambda: scene.remove("VolumeAttachment", "data-blue-1"))
    assert "volume-attached" not in scene.codes(scene.drain())


def test_the_wait_for_a_volume_ends_even_over_many_short_calls(virtual):
    virtual.disk("data")
    attach(virtual, "data", "blue-1")
    began = virtual.now()
    while not (result := virtual.drain(wait=False)).done:
        virtual.kube.timeline.advance(20)
    assert 120 <= virtual.now() - began < 180
    assert virtual.finding(result, "volume-attached").objects[0] == "node/blue-1"


def test_a_node_leaves_load_balancers_once_empty_and_is_then_held(scene):
    scene.app("web", 2)
    delay, labelled, left_at = 60 if scene.is_virtual else 1.5, [], []

    def excluded():
        nodes = scene.kube.nodes()
        return [n["metadata"]["name"] for n in nodes if EXCLUSION_LABEL in n["metadata"]["labels"]]

    at = {
        NodeCordoned: lambda: labelled.extend(excluded()),
        PodGone: lambda: left_at.append(scene.now()),
    }
    scene.drain(load_balancer_delay=delay, on=at)
    assert (labelled, excluded()) == ([], ["blue-1", "blue-2"])
    assert scene.now() - left_at[0] >= delay


def test_an_uncordon_beside_a_drain_stops_it(scene):
    scene.app("web", 4, stop=3)
    with pytest.raises(BlockedError) as caught:
        scene.drain(on={PodEvicted: lambda: scene.nodes().uncordon()})
    assert scene.codes(caught.value) == {"opposite-call"}
    assert scene.cordoned() == set()


def test_a_cordon_that_kubectl_lifts_is_put_back(virtual):
    virtual.app("web", 4)
    lift = {"spec": {"unschedulable": None}}
    virtual.drain(on={PodEvicted: lambda: virtual.patch("Node", "blue-1", lift)})
    assert (virtual.cordoned(), virtual.on_blue()) == ({"blue-1", "blue-2"}, set())


def annotate(scene, record):
    metadata = {"annotations": {CORDON_ANNOTATION: record}, "labels": {EXCLUSION_LABEL: "true"}}
    scene.patch("Node", "blue-1", {"metadata": metadata, "spec": {"unschedulable": True}})


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.stem)
def test_a_cordon_in_any_released_format_is_lifted(virtual, record):
    annotate(virtual, record.read_text())
    virtual.nodes().uncordon()
    assert virtual.cordoned() == set()
    assert EXCLUSION_LABEL not in virtual.get("Node", "blue-1")["metadata"]["labels"]


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.stem)
def test_a_drain_goes_on_from_a_cordon_in_any_released_format(virtual, record):
    virtual.app("web", 6, namespace="shop")
    annotate(virtual, record.read_text())
    virtual.drain()
    before = json.loads(record.read_text())
    after = json.loads(virtual.get("Node", "blue-1")["metadata"]["annotations"][CORDON_ANNOTATION])
    assert after["v"] == len(RECORDS)
    for kept in ("was_unschedulable", "ready_before", "labelled"):
        assert after[kept] == before[kept]
    assert virtual.kube.ready_pods("web", "shop") == 6


def test_the_format_that_is_written_has_a_fixture(virtual):
    virtual.drain()
    written = json.loads(
        virtual.get("Node", "blue-1")["metadata"]["annotations"][CORDON_ANNOTATION]
    )
    newest = json.loads(RECORDS[-1].read_text())
    assert (written["v"], written.keys()) == (newest["v"], newest.keys())


@pytest.mark.parametrize(
    "damage", [('"v":', '"v":9'), ("park", "nap"), ("false", '"no"'), (":6}", ':"6"}'), ("}", "")]
)
@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.stem)
def test_a_damaged_or_newer_cordon_is_never_guessed_at(virtual, record, damage):
    annotate(virtual, record.read_text().replace(*damage))
    for verb in (virtual.nodes().drain, virtual.nodes().uncordon):
        with pytest.raises(BlockedError) as caught:
            verb()
        assert virtual.blockers(caught.value) == {("unreadable-record", "node/blue-1")}
