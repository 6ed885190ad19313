"""A request holds up only the task that made it."""

import threading

import pytest

from nodepools import Autoscaling, CancelledCallError, DrainPolicy, PoolSpec
from nodepools.events import DrainProgress, NodeCordoned, PodEvicted
from tests.inside import exchanges, inject_when, set_tick


def test_evictions_go_on_while_a_read_of_the_cloud_hangs(nodepools_sandbox):
    box = nodepools_sandbox("eks")
    blue = box.add_pool("blue", size=1)
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green")
    box.add_pool("idle", size=0)
    cancel, evicted = threading.Event(), []

    def idle_is_being_deleted(exchange):
        return not exchange.write and "idle" in exchange.request.path and box.writes()

    def hung_reads():
        return [each for each in exchanges(box) if each.fault == "hang"]

    def listen(event):
        if isinstance(event, PodEvicted):
            evicted.append(sum("idle" in each for each in box.requests()))
        if isinstance(event, DrainProgress) and len(evicted) == 3:
            cancel.set()

    inject_when(box, "hang", 1, idle_is_being_deleted)
    policy = DrainPolicy(gate=lambda _: bool(hung_reads()))
    with pytest.raises(CancelledCallError):
        blue.cluster.delete_pools(["blue", "idle"], policy=policy, on_event=listen, cancel=cancel)

    asked_before_the_hang = exchanges(box)[: exchanges(box).index(hung_reads()[0]) + 1]
    assert evicted == [sum("idle" in each.summary for each in asked_before_the_hang)] * 3


def test_handles_that_are_opened_from_one_another_share_a_quota(sandbox):
    def throttled(*, shared):
        box = sandbox("aks")
        set_tick(box, 1)
        cluster = box.add_pool("blue").cluster
        for _ in range(60):
            (cluster.pool if shared else box.open_pool)("blue").describe()
        return sum(each.response.status == 429 for each in exchanges(box))

    assert throttled(shared=True) == 0 < throttled(shared=False)


def test_every_event_names_its_pool_or_cluster(box, blue):
    box.add_pool("idle", size=1)
    nodes, events = box.machines("blue"), []
    result = blue.cluster.delete_pools(["blue", "idle"], on_event=events.append)
    assert {each.source for each in events} == {
        box.cluster_id,
        *(r.subject for r in result.results.values()),
    }
    assert {each.source for each in events if getattr(each, "node", "") in nodes} == {
        result.results["blue"].subject
    }


def test_deleting_a_pool_of_two_takes_few_requests(box):
    set_tick(box, 0.01)
    blue = box.add_pool("blue", size=2, autoscaling=Autoscaling(1, 5))
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green")
    blue.delete()
    assert len(box.requests()) <= 80


def test_many_reads_through_one_handle_come_to_an_end(sandbox):
    box = sandbox("aks")
    set_tick(box, 1)
    blue = box.add_pool("blue")
    assert all(blue.describe().size == 3 for _ in range(80))


def test_steps_leave_no_debt_that_fails_a_later_read(sandbox):
    box = sandbox("aks")
    box.add_pool("system")
    pools = [box.add_pool(f"p{number}", size=1) for number in range(30)]
    cluster = pools[0].cluster
    for _ in range(2):
        cluster.scale_to_zero(pools, drain=False, wait=False)
    assert cluster.pool("system").describe().size == 3


def test_pools_that_queue_for_the_cloud_make_no_requests_meanwhile(sandbox):
    def requests_per_pool(count):
        box = sandbox("ack")
        pools = [box.add_pool(f"p{number}", size=1) for number in range(count)]
        box.open_cluster().scale_to_zero(pools, drain=False, timeout="10h")
        return len(box.requests()) / count

    assert requests_per_pool(12) < 1.1 * requests_per_pool(3)


def test_the_events_of_a_verb_within_a_verb_name_their_pool(gke):
    blue, events = gke.add_pool("blue"), []
    blue.cluster.ensure_pool(PoolSpec("blue", size=2), on_event=events.append)
    assert {each.source for each in events if isinstance(each, NodeCordoned)} == {blue.id}
