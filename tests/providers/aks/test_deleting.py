"""Conditions, refusals, System pools and locks."""

import pytest
from azure.core.exceptions import HttpResponseError

from nodepools import (
    ALL,
    AccessDeniedError,
    Autoscaling,
    BlockedError,
    NotFoundError,
    OperationFailedError,
    PoolSpec,
    RecreatedError,
    State,
)
from nodepools.events import PodEvicted
from nodepools_aks.emulator.model import GROUP, SUBSCRIPTION, SUBSCRIPTION_ID, Lock
from tests.inside import emulated_pool, exchanges, inside
from tests.providers.aks.names import CLUSTER, CLUSTER_ID, NODE_GROUP_ID

AT_ONCE = {"polling": False, "enforce_https": False}


def codes(outcome):
    return [finding.code for finding in outcome.findings]


def statuses(box):
    return [each.response.status for each in exchanges(box) if each.write]


def test_with_the_sdk_a_put_brings_a_deleted_pool_back(box, sdk):
    box.add_pool("blue")
    blue = sdk.agent_pools.get(GROUP, CLUSTER, "blue", enforce_https=False)
    box.remove_pool("blue")
    sdk.agent_pools.begin_create_or_update(GROUP, CLUSTER, "blue", blue, **AT_ONCE)
    assert box.pools() == ["blue"]


@pytest.mark.parametrize("quirk", [None, "no-etags"])
def test_a_pool_deleted_just_before_our_put_stays_deleted(box, just_before, quirk):
    blue = box.add_pool("blue")
    just_before("PUT", lambda: box.remove_pool("blue"))
    with pytest.raises(NotFoundError):
        blue.scale(4)
    assert (box.pools(), statuses(box)) == ([], [412])


def test_a_pool_recreated_just_before_our_delete_is_spared(box, just_before):
    blue = box.add_pool("blue")
    just_before("DELETE", lambda: (box.remove_pool("blue"), box.add_pool("blue")))
    with pytest.raises(RecreatedError):
        blue.delete()
    assert (len(box.machines("blue")), statuses(box)) == (3, [412])


def test_a_cluster_recreated_just_before_our_delete_is_spared(box, just_before):
    just_before("DELETE", inside(box).emulator.renew_cluster)
    assert not box.open_cluster().delete(drain=False).changed
    assert (box.open_cluster().describe().state, statuses(box)) == (State.READY, [412])


def test_a_pool_created_just_before_ours_is_not_overwritten(box, just_before):
    just_before("PUT", lambda: box.add_pool("blue", size=1, tags={"owner": "them"}))
    box.open_cluster().ensure_pool(PoolSpec("blue", size=1))
    assert (emulated_pool(box, "blue").tags, statuses(box)) == ({"owner": "them"}, [412])


@pytest.mark.parametrize("quirk", [None, "old-wording"])
@pytest.mark.parametrize("verb", ["delete", "scale_to_zero"])
def test_not_allowed_is_waited_out_when_it_means_busy(box, quirk, verb):
    blue = box.add_pool("blue", size=1)
    box.occupy(100)
    assert getattr(blue, verb)(drain=False).done
    assert statuses(box)[0] == 409


def test_not_allowed_is_final_when_it_means_never(box, just_before):
    blue = box.add_pool("blue", mode="System")
    box.add_pool("green", mode="System")
    just_before("DELETE", lambda: box.remove_pool("green"))
    with pytest.raises(OperationFailedError, match="at least one system agent pool"):
        blue.delete(drain=False)
    assert statuses(box) == [400]


def test_a_delete_does_not_wait_for_the_pools_own_operation(box):
    blue = box.add_pool("blue")
    box.occupy(7200, "blue")
    assert blue.delete(timeout=600).changed
    assert box.pools() == []


@pytest.mark.parametrize("quirk", [None, "old-wording"])
def test_a_delete_that_another_supersedes_still_succeeds(box, sdk, quirk):
    blue = box.add_pool("blue")

    def delete_too(_):
        if len(box.writes()) == 1:
            sdk.agent_pools.begin_delete(GROUP, CLUSTER, "blue", **AT_ONCE)

    assert blue.delete(drain=False, on_event=delete_too).done
    assert (box.pools(), statuses(box)) == ([], [202, 202])


def test_a_failed_delete_gives_its_reason_and_can_be_repeated(box):
    blue = box.add_pool("blue")
    box.fail_next_operation("the subnet is in use")
    with pytest.raises(OperationFailedError, match="the subnet is in use"):
        blue.delete()
    assert "the subnet is in use" in blue.describe().problems[0]
    assert blue.delete().changed
    assert box.pools() == []


def test_without_our_drain_aks_still_keeps_budgets(box):
    blue = box.add_pool("blue", size=1)
    box.add_workload("web", max_unavailable=0)
    with pytest.raises(OperationFailedError, match=r"PodDrainFailure.*web"):
        blue.delete(drain=False)
    assert (box.ready_pods("web"), box.casualties()) == (1, [])


