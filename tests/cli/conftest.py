import io
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
from dataclasses import dataclass

import pytest

from nodepools import Autoscaling
from nodepools._cli.program import run
from tests.inside import set_tick

PYTHON = re.compile(r"\w+\(\)|\w+=(?:True|False|\{|\.\.\.(?! in Python))|DrainPolicy|allow \\?\"")


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Keyboard(io.StringIO):
    """A terminal on which someone does something, and then types an answer."""

    def __init__(self, answer, meanwhile):
        super().__init__(answer)
        self.meanwhile = meanwhile

    def isatty(self):
        return True

    def readline(self):
        self.meanwhile()
        return super().readline()


@pytest.fixture
def box(nodepools_sandbox, request):
    """A sandbox on virtual time, which commands run in this process share."""
    box = nodepools_sandbox(getattr(request, "param", "gke"), clock="virtual")
    set_tick(box, 20)
    return box


@pytest.fixture
def blue(box):
    """The id of a pool that runs a budgeted app, beside a pool with room for it."""
    pool = box.add_pool("blue", autoscaling=Autoscaling(3, 6), labels={"colour": "blue"})
    box.add_workload("web", replicas=2, max_unavailable=1)
    box.add_pool("green")
    return pool.id


@pytest.fixture
def cli(box, capsys, monkeypatch):
    def nodepools(*arguments, answer=None, meanwhile=lambda: None):
        stdin = io.StringIO("yes\n") if answer is None else Keyboard(answer, meanwhile)
        monkeypatch.setattr(sys, "stdin", stdin)
        code = run([str(argument) for argument in arguments])
        ran = Ran(code, *capsys.readouterr())
        assert not PYTHON.findall(ran.out + ran.err), "An f-string has lost the parts of an Advice."
        return ran

    return nodepools


@pytest.fixture
def installed(monkeypatch):
    """Put the installed program on PATH, and stop any process that a test leaves running."""
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    processes = []

    def start(*arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        # A test run in the background would pass on its deafness to Ctrl-C.
        usual = signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.append(subprocess.Popen(["nodepools", *arguments], text=True, **pipes | options))
        signal.signal(signal.SIGINT, usual)
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
