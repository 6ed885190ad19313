"""Every adapter passes every check, with its cloud's quirks off and on, and speaks by the book."""

import runpy
from pathlib import Path

import pytest

from nodepools.testing import Sandbox
from nodepools.testing.conformance import CHECKS, Scene
from tests.inside import CLOUDS, emulator_for, exchanges, set_tick


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("quirky", [False, True], ids=["plain", "quirky"])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_conformance(cloud, quirky, check):
    quirks = emulator_for(cloud).QUIRKS if quirky else ()
    violations = runpy.run_path(str(Path(__file__).parent / cloud / "wire.py"))["violations"]
    with Sandbox(cloud, clock="virtual", quirks=quirks) as box:
        set_tick(box, 15)
        bystander = box.add_pool("bystander", size=1)
        before = bystander.describe()

        with Scene(box.open_cluster, box.advance, emulator_for(cloud).POOL_TEMPLATE) as scene:
            CHECKS[check](scene)

        assert box.pools() == ["bystander"]
        assert bystander.describe() == before
        assert list(violations(exchanges(box))) == []
