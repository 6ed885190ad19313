"""What a handle keeps between calls: which pool or cluster it is, and the way there."""

from dataclasses import dataclass, field, replace

from nodepools._engine.connector import Connector
from nodepools._engine.identity import Identity
from nodepools.provider import PoolState, ResourceId, kind_of


@dataclass(frozen=True, eq=False)
class ClusterRef:
    id: ResourceId
    connector: Connector
    identity: Identity = field(default_factory=Identity)

    def pool(self, name: str) -> "PoolRef":
        key = self.connector.ids.checked_pool(name)
        return PoolRef(replace(self.id, pool=key), self)

    def listed_pool(self, state: PoolState) -> "PoolRef":
        """Return a reference that is bound to the pool which a listing has shown."""
        pool = self.pool(state.key)
        pool.identity.compare(state)
        return pool


@dataclass(frozen=True, eq=False)
class PoolRef:
    id: ResourceId
    cluster: ClusterRef
    identity: Identity = field(default_factory=Identity)

    @property
    def key(self) -> str:
        """The last segment of its id."""
        return str(self.id.pool)

    @property
    def kind(self) -> str:
        return kind_of(self.key)

    @property
    def name(self) -> str:
        return self.identity.name or self.key
