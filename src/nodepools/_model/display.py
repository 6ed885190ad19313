"""What IPython, rich and pandas get. Nothing that draws is imported until something is drawn."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar, overload

from nodepools._model.durations import Duration
from nodepools._model.findings import Finding
from nodepools._model.lookup import row_named, rows_named
from nodepools._model.values import Value

if TYPE_CHECKING:
    import pandas
    from rich.console import RenderableType

T = TypeVar("T")


class Shown:
    """Has a table. Drawing a handle makes requests, so `repr` and `str` never draw one."""

    def _repr_html_(self) -> str:
        from nodepools._display import html, views

        return html.draw(views.card(self))

    def __rich__(self) -> "RenderableType":
        from nodepools._display import terminal, views

        return terminal.draw(views.card(self))


class Printed(Shown):
    """A value, whose table takes no request and so serves as its `str` too."""

    def __str__(self) -> str:
        from nodepools._display import terminal, views

        return terminal.as_text(views.card(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Listing(Shown, list[T]):
    """A list that shows as one table. Its slices are tables too, and a name picks a row.

    Args:
        rows: Handles, or values such as `NodeInfo`.
        of: Their class, which gives an empty table its columns.
        findings: Why the rows may be incomplete, such as a missing RBAC permission.
    """

    def __init__(
        self, rows: Iterable[T] = (), of: type | None = None, findings: Iterable[Finding] = ()
    ) -> None:
        super().__init__(rows)
        self._of = of or object
        self.findings = tuple(findings)

    @property
    def _row_class(self) -> type:
        return type(self[0]) if self else self._of

    @overload
    def __getitem__(self, key: SupportsIndex | str, /) -> T: ...
    @overload
    def __getitem__(self, key: slice, /) -> "Listing[T]": ...
    def __getitem__(self, key: SupportsIndex | str | slice, /) -> "T | Listing[T]":
        if isinstance(key, slice):
            return Listing(super().__getitem__(key), self._row_class, self.findings)
        return row_named(self, key) if isinstance(key, str) else super().__getitem__(key)

    def __contains__(self, row: object, /) -> bool:
        return bool(rows_named(self, row)) if isinstance(row, str) else super().__contains__(row)

    def __str__(self) -> str:
        if not issubclass(self._row_class, Value):  # Drawing handles would make requests.
            return repr(self)
        from nodepools._display import terminal, views

        return terminal.as_text(views.card(self))

    def __rich__(self) -> "RenderableType":
        from nodepools._display import fitting

        return fitting.Fitted(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def to_pandas(self, *, timeout: Duration = 60.0) -> "pandas.DataFrame":
        """Return a flat DataFrame, with the same columns and dtypes whatever the rows hold.

        Handles are described first, within `timeout`. If one cannot be, its error is raised.
        """
        from nodepools._display import frames

        return frames.to_pandas(self, timeout)
