"""One call's connections to a cloud and to the cluster in it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from nodepools._kube import ApiError, KubeClient
from nodepools._kube.client import Object
from nodepools._kube.listing import read_pages
from nodepools._model.errors import (
    AccessDeniedError,
    InvalidInputError,
    NotFoundError,
    RecreatedError,
    UnreachableError,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._operations.handles import ClusterHandle
from nodepools._operations.identity import Likeness
from nodepools._operations.secrets import Secrets
from nodepools._runtime import Context, RateLimiter, RetryableError
from nodepools.provider import ClusterState, PoolState, ResourceId

P = ParamSpec("P")
T = TypeVar("T")

_REQUESTS_IN_A_LOOK = 4


class Session:
    """Primitives are asked in *looks*: a few in a row with no pause, repeated whole on a setback.

    So a write is never sent on the strength of a read from before a retry.
    """

    def __init__(self, ctx: Context, cluster: ClusterHandle, *, stepping: bool = False) -> None:
        self.ctx = ctx
        self.stepping = stepping
        """Whether the call, or the one that is being planned, has `wait=False`."""
        self.cluster = cluster
        self.id = str(cluster._address)
        self.rules = cluster.driver.capabilities
        self.cloud = self.rules.title
        self.secrets = Secrets(self.rules.secrets)
        self.absence: Finding | None = None
        """The firm evidence that the cluster is gone, once there is some."""
        self.state: ClusterState
        """The cluster at the last look."""
        self.resends_failed = False
        """Whether a call that does not wait may repeat an operation that has failed."""
        self.polls_by_listing = False
        """Whether so many pools are in play that one listing should serve the polls of all."""
        self.listed_at = -math.inf
        self.operations = 0
        """How many of our own operations are running."""
        self.poll_quota = RateLimiter(ctx.clock, *self.rules.request_quota)
        self._quota = RateLimiter(ctx.clock, *self.rules.request_quota)
        self._api: Any = None
        self._kube: KubeClient | None = None
        self._listing: Sequence[PoolState] = ()
        ctx.cleanup.callback(lambda: self._api and self._api.close())

    def ask(
        self, primitive: Callable[Concatenate[Any, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call a primitive once, as part of a look."""
        answer = self.request(lambda: primitive(self._connected(), *args, **kwargs))
        self.secrets.learn(answer)
        return answer

    def ask_aside(
        self, primitive: Callable[Concatenate[Any, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `ask`, for what seldom draws on the quota: offers, objections, the cluster."""
        self.secrets.learn(*args)
        return self._attempt(lambda: primitive(self._connected(), *args, **kwargs))

    def request(self, request: Callable[[], T]) -> T:
        self._quota.charge()
        try:
            return self._attempt(request)
        except RetryableError as refusal:
            if refusal.after:
                self._quota.exhaust()
            raise

    @property
    def is_short(self) -> bool:
        """Whether the quota has no room for a second look."""
        return self._quota.level() < 2 * _REQUESTS_IN_A_LOOK

    async def turn(self) -> None:
        """Wait until the quota has room for a look. A call that never sleeps takes its chances."""
        if self.ctx.waits:
            await self._quota.turn(_REQUESTS_IN_A_LOOK)

    async def look(self, questions: Callable[[], T]) -> T:
        backoff = self.ctx.backoff(self.cloud)
        while True:
            await self.turn()
            try:
                return questions()
            except (RetryableError, UnreachableError) as setback:
                await backoff.after(setback)

    def read(self) -> ClusterState:
        """Read the cluster. If it is gone or was recreated, set `absence` and raise."""
        state = self.ask_aside(self.cluster._read)
        if state is None:
            self._refuse_misplaced_id()
            message = f"{self.cloud} says that there is no cluster {self.id}."
            self.absence = Finding(FindingCode.CLUSTER_ABSENT, message, (self.id,))
            raise NotFoundError(message)
        if self.cluster._binding.compare_uid(state.uid) is Likeness.OTHER:
            self.absence = recreated("cluster", self.id)
            raise RecreatedError(f"{self.absence.message} {self.absence.fix}")
        self.state = state
        return state

    def list_pools(self) -> Sequence[PoolState]:
        self.read()
        for _ in range(self.rules.requests_per_listing - 1):
            self._quota.charge()
        return self.ask(self.cluster._list_pools)

    def listing(self, newer_than: float) -> Sequence[PoolState]:
        """List the pools, unless another pool's task has just done so."""
        if self.listed_at <= newer_than:
            self._listing, self.listed_at = self.list_pools(), self.ctx.clock.monotonic()
        return self._listing

    @property
    def kube(self) -> KubeClient:
        self._kube = self._kube or self._open_kube()
        return self._kube

    def _open_kube(self) -> KubeClient:
        access = self.cluster._access
        if access.kubeconfig is not None:
            return KubeClient.from_kubeconfig(self.ctx, access.kubeconfig, access.context)
        return KubeClient.from_cloud(self.ctx, lambda: self.cluster._kube_access(self._connected()))

    def read_kube(self, path: str) -> Object | None:
        """Get an object, or a whole list, for a primitive."""
        try:
            found = self.kube.request("GET", path, query={"limit": 1})
        except ApiError as error:
            if error.says_absent:
                return None
            raise
        return {"items": read_pages(self.kube, path, dict, {}).items} if "items" in found else found

    def _attempt(self, request: Callable[[], T]) -> T:
        with self.secrets.masking():
            future = self.ctx.spawn(request)
            self.ctx._sleep(future.done, math.inf)
            answer = future.result()
            self.ctx._answered.add(self.cloud)
            return answer

    def _refuse_misplaced_id(self) -> None:
        """A cluster that was never seen may be a slip for one that exists."""
        ids, wanted = self.cluster._connector.ids, self.cluster._address
        if self.cluster._binding.uid or all(each.ignores_case for each in ids.cluster):
            return
        scope = ResourceId(wanted.scheme, wanted.parts[: ids.shortest_scope])
        try:
            others = self.ask_aside(self.cluster.driver.list_clusters, scope)
        except AccessDeniedError:
            return
        for real in (parts for parts in others if ids.is_slip(wanted.parts, parts)):
            meant = ResourceId(wanted.scheme, real)
            raise InvalidInputError(f"There is no cluster {self.id}. Did you mean {meant}?")

    def _connected(self) -> Any:
        if self._api is None:
            self._api = self.cluster._open_api(self.ctx.deadline)
        return self._api


def recreated(kind: str, name: str) -> Finding:
    return Finding(
        FindingCode.RECREATED,
        f"The {kind} that this handle first saw is gone, and {name} is now another one.",
        (name,),
        fix="Open a fresh handle to reach the new one.",
    )
