"""One drain over the departing machines of every pool in a call, so that no pod moves twice."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from nodepools._drain import Baseline, Drainer, DrainRequest, nodes_to_spare
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.count_copy import PoolCopies
from nodepools._engine.node_groups import as_expected_group, headroom, with_growth
from nodepools._engine.nodes import checked_nodes, machine_key, missing_nodes, nodes_of
from nodepools._engine.order import Order
from nodepools._engine.owed import OwedWorkloads
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.preflight import preflight
from nodepools._engine.stopped import has_stopped_machines, nodes_if_reachable, stopped_data
from nodepools._engine.unmanaged import unmanaged_pools
from nodepools._kube import Node, Purpose
from nodepools._kube.nodes import unreadable_record
from nodepools._kube.selectors import equal_to
from nodepools._model.errors import NodePoolError, refuse_blockers
from nodepools._model.findings import FindingCode
from nodepools._model.results import Plan
from nodepools._runtime import Lock, Polling, Wait
from nodepools.provider import Intent, Machine, MachineState, PoolState, kind_of

_LONGEST_WAIT_FOR_BUSY_POOLS = 120.0


class Part(Protocol):
    """What the shared drain knows of a `PoolDrain`."""

    pool: PoolScope
    machines: Sequence[Machine]
    node_names: frozenset[str]
    was_in_service: bool
    was_uncordoned: bool
    grows: bool
    emptied_at: float | None

    def departing(self, nodes: Collection[Node]) -> Sequence[Machine]: ...


class SharedDrain:
    """Kubernetes is not needed until some pool has a machine to give up."""

    def __init__(self, cluster: ClusterScope, request: DrainRequest, *, enabled: bool) -> None:
        self.order = Order()
        self.ends_machines = request.may_remove and request.purpose is not Purpose.DRAIN
        self.request = replace(
            request,
            selects=self._selects,
            is_going=lambda node: machine_key(node) in self._going,
            karpenter_has_work=lambda: self.ends_machines and self.order.controller_has_work(),
        )
        self.owed = OwedWorkloads(cluster)
        self.copies: dict[Part, PoolCopies] = {}
        """For the pools whose emptied nodes an autoscaler may remove, or may have."""
        self.enabled = enabled
        self.members: list[Part] = []
        self.unready: set[Part] = set()
        """The members that may still grow."""
        self.unsurged: set[Part] = set()
        self.drainer: Drainer | None = None
        self.is_needed = False
        self.failure: NodePoolError | None = None
        self.pool_keys: set[str] = set()
        """Every pool that has been part of it."""
        self.protected_nodes: set[str] = set()
        """Those with a protected pod or a local volume, if there is a choice of nodes."""
        self._cluster = cluster
        self._has_inherited = False
        self._hosts_wait = not enabled and self.ends_machines
        """Whether the pools that need no controller stay in service until the others are gone."""
        self._keys: set[str] = set()
        self._going: set[str] = set()
        self._pinned: dict[str, set[str]] = {}
        """The UIDs of each machine's Nodes, as of the last read of its pool."""
        self._began = 0.0
        self._was_cut_short = False
        """Whether a pool left before it was seen empty, as when someone else deletes it."""
        self._probe = Lock()
        self._probed: list[list[Node] | None] = []

    @property
    def is_owing(self) -> bool:
        """Whether there are workloads to see through from nodes that are gone."""
        return self._has_inherited or self.owed.exist

    def enlist(self, member: Part) -> None:
        self.members.append(member)
        self.unready.add(member)
        self.order.enlist(member.pool)
        self.pool_keys.add(member.pool.state.key)

    def withdraw(self, member: Part) -> None:
        self.unready.discard(member)
        if member in self.members:
            self.members.remove(member)
            self._was_cut_short |= bool(member.node_names) and member.emptied_at is None
            if member.pool.id in self._cluster.ctx.irreversible:
                self._going.update(map(machine_key, member.pool.machines))
            self._reselect()

    def assign(self, member: Part, nodes: Collection[Node]) -> None:
        pool = member.pool
        member.machines = member.departing(nodes)
        going = (m for m in pool.machines if pool.deleting or m.state is MachineState.LEAVING)
        self._going.update(map(machine_key, going))
        member.node_names |= {node.name for node in nodes_of(member.machines, nodes)}
        self._reselect()

    def pin_nodes(self, member: Part) -> None:
        """Until its pool is read again, a new Node in an old one's place may be a namesake's."""
        for node in self.unpin_nodes(member):
            self._pinned.setdefault(machine_key(node), set()).add(node.uid)

    def unpin_nodes(self, member: Part) -> list[Node]:
        """Drain whichever Nodes its machines have, and return those that they have now."""
        if not self.drainer:
            return []
        nodes = nodes_of(member.machines, self.drainer.nodes())
        if not all(map(self._selects, nodes)):
            self.drainer.reselect()
        for machine in member.machines:
            self._pinned.pop(machine_key(machine), None)
        return nodes

    def nodes_labelled(self, labels: Mapping[str, str]) -> list[Node]:
        """Return the nodes that have one of these labels, as far as the drain has seen them."""
        nodes = self.drainer.nodes() if self.drainer else ()
        return [node for node in nodes if labels.items() & node.labels.items()]

    async def nodes_if_reachable(self) -> list[Node] | None:
        async with self._probe:
            self._probed = self._probed or [await nodes_if_reachable(self._cluster)]
        return self._probed[0]

    def _selects(self, node: Node) -> bool:
        key = machine_key(node)
        return key in self._keys and node.uid in self._pinned.get(key, [node.uid])

    def _reselect(self) -> None:
        keys = {machine_key(each) for member in self.members for each in member.machines} - {""}
        self._going -= {*keys, ""}  # A name can come back.
        if keys != self._keys:
            self._keys = keys
            if self.drainer:
                self.drainer.reselect()

    # Planning

    async def plan(
        self, listing: Sequence[PoolState] | None, expected: Sequence[PoolState], *, uncordons: bool
    ) -> Plan:
        """Plan the drain, given the cluster's pools if they are known, and those to come."""
        cluster, pools = self._cluster, [member.pool for member in self.members]
        self.request = request = self._with_growth(listing, expected, pools)
        # A park or a shrink keeps stopped machines.
        keeps = request.purpose in (Purpose.PARK, Purpose.SCALE) or not request.precedes_removal
        doomed = [] if keeps else [pool for pool in pools if not pool.deleting]
        drains = any(member.departing(()) for member in self.members)
        grows = any(member.grows for member in self.members)
        if not (uncordons or grows):
            self.copies = {each: PoolCopies(each.pool, request.purpose) for each in self.members}
        uncordons &= any(pool.active for pool in pools)
        may_remove = request.may_remove and not grows
        may_owe = (may_remove or any(self.copies.values())) and not drains
        if drains or uncordons or any(map(has_stopped_machines, doomed)):
            nodes: list[Node] | None = await checked_nodes(cluster, pools)
        else:
            nodes = await self.nodes_if_reachable() if doomed or may_owe else None
        if nodes is None:
            return Plan()
        findings = await stopped_data(cluster, doomed, nodes, request.consent)
        is_resumed = any(n.cordon for pool in pools for n in nodes_of(pool.active, nodes))
        owed = await self._load_owed(nodes, may_remove and (is_resumed or not drains))
        if not (drains or owed):
            ours = (node for pool in pools for node in nodes_of(pool.active, nodes))
            return Plan(findings=(*findings, *(unreadable_record(n) for n in ours if n.unreadable)))
        await self._choose_machines(nodes)
        findings += (each for pool in pools for each in missing_nodes(pool, nodes))
        if not (owed or any(member.node_names for member in self.members)):
            return Plan(findings=tuple(findings))
        if listing is not None:
            others = await unmanaged_pools(cluster, but={kind_of(each.key) for each in listing})
            self.request = self._with_growth([*listing, *others], expected, pools)
        plan = await self._plan_drainer(owed)
        if self.drainer and self.drainer.disables_karpenter and self.order.has_hosts:
            plan = await self._plan_in_stages(owed)
        if any(each.code == FindingCode.GOES_EARLY for each in plan.findings):
            for pool in pools:
                found = await preflight(pool, Intent.SHRINK, ())
                findings += request.consent.applied(each for each in found if each.blocking)
        return replace(plan, findings=tuple(dict.fromkeys((*findings, *plan.findings))))

    async def _load_owed(self, nodes: Collection[Node], may_have_removed: bool) -> Baseline | None:
        """Return what ran on the nodes that an earlier call, or an autoscaler, has removed."""
        pools = [member.pool for member in self.members]
        owed = (await self.owed.load(pools, nodes) if may_have_removed else None) or Baseline()
        await self._cluster.ctx.together(each.recover(nodes, owed) for each in self.copies.values())
        self._has_inherited = bool(owed.ready)
        return owed if owed.ready else None

    async def _plan_in_stages(self, owed: Baseline | None) -> Plan:
        """Karpenter or DNS runs only on its machines, and has to move to those that go later."""
        request = self.request
        self.request = replace(request, karpenter_has_work=lambda: False)
        whole = await self._plan_drainer(owed)
        self.request, self._hosts_wait = request, True
        for member in self.members:
            member.machines = member.machines if member.pool.capabilities.in_cluster else ()
        self._reselect()
        first = await self._plan_drainer(owed)
        return whole + Plan(findings=tuple(each for each in first.findings if each.blocking))

    async def _choose_machines(self, nodes: Collection[Node]) -> None:
        if self.request.purpose is Purpose.SCALE:
            self.protected_nodes = await nodes_to_spare(self._cluster.ctx, self._cluster.kube)
        for member in self.members:
            self.assign(member, nodes)
            own = nodes_of(member.machines, nodes)
            member.was_in_service = not all(node.unschedulable for node in own)
            member.was_uncordoned = bool(own) and not any(node.cordoned_for for node in own)

    async def _plan_drainer(self, owed: Baseline | None = None, *, refusing: bool = False) -> Plan:
        cluster, keys = self._cluster, self._keys
        drainer = Drainer(cluster.ctx, cluster.kube, self.request, owed)
        plan = await drainer.plan()
        refuse_blockers("drain", plan.findings if refusing else ())
        self.drainer = drainer
        if keys != self._keys:  # A pool has chosen other machines meanwhile.
            drainer.reselect()
        return plan

    def _with_growth(
        self,
        listing: Sequence[PoolState] | None,
        expected: Sequence[PoolState],
        departing: Sequence[PoolScope],
    ) -> DrainRequest:
        cluster, request = self._cluster, self.request
        there = {pool.key for pool in listing or ()}
        coming = [as_expected_group(pool, exists=pool.key in there) for pool in expected]
        others = [pool for pool in listing or () if all(pool.key != e.key for e in expected)]
        whole = () if request.purpose is Purpose.SCALE else departing
        # Such a pool goes on growing when only some of its machines go.
        stopped = {p.state.key for p in departing if p.state.has_size or p in whole}
        request = with_growth(request, cluster, None if listing is None else others, stopped)
        regrowing = {p.state.key for p in departing if not p.capabilities.removes_empty_nodes}
        return replace(
            request,
            groups=[*request.groups, *coming],
            groups_seen_at=cluster.ctx.clock.time() - cluster.ctx.elapsed,
            dead_ends=[equal_to(pool.state.identity_labels) for pool in whole],
            may_regrow=not request.precedes_removal
            and any(headroom(cluster, pool) for pool in others if pool.key in regrowing),
        )

    # Running

    async def run(self) -> None:
        """Drain beside the pools' own tasks. A failure goes to each pool that still needs it."""
        self._began = self._cluster.ctx.elapsed
        await self.until_all_are_ready()
        if self._hosts_wait:
            done = Wait(math.inf, until=lambda: not self.order.controller_has_work())
            await self._cluster.ctx.together([_until(done)], meanwhile=[self._keep_draining()])
            self.drainer, self.is_needed, self._hosts_wait = None, False, False
        if self.members:
            await self._keep_draining()

    async def until_hosts_may_go(self, pool: PoolScope) -> None:
        polling = Polling(self._cluster.ctx.clock)
        while self._hosts_wait and (self.enabled or self.order.controller_has_work()):
            self.order.refuse_if_stuck(pool)
            await polling.wait("Karpenter to end its machines", until=lambda: not self._hosts_wait)

    def has_begun(self) -> bool:
        return bool(self.drainer or self.failure)

    async def until_all_are_ready(self) -> None:
        while not self._are_all_ready():
            await Wait(_LONGEST_WAIT_FOR_BUSY_POOLS / 4, until=self._are_all_ready)

    def _are_all_ready(self) -> bool:
        """Whether all growth has stopped, but in pools that someone else's operation holds up."""
        cluster, late = self._cluster, self.unready
        overdue = cluster.ctx.elapsed - self._began > _LONGEST_WAIT_FOR_BUSY_POOLS
        others_wait = len(late) < len(self.members) and not cluster.slots.taken
        return not late or (overdue and others_wait and all(each.pool.busy for each in late))

    async def _keep_draining(self) -> None:
        try:
            if self.drainer is None:
                await Wait(math.inf, until=lambda: self.is_needed)
                await checked_nodes(self._cluster, [member.pool for member in self.members])
                await self._plan_drainer(refusing=True)
            assert self.drainer
            await self.drainer.keep_draining(self._copy_counts)
        except NodePoolError as error:
            self.failure = error

    async def _copy_counts(self) -> None:
        for member, copies in self.copies.items():
            if self.drainer and member in self.members:
                await copies.save(self.drainer, member.node_names)

    async def until_recovered(self) -> None:
        """See through the workloads that could not be whole until the machines had gone."""
        is_last = self.request.is_last_drain
        if drainer := self.drainer:
            is_open = self._was_cut_short and drainer.has_moved_pods and not self._cluster.is_going
            if is_open or (is_last and (drainer.takes_pods_along or self.is_owing)):
                await self._until_whole(drainer)
        if is_last:
            await self.owed.forget()
            for copies in self.copies.values():
                await copies.forget()

    async def _until_whole(self, drainer: Drainer) -> None:
        async def wait() -> None:
            polling = Polling(self._cluster.ctx.clock)
            while not await drainer.confirm_empty([]):
                if self.failure:
                    raise self.failure
                await polling.wait(drainer.waiting_for([]), explain=lambda: drainer.explain([]))

        self.failure = None
        await self._cluster.ctx.together([wait()], meanwhile=[self._keep_draining()])


async def _until(wait: Wait) -> None:
    while not wait.until():
        await wait
