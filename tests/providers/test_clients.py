"""What every adapter's client promises: to log, to stop, and to serve several threads at once."""

import logging
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from alibabacloud_credentials.client import Client as AlibabaClient
from alibabacloud_credentials.provider import StaticAKCredentialsProvider
from google.auth.credentials import Credentials

from nodepools import UnreachableError
from nodepools._runtime import Deadline, Expired
from nodepools.provider import POOL_SIZE
from nodepools.provider.registry import resolve
from nodepools_aks.cluster import AksCluster
from nodepools_eks.credentials import dummy_session
from tests.inside import exchanges, inside

PATIENCE = 30
"""Seconds after which threads that should have met are taken not to. A passing test waits none."""


@pytest.fixture
def intercept(box, monkeypatch):
    """Runs a function on each request, before the cloud takes its lock."""

    def install(before):
        def handler(request):
            before(request)
            return door(request)

        door = inside(box).server.handler
        monkeypatch.setattr(inside(box).server, "handler", handler)

    return install


@pytest.fixture
def meeting(intercept):
    """Holds the first requests that match until so many are in flight. Returns the barrier."""

    def arrange(parties, matches=lambda request: True):
        barrier, seats = threading.Barrier(parties), threading.Semaphore(parties)

        def meet(request):
            if matches(request) and seats.acquire(blocking=False):
                with suppress(threading.BrokenBarrierError):
                    barrier.wait(PATIENCE)

        intercept(meet)
        return barrier

    return arrange


def at_once(*calls):
    start = threading.Barrier(len(calls))

    def run(call):
        start.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))


def test_each_request_is_logged_without_its_query(box, caplog):
    blue = box.add_pool("blue", size=2)
    before = len(box.requests())
    with caplog.at_level(logging.DEBUG, "nodepools"):
        blue.delete(drain=False, timeout=3600)
    said = [each.getMessage() for each in caplog.records if each.name == "nodepools"]
    logged = [each.removeprefix("request: ") for each in said if each.startswith("request: ")]
    to_cloud = [each for each in logged if " /api" not in each]
    sent = [each.request for each in exchanges(box)[before:]]
    named = (f"{request.method} {request.path}" for request in sent)
    if box.cloud == "eks":
        named = map(runpy.run_path(str(Path(__file__).parent / "eks/wire.py"))["action_of"], sent)
    assert to_cloud == list(named)
    assert len(sent) > 5


def test_no_request_follows_a_cancellation(box, connect, intercept):
    blue, cancel = box.add_pool("blue"), threading.Event()
    pool = connect(blue.id, box.endpoint, deadline=Deadline(inside(box).timeline, 60, [cancel]))
    before = len(box.requests())
    intercept(lambda _: cancel.set())
    with pytest.raises(Expired):
        pool.list_machines(pool.get())
    assert len(box.requests()) == before + 1


def test_no_request_follows_a_cancellation_during_the_signing_in(box, connect):
    cancel = threading.Event()
    credentials = watched(box.cloud, cancel.set)
    deadline = Deadline(inside(box).timeline, 60, [cancel])
    with pytest.raises(Expired):
        connect(box.cluster_id, box.endpoint, credentials=credentials, deadline=deadline).get()
    assert box.requests() == []


def watched(cloud, on_use):
    """Return dummy credentials of a user's own making, which call `on_use` when they are asked."""

    class Google(Credentials):
        def refresh(self, request):
            on_use()
            self.token = "dummy"

    class Azure:
        def get_token(self, *scopes, **options):
            on_use()
            return AksCluster.driver.dummy_credentials().get_token(*scopes, **options)

    class Alibaba(StaticAKCredentialsProvider):
        def get_credentials(self):
            on_use()
            return super().get_credentials()

    if cloud == "eks":
        session = dummy_session.__wrapped__()
        session.events.register("before-sign", lambda **_: on_use())
        return session
    if cloud == "ack":
        return AlibabaClient(provider=Alibaba(access_key_id="dummy", access_key_secret="dummy"))
    return Google() if cloud == "gke" else Azure()


