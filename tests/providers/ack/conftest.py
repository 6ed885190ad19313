import runpy
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from alibabacloud_cs20151215.client import Client
from alibabacloud_tea_openapi.utils_models import Config

from tests.inside import emulated_pool, equipped, exchanges, inside, set_tick


@pytest.fixture(scope="session")
def violations():
    return runpy.run_path(str(Path(__file__).with_name("wire.py")))["violations"]


@pytest.fixture
def quirks():
    """The sandbox's quirks. Parametrize this name to turn some on."""
    return ()


@pytest.fixture
def box(quirks, violations):
    """A sandbox, all of whose traffic is afterwards checked against the SDK's models."""
    with equipped("ack", quirks=quirks) as box:
        set_tick(box, 15)
        yield box
    assert violations(exchanges(box)) == []


@pytest.fixture
def sent(box):
    """Gives the requests for one action that the cloud has received."""

    def requests(action):
        every = (exchange.request for exchange in exchanges(box))
        return [request for request in every if request.headers["x-acs-action"] == action]

    return requests


@pytest.fixture
def sdk(box):
    """Alibaba's client as anyone would use it, pointed at the sandbox."""
    key = {"access_key_id": "dummy", "access_key_secret": "dummy"}
    return Client(Config(endpoint=urlsplit(box.endpoint).netloc, protocol="http", **key))


@pytest.fixture
def ids(box):
    """Gives the cluster's and a pool's id, as the SDK takes them."""
    return lambda name: (inside(box).emulator.key, emulated_pool(box, name).id)
