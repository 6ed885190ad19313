"""What IPython and rich look for. Nothing that draws is imported until something is drawn."""

from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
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
    """A list of pools or of clusters, which shows as one table."""
