"""The services that take a form and answer in XML."""

from collections.abc import Callable, Mapping
from urllib.parse import parse_qsl

from nodepools.testing.emulator import Json, Request, Response
from nodepools_eks.emulator import descriptions, ec2, groups, identity
from nodepools_eks.emulator.account import Account
from nodepools_eks.emulator.clusters import is_here
from nodepools_eks.emulator.replies import ec2_result, not_valid, query_error, query_result

_ACTIONS: Mapping[str, Callable[[Account, Mapping[str, str]], Json]] = {
    "autoscaling:CreateOrUpdateTags": groups.tag,
    "autoscaling:DeleteAutoScalingGroup": groups.delete,
    "autoscaling:DeleteTags": groups.untag,
    "autoscaling:DeleteWarmPool": groups.delete_warm_pool,
    "autoscaling:DescribeAutoScalingGroups": descriptions.describe_groups,
    "autoscaling:DescribeInstanceRefreshes": descriptions.describe_refreshes,
    "autoscaling:DescribeLifecycleHooks": descriptions.describe_hooks,
    "autoscaling:DescribeWarmPool": descriptions.describe_warm_pool,
    "autoscaling:EnterStandby": groups.enter_standby,
    "autoscaling:ResumeProcesses": groups.resume,
    "autoscaling:SetDesiredCapacity": groups.set_capacity,
    "autoscaling:SuspendProcesses": groups.suspend,
    "autoscaling:TerminateInstanceInAutoScalingGroup": groups.terminate,
    "autoscaling:UpdateAutoScalingGroup": groups.update,
    "ec2:DescribeInstances": ec2.describe_instances,
    "ec2:DescribeLaunchTemplateVersions": ec2.describe_template,
    "iam:GetInstanceProfile": identity.get_profile,
    "iam:SimulatePrincipalPolicy": identity.simulate,
    "sts:GetCallerIdentity": identity.identify,
}


def form_of(request: Request) -> dict[str, str]:
    """Return the form of a request to one of these services. Any other has none."""
    return dict(parse_qsl(request.body.decode())) if request.path == "/" else {}


def service_of(request: Request) -> str:
    return request.headers.get("Authorization", "").partition("/aws4_request")[0].rpartition("/")[2]


def action_of(request: Request) -> str:
    return f"{service_of(request)}:{form_of(request).get('Action')}"


def answer(cloud: Account, request: Request) -> Response:
    if (action := action_of(request)) not in _ACTIONS:
        raise query_error("InvalidAction", f"The sandbox has no {action}.")
    service, _, name = action.partition(":")
    if service == "autoscaling" and not is_here(request):
        if name != "DescribeAutoScalingGroups":
            raise not_valid("AutoScalingGroup name not found - null")
        return query_result(name, {"AutoScalingGroups": []})
    result = _ACTIONS[action](cloud, form_of(request))
    return ec2_result(name, result) if service == "ec2" else query_result(name, result)
