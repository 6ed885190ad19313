"""What follows from a snapshot: which pods must leave, and where they can go.

It is worked out again whenever the nodes or the budgets change, and while nothing moves.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property, wraps
from typing import Any, TypeVar

from nodepools._drain.baseline import owner_in
from nodepools._drain.consent import Consent
from nodepools._drain.plan import annotations
from nodepools._drain.plan.other_drains import OtherDrains
from nodepools._drain.plan.scheduling.capacity import Fit, Packing
from nodepools._drain.plan.scheduling.dry_runs import Removal, finishers
from nodepools._drain.plan.scheduling.filters import Filters
from nodepools._drain.plan.scheduling.growth import Growth, Startup, autoscaler_in
from nodepools._drain.plan.scheduling.hosts import Hosts
from nodepools._drain.plan.scheduling.movers import Move
from nodepools._drain.plan.scheduling.shapes import Shape, selects_os, shape_of
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._drain.request import DrainRequest
from nodepools._kube import Budget, Node, Pod, Purpose, Ref
from nodepools._kube.nodes import CORDON_TAINT, KARPENTER_POOL
from nodepools._kube.quantities import moment, share_of
from nodepools._kube.selectors import NODE_NAME, matches
from nodepools._model.findings import FindingCode

F = TypeVar("F", bound=Callable[..., Any])

# How long a replacement may be unschedulable before we believe that it will stay so.
_PATIENCE_WITHOUT_ROOM = 10.0
_PATIENCE_WITH_ROOM = 60.0
_PATIENCE_FOR_ROOM_TO_COME = 600.0
# The scheduler looks every 30 s for pods that have been unschedulable for five minutes.
_SCHEDULER_RETRIES_WITHIN = 330.0
# How long past its grace period a pod is waited for.
_PATIENCE_WITH_UNREADY_NODE = 10.0
_PATIENCE_WITH_KUBELET = 60.0


class Tier(IntEnum):
    """Each is gone before the next begins, unless it is waiting for a later one."""

    FIRST = -1
    """Room is short. Arriving late, they would take it by force, or leave the cluster without."""
    ORDINARY = 0
    CRITICAL = 1
    RETURNING = 2
    WEBHOOK = 3
    STORAGE = 4
    LAST = 5
    """Karpenter, DNS and the webhooks that fail closed, while it has machines to end."""


class Simulation:
    def __init__(self, snapshot: Snapshot, request: DrainRequest, now: float) -> None:
        self.snapshot = snapshot
        self.baseline = snapshot.baseline
        self.request = request
        self.policy = request.policy
        self.paces = request.policy.max_unavailable != "100%"
        self.now = now
        self.memo: dict[Hashable, Any] = {}
        nodes = snapshot.nodes.items.values()
        self.departing = {node.name for node in nodes if request.selects(node)}
        self.staying = [node for node in nodes if node.name not in self.departing]
        self.going = {node.name for node in self.staying if request.is_going(node)}
        self._systems = {node.os for node in self.departing_nodes()}
        for node in self.departing_nodes():
            self.read_cordon(node)
        self.consent = request.consent
        if request.purpose is Purpose.PARK and self._no_node_takes_pods:
            self.consent = self.consent.plus(FindingCode.BUDGET_STARVED, "kube-system")
        self.leaving = [pod for pod in self.departing_pods() if self.must_leave(pod, now)]
        self.evictees: dict[Ref, list[Pod]] = defaultdict(list)
        """By workload, the pods that are to be told to leave."""
        for pod in self.leaving:
            if pod.live and not self.runs_to_its_end(pod):
                self.evictees[pod.owner].append(pod)
        self.others = OtherDrains(snapshot, self.staying, now, lambda pod: self.is_to_go(pod, now))
        moved = {*self.evictees, *self.baseline.ready}
        self.vital = {o for o in moved if any(map(self._is_relied_on, snapshot.pods_of(o)[:1]))}
        """The moving workloads that run DNS, an autoscaler or a webhook that fails closed."""
        self._startup = startup = Startup(snapshot, request, now)
        self.growth = Growth(snapshot, request, startup)
        self.hosts = Hosts(snapshot, self.staying, startup)
        self.obstructed: set[Ref] = set()
        """The workloads that will be whole, but only once empty Nodes have gone."""
        self.need_removal: set[Ref] = set()
        """Those that would be, if this drain were one that removes machines."""
        self.movers = self._movers()
        self.packing = self._pack()
        self._foresee_unplaced()

    def departing_nodes(self) -> list[Node]:
        nodes = self.snapshot.nodes.items
        return [nodes[name] for name in sorted(self.departing) if name in nodes]

    def departing_pods(self) -> Iterator[Pod]:
        """Yield every pod on the departing nodes, also those that stay there."""
        for name in sorted(self.departing):
            self.snapshot.check()
            yield from self.snapshot.pods_on(name)

    def read_cordon(self, node: Node) -> None:
        """Take in what a node remembers."""
        if not (cordon := node.standing_cordon):
            return
        ready = cordon.ready_before
        if cordon.v == 1:  # It also counted pods that nothing brings back, such as a build's.
            pods_of = self.snapshot.pods_of
            ready = {
                k: n for k, n in ready.items() if any(map(self.comes_back, pods_of(owner_in(k))))
            }
        self.baseline.add(ready, cordon.api_versions, node.name)
        self.baseline.unplaced.update(map(owner_in, cordon.unplaced))
        self.baseline.since = min(self.baseline.since, cordon.at)

    @cached_property
    def is_last_stop(self) -> bool:
        """Whether there is no node for any pod, and none will come."""
        return self._no_node_takes_pods and not (self.growth.on_demand or self.growth.groups)

    @property
    def _no_node_takes_pods(self) -> bool:
        return all(node.unschedulable or node.silent for node in self.staying)

    # Single pods

    def must_leave(self, pod: Pod, now: float) -> bool:
        return pod.node in self.departing and self.is_to_go(pod, now)

    def is_to_go(self, pod: Pod, now: float) -> bool:
        """Whether a drain of its node has yet to see it off."""
        if pod.finished or self.belongs_to_node(pod):
            return False
        return not (
            annotations.is_skipped(pod) or self.has_returned(pod) or self.is_abandoned(pod, now)
        )

    def belongs_to_node(self, pod: Pod) -> bool:
        if pod.owner.kind == "DaemonSet":
            return pod.has_operator or pod.owner not in self.snapshot.lost_daemon_sets
        return pod.owner.kind == "Node" or annotations.is_mirror(pod) or is_custom_daemon(pod)

    def may_return(self, pod: Pod) -> bool:
        """Whether its successor can land on a cordoned node."""
        workload = self.snapshot.workload(pod.owner)
        passes = pod.needs.tolerates(CORDON_TAINT) or bool(workload and workload.node_name)
        return (passes or is_put_there(pod)) and self.is_replaced(pod)

    def has_returned(self, pod: Pod) -> bool:
        node = self.snapshot.nodes.items.get(pod.node)
        if not (node and (cordon := node.standing_cordon) and self.may_return(pod)):
            return False
        unlisted_then = cordon.v == 1 and is_put_there(pod)
        return pod.uid not in cordon.evict_once and not unlisted_then

    def is_abandoned(self, pod: Pod, now: float) -> bool:
        """Whether its time is up on a node that does not report it gone."""
        if pod.due is None or not (node := self.snapshot.nodes.items.get(pod.node)):
            return False
        if node.ready:
            return not pod.finalizers and now >= pod.due + _PATIENCE_WITH_KUBELET
        return now >= pod.due + (0 if node.silent else _PATIENCE_WITH_UNREADY_NODE)

    def is_replaced(self, pod: Pod) -> bool:
        return pod.has_controller and pod.owner.kind != "DaemonSet"

    def comes_back(self, pod: Pod) -> bool:
        """Whether another is to be Ready in its place."""
        return self.is_replaced(pod) and not (pod.finite or self._serves_its_node(pod))

    def _serves_its_node(self, pod: Pod) -> bool:
        """Whether an operator has a resource for each node, with this pod as its only one."""
        if not is_put_there(pod) or pod.owner in self.baseline.ready:
            return False
        return sum(each.live for each in self.snapshot.pods_of(pod.owner)) <= 1

    def runs_to_its_end(self, pod: Pod) -> bool:
        """Whether it is waited for, and never evicted."""
        if self.policy.wait_for_jobs and pod.finite:
            return True
        for_life = (mark := annotations.protection(pod)) and mark.until == math.inf
        is_awaited = bool(for_life) and annotations.will_finish(pod)
        return is_awaited and not self.waives(FindingCode.DO_NOT_DISRUPT, pod.owner)

    def timed_protection(self, pod: Pod, now: float) -> str:
        """Return the annotation whose expiry it must be given, if there is one."""
        mark = annotations.protection(pod)
        if not (mark and now < mark.until < math.inf):
            return ""
        return "" if self.waives(FindingCode.DO_NOT_DISRUPT, pod.owner) else mark.key

    def serves_webhook(self, pod: Pod) -> bool:
        return any(self.snapshot.backs(pod, hook.service) for hook in self.snapshot.webhooks)

    def _is_relied_on(self, pod: Pod) -> bool:
        hooks = (hook for hook in self.snapshot.webhooks if hook.fails_closed)
        admits = any(self.snapshot.backs(pod, hook.service) for hook in hooks)
        return admits or annotations.is_dns(pod) or bool(autoscaler_in(pod))

    def outlasts_machines(self, pod: Pod) -> bool:
        """Whether Karpenter may need it, and it can stay until that has done its work."""
        node = self.snapshot.nodes.items.get(pod.node)
        if node is None or KARPENTER_POOL in node.labels or not self.request.karpenter_has_work():
            return False
        return self._is_relied_on(pod)

    def tier(self, pod: Pod) -> Tier:
        if self.outlasts_machines(pod):
            return Tier.LAST
        if pod.attaches_volumes:
            return Tier.STORAGE
        if pod.owner in self.vital and pod.owner in self.packing.contested:
            return Tier.FIRST
        if self.serves_webhook(pod):
            return Tier.WEBHOOK
        if self.may_return(pod):
            return Tier.RETURNING
        if pod.needs.priority > 0 and pod.needs.preempts and pod.owner in self.packing.contested:
            return Tier.FIRST
        return Tier.CRITICAL if pod.critical else Tier.ORDINARY

    def shape(self, pod: Pod) -> Shape:
        home = self.snapshot.nodes.items.get(pod.node)
        if home and not self._is_misplaced(pod):
            return shape_of(self.snapshot, pod, home.os)
        return shape_of(self.snapshot, pod, min(self._systems) if len(self._systems) == 1 else "")

    def shape_on_any_node(self, daemon: Pod) -> Shape:
        """A DaemonSet's pod names its node, and would have a sibling on any that suits it."""
        shape = self.shape(daemon)
        terms = tuple(tuple(r for r in term if r.key != NODE_NAME) for term in shape.needs.terms)
        return shape._replace(needs=shape.needs._replace(terms=terms))

    def awaits_removal(self, pod: Pod, now: float) -> bool:
        """Whether it may be Pending only until the scheduler has seen an empty Node go."""
        is_due = pod.owner in self.obstructed or now < self.baseline.patient_until
        is_pending = pod.unschedulable_since is not None and bool(pod.needs.spreads)
        return (is_due and is_pending) or self.has_stale_verdict(pod, now)

    def has_stale_verdict(self, pod: Pod, now: float) -> bool:
        """Whether the scheduler seems not to have looked at it since the empty Nodes went."""
        if now >= self.baseline.patient_until + _SCHEDULER_RETRIES_WITHIN:
            return False
        is_owed = pod.owner in self.baseline.ready and not self.may_strand(pod.owner)
        if not (is_owed and pod.live and pod.spread_judged_on and self.comes_back(pod)):
            return False
        judged_at, nodes = moment(pod.unschedulable_since) or now, self.snapshot.nodes.items
        return pod.spread_judged_on > sum(each.joined_at <= judged_at for each in nodes.values())

    def goes_with_dead_node(self, pod: Pod) -> bool:
        """Whether its name will be free for a successor once this call has removed its machine."""
        node = self.snapshot.nodes.items.get(pod.node)
        goes = pod.node in self.going or (self.request.may_remove and pod.node in self.departing)
        return goes and pod.has_identity and not (node is None or node.ready or pod.finished)

    def is_stranded(self, pod: Pod, now: float, *, if_foreseen: bool = False) -> bool:
        """Whether the scheduler has no node for this pod, and none is to be expected.

        With `if_foreseen`, its word is taken at once where the plan had doubts too.
        """
        if self._is_misplaced(pod):
            return self.unschedulable(pod.owner) > 0
        if pod.unschedulable_since is None or not pod.live or self.awaits_removal(pod, now):
            return False
        shortfall, shape = self.packing.shortfalls.get(pod.owner), self.shape(pod)
        fit = shortfall and shortfall.fit
        to_be_filled = (group for group in self.request.groups if group.expected)
        if fit is Fit.STARTING or any(self.growth.fit_in(g, shape) for g in to_be_filled):
            return False
        is_certain = fit is not None and fit.is_certain
        may_grow = not is_certain and self.growth.room_for(shape) > 0
        if if_foreseen and not may_grow and (shortfall or pod.owner in self.baseline.unplaced):
            return True
        patience = _PATIENCE_FOR_ROOM_TO_COME if may_grow or shortfall else _PATIENCE_WITH_ROOM
        if was_repelled(pod):  # The scheduler may not look again when that pod has gone.
            patience = max(patience, _SCHEDULER_RETRIES_WITHIN)
        nodes = self.snapshot.nodes.items
        joined = (nodes[n].joined_at for n in self.hosts.candidates(shape).possible if n in nodes)
        since = max((moment(pod.unschedulable_since) or now, self.baseline.reopened_at, *joined))
        return now - since >= (_PATIENCE_WITHOUT_ROOM if is_certain else patience)

    def _is_misplaced(self, pod: Pod) -> bool:
        """Whether the scheduler has sent a replacement to a node with another OS."""
        node = None if pod.ready or not pod.live else self.snapshot.nodes.items.get(pod.node)
        foreign = node and self._systems and node.os not in self._systems
        return bool(foreign) and not selects_os(pod.needs)

    # Workloads

    def waives(self, code: str, owner: Ref, budgets: Iterable[Budget] = ()) -> bool:
        """Ask this only when there is something to waive: the waiver then counts as needed."""
        return self.consent.waives(code, *self._scope(owner, budgets))

    def would_waive(self, code: str, owner: Ref, budgets: Iterable[Budget] = ()) -> bool:
        waivers = self.consent.waivers
        return bool(waivers) and Consent(waivers).waives(code, *self._scope(owner, budgets))

    def _scope(self, owner: Ref, budgets: Iterable[Budget]) -> tuple[str, ...]:
        top = self.snapshot.top_owner(owner)
        return owner.namespace, owner.name, top.name, *(budget.key.name for budget in budgets)

    def may_strand(self, owner: Ref) -> bool:
        """Whether its pods may be left Pending: by a waiver, or as the plan of a park has said."""
        parks = self.request.purpose is Purpose.PARK
        foreseen = parks and (owner in self.baseline.unplaced or self.is_last_stop)
        # Losing one that certainly has no node is the business of `last-backend`.
        if foreseen and owner in self.vital and not self.unschedulable(owner):
            foreseen = self.would_waive(FindingCode.LAST_BACKEND, owner)
        return foreseen or self.would_waive(FindingCode.NO_CAPACITY, owner)

    def would_suit(self, pod: Pod) -> bool:
        """Whether one of the departing nodes might take it, were that to stay in service."""
        nodes = [
            node._replace(unschedulable=node.cordon.was_unschedulable) if node.cordon else node
            for node in self.departing_nodes()
        ]
        hosts = Hosts(self.snapshot, nodes, self._startup)
        return bool(hosts.candidates(self.shape(pod)).possible)

    def unschedulable(self, owner: Ref) -> int:
        """Return how many of its pods certainly have no node to go to."""
        shortfall = self.packing.shortfalls.get(owner)
        certain = (Fit.UNSCHEDULABLE, Fit.OBSTRUCTED)
        return shortfall.pods if shortfall and shortfall.fit in certain else 0

    def replicas(self, owner: Ref) -> int:
        """Return how many pods it asks for, less our surge. For an operator, what it had."""
        if workload := self.snapshot.workload(owner):
            return workload.own_replicas
        if owner in self.snapshot.scales:
            return self.snapshot.scales[owner]
        pods = self.snapshot.replicas_of(owner)
        live = sum(pod.live for pod in pods)
        if owner not in self.baseline.ready:
            return sum(not pod.finished for pod in pods or self.snapshot.pods_of(owner))
        was_deleted = owner.kind in self.snapshot.workloads and not live
        return 0 if was_deleted else max(self.baseline.ready[owner], live)

    def allowance(self, owner: Ref) -> int:
        """Return how many of its pods may be down at once, were there no budget."""
        workload = self.snapshot.workload(owner)
        limit = self.policy.max_unavailable or (workload.max_unavailable if workload else 1)
        return max(share_of(limit, self.replicas(owner), round_up=False), 1)

    def has_landed(self, pod: Pod) -> bool:
        """Whether it is a replacement, on a node that stays."""
        is_placed = bool(pod.node) and pod.node not in self.departing
        return is_placed and pod.live and self.baseline.is_older_than(pod)

    # Where they will go

    def filters(self, unobstructed: Collection[Ref] = ()) -> Filters:
        """Return the scheduler's filters, with no pod placed yet."""
        return Filters(
            self.snapshot,
            self.hosts,
            self.movers,
            [*self.leaving, *self.others.leaving],
            paced=self.paces,
            going=self.going,
            unobstructed=unobstructed,
        )

    def _pack(self) -> Packing:
        """What a spread rules out once all pods have left, it may allow while they are leaving."""
        packing = Packing(self.filters(), self.growth, first=self.vital)
        fits = {
            owner: shortfall.fit
            for owner, shortfall in packing.shortfalls.items()
            if shortfall.is_by_spread and not self.would_waive(FindingCode.NO_CAPACITY, owner)
        }
        if not fits:
            return packing
        selectors = {e.selector for s in self.movers if s.owner in fits for e in s.needs.spreads}
        moves = [
            self.move(shape, pods)
            for shape, pods in self.movers.items()
            if shape.owner in fits or any(matches(each, pods[0].labels) for each in selectors)
        ]
        filters, may_remove = self.filters(), self.request.may_remove
        whole = finishers(filters, moves, Removal(fits, midway=may_remove))
        if not may_remove and (rest := fits.keys() - whole):
            self.need_removal = rest & finishers(filters, moves, Removal(fits, midway=True))
        self.obstructed = {owner for owner in whole if fits[owner] is Fit.OBSTRUCTED}
        if self.obstructed:
            self.baseline.patient_until = self.now + _PATIENCE_WITH_ROOM
        return Packing(self.filters(whole), self.growth, first=self.vital) if whole else packing

    def move(self, shape: Shape, pods: Sequence[Pod]) -> Move:
        """Return the pace and the order in which these of its movers go."""
        limits = [max(each.expected - each.needed, 1) for each in self.snapshot.budgets_of(pods[0])]
        if self.policy.max_unavailable or not limits:
            limits.append(self.allowance(shape.owner))
        homes = [pod.node for pod in sorted(pods, key=eviction_order) if pod.node in self.departing]
        kin = self.snapshot.pods_of(shape.owner) if shape.needs.spreads else ()
        has_landed = any(map(self.has_landed, kin))
        return Move(shape, min(limits), homes, len(pods) - len(homes), has_landed)

    def _movers(self) -> dict[Shape, list[Pod]]:
        """Return a pod for each that will be looking for a node, or already is.

        Those of other calls will be looking for the same room.
        """
        shapes, others = defaultdict(list), self.others
        theirs = sorted({*others.evictees, *others.expect_room})
        emptied = self.departing | others.cordons.keys()
        for owner in dict.fromkeys([*self.evictees, *self.baseline.ready, *theirs]):
            self.snapshot.check()
            pods = self.evictees.get(owner, []) + [
                pod for pod in others.evictees.get(owner, ()) if not self.runs_to_its_end(pod)
            ]
            if pods and (not self.is_replaced(pods[0]) or self._serves_its_node(pods[0])):
                continue
            live = [pod for pod in self.snapshot.pods_of(owner) if pod.live]
            waiting = [pod for pod in live if not pod.node or self._is_misplaced(pod)]
            lingering = (pod for pod in self.snapshot.pods_of(owner) if not pod.live)
            movers = [*pods, *waiting, *filter(self.goes_with_dead_node, lingering)]
            if workload := self.snapshot.workload(owner):
                settled = sum(pod.node not in emptied for pod in live) - len(waiting)
                del movers[max(workload.own_replicas - settled, 0) :]
            for pod in movers:
                shapes[self.shape(pod)].append(pod)
        return shapes

    def _foresee_unplaced(self) -> None:
        """What is first said of a workload stands. Room that is lost later is a failure."""
        shortfalls, baseline = self.packing.shortfalls, self.baseline
        fits = {owner: each.fit for owner, each in shortfalls.items()}
        lacking = (Fit.UNSCHEDULABLE, Fit.CROWDED, Fit.DOUBTFUL)
        unplaced = {owner for owner, fit in fits.items() if fit in lacking}
        if unplaced:
            unplaced |= self.packing.contested - fits.keys()
        moved = {*self.evictees, *baseline.ready}
        baseline.unplaced |= (unplaced & moved) - baseline.judged
        undecided = {owner for owner, each in fits.items() if each is Fit.STARTING}
        baseline.judged |= moved - undecided


