"""What a table needs of its handles, whose classes lie above this package."""

from collections.abc import Iterator, Sequence
from typing import Any

from nodepools._model.display import Listing
from nodepools._model.durations import Duration
from nodepools._model.info import PoolInfo
from nodepools._model.values import Value


def describe_each(handles: Sequence[Any], timeout: Duration) -> Iterator[tuple[str, Any]]:
    """Yield each handle's id, and its info or its error."""
    found = handles[0]._describe_all(handles, timeout) if handles else ()
    return zip((handle.id for handle in handles), found, strict=True)


def info_class(listing: Listing[Any]) -> type:
    """Return the class of its rows, or of what describing them gives."""
    kind = listing._row_class
    return kind if issubclass(kind, Value) else getattr(kind, "_info_class", PoolInfo)
