"""An AKS cluster."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from azure.core import MatchConditions
from azure.core.credentials import AccessToken

from nodepools import (
    AccessDeniedError,
    Cluster,
    Finding,
    FindingCode,
    NotFoundError,
    PoolSpec,
    State,
)
from nodepools.provider import (
    Capabilities,
    Change,
    ClusterDriver,
    ClusterState,
    Json,
    KubeAccess,
    Overview,
    PoolState,
    Read,
    ResourceId,
    Stores,
    Wanted,
    about_version,
    checked,
    forbidden,
    refuse_blockers,
    unless_missing,
    without,
)
from nodepools_aks import locks, permissions, shapes, specs
from nodepools_aks.access import kube_access
from nodepools_aks.client import AksClient
from nodepools_aks.ids import IDS
from nodepools_aks.operations import Kind, if_unchanged, last_failure, start
from nodepools_aks.pool import AksPool
from nodepools_aks.states import BURST, cluster_state, pool_states
from nodepools_aks.stores import stores_in

_SERVERS = ("fqdn", "privateFQDN", "azurePortalFQDN")
_SEARCHED = {
    "tags": {"*": str},
    "properties": {
        **dict.fromkeys(_SERVERS, str),
        "agentPoolProfiles": [{"name!": str, "tags": {"*": str}}],
    },
}


class _DummyCredentials:
    def get_token(self, *scopes: str, **options: object) -> AccessToken:
        token = f"sandbox-{uuid.uuid4().hex}-{options.get('tenant_id')}-{scopes[0]}"
        return AccessToken(token, int(time.time()) + 3600)


class AksClusterDriver(ClusterDriver[AksClient]):
    client_class = AksClient
    canonical = staticmethod(specs.canonical)
    capabilities = Capabilities(
        title="AKS",
        request_quota=(BURST, 1.0),
        polls_by_listing=True,
        provisions_with="karpenter",
        tag_keys_ignore_case=True,
        requests_per_listing=2,  # Most end with an empty page.
        in_place=frozenset({"labels", "taints", *(f"native.{key}" for key in specs.CHANGEABLE)}),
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
    def list_clusters(cls, client: AksClient, scope: ResourceId) -> Sequence[tuple[str, ...]]:
        clusters, parent = client.sdk.managed_clusters, replace(scope, parts=scope.parts[:2])
        method = clusters.list_by_resource_group if parent.parts[1:] else clusters.list
        listed = unless_missing(client.list_all, method, parent, shapes.LISTED_CLUSTER)
        if listed is None:
            raise NotFoundError(f"Azure says that there is no {parent}.")
        found = {id.parts: each for each in listed if (id := IDS.parse(each["id"]))}
        client.listed.update(found)
        return list(filter(scope.contains, found))

    def overview(self) -> Overview | None:
        id = self.resource_id
        if not (cluster := self.client.listed.get(id.parts) or self.client.cluster(id)):
            return None
        properties = checked(checked(cluster, shapes.CLUSTER, id), _SEARCHED, id)["properties"]
        return Overview(
            state=cluster_state(cluster),
            pools=lambda wanted: Read(partial(self._find_pools, cluster, wanted), cost=0),
            tags=cluster.get("tags", {}),
            servers=tuple(properties[key] for key in _SERVERS if key in properties),
        )

    def _find_pools(self, cluster: Json, wanted: Wanted) -> Sequence[PoolState | Read]:
        """A cluster describes its pools, which spares the small quota for listing them."""
        id = self.resource_id
        client = self.client.for_cluster(id, cluster)
        if not (profiles := cluster["properties"].get("agentPoolProfiles")):
            listing = type(self)(client, id).list_pools
            return [Read(listing, self.capabilities.requests_per_listing)]
        pools = [
            checked({"name": each["name"], "properties": without(each, "name")}, shapes.POOL, id)
            for each in profiles
            if wanted(each["name"].lower(), each.get("tags", {}))
        ]
        states = pool_states(client, id, pools)
        # No scale set is seen for want of a right, or since the cluster has gone.
        return states if all(each.groups for each in states) or client.cluster(id) else []

    def get(self) -> ClusterState | None:
        cluster = self.client.cluster(self.resource_id)
        return cluster_state(cluster) if cluster else None

    def list_pools(self) -> Sequence[PoolState]:
        method = self.client.sdk.agent_pools.list
        pools = unless_missing(self.client.list_all, method, self.resource_id, shapes.POOL)
        return pool_states(self.client, self.resource_id, pools or [])

    def kube_access(self) -> KubeAccess:
        return kube_access(self.client, self.resource_id)

    def preflight(self, state: ClusterState) -> Sequence[Finding]:
        findings = locks.on_cluster(self.client, self.resource_id)
        findings += permissions.lacking(self.client, self.resource_id, "delete")
        if group := state.raw["properties"].get("nodeResourceGroup"):
            message = (
                f"AKS deletes the resource group {group} with {self.id}, and with it the "
                "disks, shares and addresses that are there."
            )
            fix = "Snapshot or move any that should stay."
            findings.append(Finding(FindingCode.NODE_GROUP_DELETED, message, (self.id,), fix))
        return findings

    def list_stores(self, state: ClusterState) -> Stores:
        group = self.client.node_group(self.resource_id)
        return stores_in(self.client, group) if group else Stores()

    def create_pool(
        self, state: ClusterState, spec: PoolSpec, marks: Mapping[str, str], like: PoolState | None
    ) -> Change:
        pool = replace(self.resource_id, pool=spec.name)
        body = {"properties": specs.new_pool(spec, marks, like, state)}
        version = body["properties"].get("orchestratorVersion")
        findings = tuple(about_version(str(pool), version, state, like, may_lag=True))
        if state.state is State.STOPPED:
            stopped = forbidden(pool, f"{self.id} is stopped.", "Run `az aks start`.")
            refuse_blockers(f"create {pool}", [stopped])
        method = self.client.sdk.agent_pools.begin_create_or_update
        send = partial(start, self.client, method, pool, body)
        unless_there = partial(send, match_condition=MatchConditions.IfMissing)
        return Change("create the pool", unless_there, findings)

    def delete(self, state: ClusterState) -> Change:
        method, condition = self.client.sdk.managed_clusters.begin_delete, state.raw.get("eTag")
        send = partial(start, self.client, method, self.resource_id, **if_unchanged(condition))
        failed = partial(last_failure, self.client, self.resource_id, state.raw, Kind.DELETE)
        return Change("delete the cluster", send, failed_before=failed)


class AksCluster(Cluster):
    driver = AksClusterDriver
    pool_class = AksPool
