"""Turning a drain's decisions into requests: cordons, surges, evictions and stamps."""

from collections.abc import Sequence
from typing import Any

from nodepools._drain.baseline import key_of
from nodepools._drain.plan.shortage import missing_for
from nodepools._drain.plan.simulation import Simulation, Tier
from nodepools._drain.plan.surge import only_stands_by
from nodepools._drain.run import cordon, patches
from nodepools._drain.run.lease import TURN, is_shared
from nodepools._drain.run.pacing import Action, Pacer
from nodepools._drain.run.patches import Patch
from nodepools._drain.run.queue import QUEUED, Evictor, Journal, PodEviction, WaitReason
from nodepools._drain.run.state import Ledger
from nodepools._kube import KubeClient, Node
from nodepools._kube.client import Object
from nodepools._kube.informer import Store
from nodepools._kube.pods import Ref
from nodepools._kube.workloads import Workload
from nodepools._model.findings import Finding, FindingCode
from nodepools._runtime import Context

_PATIENCE_WITH_QUOTA = 15.0


class Actor:
    def __init__(
        self, ctx: Context, client: KubeClient, ledger: Ledger, journal: Journal, evictor: Evictor
    ) -> None:
        self._ctx = ctx
        self._client = client
        self._ledger = ledger
        self._journal = journal
        self._evictor = evictor
        self._snapshot = ledger.sim.snapshot

    async def cordon(self, nodes: Sequence[Node]) -> None:
        now = self._ctx.clock.time()
        await self._edit([cordon.cordon(self._sim, node, now) for node in nodes])

    async def act(self, *, has_turn: bool = False) -> None:
        """Do all that can be done now."""
        self._give_up_surges()
        if has_turn:
            self._ledger.undecided |= self._ledger.waiting_for_turn
        await self._edit([*self._decide(has_turn), *self._tidy()])

    async def give_up(self) -> None:
        """Take back the surges, and note the failures on every node: any of them may vanish."""
        sim, failing = self._sim, self._ledger.recovery.failing
        keys = set(map(key_of, failing))
        for owner in failing:
            sim.baseline.homes[owner] |= sim.departing
        cordons = ((node, node.cordon) for node in sim.departing_nodes())
        await self.cordon([n for n, ours in cordons if ours and keys - ours.ready_before.keys()])
        self._snapshot.unsurged |= dict.fromkeys(self._snapshot.surged, "the drain has stopped")
        while spent := list(cordon.spent_surges(self._sim, self._ctx.clock.time())):
            await self._edit(spent)

    @property
    def _sim(self) -> Simulation:
        return self._ledger.sim

    def _decide(self, has_turn: bool) -> list[Patch]:
        ctx, sim, ledger = self._ctx, self._sim, self._ledger
        undecided, now = ledger.undecided, ctx.clock.time()
        surges: dict[Ref, Patch] = {}
        under_quota = {quota.namespace for quota in self._snapshot.quotas}
        for owner in list(undecided):
            if self._evictor.is_full:
                break
            if owner.namespace in under_quota.intersection(each.namespace for each in surges):
                continue  # It must first see the surge that is about to be made.
            del undecided[owner]
            ledger.waiting_for_turn.pop(owner, None)
            pacer = Pacer(sim, self._journal, ledger.recovery, owner, now, ctx.elapsed)
            for eviction, verdict in pacer.decide():
                cause = verdict if isinstance(verdict, WaitReason) else None
                if verdict is Action.SURGE:
                    surges[owner] = cordon.surge(sim, eviction.pod)
                elif isinstance(verdict, Action):
                    cause = self._send(eviction, verdict, has_turn)
                if cause:
                    eviction.wait_for(cause, ctx.elapsed)
                if cause is QUEUED:
                    undecided[owner] = None
                elif cause and cause.on_others:
                    ledger.waiting_on_others[owner] = None
        return list(surges.values())

    def _send(self, eviction: PodEviction, step: Action, has_turn: bool) -> WaitReason | None:
        if has_turn or not self._needs_turn(eviction, step):
            return self._evictor.send(self._sim, eviction, step)
        self._ledger.waiting_for_turn[eviction.pod.owner] = None
        return TURN

    def _needs_turn(self, eviction: PodEviction, step: Action) -> bool:
        sim, pod = self._sim, eviction.pod
        if not is_shared(sim, pod.owner) or self._ctx.elapsed < eviction.gate_at:
            return False
        is_stricter = sim.policy.max_unavailable or pod.owner in sim.vital
        budget_decides = step is Action.EVICT and self._snapshot.budgets_of(pod) and not is_stricter
        return sim.comes_back(pod) and not budget_decides

    def _give_up_surges(self) -> None:
        """Move a Deployment the plain way if its quota, or a rival, will not have a second pod."""
        snapshot, surged, now = self._snapshot, self._journal.surged, self._ctx.clock.time()
        surged.update((key, w.surge.node_uid) for key, w in snapshot.surged.items() if w.surge)
        for owner in {owner for owner, _ in surged} - snapshot.unsurged.keys():
            sim, workload = self._sim, snapshot.workload(owner)
            pods = (pod for pod in snapshot.pods_of(owner) if pod.live)
            homes = (snapshot.nodes.items[p.node] for p in pods if sim.must_leave(p, now))
            if not (workload and any((owner, node.uid) in surged for node in homes)):
                continue
            waited = missing_for(sim, owner, now)
            if workload.replicas == 1 and not sim.policy.surge:
                self._forgo_surge(owner, "something took the added replica back")
            elif "exceeded quota" in workload.refusal and waited >= _PATIENCE_WITH_QUOTA:
                self._forgo_surge(owner, workload.refusal)
            elif not sim.policy.surge and only_stands_by(sim, workload, now):
                self._forgo_surge(owner, "it runs without turning Ready, as a standby does")

    def _forgo_surge(self, owner: Ref, why: str) -> None:
        self._snapshot.unsurged[owner] = why = why.rstrip(".")
        message = f"{owner.title} gets no second pod: {why}."
        self._ctx.notice(Finding(FindingCode.SURGE_UNSAFE, message, (str(owner),)))
        self._ledger.stale = True
        self._ledger.update()

    def _tidy(self) -> list[Patch]:
        sim, nodes, now = self._sim, self._snapshot.nodes.items, self._ctx.clock.time()
        since = {key_of(owner): at for owner, at in sim.baseline.missing_since.items()}
        stamps = []
        for name in sorted(sim.departing & nodes.keys()):
            evictions, edit = self._journal.on_node[name].values(), None
            if self._ledger.emptied.get(name):
                edit = cordon.mark_empty(sim, nodes[name], now)
            elif evictions and all(each.tier is Tier.STORAGE for each in evictions):
                edit = cordon.mark_empty(sim, nodes[name], now, is_empty=False)
            stamps.append(edit or cordon.mark_missing(nodes[name], since, add=not self._ctx.waits))
        return [*filter(None, stamps), *cordon.spent_surges(sim, now)]

    async def _edit(self, changes: list[Patch]) -> None:
        if changes:
            refusals = await patches.apply(self._ctx, self._client, changes, self._keep)
            for owner, why in refusals.items():
                self._forgo_surge(owner, why)
            self._ledger.update()

    def _keep(self, target: Node | Workload, current: Object | None) -> None:
        snapshot = self._snapshot
        store: Store[Any] = snapshot.nodes
        if isinstance(target, Workload):
            store = snapshot.workloads[target.key.kind]
            self._ledger.undecided[target.key] = None
        if current is None:
            store.drop(target)
            return
        store.offer(state := store.parse(current))
        if isinstance(state, Workload) and state.surge:
            self._journal.surged.add((state.key, state.surge.node_uid))
