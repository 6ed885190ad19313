"""Progress is live on a terminal, and silent anywhere else unless it is asked for."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodepools._display.progress import live_progress
from nodepools.events import DrainProgress, Waiting


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def attach_screen(monkeypatch):
    def attach():
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys, "stderr", screen := Screen())
        return screen

    return attach


@pytest.fixture
def blue(nodepools_sandbox):
    box = nodepools_sandbox("gke", clock="virtual")
    blue = box.add_pool("blue")
    box.add_workload("web", replicas=2, max_unavailable=1)
    box.add_pool("green")
    return blue


def test_a_script_is_silent(blue, capsys):
    assert blue.drain().changed
    assert capsys.readouterr() == ("", "")


def test_a_terminal_shows_the_pods_left(blue, attach_screen):
    screen = attach_screen()
    blue.drain()
    assert "drain blue" in screen.getvalue()
    assert "of 2 pods left" in screen.getvalue()


def test_it_can_be_turned_off_and_other_threads_draw_nothing(blue, attach_screen):
    screen = attach_screen()
    blue.drain(progress=False)
    with ThreadPoolExecutor() as thread:
        assert thread.submit(blue.uncordon).result().changed
    assert screen.getvalue() == ""


def test_reasons_stay_text_and_prints_stay_in_their_pipe(attach_screen, capsys):
    screen = attach_screen()
    with live_progress("drain", "[red]", None) as listen:
        listen(DrainProgress(3, 8))
        listen(Waiting("[/nope]\x1b[2J"))
        print("mine")
    for text in ("drain [red]", "3 of 8 pods left", "waiting for [/nope]\\x1b[2J"):
        assert text in screen.getvalue()
    assert capsys.readouterr().out == "mine\n"
