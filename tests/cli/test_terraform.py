"""docs/examples/terraform, under conda-forge's OpenTofu."""

import asyncio
import re
import shutil
import subprocess
from pathlib import Path

import filelock
import platformdirs
import pytest
import rattler

ROOT = Path(__file__).parents[2]
RECIPE = ROOT / "docs/examples/terraform/main.tf"
VERSION = "1.11"


async def install(prefix):
    system = rattler.VirtualPackage.detect()
    packages = await rattler.solve(
        ["conda-forge"], [f"opentofu={VERSION}"], virtual_packages=system
    )
    await rattler.install(packages, prefix, show_progress=False)


@pytest.fixture(scope="session")
def tofu_program():
    cache = platformdirs.user_cache_path("nodepools", ensure_exists=True)
    prefix = cache / f"opentofu-{VERSION}"
    with filelock.FileLock(cache / "fetch.lock"):
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(install(prefix))
            (prefix / "complete").touch()
    return prefix / "bin/tofu"


@pytest.fixture
def tofu(tofu_program, installed, tmp_path, monkeypatch):
    shutil.copy(RECIPE, tmp_path)
    (tmp_path / "tofurc").touch()
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(tmp_path / "tofurc"))
    monkeypatch.setenv("CHECKPOINT_DISABLE", "1")

    def run(verb, pool):
        command = [tofu_program, verb, "-auto-approve", "-no-color", f"-var=pool_id={pool.id}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


def test_a_pool_is_drained_before_it_is_destroyed(nodepools_sandbox, tofu):
    box = nodepools_sandbox("gke")
    blue = box.add_pool("blue", size=1)
    box.add_workload("web", replicas=2, max_unavailable=1)
    green = box.add_pool("green", size=1)

    assert tofu("apply", blue).returncode == 0
    assert box.cordoned() == []

    replaced = tofu("apply", green)
    assert replaced.returncode == 0
    assert replaced.stdout.index("evicted 2 pods") < replaced.stdout.index("Destruction complete")
    assert (box.cordoned(), box.fewest_ready("web")) == (box.machines("blue"), 1)

    # The pods now have nowhere to go, so green must stay.
    refused = tofu("destroy", green)
    assert (refused.returncode, "exit status 1" in refused.stderr) == (1, True)
    assert "no-capacity" in refused.stdout
    assert "Destruction complete" not in refused.stdout

    box.remove_cluster()
    assert "1 destroyed" in tofu("destroy", green).stdout


def test_the_manual_shows_the_tested_command():
    (command,) = re.findall(r"command = .*", RECIPE.read_text(encoding="utf-8"))
    assert command in (ROOT / "docs/terraform.md").read_text(encoding="utf-8")
