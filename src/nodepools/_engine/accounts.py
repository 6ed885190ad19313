"""One call's way to many clusters. Those of an account share a client and a quota."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.connector import Access, Connector
from nodepools._engine.identity import Identity
from nodepools._engine.refs import ClusterRef
from nodepools._kube import API_SERVER
from nodepools._model.errors import NodePoolError, UnreachableError
from nodepools._runtime import Backoff, Context, Lock, RetryableError, Wait
from nodepools.provider import (
    POOL_SIZE,
    Client,
    ClusterDriver,
    Overview,
    PartialListError,
    PoolState,
    Provider,
    ResourceId,
)

T = TypeVar("T")

# Unlike a verb, a search has others' answers to hand back, and should not sit out its deadline.
_LONGEST_SILENCE = 10.0


class Account:
    """What a cloud lists clusters of, and counts requests by, such as a project."""

    def __init__(self, ctx: Context, id: ResourceId, connector: Connector) -> None:
        self.connector = connector
        self._scope = ClusterScope(ctx, ClusterRef(id, connector))
        self._queue = Lock()
        self._running = 0
        self._listed: set[tuple[str, ...]] = set()

    async def ask(self, read: Callable[[Client], T], cost: int = 1) -> T:
        """Read when there is room, and again after a refusal that passes."""
        scope = self._scope
        backoff = Backoff(scope.ctx.runtime, scope.cloud, lambda: _LONGEST_SILENCE)
        while True:
            await self._room_for(cost)
            self._running += 1
            try:
                return await scope.request(lambda: read(scope.driver().client), cost=cost)
            except (RetryableError, UnreachableError) as error:
                pause = backoff.after(error)
            finally:
                self._running -= 1
            await pause

    async def clusters(self, scope: ResourceId) -> tuple[list[ResourceId], NodePoolError | None]:
        """Return the clusters in `scope`, and why there may be more."""

        def read(client: Client) -> tuple[list[ResourceId], NodePoolError | None]:
            try:
                found, gap = self.connector.driver.list_clusters(client, scope), None
            except PartialListError as error:
                found, gap = error.found, UnreachableError(error.message)
            self._listed.update(client.listed.copy())
            return [self.connector.ids.cluster_address(parts) for parts in sorted(found)], gap

        return await self.ask(read)

    async def overview(self, cluster: ResourceId, *, afresh: bool = False) -> Overview | None:
        def read(client: Client) -> Overview | None:
            if afresh:
                client.listed.pop(cluster.parts, None)
            return self.driver(client, cluster).overview()

        return await self.ask(read, 1 if afresh or cluster.parts not in self._listed else 0)

    async def unmanaged_pools(
        self, cluster: ClusterRef, seen: Overview, kind: str
    ) -> Sequence[PoolState]:
        driver = self.connector.other_kinds[kind]
        if not driver.capabilities.in_cluster:
            return await self.ask(lambda client: driver.list_pools(client, cluster.id))
        scope = ClusterScope(self._scope.ctx, cluster)
        scope.state = seen.state
        backoff = Backoff(scope.ctx.runtime, API_SERVER, lambda: _LONGEST_SILENCE)
        await self._room_for(1)  # The cloud is asked for the way there.
        self.connector.limiter.charge()
        while True:
            try:
                return await scope.list_unmanaged(kind)
            except (RetryableError, UnreachableError) as error:
                await backoff.after(error)

    async def fill_gaps(self, id: ResourceId) -> ResourceId:
        if not self.connector.driver.capabilities.fills_gaps:
            return id
        return await self.ask(lambda client: self.connector.driver.fill_gaps(client, id))

    def driver(self, client: Client, cluster: ResourceId) -> ClusterDriver[Any]:
        return self.connector.driver(client, cluster)

    def bound(self, cluster: ResourceId, seen: Overview) -> ClusterRef:
        return ClusterRef(cluster, self.connector, Identity(seen.state.uid))

    async def _room_for(self, cost: int) -> None:
        async with self._queue:
            while self._running >= POOL_SIZE:
                await Wait(math.inf, until=lambda: self._running < POOL_SIZE)
            await self.connector.limiter.wait_for(cost)


class Accounts:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._known: dict[object, Account] = {}
        self._chains: dict[str, Callable[[], object]] = {}

    def of(self, provider: Provider, target: ResourceId, access: Access) -> Account:
        home = replace(target.cluster, parts=target.parts[: provider.ids.shortest_scope])
        key = (home, id(access.credentials), access.endpoint)
        if key not in self._known:
            chain = _once(provider.load().driver.default_credentials)
            connector = Connector(provider, access, self._chains.setdefault(home.scheme, chain))
            self._known[key] = Account(self._ctx, home, connector)
        return self._known[key]


def _once(chain: Callable[[], object]) -> Callable[[], object]:
    """Credentials may ask for a password, and should not do so for each region."""
    lock, cached = threading.Lock(), functools.cache(chain)

    def run() -> object:
        with lock:
            return cached()

    return run
