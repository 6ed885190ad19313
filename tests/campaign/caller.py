"""A process that uses the library, and may be killed. Each request names the call that sent it."""

import math
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from http.client import HTTPConnection
from unittest import mock

from tests.campaign.world import CALL_HEADER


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
    findings: list = field(default_factory=list)
    joining: set[str] = field(default_factory=set)
    """The nodes of its pools whose machines were still starting when it began."""
    nodes: set[str] = field(default_factory=set)
    """The cluster's nodes when it began."""
    placed: dict[str, int] = field(default_factory=dict)
    """How many of each app's pods had a node when it began."""
    is_over: bool = False
    is_done: bool = False

    def is_in_doubt(self, world):
        """What the cloud has accepted from it may yet take effect."""
        return self.writes and not self.is_done and world.now - self.due_at < world.seconds(300)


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
        self.template = world.emulator.POOL_TEMPLATE
        self.runtime = replace(world.timeline.runtime, clock=self, executor=self)
        self._open(cluster_id)

    def restart(self, *, keep_handles):
        """Go on as a new process would."""
        self.let_requests_end()
        self.lifespan = math.inf
        if not keep_handles:
            self._open(self.cluster.id)

    def _open(self, cluster_id):
        world = self.world
        self.cluster = world.open_cluster(self.runtime, cluster_id)
        self.pools = {name: self.cluster.pool(pool.name) for name, pool in world.named.items()}

    def begin(self, scenario, timeout):
        world = self.world
        with world.timeline.lock:
            self.call = Call(scenario, len(world.calls), world.now, world.now + timeout)
            nodes = {each.node for pool in world.pools_of(scenario) for each in pool.active}
            self.call.nodes = {node.name for node in world.store.all("Node")}
            self.call.joining = nodes - self.call.nodes
            self.call.placed = {app: world.placed(app) for app in world.apps}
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
        tag = _Tag(self, self.call)

        def tagged():
            (thread := threading.current_thread()).tag = tag
            try:
                job()
            finally:
                thread.tag = None
                self.requests += not tag.has_sent
                self._in_flight.discard(job)

        self._in_flight.add(job)
        return self.world.timeline.runtime.executor.start(tagged)


@dataclass
class _Tag:
    """Whose job a thread is doing."""

    caller: Caller
    call: Call | None
    has_sent: bool = False

    def note_request(self, connection):
        caller, call, self.has_sent = self.caller, self.call, True
        caller.requests += 1
        if caller.requests > caller.lifespan:  # One job may hold several requests.
            raise ConnectionResetError
        if call:
            call.latest_request = max(call.latest_request, caller.world.now - call.due_at)
            connection.putheader(CALL_HEADER, str(call.number))


@contextmanager
def tapped_wire():
    """It sits below every SDK, where a proxy would."""

    def own_tag():
        return getattr(threading.current_thread(), "tag", None)

    def start(thread, usual=threading.Thread.start):
        thread.tag = own_tag()
        usual(thread)

    def endheaders(connection, *args, usual=HTTPConnection.endheaders, **options):
        if tag := own_tag():
            tag.note_request(connection)
        usual(connection, *args, **options)

    with (
        mock.patch.object(threading.Thread, "start", start),
        mock.patch.object(HTTPConnection, "endheaders", endheaders),
    ):
        yield
