"""The clients for one call: EKS, Auto Scaling and STS, and for a few checks EC2 and IAM."""

import base64
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, Literal, TypeAlias, TypeVar

import boto3
from botocore.config import Config

from nodepools import AccessDeniedError, InvalidInputError, OperationFailedError, UnreachableError
from nodepools.provider import Deadline, ResourceId, close_pools
from nodepools_eks.errors import Missing, is_denial, is_unknown_route, not_from_aws, translated

Json: TypeAlias = dict[str, Any]
Service: TypeAlias = Literal["eks", "autoscaling", "sts", "ec2", "iam"]
T = TypeVar("T")

# A private network may have no route to these, and no call depends on them.
_DISPENSABLE = ("ec2", "iam")
_SECONDS_TO_FIND_OUT = 3.0
_MAKING_CLIENTS = threading.Lock()  # A client may be shared between threads, but a session not.


class EksApi:
    def __init__(
        self, scope: ResourceId, credentials: object, endpoint: str | None, deadline: Deadline
    ) -> None:
        if not isinstance(credentials, boto3.Session):
            raise InvalidInputError(
                f"EKS takes a boto3.Session as credentials, not {type(credentials).__name__}."
            )
        self._scope = scope
        self._account, self._region = scope.parts[:2]
        self._session = credentials
        self._endpoint = endpoint
        self._deadline = deadline
        self._clients: dict[Service, Any] = {}
        self._caller: str | None = None
        self.forgone: set[str] = set()
        """What this call has been denied and does without, so that it asks only once."""

    def close(self) -> None:
        for client in list(self._clients.values()):
            connections = client._endpoint.http_session  # A client has no public way to them.
            close_pools([connections._manager, *connections._proxy_managers.values()])
            client.close()

    def call(self, service: Service, method: str, subject: object, **request: object) -> Json:
        """Call one of the SDK's methods, in the right account."""
        self.caller()
        return self._send(service, method, subject, request)

    def optional(self, action: str, ask: Callable[[], T]) -> T | None:
        """Return what `ask` does, or None if AWS will not answer a question that can go unasked."""
        if action in self.forgone:
            return None
        try:
            return ask()
        except OperationFailedError:
            return None
        except AccessDeniedError as error:
            if not is_denial(error):
                raise
        except UnreachableError as error:
            if not (action.startswith(_DISPENSABLE) or is_unknown_route(error)):
                raise
        self.forgone.add(action)
        return None

    def get(self, method: str, key: str, subject: object, **request: object) -> Json:
        """Call one of EKS's methods, and return the object under `key` in its reply."""
        found: Json = _part(self.call("eks", method, subject, **request), key, subject)
        if "status" not in found:
            raise not_from_aws(subject, "it lacks 'status'")
        return found

    def find(self, method: str, key: str, subject: object, **request: object) -> Json | None:
        """Like `get`, but None if EKS says that there is no such thing."""
        try:
            return self.get(method, key, subject, **request)
        except Missing:
            return None

    def reply_if_any(self, method: str, subject: object, **request: object) -> Json:
        """Call one of EKS's methods. The reply is empty if there is no such thing."""
        try:
            return self.call("eks", method, subject, **request)
        except Missing:
            return {}

    def every(
        self, service: Service, method: str, key: str, subject: object, **request: object
    ) -> Iterator[Any]:
        """Yield the items under `key` from each page of a listing."""
        token = "nextToken" if service == "eks" else "NextToken"
        while True:
            page = self.call(service, method, subject, **request)
            yield from _part(page, key, subject)
            if not page.get(token):
                return
            if page[token] == request.get(token):
                raise not_from_aws(subject, "its pages repeat")
            request[token] = page[token]

    def kubernetes_token(self, cluster: str) -> str:
        """Return a signed request to STS, which the API server sends to learn who we are."""

        def name_cluster(request: Any, **_: object) -> None:
            request.headers["x-k8s-aws-id"] = cluster

        # It must be addressed to STS itself, whatever endpoint our own requests go to.
        with (
            translated(self._scope),
            closing(self._new_client("sts", None, ignore_configured_endpoint_urls=True)) as sts,
        ):
            sts.meta.events.register("before-sign.sts.GetCallerIdentity", name_cluster)
            url = sts.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
        return "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")

    def caller(self) -> str:
        """Return our own ARN, having made sure of its account.

        Requests name no account, so in the wrong one a pool looks gone, or is someone else's.
        """
        if self._caller is not None:
            return self._caller
        identity = self._send("sts", "get_caller_identity", self._scope, {})
        if (account := _part(identity, "Account", self._scope)) != self._account:
            raise AccessDeniedError(
                f"{self._scope} is in account {self._account}, but the credentials are for "
                f"{account} ({identity.get('Arn')}). Choose another profile, or correct the id."
            )
        self._caller = str(identity.get("Arn", ""))
        return self._caller

    def _send(self, service: Service, method: str, subject: object, request: Json) -> Json:
        with translated(subject, method):
            if service not in self._clients:
                self._clients[service] = self._new_client(service, self._endpoint)
            reply: Json = getattr(self._clients[service], method)(**request)
        return reply

    def _new_client(self, service: Service, endpoint: str | None, **options: Any) -> Any:
        def bound(context: Json, **_: object) -> None:
            context["read_timeout"] = self._deadline.request_timeout()

        timeout = self._deadline.request_timeout()
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=min(timeout, _SECONDS_TO_FIND_OUT)
            if service in _DISPENSABLE
            else timeout,
            read_timeout=timeout,
            # The region's own STS, and no look at the instance's metadata.
            defaults_mode="standard",  # type: ignore[arg-type]
            **options,
        )
        with _MAKING_CLIENTS:
            client = self._session.client(
                service, region_name=self._region, endpoint_url=endpoint, config=config
            )
        client.meta.events.register("before-call", bound)
        return client


def _part(reply: Json, key: str, subject: object) -> Any:
    """The SDK reads any page that comes with a 200 as an empty reply."""
    if key not in reply:
        raise not_from_aws(subject, f"it lacks {key!r}")
    return reply[key]
