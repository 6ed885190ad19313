"""What a park left without a node. It is kept in the cluster, since the nodes are gone."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

from nodepools._drain import Baseline, Consent, DrainPolicy, DrainRequest, key_of, until_back
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.node_groups import as_group, growing_groups
from nodepools._engine.record import is_retired
from nodepools._kube import API_SERVER, ApiError, Purpose
from nodepools._kube.client import Object, answer_or_refusal
from nodepools._kube.nodes import maps_to
from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding, FindingCode
from nodepools.provider import Capabilities, PoolState
from nodepools.provider.marks import RECORD

_NAME = "nodepools-parked"
_COLLECTION = "/api/v1/namespaces/kube-system/configmaps"
_FORMAT = 1
_TOGETHER = 3600.0
"""Pools that were parked within this time of each other may need each other."""


class Entry(NamedTuple):
    at: float
    incarnation: str | None
    ready_before: Mapping[str, int]
    api_versions: Mapping[str, str]

    def encode(self) -> str:
        return json.dumps({"v": _FORMAT, **self._asdict()}, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self | None:
        """Return None for an entry that is damaged, or in a format that is new to us."""
        try:
            match json.loads(text):
                case {
                    "v": 1,
                    "at": int() | float() as at,
                    "incarnation": str() | None as incarnation,
                    "ready_before": ready,
                    "api_versions": apis,
                } if maps_to(int, ready) and maps_to(str, apis):
                    return cls(at, incarnation, ready, apis)
        except ValueError:
            pass
        return None

    def plus(self, more: Baseline) -> Self:
        counts = {key_of(owner): count for owner, count in more.ready.items()}
        return self._replace(
            ready_before={**counts, **self.ready_before},
            api_versions={**more.api_versions, **self.api_versions},
        )


async def remember(cluster: ClusterScope, pool: PoolState, left_behind: Baseline) -> None:
    if (stored := await _read(cluster)) is not None:
        first = Entry(cluster.ctx.clock.time(), pool.uid, {}, {})
        entry = (_entry(stored, pool) or first).plus(left_behind).encode()
        await _write(cluster, stored, {pool.key: entry})


async def blockers(cluster: ClusterScope, pool: PoolState) -> list[Finding]:
    """Refuse, before any change, an entry that could only be overwritten unread."""
    try:
        await was_parked(cluster, pool)
    except BlockedError as error:
        return list(error.findings)
    return []


async def was_parked(cluster: ClusterScope, pool: PoolState) -> bool | None:
    """Return whether a park has emptied the pool since its last restore, if we may know."""
    stored = await _read(cluster)
    return None if stored is None else _entry(stored, pool) is not None


async def forget(cluster: ClusterScope, pool: PoolState) -> None:
    """Drop what an earlier park left, if the pool was woken by other means than `restore`."""
    if stored := await _read(cluster):
        await _write(cluster, stored, {pool.key: None})


async def verify(cluster: ClusterScope, restored: Sequence[PoolState], consent: Consent) -> None:
    """Return once what ran on these pools at their park is Ready again."""
    stored = await _read(cluster) or {}
    own = {pool.key: entry for pool in restored if (entry := _entry(stored, pool))}
    changes: dict[str, str | None] = {pool.key: None for pool in restored}
    baseline = Baseline()
    for entry in own.values():
        baseline.add(entry.ready_before, entry.api_versions)
        baseline.since = min(baseline.since, entry.at)
    if baseline.ready:
        pools = await cluster.pools_if_allowed()
        partners = _parked_with(own, stored, pools or (), cluster.capabilities)
        request = DrainRequest(
            Purpose.DRAIN,
            lambda node: False,
            consent,
            DrainPolicy(),
            growing_groups(cluster, pools or ()),
            provisions_nodes=pools is None or cluster.state.provisions_nodes,
        )
        groups = [as_group(pool) for pool, _ in partners]
        rest = await until_back(cluster.ctx, cluster.kube, request, baseline, groups)
        changes |= {pool.key: entry.plus(rest).encode() for pool, entry in partners}
        changes |= dict.fromkeys(stored.keys() - {pool.key for pool in pools} if pools else ())
    await _write(cluster, stored, changes)


def _parked_with(
    own: Mapping[str, Entry],
    stored: Mapping[str, str],
    pools: Sequence[PoolState],
    capabilities: Capabilities,
) -> list[tuple[PoolState, Entry]]:
    def are_related(one: Entry, other: Entry) -> bool:
        shared = one.ready_before.keys() & other.ready_before.keys()
        return bool(shared) or abs(one.at - other.at) < _TOGETHER

    parked = (
        p
        for p in pools
        if RECORD in p.marks and p.key not in own and not is_retired(p, capabilities)
    )
    return [
        (pool, entry)
        for pool in parked
        if (entry := _entry(stored, pool)) and any(are_related(entry, e) for e in own.values())
    ]


def _entry(stored: Mapping[str, str], pool: PoolState) -> Entry | None:
    if pool.key not in stored:
        return None
    if entry := Entry.decode(stored[pool.key]):
        return entry if entry.incarnation == pool.uid else None
    message = f"{pool.key} in the ConfigMap {_NAME} is damaged, or from a newer nodepools."
    fix = "Upgrade nodepools, or remove that key."
    finding = Finding(
        FindingCode.UNREADABLE_RECORD, message, (f"configmap/kube-system/{_NAME}",), fix, True
    )
    raise BlockedError(message, findings=[finding])


async def _read(cluster: ClusterScope) -> dict[str, str] | None:
    """Return the entries by pool, or None if we may not know."""
    found = await _request(cluster, "GET", f"{_COLLECTION}/{_NAME}")
    return None if found is None else dict(found.get("data") or {})


async def _write(
    cluster: ClusterScope, stored: Mapping[str, str], changes: Mapping[str, str | None]
) -> None:
    """Each pool has its own key, so calls on different pools never overwrite each other."""
    if not (data := {key: text for key, text in changes.items() if stored.get(key) != text}):
        return
    while await _request(cluster, "PATCH", f"{_COLLECTION}/{_NAME}", {"data": data}) == {}:
        if await _request(cluster, "POST", _COLLECTION, {"metadata": {"name": _NAME}}) is None:
            return


async def _request(
    cluster: ClusterScope, method: str, path: str, body: object = None
) -> Object | None:
    """Return nothing if the ConfigMap is absent, and None, having said so, if we are refused."""

    send = partial(cluster.kube.request, method, path, body=body)
    answer = await cluster.ctx.fetch(API_SERVER, partial(answer_or_refusal, send))
    if isinstance(answer, ApiError):
        if (answer.says_absent and method != "POST") or answer.status == 409:
            return {}
        message = f"Whether what ran before a park comes back cannot be checked: {answer.said}"
        fix = f"Grant get, create and patch on the ConfigMap kube-system/{_NAME}."
        cluster.ctx.notice(Finding(FindingCode.MISSING_RIGHT, message, fix=fix))
        return None
    return answer
