"""What holds data in a node resource group.

Each kind is asked for by itself: the list of all resources leaves out, without a word, those that
the caller may not read.
"""

from nodepools import AccessDeniedError, OperationFailedError
from nodepools.provider import Stores, listed
from nodepools_aks import shapes
from nodepools_aks.api import AksApi, Json
from nodepools_aks.errors import Missing

_DISKS = "Microsoft.Compute/disks"
_SNAPSHOTS = "Microsoft.Compute/snapshots"
_ACCOUNTS = "Microsoft.Storage/storageAccounts"
_IN_ACCOUNT = {"file": "fileServices/default/shares", "blob": "blobServices/default/containers"}
_VERSIONS = {_DISKS: "2024-03-02", _SNAPSHOTS: "2024-03-02", _ACCOUNTS: "2023-05-01"}


def stores_in(api: AksApi, group: str) -> Stores:
    ids: list[str] = []
    denied = []
    for kind in _VERSIONS:
        try:
            found = _list(api, f"{group}/providers/{kind}", kind)
        except (AccessDeniedError, OperationFailedError):
            denied.append(f"{kind}/read")
            continue
        for each in found:
            if kind == _ACCOUNTS:
                ids += _contents(api, each)
            elif kind == _SNAPSHOTS or not _is_os_disk(each):
                ids.append(each["id"])
    return Stores(tuple(ids), f"Azure refuses {listed(denied)}" if denied else None)


def _is_os_disk(disk: Json) -> bool:
    """A volume that was restored from a system's snapshot has an `osType` too."""
    return "osType" in disk.get("properties", {}) and not _is_a_drivers(disk)


def _is_a_drivers(resource: Json) -> bool:
    return "k8s-azure-created-by" in resource.get("tags", {})


def _contents(api: AksApi, account: Json) -> list[str]:
    """A driver leaves its account behind when the last volume has gone. Others may hold tables."""
    served = account.get("properties", {}).get("primaryEndpoints", {})
    paths = [f"{account['id']}/{path}" for key, path in _IN_ACCOUNT.items() if key in served]
    if not (paths and _is_a_drivers(account)):
        return [account["id"]]
    try:
        return [each["id"] for path in paths for each in _list(api, path, _ACCOUNTS)]
    except (AccessDeniedError, OperationFailedError):
        return [account["id"]]


def _list(api: AksApi, path: str, kind: str) -> list[Json]:
    try:
        return api.list_at(path, {"api-version": _VERSIONS[kind]}, shapes.STORE)
    except Missing:
        return []
