"""Turning a drain's decisions into requests: cordons, surges, evictions and stamps."""

from collections.abc import Sequence
from typing import Any

from nodepools._drain import edits, release
from nodepools._drain.baseline import key_of
from nodepools._drain.edits import Edit
from nodepools._drain.evictor import QUEUED, Evictor
from nodepools._drain.journal import Cause, Journal, Passage
from nodepools._drain.ledger import Ledger
from nodepools._drain.outlook import Outlook, Tier
from nodepools._drain.pacing import Pacer, Step
from nodepools._drain.shortage import missing_for
from nodepools._drain.surge import only_stands_by
from nodepools._drain.turns import TURN, is_shared
from nodepools._kube import KubeClient, Node
from nodepools._kube.client import Object
from nodepools._kube.mirror import Store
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
        self._snapshot = ledger.outlook.snapshot

    async def cordon(self, nodes: Sequence[Node]) -> None:
        now = self._ctx.clock.time()
        await self._edit([release.cordon(self._outlook, node, now) for node in nodes])

    async def act(self, *, has_turn: bool = False) -> None:
        """Do all that can be done now."""
        self._give_up_surges()
        if has_turn:
            self._ledger.undecided |= self._ledger.waiting_for_turn
        await self._edit([*self._decide(has_turn), *self._tidy()])

    async def give_up(self) -> None:
        """Take back the surges, and note the failures on every node: any of them may vanish."""
        outlook, failing = self._outlook, self._ledger.recovery.failing
        keys = set(map(key_of, failing))
        for owner in failing:
            outlook.baseline.homes[owner] |= outlook.departing
        cordons = ((node, node.cordon) for node in outlook.departing_nodes())
        await self.cordon([n for n, ours in cordons if ours and keys - ours.ready_before.keys()])
        self._snapshot.unsurged |= dict.fromkeys(self._snapshot.surged, "the drain has stopped")
        while spent := list(release.spent_surges(self._outlook, self._ctx.clock.time())):
            await self._edit(spent)

    @property
    def _outlook(self) -> Outlook:
        return self._ledger.outlook

    def _decide(self, has_turn: bool) -> list[Edit]:
        ctx, outlook, ledger = self._ctx, self._outlook, self._ledger
        undecided, now = ledger.undecided, ctx.clock.time()
        surges: dict[Ref, Edit] = {}
        under_quota = {quota.namespace for quota in self._snapshot.quotas}
        for owner in list(undecided):
            if self._evictor.is_full:
                break
            if owner.namespace in under_quota.intersection(each.namespace for each in surges):
                continue  # It must first see the surge that is about to be made.
            del undecided[owner]
            ledger.waiting_for_turn.pop(owner, None)
            pacer = Pacer(outlook, self._journal, ledger.recovery, owner, now, ctx.elapsed)
            for passage, verdict in pacer.decide():
                cause = verdict if isinstance(verdict, Cause) else None
                if verdict is Step.SURGE:
                    surges[owner] = release.surge(outlook, passage.pod)
                elif isinstance(verdict, Step):
                    cause = self._send(passage, verdict, has_turn)
                if cause:
                    passage.wait_for(cause, ctx.elapsed)
                if cause is QUEUED:
                    undecided[owner] = None
                elif cause and cause.on_others:
                    ledger.waiting_on_others[owner] = None
        return list(surges.values())

    def _send(self, passage: Passage, step: Step, has_turn: bool) -> Cause | None:
        if has_turn or not self._needs_turn(passage, step):
            return self._evictor.send(self._outlook, passage, step)
        self._ledger.waiting_for_turn[passage.pod.owner] = None
        return TURN

    def _needs_turn(self, passage: Passage, step: Step) -> bool:
        outlook, pod = self._outlook, passage.pod
        if not is_shared(outlook, pod.owner) or self._ctx.elapsed < passage.gate_at:
            return False
        is_stricter = outlook.policy.max_unavailable or pod.owner in outlook.vital
        budget_decides = step is Step.EVICT and self._snapshot.budgets_of(pod) and not is_stricter
        return outlook.comes_back(pod) and not budget_decides

    def _give_up_surges(self) -> None:
        """Move a Deployment the plain way if its quota, or a rival, will not have a second pod."""
        snapshot, surged, now = self._snapshot, self._journal.surged, self._ctx.clock.time()
        surged.update((key, w.surge.node_uid) for key, w in snapshot.surged.items() if w.surge)
        for owner in {owner for owner, _ in surged} - snapshot.unsurged.keys():
            outlook, workload = self._outlook, snapshot.workload(owner)
            pods = (pod for pod in snapshot.pods_of(owner) if pod.live)
            homes = (snapshot.nodes.items[p.node] for p in pods if outlook.must_leave(p, now))
            if not (workload and any((owner, node.uid) in surged for node in homes)):
                continue
            waited = missing_for(outlook, owner, now)
            if workload.replicas == 1 and not outlook.policy.surge:
                self._forgo_surge(owner, "something took the added replica back")
            elif "exceeded quota" in workload.refusal and waited >= _PATIENCE_WITH_QUOTA:
                self._forgo_surge(owner, workload.refusal)
            elif not outlook.policy.surge and only_stands_by(outlook, workload, now):
                self._forgo_surge(owner, "it runs without turning Ready, as a standby does")

    def _forgo_surge(self, owner: Ref, why: str) -> None:
        self._snapshot.unsurged[owner] = why = why.rstrip(".")
        message = f"{owner.title} gets no second pod: {why}."
        self._ctx.notice(Finding(FindingCode.SURGE_UNSAFE, message, (str(owner),)))
        self._ledger.stale = True
        self._ledger.update()

    def _tidy(self) -> list[Edit]:
        outlook, nodes, now = self._outlook, self._snapshot.nodes.items, self._ctx.clock.time()
        since = {key_of(owner): at for owner, at in outlook.baseline.missing_since.items()}
        stamps = []
        for name in sorted(outlook.departing & nodes.keys()):
            passages, edit = self._journal.on_node[name].values(), None
            if self._ledger.emptied.get(name):
                edit = release.stamp(outlook, nodes[name], now)
            elif passages and all(each.tier is Tier.STORAGE for each in passages):
                edit = release.stamp(outlook, nodes[name], now, is_empty=False)
            stamps.append(
                edit or release.stamp_missing(nodes[name], since, add=not self._ctx.waits)
            )
        return [*filter(None, stamps), *release.spent_surges(outlook, now)]

    async def _edit(self, changes: list[Edit]) -> None:
        if changes:
            refusals = await edits.apply(self._ctx, self._client, changes, self._keep)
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
