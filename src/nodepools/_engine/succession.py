"""Which pool succeeds another when the caller names none, and what a new one is called."""

import itertools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from nodepools._engine.nodes import checked_nodes, nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.record import can_grow, is_in, is_retired
from nodepools._kube import Purpose
from nodepools._model.errors import NotFoundError
from nodepools._model.info import Phase, State
from nodepools.provider import PoolState
from nodepools.provider.marks import generation_of, replaces


async def find_successor(old: PoolScope, listing: Sequence[PoolState]) -> PoolState | None:
    """Return the pool that is taking the place of `old`, or has taken it."""

    def rank(pool: PoolState) -> tuple[bool, bool, int]:
        """Rollbacks leave several. The latest is being filled, or serves, or counts highest."""
        rests = is_retired(pool, old.capabilities) or is_in(pool, [Phase.PARKING, Phase.PARKED])
        return is_in(pool, [Phase.RESTORING]), not rests, generation_of(pool.marks)

    staying = (each for each in _made_for(old, listing) if each.state is not State.DELETING)
    latest = max(staying, key=rank, default=None)
    if latest is None or is_in(latest, [Phase.RESTORING]):
        return latest
    if not old.absence:
        with suppress(NotFoundError):  # A twin may have emptied it since it was read.
            await old.refresh()
    return None if await is_in_service(old) else latest


async def is_in_service(old: PoolScope) -> bool:
    """Whether no `replace` has emptied it, or it has come back since, or only its name has."""
    if old.absence or old.deleting or old.state.state is State.STOPPED:
        return False
    record, retired = old.standing_record, is_retired(old.state, old.capabilities)
    if record and record.phase is Phase.PARKED:
        return not retired
    if nodes := nodes_of(old.machines, await checked_nodes(old.cluster, [old])):
        purposes = Purpose if retired else (Purpose.REPLACE, Purpose.DELETE)
        return {node.cordoned_for for node in nodes}.isdisjoint(purposes)
    return can_grow(old.state.sizing, old.capabilities)


def name_successor(old: PoolScope, listing: Sequence[PoolState]) -> tuple[str, int]:
    """Return a free name for a clone of `old`, and the generation that it counts."""
    rules = (old.cluster.ref.connector.ids.pool.pattern, old.state.clone_names)

    def fits(name: str) -> bool:
        return all(re.fullmatch(rule, name) for rule in rules)

    taken = {each.spec.name.casefold() for each in listing}
    last = max(generation_of(each.marks) for each in (old.state, *_made_for(old, listing)))
    stem, prefix = _split(old.state)
    names = ((_numbered(stem, prefix, n, fits), n) for n in itertools.count(last + 1))
    return next(each for each in names if each[0].casefold() not in taken)


def _made_for(old: PoolScope, listing: Sequence[PoolState]) -> list[PoolState]:
    key = old.ref.key if old.absence else old.state.key
    return [each for each in listing if replaces(each.marks, key)]


def _split(pool: PoolState) -> tuple[str, str]:
    """Return a name less its generation, and any `v` before that. Other numbers mean something."""
    name, generation = pool.spec.name, generation_of(pool.marks)
    ours = re.fullmatch(rf"(.+?)-?(v?){generation}", name) if generation > 1 else None
    return (ours[1], ours[2]) if ours else (name, "")


def _numbered(stem: str, prefix: str, generation: int, fits: Callable[[str], bool]) -> str:
    """Return `blue-2`, or after a digit `m5-v2`, with the stem cut as far as it takes."""
    hyphen = "-" if fits("a-a") else ""
    stem = "".join(each if fits(f"a{each}a") else hyphen for each in stem)
    cuts = (stem[:length].strip("-_") for length in range(len(stem), 0, -1))
    names = (
        f"{cut}{hyphen}{'v' if cut[-1:].isdigit() or stem[-1].isdigit() else prefix}{generation}"
        for cut in cuts
    )
    return next(filter(fits, names), f"pool{generation}")
