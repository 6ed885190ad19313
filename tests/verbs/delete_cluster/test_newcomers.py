"""What is created during a teardown goes too, under the same checks and consent."""

import pytest

from nodepools import BlockedError, OperationFailedError, PoolSpec
from tests.inside import inside, set_tick

LOCAL = {"hostPath": {"path": "/data"}}


@pytest.fixture
def eks(on):
    scene = on("eks")
    set_tick(scene.box, 20)
    scene.box.add_load_balancer("web")
    return scene


def step_until_done(scene):
    for _ in range(30):
        if (result := scene.delete(wait=False)).done:
            return result
        scene.box.advance(60)
    raise AssertionError("It never ends.")


def recreate_when_gone(box, times):
    if times and inside(box).emulator.cluster_exists:
        if is_gone := not box.pools():
            box.add_pool("blue", size=0)
        box.after(0.05 if is_gone else 1, lambda: recreate_when_gone(box, times - is_gone))


@pytest.mark.parametrize("delete", [lambda scene: scene.delete(), step_until_done])
def test_a_new_node_group_goes(eks, delete):
    eks.box.after(100, lambda: eks.box.add_pool("late", size=1))
    assert (delete(eks).done, eks.box.pools(), eks.box.load_balancers()) == (True, [], set())


def test_so_does_one_that_is_still_being_created(eks):
    def create(event):
        if "blue to be gone" in str(event) and "late" not in eks.box.pools():
            cluster.ensure_pool(PoolSpec("late", size=1, **template), wait=False)

    cluster, template = eks.box.open_cluster(), inside(eks.box).emulator.POOL_TEMPLATE
    assert f"{cluster.id}/late: delete the pool" in eks.delete(on_event=create).changes


def test_and_one_that_is_created_again(eks):
    recreate_when_gone(eks.box, times=2)
    assert (eks.delete().done, eks.box.pools()) == (True, [])


def test_one_that_keeps_coming_back_is_named(eks):
    recreate_when_gone(eks.box, times=99)
    with pytest.raises(OperationFailedError, match="blue was deleted 3 times"):
        eks.delete()


def test_a_new_fargate_profile_goes_and_is_named(eks, told):
    eks.box.after(100, lambda: eks.box.add_pool("late", size=0, fargate_profiles=["jobs"]))
    assert "jobs" in told(eks.delete(), "fargate-profiles")


def test_a_new_self_managed_group_is_named(eks, told):
    eks.box.after(100, lambda: eks.box.add_pool("late", size=1, kind="asg"))
    assert "late" in told(eks.delete(), "left-running")


@pytest.mark.parametrize("allow", [(), ("local-data",)])
def test_data_on_a_new_pool_needs_consent(scene, allow):
    def add():
        scene.box.add_pool("late", size=1)
        scene.volume(**LOCAL)

    set_tick(scene.box, 20)
    scene.box.inject("throttle", times=15, on="write")
    scene.box.after(100, add)
    if allow:
        assert scene.delete(allow=allow).done
    else:
        with pytest.raises(BlockedError, match="local-data"):
            scene.delete()
        assert "late" in scene.box.pools()


def test_a_new_karpenter_pool_goes_before_the_cluster(eks):
    template = {"spec": {"nodeClassRef": {"group": "karpenter.k8s.aws"}, "requirements": []}}
    eks.create("NodePool", "early", spec={"template": template})
    eks.box.after(100, lambda: eks.create("NodePool", "late", spec={"template": template}))
    assert "nodepool/late: delete it" in eks.delete().changes


def test_an_api_server_that_goes_with_the_pools_is_done_without(eks, told):
    eks.box.after(100, eks.box.stop_api_server)
    assert "during the teardown" in told(eks.delete(), "orphaned-load-balancers")
