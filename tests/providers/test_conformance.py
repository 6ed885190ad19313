"""Every driver passes each check that applies, with quirks off and on, and speaks by the book."""

import runpy
import time
from pathlib import Path

import pytest

from nodepools import OperationFailedError
from nodepools.testing import Sandbox
from nodepools.testing.conformance import CHECKS, App, Feature, Maker, Nonconformance, Scene
from tests.inside import CLOUDS, emulator_for, exchanges, on_control_plane, set_tick

# The kind, what it offers, and the options of `add_pool`. The checks' pools are mostly empty.
KEPT = {"consolidate_after": "Never"}
OTHER_KINDS = {
    "asg": ("asg", Feature.SIZE | Feature.BOUNDS | Feature.SUCCESSORS, {}),
    "dynamic": ("karpenter", Feature.NONE, {"limits": {"cpu": "64"}, **KEPT}),
    "static": ("karpenter", Feature.SIZE, {"static": True}),
}
DRIVERS = [
    *((cloud, "managed", quirks) for cloud in CLOUDS for quirks in ("plain", "quirky")),
    *(("eks", "asg", quirks) for quirks in ("plain", "quirky")),
    *((cloud, pools, "plain") for cloud in ("eks", "aks") for pools in ("dynamic", "static")),
]
CASES = [
    (cloud, pools, quirks, name)
    for cloud, pools, quirks in DRIVERS
    for name, check in CHECKS.items()
    if check.applies(OTHER_KINDS[pools][1] if pools in OTHER_KINDS else Feature.ALL)
]


def maker(box, kind, offers, options):
    def make(spec):
        fields = {name: getattr(spec, name) for name in ("size", "autoscaling", "labels", "taints")}
        box.add_pool(spec.name, kind=kind, **fields, **options)

    return Maker(kind, offers, make)


@pytest.mark.parametrize(("cloud", "pools", "quirks", "check"), CASES)
def test_conformance(cloud, pools, quirks, check):
    emulator = emulator_for(cloud)
    violations = runpy.run_path(str(Path(__file__).parent / cloud / "wire.py"))["violations"]
    quirks = emulator.QUIRKS if quirks == "quirky" else ()
    with Sandbox(cloud, clock="virtual", quirks=quirks) as box:
        set_tick(box, 15)
        scene = Scene(box.open_cluster, box.advance, emulator.POOL_TEMPLATE)
        bystanders = [box.add_pool("bystander", size=1)]
        if pools in OTHER_KINDS:
            kind, offers, options = OTHER_KINDS[pools]
            scene.maker = maker(box, kind, offers, options)
            bystanders.append(box.add_pool("bystander", kind=kind, size=1, **options))
        names, before = box.pools(), [each.describe() for each in bystanders]

        with scene:
            CHECKS[check](scene)

        assert box.pools() == names
        assert [each.describe() for each in bystanders] == before
        assert list(violations(exchanges(box))) == []


def test_every_check_applies_to_some_driver():
    assert {name for *_, name in CASES} == CHECKS.keys()


def test_a_kind_cannot_leave_out_checks_by_claiming_less_than_it_offers(sandbox):
    box = sandbox("eks")
    modest = Scene(box.open_cluster, box.advance, maker=maker(box, "asg", Feature.SIZE, {}))
    with modest as scene, pytest.raises(Nonconformance, match="expected BlockedError"):
        CHECKS["a_verb_that_is_not_offered_is_refused"](scene)


def test_the_app_is_admitted_under_the_restricted_pod_security_standard(control_plane):
    with (
        on_control_plane(control_plane, Sandbox, "gke") as box,
        Scene(box.open_cluster, time.sleep) as scene,
    ):
        app = App(scene)
        scene.create(size=1, labels=app.labels)
        app.create()
        scene.wait_for(lambda: app.ready_pods() == 2, "the app", 120)

        lax = {"metadata": {"name": "lax"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        with pytest.raises(OperationFailedError, match="violates PodSecurity"):
            scene.kube("POST", f"/api/v1/namespaces/{app.namespace}/pods", lax)
