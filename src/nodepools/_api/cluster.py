"""The abstract cluster."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Literal, TypeAlias

from nodepools._api.handle import Handle
from nodepools._api.pool import NodePool
from nodepools._calls import CHANGE_TIMEOUT, READ_TIMEOUT, Call, Listener, Timeout
from nodepools._drain import DrainPolicy
from nodepools._engine.connector import Connector
from nodepools._model.display import Listing, Shown
from nodepools._model.errors import InvalidInputError
from nodepools._model.info import ClusterInfo
from nodepools._model.results import Result
from nodepools._model.spec import PoolSpec
from nodepools._operations.batch import ALL, Batch, Every, Pools
from nodepools._operations.delete import Delete
from nodepools._operations.delete_object import DeleteObject
from nodepools._operations.describe import cluster_exists, describe_cluster
from nodepools._operations.diff import checked_spec
from nodepools._operations.ensure import Ensure
from nodepools._operations.job import Job
from nodepools._operations.objects import Reference
from nodepools._operations.options import Allow, Options
from nodepools._operations.park import Park
from nodepools._operations.restore import Restore
from nodepools._operations.teardown import Teardown
from nodepools._operations.waits import AwaitClusterGone
from nodepools._runtime import Deadline
from nodepools.provider import ClusterDriver, ResourceId

Names: TypeAlias = Iterable[str | NodePool] | Literal[Every.ALL]


class Cluster(Handle, Shown):
    """A handle on a cluster, from `open_cluster` or a `NodePool`. Threads may share one.

    It binds to the cluster that it first sees, and never acts on a later one of the same name.
    """

    driver: ClassVar[type[ClusterDriver[Any]]]
    pool_class: ClassVar[type[NodePool]]
    _verbs = (
        "delete_pools",
        "scale_to_zero",
        "restore",
        "ensure_pool",
        "delete_object",
        "delete",
        "wait_until_gone",
    )

    def __init__(self, address: ResourceId, connector: Connector) -> None:
        super().__init__(address)
        self._connector = connector
        self._access = connector.access

    def __repr__(self) -> str:
        return f"Cluster({self.id!r})"

    @property
    def _home(self) -> "Cluster":
        return self

    def describe(self, *, timeout: Timeout = READ_TIMEOUT) -> ClusterInfo:
        """Return the cluster as it is now, or raise `NotFoundError`."""
        return self._ask(timeout, describe_cluster)

    def exists(self, *, timeout: Timeout = READ_TIMEOUT) -> bool:
        """Return False only if the cloud says that the cluster is gone."""
        return self._ask(timeout, cluster_exists)

    def pool(self, name: str) -> NodePool:
        """Return a fresh handle on one of its pools, without any request."""
        address = replace(self._address, pool=self._connector.ids.pool.checked(name))
        return self.pool_class(self, address)

    def pools(self, *, timeout: Timeout = READ_TIMEOUT) -> list[NodePool]:
        """Return a handle on each of its pools, in order of name."""
        pools = []
        for state in self._ask(timeout, lambda session: session.look(session.list_pools)):
            pools.append(pool := self.pool(state.key))
            pool._binding.compare(state)
        return Listing(sorted(pools, key=lambda pool: pool.name))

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
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Drain pools as one, so that no pod moves twice, and return once all are gone."""
        options = Options(
            drain=drain, record=record, missing_ok=missing_ok, allow=allow, policy=policy
        )
        call = Call("delete_pools", self.id, timeout, wait, on_event, progress, undo="restore")
        return self._run(call, names, Delete, options)

    def scale_to_zero(
        self,
        names: Names,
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
        """Park pools as one, and return once none has a machine left."""
        options = Options(drain=drain, record=record, allow=allow, policy=policy)
        call = Call("scale_to_zero", self.id, timeout, wait, on_event, progress, undo="restore")
        return self._run(call, names, Park, options)

    def restore(
        self,
        names: Names,
        *,
        drain: bool = True,
        allow: Allow = (),
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Bring parked pools back, and return once their nodes, and what ran there, are Ready.

        `ALL` leaves out the pools that `replace` has retired.
        """
        call = Call("restore", self.id, timeout, wait, on_event, progress)
        return self._run(call, names, Restore, Options(drain=drain, allow=allow))

    def ensure_pool(
        self,
        spec: PoolSpec,
        *,
        drain: bool = True,
        allow: Allow = (),
        policy: DrainPolicy | None = None,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Create the pool or update it in place, and return once its nodes are Ready.

        A change that would recreate nodes is refused. Sizing is left alone while the pool has a
        record, and a pool that must shrink is drained as by `scale`.
        """
        spec, options = checked_spec(self, spec), Options(drain=drain, allow=allow, policy=policy)
        call = Call("ensure_pool", self.id, timeout, wait, on_event, progress)
        return self._perform(call, lambda session: Ensure(session, spec, options), options)

    def delete_object(
        self,
        api_version: str,
        kind: str,
        name: str,
        *,
        namespace: str | None = None,
        missing_ok: bool = True,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Delete a Kubernetes object, and return once it and its dependents are gone.

        It never strips a finalizer. If one holds the object past the deadline, the error names it.
        """
        reference = Reference.checked(api_version, kind, name, namespace)
        options = Options(missing_ok=missing_ok)
        call = Call("delete_object", self.id, timeout, wait, on_event, progress)
        return self._perform(call, lambda session: DeleteObject(session, reference, options))

    def delete(
        self,
        *,
        delete_volumes: bool = False,
        drain: bool = True,
        missing_ok: bool = True,
        allow: Allow = (),
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
        _confirmed: list[NodePool] | None = None,
    ) -> Result:
        """Remove the load balancers, the pools and the cluster, and return once it is gone.

        Data that would go with it takes consent. Other volumes outlive it and are reported, unless
        `delete_volumes` has their claims, and what runs on them, deleted first. If the cloud
        refuses, the load balancers are put back. With `drain=False` Kubernetes is not touched.
        """
        options = Options(
            delete_volumes=delete_volumes, drain=drain, missing_ok=missing_ok, allow=allow
        )
        if delete_volumes and not drain:
            raise InvalidInputError("delete_volumes=True needs Kubernetes, which drain=False bars.")
        call = Call("delete", self.id, timeout, wait, on_event, progress)
        return self._perform(call, lambda session: Teardown(session, options, _confirmed), options)

    def wait_until_gone(
        self,
        *,
        timeout: Timeout = CHANGE_TIMEOUT,
        wait: bool = True,
        on_event: Listener | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Return once the cloud says that the cluster does not exist."""
        call = Call("wait_until_gone", self.id, timeout, wait, on_event, progress)
        return self._perform(call, AwaitClusterGone)

    def _open_api(self, deadline: Deadline) -> Any:
        return self._connector.connect(self._address, deadline)

    def _run(self, call: Call, names: Names, verb: type[Job], options: Options) -> Result:
        pools = self._named(names)
        return self._perform(call, lambda session: Batch(session, pools, verb, options), options)

    def _named(self, names: Names) -> Pools:
        if names is ALL:
            return ALL
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            raise InvalidInputError(
                f'names takes a list such as ["blue"], or nodepools.ALL, not {names!r}.'
            )
        pools = [each if isinstance(each, NodePool) else self.pool(each) for each in names]
        if strangers := [pool.id for pool in pools if pool.cluster != self]:
            raise InvalidInputError(f"{strangers[0]} is not a pool of {self.id}.")
        return {pool.name: pool for pool in pools}


for _old, _new in {
    "_read": "get",
    "_list_pools": "list_pools",
    "_kube_access": "kube_access",
    "_objections": "preflight",
    "_stores": "list_stores",
    "_create_pool": "create_pool",
    "_delete": "delete",
}.items():
    setattr(
        Cluster,
        _old,
        lambda self, api, *a, _new=_new: getattr(
            self.driver(api, self._address, self._binding.uid), _new
        )(*a),
    )
