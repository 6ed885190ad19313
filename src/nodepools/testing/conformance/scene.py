"""The cluster that a check runs in, and the only pools that it may touch."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from nodepools import Cluster, NodePool, PoolSpec, Result, Taint

KEEP_OUT = Taint("nodepools.conformance", "true")
"""Keeps the cluster's own workloads off our pools."""

_MOST_CALLS = 360
_BETWEEN_CALLS = 10.0


class Nonconformance(AssertionError):
    """An adapter, or its cloud, did something other than what the library counts on."""


@dataclass
class Scene:
    """On leaving, it deletes the pools that it named, and no others."""

    open_cluster: Callable[[], Cluster]
    sleep: Callable[[float], object]
    template: Mapping[str, Any] = field(default_factory=dict)
    """The fields of a `PoolSpec` that this cloud and cluster need for any pool."""
    names: list[str] = field(default_factory=list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.open_cluster().delete_pools(self.names, drain=False, record=False, progress=False)

    def spec(self, **fields: Any) -> PoolSpec:
        """Return a spec under a name that no pool has."""
        name = f"np{secrets.token_hex(5)}"  # Twelve letters and digits are the most that AKS takes.
        if self.pool(name).exists():
            return self.spec(**fields)
        self.names.append(name)
        return PoolSpec(name, **{**self.template, "taints": [KEEP_OUT], **fields})

    def create(self, **fields: Any) -> NodePool:
        spec = self.spec(**fields)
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
