"""What AWS forbids, and what it leaves behind. Nothing here makes a request."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nodepools import BlockedError, Finding, FindingCode, State
from nodepools.provider import (
    Advice,
    ClusterState,
    Intent,
    Json,
    PoolState,
    Verb,
    forbidden,
    listed,
)
from nodepools_eks.groups import instances_in, protected_in, suspended_in

_STACK_TAGS = ("aws:cloudformation:stack-name", "alpha.eksctl.io/cluster-name")


def about_group(pool: str, intent: Intent, group: Json) -> Iterator[Finding]:
    """Object to the settings of an Auto Scaling group that would leave a removal hanging."""
    name = f"{group.get('AutoScalingGroupName')}, the Auto Scaling group of {pool},"
    if intent is Intent.DELETE:
        if group.get("DeletionProtection") == "prevent-all-deletion":
            yield forbidden(pool, f"{name} has deletion protection.", "Turn that off.")
        return
    if standby := instances_in(group, "Standby"):
        fix = "Take them out of standby, or detach them."
        yield forbidden(pool, f"{name} has {listed(standby)} in standby.", fix)
    if intent is not Intent.SCALE_TO_ZERO:
        return
    if "Terminate" in suspended_in(group):
        yield forbidden(pool, f"{name} has its Terminate process suspended.", "Resume it.")
    if protected := protected_in(group):
        fix = "Remove that protection."
        yield forbidden(pool, f"{name} protects {listed(protected)} from scale-in.", fix)
    if warm := group.get("WarmPoolConfiguration"):
        kept = warm.get("PoolState", "Stopped").lower()
        message = f"The warm pool of {pool} keeps {kept} instances and their disks at size 0."
        fix = "Turn warmPoolConfig off to release them."
        yield Finding(FindingCode.STILL_BILLED, message, (pool,), fix)


def about_nodegroup(
    pool: str, intent: Intent, state: PoolState, staying: Sequence[PoolState]
) -> Iterator[Finding]:
    if state.raw.get("capacityType") == "CAPACITY_BLOCK":
        message = f"The machines of {pool} run on a Capacity Block, which is paid for in advance."
        yield Finding(FindingCode.STILL_BILLED, message, (pool,))
    if intent is not Intent.DELETE:
        return
    users = [other.key for other in staying if _shared(state.raw, other.raw)]
    if users and _has_stack(state.raw):
        yield _stack_in_use(pool, pool, listed(users))
    else:
        yield from _stack(pool, state.raw)


def about_cluster(
    cluster: str, state: ClusterState, profiles: Sequence[str], capabilities: Sequence[str]
) -> Iterator[Finding]:
    # EKS lets a protected cluster go if it never came up.
    if state.raw.get("deletionProtection") and state.state in (State.READY, State.UPDATING):
        message = f"{cluster} has deletion protection."
        fix = f"aws eks update-cluster-config --name {state.name} --no-deletion-protection"
        yield Finding(FindingCode.DELETION_PROTECTION, message, (cluster,), fix, blocking=True)
    if capabilities:
        message = f"EKS deletes no cluster that has capabilities: {listed(capabilities)}."
        fix = "Delete what they manage, and then each with aws eks delete-capability."
        yield forbidden(cluster, message, fix)
    if profiles:
        message = f"The Fargate profiles of {cluster} go too, with their pods: {listed(profiles)}."
        yield Finding(FindingCode.FARGATE_PROFILES, message, (cluster,))
    yield from _stack(cluster, state.raw)


def about_clone(pool: str, like: PoolState, body: Json) -> Iterator[Finding]:
    image = like.image_type
    if image != "CUSTOM" and body.get("amiType", image) != image:
        message = f"{pool} gets the image {body['amiType']}, and not the {image} of {like.key}."
        has_template = "launchTemplate" in body
        fix = "Make sure that its launch template's user data suits that image."
        yield Finding(FindingCode.OTHER_IMAGE, message, (pool,), fix if has_template else "")
    if _has_stack(like.raw) and _shared(like.raw, body):
        yield _stack_in_use(pool, like.key, pool)


def auto_mode_pool(pool: str) -> BlockedError:
    message = f"{pool} is one of Auto Mode's built-in pools, and not a managed node group."
    cluster, _, name = pool.rpartition("/")
    fix = Advice(
        f"Its id is {cluster}/karpenter:{name}. To remove it, drain its nodes with ",
        Verb("open_nodes"),
        ", and take it out of the cluster's computeConfig.",
    )
    findings = [forbidden(pool, message, fix)]
    return BlockedError(f"{pool} names another kind of pool.", findings=findings)


def _stack(subject: str, described: Mapping[str, Any]) -> Iterator[Finding]:
    if _has_stack(described):
        message = f"{subject} was made by a CloudFormation stack, which outlives it."
        fix = "Delete or update the stack too."
        yield Finding(FindingCode.STACK_REMAINS, message, (subject,), fix)


def _stack_in_use(subject: str, owner: str, users: str) -> Finding:
    message = (
        f"{owner} was made by a CloudFormation stack, which may own the node role or the launch "
        f"template that it shares with {users}."
    )
    fix = "Keep the stack, and do not run eksctl delete nodegroup, while either is in use."
    return Finding(FindingCode.STACK_REMAINS, message, (subject,), fix)


def _has_stack(described: Mapping[str, Any]) -> bool:
    return any(tag in described.get("tags", ()) for tag in _STACK_TAGS)


def _shared(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two node groups have the same role, or the same launch template."""
    ours, theirs = one.get("launchTemplate", {}), other.get("launchTemplate", {})
    same_template = any(key in ours and ours[key] == theirs.get(key) for key in ("id", "name"))
    return same_template or one.get("nodeRole") == other.get("nodeRole")
