"""Finds the control plane's programs, or fetches them from conda-forge."""

import asyncio
import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nodepools._model.errors import InvalidInputError, MissingExtraError, UnreachableError
from nodepools.testing._kubernetes.extras import testing_extra

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")

_VARIABLE = "NODEPOOLS_CONTROL_PLANE"
_VERSION = "1.34"
_PACKAGES = (f"kubernetes-server={_VERSION}", f"kubernetes-client={_VERSION}", "etcd")


def programs() -> dict[str, Path]:
    """Look in the folder that NODEPOOLS_CONTROL_PLANE names, then on PATH, and else fetch."""
    folder: Path | None = None
    if named := os.environ.get(_VARIABLE):
        folder = Path(named).expanduser()
        if missing := _missing(folder):
            raise InvalidInputError(f"{_VARIABLE} is {named}, which lacks {', '.join(missing)}.")
    elif missing := _missing(None):
        if not _can_fetch():
            raise MissingExtraError(
                f"A real control plane is fetched only for Linux on x86-64. Install "
                f"{', '.join(missing)} on PATH, or put all its programs in a folder and name "
                f"that in {_VARIABLE}."
            )
        folder = _fetched()
    return {name: Path(str(shutil.which(name, path=folder))).absolute() for name in PROGRAMS}


def _missing(folder: Path | None) -> list[str]:
    return [name for name in PROGRAMS if not shutil.which(name, path=folder)]


def _can_fetch() -> bool:
    return (sys.platform, platform.machine()) == ("linux", "x86_64")


def _fetched() -> Path:
    with testing_extra():
        import filelock
        import platformdirs

    cache = platformdirs.user_cache_path("nodepools", ensure_exists=True)
    prefix = cache / f"kubernetes-{_VERSION}"
    complete = prefix / "complete"
    with filelock.FileLock(cache / "fetch.lock"):
        if not complete.exists() or _missing(prefix / "bin"):
            # The caller may be inside an event loop already, so ours gets its own thread.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(prefix)).result()
            complete.touch()
    return prefix / "bin"


async def _install(prefix: Path) -> None:
    with testing_extra():
        import rattler

    shutil.rmtree(prefix, ignore_errors=True)
    try:
        system = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], _PACKAGES, virtual_packages=system)
        await rattler.install(packages, prefix, show_progress=False)
    except Exception as error:  # Its errors have no common base.
        raise UnreachableError(
            f"Could not fetch Kubernetes from conda-forge: {error}. To work offline, put "
            f"{', '.join(PROGRAMS)} in a folder and name it in {_VARIABLE}."
        ) from error
