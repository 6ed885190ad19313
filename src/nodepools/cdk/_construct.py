"""The construct."""

import json
from collections.abc import Iterable, Sequence
from datetime import timedelta

import aws_cdk as cdk
from aws_cdk import aws_ec2, aws_eks
from constructs import Construct, IConstruct

from nodepools import DrainPolicy, InvalidInputError
from nodepools._api.checks import checked_drain_arguments
from nodepools._model.durations import checked_seconds
from nodepools._model.info import checked_flag
from nodepools.cdk._cluster import AuthenticationCheck
from nodepools.cdk._drainer import Drainer, Guard, Network, is_nodegroup, refuse_second_guard

# CloudFormation waits an hour for a custom resource. Our own timeout must come first, since only
# that one says what was in the way.
_LONGEST_TIMEOUT = timedelta(minutes=55)


class NodegroupDrain(Construct):
    """Drains a managed node group before CloudFormation deletes or replaces it.

    In an update, a drain that fails rolls the stack back, and the group stays. Removing this
    construct alone leaves the group as it is. A stack's drains of one cluster share their
    functions, which run in the first `vpc` that any of them names.

    Args:
        nodegroup: A `Nodegroup` or `CfnNodegroup` of the same stack.
        allow: As for `NodePool.drain`.
        policy: As for `NodePool.drain`, but with no `gate`.
        timeout: For the whole drain, up to 55 minutes.
        on_destroy: False skips the drain when the whole stack is deleted, as suits a stack that
            holds the cluster too.
        kubernetes_group: A group that you have bound to the RBAC role for a drain. Without
            one, the functions are administrators of the cluster.
        vpc: Where the functions run, if the API server is private. It needs a way to AWS's APIs.
        vpc_subnets: Which of its subnets.
        security_groups: Groups that the API server admits, such as the cluster's own.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        nodegroup: IConstruct,
        allow: Iterable[str] = (),
        policy: DrainPolicy | None = None,
        timeout: cdk.Duration | timedelta | float = timedelta(minutes=30),
        on_destroy: bool = True,
        kubernetes_group: str | None = None,
        vpc: aws_ec2.IVpc | None = None,
        vpc_subnets: aws_ec2.SubnetSelection | None = None,
        security_groups: Sequence[aws_ec2.ISecurityGroup] | None = None,
    ) -> None:
        group = _checked_nodegroup(scope, nodegroup)
        settings = _settings(allow, policy, timeout, on_destroy)
        kubernetes_group = _checked_group(kubernetes_group)
        if vpc is None and (vpc_subnets or security_groups):
            raise InvalidInputError("vpc_subnets and security_groups need vpc.")
        refuse_second_guard(group, settings)
        super().__init__(scope, id)
        self.node.add_validation(AuthenticationCheck(group))
        drainer = Drainer.of(group, Network(vpc, vpc_subnets, security_groups))
        drainer.add(Guard(self, group, settings, kubernetes_group))


def _checked_nodegroup(scope: Construct, nodegroup: object) -> aws_eks.CfnNodegroup:
    node = getattr(nodegroup, "node", None)
    group = (node and node.default_child) or nodegroup
    if not is_nodegroup(group):
        raise InvalidInputError(
            "nodegroup takes a Nodegroup or CfnNodegroup that this stack creates, and not an "
            f"imported one or anything else ({type(nodegroup).__name__})."
        )
    if (home := cdk.Stack.of(group).node.path) != cdk.Stack.of(scope).node.path:
        raise InvalidInputError(
            f"The node group is in the stack {home}, and its drain must be there too. "
            "Pass Stack.of(nodegroup) as the scope."
        )
    return group


def _checked_group(group: object) -> str | None:
    if group is None:
        return None
    if not isinstance(group, str) or not group.strip() or group.strip().startswith("system:"):
        raise InvalidInputError(
            f"kubernetes_group takes one group's name, and EKS refuses system:..., not {group!r}."
        )
    return group.strip()


def _settings(
    allow: Iterable[str], policy: DrainPolicy | None, timeout: object, on_destroy: bool
) -> str:
    """Return them as JSON. CloudFormation would turn each number and flag into a string."""
    allow = checked_drain_arguments(allow, policy)
    fields = (policy or DrainPolicy()).to_dict()
    if fields.pop("gate"):
        raise InvalidInputError("A policy's gate is code, and cannot be sent to a Lambda function.")
    if isinstance(timeout, cdk.Duration):
        timeout = timeout.to_seconds(integral=False)
    seconds = checked_seconds("timeout", timeout)
    if not 0 < seconds <= _LONGEST_TIMEOUT.total_seconds():
        raise InvalidInputError(
            f"timeout must be above zero and at most {_LONGEST_TIMEOUT.seconds // 60} minutes, "
            f"not {seconds:g} s: CloudFormation waits no longer than an hour."
        )
    return json.dumps(
        {
            "allow": allow,
            "policy": fields,
            "timeout": seconds,
            "on_destroy": checked_flag("on_destroy", on_destroy),
        }
    )
