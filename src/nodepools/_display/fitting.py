"""Tables of nodes and workloads on a narrow terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.console import Console, ConsoleOptions, RenderResult

from nodepools._display import terminal, views
from nodepools._display.cards import Card, Cell, Faint, Table
from nodepools._display.handles import info_class
from nodepools._model.contents import NodeInfo, WorkloadInfo
from nodepools._model.display import Listing

_SPARE = ("Instance", None, "Version", "Type", "Kind", "Zone", "Age", "Budget", "Ready", "Pods")
"""The columns that can go, in that order. None stands for the faint parts of the cells."""


@dataclass(frozen=True)
class Fitted:
    """For rich, which tells the width only as it prints."""

    rows: Listing[Any]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        card = views.card(self.rows)
        if info_class(self.rows) in (NodeInfo, WorkloadInfo):
            card = fitted(card, options.max_width, "print")
        yield terminal.draw(card)


def fitted(card: Card, width: int, way_to_more: str) -> Card:
    """Drop what matters least until the table fits a terminal, which would fold every cell."""
    if not (card.blocks and isinstance(whole := card.blocks[0], Table)):
        return card
    rows = [dict(zip(whole.columns, row, strict=True)) for row in whole.rows]
    width_before = _width(rows)
    for spare in _SPARE:
        if _width(rows) <= width:
            break
        for row in rows:
            if spare is None:
                row.update({name: _without_asides(cell) for name, cell in row.items()})
            else:
                row.pop(spare, None)
    if _width(rows) == width_before:
        return card
    narrow = Table([list(row.values()) for row in rows], list(rows[0]))
    hint = Faint(f"A wider terminal, or {way_to_more}, shows more.")
    return replace(card, blocks=[narrow, *card.blocks[1:], hint])


def _width(rows: Sequence[Mapping[str, Cell]]) -> int:
    columns = ([name, *(row[name] for row in rows)] for name in rows[0])
    return sum(2 + max(terminal.text(cell).cell_len for cell in cells) for cells in columns)


def _without_asides(cell: Cell) -> Cell:
    return tuple(p for p in cell if not isinstance(p, Faint)) if isinstance(cell, tuple) else cell
