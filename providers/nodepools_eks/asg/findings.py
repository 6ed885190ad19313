"""What stands in the way of a change to a group. Nothing here makes a request."""

from collections.abc import Iterator, Sequence

from nodepools import BlockedError, Finding, FindingCode
from nodepools.provider import (
    MARK_PREFIX,
    Advice,
    Ceiling,
    Intent,
    Json,
    Verb,
    at,
    forbidden,
    listed,
)
from nodepools_eks.asg.note import LAUNCH, Note
from nodepools_eks.groups import instances_in, suspended_in, tags_of

_STACK = "aws:cloudformation:stack-name"
_MOST_TAGS, _OUR_TAGS = 50, 2


def not_ours(pool: str, message: str, fix: str) -> BlockedError:
    finding = Finding(FindingCode.OTHER_KIND, message, (pool,), fix, blocking=True)
    return BlockedError(f"{pool} is no self-managed group of that cluster.", findings=[finding])


def about_owner(pool: str, intent: Intent, group: Json) -> Iterator[Finding]:
    if operator := group.get("Operator"):
        message = f"Only {operator.get('Principal', 'its operator')} may change {pool}."
        yield forbidden(pool, message, "Change it through that service.", ever=True)
    if not (stack := tags_of(group).get(_STACK)) or intent is Intent.UPDATE:
        return
    if intent is Intent.DELETE:
        message = f"{pool} belongs to the CloudFormation stack {stack}, which would break."
        fix = Advice("Call ", Verb("scale_to_zero"), ", and then delete or update that stack.")
        yield forbidden(pool, message, fix, ever=True)
    else:
        message = f"An update of the CloudFormation stack {stack} may put the size of {pool} back."
        yield Finding(FindingCode.MAY_REGROW, message, (pool,))


def about_removal(pool: str, intent: Intent, group: Json) -> Iterator[Finding]:
    """Object to what would leave a removal hanging, after the pods have moved."""
    yield from filter(None, [retained(pool, group), in_standby(pool, group)])
    theirs = [key for key in tags_of(group) if not key.startswith(("aws:", MARK_PREFIX))]
    if len(theirs) + _OUR_TAGS > _MOST_TAGS:
        message = f"{pool} has {len(theirs)} of {_MOST_TAGS} tags, and no room for our {_OUR_TAGS}."
        yield forbidden(pool, message, "Remove some.")
    if "Terminate" in suspended_in(group) and group["Instances"]:
        yield forbidden(pool, f"{pool} has its Terminate process suspended.", "Resume it.")
    if (
        intent is Intent.SCALE_TO_ZERO
        and LAUNCH in {*suspended_in(group)} - Note.on(pool, group).ours
    ):
        message = (
            f"Someone has suspended the Launch process of {pool}, so it could not be restored."
        )
        fix = "Resume it before then. AWS suspends it after a day of failed launches."
        yield Finding(FindingCode.POOL_PROBLEM, message, (pool,), fix)
    if intent is Intent.SHRINK:
        yield from filter(None, [weighted(pool, group)])
    warm, protection = group.get("WarmPoolConfiguration"), group.get("DeletionProtection")
    if intent is Intent.DELETE:
        # It takes force to delete a warm pool along with its group.
        if protection == "prevent-all-deletion" or (
            warm and protection == "prevent-force-deletion"
        ):
            message = f"{pool} has the deletion protection {protection}."
            yield forbidden(pool, message, "Turn that off.")
    elif warm and intent is Intent.SCALE_TO_ZERO:
        message = f"The warm pool of {pool} may keep instances and their disks at size 0."
        yield Finding(FindingCode.STILL_BILLED, message, (pool,), "Delete it to release them.")


def refreshing(pool: str, refresh: Json) -> Finding:
    message = (
        f"The instance refresh {refresh['InstanceRefreshId']} of {pool} is {refresh['Status']}. "
        "It replaces machines without a drain."
    )
    return forbidden(pool, message, "Let it finish, or cancel it.")


def refreshes_unknown(pool: str) -> Finding:
    message = f"AWS did not say whether an instance refresh is replacing the machines of {pool}."
    fix = "Grant autoscaling:DescribeInstanceRefreshes."
    return Finding(FindingCode.MISSING_RIGHT, message, (pool,), fix)


def hooked(pool: str, hooks: Sequence[str]) -> Finding:
    message = f"Each machine of {pool} that goes is waited for until {listed(hooks)} lets it."
    return Finding(FindingCode.LIFECYCLE_HOOK, message, (pool,), "Allow time for that.")


def held_by_hooks(group: Json, hooks: Sequence[str]) -> Iterator[str]:
    if held := instances_in(group, "Terminating:Wait"):
        yield f"{listed(hooks) or 'A lifecycle hook'} holds {listed(held)} in Terminating:Wait."


def retained(pool: str, group: Json) -> Finding | None:
    if not (kept := instances_in(group, "Terminating:Retained")):
        return None
    message = f"{pool} retains {listed(kept)}, since a lifecycle hook was abandoned."
    fix = "Finish that hook's work, and terminate them yourself."
    return Finding(FindingCode.LIFECYCLE_HOOK, message, (pool,), fix, blocking=True)


def in_standby(pool: str, group: Json) -> Finding | None:
    if not (standby := instances_in(group, "Standby")):
        return None
    message = f"{pool} has {listed(standby)} in standby, which its size neither counts nor removes."
    return forbidden(pool, message, "Take them out of standby, or detach them.")


def weighted(pool: str, group: Json) -> Finding | None:
    overrides = at(group, "MixedInstancesPolicy.LaunchTemplate.Overrides") or ()
    weights = {each.get("WeightedCapacity", "1") for each in (*overrides, *group["Instances"])}
    if (unit := group.get("DesiredCapacityType", "units")) == "units" and weights <= {"1"}:
        return None
    message = f"The size of {pool} is weighted capacity, in {unit}, and not a number of machines."
    fix = Advice(
        "Only a whole group can go, by ", Verb("scale_to_zero"), " or ", Verb("delete"), "."
    )
    return forbidden(pool, message, fix)


def ceiling(pool: str, group: Json, note: Note, capacity: int) -> Ceiling | None:
    if LAUNCH not in {*suspended_in(group)} - note.ours:
        return None
    message = f"{pool} cannot grow, since someone else has suspended its Launch process."
    return Ceiling(capacity, forbidden(pool, message, "Find out why, and resume it."))
