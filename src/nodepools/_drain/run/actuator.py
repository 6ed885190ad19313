"""Turning a drain's decisions into requests: cordons, surges and evictions."""

from collections.abc import Iterable, Iterator
from functools import cache, partial

from nodepools._drain.baseline import key_of
from nodepools._drain.plan.shortage import missing_for
from nodepools._drain.plan.simulation import Tier
from nodepools._drain.plan.surge import only_stands_by
from nodepools._drain.run import cordon, patches
from nodepools._drain.run.lease import TURN, is_shared
from nodepools._drain.run.pacing import Verdict
from nodepools._drain.run.patches import Patch
from nodepools._drain.run.queue import Action, PodEviction, WaitReason
from nodepools._drain.run.state import DrainState
from nodepools._kube import KubeClient, Node, Ref, Workload
from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding, FindingCode
from nodepools._runtime import Context

_PATIENCE_WITH_QUOTA = 15.0


class Actuator:
    def __init__(self, ctx: Context, client: KubeClient, state: DrainState) -> None:
        self._ctx = ctx
        self._client = client
        self._state = state
        self._cordoned: set[str] = set()

    def open_nodes(self) -> list[Node]:
        """Return the departing nodes that lack a cordon or its record. Raise if one was lifted."""
        state, now = self._state, self._ctx.clock.time()
        if not (state.has_node_news or state.unrecorded):
            return []
        nodes = state.sim.departing_nodes()
        if lifted := [n for n in nodes if n.uid in self._cordoned and n.cordon is None]:
            raise _uncordoned(lifted[0])
        self._cordoned = {node.uid for node in nodes if node.cordon}
        found = [
            node
            for node in nodes
            if not node.standing_cordon
            or (node.name in state.unrecorded and not cordon.is_recorded(state.sim, node, now))
        ]
        # A call that removes machines has a ConfigMap for this.
        if not (found or state.sim.request.may_remove):
            found = cordon.heirs(state.sim, nodes, state.recovery.shortages)
        state.unrecorded, state.has_node_news = {node.name for node in found}, False
        return found

    async def cordon(self, nodes: Iterable[Node]) -> None:
        await self._patch(cordon.cordons(self._state.sim, nodes, self._ctx.clock.time()))

    async def act(
        self, verdicts: Iterable[tuple[PodEviction, Verdict]], *, has_turn: bool = False
    ) -> None:
        """Send the evictions, note why the other pods wait, and then make the patches."""
        state, surges = self._state, {}
        self._give_up_surges()
        shared = cache(partial(is_shared, state.sim, now=self._ctx.clock.time()))
        for eviction, verdict in verdicts:
            owner = eviction.pod.owner
            if verdict is Action.SURGE:
                surges[owner] = cordon.surge(state.sim, eviction.pod)
            elif isinstance(verdict, WaitReason):
                state.hold(eviction, verdict)
            elif not has_turn and self._sets_the_pace(eviction, verdict) and shared(owner):
                state.waiting_for_turn[owner] = None
                state.hold(eviction, TURN)
            elif reason := state.queue.send(state.sim, eviction, verdict):
                state.hold(eviction, reason)
        spent = cordon.spent_surges(state.sim, self._reviewed_surges(), self._ctx.clock.time())
        state.reviewed_workloads = set()
        await self._patch([*surges.values(), *filter(None, self._timestamps()), *spent])

    async def give_up(self) -> None:
        """Take back the surges, and note the failures on every node: any of them may vanish."""
        state, sim, failing = self._state, self._state.sim, self._state.recovery.failing
        keys = set(map(key_of, failing))
        for owner in failing:
            sim.baseline.homes[owner] |= sim.departing
        nodes = sim.departing_nodes()
        await self.cordon(n for n in nodes if n.cordon and keys - n.cordon.ready_before.keys())
        surged, clock = state.snapshot.surged, self._ctx.clock
        state.snapshot.unsurged |= {each.key: "the drain has stopped" for each in surged()}
        while spent := list(cordon.spent_surges(state.sim, surged(), clock.time())):
            await self._patch(spent)

    def _sets_the_pace(self, eviction: PodEviction, action: Action) -> bool:
        """Whether it is our own count that lets this pod go, and not the API server's."""
        sim, pod = self._state.sim, eviction.pod
        if not sim.comes_back(pod) or self._ctx.elapsed < eviction.gate_at:
            return False
        is_stricter = sim.policy.max_unavailable or pod.owner in sim.vital
        budget_decides = action is Action.EVICT and sim.snapshot.budgets_of(pod) and not is_stricter
        return not budget_decides

    def _reviewed_surges(self) -> list[Workload]:
        workloads = map(self._state.snapshot.workload, self._state.reviewed_workloads)
        deployments = (each for each in workloads if each and each.key.kind == "Deployment")
        return sorted((each for each in deployments if each.surge), key=lambda each: each.key)

    def _give_up_surges(self) -> None:
        """Move a Deployment the plain way if its quota, or a rival, will not have a second pod."""
        snapshot, surged, now = self._state.snapshot, self._state.surged, self._ctx.clock.time()
        for each in self._reviewed_surges():
            surged[each.key].update([each.surge.node_uid] if each.surge else ())
        reviewed = self._state.reviewed_workloads
        for owner in [o for o in reviewed if o in surged and o not in snapshot.unsurged]:
            sim, workload = self._state.sim, snapshot.workload(owner)
            pods = (pod for pod in snapshot.pods_of(owner) if pod.live)
            homes = (snapshot.nodes.items[p.node] for p in pods if sim.must_leave(p, now))
            if not (workload and any(node.uid in surged[owner] for node in homes)):
                continue
            waited = missing_for(sim, owner, now)
            if workload.replicas == 1 and not sim.policy.surge:
                self._forgo_surge(owner, "something took the added replica back")
            elif "exceeded quota" in workload.refusal and waited >= _PATIENCE_WITH_QUOTA:
                self._forgo_surge(owner, workload.refusal)
            elif not sim.policy.surge and only_stands_by(sim, workload, now):
                self._forgo_surge(owner, "it runs without turning Ready, as a standby does")

    def _forgo_surge(self, owner: Ref, why: str) -> None:
        self._state.snapshot.unsurged[owner] = why = why.rstrip(".")
        message = f"{owner.title} gets no second pod: {why}."
        self._ctx.notice(Finding(FindingCode.SURGE_UNSAFE, message, (str(owner),)))
        self._state.update(resimulate=True)

    def _timestamps(self) -> Iterator[Patch | None]:
        """Keep on the nodes when each wait began, so that a later call need not start anew."""
        state, sim, now = self._state, self._state.sim, self._ctx.clock.time()
        names = state.reviewed_nodes & sim.departing if self._ctx.waits else sim.departing
        nodes = [node for name in sorted(names) if (node := sim.snapshot.nodes.items.get(name))]
        # These stay under review until what they remember has been struck off.
        state.reviewed_nodes = {n.name for n in nodes if n.cordon and n.cordon.missing_since}
        for node in nodes:
            evictions, patch = state.queue.on_node[node.name].values(), None
            if state.emptied.get(node.name):
                patch = cordon.mark_empty(sim, node, now)
            elif evictions and all(each.tier is Tier.STORAGE for each in evictions):
                patch = cordon.mark_empty(sim, node, now, is_empty=False)
            yield patch or cordon.mark_missing(sim, node, add=not self._ctx.waits)

    async def _patch(self, changes: list[Patch]) -> None:
        if changes:
            refusals = await patches.apply(self._ctx, self._client, changes, self._state.take_in)
            for owner, why in refusals.items():
                self._forgo_surge(owner, why)
            self._state.update()


def _uncordoned(node: Node) -> BlockedError:
    message = f"Another call lifted the cordon from {node.name} during the drain."
    fix = "Repeat this call if the nodes are to be emptied after all."
    finding = Finding(FindingCode.OPPOSITE_CALL, message, (node.ref,), fix, blocking=True)
    return BlockedError(message, findings=[finding])
