"""The embedded cluster, put together."""

import json
import secrets
import socket
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.message import Message
from urllib.parse import parse_qs, urlsplit

from nodepools.testing._http import Disconnect, Request, Response, Server
from nodepools.testing._kubernetes.backend import Authenticator, Backend
from nodepools.testing._kubernetes.credentials import authority, write_kubeconfig
from nodepools.testing._kubernetes.embedded.api import Api
from nodepools.testing._kubernetes.embedded.controllers import Controllers
from nodepools.testing._kubernetes.embedded.reading import Reader
from nodepools.testing._kubernetes.embedded.refusals import refusal
from nodepools.testing._kubernetes.embedded.store import Change, Store
from nodepools.testing._kubernetes.kinds import KINDS, Kind, manifest
from nodepools.testing._kubernetes.objects import ApiError, Json, Object, dig, merged
from nodepools.testing._kubernetes.standins import StandIns
from nodepools.testing._timeline import Timeline


class EmbeddedBackend(Backend):
    _CONTROLLERS = Controllers

    def __init__(self, timeline: Timeline, authenticate: Authenticator) -> None:
        super().__init__(timeline)
        self._authenticate = authenticate
        self._token = secrets.token_hex(16)
        self._closed = False
        self._store = Store(timeline.time)
        self._reader = Reader(self._store, timeline)
        self._api = Api(self._store, self._reader)
        self._stand_ins = StandIns(timeline, self._send, self)
        self._followers: list[tuple[Sequence[str], Callable[[], None]]] = []
        self._store.listeners += [
            self._tell_followers,
            self._reader.observe,
            self._CONTROLLERS(self._store, timeline).observe,
            lambda change: self._stand_ins.observe(change.after, gone=change.gone),
        ]
        self._http = Server(self._serve, authority().server_context)
        self._reservation: socket.socket | None = None
        self.server = self._http.url
        write_kubeconfig(self.kubeconfig, self.server, self._token)
        self.reset()

    def request(self, method: str, path: str, body: object = None) -> Object:
        url, headers = urlsplit(path), Message()
        headers["Content-Type"] = "application/merge-patch+json"
        content = b"" if body is None else json.dumps(body).encode()
        with self.timeline.lock:
            request = Request(method, url.path, parse_qs(url.query), headers, content)
            answer = self._api.answer(request).body
        return Object(json.loads(answer if isinstance(answer, bytes) else b"".join(answer)))

    def pods_on(self, node: str) -> list[Object]:
        with self.timeline.lock:
            return [merged(pod, {}) for pod in self._store.pods_on(node)]

    def install(self, definitions: Sequence[Json]) -> None:
        with self.timeline.lock:
            self._store.installed |= {dig(each, "spec.names.kind") for each in definitions}

    def follow(self, kinds: Sequence[str], notify: Callable[[], None]) -> None:
        self._followers.append((kinds, notify))

    @property
    def is_serving(self) -> bool:
        return not (self._reservation or self._closed)

    def peek(self, kind: str) -> list[Object]:
        with self.timeline.lock:
            return self._store.all(kind)

    def stop(self) -> None:
        if self._reservation or self._closed:
            return
        # Bound but not listening, the port refuses connections and nobody else is given it.
        self._http.close()
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", self._http.server_port))
        with self.timeline.lock:
            self._reader.end_watches()
            self._store.history.clear()  # As after a real restart, old versions have expired.

    def start(self) -> None:
        """Serve again, at the same address and with the same objects."""
        if self._reservation and not self._closed:
            self._reservation.close()
            self._reservation = None
            self._http = Server(self._serve, authority().server_context, self._http.server_port)

    def reset(self) -> None:
        with self.timeline.lock:
            self._empty()
            self._stand_ins = StandIns(self.timeline, self._send, self)
            for name in ("default", "kube-node-lease", "kube-public", "kube-system"):
                self._store.create(manifest("Namespace", name))
        self.start()

    def close(self) -> None:
        self._closed = True
        self._http.close()
        if self._reservation:
            self._reservation.close()
        with self.timeline.lock:
            self._empty()
        self._folder.cleanup()

    def lacks(self, kind: Kind) -> bool:
        # A workload or a budget that is misspelt or too old must not vanish with a mere warning.
        mistaken = kind.group in ("apps", "batch", "extensions", "policy")
        return not (mistaken or (kind.name in KINDS and not kind.group))

    def _empty(self) -> None:
        self._stand_ins.close()
        self._reader.end_watches()
        self._store.clear()
        self._registered.clear()
        self._followers.clear()

    def _tell_followers(self, change: Change) -> None:
        for kinds, notify in self._followers:
            if change.after["kind"] in kinds:
                notify()

    def _send(self, method: str, path: str, body: Json) -> None:
        with suppress(ApiError):
            self.request(method, path, body)

    def _serve(self, request: Request) -> Response:
        with self.timeline.lock:
            if self._reservation:
                raise Disconnect
            try:
                self._admit(request)
                return self._api.answer(request)
            except ApiError as error:
                if "kind" not in error.body:
                    plain = {"Content-Type": "text/plain; charset=utf-8"}
                    return Response(error.status, error.body["message"].encode(), plain)
                pause = dig(error.body, "details.retryAfterSeconds")
                headers = {"Retry-After": str(pause)} if pause else {}
                return Response.json(error.body, error.status, headers)

    def _admit(self, request: Request) -> str:
        """Return the caller's name, or refuse it."""
        certificate = request.client_certificate
        if certificate and self.timeline.time() < ssl.cert_time_to_seconds(certificate["notAfter"]):
            return str(dict(part[0] for part in certificate["subject"])["commonName"])
        token = request.headers.get("Authorization", "").partition(" ")[2]
        if token and (user := "admin" if token == self._token else self._authenticate(token)):
            return user
        raise refusal(401, "Unauthorized")
