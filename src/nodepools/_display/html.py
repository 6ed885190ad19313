"""Cards for a notebook.

Styles are inline, since an untrusted notebook loses its style sheets. Text keeps the theme's own
colour, and every other colour reads on both light and dark.
"""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, tostring

from nodepools._display.cards import Bar, Block, Card, Cell, Faint, Status, Strong, Table, Tone
from nodepools._display.text import duration
from nodepools._display.timeline import Timeline, longest_wait
from nodepools._model.results import PodMove
from nodepools._model.values import printable

_TINTS = {
    Tone.GOOD: "rgba(46,160,67,0.28)",
    Tone.BUSY: "rgba(230,159,0,0.32)",
    Tone.BAD: "rgba(240,60,50,0.34)",
    Tone.QUIET: "rgba(128,128,128,0.24)",
}
_FILLS = {Tone.GOOD: "#3b8fd9", Tone.BUSY: "#e69f00", Tone.BAD: "#e5533d"}
_COLOURS = ("#3b8fd9", "#e69f00", "#cc79a7", "#1fa583", "#d55e00", "#8c8c8c", "#8f6ee0", "#a3b018")
_CELL = "text-align:left;vertical-align:top;padding:3px 18px 3px 0;border:0;max-width:none"
_RULE = "border-bottom:1px solid rgba(128,128,128,0.4)"
_EMPHASES: dict[type, str] = {Strong: "font-weight:bold", Faint: "opacity:0.7"}
_UNBROKEN = "white-space:nowrap"
_LONGEST_UNBROKEN = 48


def draw(card: Card) -> str:
    return _frame(
        card, [_tag("div", [_block(b)], "margin-top:8px;overflow-x:auto") for b in card.blocks]
    )


def draw_progress(title: str, elapsed: str, share: float | None, lines: Iterable[str]) -> str:
    filled = {} if share is None else {"value": f"{share:.3f}"}
    bar = _tag("progress", "", "width:260px", **filled)
    return _frame(Card(title, None, elapsed), [bar, *(_tag("div", line) for line in lines)])


def _tag(name: str, content: str | list[Element], style: str = "", **attributes: str) -> Element:
    element = Element(name, attributes | ({"style": style} if style else {}))
    if isinstance(content, str):
        element.text = printable(content)
    else:
        element.extend(content)
    return element


def _frame(card: Card, body: list[Element]) -> str:
    heading = _tag("div", [_cell(tuple(card.heading))], "font-size:14px;word-spacing:2px")
    frame = _tag("div", [heading, *body], "font-size:13px;line-height:1.5")
    # The classes keep MathJax from typesetting what stands between two dollar signs.
    frame.set("class", "nodepools tex2jax_ignore mathjax_ignore")
    return tostring(frame, encoding="unicode", method="html")


def _cell(cell: Cell | Element) -> Element:
    match cell:
        case Status(text, tone):
            shape = f"padding:1px 8px;border-radius:9px;{_UNBROKEN}"
            return _tag("span", text, f"background-color:{_TINTS[tone]};{shape}")
        case Bar():
            return _meter(cell)
        case tuple():
            return _tag("span", [_cell(each) for part in cell for each in (part, " ")])
        case str():
            return _tag("span", cell, _EMPHASES.get(type(cell), ""))
    return cell


def _meter(bar: Bar) -> Element:
    def fill(share: float, opacity: float) -> Element:
        place = f"position:absolute;left:0;top:0;height:10px;width:{min(share, 1):.1%}"
        return _tag("span", "", f"{place};background-color:{_FILLS[bar.tone]};opacity:{opacity}")

    before = bar.share if bar.before is None else min(bar.before, bar.share)
    track = "display:inline-block;position:relative;width:72px;height:10px"
    fills = [fill(bar.share, 0.45), fill(before, 1)]
    return _tag("span", fills, f"{track};background-color:{_TINTS[Tone.QUIET]}")


def _block(block: Block) -> Element:
    if isinstance(block, Table):
        return _table(block.rows, block.columns)
    return _timeline(block) if isinstance(block, Timeline) else _cell(block)


def _table(rows: Iterable[Iterable[Cell | Element]], columns: Iterable[str]) -> Element:
    def row(cells: list[Element]) -> Element:
        return _tag("tr", cells, "background:none;border:0")

    def data(content: Element) -> Element:
        """A browser would break a name or a zone at each hyphen."""
        is_short = len("".join(content.itertext())) <= _LONGEST_UNBROKEN
        return _tag("td", [content], f"{_CELL};{_UNBROKEN}" if is_short else _CELL)

    head = [_tag("th", column, f"{_CELL};{_RULE};{_UNBROKEN}") for column in columns]
    body = [row([data(_cell(cell)) for cell in cells]) for cells in rows]
    parts = [_tag("thead", [row(head)] if head else [], "border:0"), _tag("tbody", body)]
    style = "border-collapse:collapse;table-layout:auto;margin:0;font-size:13px;color:inherit"
    return _tag("table", parts, style)


def _timeline(timeline: Timeline) -> Element:
    def row(move: PodMove) -> list[Cell | Element]:
        pod, took = (_tag("span", each, _UNBROKEN) for each in (move.pod, timeline.took(move)))
        return [pod, _bar(timeline, move), took, longest_wait(move)]

    key = "padding-left:5px;margin-right:14px;border-left:10px solid "
    legend = [_tag("span", code, key + _colour(timeline, code)) for code in timeline.codes]
    table = _table(map(row, timeline.moves), ["Pod", "Timeline", "Gone after", "Longest wait"])
    return _tag("div", [table, _tag("div", legend, "margin-top:4px")])


def _bar(timeline: Timeline, move: PodMove) -> Element:
    stretches = []
    for hold in move.holds:
        start, end = timeline.place(hold)
        place = f"position:absolute;left:{start:.2%};width:{end - start:.2%};min-width:2px"
        style = f"{place};height:12px;background-color:{_colour(timeline, hold.code)}"
        tooltip = f"{duration(hold.end - hold.start)} on {move.node}: {hold.reason}"
        stretches.append(_tag("div", "", style, title=printable(tooltip)))
    return _tag("div", stretches, "position:relative;width:200px;height:12px;margin-top:4px")


def _colour(timeline: Timeline, code: str) -> str:
    return _COLOURS[timeline.codes.index(code) % len(_COLOURS)]
