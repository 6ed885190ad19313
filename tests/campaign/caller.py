"""A process that uses the library, and may be killed. Each request names the call that sent it."""

import math
import threading
from dataclasses import dataclass, field, replace
from http.client import HTTPConnection
from unittest import mock

from tests.campaign.world import CALL_HEADER

_job = threading.local()


class Killed(BaseException):
    """Stands for `kill -9`: whatever the library does on its way out, no request leaves."""


@dataclass(eq=False)
class Call:
    scenario: object
    """Twins and repeats share it."""
    number: int
    began_at: float
    due_at: float
    """Its deadline, or the moment at which it was cancelled or returned."""
    cancel: threading.Event = field(default_factory=threading.Event)
    latest_request: float = -math.inf
    """How long after `due_at` a request left."""
    writes: list = field(default_factory=list)
    """Those that took effect."""
    reached: set[str] = field(default_factory=set)
    """The goals that held at a moment when someone else might next have undone them."""
    is_over: bool = False


class Caller:
    """The clock and the executor of its handles, so it sees each of their sleeps and requests."""

    def __init__(self, world, cluster_id):
        self.world = world
        self.requests = 0
        self.lifespan = math.inf
        self.before_request = lambda count: None
        self.call = None
        self.concurrent = world.is_real
        self.monotonic, self.time = world.timeline.monotonic, world.timeline.time
        self._in_flight = set()
        runtime = replace(world.timeline.runtime, clock=self, executor=self)
        self.cluster = world.open_cluster(runtime, cluster_id)
        self.pools = {name: self.cluster.pool(pool.name) for name, pool in world.named.items()}
        self.template = world.emulator.POOL_TEMPLATE

    def begin(self, scenario, timeout):
        world = self.world
        with world.timeline.lock:
            self.call = Call(scenario, len(world.calls), world.now, world.now + timeout)
            world.calls.append(self.call)
        return self.call

    def cancel(self):
        self.call.due_at = min(self.call.due_at, self.world.now)
        self.call.cancel.set()

    def let_requests_end(self):
        self.world.timeline.wait_for(lambda: not self._in_flight, "abandoned requests", 400)

    def sleep(self, seconds, wake):
        timeline = self.world.timeline
        if self.world.is_real:
            timeline.sleep(seconds, wake)
        else:  # Oversleeping saves polls, but must not be what makes a call late.
            left = self.call.due_at - self.world.now if self.call else math.inf
            timeline.advance(max(seconds, min(timeline.tick, left)), wake)

    def start(self, job):
        if self.requests >= self.lifespan:
            raise Killed
        with self.world.timeline.lock:
            self.before_request(self.requests)

        def tagged(call=self.call):
            _job.caller, _job.call, _job.has_sent = self, call, False
            try:
                job()
            finally:
                self.requests += not _job.has_sent
                self._in_flight.discard(job)
                _job.caller = None

        self._in_flight.add(job)
        return self.world.timeline.runtime.executor.start(tagged)

    def _send(self, connection, call):
        self.requests += 1
        _job.has_sent = True
        if self.requests > self.lifespan:  # One job may hold several requests.
            raise ConnectionResetError
        if call:
            call.latest_request = max(call.latest_request, self.world.now - call.due_at)
            connection.putheader(CALL_HEADER, str(call.number))


def tapped_wire():
    """For a `with`. It sits below every SDK, where a proxy would."""

    def endheaders(connection, *args, usual=HTTPConnection.endheaders, **options):
        if caller := getattr(_job, "caller", None):
            caller._send(connection, _job.call)
        usual(connection, *args, **options)

    return mock.patch.object(HTTPConnection, "endheaders", endheaders)