def per_simulation(function: F) -> F:
    """Keep a function's answers for as long as the simulation that is its first argument."""

    @wraps(function)
    def remembering(sim: Simulation, *arguments: Hashable) -> Any:
        if (key := (function, arguments)) not in sim.memo:
            sim.memo[key] = function(sim, *arguments)
        return sim.memo[key]

    return remembering  # type: ignore[return-value]


def was_repelled(pod: Pod) -> bool:
    """Whether the scheduler says that pod affinity or anti-affinity keeps it off some node."""
    return pod.unschedulable_since is not None and "affinity rules" in pod.trouble


def eviction_order(pod: Pod) -> tuple[object, ...]:
    """Unready pods first, then a StatefulSet from its last member, the rest node by node."""
    return pod.ready, -pod.ordinal, pod.node, pod.name


def is_put_there(pod: Pod) -> bool:
    """Whether an operator chose its node, and would choose it again in spite of a cordon."""
    return pod.pinned and pod.has_operator


def is_custom_daemon(pod: Pod) -> bool:
    """Whether an operator runs it as a DaemonSet would: tied to one node, cordoned or not."""
    tied = all(any(each.key == NODE_NAME for each in term) for term in pod.needs.terms)
    return pod.has_operator and tied and pod.needs.tolerates(CORDON_TAINT)
