"""Self-managed Auto Scaling groups in the emulator, as any client sees them."""

import math
from contextlib import ExitStack, closing

import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from nodepools import Autoscaling, InvalidInputError
from nodepools_eks.credentials import dummy_session
from tests.inside import emulated_pool, equipped, inside

NAME = {"AutoScalingGroupName": "workers"}
ZERO = {"MinSize": 0, "DesiredCapacity": 0, "MaxSize": 0}
OURS = [{"Name": "tag-key", "Values": ["kubernetes.io/cluster/sandbox"]}]


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def client(box, region="eu-west-1"):
            options = {"endpoint_url": box.endpoint, "config": Config(retries={"max_attempts": 0})}
            made = dummy_session().client("autoscaling", region, **options)
            return stack.enter_context(closing(made))

        yield client


@pytest.fixture
def aws(box, connect):
    return connect(box)


def add(box, name="workers", **options):
    box.add_pool(name, kind="asg", **{"autoscaling": Autoscaling(1, 5)} | options)
    return emulated_pool(box, f"asg:{name}")


def listed(aws, **request):
    pages = aws.get_paginator("describe_auto_scaling_groups").paginate(**request)
    return list(pages.search("AutoScalingGroups[].AutoScalingGroupName"))


def read(aws):
    return aws.describe_auto_scaling_groups(AutoScalingGroupNames=["workers"])["AutoScalingGroups"][
        0
    ]


def sizes(aws):
    group = read(aws)
    return tuple(group[key] for key in ZERO)


def states(aws):
    return sorted(each["LifecycleState"] for each in read(aws)["Instances"])


def end(aws, instance, *, decrement):
    aws.terminate_instance_in_auto_scaling_group(
        InstanceId=instance.id, ShouldDecrementDesiredCapacity=decrement
    )


def refused(words):
    return pytest.raises(ClientError, match=words)


def nodes(box):
    return {each["metadata"]["name"]: each for each in inside(box).kubernetes.nodes()}


def tag(key, **fields):
    return {"ResourceId": "workers", "ResourceType": "auto-scaling-group", "Key": key, **fields}


def test_its_nodes_join_though_eks_knows_nothing_of_it(box, aws, sdk):
    group = add(box, labels={"team": "shop"})
    node = nodes(box)[group.machines[0].node]
    assert (
        node["spec"]["providerID"] == f"aws:///eu-west-1a/{read(aws)['Instances'][0]['InstanceId']}"
    )
    assert node["metadata"]["labels"]["team"] == "shop"
    assert not any(key.startswith("eks.") for key in node["metadata"]["labels"])
    assert sdk.list_nodegroups(clusterName="sandbox")["nodegroups"] == []


def test_it_outlives_the_cluster_and_joins_no_successor(box, aws, sdk):
    add(box)
    sdk.delete_cluster(name="sandbox")
    box.advance(600)
    assert (sdk.list_clusters()["clusters"], states(aws)) == ([], ["InService"] * 3)
    box.recreate_cluster()
    aws.set_desired_capacity(**NAME, DesiredCapacity=4)
    box.advance(600)
    assert (states(aws), nodes(box)) == (["InService"] * 4, {})


def test_a_name_that_is_used_again_has_another_arn(box, aws):
    add(box)
    first = read(aws)["AutoScalingGroupARN"]
    box.remove_pool("asg:workers")
    assert listed(aws, AutoScalingGroupNames=["workers"]) == []
    add(box)
    assert read(aws)["AutoScalingGroupARN"] != first


@pytest.mark.parametrize("quirks", [(), ("short-pages",)])
def test_filters_find_managed_groups_too(sandbox, connect, quirks):
    aws = connect(box := sandbox(*quirks))
    box.add_pool("blue", size=1)
    add(box, tags={"team": "shop"})
    managed = emulated_pool(box, "blue").group_name
    assert listed(aws, Filters=OURS) == [managed, "workers"]
    assert listed(aws, Filters=[{"Name": "tag:eks:nodegroup-name", "Values": ["blue"]}]) == [
        managed
    ]
    assert listed(aws, Filters=[*OURS, {"Name": "tag-value", "Values": ["shop"]}]) == ["workers"]
    assert listed(connect(box, "us-east-1")) == []
    assert box.writes() == []


def test_a_page_holds_fifty(box, aws):
    for number in range(51):
        add(box, f"g{number}", size=0, autoscaling=None)
    assert len(aws.describe_auto_scaling_groups()["AutoScalingGroups"]) == 50
    assert len({*listed(aws, MaxRecords=20)}) == 51


