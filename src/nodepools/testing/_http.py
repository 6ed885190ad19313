"""A loopback HTTP server that can also misbehave."""

import json
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.client import responses
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self, TypeVar
from urllib.parse import parse_qs, unquote, urlsplit

Handler = TypeVar("Handler", bound=Callable[..., Any])


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    """As sent, still percent-encoded."""
    query: Mapping[str, list[str]]
    headers: Message = field(repr=False)
    body: bytes = field(repr=False)
    client_certificate: Mapping[str, Any] | None = field(default=None, repr=False)

    def param(self, name: str, default: str = "") -> str:
        return self.query.get(name, [default])[0]

    def json(self) -> Any:
        return json.loads(self.body or b"{}")


@dataclass(frozen=True)
class Response:
    status: int = 200
    body: bytes | Iterator[bytes] = b""
    """An iterator is streamed, a chunk at a time."""
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def json(
        cls, body: object, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> Self:
        every_header = {"Content-Type": "application/json", **(headers or {})}
        return cls(status, json.dumps(body).encode(), every_header)


class Refusal(Exception):
    """Raised by a handler to answer with `response`."""

    def __init__(self, response: Response) -> None:
        self.response = response


class Disconnect(Exception):
    """Raised by a handler to close the connection without an answer."""


class Routes:
    """A table of handler methods. `{name}` in a template matches one path segment."""

    def __init__(self, *, ignore_case: bool = False) -> None:
        self._flags = re.IGNORECASE if ignore_case else re.NOFLAG
        self._table: list[tuple[str, re.Pattern[str], Callable[..., Response]]] = []

    def __call__(self, method: str, template: str) -> Callable[[Handler], Handler]:
        pattern = re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(template))

        def register(handler: Handler) -> Handler:
            self._table.append((method, re.compile(pattern, self._flags), handler))
            return handler

        return register

    def dispatch(self, owner: object, request: Request) -> Response | None:
        """Call `handler(owner, request, **segments)` for the first route that matches."""
        for method, pattern, handler in self._table:
            if method == request.method and (match := pattern.fullmatch(request.path)):
                segments = {name: unquote(text) for name, text in match.groupdict().items()}
                return handler(owner, request, **segments)
        return None


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def _answer(self) -> None:
        try:
            response = self.server.handler(self._read_request())
        except Refusal as refusal:
            response = refusal.response
        except Disconnect:
            self.close_connection = True
            return
        if isinstance(response.body, bytes):
            # One write, so that the client is woken only once.
            head = self._head(response, f"Content-Length: {len(response.body)}")
            self.wfile.write(head + response.body)
        else:
            self.wfile.write(self._head(response, "Transfer-Encoding: chunked"))
            for chunk in filter(None, response.body):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _answer  # noqa: N815

    def _head(self, response: Response, framing: str) -> bytes:
        phrase = responses.get(response.status, "")
        lines = [f"HTTP/1.1 {response.status:d} {phrase}", f"Date: {self.date_time_string()}"]
        lines += [f"{name}: {value}" for name, value in response.headers.items()]
        if self.close_connection:  # The client asked for it, and must not use this one again.
            lines.append("Connection: close")
        return "\r\n".join([*lines, framing, "", ""]).encode("latin-1")

    def _read_request(self) -> Request:
        url = urlsplit(self.path)
        secure = isinstance(self.connection, ssl.SSLSocket)
        return Request(
            self.command,
            url.path,
            parse_qs(url.query, keep_blank_values=True),
            self.headers,
            self.rfile.read(int(self.headers.get("Content-Length", 0))),
            self.connection.getpeercert() if secure else None,
        )

    def handle(self) -> None:
        with suppress(OSError):  # Clients hang up on watches and on slow answers.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    """Serves `handler` on a free port from the moment it is made, until `close`."""

    request_queue_size = 128

    def __init__(
        self,
        handler: Callable[[Request], Response],
        tls: ssl.SSLContext | None = None,
        port: int = 0,
    ) -> None:
        super().__init__(("127.0.0.1", port), _Exchange)
        self.handler = handler
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self._connections: set[socket.socket] = set()
        self._tls = tls
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, name="sandbox", daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        while not self._closing:
            self.handle_request()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self._tls:
            connection = self._tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        self._connections.add(connection)
        return connection, address

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def close(self) -> None:
        if self._closing:
            return
        self._closing = True
        socket.create_connection(("127.0.0.1", self.server_port)).close()  # Wakes the acceptor.
        self._acceptor.join()
        for connection in list(self._connections):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        self.server_close()
