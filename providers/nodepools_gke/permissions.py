"""Asking beforehand for the permissions that a removal needs only at its end."""

from nodepools import Finding, FindingCode, NodePoolError
from nodepools.provider import Advice, ResourceId, RetryableError, allow
from nodepools_gke.client import GkeClient

UPDATE_POOLS = "container.clusters.update"
DELETE_CLUSTER = "container.clusters.delete"
UPDATE_GROUPS = "compute.instanceGroupManagers.update"

_WAIVER = allow(FindingCode.MISSING_RIGHT)
# Each has just been used. If the project does not show it, it was granted on a condition, which
# a question about the project cannot see, and the other may have been too.
_WITNESSES = {
    UPDATE_POOLS: "container.clusters.get",
    DELETE_CLUSTER: "container.clusters.get",
    UPDATE_GROUPS: "compute.instanceGroupManagers.get",
}


def lacking(client: GkeClient, subject: ResourceId, permission: str, purpose: str) -> list[Finding]:
    project = subject.parts[0]
    held = client.once("permissions", lambda: _held(client, project))
    if permission in held or _WITNESSES[permission] not in held:
        return []
    message = f"The caller lacks {permission} in project {project}, to {purpose} {subject}."
    fix = Advice("Grant it. If an IAM condition already does, pass ", _WAIVER, ".")
    return [Finding(FindingCode.MISSING_RIGHT, message, (str(subject),), fix, blocking=True)]


def _held(client: GkeClient, project: str) -> list[object]:
    """The question takes no permission, but its API may be disabled or out of reach."""
    body = {"permissions": sorted({*_WITNESSES, *_WITNESSES.values()})}
    path = f"v1/projects/{project}:testIamPermissions"
    try:
        held = client.rest("cloudresourcemanager", "POST", path, body).get("permissions")
    except (NodePoolError, RetryableError):
        return []
    return held if isinstance(held, list) else []
