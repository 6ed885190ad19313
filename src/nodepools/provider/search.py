"""What a driver offers to a call that looks through many clusters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from nodepools._model.errors import UnreachableError
from nodepools.provider.states import ClusterState, PoolState


class PartialListError(UnreachableError):
    """The cloud has listed some clusters, and says that there may be more."""

    found: Sequence[tuple[str, ...]] = ()


class Wanted(Protocol):
    """What a search is looking for."""

    def __call__(self, name: str, tags: Mapping[str, str] | None = None) -> bool:
        """Whether a pool is looked for. Without its tags, whether it may be."""


@dataclass(frozen=True)
class Read:
    """A step towards a cluster's pools. The core sends it within the quota, beside others."""

    send: Callable[[], Sequence["PoolState | Read"]]
    """Returns pools, and further steps. A pool need only have its name, tags and identity right."""
    cost: int = 1
    """How much of the quota it takes."""


@dataclass(frozen=True, kw_only=True)
class Overview:
    """What it takes to recognise a cluster, and to search it."""

    state: ClusterState
    pools: Callable[[Wanted], Read]
    """Makes no request. Its steps may leave out the pools that are not wanted."""
    tags: Mapping[str, str] = field(default_factory=dict)
    servers: tuple[str, ...] = ()
    """Every address of its API server, as a URL or a host."""
    authority: str = field(default="", repr=False)
    """The certificate of its authority, as PEM in base64, if the cloud's description has it."""