def test_a_neighbours_group_is_in_the_same_account(box, aws):
    with equipped("eks", cluster="other") as other:
        inside(box).emulator.neighbours.append(inside(other).emulator)
        add(box, "work")
        group = add(other)
        assert (listed(aws), listed(aws, Filters=OURS)) == (["work", "workers"], ["work"])
        end(aws, group.machines[0], decrement=True)
        aws.suspend_processes(**NAME)
        assert (group.size, len(other.writes()), box.writes()) == (2, 2, [])


def test_a_bound_alone_moves_the_size_and_nothing_is_drained(box, aws):
    add(box)
    box.add_workload("web", replicas=3)
    aws.update_auto_scaling_group(**NAME, MaxSize=2)
    assert (sizes(aws), len(box.casualties())) == ((1, 2, 2), 1)
    aws.update_auto_scaling_group(**NAME, MinSize=4, MaxSize=6)
    assert sizes(aws) == (4, 4, 6)
    for change in ({"MaxSize": 3}, {"DesiredCapacity": 7}):
        with refused("ValidationError"):
            aws.update_auto_scaling_group(**NAME, **change)


def test_protected_and_standby_instances_stay_until_they_are_named(box, aws):
    group = add(box, size=2, protected=True, standby=1)
    aws.update_auto_scaling_group(**NAME, **ZERO)
    box.advance(600)
    assert (states(aws), len(nodes(box))) == (["InService", "InService", "Standby"], 3)
    with refused("min size"):
        end(aws, group.machines[0], decrement=True)
    for instance in list(group.machines):
        end(aws, instance, decrement=False)
    box.advance(600)
    assert (states(aws), nodes(box)) == ([], {})


@pytest.mark.parametrize(("quirks", "size"), [((), 3), (("standby-decrements",), 2)])
def test_whether_standby_lowers_the_size(sandbox, connect, quirks, size):
    group = add(box := sandbox(*quirks), standby=1)
    end(connect(box), group.machines[-1], decrement=True)
    assert group.size == size


@pytest.mark.parametrize(("process", "size"), [("Launch", 5), ("Terminate", 1)])
def test_a_suspended_process_catches_up_when_it_resumes(box, aws, process, size):
    add(box, suspended=[process])
    aws.set_desired_capacity(**NAME, DesiredCapacity=size)
    box.advance(600)
    assert len(states(aws)) == 3
    aws.resume_processes(**NAME, ScalingProcesses=[])
    box.advance(600)
    assert states(aws) == ["InService"] * size


def test_rebalancing_launches_first_and_then_ends_a_machine(box, aws):
    group = add(box, size=4, suspended=["AZRebalance"])
    end(aws, group.machines[1], decrement=True)
    box.advance(600)
    before = box.machines("asg:workers")
    aws.resume_processes(**NAME)
    box.advance(200)
    assert states(aws) == ["InService"] * 3 + ["Pending"]
    box.advance(600)
    assert [group.count_in(zone) for zone in group.zones] == [1, 1, 1]
    assert before[0] not in box.machines("asg:workers")


@pytest.mark.parametrize(
    ("options", "weights"), [({"weights": [1, 4]}, "1414"), ({"capacity_type": "vcpu"}, "44")]
)
def test_sizes_are_in_units(box, aws, options, weights):
    group = add(box, size=8, autoscaling=Autoscaling(0, 20), **options)
    assert "".join(each["WeightedCapacity"] for each in read(aws)["Instances"]) == weights
    assert "MixedInstancesPolicy" in read(aws)
    end(aws, group.machines[1], decrement=True)
    assert sizes(aws) == (0, 4, 20)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"hook": 300}, []),
        ({"hook": math.inf}, ["Terminating:Wait"]),
        ({"hook": 300, "retains": True}, ["Terminating:Retained"]),
    ],
)
def test_a_hook_holds_an_instance(box, aws, options, left):
    (instance,) = add(box, size=1, **options).machines
    (hook,) = aws.describe_lifecycle_hooks(**NAME)["LifecycleHooks"]
    aws.update_auto_scaling_group(**NAME, **ZERO)
    box.advance(290)
    assert (hook["LifecycleHookName"], states(aws)) == ("drain-hook", ["Terminating:Wait"])
    box.advance(600)
    assert states(aws) == left
    if left:
        end(aws, instance, decrement=False)
        box.advance(60)
        assert states(aws) == ([] if "retains" in options else left)


def test_tags_are_written_together_or_not_at_all(box, aws):
    group = add(box)
    aws.create_or_update_tags(Tags=[tag(f"k{n}", Value="v") for n in range(48)])
    for words, tags in (
        ("LimitExceeded", [tag("a"), tag("b")]),
        ("too long", [tag("a", Value="v" * 257)]),
    ):
        with refused(words):
            aws.create_or_update_tags(Tags=tags)
    aws.delete_tags(Tags=[tag(f"k{n}") for n in range(48)])
    assert group.tags == {"kubernetes.io/cluster/sandbox": "owned"}
    inside(box).gateway.log.pop(-2)  # The long value departs from the model on purpose.


