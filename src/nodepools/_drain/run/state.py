"""Keeps the simulation and the queue in step with the snapshot, at the cost of what has changed."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from nodepools._drain.baseline import owner_in
from nodepools._drain.plan import obstacles
from nodepools._drain.plan.planner import ignores_cordon, not_stopping
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._drain.request import DrainRequest
from nodepools._drain.run import cordon
from nodepools._drain.run.queue import (
    NODE_TURN,
    QUEUED,
    EvictionQueue,
    PodEviction,
    Stage,
    WaitReason,
)
from nodepools._drain.run.recovery import Recovery
from nodepools._kube import Budget, Node, Object, Pod, Purpose, Ref, Store, Workload
from nodepools._kube.quantities import moment
from nodepools._runtime import Context
from nodepools.events import DrainProgress

_WAIT_REVIEW_INTERVAL = 0.05


class DrainState:
    def __init__(
        self, ctx: Context, snapshot: Snapshot, request: DrainRequest, queue: EvictionQueue
    ) -> None:
        self._ctx = ctx
        self.snapshot = snapshot
        self._request = request
        self.queue = queue
        self.sim = Simulation(snapshot, request, ctx.clock.time())
        self.stale = False
        """Whether the simulation must be worked out again."""
        self.undecided: dict[Ref, None] = {}
        """The workloads whose pods may have a new verdict, in the order in which that came up."""
        self.emptied: dict[str, WaitReason | None] = {}
        """The departing nodes that have no pod to lose, with what each still waits for.

        Others read it between updates, so a node is struck off as soon as it may not belong.
        """
        self.unrecorded = set(self.sim.departing)
        """The nodes whose cordon may not name all the workloads on them."""
        self.has_node_news = True
        """Whether any node has changed since the cordons were last checked."""
        self.reviewed_nodes: set[str] = set()
        self.reviewed_workloads: set[Ref] = set()
        """These two have been looked at since the actuator last did, and may need a patch."""
        self.waiting_on_others: dict[Ref, None] = {}
        self.waiting_for_turn: dict[Ref, None] = {}
        self.surged: dict[Ref, set[str]] = defaultdict(set)
        """Each Deployment that has been given a replica, with the UIDs of the nodes it was for."""
        self.arrivals = 0
        self.node_left_at = -math.inf
        """When this call last saw a drained Node go."""
        self.pods_gone = 0
        """How many pods of the workloads that move it has seen go from a node."""
        self.recovery = Recovery()
        self._changed = {workload.key for workload in snapshot.surged()}
        self._unreviewed = set(self.sim.departing)
        self._waits_reviewed_at = -math.inf
        self._waiting_for_node: dict[Ref, None] = {}
        self._busy_nodes: set[str] = set()
        for node in self.sim.departing_nodes():
            since = node.standing_cordon.missing_since if node.standing_cordon else {}
            for key, at in since.items():
                if not _has_made_a_pod(snapshot, owner_in(key), since=at):
                    snapshot.baseline.missing_since[owner_in(key)] = at
        self.recovery.update(self.sim, snapshot.baseline.ready, ctx.clock.time())
        self._touched = dict.fromkeys(pod.uid for pod in self.sim.leaving)
        self._owners = {pod.owner for pod in self.sim.leaving}
        self._under: dict[Ref, set[Ref]] = {}
        self._progress: DrainProgress | None = None
        snapshot.nodes.observers.append(self._see_node)
        snapshot.pods.observers.append(self._see_pod)
        snapshot.budgets.observers.append(self._see_budget)
        for store in snapshot.workloads.values():
            store.observers.append(self._see_workload)

    def touch(self, pod: Pod) -> None:
        self._touched[pod.uid] = self.undecided[pod.owner] = None
        self._unreviewed.add(pod.node)

    def touch_all(self) -> None:
        """Have everything decided again, for the sake of what only time changes."""
        self._changed.update(self.snapshot.baseline.ready, (w.key for w in self.snapshot.surged()))
        self._unreviewed |= self.sim.departing
        for eviction in self.queue.evictions.values():
            self.undecided[eviction.pod.owner] = None
            eviction.is_judged = False
            if self.stale or not eviction.pod.live:
                self._touched[eviction.pod.uid] = None

    def update(self, *, resimulate: bool = False) -> None:
        queue, now = self.queue, self._ctx.clock.time()
        self.stale |= resimulate
        if self.stale:
            self.touch_all()
            self.stale, self.sim = False, Simulation(self.snapshot, self._request, now)
            self._owners.update(pod.owner for pod in self.sim.leaving)
            self._touched |= dict.fromkeys(pod.uid for pod in self.sim.leaving)
            self._unreviewed |= self.sim.departing
            self.has_node_news = True
        tier = queue.tier
        touched, self._touched = self._touched, {}
        for uid in touched:
            self.snapshot.check()
            self._follow(self.snapshot.pods.items.get(uid), queue.evictions.get(uid), now)
        changed, self._changed = self._changed, set()
        self.reconsider(changed, anyway=bool(touched))
        self.reviewed_workloads |= changed
        if queue.tier is not tier:
            self.touch_all()
        self._offer_nodes()
        self._review_nodes(now)
        left = len(queue.evictions)
        if (progress := DrainProgress(left, left + queue.departed)) != self._progress:
            self._progress = progress
            self._ctx.emit(progress)

    def hold(self, eviction: PodEviction, reason: WaitReason) -> None:
        """Note why a pod waits, and so when to decide on it again."""
        eviction.wait_for(reason, self._ctx.elapsed)
        if reason is QUEUED:
            self.undecided[eviction.pod.owner] = None
        elif reason is NODE_TURN:
            self._waiting_for_node[eviction.pod.owner] = None
        elif reason.on_others:
            self.waiting_on_others[eviction.pod.owner] = None

    def take_in(self, target: Node | Workload, current: Object | None) -> None:
        """Note what a write has told of its target."""
        store: Store[Any] = self.snapshot.nodes
        if isinstance(target, Workload):
            store = self.snapshot.workloads[target.key.kind]
            self.undecided[target.key] = None
        if current is None:
            store.drop(target)
            return
        store.offer(item := store.parse(current))
        if isinstance(item, Workload) and item.surge:
            self.surged[item.key].add(item.surge.node_uid)

    def reconsider(self, owners: Iterable[Ref], *, anyway: bool = False) -> None:
        """Judge these workloads' health again, and then whatever waits on the outcome."""
        if self.recovery.update(self.sim, owners, self._ctx.clock.time()) or anyway:
            self.undecided |= self.waiting_on_others
            self.waiting_on_others = {}

    def obstacles(self) -> set[str]:
        """Return the empty nodes that must go before the drain can get on."""
        if not (self._request.may_remove and (empty := self._empty())):
            return set()
        moving = (each.pod.owner for each in self.queue.evictions.values())
        now = self._ctx.clock.time()
        return obstacles.in_the_way(self.sim, empty, self.recovery.shortages, moving, now)

    def is_only_obstructed(self, owner: Ref) -> bool:
        """Whether the removal of the empty nodes is all that it lacks."""
        found = obstacles.obstruction(self.sim, owner, self._empty(), self._ctx.clock.time())
        return found.is_all

    def _empty(self) -> frozenset[str]:
        if self.stale:
            return frozenset()
        return frozenset(name for name, wait in self.emptied.items() if wait is None)

    def _follow(self, pod: Pod | None, eviction: PodEviction | None, now: float) -> None:
        queue, sim = self.queue, self.sim
        if pod and sim.must_leave(pod, now):
            eviction = eviction or self._enter(pod)
            eviction.pod, eviction.is_judged = pod, False
            if not pod.live:
                queue.begin(eviction)
                self.queue.confirm(eviction)
            return
        if pod and pod.live and pod.node in sim.departing and sim.has_returned(pod):
            self._ctx.notice(ignores_cordon(pod))
        if eviction is None or eviction.stage is Stage.ASKED:  # Its answer will touch it again.
            return
        if pod and pod.live:
            queue.forget(eviction)
            return
        if eviction.stage is not Stage.WAITING:
            self.queue.confirm(eviction)
        if pod and sim.is_abandoned(pod, now):
            self._ctx.notice(*not_stopping(sim, pod))
        queue.close(eviction)

    def _enter(self, pod: Pod) -> PodEviction:
        self.undecided[pod.owner] = None
        self.unrecorded.add(pod.node)
        for budget in self.snapshot.budgets_of(pod):
            self._under.setdefault(budget.key, set()).add(pod.owner)
        return self.queue.enter(pod, self.sim.tier(pod))

    def _offer_nodes(self) -> None:
        """Have the pods that wait for their node's turn decided on, if it may have come."""
        if self._waiting_for_node and (most := self._request.policy.max_nodes):
            before, self._busy_nodes = self._busy_nodes, self.queue.busy_nodes()
            if len(self._busy_nodes) < most or self._busy_nodes != before:
                self.undecided |= self._waiting_for_node
                self._waiting_for_node = {}

    def _review_nodes(self, now: float) -> None:
        sim, nodes, busy = self.sim, self.snapshot.nodes.items, self.queue.on_node
        names, self._unreviewed = self._unreviewed, set()
        if abs(now - self._waits_reviewed_at) >= _WAIT_REVIEW_INTERVAL:
            self._waits_reviewed_at = now
            names.update(name for name, wait in self.emptied.items() if wait)
        for name in names:
            if name in sim.departing and name in nodes and not busy[name]:
                self.emptied[name] = cordon.last_wait(sim, nodes[name], now)
            else:
                self.emptied.pop(name, None)
        self.reviewed_nodes |= names

    def _see_node(self, old: Node | None, new: Node | None) -> None:
        self.arrivals += new is not None and not (old and old.uid == new.uid)
        self.has_node_news = True
        self._unreviewed.update(node.name for node in (old, new) if node)
        if new is None and old and old.cordon:
            self.node_left_at = self._ctx.clock.time()
        if new and not (old and old.uid == new.uid and new.standing_cordon):
            self.emptied.pop(new.name, None)
        if old is None or new is None or _identity(old) != _identity(new):
            self.stale = True
        elif new.name not in self.sim.departing:
            self.stale |= _offer(old) != _offer(new)
            is_parked_too = self._request.purpose is new.cordoned_for is Purpose.PARK
            if is_parked_too and not old.cordon:  # Two parks end as one park of both would.
                self.snapshot.baseline.judged.clear()
        elif old.cordon != new.cordon:
            self.sim.read_cordon(new)
            self._changed.update(map(owner_in, new.cordon.ready_before if new.cordon else ()))
        else:
            self.stale |= old.ready != new.ready

    def _see_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and old._replace(version=new.version) == new:
            return
        if old and old.node and old.owner in self._owners and not (new and new.uid == old.uid):
            self.pods_gone += 1
            if old.ready:  # It went between two lists, so its controller has had no time yet.
                self.snapshot.baseline.missing_since.pop(old.owner, None)
        for pod in filter(None, (old, new)):
            self._changed.add(pod.owner)
            if pod.owner in self._owners and _may_let_others_go(pod):
                self.undecided[pod.owner] = None
            if pod.node in self.sim.departing:
                self._touched[pod.uid] = None
                self._unreviewed.add(pod.node)
                if self.sim.must_leave(pod, self._ctx.clock.time()):
                    self.emptied.pop(pod.node, None)
                    self.stale |= pod.owner not in self._owners
        if new and new.ready and not (old and old.ready) and cordon.was_short(self.sim, new.owner):
            self.unrecorded |= self.snapshot.baseline.homes[new.owner]
        if new and new.node in self.sim.others.cordons and not (old and old.node):
            self.stale = True  # It was placed just before that cordon, and will move again.

    def _see_budget(self, old: Budget | None, new: Budget | None) -> None:
        if old and new and (old.selector, old.rule) == (new.selector, new.rule):
            self.stale |= old.failure != new.failure
            self.undecided |= dict.fromkeys(sorted(self._under.get(new.key, ())))
        else:
            self.stale = True

    def _see_workload(self, old: Workload | None, new: Workload | None) -> None:
        self.stale |= bool(new and new.unreadable)
        if surged := next((each for each in (old, new) if each and each.surge), None):
            self._changed.add(surged.key)
            self._waits_reviewed_at = -math.inf
        if not (old and old.key in self.snapshot.baseline.ready):
            return
        if new is None or _demand(old) != _demand(new):
            self._changed.add(old.key)
            self.undecided[old.key] = None
            self.stale |= new is None or old.own_replicas != new.own_replicas


def _may_let_others_go(pod: Pod) -> bool:
    """No replica waits for one of its like to finish stopping, or to be given a node."""
    if not pod.live:
        return pod.has_identity
    return pod.phase != "Pending" or pod.crashing or pod.unschedulable_since is not None


def _identity(node: Node) -> tuple[object, ...]:
    return node.uid, node.labels, node.unreadable


def _offer(node: Node) -> tuple[object, ...]:
    moves = node.cordon and node.cordon.ready_before
    return node.ready, node.unschedulable, node.taints, node.allocatable, moves


def _demand(workload: Workload) -> tuple[object, ...]:
    return workload.replicas, workload.surge, workload.refusal


def _has_made_a_pod(snapshot: Snapshot, owner: Ref, *, since: float) -> bool:
    """Then a pod that it lacks now is another than an earlier step saw missing."""
    pods = (pod for pod in snapshot.replicas_of(owner) if pod.live)
    return any((moment(pod.created) or 0) >= math.floor(since) for pod in pods)
