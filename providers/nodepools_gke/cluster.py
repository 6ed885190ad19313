"""A GKE cluster."""

import uuid
from collections.abc import Mapping, Sequence
from functools import partial

import google.auth
from google.auth.credentials import Credentials

from nodepools import Cluster, Finding, NotFoundError, PoolSpec, UnreachableError
from nodepools.provider import (
    Capabilities,
    Change,
    ClusterDriver,
    ClusterState,
    KubeAccess,
    Overview,
    PoolState,
    ResourceId,
    at,
    well_formed,
)
from nodepools_gke import specs
from nodepools_gke.access import ENDPOINTS, control_plane
from nodepools_gke.client import SCOPES, GkeClient, named, not_listed
from nodepools_gke.creation import create_pool
from nodepools_gke.errors import blocked_by_autopilot, translated
from nodepools_gke.groups import read_managers
from nodepools_gke.operations import gke_change
from nodepools_gke.permissions import DELETE_CLUSTER, lacking
from nodepools_gke.pool import GkePool
from nodepools_gke.search import find_pools
from nodepools_gke.states import cluster_state, is_autopilot, pool_state


class _DummyCredentials(Credentials):
    def refresh(self, request: object) -> None:
        self.token = f"sandbox-{uuid.uuid4().hex}"


class GkeClusterDriver(ClusterDriver[GkeClient]):
    client_class = GkeClient
    canonical = staticmethod(specs.canonical)
    capabilities = Capabilities(
        title="GKE",
        operations_at_once=5,
        # Reading a pool takes a request to Compute Engine for each zone, at 1,500 a minute.
        request_quota=(150, 5.0),
        requests_per_listed_pool=1,  # If its groups may not be listed.
        resizes_while_autoscaling=True,
        chooses_zone=True,
        in_place=frozenset({"labels", "taints", *(f"native.{key}" for key in specs.CHANGEABLE)}),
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
    def list_clusters(cls, client: GkeClient, scope: ResourceId) -> Sequence[tuple[str, ...]]:
        clusters, silent = client.clusters(scope)
        with well_formed(scope):
            listed = {(scope.parts[0], each["location"], each["name"]): each for each in clusters}
        client.listed.update(listed.items())
        found = list(filter(scope.contains, listed))
        if silent:
            error = not_listed(silent)
            error.found = found
            raise error
        return found

    def overview(self) -> Overview | None:
        id = self.resource_id
        if not (cluster := self.client.listed.get(id.parts) or self.client.cluster(id)):
            return None
        return Overview(
            state=cluster_state(cluster | {"nodePools": []}),
            pools=partial(find_pools, self.client, id, cluster),
            tags=cluster.get("resourceLabels", {}),
            servers=tuple(filter(None, (at(cluster, path) for path in ENDPOINTS))),
            authority=at(cluster, "masterAuth.clusterCaCertificate") or "",
        )

    def get(self) -> ClusterState | None:
        cluster = self.client.cluster(self.resource_id)
        return cluster_state(cluster) if cluster else None

    def list_pools(self) -> Sequence[PoolState]:
        cluster = self.client.cluster(self.resource_id) or {}
        if is_autopilot(cluster):
            raise blocked_by_autopilot(self.id)
        pools = [named(pool, self.id) for pool in cluster.get("nodePools", ())]
        read_at, managers = self.client.now(), read_managers(self.client, pools)
        return [pool_state(*each, read_at) for each in zip(pools, managers, strict=True)]

    def kube_access(self) -> KubeAccess:
        # Kubernetes takes the same token as GKE, so this read also renews one that has run out.
        if not (cluster := self.client.cluster(self.resource_id)):
            raise NotFoundError(f"{self.id} does not exist.")
        host, ca_pem = control_plane(cluster)
        if not host:
            raise UnreachableError(f"{self.id} has no Kubernetes endpoint yet.")
        token, lifetime = self.client.token()
        return KubeAccess(f"https://{host}", ca_pem, lifetime, token=token)

    def preflight(self, state: ClusterState) -> Sequence[Finding]:
        # GKE has no deletion protection. Terraform keeps its own in its state.
        return lacking(self.client, self.resource_id, DELETE_CLUSTER, "delete")

    def create_pool(
        self, state: ClusterState, spec: PoolSpec, marks: Mapping[str, str], like: PoolState | None
    ) -> Change:
        if is_autopilot(state.raw):
            raise blocked_by_autopilot(self.id)
        return create_pool(self.client, self.resource_id, state, spec, marks, like)

    def delete(self, state: ClusterState) -> Change:
        return gke_change(self.client, self.resource_id, "delete the cluster", "delete_cluster")


class GkeCluster(Cluster):
    driver = GkeClusterDriver
    pool_class = GkePool