@pytest.mark.parametrize(
    ("quirks", "code"), [((), "ScalingActivity"), (("leaving-is-in-use",), "ResourceInUse")]
)
def test_only_an_empty_group_at_rest_is_deleted(sandbox, connect, quirks, code):
    aws = connect(box := sandbox(*quirks))
    add(box)
    with refused("ResourceInUse"):
        aws.delete_auto_scaling_group(**NAME)
    aws.update_auto_scaling_group(**NAME, **ZERO)
    with refused(code):
        aws.delete_auto_scaling_group(**NAME)
    box.advance(50)
    with refused("ScalingActivityInProgress"):
        aws.delete_auto_scaling_group(**NAME)
    box.advance(50)
    aws.delete_auto_scaling_group(**NAME)
    assert read(aws)["Status"] == "Delete in progress"
    with refused("pending delete"):
        aws.suspend_processes(**NAME)
    box.advance(600)
    with refused("name not found"):
        aws.delete_auto_scaling_group(**NAME)


def test_force_ends_everything_unless_the_group_is_protected(box, aws):
    add(box, hook=math.inf, warm_pool=1, standby=1, deletion_protection="prevent-force-deletion")
    with refused("deletion protection"):
        aws.delete_auto_scaling_group(**NAME, ForceDelete=True)
    aws.update_auto_scaling_group(**NAME, DeletionProtection="none", DesiredCapacity=2)
    aws.delete_auto_scaling_group(**NAME, ForceDelete=True)
    box.advance(600)
    assert (box.pools(), nodes(box)) == ([], {})


def test_a_warm_pool_grows_as_the_group_shrinks_and_has_to_be_deleted(box, aws):
    add(box, warm_pool=1)
    assert (read(aws)["WarmPoolSize"], len(states(aws))) == (2, 3)
    aws.set_desired_capacity(**NAME, DesiredCapacity=1)
    assert len(aws.describe_warm_pool(**NAME)["Instances"]) == 4
    aws.update_auto_scaling_group(**NAME, **ZERO)
    box.advance(600)
    for call in (aws.delete_auto_scaling_group, aws.delete_warm_pool):
        with refused("ResourceInUse"):
            call(**NAME)
    aws.delete_warm_pool(**NAME, ForceDelete=True)
    assert read(aws)["WarmPoolConfiguration"]["Status"] == "PendingDelete"
    box.advance(600)
    aws.delete_auto_scaling_group(**NAME)


def test_others_may_have_a_hand_in_it(box, aws):
    add(box, operator=True, refreshing=True)
    (refresh,) = aws.describe_instance_refreshes(**NAME)["InstanceRefreshes"]
    assert (refresh["Status"], "Operator" in read(aws)) == ("InProgress", True)
    with refused("AccessDenied"):
        aws.update_auto_scaling_group(**NAME, **ZERO)


def test_an_activity_or_a_missing_right_refuses_a_change(box, aws):
    add(box)
    box.occupy(100, "asg:workers")
    with refused("ScalingActivityInProgress"):
        aws.update_auto_scaling_group(**NAME, **ZERO)
    box.advance(101)
    aws.update_auto_scaling_group(**NAME, **ZERO)
    inside(box).emulator.denied.add("autoscaling:DeleteAutoScalingGroup")
    with refused("AccessDenied"):
        aws.delete_auto_scaling_group(**NAME)


@pytest.mark.parametrize(
    ("suspended", "after"), [([], (4, 4, 5)), (["ScheduledActions"], (1, 3, 5))]
)
def test_a_scheduled_action(box, aws, suspended, after):
    add(box, suspended=suspended).fire_scheduled_action(min=4)
    assert sizes(aws) == after


@pytest.mark.parametrize(("suspended", "left"), [([], 3), (["Launch"], 2)])
def test_an_unhealthy_instance_ends(box, suspended, left):
    group = add(box, suspended=suspended, protected=True)
    group.fail_health_check(sick := group.machines[0].node)
    box.advance(600)
    assert (sick in nodes(box), len(nodes(box))) == (False, left)


@pytest.mark.parametrize(
    "options",
    [{"zones": 4}, {"weights": [0]}, {"hook": -1}, {"suspended": ["Lunch"]}, {"standby": -1}],
    ids=str,
)
def test_a_bad_option_adds_nothing(box, options):
    with pytest.raises(InvalidInputError):
        add(box, **options)
    assert box.pools() == []
