"""The drain itself: observe, decide, act, and sleep until there is news."""

from collections.abc import Collection
from typing import Any

from nodepools._drain.baseline import Baseline, key_of
from nodepools._drain.plan import blockers, daemons, shortage
from nodepools._drain.plan.caller import Caller
from nodepools._drain.plan.load import SnapshotLoader
from nodepools._drain.plan.planner import make_plan
from nodepools._drain.plan.scheduling.capacity import Fit
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._drain.request import DrainRequest
from nodepools._drain.run import cordon, explain, patches
from nodepools._drain.run.lease import Turns
from nodepools._drain.run.owners import OwnerLookup
from nodepools._drain.run.queue import QUEUED, Evictor, Journal, PodEviction, WaitReason
from nodepools._drain.run.reconciler import Actor
from nodepools._drain.run.recovery import Impasse, not_recovered
from nodepools._drain.run.state import Ledger
from nodepools._kube import KubeClient, Node
from nodepools._kube.informer import Informer, Store
from nodepools._kube.pods import Ref
from nodepools._model.errors import BlockedError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan
from nodepools._model.values import counted, listed
from nodepools._runtime import Context, Polling, Wait

_TICK = 0.1
_REVIEW_INTERVAL = 1.0
_FRESH_FOR = 2.0
_RETHINK_INTERVAL = 5.0


