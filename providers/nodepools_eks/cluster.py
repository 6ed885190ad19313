"""An EKS cluster."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

import boto3

from nodepools import Cluster, Finding, NotFoundError, PoolSpec, UnreachableError
from nodepools.provider import (
    Capabilities,
    Change,
    Clues,
    ClusterDriver,
    ClusterState,
    KubeAccess,
    Mismatch,
    Overview,
    PoolState,
    Read,
    ResourceId,
    RetryableError,
    Sizing,
    Wanted,
    at,
    well_formed,
)
from nodepools_eks import fargate, findings, max_unavailable, permissions, specs
from nodepools_eks.asg.pool import AsgPool
from nodepools_eks.client import EksClient
from nodepools_eks.clues import profile_in
from nodepools_eks.creation import NewNodegroup
from nodepools_eks.credentials import dummy_session
from nodepools_eks.errors import translated
from nodepools_eks.groups import groups_of
from nodepools_eks.pool import EksPool
from nodepools_eks.sizing import Scaling
from nodepools_eks.states import cluster_state, failed_delete, pool_state

# A token lasts 15 minutes, but no longer than its keys, which the SDK renews with 10 to spare.
_TOKEN_SECONDS = 600.0
_BURST = 100


class EksClusterDriver(ClusterDriver[EksClient]):
    client_class = EksClient
    canonical = staticmethod(specs.canonical)
    capabilities = Capabilities(
        title="EKS",
        request_quota=(_BURST, 10.0),
        requests_per_listing=2,  # The names, and then the Auto Scaling groups.
        requests_per_listed_pool=1,
        autoscaler_switch=False,
        resizes_while_autoscaling=True,
        rebalances_zones=True,
        pools_before_cluster=True,
        has_side_effects=True,
        fills_gaps=True,
        provisions_with="karpenter",
        in_place=frozenset(
            {"labels", "taints", "native.tags", *(f"native.{key}" for key in specs.CHANGEABLE)}
        ),
        secrets=frozenset({"connectorConfig.activationCode"}),
    )

    @classmethod
    def default_credentials(cls) -> object:
        with translated("credentials"):
            return boto3.Session()

    @classmethod
    def dummy_credentials(cls) -> object:
        return dummy_session()

    @classmethod
    def credentials_for(cls, clues: Clues) -> object:
        with translated("credentials"):
            return boto3.Session(profile_name=name) if (name := profile_in(clues)) else None

    @classmethod
    def fill_gaps(cls, client: EksClient, id: ResourceId) -> ResourceId:
        account, region, *rest = id.parts
        if region and not account:
            return replace(id, parts=(client.identity()[0], region, *rest))
        return id

    @classmethod
    def list_clusters(cls, client: EksClient, scope: ResourceId) -> Sequence[tuple[str, ...]]:
        names = client.every("eks", "list_clusters", "clusters", scope)
        return [(*scope.parts, name) for name in names]

    def get(self) -> ClusterState | None:
        cluster = self.client.cluster(self.resource_id)
        return cluster_state(cluster) if cluster else None

    def overview(self) -> Overview | None:
        if not (cluster := self.client.cluster(self.resource_id)):
            return None
        return Overview(
            state=cluster_state(cluster),
            pools=lambda wanted: Read(partial(self._find_pools, wanted)),
            tags=cluster.get("tags", {}),
            servers=(cluster.get("endpoint", ""),),
            authority=at(cluster, "certificateAuthority.data") or "",
        )

    def _find_pools(self, wanted: Wanted) -> list[Read]:
        def describe(name: str) -> list[PoolState]:
            nodegroup = self.client.nodegroup(replace(self.resource_id, pool=name))
            return [pool_state(nodegroup, {})] if nodegroup else []

        names = self.client.list_in(self.resource_id, "list_nodegroups", "nodegroups")
        return [Read(partial(describe, name)) for name in names if wanted(name)]

    def list_pools(self) -> Sequence[PoolState]:
        names = self.client.list_in(self.resource_id, "list_nodegroups", "nodegroups")
        pools = [replace(self.resource_id, pool=name) for name in names]
        # EKS describes one at a time, and one may have gone since the listing.
        found = list(filter(None, self.client.connection.map(self.client.nodegroup, pools, _BURST)))
        read_at, groups = self.client.now(), groups_of(self.client, found)
        return [pool_state(*each, read_at) for each in zip(found, groups, strict=True)]

    def kube_access(self) -> KubeAccess:
        if not (cluster := self.client.cluster(self.resource_id)):
            raise NotFoundError(f"{self.id} does not exist.")
        server, ca = cluster.get("endpoint"), at(cluster, "certificateAuthority.data")
        if not (server and ca):
            raise UnreachableError(f"{self.id} has no Kubernetes endpoint yet.")
        token = self.client.kubernetes_token(self._name)
        with well_formed(self.id):
            return KubeAccess(server, base64.b64decode(ca), _TOKEN_SECONDS, token=token)

    def preflight(self, state: ClusterState) -> Sequence[Finding]:
        profiles = fargate.profiles(self.client, self.resource_id)
        staying = [name for name, going in self._capabilities().items() if not going]
        return [
            *findings.about_cluster(self.id, state, profiles, staying),
            *permissions.lacking(self.client, self.id, {"eks:DeleteCluster": state.raw.get("arn")}),
            *fargate.preflight(self.client, self.resource_id, profiles),
        ]

    def create_pool(
        self, state: ClusterState, spec: PoolSpec, marks: Mapping[str, str], like: PoolState | None
    ) -> Change:
        pool = f"{self.id}/{spec.name}"
        new = NewNodegroup(self.client, pool, state, spec, like)
        scaling = Scaling.of(Sizing(spec.size or 0, spec.autoscaling or None))
        body = new.body | {"scalingConfig": scaling.config()}
        config, kept = max_unavailable.fitted(body.get("updateConfig", {}), scaling.max)
        if kept:
            body["updateConfig"], marks = config, {**marks, max_unavailable.TAG: kept}
        if marks:
            body["tags"] = body.get("tags", {}) | dict(marks)

        def send() -> None:
            self.client.get("create_nodegroup", "nodegroup", pool, clusterName=self._name, **body)

        return Change("create the pool", send, tuple(new.findings()))

    def delete(self, state: ClusterState) -> Change:
        def send() -> None:
            try:
                self.client.get("delete_cluster", "cluster", self.id, name=self._name)
            except Mismatch as refusal:
                if any(self._capabilities().values()):
                    raise RetryableError("a capability is being deleted") from refusal.__cause__
                raise

        change = Change("delete the cluster", send, failed_before=partial(failed_delete, state.raw))
        return fargate.next_removal(self.client, self.resource_id) or change

    def _capabilities(self) -> dict[str, bool]:
        """Return whether each is being deleted. A region that has none denies the question."""

        def ask() -> dict[str, bool]:
            with well_formed(self.id):
                found = self.client.list_in(self.resource_id, "list_capabilities", "capabilities")
                return {each["capabilityName"]: each["status"] == "DELETING" for each in found}

        return self.client.optional("eks:ListCapabilities", ask) or {}

    @property
    def _name(self) -> str:
        return self.resource_id.parts[2]


class EksCluster(Cluster):
    driver = EksClusterDriver
    pool_class = EksPool
    other_kinds: ClassVar = {"asg": AsgPool, **Cluster.other_kinds}
