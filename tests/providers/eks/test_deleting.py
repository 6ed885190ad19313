import pytest

from nodepools import BlockedError, OperationFailedError, PoolSpec, State
from nodepools_eks.emulator import EksEmulator
from tests.inside import inside

BLUE = {"clusterName": "sandbox", "nodegroupName": "blue"}
AUTO_MODE = {"computeConfig": {"enabled": True, "nodePools": ["general-purpose", "system"]}}


def codes(outcome):
    return [finding.code for finding in outcome.findings]


def test_ekss_own_delete_breaks_a_budget_and_ours_does_not(box, sdk):
    blue = box.add_pool("blue")
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green")
    blue.delete()
    assert (box.pools(), box.casualties(), box.fewest_ready("web")) == (["green"], [], 2)

    sdk.delete_nodegroup(clusterName="sandbox", nodegroupName="green")
    box.advance(60)
    assert len(box.casualties()) == 3


def test_nodes_of_a_custom_image_are_drained_though_they_lack_the_label(box):
    blue = box.add_pool("blue", size=1, nodegroup={"launchTemplate": {"name": "custom"}})
    blue.drain()
    (node,) = inside(box).kubernetes.nodes()
    assert "eks.amazonaws.com/nodegroup" not in node["metadata"]["labels"]
    assert box.cordoned() == box.machines("blue")


def test_a_failed_delete_gives_its_reason_and_can_be_tried_again(box):
    blue = box.add_pool("blue", size=1)
    box.fail_next_operation("DependencyViolation - resource has a dependent object")
    with pytest.raises(OperationFailedError, match=r"DependencyViolation.*sg-00000001") as raised:
        blue.delete()
    assert (raised.value.retryable, blue.describe().state) == (True, State.FAILED)

    assert blue.delete().changed
    assert box.pools() == []


@pytest.mark.parametrize("quirks", [(), ("delete-conflicts", "cluster-locks-pools")])
@pytest.mark.parametrize("busy", ["blue", None])
def test_a_delete_outlasts_other_operations(sandbox, quirks, busy):
    box = sandbox(*quirks)
    blue = box.add_pool("blue", size=0)
    box.occupy(200, busy)
    blue.delete()
    assert box.pools() == []
    assert (len(box.writes()) > 1) == bool(quirks)


def test_a_delete_under_way_is_joined(box, sdk):
    blue = box.add_pool("blue", size=1)
    sdk.delete_nodegroup(**BLUE)
    blue.delete()
    assert (box.pools(), len(box.writes())) == ([], 1)


def test_a_pool_whose_creation_failed_is_deleted(box):
    box.fail_next_operation("Instances failed to join the kubernetes cluster")
    with pytest.raises(OperationFailedError, match="failed to join"):
        box.open_cluster().ensure_pool(PoolSpec("blue", **EksEmulator.POOL_TEMPLATE))
    box.open_pool("blue").delete()
    assert box.pools() == []


def test_a_pool_that_vanishes_between_the_listing_and_its_read_is_left_out(box, spoil):
    box.add_pool("blue", size=0)
    cluster = box.open_cluster()
    assert len(cluster.pools()) == 1
    box.remove_pool("blue")
    spoil(box, "eks:ListNodegroups", "stale-read")
    assert cluster.pools() == []


def test_a_protected_auto_scaling_group_blocks_before_the_drain(box):
    blue = box.add_pool("blue", group={"DeletionProtection": "prevent-all-deletion"})
    with pytest.raises(BlockedError, match="has deletion protection"):
        blue.delete()
    with pytest.raises(BlockedError, match="has deletion protection"):
        blue.cluster.delete()
    assert (box.writes(), box.cordoned()) == ([], [])


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"tags": {"alpha.eksctl.io/cluster-name": "sandbox"}}, "stack-remains"),
        ({"nodegroup": {"capacityType": "CAPACITY_BLOCK"}}, "still-billed"),
    ],
)
def test_what_outlives_a_pool_is_named(box, options, code):
    assert codes(box.add_pool("blue", size=0, **options).delete()) == [code]


def test_a_pool_of_auto_mode_never_reads_as_gone(box):
    box.add_pool("blue", size=0, cluster=AUTO_MODE)
    with pytest.raises(BlockedError, match="sandbox/karpenter:general-purpose"):
        box.open_pool("general-purpose").delete()


def test_a_node_group_may_share_its_name_with_a_pool_of_auto_mode(box):
    arn = box.add_pool("system", size=0, cluster=AUTO_MODE).describe().raw["nodegroupArn"]
    assert box.open_pool("system").delete().changed
    assert codes(box.open_pool(arn).delete()) == ["pool-absent"]


def test_a_cluster_goes_after_its_pools_and_its_fargate_profiles(box, sdk):
    box.add_pool("blue", size=1, fargate_profiles=["batch", "system"])
    with pytest.raises(sdk.exceptions.ResourceInUseException, match="nodegroups attached"):
        sdk.delete_cluster(name="sandbox")

    assert "fargate-profiles" in codes(box.open_cluster().delete())

    assert [each.removeprefix("DELETE /clusters/sandbox") for each in box.writes()[1:]] == [
        "/node-groups/blue",
        "/fargate-profiles/batch",
        "/fargate-profiles/system",
        "",
    ]
    assert not inside(box).emulator.cluster_exists


def test_a_fargate_profile_that_someone_else_is_deleting_is_waited_for(box, sdk):
    box.add_pool("blue", size=0, fargate_profiles=["batch", "system"])
    box.remove_pool("blue")
    sdk.delete_fargate_profile(clusterName="sandbox", fargateProfileName="system")
    box.open_cluster().delete()
    assert [each.rpartition("/")[2] for each in box.writes()] == ["system", "batch", "sandbox"]


def test_a_fargate_profile_that_fails_to_go_gives_its_reason(box):
    box.add_pool("blue", size=0, fargate_profiles=["batch"])
    box.remove_pool("blue")
    box.fail_next_operation("a network interface is stuck")
    with pytest.raises(OperationFailedError, match=r"profile batch.*interface is stuck"):
        box.open_cluster().delete()
    box.open_cluster().delete()
    assert not inside(box).emulator.cluster_exists


def test_an_update_that_holds_an_active_cluster_is_waited_out(box):
    box.occupy(200)
    box.open_cluster().delete()
    assert (inside(box).emulator.cluster_exists, len(box.writes()) > 1) == (False, True)


def test_deletion_protection_spares_the_pools_too_unless_the_cluster_failed(box):
    box.add_pool("blue", size=1)
    box.protect_cluster()
    with pytest.raises(BlockedError, match="--no-deletion-protection"):
        box.open_cluster().delete()
    assert box.writes() == []

    box.break_cluster()
    box.open_cluster().delete(allow={"orphaned-load-balancers"})
    assert not inside(box).emulator.cluster_exists


@pytest.mark.parametrize(("cluster", "blocked"), [({}, True), (AUTO_MODE, False)])
def test_auto_mode_makes_room_for_the_pods_of_the_last_pool(box, cluster, blocked):
    blue = box.add_pool("blue", size=1, cluster=cluster)
    box.add_workload("web")
    assert blue.plan("delete").blocked is blocked


def test_the_clusters_plan_gives_a_pools_blocker_once(box):
    blue = box.add_pool("blue", group={"DeletionProtection": "prevent-all-deletion"})
    findings = blue.cluster.plan("delete").findings
    assert [each.code for each in findings if each.blocking] == ["cloud-forbids"]
