"""How Ready each workload was before it was moved. It is kept on the nodes, or with a park."""

import math
from collections import defaultdict
from collections.abc import Mapping

from nodepools._kube import Pod, Ref
from nodepools._kube.quantities import moment

_CLOCK_SKEW = 2.0


class Baseline:
    def __init__(self) -> None:
        self.ready: dict[Ref, int] = {}
        self.homes: dict[Ref, set[str]] = defaultdict(set)
        """The cordoned nodes on which each had a pod."""
        self.api_versions: dict[str, str] = {}
        """For each custom kind."""
        self.missing_since: dict[Ref, float] = {}
        """For each workload that lacks a pod, since when nothing has stood in its way."""
        self.unplaced: set[Ref] = set()
        """Those of which the plan said that they may have nowhere to go."""
        self.judged: set[Ref] = set()
        """Those on which this call's plan has had its say."""
        self.since = math.inf
        """When the first node was cordoned."""
        self.patient_until = -math.inf
        """Until when a pod may be Pending because of a Node that is going, or has just gone."""
        self.reopened_at = -math.inf
        """When a pool that makes nodes for pending pods was let to again."""

    def add(
        self, ready: Mapping[str, int], api_versions: Mapping[str, str], node: str = ""
    ) -> None:
        """Take in stored counts. The highest is from before the first eviction."""
        self.api_versions |= api_versions
        for key, count in ready.items():
            owner = owner_in(key)
            self.ready[owner] = max(count, self.ready.get(owner, 0))
            self.homes[owner].add(node)

    def is_older_than(self, pod: Pod) -> bool:
        return (moment(pod.created) or 0) >= self.since - _CLOCK_SKEW

    def may_have_counted(self, pod: Pod) -> bool:
        return (moment(pod.created) or 0) <= self.since + _CLOCK_SKEW


def key_of(owner: Ref) -> str:
    return "/".join(owner)


def owner_in(key: str) -> Ref:
    kind, _, rest = key.partition("/")
    return Ref(kind, *rest.partition("/")[::2])
