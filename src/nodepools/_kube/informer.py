"""Local copies of collections, kept current by watches or by listing again."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from nodepools._kube.client import API_SERVER, KubeClient, Object
from nodepools._kube.listing import ObjectList, fetch_all, read_pages
from nodepools._kube.replies import UnusableReplyError
from nodepools._kube.shapes import parsed
from nodepools._model.errors import AccessDeniedError, NodePoolError, UnreachableError
from nodepools._runtime import Context, Lock, RetryableError, Wait

_HEALTHY_WATCH_SECONDS = 5.0
_LONGEST_BACKLOG = 20_000


class Resource(Protocol):
    @property
    def key(self) -> Hashable: ...

    @property
    def version(self) -> int: ...


R = TypeVar("R", bound=Resource)


class Store(Generic[R]):
    """One collection. It never goes back in time, in whichever order lists and events come."""

    def __init__(self, path: str, parse: Callable[[Object], R]) -> None:
        self.path = path
        self.parse: Callable[[Object], R] = partial(parsed, path, parse)
        self.items: dict[Any, R] = {}
        self.version = 0
        """Every change up to this version has been applied."""
        self.observers: list[Callable[[R | None, R | None], object]] = []
        """Each is told the old and the new state of whatever changes."""
        self._dropped: dict[Hashable, int] = {}

    def read(self, client: KubeClient) -> ObjectList[R]:
        return read_pages(client, self.path, self.parse, {})

    def replace(self, listing: ObjectList[R], check: Callable[[], object]) -> None:
        """`check` is called as it goes, and may end a long run."""
        check()
        if listing.version < self.version:
            return
        listed = {item.key for item in listing.items}
        for key in [key for key in self.items if key not in listed]:
            self._remove(key, listing.version)
        for item in listing.items:
            check()
            self._put(item)
        self.version = listing.version

    def offer(self, item: R) -> None:
        """Take in an object that was read or written apart from its collection."""
        if item.version > self.version:
            self._put(item)

    def drop(self, item: R) -> None:
        """Take in that an object is gone, as the answer to a write has told."""
        self._dropped[item.key] = item.version  # A list from before may still be on its way.
        self._remove(item.key, item.version)

    def apply(self, change: str, item: R | None, version: int) -> None:
        if version <= self.version:
            return
        if item is not None and change == "DELETED":
            self._remove(item.key, version)
        elif item is not None:
            self._put(item)
        self.version = version

    def _put(self, item: R) -> None:
        old = self.items.get(item.key)
        if item.version > (self._dropped.get(item.key, -1) if old is None else old.version):
            self.items[item.key] = item
            for observer in self.observers:
                observer(old, item)

    def _remove(self, key: Hashable, version: int) -> None:
        if (old := self.items.get(key)) is not None and old.version <= version:
            del self.items[key]
            for observer in self.observers:
                observer(old, None)


class Index(Generic[R]):
    """The objects of some stores, by a value that each has."""

    def __init__(self, value_of: Callable[[R], Hashable], *stores: Store[R]) -> None:
        self._value_of = value_of
        self._buckets: dict[Hashable, dict[Any, R]] = {}
        for store in stores:
            store.observers.append(self._update)

    def __getitem__(self, value: Hashable) -> list[R]:
        return list(self._buckets.get(value, {}).values())

    def _update(self, old: R | None, new: R | None) -> None:
        if old is not None:
            del self._buckets[self._value_of(old)][old.key]
        if new is not None:
            self._buckets.setdefault(self._value_of(new), {})[new.key] = new


class Informer:
    """Fills stores. Watches only queue what they hear: stores change on the caller's thread."""

    def __init__(self, ctx: Context, client: KubeClient) -> None:
        self._ctx = ctx
        self._client = client
        self._events: deque[tuple[Store[Any], str, Any, int]] = deque()
        self._watches: dict[Store[Any], tuple[Future[None], float]] = {}
        self._backoff = ctx.backoff(API_SERVER)
        self._listing = Lock()
        self._rounds = 0
        self._listed_in: dict[Store[Any], int] = {}
        self.watching = ctx.can_watch
        self.heard_at = ctx.clock.monotonic()
        """When the server last told us anything."""

    def has_events(self) -> bool:
        return bool(self._events) or any(watch.done() for watch, _ in self._watches.values())

    async def refresh(self, stores: Iterable[Store[Any]]) -> None:
        """Make `stores` as fresh as a list that begins after this call.

        One round of lists runs at a time, and serves every task that asked before it began.
        """
        ctx, asked_after = self._ctx, self._rounds
        await Wait(0, is_request=True)  # Others may be about to ask.
        async with self._listing:
            stores = [store for store in stores if self._listed_in.get(store, 0) <= asked_after]
            self._rounds += 1
            listings = await fetch_all(ctx, [partial(s.read, self._client) for s in stores])
            self.apply_events()
            for store, listing in zip(stores, listings, strict=True):
                store.replace(listing, ctx.deadline.check)
                self._listed_in[store] = self._rounds
        self.heard_at = ctx.clock.monotonic()

    async def follow(self, stores: Iterable[Store[Any]]) -> None:
        """Apply what the watches have heard. List again where one broke, and start it anew."""
        ended = {store: each for store, each in self._watches.items() if each[0].done()}
        self.apply_events()
        broken = [store for store, (watch, _) in ended.items() if self._broke(watch)]
        for store in ended:
            del self._watches[store]
        now = self._ctx.clock.monotonic()
        if any(now - started < _HEALTHY_WATCH_SECONDS for _, started in ended.values()):
            await self._backoff.after(RetryableError("a watch ended at once"))
        elif ended:
            self._backoff = self._ctx.backoff(API_SERVER)
        if broken:
            await self.refresh(broken)
        for store in stores:
            if self.watching and store not in self._watches:
                watch = self._ctx.spawn(partial(self._listen, store, store.version))
                self._watches[store] = (watch, self._ctx.clock.monotonic())

    def _broke(self, watch: Future[None]) -> bool:
        try:
            watch.result()
        except AccessDeniedError:
            self.watching = False
        except UnusableReplyError:
            raise
        except (RetryableError, NodePoolError):
            pass
        else:
            return False
        return True

    def apply_events(self) -> None:
        if self._events:
            self.heard_at = self._ctx.clock.monotonic()
        for _ in range(len(self._events)):
            store, change, item, version = self._events.popleft()
            store.apply(change, item, version)

    def _listen(self, store: Store[Any], since: int) -> None:
        for events in self._client.watch(store.path, {"resourceVersion": since}):
            if not self.watching:
                return
            if len(self._events) > _LONGEST_BACKLOG:
                raise RetryableError("a watch tells more than can be taken in")
            for event in events:
                if (change := event.get("type", "ERROR")) == "ERROR":
                    raise UnreachableError(f"The watch of {store.path} has expired.")
                raw = event["object"]
                item = None if change == "BOOKMARK" else store.parse(raw)
                self._events.append((store, change, item, int(raw["metadata"]["resourceVersion"])))
            self._ctx.wake()
