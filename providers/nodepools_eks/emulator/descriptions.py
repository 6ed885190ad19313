"""Auto Scaling's actions that only read."""

from collections.abc import Mapping

from nodepools.testing.emulator import Json
from nodepools_eks.emulator.account import Account
from nodepools_eks.emulator.groups import named
from nodepools_eks.emulator.model import ACCOUNT, REGION, SUBNETS, Group, Instance, NodeGroup
from nodepools_eks.emulator.replies import members, not_valid, query_error, structures, timestamp

_ARN = f"arn:aws:autoscaling:{REGION}:{ACCOUNT}:autoScalingGroup"
_LIFECYCLE = {"starting": "Pending", "running": "InService", "stopped": "Warmed:Stopped"}
_MOST_NAMES = 50
_PAGE, _LONGEST_PAGE = 50, 100
_TOKEN = "after:"


def describe_groups(cloud: Account, form: Mapping[str, str]) -> Json:
    names, filters = members(form, "AutoScalingGroupNames"), structures(form, "Filters")
    if len(names) > _MOST_NAMES:
        raise not_valid("The number of group names that may be passed in is limited to 50")
    # Sandboxes may each have a group of one name, as no account can. This one's hides the others.
    found = {
        pool.group_name: pool
        for owner in (*cloud.neighbours, cloud)
        for pool in owner.pools.values()
        if pool.has_group and (not names or pool.group_name in names)
        if all(_matches(pool.all_tags, each) for each in filters)
    }
    is_short = "short-pages" in cloud.quirks and not names
    shown, more = _page(form, sorted(found), is_short=is_short)
    groups = [_group(found[name]) for name in shown]
    for group in groups if form.get("IncludeInstances") == "false" else ():
        del group["Instances"]
    return {"AutoScalingGroups": groups} | more


def describe_refreshes(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = named(cloud, form["AutoScalingGroupName"])
    refresh = {
        "InstanceRefreshId": pool.uuid,
        "AutoScalingGroupName": pool.group_name,
        "Status": pool.refresh,
        "StartTime": timestamp(pool.created_at),
    }
    return {"InstanceRefreshes": [refresh] if pool.refresh else []}


def describe_hooks(cloud: Account, form: Mapping[str, str]) -> Json:
    pool, names = named(cloud, form["AutoScalingGroupName"]), members(form, "LifecycleHookNames")
    if not pool.hook or (names and pool.hook.name not in names):
        return {"LifecycleHooks": []}
    heartbeat = int(min(max(pool.hook.seconds, 30), 7200))
    hook = {
        "LifecycleHookName": pool.hook.name,
        "AutoScalingGroupName": pool.group_name,
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
        "HeartbeatTimeout": heartbeat,
        "GlobalTimeout": min(100 * heartbeat, 48 * 3600),
        "DefaultResult": "ABANDON" if pool.hook.retains else "CONTINUE",
    }
    return {"LifecycleHooks": [hook]}


def describe_warm_pool(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = named(cloud, form["AutoScalingGroupName"])
    warm = {each.id: each for each in pool.warm}
    shown, more = _page(form, sorted(warm))
    result: Json = {"Instances": [_instance(pool, warm[name]) for name in shown]}
    if configuration := _warm_pool(pool):
        result["WarmPoolConfiguration"] = configuration
    return result | more


def _matches(tags: Mapping[str, str], condition: Mapping[str, str]) -> bool:
    name, values = condition.get("Name", ""), set(members(condition, "Values"))
    if name.startswith("tag:"):
        return tags.get(name.removeprefix("tag:")) in values
    if name not in ("tag-key", "tag-value"):
        raise not_valid(f"The filter {name} is not valid.")
    return not values.isdisjoint(tags if name == "tag-key" else tags.values())


def _page(
    form: Mapping[str, str], names: list[str], *, is_short: bool = False
) -> tuple[list[str], Json]:
    """Return the names to show, and the token if there is more."""
    if not 1 <= (most := int(form.get("MaxRecords", _PAGE))) <= _LONGEST_PAGE:
        raise not_valid(f"MaxRecords must be between 1 and {_LONGEST_PAGE}.")
    if not (token := form.get("NextToken", _TOKEN)).startswith(_TOKEN):
        raise query_error("InvalidNextToken", "The token is not valid.")
    if is_short:
        most = 1 if "NextToken" in form else 0
    rest = [name for name in names if name > token.removeprefix(_TOKEN)]
    shown = rest[:most]
    return shown, {"NextToken": _TOKEN + max(shown, default="")} if shown != rest else {}


def _group(pool: Group) -> Json:
    # Only a node group's own lists its warm instances.
    listed = [i for i in pool.instances if i.state != "stopped" or isinstance(pool, NodeGroup)]
    group = {
        "AutoScalingGroupName": pool.group_name,
        "AutoScalingGroupARN": f"{_ARN}:{pool.uuid}:autoScalingGroupName/{pool.group_name}",
        "Tags": [
            {
                "ResourceId": pool.group_name,
                "ResourceType": "auto-scaling-group",
                "Key": key,
                "Value": value,
                "PropagateAtLaunch": pool.propagates(key),
            }
            for key, value in pool.all_tags.items()
        ],
        "MinSize": pool.bounds[0],
        "MaxSize": pool.bounds[1],
        "DesiredCapacity": pool.size,
        "DefaultCooldown": 300,
        "AvailabilityZones": pool.zones,
        "VPCZoneIdentifier": ",".join(s for s, zone in SUBNETS.items() if zone in pool.zones),
        "HealthCheckType": "EC2",
        "CreatedTime": timestamp(pool.created_at),
        "Instances": [_instance(pool, each) for each in listed],
    }
    if configuration := _warm_pool(pool):
        group |= {"WarmPoolConfiguration": configuration, "WarmPoolSize": len(pool.warm)}
    return group | _launching(pool) | pool.group_fields


def _launching(pool: Group) -> Json:
    if not pool.rotation:
        return {"LaunchTemplate": pool.template}
    overrides: list[Json] = [
        {"InstanceType": kind, "WeightedCapacity": weight}
        for kind, weight in sorted({*pool.rotation})
    ]
    if "DesiredCapacityType" in pool.group_fields:  # It goes with attributes, and not with types.
        overrides = [{"InstanceRequirements": {"VCpuCount": {"Min": 1}, "MemoryMiB": {"Min": 1}}}]
    template = {"LaunchTemplateSpecification": pool.template, "Overrides": overrides}
    return {"MixedInstancesPolicy": {"LaunchTemplate": template}}


def _warm_pool(pool: Group) -> Json:
    if isinstance(pool, NodeGroup) and (config := pool.warm_pool_config):
        return {"PoolState": config.get("poolState", "STOPPED").title()}
    return pool.warm_pool


def _instance(pool: Group, instance: Instance) -> Json:
    if instance.state == "leaving":
        state = instance.leaving_as
    else:
        state = "Standby" if instance.standby else _LIFECYCLE[instance.state]
    description = {
        "InstanceId": instance.id,
        "InstanceType": instance.instance_type,
        "AvailabilityZone": instance.zone,
        "LifecycleState": state,
        "HealthStatus": "Healthy" if instance.healthy else "Unhealthy",
        "LaunchTemplate": instance.template,
        "ProtectedFromScaleIn": instance.protected,
    }
    weight = {"WeightedCapacity": instance.weight} if instance.weight else {}
    return description | weight | pool.instance_fields
