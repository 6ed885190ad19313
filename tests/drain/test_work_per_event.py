"""What a drain does on hearing of one change, counted in lines of Python that it runs."""

import sys

import pytest

from nodepools._drain import Consent, DrainPolicy, DrainRequest
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._drain.run import cordon, pacing
from nodepools._drain.run.actuator import Actuator
from nodepools._drain.run.queue import Action, EvictionQueue
from nodepools._drain.run.state import DrainState
from nodepools._kube import Purpose
from nodepools._kube.services import Service
from nodepools._runtime import Context
from nodepools.testing._kubernetes.objects import merged, timestamp
from nodepools.testing._timeline import VirtualTimeline
from tests.benchmarks.synthetic import helm_releases


class Drain:
    """Half of the nodes are cordoned, and every budget is closed, so no request is due."""

    def __init__(self, nodes, *, replicas=4, hosts=None, services=(), **policy):
        self.objects = helm_releases(nodes, nodes, replicas, pools=2, hosts=hosts)
        self.ctx = ctx = Context(VirtualTimeline().runtime, 600)
        snapshot = Snapshot(ctx.deadline.check)
        snapshot.services = {each.key: each for each in map(Service.parse, services)}
        self.stores = {
            "nodes": snapshot.nodes,
            "pods": snapshot.pods,
            "poddisruptionbudgets": snapshot.budgets,
            "deployments": snapshot.workloads["Deployment"],
        }
        for plural, items in self.objects.items():
            closed = {"status": {"disruptionsAllowed": 0}} if "budgets" in plural else {}
            for index in range(len(items)):
                self.change(plural, index, closed)

        def selects(node):
            return node.labels["pool"] == "blue"

        request = DrainRequest(Purpose.DRAIN, selects, Consent(), DrainPolicy(**policy))
        self.state = state = DrainState(ctx, snapshot, request, EvictionQueue(ctx, None))
        self.actuator = Actuator(ctx, None, state)
        long_ago = ctx.clock.time() - 10
        for patch in cordon.cordons(state.sim, state.sim.departing_nodes(), long_ago):
            self.change("nodes", int(patch.target.name.removeprefix("node")), patch.body)

    def change(self, plural, index, patch):
        store, items = self.stores[plural], self.objects[plural]
        version = store.version + 1
        items[index] = merged(items[index], patch)
        items[index]["metadata"]["resourceVersion"] = str(version)
        store.apply("MODIFIED", store.parse(items[index]), version)

    def stop(self, pod):
        due = timestamp(self.ctx.clock.time() + 30)
        self.change("pods", pod, {"metadata": {"deletionTimestamp": due}})

    def take_a_turn(self):
        self.state.update()
        assert self.actuator.open_nodes() == []
        with pytest.raises(StopIteration):
            self.actuator.act(pacing.decide(self.ctx, self.state)).send(None)

    def verdicts(self):
        self.state.update()
        return (verdict for _, verdict in pacing.decide(self.ctx, self.state))


def lines_run_by(work):
    lines, earlier = 0, sys.gettrace()

    def count(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return count

    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return lines


CHANGES = {
    "a pod has stopped": ("pods", 0, {"status": {"phase": "Succeeded"}}),
    "a pod that stays turns unready": ("pods", 1, {"status": {"conditions": []}}),
    "a budget is counted anew": ("poddisruptionbudgets", 0, {"status": {"currentHealthy": 2}}),
    "a Deployment reports": ("deployments", 0, {"status": {"readyReplicas": 3}}),
}


@pytest.mark.parametrize("policy", [{}, {"max_nodes": 1}], ids=str)
@pytest.mark.parametrize("change", CHANGES)
def test_an_event_costs_no_more_in_a_cluster_of_ten_times_the_size(change, policy):
    def cost(nodes):
        drain = Drain(nodes, **policy)
        drain.stop(0)
        for _ in range(3):
            drain.take_a_turn()
        drain.change(*CHANGES[change])
        return lines_run_by(drain.take_a_turn)

    assert cost(100) <= 1.2 * cost(10)


def test_a_resync_does_not_search_the_pods_for_each_empty_node():
    spec = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "selector": {"app": "gone"}}
    ingress = {"metadata": {"namespace": "apps", "name": "ingress"}, "spec": spec}

    def cost(nodes):
        drain = Drain(nodes, hosts=1, services=[ingress])
        drain.state.update()
        assert len(drain.state.emptied) == nodes / 2 - 1
        drain.state.touch_all()
        return lines_run_by(drain.state.update)

    assert cost(100) <= 11 * cost(10)


@pytest.fixture
def replicas():
    """Twenty pods of each release wait for its budget."""
    drain = Drain(2, replicas=40)
    drain.take_a_turn()
    drain.take_a_turn()
    return drain


def test_one_verdict_serves_the_replicas_that_wait_for_the_same_budget(replicas):
    replicas.change("poddisruptionbudgets", 0, {"status": {"currentHealthy": 39}})
    assert [verdict.code for verdict in replicas.verdicts()] == ["budget-closed"]
    replicas.change("poddisruptionbudgets", 0, {"status": {"disruptionsAllowed": 1}})
    assert next(replicas.verdicts()) is Action.EVICT


def test_a_replica_that_changes_gets_a_verdict_of_its_own(replicas):
    protected = {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}
    replicas.change("pods", 8, protected)
    assert [verdict.code for verdict in replicas.verdicts()] == ["budget-closed", "do-not-disrupt"]


def test_a_resync_judges_every_replica(replicas):
    replicas.state.touch_all()
    assert len(list(replicas.verdicts())) == 40


def test_an_event_that_changes_nothing_that_we_read_needs_no_verdict(replicas):
    replicas.change("pods", 0, {"metadata": {"annotations": {"example.com/seen": "yes"}}})
    assert list(replicas.verdicts()) == []
