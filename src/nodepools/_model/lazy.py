"""Public names that are imported on first use."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any


def lazy_exports(
    package: dict[str, Any], sources: Mapping[str, Collection[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`. `sources` has the names of each module."""

    def get(name: str) -> object:
        for module, names in sources.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")

    return get, lambda: sorted({*package, *package["__all__"]})
