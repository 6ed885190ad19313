"""A process that uses the library, and may be killed."""

import math

from nodepools.testing._gateway import Injection
from tests.inside import inside


class Killed(BaseException):
    """Stands for `kill -9`: whatever the library does on its way out, no request leaves."""


class Caller:
    """The executor of its handles, so it sees each of their requests."""

    concurrent = False

    def __init__(self, world, cluster_id, *, lifespan=math.inf, before_request=lambda count: None):
        self.requests = 0
        self.last_request_at = -math.inf
        self.cluster = world.open_cluster(self, cluster_id)
        self.pools = {name: self.cluster.pool(name) for name in world.named}
        self.template = world.emulator.POOL_TEMPLATE
        self.lifespan = lifespan
        self.before_request = before_request
        self.world = world

    def start(self, job):
        world = self.world
        gateway = inside(world.box).gateway
        if self.requests >= self.lifespan:
            raise Killed
        self.before_request(self.requests)
        started = world.timeline.monotonic()

        # One job may hold several requests to the cloud, and death may come between them.
        def is_dead(_):
            return self.requests + len(gateway.log) - logged > self.lifespan

        world.timeline.advance(world.timeline.latency)
        logged = len(gateway.log)
        gateway.injections.insert(0, death := Injection("reset", math.inf, is_dead))
        try:
            job()
        finally:
            gateway.injections.remove(death)
        self.requests += max(len(gateway.log) - logged, 1)
        self.last_request_at = started
