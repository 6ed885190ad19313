"""Writes that GKE refuses or fails, and those that it can be known to refuse."""

import pytest

from nodepools import (
    AccessDeniedError,
    Autoscaling,
    BlockedError,
    OperationFailedError,
    PoolSpec,
)
from tests.inside import emulated_pool, inside

COMPUTE_WRITES = "compute.instanceGroupManagers.update"


def ensure(**fields):
    return lambda pool, **options: pool.cluster.ensure_pool(PoolSpec(**fields), **options)


def until_done(box, call, pool, **options):
    for _ in range(8):
        if call(pool, wait=False, **options).done:
            return
        box.advance(600)
    pytest.fail("It never ends.")


@pytest.mark.parametrize("wait", [True, False])
def test_a_404_to_a_write_that_will_not_change_is_an_error(box, wait):
    inside(box).emulator.missing_subnets.add("typo")
    with pytest.raises(OperationFailedError, match='subnetwork "typo"'):
        box.open_cluster().ensure_pool(PoolSpec("blue", size=3, subnets=["typo"]), wait=wait)
    assert len(box.writes()) <= 6


CALLS = {
    "grow": lambda pool, **options: pool.scale(6, **options),
    "grow-unevenly": lambda pool, **options: pool.scale(4, **options),
    "shrink": lambda pool, **options: pool.scale(2, **options),
    "record": lambda pool, **options: pool.scale_to_zero(**options),
    "empty": lambda pool, **options: pool.scale_to_zero(record=False, **options),
    "delete": lambda pool, **options: pool.delete(**options),
    "delete-cluster": lambda pool, **options: pool.cluster.delete(**options),
    "create": ensure(name="green", size=3),
    "autoscale": ensure(name="blue", autoscaling=Autoscaling(1, 5)),
    "taints": ensure(name="blue", taints=["a=b:NoSchedule"]),
    "management": ensure(name="blue", native={"management": {"autoRepair": False}}),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_that_does_not_wait_reports_a_failed_operation(sandbox, call):
    box = sandbox("autoscaling-locks-cluster")
    box.add_pool("blue")
    box.fail_next_operation("Quota 7 is used up")
    with pytest.raises(OperationFailedError, match="Quota 7"):
        until_done(box, call, box.open_pool("blue"))
    assert len(box.writes()) == 1
    assert call(box.open_pool("blue")).done


def test_a_failure_counts_only_for_its_pool_its_kind_and_until_the_next_operation(box):
    blue, green = box.add_pool("blue"), box.add_pool("green")
    box.fail_next_operation("Quota 7 is used up")
    with pytest.raises(OperationFailedError):
        blue.scale(6)
    until_done(box, CALLS["grow"], green)
    until_done(box, CALLS["taints"], blue)
    until_done(box, CALLS["grow"], blue)
    assert (len(box.machines("blue")), len(box.machines("green"))) == (6, 6)


@pytest.mark.parametrize("call", ["record", "taints"])
def test_a_failed_upgrade_is_not_taken_for_a_write_of_ours(box, call):
    blue = box.add_pool("blue")
    inside(box).emulator.fail_upgrade(emulated_pool(box, "blue"), 60, "No quota for a surge node")
    box.advance(120)
    until_done(box, CALLS[call], blue)
    assert blue.describe().taints if call == "taints" else not box.machines("blue")


def test_a_failure_in_an_earlier_cluster_does_not_count(box):
    box.fail_next_operation("Quota 7 is used up")
    with pytest.raises(OperationFailedError):
        CALLS["create"](box.open_pool("green"))
    box.recreate_cluster()
    until_done(box, CALLS["create"], box.open_pool("green"))
    assert len(box.machines("green")) == 3


@pytest.mark.parametrize("call", ["grow", "shrink"])
def test_operations_need_not_be_listable(box, call):
    inside(box).emulator.denied |= {"container.operations.list", "compute.zoneOperations.list"}
    blue = box.add_pool("blue")
    box.fail_next_operation("Quota 7 is used up")
    until_done(box, CALLS[call], blue)
    assert len(box.writes()) == 2


@pytest.mark.parametrize(
    ("call", "permission"),
    [
        ("shrink", COMPUTE_WRITES),
        ("empty", "container.clusters.update"),
        ("delete", "container.clusters.update"),
        ("delete-cluster", "container.clusters.delete"),
    ],
)
def test_a_missing_permission_blocks_before_any_change(box, call, permission):
    blue = box.add_pool("blue")
    box.add_load_balancer("shop")
    inside(box).emulator.denied.add(permission)
    with pytest.raises(BlockedError, match=permission) as raised:
        CALLS[call](blue)
    assert [each.code for each in raised.value.findings if each.blocking] == ["missing-right"]
    assert (box.writes(), box.cordoned(), len(box.load_balancers())) == ([], [], 1)


def test_permissions_need_not_be_knowable(box):
    blue = box.add_pool("blue")
    inside(box).emulator.answers_about_rights = False
    inside(box).emulator.denied.add(COMPUTE_WRITES)
    with pytest.raises(AccessDeniedError, match=COMPUTE_WRITES):
        blue.scale(2)
    assert blue.cluster.delete().changed


def test_a_role_that_is_granted_on_a_condition_is_not_refused(box):
    inside(box).emulator.conditional |= {"container.clusters.get", "container.clusters.delete"}
    assert box.add_pool("blue").cluster.delete().changed


def test_a_permission_that_is_granted_on_a_condition_can_be_vouched_for(box):
    inside(box).emulator.conditional.add("container.clusters.delete")
    assert box.add_pool("blue").cluster.delete(allow={"missing-right"}).changed
