"""Test your own automation against an emulated cloud, through the real SDKs."""

from typing import TYPE_CHECKING

from nodepools._model.lazy import lazy_exports

if TYPE_CHECKING:
    from nodepools.testing._sandbox import Sandbox
else:  # pytest imports this package in every project, for the fixture.
    __getattr__, __dir__ = lazy_exports(globals(), {"nodepools.testing._sandbox": ["Sandbox"]})

__all__ = ["Sandbox"]