def test_threads_share_one_sign_in_and_enough_connections(box, connect, meeting, caplog):
    busy, overlaps = threading.Lock(), []

    def fetch():
        overlaps.append(not busy.acquire(blocking=False))
        threading.Event().wait(0.02)  # Long enough for another thread to come in, if it can.
        with suppress(RuntimeError):
            busy.release()

    cluster = connect(box.cluster_id, box.endpoint, credentials=watched(box.cloud, fetch))
    barrier = meeting(POOL_SIZE, lambda request: request.method == "GET")
    states = at_once(*[cluster.get] * POOL_SIZE)

    assert not barrier.broken
    assert len({state.uid for state in states}) == 1
    assert len(box.requests()) == POOL_SIZE + (box.cloud == "eks")  # It asks STS who we are.
    assert "pool is full" not in caplog.text
    if box.cloud in ("gke", "aks"):
        assert overlaps == [False]
    elif box.cloud == "ack":  # Its credentials keep their own keys, and are asked each time.
        assert not any(overlaps)


def test_pools_and_kubernetes_credentials_are_read_at_once(box, cluster_driver):
    names = ["blue", "green", "red"]
    ids = [resolve(box.add_pool(name, size=size).id)[1] for size, name in enumerate(names)]
    driver = resolve(box.cluster_id)[0].load().pool_class.driver

    def machines(pool):
        return lambda: len(pool.list_machines(pool.get()))

    reads = [machines(driver(cluster_driver.client, each)) for each in ids]
    access, *counts = at_once(cluster_driver.kube_access, *reads)
    assert (counts, access.server) == ([0, 1, 2], inside(box).kubernetes.server)


@pytest.mark.parametrize("box", ["eks", "gke", "aks"], indirect=True)
def test_closing_a_client_ends_a_running_request_and_any_later_one(cluster_driver, intercept):
    cluster_driver.get()
    intercept(lambda _: cluster_driver.client.close())
    for _ in range(2):
        with pytest.raises(UnreachableError):
            cluster_driver.get()


@pytest.mark.parametrize(
    ("box", "route"), [("eks", "/node-groups/"), ("gke", "GroupManagers/")], indirect=["box"]
)
def test_pools_are_listed_side_by_side(box, connect, meeting, route):
    names = [f"pool{number}" for number in range(3)]
    sizes = {box.add_pool(name, size=size).name: size for size, name in enumerate(names)}
    barrier = meeting(len(names), lambda request: route in request.path)
    listed = connect(box.cluster_id, box.endpoint, concurrent=True).list_pools()
    assert not barrier.broken
    assert {state.key: state.sizing.size for state in listed} == sizes


def test_a_listing_costs_no_more_than_its_capabilities_say(box, cluster_driver):
    options = {"zones": ["us-central1-a"]} if box.cloud == "gke" else {}
    for number in range(3):
        box.add_pool(f"pool{number}", size=1, **options)
    cluster_driver.get()
    before, said = len(box.requests()), cluster_driver.capabilities
    cluster_driver.list_pools()
    charged = [each for each in box.requests()[before:] if "Microsoft.Compute" not in each]
    assert 0 < len(charged) <= said.requests_per_listing + 3 * said.requests_per_listed_pool


@pytest.mark.parametrize(("box", "requests"), [("eks", 0), ("gke", 1)], indirect=["box"])
def test_machines_are_not_read_where_a_fresh_state_has_shown_them(box, connect, requests):
    blue = box.add_pool("blue", size=1)
    pool = connect(blue.id, box.endpoint, deadline=Deadline(inside(box).timeline, 3600))
    state = pool.get()
    before = len(box.requests())
    assert (len(pool.list_machines(state)), len(box.requests()) - before) == (1, requests)
    blue.scale(3)
    assert len(pool.list_machines(state)) == 3


def test_polling_a_pool_that_is_being_deleted_takes_one_request(box, connect):
    blue = box.add_pool("blue", size=0)
    blue.delete(wait=False, drain=False)
    pool = connect(blue.id, box.endpoint, deadline=Deadline(inside(box).timeline, 60))
    state = pool.get()
    before = len(box.requests())
    again = pool.get()
    assert (again.state, again.groups) == ("deleting", state.groups)
    assert len(box.requests()) == before + 1
