"""The drain itself: observe, decide, act, and sleep until something happens."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

from nodepools._drain.baseline import Baseline, key_of
from nodepools._drain.plan import backends, blockers, daemons, obstacles, shortage
from nodepools._drain.plan.caller import Caller
from nodepools._drain.plan.forecast import forecast
from nodepools._drain.plan.load import Right, SnapshotLoader
from nodepools._drain.plan.planner import make_plan
from nodepools._drain.plan.scheduling.capacity import Fit
from nodepools._drain.plan.shortage import not_recovered
from nodepools._drain.plan.simulation import Simulation, Tier
from nodepools._drain.plan.successors import foresee_successors
from nodepools._drain.request import DrainRequest
from nodepools._drain.run import cordon, explain, pacing, patches
from nodepools._drain.run.actuator import Actuator
from nodepools._drain.run.lease import Lease
from nodepools._drain.run.owners import OwnerLookup
from nodepools._drain.run.queue import QUEUED, EvictionQueue, PodEviction, Stage, WaitReason
from nodepools._drain.run.recovery import StallDetector
from nodepools._drain.run.requeue import Requeuer
from nodepools._drain.run.state import DrainState
from nodepools._drain.run.verify import pods_are_current
from nodepools._kube import Informer, KubeClient, Node, Ref, Store
from nodepools._model.errors import BlockedError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan
from nodepools._model.values import counted, listed
from nodepools._runtime import Context, Polling, Task, Wait

_TICK = 0.1
_RESYNC_INTERVAL = 1.0
_WORKLOADS_RESYNCED_A_SECOND = 400
_FRESH_FOR = 2.0
_LONGEST_STEP = 10.0
_RESIMULATE_INTERVAL = 5.0
_WARNINGS_OF_WAITS = (FindingCode.BUDGET_CLOSED, FindingCode.WORKLOAD_DEGRADED)


class Drainer:
    """Call `plan` first. `keep_draining` then runs for as long as anyone waits on the rest.

    Other tasks call the rest at any `await`, so nothing that was worked out before one is trusted
    after it, and nothing counts as done until it is.
    """

    def __init__(
        self, ctx: Context, client: KubeClient, request: DrainRequest, owed: Baseline | None = None
    ) -> None:
        """`owed` is what ran on the machines that have gone since an earlier call."""
        self._ctx = ctx
        self._client = client
        self._request = request
        self._caller = Caller.identify()
        self._loader = SnapshotLoader(ctx, client)
        self._snapshot = self._loader.snapshot
        self._snapshot.baseline = owed or self._snapshot.baseline
        self._informer = Informer(ctx, client)
        self._queue = EvictionQueue(ctx, client)
        self._owners = OwnerLookup(ctx, client)
        self._stall = StallDetector(ctx, self._queue)
        self._state: DrainState
        self._actuator: Actuator
        self._lease: Lease
        self._quiet = Polling(ctx.clock)
        """Began when a pod last left."""
        self._progress = (0, 0)
        self._resynced_at = self._pause = 0.0
        self._vetted: Simulation | None = None
        self._vetted_owners: set[Ref] = set()
        self._vetted_nodes: set[str] = set()
        self._reselected = False
        self._has_new_counts = True
        self._planned_on: dict[str, object] = {}
        self._for_daemons: dict[str, Finding] = {}
        self._may_back_out = False
        self.backed_out = False
        """Whether it has lifted every cordon again, with no pod evicted."""
        self.takes_pods_along = False
        """Whether pods that have come back to the nodes are to go with them."""
        self.go_with_pool: set[str] = set()
        """Obstacles that only the deletion of their pool can remove. They then count as empty."""

    async def plan(self) -> Plan:
        """Read the cluster, and change nothing."""
        ctx, loader = self._ctx, self._loader
        await loader.read(self._request)
        foresee_successors(self._snapshot, self._request)
        self._informer.heard_at = ctx.clock.monotonic()
        self._state = DrainState(ctx, self._snapshot, self._request, self._queue)
        self._actuator = Actuator(ctx, self._client, self._state)
        self._lease = Lease(ctx, self._client, self._state, self._informer)
        plan, rights = self._make_plan()
        self._vetted_nodes, self._vetted_owners = set(self._sim.departing), set(self._sim.evictees)
        self._planned_on = self._surroundings()
        findings = (*loader.findings, *await loader.lacking(rights), *plan.findings)
        self._queue.foreseen = {(each.code, each.objects) for each in findings}
        if ctx.writes and not ctx.waits:
            findings = tuple(explain.abridged(findings, only=_WARNINGS_OF_WAITS))
        plan = replace(plan, findings=findings)
        return plan if ctx.writes else plan + forecast(self._sim)

    async def keep_draining(self, copy_counts: Callable[[], Task[None]]) -> None:
        """`copy_counts` is called before the first eviction, and when the cordons have changed."""
        await self._begin()
        requeuer = Requeuer(self._ctx, self._client, self._state)
        try:
            while True:
                await self._observe()
                await self._cordon_all()
                if self._has_new_counts and self._queue.evictions:
                    self._has_new_counts = False
                    await copy_counts()
                    continue
                verdicts = pacing.decide(self._ctx, self._state)
                await self._actuator.act(verdicts)
                if self._state.waiting_for_turn:
                    await self._act_in_turn()
                await requeuer.evict_overlooked()
                await self._sleep()
        finally:
            self._queue.report_outstanding()

    # What others ask

    @property
    def arrivals(self) -> int:
        """Grows with each node that joins the cluster."""
        return self._state.arrivals

    def nodes(self) -> list[Node]:
        return list(self._snapshot.nodes.items.values())

    def reselect(self) -> None:
        """Take note that the request now selects other nodes."""
        self._state.stale = self._reselected = True

    def is_empty(self, names: Collection[str]) -> bool:
        """Whether these nodes can go, as far as is known without a request."""
        emptied, nodes = self._state.emptied, self._snapshot.nodes.items
        released = all(emptied.get(name, QUEUED) is None or name not in nodes for name in names)
        return released and not (self._may_back_out or self._awaited(names))

    async def confirm_empty(self, names: Collection[str]) -> bool:
        """Whether they can go, by reads that begin after this call and all that is heard since."""
        await self._read_afresh(names)
        if not (self.is_empty(names) and self._may_remove(names, at_once=False)):
            return False
        if not self._request.may_remove:
            left = self._state.recovery.awaited(self._sim, names)
            self._ctx.notice(*(obstacles.left_pending(each.owner) for each in left))
        return True

    def serves_karpenter(self, names: Collection[str]) -> bool:
        """Whether these nodes keep a pod for as long as Karpenter has machines to end."""
        return any(each.tier is Tier.LAST for each in self._evictions(names))

    @property
    def has_moved_pods(self) -> bool:
        return bool(self._queue.departed) or any(
            each.stage is not Stage.WAITING for each in self._queue.evictions.values()
        )

    @property
    def has_earlier_pods(self) -> bool:
        """Whether any pod has yet to leave, other than those."""
        return any(each.tier is not Tier.LAST for each in self._queue.evictions.values())

    @property
    def disables_karpenter(self) -> bool:
        """Whether the plan is to evict a pod without which it could not end its machines."""
        return any(loss.disables_karpenter for loss in backends.losses(self._sim).values())

    def obstacles(self) -> set[str]:
        """Return the empty nodes whose machines must go now, for the drain to get on."""
        return set() if self._may_back_out else self._state.obstacles() - self.go_with_pool

    async def confirm_obstacles(self, names: Collection[str]) -> set[str]:
        """Return those of these nodes that are obstacles, by fresh reads."""
        await self._read_afresh(names)
        found = self.obstacles().intersection(names)
        return found if found and self._may_remove(found, at_once=True) else set()

    def what_ran(self, on: Collection[str] | None = None) -> Baseline:
        """Return how Ready the workloads were, so that the counts can outlive the nodes."""
        found, baseline = Baseline(), self._snapshot.baseline
        owners = (o for o in baseline.ready if on is None or not baseline.homes[o].isdisjoint(on))
        found.add({key_of(owner): baseline.ready[owner] for owner in owners}, baseline.api_versions)
        return found

    async def _read_afresh(self, names: Collection[str]) -> None:
        ctx, snapshot, informer = self._ctx, self._snapshot, self._informer
        if informer.watching:
            await informer.refresh([snapshot.nodes])
        is_current = partial(pods_are_current, ctx, self._client, informer, self._state, names)
        if not (informer.watching and await is_current()):
            await informer.refresh([snapshot.nodes, snapshot.pods])
        self._state.touch_all()
        await self._update_and_vet()

    def _may_remove(self, names: Collection[str], *, at_once: bool) -> bool:
        """Judge the pods that no drain moves."""
        ctx, sim, now = self._ctx, self._sim, self._ctx.clock.time()
        refuse_blockers("remove the drained nodes", blockers.to_losing_daemons(sim, now))
        self._for_daemons = daemons.waits(sim, now)
        if self._for_daemons:
            return False
        if at_once or self._request.is_last_drain:
            findings = list(blockers.to_removing(sim))
            refuse_blockers("remove the drained nodes", findings)
            ctx.notice(*findings)
            returned = blockers.returned(sim).values()
            self.takes_pods_along |= any(blockers.must_return(sim, pod) for pod in returned)
        for node in sim.departing_nodes():
            if node.name in names and (volumes := cordon.attached(sim, node)):
                ctx.notice(cordon.still_attached(node, volumes))
        return True

    def waiting_for(self, names: Collection[str]) -> str:
        if evictions := self._evictions(names):
            return explain.summary(evictions)
        if owners := sorted(each.owner.title for each in self._awaited(names)):
            return f"{listed(owners, most=2)} to be Ready again"
        if self._for_daemons:
            return listed(self._for_daemons, most=2)
        waits = self._node_waits(names)
        awaited = next((f" ({reason.awaited})" for reason in waits.values()), "")
        return f"{counted(len(waits) or len(names), 'node')} to be ready to go{awaited}"

    def explain(self, names: Collection[str]) -> list[Finding]:
        """Say what remains. A step of `wait=False` is polled and stored, so it keeps that short."""
        sim, waits = self._sim, self._ctx.waits
        about_pods = explain.about_pods if waits else explain.about_workloads
        with self._snapshot.past_the_deadline():
            findings = [
                *about_pods(sim, self._evictions(names), self._ctx.clock.time()),
                *(explain.about_node(*wait) for wait in self._node_waits(names).items()),
                *(not_recovered(sim, each) for each in self._awaited(names)),
                *self._for_daemons.values(),
            ]
        return findings if waits else explain.abridged(findings)

    def left_behind(self, names: Collection[str]) -> Baseline:
        """Return the workloads of these nodes that will lack Ready pods once they are gone."""
        sim, found = self._sim, Baseline()
        for owner, before in sim.baseline.ready.items():
            pods = shortage.live_pods(sim, owner)
            serving = sum(pod.ready and pod.node not in sim.departing for pod in pods)
            if serving < before and not sim.baseline.homes[owner].isdisjoint(names):
                found.add({key_of(owner): before}, sim.baseline.api_versions)
        return found

    @property
    def _sim(self) -> Simulation:
        return self._state.sim

    def _awaited(self, names: Collection[str]) -> list[shortage.Shortage]:
        state = self._state
        awaited = state.recovery.awaited(self._sim, names)
        if self._request.may_remove:
            is_beyond_us = bool(names) and self.go_with_pool.issuperset(names)
        else:
            is_beyond_us = not self._queue.evictions
        return [e for e in awaited if not (is_beyond_us and state.is_only_obstructed(e.owner))]

    def _evictions(self, names: Collection[str]) -> list[PodEviction]:
        return [each for name in sorted(names) for each in self._queue.on_node[name].values()]

    def _node_waits(self, names: Collection[str]) -> dict[str, WaitReason]:
        return {name: wait for name in sorted(names) if (wait := self._state.emptied.get(name))}

    # Before the first eviction

    async def _begin(self) -> None:
        clock = self._ctx.clock
        if clock.monotonic() - self._informer.heard_at > _FRESH_FOR:
            await self._reread()
            self._vetted_nodes.clear()  # A local volume may have been made since the plan.
        await self._until_nodes_have_started()
        read_at = clock.monotonic()
        await self._cordon_and_look_again()
        if clock.monotonic() - read_at > _LONGEST_STEP:  # The server was slow, or throttled us.
            await self._relist()
        self._quiet, self._resynced_at = Polling(clock), clock.monotonic()

    def _make_plan(self) -> tuple[Plan, dict[Right, set[str]]]:
        failing = self._state.recovery.setbacks()
        return make_plan(self._sim, failing, self._caller, self._ctx.clock.time())

    async def _reread(self) -> None:
        await self._informer.refresh(self._snapshot.changing())
        await self._loader.reread_stops()

    async def _relist(self) -> None:
        await self._reread()
        self._state.update(resimulate=True)

    async def _until_nodes_have_started(self) -> None:
        """Change nothing while it is open whether new nodes will suit the pods."""
        polling = Polling(self._ctx.clock)
        starting: list[Finding] = []
        while not any(node.cordon for node in self._sim.departing_nodes()):
            shortfalls = self._sim.packing.shortfalls.values()
            if not (starting or any(each.fit is Fit.STARTING for each in shortfalls)):
                return
            findings = self._make_plan()[0].findings
            refuse_blockers("drain", findings)
            if not (starting := [f for f in findings if f.code == FindingCode.NODES_STARTING]):
                return
            await polling.wait("new nodes to finish starting", explain=starting.copy)
            await self._relist()

    async def _cordon_and_look_again(self) -> None:
        """Of two calls that count on each other's nodes, at least one sees the other's cordons."""
        self._state.update()
        earlier = {node.uid for node in self._sim.departing_nodes() if node.standing_cordon}
        if len(earlier) == len(self._sim.departing):
            return  # Then the plan was that look.
        self._may_back_out = True
        await self._cordon_all()
        await self._informer.refresh([self._snapshot.nodes])
        self._state.update()
        if not self._planned_on.items() <= self._surroundings().items():
            await self._relist()
            plan, _ = self._make_plan()
            # A workload that is short of pods by now is the other call's to see through.
            findings = [f for f in plan.findings if f.code != FindingCode.WORKLOAD_UNHEALTHY]
            findings += blockers.to_taking_room(self._sim)
            if blocking := [each for each in findings if each.blocking]:
                placed = [n for n in self._sim.departing_nodes() if n.uid not in earlier]
                await patches.uncordon(self._ctx, self._client, placed)
                self.backed_out = not earlier
                raise BlockedError(
                    "The nodes that were to stay have changed since the plan. This call has "
                    "evicted nothing, and has lifted the cordons that it placed.",
                    findings=blocking,
                )
            self._queue.notice(findings)
        self._may_back_out = False

    def _surroundings(self) -> dict[str, object]:
        return {n.name: (n.ready, n.unschedulable, n.cordoned_for) for n in self._sim.staying}

    # Observing

    async def _observe(self) -> None:
        informer, queue, clock = self._informer, self._queue, self._ctx.clock
        if not self._ctx.waits and queue.is_busy and clock.monotonic() >= self._resync_at:
            await queue.until_answered()
            await queue.collect(self._state.touch)
            await Wait(math.inf)  # A step evicts on one reading. The next begins with a new one.
        await queue.collect(self._state.touch)
        if informer.watching:
            await informer.follow(self._snapshot.changing())
            if not informer.watching:
                message = "This user may not watch all that it may list, so the drain has to poll."
                fix = "Grant the verb watch too."
                self._ctx.notice(Finding(FindingCode.MISSING_RIGHT, message, fix=fix))
        if clock.monotonic() >= self._resync_at or self._reselected:
            self._reselected = False
            await self._resync()
            self._resynced_at = clock.monotonic()

    @property
    def _resync_at(self) -> float:
        if not self._ctx.waits:
            return self._resynced_at + _LONGEST_STEP
        # Each looks at every workload, so in a large drain they would leave time for little else.
        workloads = len(self._snapshot.baseline.ready) if self._informer.watching else 0
        pause = max(self._pause, _RESYNC_INTERVAL, workloads / _WORKLOADS_RESYNCED_A_SECOND)
        return self._resynced_at + pause

    async def _resync(self) -> None:
        """Look at everything again, for the sake of what only time changes."""
        snapshot, state = self._snapshot, self._state
        busy = bool(self._queue.evictions or state.recovery.shortages)
        if not self._informer.watching:
            idle = not (busy or state.stale or any(state.emptied.values()))
            stores: list[Store[Any]] = [snapshot.nodes, snapshot.pods]
            await self._informer.refresh(stores if idle else snapshot.changing())
        age = min(self._ctx.clock.time() - self._sim.now, self._quiet.elapsed)
        state.touch_all()
        state.update(resimulate=busy and (age >= _RESIMULATE_INTERVAL or self._stall.looms))
        await self._give_up_if_stalled()

    async def _give_up_if_stalled(self) -> None:
        """Find out what holds things up, and give up if all that is left needs a person."""
        state, lacking = self._state, list(self._snapshot.baseline.missing_since)
        await self._owners.ask_about(self._sim, lacking)
        state.reconsider(lacking)
        if self._stall.awaits_later_tier(self._sim) and self._queue.open_next_tier():
            state.touch_all()
        elif findings := self._stall.blockers(self._sim, state.recovery, self._quiet.elapsed):
            await self._actuator.give_up()
            refuse_blockers("go on draining", findings)

    async def _update_and_vet(self) -> None:
        """Take in all that is known, and raise what speaks against what the plan did not cover."""
        while True:
            self._state.update()
            if (sim := self._sim) is self._vetted:
                return
            refuse_blockers("go on draining", blockers.to_guessing(sim))
            if newcomers := sim.evictees.keys() - self._vetted_owners:
                pods = [pod for owner in newcomers for pod in sim.evictees[owner]]
                await self._loader.read_for_newcomers(self._request, pods)
                self._ctx.notice(*self._loader.findings)
                self._vetted_owners |= newcomers
                self._vetted_nodes -= {pod.node for pod in pods if pod.claims}  # For local data.
                self._state.stale = True
            elif not sim.departing <= self._vetted_nodes:
                await self._informer.refresh([self._snapshot.volumes])
                findings = list(blockers.to_emptying(self._sim, self._caller))
                refuse_blockers("go on draining", findings)
                self._queue.notice(findings)
                self._vetted_nodes |= sim.departing & self._sim.departing
            else:
                self._vetted = sim

    # Acting

    async def _cordon_all(self) -> None:
        """Return once every departing node is cordoned, so that no pod moves twice."""
        while True:
            await self._update_and_vet()
            if not ((open_nodes := self._actuator.open_nodes()) or self._state.stale):
                return
            self._has_new_counts |= bool(open_nodes)
            await self._actuator.cordon(open_nodes)

    async def _act_in_turn(self) -> None:
        if await self._lease.acquire():
            await self._cordon_all()
            self._state.undecided |= self._state.waiting_for_turn
            await self._actuator.act(pacing.decide(self._ctx, self._state), has_turn=True)
            await self._queue.until_answered()
            await self._lease.release()

    async def _sleep(self) -> None:
        clock, queue, watching = self._ctx.clock, self._queue, self._informer.watching
        if not (self._ctx.waits or self._has_work() or queue.is_busy):
            await self._give_up_if_stalled()  # This step ends here, before any resync.
        if (progress := (queue.departed, len(queue.evictions))) != self._progress:
            self._progress, self._quiet = progress, Polling(clock)
        # Without watches a resync lists the cluster, so it gets rarer while nothing moves.
        self._pause = 0 if watching else self._quiet.wait("").seconds
        ticks = watching and any(self._state.emptied.values())
        await Wait(_TICK if ticks else self._resync_at - clock.monotonic(), until=self._has_work)

    def _has_work(self) -> bool:
        if self._ctx.deadline.remaining <= 0:  # On a busy cluster, the events never end.
            return False
        undecided = bool(self._state.undecided) and not self._queue.is_full
        heard = self._informer.watching and self._informer.has_events()
        return (
            undecided or heard or self._queue.has_answers() or self._state.stale or self._reselected
        )
