"""ACK's API for the length of one call.

Requests go through the SDK's `call_api`, as plain JSON. Its typed requests add an empty list for
each list that is left unset, so that a mere resize could wipe a pool's tags and data disks.
"""

import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlsplit

from alibabacloud_credentials.client import Client as Credentials
from alibabacloud_cs20151215.client import Client
from alibabacloud_tea_openapi.utils_models import Config, OpenApiRequest, Params
from darabonba.runtime import RuntimeOptions

from nodepools import AccessDeniedError, InvalidInputError, OperationFailedError, UnreachableError
from nodepools.provider import Deadline, RetryableError, is_loopback
from nodepools_ack import shapes
from nodepools_ack.bodies import Json, secrets_in
from nodepools_ack.errors import Missing, as_cause, translated, without_credentials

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


class AckApi:
    def __init__(
        self, region: str, credentials: object, endpoint: str | None, deadline: Deadline
    ) -> None:
        if not isinstance(credentials, Credentials):
            raise InvalidInputError(
                "credentials for ACK must be an alibabacloud_credentials.client.Client, "
                f"not {type(credentials).__name__}."
            )
        self.region = region
        self.waits = False
        """Whether this call has followed a task, and so stays to see what its writes do."""
        self.tags_cleared: set[str] = set()
        """The pools to which this call has sent an empty list of tags."""
        self.central = None if endpoint else _CENTRAL
        """The endpoint that knows every region. A caller's own endpoint is never bypassed."""
        self._denied: set[str] = set()
        self._credentials = credentials
        self._deadline = deadline
        self._endpoint = urlsplit(endpoint or "")
        self._route = _route(endpoint) if endpoint else {}

    def close(self) -> None:
        """Do nothing: no connection outlives its request."""

    def call(
        self,
        action: str,
        *,
        query: Mapping[str, object] | None = None,
        body: Json | None = None,
        **ids: str,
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
        client = self._client()
        timeout = math.ceil(self._deadline.request_timeout() * 1000)
        options = RuntimeOptions(connect_timeout=timeout, read_timeout=timeout)
        try:
            reply: Json = client.call_api(params, request, options)["body"]
        except Exception as error:
            secrets = secrets_in(body or {})
            raise translated(action, error, secrets) from as_cause(error, secrets)
        shapes.check(action, reply)
        return reply

    def _client(self) -> Any:
        # Fetched here, since the SDK would make a failure look like the network's.
        self._deadline.request_timeout()
        try:
            credential = self._credentials.get_credential()
        except Exception as error:
            raise without_credentials(error) from error
        fetched = SimpleNamespace(get_credential=lambda: credential)
        return Client(Config(credential=fetched, region_id=self.region, **self._route))

    # Reading

    def find(self, action: str, **ids: Any) -> Json | None:
        """Return None only if ACK says that there is no such pool or cluster in this region."""
        try:
            return self.call(action, **ids)
        except Missing:
            return None

    def call_if_allowed(self, action: str, **request: Any) -> Json | None:
        """Ask what we can do without. A policy that is scoped to one cluster denies most of it."""
        try:
            return None if action in self._denied else self.call(action, **request)
        except AccessDeniedError:
            self._denied.add(action)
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

    def _ask_centrally(self, cluster: str, denial: AccessDeniedError) -> list[Json]:
        if self.central:
            central = AckApi(self.region, self._credentials, self.central, self._deadline)
            with suppress(AccessDeniedError):
                found = central.find("DescribeClusterDetail", cluster=cluster)
                return [found] if found else []
        raise AccessDeniedError(
            f"{self.region} has no cluster {cluster}, and whether it is gone or in another region "
            f"cannot be told. {denial.message}"
        ) from denial

    @cached_property
    def lacks_lifecycle_role(self) -> bool:
        """Whether the account is known to lack the role without which ACK sets no size."""
        body = {"roles": [{"name": LIFECYCLE_ROLE}]}
        try:
            reply = self.call_if_allowed("CheckServiceRole", body=body) or {}
        except UnreachableError:
            return False
        return any(role.get("granted") is False for role in reply.get("roles", ()))

    def check_region(self, cluster: str, actual: str | None) -> None:
        if actual and actual != self.region:
            raise InvalidInputError(
                f"The cluster is in {actual}, not {self.region}. Use ack://{actual}/{cluster}."
            )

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


def _route(endpoint: str) -> dict[str, str]:
    """Return the SDK's settings that send every request to `endpoint`."""
    url = urlsplit(endpoint)
    route = {"endpoint": url.netloc, "protocol": url.scheme}
    variable = f"{url.scheme}_proxy"
    if is_loopback(endpoint) and (os.environ.get(variable.upper()) or os.environ.get(variable)):
        # The SDK ignores NO_PROXY and cannot be told to use none, so the endpoint is its own proxy.
        if url.scheme == "https":
            raise InvalidInputError(
                f"Alibaba's SDK would send {endpoint} through HTTPS_PROXY, whatever NO_PROXY "
                "says. Unset HTTPS_PROXY, or use plain http on loopback."
            )
        route["http_proxy"] = f"http://{url.netloc}"
    return route