@pytest.mark.parametrize("quirk", [None, "parent-not-found"])
def test_a_missing_cluster_or_group_is_absence(box, quirk):
    blue = box.add_pool("blue")
    box.remove_cluster()
    elsewhere = box.open_pool(f"aks://{SUBSCRIPTION}/gone/sandbox/blue")
    assert (blue.exists(), elsewhere.exists()) == (False, False)
    assert codes(blue.delete()) == codes(elsewhere.delete()) == ["cluster-absent"]


def test_a_missing_subscription_is_not_absence(box):
    stray = box.open_pool(f"aks://{SUBSCRIPTION.replace('aa', 'bb')}/sandbox-rg/sandbox/blue")
    with pytest.raises(AccessDeniedError, match="no such subscription"):
        stray.delete()


def test_with_the_sdk_the_last_system_pool_is_refused_only_at_the_delete(box, sdk):
    box.add_pool("system", mode="System")
    with pytest.raises(HttpResponseError, match="OperationNotAllowed"):
        sdk.agent_pools.begin_delete(GROUP, CLUSTER, "system", **AT_ONCE)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda cluster: cluster.pool("one").scale_to_zero(), "must keep a machine"),
        (lambda cluster: cluster.delete_pools(["one", "two"]), "last System pool"),
        (lambda cluster: cluster.pool("one").replace(PoolSpec("new")), "must keep a machine"),
    ],
)
def test_what_system_pools_cannot_do_is_refused_up_front(box, call, reason):
    box.add_pool("one", mode="System")
    box.add_pool("two", mode="System")
    with pytest.raises(BlockedError, match=reason):
        call(box.open_cluster())
    assert (box.writes(), box.cordoned()) == ([], [])


def test_all_leaves_one_system_pool_which_goes_with_the_cluster(box):
    for name, mode in {"one": "System", "two": "System", "user": "User"}.items():
        box.add_pool(name, size=1, mode=mode)
    assert "cloud-forbids" in codes(box.open_cluster().delete_pools(ALL))
    assert box.pools() == ["two"]
    assert "node-group-deleted" in codes(box.open_cluster().delete())
    assert (box.pools(), box.open_cluster().exists()) == ([], False)


def test_the_only_system_pool_can_be_replaced(box):
    box.add_pool("old", size=1, mode="System").replace(PoolSpec("new"), old="delete")
    assert (box.pools(), emulated_pool(box, "new").is_system) == (["new"], True)


def test_a_stopped_cluster_refuses_all_but_its_own_deletion(box):
    blue = box.add_pool("blue", stopped=True)
    inside(box).emulator.cluster.power = "Stopped"
    box.stop_api_server()
    for call in (blue.delete, lambda: blue.cluster.ensure_pool(PoolSpec("new"), drain=False)):
        with pytest.raises(BlockedError, match="az aks start"):
            call()
    assert (blue.cluster.describe().state, box.writes()) == (State.STOPPED, [])
    assert blue.cluster.delete().changed


def test_a_stopped_pool_can_only_be_deleted(box):
    blue = box.add_pool("blue", stopped=True, autoscaling=Autoscaling(1, 5))
    with pytest.raises(BlockedError, match="az aks nodepool start"):
        blue.scale(2)
    assert blue.delete().changed
    assert statuses(box) == [202]


@pytest.mark.parametrize("state", ["Failed", "Canceled"])
def test_a_cluster_whose_upgrade_failed_still_cleans_up_after_itself(box, state):
    box.add_pool("blue", size=1)
    box.add_load_balancer("shop")
    inside(box).emulator.cluster.state = state
    assert "orphaned-load-balancers" not in codes(box.open_cluster().delete())
    assert not box.load_balancers()


def test_a_managed_system_pool_lets_the_last_other_one_go(box):
    box.add_pool("managed", size=1, mode="ManagedSystem", properties={"type": "VirtualMachines"})
    assert box.add_pool("system", size=1, mode="System").delete().changed


def test_a_failed_cluster_is_deleted(box):
    box.break_cluster()
    assert box.open_cluster().delete().changed
    assert not box.open_cluster().exists()


@pytest.mark.parametrize("quirk", [None, "no-inherited-locks"])
@pytest.mark.parametrize(
    "scope",
    [
        SUBSCRIPTION_ID,
        f"{SUBSCRIPTION_ID}/resourceGroups/{GROUP}",
        CLUSTER_ID,
        f"{CLUSTER_ID}/agentPools/blue",
        NODE_GROUP_ID,
    ],
    ids=["subscription", "group", "cluster", "pool", "node-group"],
)
def test_a_lock_stops_a_delete_before_any_change(box, quirk, scope):
    blue = box.add_pool("blue")
    box.add_load_balancer("shop")
    inside(box).emulator.locks.append(Lock(scope, "CanNotDelete"))
    for delete in (blue.delete, blue.cluster.delete):
        with pytest.raises(BlockedError, match="CanNotDelete lock 'keep'") as refusal:
            delete()
        assert codes(refusal.value) == ["deletion-protection"]
    assert (box.writes(), box.cordoned(), len(box.load_balancers())) == ([], [], 1)


