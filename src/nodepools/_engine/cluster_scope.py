"""One call's connections to a cloud, and to the cluster in it."""

import math
import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeVar

from nodepools._engine.identity import Match
from nodepools._engine.in_cluster import InClusterClient, get_if_present
from nodepools._engine.refs import ClusterRef, PoolRef
from nodepools._engine.scope import Scope
from nodepools._engine.secrets import Secrets
from nodepools._kube import API_SERVER, KubeClient
from nodepools._kube.client import Object
from nodepools._kube.listing import read_pages
from nodepools._model.errors import (
    AccessDeniedError,
    InvalidInputError,
    NodePoolError,
    NotFoundError,
    RecreatedError,
    UnreachableError,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import MANAGED, State
from nodepools._runtime import (
    Context,
    Lock,
    Polling,
    RetryableError,
    Slots,
    Task,
    ThriftyPolling,
    Turns,
)
from nodepools.provider import (
    Capabilities,
    Client,
    ClusterDriver,
    ClusterState,
    PoolDriver,
    PoolState,
    ResourceId,
    kind_of,
)

T = TypeVar("T")


class ClusterScope(Scope):
    """Its methods make each request once. `with_retry` repeats a run of them as a whole.

    So a write is never sent on the strength of a read from before a retry.
    """

    state: ClusterState
    """The cluster at the last read."""

    def __init__(self, ctx: Context, ref: ClusterRef) -> None:
        super().__init__(ctx)
        self.ref = ref
        self.id = str(ref.id)
        self.access = ref.connector.access
        self.capabilities = ref.connector.driver.capabilities
        self.cloud = self.capabilities.title
        self.secrets = Secrets(self.capabilities.secrets)
        self.turns = Turns(ref.connector.limiter, waits=ctx.waits)
        self.absence: Finding | None = None
        """The firm evidence that the cluster is gone, once there is some."""
        self.has_many_pools = False
        """Whether the call acts on more than one."""
        self.lacks_kubernetes = False
        """Whether a read that the call can do without has found no way to the API server."""
        self.unlisted_kinds: set[str] = set()
        """The kinds of pool that such a read has failed to list."""
        self.writes = 0
        """How many it has sent."""
        self.listed_at = -math.inf
        self.slots = Slots(ctx.clock, self.capabilities.operations_at_once)
        self._client: Client | None = None
        self._connecting = threading.Lock()
        self._kube: KubeClient | None = None
        self._in_cluster: InClusterClient | None = None
        self._listing: Sequence[PoolState] = ()
        self._listing_lock = Lock()
        ctx.cleanup.callback(lambda: self._client.close() if self._client else None)

    @property
    def is_going(self) -> bool:
        return bool(self.absence) or self.state.state is State.DELETING

    @property
    def polls_by_listing(self) -> bool:
        """Whether one listing should serve the polls of all pools."""
        return self.has_many_pools and self.capabilities.polls_by_listing

    def capabilities_of(self, pool: PoolState) -> Capabilities:
        return self.ref.connector.capabilities(kind_of(pool.key))

    def server_of(self, kind: str) -> str:
        """Return who answers for a kind of pool."""
        return API_SERVER if self.ref.connector.capabilities(kind).in_cluster else self.cloud

    def polling(self) -> Polling:
        """Among many pools, the delay in noticing one operation's end is the next one's too."""
        clock = self.ctx.clock
        return Polling(clock) if self.has_many_pools else ThriftyPolling(clock, self.ctx.elapsed)

    # Requests

    def driver(self) -> ClusterDriver[Any]:
        """Connecting may be slow, so only a request's own thread asks for a driver."""
        return self.ref.connector.driver(self._connected(), self.ref.id, self.ref.identity.uid)

    def pool_driver(self, pool: PoolRef) -> PoolDriver[Any]:
        return self.ref.connector.pool_driver(
            self._client_for(pool.kind), pool.id, pool.identity.uid
        )

    async def request(self, send: Callable[[], T], *, cost: int = 1, server: str = "") -> T:
        """`cost` is 0 for what seldom draws on the quota: offers, preflights, the cluster."""
        limiter = self.ref.connector.limiter
        limiter.charge(cost)
        try:
            with self.secrets.masking():
                return await self.ctx.request(server or self.cloud, send)
        except RetryableError as refusal:
            if refusal.after and cost:
                limiter.exhaust()
            raise

    async def call(self, method: Callable[[ClusterDriver[Any]], T], *, cost: int = 0) -> T:
        return await self.request(lambda: method(self.driver()), cost=cost)

    async def with_retry(self, reads: Callable[[], Task[T]], server: str = "") -> T:
        backoff = self.ctx.backoff(server or self.cloud)
        while True:
            try:
                async with self.turns:
                    return await reads()
            except (RetryableError, UnreachableError) as error:
                await backoff.after(error)

    async def ask(self, method: Callable[[ClusterDriver[Any]], T]) -> T:
        return await self.with_retry(lambda: self.call(method))

    def _connected(self) -> Client:
        with self._connecting:
            if self._client is None:
                self._client = self.ref.connector.connect(self.ref.id, self.ctx.deadline)
            return self._client

    def _client_for(self, kind: str) -> Client:
        in_cluster = self.ref.connector.capabilities(kind).in_cluster
        return self.in_cluster() if in_cluster else self._connected()

    def in_cluster(self) -> InClusterClient:
        """Like `driver`, this is for a request's own thread."""
        cloud, kube = self._connected(), self.kube
        with self._connecting:
            if self._in_cluster is None:
                self._in_cluster = InClusterClient(self.ref, cloud, kube)
        return self._in_cluster

    # Reading

    async def get(self) -> ClusterState:
        """Read the cluster. If it is gone or was recreated, set `absence` and raise."""
        state = await self.call(lambda driver: driver.get())
        if state is None:
            if self.access.lost_credentials and not self.capabilities.ids_name_account:
                raise AccessDeniedError(
                    f"{self.id} is gone, or in another account than the default credentials'. This "
                    "handle was pickled without its own: open the id with those, and ask again."
                )
            await self._refuse_misplaced_id()
            message = f"{self.cloud} says that there is no cluster {self.id}."
            self.absence = Finding(FindingCode.CLUSTER_ABSENT, message, (self.id,))
            raise NotFoundError(message)
        if self.ref.identity.compare_uid(state.uid) is Match.OTHER:
            self.absence = recreated("cluster", self.id)
            raise RecreatedError(f"{self.absence.message} {self.absence.fix}")
        self.state = state
        return state

    async def exists(self, *, missing_ok: bool = True) -> bool:
        """Read the cluster, with retries."""
        try:
            await self.with_retry(self.get)
        except NodePoolError:
            if not (self.absence and missing_ok):
                raise
        return not self.absence

    async def list_pools(self) -> Sequence[PoolState]:
        await self.get()
        cost = self.capabilities.requests_per_listing
        pools = await self.call(lambda driver: driver.list_pools(), cost=cost)
        self.ref.connector.limiter.charge(len(pools) * self.capabilities.requests_per_listed_pool)
        self.secrets.learn(*pools)
        return pools

    async def list_unmanaged(self, kind: str) -> Sequence[PoolState]:
        """List the pools of another kind. The cluster has been read."""
        driver = self.ref.connector.other_kinds[kind]
        if (in_cluster := driver.capabilities.in_cluster) and not self.state.serves_kubernetes:
            return ()

        def send() -> Sequence[PoolState]:
            return driver.list_pools(self._client_for(kind), self.ref.id)

        return await self.request(send, cost=int(not in_cluster), server=self.server_of(kind))

    async def list_kinds(self, kinds: Collection[str]) -> list[PoolState]:
        """List the pools of these kinds, with retries."""
        pools = [*await self.with_retry(self.list_pools)] if MANAGED in kinds else []
        if MANAGED not in kinds:
            await self.with_retry(self.get)
        for kind in (each for each in kinds if each != MANAGED):
            pools += await self.with_retry(partial(self.list_unmanaged, kind), self.server_of(kind))
        return pools

    async def pools_if_allowed(self) -> Sequence[PoolState] | None:
        """List the pools, with retries. None if we have no right to."""
        try:
            return await self.with_retry(self.list_pools)
        except AccessDeniedError:
            return None

    async def shared_listing(self, newer_than: float) -> Sequence[PoolState]:
        """List the pools, unless another pool's task has just done so, or is doing so."""
        async with self._listing_lock:
            if self.listed_at <= newer_than:
                began = self.ctx.clock.monotonic()
                self._listing, self.listed_at = await self.list_pools(), began
            return self._listing

    async def _refuse_misplaced_id(self) -> None:
        """A cluster that was never seen may be a slip for one that exists."""
        ids, wanted = self.ref.connector.ids, self.ref.id
        if self.ref.identity.uid or all(each.ignores_case for each in ids.cluster):
            return
        scope = ResourceId(wanted.scheme, wanted.parts[: ids.shortest_scope])
        try:
            others = await self.call(lambda driver: driver.list_clusters(driver.client, scope))
        except AccessDeniedError:
            return
        for real in (parts for parts in others if ids.is_slip(wanted.parts, parts)):
            meant = ResourceId(wanted.scheme, real)
            raise InvalidInputError(f"There is no cluster {self.id}. Did you mean {meant}?")

    # Kubernetes

    @property
    def kube(self) -> KubeClient:
        self._kube = self._kube or self._open_kube()
        return self._kube

    def _open_kube(self) -> KubeClient:
        if self.access.kubeconfig is not None:
            return KubeClient.from_kubeconfig(self.ctx, self.access.kubeconfig, self.access.context)
        return KubeClient.from_cloud(self.ctx, lambda: self.driver().kube_access())

    def read_kube(self, path: str) -> Object | None:
        """Get an object, or a whole list, for a driver."""
        found = get_if_present(self.kube, path, {"limit": 1})
        if found and "items" in found:
            return {"items": read_pages(self.kube, path, dict, {}).items}
        return found


def recreated(kind: str, name: str) -> Finding:
    return Finding(
        FindingCode.RECREATED,
        f"The {kind} that this handle first saw is gone, and {name} is now another one.",
        (name,),
        fix="Open a fresh handle to reach the new one.",
    )
