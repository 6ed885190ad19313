"""Telling the pool or cluster that a handle first saw from a later one of the same name."""

from collections.abc import Set
from dataclasses import dataclass
from enum import Enum, auto

from nodepools._model.info import State
from nodepools.provider import PoolState


class Match(Enum):
    SAME = auto()
    SUSPECT = auto()
    """It looks new, but an upgrade could look the same."""
    OTHER = auto()


@dataclass
class Identity:
    """What a handle remembers between calls. Nothing here is needed to resume one."""

    uid: str | None = None
    groups: Set[str] = frozenset()
    name: str | None = None
    """Known once it has been seen."""
    seen_ready: bool = False
    """It was seen past its creation."""
    deleting: bool = False
    """A delete was under way at the last read."""
    delete_began: bool = False
    delete_failed: bool = False
    gone: bool = False

    def compare_uid(self, uid: str) -> Match:
        self.uid = self.uid or uid
        return Match.SAME if uid == self.uid else Match.OTHER

    def compare(self, pool: PoolState) -> Match:
        """Judge a pool that was just read, and bind to it if it is the first."""
        if pool.uid is not None:
            match = self.compare_uid(pool.uid)
        elif self.gone:
            match = Match.OTHER
        elif self.seen_ready and pool.state is State.CREATING:
            match = self._looks_new()
        else:
            match = self.compare_groups(pool.groups)
        if match is Match.SAME:
            self.name = pool.spec.name
            self._follow(pool.state)
        return match

    def compare_groups(self, groups: Set[str]) -> Match:
        """A group is `NAME` or `NAME#UNIQUE_ID`. Where either lacks the id, the name decides."""
        known = {each.partition("#")[0]: each for each in self.groups}
        groups = {known.get(each, each) for each in groups}
        names = {each.partition("#")[0] for each in groups}
        if groups and self.groups and self.groups.isdisjoint(groups | names):
            return self._looks_new()
        self.groups = groups or self.groups
        return Match.SAME

    def note_absence(self) -> None:
        self.gone = self.name is not None

    def note_delete(self) -> None:
        self.deleting, self.delete_began, self.delete_failed = True, True, False

    def _looks_new(self) -> Match:
        return Match.OTHER if self.deleting else Match.SUSPECT

    def _follow(self, state: State) -> None:
        self.seen_ready |= state not in (State.CREATING, State.DELETING)
        if state is State.DELETING:
            self.note_delete()
        elif state is State.FAILED and self.delete_began:
            self.deleting, self.delete_began, self.delete_failed = False, False, True
        elif state is not State.UPDATING:  # If that read was stale, the next one sets it again.
            self.deleting = False
