"""The manual's examples work as pasted, and its lists are complete.

A page's ```python blocks are typed, in order, at a prompt that starts with no names. Those that
define tests are saved to a file and run by pytest. A ```py block needs the reader's own cluster or
tool, and says so. `tests/typecheck.py` checks both kinds. Shell commands on `$CLUSTER` are typed
into the practice shell.
"""

import code
import logging
import os
import re
import subprocess
import sys
import sysconfig
import textwrap
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest

import nodepools
from nodepools.provider.registry import providers
from nodepools.testing import Sandbox

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    fenced = rf"^ *```{language}\n(.*?)^ *```"
    found = re.findall(fenced, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(block) for block in found]


def each_page_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda p: p.relative_to(ROOT).as_posix())


def is_for_pytest(block):
    return "def test_" in block


class Prompt(code.InteractiveConsole):
    """Python's `>>>`, which is stricter about blank lines than a script. Here errors are raised."""

    def showtraceback(self, *_, **__):
        raise

    showsyntaxerror = showtraceback


@pytest.fixture
def paste(monkeypatch):
    """Types at a fresh prompt, and afterwards undoes what the end of its process would."""

    def refuse():
        raise AssertionError("The example would look for the reader's real credentials.")

    # These only make an example fail sooner. pytest-socket refuses all but loopback in any case.
    for provider in providers():
        monkeypatch.setattr(provider.load().driver, "default_credentials", refuse)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    prompt, boxes, logger = Prompt(), set(), logging.getLogger("nodepools")

    def paste(block):
        for line in [*block.splitlines(), ""]:
            print(">>>", line)
            prompt.push(line)
            boxes.update(each for each in prompt.locals.values() if isinstance(each, Sandbox))

    with mock.patch.dict(os.environ), ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        yield paste
        for box in boxes:
            undo.callback(box.close)


@each_page_with("python")
def test_the_examples_run_as_pasted(page, paste):
    for block in blocks(page, "python"):
        if not is_for_pytest(block):
            paste(block)


@pytest.mark.parametrize(
    ("example", "error"),
    [("pool.delete()", NameError), ("if True:\n    a = 1\n\n    b = 2", IndentationError)],
)
def test_an_example_that_would_fail_its_reader_fails_here(paste, example, error):
    with pytest.raises(error):
        paste(example)


def test_the_examples_for_pytest_pass(tmp_path):
    for number, page in enumerate(PAGES):
        if tests := [block for block in blocks(page, "python") if is_for_pytest(block)]:
            (tmp_path / f"test_page_{number}.py").write_text("\n".join(tests), encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "--allow-hosts=127.0.0.1,::1", "--rootdir=."]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", ["shell.md", "guides/replace.md"])
def test_the_commands_run_in_the_practice_shell(page):
    commands = [block for block in blocks(ROOT / "docs" / page, "sh") if '"$CLUSTER' in block]
    assert commands
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    shell = [sys.executable, ROOT / "docs/examples/practice_shell.py"]
    script = "".join(["set -e\n", *commands])
    subprocess.run(shell, input=script, text=True, env=os.environ | {"PATH": path}, check=True)


@each_page_with("py")
def test_an_example_that_cannot_run_says_what_it_needs(page):
    for block in blocks(page, "py"):
        assert block.startswith("# Needs ")
        compile(block, page, "exec")


def test_no_page_hides_set_up_in_a_comment():
    assert [page.name for page in PAGES if "<!--" in page.read_text(encoding="utf-8")] == []


def test_the_api_reference_has_every_public_name():
    reference = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    assert set(nodepools.__all__) - reference == set()


def test_every_finding_code_is_explained():
    explained = set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/findings.md").read_text()))
    assert set(nodepools.FindingCode) - explained == set()


def test_the_files_that_contributors_are_sent_to_exist():
    text = (ROOT / "docs/architecture.md").read_text() + (ROOT / "CONTRIBUTING.md").read_text()
    paths = set(re.findall(r"`([\w/]+/[\w.]*)`", text))
    homes = (ROOT, ROOT / "src/nodepools")
    assert len(paths) > 20
    assert {path for path in paths if not any((home / path).exists() for home in homes)} == set()
