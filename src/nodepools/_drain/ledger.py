"""Keeps the outlook and the journal in step with the snapshot, at the cost of what has changed."""

from collections.abc import Iterable

from nodepools._drain import release
from nodepools._drain.baseline import owner_in
from nodepools._drain.departure import DrainRequest
from nodepools._drain.evictor import Evictor
from nodepools._drain.foresight import ignores_cordon, not_stopping
from nodepools._drain.journal import Cause, Journal, Passage, Stage
from nodepools._drain.outlook import Outlook
from nodepools._drain.recovery import Recovery
from nodepools._drain.snapshot import Snapshot
from nodepools._kube import Node, Purpose
from nodepools._kube.budgets import Budget
from nodepools._kube.pods import Pod, Ref
from nodepools._kube.workloads import Workload
from nodepools._runtime import Context
from nodepools.events import DrainProgress, PodGone


class Ledger:
    def __init__(
        self,
        ctx: Context,
        snapshot: Snapshot,
        departure: DrainRequest,
        journal: Journal,
        evictor: Evictor,
    ) -> None:
        self._ctx = ctx
        self._snapshot = snapshot
        self._departure = departure
        self._journal = journal
        self._evictor = evictor
        self.outlook = Outlook(snapshot, departure, ctx.clock.time())
        self.stale = False
        """Whether the outlook must be worked out again."""
        self.undecided: dict[Ref, None] = {}
        """The workloads whose pods may have a new verdict, in the order in which that came up."""
        self.emptied: dict[str, Cause | None] = {}
        """The departing nodes that have no pod to lose, with what each still waits for."""
        self.unrecorded = set(self.outlook.departing)
        """The nodes whose cordon may not name all the workloads on them."""
        self.waiting_on_others: dict[Ref, None] = {}
        self.waiting_for_turn: dict[Ref, None] = {}
        self.arrivals = 0
        self.recovery = Recovery()
        self._changed: set[Ref] = set()
        for node in self.outlook.departing_nodes():
            stamps = node.cordon.missing_since if node.cordon and node.unschedulable else {}
            snapshot.baseline.missing_since |= {owner_in(key): at for key, at in stamps.items()}
        self.recovery.update(self.outlook, snapshot.baseline.ready, ctx.clock.time())
        self._touched = dict.fromkeys(pod.uid for pod in self.outlook.leaving)
        self._owners = {pod.owner for pod in self.outlook.leaving}
        self._under: dict[Ref, set[Ref]] = {}
        self._progress: DrainProgress | None = None
        snapshot.nodes.observers.append(self._see_node)
        snapshot.pods.observers.append(self._see_pod)
        snapshot.budgets.observers.append(self._see_budget)
        for store in snapshot.workloads.values():
            store.observers.append(self._see_workload)

    def touch(self, pod: Pod) -> None:
        self._touched[pod.uid] = self.undecided[pod.owner] = None

    def touch_all(self) -> None:
        """Have everything decided again, for the sake of what only time changes."""
        self._changed.update(self._snapshot.baseline.ready)
        for passage in self._journal.passages.values():
            self.undecided[passage.pod.owner] = None
            if self.stale or not passage.pod.live:
                self._touched[passage.pod.uid] = None

    def update(self) -> None:
        journal, now = self._journal, self._ctx.clock.time()
        if self.stale:
            self.touch_all()
            self.stale, self.outlook = False, Outlook(self._snapshot, self._departure, now)
            self._owners.update(pod.owner for pod in self.outlook.leaving)
            self._touched |= dict.fromkeys(pod.uid for pod in self.outlook.leaving)
        tier, departed = journal.tier, journal.departed
        touched, self._touched = self._touched, {}
        for uid in touched:
            self._follow(self._snapshot.pods.items.get(uid), journal.passages.get(uid), now)
        changed, self._changed = self._changed, set()
        self.reconsider(changed, anyway=bool(touched))
        frees_a_node = self._departure.policy.max_nodes and journal.departed > departed
        if frees_a_node or journal.tier is not tier:
            self.touch_all()
        self._review_nodes(now)
        left = len(journal.passages)
        if (progress := DrainProgress(left, left + journal.departed)) != self._progress:
            self._progress = progress
            self._ctx.emit(progress)

    def reconsider(self, owners: Iterable[Ref], *, anyway: bool = False) -> None:
        """Judge these workloads' health again, and then whatever waits on the outcome."""
        if self.recovery.update(self.outlook, owners, self._ctx.clock.time()) or anyway:
            self.undecided |= self.waiting_on_others
            self.waiting_on_others = {}

    def _follow(self, pod: Pod | None, passage: Passage | None, now: float) -> None:
        journal, outlook = self._journal, self.outlook
        if pod and outlook.must_leave(pod, now):
            passage = passage or self._enter(pod)
            passage.pod = pod
            if not pod.live:
                journal.begin(passage)
                self._evictor.confirm(passage)
            return
        if pod and pod.live and pod.node in outlook.departing and outlook.has_returned(pod):
            self._ctx.notice(ignores_cordon(pod))
        if passage is None or passage.stage is Stage.ASKED:  # Its answer will touch it again.
            return
        if pod and pod.live:
            journal.forget(passage)
            return
        if passage.stage is not Stage.WAITING:
            self._evictor.confirm(passage)
        if pod and outlook.is_abandoned(pod, now):
            self._ctx.notice(*not_stopping(outlook, pod))
        self._ctx.emit(PodGone(journal.close(passage, self._ctx.elapsed)))

    def _enter(self, pod: Pod) -> Passage:
        self.undecided[pod.owner] = None
        self.unrecorded.add(pod.node)
        for budget in self._snapshot.budgets_of(pod):
            self._under.setdefault(budget.key, set()).add(pod.owner)
        return self._journal.enter(pod, self.outlook.tier(pod))

    def _review_nodes(self, now: float) -> None:
        outlook, nodes, busy = self.outlook, self._snapshot.nodes.items, self._journal.on_node
        self.emptied = {
            name: release.last_wait(outlook, nodes[name], now)
            for name in outlook.departing
            if not busy[name] and name in nodes
        }

    def _see_node(self, old: Node | None, new: Node | None) -> None:
        self.arrivals += old is None
        if old is None or new is None or _identity(old) != _identity(new):
            self.stale = True
        elif new.name not in self.outlook.departing:
            self.stale |= _offer(old) != _offer(new)
            is_parked_too = self._departure.purpose is new.cordoned_for is Purpose.PARK
            if is_parked_too and not old.cordon:  # Two parks end as one park of both would.
                self._snapshot.baseline.judged.clear()
        elif old.cordon != new.cordon:
            self.outlook.read_cordon(new)
            self._changed.update(map(owner_in, new.cordon.ready_before if new.cordon else ()))
        else:
            self.stale |= old.ready != new.ready

    def _see_pod(self, old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)):
            self._changed.add(pod.owner)
            if pod.node in self.outlook.departing:
                self.touch(pod)
                newcomer = pod.owner not in self._owners and not self.outlook.belongs_to_node(pod)
                self.stale |= newcomer and self.outlook.must_leave(pod, self._ctx.clock.time())
            elif pod.owner in self._owners:
                self.undecided[pod.owner] = None
        if new and new.node in self.outlook.others.cordons and not (old and old.node):
            self.stale = True  # It was placed just before that cordon, and will move again.

    def _see_budget(self, old: Budget | None, new: Budget | None) -> None:
        if old and new and (old.selector, old.rule) == (new.selector, new.rule):
            self.stale |= old.failure != new.failure
            self.undecided |= dict.fromkeys(sorted(self._under.get(new.key, ())))
        else:
            self.stale = True

    def _see_workload(self, old: Workload | None, new: Workload | None) -> None:
        self.stale |= bool(new and new.unreadable)
        if not (old and old.key in self._snapshot.baseline.ready):
            return
        if new is None or _demand(old) != _demand(new):
            self._changed.add(old.key)
            self.undecided[old.key] = None
            self.stale |= new is None or old.own_replicas != new.own_replicas


def _identity(node: Node) -> tuple[object, ...]:
    return node.uid, node.labels, node.unreadable


def _offer(node: Node) -> tuple[object, ...]:
    moves = node.cordon and node.cordon.ready_before
    return node.ready, node.unschedulable, node.taints, node.allocatable, moves


def _demand(workload: Workload) -> tuple[object, ...]:
    return workload.replicas, workload.surge, workload.refusal
