"""The client for one call: GKE's SDK, and Google's other APIs over the same session."""

import threading
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import requests
from google.api_core.exceptions import from_http_response
from google.auth.credentials import Credentials, with_scopes_if_required
from google.auth.transport.requests import Request
from google.cloud.container_v1 import ClusterManagerClient
from google.cloud.container_v1.services.cluster_manager.transports import (
    ClusterManagerRestTransport,
)
from google.protobuf.json_format import MessageToDict
from requests.adapters import HTTPAdapter

from nodepools import AccessDeniedError, InvalidInputError, UnreachableError
from nodepools.provider import (
    POOL_SIZE,
    Client,
    Connection,
    Deadline,
    Json,
    Missing,
    PartialListError,
    ResourceId,
    checked,
    filled,
)
from nodepools_gke.errors import refuse_strangers, translated
from nodepools_gke.ids import resource_name

SCOPES = (
    "https://www.googleapis.com/auth/cloud-platform",
    # Without this one, Kubernetes RBAC knows the caller by a number and not by email.
    "https://www.googleapis.com/auth/userinfo.email",
)
_UNKNOWN_TOKEN_LIFETIME = 300.0
_LARGEST_REPLY = 64 << 20
_MAX_PAGES = 200


class _Bounded(HTTPAdapter):
    """Sends each request once, within the deadline, and reads no more than a reply can be."""

    def __init__(self, deadline: Deadline) -> None:
        super().__init__(pool_maxsize=POOL_SIZE)
        self._deadline = deadline

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> Any:
        path = request.path_url.partition("?")[0]
        options["timeout"] = self._deadline.request_timeout(f"{request.method} {path}")
        response = super().send(request, *args, **options)
        body = bytearray()
        with response:
            for chunk in response.iter_content(1 << 16):
                body += chunk
                if len(body) > _LARGEST_REPLY:
                    message = f"A reply from Google is over {_LARGEST_REPLY >> 20} MiB long."
                    raise UnreachableError(message, retryable=False)
        response._content = bytes(body)
        return response

    def serve(self, session: requests.Session) -> requests.Session:
        session.mount("http://", self)
        session.mount("https://", self)
        return session


class _Borrowed(Credentials):
    """The caller's credentials, refreshed within our deadline and by one thread at a time.

    It also hides a service account from the SDK, which would switch it to self-signed tokens.
    Kubernetes takes none of those.
    """

    def __init__(self, credentials: Credentials, session: requests.Session) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.inner: Any = with_scopes_if_required(credentials, SCOPES)  # type: ignore[no-untyped-call]
        self.lock = threading.Lock()
        self._request = Request(session)

    def refresh(self, request: object) -> None:
        rejected = self.inner.token
        with self.lock:
            if self.inner.token == rejected:
                self.inner.refresh(self._request)

    def before_request(self, request: object, method: str, url: str, headers: Any) -> None:
        with self.lock:
            self.inner.before_request(self._request, method, url, headers)


