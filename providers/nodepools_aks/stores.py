"""What holds data in a node resource group.

Each kind is asked for by itself: the list of all resources leaves out, without a word, those that
the caller may not read.
"""

from nodepools import AccessDeniedError, OperationFailedError
from nodepools.provider import Json, Stores, listed, unless_missing, unless_refused
from nodepools_aks import shapes
from nodepools_aks.client import AksClient

_DISKS = "Microsoft.Compute/disks"
_SNAPSHOTS = "Microsoft.Compute/snapshots"
_ACCOUNTS = "Microsoft.Storage/storageAccounts"
_IN_ACCOUNT = {"file": "fileServices/default/shares", "blob": "blobServices/default/containers"}
_VERSIONS = {_DISKS: "2024-03-02", _SNAPSHOTS: "2024-03-02", _ACCOUNTS: "2023-05-01"}


def stores_in(client: AksClient, group: str) -> Stores:
    ids: list[str] = []
    denied = []
    for kind in _VERSIONS:
        if (found := unless_refused(_list, client, f"{group}/providers/{kind}", kind)) is None:
            denied.append(f"{kind}/read")
        for each in found or ():
            if kind == _ACCOUNTS:
                ids += _contents(client, each)
            elif kind == _SNAPSHOTS or not _is_os_disk(each):
                ids.append(each["id"])
    return Stores(tuple(ids), f"Azure refuses {listed(denied)}" if denied else None)


def _is_os_disk(disk: Json) -> bool:
    """A volume that was restored from a system's snapshot has an `osType` too."""
    return "osType" in disk.get("properties", {}) and not _is_a_drivers(disk)


def _is_a_drivers(resource: Json) -> bool:
    return "k8s-azure-created-by" in resource.get("tags", {})


def _contents(client: AksClient, account: Json) -> list[str]:
    """A driver leaves its account behind when the last volume has gone. Others may hold tables."""
    served = account.get("properties", {}).get("primaryEndpoints", {})
    paths = [f"{account['id']}/{path}" for key, path in _IN_ACCOUNT.items() if key in served]
    if not (paths and _is_a_drivers(account)):
        return [account["id"]]
    try:
        return [each["id"] for path in paths for each in _list(client, path, _ACCOUNTS)]
    except (AccessDeniedError, OperationFailedError):
        return [account["id"]]


def _list(client: AksClient, path: str, kind: str) -> list[Json]:
    query = {"api-version": _VERSIONS[kind]}
    return unless_missing(client.list_at, path, query, shapes.STORE) or []
