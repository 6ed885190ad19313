"""The way from the arguments of `open_pool` to an adapter's SDK clients."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from nodepools._model.access import Kubeconfig, check_context, checked_endpoint, sandbox_endpoint
from nodepools._runtime import Deadline, RateLimiter, Runtime
from nodepools.provider import (
    Capabilities,
    Client,
    ClusterDriver,
    Connection,
    IdFormat,
    PoolDriver,
    Provider,
    ResourceId,
    UnmanagedPoolDriver,
    kind_of,
)

SANDBOX_RUNTIMES: dict[str, Runtime] = {}
"""The time of each sandbox in this process, by endpoint. Only the environment selects one."""


def default_runtime() -> Runtime:
    return SANDBOX_RUNTIMES.get(sandbox_endpoint() or "") or Runtime()


@dataclass(frozen=True)
class Access:
    """The arguments of `open_pool` and `open_cluster`, besides the id."""

    credentials: object = field(default=None, repr=False)
    endpoint: str | None = None
    kubeconfig: Kubeconfig | None = field(default=None, repr=False)
    context: str | None = None
    runtime: Runtime = field(default_factory=default_runtime)
    in_sandbox: bool = False
    """Whether a sandbox made it, so that the environment need not redirect it."""
    lost_credentials: bool = False
    """Whether it was pickled without the credentials that it had been given."""

    def __post_init__(self) -> None:
        if self.endpoint is not None:
            object.__setattr__(self, "endpoint", checked_endpoint(self.endpoint))
        check_context(self.context, self.kubeconfig)


class Connector:
    """Shared by the handles that descend from one `open_...`, as are its credentials and quota."""

    def __init__(
        self, provider: Provider, access: Access, usual: Callable[[], object] | None = None
    ) -> None:
        """`usual` stands in for the SDK's chain, where several connectors are to run it once."""
        self.ids: IdFormat = provider.ids
        self.access = access
        self.cluster_class = provider.load()
        self.driver: type[ClusterDriver[Any]] = self.cluster_class.driver
        self.other_kinds: Mapping[str, type[UnmanagedPoolDriver[Any]]] = {
            kind: self.cluster_class.other_kinds[kind].driver for kind in self.ids.kinds
        }
        burst, rate = self.driver.capabilities.request_quota
        rate /= access.runtime.pace
        self.limiter = RateLimiter(access.runtime.clock, burst, rate)
        self.poll_limiter = RateLimiter(access.runtime.clock, burst, rate)
        self.kubernetes_silent_until: dict[str, float] = {}
        """By cluster id, until when `describe` does not ask an API server that gave no answer."""
        self._usual = usual or self.driver.default_credentials
        self._credentials = access.credentials
        if access.in_sandbox and self._credentials is None:  # It has been pickled.
            self._credentials = self.driver.dummy_credentials()

    def pool_class(self, key: str) -> Any:
        """Return the class of the handle on the pool whose id ends with `key`."""
        return self.cluster_class.other_kinds.get(kind_of(key), self.cluster_class.pool_class)

    def pool_driver(
        self, client: Client, id: ResourceId, uid: str | None = None
    ) -> PoolDriver[Any]:
        driver: PoolDriver[Any] = self.pool_class(str(id.pool)).driver(client, id, uid)
        return driver

    def capabilities(self, kind: str) -> Capabilities:
        return self.other_kinds.get(kind, self.driver).capabilities

    def connect(self, scope: ResourceId, deadline: Deadline) -> Client:
        access = self.access
        # Asked at every call, and above the arguments: a test must not reach production.
        if not access.in_sandbox and (endpoint := sandbox_endpoint(str(scope.cluster))):
            credentials = self.driver.dummy_credentials()
        else:
            if self._credentials is None:  # With no lock: a slow chain must hold up no other call.
                self._credentials = self._usual()
            endpoint, credentials = access.endpoint, self._credentials
        connection = Connection(credentials, endpoint, deadline, access.runtime.executor.concurrent)
        client: Client = self.driver.connect(scope, connection)
        return client
