"""All that an emulator needs besides `nodepools` itself.

An emulated cloud has one cluster, its pools, and machines that join as nodes. This module is
provisional: it may change in any release, with a note in the changelog.
"""

import hashlib
import itertools
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any, ClassVar, Generic, Literal, Self, TypeAlias, TypeVar

from nodepools._model.errors import InvalidInputError
from nodepools._model.info import Autoscaling, Taint, checked_count
from nodepools._model.versions import checked_version, compare_versions
from nodepools.testing._http import Refusal, Request, Response, Routes
from nodepools.testing._kubernetes.backend import Backend
from nodepools.testing._kubernetes.manifests import NodeSpec
from nodepools.testing._kubernetes.objects import ApiError, Json, Object, dig, merged
from nodepools.testing._timeline import Timeline

__all__ = [
    "EFFECTS",
    "ApiError",
    "Emulator",
    "Failure",
    "Json",
    "Machine",
    "Pool",
    "Refusal",
    "Request",
    "Response",
    "Routes",
    "Steps",
    "Trouble",
    "checked_count",
    "checked_version",
    "compare_versions",
    "merged",
]

Steps: TypeAlias = Iterator[float]
"""An operation: a generator that yields the seconds which its next step takes."""
Trouble: TypeAlias = Literal["throttle", "server-error", "denied", "expired"]

EFFECTS = {
    "NO_SCHEDULE": "NoSchedule",
    "PREFER_NO_SCHEDULE": "PreferNoSchedule",
    "NO_EXECUTE": "NoExecute",
}
"""The effects of taints as some clouds spell them, and as Kubernetes does."""

_FIRST_IMAGES = date(2026, 1, 1)
_WEEK = timedelta(weeks=1)


class Failure(Exception):
    """Raised by a step, to end its operation."""

    def __init__(self, message: str, code: str = "", *details: Json) -> None:
        self.message, self.code, self.details = message, code, list(details)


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
    """As in its id, where a kind of pool that the cloud does not manage comes first: `asg:web`."""
    size: int = 0
    """The target, as a total over all zones."""
    autoscaling: Autoscaling | None = None
    """The totals between which an autoscaler may move the size."""
    machine_type: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    """Node labels that users set. An emulator may make `tags` the same dict."""
    taints: list[Taint] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)
    """Wherever this cloud can hold a parked record."""
    machines: list[Machine] = field(default_factory=list)

    @property
    def active(self) -> list[Machine]:
        return [each for each in self.machines if each.state in ("starting", "running")]

    def widen_bounds(self, size: int) -> None:
        if bounds := self.autoscaling:
            self.autoscaling = Autoscaling(min(bounds.min, size), max(bounds.max, size))


P = TypeVar("P", bound=Pool)


