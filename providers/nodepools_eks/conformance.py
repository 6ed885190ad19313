"""What the adapter assumes of AWS, and how `nodepools conformance` asks AWS about each."""

from functools import partial
from typing import Any, TypeAlias

from nodepools import (
    Autoscaling,
    Cluster,
    InvalidInputError,
    NodeState,
    OperationFailedError,
    State,
)
from nodepools.provider import Json, Mismatch, Poll, at, merged, unless_missing
from nodepools.testing.conformance import KEEP_OUT, CloudSuite, Inconclusive, Lab, LabPool, Seen
from nodepools_eks.client import EksClient
from nodepools_eks.errors import Busy
from nodepools_eks.group_api import GroupApi
from nodepools_eks.groups import group_name, instances_in, serving_in, suspended_in, tags_of
from nodepools_eks.ids import names_of
from nodepools_eks.updates import Update

EksLab: TypeAlias = Lab[EksClient]

_TIME_TO_REACT = 300.0
_ROOMY = Autoscaling(0, 2)


def _like_a_node_group(cluster: Cluster, given: Json) -> Json:
    """While another node group has our role, deleting ours leaves the role in `aws-auth`."""
    linux = (
        pool.raw
        for pool in cluster.describe_pools()
        if pool.state is State.READY and not pool.raw.get("amiType", "").startswith("WINDOWS")
    )
    model = next(linux, {})
    usual = {"subnets": model.get("subnets"), "native": {"nodeRole": model.get("nodeRole")}}
    template = merged(usual, given)
    if not (template["subnets"] and template["native"]["nodeRole"]):
        raise InvalidInputError(
            "The cluster has no node group to take subnets and a role from. "
            """Pass --subnet ID and --native '{"nodeRole": "ARN"}'."""
        )
    return template


SUITE = CloudSuite(
    packages=("boto3", "botocore"),
    image="public.ecr.aws/eks-distro/kubernetes/pause:3.7",
    template=_like_a_node_group,
)
probe = SUITE.probe

# Updates


@probe("An update of the bounds alone leaves the group's size as it is.", "stale-desired-size")
def new_bounds_keep_the_size(lab: EksLab) -> Seen:
    pool = _grown_behind_its_back(lab)
    lab.do(lambda: _update(pool, scalingConfig={"minSize": 0, "maxSize": 3}))
    size = _group(pool).describe()["DesiredCapacity"]
    return size == 1, f"The group had 1 and EKS's copy 0. Afterwards the group has {size}."


@probe("An update of `scalingConfig` reaches the group even if EKS's copy has those values.")
def an_update_that_repeats_the_copy_is_applied(lab: EksLab) -> Seen:
    pool = _grown_behind_its_back(lab)
    refusal = lab.refusal(lambda: _resize(pool, 0), "no change")
    size = _group(pool).describe()["DesiredCapacity"]
    return size == 0, refusal or f"After an update to 0, the group has {size}."


@probe("An update ends before its machines have joined.", "updates-wait-for-machines")
def an_update_does_not_wait_for_machines(lab: EksLab) -> Seen:
    pool = lab.pool(autoscaling=_ROOMY)
    lab.do(lambda: _resize(pool, 1))
    ready = any(node.state is NodeState.READY for node in pool.handle.list_nodes())
    return not ready, f"When it ended, the new node was {'Ready' if ready else 'not yet Ready'}."


@probe("An update may take `maxSize` below `maxUnavailable`.", "updates-check-max-unavailable")
def max_size_may_fall_below_max_unavailable(lab: EksLab) -> Seen:
    pool = lab.pool(autoscaling=_ROOMY, native={"updateConfig": {"maxUnavailable": 2}})
    bounds = {"minSize": 0, "desiredSize": 0, "maxSize": 1}
    return lab.takes(lambda: _update(pool, scalingConfig=bounds), "unavailable")


@probe("A new taint stands beside one with the same key and another effect.", "taints-by-key")
def taints_differ_by_their_effect(lab: EksLab) -> Seen:
    pool = lab.pool()
    taint = {"key": KEEP_OUT.key, "value": KEEP_OUT.value, "effect": "NO_EXECUTE"}
    refusal = lab.refusal(lambda: _update(pool, taints={"addOrUpdateTaints": [taint]}), "taint")
    count = len(pool.raw()["taints"])
    return count == 2, refusal or f"Taints with that key afterwards: {count}."


