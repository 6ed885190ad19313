"""Whether the last operation on a pool or a cluster was of some kind, and failed.

A description says only that something failed. What it was, only a preview of the API tells.
"""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from nodepools import AccessDeniedError, OperationFailedError
from nodepools.provider import ResourceId
from nodepools_aks import shapes
from nodepools_aks.api import AksApi, Json
from nodepools_aks.errors import Missing, explanation
from nodepools_aks.ids import resource_id

_LATEST = "operations/latest?api-version=2026-08-02-preview"


class Kind(Enum):
    """Each is a pattern for `operationType/subOperationType`. The latter may be empty."""

    PUT = r"PutAgentPool\w*/\w*"
    RESIZE = r"PutAgentPool\w*/(Scaling)?"
    UPDATE = r"PutAgentPool\w*/(Updating)?"
    DELETE_MACHINES = r"\w*Delete\w*Machine.*"
    DELETE = r"Delete(AgentPool|ManagedCluster)(?!\w*Machine).*"


def failure(
    api: AksApi, subject: ResourceId, resource: Mapping[str, Any], kind: Kind
) -> str | None:
    """Return the reason, if so. `resource` is the subject's description."""
    properties = resource["properties"]
    if properties.get("provisioningState", "").lower() != "failed":
        return None
    error = properties.get("status", {}).get("provisioningError", {})
    if latest := _latest(api, subject):
        name = f"{latest['operationType']}/{latest.get('subOperationType', '')}"
        matches = latest["status"] == "Failed" and re.fullmatch(kind.value, name, re.IGNORECASE)
        error = latest.get("error") or error
    else:  # Some codes name the operation, like DeleteVMSSAgentPoolFailed.
        was_delete = str(error.get("code")).startswith("Delete")
        matches = kind is (Kind.DELETE if was_delete else Kind.PUT)
    return (explanation(error) or "AKS gives no reason") if matches else None


def _latest(api: AksApi, subject: ResourceId) -> Json | None:
    try:
        latest = api.get_at(f"{resource_id(subject)}/{_LATEST}", str(subject), shapes.OPERATION)
    except (AccessDeniedError, Missing, OperationFailedError):  # Previews are withdrawn in time.
        return None
    name = latest.get("operationType", "")
    # A cluster's operations include those of its pools.
    return latest if name and (subject.pool or "agentpool" not in name.lower()) else None
