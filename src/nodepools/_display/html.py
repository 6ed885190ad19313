"""Cards for a notebook.

Styles are inline, since an untrusted notebook loses its style sheets. Text keeps the theme's own
colour, and every other colour reads on both light and dark.
"""

from collections.abc import Iterable
from html import escape

from nodepools._display.cards import Block, Card, Cell, Findings, Remark, Status, Table, Tone
from nodepools._display.text import duration, unnamed_objects
from nodepools._display.timeline import Timeline, longest_wait
from nodepools._model.findings import Finding
from nodepools._model.results import PodMove
from nodepools._model.values import printable

_TINTS = {
    Tone.GOOD: "rgba(46,160,67,0.28)",
    Tone.BUSY: "rgba(230,159,0,0.32)",
    Tone.BAD: "rgba(240,60,50,0.34)",
    Tone.QUIET: "rgba(128,128,128,0.24)",
}
_COLOURS = ("#3b8fd9", "#e69f00", "#cc79a7", "#1fa583", "#d55e00", "#8c8c8c", "#8f6ee0", "#a3b018")
_CELL = "text-align:left;vertical-align:top;padding:3px 18px 3px 0;border:0;max-width:none"
_RULE = "border-bottom:1px solid rgba(128,128,128,0.4)"
_QUIET = "opacity:0.7"


class _Markup(str):
    """HTML that `_tag` made. Any other string is escaped on its way into an element."""


def _tag(name: str, *children: str, **attributes: str) -> _Markup:
    inside = "".join(c if isinstance(c, _Markup) else escape(printable(c)) for c in children)
    pairs = "".join(f' {k.rstrip("_")}="{escape(printable(v))}"' for k, v in attributes.items())
    return _Markup(f"<{name}{pairs}>{inside}</{name}>")


def draw(card: Card) -> str:
    heading = _heading(card.title, card.status, card.subject)
    return _frame(heading, *(_tag("div", _block(b), style="margin-top:8px") for b in card.blocks))


def draw_progress(title: str, elapsed: str, share: float | None, lines: Iterable[str]) -> str:
    filled = {} if share is None else {"value": f"{share:.3f}"}
    bar = _tag("progress", style="width:260px", **filled)
    return _frame(_heading(title, None, elapsed), bar, *(_tag("div", line) for line in lines))


def _frame(*parts: str) -> str:
    # The classes keep MathJax from typesetting what stands between two dollar signs.
    classes = "nodepools tex2jax_ignore mathjax_ignore"
    return str(_tag("div", *parts, class_=classes, style="font-size:13px;line-height:1.5"))


def _heading(title: str, status: Status | None, aside: str) -> _Markup:
    name = _tag("strong", title, style="font-size:14px;margin-right:8px")
    badge = [_tag("span", _cell(status), style="margin-right:8px")] if status else []
    return _tag("div", name, " ", *badge, " ", _tag("span", aside, style=_QUIET))


def _cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    shape = "padding:1px 8px;border-radius:9px;white-space:nowrap"
    return _tag("span", cell.text, style=f"background-color:{_TINTS[cell.tone]};{shape}")


def _block(block: Block) -> str:
    match block:
        case Table(rows, columns):
            return _table([[_cell(cell) for cell in row] for row in rows], list(columns))
        case Findings(findings):
            return _table([_finding(finding) for finding in findings], [])
        case Timeline():
            return _timeline(block)
        case Remark(text):
            return text


def _table(rows: list[list[str]], columns: list[str]) -> _Markup:
    def row(cells: Iterable[str]) -> _Markup:
        return _tag("tr", *cells, style="background:none;border:0")

    def line(first: str, *rest: str) -> _Markup:
        is_label = not columns and not isinstance(first, _Markup)
        label = _tag("td", first, style=f"{_CELL};{_QUIET}" if is_label else _CELL)
        return row([label, *(_tag("td", cell, style=_CELL) for cell in rest)])

    head = row(
        _tag("th", column, style=f"{_CELL};{_RULE};white-space:nowrap") for column in columns
    )
    return _tag(
        "table",
        _tag("thead", head, style="border:0") if columns else "",
        _tag("tbody", *(line(*cells) for cells in rows)),
        style="border-collapse:collapse;table-layout:auto;margin:0;font-size:13px;color:inherit",
    )


def _finding(finding: Finding) -> list[str]:
    weight = Status("blocks", Tone.BAD) if finding.blocking else Status("note", Tone.BUSY)
    lines = [_tag("div", _tag("strong", finding.code), " ", finding.message)]
    if objects := unnamed_objects(finding):
        lines.append(_tag("div", objects, style=_QUIET))
    if finding.fix:
        lines.append(_tag("div", f"Fix: {finding.fix}"))
    return [_cell(weight), _tag("div", *lines)]


def _timeline(timeline: Timeline) -> _Markup:
    rows = [
        [
            _unbroken(move.pod),
            _bar(timeline, move),
            _unbroken(timeline.took(move)),
            longest_wait(move),
        ]
        for move in timeline.moves
    ]
    swatch = "display:inline-block;width:10px;height:10px;margin-right:5px;background-color:"
    legend = [
        _tag(
            "span",
            _tag("span", style=swatch + _colour(timeline, code)),
            code,
            style="margin-right:14px",
        )
        for code in timeline.codes
    ]
    table = _table(rows, ["Pod", "Timeline", "Gone after", "Longest wait"])
    return _tag("div", table, _tag("div", *legend, style="margin-top:4px"))


def _unbroken(text: str) -> _Markup:
    return _tag("span", text, style="white-space:nowrap")


def _bar(timeline: Timeline, move: PodMove) -> _Markup:
    stretches = []
    for hold in move.holds:
        start, end = timeline.place(hold)
        place = f"position:absolute;left:{start:.2%};width:{end - start:.2%};min-width:2px"
        style = f"{place};height:12px;background-color:{_colour(timeline, hold.code)}"
        tooltip = f"{duration(hold.end - hold.start)} on {move.node}: {hold.reason}"
        stretches.append(_tag("div", title=tooltip, style=style))
    return _tag("div", *stretches, style="position:relative;width:260px;height:12px;margin-top:4px")


def _colour(timeline: Timeline, code: str) -> str:
    return _COLOURS[timeline.codes.index(code) % len(_COLOURS)]
