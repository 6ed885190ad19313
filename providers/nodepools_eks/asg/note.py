"""What a pause has done to a group. A tag tells that from anyone else's doing."""

from dataclasses import dataclass
from typing import Self

from nodepools.provider import MARK_PREFIX, Json
from nodepools_eks.errors import unknown_tag
from nodepools_eks.groups import tag_on

TAG = MARK_PREFIX + "suspended"
LAUNCH, REBALANCE = "Launch", "AZRebalance"
RESIZERS = frozenset({"ScheduledActions", "AlarmNotification"})
"""These would change the size under a drain, or wake a parked group."""
PROCESSES = RESIZERS | {LAUNCH, REBALANCE, "InstanceRefresh"}

_PAUSED, _ROOM = "paused", "room"


@dataclass(frozen=True)
class Note:
    paused: bool = False
    """If not, only rebalancing can be ours: it stays off for as long as the zones are uneven."""
    ours: frozenset[str] = frozenset()
    """The processes that we have suspended."""
    room: bool = False
    """Whether we have set the bounds one apart, so that a machine can go."""

    @classmethod
    def on(cls, pool: str, group: Json) -> Self:
        if (text := tag_on(group, TAG)) is None:
            return cls()
        version, *words = text.split(".")
        if version != "v1" or not {*words} <= {*PROCESSES, _PAUSED, _ROOM}:
            raise unknown_tag(pool, TAG, text)
        return cls(_PAUSED in words, PROCESSES.intersection(words), _ROOM in words)

    def encode(self) -> str | None:
        flags = {_PAUSED: self.paused, _ROOM: self.room}
        words = [word for word, is_set in flags.items() if is_set] + sorted(self.ours)
        return ".".join(["v1", *words]) if words else None
