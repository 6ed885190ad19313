"""The pods that an operator is about to create again. Its resource need not say how many."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from nodepools._kube import Object, Pod, Ref
from nodepools._kube.quantities import moment

TIME_TO_RESTART = 120.0
# An operator may have created the successor before the kubelet has reported the stop.
_KUBELET_LAG = 2.0


class Stop(NamedTuple):
    """A pod was told to stop."""

    namespace: str
    name: str
    uid: str
    node: str
    at: float
    """At the earliest."""
    lag: float = 0
    """How much later it may have been."""

    @classmethod
    def parse(cls, event: Object) -> Self:
        """Read a kubelet's `Killing` event, which outlives the pod."""
        pod, meta, kubelet = event["involvedObject"], event["metadata"], event.get("source") or {}
        at = (moment(event.get("lastTimestamp") or meta["creationTimestamp"]) or 0) - _KUBELET_LAG
        names = (meta["namespace"], pod.get("name", ""), pod.get("uid", ""))
        return cls(*names, kubelet.get("host", ""), at, _KUBELET_LAG)

    def may_have_led_to(self, pod: Pod) -> bool:
        """Times are in whole seconds. One that was Ready in the same second is no successor."""
        was_ready = pod.ready and (moment(pod.ready_changed) or 0) <= self.at + self.lag
        return (moment(pod.created) or 0) >= self.at and not was_ready


class Restarts:
    def __init__(self) -> None:
        self._stops: dict[Ref, dict[str, Stop]] = defaultdict(dict)

    def see_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Only the first deletion tells when: the kubelet's own moves the timestamp."""
        if new and new.due and not (old and old.due) and new.has_operator and not new.finite:
            stop = Stop(new.namespace, new.name, new.uid, new.node, new.due - new.grace_period)
            self._stops[new.owner][new.name] = stop

    def add(self, events: Iterable[Stop], pods: Iterable[Pod]) -> None:
        """An event names no owner, so go by the pods that are named alike."""
        owners: dict[object, set[Ref]] = defaultdict(set)
        running = set()
        for pod in pods:
            owners[_pattern(pod)].add(pod.owner)
            running.add(pod.uid)
        for stop in sorted(events, key=lambda each: each.at, reverse=True):
            if len(alike := owners[_pattern(stop)]) == 1 and stop.uid not in running:
                stops = self._stops[min(alike)]
                known = stops.setdefault(stop.name, stop)
                if known.uid != stop.uid and known.at < stop.at:
                    stops[stop.name] = stop

    def stops_of(self, owner: Ref) -> Mapping[str, Stop]:
        """Return the latest under each name."""
        return self._stops.get(owner, {})


def without_successor(stops: Iterable[Stop], live: Sequence[Pod], now: float) -> list[Stop]:
    """Return the recent ones for which there is no pod of the same name, and no later one."""
    recent = {stop.name: stop for stop in stops if now < stop.at + TIME_TO_RESTART}
    names = {pod.name for pod in live}
    gone = (stop for name, stop in recent.items() if name not in names)
    newest_last = sorted((p for p in live if p.name not in recent), key=lambda p: p.created or "")
    missing = []
    for stop in sorted(gone, key=lambda each: each.at, reverse=True):
        if newest_last and stop.may_have_led_to(newest_last[-1]):
            newest_last.pop()
        else:
            missing.append(stop)
    return missing


def _pattern(pod: Pod | Stop) -> tuple[str, str, int]:
    """`db-0` is like `db-12`, and `db-x7k2p` like `db-q9w4z`. None of them is like `db-client`."""
    stem, _, suffix = pod.name.rpartition("-")
    return pod.namespace, stem or suffix, 0 if suffix.isdecimal() else len(suffix)
