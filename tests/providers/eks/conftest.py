import runpy
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from nodepools_eks.credentials import dummy_session
from tests.inside import equipped, exchanges, inject_when, set_tick


@pytest.fixture(scope="session")
def wire():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("wire.py"))))


@pytest.fixture
def sandbox(wire):
    """Opens sandboxes with the given quirks, and afterwards checks all that passed through them."""
    boxes = []
    with ExitStack() as stack:

        def open_sandbox(*quirks):
            box = stack.enter_context(equipped("eks", quirks=quirks))
            set_tick(box, 30)
            boxes.append(box)
            return box

        yield open_sandbox
    assert [problem for box in boxes for problem in wire.violations(exchanges(box))] == []


@pytest.fixture
def box(sandbox):
    return sandbox()


@pytest.fixture
def sdk(box):
    """AWS's client as anyone would use it, pointed at the sandbox."""
    with closing(dummy_session().client("eks", "eu-west-1", endpoint_url=box.endpoint)) as client:
        yield client


@pytest.fixture
def spoil(wire):
    """Injects a fault into the requests for one IAM action."""

    def inject(box, action, fault, times=1):
        def applies(exchange):
            return wire.action_of(exchange.request) == action

        inject_when(box, fault, times, applies)

    return inject
