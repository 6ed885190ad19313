"""The client for one call.

Requests go through the SDK's `call_api`, as plain JSON. Its typed requests add an empty list for
each list that is left unset, so that a mere resize could wipe a pool's tags and data disks.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlsplit

from alibabacloud_credentials.client import Client as Credentials
from alibabacloud_cs20151215.client import Client as Sdk
from alibabacloud_tea_openapi.utils_models import Config, OpenApiRequest, Params
from darabonba.runtime import RuntimeOptions

from nodepools import AccessDeniedError, InvalidInputError, OperationFailedError, UnreachableError
from nodepools.provider import (
    Client,
    Connection,
    Json,
    Missing,
    ResourceId,
    RetryableError,
    at,
    unless_missing,
)
from nodepools_ack import shapes
from nodepools_ack.bodies import secrets_in
from nodepools_ack.errors import as_cause, translated, without_credentials

LARGEST_PAGE = 100
LIFECYCLE_ROLE = "AliyunOOSLifecycleHook4CSRole"

_CENTRAL = "https://cs.aliyuncs.com"
_CLUSTER = "/clusters/{cluster}"
_POOL = "/clusters/{cluster}/nodepools/{pool}"
_ACTIONS = {
    "DescribeClustersV1": ("GET", "/api/v1/clusters"),
    "DescribeClustersForRegion": ("GET", "/regions/{region}/clusters"),
    "DescribeClusterDetail": ("GET", _CLUSTER),
    "DescribeClusterUserKubeconfig": ("GET", "/k8s/{cluster}/user_config"),
    "DescribeClusterNodePools": ("GET", f"{_CLUSTER}/nodepools"),
    "DescribeClusterNodePoolDetail": ("GET", _POOL),
    "DescribeClusterNodes": ("GET", f"{_CLUSTER}/nodes"),
    "DescribeClusterTasks": ("GET", f"{_CLUSTER}/tasks"),
    "DescribeTaskInfo": ("GET", "/tasks/{task}"),
    "CheckServiceRole": ("POST", "/ram/check-service-role"),
    "CreateClusterNodePool": ("POST", f"{_CLUSTER}/nodepools"),
    "ModifyClusterNodePool": ("PUT", _POOL),
    "RemoveNodePoolNodes": ("DELETE", f"{_POOL}/nodes"),
    "DeleteClusterNodepool": ("DELETE", _POOL),
    "DeleteCluster": ("DELETE", _CLUSTER),
}


class AckClient(Client):
    """No connection outlives its request. The SDK gives no way to cut one that hangs."""

    def __init__(self, scope: ResourceId, connection: Connection) -> None:
        super().__init__(scope, connection)
        if not isinstance(credentials := connection.credentials, Credentials):
            raise InvalidInputError(
                "credentials for ACK must be an alibabacloud_credentials.client.Client, "
                f"not {type(credentials).__name__}."
            )
        self.region = scope.parts[0]
        self.waits = False
        """Whether this call has followed a task, and so stays to see what its writes do."""
        self.tags_cleared: set[str] = set()
        """The pools to which this call has sent an empty list of tags."""
        self.central = None if connection.endpoint else _CENTRAL
        """The endpoint that knows every region. A caller's own endpoint is never bypassed."""
        self._credentials = credentials
        self._renewing = threading.Lock()
        self._endpoint = urlsplit(connection.endpoint or "")

    def call(
        self, action: str, *, query: Json | None = None, body: Json | None = None, **ids: str
    ) -> Json:
        """Send one request, with `ids` in its path, and return the reply's body."""
        method, template = _ACTIONS[action]
        path = template.format_map({name: quote(text, safe="") for name, text in ids.items()})
        params = Params(
            action=action,
            version="2015-12-15",
            protocol="HTTPS",
            pathname=self._endpoint.path + path,
            method=method,
            auth_type="AK",
            style="ROA",
            req_body_type="json",
            body_type="json",
        )
        request = OpenApiRequest(
            # The SDK keeps its connections in a pool of the whole process, which nothing closes.
            headers={"connection": "close"},
            query={name: str(value) for name, value in (query or {}).items()},
            body=body,
        )
        sdk = self._sdk()
        timeout = math.ceil(self.deadline.request_timeout(f"{method} {path}") * 1000)
        options = RuntimeOptions(connect_timeout=timeout, read_timeout=timeout)
        try:
            reply: Json = sdk.call_api(params, request, options)["body"]
        except Exception as error:
            secrets = secrets_in(body or {})
            raise translated(action, error, secrets) from as_cause(error, secrets)
        return shapes.as_documented(action, reply)

    def _sdk(self) -> Any:
        # Fetched here, since the SDK would make a failure look like the network's.
        with self._renewing:
            self.deadline.check()
            try:
                credential = self._credentials.get_credential()
            except Exception as error:
                raise without_credentials(error) from error
        fetched = SimpleNamespace(get_credential=lambda: credential)
        config, url = Config(credential=fetched, region_id=self.region), self._endpoint
        if url.netloc:
            config.endpoint, config.protocol = url.netloc, url.scheme
            # The SDK ignores NO_PROXY. Plain http must stay on loopback, so it is its own proxy.
            config.http_proxy = f"http://{url.netloc}"
        return Sdk(config)

    # Reading

    def find(self, action: str, **ids: Any) -> Json | None:
        """Return None only if ACK says that there is no such pool or cluster in this region."""
        return unless_missing(self.call, action, **ids)

    def call_if_allowed(self, action: str, **request: Any) -> Json | None:
        """Ask what we can do without. A policy that is scoped to one cluster denies most of it."""
        try:
            return None if action in self.refused else self.call(action, **request)
        except AccessDeniedError:
            self.refused.add(action)
            return None
        except (InvalidInputError, OperationFailedError, Missing):
            return None

    def rule_out_other_regions(self, cluster: str) -> None:
        """Raise unless a cluster that this region does not know is in no other either."""
        try:
            listed = self.find("DescribeClustersV1", query={"cluster_id": cluster}) or {}
            found = listed.get("clusters") or []
        except AccessDeniedError as denial:
            found = self._ask_centrally(cluster, denial)
        for each in found:
            if each["cluster_id"] == cluster:
                self.check_region(cluster, each.get("region_id"))

    def region_of(self, cluster: str) -> str:
        """Return where a cluster is, or "" if these credentials know none of that id."""
        endpoint = self.central or self.connection.endpoint
        anywhere = AckClient(self.scope, replace(self.connection, endpoint=endpoint))
        listed = anywhere.find("DescribeClustersV1", query={"cluster_id": cluster}) or {}
        found = (each for each in listed.get("clusters") or () if each["cluster_id"] == cluster)
        return next((each.get("region_id") or "" for each in found), "")

    def _ask_centrally(self, cluster: str, denial: AccessDeniedError) -> list[Json]:
        if self.central:
            central = AckClient(self.scope, replace(self.connection, endpoint=self.central))
            with suppress(AccessDeniedError):
                found = central.find("DescribeClusterDetail", cluster=cluster)
                return [found] if found else []
        raise AccessDeniedError(
            f"{self.region} has no cluster {cluster}, and whether it is gone or in another region "
            f"cannot be told. {denial.message}"
        ) from denial

    def lacks_lifecycle_role(self) -> bool:
        """Whether the account is known to lack the role without which ACK sets no size."""

        def ask() -> Json | None:
            with suppress(UnreachableError):
                body = {"roles": [{"name": LIFECYCLE_ROLE}]}
                return self.call_if_allowed("CheckServiceRole", body=body)
            return None

        roles = (self.once(LIFECYCLE_ROLE, ask) or {}).get("roles", ())
        return any(role.get("granted") is False for role in roles)

    def check_region(self, cluster: str, actual: str | None) -> None:
        if actual and actual != self.region:
            raise InvalidInputError(
                f"The cluster is in {actual}, not {self.region}. Use ack://{actual}/{cluster}."
            )

    def pool(self, cluster: str, pool: str) -> Json | None:
        found = self.find("DescribeClusterNodePoolDetail", cluster=cluster, pool=pool)
        return found if found and at(found, "status.state") != "deleted" else None

    def pools(self, cluster: str) -> list[Json]:
        listing = (self.find("DescribeClusterNodePools", cluster=cluster) or {}).get("nodepools")
        return [pool for pool in listing or () if at(pool, "status.state") != "deleted"]

    def nodes(self, cluster: str, pool: str) -> list[Json] | None:
        """Return the pool's nodes that have an instance, or None if the pool is gone."""

        def page(number: int) -> tuple[list[Json], Json]:
            query = {"nodepool_id": pool, "pageNumber": number, "pageSize": LARGEST_PAGE}
            reply = self.call("DescribeClusterNodes", query=query, cluster=cluster)
            return reply.get("nodes") or [], reply["page"]

        try:
            return _paged(page, "instance_id")
        except Missing as absence:
            if self.find("DescribeClusterNodePoolDetail", cluster=cluster, pool=pool):
                raise UnreachableError(f"ACK lists no nodes for {pool}. {absence}") from absence
            return None

    def clusters(self) -> list[Json]:
        def page(number: int) -> tuple[list[Json], Json]:
            query = {"page_number": number, "page_size": LARGEST_PAGE}
            reply = self.call("DescribeClustersForRegion", query=query, region=self.region)
            return reply.get("clusters") or [], reply["page_info"]

        return _paged(page, "cluster_id")


def _paged(page: Callable[[int], tuple[list[Json], Json]], key: str) -> list[Json]:
    """Return every item. Pages go by number, so a list that shrinks meanwhile would hide some."""
    found: dict[str, Json] = {}
    totals, seen = set(), 0
    for number in count(1):
        items, paging = page(number)
        totals.add(total := paging.get("total_count"))
        before, seen = len(found), seen + len(items)
        found |= {item[key]: item for item in items if item.get(key)}
        if len(found) == before or (seen >= total if total else len(items) < LARGEST_PAGE):
            break
    if len(totals) > 1:
        raise RetryableError("the list changed between its pages")
    return list(found.values())
