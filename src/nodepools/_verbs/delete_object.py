"""`delete_object`: gone means that its dependents are gone too."""

from collections.abc import Iterable
from dataclasses import dataclass

from nodepools._engine import objects
from nodepools._engine.absence import unless_cluster_gone, until_cluster_gone
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import require_right_cluster
from nodepools._engine.objects import Collection, Item, Object, Reference
from nodepools._engine.operation import Operation, accept
from nodepools._model.errors import InvalidInputError, NotFoundError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan
from nodepools._model.values import counted, listed
from nodepools._model.wording import Step
from nodepools._runtime import Polling


@dataclass(frozen=True)
class DeleteObject(Operation[ClusterScope]):
    api_version: str
    kind: str
    name: str
    namespace: str | None = None
    missing_ok: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._reference()

    async def run(self, cluster: ClusterScope) -> None:
        family = _Family(cluster, self._reference())
        accept(cluster.ctx, plan := await self._plan(cluster, family))
        if plan.steps and not await unless_cluster_gone(cluster, family.delete):
            await until_cluster_gone(cluster, accepted=True)

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await self._plan(cluster, _Family(cluster, self._reference()))

    async def _plan(self, cluster: ClusterScope, family: "_Family") -> Plan:
        await cluster.exists(missing_ok=self.missing_ok)
        if cluster.absence:
            return Plan(findings=(cluster.absence,))
        await require_right_cluster(cluster)
        return await family.plan(missing_ok=self.missing_ok)

    def _reference(self) -> Reference:
        return Reference.checked(self.api_version, self.kind, self.name, self.namespace)


class _Family:
    """An object, and all that hangs on it."""

    _collection: Collection

    def __init__(self, cluster: ClusterScope, reference: Reference) -> None:
        self.cluster = cluster
        self._reference = reference
        self._item: Item | None = None
        self._dependents: list[Item] = []
        self._doomed: set[str] = set()
        """The UIDs of the object, and of all that ever hung on it alone."""

    async def plan(self, *, missing_ok: bool) -> Plan:
        self._collection = await self._find_collection()
        self._item = await self._read()
        findings = await self._find_dependents()
        if not self._item:
            findings.append(self._absence(missing_ok))
        remaining = [*filter(None, [self._item]), *self._dependents]
        if remaining:
            findings += await objects.unavailable_apis(self.cluster)
        return Plan(tuple(Step(f"delete {item}") for item in remaining), tuple(findings))

    async def delete(self) -> bool:
        cluster = self.cluster
        if self._item and not self._item.terminating:
            await objects.delete(cluster, self._item, "Foreground")
        polling = Polling(cluster.ctx.clock)
        while remaining := await self._remaining():
            causes = [
                *await objects.unavailable_apis(cluster),
                *_complaints(remaining[0]),
                *(item.why_it_remains() for item in remaining),
            ]
            reason = f"{listed(map(str, remaining), most=2)} to be gone"
            await polling.wait(reason, explain=causes.copy)
        return True

    async def _find_collection(self) -> Collection:
        collection = await objects.collection_of(self.cluster, self._reference)
        if collection.namespaced != bool(self._reference.namespace):
            need = "needs" if collection.namespaced else "takes no"
            raise InvalidInputError(f"A {collection.kind} {need} namespace=.")
        return collection

    async def _read(self) -> Item | None:
        path = self._collection.path(self._reference.namespace, self._reference.name)
        body = await objects.get(self.cluster, path)
        return Item(self._collection, body) if body else None

    def _absence(self, missing_ok: bool) -> Finding:
        _, _, name, namespace = self._reference
        where = f"the namespace {namespace} of " if namespace else ""
        message = f"There is no {self._collection.kind} {name} in {where}{self.cluster.id}."
        if not missing_ok:
            raise NotFoundError(message)
        return Finding(FindingCode.OBJECT_ABSENT, message)

    async def _find_dependents(self) -> list[Finding]:
        """Search every kind, since Kubernetes itself waits only for those that ask it to."""
        candidates, unread = await self._list_every_kind()
        # An earlier delete may have removed the object and left its dependents.
        owners = (owner for item in candidates for owner in item.owners)
        self._doomed = {owner["uid"] for owner in owners if self._is_named_by(owner)}
        self._doomed |= {self._item.uid} if self._item else set()
        self._dependents = self._doomed_among(candidates)
        message = f"Cannot list {counted(len(unread), 'kind')} for dependents: {listed(unread)}."
        return [Finding(FindingCode.DEPENDENTS_UNKNOWN, message)] if unread else []

    async def _list_every_kind(self) -> tuple[list[Item], list[str]]:
        """Return the objects, and the names of what could not be listed in any version."""
        cluster, namespace = self.cluster, self._reference.namespace
        listings: dict[str, list[Item] | None] = {}
        for version in await objects.api_versions(cluster):
            if (collections := await objects.collections_in(cluster, version)) is None:
                listings[f"those of {version}"] = None
            for each in collections or ():
                if (each.namespaced or not namespace) and listings.get(each.resource) is None:
                    listings[each.resource] = await objects.metadata_in(cluster, each, namespace)
        found = [item for listing in listings.values() for item in listing or ()]
        return found, [name for name, listing in listings.items() if listing is None]

    def _is_named_by(self, owner: Object) -> bool:
        ours = self._collection
        same_group = owner["apiVersion"].rpartition("/")[0] == ours.api_version.rpartition("/")[0]
        return same_group and (owner["kind"], owner["name"]) == (ours.kind, self._reference.name)

    async def _remaining(self) -> list[Item]:
        item = await self._read()
        candidates: list[Item] = []
        for collection in dict.fromkeys(each.collection for each in self._dependents):
            if await objects.has_kind(self.cluster, collection):
                candidates += await self._list(collection)
        ours = [item] if item and item.uid in self._doomed else []
        return [*ours, *self._doomed_among(candidates)]

    async def _list(self, collection: Collection) -> list[Item]:
        namespace = self._reference.namespace
        return await objects.items(self.cluster, collection, namespace, metadata_only=True)

    def _doomed_among(self, candidates: Iterable[Item]) -> list[Item]:
        """An object that has another owner too is going to stay."""
        undecided = [item for item in candidates if item.owners]
        doomed: list[Item] = []
        while more := [i for i in undecided if all(o["uid"] in self._doomed for o in i.owners)]:
            doomed += more
            self._doomed |= (uids := {item.uid for item in more})
            undecided = [item for item in undecided if item.uid not in uids]
        return doomed


def _complaints(item: Item) -> list[Finding]:
    """A namespace's status says what is left in it."""
    conditions = item["status.conditions"] if item.collection.kind == "Namespace" else None
    return [
        Finding(
            FindingCode.OBJECT_REMAINS, f"{item}: {each.get('message', each['type'])}", (str(item),)
        )
        for each in conditions or ()
        if each["status"] == "True"
    ]
