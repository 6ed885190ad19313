"""Which Auto Scaling groups are a cluster's own, and not those of its managed node groups."""

from dataclasses import replace

from nodepools.provider import Json, ResourceId, well_formed
from nodepools_eks.asg.findings import not_ours
from nodepools_eks.client import EksClient
from nodepools_eks.groups import group_name, tags_of

_LARGEST_PAGE = 100


def groups_of(client: EksClient, cluster: ResourceId) -> list[Json]:
    request = {
        "Filters": [{"Name": "tag-key", "Values": [_tag(cluster)]}],
        "MaxRecords": _LARGEST_PAGE,
    }
    method = "describe_auto_scaling_groups"
    groups = [*client.every("autoscaling", method, "AutoScalingGroups", cluster, **request)]
    with well_formed(cluster):
        tagged = (group for group in groups if _tag(cluster) in tags_of(group))
        return [group for group in tagged if not _nodegroup_of(client, cluster, group)]


def refuse_stranger(client: EksClient, pool: ResourceId, group: Json) -> None:
    """It exists, so "gone" would be a lie."""
    name, cluster = group["AutoScalingGroupName"], pool.cluster
    if nodegroup := _nodegroup_of(client, cluster, group):
        message = f"{name} is the Auto Scaling group of the managed node group {nodegroup}."
        raise not_ours(str(pool), message, "Name that node group instead.")
    if _tag(cluster) not in tags_of(group):
        message = f"The Auto Scaling group {name} lacks the tag {_tag(cluster)}."
        raise not_ours(str(pool), message, "Check the cluster's name, or add the tag to the group.")


def _tag(cluster: ResourceId) -> str:
    return f"kubernetes.io/cluster/{cluster.parts[2]}"


def _nodegroup_of(client: EksClient, cluster: ResourceId, group: Json) -> str | None:
    """EKS tags its groups, but a tag can be removed. It also begins their names alike."""

    def owners() -> dict[str | None, str]:
        names = client.list_in(cluster, "list_nodegroups", "nodegroups")
        nodegroups = filter(None, (client.nodegroup(replace(cluster, pool=each)) for each in names))
        return {group_name(each): each["nodegroupName"] for each in nodegroups}

    name, tagged = group["AutoScalingGroupName"], tags_of(group).get("eks:nodegroup-name")
    if tagged or not name.startswith("eks-"):
        return tagged
    return client.once(("owners", cluster), owners).get(name)
