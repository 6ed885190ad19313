"""The client for one call: AKS's SDK, which also carries our few requests to other services."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, cast
from urllib.parse import quote, urlencode

from azure.core.credentials import TokenCredential
from azure.core.pipeline.transport import RequestsTransport
from azure.core.rest import HttpRequest
from azure.mgmt.containerservice import ContainerServiceClient

from nodepools import AccessDeniedError, InvalidInputError, OperationFailedError
from nodepools.provider import Deadline, Poll, ResourceId, close_session
from nodepools_aks import shapes
from nodepools_aks.errors import Missing, explanation, not_azures, translated
from nodepools_aks.ids import names, node_group_id
from nodepools_aks.pipeline import pipeline
from nodepools_aks.shapes import Shape, checked

Json: TypeAlias = dict[str, Any]


def if_unchanged(etag: str | None) -> Json:
    """Return the SDK's arguments for `If-Match`.

    Its own `etag` would add quotes. AKS documents the eTag as it was read, and may compare it so.
    """
    return {"headers": {"If-Match": etag or "*"}}


class AksApi:
    def __init__(
        self, subscription: str, credentials: object, endpoint: str | None, deadline: Deadline
    ) -> None:
        if not hasattr(credentials, "get_token") or hasattr(credentials, "__aenter__"):
            raise InvalidInputError(
                "AKS takes a synchronous TokenCredential, such as azure.identity's "
                f"DefaultAzureCredential(), not {type(credentials).__name__}."
            )
        self._credentials = cast(TokenCredential, credentials)
        self._base_url, policies = pipeline(self._credentials, endpoint, deadline)
        self._transport = RequestsTransport()
        self.sdk = ContainerServiceClient(
            self._credentials,
            subscription,
            self._base_url,
            policies=policies,
            transport=self._transport,
        )
        self.scale_sets: dict[tuple[str, str | None], frozenset[str]] | None = {}
        """Those of each pool's name and eTag. None once Compute has refused to list them."""
        self._listed: dict[str, list[Json] | None] = {}
        self._node_groups: dict[ResourceId, str | None] = {}

    def close(self) -> None:
        if self._transport.session:
            close_session(self._transport.session)
        self.sdk.close()

    def token(self, application: str, tenant: str | None) -> tuple[str, float]:
        """Return an Entra ID token, and the seconds that it has left."""
        options: Json = {"tenant_id": tenant} if tenant else {}
        with translated("a token for Kubernetes"):
            token = self._credentials.get_token(f"{application}/.default", **options)
        return token.token, token.expires_on - time.time()

    def cluster(self, address: ResourceId) -> Json | None:
        cluster = self.get(self.sdk.managed_clusters.get, address, shapes.CLUSTER)
        self._node_groups[address] = node_group_id(address, cluster) if cluster else None
        return cluster

    def node_group(self, cluster: ResourceId) -> str | None:
        """Return the id of a cluster's node resource group, which never changes."""
        if cluster not in self._node_groups:
            self.cluster(cluster)
        return self._node_groups[cluster]

    def get(self, method: Callable[..., Any], subject: ResourceId, shape: Shape) -> Json | None:
        """Return a resource as the REST API spells it, or None if Azure says that there is none."""
        try:
            with translated(str(subject)):
                resource = method(*names(subject))
        except Missing:
            return None
        return dict(checked(_plain(resource), shape, str(subject)))

    def list_all(
        self, method: Callable[..., Iterable[Any]], parent: ResourceId, shape: Shape
    ) -> list[Json]:
        with translated(str(parent)):
            found = [_plain(each) for each in method(*names(parent))]
        return list(checked(found, [shape], str(parent)))

    def get_at(self, link: str, subject: str, shape: Shape) -> Json:
        """Get what the SDK has no method for. `link` is a path and its query."""
        return self._fetch(self._base_url + link, subject, shape)

    def list_at(self, path: str, query: Mapping[str, str], shape: Shape) -> list[Json]:
        """List a collection of another service, whose SDK is not worth installing for one route."""
        found: list[Json] = []
        url: str | None = f"{self._base_url}{quote(path)}?{urlencode(query)}"
        while url:
            page = self._fetch(url, path, {"value": [shape], "nextLink": str})
            found += page.get("value", ())
            url = page.get("nextLink")
        return found

    def list_once(self, path: str, query: Mapping[str, str], shape: Shape) -> list[Json] | None:
        """Like `list_at`, for what all the pools of a call share. None if it is denied."""
        if path not in self._listed:
            try:
                self._listed[path] = self.list_at(path, query, shape)
            except AccessDeniedError:
                self._listed[path] = None
        return self._listed[path]

    def start(
        self, method: Callable[..., Any], subject: ResourceId, *body: Json, **conditions: Any
    ) -> Poll | None:
        """Call a `begin_` method, without the SDK's poller and its thread."""

        def link(response: Any, *_: object) -> Any:
            return response.http_response.headers.get("Azure-AsyncOperation")

        with translated(str(subject)):
            url = method(*names(subject), *body, polling=False, cls=link, **conditions).result()
        return (lambda: self._is_over(url, subject)) if url else None

    def _is_over(self, url: str, subject: ResourceId) -> bool:
        try:
            operation = self._fetch(url, f"an operation on {subject}", shapes.OPERATION)
        except (AccessDeniedError, Missing, OperationFailedError):
            return True  # Operations lie outside the cluster's scope, and they expire.
        status, error = operation["status"], operation.get("error", {})
        superseded = str(error.get("code")).startswith(("AKSOperationPreempted", "Canceled"))
        if status == "Failed" and not superseded:
            raise OperationFailedError(f"AKS's operation on {subject} failed: {explanation(error)}")
        return status in ("Succeeded", "Failed", "Canceled")

    def _fetch(self, url: str, subject: str, shape: Shape) -> Json:
        with translated(subject):
            response = self.sdk.send_request(HttpRequest("GET", url))
            response.raise_for_status()
        if response.status_code != 200:
            raise not_azures(subject)
        return dict(checked(response.json(), shape, subject))


def _plain(model: Any) -> Any:
    return model.as_dict() if hasattr(model, "as_dict") else model
