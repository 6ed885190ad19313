"""The abstract cluster."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, TypeAlias, Unpack, overload

from nodepools._api import options as kw
from nodepools._api.cloud_handle import CloudHandle
from nodepools._api.karpenter import KarpenterPool
from nodepools._api.pool import NodePool, handle_on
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
from nodepools._engine.pool_set import Every, Pools
from nodepools._engine.specs import checked_spec
from nodepools._engine.unmanaged import checked_kinds
from nodepools._model.contents import NodeInfo, WorkloadInfo
from nodepools._model.display import Listing
from nodepools._model.errors import InvalidInputError
from nodepools._model.info import MANAGED, ClusterInfo, PoolInfo
from nodepools._model.results import Plan, Result
from nodepools._model.spec import PoolSpec
from nodepools._verbs.delete import Delete
from nodepools._verbs.delete_cluster import DeleteCluster
from nodepools._verbs.delete_object import DeleteObject
from nodepools._verbs.describe import describe_cluster, describe_pools
from nodepools._verbs.drain import Drain
from nodepools._verbs.ensure_pool import EnsurePool
from nodepools._verbs.list_nodes import list_nodes
from nodepools._verbs.list_workloads import list_workloads
from nodepools._verbs.pool_of import pool_of
from nodepools._verbs.restore import Restore
from nodepools._verbs.scale_to_zero import ScaleToZero
from nodepools._verbs.wait_until_gone import WaitUntilClusterGone
from nodepools.provider import ClusterDriver

Names: TypeAlias = Iterable[str | NodePool] | Every


class Cluster(CloudHandle):
    """A handle on a cluster, from `open_cluster` or a `NodePool`. Threads may share one.

    It remembers the cluster that it first sees, and never acts on a later one of the same name.
    """

    driver: ClassVar[type[ClusterDriver[Any]]]
    pool_class: ClassVar[type[NodePool]]
    other_kinds: ClassVar[Mapping[str, type[NodePool]]] = {"karpenter": KarpenterPool}
    """The class for each of the `kinds` in its ids."""
    _info_class: ClassVar = ClusterInfo
    _operations: ClassVar = {
        "drain": Drain,
        "delete_pools": Delete,
        "scale_to_zero": ScaleToZero,
        "restore": Restore,
        "ensure_pool": EnsurePool,
        "delete_object": DeleteObject,
        "delete": DeleteCluster,
        "wait_until_gone": WaitUntilClusterGone,
    }

    def describe(self, *, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None) -> ClusterInfo:
        """Return the cluster as it is now, or raise `NotFoundError`."""
        return self._read(timeout, cancel, describe_cluster)

    def exists(self, *, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None) -> bool:
        """Return False only if the cloud says that the cluster is gone."""
        return self._read(timeout, cancel, ClusterScope.exists)

    def pool(self, name: str) -> NodePool:
        """Return a fresh handle on a pool, such as `blue` or `asg:workers`, with no request."""
        return handle_on(self._home.pool(name))

    def pools(
        self, *, kind: str = MANAGED, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None
    ) -> Listing[NodePool]:
        """Return a handle on each of its pools, in order of name.

        `kind` is `"managed"`, `"karpenter"`, on EKS `"asg"`, or `"any"` for all of them.
        """
        kinds = checked_kinds(kind, self._home.connector.other_kinds)
        listing = self._read(timeout, cancel, lambda c: c.list_kinds(kinds))
        pools = (handle_on(self._home.listed_pool(state)) for state in listing)
        return Listing(sorted(pools, key=lambda pool: pool.name))

    def describe_pools(
        self, *, kind: str = MANAGED, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None
    ) -> Listing[PoolInfo]:
        """Return each of its pools of a kind as it is now, in order of name."""
        kinds = checked_kinds(kind, self._home.connector.other_kinds)
        return Listing(self._read(timeout, cancel, lambda c: describe_pools(c, kinds)), PoolInfo)

    def pool_of(
        self, node: str, *, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None
    ) -> NodePool:
        """Return a handle on the pool of a node, given its name, instance id or provider id.

        It raises `NotFoundError` if there is no such node, and `InvalidInputError` if the node
        belongs to no pool.
        """
        return handle_on(self._read(timeout, cancel, lambda c: pool_of(c, node)))

    def list_nodes(
        self, *, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None
    ) -> Listing[NodeInfo]:
        """Return the machines of all its pools, and then the nodes that belong to no pool."""
        return self._read(timeout, cancel, list_nodes)

    def list_workloads(
        self, *, timeout: Timeout = READ_TIMEOUT, cancel: Cancel = None
    ) -> Listing[WorkloadInfo]:
        """Return what runs on its pools, and what would block its move from any one of them."""
        return self._read(timeout, cancel, list_workloads)

    def drain(
        self,
        names: Names,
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
        """Drain pools together, so that no pod moves twice. The machines stay."""
        operation = Drain(
            self._named(names),
            stop_growth=stop_growth,
            missing_ok=missing_ok,
            allow=allow,
            policy=policy,
        )
        return self._run("drain", operation, CallOptions(timeout, cancel, wait, on_event, progress))

    def delete_pools(
        self,
        names: Names,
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
        """Drain pools together, delete them, and return once all are gone."""
        operation = Delete(
            self._named(names),
            drain=drain,
            record=record,
            missing_ok=missing_ok,
            allow=allow,
            policy=policy,
        )
        return self._run(
            "delete_pools", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def scale_to_zero(
        self,
        names: Names,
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
        """Scale pools to zero together, and return once none has a machine left."""
        operation = ScaleToZero(
            self._named(names), drain=drain, record=record, allow=allow, policy=policy
        )
        return self._run(
            "scale_to_zero", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def restore(
        self,
        names: Names,
        *,
        drain: bool = True,
        allow: Allow = (),
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Undo `scale_to_zero`, and return once the pools' nodes and workloads are Ready.

        `ALL` leaves out the old pools of a `replace`.
        """
        operation = Restore(self._named(names), drain=drain, allow=allow)
        return self._run(
            "restore", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def ensure_pool(
        self,
        spec: PoolSpec,
        *,
        drain: bool = True,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Create the pool or update it in place, and return once its nodes are Ready.

        A change that would recreate nodes is refused. Size and autoscaling are left alone while
        they are saved for `restore`. A pool that must shrink is drained as by `scale`.
        """
        operation = EnsurePool(
            checked_spec(self._home, spec), drain=drain, allow=allow, policy=policy
        )
        return self._run(
            "ensure_pool", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def delete_object(
        self,
        api_version: str,
        kind: str,
        name: str,
        *,
        namespace: str | None = None,
        missing_ok: bool = True,
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Delete a Kubernetes object, and return once it and its dependents are gone.

        It never removes a finalizer. If one holds the object past the timeout, the error names it.
        """
        operation = DeleteObject(api_version, kind, name, namespace, missing_ok=missing_ok)
        return self._run(
            "delete_object", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    def delete(
        self,
        *,
        delete_volumes: bool = False,
        drain: bool = True,
        missing_ok: bool = True,
        allow: Allow = (),
        timeout: Timeout = CHANGE_TIMEOUT,
        cancel: Cancel = None,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
        _confirmed: list[NodePool] | None = None,
    ) -> Result:
        """Remove the load balancers, the pools and the cluster, and return once it is gone.

        Data that would be lost with it blocks the call, unless waived in `allow`. Other volumes
        outlive it and are reported. `delete_volumes` deletes their claims and workloads first. If
        the cloud refuses, the load balancers are put back. With `drain=False` Kubernetes is not
        touched.
        """
        operation = DeleteCluster(
            delete_volumes=delete_volumes,
            drain=drain,
            missing_ok=missing_ok,
            allow=allow,
            confirmed=None if _confirmed is None else [pool._ref for pool in _confirmed],
        )
        return self._run(
            "delete", operation, CallOptions(timeout, cancel, wait, on_event, progress)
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
        """Return once the cloud says that the cluster does not exist."""
        operation = WaitUntilClusterGone()
        return self._run(
            "wait_until_gone", operation, CallOptions(timeout, cancel, wait, on_event, progress)
        )

    @overload
    def plan(
        self, verb: Literal["drain"], /, names: Names, **options: Unpack[kw.DrainingPool]
    ) -> Plan: ...
    @overload
    def plan(
        self, verb: Literal["delete_pools"], /, names: Names, **options: Unpack[kw.Deleting]
    ) -> Plan: ...
    @overload
    def plan(
        self, verb: Literal["scale_to_zero"], /, names: Names, **options: Unpack[kw.Scaling]
    ) -> Plan: ...
    @overload
    def plan(
        self, verb: Literal["restore"], /, names: Names, **options: Unpack[kw.Restoring]
    ) -> Plan: ...
    @overload
    def plan(
        self, verb: Literal["ensure_pool"], /, spec: PoolSpec, **options: Unpack[kw.Ensuring]
    ) -> Plan: ...
    @overload
    def plan(
        self,
        verb: Literal["delete_object"],
        /,
        api_version: str,
        kind: str,
        name: str,
        **options: Unpack[kw.DeletingObject],
    ) -> Plan: ...
    @overload
    def plan(self, verb: Literal["delete"], /, **options: Unpack[kw.DeletingCluster]) -> Plan: ...
    @overload
    def plan(self, verb: Literal["wait_until_gone"], /, **options: Unpack[kw.Waiting]) -> Plan: ...
    def plan(self, verb: str, /, *args: Any, **options: Any) -> Plan:
        """Do a dry run of the method named `verb`: say what it would do, and change nothing.

        Blockers are returned among the findings, not raised.
        """
        return self._plan(verb, args, options)

    def _operation(self, verb: str, arguments: dict[str, Any]) -> Operation[ClusterScope]:
        if "names" in arguments:
            arguments["pools"] = self._named(arguments.pop("names"))
        if "spec" in arguments:
            arguments["spec"] = checked_spec(self._home, arguments["spec"])
        return super()._operation(verb, arguments)

    def _named(self, names: Names) -> Pools:
        if isinstance(names, Every):
            return names
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            raise InvalidInputError(
                f'names takes a list such as ["blue"], or nodepools.ALL, not {names!r}.'
            )
        pools = [each if isinstance(each, NodePool) else self.pool(each) for each in names]
        if strangers := [pool.id for pool in pools if pool.cluster != self]:
            raise InvalidInputError(f"{strangers[0]} is not a pool of {self.id}.")
        return {pool.name: pool._ref for pool in pools}
