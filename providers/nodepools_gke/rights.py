"""Asking beforehand for the permissions that a removal needs only at its end."""

from nodepools import Finding, FindingCode, NodePoolError
from nodepools.provider import ResourceId, RetryableError
from nodepools_gke.api import GkeApi

UPDATE_POOLS = "container.clusters.update"
DELETE_CLUSTER = "container.clusters.delete"
UPDATE_GROUPS = "compute.instanceGroupManagers.update"

# Each has just been used. If the project does not show it, it was granted on a condition, which
# a question about the project cannot see, and the other may have been too.
_WITNESSES = {
    UPDATE_POOLS: "container.clusters.get",
    DELETE_CLUSTER: "container.clusters.get",
    UPDATE_GROUPS: "compute.instanceGroupManagers.get",
}


def missing_right(api: GkeApi, subject: ResourceId, permission: str, purpose: str) -> list[Finding]:
    project = subject.parts[0]
    if api.permissions is None:
        api.permissions = _held(api, project)
    if permission in api.permissions or _WITNESSES[permission] not in api.permissions:
        return []
    message = f"The caller lacks {permission} in project {project}, to {purpose} {subject}."
    fix = "Grant it. If an IAM condition already does, pass allow={'missing-right'}."
    return [Finding(FindingCode.MISSING_RIGHT, message, (str(subject),), fix, blocking=True)]


def _held(api: GkeApi, project: str) -> list[object]:
    """The question takes no permission, but its API may be disabled or out of reach."""
    body = {"permissions": sorted({*_WITNESSES, *_WITNESSES.values()})}
    try:
        reply = api.rest(
            "cloudresourcemanager", "POST", f"v1/projects/{project}:testIamPermissions", body
        )
    except (NodePoolError, RetryableError):
        return []
    held = reply.get("permissions")
    return held if isinstance(held, list) else []
