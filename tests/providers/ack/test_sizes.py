import json

import pytest
from alibabacloud_cs20151215 import models
from alibabacloud_tea_openapi.exceptions import ClientException

from nodepools import Autoscaling, BlockedError, OperationFailedError
from tests.inside import emulated_pool, inside


def resize_request(size):
    group = models.ModifyClusterNodePoolRequestScalingGroup(desired_size=size)
    return models.ModifyClusterNodePoolRequest(scaling_group=group)


def finding(result, code):
    (found,) = [each for each in result.findings if each.code == code]
    return found


def test_a_resize_through_the_sdk_wipes_tags_and_disks(box, sdk, ids):
    box.add_pool("blue", tags={"team": "shop"})
    truth = emulated_pool(box, "blue")
    truth.group["data_disks"] = [{"size": 500}]
    sdk.modify_cluster_node_pool(*ids("blue"), resize_request(0))
    box.advance(300)
    assert (truth.tags, truth.group["data_disks"]) == ({}, [])


def test_our_requests_hold_only_what_they_change(box, sent):
    blue = box.add_pool("blue", autoscaling=Autoscaling(1, 5), tags={"team": "shop"})
    truth = emulated_pool(box, "blue")
    truth.group["data_disks"] = [{"size": 500}]
    blue.scale_to_zero()
    assert truth.tags.keys() == {"team", "nodepools-record"}
    box.open_pool("blue").restore()
    assert (truth.tags, truth.group["data_disks"]) == ({"team": "shop"}, [{"size": 500}])
    bodies = [request.json() for request in sent("ModifyClusterNodePool")]
    assert [body for body in bodies if "tags" not in body.get("scaling_group", {})] == [
        {"auto_scaling": {"enable": False}},
        {"scaling_group": {"desired_size": 0}},
        {"scaling_group": {"desired_size": 3}},
        {"auto_scaling": {"enable": True, "min_instances": 1, "max_instances": 5}},
    ]


@pytest.mark.parametrize(
    ("quirks", "wait", "left"),
    [
        ((), True, {}),
        ((), False, {"nodepools": "none"}),
        (["empty-tags-ignored"], True, {"nodepools": "none"}),
        (["empty-tags-ignored"], False, {"nodepools": "none"}),
    ],
)
def test_the_record_is_removed_even_if_it_is_the_last_tag(box, left, wait):
    blue = box.add_pool("blue")
    blue.scale_to_zero()
    for _ in range(10):
        result = box.open_pool("blue").restore(wait=wait)
        box.advance(60)
    assert result.done
    assert emulated_pool(box, "blue").tags == left


def test_a_pool_with_no_room_for_the_record_is_left_as_it_is(box):
    blue = box.add_pool("blue", tags={f"tag-{number}": "" for number in range(17)})
    with pytest.raises(Exception, match="at most 20 tags"):
        blue.scale_to_zero()
    assert (len(box.machines("blue")), box.cordoned()) == (3, [])
    assert blue.scale_to_zero(record=False).record.size == 3


def test_machines_are_listed_beyond_the_first_page(box, sdk, ids):
    blue = box.add_pool("blue", size=105)
    cluster, pool = ids("blue")
    page = sdk.describe_cluster_nodes(cluster, models.DescribeClusterNodesRequest(nodepool_id=pool))
    assert len(page.body.nodes) == 10
    assert blue.describe().machines == 105


@pytest.mark.parametrize("quirks", [(), ["autoscaler-drops-size"]])
def test_an_autoscaled_pool_takes_no_size_until_autoscaling_is_off(box, sdk, ids):
    blue = box.add_pool("blue", autoscaling=Autoscaling(1, 6))
    with pytest.raises(ClientException, match="InvalidDesiredSizeOrCount"):
        sdk.modify_cluster_node_pool(*ids("blue"), resize_request(5))
    for size in (5, 2):
        blue.scale(size)
        info = blue.describe()
        assert (info.size, info.machines, info.autoscaling) == (size, size, Autoscaling(1, 6))
    assert info.parked is None


@pytest.mark.parametrize("quirks", [(), ["autoscaler-drops-size"]])
def test_the_autoscalers_size_is_recorded_and_not_the_stale_desired_one(box):
    blue = box.add_pool("blue", size=2, autoscaling=Autoscaling(1, 6))
    box.resize_pool("blue", 4)
    assert blue.describe().raw["scaling_group"]["desired_size"] != 4
    assert blue.scale_to_zero().record.size == 4
    assert box.machines("blue") == []
    blue.restore()
    assert len(box.machines("blue")) == 4


def test_a_pool_without_a_desired_size_gets_one_only_to_grow(box):
    blue = box.add_pool("blue", legacy=True)
    assert blue.scale_to_zero().findings == ()
    assert (box.machines("blue"), emulated_pool(box, "blue").desired_size) == ([], None)
    assert finding(blue.restore(), "desired-size").objects == (blue.id,)
    assert len(box.machines("blue")) == 3


