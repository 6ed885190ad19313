"""`find_pools`."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from nodepools._engine.accounts import Account, Accounts
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.connector import Access, Connector
from nodepools._engine.refs import ClusterRef, PoolRef
from nodepools._model.errors import DeadlineError, InvalidInputError, NodePoolError
from nodepools._model.info import MANAGED
from nodepools._runtime import Context, Task
from nodepools.provider import (
    POOL_SIZE,
    PoolState,
    Provider,
    Read,
    ResourceId,
    kind_of,
    name_in,
    with_marks,
)

_SCOPES_AT_ONCE = 32


@dataclass(frozen=True)
class Query:
    tags: Mapping[str, str]
    glob: str
    kinds: Sequence[str]

    def __post_init__(self) -> None:
        if not isinstance(self.glob, str) or not self.glob.strip():
            raise InvalidInputError(f"name takes a glob such as 'dev-*', not {self.glob!r}.")
        pairs = self.tags.items() if isinstance(self.tags, Mapping) else [("", "")]
        if not all(key and isinstance(key, str) and isinstance(value, str) for key, value in pairs):
            example = {"env": "dev"}
            raise InvalidInputError(f"tags takes strings, as in {example}, not {self.tags!r}.")

    def matches(
        self,
        cloud: Connector,
        inherited: Mapping[str, str],
        name: str,
        tags: Mapping[str, str] | None = None,
    ) -> bool:
        glob, rule = self.glob.strip(), cloud.ids.kinds.get(kind_of(name), cloud.ids.pool)
        glob = glob.lower() if rule.ignores_case else glob
        if not (fnmatchcase(name, glob) or fnmatchcase(name_in(name), glob)):
            return False
        if tags is None:
            return True
        has = _folded(cloud, _tags_of_pool(cloud, inherited, tags))
        return all(_folded(cloud, {k: v}).items() <= has.items() for k, v in self.tags.items())


def _tags_of_pool(
    cloud: Connector, inherited: Mapping[str, str], own: Mapping[str, str]
) -> dict[str, str]:
    """People tag the cluster. A pool that has the same key has the last word."""
    taken = _folded(cloud, own).keys()
    kept = {k: v for k, v in inherited.items() if taken.isdisjoint(_folded(cloud, {k: v}))}
    return kept | dict(own)


def _folded(cloud: Connector, tags: Mapping[str, str]) -> dict[str, str]:
    folds = cloud.driver.capabilities.tag_keys_ignore_case
    return {key.casefold() if folds else key: value for key, value in tags.items()}


@dataclass(frozen=True)
class Match:
    pool: PoolRef
    cluster_name: str
    tags: Mapping[str, str]
    """Its cluster's among them."""

    def to_dict(self) -> dict[str, object]:
        pool = self.pool
        ids = {"id": str(pool.id), "name": pool.name, "cluster_id": str(pool.cluster.id)}
        return {
            **ids,
            "kind": pool.kind,
            "cluster_name": self.cluster_name,
            "tags": dict(self.tags),
        }


class Search:
    """It keeps what it has found, and what remains, since the deadline may drop it anywhere."""

    def __init__(self, ctx: Context, query: Query, access: Callable[[ResourceId], Access]) -> None:
        self.failures: dict[str, NodePoolError] = {}
        self._ctx = ctx
        self._query = query
        self._access = access
        self._accounts = Accounts(ctx)
        self._matches: list[tuple[object, Match]] = []
        self._begun: set[tuple[Account, ResourceId]] = set()
        self._unfinished: list[ResourceId] = []

    def run(self, scopes: Mapping[ResourceId, Provider]) -> list[Match]:
        """Return the matches by cluster and name. `failures` then says where more may be."""
        try:
            self._ctx.run(
                self._each(scopes, lambda id: self._scope(scopes[id], id), _SCOPES_AT_ONCE)
            )
        except DeadlineError as late:
            for id in self._unfinished:
                self.failures.setdefault(str(id), late)
        # A project has a name and a number, so ids alone do not show all duplicates.
        self._matches.sort(key=lambda each: (str(each[1].pool.cluster.id), each[1].pool.name))
        return list(dict(self._matches).values())

    async def _scope(self, provider: Provider, scope: ResourceId) -> None:
        if len(scope.parts) == len(provider.ids.cluster):
            await self._cluster(provider, scope, was_named=True)
            return
        clusters, gap = await self._account(provider, scope).clusters(scope)
        if gap:
            self.failures[str(scope)] = gap
        self._unfinished.remove(scope)  # From here on, its clusters stand for it.
        await self._each(clusters, partial(self._cluster, provider), POOL_SIZE)

    async def _cluster(self, provider: Provider, id: ResourceId, was_named: bool = False) -> None:
        account = self._account(provider, id)
        if not (seen := await account.overview(id)):
            if was_named:  # It may be a slip, which an ordinary read explains.
                scope = ClusterScope(self._ctx, ClusterRef(id, account.connector))
                await scope.with_retry(scope.get)
            return
        if (account, id) in self._begun:
            return
        self._begun.add((account, id))
        cluster = account.bound(id, seen)
        wanted = partial(self._query.matches, account.connector, seen.tags)

        def keep(pools: Iterable[PoolState]) -> None:
            for pool in (each for each in pools if wanted(each.spec.name, each.tags)):
                tags = with_marks(_tags_of_pool(account.connector, seen.tags, pool.tags), {})
                match = Match(cluster.listed_pool(pool), seen.state.name, tags)
                identity = (id.scheme, id.parts[1:], seen.state.uid, seen.servers, pool.key)
                self._matches.append((identity, match))

        async def follow(read: Read) -> None:
            found = await account.ask(lambda _: read.send(), read.cost)
            keep(each for each in found if not isinstance(each, Read))
            await self._all(follow(each) for each in found if isinstance(each, Read))

        async def search(kind: str) -> None:
            if kind == MANAGED:
                await follow(seen.pools(wanted))
            elif kind in account.connector.other_kinds:
                keep(await account.unmanaged_pools(cluster, seen, kind))

        await self._all(map(search, self._query.kinds))

    async def _all(self, searches: Iterable[Task[None]]) -> None:
        for error in filter(None, await self._ctx.settle(searches)):
            raise error

    def _account(self, provider: Provider, id: ResourceId) -> Account:
        return self._accounts.of(provider, id, self._access(id))

    async def _each(
        self, ids: Iterable[ResourceId], search: Callable[[ResourceId], Task[None]], at_once: int
    ) -> None:
        """Finish some before beginning more, so that a deadline leaves whole clusters."""
        waiting = deque(ids)
        self._unfinished += waiting

        async def work() -> None:
            while waiting:
                try:
                    await search(id := waiting.popleft())
                except NodePoolError as error:
                    self.failures[str(id)] = error
                if id in self._unfinished:
                    self._unfinished.remove(id)

        await self._ctx.together(work() for _ in range(min(at_once, len(waiting))))
