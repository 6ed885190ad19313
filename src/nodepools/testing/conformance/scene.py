"""The cluster that a check runs in, and the only pools that it may touch."""

import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import Any, Self

from nodepools import Cluster, NodePool, NodePoolError, PoolSpec, Result, Taint
from nodepools._kube import API_SERVER
from nodepools._model.info import MANAGED
from nodepools._runtime import Clock
from nodepools.provider import Json, name_in

KEEP_OUT = Taint("nodepools.conformance", "true")
"""Keeps the cluster's own workloads off our pools."""

IMAGE = "registry.k8s.io/pause:3.10"

_LONGEST_WAIT = 3600.0
_LONGEST_REQUEST = 30.0
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 15.0


def new_name() -> str:
    return f"np{secrets.token_hex(5)}"  # Twelve letters and digits are the most that AKS takes.


def sleep_on(clock: Clock, seconds: float) -> None:
    end = clock.monotonic() + seconds
    while (left := end - clock.monotonic()) > 0:
        clock.sleep(left, threading.Event())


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
    """Its pools, until they have been deleted."""
    image: str = field(default=IMAGE, kw_only=True)
    """What the pods of an `App` run."""
    maker: Maker | None = field(default=None, kw_only=True)
    """Without one, its pools are managed ones."""
    undoing: dict[str, Callable[[], object]] = field(default_factory=dict, init=False)
    """What else it has to remove, each with the way."""
    closing: ExitStack = field(default_factory=ExitStack, init=False)
    """Connections, which are closed last."""

    @property
    def kind(self) -> str:
        return self.maker.kind if self.maker else MANAGED

    @property
    def offers(self) -> Feature:
        return self.maker.offers if self.maker else Feature.ALL

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Take every step, the latest first and the pools last, whichever of them fail."""
        with self.closing, ExitStack() as steps:
            steps.callback(self._delete_pools)
            for what in self.undoing:
                steps.callback(self._undo, what)

    def at_exit(self, what: str, undo: Callable[[], object]) -> None:
        """Call this before making `what`, since an interrupt can come at any time."""
        self.undoing[what] = undo

    def await_creation(self) -> None:
        """After an interrupt, a create may still be on its way, and would land after the delete."""
        with suppress(NodePoolError, Nonconformance):
            for name in self.names[-1:]:
                self.wait_for(self.pool(name).exists, "the last pool", _LONGEST_REQUEST)

    def _undo(self, what: str) -> None:
        self.undoing[what]()
        del self.undoing[what]

    def _delete_pools(self) -> None:
        if self.names:
            self.open_cluster().delete_pools(self.names, drain=False, record=False, progress=False)
            self.names.clear()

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

    def wait_for(
        self, condition: Callable[[], bool], what: str, seconds: float = _LONGEST_WAIT
    ) -> None:
        if not any(condition() for _ in self.polls(seconds)):
            raise Nonconformance(f"Waited {seconds:g} s in vain for {what}.")

    def polls(self, seconds: float = _LONGEST_WAIT) -> Iterator[None]:
        """Yield at once, and then after growing pauses that add up to `seconds`."""
        pause = _FIRST_PAUSE
        yield
        while seconds > 0:
            self.sleep(pause)
            seconds, pause = seconds - pause, min(2 * pause, _LONGEST_PAUSE)
            yield

    def kube(self, method: str, path: str, body: object = None) -> Json:
        """Make a request to the API server, and again if it goes unanswered."""
        return self.open_cluster()._read(
            120,
            None,
            lambda s: s.ctx.fetch(API_SERVER, lambda: s.kube.request(method, path, body=body)),
        )