class Drain:
    """Call `plan` first. `keep_draining` then runs for as long as anyone waits on the rest."""

    def __init__(self, ctx: Context, client: KubeClient, request: DrainRequest) -> None:
        self._ctx = ctx
        self._client = client
        self._request = request
        self._caller = Caller.identify()
        self._snapshot = Snapshot()
        self._informer = Informer(ctx, client)
        self._journal = Journal()
        self._evictor = Evictor(ctx, client, self._journal)
        self._loader = SnapshotLoader(ctx, client, self._snapshot)
        self._inquiry = OwnerLookup(ctx, client)
        self._impasse = Impasse(ctx, self._journal)
        self._turns = Turns(ctx, client, self._snapshot, self._informer)
        self._ledger: Ledger
        self._actor: Actor
        self._surveyed: set[Ref] = set()
        self._quiet = Polling(ctx.clock)
        """Began when a pod last left."""
        self._vetted: set[str] = set()
        self._cordoned: set[str] = set()
        self._reselected = False
        self._planned_on: dict[str, object] = {}
        self._for_daemons: dict[str, Finding] = {}
        self._may_back_out = False
        self.backed_out = False
        """Whether it has lifted every cordon again, with no pod evicted."""
        self.takes_pods_along = False
        """Whether pods that have come back to the nodes are to go with them."""

    async def plan(self) -> Plan:
        """Read the cluster, and change nothing."""
        ctx, snapshot, loader = self._ctx, self._snapshot, self._loader
        await loader.read(self._request)
        self._informer.heard_at = ctx.clock.monotonic()
        self._ledger = Ledger(ctx, snapshot, self._request, self._journal, self._evictor)
        self._actor = Actor(ctx, self._client, self._ledger, self._journal, self._evictor)
        plan, rights = make_plan(self._sim, self._ledger.recovery, self._caller, ctx.clock.time())
        findings = (*loader.findings, *await loader.lacking(rights), *plan.findings)
        self._evictor.foreseen = {(each.code, each.objects) for each in findings}
        self._vetted, self._surveyed = set(self._sim.departing), set(self._sim.evictees)
        self._planned_on = self._surroundings()
        return Plan(plan.steps, findings, plan.moves)

    async def keep_draining(self) -> None:
        informer, ledger, journal = self._informer, self._ledger, self._journal
        clock, progress = self._ctx.clock, (0, 0)
        if clock.monotonic() - informer.heard_at > _FRESH_FOR:
            await informer.refresh(self._snapshot.changing())
        await self._until_nodes_have_started()
        await self._cordon_and_look_again()
        reviewed_at, self._quiet = clock.monotonic(), Polling(clock)
        review_at = reviewed_at + _REVIEW_INTERVAL
        while True:
            for eviction in await self._evictor.collect():
                ledger.touch(eviction.pod)
            if informer.watching:
                await self._follow()
            if clock.monotonic() >= review_at or self._reselected:
                self._reselected = False
                await self._review()
                reviewed_at = clock.monotonic()
            await self._cordon_all()
            await self._actor.act()
            if ledger.waiting_for_turn:
                await self._act_in_turn()
            if not (self._ctx.waits or self._has_work() or self._evictor.is_busy):
                await self._take_stock()
            if progress != (progress := (journal.departed, len(journal.evictions))):
                self._quiet = Polling(clock)
            # Without watches a review lists the cluster, so it gets rarer while nothing moves.
            pause = 0 if informer.watching else self._quiet.wait("").seconds
            review_at = reviewed_at + max(pause, _REVIEW_INTERVAL)
            ticks = informer.watching and any(ledger.emptied.values())
            await Wait(_TICK if ticks else review_at - clock.monotonic(), until=self._has_work)

    # What others ask

    @property
    def arrivals(self) -> int:
        """Grows with each node that joins the cluster."""
        return self._ledger.arrivals

    def nodes(self) -> list[Node]:
        return list(self._snapshot.nodes.items.values())

    def reselect(self) -> None:
        """Take note that the request now selects other nodes."""
        self._ledger.stale = self._reselected = True

    def is_empty(self, names: Collection[str]) -> bool:
        """Whether these nodes can go, as far as is known without a request."""
        emptied, nodes = self._ledger.emptied, self._snapshot.nodes.items
        released = all(emptied.get(name, QUEUED) is None or name not in nodes for name in names)
        return released and not (self._may_back_out or self._awaited(names))

    async def confirm_empty(self, names: Collection[str]) -> bool:
        await self._informer.refresh([self._snapshot.nodes, self._snapshot.pods])
        self._ledger.touch_all()
        self._ledger.update()
        await self._vet()
        if not self.is_empty(names):
            return False
        now = self._ctx.clock.time()
        refuse_blockers("remove the drained nodes", blockers.to_losing_daemons(self._sim, now))
        self._for_daemons = daemons.waits(self._sim, now)
        if self._for_daemons:
            return False
        if self._request.is_last_drain:
            findings = list(blockers.to_removing(self._sim))
            refuse_blockers("remove the drained nodes", findings)
            self._ctx.notice(*findings)
            returned = blockers.returned(self._sim).values()
            self.takes_pods_along |= any(blockers.must_return(self._sim, p) for p in returned)
        for node in self._sim.departing_nodes():
            if node.name in names and (volumes := cordon.attached(self._sim, node)):
                self._ctx.notice(cordon.still_attached(node, volumes))
        return True

    def waiting_for(self, names: Collection[str]) -> str:
        if evictions := self._evictions(names):
            return explain.summary(evictions)
        if owners := sorted(each.owner.title for each in self._awaited(names)):
            return f"{listed(owners, most=2)} to be Ready again"
        if self._for_daemons:
            return listed(self._for_daemons, most=2)
        waits = self._node_waits(names)
        awaited = next((f" ({cause.awaited})" for cause in waits.values()), "")
        return f"{counted(len(waits) or len(names), 'node')} to be ready to go{awaited}"

    def explain(self, names: Collection[str]) -> list[Finding]:
        now = self._ctx.clock.time()
        return [
            *(explain.about_pod(self._sim, each, now) for each in self._evictions(names)),
            *(explain.about_node(*wait) for wait in self._node_waits(names).items()),
            *(not_recovered(self._sim, each) for each in self._awaited(names)),
            *self._for_daemons.values(),
        ]

    def left_behind(self, names: Collection[str]) -> Baseline:
        """Return the workloads of these nodes that will lack Ready pods once they are gone."""
        sim, found = self._sim, Baseline()
        for owner, before in sim.baseline.ready.items():
            pods = shortage.live_pods(sim, owner)
            serving = sum(pod.ready and pod.node not in sim.departing for pod in pods)
            if serving < before and not sim.baseline.homes[owner].isdisjoint(names):
                found.add({key_of(owner): before}, sim.baseline.api_versions)
        return found

    def _awaited(self, names: Collection[str]) -> list[shortage.Shortage]:
        return self._ledger.recovery.awaited(self._sim, names)

    @property
    def _sim(self) -> Simulation:
        return self._ledger.sim

    def _evictions(self, names: Collection[str]) -> list[PodEviction]:
        return [each for name in sorted(names) for each in self._journal.on_node[name].values()]

    def _node_waits(self, names: Collection[str]) -> dict[str, WaitReason]:
        return {name: wait for name in sorted(names) if (wait := self._ledger.emptied.get(name))}

    # Observing

    def _has_work(self) -> bool:
        if self._ctx.deadline.remaining <= 0:  # On a busy cluster, the news never ends.
            return False
        undecided = bool(self._ledger.undecided) and not self._evictor.is_full
        news = (
            self._informer.watching and self._informer.has_events()
        ) or self._evictor.has_answers()
        return undecided or news or self._ledger.stale or self._reselected

    async def _follow(self) -> None:
        await self._informer.follow(self._snapshot.changing())
        if not self._informer.watching:
            message = "This user may not watch all that it may list, so the drain has to poll."
            self._ctx.notice(
                Finding(FindingCode.MISSING_RIGHT, message, fix="Grant the verb watch too.")
            )

    async def _until_nodes_have_started(self) -> None:
        """Change nothing while it is open whether new nodes will suit the pods."""
        ctx, snapshot, ledger = self._ctx, self._snapshot, self._ledger
        polling = Polling(ctx.clock)
        findings: list[Finding] = []
        while not any(node.cordon for node in self._sim.departing_nodes()):
            shortfalls = self._sim.packing.shortfalls.values()
            if not (findings or any(each.fit is Fit.STARTING for each in shortfalls)):
                return
            plan, _ = make_plan(self._sim, ledger.recovery, self._caller, ctx.clock.time())
            refuse_blockers("drain", plan.findings)
            if not (
                findings := [
                    each for each in plan.findings if each.code == FindingCode.NODES_STARTING
                ]
            ):
                return
            await polling.wait("new nodes to finish starting", explain=findings.copy)
            await self._informer.refresh(snapshot.changing())
            ledger.stale = True
            ledger.update()

    async def _review(self) -> None:
        """Look at everything again, for the sake of what only time changes."""
        snapshot, journal, ledger = self._snapshot, self._journal, self._ledger
        busy = bool(journal.evictions or ledger.recovery.shortages)
        if not self._informer.watching:
            idle = not (busy or ledger.stale or any(ledger.emptied.values()))
            stores: list[Store[Any]] = [snapshot.nodes, snapshot.pods]
            await self._informer.refresh(stores if idle else snapshot.changing())
        age = min(self._ctx.clock.time() - self._sim.now, self._quiet.elapsed)
        ledger.stale |= busy and (age >= _RETHINK_INTERVAL or self._impasse.looms)
        ledger.touch_all()
        ledger.update()
        await self._take_stock()

    async def _take_stock(self) -> None:
        """Find out what holds things up, and give up if all that is left needs a person."""
        ledger, lacking = self._ledger, list(self._snapshot.baseline.missing_since)
        await self._inquiry.ask_about(self._sim, lacking)
        ledger.reconsider(lacking)
        if self._impasse.awaits_later_tier(self._sim) and self._journal.open_next_tier():
            ledger.touch_all()
        elif reasons := self._impasse.reasons(self._sim, ledger.recovery, self._quiet.elapsed):
            await self._actor.give_up()
            refuse_blockers("go on draining", reasons)

    async def _vet(self) -> None:
        """Raise what speaks against emptying nodes that the plan did not cover."""
        refuse_blockers("go on draining", blockers.to_guessing(self._sim))
        while newcomers := self._sim.evictees.keys() - self._surveyed:
            self._surveyed |= newcomers
            pods = [pod for owner in newcomers for pod in self._sim.evictees[owner]]
            await self._loader.read_for(self._request, pods)
            self._ctx.notice(*self._loader.findings)
            self._ledger.stale = True
            self._ledger.update()
        while not self._sim.departing <= self._vetted:
            names = set(self._sim.departing)
            await self._informer.refresh([self._snapshot.volumes])
            findings = list(blockers.to_emptying(self._sim, self._caller))
            refuse_blockers("drain the nodes that have joined", findings)
            self._ctx.notice(*findings)
            self._vetted |= names

    def _surroundings(self) -> dict[str, object]:
        return {n.name: (n.ready, n.unschedulable, n.cordoned_for) for n in self._sim.staying}

    async def _cordon_and_look_again(self) -> None:
        """Of two calls that count on each other's nodes, at least one sees the other's cordons."""
        snapshot, ledger = self._snapshot, self._ledger
        ledger.update()
        earlier = {n.uid for n in self._sim.departing_nodes() if cordon.is_cordoned(n)}
        if len(earlier) == len(self._sim.departing):
            return  # Then the plan was that look.
        self._may_back_out = True
        await self._cordon_all()
        await self._informer.refresh([snapshot.nodes])
        ledger.update()
        if not self._planned_on.items() <= self._surroundings().items():
            await self._informer.refresh(snapshot.changing())
            ledger.stale = True
            ledger.update()
            plan, _ = make_plan(self._sim, ledger.recovery, self._caller, self._ctx.clock.time())
            # A workload that is short of pods by now is the other call's to see through.
            findings = [
                each for each in plan.findings if each.code != FindingCode.WORKLOAD_UNHEALTHY
            ]
            findings += blockers.to_taking_room(self._sim)
            if blockers := [each for each in findings if each.blocking]:
                placed = [n for n in self._sim.departing_nodes() if n.uid not in earlier]
                await patches.uncordon(self._ctx, self._client, placed)
                self.backed_out = not earlier
                raise BlockedError(
                    "The nodes that were to stay have changed since the plan. This call has "
                    "evicted nothing, and has lifted the cordons that it placed.",
                    findings=blockers,
                )
            foreseen = self._evictor.foreseen
            self._ctx.notice(*(f for f in findings if (f.code, f.objects) not in foreseen))
        self._may_back_out = False

    async def _act_in_turn(self) -> None:
        if await self._turns.take(self._sim):
            await self._cordon_all()
            await self._actor.act(has_turn=True)
            while not self._evictor.has_all_answers():
                await Wait(self._ctx.deadline.remaining, until=self._evictor.has_all_answers)
            await self._turns.give_back()

    async def _cordon_all(self) -> None:
        """Return once every departing node is cordoned, so that no pod moves twice."""
        while True:
            self._ledger.update()
            await self._vet()
            nodes, now = self._sim.departing_nodes(), self._ctx.clock.time()
            if lifted := [n for n in nodes if n.uid in self._cordoned and n.cordon is None]:
                raise _uncordoned(lifted[0])
            self._cordoned = {node.uid for node in nodes if node.cordon}
            unrecorded, self._ledger.unrecorded = self._ledger.unrecorded, set()
            open_nodes = [
                node
                for node in nodes
                if not cordon.is_cordoned(node)
                or (node.name in unrecorded and not cordon.is_recorded(self._sim, node, now))
            ]
            self._ledger.unrecorded.update(node.name for node in open_nodes)
            if not (open_nodes or self._ledger.stale):
                return
            await self._actor.cordon(open_nodes)


def _uncordoned(node: Node) -> BlockedError:
    message = f"Another call lifted the cordon from {node.name} during the drain."
    fix = "Repeat this call if the nodes are to be emptied after all."
    finding = Finding(FindingCode.OPPOSITE_CALL, message, (node.ref,), fix, blocking=True)
    return BlockedError(message, findings=[finding])
