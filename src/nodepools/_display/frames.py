"""Tables as flat DataFrames. The columns follow from the rows' class, and never from the rows."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

from nodepools._display.handles import describe_each, info_class
from nodepools._model.display import Listing
from nodepools._model.durations import Duration
from nodepools._model.errors import MissingExtraError, NodePoolError
from nodepools._model.findings import Finding
from nodepools._model.values import Value

if TYPE_CHECKING:
    import pandas

_DTYPES: dict[object, tuple[str, str]] = {  # Without missing values, and with them.
    bool: ("bool", "boolean"),
    int: ("int64", "Int64"),
    float: ("float64", "float64"),
    datetime: ("datetime64[ns, UTC]", "datetime64[ns, UTC]"),
    timedelta: ("timedelta64[ns]", "timedelta64[ns]"),
}
_LEFT_OUT = ("raw", "detail")
_FIRST = ("name", "status")


def to_pandas(listing: Listing[Any], timeout: Duration) -> "pandas.DataFrame":
    try:
        import pandas
    except ModuleNotFoundError as error:
        message = "A DataFrame needs pandas. Install it with: pip install 'nodepools[pandas]'"
        raise MissingExtraError(message) from error

    rows: list[Any] = listing
    if not all(isinstance(row, Value) for row in rows):
        rows = [found for _, found in describe_each(listing, timeout)]
    for failure in (row for row in rows if isinstance(row, NodePoolError)):
        raise failure
    columns = {
        name: pandas.Series(values, dtype=dtype)
        for name, values, dtype in _columns(info_class(listing), rows)
    }
    return pandas.DataFrame({name: columns[name] for name in _FIRST if name in columns} | columns)


def _columns(
    kind: type, rows: list[Any], prefix: str = "", *, nullable: bool = False
) -> Iterator[tuple[str, list[Any], str]]:
    """Yield a name, values and a dtype for each field. One that is a value is spread out."""
    for name, hint in _attributes(kind).items():
        values = [None if row is None else getattr(row, name) for row in rows]
        choices = get_args(hint) if isinstance(hint, UnionType) else (hint,)
        may_lack = nullable or NoneType in choices
        if is_dataclass(held := choices[0]) and isinstance(held, type):
            yield from _columns(held, values, f"{prefix}{name}_", nullable=may_lack)
        elif held in _DTYPES:
            yield prefix + name, values, _DTYPES[held][may_lack]
        else:
            yield (
                prefix + name,
                [each if each is None else _text(each) for each in values],
                "string",
            )


def _attributes(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    stored = {each.name: hints[each.name] for each in fields(kind) if each.name not in _LEFT_OUT}
    derived = (each for each in vars(kind).items() if isinstance(each[1], property))
    return stored | {name: get_type_hints(each.fget)["return"] for name, each in derived}


def _text(value: object) -> str:
    match value:
        case Mapping():
            return ",".join(f"{key}={item}" for key, item in sorted(value.items()))
        case tuple():
            return ",".join(dict.fromkeys(map(_text, value)))
        case Finding():
            return str(value.code)
    return str(value)