@probe("A node group takes a delete while it is being updated.", "delete-conflicts")
def a_delete_overtakes_an_update(lab: EksLab) -> Seen:
    pool = lab.pool(autoscaling=_ROOMY)
    lab.ask(lambda: _resize(pool, 1))
    if (status := pool.raw()["status"]) != "UPDATING":
        raise Inconclusive(f"Right after an update, the node group was {status}.")
    try:
        lab.client.call("eks", "delete_nodegroup", pool.id, **names_of(pool.id))
    except Busy as refusal:
        return False, str(refusal)
    return True, "It was accepted."


SUITE.cannot_probe(
    "a_cluster_update_holds_no_node_group",
    "An update of the cluster does not hold its node groups.",
    "It takes changing the cluster.",
    "cluster-locks-pools",
)
SUITE.cannot_probe(
    "a_degraded_node_group_takes_updates",
    "A `DEGRADED` node group takes updates.",
    "It takes a shortage of machines, or breaking a role or a subnet that others use.",
    "degraded-refuses-updates",
)
SUITE.cannot_probe(
    "a_failed_cluster_with_an_authority_once_ran",
    "A `FAILED` cluster that has a certificate authority failed in a delete, not in its creation.",
    "It takes a cluster whose creation has failed.",
)

# Creating


@probe("A create may name the AMI type `CUSTOM`.", "custom-ami-type-refused")
def a_create_may_name_the_custom_ami_type(lab: EksLab) -> Seen:
    model = lab.pool().raw()
    if model.get("amiType") != "CUSTOM":
        raise Inconclusive("It takes a launchTemplate with an image among the native fields.")
    template = {key: model["launchTemplate"][key] for key in ("id", "version")}
    name = lab.scene.spec().name
    create = partial(_create, lab, model, name, amiType="CUSTOM", launchTemplate=template)
    return lab.takes(create, r"\bami")


@probe("A node group's name has at most 63 characters.")
def a_name_has_at_most_63_characters(lab: EksLab) -> Seen:
    model = lab.pool().raw()
    names = {"clusterName": lab.id.parts[2], "nodegroupName": lab.unused_name().ljust(64, "x")}
    name, call = names["nodegroupName"], partial(lab.client.call, "eks")

    def delete() -> None:  # No handle can have such a name.
        if name in lab.ask(lambda: lab.client.list_in(lab.id, "list_nodegroups", "nodegroups")):
            lab.ask(lambda: unless_missing(call, "delete_nodegroup", name, **names))

    lab.scene.at_exit(f"the node group {name}", delete)
    refusal = lab.refusal(lambda: _create(lab, model, name), "name")
    return bool(refusal), refusal or "A name of 64 was accepted."


# A node group's Auto Scaling group


@probe("EKS takes an update while the group's `Launch` is suspended, and leaves it suspended.")
def an_update_leaves_launch_suspended(lab: EksLab) -> Seen:
    stays, _, words = _update_while_suspended(lab, "Launch")
    return stays, words


@probe("EKS leaves a suspended `AZRebalance` as it is, and does not count it as a health issue.")
def suspended_rebalancing_is_no_health_issue(lab: EksLab) -> Seen:
    stays, healthy, words = _update_while_suspended(lab, "AZRebalance")
    return stays and healthy, words


@probe("EKS does not lift a group's protection from scale-in in order to shrink it.")
def a_shrink_spares_protected_instances(lab: EksLab) -> Seen:
    pool = lab.pool(autoscaling=_ROOMY)
    group = _group(pool)
    lab.scene.at_exit(f"the protected instance of {pool.name}", lambda: _empty_by_id(pool))
    lab.ask(lambda: group.call("update_auto_scaling_group", NewInstancesProtectedFromScaleIn=True))
    lab.do(lambda: _resize(pool, 1))
    lab.until(lambda: instances_in(group.describe(), "InService"), "an instance")
    if not all(each["ProtectedFromScaleIn"] for each in group.describe()["Instances"]):
        return False, "The new instance was not protected."
    lab.ask(lambda: _resize(pool, 0))  # Not followed: it might wait for the instance.
    lab.until(lambda: group.describe()["DesiredCapacity"] == 0, "the size to be 0")
    lab.scene.sleep(_TIME_TO_REACT)
    stays = bool(serving_in(group.describe()))
    return stays, f"Five minutes after a shrink to 0, it had {'stayed' if stays else 'gone'}."


