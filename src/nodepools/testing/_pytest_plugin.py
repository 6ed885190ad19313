"""The `nodepools_sandbox` fixture. pytest loads this in every project, so it imports little."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from nodepools._model.access import SANDBOX_VARIABLE

if TYPE_CHECKING:
    from nodepools.testing import Sandbox

_NOWHERE = "http://127.0.0.1:1"


@pytest.fixture
def nodepools_sandbox(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., "Sandbox"]]:
    """Open a `Sandbox` with these arguments. Throughout the test, no handle can reach a cloud."""
    from nodepools.testing import Sandbox

    monkeypatch.setenv(SANDBOX_VARIABLE, _NOWHERE)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    with ExitStack() as boxes:

        def open_sandbox(cloud: str, **options: Any) -> Sandbox:
            box = boxes.enter_context(Sandbox(cloud, **options))
            for name, value in box.env.items():
                monkeypatch.setenv(name, value)
            monkeypatch.setattr(
                "nodepools._engine.connector.default_runtime", lambda: box._timeline.runtime
            )
            return box

        yield open_sandbox
