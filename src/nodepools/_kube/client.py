"""Requests to an API server, and what its refusals mean."""

import json
import math
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self, TypeVar
from urllib.parse import urlencode

from nodepools._kube.replies import API_SERVER as API_SERVER
from nodepools._kube.replies import Allowance, read_lines, read_object
from nodepools._kube.replies import Object as Object
from nodepools._kube.route import Login, Route, bearer, checked_server
from nodepools._kube.shapes import as_status, check_event, check_reply
from nodepools._model.access import KubeAccess, Kubeconfig
from nodepools._model.errors import (
    AccessDeniedError,
    NodePoolError,
    OperationFailedError,
    UnreachableError,
)
from nodepools._runtime import Context, RetryableError
from nodepools._runtime.retry import retry_after

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

    from nodepools._kube.transport import Transport

T = TypeVar("T")

JSON = "application/json"

# A watch that is silent for longer than it should last has lost its connection.
_WATCH_SECONDS = 20
_WATCH_SILENCE = 30.0
_LONGEST_RETRY_AFTER = 86400.0
_LONGEST_REFUSAL = 4000
RBAC_DENIAL = r'User ".*" cannot '
_OLDEST_KUBERNETES = "1.23"
_LIST_OF_A_YOUNG_API = r"GET /apis/(autoscaling/v2|policy/v1|discovery\.k8s\.io/v1)/\w+"
_NOT_THROTTLING = r"disruption budget|admission webhook"


class ApiError(OperationFailedError):
    """The API server refused a request. `body` is its Status object."""

    def __init__(self, message: str, *, status: int = 0, body: Object | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = body or {}

    @property
    def said(self) -> str:
        return str(self.body.get("message", ""))

    @property
    def says_absent(self) -> bool:
        """A bare 404 may come from anything in between. The server's own names what is absent."""
        return self.status == 404 and bool((self.body.get("details") or {}).get("kind"))


class StorageNotReady(RetryableError):
    """The server cannot load one kind: briefly as it starts, or for good if a webhook is dead."""


class KubeClient:
    """One call's way to an API server. It never sleeps, and any thread may use it."""

    def __init__(self, ctx: Context, log_in: Callable[[], Login]) -> None:
        self.deadline = ctx.deadline
        self._log_in = log_in
        self._lock = threading.Lock()
        self._login: Login | None = None
        self._expires = -math.inf
        self._transports: dict[Route, Transport] = {}
        self.allowance = Allowance()
        ctx.cleanup.callback(self._close)

    @classmethod
    def from_cloud(cls, ctx: Context, renew: Callable[[], KubeAccess]) -> Self:
        """Use what a cloud hands out. `renew` is first called by the first request."""

        def log_in() -> Login:
            access = renew()
            route = Route(checked_server(access.server), access.ca_pem, access.client_pem)
            if not (access.token or access.client_pem):
                raise AccessDeniedError(f"The cloud gave no credentials for {route.server}.")
            return Login(route, bearer(access.token), access.lifetime)

        return cls(ctx, log_in)

    @classmethod
    def from_kubeconfig(
        cls, ctx: Context, kubeconfig: Kubeconfig | None, context: str | None
    ) -> Self:
        """Use a kubeconfig, or with None the one that kubectl would use."""
        from nodepools._kube.kubeconfig import login_from

        return cls(ctx, login_from(ctx, kubeconfig, context))

    @property
    def route(self) -> Route:
        """The way to the server. To learn it may take a login."""
        return self._session(None)[0].route

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] | None = None,
        body: object = None,
        accept: str = JSON,
    ) -> Object:
        """Make one request. A PATCH is a merge patch."""
        headers = {"Accept": accept, "Accept-Encoding": "gzip"}
        payload = None
        if body is not None:
            headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else JSON
            payload = json.dumps(body).encode()
        with self._exchange(method, path, query, headers, payload) as response:
            reply = read_object(f"{method} {path}", response, self.allowance)
        check_reply(method, path, reply, metadata_only=accept != JSON)
        return reply

    def watch(self, path: str, query: Mapping[str, object]) -> Iterator[list[Object]]:
        """Yield events in batches as they come, until the server ends the watch."""
        query = {
            **query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
        }
        with self._exchange("GET", path, query, {}, None, _WATCH_SILENCE) as response:
            for events in read_lines(f"a watch of {path}", response, self.allowance):
                for event in events:
                    check_event(path, event)
                yield events

    @contextmanager
    def _exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None,
        headers: dict[str, str],
        payload: bytes | None,
        least_timeout: float = 0,
    ) -> Iterator["BaseHTTPResponse"]:
        from nodepools._kube.transport import FAILURES

        request, target = f"{method} {path}", f"{path}?{urlencode(query)}" if query else path
        headers = {"Accept": JSON, "User-Agent": "nodepools", **headers}
        rejected = None
        while True:
            login, transport = self._session(rejected)
            timeout = max(self.deadline.request_timeout(request), least_timeout)
            try:
                sent = (*headers.items(), *login.headers)
                with transport.open(method, target, sent, payload, timeout) as response:
                    if 200 <= response.status < 300:
                        yield response
                        return
                    refusal = _refusal(request, response, self.allowance)
            except FAILURES as failure:
                raise transport.unreachable(failure) from failure
            if response.status != 401 or rejected:
                raise refusal
            rejected = login

    def _session(self, rejected: Login | None) -> tuple[Login, "Transport"]:
        from nodepools._kube.transport import Transport

        with self._lock:
            now = self.deadline.clock.monotonic()
            if self._login is None or self._login is rejected or now >= self._expires:
                self.deadline.check()
                self._login = self._log_in()
                self._expires = now + self._login.lifetime
            if (route := self._login.route) not in self._transports:
                self._transports[route] = Transport(route, self.deadline)
            return self._login, self._transports[route]

    def _close(self) -> None:
        for transport in list(self._transports.values()):
            transport.close()