@pytest.mark.parametrize("quirks", [(), ["unset-size-is-zero"]])
@pytest.mark.parametrize("recycle", [False, True])
def test_a_pool_without_a_desired_size_is_as_large_as_its_machines(box, recycle):
    blue = box.add_pool("blue", legacy=True, recycle=recycle)
    assert blue.scale_to_zero().record.size == 3
    assert box.machines("blue") == []
    blue.restore()
    assert len(box.machines("blue")) == 3


def test_scaling_down_releases_the_drained_machines_and_no_others(box, sent):
    blue = box.add_pool("blue", size=5)
    box.add_workload("web", replicas=5, max_unavailable=1)
    blue.scale(3)
    (request,) = sent("RemoveNodePoolNodes")
    assert (request.param("drain_node"), request.param("release_node")) == ("False", "True")
    assert len(json.loads(request.param("instance_ids"))) == 2
    assert (blue.describe().size, len(box.machines("blue"))) == (3, 3)
    assert (box.casualties(), box.cordoned(), inside(box).emulator.left_behind) == ([], [], [])


def test_a_removal_whose_reply_is_lost_is_not_repeated(box, sent):
    blue = box.add_pool("blue", size=5)
    box.inject("lost-reply", on="write")
    blue.scale(3)
    assert (len(sent("RemoveNodePoolNodes")), len(box.machines("blue"))) == (1, 3)


@pytest.mark.parametrize("quirks", [(), ["scale-in-takes-all"]])
@pytest.mark.parametrize(("options", "kept"), [({"prepaid": True}, 3), ({"hand_added": 1}, 1)])
@pytest.mark.parametrize("verb", ["scale_to_zero", "delete"])
def test_machines_that_go_on_being_billed_are_named(box, verb, options, kept):
    blue = box.add_pool("blue", **options)
    truth = emulated_pool(box, "blue")
    message = finding(getattr(blue, verb)(allow={"buys-machines"}), "still-billed").message
    assert truth.machines == []
    assert len(inside(box).emulator.left_behind) == message.count("i-bp1") == kept
    assert all(machine in message for machine in inside(box).emulator.left_behind)


def test_scaling_down_names_only_the_prepaid_machines_that_left(box):
    message = finding(box.add_pool("blue", prepaid=True).scale(2), "still-billed").message
    (left,) = inside(box).emulator.left_behind
    assert (left in message, message.count("i-bp1")) == (True, 1)


def test_a_recycling_pool_is_parked_once_its_machines_have_stopped(box):
    blue = box.add_pool("blue", recycle=True)
    before = box.machines("blue")
    assert "only stopped" in finding(blue.scale_to_zero(), "still-billed").message
    assert (blue.describe().machines, box.machines("blue")) == (0, [])
    blue.restore()
    assert (box.machines("blue"), box.cordoned()) == (before, [])


@pytest.mark.parametrize("quirks", [(), ["unjoined-unlisted"]])
def test_machines_count_before_they_have_joined(box):
    blue = box.add_pool("blue", size=1)
    blue.scale(3, wait=False)
    box.advance(30)
    assert (blue.describe().machines, len(inside(box).kubernetes.nodes())) == (3, 1)
    blue.wait_until_ready()
    assert len(inside(box).kubernetes.nodes()) == 3


@pytest.mark.parametrize("quirks", [(), ["unjoined-unlisted"]])
@pytest.mark.parametrize("size", [0, 1])
def test_a_pool_can_shrink_while_its_machines_are_joining(box, size):
    blue = box.add_pool("blue", size=1)
    blue.scale(3, wait=False)
    box.advance(30)
    blue.scale(size)
    box.advance(300)
    assert len(box.machines("blue")) == size


def test_a_lack_of_stock_is_reported_with_its_code(box):
    blue = box.add_pool("blue")
    box.run_out_of_machines()
    with pytest.raises(OperationFailedError, match=r"on pool blue failed.*InstanceTypeNoStock"):
        blue.scale(5)
    before = box.machines("blue")
    blue.scale(3)
    assert (blue.describe().size, box.machines("blue")) == (3, before)


@pytest.mark.parametrize(
    ("edition", "other_nodes", "warned"),
    [("ack.standard", 0, True), ("ack.standard", 1, False), ("ack.pro.small", 0, False)],
)
def test_a_basic_cluster_left_without_nodes_is_warned_of(box, edition, other_nodes, warned):
    inside(box).emulator.edition = edition
    box.add_pool("green", size=other_nodes)
    plan = box.add_pool("blue").plan("scale_to_zero")
    assert [each.code for each in plan.findings] == ["idle-cluster"] * warned


def test_a_basic_cluster_is_warned_of_when_all_its_pools_are_parked_together(box):
    inside(box).emulator.edition = "ack.standard"
    box.add_pool("blue")
    plan = box.add_pool("green").cluster.plan("scale_to_zero", ["blue", "green"])
    assert [each.code for each in plan.findings] == ["idle-cluster"]


def test_a_pool_without_a_scaling_group_is_drained_but_not_shrunk(box):
    edge = box.add_pool("edge", type="edge")
    with pytest.raises(BlockedError, match=r"cloud-forbids.*type is edge"):
        edge.scale_to_zero()
    assert (box.writes(), box.cordoned()) == ([], [])
    assert edge.drain().changed
