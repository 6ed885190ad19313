"""An ACK cluster."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from alibabacloud_credentials.client import Client as Credentials
from alibabacloud_credentials.models import Config as CredentialsConfig

from nodepools import (
    AccessDeniedError,
    Cluster,
    Finding,
    FindingCode,
    InvalidInputError,
    PoolSpec,
    UnreachableError,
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
    at,
    merged,
    read_kubeconfig,
    well_formed,
    without,
)
from nodepools_ack import bodies, clones, findings, specs, states, tasks
from nodepools_ack.client import LIFECYCLE_ROLE, AckClient
from nodepools_ack.errors import without_credentials
from nodepools_ack.ids import as_pool_id
from nodepools_ack.marks import check_room, refuse_later_formats, will_autoscale
from nodepools_ack.pool import AckPool

# The shortest that ACK issues. Asked for no duration, it issues one that lasts for years.
_KUBECONFIG_MINUTES = 15
_KUBECONFIG_USED_FOR = 10 * 60
_BURST = 40


class AckClusterDriver(ClusterDriver[AckClient]):
    client_class = AckClient
    canonical = staticmethod(specs.canonical)
    capabilities = Capabilities(
        title="ACK",
        ids_name_account=False,
        fills_gaps=True,
        operations_at_once=1,
        request_quota=(_BURST, 10.0),
        polls_by_listing=True,
        empty_before_delete=True,
        in_place=frozenset({"labels", "taints", "native.management", "native.scaling_group.tags"}),
        secrets=frozenset(bodies.SECRETS),
    )

    @property
    def _key(self) -> str:
        return self.resource_id.parts[1]

    @classmethod
    def default_credentials(cls) -> object:
        try:
            return Credentials()
        except Exception as error:
            raise without_credentials(error) from error

    @classmethod
    def dummy_credentials(cls) -> object:
        key = CredentialsConfig(type="access_key", access_key_id="dummy", access_key_secret="dummy")
        return Credentials(key)

    @classmethod
    def list_clusters(cls, client: AckClient, scope: ResourceId) -> list[tuple[str, ...]]:
        living = [each for each in client.clusters() if each.get("state") != "deleted"]
        found = {(client.region, each["cluster_id"]): each for each in living}
        client.listed.update(found.items())
        return list(filter(scope.contains, found))

    @classmethod
    def fill_gaps(cls, client: AckClient, id: ResourceId) -> ResourceId:
        match id.parts:
            case "", cluster if cluster:
                return replace(id, parts=(client.region_of(cluster), cluster))
        return id

    def get(self) -> ClusterState | None:
        cluster = self._describe()
        return states.cluster_state(cluster) if cluster else None

    def overview(self) -> Overview | None:
        if not (cluster := self.client.listed.get(self.resource_id.parts) or self._describe()):
            return None
        is_serverless = (
            cluster.get("profile") == "Serverless" or cluster.get("cluster_type") == "Ask"
        )
        with well_formed(self.id):
            urls = json.loads(cluster.get("master_url") or "{}")
            return Overview(
                state=states.cluster_state(cluster),
                pools=lambda _: Read(list, cost=0) if is_serverless else Read(self.list_pools),
                tags={tag["key"]: tag.get("value") or "" for tag in cluster.get("tags") or ()},
                servers=tuple(url for key, url in urls.items() if "api_server" in key and url),
            )

    def _describe(self) -> Json | None:
        cluster = self.client.find("DescribeClusterDetail", cluster=self._key)
        if cluster is None and not self.uid:  # Else it was seen in this region.
            self.client.rule_out_other_regions(self._key)
        if cluster is None or cluster.get("state") == "deleted":
            return None
        self.client.check_region(self._key, cluster.get("region_id"))
        return cluster

    def list_pools(self) -> list[PoolState]:
        # The listing tells all, but of a pool that has failed or that stops its machines.
        read = partial(states.pool_state, self.client, self._key)
        return self.client.connection.map(read, self.client.pools(self._key), _BURST)

    def kube_access(self) -> KubeAccess:
        cluster = self.client.call("DescribeClusterDetail", cluster=self._key)
        try:
            is_public = json.loads(cluster.get("master_url") or "{}").get("api_server_endpoint")
        except (AttributeError, ValueError) as error:
            raise UnreachableError("ACK gave no address for the API server.") from error
        query = {"TemporaryDurationMinutes": _KUBECONFIG_MINUTES, "PrivateIpAddress": not is_public}
        reply = self.client.call("DescribeClusterUserKubeconfig", query=query, cluster=self._key)
        access, _ = read_kubeconfig(reply["config"], self.id, _KUBECONFIG_USED_FOR)
        if not access.client_pem:
            raise UnreachableError("ACK's kubeconfig holds no client certificate.")
        return access

    def preflight(self, state: ClusterState) -> list[Finding]:
        found = [findings.protected(self.id)] if state.raw.get("deletion_protection") else []
        for pool in self.client.pools(self._key):
            machines = states.instances(self.client, self._key, pool)
            key = pool["nodepool_info"]["nodepool_id"]
            found += findings.never_released(f"{self.id}/{key}", machines)
        return found

    def create_pool(
        self, state: ClusterState, spec: PoolSpec, marks: Mapping[str, str], like: PoolState | None
    ) -> Change:
        if as_pool_id(spec.name):
            raise InvalidInputError(f"{spec.name} is a pool's id. A new pool needs a name.")
        refuse_later_formats(like.marks if like else {})
        body, lost = specs.new_pool(spec, marks, like.spec if like else None, state.raw)
        check_room(body, autoscales=bool(spec.autoscaling) or will_autoscale(marks))
        group = body["scaling_group"]
        pool_id = f"{self.id}/{spec.name}"
        fix = "Give another in PoolSpec.native."
        found = [
            Finding(FindingCode.NOT_INHERITED, f"The new pool lacks {each}.", (pool_id,), fix)
            for each in lost
        ]
        found += clones.about_software(pool_id, spec, state, like, body)
        if spec.size and states.is_prepaid(body):
            found.append(findings.subscribes(pool_id, spec.size))
        had_password = like and at(like.raw, "scaling_group.login_password")
        if had_password and not (group.get("login_password") or group.get("key_pair")):
            message = "ACK does not reveal the old pool's login password, so the new pool has none."
            fix = "Give scaling_group.key_pair or login_password in PoolSpec.native."
            found.append(Finding(FindingCode.LOGIN_NOT_CLONED, message, (pool_id,), fix))
        start = partial(tasks.start, self.client, "CreateClusterNodePool", f"pool {spec.name}")
        change = Change("create the pool", partial(start, cluster=self._key, body=body), (*found,))
        if not (bounds := spec.autoscaling) or bounds.min != spec.size:
            return change
        # Only a size needs that role. With bounds instead, the pool settles at their minimum.
        sizeless = without(body, "scaling_group.desired_size")
        bounded = merged(sizeless, {"auto_scaling": bodies.to_bounds(bounds)})
        other = replace(change, send=partial(start, cluster=self._key, body=bounded))
        return change.or_else(other, when=LIFECYCLE_ROLE, error=AccessDeniedError)

    def delete(self, state: ClusterState) -> Change:
        def failed_before() -> str | None:
            reason = tasks.last_failure(self.client, self._key, self._key, [tasks.DELETE_CLUSTER])
            stuck = state.raw.get("state") == "delete_failed"
            return reason or (" ".join(state.problems) if stuck else None)

        send = partial(tasks.start, self.client, "DeleteCluster", self.id, cluster=self._key)
        return Change("delete the cluster", send, failed_before=failed_before)


class AckCluster(Cluster):
    driver = AckClusterDriver
    pool_class = AckPool
