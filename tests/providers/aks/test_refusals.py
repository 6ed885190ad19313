"""What Azure will refuse, found out beforehand, and what it has refused or failed."""

import pytest

from nodepools import (
    AccessDeniedError,
    Autoscaling,
    BlockedError,
    OperationFailedError,
    PoolSpec,
    UnreachableError,
)
from nodepools_aks.emulator.errors import aks_error, arm_error
from nodepools_aks.emulator.model import SUBSCRIPTION_ID
from tests.inside import inside
from tests.providers.aks.names import CLUSTER_ID
from tests.support.clouds.aks import Assignment

CLUSTERS = "Microsoft.ContainerService/managedClusters"
CALLS = {
    "grow": lambda blue, **options: blue.scale(4, **options),
    "shrink": lambda blue, **options: blue.scale(1, **options),
    "park": lambda blue, **options: blue.scale_to_zero(**options),
    "delete": lambda blue, **options: blue.delete(**options),
    "create": lambda blue, **options: blue.cluster.ensure_pool(PoolSpec("new"), **options),
    "update": lambda blue, **o: blue.cluster.ensure_pool(PoolSpec("blue", labels={"a": "b"}), **o),
    "replace": lambda blue, **options: blue.replace(PoolSpec("new"), **options),
    "teardown": lambda blue, **options: blue.cluster.delete(**options),
}


def refuse(box, method, path_end, refusal):
    handle = inside(box).emulator.handle

    def intercept(request):
        if request.method == method and request.path.endswith(path_end):
            raise refusal
        return handle(request)

    inside(box).emulator.handle = intercept


def repeat_without_waiting(box, call, **options):
    for _ in range(30):
        if call(box.open_pool("blue"), wait=False, **options).done:
            return
        box.advance(400)
    pytest.fail(f"Neither done nor failed after {box.writes()}")


@pytest.mark.parametrize(
    ("verb", "action"),
    [
        ("shrink", "agentPools/deleteMachines/action"),
        ("park", "agentPools/write"),
        ("delete", "agentPools/delete"),
        ("teardown", "delete"),
    ],
)
@pytest.mark.parametrize("code", ["missing-right", "deletion-protection"])
def test_what_azure_would_deny_is_refused_before_any_change(box, verb, action, code):
    blue, action = box.add_pool("blue"), f"{CLUSTERS}/{action}"
    box.add_load_balancer("shop")
    if code == "missing-right":
        inside(box).emulator.roles = [Assignment(SUBSCRIPTION_ID, ("*",), (action,))]
    else:
        inside(box).emulator.denials = [Assignment(CLUSTER_ID, (action,))]
    with pytest.raises(BlockedError, match=action) as refusal:
        CALLS[verb](blue)
    assert [finding.code for finding in refusal.value.findings] == [code]
    assert (box.writes(), box.cordoned(), len(box.load_balancers())) == ([], [], 1)


def test_a_role_on_the_pool_alone_will_do_and_others_denials_do_no_harm(box):
    blue = box.add_pool("blue")
    inside(box).emulator.roles = [
        Assignment(SUBSCRIPTION_ID, ("*/read",)),
        Assignment(f"{CLUSTER_ID}/agentPools/blue", (f"{CLUSTERS}/agentPools/*",)),
    ]
    inside(box).emulator.denials = [
        Assignment(CLUSTER_ID, ("*/delete",), excludes_caller=True),
        Assignment(f"{CLUSTER_ID}/agentPools/bl", ("*",)),
    ]
    assert blue.delete().changed


def test_if_rights_cannot_be_read_the_request_itself_tells(box, deny):
    deny("/permissions")
    deny("/denyAssignments")
    assert box.add_pool("blue").delete().changed
    inside(box).emulator.roles = [Assignment(SUBSCRIPTION_ID, ("*/read",))]
    with pytest.raises(AccessDeniedError):
        box.add_pool("green").delete()


@pytest.mark.parametrize(
    "refusal",
    [
        aks_error(412, "PreconditionFailed", "It stays so."),
        arm_error(404, "ResourceNotFound", "It stays so."),
    ],
    ids=["412", "404"],
)
@pytest.mark.parametrize(
    ("verb", "method"),
    [("grow", "PUT"), ("create", "PUT"), ("delete", "DELETE"), ("teardown", "DELETE")],
)
def test_a_mismatch_that_lasts_is_an_error(box, refusal, verb, method):
    blue = box.add_pool("blue")
    refuse(box, method, "", refusal)
    with pytest.raises(OperationFailedError, match="It stays so") as failure:
        CALLS[verb](blue)
    assert not failure.value.retryable
    assert len(box.writes()) < 10


def test_machines_that_stay_missing_are_an_error(box):
    blue = box.add_pool("blue")
    refuse(box, "GET", "/machines", aks_error(404, "NotFound", "No scale set."))
    with pytest.raises(UnreachableError, match="No scale set"):
        blue.scale(4)


@pytest.mark.parametrize("quirk", [None, "rolls-back", "no-suboperations"])
@pytest.mark.parametrize("verb", CALLS)
def test_a_call_that_never_waits_hears_of_a_failure_and_can_go_on(box, quirk, verb):
    box.add_pool("blue", autoscaling=Autoscaling(1, 5) if verb == "park" else None)
    inside(box).emulator.failures += ["no quota"] * 100
    with pytest.raises(OperationFailedError, match="no quota"):
        repeat_without_waiting(box, CALLS[verb])
    assert len(box.writes()) <= 2
    inside(box).emulator.failures.clear()
    repeat_without_waiting(box, CALLS[verb], allow={"operation-failed"})


def test_a_failed_growth_is_heard_of_without_the_right_to_operations(box, deny):
    deny("/operations/")
    box.add_pool("blue")
    inside(box).emulator.failures += ["no quota"] * 100
    with pytest.raises(OperationFailedError, match="no quota"):
        repeat_without_waiting(box, CALLS["grow"])


@pytest.mark.parametrize(("failed", "verb"), [("grow", "delete"), ("delete", "grow")])
def test_a_failure_of_another_kind_stops_nothing(box, failed, verb):
    blue = box.add_pool("blue")
    box.fail_next_operation("no luck")
    with pytest.raises(OperationFailedError, match="no luck"):
        CALLS[failed](blue)
    repeat_without_waiting(box, CALLS[verb])
    assert box.pools() == (["blue"] if verb == "grow" else [])
