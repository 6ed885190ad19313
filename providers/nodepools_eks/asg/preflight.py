"""What AWS is asked before the first change to a group. Each question can go unanswered."""

from collections.abc import Iterator
from functools import partial

from botocore import xform_name

from nodepools import Finding, UnreachableError
from nodepools.provider import Intent, Json
from nodepools_eks import permissions
from nodepools_eks.asg import findings
from nodepools_eks.asg.note import Note
from nodepools_eks.errors import is_foreign_page
from nodepools_eks.group_api import GroupApi
from nodepools_eks.groups import protected_in

_LIVE_REFRESH = ("Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress")
_TERMINATE = "TerminateInstanceInAutoScalingGroup"
_TO_PARK = ("CreateOrUpdateTags", "SuspendProcesses", "UpdateAutoScalingGroup", "ResumeProcesses")
_ACTIONS = {
    Intent.UPDATE: ("UpdateAutoScalingGroup", "ResumeProcesses", "DeleteTags"),
    Intent.SCALE_TO_ZERO: _TO_PARK,
    Intent.SHRINK: (*_TO_PARK, _TERMINATE, "DeleteTags"),
    Intent.DELETE: (*_TO_PARK, "DeleteAutoScalingGroup"),
}


def check(api: GroupApi, intent: Intent, group: Json) -> Iterator[Finding]:
    note = Note.on(api.pool, group)  # It raises on a value from a later release.
    yield from findings.about_owner(api.pool, intent, group)
    if intent is not Intent.UPDATE:
        yield from findings.about_removal(api.pool, intent, group)
        yield from _about_refreshes(api)
        if group["Instances"] and (names := hooks(api)):
            yield findings.hooked(api.pool, names)
    # An update may be a pause or growth, which share no action. Of a parked group it is a restore.
    if intent is not Intent.UPDATE or (note.paused and not group["MaxSize"]):
        actions = (*_ACTIONS[intent], _TERMINATE) if protected_in(group) else _ACTIONS[intent]
        needed = {f"autoscaling:{action}": group["AutoScalingGroupARN"] for action in actions}
        yield from permissions.lacking(api.client, api.pool, needed)


def hooks(api: GroupApi) -> list[str]:
    every = _ask(api, "DescribeLifecycleHooks", "LifecycleHooks") or ()
    ending = (each for each in every if each["LifecycleTransition"].endswith("TERMINATING"))
    return [f"the lifecycle hook {each['LifecycleHookName']}" for each in ending]


def _about_refreshes(api: GroupApi) -> list[Finding]:
    if (refreshes := _ask(api, "DescribeInstanceRefreshes", "InstanceRefreshes")) is None:
        return [findings.refreshes_unknown(api.pool)]
    return [findings.refreshing(api.pool, r) for r in refreshes if r["Status"] in _LIVE_REFRESH]


def _ask(api: GroupApi, action: str, key: str) -> list[Json] | None:
    """The first page will do: it has the newest refreshes, and every hook."""
    try:
        reply = api.client.optional(f"autoscaling:{action}", partial(api.call, xform_name(action)))
    except UnreachableError as error:
        if not is_foreign_page(error):
            raise
        return None
    return (reply or {}).get(key)
