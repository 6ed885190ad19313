import runpy
from contextlib import ExitStack
from pathlib import Path

import pytest
from google.cloud.container_v1 import ClusterManagerClient

from nodepools_gke.cluster import GkeCluster
from tests.inside import equipped, exchanges, set_tick


@pytest.fixture(scope="session")
def violations():
    return runpy.run_path(str(Path(__file__).with_name("wire.py")))["violations"]


@pytest.fixture(autouse=True)
def no_ca_bundle(monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def sandbox(violations):
    """Opens sandboxes with the given quirks, and afterwards checks all that passed through them."""
    boxes = []
    with ExitStack() as stack:

        def open_sandbox(*quirks):
            boxes.append(stack.enter_context(equipped("gke", quirks=quirks)))
            set_tick(boxes[-1], 15)
            return boxes[-1]

        yield open_sandbox
    assert [problem for box in boxes for problem in violations(exchanges(box))] == []


@pytest.fixture
def box(sandbox):
    return sandbox()


@pytest.fixture
def sdk(box):
    """Google's client as anyone would use it, pointed at the sandbox."""
    with ClusterManagerClient(
        transport="rest",
        credentials=GkeCluster.driver.dummy_credentials(),
        client_options={"api_endpoint": box.endpoint},
    ) as client:
        yield client