def lacks_right(error: AccessDeniedError) -> bool:
    """Whether the server knows who we are, and refuses this one thing."""
    return isinstance(error.__cause__, ApiError)


@contextmanager
def if_permitted() -> Iterator[None]:
    """Leave the block where a right is lacking."""
    try:
        yield
    except AccessDeniedError as error:
        if not lacks_right(error):
            raise


def refusal_in(error: NodePoolError) -> ApiError | None:
    """Return the server's answer if it is a plain no: from RBAC, validation or admission."""
    answer = error if isinstance(error, ApiError) else error.__cause__
    # After any other 5xx, the request may have had its effect.
    if isinstance(answer, ApiError) and (answer.status < 500 or "webhook" in answer.message):
        return answer
    return None


def answer_or_refusal(request: Callable[[], T]) -> T | ApiError:
    """Send a request. A plain no is returned, and any other error is raised."""
    try:
        return request()
    except NodePoolError as error:
        if not (refusal := refusal_in(error)):
            raise
        return refusal


def _refusal(request: str, response: "BaseHTTPResponse", allowance: Allowance) -> Exception:
    if (status := response.status) == 401:
        return AccessDeniedError("The Kubernetes API server does not accept the credentials.")
    after = (asked := retry_after(response.headers)) and min(asked, _LONGEST_RETRY_AFTER)
    try:
        body = as_status(read_object(request, response, allowance))
    except UnreachableError as error:
        return RetryableError("throttled", after=after) if status == 429 else error
    said = body["message"] = body.get("message", "")[:_LONGEST_REFUSAL]
    if status == 429 and "storage is (re)initializing" in said:
        return StorageNotReady(said, after=after)
    if status == 429 and not re.search(_NOT_THROTTLING, said):
        return RetryableError("throttled", after=after)
    message = f"Kubernetes answered {request} with {status}: {said}"
    if status == 404 and re.fullmatch(_LIST_OF_A_YOUNG_API, request):
        message += f". nodepools needs Kubernetes {_OLDEST_KUBERNETES} or later."
    refusal = ApiError(message, status=status, body=body)
    failure: Exception
    if status == 403 and re.search(RBAC_DENIAL, said):
        failure = AccessDeniedError(f"Kubernetes denies a right: {said}")
    elif status >= 500:
        failure = UnreachableError(refusal.message)
    else:
        return refusal
    failure.__cause__ = refusal
    return failure
