"""AKS's operations: starting one, following it, and learning how the last one ended.

A description says only that something failed. What it was, only a preview of the API tells.
"""

import re
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

from nodepools.provider import Json, Poll, ResourceId, follow, unless_refused
from nodepools_aks import shapes
from nodepools_aks.client import AksClient
from nodepools_aks.errors import explanation, translated
from nodepools_aks.ids import arm_id, names

_NO_REASON = "AKS gives no reason"
LATEST = "operations/latest?api-version=2026-08-02-preview"


class Kind(Enum):
    """Each is a pattern for `operationType/subOperationType`. The latter may be empty."""

    PUT = r"PutAgentPool\w*/\w*"
    RESIZE = r"PutAgentPool\w*/(Scaling)?"
    UPDATE = r"PutAgentPool\w*/(Updating)?"
    DELETE_MACHINES = r"\w*Delete\w*Machine.*"
    DELETE = r"Delete(AgentPool|ManagedCluster)(?!\w*Machine).*"


def if_unchanged(etag: str | None) -> Json:
    """Return the SDK's arguments for `If-Match`.

    Its own `etag` would add quotes. AKS documents the eTag as it was read, and may compare it so.
    """
    return {"headers": {"If-Match": etag or "*"}}


def start(
    client: AksClient, method: Callable[..., Any], subject: ResourceId, *body: Json, **options: Any
) -> Poll | None:
    """Call a `begin_` method, without the SDK's poller and its thread."""

    def link(response: Any, *_: object) -> Any:
        return response.http_response.headers.get("Azure-AsyncOperation")

    def outcome() -> str | None:
        operation = client.get_at(url, f"an operation on {subject}", shapes.OPERATION)
        status, error = operation["status"], operation.get("error", {})
        superseded = str(error.get("code")).startswith(("AKSOperationPreempted", "Canceled"))
        if status == "Failed" and not superseded:
            return explanation(error) or _NO_REASON
        return "" if status in ("Succeeded", "Failed", "Canceled") else None

    with translated(subject):
        url = method(*names(subject), *body, polling=False, cls=link, **options).result()
    return follow(f"AKS's operation on {subject}", outcome) if url else None


def last_failure(
    client: AksClient, subject: ResourceId, resource: Mapping[str, Any], kind: Kind
) -> str | None:
    """Return why the last operation failed, if it was of this kind. `resource` is its subject."""
    properties = resource["properties"]
    if properties.get("provisioningState", "").lower() != "failed":
        return None
    error = properties.get("status", {}).get("provisioningError", {})
    if latest := _latest(client, subject):
        name = f"{latest['operationType']}/{latest.get('subOperationType', '')}"
        matches = latest["status"] == "Failed" and re.fullmatch(kind.value, name, re.IGNORECASE)
        error = latest.get("error") or error
    else:  # Some codes name the operation, like DeleteVMSSAgentPoolFailed.
        was_delete = str(error.get("code")).startswith("Delete")
        matches = kind is (Kind.DELETE if was_delete else Kind.PUT)
    return (explanation(error) or _NO_REASON) if matches else None


def _latest(client: AksClient, subject: ResourceId) -> Json | None:
    link = f"{arm_id(subject)}/{LATEST}"  # Previews are withdrawn in time.
    latest = unless_refused(client.get_at, link, subject, shapes.OPERATION) or {}
    name = latest.get("operationType", "")
    # A cluster's operations include those of its pools.
    return latest if name and (subject.pool or "agentpool" not in name.lower()) else None
