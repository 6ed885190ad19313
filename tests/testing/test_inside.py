"""Tests reach into a sandbox through `tests/inside.py` alone, so that its inside can change."""

import ast
import re
from pathlib import Path

from nodepools.testing import Sandbox

TESTS = Path(__file__).parents[1]
# Other classes use these names too, so they count only on something that is called a box.
COMMON = {"_access", "_cleanup", "_pool", "_provider", "_server"}


def test_no_other_file_touches_a_private_attribute():
    with Sandbox("gke") as box:
        private = {name for name in dir(box) if re.match(r"_[a-z]", name)}
    files = sorted(set(TESTS.rglob("*.py")) - {TESTS / "inside.py"})
    assert [use for file in files for use in uses(file, private)] == []


def uses(file, private):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Attribute) and node.attr in private:
            owner = ast.unparse(node.value)
            is_box = re.search(r"box\w*(\[.*\])?$|\b(eks|gke|aks|ack)$", owner)
            if is_box or not (node.attr in COMMON or owner == "self"):
                yield f"{file.relative_to(TESTS)}:{node.lineno}: {ast.unparse(node)}"