def test_a_lock_holds_only_what_it_covers(box):
    locked, frozen = box.add_pool("b", lock="CanNotDelete"), box.add_pool("c", lock="ReadOnly")
    assert box.add_pool("blue").delete().changed
    assert locked.scale_to_zero().changed
    with pytest.raises(BlockedError, match="ReadOnly lock"):
        frozen.scale(4)


def test_a_lock_on_the_node_group_is_a_warning_for_a_shrink(box):
    inside(box).emulator.locks.append(Lock(NODE_GROUP_ID, "CanNotDelete"))
    plan = box.add_pool("blue").plan("scale", 2)
    assert (codes(plan), plan.blocked) == (["deletion-protection"], False)


def test_a_read_only_lock_keeps_even_the_kubeconfig_back(box):
    blue = box.add_pool("blue")
    inside(box).emulator.locks.append(Lock(CLUSTER_ID, "ReadOnly"))
    with pytest.raises(BlockedError, match="deletion-protection"):
        blue.drain()
    assert box.open_pool("blue", kubeconfig=box.kubeconfig).drain().changed


def test_a_lock_that_cannot_be_read_blocks_a_delete(box, deny):
    blue = box.add_pool("blue")
    box.add_load_balancer("shop")
    deny("/locks")
    for delete in (blue.delete, blue.cluster.delete):
        with pytest.raises(BlockedError) as refusal:
            delete()
        assert codes(refusal.value) == ["locks-unknown"]
    assert (box.writes(), box.cordoned(), len(box.load_balancers())) == ([], [], 1)
    assert blue.scale(2).changed
    assert blue.replace(PoolSpec("green"), old="delete", allow={"locks-unknown"}).done
    assert blue.cluster.delete(allow={"locks-unknown"}).changed


def test_a_role_that_ends_at_the_clusters_group_deletes_pools_unasked(box, deny):
    blue = box.add_pool("blue")
    deny(NODE_GROUP_ID)
    assert blue.cluster.plan("delete").blocked
    assert "locks-unknown" in codes(blue.delete())


def test_a_lock_that_was_waived_unread_is_still_final(box, deny):
    blue = box.add_pool("blue", lock="CanNotDelete")
    deny("/locks")
    with pytest.raises(BlockedError, match="ScopeLocked"):
        blue.delete(allow={"locks-unknown"})
    assert statuses(box) == [409]


@pytest.mark.parametrize("quirk", ["reused-scale-set-names"])
@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize(
    "call",
    [
        lambda blue: blue.delete(),
        lambda blue: blue.scale(1),
        lambda blue: blue.cluster.delete_pools([blue]),
    ],
    ids=["delete", "scale", "delete_pools"],
)
def test_a_successor_with_the_old_scale_set_name_is_spared(box, quirk, size, call):
    blue = box.add_pool("blue", size=size)
    nodes = box.machines("blue")
    blue.describe()
    box.remove_pool("blue")
    box.add_pool("blue", size=size)

    with pytest.raises(RecreatedError):
        call(blue)
    assert (box.machines("blue"), box.writes(), box.cordoned()) == (nodes, [], [])


@pytest.mark.parametrize("quirk", ["reused-scale-set-names"])
@pytest.mark.parametrize("verb", ["delete", "drain", "scale_to_zero"])
def test_a_successor_that_comes_amid_the_drain_is_not_cordoned(box, quirk, verb):
    blue = box.add_pool("blue")
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green")
    nodes, recreated = box.machines("blue"), []

    def recreate(event):
        if isinstance(event, PodEvicted) and not recreated:
            box.remove_pool("blue")
            recreated.append(box.add_pool("blue"))

    with pytest.raises(RecreatedError):
        getattr(blue, verb)(on_event=recreate)
    assert (box.machines("blue"), box.cordoned()) == (nodes, [])


@pytest.mark.parametrize("quirk", ["reused-scale-set-names"])
def test_without_a_right_to_scale_sets_only_its_absence_tells_of_a_successor(box, quirk, deny):
    deny("/Microsoft.Compute/")
    blue = box.add_pool("blue")
    nodes, plan = box.machines("blue"), blue.plan("delete")
    assert (codes(plan), plan.blocked) == (["missing-right"], False)
    box.remove_pool("blue")
    assert not blue.exists()
    box.add_pool("blue")

    assert not blue.delete().changed
    assert (box.machines("blue"), box.writes()) == (nodes, [])


def test_scale_sets_are_listed_once_while_no_pool_changes(box):
    for name in "abc":
        box.add_pool(name, size=1)
    box.open_cluster().plan("delete_pools", ALL)
    assert sum(each.request.path.endswith("ScaleSets") for each in exchanges(box)) == 1


@pytest.mark.parametrize("quirk", ["reused-scale-set-names"])
def test_a_right_to_scale_sets_that_comes_and_goes_changes_no_pools_identity(box, quirk, deny):
    blue = box.add_pool("blue")
    for denied in (True, False, True):
        if denied:
            deny("/Microsoft.Compute/")
        assert blue.exists()
        box.heal()
    box.remove_pool("blue")
    box.add_pool("blue")
    with pytest.raises(RecreatedError):
        blue.describe()
