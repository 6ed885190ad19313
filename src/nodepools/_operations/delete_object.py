"""`delete_object`: gone means that its dependents are gone too."""

from collections.abc import Iterable

from nodepools._model.errors import InvalidInputError, NodePoolError, NotFoundError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan
from nodepools._model.values import counted, listed
from nodepools._operations import objects
from nodepools._operations.absence import unless_cluster_gone, until_cluster_gone
from nodepools._operations.nodes import require_right_cluster
from nodepools._operations.objects import Collection, Item, Object, Reference
from nodepools._operations.options import Options
from nodepools._operations.session import Session
from nodepools._operations.work import Work
from nodepools._runtime import Polling


class DeleteObject(Work):
    def __init__(self, session: Session, reference: Reference, options: Options) -> None:
        super().__init__(session)
        self._reference = reference
        self._missing_ok = options.missing_ok
        self._collection: Collection
        self._item: Item | None = None
        self._dependents: list[Item] = []
        self._doomed: set[str] = set()
        """The UIDs of the object, and of all that ever hung on it alone."""

    async def plan(self) -> Plan:
        session = self.session
        try:
            await session.look(session.read)
        except NodePoolError:
            if not (session.absence and self._missing_ok):
                raise
            return Plan(findings=(session.absence,))
        await require_right_cluster(session)
        self._collection = await self._find_collection()
        self._item = await self._read()
        findings = await self._find_dependents()
        if not self._item:
            findings.append(self._absence())
        remaining = [*filter(None, [self._item]), *self._dependents]
        if remaining:
            findings += await objects.unavailable_apis(session)
        return Plan(tuple(f"delete {item}" for item in remaining), tuple(findings))

    async def carry_out(self) -> None:
        session = self.session
        if (self._item or self._dependents) and not await unless_cluster_gone(
            session, self._remove()
        ):
            await until_cluster_gone(session, joined=True)

    async def _remove(self) -> bool:
        session = self.session
        if self._item and not self._item.terminating:
            await objects.delete(session, self._item, "Foreground")
        polling = Polling(session.ctx.clock)
        while remaining := await self._remaining():
            causes = [
                *await objects.unavailable_apis(session),
                *_complaints(remaining[0]),
                *(item.why_it_remains() for item in remaining),
            ]
            reason = f"{listed(map(str, remaining), most=2)} to be gone"
            await polling.wait(reason, explain=causes.copy)
        return True

    async def _find_collection(self) -> Collection:
        collection = await objects.collection_of(self.session, self._reference)
        if collection.namespaced != bool(self._reference.namespace):
            need = "needs" if collection.namespaced else "takes no"
            raise InvalidInputError(f"A {collection.kind} {need} namespace=.")
        return collection

    async def _read(self) -> Item | None:
        path = self._collection.path(self._reference.namespace, self._reference.name)
        body = await objects.get(self.session, path)
        return Item(self._collection, body) if body else None

    def _absence(self) -> Finding:
        _, _, name, namespace = self._reference
        where = f"the namespace {namespace} of " if namespace else ""
        message = f"There is no {self._collection.kind} {name} in {where}{self.session.id}."
        if not self._missing_ok:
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
        session, namespace = self.session, self._reference.namespace
        listings: dict[str, list[Item] | None] = {}
        for version in await objects.api_versions(session):
            if (collections := await objects.collections_in(session, version)) is None:
                listings[f"those of {version}"] = None
            for each in collections or ():
                if (each.namespaced or not namespace) and listings.get(each.resource) is None:
                    listings[each.resource] = await objects.metadata_in(session, each, namespace)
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
            if await objects.has_kind(self.session, collection):
                candidates += await self._list(collection)
        ours = [item] if item and item.uid in self._doomed else []
        return [*ours, *self._doomed_among(candidates)]

    async def _list(self, collection: Collection) -> list[Item]:
        namespace = self._reference.namespace
        return await objects.items(self.session, collection, namespace, metadata_only=True)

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
