"""Finding a row of a table by its name, or by as much of its id as tells it from the others."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, TypeVar

from nodepools._model.errors import InvalidInputError
from nodepools._model.values import listed

T = TypeVar("T")


class RowNameError(InvalidInputError, KeyError):
    """No row has the name, or several have."""


def row_named(rows: Sequence[T], name: str) -> T:
    found = rows_named(rows, name)
    if len(found) > 1:
        ids = listed(map(_id, found))
        raise RowNameError(f"{name!r} fits {len(found)} rows. Give more of its id: {ids}.")
    if not found:
        names = list(dict.fromkeys(map(_name, rows)))
        close = get_close_matches(name.strip().lower(), names, n=1, cutoff=0.8)
        hint = f"Did you mean {close[0]}?" if close else f"It has {listed(names, 10) or 'none'}."
        raise RowNameError(f"The table has no row named {name!r}. {hint}")
    return found[0]


def rows_named(rows: Sequence[T], name: str) -> list[T]:
    """`web`, `shop/web` and `deployment/web` all name `deployment/shop/web`."""
    name = name.strip().rstrip("/")
    *homes, last = name.split("/")

    def fits(row: Any) -> bool:
        *path, end = _id(row).split("/")
        parts = map(str.casefold, path)
        is_named = last in (_name(row), end) and all(home.casefold() in parts for home in homes)
        return is_named or name in _aliases(row)

    return [row for row in rows if fits(row)]


def _id(row: Any) -> str:
    if hasattr(row, "namespace"):
        return f"{row.kind.lower()}/{row.namespace}/{row.name}"
    return str(row.id if hasattr(row, "id") else row.name)


def _name(row: Any) -> str:
    """A handle on a cluster has only an id."""
    return str(row.name if hasattr(row, "name") else row.id.rpartition("/")[2])


def _aliases(row: Any) -> set[str]:
    """A node also goes by what kubectl's `-o name` and a shell's prompt call it."""
    if not hasattr(row, "provider_id"):
        return set()
    return {f"node/{row.name}", host_name(row.name), row.provider_id} - {""}


def host_name(node: str) -> str:
    """On ACK, a node's name is its region and its address, and has no domain to drop."""
    host, _, rest = node.partition(".")
    return node if rest[:1].isdigit() else host
