"""A slice of the comparison with the real scheduler, and proof that its checks can fail."""

import pytest

from nodepools._drain.plan.scheduling import hosts
from tests.scheduler import trial
from tests.scheduler.__main__ import report
from tests.scheduler.clusters import ZONES, App, Cluster, Pool, draw
from tests.scheduler.trial import CERTAINLY_NOT, NO_FINDING, OUTAGE, PREEMPTION, WHOLE, Trial, run


@pytest.mark.parametrize("seed", range(3))
def test_the_scheduler_bears_the_plan_out(control_plane, seed):
    found = run(control_plane, seed)
    assert (found.violation, found.unjudged) == ("", ""), "\n".join(found.story)


def web_and_a_tenant(*, tenant, **pod_spec):
    """Web asks for one of the two cores that stay, and a tenant has `tenant` millicores there."""
    blue = Pool("blue", {ZONES[0]: 1}, 2, labels={"pool": "blue"})
    green = Pool("green", {ZONES[0]: 1}, 2, labels={"pool": "green"}, is_late=True)
    web = App("web", "StatefulSet", millicores=1000, pod_spec=pod_spec)
    there = {"nodeSelector": {"pool": "green"}}
    apps = [web, App("tenant", millicores=tenant, pod_spec=there, is_early=False)]
    return Cluster("drain", [blue, green], apps)


def test_a_false_certainly_not_is_caught(control_plane, monkeypatch):
    monkeypatch.setattr(hosts, "free", lambda room, key: 0)
    found = run(control_plane, 0, web_and_a_tenant(tenant=500))
    assert (found.verdict, found.outcome) == (CERTAINLY_NOT, WHOLE), found.unjudged
    assert "The scheduler found room" in found.violation


@pytest.mark.parametrize(("priority", "victim"), [(None, "web"), ("high", "tenant")])
def test_an_outage_under_a_clean_plan_is_caught(control_plane, monkeypatch, priority, victim):
    room = hosts.Hosts.room  # From now on, the plan overlooks the pods that stay.
    monkeypatch.setattr(hosts.Hosts, "room", lambda self, *_: room(self, lambda pod: False))
    monkeypatch.setitem(trial.QUIET_SECONDS, NO_FINDING, 2)
    found = run(control_plane, 0, web_and_a_tenant(tenant=1500, priorityClassName=priority))
    assert (found.verdict, found.outcome) == (NO_FINDING, OUTAGE), found.unjudged
    assert victim in found.violation


def test_a_seed_always_draws_the_same_cluster():
    assert draw(7) == draw(7) != draw(8)
    assert {sum(pool.size for pool in draw(seed).pools) for seed in range(200)} == set(range(3, 9))


@pytest.mark.parametrize(
    ("last", "fails"),
    [
        (Trial(2, "doubt", PREEMPTION), False),
        (Trial(2, unjudged="It timed out."), True),
        (Trial(2, NO_FINDING, OUTAGE, violation="An outage."), True),
    ],
)
def test_a_run_fails_with_a_violation_or_a_cluster_that_it_could_not_judge(capsys, last, fails):
    assert report([Trial(1, "doubt", WHOLE), last]) is fails
    printed = capsys.readouterr().out
    assert ("python -m tests.scheduler 2" in printed) is fails
    assert ("1 of 2 came true" in printed) is not fails
