"""Drivers: all that the verbs know of a cloud.

Each method reads state or offers a change. It may make a few requests through `client`, but never
sleeps or retries. What it raises tells the core how to go on:

- `RetryableError`: busy or throttled. The request had no effect, and the core reads again.
- `Mismatch`: a failed precondition, or a write that names something `Missing`. The core reads
  again, and fails if the subject stays as it was.
- `UnreachableError`: no usable answer (a reset, a timeout, a 5xx, a proxy's page). The request
  may have had its effect. The core reads again, for a while.
- Any other `NodePoolError` ends the call. Nothing else may escape.

A method that returns `Change | None` names the *next* write on the way to a goal, or None
if `state` has reached it. The core sends that write, follows it, reads again, and asks again.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

from nodepools._model.access import KubeAccess
from nodepools._model.errors import InvalidInputError
from nodepools._model.findings import Finding
from nodepools._model.spec import PoolSpec
from nodepools.provider.capabilities import Capabilities
from nodepools.provider.clues import Clues
from nodepools.provider.connections import Client, Connection
from nodepools.provider.ids import ResourceId
from nodepools.provider.search import Overview, Read
from nodepools.provider.states import (
    Change,
    ClusterState,
    Intent,
    KubeRead,
    Machine,
    PoolState,
    Sizing,
    Stores,
)

ClientT = TypeVar("ClientT", bound=Client)


class Driver(ABC, Generic[ClientT]):
    """A driver keeps no state but its client's, and the core makes one whenever it needs one."""

    def __init__(self, client: ClientT, resource_id: ResourceId, uid: str | None = None) -> None:
        self.client = client
        self.resource_id = resource_id
        self.id = str(resource_id)
        self.uid = uid
        """The `uid` that the handle is bound to, once it has seen its pool or cluster."""


class PoolDriver(Driver[ClientT]):
    """Reads one pool, and offers changes to it."""

    @abstractmethod
    def get(self) -> PoolState | None:
        """Return None only if the cloud itself says that the pool or its cluster does not exist."""

    @abstractmethod
    def list_machines(self, state: PoolState) -> Sequence[Machine]:
        """Return all of its machines, whether or not they have joined the cluster.

        What a fresh `state` has just shown need not be read again: see `Client.is_fresh`.
        """

    @abstractmethod
    def preflight(
        self, intent: Intent, cluster: ClusterState, state: PoolState, staying: Sequence[PoolState]
    ) -> Sequence[Finding]:
        """Return what the cloud forbids, as blockers, and what it leaves behind, as warnings.

        `staying` are the cluster's other pools, less those that this call removes first.
        """

    def side_effects(
        self,
        cluster: ClusterState,
        state: PoolState,
        staying: Sequence[PoolState],
        kubernetes: KubeRead | None,
    ) -> Sequence[Finding]:
        """Return what deleting the pool would do to other nodes, in a cluster that stays.

        `kubernetes` is None if the caller has barred it, and connects only when it is called.
        """
        return ()

    @abstractmethod
    def set_marks(self, state: PoolState, marks: Mapping[str, str]) -> Change | None:
        """Make our marks exactly `marks`, touching no node and nobody else's tags.

        If that takes two writes, the one that adds comes before the one that removes.
        """

    @abstractmethod
    def set_autoscaling(self, state: PoolState, goal: Sizing) -> Change | None:
        """Make autoscaling `goal.autoscaling`, or turn it off, leaving the size as it is."""

    @abstractmethod
    def resize(self, state: PoolState, goal: Sizing) -> Change | None:
        """Make the size `goal.size`: higher, zero, or lower but not below the machines it has."""

    def add_machines(self, state: PoolState, zones: Sequence[str]) -> Change | None:
        """Take a step towards one more machine for each of `zones`: there, if it `chooses_zone`."""
        return self.resize(state, Sizing(state.sizing.size + len(zones)))

    @abstractmethod
    def remove_machines(self, state: PoolState, machines: Sequence[Machine]) -> Change:
        """Take a step towards removing exactly these drained machines, and lowering the size."""

    @abstractmethod
    def update(self, state: PoolState, changes: PoolSpec) -> Change:
        """Take a step towards the fields that `changes` sets, all in `Capabilities.in_place`."""

    @abstractmethod
    def delete(self, state: PoolState) -> Change:
        """Delete the pool."""


