"""An AKS cluster."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from azure.core import MatchConditions
from azure.core.credentials import AccessToken

from nodepools import AccessDeniedError, Cluster, Finding, FindingCode, PoolSpec, State
from nodepools.provider import (
    Capabilities,
    Change,
    ClusterDriver,
    ClusterState,
    Connection,
    KubeAccess,
    PoolState,
    ResourceId,
    Stores,
    refuse_blockers,
)
from nodepools_aks import locks, rights, shapes, specs
from nodepools_aks.access import kube_access
from nodepools_aks.api import AksApi, if_unchanged
from nodepools_aks.errors import Missing
from nodepools_aks.failures import Kind, failure
from nodepools_aks.ids import IDS
from nodepools_aks.pool import AksPool
from nodepools_aks.reading import cluster_state, pool_states
from nodepools_aks.stores import stores_in


class _DummyCredentials:
    def get_token(self, *scopes: str, **options: object) -> AccessToken:
        token = f"sandbox-{uuid.uuid4().hex}-{options.get('tenant_id')}-{scopes[0]}"
        return AccessToken(token, int(time.time()) + 3600)


class AksClusterDriver(ClusterDriver[AksApi]):
    capabilities = Capabilities(
        title="AKS",
        operations_at_once=None,
        request_quota=(60, 1.0),  # For a whole subscription.
        polls_by_listing=True,
        requests_per_listing=2,  # Most end with an empty page.
        autoscaler_switch=True,
        resizes_while_autoscaling=False,
        empty_before_delete=False,
        pools_before_cluster=False,
        in_place=frozenset(
            {
                "labels",
                "taints",
                "native.mode",
                "native.scaleDownMode",
                "native.tags",
                "native.upgradeSettings",
            }
        ),
    )

    @classmethod
    def default_credentials(cls) -> object:
        from azure.identity import DefaultAzureCredential  # It takes half a second to import.

        try:
            return DefaultAzureCredential()
        except ValueError as error:
            raise AccessDeniedError(f"The AZURE_* variables are not usable: {error}") from error

    @classmethod
    def dummy_credentials(cls) -> object:
        return _DummyCredentials()

    @classmethod
    def connect(cls, scope: ResourceId, connection: Connection) -> AksApi:
        return AksApi(
            scope.parts[0], connection.credentials, connection.endpoint, connection.deadline
        )

    @classmethod
    def list_clusters(cls, client: AksApi, scope: ResourceId) -> Sequence[tuple[str, ...]]:
        clusters, parent = client.sdk.managed_clusters, replace(scope, parts=scope.parts[:2])
        method = clusters.list_by_resource_group if parent.parts[1:] else clusters.list
        try:
            listed = client.list_all(method, parent, shapes.LISTED_CLUSTER)
        except Missing:
            return []
        found = [IDS.parse(each["id"]) for each in listed]
        return [e.parts for e in found if e and e.parts[: len(scope.parts)] == scope.parts]

    def get(self) -> ClusterState | None:
        cluster = self.client.cluster(self.resource_id)
        return cluster_state(cluster) if cluster else None

    def list_pools(self) -> Sequence[PoolState]:
        try:
            pools = self.client.list_all(
                self.client.sdk.agent_pools.list, self.resource_id, shapes.POOL
            )
        except Missing:
            return []
        return pool_states(self.client, self.resource_id, pools)

    def kube_access(self) -> KubeAccess:
        return kube_access(self.client, self.resource_id)

    def preflight(self, state: ClusterState) -> Sequence[Finding]:
        findings = locks.on_cluster(self.client, self.resource_id)
        findings += rights.objections(self.client, self.resource_id, "delete")
        if group := state.raw["properties"].get("nodeResourceGroup"):
            message = (
                f"AKS deletes the resource group {group} with {self.resource_id}, and with it the "
                "disks, shares and addresses that are there."
            )
            fix = "Snapshot or move any that should stay."
            findings.append(
                Finding(FindingCode.NODE_GROUP_DELETED, message, (str(self.resource_id),), fix)
            )
        return findings

    def list_stores(self, state: ClusterState) -> Stores:
        group = self.client.node_group(self.resource_id)
        return stores_in(self.client, group) if group else Stores()

    def create_pool(
        self,
        state: ClusterState,
        spec: PoolSpec,
        marks: Mapping[str, str],
        like: PoolState | None,
    ) -> Change:
        pool = replace(self.resource_id, pool=spec.name)
        properties = specs.new_pool(spec, marks, like.raw["properties"] if like else None)
        if state.state is State.STOPPED:
            message, fix = f"{self.resource_id} is stopped.", "Run `az aks start`."
            stopped = Finding(FindingCode.CLOUD_FORBIDS, message, (str(pool),), fix, blocking=True)
            refuse_blockers(f"create {pool}", [stopped])
        method, body = (
            self.client.sdk.agent_pools.begin_create_or_update,
            {"properties": properties},
        )
        send = partial(
            self.client.start, method, pool, body, match_condition=MatchConditions.IfMissing
        )
        return Change("create the pool", send)

    def delete(self, state: ClusterState) -> Change:
        method, condition = self.client.sdk.managed_clusters.begin_delete, state.raw.get("eTag")
        send = partial(self.client.start, method, self.resource_id, **if_unchanged(condition))
        failed = partial(failure, self.client, self.resource_id, state.raw, Kind.DELETE)
        return Change("delete the cluster", send, failed_before=failed)

    @classmethod
    def canonical(cls, spec: PoolSpec) -> PoolSpec:
        return specs.canonical(spec)


class AksCluster(Cluster):
    driver = AksClusterDriver
    pool_class = AksPool
