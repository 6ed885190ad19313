"""An EKS cluster."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import boto3

from nodepools import Cluster, Finding, NotFoundError, PoolSpec, UnreachableError
from nodepools.provider import (
    Capabilities,
    Change,
    ClusterDriver,
    ClusterState,
    Connection,
    KubeAccess,
    Mismatch,
    PoolState,
    ResourceId,
    RetryableError,
    Sizing,
)
from nodepools_eks import fargate, findings, rights, specs, unavailable
from nodepools_eks.api import EksApi
from nodepools_eks.creation import NewNodegroup
from nodepools_eks.credentials import dummy_session
from nodepools_eks.errors import shaped, translated
from nodepools_eks.groups import groups_of
from nodepools_eks.pool import EksPool
from nodepools_eks.reading import (
    cluster_state,
    failed_delete,
    get_cluster,
    get_nodegroup,
    names_in,
    pool_state,
)
from nodepools_eks.sizing import Scaling

# A token lasts 15 minutes, but no longer than its keys, which the SDK renews with 10 to spare.
_TOKEN_SECONDS = 600.0


class EksClusterDriver(ClusterDriver[EksApi]):
    capabilities = Capabilities(
        title="EKS",
        operations_at_once=None,
        request_quota=(100, 10.0),
        polls_by_listing=False,
        autoscaler_switch=False,
        resizes_while_autoscaling=True,
        empty_before_delete=False,
        pools_before_cluster=True,
        has_side_effects=True,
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
    def connect(cls, scope: ResourceId, connection: Connection) -> EksApi:
        return EksApi(scope, connection.credentials, connection.endpoint, connection.deadline)

    @classmethod
    def list_clusters(cls, client: EksApi, scope: ResourceId) -> Sequence[tuple[str, ...]]:
        names = client.every("eks", "list_clusters", "clusters", scope)
        return [(*scope.parts, name) for name in names]

    def get(self) -> ClusterState | None:
        cluster = get_cluster(self.client, self.resource_id)
        return cluster_state(cluster) if cluster else None

    def list_pools(self) -> Sequence[PoolState]:
        names = names_in(self.client, self.resource_id, "list_nodegroups", "nodegroups")
        described = (
            get_nodegroup(self.client, replace(self.resource_id, pool=name)) for name in names
        )
        nodegroups = [each for each in described if each]  # One may have gone since the listing.
        return list(map(pool_state, nodegroups, groups_of(self.client, nodegroups)))

    def kube_access(self) -> KubeAccess:
        if not (cluster := get_cluster(self.client, self.resource_id)):
            raise NotFoundError(f"{self.id} does not exist.")
        server, ca = cluster.get("endpoint"), cluster.get("certificateAuthority", {}).get("data")
        if not (server and ca):
            raise UnreachableError(f"{self.id} has no Kubernetes endpoint yet.")
        token = self.client.kubernetes_token(self._name)
        with shaped(self.id):
            return KubeAccess(server, base64.b64decode(ca), _TOKEN_SECONDS, token=token)

    def preflight(self, state: ClusterState) -> Sequence[Finding]:
        profiles = fargate.profiles(self.client, self.resource_id)
        staying = [name for name, going in self._capabilities().items() if not going]
        return [
            *findings.about_cluster(self.id, state, profiles, staying),
            *rights.lacking(self.client, self.id, {"eks:DeleteCluster": state.raw.get("arn")}),
            *fargate.lacking_rights(self.client, self.resource_id, profiles),
        ]

    def create_pool(
        self,
        state: ClusterState,
        spec: PoolSpec,
        marks: Mapping[str, str],
        like: PoolState | None,
    ) -> Change:
        pool = f"{self.id}/{spec.name}"
        new = NewNodegroup(self.client, pool, state, spec, like)
        scaling = Scaling.of(Sizing(spec.size or 0, spec.autoscaling or None))
        body = new.body | {"scalingConfig": scaling.config()}
        config, kept = unavailable.fitted(body.get("updateConfig", {}), scaling.most)
        if kept:
            body["updateConfig"], marks = config, {**marks, unavailable.TAG: kept}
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
            with shaped(self.id):
                found = names_in(self.client, self.resource_id, "list_capabilities", "capabilities")
                return {each["capabilityName"]: each["status"] == "DELETING" for each in found}

        return self.client.optional("eks:ListCapabilities", ask) or {}

    @classmethod
    def canonical(cls, spec: PoolSpec) -> PoolSpec:
        return specs.canonical(spec)

    @property
    def _name(self) -> str:
        return self.resource_id.parts[2]


class EksCluster(Cluster):
    driver = EksClusterDriver
    pool_class = EksPool
