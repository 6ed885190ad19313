"""Getting the scheduler to look again at a pod that was Pending because of something that has gone.

It can miss the deletion, and then leaves the pod for five minutes. Older versions ignore a Node's,
and newer ones may retry before they have forgotten the Node (kubernetes/kubernetes#127464). A pod's
deletion wakes neither a pod that it repelled, nor one that shunned it by only some of its terms.
So the pod is evicted, and its controller makes another.
"""

import math
from collections import Counter
from functools import partial

from nodepools._drain.plan.scheduling.capacity import Fit
from nodepools._drain.plan.simulation import was_repelled
from nodepools._drain.policy import passes_gate
from nodepools._drain.run.patches import unanswered
from nodepools._drain.run.state import DrainState
from nodepools._kube import KubeClient, Pod, Ref
from nodepools._kube.client import if_permitted
from nodepools._kube.listing import fetch_each
from nodepools._kube.quantities import moment
from nodepools._kube.writes import Answer, Outcome, evict_if_unchanged
from nodepools._runtime import Context
from nodepools.events import Changed

_TIME_TO_RETRY = 12.0
"""The scheduler's longest backoff is 10 s."""
_LOOK_INTERVAL = 1.0
_CHANGE = "evict it while Pending, for the scheduler to try again"


class Requeuer:
    def __init__(self, ctx: Context, client: KubeClient, state: DrainState) -> None:
        self._ctx = ctx
        self._client = client
        self._state = state
        self._look_at = -math.inf
        self._tried_after: Counter[Ref] = Counter()
        """For each workload, how many pods had gone when one of its own was last evicted here."""

    async def evict_overlooked(self) -> None:
        ctx, gate = self._ctx, self._state.sim.policy.gate
        if ctx.elapsed < self._look_at:
            return
        pods = [pod for pod in self._overlooked() if passes_gate(gate, pod.title)]
        self._look_at = ctx.elapsed + (_TIME_TO_RETRY if pods else _LOOK_INTERVAL)
        for pod in pods:
            self._tried_after[pod.owner] = self._state.pods_gone

        def in_doubt(index: int) -> None:
            ctx.emit(unanswered(pods[index].ref, _CHANGE))

        def take(index: int, answer: Answer) -> None:
            if answer.outcome is Outcome.ACCEPTED:
                ctx.emit(Changed(pods[index].ref, _CHANGE))
            elif answer.outcome is Outcome.UNKNOWN:
                in_doubt(index)

        def is_told(index: int, answer: Answer) -> bool:
            return answer.outcome in (Outcome.ACCEPTED, Outcome.UNKNOWN)

        requests = [partial(evict_if_unchanged, self._client, pod) for pod in pods]
        with if_permitted():  # Another user may have drained. The scheduler retries in the end.
            await fetch_each(ctx, requests, take, in_doubt, is_told)

    def _overlooked(self) -> list[Pod]:
        state, now = self._state, self._ctx.clock.time()
        is_due = now - state.node_left_at >= _TIME_TO_RETRY
        return [
            pod
            for pod in state.snapshot.pods_on("")
            if pod.owner in state.recovery.shortages
            and now - (moment(pod.unschedulable_since) or 0) >= _TIME_TO_RETRY
            and ((is_due and state.sim.has_stale_verdict(pod, now)) or self._may_be_free(pod))
        ]

    def _may_be_free(self, pod: Pod) -> bool:
        """Whether other pods kept it off a node, and one has gone since its last fresh start."""
        state, shortfall = self._state, self._state.sim.packing.shortfalls.get(pod.owner)
        if not (pod.live and was_repelled(pod)):
            return False
        may_fit = (not shortfall or shortfall.fit is Fit.DOUBTFUL) and state.sim.comes_back(pod)
        return may_fit and self._tried_after[pod.owner] < state.pods_gone
