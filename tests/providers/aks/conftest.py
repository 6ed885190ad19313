import json
import runpy
from contextlib import ExitStack
from pathlib import Path

import pytest
from azure.mgmt.containerservice import ContainerServiceClient

from nodepools.testing._http import Response
from nodepools_aks.cluster import AksCluster
from nodepools_aks.emulator.model import SUBSCRIPTION
from tests.inside import equipped, exchanges, inject_when, inside, set_tick


@pytest.fixture(scope="session")
def violations():
    return runpy.run_path(str(Path(__file__).with_name("wire.py")))["violations"]


@pytest.fixture
def sandbox(violations):
    """Opens sandboxes with the given quirks, and afterwards checks all that passed through them."""
    boxes = []
    with ExitStack() as stack:

        def open_sandbox(*quirks):
            box = stack.enter_context(equipped("aks", quirks=filter(None, quirks)))
            set_tick(box, 15)
            boxes.append(box)
            return box

        yield open_sandbox
    assert [problem for box in boxes for problem in violations(exchanges(box))] == []


@pytest.fixture
def box(sandbox, request):
    """A test that is parametrised with `quirk` gets that one turned on."""
    return sandbox(request.getfixturevalue("quirk") if "quirk" in request.fixturenames else None)


@pytest.fixture
def sdk(box):
    """Microsoft's client, pointed at the sandbox. Each call needs `enforce_https=False`."""
    credentials = AksCluster.driver.dummy_credentials()
    with ContainerServiceClient(credentials, SUBSCRIPTION, box.endpoint, retry_total=0) as client:
        yield client


@pytest.fixture
def deny(box):
    """Takes away the right to the routes whose path contains some text."""

    def deny_route(text):
        inject_when(box, "denied", float("inf"), lambda each: text in each.request.path)

    return deny_route


@pytest.fixture
def rewrite(box):
    """Edits, in place, the JSON of each good reply to a GET whose path ends with some text."""

    def arrange(path_end, edit):
        handle = inside(box).emulator.handle

        def intercept(request):
            response = handle(request)
            if request.method != "GET" or not request.path.endswith(path_end):
                return response
            exchanges(box)[-1].fault = "proxy-page"  # So it is not held against the models.
            body = json.loads(response.body)
            edit(body)
            return Response.json(body)

        inside(box).emulator.handle = intercept

    return arrange


@pytest.fixture
def just_before(box):
    """Has something happen between our last read and the first request with some method."""

    def arrange(method, action):
        pending = [action]

        def intervene(exchange):
            if exchange.request.method == method and pending:
                pending.pop()()
            return False

        inject_when(box, "reset", 1, intervene)

    return arrange