@probe("A node group's group has the tag `eks:nodegroup-name`, or a name that begins with `eks-`.")
def a_managed_group_can_be_told(lab: EksLab) -> Seen:
    group = _group(lab.pool())
    tagged, named = "eks:nodegroup-name" in tags_of(group.describe()), group.name.startswith("eks-")
    return tagged or named, f"It has the tag: {tagged}. It has such a name: {named}."


# Auto Scaling


@probe("Terminating an instance that is leaving does not lower the size again.", "decrements-twice")
def a_second_terminate_keeps_the_size(lab: EksLab) -> Seen:
    pool = lab.pool(2, autoscaling=_ROOMY)
    instance = pool.machines()[0].id
    lab.ask(lambda: _terminate(lab, instance))
    refusal = lab.refusal(lambda: _terminate(lab, instance), "instance")
    size = _group(pool).describe()["DesiredCapacity"]
    return size == 1, f"The size went from 2 to {size}. {refusal or ''}"


@probe("Terminating an instance in standby does not lower the size.", "standby-decrements")
def terminating_in_standby_keeps_the_size(lab: EksLab) -> Seen:
    pool = lab.pool(2, autoscaling=_ROOMY)
    group, instance = _group(pool), pool.machines()[0].id
    lab.scene.at_exit(f"the standby instance of {pool.name}", lambda: _empty_by_id(pool))
    request = {"InstanceIds": [instance], "ShouldDecrementDesiredCapacity": True}
    lab.ask(lambda: group.call("enter_standby", **request))
    lab.until(lambda: not instances_in(group.describe(), "EnteringStandby"), "standby")
    refusal = lab.refusal(lambda: _terminate(lab, instance), "instance|standby")
    size = group.describe()["DesiredCapacity"]
    return size == 1, f"The size went from 1 to {size}. {refusal or ''}"


@probe("A group whose instances are all leaving refuses a delete as busy.", "leaving-is-in-use")
def an_emptying_group_is_busy(lab: EksLab) -> Seen:
    pool = lab.pool(1, autoscaling=_ROOMY)
    group = _group(pool)
    lab.ask(lambda: _terminate(lab, pool.machines()[0].id))
    lab.until(lambda: not serving_in(group.describe()), "the instance to be leaving")
    if not group.describe()["Instances"]:
        raise Inconclusive("The instance went too soon.")
    try:
        group.call("delete_auto_scaling_group")
    except (Busy, Mismatch, OperationFailedError) as refusal:
        return isinstance(refusal, Busy), str(refusal)
    return False, "It was accepted."


@probe("A missing group is described as an empty list.")
def a_missing_group_is_an_empty_list(lab: EksLab) -> Seen:
    try:
        found = lab.ask(lambda: _first_page(lab, AutoScalingGroupNames=[lab.unused_name()]))
    except (Mismatch, OperationFailedError) as refusal:
        return False, str(refusal)
    return not found, f"It answered with a list of {len(found)}."


@probe("A short listing of groups comes on one page.", "short-pages")
def a_short_listing_has_one_page(lab: EksLab) -> Seen:
    tag = {"Name": "tag:eks:nodegroup-name", "Values": [lab.pool().name]}
    found = len(lab.ask(lambda: _first_page(lab, Filters=[tag])))
    return found == 1, f"The first page has {found} of 1 groups."


