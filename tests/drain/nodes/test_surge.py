"""A one-replica Deployment gets its replacement first."""

import pytest

from nodepools import BlockedError
from nodepools.events import Changed


def shape(scene, app="lone"):
    deployment = scene.get("Deployment", app)
    return deployment["spec"], deployment["metadata"]["labels"]


def test_a_lone_replica_moves_with_no_gap_even_under_its_budget(scene):
    scene.app("lone", min_available=1, start=0.3)
    scene.app("plain", start=0.3)
    before = shape(scene), shape(scene, "plain")
    assert "surge=True" in scene.finding(scene.plan(surge=False), "budget-never").fix
    result = scene.drain(surge=True)
    assert (result.findings, scene.on_blue()) == ((), set())
    assert (shape(scene), shape(scene, "plain")) == before
    scene.until(lambda: len(scene.pods("lone")) == len(scene.pods("plain")) == 1)
    assert [scene.kube.fewest_ready(app) for app in ("lone", "plain")] == [1, 1]
    assert scene.asked("delete", "pods") == 0


@pytest.mark.parametrize("then", ["repeat", "repeat without surge", "undo"])
def test_an_interrupted_surge_leaves_the_spec_as_it_was(scene, then):
    scene.app("lone", min_available=1, start=0.5)
    before = shape(scene)

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scene.drain(surge=True, on={Changed: interrupt})
    assert shape(scene)[0]["replicas"] == 2
    if then == "undo":
        scene.nodes().uncordon()
    else:
        scene.drain(surge=then == "repeat")
    assert shape(scene) == before
    assert scene.kube.fewest_ready("lone") == 1


def test_a_count_that_someone_else_has_set_since_stands(virtual):
    virtual.app("lone")
    virtual.drain(surge=True, wait=False)
    virtual.patch("Deployment", "lone", {"spec": {"replicas": 5}})
    virtual.nodes().uncordon()
    assert (shape(virtual)[0]["replicas"], shape(virtual)[1]) == (5, {"app": "lone"})


def test_a_replica_added_for_a_node_that_has_vanished_is_taken_back(virtual):
    virtual.app("lone")
    before, home = shape(virtual), virtual.pods("lone")[0]["spec"]["nodeName"]
    virtual.drain(surge=True, wait=False)
    virtual.kube.remove_node(home)
    virtual.drain()
    assert shape(virtual) == before


def test_the_plan_says_where_a_surge_is_unsafe_or_contested(scene):
    scene.app("disk", pod_spec=scene.disk("data"), min_available=1)
    scene.app("shared", pod_spec=scene.disk("nfs", mode="ReadWriteMany"))
    scene.app("recreate", spec={"strategy": {"type": "Recreate"}})
    scene.app("db", kind="StatefulSet")
    scene.app("scaled")
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}
    scene.create("HorizontalPodAutoscaler", "h", spec={"scaleTargetRef": target, "maxReplicas": 3})
    scene.app("synced")
    tracked = {"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "shop"}}}
    scene.patch("Deployment", "synced", tracked)
    plan = scene.plan(surge=True)
    said = {f.objects[0].split("/")[2]: f for f in plan.findings if f.code.startswith("surge-")}
    expected = {
        "disk": ("surge-unsafe", "ReadWriteOnce"),
        "recreate": ("surge-unsafe", "Recreate"),
        "db": ("surge-unsafe", "not a Deployment"),
        "scaled": ("surge-contested", "HorizontalPodAutoscaler"),
        "synced": ("surge-contested", "Argo CD"),
    }
    assert said.keys() == expected.keys()
    for app, (code, words) in expected.items():
        assert said[app].code == code
        assert words in said[app].message
    assert scene.blockers(plan) == {("budget-never", "deployment/default/disk")}


def test_a_surge_that_is_undone_stops_the_drain_and_spares_the_pod(virtual):
    virtual.app("lone", start=20)
    before = shape(virtual)
    revert = {Changed: lambda: virtual.patch("Deployment", "lone", {"spec": {"replicas": 1}})}
    with pytest.raises(BlockedError) as caught:
        virtual.drain(surge=True, on=revert)
    assert virtual.codes(caught.value) == {"surge-undone"}
    assert (shape(virtual), virtual.on_blue()) == (before, {"lone"})
