"""Whether Azure will let the caller do something, asked before anything is taken away.

Only a certain "no" blocks. Where the question is denied or the answer is in doubt, the request
itself will tell.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from nodepools import Finding, FindingCode
from nodepools.provider import Json, ResourceId, unless_refused
from nodepools_aks import shapes
from nodepools_aks.client import AksClient
from nodepools_aks.ids import arm_id

_CLUSTERS = "Microsoft.ContainerService/managedClusters"
_EVERYONE = "00000000-0000-0000-0000-000000000000"


def lacking(client: AksClient, subject: ResourceId, verb: str) -> Iterator[Finding]:
    """`verb` is the end of an action on a pool or a cluster, such as `delete`."""
    kind = f"{_CLUSTERS}/agentPools" if subject.pool else _CLUSTERS
    action, objects = f"{kind}/{verb}", (str(subject),)
    # What holds for a cluster holds for its pools, but a role may be assigned on one pool.
    if all(_lacks(client, scope, action) for scope in (subject.cluster, subject)):
        message = f"These credentials lack {action} on {subject}."
        yield Finding(FindingCode.MISSING_RIGHT, message, objects, "Grant it.", blocking=True)
    for each in _list(client, subject.cluster, "denyAssignments", shapes.DENY_ASSIGNMENT):
        if _denies_everyone(denial := each["properties"], subject, action):
            name = denial.get("denyAssignmentName")
            message = f"The deny assignment {name!r} on {denial['scope']} forbids {action}."
            fix = "Lift the deny settings of the deployment stack or application that made it."
            yield Finding(FindingCode.DELETION_PROTECTION, message, objects, fix, blocking=True)


def _lacks(client: AksClient, scope: ResourceId, action: str) -> bool:
    roles = _list(client, scope, "permissions", shapes.PERMISSION)
    # We have just read the cluster. An answer without that right is not the whole truth.
    return _cover(roles, f"{_CLUSTERS}/read") and not _cover(roles, action)


def _denies_everyone(denial: Json, subject: ResourceId, action: str) -> bool:
    """With exclusions, it would take the caller's groups to tell, and only Entra ID has those."""
    scope, resource = denial["scope"].lower(), arm_id(subject).lower()
    is_above = resource.startswith(f"{scope}/") or not scope.startswith("/subscriptions/")
    permissions = [each for each in denial.get("permissions", ()) if not each.get("condition")]
    return (
        (scope == resource or (is_above and not denial.get("doNotApplyToChildScopes")))
        and any(each.get("id") == _EVERYONE for each in denial.get("principals", ()))
        and not (denial.get("excludePrincipals") or denial.get("condition"))
        and str(denial.get("denyAssignmentEffect")).lower() != "audit"
        and _cover(permissions, action)
    )


def _cover(permissions: list[Json], action: str) -> bool:
    def names(patterns: list[str]) -> bool:
        return any(fnmatchcase(action.lower(), each.lower()) for each in patterns)

    return any(
        names(each.get("actions", [])) and not names(each.get("notActions", []))
        for each in permissions
    )


def _list(client: AksClient, scope: ResourceId, what: str, shape: object) -> list[Json]:
    path = f"{arm_id(scope)}/providers/Microsoft.Authorization/{what}"
    return unless_refused(client.list_once, path, {"api-version": "2022-04-01"}, shape) or []
