"""Cards for a terminal, and as plain text."""

import io
import math
from collections.abc import Iterator
from itertools import cycle

from rich.console import Console, Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from nodepools._display.cards import Block, Card, Cell, Findings, Remark, Status, Table, Tone
from nodepools._display.text import unnamed_objects
from nodepools._display.timeline import Timeline, longest_wait
from nodepools._model.results import PodMove
from nodepools._model.values import printable

_STYLES = {Tone.GOOD: "green", Tone.BUSY: "yellow", Tone.BAD: "bold red", Tone.QUIET: "dim"}
# The shapes differ too, for logs and for those who cannot tell the colours apart.
_STROKES = tuple(zip("█░▒▓=+#~", cycle(["blue", "yellow", "magenta", "cyan", "red"])))
_BAR = 28
_UNWRAPPED = 100_000


def text(cell: Cell, style: str = "") -> Text:
    """The one way for a string onto the screen: rich would read a bare one as markup."""
    if isinstance(cell, Status):
        return text(cell.text, _STYLES[cell.tone])
    return Text.assemble((printable(cell), style), overflow="fold")


def draw(card: Card) -> RenderableType:
    heading = [text(card.title, "bold"), text(card.status or ""), text(card.subject, "dim")]
    parts: list[RenderableType] = [Text("  ", overflow="fold").join(filter(None, heading))]
    for index, block in enumerate(card.blocks):
        if index:
            parts.append(Text())
        parts.append(indented(draw_block(block)))
    return Group(*parts)


def as_text(card: Card) -> str:
    """Return it with no colour and no wrapping, as logs and `grep` want it."""
    page = io.StringIO()
    Console(file=page, width=_UNWRAPPED, color_system=None, force_jupyter=False).print(draw(card))
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def indented(part: RenderableType, by: int = 2) -> RenderableType:
    grid = Grid.grid()
    grid.add_column(width=by, no_wrap=True)
    grid.add_row("", part)
    return grid


def draw_block(block: Block) -> RenderableType:
    match block:
        case Table(rows, columns):
            grid = _grid()
            if columns:
                grid.add_row(*(text(column, "dim") for column in columns))
            for first, *rest in rows:
                grid.add_row(text(first, "" if columns else "dim"), *map(text, rest))
            return grid
        case Findings():
            return _findings(block)
        case Timeline():
            return _timeline(block)
        case Remark():
            return text(block.text)


def _grid() -> Grid:
    return Grid.grid(padding=(0, 2))


def _findings(block: Findings) -> RenderableType:
    grid = _grid()
    grid.add_column(no_wrap=True)
    for finding in block.findings:
        weight = Status("blocks", Tone.BAD) if finding.blocking else Status("note", Tone.BUSY)
        headline = text(f"[{finding.code}] ", "bold") + text(finding.message)
        grid.add_row(text(weight), headline)
        if objects := unnamed_objects(finding):
            grid.add_row("", text(objects, "dim"))
        if finding.fix:
            grid.add_row("", text(f"Fix: {finding.fix}"))
    return grid


def _timeline(timeline: Timeline) -> RenderableType:
    grid = _grid()
    grid.add_column()
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True, justify="right")
    for move in timeline.moves:
        grid.add_row(text(move.pod), _bar(timeline, move), text(timeline.took(move), "dim"))
    legend = Text("  ").join(
        text(*_stroke(timeline, code)) + text(f" {code}", "dim") for code in timeline.codes
    )
    last = timeline.moves[-1]
    return Group(grid, legend, text(f"The last pod's longest wait: {longest_wait(last)}", "dim"))


def _bar(timeline: Timeline, move: PodMove) -> Text:
    cells = [Text(" ")] * _BAR
    for hold in move.holds:
        for index in _cells(*timeline.place(hold)):
            cells[index] = text(*_stroke(timeline, hold.code))
    return Text().join(cells)


def _cells(start: float, end: float) -> Iterator[int]:
    first = min(math.floor(start * _BAR), _BAR - 1)
    yield from range(first, max(round(end * _BAR), first + 1))


def _stroke(timeline: Timeline, code: str) -> tuple[str, str]:
    return _STROKES[timeline.codes.index(code) % len(_STROKES)]
