"""OpenTofu and the providers, from conda-forge."""

import asyncio
import os
import shutil
from pathlib import Path

import filelock
import platformdirs
import rattler

VERSIONS = {
    "opentofu": "1.11",
    "terraform-provider-aws": "6.46",
    "terraform-provider-google": "7.33",
}
CACHE = platformdirs.user_cache_path("nodepools")
PREFIX = CACHE / "-".join(("opentofu", *VERSIONS.values()))


def fetch():
    CACHE.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(CACHE / "opentofu.lock"):
        if not (PREFIX / "complete").exists():
            shutil.rmtree(PREFIX, ignore_errors=True)
            asyncio.run(_install())
            (PREFIX / "complete").touch()


def terraform():
    """OpenTofu, unless NODEPOOLS_TERRAFORM names another program."""
    return Path(os.environ.get("NODEPOOLS_TERRAFORM") or PREFIX / "bin/tofu").absolute()


def folder_of(provider):
    (program,) = PREFIX.glob(f"plugins/**/terraform-provider-{provider}_*")
    return program.parent


async def _install():
    wanted = [f"{name}={version}" for name, version in VERSIONS.items()]
    system = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], wanted, virtual_packages=system)
    await rattler.install(packages, PREFIX, show_progress=False)


if __name__ == "__main__":
    fetch()
