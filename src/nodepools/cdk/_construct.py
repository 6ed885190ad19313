"""The construct."""

import json
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import cast

import aws_cdk as cdk
import jsii
from aws_cdk import aws_ec2, aws_eks, aws_iam, aws_lambda, custom_resources
from constructs import Construct, IConstruct

from nodepools import DrainPolicy, InvalidInputError
from nodepools._api.checks import checked_drain_arguments
from nodepools._model.durations import checked_seconds
from nodepools._model.info import checked_flag
from nodepools.cdk._bundle import HANDLER, handler_code

# CloudFormation waits an hour for a custom resource. Our own timeout must come first, since only
# that one says what was in the way.
_LONGEST_TIMEOUT = timedelta(minutes=55)

# By name, which any version of the CDK takes.
_RUNTIME = aws_lambda.Runtime("python3.13", aws_lambda.RuntimeFamily.PYTHON)


class NodegroupDrain(Construct):
    """Drains a managed node group before CloudFormation deletes or replaces it.

    Removing this construct alone leaves the node group as it is.

    Args:
        nodegroup: A `Nodegroup` or `CfnNodegroup` of the same stack.
        allow: As for `NodePool.drain`.
        policy: As for `NodePool.drain`, but with no `gate`.
        timeout: For the whole drain, up to 55 minutes.
        on_destroy: False skips the drain when the whole stack is deleted, as suits a stack that
            holds the cluster too.
        kubernetes_group: A group that you have bound to the rights that a drain needs. Without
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
        groups = _checked_groups(kubernetes_group)
        if vpc is None and (vpc_subnets or security_groups):
            raise InvalidInputError("vpc_subnets and security_groups need vpc.")
        super().__init__(scope, id)

        role = self._role(group.cluster_name, in_vpc=vpc is not None)
        entry = self._access_entry(group.cluster_name, role, groups)
        code = handler_code()
        on_event, is_complete = (
            aws_lambda.Function(
                self,
                name,
                code=code,
                handler=f"{HANDLER}.{function}",
                runtime=_RUNTIME,
                memory_size=1024,
                timeout=cdk.Duration.minutes(5),
                role=role,
                vpc=vpc,
                vpc_subnets=vpc_subnets,
                security_groups=security_groups,
            )
            for name, function in (("OnEvent", "on_event"), ("IsComplete", "is_complete"))
        )
        provider = custom_resources.Provider(
            self,
            "Provider",
            on_event_handler=on_event,
            is_complete_handler=is_complete,
            query_interval=cdk.Duration.seconds(10),
            total_timeout=cdk.Duration.hours(1),
        )
        options = group.cfn_options
        resource = cdk.CustomResource(
            self,
            "Resource",
            resource_type="Custom::NodegroupDrain",
            service_token=provider.service_token,
            properties={
                "NodegroupArn": group.attr_arn,
                "NodegroupId": group.ref,
                "NodegroupLogicalId": group.logical_id,
                "NodegroupDeletionPolicy": _at_synthesis(lambda: options.deletion_policy),
                "NodegroupReplacePolicy": _at_synthesis(lambda: options.update_replace_policy),
                "Settings": settings,
            },
        )
        # What it depends on is deleted after it.
        resource.node.add_dependency(entry, provider, on_event, is_complete)

    def _role(self, cluster: str, *, in_vpc: bool) -> aws_iam.Role:
        stack = cdk.Stack.of(self)
        cluster_arn = stack.format_arn(service="eks", resource="cluster", resource_name=cluster)
        # Any of the cluster's: a replacement updates this policy before the old group is drained.
        nodegroups = stack.format_arn(
            service="eks", resource="nodegroup", resource_name=f"{cluster}/*/*"
        )
        rights = {
            cluster_arn: ["eks:DescribeCluster", "eks:ListNodegroups"],
            nodegroups: [
                "eks:DescribeNodegroup",
                "eks:DescribeUpdate",
                "eks:ListUpdates",
                "eks:TagResource",
                "eks:UpdateNodegroupConfig",
            ],
            stack.stack_id: [
                "cloudformation:DescribeStacks",
                "cloudformation:GetTemplate",
                "cloudformation:ListStackResources",
            ],
            "*": ["autoscaling:DescribeAutoScalingGroups"],  # It takes no narrower resource.
        }
        statements = [
            aws_iam.PolicyStatement(actions=actions, resources=[resource])
            for resource, actions in rights.items()
        ]
        holding = aws_iam.PolicyStatement(
            actions=[
                "autoscaling:CreateOrUpdateTags",
                "autoscaling:DeleteTags",
                "autoscaling:ResumeProcesses",
                "autoscaling:SuspendProcesses",
            ],
            resources=["*"],
            conditions={"StringEquals": {"aws:ResourceTag/eks:cluster-name": cluster}},
        )
        statements.append(holding)
        basics = f"service-role/AWSLambda{'VPCAccess' if in_vpc else 'Basic'}ExecutionRole"
        return aws_iam.Role(
            self,
            "Role",
            assumed_by=aws_iam.ServicePrincipal("lambda.amazonaws.com"),
            managed_policies=[aws_iam.ManagedPolicy.from_aws_managed_policy_name(basics)],
            inline_policies={"Drain": aws_iam.PolicyDocument(statements=statements)},
        )

    def _access_entry(
        self, cluster: str, role: aws_iam.Role, groups: list[str] | None
    ) -> aws_eks.CfnAccessEntry:
        administrator = aws_eks.CfnAccessEntry.AccessPolicyProperty(
            policy_arn=f"arn:{cdk.Aws.PARTITION}:eks::aws:cluster-access-policy"
            "/AmazonEKSClusterAdminPolicy",
            access_scope=aws_eks.CfnAccessEntry.AccessScopeProperty(type="cluster"),
        )
        return aws_eks.CfnAccessEntry(
            self,
            "AccessEntry",
            cluster_name=cluster,
            principal_arn=role.role_arn,
            kubernetes_groups=groups,
            access_policies=None if groups else [administrator],
        )


def _checked_nodegroup(scope: Construct, nodegroup: object) -> aws_eks.CfnNodegroup:
    node = getattr(nodegroup, "node", None)
    group = (node and node.default_child) or nodegroup
    # aws_eks and aws_eks_v2 each have a class for it, with the same members.
    if not isinstance(group, cdk.CfnResource) or group.cfn_resource_type != "AWS::EKS::Nodegroup":
        raise InvalidInputError(
            "nodegroup takes a Nodegroup or CfnNodegroup that this stack creates, and not an "
            f"imported one or anything else ({type(nodegroup).__name__})."
        )
    if (home := cdk.Stack.of(group).node.path) != cdk.Stack.of(scope).node.path:
        raise InvalidInputError(
            f"The node group is in the stack {home}, and its drain must be there too. "
            "Pass Stack.of(nodegroup) as the scope."
        )
    return cast(aws_eks.CfnNodegroup, group)


def _checked_groups(group: object) -> list[str] | None:
    if group is None:
        return None
    if not isinstance(group, str) or not group.strip() or group.strip().startswith("system:"):
        raise InvalidInputError(
            f"kubernetes_group takes one group's name, and EKS refuses system:..., not {group!r}."
        )
    return [group.strip()]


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


def _at_synthesis(policy: Callable[[], cdk.CfnDeletionPolicy | None]) -> str:
    """A removal policy may be applied after the construct is made."""

    @jsii.implements(cdk.IStableStringProducer)
    class Producer:
        def produce(self) -> str:
            return (policy() or cdk.CfnDeletionPolicy.DELETE).name

    return cdk.Lazy.string(Producer())
