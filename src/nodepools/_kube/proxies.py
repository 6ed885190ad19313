"""Which proxy leads to an API server, by the rules that kubectl has from Go."""

import ipaddress
import os
import re
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from nodepools._kube.route import Route, split_url
from nodepools._model.access import is_loopback, sandbox_endpoint
from nodepools._model.errors import InvalidInputError

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(route: Route) -> SplitResult | None:
    if route.proxy:
        return checked_proxy(route.proxy, "The proxy-url")
    server = urlsplit(route.server)
    variable = f"{server.scheme.upper()}_PROXY"
    if not (proxy := _variable(variable)) or is_loopback(route.server):
        return None
    host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
    entries = _variable("NO_PROXY").lower().split(",")
    if any(_exempts(entry.strip(), host, str(port)) for entry in entries):
        return None
    return checked_proxy(proxy if "://" in proxy else f"http://{proxy}", variable)


def checked_proxy(url: str, title: str) -> SplitResult:
    if url.partition("://")[0].lower() not in _SCHEMES:
        raise InvalidInputError(f"{title} must start with http://, https:// or socks5://.")
    if isinstance(parts := split_url(url), str):
        raise InvalidInputError(f"{title} {parts}.")
    if sandbox_endpoint() and not is_loopback(url):
        raise InvalidInputError("A sandbox is active, and the proxy lies outside it.")
    return parts


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.lower(), "")).strip()


def _exempts(entry: str, host: str, port: str) -> bool:
    """Whether an entry of NO_PROXY covers a server. One that makes no sense covers none."""
    if entry == "*":
        return True
    address = _address(host)
    if address and re.fullmatch(r".+/\d+", entry):
        with suppress(ValueError):
            return address in ipaddress.ip_network(entry, strict=False)
    if with_port := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):(\d*)", entry):
        if with_port[3] not in ("", port):
            return False
        entry = with_port[1] or with_port[2]
    if address:
        return address == _address(entry)
    if entry.startswith((".", "*.")):
        return _ascii(host).endswith(f".{_ascii(entry.partition('.')[2])}")
    return bool(entry) and f".{_ascii(host)}".endswith(f".{_ascii(entry)}")


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _ascii(name: str) -> str:
    try:
        return name.encode("idna").decode()
    except UnicodeError:
        return name
