"""In a real Jupyter kernel."""

from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from tests.inside import inside

TOUR = Path(__file__).parents[2] / "docs/examples/tour.ipynb"


@pytest.fixture(autouse=True)
def own_profile(monkeypatch, tmp_path):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))


def test_the_tour():
    notebook = NotebookClient(nbformat.read(TOUR, as_version=4), timeout=120).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    tables = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    answers = ("7 workloads with 22 pods", "8.75/11.8", "Expected on", "The drain takes about")
    for text in (*answers, "blocked", "local-data", "Timeline", "parked", "nothing changed"):
        assert text in tables
    assert "<progress" not in tables
    assert "".join(output.get("text", "") for output in outputs).splitlines() == [
        "Fewest ready pods of web: 7",
        "Pods lost with a machine: 0",
        "Pools left: ['batch', 'green']",
    ]


def test_an_interrupt_stops_a_drain_whose_progress_is_showing(nodepools_sandbox):
    box = nodepools_sandbox("gke")
    blue = box.add_pool("blue", size=1)
    box.add_workload("web", replicas=2, max_unavailable=1)
    box.add_pool("green", size=1)
    inside(box).kubernetes.pod_start_seconds = 3600  # So the budget holds the second pod back.
    manager, kernel = start_new_kernel()
    errors = []

    def watch(message):
        content = message["content"]
        page = content.get("data", {}).get("text/html", "")
        if not errors and "1 of 2 pods left" in page and "waiting for" in page:
            errors.append("interrupt")
            manager.interrupt_kernel()
        if message["msg_type"] == "error":
            errors.append(content["ename"])

    try:
        code = f"import nodepools; pool = nodepools.open_pool({blue.id!r}); pool.drain()"
        kernel.execute_interactive(code, output_hook=watch, timeout=60, stop_on_error=False)
        assert errors == ["interrupt", "KeyboardInterrupt"]
        assert (box.cordoned(), box.ready_pods("web")) == (box.machines("blue"), 1)

        code = "import threading; assert 'nodepools' not in str(threading.enumerate())"
        reply = kernel.execute_interactive(f"{code}; pool.uncordon()", timeout=60)
        assert (reply["content"]["status"], box.cordoned()) == ("ok", [])
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
