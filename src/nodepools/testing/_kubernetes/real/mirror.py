"""Follows one kind of object on a real API server."""

import http.client
import json
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress

import urllib3

from nodepools.testing._kubernetes.credentials import authority
from nodepools.testing._kubernetes.kinds import KINDS
from nodepools.testing._kubernetes.objects import ApiError, Object
from nodepools.testing._kubernetes.real.control_plane import ControlPlane

OUTAGES = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError)


class Mirror(threading.Thread):
    """Calls `observe(object, gone)` for every change, and lists again after any break."""

    def __init__(
        self, plane: ControlPlane, kind: str, observe: Callable[[Object, bool], None]
    ) -> None:
        super().__init__(name="sandbox", daemon=True)
        self._plane = plane
        self._kind = KINDS[kind]
        self._observe = observe
        self._known: dict[str, Object] = {}
        self._closed = threading.Event()
        self._socket: socket.socket | None = None

    def run(self) -> None:
        while not self._closed.is_set():
            with suppress(ApiError, json.JSONDecodeError, *OUTAGES):
                self._watch(self._list())
            self._closed.wait(0.1)

    def close(self) -> None:
        self._closed.set()
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _list(self) -> str:
        listing = self._plane.request("GET", self._kind.path())
        present = [Object(item, kind=self._kind.name) for item in listing["items"]]
        for obj in present:
            self._report(obj, gone=False)
        for uid in self._known.keys() - {obj.uid for obj in present}:
            self._report(self._known[uid], gone=True)
        return str(listing["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> None:
        tls = authority().client_context
        with closing(
            http.client.HTTPSConnection("127.0.0.1", self._plane.port, context=tls)
        ) as api:
            path = f"{self._kind.path()}?watch=true&resourceVersion={version}"
            api.request("GET", path, headers={"Authorization": f"Bearer {self._plane.token}"})
            self._socket = api.sock
            if self._closed.is_set():
                return
            for event in map(json.loads, api.getresponse()):
                if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                    return
                self._report(Object(event["object"]), gone=event["type"] == "DELETED")

    def _report(self, obj: Object, *, gone: bool) -> None:
        self._known[obj.uid] = obj
        if gone:
            del self._known[obj.uid]
        self._observe(obj, gone)