class UnmanagedPoolDriver(PoolDriver[ClientT]):
    """For a kind of pool that the cloud's Kubernetes service does not know, such as `asg`.

    We never create or update such a pool. Its key and its spec's name are both `KIND:NAME`.
    """

    capabilities: ClassVar[Capabilities]

    @classmethod
    @abstractmethod
    def list_pools(cls, client: ClientT, cluster: ResourceId) -> Sequence[PoolState]:
        """Return all of a cluster's pools of this kind."""

    @abstractmethod
    def pause(self, state: PoolState, *, keep_growing: bool) -> Change | None:
        """Stop it from ending machines by itself, and from starting any unless `keep_growing`.

        What that takes is noted on the pool. `set_autoscaling` undoes it all, and `resize` as
        much as the new size needs.
        """

    def update(self, state: PoolState, changes: PoolSpec) -> Change:
        raise InvalidInputError(f"{self.id} takes no spec.")


class ClusterDriver(Driver[ClientT]):
    """Finds clusters, reads one, and offers changes to it."""

    capabilities: ClassVar[Capabilities]
    client_class: type[ClientT]

    @classmethod
    @abstractmethod
    def default_credentials(cls) -> object:
        """Return credentials from the SDK's usual chain."""

    @classmethod
    @abstractmethod
    def dummy_credentials(cls) -> object:
        """Return credentials for the sandbox, without looking anywhere."""

    @classmethod
    def credentials_for(cls, clues: Clues) -> object:
        """Return the credentials that a context's plugin chooses, or None for the usual ones."""
        return None

    @classmethod
    def connect(cls, scope: ResourceId, connection: Connection) -> ClientT:
        """Return the client for one call on the clusters in `scope`."""
        return cls.client_class(scope, connection)

    @classmethod
    @abstractmethod
    def list_clusters(cls, client: ClientT, scope: ResourceId) -> Sequence[tuple[str, ...]]:
        """Return the id segments of each cluster whose id begins with `scope`.

        If the cloud says that its list lacks some, raise `PartialListError`.
        """

    @classmethod
    def fill_gaps(cls, client: ClientT, id: ResourceId) -> ResourceId:
        """Return `id` with those of its empty segments filled that the credentials can tell."""
        return id

    def overview(self) -> Overview | None:
        """Like `get`, for a search. What `client.listed` holds need not be read again."""
        pools = Read(self.list_pools, self.capabilities.requests_per_listing)
        return Overview(state=state, pools=lambda _: pools) if (state := self.get()) else None

    @abstractmethod
    def get(self) -> ClusterState | None:
        """Return None only if the cloud itself says that the cluster does not exist."""

    @abstractmethod
    def list_pools(self) -> Sequence[PoolState]:
        """Return all of its pools. A cluster that does not exist has none."""

    @abstractmethod
    def kube_access(self) -> KubeAccess:
        """Return fresh credentials for its API server."""

    @abstractmethod
    def preflight(self, state: ClusterState) -> Sequence[Finding]:
        """Return what forbids its deletion, as blockers, and what outlives it, as warnings."""

    def list_stores(self, state: ClusterState) -> Stores:
        """Return what holds data under `state.deletes_along`, but for its machines' own disks."""
        return Stores()

    @abstractmethod
    def create_pool(
        self, state: ClusterState, spec: PoolSpec, marks: Mapping[str, str], like: PoolState | None
    ) -> Change:
        """Create a pool, never overwriting one. What `spec` leaves unset is as in `like`, if given.

        `spec.size` is set, and `spec.autoscaling` is bounds or False. A spec that lacks what the
        cloud needs, or asks for what it cannot do, raises `InvalidInputError` before `send`.
        """

    @abstractmethod
    def delete(self, state: ClusterState) -> Change:
        """Delete the cluster."""

    @classmethod
    def canonical(cls, spec: PoolSpec) -> PoolSpec:
        """Return `spec` such that spellings which the cloud treats alike are equal."""
        return spec
