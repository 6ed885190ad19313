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


Cell: TypeAlias = str | Status | tuple["Cell", ...]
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
