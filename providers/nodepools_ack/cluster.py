"""The primitives of an ACK cluster."""

import json
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import yaml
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
    Connection,
    KubeAccess,
    Poll,
    PoolState,
    ResourceId,
    at,
    merged,
    without,
)
from nodepools_ack import bodies, findings, specs, states, tasks
from nodepools_ack.api import LIFECYCLE_ROLE, AckApi
from nodepools_ack.errors import without_credentials
from nodepools_ack.ids import as_pool_id
from nodepools_ack.marks import check_room, refuse_later_formats, will_autoscale
from nodepools_ack.pool import AckPool

# The shortest that ACK issues. Asked for no duration, it issues one that lasts for years.
_KUBECONFIG_MINUTES = 15
_KUBECONFIG_USED_FOR = 10 * 60


class AckClusterDriver(ClusterDriver[AckApi]):
    capabilities = Capabilities(
        title="ACK",
        operations_at_once=1,
        request_quota=(40, 10.0),
        polls_by_listing=True,
        autoscaler_switch=True,
        resizes_while_autoscaling=False,
        empty_before_delete=True,
        pools_before_cluster=False,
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
    def connect(cls, scope: ResourceId, connection: Connection) -> AckApi:
        return AckApi(
            scope.parts[0], connection.credentials, connection.endpoint, connection.deadline
        )

    @classmethod
    def list_clusters(cls, client: AckApi, scope: ResourceId) -> list[tuple[str, ...]]:
        living = [each for each in client.clusters() if each.get("state") != "deleted"]
        found = [(client.region, each["cluster_id"]) for each in living]
        return [parts for parts in found if parts[: len(scope.parts)] == scope.parts]

    def get(self) -> ClusterState | None:
        cluster = self.client.find("DescribeClusterDetail", cluster=self._key)
        if cluster is None and not self.uid:  # Else it was seen in this region.
            self.client.rule_out_other_regions(self._key)
        if cluster is None or cluster.get("state") == "deleted":
            return None
        self.client.check_region(self._key, cluster.get("region_id"))
        return states.cluster_state(cluster)

    def list_pools(self) -> list[PoolState]:
        pools = states.list_pools(self.client, self._key)
        return [states.pool_state(self.client, self._key, pool) for pool in pools]

    def kube_access(self) -> KubeAccess:
        cluster = self.client.call("DescribeClusterDetail", cluster=self._key)
        try:
            is_public = json.loads(cluster.get("master_url") or "{}").get("api_server_endpoint")
        except (AttributeError, ValueError) as error:
            raise UnreachableError("ACK gave no address for the API server.") from error
        query = {"TemporaryDurationMinutes": _KUBECONFIG_MINUTES, "PrivateIpAddress": not is_public}
        reply = self.client.call("DescribeClusterUserKubeconfig", query=query, cluster=self._key)
        try:
            return _access_from(reply["config"])
        except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
            # Not chained: a parser's error quotes its input, which holds a private key.
            raise UnreachableError("ACK's kubeconfig holds no client certificate.") from None

    def preflight(self, state: ClusterState) -> list[Finding]:
        found = []
        if state.raw.get("deletion_protection"):
            message = "The cluster has deletion protection."
            fix = "Turn it off in the ACK console, or with ModifyCluster."
            found.append(
                Finding(
                    FindingCode.DELETION_PROTECTION,
                    message,
                    (str(self.resource_id),),
                    fix,
                    blocking=True,
                )
            )
        for pool in states.list_pools(self.client, self._key):
            pool_id = replace(self.resource_id, pool=pool["nodepool_info"]["nodepool_id"])
            found += findings.never_released(
                str(pool_id), states.instances(self.client, self._key, pool)
            )
        return found

    def create_pool(
        self,
        state: ClusterState,
        spec: PoolSpec,
        marks: Mapping[str, str],
        like: PoolState | None,
    ) -> Change:
        if as_pool_id(spec.name):
            raise InvalidInputError(f"{spec.name} is a pool's id. A new pool needs a name.")
        refuse_later_formats(like.marks if like else {})
        body, lost = specs.new_pool(spec, marks, like.spec if like else None, state.raw)
        check_room(body, autoscales=bool(spec.autoscaling) or will_autoscale(marks))
        group = body["scaling_group"]
        pool_id = str(replace(self.resource_id, pool=spec.name))
        fix = "Give another in PoolSpec.native."
        found = [
            Finding(FindingCode.NOT_INHERITED, f"The new pool lacks {each}.", (pool_id,), fix)
            for each in lost
        ]
        if spec.size and states.is_prepaid(body):
            found.append(findings.subscribes(pool_id, spec.size))
        had_password = like and at(like.raw, "scaling_group.login_password")
        if had_password and not (group.get("login_password") or group.get("key_pair")):
            message = "ACK does not reveal the old pool's login password, so the new pool has none."
            fix = "Give scaling_group.key_pair or login_password in PoolSpec.native."
            found.append(Finding(FindingCode.LOGIN_NOT_CLONED, message, (pool_id,), fix))
        return Change("create the pool", partial(self._create, spec, body), tuple(found))

    def _create(self, spec: PoolSpec, body: bodies.Json) -> Poll:
        subject = f"pool {spec.name}"
        send = partial(
            tasks.start, self.client, "CreateClusterNodePool", subject, cluster=self._key
        )
        try:
            return send(body=body)
        except AccessDeniedError as error:
            bounds = spec.autoscaling
            if not (LIFECYCLE_ROLE in error.message and bounds and bounds.min == spec.size):
                raise
        # Only a size needs that role. With bounds instead, the pool settles at their minimum.
        sizeless = without(body, "scaling_group.desired_size")
        return send(body=merged(sizeless, {"auto_scaling": bodies.to_bounds(bounds)}))

    def delete(self, state: ClusterState) -> Change:
        def failed_before() -> str | None:
            reason = tasks.last_failure(self.client, self._key, self._key, [tasks.DELETE_CLUSTER])
            stuck = state.raw.get("state") == "delete_failed"
            return reason or (" ".join(state.problems) if stuck else None)

        send = partial(
            tasks.start, self.client, "DeleteCluster", str(self.resource_id), cluster=self._key
        )
        return Change("delete the cluster", send, failed_before=failed_before)

    @classmethod
    def canonical(cls, spec: PoolSpec) -> PoolSpec:
        return specs.canonical(spec)


class AckCluster(Cluster):
    driver = AckClusterDriver
    pool_class = AckPool


def _access_from(kubeconfig: str) -> KubeAccess:
    config = yaml.safe_load(kubeconfig)
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    authority = cluster.get("certificate-authority-data")
    pems = (b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
    return KubeAccess(
        server=cluster["server"],
        ca_pem=b64decode(authority) if authority else None,
        lifetime=_KUBECONFIG_USED_FOR,
        client_pem=b"\n".join(pems),
    )