class GkeClient(Client):
    def __init__(self, scope: ResourceId, connection: Connection) -> None:
        super().__init__(scope, connection)
        if not isinstance(credentials := connection.credentials, Credentials):
            raise InvalidInputError(
                f"GKE takes google.auth credentials, not {type(credentials).__name__}. "
                "They are the first of the two values that google.auth.default() returns."
            )
        with translated("credentials"):  # On a VM, they learn it from the metadata server.
            self._universe = None if connection.endpoint else credentials.universe_domain
        adapter = _Bounded(self.deadline)
        self.sockets.track_adapter(adapter)
        self._credentials = _Borrowed(credentials, adapter.serve(requests.Session()))
        host = self._base_url("container")
        transport = ClusterManagerRestTransport(host=host, credentials=self._credentials)
        self._sdk = ClusterManagerClient(transport=transport)
        # The transport makes its own session, and has no public way to it.
        self._session = adapter.serve(transport._session)
        self._session.max_redirects = 0
        self._session.hooks["response"].append(refuse_strangers)

    def token(self) -> tuple[str, float]:
        """Return the access token of the latest request, and the seconds that it has left."""
        with self._credentials.lock:
            token, expiry = self._credentials.inner.token, self._credentials.inner.expiry
        if not token:
            raise AccessDeniedError("These credentials have no access token for Kubernetes.")
        if expiry is None:
            return token, _UNKNOWN_TOKEN_LIFETIME
        return token, (expiry.replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()

    def call(self, method: str, subject: ResourceId, **request: object) -> Json:
        """Call one of the SDK's methods, and return the reply as the REST API spells it."""
        with translated(subject):
            reply = getattr(self._sdk, method)(request=request, retry=None, timeout=None)
            return MessageToDict(type(reply).pb(reply))

    def rest(self, service: str, verb: str, path: str, body: object = None, **query: str) -> Json:
        """Call one of Google's APIs without an SDK."""
        with translated(path):
            url = f"{self._base_url(service)}/{path}"
            response = self._session.request(verb, url, params=query, json=body)
            if not response.ok:
                raise from_http_response(response)  # type: ignore[no-untyped-call]
            reply: Json = response.json()
        return checked(reply, dict, path)

    def compute(self, verb: str, path: str, body: object = None, **query: str) -> Json:
        """Call Compute Engine. Its SDK takes seconds to import, and we need seven routes."""
        return self.rest("compute", verb, f"compute/v1/{path}", body, **query)

    def items(self, verb: str, path: str, key: str = "items", **query: str) -> list[Json]:
        """Return the items on every page of one of Compute Engine's lists."""
        found: list[Json] = []
        for _ in range(_MAX_PAGES):
            page = checked(self.compute(verb, path, **query), {key: [dict]}, path)
            found += page.get(key, ())
            if not page.get("nextPageToken"):
                return found
            query["pageToken"] = str(page["nextPageToken"])
        raise UnreachableError(f"The list {path} has over {_MAX_PAGES} pages.", retryable=False)

    # Absence. A 404 may be about anything in the path, and only its wording tells what.

    def cluster(self, cluster: ResourceId) -> Json | None:
        name = cluster.parts[-1]
        try:
            return named(self.call("get_cluster", cluster, name=resource_name(cluster)), cluster)
        except Missing as missing:
            if f"/clusters/{name}" in str(missing):
                return None
        # It may be the project that is missing. Only a complete list without it settles that.
        listing, silent = self.clusters(replace(cluster, parts=cluster.parts[:2]))
        if silent:
            raise not_listed(silent)
        return next((each for each in listing if each["name"] == name), None)

    def clusters(self, scope: ResourceId) -> tuple[list[Json], list[str]]:
        """Return the clusters, and the zones that did not answer."""
        parent = "projects/{}/locations/{}".format(*scope.parts, "-")
        try:
            reply = self.call("list_clusters", scope, parent=parent)
        except Missing as error:
            raise UnreachableError(f"GKE cannot find {scope}: {error}", retryable=False) from error
        return [named(c, scope) for c in reply.get("clusters", ())], reply.get("missingZones", [])

    def pool(self, pool: ResourceId) -> Json | None:
        try:
            return named(self.call("get_node_pool", pool, name=resource_name(pool)), pool)
        except Missing as missing:
            if f'node pool "{pool.pool}"' in str(missing):
                return None
        return self.listed_pool(pool)

    def listed_pool(self, pool: ResourceId) -> Json | None:
        listing = (self.cluster(pool.cluster) or {}).get("nodePools", ())
        return next((each for each in listing if named(each, pool)["name"] == pool.pool), None)

    def _base_url(self, service: str) -> str:
        return self.connection.endpoint or f"https://{service}.{self._universe}"


def not_listed(zones: list[str]) -> PartialListError:
    return PartialListError(f"GKE could not list the clusters in {', '.join(zones)}.")


def named(reply: Json, subject: object) -> Json:
    """Return `reply`. The SDK reads any JSON as an empty object, but a real one has a name."""
    return checked(reply, {"name!": filled(str)}, subject)
