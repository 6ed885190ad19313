"""An error in IPython: what it found, and which of the user's lines met it."""

import linecache
import sys
from dataclasses import replace
from traceback import walk_tb
from types import FrameType

from nodepools._display import terminal, views
from nodepools._display.cards import Cell, Faint, Table
from nodepools._display.tracebacks import is_hidden
from nodepools._model.errors import NodePoolError


def render(error: NodePoolError) -> list[str]:
    card = views.card(error)
    frames = [
        _frame(frame, line)
        for frame, line in walk_tb(error.__traceback__)
        if not (is_hidden(frame) or str(frame.f_globals.get("__name__")).startswith("IPython."))
    ]
    blocks = [*card.blocks, *map(Faint, getattr(error, "__notes__", ())), Table(frames)]
    card = replace(card, title=f"{type(error).__name__}: {error.message}", blocks=blocks)
    return terminal.as_text(card, colour=True).splitlines()


def _frame(frame: FrameType, line: int) -> tuple[Cell, Cell]:
    file = frame.f_code.co_filename
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    name_of = getattr(getattr(shell, "compile", None), "format_code_name", lambda file: None)
    place = " ".join(name_of(file) or ("File", file))
    return Faint(f"{place}, line {line}"), linecache.getline(file, line).strip()
