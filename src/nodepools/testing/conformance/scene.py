"""The cluster that a check runs in, and the only pools that it may touch."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import Any, Self

from nodepools import Cluster, NodePool, PoolSpec, Result, Taint
from nodepools._model.info import MANAGED
from nodepools.provider import name_in

KEEP_OUT = Taint("nodepools.conformance", "true")
"""Keeps the cluster's own workloads off our pools."""

_MOST_CALLS = 360
_BETWEEN_CALLS = 10.0


def new_name() -> str:
    return f"np{secrets.token_hex(5)}"  # Twelve letters and digits are the most that AKS takes.


class Nonconformance(AssertionError):
    """An adapter, or its cloud, did something other than what the library counts on."""


class Feature(Flag):
    """What a kind of pool may offer, besides the verbs that all have."""

    NONE = 0
    SPECS = auto()
    """`ensure_pool`, `diff` and `replace`."""
    SIZE = auto()
    """A size of its own, which `scale` sets and `restore` brings back."""
    BOUNDS = auto()
    """An autoscaler's minimum and maximum."""
    SUCCESSORS = auto()
    """`replace_nodes`."""
    ALL = SPECS | SIZE | BOUNDS | SUCCESSORS


@dataclass(frozen=True)
class Maker:
    """A way to make pools of a kind that `ensure_pool` does not create."""

    kind: str
    offers: Feature
    make: Callable[[PoolSpec], object]
    """Returns once the pool's nodes are Ready. The spec's name lacks the kind."""


@dataclass
class Scene:
    """On leaving, it deletes the pools that it named, and no others."""

    open_cluster: Callable[[], Cluster]
    sleep: Callable[[float], object]
    template: Mapping[str, Any] = field(default_factory=dict)
    """The fields of a `PoolSpec` that this cloud and cluster need for any pool."""
    names: list[str] = field(default_factory=list)
    maker: Maker | None = field(default=None, kw_only=True)
    """Without one, its pools are managed ones."""

    @property
    def kind(self) -> str:
        return self.maker.kind if self.maker else MANAGED

    @property
    def offers(self) -> Feature:
        return self.maker.offers if self.maker else Feature.ALL

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.open_cluster().delete_pools(self.names, drain=False, record=False, progress=False)

    def spec(self, **fields: Any) -> PoolSpec:
        """Return a spec under a name that no pool has."""
        name = f"{self.kind}:{new_name()}" if self.maker else new_name()
        if self.pool(name).exists():
            return self.spec(**fields)
        self.names.append(name)
        return PoolSpec(name, **{**self.template, "taints": [KEEP_OUT], **fields})

    def create(self, **fields: Any) -> NodePool:
        return self.make(self.spec(**fields))

    def make(self, spec: PoolSpec) -> NodePool:
        if self.maker:
            self.maker.make(replace(spec, name=name_in(spec.name)))
        else:
            self.open_cluster().ensure_pool(spec)
        return self.pool(spec.name)

    def pool(self, name: str) -> NodePool:
        """Return a handle that remembers nothing, as in another process."""
        return self.open_cluster().pool(name)

    def step_by_step(self, call: Callable[[], Result]) -> None:
        self.wait_for(lambda: call().done, "calls with wait=False to be done")

    def wait_for(self, condition: Callable[[], bool], what: str) -> None:
        for _ in range(_MOST_CALLS):
            if condition():
                return
            self.sleep(_BETWEEN_CALLS)
        raise Nonconformance(f"Waited in vain for {what}.")
