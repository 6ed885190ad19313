"""Auto Scaling's actions that change something."""

from collections.abc import Mapping

from nodepools.testing.emulator import Json, Refusal, Steps
from nodepools_eks.emulator.account import Account
from nodepools_eks.emulator.model import (
    CALLER,
    CLUSTER_TAG,
    Group,
    Instance,
    NodeGroup,
    template_named,
)
from nodepools_eks.emulator.replies import members, not_valid, query_error, structures

PROCESSES = (
    "AZRebalance",
    "AddToLoadBalancer",
    "AlarmNotification",
    "HealthCheck",
    "InstanceRefresh",
    "Launch",
    "ReplaceUnhealthy",
    "ScheduledActions",
    "Terminate",
)
PROTECTIONS = ("none", "prevent-force-deletion", "prevent-all-deletion")

_MOST_TAGS, _LONGEST_KEY, _LONGEST_VALUE = 50, 128, 256
_DELETE_SECONDS = 60


def is_about(cloud: Account, form: Mapping[str, str]) -> bool:
    """Whether a form names one of this cluster's groups or instances, or filters by its tag."""
    named = {form.get("AutoScalingGroupName"), *members(form, "AutoScalingGroupNames")}
    named |= {each.get("ResourceId") for each in structures(form, "Tags")}
    filters = {each.removeprefix("tag:") for each in members(form, "Filters")}
    return CLUSTER_TAG + cloud.name in filters or any(
        pool.group_name in named or any(m.id == form.get("InstanceId") for m in pool.machines)
        for pool in cloud.pools.values()
    )


def named(cloud: Account, name: str) -> Group:
    for pool in cloud.pools.values():
        if pool.has_group and pool.group_name == name:
            return pool
    raise not_valid(f"AutoScalingGroup name not found - {name}")


