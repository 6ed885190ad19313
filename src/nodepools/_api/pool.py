"""The abstract node pool."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Unpack, overload

from nodepools._api import options as kw
from nodepools._api.cloud_handle import CloudHandle
from nodepools._drain import DrainPolicy
from nodepools._engine.call import (
    CHANGE_TIMEOUT,
    READ_TIMEOUT,
    CallOptions,
    Cancel,
    Listener,
    Timeout,
)
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.operation import Allow, Operation
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.refs import PoolRef
from nodepools._engine.specs import checked_spec, managed
from nodepools._model.contents import NodeInfo, WorkloadInfo
from nodepools._model.display import Listing
from nodepools._model.info import ParkedRecord, PoolInfo
from nodepools._model.results import Plan, Result
from nodepools._model.spec import Difference, Fate, PoolSpec
from nodepools._verbs.delete import Delete
from nodepools._verbs.describe import describe_pool
from nodepools._verbs.diff import diff_pool
from nodepools._verbs.drain import Drain
from nodepools._verbs.exists import pool_exists
from nodepools._verbs.list_nodes import list_nodes
from nodepools._verbs.list_workloads import list_workloads
from nodepools._verbs.remove_nodes import RemoveNodes
from nodepools._verbs.replace import replacement
from nodepools._verbs.replace_nodes import ReplaceNodes
from nodepools._verbs.restore import Restore
from nodepools._verbs.scale import scale_to
from nodepools._verbs.scale_to_zero import ScaleToZero
from nodepools._verbs.take_over import TakeOver
from nodepools._verbs.uncordon import Uncordon
from nodepools._verbs.wait_until_gone import WaitUntilGone
from nodepools._verbs.wait_until_ready import WaitUntilReady
from nodepools.provider import PoolDriver, ResourceId

if TYPE_CHECKING:
    from nodepools._api.cluster import Cluster


class NodePool(CloudHandle):
    """A handle on a pool, from `open_pool` or a `Cluster`. Threads may share one.

    It remembers the pool that it first sees, and never acts on a later pool of the same name.
    """

    @staticmethod
    @abstractmethod
    def driver(client: Any, resource_id: ResourceId, uid: str | None = None) -> PoolDriver[Any]:
        """An adapter's subclass names its `PoolDriver` here, and has nothing else."""

    _operations: ClassVar = {
        "drain": Drain,
        "take_over": TakeOver,
        "uncordon": Uncordon,
        "scale": scale_to,
        "scale_to_zero": ScaleToZero,
        "restore": Restore,
        "delete": Delete,
        "replace": replacement,
        "replace_nodes": ReplaceNodes,
        "remove_nodes": RemoveNodes,
        "wait_until_gone": WaitUntilGone,
        "wait_until_ready": WaitUntilReady,
    }

    def __init__(self, ref: PoolRef) -> None:
        super().__init__(ref)
        self._ref = ref

    @property
    def name(self) -> str:
        """Its name. On ACK, a handle opened by pool id gives that id until it has seen the pool."""
        return self._ref.name

    @property
    def kind(self) -> str:
        """`managed`, `asg` or `karpenter`. The last two are also the prefix of its `name`."""
        return self._ref.kind

    @property
    def cluster(self) -> "Cluster":
        """The cluster that it belongs to."""
        cluster: Cluster = self._home.connector.cluster_class(self._home)
        return cluster

    def describe(self, *, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None) -> PoolInfo:
        """Return the pool as it is now, or raise `NotFoundError`."""
        return self._read(timeout, cancel, lambda c: describe_pool(PoolScope(c, self._ref)))

    def exists(self, *, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None) -> bool:
        """Return False only if the cloud says that the pool or its cluster is gone."""
        return self._read(timeout, cancel, lambda c: pool_exists(PoolScope(c, self._ref)))

    def list_nodes(
        self, *, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None
    ) -> Listing[NodeInfo]:
        """Return each of its machines (VMs), joined or not, and how full its node is."""
        return self._read(timeout, cancel, lambda c: list_nodes(c, self._ref))

    def list_workloads(
        self, *, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None
    ) -> Listing[WorkloadInfo]:
        """Return what runs on it, and what would block the move of each. The blocked come first."""
        return self._read(timeout, cancel, lambda c: list_workloads(c, self._ref))

    def drain(
        self,
        *,
        stop_growth: bool = False,
        missing_ok: bool = False,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Cordon every node, evict the pods, and return once they are Ready elsewhere.

        The machines stay. With `stop_growth`, first save the pool's autoscaling and turn it off,
        until `restore`. With `missing_ok`, a pool that is gone or being deleted is no error. A
        cluster that cannot be found still is, and so is a newer pool of the same name.
        """
        operation = Drain(
            self._ref, stop_growth=stop_growth, missing_ok=missing_ok, allow=allow, policy=policy
        )
        return self._run("drain", operation, CallOptions(timeout, cancel, wait, on_event, progress))

    def take_over(
        self,
        patterns: str | Iterable[str],
        *,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Wait until this pool is Ready, then drain the other pools whose names match, together.

        A pattern is a name, or a glob such as `"web-*"`. Autoscaling is turned off in those
        pools, and their machines stay for the tool that owns them to delete.
        """
        operation = TakeOver(self._ref, patterns, allow=allow, policy=policy)
        return self._run(
            "take_over", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def uncordon(
        self,
        *,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Lift the cordons that nodepools placed on this pool's nodes, and nobody else's."""
        operation = Uncordon(self._ref)
        return self._run(
            "uncordon", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def scale(
        self,
        size: int,
        *,
        drain: bool = True,
        record: bool = True,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Bring the pool to `size` machines in all.

        Upwards, return once the nodes are Ready. Downwards, drain some nodes, remove exactly those
        machines, and return once they are gone. `scale(0)` is `scale_to_zero()`.
        """
        operation = scale_to(
            self._ref, size, drain=drain, record=record, allow=allow, policy=policy
        )
        return self._run("scale", operation, CallOptions(timeout, cancel, wait, on_event, progress))

    def scale_to_zero(
        self,
        *,
        drain: bool = True,
        record: bool = True,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Save size and autoscaling on the pool, drain it, and return once no machine is left.

        With `record=False` nothing is stored: keep `result.record` for `restore(to=...)`.
        """
        operation = ScaleToZero(self._ref, drain=drain, record=record, allow=allow, policy=policy)
        return self._run(
            "scale_to_zero", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def restore(
        self,
        *,
        to: ParkedRecord | Mapping[str, Any] | None = None,
        drain: bool = True,
        allow: Allow = (),
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Bring back the saved size and autoscaling, and wait until the workloads are Ready again.

        It never shrinks the pool. It also undoes a `scale`, `scale_to_zero` or `delete` that
        stopped halfway. `to` takes the place of the pool's own record: a record, or the `to_dict()`
        of one, of a description or of a result. With `drain=False` Kubernetes is not touched, and
        a machine counts once it runs.
        """
        operation = Restore(self._ref, to=to, drain=drain, allow=allow)
        return self._run(
            "restore", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def delete(
        self,
        *,
        drain: bool = True,
        record: bool = True,
        missing_ok: bool = True,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Drain the pool, delete it, and return once it is gone. No error if it already was."""
        operation = Delete(
            self._ref, drain=drain, record=record, missing_ok=missing_ok, allow=allow, policy=policy
        )
        return self._run(
            "delete", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def diff(
        self, spec: PoolSpec, *, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None
    ) -> tuple[Difference, ...]:
        """Return the fields in which the pool differs from `spec`, as `ensure_pool` sees them.

        Defaults that the cloud filled in, its own spelling of ids, and the size of a pool that
        autoscales do not count.
        """
        ref, spec = managed(self._ref), checked_spec(self._home, spec, needs_name=False)
        return self._read(timeout, cancel, lambda c: diff_pool(PoolScope(c, ref), spec))

    def replace(
        self,
        spec: PoolSpec | None = None,
        *,
        old: Fate = "park",
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Clone the pool with the spec's changes, and move the pods there.

        With no spec, or one without a name, the clone is named after this pool and gets the newest
        image. `successor` in the result is its name.

        Once the moved workloads are healthy, `old` says what becomes of this pool: `"park"`
        (scaled to zero), `"delete"` or `"keep"` (drained). It is untouched until the new pool has
        Ready nodes.
        """
        operation = replacement(self._ref, spec, old, allow=allow, policy=policy)
        return self._run(
            "replace", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def replace_nodes(
        self,
        nodes: Iterable[str],
        *,
        missing_ok: bool = False,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Add a machine for each of these nodes, drain them, and remove exactly their machines.

        They go one at a time, or `policy.max_nodes` at a time. The pool ends with its size and its
        autoscaling. Give node names or instance ids. A repeat changes nothing, and a name that the
        pool has never had raises `NotFoundError`, unless `missing_ok`.
        """
        operation = ReplaceNodes(
            self._ref, nodes, missing_ok=missing_ok, allow=allow, policy=policy
        )
        return self._run(
            "replace_nodes", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def remove_nodes(
        self,
        nodes: Iterable[str],
        *,
        missing_ok: bool = False,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Drain these nodes together, remove exactly their machines, and lower the size to match.

        Nodes are named as for `replace_nodes`.
        """
        operation = RemoveNodes(self._ref, nodes, missing_ok=missing_ok, allow=allow, policy=policy)
        return self._run(
            "remove_nodes", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def wait_until_gone(
        self,
        *,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Return once the cloud says that the pool or its cluster does not exist."""
        operation = WaitUntilGone(self._ref)
        return self._run(
            "wait_until_gone", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def wait_until_ready(
        self,
        *,
        drain: bool = True,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Return once no operation is running, and the pool has as many Ready nodes as its size.

        With `drain=False` Kubernetes is not touched, and a machine counts once it runs.
        """
        operation = WaitUntilReady(self._ref, drain=drain)
        return self._run(
            "wait_until_ready", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    @overload
    def plan(self, verb: Literal["drain"], /, **options: Unpack[kw.DrainingPool]) -> Plan: ...
    @overload
    def plan(
        self,
        verb: Literal["take_over"],
        /,
        patterns: str | Iterable[str],
        **options: Unpack[kw.Draining],
    ) -> Plan: ...
    @overload
    def plan(
        self, verb: Literal["uncordon", "wait_until_gone"], /, **options: Unpack[kw.Waiting]
    ) -> Plan: ...
    @overload
    def plan(self, verb: Literal["scale"], /, size: int, **options: Unpack[kw.Scaling]) -> Plan: ...
    @overload
    def plan(self, verb: Literal["scale_to_zero"], /, **options: Unpack[kw.Scaling]) -> Plan: ...
    @overload
    def plan(self, verb: Literal["restore"], /, **options: Unpack[kw.RestoringPool]) -> Plan: ...
    @overload
    def plan(self, verb: Literal["delete"], /, **options: Unpack[kw.Deleting]) -> Plan: ...
    @overload
    def plan(
        self,
        verb: Literal["replace"],
        /,
        spec: PoolSpec | None = None,
        **options: Unpack[kw.Replacing],
    ) -> Plan: ...
    @overload
    def plan(
        self,
        verb: Literal["replace_nodes", "remove_nodes"],
        /,
        nodes: Iterable[str],
        **options: Unpack[kw.RemovingNodes],
    ) -> Plan: ...
    @overload
    def plan(
        self, verb: Literal["wait_until_ready"], /, **options: Unpack[kw.Skipping]
    ) -> Plan: ...
    def plan(self, verb: str, /, *args: Any, **options: Any) -> Plan:
        """Do a dry run of the method named `verb`: say what it would do, and change nothing.

        Blockers are returned among the findings, not raised.
        """
        return self._plan(verb, args, options)

    def _operation(self, verb: str, arguments: dict[str, Any]) -> Operation[ClusterScope]:
        return self._operations[verb](self._ref, **arguments)


def handle_on(ref: PoolRef) -> NodePool:
    pool: NodePool = ref.cluster.connector.pool_class(ref.key)(ref)
    return pool
