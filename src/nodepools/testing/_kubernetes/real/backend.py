"""The real cluster, put together."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from nodepools.testing._kubernetes.backend import Authenticator, Backend
from nodepools.testing._kubernetes.credentials import write_kubeconfig
from nodepools.testing._kubernetes.objects import ApiError, Json, Object
from nodepools.testing._kubernetes.real.control_plane import ControlPlane
from nodepools.testing._kubernetes.real.cordons import taint_if_cordoned
from nodepools.testing._kubernetes.real.definitions import install
from nodepools.testing._kubernetes.real.mirror import OUTAGES, Mirror
from nodepools.testing._kubernetes.standins import WATCHED, Delays, StandIns
from nodepools.testing._timeline import Timeline


class _Connection:
    """Ties stand-ins to the API server. Their requests are made without the timeline's lock."""

    def __init__(self, plane: ControlPlane, timeline: Timeline, delays: Delays) -> None:
        self.stand_ins = StandIns(timeline, self._send, delays)
        self._plane = plane
        self._timeline = timeline
        self._closed = threading.Event()
        self._senders = [ThreadPoolExecutor(1, thread_name_prefix="sandbox") for _ in range(8)]
        self._followers: list[tuple[Sequence[str], Callable[[], None]]] = []
        self._mirrored = set(WATCHED)
        self._mirrors = [Mirror(plane, kind, self._observe) for kind in WATCHED]
        for mirror in self._mirrors:
            mirror.start()

    def follow(self, kinds: Sequence[str], notify: Callable[[], None]) -> None:
        self._followers.append((kinds, notify))
        for kind in set(kinds) - self._mirrored:
            self._mirrored.add(kind)
            self._mirrors.append(mirror := Mirror(self._plane, kind, self._observe))
            mirror.start()

    def close(self) -> None:
        with self._timeline.lock:
            self.stand_ins.close()
            self._closed.set()
        for sender in self._senders:
            sender.shutdown(cancel_futures=True)
        for mirror in self._mirrors:
            mirror.close()
        # A mirror may be waiting for the lock that our caller holds, and ends once it gets it.
        deadline = time.monotonic() + 1
        for mirror in self._mirrors:
            mirror.join(deadline - time.monotonic())

    def _observe(self, obj: Object, gone: bool) -> None:
        if not self._closed.is_set():
            with self._timeline.lock:
                self.stand_ins.observe(obj, gone=gone)
                if obj["kind"] == "Node" and not (gone or self._closed.is_set()):
                    taint_if_cordoned(obj, self._send)
                for kinds, notify in self._followers:
                    if obj["kind"] in kinds:
                        notify()

    def _send(self, method: str, path: str, body: Json) -> None:
        """Keep the requests for one path in order."""
        sender = self._senders[hash(path) % len(self._senders)]
        sender.submit(self._deliver, method, path, body)

    def _deliver(self, method: str, path: str, body: Json) -> None:
        while not self._closed.is_set():
            try:
                self._plane.request(method, path, body)
                return
            except ApiError as error:
                if error.status < 500 and error.status != 429:
                    return
            except OUTAGES:
                pass
            self._closed.wait(0.2)


class RealBackend(Backend):
    """It runs on the real clock, and on a control plane that its caller closes."""

    collects_new_kinds_late = True

    def __init__(
        self, timeline: Timeline, authenticate: Authenticator, plane: ControlPlane
    ) -> None:
        super().__init__(timeline)
        self._stopped = False
        self._plane = plane
        plane.authenticate = authenticate
        self.server = plane.server
        write_kubeconfig(self.kubeconfig, plane.server, plane.token)
        self._connect()

    def request(self, method: str, path: str, body: object = None) -> Object:
        return self._plane.request(method, path, body)

    def pods_on(self, node: str) -> list[Object]:
        if not self._stopped:
            return self.objects("Pod", fieldSelector=f"spec.nodeName={node}")
        with self.timeline.lock:
            return self._stand_ins.kubelets.pods_on(node)

    def install(self, definitions: Sequence[Json]) -> None:
        install(self, definitions)

    def follow(self, kinds: Sequence[str], notify: Callable[[], None]) -> None:
        self._connection.follow(kinds, notify)

    @property
    def is_serving(self) -> bool:
        return not self._stopped

    def stop(self) -> None:
        with self.timeline.lock:
            if not self._stopped:
                self._stopped = True
                self._plane.stop()

    def reset(self) -> None:
        self._connection.close()
        self._plane.reset()
        self._connect()

    def close(self) -> None:
        self._connection.close()
        with self.timeline.lock:
            self._stopped = True
        self._folder.cleanup()

    def _connect(self) -> None:
        with self.timeline.lock:
            self._stopped = False
            self._registered.clear()
            self._connection = _Connection(self._plane, self.timeline, self)
            self._stand_ins = self._connection.stand_ins

    def _when_serving(self, change: Callable[[], None]) -> None:
        with self.timeline.lock:
            if not self._stopped:  # It will only ever serve again as an empty cluster.
                change()

    def _catch_up(self) -> None:
        if self._stopped:
            return
        listing = self.request("GET", "/api/v1/pods")
        listed = {pod.uid: pod.version for pod in map(Object, listing["items"])}

        def caught_up() -> bool:
            with self.timeline.lock:
                seen = self._stand_ins.seen["Pod"]
                gone = (pod for uid, pod in seen.items() if uid not in listed)
                return self._stand_ins.newest["Pod"] >= max(listed.values(), default=0) and all(
                    pod.version > listing.version for pod in gone
                )

        self.timeline.wait_for(caught_up, "news of its pods")
