"""An adapter is written against the public packages, as a stranger's would have to be."""

import ast
from pathlib import Path

import pytest

from tests.inside import CLOUDS

PROVIDERS = Path(__file__).parents[2] / "providers"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            is_package = node.module.startswith("nodepools_") and "." not in node.module
            yield from (
                f"{node.module}.{a.name}" if is_package else node.module for a in node.names
            )


@pytest.mark.parametrize("cloud", CLOUDS)
def test_an_adapter_and_its_emulator_import_only_what_is_public_and_never_each_other(cloud):
    package = f"nodepools_{cloud}"
    for path in (PROVIDERS / package).rglob("*.py"):
        emulates = "emulator" in path.parts
        public = {"nodepools", "nodepools.testing.emulator" if emulates else "nodepools.provider"}
        if path.stem == "conformance":
            public.add("nodepools.testing.conformance")
        for module in imports(path):
            if module.startswith(package):
                assert module != f"{package}.conformance", path
                assert module.startswith(f"{package}.emulator") == emulates, (path, module)
            elif module.startswith("nodepools"):
                assert module in public, (path, module)
