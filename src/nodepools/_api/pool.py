"""The abstract node pool."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nodepools._api.handle import Handle
from nodepools._calls import CHANGE_TIMEOUT, READ_TIMEOUT, Call, Listener, Timeout, checked_flag
from nodepools._drain import DrainPolicy
from nodepools._model.display import Shown
from nodepools._model.info import ParkedRecord, PoolInfo, checked_count
from nodepools._model.results import Result
from nodepools._model.spec import Difference, PoolSpec
from nodepools._operations.batch import Single
from nodepools._operations.delete import Delete
from nodepools._operations.describe import describe_pool, pool_exists
from nodepools._operations.diff import checked_spec, diff_pool
from nodepools._operations.drain import DrainPool, UncordonPool
from nodepools._operations.job import Job
from nodepools._operations.options import Allow, Options
from nodepools._operations.park import Park
from nodepools._operations.replace import Fate, Replace, checked_fate
from nodepools._operations.restore import Restore
from nodepools._operations.saved import Saved
from nodepools._operations.scale import Scale
from nodepools._operations.waits import AwaitPoolGone, AwaitPoolReady
from nodepools.provider import PoolDriver, ResourceId

if TYPE_CHECKING:
    from nodepools._api.cluster import Cluster


class NodePool(Handle, Shown):
    """A handle on a pool, from `open_pool` or a `Cluster`. Threads may share one.

    It binds to the pool that it first sees, and never acts on a later pool of the same name.
    """

    @staticmethod
    @abstractmethod
    def driver(client: Any, resource_id: ResourceId, uid: str | None = None) -> PoolDriver[Any]:
        """An adapter's subclass names its `PoolDriver` here, and has nothing else."""

    _verbs = (
        "drain",
        "uncordon",
        "scale",
        "scale_to_zero",
        "restore",
        "delete",
        "replace",
        "wait_until_gone",
        "wait_until_ready",
    )

    def __init__(self, cluster: "Cluster", address: ResourceId) -> None:
        super().__init__(address)
        self._cluster = cluster

    def __repr__(self) -> str:
        return f"NodePool({self.id!r})"

    @property
    def name(self) -> str:
        """Its name. On ACK, a handle opened by pool id gives that id until it has seen the pool."""
        return self._binding.name or str(self._address.pool)

    @property
    def cluster(self) -> "Cluster":
        """The cluster that it belongs to."""
        return self._cluster

    @property
    def _home(self) -> "Cluster":
        return self._cluster

    def describe(self, *, timeout: Timeout = READ_TIMEOUT) -> PoolInfo:
        """Return the pool as it is now, or raise `NotFoundError`."""
        return self._ask(timeout, lambda session: describe_pool(session, self))

    def exists(self, *, timeout: Timeout = READ_TIMEOUT) -> bool:
        """Return False only if the cloud says that the pool or its cluster is gone."""
        return self._ask(timeout, lambda session: pool_exists(session, self))

    def drain(
        self,
        *,
        stop_growth: bool = False,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Cordon every node, evict the pods, and return once they are Ready elsewhere.

        The machines stay. With `stop_growth`, first record the pool's autoscaling and turn it off,
        until `restore`.
        """
        options = Options(stop_growth=stop_growth, allow=allow, policy=policy)
        undo = "restore" if stop_growth else "uncordon"
        call = Call("drain", self.id, timeout, wait, on_event, progress, undo)
        return self._run(call, DrainPool, options)

    def uncordon(
        self,
        *,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Lift the cordons that nodepools placed on this pool's nodes, and nobody else's."""
        call = Call("uncordon", self.id, timeout, wait, on_event, progress)
        return self._run(call, UncordonPool, Options())

    def scale(
        self,
        size: int,
        *,
        drain: bool = True,
        record: bool = True,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Bring the pool to `size` machines in all.

        Upwards, return once the nodes are Ready. Downwards, drain some nodes, remove exactly those
        machines, and return once they are gone. `scale(0)` is `scale_to_zero()`.
        """
        size = checked_count("size", size)
        options = Options(size=size, drain=drain, record=record, allow=allow, policy=policy)
        call = Call("scale", self.id, timeout, wait, on_event, progress, undo="restore")
        return self._run(call, Scale if size else Park, options)

    def scale_to_zero(
        self,
        *,
        drain: bool = True,
        record: bool = True,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Record size and autoscaling on the pool, drain it, and return once no machine is left.

        With `record=False` nothing is stored: keep `result.record` for `restore(to=...)`.
        """
        options = Options(drain=drain, record=record, allow=allow, policy=policy)
        call = Call("scale_to_zero", self.id, timeout, wait, on_event, progress, undo="restore")
        return self._run(call, Park, options)

    def restore(
        self,
        *,
        to: ParkedRecord | Mapping[str, Any] | None = None,
        drain: bool = True,
        allow: Allow = (),
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Bring back the recorded size and autoscaling, and wait for what ran at the park.

        It never shrinks the pool. It also undoes a `scale`, `scale_to_zero` or `delete` that
        stopped halfway. `to` takes the place of the pool's own record: a record, or the `to_dict()`
        of one, of a description or of a result. With `drain=False` Kubernetes is not touched, and
        a machine counts once it runs.
        """
        call = Call("restore", self.id, timeout, wait, on_event, progress)
        saved = None if to is None else Saved.parse(to)
        return self._run(call, Restore, Options(to=saved, drain=drain, allow=allow))

    def delete(
        self,
        *,
        drain: bool = True,
        record: bool = True,
        missing_ok: bool = True,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Drain the pool, delete it, and return once it is gone. Fine if it already was."""
        options = Options(
            drain=drain, record=record, missing_ok=missing_ok, allow=allow, policy=policy
        )
        call = Call("delete", self.id, timeout, wait, on_event, progress, undo="restore")
        return self._run(call, Delete, options)

    def diff(self, spec: PoolSpec, *, timeout: Timeout = READ_TIMEOUT) -> tuple[Difference, ...]:
        """Return where the pool is not as `spec` wants it: nothing, if `ensure_pool` has no work.

        What the cloud filled in or respelled is no difference, nor is a size that autoscales.
        """
        spec = checked_spec(self._cluster, spec)
        return self._ask(timeout, lambda session: diff_pool(session, self, spec))

    def replace(
        self,
        spec: PoolSpec,
        *,
        old: Fate = "park",
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Clone the pool under the spec's name and with its changes, and move the pods there.

        Once the moved workloads are healthy, `old` says what becomes of this pool: `"park"`,
        `"delete"` or `"keep"` (drained). It is untouched until the new pool has Ready nodes.
        """
        spec, fate = checked_spec(self._cluster, spec), checked_fate(old)
        options = Options(allow=allow, policy=policy)
        call = Call("replace", self.id, timeout, wait, on_event, progress, undo="restore")
        return self._perform(
            call, lambda session: Replace(session, self, spec, fate, options), options
        )

    def wait_until_gone(
        self,
        *,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Return once the cloud says that the pool or its cluster does not exist."""
        call = Call("wait_until_gone", self.id, timeout, wait, on_event, progress)
        return self._perform(call, lambda session: AwaitPoolGone(session, self))

    def wait_until_ready(
        self,
        *,
        drain: bool = True,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Return once no operation is running, and the pool has as many Ready nodes as its size.

        With `drain=False` Kubernetes is not touched, and a machine counts once it runs.
        """
        kubernetes = checked_flag("drain", drain)
        call = Call("wait_until_ready", self.id, timeout, wait, on_event, progress)
        return self._perform(call, lambda s: AwaitPoolReady(s, self, kubernetes=kubernetes))

    def _run(self, call: Call, verb: type[Job], options: Options) -> Result:
        return self._perform(call, lambda session: Single(session, self, verb, options), options)


for _old, _new in {
    "_read": "get",
    "_machines": "list_machines",
    "_objections": "preflight",
    "_side_effects": "side_effects",
    "_mark": "set_marks",
    "_autoscale": "set_autoscaling",
    "_resize": "resize",
    "_remove": "remove_machines",
    "_update": "update",
    "_delete": "delete",
}.items():
    setattr(
        NodePool,
        _old,
        lambda self, api, *a, _new=_new: getattr(
            self.driver(api, self._address, self._binding.uid), _new
        )(*a),
    )