def update(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = _resizable(named(cloud, form["AutoScalingGroupName"]))
    given = [form.get(key) for key in ("MinSize", "DesiredCapacity", "MaxSize")]
    least, size, most = pool.sizes_after(*(None if each is None else int(each) for each in given))
    if not 0 <= least <= most:
        raise not_valid(f"Max bound, {most}, must be greater than or equal to min bound, {least}")
    if not least <= size <= most:
        raise not_valid(
            f"Desired capacity:{size} must be between the specified min size:{least} and "
            f"max size:{most}"
        )
    if protection := form.get("DeletionProtection"):
        if protection not in PROTECTIONS:
            raise not_valid(f"DeletionProtection must be one of {list(PROTECTIONS)}")
        pool.group_fields["DeletionProtection"] = protection
    if protects := form.get(key := "NewInstancesProtectedFromScaleIn"):
        pool.group_fields[key] = protects == "true"
    template_id = form.get("LaunchTemplate.LaunchTemplateId", "").removeprefix("lt-")
    if template := form.get("LaunchTemplate.LaunchTemplateName", template_id):
        pool.template = template_named(template, form.get("LaunchTemplate.Version", "$Default"))
    pool.set_bounds(least, most)
    cloud.set_size(pool, size)
    return {}


def set_capacity(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = _resizable(named(cloud, form["AutoScalingGroupName"]))
    if not pool.bounds[0] <= (size := int(form["DesiredCapacity"])) <= pool.bounds[1]:
        side = "above max" if size > pool.bounds[1] else "below min"
        raise not_valid(
            f"New SetDesiredCapacity value {size} is {side} value for the AutoScalingGroup."
        )
    cloud.set_size(pool, size)
    return {}


def terminate(cloud: Account, form: Mapping[str, str]) -> Json:
    pool, instance = _instance(cloud, form.get("InstanceId", ""))
    size = _resizable(pool).size
    quirk = "decrements-twice" if instance.state == "leaving" else "standby-decrements"
    counts = instance in pool.counted or quirk in cloud.quirks
    if counts and form["ShouldDecrementDesiredCapacity"] == "true":
        size -= instance.units
    if size < pool.bounds[0]:
        raise not_valid(
            f"Currently, desiredSize equals minSize ({pool.size}). Terminating instance without "
            "replacement will violate group's min size constraint."
        )
    cloud.release(pool, instance)
    cloud.set_size(pool, size)
    activity = {
        "ActivityId": cloud.new_uuid(),
        "AutoScalingGroupName": pool.group_name,
        "Cause": f"Instance {instance.id} was taken out of service in response to a user request.",
        "StartTime": cloud.now().isoformat(),
        "StatusCode": "InProgress",
    }
    return {"Activity": activity}


def enter_standby(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = _resizable(named(cloud, form["AutoScalingGroupName"]))
    instances = [each for each in pool.counted if each.id in members(form, "InstanceIds")]
    lowers = form["ShouldDecrementDesiredCapacity"] == "true"
    size = pool.size - lowers * sum(each.units for each in instances)
    if not instances or size < pool.bounds[0]:
        raise not_valid(
            "The instances are not in service, or the group would be below its minimum."
        )
    for instance in instances:
        instance.standby = True
    cloud.set_size(pool, size)
    return {"Activities": []}


def suspend(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = _writable(named(cloud, form["AutoScalingGroupName"]))
    _set_suspended(cloud, pool, {*pool.suspended} | _processes(form))
    return {}


def resume(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = _writable(named(cloud, form["AutoScalingGroupName"]))
    _set_suspended(cloud, pool, {*pool.suspended} - _processes(form))
    return {}


def tag(cloud: Account, form: Mapping[str, str]) -> Json:
    tags = _tags(cloud, form)
    for pool, each in tags:
        if len(each["Key"]) > _LONGEST_KEY or len(each.get("Value", "")) > _LONGEST_VALUE:
            raise not_valid(f"The key or the value of the tag {each['Key']} is too long.")
        keys = {*pool.all_tags, *(other["Key"] for owner, other in tags if owner is pool)}
        if sum(not key.startswith("aws:") for key in keys) > _MOST_TAGS:
            raise query_error("LimitExceeded", f"A group can have at most {_MOST_TAGS} tags.")
    for pool, each in tags:
        pool.group_tags[each["Key"]] = each.get("Value", "")
        pool.propagated.discard(each["Key"])
        if each.get("PropagateAtLaunch") == "true":
            pool.propagated.add(each["Key"])
    return {}


def untag(cloud: Account, form: Mapping[str, str]) -> Json:
    for pool, each in _tags(cloud, form):
        pool.group_tags.pop(each["Key"], None)
    return {}


def delete(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = _writable(named(cloud, form["AutoScalingGroupName"]))
    forced = form.get("ForceDelete") == "true"
    protection = pool.group_fields.get("DeletionProtection")
    if protection == "prevent-all-deletion" or (forced and protection == "prevent-force-deletion"):
        raise not_valid(f"The AutoScalingGroup has deletion protection set to {protection}.")
    if not forced:
        _require_empty(cloud, pool)

    def deleting() -> Steps:
        pool.group_fields["Status"] = "Delete in progress"
        pool.set_bounds(0, 0)
        pool.size, pool.warm_pool = 0, {}
        cloud.force_out(pool)
        yield _DELETE_SECONDS
        if isinstance(pool, NodeGroup):
            pool.has_group = False
        else:
            cloud.remove_pool(pool)

    cloud.run(deleting(), lambda: cloud.holds(pool))
    return {}


def delete_warm_pool(cloud: Account, form: Mapping[str, str]) -> Json:
    pool = _writable(named(cloud, form["AutoScalingGroupName"]))
    if not pool.warm_pool:
        raise not_valid(f"No warm pool found for the AutoScalingGroup {pool.group_name}")
    if pool.warm and form.get("ForceDelete") != "true":
        raise query_error("ResourceInUse", "You cannot delete a warm pool that has instances.")

    def deleting() -> Steps:
        pool.warm_pool["Status"] = "PendingDelete"
        yield _DELETE_SECONDS
        for instance in pool.warm:
            cloud.discard(pool, instance)
        pool.warm_pool = {}

    cloud.run(deleting(), lambda: cloud.holds(pool))
    return {}


def _require_empty(cloud: Account, pool: Group) -> None:
    refused = "You cannot delete an AutoScalingGroup while"
    staying = [each for each in pool.instances if each.state != "leaving" or each.is_retained]
    if staying or (pool.instances and "leaving-is-in-use" in cloud.quirks):
        rest = "there are instances or pending Spot instance request(s) still in the group."
        raise query_error("ResourceInUse", f"{refused} {rest}")
    if pool.warm_pool:
        raise query_error("ResourceInUse", f"{refused} it has a warm pool.")
    is_launching = pool.size and "Launch" not in pool.suspended
    if pool.instances or is_launching or pool.occupations or pool.closing_activities:
        raise _busy(f"{refused} there are scaling activities in progress for that group.")


def _busy(message: str) -> Refusal:
    return query_error("ScalingActivityInProgress", message)


def _writable(pool: Group) -> Group:
    if operator := pool.group_fields.get("Operator"):
        reason = f"only {operator['Principal']} may change {pool.group_name}"
        raise query_error("AccessDenied", f"User: {CALLER} is not authorized: {reason}", 403)
    if pool.is_being_deleted:
        raise not_valid("The AutoScaling group may not be modified while it is pending delete")
    return pool


def _resizable(pool: Group) -> Group:
    if _writable(pool).occupations:
        raise _busy("A scaling activity is in progress and blocks this action.")
    return pool


def _processes(form: Mapping[str, str]) -> set[str]:
    processes = {*(members(form, "ScalingProcesses") or PROCESSES)}
    if unknown := processes - {*PROCESSES}:
        raise not_valid(f"Invalid scaling process types: {sorted(unknown)}")
    return processes


def _set_suspended(cloud: Account, pool: Group, processes: set[str]) -> None:
    if processes != set(pool.suspended):
        pool.set_suspended(processes)
        cloud.set_size(pool, pool.size)


def _tags(cloud: Account, form: Mapping[str, str]) -> list[tuple[Group, dict[str, str]]]:
    tags = structures(form, "Tags")
    for each in tags:
        if each["Key"].startswith("aws:"):
            raise not_valid(f"The prefix of the tag {each['Key']} is reserved.")
    return [(_writable(named(cloud, each.get("ResourceId", ""))), each) for each in tags]


def _instance(cloud: Account, name: str) -> tuple[Group, Instance]:
    for pool in cloud.pools.values():
        for instance in pool.instances:
            if instance.id == name and instance.state != "stopped":
                return pool, instance
    raise not_valid(f"Instance Id not found - No managed instance found for instance ID: {name}")
