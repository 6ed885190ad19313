"""Putting back what was deleted for a cluster that then stays.

Each manifest is kept in the cluster before its object goes, so that a later call can do it too.
"""

import json
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple, Self

from nodepools._engine import objects
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.objects import Collection, Item
from nodepools._engine.scope import Reporter
from nodepools._engine.teardown import kinds, rights
from nodepools._kube import API_SERVER, ApiError
from nodepools._kube.client import RBAC_DENIAL, Object, answer_or_refusal
from nodepools._model.errors import NodePoolError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed
from nodepools._runtime import Polling
from nodepools.events import Changed

_NAME = "nodepools-teardown"
_COLLECTION = "/api/v1/namespaces/kube-system/configmaps"
_FORMAT = 1
_ABANDONED_AFTER = 24 * 3600.0
"""By then, whatever is still missing may be meant to be."""
_LONGEST_WAIT = 300.0
_AUTHORED = ("name", "namespace", "labels", "annotations", "ownerReferences")


class Entry(NamedTuple):
    at: float
    item: Item

    @classmethod
    def of(cls, item: Item, at: float) -> Self:
        metadata = {key: item.body["metadata"][key] for key in _AUTHORED if item[f"metadata.{key}"]}
        collection = item.collection
        manifest = {"apiVersion": collection.api_version, "kind": collection.kind}
        return cls(at, Item(collection, manifest | {"metadata": metadata, "spec": item["spec"]}))

    def encode(self) -> str:
        stored = {"v": _FORMAT, "at": self.at, "object": self.item.body}
        return json.dumps(stored, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self | None:
        """Return None for an entry that is damaged, or in a format that is new to us."""
        try:
            stored = json.loads(text)
        except ValueError:
            return None
        match stored:
            case {
                "v": 1,
                "at": int() | float() as at,
                "object": {"apiVersion": str(api), "kind": str(name), "metadata": {"name": str()}},
            } if kind := kinds.kind_of(api, name):
                collection = Collection(api, name, kind.plural, kind.namespaced)
                return cls(at, Item(collection, stored["object"]))
        return None


class Undo(Reporter):
    def __init__(self, cluster: ClusterScope) -> None:
        self._cluster = cluster
        self.is_due = False
        """Whether a failure means that the cluster stays, and not only that this call is unfit."""
        self._entries: dict[str, Entry] = {}
        """By the UID that the object had."""
        self._stored: set[str] = set()
        self._restored: list[Item] = []
        self._failures: dict[str, str] = {}

    @property
    def is_empty(self) -> bool:
        return not self._entries

    async def plan(self, doomed: Sequence[Item]) -> list[Finding]:
        """Read what earlier calls have kept, and say what could not be put back."""
        found = await self._request("GET", f"{_COLLECTION}/{_NAME}")
        findings = self._adopt(found.get("data") or {}) if isinstance(found, dict) else []
        authored = [*filter(_is_authored, doomed)]
        for right in await rights.lacking(self._cluster, "create", authored):
            findings.append(right.missing(", so cannot put them back if the cloud refuses"))
        if authored and isinstance(found, ApiError) and not found.says_absent:
            findings.append(_not_kept(found))
        return findings

    async def keep(self, doomed: Iterable[Item]) -> None:
        """Remember those that we are about to delete. Others' deletions are not ours to undo."""
        now = self._cluster.ctx.clock.time()
        new = {
            item.uid: Entry.of(item, now)
            for item in doomed
            if _is_authored(item) and not item.terminating and item.uid not in self._entries
        }
        if not new:
            return
        self._entries |= new
        data = {uid: entry.encode() for uid, entry in new.items()}
        answer = await self._request(
            "POST", _COLLECTION, {"metadata": {"name": _NAME}, "data": data}
        )
        if isinstance(answer, ApiError):
            answer = await self._request("PATCH", f"{_COLLECTION}/{_NAME}", {"data": data})
        if isinstance(answer, ApiError):
            self._cluster.ctx.notice(_not_kept(answer))
        else:
            self._stored |= new.keys()

    async def put_back(self) -> None:
        polling = Polling(self._cluster.ctx.clock)
        owners = set(self._entries)
        while True:
            for uid in self._in_order():
                item = self._entries[uid].item
                # Its owner is put back too, and makes it again.
                derived = any(owner["uid"] in owners for owner in item.owners)
                if uid not in self._failures and (derived or await self._create(uid)):
                    await self._forget(uid)
            going = [str(e.item) for uid, e in self._entries.items() if uid not in self._failures]
            if not going or polling.elapsed > _LONGEST_WAIT:
                return
            await polling.wait(f"{listed(going, most=2)} to be gone, and then be put back")

    def amend_error(self, error: NodePoolError) -> None:
        """Say what is back, and what is not."""
        found = []
        if names := tuple(map(str, self._restored)):
            message = (
                f"The cluster stays, so {listed(names, most=len(names))} had to be created again. "
                "The cloud makes new load balancers, whose addresses may differ."
            )
            fix = "Check the DNS records and allow-lists that name the old ones."
            found.append(Finding(FindingCode.PUT_BACK, message, names, fix))
        if names := tuple(dict.fromkeys(str(entry.item) for entry in self._entries.values())):
            message = f"Taken by the teardown, and not put back: {listed(names, len(names))}."
            message += "".join(
                f" {why.rstrip('.')}." for why in dict.fromkeys(self._failures.values())
            )
            fix = "If the cluster is to stay, create them again"
            if self._entries.keys() <= self._stored:
                fix += f" from the ConfigMap kube-system/{_NAME}"
            found.append(Finding(FindingCode.NOT_PUT_BACK, message, names, f"{fix}."))
        if found and not self._cluster.is_going:
            error.findings += tuple(found)

    def _adopt(self, data: dict[str, str]) -> list[Finding]:
        now = self._cluster.ctx.clock.time()
        for uid, text in data.items():
            if not (entry := Entry.decode(text)):
                message = f"{uid} in the ConfigMap {_NAME} is damaged, or from a newer nodepools."
                fix = "Upgrade nodepools, or remove that key."
                where = (f"configmap/kube-system/{_NAME}",)
                return [Finding(FindingCode.UNREADABLE_RECORD, message, where, fix, blocking=True)]
            if now - entry.at < _ABANDONED_AFTER:
                self._entries[uid] = entry
                self._stored.add(uid)
        return []

    def _in_order(self) -> list[str]:
        """What others refer to comes first, and of two objects of one name the later."""

        def rank(uid: str) -> tuple[int, float]:
            at, item = self._entries[uid]
            kind = kinds.kind_of(item.collection.api_version, item.collection.kind)
            return kinds.REMOVED.index(kind), at

        return sorted(self._entries, key=rank, reverse=True)

    async def _create(self, uid: str) -> bool:
        """Return whether it is there now."""
        item = self._entries[uid].item
        path = item.collection.path(item.namespace)
        present = await objects.items(
            self._cluster, item.collection, item.namespace, metadata_only=True
        )
        if namesake := next((each for each in present if str(each) == str(item)), None):
            return not namesake.terminating
        answer = await self._request("POST", path, item.body)
        if isinstance(answer, ApiError) and answer.status == 422 and item["kind"] == "Service":
            answer = await self._request("POST", path, _without_allocations(item.body))
        if isinstance(answer, ApiError) and answer.status != 409:
            self._failures[uid] = answer.said
            return False
        self._restored.append(item)
        self._cluster.ctx.emit(Changed(str(item), "put it back"))
        return True

    async def _forget(self, uid: str) -> None:
        del self._entries[uid]
        if uid in self._stored:
            await self._request("PATCH", f"{_COLLECTION}/{_NAME}", {"data": {uid: None}})

    async def _request(self, method: str, path: str, body: object = None) -> Object | ApiError:
        """Return the server's answer, or its refusal."""
        send = partial(self._cluster.kube.request, method, path, body=body)
        return await self._cluster.ctx.fetch(API_SERVER, partial(answer_or_refusal, send))


def _is_authored(item: Item) -> bool:
    kind = kinds.kind_of(item.collection.api_version, item.collection.kind)
    return bool(kind and kind.is_authored(item))


def _without_allocations(service: Object) -> Object:
    """Another Service may have been given its cluster address, or a port, in the meantime."""
    allocated = ("clusterIP", "clusterIPs", "healthCheckNodePort", "nodePort")

    def freed(fields: Object) -> Object:
        return {key: value for key, value in fields.items() if key not in allocated}

    ports = [*map(freed, service["spec"].get("ports") or ())]
    return service | {"spec": freed(service["spec"]) | {"ports": ports}}


def _not_kept(refusal: ApiError) -> Finding:
    message = "A later call could not put back what this one deletes"
    if not re.search(RBAC_DENIAL, refusal.said):
        return Finding(FindingCode.MISSING_RIGHT, f"{message}: {refusal.said}")
    fix = f"Grant get, create and patch on the ConfigMap kube-system/{_NAME}."
    return Finding(FindingCode.MISSING_RIGHT, f"{message}.", fix=fix)
