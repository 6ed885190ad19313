import io
import subprocess
import sys

import pytest
from rich.console import Console

from nodepools._cli.demo import tour
from nodepools.testing import Sandbox
from tests.inside import on_control_plane, set_tick

ENDING = ("Fewest ready pods of web: 5 of 6", "Pods lost with a machine: 0", "Pools left: green")


def toured(box):
    page = io.StringIO()
    tour(box, Console(file=page, width=80))
    return page.getvalue()


@pytest.mark.parametrize("cloud", ["aks", "ack"])  # The next two tests run on GKE and EKS.
def test_the_tour_shows_each_state(cloud):
    with Sandbox(cloud, clock="virtual") as box:
        set_tick(box, 30)
        page = toured(box)
    states = [line.split("green")[0].strip() for line in page.splitlines() if " ready" in line]
    assert states[:7] == [
        f"blue {state}" for state in ("● ● ●", "○ ○ ○", "empty", "● ● ●", "gone", "gone", "gone")
    ]
    assert all(line in page for line in ENDING)


def test_the_tour_on_a_real_control_plane(control_plane):
    with on_control_plane(control_plane, Sandbox, "gke") as box:
        page = toured(box)
    assert all(line in page for line in ENDING)


def test_the_command_needs_no_argument_and_ignores_its_surroundings(installed, monkeypatch):
    for name in ("NODEPOOLS_SANDBOX", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    demo = installed("demo")
    out, err = demo.communicate(timeout=120)
    assert (demo.returncode, err) == (0, "")
    assert all(line in out for line in ("emulated EKS", *ENDING))


@pytest.mark.parametrize("package", ["boto3", "trustme"])
def test_a_missing_package_names_the_extras(package):
    script = f"import sys; sys.modules[{package!r}] = None; from nodepools._cli import main; main()"
    command = [sys.executable, "-c", script, "demo", "eks"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 2
    assert package in ran.stderr
    assert "[eks,testing]" in ran.stderr
