"""A process that uses the library, and may be killed."""

import math

from nodepools.testing._gateway import Injection


class Killed(BaseException):
    """Stands for `kill -9`: whatever the library does on its way out, no request leaves."""


class Caller:
    """The executor of its handles, so it sees each of their requests."""

    concurrent = False

    def __init__(self, world, cluster_id, *, lifespan=math.inf, before_request=lambda count: None):
        self.requests = 0
        self.last_request_at = -math.inf
        self.cluster = world.open_cluster(self, cluster_id)
        self.pools = {name: self.cluster.pool(pool.name) for name, pool in world.named.items()}
        self.template = world.emulator.POOL_TEMPLATE
        self.lifespan = lifespan
        self.before_request = before_request
        self.world = world

    def start(self, job):
        world = self.world
        if self.requests >= self.lifespan:
            raise Killed
        self.before_request(self.requests)
        started = world.timeline.monotonic()

        def sent():
            return sum(len(gateway.log) for gateway in world.gateways)

        # One job may hold several requests, and death may come between them.
        def is_dead(_):
            return self.requests + sent() - logged > self.lifespan

        world.timeline.advance(world.timeline.latency)
        if world.api_server:
            world.api_server.intercept()
        logged, death = sent(), Injection("reset", math.inf, is_dead)
        for gateway in world.gateways:
            gateway.injections.insert(0, death)
        try:
            job()
        finally:
            for gateway in world.gateways:
                gateway.injections.remove(death)
        self.requests += max(sent() - logged, 1)
        self.last_request_at = started
