"""The SDK's HTTP pipeline, rebuilt.

Its own would retry, follow redirects, and register resource providers while it sleeps.
"""

import json
import threading
from typing import Any
from urllib.parse import urlsplit

from azure.core import AzureClouds
from azure.core.credentials import TokenCredential
from azure.core.pipeline.policies import HTTPPolicy, RequestIdPolicy, UserAgentPolicy
from azure.core.settings import settings
from azure.mgmt.core.policies import ARMChallengeAuthenticationPolicy
from azure.mgmt.core.tools import get_arm_endpoints

from nodepools import InvalidInputError
from nodepools.provider import Deadline, malformed


def pipeline(
    credentials: TokenCredential, endpoint: str | None, deadline: Deadline
) -> tuple[str, list[Any]]:
    """Return the base URL and the policies. A sovereign cloud's endpoint takes its own tokens."""
    clouds = [get_arm_endpoints(each) for each in AzureClouds]
    try:
        usual = get_arm_endpoints(settings.azure_cloud())
    except ValueError as error:
        raise InvalidInputError(f"The environment names no cloud of Azure's: {error}") from error
    cloud = next((each for each in clouds if each["resource_manager"] == f"{endpoint}/"), usual)
    base_url = endpoint or cloud["resource_manager"].rstrip("/")
    return base_url, [
        RequestIdPolicy(),
        UserAgentPolicy(user_agent="nodepools"),
        _Bearer(deadline, credentials, *cloud["credential_scopes"]),
        _Bounded(base_url, deadline),
    ]


class _Bearer(ARMChallengeAuthenticationPolicy):
    """Lets one thread at a time fetch a token, or forget one."""

    _lock: threading.RLock

    def __init__(self, deadline: Deadline, credentials: TokenCredential, *scopes: str) -> None:
        super().__setattr__("_lock", threading.RLock())
        super().__init__(credentials, *scopes)
        self._deadline = deadline

    def __setattr__(self, name: str, value: object) -> None:
        with self._lock:  # After a 401, the base class clears the token that others are reading.
            super().__setattr__(name, value)

    def on_request(self, request: Any) -> None:
        request.context["enforce_https"] = False  # The core allows plain http only on loopback.
        with self._lock:
            self._deadline.check()
            super().on_request(request)

    def on_challenge(self, request: Any, response: Any) -> bool:
        """Give a rejected token one successor: our clock and Azure's may differ on its expiry."""
        with self._lock:
            if not super().on_challenge(request, response):
                self.on_request(request)
        return True


class _Bounded(HTTPPolicy[Any, Any]):
    """Keeps each request to one host and within the deadline, and takes no stranger's 200."""

    def __init__(self, base_url: str, deadline: Deadline) -> None:
        super().__init__()
        self._base_url = base_url
        self._deadline = deadline

    def send(self, request: Any) -> Any:
        url = urlsplit(request.http_request.url)
        # Links to operations and to further pages name a host, and would take our token there.
        if not url.geturl().startswith(f"{self._base_url}/"):
            request.http_request.url = f"{self._base_url}/{url.path.lstrip('/')}?{url.query}"
        method = request.http_request.method
        path = request.http_request.url.removeprefix(self._base_url).partition("?")[0]
        timeout = self._deadline.request_timeout(f"{method} {path}")
        request.context.options.update(connection_timeout=timeout, read_timeout=timeout)
        response = self.next.send(request)
        reply = response.http_response
        body = reply.read()
        # A resource's path is pairs of a kind and a name. A list's ends with a kind.
        is_list = method == "GET" and path.count("/") % 2 == 1
        if reply.status_code in (200, 201) and not _is_azures(body, is_list=is_list):
            raise malformed(url.path, "it is not Azure's")
        return response


def _is_azures(body: bytes, *, is_list: bool) -> bool:
    """The SDK would read any other JSON as an empty list, and so as a pool without machines."""
    try:
        reply = json.loads(body)
    except (RecursionError, ValueError):
        return False
    if not isinstance(reply, dict):
        return False
    if not is_list:
        return "name" in reply or "kubeconfigs" in reply
    items, link = reply.get("value"), reply.get("nextLink")
    is_empty = items is None and reply.keys() <= {"value", "nextLink"}
    return (is_empty or isinstance(items, list)) and isinstance(link, str | None)
