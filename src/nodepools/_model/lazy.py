"""Public names that are imported on first use."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(
    package: dict[str, Any], source: str
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`. `source` has the rest of its `__all__`."""

    def get(name: str) -> object:
        if name not in package["__all__"]:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        return getattr(import_module(source), name)

    return get, lambda: sorted({*package, *package["__all__"]})
