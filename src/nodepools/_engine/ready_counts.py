"""How Ready some workloads were, as a ConfigMap keeps it for a pool whose nodes are gone."""

import json
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, Self

from nodepools._drain import Baseline, key_of
from nodepools._engine.config_map import ConfigMap
from nodepools._kube.nodes import maps_to

ABANDONED_AFTER = 24 * 3600.0
_FORMAT = 1


class ReadyCounts(NamedTuple):
    at: float
    incarnation: str | None
    ready_before: Mapping[str, int]
    api_versions: Mapping[str, str]
    cordons: Mapping[str, float] = MappingProxyType({})
    """If it is a copy of their counts: by each node's UID, when it was cordoned."""

    def encode(self) -> str:
        stored = {key: value for key, value in self._asdict().items() if value or key != "cordons"}
        return json.dumps({"v": _FORMAT, **stored}, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self | None:
        """Return None for an entry that is damaged, or in a format that is new to us."""
        try:
            match stored := json.loads(text):
                case {
                    "v": 1,
                    "at": int() | float() as at,
                    "incarnation": str() | None as incarnation,
                    "ready_before": ready,
                    "api_versions": apis,
                } if maps_to(int, ready) and maps_to(str, apis):
                    if maps_to(int | float, cordons := stored.get("cordons", {})):
                        return cls(at, incarnation, ready, apis, cordons)
        except ValueError:
            pass
        return None

    def plus(self, more: Baseline) -> Self:
        counts = {key_of(owner): count for owner, count in more.ready.items()}
        return self._replace(
            ready_before={**counts, **self.ready_before},
            api_versions={**more.api_versions, **self.api_versions},
        )

    def add_to(self, baseline: Baseline) -> None:
        baseline.add(self.ready_before, self.api_versions)
        baseline.since = min(baseline.since, self.at)


def is_from_before(stored: ConfigMap, key: str, moment: float) -> bool:
    """Whether no call has added to it since. One that has may be emptying the pool anew."""
    counts = ReadyCounts.decode(stored.data.get(key, ""))
    return counts is None or max([counts.at, *counts.cordons.values()]) <= moment


def counts_in(stored: ConfigMap, key: str, incarnation: str | None) -> ReadyCounts | None:
    """Return what is stored under `key`, unless that is about an earlier pool of the same name."""
    if key not in stored.data:
        return None
    if not (counts := ReadyCounts.decode(stored.data[key])):
        raise stored.unreadable(key)
    return counts if counts.incarnation == incarnation else None
