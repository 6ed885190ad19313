"""Decides which objects a change concerns, and runs their controllers a moment later."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from nodepools.testing._kubernetes.embedded import budgets, cleanup, workloads
from nodepools.testing._kubernetes.embedded.scheduler import claims_of, schedule
from nodepools.testing._kubernetes.embedded.store import Change, Store
from nodepools.testing._kubernetes.kinds import KINDS
from nodepools.testing._kubernetes.objects import ApiError, Key, Object, dig
from nodepools.testing._timeline import Timeline

_LAG = 0.01
"""Real controllers trail the API too, and a client must not count on their being prompt."""

_WORKLOADS: dict[str, Callable[[Store, Object], None]] = {
    "Deployment": workloads.reconcile_deployment,
    "ReplicaSet": workloads.reconcile_replica_set,
    "StatefulSet": workloads.reconcile_stateful_set,
    "DaemonSet": workloads.reconcile_daemon_set,
    "Job": workloads.reconcile_job,
}
_CONTROLLERS = _WORKLOADS | {
    "PodDisruptionBudget": budgets.reconcile_budget,
    "Namespace": cleanup.reconcile_namespace,
    "PersistentVolumeClaim": cleanup.reconcile_claim,
    "PersistentVolume": cleanup.reconcile_volume,
}


class Controllers:
    def __init__(self, store: Store, timeline: Timeline) -> None:
        self._store = store
        self._timeline = timeline
        self._queue: dict[Key, None] = {}
        self._due = False

    def observe(self, change: Change) -> None:
        for key in self._concerned(change):
            self._enqueue(key)
        if change.after["kind"] == "PodDisruptionBudget":
            self._expire_disruptions(change)

    def _enqueue(self, key: Key) -> None:
        self._queue[key] = None
        if not self._due:
            self._due = True
            self._timeline.after(_LAG, self._run)

    def _expire_disruptions(self, change: Change) -> None:
        before, after = (dig(b, "status.disruptedPods", {}) for b in (change.before, change.after))
        if after.keys() - before.keys():
            key = change.after.key
            self._timeline.after(budgets.DISRUPTION_SECONDS + 1, lambda: self._enqueue(key))

    def _concerned(self, change: Change) -> Iterator[Key]:
        store, obj = self._store, change.after
        namespace = obj.namespace
        yield obj.key
        for state in filter(None, (change.before, obj)):
            yield from ((each["kind"], namespace, each["name"]) for each in state.owners)
            if obj["kind"] == "Pod":
                yield from (each.key for each in budgets.budgets_of(store, state))
        if obj.is_terminating:
            yield from (each.key for each in store.dependents(obj))
            yield "Namespace", "", namespace
        if obj["kind"] == "Pod":
            yield from (("PersistentVolumeClaim", namespace, claim) for claim in claims_of(obj))
        for kind in self._kinds_affected(change):
            scope = namespace if KINDS[kind].namespaced else ""
            yield from (each.key for each in store.all(kind, scope))

    @staticmethod
    def _kinds_affected(change: Change) -> list[str]:
        kind = change.after["kind"]
        if kind in _WORKLOADS:
            resized = dig(change.before, "spec.replicas") != dig(change.after, "spec.replicas")
            return ["PodDisruptionBudget"] if resized else []
        return {
            "Node": ["DaemonSet"],
            "PersistentVolume": ["PersistentVolumeClaim"],
            "PersistentVolumeClaim": ["PersistentVolume"],
        }.get(kind, [])

    def _run(self) -> None:
        try:
            while self._queue:
                batch, self._queue = self._queue, {}
                for key in batch:
                    with suppress(ApiError):  # Such as a pod refused by a terminating namespace.
                        self._collect_garbage(key)
                        self._reconcile(key)
                if not self._queue:
                    schedule(self._store)
        finally:
            self._due = False

    def _collect_garbage(self, key: Key) -> None:
        if obj := self._store.find(*key):
            cleanup.collect_garbage(self._store, obj)

    def _reconcile(self, key: Key) -> None:
        kind, obj = key[0], self._store.find(*key)
        if obj and kind in _CONTROLLERS and not (kind in _WORKLOADS and obj.is_terminating):
            _CONTROLLERS[kind](self._store, obj)
