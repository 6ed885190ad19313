"""A finding's fix is something that the caller has not done, can do, and needs to."""

import pytest

from nodepools import Autoscaling, DeadlineError, DrainPolicy, OperationFailedError


def fixes(holder, code):
    return {finding.fix for finding in holder.findings if finding.code == code}


def timed_out(call, **options):
    with pytest.raises(DeadlineError) as caught:
        call(timeout=40, **options)
    return caught.value


def test_stop_growth_is_advised_only_to_those_who_did_not_pass_it(stage):
    blue = stage.pool("blue", autoscaling=Autoscaling(1, 5))
    assert fixes(blue.plan("drain"), "may-regrow") == {"Pass stop_growth=True."}
    assert fixes(blue.plan("drain", stop_growth=True), "may-regrow") == set()


@pytest.mark.parametrize(("budget", "code"), [(None, "replacement"), (1, "budget-closed")])
@pytest.mark.parametrize("symptom", ["hangs", "crashed once"])
def test_a_pod_that_is_starting_needs_only_time(stage, budget, code, symptom):
    blue = stage.pool("blue")
    stage.fragile_app("web", 3, max_unavailable=budget)
    stage.pool("green")
    stage.spoil("web", symptom)
    policy = None if budget else DrainPolicy(max_unavailable=1)
    (fix,) = fixes(timed_out(blue.drain, policy=policy), code)
    assert fix.startswith("Allow more time" if symptom == "hangs" else "Get its other pods Ready")
    assert "max_unavailable" not in fix


def test_so_does_one_that_waits_for_an_autoscaler(stage):
    blue = stage.pool("blue")
    stage.app("web", 3)
    stage.pool("green", 0, autoscaling=Autoscaling(0, 3))
    error = timed_out(blue.drain)
    assert all(each.fix.startswith("Allow more time") for each in error.findings)
    assert {each.code for each in error.findings} == {"replacement", "workload-unhealthy"}


def test_and_one_that_was_starting_before_the_call(stage):
    blue = stage.pool("blue")
    stage.app("web", 2, pace={"start": 60})
    stage.pool("green")
    stage.remove("Pod", min(stage.pods("web")))
    stage.box.advance(5)
    assert fixes(blue.plan("drain"), "workload-degraded") == {"Allow time for that."}


@pytest.mark.parametrize(
    ("limit", "helps"),
    [
        ({"min_available": 1}, True),
        ({"max_unavailable": 0}, False),
        ({"min_available": "100%"}, False),
    ],
)
def test_a_second_pod_is_advised_only_if_it_would_open_the_budget(stage, limit, helps):
    blue = stage.pool("blue")
    stage.app("cart", **limit)
    stage.pool("green")
    (fix,) = fixes(blue.plan("drain", policy=DrainPolicy(surge=False)), "budget-never")
    assert ("surge=True" in fix, "a replica" in fix) == (helps, helps)
    assert blue.plan("drain", policy=DrainPolicy(surge=True)).blocked is not helps


def test_drain_is_not_told_to_pass_an_option_that_it_lacks(stage):
    blue = stage.pool("blue")
    stage.remove("Node", stage.box.machines("blue")[0])
    assert "pass drain=False" in fixes(blue.plan("delete"), "no-nodes").pop()
    assert "call delete(drain=False)" in fixes(blue.plan("drain"), "no-nodes").pop()


def test_a_budget_of_one_pod_that_lacks_only_a_node_is_told_so(stage):
    blue = stage.pool("blue")
    stage.app("cart", min_available=1)
    (fix,) = fixes(blue.plan("scale_to_zero"), "budget-never")
    assert "Add such a node" in fix

    stage.pool("green")
    assert not blue.plan("scale_to_zero").blocked


@pytest.mark.parametrize("api", ["policy/v1", "autoscaling/v2"])
def test_a_server_that_is_too_old_is_told_so(stage, api):
    blue = stage.pool("blue")
    stage.app("cart")
    stage.pool("green")
    stage.withdraw_api(api)

    with pytest.raises(OperationFailedError, match=r"needs Kubernetes 1\.23 or later") as caught:
        blue.drain()
    assert not caught.value.changed
