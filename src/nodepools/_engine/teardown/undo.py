"""Putting back what was deleted for a cluster that then stays.

Each manifest is kept in the cluster before its object goes, so that a later call can do it too.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from nodepools._engine import objects
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.config_map import COLLECTION
from nodepools._engine.objects import Collection, Item
from nodepools._engine.scope import Reporter
from nodepools._engine.teardown import kinds, record, rights
from nodepools._engine.teardown.lease import Lease
from nodepools._kube import API_SERVER, ApiError
from nodepools._kube.client import Object
from nodepools._model.errors import NodePoolError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed

_FORMAT = 1
_ABOUT_TO_GO = 120.0
"""For so long after it has kept an object, another call may still be about to delete it."""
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


class _OutOfTime(Exception):
    """Too little of the lease is left for a write."""


class Undo(Reporter):
    def __init__(self, cluster: ClusterScope) -> None:
        self._cluster = cluster
        self.is_due = False
        """Whether a failure means that the cluster stays, and not only that this call is unfit."""
        self.lease = Lease(cluster)
        self.held_back = ""
        """Why nothing more may be put back, if that is another call's doing."""
        self._entries: dict[str, Entry] = {}
        """By the UID that the object had."""
        self._stored: set[str] = set()
        self._kept: set[str] = set()
        """By this call."""
        self._settled: set[str] = set()
        self._restored: list[Item] = []
        self._failures: dict[str, str] = {}

    @property
    def is_empty(self) -> bool:
        return not self._entries

    @property
    def awaited(self) -> list[str]:
        """What is still to be put back, and can be."""
        return [str(e.item) for uid, e in self._entries.items() if uid not in self._failures]

    async def plan(self, doomed: Sequence[Item]) -> list[Finding]:
        """Read what earlier calls have kept, and say what could not be put back."""
        found = await self._request("GET", record.PATH)
        findings = self._take_in(found)
        authored = [*filter(_is_authored, doomed)]
        for right in await rights.lacking(self._cluster, "create", authored):
            findings.append(right.missing(", so cannot put them back if the cloud refuses"))
        if authored and isinstance(found, ApiError) and not found.says_absent:
            findings.append(record.refused(found))
        return findings

    async def refresh(self) -> None:
        """Read the leases, and what other calls have taken meanwhile."""
        found = await self._request("GET", record.PATH)
        refuse_blockers(f"delete {self._cluster.id}", self._take_in(found))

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
        self._kept |= new.keys()
        data = {uid: entry.encode() for uid, entry in new.items()}
        answer = await self._request(
            "POST", COLLECTION, {"metadata": {"name": record.NAME}, "data": data}
        )
        if isinstance(answer, ApiError):
            answer = await self._request("PATCH", record.PATH, {"data": data})
        if isinstance(answer, ApiError):
            self._cluster.ctx.notice(record.refused(answer))
        else:
            self._stored |= new.keys()

    async def put_back(self) -> None:
        """Create those that are gone, for as long as the lease lasts."""
        owners = {*self._entries, *self._settled}
        with suppress(_OutOfTime):
            for uid in self._in_order():
                # Its owner is put back too, and makes it again.
                derived = any(owner["uid"] in owners for owner in self._entries[uid].item.owners)
                if derived:
                    await self._forget(uid)
                elif uid not in self._failures:
                    await self._put_back(uid)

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
            reasons = dict.fromkeys(filter(None, (*self._failures.values(), self.held_back)))
            message += "".join(f" {why.rstrip('.')}." for why in reasons)
            fix = "If the cluster is to stay, create them again"
            if self._entries.keys() <= self._stored:
                fix += f" from the ConfigMap kube-system/{record.NAME}"
            found.append(Finding(FindingCode.NOT_PUT_BACK, message, names, f"{fix}."))
        if found and not self._cluster.is_going:
            error.findings += tuple(found)

    def _take_in(self, found: Object | ApiError) -> list[Finding]:
        if isinstance(found, ApiError):
            return self.lease.observe(None)
        now = self._cluster.ctx.clock.time()
        for uid, text in (found.get("data") or {}).items():
            if not (entry := Entry.decode(text)):
                return [record.unreadable(uid)]
            if now - entry.at < record.ABANDONED_AFTER and uid not in self._settled:
                self._entries[uid] = entry
                self._stored.add(uid)
        return self.lease.observe(found)

    def _in_order(self) -> list[str]:
        """What others refer to comes first, and of two objects of one name the later."""

        def rank(uid: str) -> tuple[int, float]:
            at, item = self._entries[uid]
            kind = kinds.kind_of(item.collection.api_version, item.collection.kind)
            return kinds.REMOVED.index(kind), at

        return sorted(self._entries, key=rank, reverse=True)

    async def _put_back(self, uid: str) -> None:
        at, item = self._entries[uid]
        present = await objects.items(
            self._cluster, item.collection, item.namespace, metadata_only=True
        )
        namesake = next((each for each in present if str(each) == str(item)), None)
        if namesake is None:
            await self._create(uid, item)
        elif not namesake.terminating:
            is_recent = self._cluster.ctx.clock.time() - at < _ABOUT_TO_GO
            if namesake.uid == uid and uid not in self._kept and is_recent:
                self._stored.discard(uid)  # That call's manifest is its way back.
            await self._forget(uid)

    async def _create(self, uid: str, item: Item) -> None:
        refusal = await self._post(item, item.body)
        if refusal and refusal.status == 422 and item["kind"] == "Service":
            refusal = await self._post(item, _without_allocations(item.body))
        if refusal:
            self._failures[uid] = refusal.said
            return
        self._restored.append(item)
        await self._forget(uid)

    async def _post(self, item: Item, body: Object) -> ApiError | None:
        post = record.request(self._cluster, "POST", item.collection.path(item.namespace), body)

        def send() -> None:
            if self.lease.is_running_out:
                raise _OutOfTime
            # A conflict may be with our own first attempt, whose answer was lost.
            if isinstance(answer := post(), ApiError) and answer.status != 409:
                raise answer

        try:
            await objects.write(self._cluster, item, "put it back", send)
        except ApiError as refusal:
            return refusal
        return None

    async def _forget(self, uid: str) -> None:
        del self._entries[uid]
        self._settled.add(uid)
        if uid in self._stored:
            await self._request("PATCH", record.PATH, {"data": {uid: None}})

    async def _request(self, method: str, path: str, body: object = None) -> Object | ApiError:
        send = record.request(self._cluster, method, path, body)
        return await self._cluster.ctx.fetch(API_SERVER, send)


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
