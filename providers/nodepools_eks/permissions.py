"""Asking IAM beforehand about the permissions that a call needs only once harm is done."""

import re
from collections.abc import Iterator, Mapping

from nodepools import Finding, FindingCode
from nodepools.provider import Intent, Json, well_formed
from nodepools_eks.client import EksClient
from nodepools_eks.states import NodegroupState

_SESSION = re.compile(r"arn:([\w-]+):sts::(\d+):assumed-role/([^/]+)/.*")


def needed_for(intent: Intent, state: NodegroupState) -> dict[str, str | None]:
    """Return each action that follows the drain, with its resource."""
    action = "eks:DeleteNodegroup" if intent is Intent.DELETE else "eks:UpdateNodegroupConfig"
    needed = {action: state.raw["nodegroupArn"]}
    if intent is Intent.SHRINK:
        group = state.group.get("AutoScalingGroupARN")
        needed["autoscaling:TerminateInstanceInAutoScalingGroup"] = group
    return needed


def lacking(client: EksClient, subject: str, needed: Mapping[str, str | None]) -> Iterator[Finding]:
    for action, resource in needed.items():
        if resource and _is_denied(client, action, resource):
            yield missing(subject, action, resource)


def missing(subject: str, action: str, resource: str) -> Finding:
    message = f"IAM denies {action} on {resource}, so the call could not finish."
    fix = "Grant that action."
    return Finding(FindingCode.MISSING_RIGHT, message, (subject,), fix, blocking=True)


def _is_denied(client: EksClient, action: str, arn: str) -> bool:
    principal = _SESSION.sub(r"arn:\1:iam::\2:role/\3", client.caller())

    def simulate() -> bool:
        request = {"PolicySourceArn": principal, "ActionNames": [action], "ResourceArns": [arn]}
        reply = client.call("iam", "simulate_principal_policy", principal, **request)
        with well_formed(principal):
            return any(map(_denies_for_certain, reply["EvaluationResults"]))

    return bool(client.optional("iam:SimulatePrincipalPolicy", simulate))


def _denies_for_certain(result: Json) -> bool:
    """A simulation lacks a real request's context, on which conditions depend."""
    parts = (result, *result.get("ResourceSpecificResults", ()))
    doubtful = any(
        each.get("MissingContextValues")
        or each.get("EvalResourceDecision") == "allowed"
        or not each.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations", True)
        for each in parts
    )
    return result["EvalDecision"] in ("explicitDeny", "implicitDeny") and not doubtful
