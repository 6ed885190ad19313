"""The construct's two Lambda functions, as the CDK's Provider framework calls them.

The bundle holds this file as a top-level module, since importing its package needs the CDK.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from typing import Any

import boto3
import yaml

import nodepools

Event = Mapping[str, Any]

_STEP_SECONDS = 120
# A new access entry or IAM policy takes a while to work.
_SECONDS_TO_GAIN_ACCESS = 120
_SECONDS_BETWEEN_TRIES = 5
# CloudFormation drops a response of over 4096 bytes, and then waits an hour for another.
_LONGEST_REASON = 3000

_HOW_TO_REACH = "Check the construct's vpc, security_groups and kubernetes_group."
_WHOLE_STACK_GOES = ("DELETE_IN_PROGRESS", "ROLLBACK_IN_PROGRESS")


class Fate(Enum):
    """What is happening to the node group, when the construct's resource is deleted."""

    STAYS = "stays in the stack"
    REPLACED = "is being replaced"
    REMOVED = "is being removed from the stack"
    DESTROYED = "goes with its stack"


class DrainFailedError(Exception):
    """Its text becomes the reason in the stack's events."""


def on_event(event: Event, _context: object) -> dict[str, Any]:
    """Decide whether to drain. The framework adds the reply to the event for `is_complete`."""
    properties = event["ResourceProperties"]
    settings, arn = json.loads(properties["Settings"]), properties["NodegroupArn"]
    if event["RequestType"] != "Delete":
        if event["RequestType"] == "Create":
            with _reported(f"The drain could not reach {arn}. {_HOW_TO_REACH}"):
                _check_access(_open(arn), settings["timeout"])
        # A new id has CloudFormation delete the old one, so only a new node group may change it.
        return {"PhysicalResourceId": arn}
    fate = _fate(event["StackId"], properties["NodegroupId"], properties["NodegroupLogicalId"])
    drains = _calls_for_drain(fate, properties, settings)
    print(f"{arn} {fate.value}, and is {'to be' if drains else 'not'} drained.")
    return {"Fate": fate.name, "DrainBy": time.time() + settings["timeout"]} if drains else {}


def is_complete(event: Event, _context: object) -> dict[str, bool]:
    """Take one step of the drain, if there is to be one."""
    if "DrainBy" not in event:
        return {"IsComplete": True}
    properties = event["ResourceProperties"]
    pool = _open(properties["NodegroupArn"])
    headline = f"Could not drain {pool.id}."
    if event["Fate"] == Fate.DESTROYED.name:
        headline += (
            " To go on without a drain, delete the stack again with --retain-resources "
            f"{event['LogicalResourceId']}. If the cluster goes too, set on_destroy=False."
        )
    with _reported(headline):
        result = _step(pool, json.loads(properties["Settings"]))
        if not result.done and time.time() >= event["DrainBy"]:
            error = nodepools.DeadlineError("Timed out.", findings=result.findings)
            error.advice = f"To undo the drain so far, run: nodepools restore {pool.id}"
            raise error
    return {"IsComplete": result.done}


def _session() -> boto3.Session:
    """The function's own role, which the access entry names, and never another identity."""
    return boto3.Session(
        os.environ["AWS_ACCESS_KEY_ID"],
        os.environ["AWS_SECRET_ACCESS_KEY"],
        os.environ["AWS_SESSION_TOKEN"],
        os.environ["AWS_REGION"],
    )


def _open(arn: str) -> nodepools.NodePool:
    return nodepools.open_pool(arn, credentials=_session())


def _step(pool: nodepools.NodePool, settings: Mapping[str, Any]) -> nodepools.Result:
    try:
        return pool.drain(
            stop_growth=True,
            allow=settings["allow"],
            policy=nodepools.DrainPolicy(**settings["policy"]),
            timeout=_STEP_SECONDS,
            wait=False,
            on_event=print,
        )
    except nodepools.BlockedError:
        if pool.exists() and pool.describe().state is not nodepools.State.DELETING:
            raise
    except (nodepools.NotFoundError, nodepools.RecreatedError) as absence:
        print(absence)  # The ARN fixes the account and the region, so we looked in the right place.
    except nodepools.NodePoolError as error:
        if not error.retryable:
            raise
        print(error)
        setback = nodepools.Finding(nodepools.FindingCode.IN_PROGRESS, error.message)
        return nodepools.Result(error.changed, done=False, findings=(setback, *error.findings))
    return nodepools.Result(changed=False, done=True)


def _check_access(pool: nodepools.NodePool, timeout: float) -> None:
    """Fail now, while CloudFormation still heeds a failure. In an update's cleanup it does not."""
    give_up = time.monotonic() + min(timeout, _SECONDS_TO_GAIN_ACCESS)
    while True:
        try:
            plan = pool.plan("drain", stop_growth=True)
        except nodepools.NodePoolError as error:
            may_pass = error.retryable or isinstance(error, nodepools.AccessDeniedError)
            if not may_pass or time.monotonic() >= give_up:
                raise
            time.sleep(_SECONDS_BETWEEN_TRIES)
        else:
            print(f"{pool.id} is within reach.", *plan.findings, sep="\n")
            return


def _fate(stack: str, physical_id: str, logical_id: str) -> Fate:
    """A Delete looks the same whether the node group goes too or not. Only the stack can tell."""
    cloudformation = _session().client("cloudformation")
    (described,) = cloudformation.describe_stacks(StackName=stack)["Stacks"]
    if described["StackStatus"] in _WHOLE_STACK_GOES:
        return Fate.DESTROYED
    template = cloudformation.get_template(StackName=stack, TemplateStage="Processed")
    body = template["TemplateBody"]
    # boto3 parses JSON and leaves YAML as text. This loader builds only strings, lists and dicts.
    declared = (yaml.load(body, yaml.BaseLoader) if isinstance(body, str) else body)["Resources"]
    pages = cloudformation.get_paginator("list_stack_resources").paginate(StackName=stack)
    for resource in pages.search("StackResourceSummaries[?ResourceType=='AWS::EKS::Nodegroup']"):
        is_ours = resource.get("PhysicalResourceId") == physical_id
        if is_ours and resource["LogicalResourceId"] in declared:
            return Fate.STAYS
    return Fate.REPLACED if logical_id in declared else Fate.REMOVED


def _calls_for_drain(fate: Fate, properties: Event, settings: Mapping[str, Any]) -> bool:
    if fate is Fate.STAYS or (fate is Fate.DESTROYED and not settings["on_destroy"]):
        return False
    policy = "NodegroupReplacePolicy" if fate is Fate.REPLACED else "NodegroupDeletionPolicy"
    return not properties[policy].startswith("RETAIN")


@contextmanager
def _reported(headline: str) -> Iterator[None]:
    try:
        yield
    except nodepools.NodePoolError as error:
        print(json.dumps(error.to_dict()))
        reason = f"{headline}\n{error}".encode()
        if len(reason) > _LONGEST_REASON:
            reason = reason[:_LONGEST_REASON] + b"... The log has the rest."
        raise DrainFailedError(reason.decode(errors="ignore")) from None
