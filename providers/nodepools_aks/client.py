"""The client for one call: AKS's SDK, which also carries our few requests to other services."""

import copy
import time
from collections.abc import Callable, Mapping
from typing import Any, Self, cast
from urllib.parse import quote, urlencode

from azure.core.credentials import TokenCredential
from azure.core.pipeline.transport import RequestsTransport
from azure.core.rest import HttpRequest
from azure.mgmt.containerservice import ContainerServiceClient
from requests import Session
from requests.adapters import HTTPAdapter

from nodepools import AccessDeniedError, InvalidInputError
from nodepools.provider import (
    POOL_SIZE,
    Client,
    Connection,
    Json,
    ResourceId,
    checked,
    malformed,
    pruned,
    unless_missing,
)
from nodepools_aks import shapes
from nodepools_aks.errors import translated
from nodepools_aks.ids import names, node_group_id
from nodepools_aks.pipeline import pipeline


class AksClient(Client):
    def __init__(self, scope: ResourceId, connection: Connection) -> None:
        super().__init__(scope, connection)
        credentials = connection.credentials
        if not hasattr(credentials, "get_token") or hasattr(credentials, "__aenter__"):
            raise InvalidInputError(
                "AKS takes a synchronous TokenCredential, such as azure.identity's "
                f"DefaultAzureCredential(), not {type(credentials).__name__}."
            )
        self._credentials = cast(TokenCredential, credentials)
        self._base_url, policies = pipeline(self._credentials, connection.endpoint, self.deadline)
        # The SDK would make its session at the first request, and each thread might make one.
        session, adapter = Session(), HTTPAdapter(pool_maxsize=POOL_SIZE)
        self.sockets.track_adapter(adapter)
        session.mount("http://", adapter)
        session.mount("https://", adapter)
        options: Json = {"policies": policies, "transport": RequestsTransport(session=session)}
        self.sdk = ContainerServiceClient(
            self._credentials, scope.parts[0], self._base_url, **options
        )
        self.scale_sets: dict[tuple[str, str | None], frozenset[str]] = {}
        """Those of each pool's name and eTag."""
        self._node_groups: dict[ResourceId, str | None] = {}

    def for_cluster(self, cluster: ResourceId, described: Json) -> Self:
        """Share the connections, but not what holds for one cluster's scale sets alone."""
        self._node_groups[cluster] = node_group_id(cluster, described)
        twin = copy.copy(self)
        twin.refused, twin.scale_sets = set(), {}
        return twin

    def token(self, application: str, tenant: str | None) -> tuple[str, float]:
        """Return an Entra ID token, and the seconds that it has left."""
        options: Json = {"tenant_id": tenant} if tenant else {}
        self.deadline.check()
        with translated("a token for Kubernetes"):
            token = self._credentials.get_token(f"{application}/.default", **options)
        return token.token, token.expires_on - time.time()

    def cluster(self, cluster: ResourceId) -> Json | None:
        found = unless_missing(self.get, self.sdk.managed_clusters.get, cluster, shapes.CLUSTER)
        self._node_groups[cluster] = node_group_id(cluster, found) if found else None
        return found

    def node_group(self, cluster: ResourceId) -> str | None:
        """Return the id of a cluster's node resource group, which never changes."""
        if cluster not in self._node_groups:
            self.once(cluster, lambda: self.cluster(cluster))
        return self._node_groups[cluster]

    def get(self, method: Callable[..., Any], subject: ResourceId, shape: object) -> Json:
        """Call one of the SDK's methods, and return the reply as the REST API spells it."""
        with translated(subject):
            reply = method(*names(subject))
        return dict(_checked(reply, shape, subject))

    def list_all(self, method: Callable[..., Any], parent: ResourceId, shape: object) -> list[Json]:
        with translated(parent):
            found = list(method(*names(parent)))
        return [_checked(each, shape, parent) for each in found if each is not None]

    def get_at(self, url: str, subject: object, shape: object) -> Json:
        """Get what the SDK has no method for. `url` may be only a path and its query."""
        with translated(subject):
            request = HttpRequest("GET", self._base_url + url if url.startswith("/") else url)
            response = self.sdk.send_request(request)
            response.raise_for_status()
        if response.status_code != 200:
            raise malformed(subject, f"its status is {response.status_code}")
        return dict(_checked(response.json(), shape, subject))

    def list_at(self, path: str, query: Mapping[str, str], shape: object) -> list[Json]:
        """List a collection of another service, whose SDK is not worth installing for one route."""
        found: list[Json] = []
        url: str | None = f"{quote(path)}?{urlencode(query)}"
        while url:
            page = self.get_at(url, path, {"value": [shape], "nextLink": str})
            found += page.get("value", ())
            url = page.get("nextLink")
        return found

    def list_once(self, path: str, query: Mapping[str, str], shape: object) -> list[Json] | None:
        """Like `list_at`, for what all the pools of a call share. None if it is denied."""

        def ask() -> list[Json] | None:
            try:
                return unless_missing(self.list_at, path, query, shape) or []
            except AccessDeniedError:
                return None

        return self.once(path, ask)


def _checked(reply: Any, shape: object, subject: object) -> Any:
    """Return a reply, or a model of the SDK's, as JSON without nulls."""
    body = reply.as_dict() if hasattr(reply, "as_dict") else reply
    return checked(pruned(body, lambda _, value: value is None), shape, subject)
