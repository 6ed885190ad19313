"""A second copy of a parked pool's marks, in the cluster, where no infrastructure tool looks.

Such a tool takes our tags for drift, and removes them.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

from nodepools._engine import changes
from nodepools._engine.briefly import briefly
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.config_map import PARKED, ConfigMap
from nodepools._engine.identity import Identity, Match
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.record import is_in, looks_parked
from nodepools._engine.stored_keys import of_gone_pools, own_key, owner_of
from nodepools._kube.nodes import maps_to
from nodepools._model.errors import NodePoolError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Phase
from nodepools._runtime import RetryableError
from nodepools.provider import Change, PoolState
from nodepools.provider.marks import (
    DETAIL,
    EMPTY,
    RECORD,
    RETIRED,
    is_legible,
    read_record,
    with_record,
)

_FORMAT = 1
_TIME_TO_PRUNE = 30.0
_PARK = (Phase.PARKING, Phase.PARKED)
_COPIED = (RECORD, DETAIL, RETIRED, EMPTY)
_LOSS = "The record has no copy in the cluster, so it is lost if another tool removes our tags"


class _Copy(NamedTuple):
    incarnation: str | None
    groups: Sequence[str]
    marks: Mapping[str, str]

    @classmethod
    def of(cls, pool: PoolState) -> Self | None:
        marks = {key: value for key, value in pool.marks.items() if key in _COPIED}
        if is_in(pool, _PARK) and (record := read_record(marks)):
            marks = with_record(marks, replace(record, phase=Phase.PARKED))  # It will be, if used.
        elif EMPTY not in marks or pool.sizing.size:
            return None
        return cls(pool.uid, sorted(pool.groups), marks)

    def encode(self) -> str:
        return json.dumps({"v": _FORMAT, **self._asdict()}, separators=(",", ":"), sort_keys=True)

    @classmethod
    def decode(cls, text: str) -> Self | None:
        """Return None for one that is damaged, or in a format that is new to us."""
        with suppress(ValueError):
            match json.loads(text):
                case {"v": 1, "incarnation": str() | None as uid, "groups": [*groups], "marks": m}:
                    if maps_to(str, m) and all(isinstance(each, str) for each in groups):
                        return cls(uid, groups, m)
        return None

    def is_of(self, pool: PoolState) -> bool:
        return Identity(self.incarnation, frozenset(self.groups)).compare(pool) is Match.SAME


# Writing


async def update(pool: PoolScope) -> None:
    """Copy the marks of a pool that is parked or about to be, and else remove its copy."""
    copy = _Copy.of(pool.state)
    if (setback := await _write(pool, copy)) and copy and RECORD in copy.marks:
        pool.ctx.notice(replace(setback, objects=(pool.id,), blocking=False))


async def remove(pool: PoolScope) -> None:
    await _write(pool, None)


async def _write(pool: PoolScope, copy: _Copy | None) -> Finding | None:
    """Return why it cannot be done."""
    key = _key(pool.cluster, own_key(pool.state))
    if not (stored := await _read(pool.cluster)):
        return Finding(FindingCode.NO_KUBERNETES, f"{_LOSS}: the API server is out of reach.")
    if key in stored.data and not _Copy.decode(stored.data[key]):
        return stored.unreadable(key).findings[0]
    if not stored.refusal:
        await stored.write({key: copy.encode() if copy else None})
    return stored.refusal


async def prune(cluster: ClusterScope) -> None:
    """Remove what is kept for pools that are gone, by whoever's doing."""
    ctx, stored = cluster.ctx, ConfigMap(cluster, PARKED, _LOSS, retries=False)
    await briefly(cluster, stored.read)
    owners = {owner_of(key) for key in stored.data if key == _key(cluster, owner_of(key))}
    ours = [key for key in stored.data if owner_of(key) in owners]

    async def remove_orphans() -> None:
        with suppress(NodePoolError, RetryableError):  # The call's own work is done.
            managed = await cluster.with_retry(cluster.list_pools)
            await stored.write(dict.fromkeys(await of_gone_pools(cluster, ours, managed)))

    if ours:
        await ctx.within(min(_TIME_TO_PRUNE, ctx.deadline.remaining / 2), remove_orphans())


# Reading


async def recover(pools: Sequence[PoolScope]) -> None:
    """Have those that have lost their marks show them again, until they are next read."""
    if (bare := [*filter(_may_have_lost, pools)]) and (stored := await _read(bare[0].cluster)):
        for pool in bare:
            _recover(pool, stored)


async def recover_briefly(pools: Sequence[PoolScope]) -> None:
    """The same, for a read that must do without Kubernetes too."""
    if bare := [*filter(_may_have_lost, pools)]:
        stored = ConfigMap(bare[0].cluster, PARKED, _LOSS, retries=False)
        await briefly(bare[0].cluster, stored.read)
        for pool in bare:
            _recover(pool, stored)


async def put_back(pool: PoolScope) -> None:
    """Write the record that `recover` found to the pool, so that all goes on as if never lost."""

    async def next_change() -> Change | None:
        marks = _with_lost(pool, pool.lost_marks)
        return await changes.set_marks(pool, marks, "put back its record")

    if RECORD in pool.lost_marks:
        await pool.reconcile(next_change)


def _recover(pool: PoolScope, stored: ConfigMap) -> None:
    copy = _Copy.decode(stored.data.get(_key(pool.cluster, own_key(pool.state)), ""))
    if copy and copy.is_of(pool.state):
        marks = _with_lost(pool, copy.marks)
        if marks != pool.state.marks:
            pool.lost_marks, pool.state = copy.marks, replace(pool.state, marks=marks)


def _may_have_lost(pool: PoolScope) -> bool:
    """A pool that someone has woken is never judged by its copy."""
    state = pool.state
    was_found_empty = is_in(state, _PARK) and not _recorded_size(state.marks)
    is_bare = RECORD not in state.marks or was_found_empty
    return is_bare and not pool.deleting and looks_parked(state.sizing, pool.capabilities)


def _with_lost(pool: PoolScope, lost: Mapping[str, str]) -> Mapping[str, str]:
    """A park that could not read the copy takes the pool for one that was always empty."""
    own = pool.state.marks
    if not _may_have_lost(pool) or ({RECORD, EMPTY} & {*own} and not _recorded_size(lost)):
        return own
    return {key: value for key, value in own.items() if key not in (DETAIL, EMPTY)} | dict(lost)


def _recorded_size(marks: Mapping[str, str]) -> int:
    record = read_record(marks) if is_legible(marks) else None
    return record.size if record else 0


async def _read(cluster: ClusterScope) -> ConfigMap | None:
    """Return None if there is no way to the API server, which a pool with no machine can spare."""
    stored = ConfigMap(cluster, PARKED, _LOSS)
    if cluster.state.serves_kubernetes and not cluster.lacks_kubernetes:
        try:
            await stored.read()
            return stored
        except NodePoolError:
            cluster.lacks_kubernetes = True
    return None


def _key(cluster: ClusterScope, pool: str) -> str:
    """It names the cluster, since a kubeconfig or a backup may bring another's copies near."""
    return f"{pool}.record.{hashlib.sha256(cluster.state.uid.encode()).hexdigest()[:8]}"
