"""What every emulated cloud has: one cluster, its pools, and machines that join as nodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from nodepools._model.errors import InvalidInputError
from nodepools._model.info import Autoscaling, Taint
from nodepools.testing._http import Request, Response
from nodepools.testing._kubernetes.backend import Backend, NodeSpec
from nodepools.testing._timeline import Timeline

Trouble: TypeAlias = Literal["throttle", "server-error", "denied", "expired"]


@dataclass(eq=False)
class Machine:
    id: str
    node: str
    provider_id: str
    zone: str
    state: Literal["starting", "running", "leaving", "stopped"] = "starting"


@dataclass(eq=False, kw_only=True)
class Pool:
    """The truth about a pool, in the same terms on every cloud. Emulators add their own fields."""

    name: str
    size: int
    """The target, as a total over all zones."""
    autoscaling: Autoscaling | None
    """The totals between which an autoscaler may move the size."""
    machine_type: str
    labels: dict[str, str]
    """Node labels that users set. An emulator may make `tags` the same dict."""
    taints: list[Taint]
    tags: dict[str, str] = field(default_factory=dict)
    """Wherever this cloud can hold a parked record."""
    machines: list[Machine] = field(default_factory=list)


@dataclass(frozen=True)
class NewPool:
    name: str
    size: int
    autoscaling: Autoscaling | None
    machine_type: str | None
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    tags: Mapping[str, str]
    options: Mapping[str, Any]
    """What only this cloud has, such as `mode="System"`."""


P = TypeVar("P", bound=Pool)


class Emulator(ABC, Generic[P]):
    """Every method is called with `timeline.lock` held. Durations are the real cloud's seconds."""

    QUIRKS: ClassVar[Mapping[str, str]] = {}
    """Switches for behaviour that the vendor does not document: name, and what it turns on."""
    POOL_TEMPLATE: ClassVar[Mapping[str, Any]] = {}
    """The fields of a `PoolSpec` without which this cloud creates no pool."""
    BOOT_SECONDS: ClassVar[float] = 60
    SHUTDOWN_SECONDS: ClassVar[float] = 45

    cluster_id: str
    url: str
    kubernetes: Backend

    def __init__(self, timeline: Timeline, pace: float, quirks: Iterable[str]) -> None:
        self.timeline = timeline
        self.pace = pace
        """How long one of the cloud's seconds takes on the timeline."""
        self.quirks = frozenset(quirks)
        if unknown := self.quirks - self.QUIRKS.keys():
            raise InvalidInputError(f"Unknown quirks {sorted(unknown)}: use {list(self.QUIRKS)}.")
        self.cluster_exists = True
        self.pools: dict[str, P] = {}
        self.casualties: list[str] = []
        """The pods that were running on a machine when it was taken away."""
        self.failures: list[str] = []
        """Reasons with which the next operations are to fail, after having been accepted."""
        self.out_of_stock = False
        """Whether new machines never come."""

    # The cloud's API

    @abstractmethod
    def owns(self, request: Request) -> bool:
        """Whether a request is meant for this cloud at all."""

    @abstractmethod
    def handle(self, request: Request) -> Response: ...

    @abstractmethod
    def refusal(self, trouble: Trouble, request: Request) -> Response:
        """Return this cloud's own wording of a common error."""

    def is_write(self, request: Request) -> bool:
        return request.method != "GET"

    def action(self, request: Request) -> str:
        """Return what a request asks for, where its method and path do not tell."""
        return ""

    @abstractmethod
    def authenticate(self, token: str) -> str | None:
        """Return the user behind a Kubernetes token, if this cloud issued it and it holds."""

    # What others do to the cloud, at once and behind the API's back

    @abstractmethod
    def add_pool(self, new: NewPool) -> str:
        """Add a pool at rest, with running machines, and return its id."""

    @abstractmethod
    def resize_pool(self, pool: P, size: int) -> None:
        """Change the size as a person or an autoscaler would, widening bounds if it must."""

    @abstractmethod
    def occupy(self, pool: P | None, seconds: float) -> None:
        """Run one of the cloud's own operations on a pool, or on the cluster."""

    @abstractmethod
    def protect(self) -> None:
        """Turn on deletion protection. `InvalidInputError` if there is no such thing."""

    @abstractmethod
    def break_cluster(self) -> None:
        """Leave the cluster as a failed creation does. The caller stops its API server."""

    @abstractmethod
    def renew_cluster(self) -> None:
        """Make the cluster's own record that of a new, healthy cluster of the same name."""

    @abstractmethod
    def node_labels(self, pool: P, machine: Machine) -> Mapping[str, str]:
        """Return the labels that this cloud puts on a node."""

    def remove_pool(self, pool: P) -> None:
        for machine in list(pool.machines):
            self._discard(pool, machine)
        if self.pools.get(pool.name) is pool:
            del self.pools[pool.name]

    def remove_cluster(self) -> None:
        for pool in list(self.pools.values()):
            self.remove_pool(pool)
        self.cluster_exists = False
        self.kubernetes.stop()

    # Machines

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        self.timeline.after(seconds * self.pace, action)

    def next_failure(self) -> str | None:
        """Return why the operation that is now being accepted will fail, if it will."""
        return self.failures.pop(0) if self.failures else None

    def launch(self, pool: P, machine: Machine, *, at_once: bool = False) -> None:
        """Start a new or a stopped machine. It joins the cluster once it has booted."""

        def join() -> None:
            if machine in pool.machines and machine.state == "starting":
                machine.state = "running"
                self.register(pool, machine)
                self.kubernetes.set_node_ready(machine.node, True)

        if self.out_of_stock and not at_once:
            return
        machine.state = "starting"
        if machine not in pool.machines:
            pool.machines.append(machine)
        if at_once:
            join()
        else:
            self.later(self.BOOT_SECONDS, join)

    def register(self, pool: P, machine: Machine) -> None:
        """Bring a running machine's Node in line with its pool's labels and taints."""
        labels = {
            "kubernetes.io/hostname": machine.node,
            "kubernetes.io/os": "linux",
            "node.kubernetes.io/instance-type": pool.machine_type,
            "topology.kubernetes.io/zone": machine.zone,
            **self.node_labels(pool, machine),
            **pool.labels,
        }
        self.kubernetes.put_node(
            NodeSpec(machine.node, machine.provider_id, labels, tuple(pool.taints))
        )

    def terminate(self, pool: P, machine: Machine, *, keep: bool = False) -> None:
        """Shut a machine down with whatever runs on it. With `keep`, it and its Node stay."""
        if machine.state == "leaving":
            return
        joined = machine.state == "running"
        self._count_casualties(machine)
        machine.state = "leaving"

        def stop() -> None:
            machine.state = "stopped"
            self.kubernetes.set_node_ready(machine.node, False)

        def finish() -> None:
            if machine in pool.machines:
                stop() if keep and joined else self._discard(pool, machine)

        self.later(self.SHUTDOWN_SECONDS, finish)

    def _discard(self, pool: P, machine: Machine) -> None:
        self._count_casualties(machine)
        pool.machines.remove(machine)
        self.kubernetes.remove_node(machine.node)

    def _count_casualties(self, machine: Machine) -> None:
        if machine.state != "running":
            return
        for pod in self.kubernetes.pods_on(machine.node):
            meta = pod["metadata"]
            stays = any(o["kind"] in ("DaemonSet", "Node") for o in meta.get("ownerReferences", ()))
            if pod.get("status", {}).get("phase") == "Running" and not stays:
                self.casualties.append(f"{meta['namespace']}/{meta['name']}")