@probe("A self-managed group has the cluster's tag itself, and not only on its instances.")
def a_self_managed_group_has_the_clusters_tag(lab: EksLab) -> Seen:
    nodes = lab.scene.kube("GET", "/api/v1/nodes")["items"]
    ids = {str(at(node, "spec.providerID")).rpartition("/")[2] for node in nodes}
    listing = "describe_auto_scaling_groups", "AutoScalingGroups", lab.id
    tagged = [
        f"kubernetes.io/cluster/{lab.id.parts[2]}" in tags_of(group)
        for group in lab.ask(lambda: [*lab.client.every("autoscaling", *listing)])
        if "eks:nodegroup-name" not in tags_of(group) and ids & {*instances_in(group, "")}
    ]
    if not tagged:
        raise Inconclusive("The cluster has no nodes of a self-managed group.")
    return all(tagged), f"{sum(tagged)} of {len(tagged)} groups have it."


SUITE.cannot_probe(
    "deleting_a_stacks_group_breaks_the_stack",
    "Deleting a CloudFormation stack's group can break that stack's next update.",
    "It takes a stack to break.",
)


def _group(pool: LabPool) -> GroupApi:
    if not (name := group_name(pool.raw())):
        raise Inconclusive("The node group names no Auto Scaling group.")
    return GroupApi(pool.lab.client, pool.name, name)


def _first_page(lab: EksLab, **request: object) -> Any:
    page = lab.client.call("autoscaling", "describe_auto_scaling_groups", "groups", **request)
    return page["AutoScalingGroups"]


def _update(pool: LabPool, **body: object) -> Poll | None:
    return Update(pool.lab.client, pool.id, pool.read(), body).change("").send()


def _resize(pool: LabPool, size: int) -> Poll | None:
    bounds = {"minSize": _ROOMY.min, "maxSize": _ROOMY.max}
    return _update(pool, scalingConfig=bounds | {"desiredSize": size})


def _create(lab: EksLab, model: Json, name: str, **fields: object) -> None:
    """Create an empty node group like `model`."""
    fields |= {key: model[key] for key in ("clusterName", "subnets", "nodeRole", "taints")}
    fields["scalingConfig"] = {"minSize": 0, "desiredSize": 0, "maxSize": 1}
    lab.client.call("eks", "create_nodegroup", name, nodegroupName=name, **fields)


def _terminate(lab: Lab[Any], instance: str, *, decrement: bool = True) -> None:
    request = {"InstanceId": instance, "ShouldDecrementDesiredCapacity": decrement}
    lab.client.call("autoscaling", "terminate_instance_in_auto_scaling_group", instance, **request)


def _empty_by_id(pool: LabPool) -> None:
    """End the instances that a delete of the node group would wait for in vain."""
    lab, group = pool.lab, _group(pool)
    sizes = {"MinSize": 0, "DesiredCapacity": 0, "NewInstancesProtectedFromScaleIn": False}
    lab.ask(lambda: group.call("update_auto_scaling_group", **sizes))
    for each in lab.ask(group.describe)["Instances"]:
        held = each["ProtectedFromScaleIn"] or "Standby" in each["LifecycleState"]
        if held and not each["LifecycleState"].startswith("Terminat"):
            lab.ask(partial(_terminate, lab, each["InstanceId"], decrement=False))


def _grown_behind_its_back(lab: EksLab) -> LabPool:
    """Return a pool whose group has the size 1, as from an autoscaler, while EKS still says 0."""
    pool = lab.pool(autoscaling=_ROOMY)
    lab.ask(lambda: _group(pool).call("set_desired_capacity", DesiredCapacity=1))
    if pool.raw()["scalingConfig"]["desiredSize"]:
        raise Inconclusive("EKS's copy of the size caught up at once.")
    return pool


def _update_while_suspended(lab: EksLab, process: str) -> tuple[bool, bool, str]:
    """Return whether the process stays suspended, whether the pool stays healthy, and in words."""
    pool = lab.pool(1, autoscaling=Autoscaling(1, 2))
    group, bounds = _group(pool), {"minSize": 1, "desiredSize": 1, "maxSize": 1}
    lab.ask(lambda: group.suspend([process]))
    if refusal := lab.refusal(lambda: _update(pool, scalingConfig=bounds), "suspend|health"):
        return False, False, refusal
    lab.scene.sleep(_TIME_TO_REACT)
    stays = process in suspended_in(lab.ask(group.describe))
    issues = ", ".join(each["code"] for each in at(pool.raw(), "health.issues") or ())
    return stays, not issues, f"Still suspended: {stays}. Health issues: {issues or 'none'}."
