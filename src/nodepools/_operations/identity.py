"""Telling the pool or cluster that a handle first saw from a later one of the same name."""

from collections.abc import Set
from dataclasses import dataclass
from enum import Enum, auto

from nodepools._model.info import State
from nodepools.provider import PoolState


class Likeness(Enum):
    SAME = auto()
    SUSPECT = auto()
    """It looks new, but an upgrade could look the same."""
    OTHER = auto()


@dataclass
class Binding:
    """What a handle remembers between calls. Nothing here is needed to resume one."""

    uid: str | None = None
    groups: Set[str] = frozenset()
    name: str | None = None
    """Known once it has been seen."""
    matured: bool = False
    """It was seen past its creation."""
    doomed: bool = False
    """A delete was under way at the last look."""
    delete_began: bool = False
    delete_failed: bool = False
    gone: bool = False

    def compare_uid(self, uid: str) -> Likeness:
        self.uid = self.uid or uid
        return Likeness.SAME if uid == self.uid else Likeness.OTHER

    def compare(self, pool: PoolState) -> Likeness:
        """Judge a pool that was just read, and bind to it if it is the first."""
        if pool.uid is not None:
            likeness = self.compare_uid(pool.uid)
        elif self.gone:
            likeness = Likeness.OTHER
        elif self.matured and pool.state is State.CREATING:
            likeness = self._looks_new()
        else:
            likeness = self.compare_groups(pool.groups)
        if likeness is Likeness.SAME:
            self.name = pool.spec.name
            self._follow(pool.state)
        return likeness

    def compare_groups(self, groups: Set[str]) -> Likeness:
        """A group is `NAME` or `NAME#UNIQUE_ID`. Where either lacks the id, the name decides."""
        known = {each.partition("#")[0]: each for each in self.groups}
        groups = {known.get(each, each) for each in groups}
        names = {each.partition("#")[0] for each in groups}
        if groups and self.groups and self.groups.isdisjoint(groups | names):
            return self._looks_new()
        self.groups = groups or self.groups
        return Likeness.SAME

    def note_absence(self) -> None:
        self.gone = self.name is not None

    def note_delete(self) -> None:
        self.doomed, self.delete_began, self.delete_failed = True, True, False

    def _looks_new(self) -> Likeness:
        return Likeness.OTHER if self.doomed else Likeness.SUSPECT

    def _follow(self, state: State) -> None:
        self.matured |= state not in (State.CREATING, State.DELETING)
        if state is State.DELETING:
            self.note_delete()
        elif state is State.FAILED and self.delete_began:
            self.doomed, self.delete_began, self.delete_failed = False, False, True
        elif state is not State.UPDATING:  # If that read was stale, the next one dooms it again.
            self.doomed = False
