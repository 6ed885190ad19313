"""The `nodepools_sandbox` fixture. pytest loads this in every project, so it imports little."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

from nodepools._model.access import SANDBOX_VARIABLE

if TYPE_CHECKING:
    from nodepools.testing import Sandbox

_NOWHERE = "http://127.0.0.1:1"


@pytest.fixture
def nodepools_sandbox(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., "Sandbox"]]:
    """Open any number of `Sandbox`es. Throughout the test, no handle can reach a cloud."""
    from nodepools.testing import Sandbox

    monkeypatch.setenv(SANDBOX_VARIABLE, _NOWHERE)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    together: list[Sandbox] = []

    class SharedSandbox(Sandbox):
        def _companions(self) -> list[Sandbox]:
            return together

        def _regroup(self) -> None:
            super()._regroup()
            for name, value in together[-1].env.items() if together else ():
                monkeypatch.setenv(name, value)

    with ExitStack() as boxes:
        yield lambda cloud, **options: boxes.enter_context(SharedSandbox(cloud, **options))
