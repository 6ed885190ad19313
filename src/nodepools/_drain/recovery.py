"""What became of the workloads that were moved, taken together."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from nodepools._drain import health
from nodepools._drain.outlook import Outlook
from nodepools._drain.shortage import (
    Condition,
    Shortage,
    ailments,
    lacks_a_pod,
    lacks_only_time,
    live_pods,
    shortage_of,
)
from nodepools._kube.pods import Pod, Ref
from nodepools._kube.quantities import moment
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import counted

_SEVERAL = 2
_LONG_SHUTDOWN = 120.0


class Recovery:
    def __init__(self) -> None:
        self.shortages: dict[Ref, Shortage] = {}
        self.failing: set[Ref] = set()
        self.down: set[Ref] = set()
        """The workloads with no Ready pod, whose replacement is about to show how moves go."""
        self.recovered: set[Ref] = set()
        """Those that are whole, with a new pod on a node that stays."""
        self._recovered_by_sort: dict[tuple[bool, bool], set[Ref]] = defaultdict(set)

    @property
    def is_halted(self) -> bool:
        """Whether all that has been seen of the nodes that stay is failure."""
        return len(self.failing) >= _SEVERAL and not self.recovered

    def forbids_outage_in(self, namespace: str) -> bool:
        """Whether enough are down for good already, or the namespace admits no pod."""
        failing = [self.shortages[owner] for owner in self.failing]
        refused = any(each.refusal and each.owner.namespace == namespace for each in failing)
        return refused or sum(not each.serving for each in failing) >= _SEVERAL

    def precedents(self, outlook: Outlook, pod: Pod) -> int:
        """Return how many workloads like this pod's have recovered."""
        return len(self._recovered_by_sort[_sort_of(outlook, pod)])

    def update(self, outlook: Outlook, owners: Iterable[Ref], now: float) -> bool:
        """Look at these workloads again. Return whether that matters to any other."""
        changed = False
        for owner in owners:
            if owner in outlook.baseline.ready:
                before = self._standing(owner)
                self._update(outlook, owner, now)
                changed |= before != self._standing(owner)
        return changed

    def awaited(self, outlook: Outlook, nodes: Collection[str]) -> list[Shortage]:
        """Return the shortages for which these nodes, or some that have vanished, are kept."""
        homes = outlook.baseline.homes
        others = outlook.departing.difference(nodes) if self.shortages else set()
        return [each for owner, each in self.shortages.items() if not homes[owner] <= others]

    def failures(self, outlook: Outlook, now: float, *, needs_any: bool = False) -> list[Shortage]:
        """Return the shortages that waiting will not end.

        An app may depend on a moved database, or with `needs_any` on any moved workload.
        """
        failed = [each for each in self.shortages.values() if each.condition is Condition.FAILED]
        if not failed or now - last_return(outlook, of_any=needs_any) >= health.CRASH_PATIENCE:
            return failed
        # An app crashes while its database moves, and is restarted only after a pause.
        return [e for e in failed if not any(p.crashing for p in live_pods(outlook, e.owner))]

    def is_under_way(self) -> bool:
        return len(self.shortages) > len(self.failing)

    def _standing(self, owner: Ref) -> tuple[bool, ...]:
        groups = (self.shortages, self.failing, self.down, self.recovered)
        return tuple(owner in group for group in groups)

    def _update(self, outlook: Outlook, owner: Ref, now: float) -> None:
        snapshot, baseline = outlook.snapshot, outlook.baseline
        if lacks_a_pod(outlook, owner, now):
            baseline.missing_since.setdefault(owner, now)
        else:
            baseline.missing_since.pop(owner, None)
            snapshot.refusals.pop(owner, None)
        self.shortages.pop(owner, None)
        for group in (self.failing, self.down, self.recovered, *self._recovered_by_sort.values()):
            group.discard(owner)
        pods = snapshot.replicas_of(owner)
        if shortage := shortage_of(outlook, owner, now):
            self.shortages[owner] = shortage
            told = (pod.due - pod.grace_period for pod in pods if pod.due)
            if shortage.condition > Condition.RECOVERING:
                self.failing.add(owner)
            elif not shortage.serving and now - max(told, default=now) < _LONG_SHUTDOWN:
                self.down.add(owner)
            return
        serving = [pod for pod in pods if health.is_available(snapshot, pod, now)]
        has_left = not baseline.homes[owner] <= {pod.node for pod in pods if pod.live}
        is_replaced = any(
            p.node not in outlook.departing and baseline.is_older_than(p) for p in serving
        )
        if (has_left or is_replaced) and len(serving) >= baseline.ready[owner] > 0:
            self.recovered.add(owner)
            self._recovered_by_sort[_sort_of(outlook, serving[0])].add(owner)


def unhealthy(outlook: Outlook, shortage: Shortage, way_back: str, *, blocking: bool) -> Finding:
    owner = shortage.owner
    message = f"{owner.title} has {shortage.serving} of {counted(shortage.wanted, 'pod')} Ready."
    waiver = f'allow "workload-unhealthy:{owner.namespace}/{owner.name}"'
    is_coming = shortage.condition is Condition.RECOVERING or (
        shortage.condition is Condition.FAILING and lacks_only_time(outlook, owner, outlook.now)
    )
    first = "Allow more time" if is_coming else "Mend that"
    fix = f"{first} and call again, {way_back}or {waiver}."
    message = f"{message} {ailments(outlook, owner)}".strip()
    return Finding(FindingCode.WORKLOAD_UNHEALTHY, message, (str(owner),), fix, blocking)


def not_recovered(outlook: Outlook, shortage: Shortage, *, blocking: bool = False) -> Finding:
    undo = "restore" if outlook.departure.precedes_removal else "uncordon"
    is_there = not outlook.baseline.homes[shortage.owner].isdisjoint(outlook.departing)
    way_back = f"call {undo}() to put its old nodes back in service, " if is_there else ""
    return unhealthy(outlook, shortage, way_back, blocking=blocking)


def last_return(outlook: Outlook, *, of_any: bool) -> float:
    """Return when a moved pod that keeps state, or any moved pod, last became Ready."""
    snapshot = outlook.snapshot
    pods = (pod for owner in outlook.baseline.ready for pod in snapshot.pods_of(owner))
    back = (pod for pod in pods if health.is_available(snapshot, pod, outlook.now))
    times = (moment(pod.ready_changed) or 0 for pod in back if of_any or _keeps_state(pod))
    return max((each for each in times if each >= outlook.baseline.since), default=0)


def _sort_of(outlook: Outlook, pod: Pod) -> tuple[bool, bool]:
    """A web server's move says little of a database's, whose disk must follow it."""
    return _keeps_state(pod), outlook.baseline.ready.get(pod.owner) == 1


def _keeps_state(pod: Pod) -> bool:
    return pod.has_identity or bool(pod.claims)
