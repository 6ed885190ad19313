"""The adapter against an emulator that we did not write.

moto has no Kubernetes, cannot tag a node group, and does not make the Auto Scaling group that a
node group names. So these tests neither drain nor record, and make that group themselves.
"""

import uuid

import pytest
from moto.server import ThreadedMotoServer

import nodepools
from nodepools import AccessDeniedError, Autoscaling, PoolSpec, State
from nodepools.provider import RetryableError
from nodepools_eks.credentials import dummy_session
from nodepools_eks.group_api import GroupApi

SCOPE = "eks://123456789012/eu-west-1"
ROLE = "arn:aws:iam::123456789012:role/any"
NEEDED = {"subnets": ["subnet-1"], "native": {"nodeRole": ROLE}}


@pytest.fixture(scope="module")
def access():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    _, port = server.get_host_and_port()
    yield {"credentials": dummy_session(), "endpoint": f"http://127.0.0.1:{port}"}
    server.stop()


@pytest.fixture
def aws(access):
    return lambda name: dummy_session().client(name, "eu-west-1", endpoint_url=access["endpoint"])


@pytest.fixture
def name(aws):
    name = uuid.uuid4().hex
    aws("eks").create_cluster(name=name, roleArn=ROLE, resourcesVpcConfig={})
    return name


@pytest.fixture
def cluster(name, access):
    return nodepools.open_cluster(f"{SCOPE}/{name}", **access)


def test_a_pool_is_created_changed_and_deleted(cluster, access):
    fields = {"machine_type": "m5.large", "size": 0, "taints": ["a=b:NoSchedule"], **NEEDED}
    cluster.ensure_pool(PoolSpec("blue", labels={"old": "yes"}, **fields), drain=False)
    spec = PoolSpec("blue", labels={"new": "yes"}, autoscaling=Autoscaling(0, 5), **fields)
    assert cluster.ensure_pool(spec, drain=False).changed

    (listed,) = cluster.pools()
    blue = nodepools.open_pool(listed.describe().raw["nodegroupArn"], **access)
    assert (blue.describe().state, blue.diff(spec)) == (State.READY, ())

    assert blue.delete(drain=False).changed
    assert [each.code for each in blue.delete().findings] == ["pool-absent"]


def test_a_pool_is_scaled_to_zero(cluster, name, aws):
    aws("eks").create_nodegroup(
        clusterName=name,
        nodegroupName="blue",
        scalingConfig={"minSize": 2, "maxSize": 4, "desiredSize": 3},
        subnets=["subnet-1"],
        nodeRole=ROLE,
    )
    blue = cluster.pool("blue")
    record = blue.scale_to_zero(drain=False, record=False).record
    assert (record.size, record.autoscaling) == (3, Autoscaling(2, 4))
    assert blue.describe().raw["scalingConfig"] == {"minSize": 0, "maxSize": 1, "desiredSize": 0}


def test_machines_are_read_from_the_group_and_removed_by_id(cluster, aws, access, connect):
    cluster.ensure_pool(PoolSpec("blue", size=0, **NEEDED), drain=False)
    blue, scaling = cluster.pool("blue"), aws("autoscaling")
    scaling.create_launch_configuration(
        LaunchConfigurationName="any", ImageId="ami-12c6146b", InstanceType="m5.large"
    )
    scaling.create_auto_scaling_group(
        AutoScalingGroupName=blue.describe().raw["resources"]["autoScalingGroups"][0]["name"],
        LaunchConfigurationName="any",
        AvailabilityZones=["eu-west-1a"],
        MinSize=1,
        MaxSize=4,
        DesiredCapacity=3,
    )
    info = blue.describe()
    assert (info.size, info.machines, info.autoscaling) == (3, 3, Autoscaling(1, 4))

    pool = connect(blue.id, access["endpoint"], credentials=access["credentials"])
    group = GroupApi(pool.client, blue.id, info.raw["resources"]["autoScalingGroups"][0]["name"])
    first, *others = pool.list_machines(pool.get())
    group.terminate(first.id)
    assert (pool.list_machines(pool.get()), blue.describe().size) == (others, 2)
    with pytest.raises(RetryableError):
        group.terminate(first.id)
    assert first.provider_id == f"aws:///eu-west-1a/{first.id}"


def test_a_cluster_is_torn_down(cluster, name, aws, access):
    cluster.ensure_pool(PoolSpec("blue", size=0, **NEEDED), drain=False)
    aws("eks").create_fargate_profile(
        clusterName=name,
        fargateProfileName="batch",
        podExecutionRoleArn=ROLE,
        selectors=[{"namespace": "batch"}],
    )
    assert cluster in nodepools.clusters(SCOPE, **access)

    cluster.delete(drain=False)

    assert name not in aws("eks").list_clusters()["clusters"]
    assert [each.code for each in cluster.pool("blue").delete().findings] == ["cluster-absent"]


def test_another_account_is_refused(name, access):
    with pytest.raises(AccessDeniedError, match="credentials are for 123456789012"):
        nodepools.open_cluster(f"eks://999999999999/eu-west-1/{name}", **access).exists()


def test_a_self_managed_group_is_parked_restored_scaled_and_deleted(cluster, name, aws):
    scaling = aws("autoscaling")
    scaling.create_launch_configuration(
        LaunchConfigurationName=name, ImageId="ami-12c6146b", InstanceType="m5.large"
    )
    scaling.create_auto_scaling_group(
        AutoScalingGroupName="my workers",
        LaunchConfigurationName=name,
        AvailabilityZones=["eu-west-1a"],
        MinSize=1,
        MaxSize=4,
        DesiredCapacity=3,
        Tags=[{"Key": f"kubernetes.io/cluster/{name}", "Value": "owned"}],
    )
    (workers,) = cluster.pools(kind="asg")

    def seen():
        info = workers.describe()
        suspended = sorted(each["ProcessName"] for each in info.raw["SuspendedProcesses"])
        return info.size, info.machines, info.autoscaling, suspended

    assert seen() == (3, 3, Autoscaling(1, 4), [])
    workers.scale_to_zero(drain=False, timeout=30)
    assert seen() == (0, 0, None, ["AlarmNotification", "ScheduledActions"])
    workers.restore(drain=False, timeout=30)
    assert seen() == (3, 3, Autoscaling(1, 4), [])
    for size in (4, 2):
        workers.scale(size, drain=False, timeout=30)
        assert seen() == (size, size, Autoscaling(1, 4), [])
    assert workers.delete(drain=False, timeout=30).changed
    assert [each.code for each in workers.delete().findings] == ["pool-absent"]
