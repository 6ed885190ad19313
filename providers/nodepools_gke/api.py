"""The clients for one call: GKE's SDK, and Google's other APIs over the same session."""

from collections.abc import Iterator, Mapping, MutableMapping
from datetime import UTC, datetime
from typing import Any, TypeAlias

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
from nodepools.provider import Deadline, ResourceId, close_session
from nodepools_gke.errors import refuse_strangers, translated

Json: TypeAlias = dict[str, Any]

SCOPES = (
    "https://www.googleapis.com/auth/cloud-platform",
    # Without this one, Kubernetes RBAC knows the caller by a number and not by email.
    "https://www.googleapis.com/auth/userinfo.email",
)
_UNKNOWN_TOKEN_LIFETIME = 300.0
_LARGEST_REPLY = 64 << 20
_MOST_PAGES = 200


class _Bounded(HTTPAdapter):
    """Sends each request once, within the deadline, and reads no more than a reply can be."""

    def __init__(self, deadline: Deadline) -> None:
        super().__init__()
        self._deadline = deadline

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> Any:
        options["timeout"] = self._deadline.request_timeout()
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
    """The caller's credentials, refreshed within our deadline.

    It also hides a service account from the SDK, which would switch it to self-signed tokens.
    Kubernetes takes none of those.
    """

    def __init__(self, credentials: Credentials, session: requests.Session) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.inner: Any = with_scopes_if_required(credentials, SCOPES)  # type: ignore[no-untyped-call]
        self._request = Request(session)

    def refresh(self, request: object) -> None:
        self.inner.refresh(self._request)

    def before_request(
        self, request: object, method: str, url: str, headers: MutableMapping[str, str]
    ) -> None:
        self.inner.before_request(self._request, method, url, headers)


class GkeApi:
    def __init__(self, credentials: object, endpoint: str | None, deadline: Deadline) -> None:
        if not isinstance(credentials, Credentials):
            raise InvalidInputError(
                f"GKE takes google.auth credentials, not {type(credentials).__name__}. "
                "They are the first of the two values that google.auth.default() returns."
            )
        self.refused: set[str] = set()
        """The kinds of write that this call has been refused, and goes round."""
        self.permissions: list[object] | None = None
        """Those that the caller is known to hold in the project, once that has been asked."""
        self._endpoint = endpoint
        with translated("credentials"):  # On a VM, they learn it from the metadata server.
            self._universe = None if endpoint else credentials.universe_domain
        self._connections = _Bounded(deadline)
        self._credentials = _Borrowed(credentials, self._connections.serve(requests.Session()))
        transport = ClusterManagerRestTransport(
            host=self._base_url("container"), credentials=self._credentials
        )
        self._client = ClusterManagerClient(transport=transport)
        # The transport makes its own session, and has no public way to it.
        self._session = self._connections.serve(transport._session)
        self._session.max_redirects = 0
        self._session.hooks["response"].append(refuse_strangers)

    def close(self) -> None:
        close_session(self._session)

    def token(self) -> tuple[str, float]:
        """Return the access token of the latest request, and the seconds that it has left."""
        token, expiry = self._credentials.inner.token, self._credentials.inner.expiry
        if not token:
            raise AccessDeniedError("These credentials have no access token for Kubernetes.")
        if expiry is None:
            return token, _UNKNOWN_TOKEN_LIFETIME
        return token, (expiry.replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()

    def call(self, method: str, subject: ResourceId, **request: object) -> Json:
        """Call one of the SDK's methods, and return the reply as the REST API spells it."""
        with translated(str(subject)):
            reply = getattr(self._client, method)(request=request, retry=None, timeout=None)
            return MessageToDict(type(reply).pb(reply))

    def rest(
        self,
        service: str,
        verb: str,
        path: str,
        body: object = None,
        query: Mapping[str, str] | None = None,
    ) -> Json:
        """Call one of Google's APIs without an SDK."""
        with translated(path):
            url = f"{self._base_url(service)}/{path}"
            response = self._session.request(verb, url, params=query, json=body)
            if not response.ok:
                raise from_http_response(response)  # type: ignore[no-untyped-call]
            reply = response.json()
        if not isinstance(reply, dict):
            raise UnreachableError(f"The reply about {path} is not Google's.")
        return reply

    def compute(
        self, verb: str, path: str, body: object = None, query: Mapping[str, str] | None = None
    ) -> Json:
        """Call Compute Engine. Its SDK takes seconds to import, and we need six routes."""
        return self.rest("compute", verb, f"compute/v1/{path}", body, query)

    def items(self, verb: str, path: str, key: str, **query: str) -> Iterator[Json]:
        """Yield the items on every page of one of Compute Engine's lists."""
        for _ in range(_MOST_PAGES):
            page = self.compute(verb, path, query=query)
            items = page.get(key) or []
            if not (isinstance(items, list) and all(isinstance(each, dict) for each in items)):
                raise UnreachableError(f"In the reply about {path}, {key} is no list of objects.")
            yield from items
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = str(page["nextPageToken"])
        raise UnreachableError(f"The list {path} has over {_MOST_PAGES} pages.", retryable=False)

    def _base_url(self, service: str) -> str:
        return self._endpoint or f"https://{service}.{self._universe}"


def named(reply: Json, subject: object) -> Json:
    """Return `reply`. The SDK reads any JSON as an empty object, but a real one has a name."""
    if not (reply.get("name") and isinstance(reply["name"], str)):
        raise UnreachableError(f"The reply about {subject} is not Google's.")
    return reply
