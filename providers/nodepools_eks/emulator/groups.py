"""Auto Scaling's actions."""

from collections.abc import Mapping

from nodepools.testing.emulator import Json, Machine
from nodepools_eks.emulator.account import Account
from nodepools_eks.emulator.model import ACCOUNT, REGION, NodeGroup
from nodepools_eks.emulator.replies import members, query_error, timestamp

_ARN = f"arn:aws:autoscaling:{REGION}:{ACCOUNT}:autoScalingGroup"
_LIFECYCLE = {
    "starting": "Pending",
    "running": "InService",
    "leaving": "Terminating:Wait",
    "stopped": "Warmed:Stopped",
}
_MOST_NAMES = 50


def describe(cloud: Account, form: Mapping[str, str]) -> Json:
    names = members(form, "AutoScalingGroupNames")
    if len(names) > _MOST_NAMES:
        message = "The number of group names that may be passed in is limited to 50"
        raise query_error("ValidationError", message)
    pools = [
        p for p in cloud.pools.values() if p.has_group and p.group_name in (names or [p.group_name])
    ]
    return {"AutoScalingGroups": [_group(pool) for pool in pools]}


def terminate(cloud: Account, form: Mapping[str, str]) -> Json:
    pool, machine = _instance(cloud, form["InstanceId"])
    counts = machine.state != "leaving" or "decrements-twice" in cloud.quirks
    size = pool.size - (counts and form["ShouldDecrementDesiredCapacity"] == "true")
    if size < pool.bounds[0]:
        raise query_error(
            "ValidationError",
            f"Currently, desiredSize equals minSize ({pool.size}). Terminating instance without "
            "replacement will violate group's min size constraint.",
        )
    cloud.release(pool, machine)
    cloud.set_size(pool, size)
    activity = {
        "ActivityId": cloud.new_uuid(),
        "AutoScalingGroupName": pool.group_name,
        "Cause": f"Instance {machine.id} was taken out of service in response to a user request.",
        "StartTime": cloud.now().isoformat(),
        "StatusCode": "InProgress",
    }
    return {"Activity": activity}


def set_capacity(cloud: Account, form: Mapping[str, str]) -> Json:
    pool, size = _pool(cloud, form["AutoScalingGroupName"]), int(form["DesiredCapacity"])
    if not pool.bounds[0] <= size <= pool.bounds[1]:
        side = "above max" if size > pool.bounds[1] else "below min"
        message = f"New SetDesiredCapacity value {size} is {side} value for the AutoScalingGroup."
        raise query_error("ValidationError", message)
    cloud.set_size(pool, size)
    return {}


def suspend(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = _pool(cloud, form["AutoScalingGroupName"])
    _set_suspended(cloud, pool, {*pool.suspended, *members(form, "ScalingProcesses")})
    return {}


def resume(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = _pool(cloud, form["AutoScalingGroupName"])
    _set_suspended(cloud, pool, {*pool.suspended} - {*members(form, "ScalingProcesses")})
    return {}


def tag(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = _pool(cloud, form["Tags.member.1.ResourceId"])
    pool.group_tags[form["Tags.member.1.Key"]] = form.get("Tags.member.1.Value", "")
    return {}


def untag(cloud: Account, form: Mapping[str, str]) -> Json:
    _pool(cloud, form["Tags.member.1.ResourceId"]).group_tags.pop(form["Tags.member.1.Key"], None)
    return {}


def _set_suspended(cloud: Account, pool: NodeGroup, processes: set[str]) -> None:
    if processes != set(pool.suspended):
        pool.group_fields["SuspendedProcesses"] = [{"ProcessName": p} for p in sorted(processes)]
        cloud.set_size(pool, pool.size)


def _pool(cloud: Account, group: str) -> NodeGroup:
    for pool in cloud.pools.values():
        if pool.has_group and pool.group_name == group:
            return pool
    raise query_error("ValidationError", f"AutoScalingGroup name not found - {group}")


def _instance(cloud: Account, instance: str) -> tuple[NodeGroup, Machine]:
    for pool in cloud.pools.values():
        for machine in pool.machines:
            if machine.id == instance and machine.state != "stopped":
                return pool, machine
    message = f"Instance Id not found - No managed instance found for instance ID: {instance}"
    raise query_error("ValidationError", message)


def _group(pool: NodeGroup) -> Json:
    group = {
        "AutoScalingGroupName": pool.group_name,
        "AutoScalingGroupARN": f"{_ARN}:{pool.uuid}:autoScalingGroupName/{pool.group_name}",
        "Tags": [{"Key": key, "Value": value} for key, value in pool.group_tags.items()],
        "MinSize": pool.bounds[0],
        "MaxSize": pool.bounds[1],
        "DesiredCapacity": pool.size,
        "DefaultCooldown": 300,
        "AvailabilityZones": pool.zones,
        "HealthCheckType": "EC2",
        "CreatedTime": timestamp(pool.created_at),
        "Instances": [
            {
                "InstanceId": machine.id,
                "AvailabilityZone": machine.zone,
                "LifecycleState": _LIFECYCLE[machine.state],
                "HealthStatus": "Healthy",
                "ProtectedFromScaleIn": False,
            }
            | pool.instance_fields
            for machine in pool.machines
        ],
    }
    if warm := pool.warm_pool:
        group["WarmPoolConfiguration"] = {"PoolState": warm.get("poolState", "STOPPED").title()}
    return group | pool.group_fields
