"""Where an API server is, and who we are to it."""

import base64
import re
from dataclasses import dataclass, field
from typing import TypeAlias
from urllib.parse import SplitResult, unquote, urlsplit

from nodepools._model.access import checked_endpoint, is_loopback, sandbox_endpoint
from nodepools._model.errors import AccessDeniedError, InvalidInputError

Headers: TypeAlias = tuple[tuple[str, str], ...]
"""Names and values. A name may come several times."""


@dataclass(frozen=True)
class Route:
    """All that a connection depends on."""

    server: str
    ca_pem: bytes | None = field(default=None, repr=False)
    client_pem: bytes | None = field(default=None, repr=False)
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    verify: bool = True


@dataclass(frozen=True)
class Login:
    """A route, with the headers that identify us for `lifetime` seconds."""

    route: Route
    headers: Headers = field(repr=False)
    lifetime: float


def checked_server(server: str) -> str:
    """Return the base URL of an API server that a cloud has named."""
    try:
        url = checked_endpoint(server if "://" in server else f"https://{server.strip()}")
    except InvalidInputError as error:
        raise InvalidInputError(f"The Kubernetes API server's {error.message}") from None
    return confined(url)


def confined(url: str) -> str:
    """Return an API server's URL, unless it lies outside an active sandbox."""
    if sandbox_endpoint() and not is_loopback(url):
        raise InvalidInputError(f"A sandbox is active, and the API server {url} lies outside it.")
    return url


def is_host(name: str) -> bool:
    return bool(re.fullmatch(r"(?:[\w*-]{1,63}(?:\.|$))+|[\da-fA-F.]*:[\w:.%]+", name))


def split_url(url: str) -> SplitResult | str:
    """Return a URL's parts, or what is wrong with it. A parser's error would quote its password."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return "has a malformed host"
    if ":" in parts.netloc and "@" not in parts.netloc and "@" in url:
        return "has a /, ? or # in its password, which must be percent-encoded"
    if not parts.hostname:
        return "has no host"
    if not is_host(parts.hostname):
        return "has a malformed host"
    try:
        if parts.port != 0:
            return parts
    except ValueError:
        pass
    return "has a port that is not a number from 1 to 65535"


def without_login(url: SplitResult) -> str:
    """Return the scheme, the host and the port."""
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"


def login_in(url: SplitResult) -> tuple[str, str] | None:
    if url.username is None:
        return None
    name, password = (
        unquote(each or "", errors="surrogateescape") for each in (url.username, url.password)
    )
    return name, password


def basic(name: str, password: str) -> str:
    pair = f"{name}:{password}".encode(errors="surrogateescape")
    return f"Basic {base64.b64encode(pair).decode()}"


def header_value(text: str) -> str | None:
    """Return what makes http.client send UTF-8, or None where it would raise and quote `text`."""
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]", text):
        return None
    return text.encode().decode("latin-1")


def bearer(token: str | None) -> Headers:
    """Return the header that carries `token`, if there is one."""
    if not (token := (token or "").strip()):
        return ()
    if not (value := header_value(token)):
        raise AccessDeniedError("The Kubernetes token holds a line break or a control character.")
    return (("Authorization", f"Bearer {value}"),)