class Emulator(ABC, Generic[P]):
    """Every method is called with `timeline.lock` held. Durations are the real cloud's seconds."""

    QUIRKS: ClassVar[Mapping[str, str]] = {}
    """Switches for behaviour that the vendor does not document: name, and what it turns on."""
    POOL_TEMPLATE: ClassVar[Mapping[str, Any]] = {}
    """The fields of a `PoolSpec` without which this cloud creates no pool."""
    POOL_OPTIONS: ClassVar[tuple[str, ...]] = ()
    """The options of `add_pool`: what only this cloud has, such as `mode`."""
    OTHER_KINDS: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """The other kinds of pool that `add_pool` takes on this cloud, each with its options."""
    DEFAULT_NAME: ClassVar[str] = "sandbox"
    NAME_IS_IN_ID: ClassVar[bool] = True
    """If not, the emulator must check its cluster's name itself."""
    TOKEN_SECONDS: ClassVar[float] = 3600
    BOOT_SECONDS: ClassVar[float] = 60
    SHUTDOWN_SECONDS: ClassVar[float] = 45

    cluster_id: str
    url: str
    kubernetes: Backend

    def __init__(self, timeline: Timeline, pace: float, quirks: Iterable[str], name: str) -> None:
        self.name = name
        """The cluster's."""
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
        self.neighbours: list[Any] = [self]
        """The sandboxes whose clusters this cloud lists."""
        self.front: Callable[[Request], Response] = self.handle
        """Where requests for its cluster come in, to be logged and spoiled."""
        self.cluster_tags: dict[str, str] = {}
        self.closed = False
        self.serial = itertools.count(1)
        self._first_seen: dict[str, float] = {}
        self._opened_at = timeline.time()
        self.set_up()
        self.renew_cluster()

    @abstractmethod
    def set_up(self) -> None:
        """Set `cluster_id`, and make all that the account holds besides its cluster."""

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.timeline.time(), UTC)

    def image_date(self, *, newest: bool = True) -> date:
        """Images come out weekly. A pool that a test adds has one that is a month old."""
        weeks = (self.timeline.time() - self._opened_at) // _WEEK.total_seconds()
        return _FIRST_IMAGES + _WEEK * (4 + weeks) if newest else _FIRST_IMAGES

    def new_hex(self, digits: int) -> str:
        """Return an id that is the same in every run, and differs between clusters."""
        return hashlib.sha256(f"{self.name}/{next(self.serial)}".encode()).hexdigest()[:digits]

    def new_uuid(self) -> str:
        return str(uuid.UUID(self.new_hex(32), version=4))

    def listed_clusters(self) -> list[Self]:
        return [each for each in self.neighbours if each.cluster_exists]

    # The cloud's API

    @abstractmethod
    def owns(self, request: Request) -> bool:
        """Whether a request is meant for this cloud at all."""

    def is_about_cluster(self, request: Request) -> bool:
        """Whether a request names this cluster or a part of it. Its neighbours pass those on."""
        return False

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

    def authenticate(self, token: str) -> str | None:
        """Return the user behind a Kubernetes token, if this cloud issued it and it holds."""
        return None

    def is_fresh(self, token: str) -> bool:
        """Any token will do, for `TOKEN_SECONDS` from its first use."""
        now = self.timeline.time()
        return bool(token) and now - self._first_seen.setdefault(token, now) < self.TOKEN_SECONDS

    def has_seen(self, token: str) -> bool:
        return token in self._first_seen

    # What others do to the cloud, at once and behind the API's back

    @abstractmethod
    def add_pool(self, new: Pool, options: Json) -> str:
        """Add such a pool at rest, with running machines, and return its id."""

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

    def kubelet_version(self, pool: P, machine: Machine) -> str:
        """Return what a node reports, such as `v1.34.1`."""
        return ""

    def holds(self, pool: P) -> bool:
        return self.pools.get(pool.name) is pool

    def remove_pool(self, pool: P) -> None:
        for machine in list(pool.machines):
            self.discard(pool, machine)
        if self.holds(pool):
            del self.pools[pool.name]

    def remove_cluster(self) -> None:
        for pool in list(self.pools.values()):
            self.remove_pool(pool)
        self.cluster_exists = False
        self.kubernetes.stop()

    # Operations

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        self.timeline.after(seconds * self.pace, lambda: self.closed or action())

    def run(
        self,
        steps: Steps,
        goes_on: Callable[[], bool],
        end: Callable[[Failure | None], object] = lambda failure: None,
    ) -> None:
        """Take the first step now and each other in its time, unless it has been cut short."""
        try:
            if goes_on():
                self.later(next(steps), lambda: self.run(steps, goes_on, end))
        except (StopIteration, Failure) as outcome:
            if goes_on():
                end(outcome if isinstance(outcome, Failure) else None)

    def next_failure(self) -> str | None:
        """Return why the operation that is now being accepted will fail, if it will."""
        return self.failures.pop(0) if self.failures else None

    def unless_failing(self, seconds: float, steps: Steps) -> Steps:
        """Take the steps, or none and fail after `seconds` if a test has asked for that."""
        if reason := self.next_failure():
            yield seconds
            raise Failure(reason)
        yield from steps

    def waiting_for_budgets(self, machines: Sequence[Machine], minutes: int) -> Steps:
        """A cloud's own drain waits so long for an exhausted budget, and then goes ahead."""
        for _ in range(minutes):
            if not self._held_by_budget(machines):
                return
            yield 60

    def _held_by_budget(self, machines: Sequence[Machine]) -> bool:
        pods = [pod for machine in machines for pod in self.kubernetes.pods_on(machine.node)]
        budgets: list[Object] = []
        if pods:
            with suppress(OSError):  # An API server that is down holds nothing back.
                budgets = self.kubernetes.objects("PodDisruptionBudget")
        return any(
            pod.namespace == budget.namespace and selector.items() <= pod.labels.items()
            for budget in budgets
            if not dig(budget, "status.disruptionsAllowed")
            if (selector := dig(budget, "spec.selector.matchLabels"))
            for pod in pods
        )

    # Machines

    def fill(self, pool: P, new_machine: Callable[[], Machine], *, at_once: bool = False) -> None:
        """Bring a pool up to its size. Stopped machines start before new ones are made."""
        for _ in range(pool.size - len(pool.active)):
            stopped = next((each for each in pool.machines if each.state == "stopped"), None)
            self.launch(pool, stopped or new_machine(), at_once=at_once)

    def launch(self, pool: P, machine: Machine, *, at_once: bool = False) -> None:
        """Start a new or a stopped machine. It joins the cluster once it has booted."""

        def join() -> None:
            if machine in pool.machines and machine.state == "starting":
                machine.state = "running"
                self._register(pool, machine)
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

    def update_nodes(self, pool: P) -> None:
        """Bring the Nodes of a pool's running machines in line with its labels and taints."""
        for machine in pool.machines:
            if machine.state == "running":
                self._register(pool, machine)

    def _register(self, pool: P, machine: Machine) -> None:
        labels = {
            "node.kubernetes.io/instance-type": pool.machine_type,
            "topology.kubernetes.io/zone": machine.zone,
            **self.node_labels(pool, machine),
            **pool.labels,
        }
        version = self.kubelet_version(pool, machine)
        self.kubernetes.put_node(
            NodeSpec(machine.node, machine.provider_id, labels, tuple(pool.taints), version=version)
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
                stop() if keep and joined else self.discard(pool, machine)

        self.later(self.SHUTDOWN_SECONDS, finish)

    def discard(self, pool: P, machine: Machine) -> None:
        """Take a machine and its Node away at once."""
        self._count_casualties(machine)
        pool.machines.remove(machine)
        self.kubernetes.remove_node(machine.node)

    def movable_pods(self, machines: Iterable[Machine]) -> list[Object]:
        """Return the pods on these machines that a drain would move."""
        pods = (pod for machine in machines for pod in self.kubernetes.pods_on(machine.node))
        stays = ("DaemonSet", "Node")
        return [pod for pod in pods if not any(each["kind"] in stays for each in pod.owners)]

    def _count_casualties(self, machine: Machine) -> None:
        for pod in self.movable_pods([machine] if machine.state == "running" else []):
            if dig(pod, "status.phase") == "Running":
                self.casualties.append(f"{pod.namespace}/{pod.name}")
