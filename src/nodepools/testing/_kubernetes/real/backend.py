"""The real cluster, put together."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from nodepools.testing._kubernetes.backend import EVERYTHING, Authenticator, Backend, unless
from nodepools.testing._kubernetes.objects import ApiError, Object, uid_of, version_of
from nodepools.testing._kubernetes.real.control_plane import ControlPlane
from nodepools.testing._kubernetes.real.mirror import OUTAGES, Mirror
from nodepools.testing._kubernetes.standins import WATCHED, Delays, StandIns
from nodepools.testing._timeline import Timeline

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
_ACCOUNT_PREFIX = "system:serviceaccount:default:"


class _Connection:
    """Ties stand-ins to the API server. Their requests are made without the timeline's lock."""

    def __init__(self, plane: ControlPlane, timeline: Timeline, delays: Delays) -> None:
        self.stand_ins = StandIns(timeline, self._send, delays)
        self._plane = plane
        self._timeline = timeline
        self._closed = threading.Event()
        self._senders = [ThreadPoolExecutor(1, thread_name_prefix="sandbox") for _ in range(8)]
        self._mirrors = [Mirror(plane, kind, self._observe) for kind in WATCHED]
        for mirror in self._mirrors:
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

    def _send(self, method: str, path: str, body: Object) -> None:
        """Keep the requests for one path in order."""
        sender = self._senders[hash(path) % len(self._senders)]
        sender.submit(self._deliver, method, path, body)

    def _deliver(self, method: str, path: str, body: Object) -> None:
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
    def __init__(
        self, timeline: Timeline, authenticate: Authenticator, lent: ControlPlane | None
    ) -> None:
        def authenticate_under_lock(token: str) -> str | None:
            with timeline.lock:
                return authenticate(token)

        super().__init__(timeline)
        self._lent = lent
        self._plane = lent or ControlPlane()
        self._plane.authenticate = authenticate_under_lock
        self._stopped = False
        self._postponed: deque[Callable[[], None]] = deque()
        self.server = self._plane.server
        self.kubeconfig = self._write_kubeconfig(self._plane.admin_token)
        self._begin()

    def request(self, method: str, path: str, body: object = None) -> Object:
        return self._plane.request(method, path, body)

    def requests_by(self, user: str) -> list[tuple[str, str]]:
        return [
            (event["verb"], _resource(event))
            for event in self._plane.audit_events()
            if event["user"].get("username") in (user, _ACCOUNT_PREFIX + user)
        ]

    def pods_on(self, node: str) -> list[Object]:
        if not self._stopped:
            return self.objects("Pod", fieldSelector=f"spec.nodeName={node}")
        with self.timeline.lock:
            return self._stand_ins.kubelets.pods_on(node)

    def stop(self) -> None:
        with self.timeline.lock:
            if not self._stopped:
                self._stopped = True
                self._plane.stop()

    def start(self) -> None:
        if self._closed:
            return
        self._plane.start()
        with self.timeline.lock:
            self._stopped = False
            while self._postponed:
                self._postponed.popleft()()

    def reset(self) -> None:
        self._connection.close()
        self._begin()

    def close(self) -> None:
        if self._closed:
            return
        self._connection.close()
        with self.timeline.lock:
            self._stopped = self._closed = True
        self._plane.authenticate = lambda token: None
        if not self._lent:
            self._plane.close()
        self._folder.cleanup()

    def _begin(self) -> None:
        self._plane.reset()
        with self.timeline.lock:
            self._stopped = False
            self._postponed.clear()
            self._registered.clear()
            self._connection = _Connection(self._plane, self.timeline, self)
            self._stand_ins = self._connection.stand_ins

    def _when_serving(self, change: Callable[[], None]) -> None:
        with self.timeline.lock:
            if self._stopped:
                self._postponed.append(change)
            else:
                change()

    def _catch_up(self) -> None:
        if self._stopped:
            return
        listing = self.request("GET", "/api/v1/pods")
        listed = {uid_of(pod): version_of(pod) for pod in listing["items"]}

        def caught_up() -> bool:
            with self.timeline.lock:
                seen = self._stand_ins.seen["Pod"]
                gone = (pod for uid, pod in seen.items() if uid not in listed)
                return self._stand_ins.newest["Pod"] >= max(listed.values(), default=0) and all(
                    version_of(pod) > version_of(listing) for pod in gone
                )

        self.timeline.wait_for(caught_up, "news of its pods")

    def _issue_token(self, user: str, rules: Sequence[Object] | None) -> str:
        role, granted = f"sandbox:{user}", list(EVERYTHING if rules is None else rules)
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": user}],
        }
        self._put(_ACCOUNTS, user, {})
        self._put(f"{_RBAC}/clusterroles", role, {"rules": granted})
        self._put(f"{_RBAC}/clusterrolebindings", role, binding)
        account = _ACCOUNT_PREFIX + user
        self.timeline.wait_for(lambda: self._has_rules(account, granted), f"the rights of {user}")
        lifetime = {"spec": {"expirationSeconds": 86_400}}
        return str(self.request("POST", f"{_ACCOUNTS}/{user}/token", lifetime)["status"]["token"])

    def _put(self, collection: str, name: str, fields: Object) -> None:
        with unless(409):
            self.request("POST", collection, {"metadata": {"name": name}, **fields})
        self.request("PATCH", f"{collection}/{name}", fields)

    def _has_rules(self, user: str, rules: list[Object]) -> bool:
        """Ask the authorizer, which learns of a role a moment after it is stored."""
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        review = {"spec": {"namespace": "default"}}
        status = self._plane.request("POST", path, review, impersonate=user)["status"]
        known = status["resourceRules"] + status["nonResourceRules"]
        return all(
            {key: list(values) for key, values in rule.items() if values} in known for rule in rules
        )


def _resource(event: Object) -> str:
    if not (target := event.get("objectRef")):
        return str(event["requestURI"]).partition("?")[0]
    return f"{target['resource']}/{target.get('subresource', '')}".rstrip("/")
