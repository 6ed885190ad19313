"""What users of the sandbox count on."""

import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest

import nodepools
from nodepools import AccessDeniedError, DeadlineError, InvalidInputError, UnreachableError
from nodepools._runtime import Context
from nodepools.testing import Sandbox
from tests.inside import exchanges, inside

PRODUCTION = "eks://999999999999/eu-west-1/prod/blue"


def test_the_fixture_bars_every_cloud_before_a_sandbox_is_opened(nodepools_sandbox):
    with pytest.raises(UnreachableError, match=r"127\.0\.0\.1"):
        nodepools.open_pool(PRODUCTION).delete(wait=False)


def test_a_sandbox_catches_handles_on_other_clouds(nodepools_sandbox):
    nodepools_sandbox("gke")
    with pytest.raises(AccessDeniedError, match="This sandbox holds only"):
        nodepools.open_pool(PRODUCTION, endpoint="http://127.0.0.1:9").delete()


def test_a_sandboxs_own_handles_stay_with_it(nodepools_sandbox):
    first = nodepools_sandbox("gke").add_pool("blue")
    nodepools_sandbox("gke")
    assert first.exists()


def test_the_code_under_test_shares_virtual_time(nodepools_sandbox):
    box = nodepools_sandbox("gke", clock="virtual")
    nodepools.open_pool(box.add_pool("blue").id).delete()
    assert box.pools() == []


def test_a_mistyped_cluster_is_not_the_sandboxs(nodepools_sandbox):
    box = nodepools_sandbox("gke")
    box.add_pool("blue")
    assert not nodepools.open_pool(f"{box.cluster_id}2/blue").delete().changed
    assert box.pools() == ["blue"]


def test_clusters_are_listed(box, monkeypatch):
    monkeypatch.setenv("NODEPOOLS_SANDBOX", box.endpoint)
    scope = box.cluster_id.rpartition("/")[0]
    assert list(nodepools.clusters(scope)) == [box.open_cluster()]


def test_a_careless_resize_has_casualties(box, blue):
    box.resize_pool("blue", 0)
    box.advance(600)
    assert (len(box.casualties()), box.fewest_ready("web") < 2) == (3, True)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda box: Sandbox("aws"),
        lambda box: Sandbox("gke", quirks=["nosuch"]),
        lambda box: Sandbox("gke", kubernetes="real", clock="virtual"),
        lambda box: box.inject("earthquake"),
        lambda box: box.set_latency(-1),
        lambda box: box.add_pool("blue", size=-1),
    ],
)
def test_a_mistake_is_named(gke, mistake):
    with pytest.raises(InvalidInputError):
        mistake(gke)


def test_requests_are_listed_in_order(sandbox):
    box = sandbox("eks")
    box.add_pool("blue").exists()
    assert box.requests()[0] == "POST / sts:GetCallerIdentity"
    assert "GET /clusters/sandbox/node-groups/blue" in box.requests()
    assert box.writes() == []


def ask(box):
    with closing(HTTPConnection(box.endpoint.removeprefix("http://"))) as connection:
        connection.request("GET", "/v1/projects/p", headers={"Authorization": "Bearer x"})
        connection.getresponse().read()


@pytest.mark.parametrize(("clock", "latency"), [("virtual", 20), ("real", 0.5)])
def test_slow_answers_overlap(clock, latency):
    with Sandbox("gke", clock=clock) as box:
        box.set_latency(latency)
        call = Context(inside(box).timeline.runtime, timeout=600)
        call.run(call.together(call.request("cloud", lambda: ask(box)) for _ in range(10)))

        arrivals = [exchange.at for exchange in exchanges(box)]
        assert len(arrivals) == 10
        assert max(arrivals) - min(arrivals) < 5 * latency
        assert call.elapsed >= latency


def test_latency_counts_against_the_deadline(box):
    blue = box.add_pool("blue")
    box.set_latency(20)
    with pytest.raises(DeadlineError):
        blue.delete(timeout=30)
    box.set_latency(0.2)
    blue.delete()
    assert box.pools() == []


def test_a_slow_request_that_holds_a_lock_lets_virtual_time_go_on(gke):
    lock = threading.Lock()
    gke.set_latency(5)
    call = Context(inside(gke).timeline.runtime, timeout=600)

    def log_in():
        with lock:
            ask(gke)

    call.run(call.together(call.request("cloud", log_in) for _ in range(3)))
    assert (len(gke.requests()), call.elapsed < 6) == (3, True)
