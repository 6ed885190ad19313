"""Keeping hold of a call's connections, so that none outlives it."""

import socket
import threading
import weakref
from contextlib import suppress
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any

from nodepools._runtime.clock import Deadline

if TYPE_CHECKING:
    from urllib3 import HTTPConnectionPool, PoolManager


class Sockets:
    """urllib3 closes only idle connections. This also cuts those that await an answer."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._lock = threading.Lock()
        self._managers: list[PoolManager] = []
        self._pools: list[HTTPConnectionPool] = []
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def track(self, manager: "PoolManager") -> "PoolManager":
        """Take charge of the connections that `manager` makes from now on."""
        with self._lock:
            if manager not in self._managers:
                self._managers.append(manager)
                classes: dict[str, Any] = manager.pool_classes_by_scheme
                tracked: Any = {scheme: partial(self._new_pool, c) for scheme, c in classes.items()}
                manager.pool_classes_by_scheme = tracked
        return manager

    def track_adapter(self, adapter: Any) -> None:
        """Do so for an `HTTPAdapter` of requests, which has a manager for each proxy."""
        self.track(adapter.poolmanager)
        manager_for = adapter.proxy_manager_for
        adapter.proxy_manager_for = lambda *proxy: self.track(manager_for(*proxy))

    def close(self) -> None:
        with self._lock:
            sockets, pools = list(self._sockets), list(self._pools)
        for each in sockets:
            with suppress(OSError):
                # Below TLS, whose state belongs to the thread that is reading.
                socket.socket.shutdown(each, socket.SHUT_RDWR)
        for pool in pools:
            pool.close()

    def _new_pool(self, pool_class: Any, *args: object, **options: object) -> "HTTPConnectionPool":
        pool: HTTPConnectionPool = pool_class(*args, **options)
        note = self._note

        class Connection(pool.ConnectionCls):  # type: ignore[name-defined,misc]
            def connect(self) -> None:
                super().connect()
                # Through an https:// proxy, TLS lies within TLS.
                note(getattr(self.sock, "socket", self.sock))

        update_wrapper(Connection, pool.ConnectionCls, updated=())  # Errors show its name.
        pool.ConnectionCls = Connection
        with self._lock:
            self._pools.append(pool)
        return pool

    def _note(self, opened: object) -> None:
        if isinstance(opened, socket.socket):
            with self._lock:
                self._sockets.add(opened)
        self._deadline.check()  # `close` cannot cut a connection that is still being made.
