"""A GKE cluster."""

import uuid
from collections.abc import Mapping, Sequence

import google.auth
from google.auth.credentials import Credentials

from nodepools import Cluster, Finding, NotFoundError, PoolSpec, UnreachableError
from nodepools.provider import (
    Capabilities,
    Change,
    ClusterDriver,
    ClusterState,
    Connection,
    KubeAccess,
    PoolState,
    ResourceId,
)
from nodepools_gke import specs
from nodepools_gke.api import SCOPES, GkeApi
from nodepools_gke.creation import create_pool
from nodepools_gke.endpoints import control_plane
from nodepools_gke.errors import blocked_by_autopilot, translated, well_formed
from nodepools_gke.operations import gke_change
from nodepools_gke.pool import GkePool
from nodepools_gke.reading import (
    cluster_state,
    get_cluster,
    is_autopilot,
    list_clusters,
    pool_state,
)
from nodepools_gke.rights import DELETE_CLUSTER, missing_right


class _DummyCredentials(Credentials):
    def refresh(self, request: object) -> None:
        self.token = f"sandbox-{uuid.uuid4().hex}"


class GkeClusterDriver(ClusterDriver[GkeApi]):
    capabilities = Capabilities(
        title="GKE",
        operations_at_once=5,
        # Reading a pool takes a request to Compute Engine for each zone, at 1,500 a minute.
        request_quota=(150, 5.0),
        polls_by_listing=False,
        autoscaler_switch=True,
        resizes_while_autoscaling=True,
        empty_before_delete=False,
        pools_before_cluster=False,
        in_place=frozenset(
            {
                "labels",
                "taints",
                "native.management",
                "native.upgradeSettings",
                "native.config.tags",
            }
        ),
        secrets=frozenset({"config.metadata", "config.containerdConfig.registryHosts"}),
    )

    @classmethod
    def default_credentials(cls) -> object:
        with translated("credentials"):
            return google.auth.default(scopes=SCOPES)[0]

    @classmethod
    def dummy_credentials(cls) -> object:
        return _DummyCredentials()  # type: ignore[no-untyped-call]

    @classmethod
    def connect(cls, scope: ResourceId, connection: Connection) -> GkeApi:
        return GkeApi(connection.credentials, connection.endpoint, connection.deadline)

    @classmethod
    def list_clusters(cls, client: GkeApi, scope: ResourceId) -> Sequence[tuple[str, ...]]:
        clusters = list_clusters(client, scope)
        with well_formed(str(scope)):
            found = [(scope.parts[0], each["location"], each["name"]) for each in clusters]
        return [parts for parts in found if parts[: len(scope.parts)] == scope.parts]

    def get(self) -> ClusterState | None:
        cluster = get_cluster(self.client, self.resource_id)
        return cluster_state(cluster) if cluster else None

    def list_pools(self) -> Sequence[PoolState]:
        cluster = get_cluster(self.client, self.resource_id) or {}
        if is_autopilot(cluster):
            raise blocked_by_autopilot(str(self.resource_id))
        return [pool_state(self.client, pool) for pool in cluster.get("nodePools", ())]

    def kube_access(self) -> KubeAccess:
        # Kubernetes takes the same token as GKE, so this read also renews one that has run out.
        if not (cluster := get_cluster(self.client, self.resource_id)):
            raise NotFoundError(f"{self.resource_id} does not exist.")
        host, ca_pem = control_plane(cluster)
        if not host:
            raise UnreachableError(f"{self.resource_id} has no Kubernetes endpoint yet.")
        token, lifetime = self.client.token()
        return KubeAccess(f"https://{host}", ca_pem, lifetime, token=token)

    def preflight(self, state: ClusterState) -> Sequence[Finding]:
        # GKE has no deletion protection. Terraform keeps its own in its state.
        return missing_right(self.client, self.resource_id, DELETE_CLUSTER, "delete")

    def create_pool(
        self,
        state: ClusterState,
        spec: PoolSpec,
        marks: Mapping[str, str],
        like: PoolState | None,
    ) -> Change:
        if is_autopilot(state.raw):
            raise blocked_by_autopilot(str(self.resource_id))
        return create_pool(self.client, self.resource_id, state, spec, marks, like)

    def delete(self, state: ClusterState) -> Change:
        return gke_change(self.client, self.resource_id, "delete the cluster", "delete_cluster")

    @classmethod
    def canonical(cls, spec: PoolSpec) -> PoolSpec:
        return specs.canonical(spec)


class GkeCluster(Cluster):
    driver = GkeClusterDriver
    pool_class = GkePool
