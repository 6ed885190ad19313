"""Which pod of a drain waited for what."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from nodepools._display.text import duration
from nodepools._model.results import Hold, PodMove


@dataclass(frozen=True)
class Timeline:
    moves: Sequence[PodMove]
    """In the order in which they ended. Each has a hold."""
    start: float
    end: float
    codes: Sequence[str]
    """Each kind of wait, beginning with a pod's own shutdown. Its place decides its colour."""

    @classmethod
    def of(cls, moves: Sequence[PodMove], most: int) -> Self:
        """Keep the `most` pods that ended last, since they decided how long the drain took."""
        kept = sorted(moves, key=lambda move: (move.holds[-1].end, move.pod))[-most:]
        holds = [hold for move in kept for hold in move.holds]
        codes = dict.fromkeys([kept[0].holds[-1].code, *(hold.code for hold in holds)])
        return cls(kept, min(h.start for h in holds), max(h.end for h in holds), list(codes))

    def place(self, hold: Hold) -> tuple[float, float]:
        """Return where a hold begins and ends, from 0 to 1."""
        span = (self.end - self.start) or 1.0
        return (hold.start - self.start) / span, (hold.end - self.start) / span

    def took(self, move: PodMove) -> str:
        return duration(move.holds[-1].end - self.start)


def longest_wait(move: PodMove) -> str:
    return max(move.holds, key=lambda hold: hold.end - hold.start).reason
