"""The client for one call: EKS, Auto Scaling and STS, and for a few checks EC2 and IAM."""

import base64
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias, TypeVar

import boto3
from botocore.config import Config

from nodepools import AccessDeniedError, InvalidInputError, OperationFailedError, UnreachableError
from nodepools.provider import (
    POOL_SIZE,
    Client,
    Connection,
    Json,
    Mismatch,
    PoolState,
    ResourceId,
    malformed,
    unless_missing,
)
from nodepools_eks.errors import is_denial, is_unknown_route, translated
from nodepools_eks.ids import names_of

Service: TypeAlias = Literal["eks", "autoscaling", "sts", "ec2", "iam"]
T = TypeVar("T")

# A private network may have no route to these, and no call depends on them.
_DISPENSABLE = ("ec2", "iam")
_SECONDS_TO_FIND_OUT = 3.0
_MAKING_CLIENTS = threading.Lock()  # A client may be shared between threads, but a session not.


class EksClient(Client):
    def __init__(self, scope: ResourceId, connection: Connection) -> None:
        super().__init__(scope, connection)
        if not isinstance(session := connection.credentials, boto3.Session):
            raise InvalidInputError(
                f"EKS takes a boto3.Session as credentials, not {type(session).__name__}."
            )
        self.has_terminated = False
        """Whether this call has asked for an instance to go, with or without an answer."""
        self._session = session

    def call(self, service: Service, method: str, subject: object, **request: object) -> Json:
        """Call one of the SDK's methods, in the right account."""
        self.caller()
        return self._send(service, method, subject, request)

    def optional(self, action: str, ask: Callable[[], T]) -> T | None:
        """Return what `ask` does, or None if AWS will not answer a question that can go unasked."""
        if action in self.refused:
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
        self.refused.add(action)
        return None

    def get(self, method: str, key: str, subject: object, **request: object) -> Json:
        """Call one of EKS's methods, and return the object under `key` in its reply."""
        found: Json = _part(self.call("eks", method, subject, **request), key, subject)
        if "status" not in found:
            raise malformed(subject, "it lacks 'status'")
        return found

    def find(self, method: str, key: str, subject: object, **request: object) -> Json | None:
        """Like `get`, but None if EKS says that there is no such thing."""
        return unless_missing(self.get, method, key, subject, **request)

    def cluster(self, cluster: ResourceId) -> Json | None:
        return self.find("describe_cluster", "cluster", cluster, name=cluster.parts[2])

    def nodegroup(self, pool: ResourceId) -> Json | None:
        return self.find("describe_nodegroup", "nodegroup", pool, **names_of(pool))

    def confirm(self, pool: ResourceId, state: PoolState) -> None:
        """Make sure of the pool at the last moment, since a write can give only its name."""
        if (self.nodegroup(pool) or {}).get("nodegroupArn") != state.raw["nodegroupArn"]:
            raise Mismatch(f"{pool} is no longer the node group that was read")

    def list_in(self, cluster: ResourceId, method: str, key: str) -> list[Any]:
        """List what a cluster holds. One that does not exist holds nothing."""
        items = self.every("eks", method, key, cluster, clusterName=cluster.parts[2])
        return unless_missing(lambda: list(items)) or []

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
                raise malformed(subject, "its pages repeat")
            request[token] = page[token]

    def kubernetes_token(self, cluster: str) -> str:
        """Return a signed request to STS, which the API server sends to learn who we are."""

        def name_cluster(request: Any, **_: object) -> None:
            request.headers["x-k8s-aws-id"] = cluster

        # It must be addressed to STS itself, whatever endpoint our own requests go to.
        with translated(self.scope):
            sts = self._new_sdk_client("sts", None, ignore_configured_endpoint_urls=True)
            sts.meta.events.register("before-sign.sts.GetCallerIdentity", name_cluster)
            url = sts.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
        return "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")

    def caller(self) -> str:
        """Return our own ARN, having made sure of its account.

        Requests name no account, so in the wrong one a pool looks gone, or is someone else's.
        """
        account, arn = self.identity()
        if account != self.scope.parts[0]:
            raise AccessDeniedError(
                f"{self.scope} is in account {self.scope.parts[0]}, but the credentials are for "
                f"{account} ({arn}). Choose another profile, or correct the id."
            )
        return arn

    def identity(self) -> tuple[str, str]:
        """Return the account and the ARN of the credentials."""

        def ask() -> tuple[str, str]:
            reply = self._send("sts", "get_caller_identity", self.scope, {})
            return _part(reply, "Account", self.scope), str(reply.get("Arn", ""))

        return self.once("identity", ask)

    def _send(self, service: Service, method: str, subject: object, request: Json) -> Json:
        self.deadline.check()  # Signing may take a request too, to renew the keys.
        with translated(subject, method):
            sdk = self.once(
                service, lambda: self._new_sdk_client(service, self.connection.endpoint)
            )
            reply: Json = getattr(sdk, method)(**request)
        return reply

    def _new_sdk_client(self, service: Service, endpoint: str | None, **options: Any) -> Any:
        def bound(context: Json, event_name: str, **_: object) -> None:
            action = f"{service}:{event_name.rpartition('.')[2]}"
            context["read_timeout"] = self.deadline.request_timeout(action)

        timeout = self.deadline.request_timeout()
        to_connect = min(timeout, _SECONDS_TO_FIND_OUT) if service in _DISPENSABLE else timeout
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=to_connect,
            read_timeout=timeout,
            max_pool_connections=POOL_SIZE,
            # The region's own STS, and no look at the instance's metadata.
            defaults_mode="standard",  # type: ignore[arg-type]
            **options,
        )
        region = self.scope.parts[1]
        with _MAKING_CLIENTS:
            sdk: Any = self._session.client(service, region, endpoint_url=endpoint, config=config)
        sdk.meta.events.register("before-call", bound)
        # Credentials are renewed in between, which may take long.
        sdk.meta.events.register("before-send", lambda **_: self.deadline.check())
        http = sdk._endpoint.http_session  # A client has no public way to its connections.
        http._pool_classes_by_scheme = self.sockets.track(http._manager).pool_classes_by_scheme
        return sdk


def _part(reply: Json, key: str, subject: object) -> Any:
    """The SDK reads any page that comes with a 200 as an empty reply."""
    if key not in reply:
        raise malformed(subject, f"it lacks {key!r}")
    return reply[key]
