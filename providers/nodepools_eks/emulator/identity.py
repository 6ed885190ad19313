"""STS and IAM: who the caller is, what it may do, and which role a machine has."""

from collections.abc import Mapping

from nodepools.testing.emulator import Json
from nodepools_eks.emulator.account import Account
from nodepools_eks.emulator.model import ACCOUNT, CALLER, profile_of
from nodepools_eks.emulator.replies import members, query_error, timestamp


def identify(cloud: Account, form: Mapping[str, str]) -> Json:
    return {"UserId": "SANDBOX", "Account": ACCOUNT, "Arn": CALLER}


def simulate(cloud: Account, form: Mapping[str, str]) -> Json:
    (resource,) = members(form, "ResourceArns")
    specific = [{"EvalResourceName": resource, "EvalResourceDecision": "allowed"}]
    allowed = {"EvalDecision": "allowed", "ResourceSpecificResults": specific}
    results = [{"EvalActionName": action, **allowed} for action in members(form, "ActionNames")]
    return {"EvaluationResults": results, "IsTruncated": False}


def get_profile(cloud: Account, form: Mapping[str, str]) -> Json:
    common = {"Path": "/", "CreateDate": timestamp(0)}
    for role in cloud.machine_roles().values():
        arn = profile_of(role)
        if (name := arn.rpartition("/")[2]) == form["InstanceProfileName"]:
            held = {"RoleName": role.rpartition("/")[2], "RoleId": "AROA" + "0" * 16, "Arn": role}
            profile = {"InstanceProfileName": name, "InstanceProfileId": "AIPA" + "0" * 16}
            return {"InstanceProfile": common | profile | {"Arn": arn, "Roles": [common | held]}}
    raise query_error("NoSuchEntity", "The instance profile cannot be found.", 404)
