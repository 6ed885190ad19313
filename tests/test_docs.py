"""The manual's examples run, and its lists are complete.

On each page, ```python blocks run in order and ```py blocks are only compiled. The comment
`<!-- scene: CLOUD -->` opens a new sandbox, and `<!-- setup ... -->` holds code that readers skip.
"""

import re
import textwrap
from pathlib import Path

import pytest

import nodepools
from tests.inside import equipped, set_tick

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PART = re.compile(
    r"^ *```(?P<fence>python|py)\n(?P<code>.*?)^ *```"
    r"|<!-- scene: (?P<cloud>\w+) -->"
    r"|<!-- setup\s(?P<setup>.*?)-->",
    re.DOTALL | re.MULTILINE,
)


def scene(box):
    set_tick(box, 10)
    blue = box.add_pool("blue", size=3)
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green", size=3)
    ids = {"POOL_ID": blue.id, "CLUSTER_ID": box.cluster_id}
    return {"box": box, "pool": blue, "cluster": blue.cluster, "nodepools": nodepools, **ids}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if PART.search(page.read_text())],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_the_examples_run(page, nodepools_sandbox):
    names, text = {"nodepools_sandbox": nodepools_sandbox}, page.read_text()
    for part in PART.finditer(text):
        if part["cloud"]:
            names |= scene(equipped(part["cloud"], nodepools_sandbox))
            continue
        lines_above = "\n" * (text.count("\n", 0, part.start()) + 1)
        code = compile(lines_above + textwrap.dedent(part["code"] or part["setup"]), page, "exec")
        if part["fence"] != "py":
            exec(code, names)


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
