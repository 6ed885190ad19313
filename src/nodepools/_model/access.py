"""Where a handle's requests go, and with which credentials."""

import ipaddress
import os
from dataclasses import dataclass, field
from typing import TypeAlias
from urllib.parse import urlsplit

from nodepools._model.errors import InvalidInputError

SANDBOX_VARIABLE = "NODEPOOLS_SANDBOX"

Kubeconfig: TypeAlias = str | os.PathLike[str]


def sandbox_endpoint(cluster_id: str = "") -> str | None:
    """Return the sandbox that the environment confines a handle to, if there is one.

    The variable holds an endpoint, or several as `CLUSTER_ID=ENDPOINT` with spaces between. A
    cluster that is in none of them goes to the last of its cloud, or else to the last of all.
    """
    if not (value := os.environ.get(SANDBOX_VARIABLE)):
        return None

    def likeness(entry: str) -> tuple[bool, bool]:
        # What lies between the cloud and the name has several spellings, such as a project's.
        ours, theirs = cluster_id.split("/"), entry.rpartition("=")[0].split("/")
        return ours[0] == theirs[0], (ours[0], ours[-1]) == (theirs[0], theirs[-1])

    entry = max(reversed(value.split()), key=likeness, default=value)
    return checked_endpoint(entry.rpartition("=")[2])


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def checked_endpoint(endpoint: object) -> str:
    """Return a base URL with its scheme in lower case, and without its trailing slash."""
    url = str(endpoint).strip().rstrip("/")
    try:
        parts = urlsplit(url)
        well_formed = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        well_formed = False
    if not well_formed or parts.query or parts.fragment or parts.username is not None:
        raise InvalidInputError(
            "endpoint must be a base URL such as https://host:443, with no user or query."
        )
    if parts.scheme == "http" and not is_loopback(url):
        raise InvalidInputError(
            f"endpoint {url} would send credentials in the clear. Use https, or a loopback address."
        )
    return parts.geturl()


def check_context(context: str | None, kubeconfig: Kubeconfig | None) -> None:
    if context is not None and kubeconfig is None:
        raise InvalidInputError(
            "context needs kubeconfig: pass the path of the file that defines it. "
            "A pool or a cluster reads neither KUBECONFIG nor ~/.kube/config."
        )


@dataclass(frozen=True)
class KubeAccess:
    """The way to a cluster's API server, as its cloud hands it out."""

    server: str
    ca_pem: bytes | None = field(repr=False)
    """None if the server's certificate is signed by a public authority."""
    lifetime: float
    """Seconds for which this can be relied on. It is fetched again then, and after a 401."""
    token: str | None = field(default=None, repr=False)
    client_pem: bytes | None = field(default=None, repr=False)
    """A client certificate followed by its key."""
