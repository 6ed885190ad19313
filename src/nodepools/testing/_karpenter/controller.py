"""Reconciles everything in one pass, a moment after any change. At rest it does nothing."""

import math
from collections.abc import Callable
from typing import Any

from nodepools.testing._karpenter import disruption, garbage, lifecycle, provisioning, termination
from nodepools.testing._karpenter.machines import Fleet
from nodepools.testing._karpenter.manifests import HASH, POOL, is_static, template_hash
from nodepools.testing._karpenter.view import View
from nodepools.testing._kubernetes.backend import unless
from nodepools.testing._kubernetes.objects import ApiError, Object, dig
from nodepools.testing._kubernetes.real.mirror import OUTAGES
from nodepools.testing.emulator import Emulator

_FOLLOWED = ("NodePool", "NodeClaim", "Node", "Pod", "Deployment")
_POOL_CONDITIONS = ("ValidationSucceeded", "NodeClassReady", "Ready")


class Controller:
    """Every method is called with the timeline's lock held."""

    def __init__(self, emulator: Emulator[Any], cloud: str, evicted: list[str]) -> None:
        self.fleet = Fleet(emulator, cloud, self.wake)
        self.down = False
        self.closed = False
        self.bystanders: list[Callable[[View], None]] = []
        """Others who watch the cluster. They see each pass, even while the controller is down."""
        self._emulator = emulator
        self._evicted = evicted
        self._consolidation = disruption.Consolidation()
        self._pool_names: list[str] = []
        self._due = math.inf
        emulator.kubernetes.follow(_FOLLOWED, self.wake)
        self.wake()

    def view(self) -> View:
        view = View(self._emulator, self.fleet)
        self._pool_names = list(view.pools)
        return view

    def pool_names(self) -> list[str]:
        """While the API server is down, these are the last that were seen."""
        if self._emulator.kubernetes.is_serving:
            with unless(404):
                self._pool_names = [
                    each.name for each in self._emulator.kubernetes.peek("NodePool")
                ]
        return self._pool_names

    def wake(self, seconds: float = 0) -> None:
        timeline = self._emulator.timeline
        seconds = max(seconds, self._emulator.pace, 0.02)  # Changes are taken in batches.
        if (due := timeline.monotonic() + seconds) < self._due:
            self._due = due
            timeline.after(seconds, lambda: self._run() if self._due == due else None)

    def _run(self) -> None:
        self._due, emulator = math.inf, self._emulator
        if self.closed or emulator.closed or not emulator.cluster_exists:
            return
        again = [max(10 * emulator.pace, 0.1)]
        try:
            if emulator.kubernetes.is_serving:
                self.fleet.run_kubelets()
                self._reconcile(view := self.view())
                again = view.again
        except ApiError as error:
            if error.status in (400, 422):  # Its own mistake, which no retry would mend.
                raise
        except OUTAGES:
            pass
        if again:
            self.wake(min(again))

    def _reconcile(self, view: View) -> None:
        for bystander in self.bystanders:
            bystander(view)
        if view.kubernetes.collects_new_kinds_late:
            garbage.collect(view)
        if self.down or not view.has_controller:
            return
        for pool in list(view.pools.values()):
            disruption.mark_drift(view, pool)
            if is_static(pool) and pool.is_serving:
                ceiling = provisioning.node_limit(pool)
                provisioning.resize(view, pool, pool["spec"]["replicas"], ceiling)
        self._tend_claims(view)
        self._consolidation.run(view, self._provision(view))
        for pool in list(view.pools.values()):
            report_pool(view, pool)

    def _tend_claims(self, view: View) -> None:
        for claim in list(view.claims.values()):
            with unless(404, 409):
                if claim.is_terminating:
                    termination.take_down(view, claim, self._evicted)
                else:
                    lifecycle.bring_up(view, claim)
        # Whoever strips a claim's finalizer loses the Node, and leaves the machine running.
        for name, machine in self.fleet.machines.items():
            node = view.nodes.get(machine.node)
            if node and node.is_terminating and name not in view.claims:
                view.release(node)

    def _provision(self, view: View) -> set[str]:
        """Return the nodes that pods are about to move to."""
        drifted = [each for pool in view.pools.values() for each in disruption.drifted(view, pool)]
        ending = (view.node_of(claim) for claim in view.claims.values() if claim.is_terminating)
        doomed = [node.name for node in ending if node]
        placement = provisioning.Placement(view, [*doomed, *(node.name for _, node in drifted)])

        def active(node: str) -> list[Object]:
            return [pod for pod in view.movable_pods(node) if pod.is_active]

        for pod in active(""):
            refused = pod.condition("PodScheduled").get("reason") == "Unschedulable"
            placement.place(pod, may_claim=refused)
        for pod in (pod for node in doomed for pod in active(node) if pod.controller):
            placement.place(pod)
        for claim, node in drifted:
            # In a dynamic pool, a node goes only once its pods have somewhere to run.
            static = is_static(view.pools[claim.labels[POOL]])
            if static or sum(not placement.place(pod) for pod in active(node.name)) == 0:
                view.delete(claim)
        return placement.expecting


def report_pool(view: View, pool: Object) -> None:
    """A condition is set only once, so that a test can make a pool unready."""
    if pool.annotations.get(HASH) != (current := template_hash(pool)):
        pool = view.patch(pool, {"metadata": {"annotations": {HASH: current}}})
    used = provisioning.usage_of(view, pool)
    names = {"cpu", "memory", "pods", "nodes", *used, *dig(pool, "status.resources", ())}
    resources = {name: _quantity(used[name]) for name in sorted(names)}
    unset = (name for name in _POOL_CONDITIONS if not pool.condition(name))
    view.report(pool, *unset, resources=resources, nodes=used["nodes"] // 1000)


def _quantity(thousandths: int) -> str:
    return f"{thousandths}m" if thousandths % 1000 else str(thousandths // 1000)
