"""What a display consists of, in any medium. Every string in here is text, never markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from nodepools._display.timeline import Timeline


class Tone(Enum):
    GOOD = auto()
    BUSY = auto()
    BAD = auto()
    QUIET = auto()


@dataclass(frozen=True)
class Status:
    text: str
    tone: Tone


class Strong(str):
    """Text that stands out."""


class Faint(str):
    """Text that stays in the background."""


@dataclass(frozen=True)
class Bar:
    """A share from 0 to 1, drawn as a meter."""

    share: float
    before: float | None = None
    """What it was, if the bar shows a change."""

    @property
    def tone(self) -> Tone:
        return Tone.BAD if self.share > 0.95 else Tone.BUSY if self.share > 0.8 else Tone.GOOD


Cell: TypeAlias = str | Status | Bar | tuple["Cell", ...]
"""The parts of a tuple stand side by side."""


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[Cell]]
    columns: Sequence[str] = ()


Block: TypeAlias = Table | Timeline | str


@dataclass(frozen=True)
class Card:
    title: str
    status: Status | None = None
    subject: str = ""
    """The id of what it is about."""
    blocks: Sequence[Block] = ()

    @property
    def heading(self) -> list[Cell]:
        return [each for each in (Strong(self.title), self.status, Faint(self.subject)) if each]


def labelled(label: str, values: Sequence[str]) -> list[tuple[str, str]]:
    """Return a row for each value, the first with the label."""
    return [(Faint("" if index else label), value) for index, value in enumerate(values)]
