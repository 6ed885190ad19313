"""Management locks, which are Azure's deletion protection.

A lock holds for all that lies below its scope. One on the node resource group stops nothing at
first: AKS accepts the request, and fails when it gets to the machines.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

from nodepools import Finding, FindingCode
from nodepools.provider import Intent, Json, ResourceId, listed
from nodepools_aks import shapes
from nodepools_aks.client import AksClient
from nodepools_aks.errors import locked
from nodepools_aks.ids import arm_id

_LOCKS = "/providers/Microsoft.Authorization/locks"

_Listings: TypeAlias = dict[str, list[Json] | None]
"""The locks found at each scope, or None if that was denied."""


@dataclass(frozen=True, order=True)
class _Lock:
    scope: str
    name: str
    level: str

    def covers(self, resource: str) -> bool:
        return f"{resource.lower()}/".startswith(f"{self.scope}/")

    def lies_in(self, resource: str) -> bool:
        return self.scope.startswith(f"{resource.lower()}/")

    def finding(self, subject: ResourceId) -> Finding:
        message = f"The {self.level} lock {self.name!r} on {self.scope} protects {subject}."
        return locked(subject, message)


def on_pool(client: AksClient, pool: ResourceId, intent: Intent) -> list[Finding]:
    listings, node_group = _list(client, pool.cluster), client.node_group(pool.cluster)
    findings = []
    for lock in _locks(listings):
        on_machines = node_group and lock.covers(node_group)
        if lock.covers(arm_id(pool)) or on_machines:
            if lock.level == "ReadOnly" or intent is Intent.DELETE:
                findings.append(lock.finding(pool))
            elif on_machines and intent is not Intent.UPDATE:
                warning = lock.finding(pool)
                message = f"{warning.message} AKS may fail to remove its machines."
                findings.append(replace(warning, message=message, blocking=False))
    if intent is Intent.DELETE:
        # A role often ends at the cluster's group, and a refusal costs a pool only its drain.
        findings += _doubt(pool, listings, blocking=listings[arm_id(pool.cluster)] is None)
    return findings


def on_cluster(client: AksClient, cluster: ResourceId) -> list[Finding]:
    listings = _list(client, cluster)
    deleted = [each for each in (arm_id(cluster), client.node_group(cluster)) if each]
    findings = [
        lock.finding(cluster)
        for lock in _locks(listings)
        if any(lock.covers(each) or lock.lies_in(each) for each in deleted)
    ]
    return findings + _doubt(cluster, listings, blocking=True)


def _doubt(subject: ResourceId, listings: _Listings, *, blocking: bool) -> list[Finding]:
    if not (unread := [scope for scope, found in listings.items() if found is None]):
        return []
    message = f"A lock may protect {subject}: those on {listed(unread)} cannot be read."
    fix = "Grant Microsoft.Authorization/locks/read there."
    return [Finding(FindingCode.LOCKS_UNKNOWN, message, (str(subject),), fix, blocking)]


def _list(client: AksClient, cluster: ResourceId) -> _Listings:
    """Ask at every scope: a listing need not show the locks that are inherited."""
    above = [arm_id(replace(cluster, parts=cluster.parts[:length])) for length in (1, 2)]
    scopes = filter(None, (*above, arm_id(cluster), client.node_group(cluster)))
    return {scope: _list_at(client, scope, below=scope not in above) for scope in scopes}


def _list_at(client: AksClient, scope: str, *, below: bool) -> list[Json] | None:
    query = {"api-version": "2020-05-01"} | ({} if below else {"$filter": "atScope()"})
    return client.list_once(scope + _LOCKS, query, shapes.LOCK)


def _locks(listings: _Listings) -> list[_Lock]:
    return sorted({_lock(each) for found in listings.values() for each in found or ()})


def _lock(lock: Json) -> _Lock:
    scope = lock["id"].lower().rpartition(_LOCKS.lower())[0]
    return _Lock(scope, lock["name"], lock["properties"]["level"])
