"""Connections to one API server."""

import ssl
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

import urllib3

from nodepools._kube.proxies import proxy_for
from nodepools._kube.route import Headers, Route, basic, login_in, without_login
from nodepools._model.errors import InvalidInputError, UnreachableError
from nodepools._runtime import Deadline, Sockets

FAILURES = (urllib3.exceptions.HTTPError, OSError)

_KEPT_CONNECTIONS = 32
_CONNECT_SECONDS = 10.0
# Connections die together and in silence, and each that is then used costs a whole timeout.
_REUSE_SECONDS = 10.0


class Transport:
    """A pool of connections that can all be cut at once, even in the middle of a read."""

    def __init__(self, route: Route, deadline: Deadline) -> None:
        self._server = route.server
        self._proxy = proxy = proxy_for(route)
        self._sockets = Sockets(deadline)
        try:
            manager = self._sockets.track(_manager(route, proxy))
            self._pool = manager.connection_from_url(route.server)
        except urllib3.exceptions.LocationValueError as error:
            raise InvalidInputError(f"{self._way} cannot be addressed: {error}") from error
        # A proxy that forwards plain HTTP needs the whole URL. Any other makes a tunnel.
        forwarded = self._pool.proxy and route.server.startswith("http:")
        self._prefix = route.server if forwarded else urlsplit(route.server).path

        class ShortLived(self._pool.ConnectionCls):  # type: ignore[name-defined,misc]
            answered_at = 0.0

            def getresponse(self) -> Any:
                response = super().getresponse()
                self.answered_at = time.monotonic()
                return response

            @property
            def is_connected(self) -> bool:
                fresh = time.monotonic() - self.answered_at < _REUSE_SECONDS
                return fresh and super().is_connected

        self._pool.ConnectionCls = ShortLived

    def open(
        self, method: str, target: str, headers: Headers, body: bytes | None, timeout: float
    ) -> urllib3.BaseHTTPResponse:
        """Send a request, and return once the headers of its answer are in."""
        return self._pool.urlopen(
            method,
            self._prefix + target,
            headers=urllib3.HTTPHeaderDict(headers),
            body=body,
            timeout=urllib3.Timeout(connect=min(timeout, _CONNECT_SECONDS), read=timeout),
            retries=False,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
            decode_content=False,
        )

    def unreachable(self, failure: Exception) -> UnreachableError:
        """Say why a request got no answer."""
        cause = getattr(failure, "original_error", failure)
        reason = cause.args[0] if cause.args else None
        if isinstance(reason, ssl.SSLCertVerificationError):
            return UnreachableError(
                f"The certificate of {self._way} cannot be trusted: {reason.verify_message}",
                retryable=False,
            )
        said = str(cause.__cause__ or cause)
        wrong_login = "Tunnel connection failed: 407" in said
        return UnreachableError(f"No answer from {self._way}: {said}", retryable=not wrong_login)

    def close(self) -> None:
        self._sockets.close()

    @property
    def _way(self) -> str:
        through = f" through the proxy {without_login(self._proxy)}" if self._proxy else ""
        return self._server + through


def _manager(route: Route, proxy: SplitResult | None) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS}
    if route.server.startswith("https:"):
        options |= {"ssl_context": _tls(route), "server_hostname": route.server_name}
        options["cert_reqs"] = ssl.CERT_REQUIRED if route.verify else ssl.CERT_NONE
    if not proxy:
        return urllib3.PoolManager(**options)
    login = login_in(proxy)
    if proxy.scheme.startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # kubectl leaves name resolution to the proxy under either scheme.
        address = without_login(proxy._replace(scheme="socks5h"))
        return SOCKSProxyManager(address, *(login or (None, None)), **options)
    if proxy.scheme == "https":
        # kubectl meets the proxy with the cluster's authority and the client's certificate.
        options["proxy_ssl_context"] = context = _tls(route)
        context.load_default_certs()
    headers = {"Proxy-Authorization": basic(*login)} if login else None
    return urllib3.ProxyManager(without_login(proxy), proxy_headers=headers, **options)


def _tls(route: Route) -> ssl.SSLContext:
    # Not the default context: its strict mode refuses the authority of many older clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if not route.verify:
            context.check_hostname = False
        elif route.ca_pem:
            context.load_verify_locations(cadata=route.ca_pem.decode("ascii", "ignore"))
        else:
            context.load_default_certs()
    except (ssl.SSLError, ValueError) as error:
        message = f"The certificate authority given for {route.server} is not a PEM certificate."
        raise InvalidInputError(message) from error
    try:
        if route.client_pem:
            # `ssl` reads keys only from files. This one is private, and gone once it has been read.
            with tempfile.TemporaryDirectory(prefix="nodepools-") as folder:
                path = Path(folder, "client.pem")
                path.write_bytes(route.client_pem)
                context.load_cert_chain(path, password="")
    except ssl.SSLError as error:
        raise InvalidInputError(
            f"The client certificate and key for {route.server} are not a matching, "
            "unencrypted PEM pair."
        ) from error
    except OSError as error:
        message = f"A client certificate needs a writable TMPDIR: {error.strerror}."
        raise InvalidInputError(message) from error
    return context
