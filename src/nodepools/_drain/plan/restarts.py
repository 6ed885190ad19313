"""The pods that an operator is about to create again. Its resource need not say how many."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from nodepools._kube import Object, Pod, Ref
from nodepools._kube.quantities import moment

_TIME_TO_RESTART = 120.0


class Stop(NamedTuple):
    """A pod was told to stop."""

    name: str
    node: str
    at: float

    @classmethod
    def parse(cls, event: Object) -> Self:
        """Read a kubelet's `Killing` event, which outlives the pod."""
        seen = event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]
        node = (event.get("source") or {}).get("host", "")
        return cls(event["involvedObject"].get("name", ""), node, moment(seen) or 0)


class Restarts:
    def __init__(self) -> None:
        self._stops: dict[Ref, dict[str, Stop]] = defaultdict(dict)

    def see_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.due and new.has_operator and not new.finite:
            self._note(new.owner, Stop(new.name, new.node, new.due - new.grace_period))

    def add(self, stops: Iterable[Stop], neighbours: Sequence[Pod]) -> None:
        """An event names no owner, so go by the pods in its namespace that are named alike."""
        owners: dict[str, set[Ref]] = defaultdict(set)
        for pod in neighbours:
            owners[_stem(pod.name)].add(pod.owner)
        for stop in stops:
            if len(alike := owners[_stem(stop.name)]) == 1:
                self._note(min(alike), stop)

    def stops_of(self, owner: Ref) -> dict[str, Stop]:
        return self._stops.get(owner, {})

    def _note(self, owner: Ref, stop: Stop) -> None:
        stops = self._stops[owner]
        stops[stop.name] = max(stop, stops.get(stop.name, stop), key=lambda each: each.at)


def expected_back(stops: Iterable[Stop], live: Sequence[Pod], now: float) -> int:
    """Return how many have stopped a moment ago, and have no successor by name or by age."""
    recent = {stop.name: stop.at for stop in stops if now < stop.at + _TIME_TO_RESTART}
    created = {pod.name: moment(pod.created) or 0 for pod in live}
    gone = sorted((at for name, at in recent.items() if name not in created), reverse=True)
    newest_last = sorted(at for name, at in created.items() if name not in recent)
    missing = 0
    for at in gone:
        if newest_last and newest_last[-1] >= at:
            newest_last.pop()
        else:
            missing += 1
    return missing


def _stem(name: str) -> str:
    return name.rpartition("-")[0] or name
