"""Which of a group's processes we have suspended. A tag tells them from anyone else's."""

from dataclasses import dataclass
from typing import Self

from nodepools.provider import MARK_PREFIX, Json
from nodepools_eks.errors import unknown_tag
from nodepools_eks.suspension import tag_on

TAG = MARK_PREFIX + "suspended"
LAUNCH, REBALANCE = "Launch", "AZRebalance"
RESIZERS = frozenset({"ScheduledActions", "AlarmNotification"})
"""These would change the size under a drain, or wake a parked group."""

_KNOWN = RESIZERS | {LAUNCH, REBALANCE}
_PAUSED = "paused"


@dataclass(frozen=True)
class Suspended:
    paused: bool = False
    """If not, only rebalancing can be ours: it stays off for as long as the zones are uneven."""
    ours: frozenset[str] = frozenset()

    @classmethod
    def on(cls, pool: str, group: Json) -> Self:
        if (text := tag_on(group, TAG)) is None:
            return cls()
        version, *words = text.split(".")
        if version != "v1" or not {*words} <= {*_KNOWN, _PAUSED}:
            raise unknown_tag(pool, TAG, text)
        return cls(_PAUSED in words, _KNOWN.intersection(words))

    def encode(self) -> str | None:
        words = [_PAUSED] * self.paused + sorted(self.ours)
        return ".".join(["v1", *words]) if words else None
