"""Cards for a terminal, and as plain text."""

import io
import math
import sys
from collections.abc import Iterable
from itertools import cycle

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from nodepools._display.cards import Bar, Block, Card, Cell, Faint, Status, Strong, Table, Tone
from nodepools._display.timeline import Timeline, longest_wait
from nodepools._model.results import PodMove
from nodepools._model.values import printable

_STYLES = {Tone.GOOD: "green", Tone.BUSY: "yellow", Tone.BAD: "bold red", Tone.QUIET: "dim"}
# The shapes differ too, for logs and for those who cannot tell the colours apart.
_STROKES = tuple(zip("█░▒▓=+#~", cycle(["blue", "yellow", "magenta", "cyan", "red"])))
_IN_ASCII = str.maketrans("█░▒▓·→", "@-:%.>")
_BAR = 28
_METER = 8
_EMPHASES: dict[type, str] = {Strong: "bold", Faint: "dim"}
_UNWRAPPED = 100_000


def text(cell: Cell, style: str = "") -> Text:
    """The one way for a string onto the screen: rich would read a bare one as markup."""
    if isinstance(cell, Status):
        return text(cell.text, _STYLES[cell.tone])
    if isinstance(cell, Bar):
        return _meter(cell)
    if isinstance(cell, tuple):
        return Text(" ", overflow="fold").join(map(text, cell))
    return Text.assemble((printable(cell), _EMPHASES.get(type(cell), style)), overflow="fold")


def _meter(bar: Bar) -> Text:
    after = math.ceil(min(bar.share, 1) * _METER)
    before = after if bar.before is None else min(math.ceil(bar.before * _METER), after)
    filled = "█" * before + "▒" * (after - before)
    return Text.assemble((filled, _STYLES[bar.tone]), ("·" * (_METER - after), "dim"))


def draw(card: Card) -> RenderableType:
    parts: list[RenderableType] = [Text("  ", overflow="fold").join(map(text, card.heading))]
    for index, block in enumerate(card.blocks):
        if index:
            parts.append(Text())
        parts.append(indented(draw_block(block)))
    return Group(*parts)


def as_text(card: Card, *, colour: bool = False) -> str:
    """Return it with no wrapping, as logs, `grep` and copying want it."""
    page = io.StringIO()
    Console(
        file=page,
        width=_UNWRAPPED,
        color_system="standard" if colour else None,
        force_jupyter=False,
    ).print(draw(card))
    drawn = "\n".join(line.rstrip() for line in page.getvalue().splitlines())
    # Or `print` would fail where output is not Unicode, as in a pipe on Windows.
    is_unicode = (getattr(sys.stdout, "encoding", None) or "utf").lower().startswith("utf")
    return drawn if is_unicode else drawn.translate(_IN_ASCII)


def indented(part: RenderableType, by: int = 2) -> RenderableType:
    return Padding.indent(part, by)


def draw_block(block: Block) -> RenderableType:
    if isinstance(block, Table):
        header = [list(map(Faint, block.columns))] if block.columns else []
        return side_by_side(*(map(text, row) for row in (*header, *block.rows)))
    return _timeline(block) if isinstance(block, Timeline) else text(block)


def side_by_side(*rows: Iterable[RenderableType]) -> Grid:
    grid = Grid.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*row)
    return grid


def _timeline(timeline: Timeline) -> RenderableType:
    grid = side_by_side()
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
        start, end = timeline.place(hold)
        first = min(math.floor(start * _BAR), _BAR - 1)
        for index in range(first, max(round(end * _BAR), first + 1)):
            cells[index] = text(*_stroke(timeline, hold.code))
    return Text().join(cells)


def _stroke(timeline: Timeline, code: str) -> tuple[str, str]:
    return _STROKES[timeline.codes.index(code) % len(_STROKES)]
