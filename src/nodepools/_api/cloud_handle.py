"""What handles on pools and on clusters have in common: an id, and an identity that pickles."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from nodepools._api.describing import describe_all
from nodepools._api.handle import Handle
from nodepools._engine.call import Timeout
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.connector import SANDBOX_RUNTIMES, Access, Connector
from nodepools._engine.identity import Identity
from nodepools._engine.refs import ClusterRef, PoolRef
from nodepools._model.display import Shown
from nodepools._runtime import Context
from nodepools.provider.registry import resolve


class CloudHandle(Handle[ClusterScope], Shown):
    def __init__(self, ref: PoolRef | ClusterRef) -> None:
        self._target = ref
        self._id = ref.id
        self._identity = ref.identity
        self._home = ref.cluster if isinstance(ref, PoolRef) else ref
        super().__init__(str(ref.id), self._home.connector.access.runtime)

    @property
    def id(self) -> str:
        """Our own spelling of its id."""
        return self._subject

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CloudHandle) and self._id == other._id

    def __hash__(self) -> int:
        return hash(self._id)

    def _scope(self, ctx: Context) -> ClusterScope:
        return ClusterScope(ctx, self._home)

    @staticmethod
    def _describe_all(handles: Sequence["CloudHandle"], timeout: Timeout) -> list[object]:
        """A table calls this, for the info or the error of each of its handles."""
        found = describe_all([each._target for each in handles], timeout)
        return [found[each._target] for each in handles]

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, with no credentials: whoever unpickles it brings their own."""
        access = self._home.connector.access
        ways = ("endpoint", "kubeconfig", "context", "in_sandbox")
        loses = access.lost_credentials or not (access.credentials is None or access.in_sandbox)
        return {
            "id": self.id,
            "identity": asdict(self._identity),
            "cluster_identity": asdict(self._home.identity),
            "access": {name: getattr(access, name) for name in ways} | {"lost_credentials": loses},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        provider, id = resolve(state["id"])
        access = Access(**state["access"])
        if access.in_sandbox and (runtime := SANDBOX_RUNTIMES.get(str(access.endpoint))):
            access = replace(access, runtime=runtime)
        connector = Connector(provider, access)
        cluster = ClusterRef(id.cluster, connector, Identity(**state["cluster_identity"]))
        ref = PoolRef(id, cluster, Identity(**state["identity"])) if id.pool else cluster
        type(self).__init__(self, ref)
