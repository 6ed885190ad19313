"""Our marks as tags, which AWS adds by one request and removes by another."""

from collections.abc import Callable, Mapping
from functools import partial

from nodepools.provider import Change, PoolState


def next_mark(
    state: PoolState,
    marks: Mapping[str, str],
    tag: Callable[[dict[str, str]], None],
    untag: Callable[[list[str]], None],
) -> Change | None:
    if added := dict(marks.items() - state.marks.items()):
        return Change("write its record", partial(tag, added))
    if removed := sorted(state.marks.keys() - marks.keys()):
        return Change("remove its record", partial(untag, removed))
    return None
