from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from nodepools._api.open import pool_at
from nodepools._runtime import Deadline, Runtime
from nodepools.provider import Connection
from nodepools.provider.registry import resolve
from nodepools.testing._http import Server
from tests.inside import inside


@pytest.fixture
def connect():
    """Gives the driver of a pool or a cluster, on a client of its own."""
    with ExitStack() as clients:

        def driver(id, endpoint, *, credentials=None, deadline=None, concurrent=False):
            provider, resource_id = resolve(id)
            cluster = provider.load()
            credentials = credentials or cluster.driver.dummy_credentials()
            deadline = deadline or Deadline(Runtime().clock, 60)
            connection = Connection(credentials, endpoint, deadline, concurrent)
            client = cluster.driver.connect(resource_id.cluster, connection)
            handle = cluster.pool_class if resource_id.pool else cluster
            return handle.driver(clients.enter_context(closing(client)), resource_id)

        yield driver


@pytest.fixture
def cluster_driver(box, connect):
    """The driver of the sandbox's cluster, with a minute of the sandbox's time."""
    return connect(box.cluster_id, box.endpoint, deadline=Deadline(inside(box).timeline, 60))


@pytest.fixture
def answering(connect):
    """Gives a driver whose requests get these answers in turn."""
    with ExitStack() as servers:

        def driver(id, *answers):
            remaining = iter(answers)
            server = servers.enter_context(closing(Server(lambda _: next(remaining))))
            return connect(id, server.url)

        yield driver


@pytest.fixture
def opened():
    """Gives the pool `blue` on the sandbox's clock, with other credentials or another endpoint."""
    return lambda box, **access: pool_at(
        f"{box.cluster_id}/blue", replace(inside(box).access(None), **access)
    )
