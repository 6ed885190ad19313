"""What a display consists of, in any medium. Every string in here is text, never markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from nodepools._display.timeline import Timeline
from nodepools._model.findings import Finding


class Tone(Enum):
    GOOD = auto()
    BUSY = auto()
    BAD = auto()
    QUIET = auto()


@dataclass(frozen=True)
class Status:
    text: str
    tone: Tone


Cell: TypeAlias = str | Status


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[Cell]]
    columns: Sequence[str] = ()
    """Without them, each row's first cell is its label."""


@dataclass(frozen=True)
class Findings:
    findings: Sequence[Finding]


@dataclass(frozen=True)
class Remark:
    text: str


Block: TypeAlias = Table | Findings | Timeline | Remark


@dataclass(frozen=True)
class Card:
    title: str
    status: Status | None = None
    subject: str = ""
    """The id of what it is about."""
    blocks: Sequence[Block] = ()
