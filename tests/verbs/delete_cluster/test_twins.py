"""One call's way back never crosses another's delete."""

import itertools
import math
from contextlib import suppress
from dataclasses import replace

import pytest

from nodepools import AccessDeniedError, BlockedError, NodePoolError
from nodepools._api.open import cluster_at
from tests.inside import inject_when, inside, set_tick

RECORD = "/api/v1/namespaces/kube-system/configmaps/nodepools-teardown"
WEB = {"default/web"}


class Killed(BaseException):
    pass


class Teardown:
    """A cluster whose Service an earlier call has taken."""

    def __init__(self, scene):
        self.scene, self.box, self.timeline = scene, scene.box, inside(scene.box).timeline
        set_tick(self.box, 20)
        self.box.add_load_balancer("web")
        scene.delete(wait=False)
        self.box.advance(60)
        self._credentials = "valid"
        inject_when(self.box, "denied", math.inf, self._is_denied)

    def _is_denied(self, exchange):
        if self._credentials == "expiring" and exchange.write:
            self._credentials = "expired"
        return self._credentials == "expired" or (exchange.write and self._credentials == "reader")

    def call(self, credentials="valid", before_request=lambda: None, **options):
        """Return its result or its error. Credentials that are `expiring` last until a write."""
        timeline = self.timeline

        class Executor:
            concurrent = False

            def start(self, job):
                before_request()
                timeline.start(job)

        runtime = replace(timeline.runtime, executor=Executor())
        access = replace(inside(self.box).access(self.box.kubeconfig), runtime=runtime)
        outer, self._credentials = self._credentials, credentials
        try:
            return cluster_at(self.box.cluster_id, access).delete(**options)
        except NodePoolError as error:
            return error
        finally:
            self._credentials = outer

    def leases(self):
        return self.scene.api("GET", RECORD)["metadata"].get("annotations") or {}

    def lease(self, aim, seconds):
        text = f"v1.{aim}.{self.timeline.time() + seconds:.0f}"
        self.scene.api("PATCH", RECORD, {"metadata": {"annotations": {"nodepools/lease-0": text}}})

    def balancers(self):
        self.box.advance(30)
        return self.box.load_balancers()


@pytest.fixture
def gke(on):
    return Teardown(on("gke"))


@pytest.fixture
def interrupted(on):
    """Yield a teardown for each request of a call, before which something else has happened."""

    def each(cloud, credentials, interruption, last):
        requests = itertools.count()
        Teardown(on(cloud)).call(credentials, lambda: next(requests), wait=False)
        total = next(requests)
        for moment in range(total - last, total):
            teardown, left = Teardown(on(cloud)), itertools.count(moment, -1)

            def before_request(teardown=teardown, left=left):
                if next(left) == 0:
                    interruption(teardown)

            with suppress(Killed):
                teardown.call(credentials, before_request, wait=False)
            yield teardown
            teardown.box.close()

    return each


def die(teardown):
    raise Killed


def is_going(teardown):
    return "deleting" in {
        each.describe().state for each in (teardown.box.open_cluster(), teardown.scene.blue)
    }


def crossed(teardown):
    return is_going(teardown) and teardown.scene.find("Service", "web")


@pytest.mark.parametrize(("cloud", "last"), [("gke", 10), ("eks", 14)])
def test_a_call_fails_while_another_is_about_to_delete(interrupted, cloud, last):
    def fail(teardown):
        teardown.call("expiring", wait=False)

    assert not any(map(crossed, interrupted(cloud, "valid", fail, last)))


@pytest.mark.parametrize("cloud", ["gke", "eks"])
def test_a_call_deletes_while_another_is_putting_back(interrupted, cloud):
    def delete(teardown):
        teardown.call(wait=False)

    assert not any(map(crossed, interrupted(cloud, "expiring", delete, last=9)))


@pytest.mark.parametrize("credentials", ["valid", "reader"])
def test_a_killed_call_leaves_the_way_back_open(interrupted, credentials):
    for teardown in interrupted("gke", credentials, die, last=7):
        was_sent = is_going(teardown)
        teardown.call("reader")
        assert teardown.balancers() == (set() if was_sent else WEB)


def test_and_the_way_forward(interrupted):
    for teardown in interrupted("gke", "reader", die, last=5):
        assert (teardown.call().done, teardown.balancers()) == (True, set())


def test_a_delete_whose_reply_was_lost_outlasts_stale_reads(gke):
    gke.box.inject("lost-reply", on="write")
    gke.box.inject("stale-read", times=math.inf, on="read")
    gke.call(wait=False)
    gke.box.after(5, gke.box.heal)
    gke.call("reader")
    assert gke.balancers() == set()


def test_a_call_that_cannot_ask_the_cloud_leaves_it_to_one_that_can(gke, told):
    gke.lease("delete", -5)
    assert "may be under way" in told(gke.call("expiring"), "not-put-back")
    assert gke.balancers() == set()

    assert told(gke.call("reader"), "put-back")
    assert (gke.balancers(), gke.leases()) == (WEB, {})


def test_a_refused_delete_leaves_no_doubt(gke):
    assert isinstance(gke.call("expiring"), AccessDeniedError)
    assert (gke.balancers(), gke.leases()) == (WEB, {})


def test_steps_wait_for_a_lease_to_lapse(gke, told):
    gke.lease("put-back", 90)
    assert "another call" in told(gke.call(wait=False), "in-progress")
    assert gke.box.writes() == []
    gke.box.advance(90)
    assert gke.call(wait=False).changed


def test_no_object_is_created_on_a_lease_that_has_run_out(gke):
    def stall():
        if "put-back" in str(gke.leases()) and not stalled:
            stalled.append(True)
            gke.box.advance(100)
            gke.call(wait=False)

    stalled = []
    gke.call("reader", stall)
    assert (stalled, gke.balancers()) == ([True], set())


def test_a_manifest_stays_while_its_call_is_about_to_delete_the_object(on):
    def fail_beside_it():
        if teardown.scene.api("GET", RECORD).get("data") and not errors:
            teardown.box.protect_cluster()
            errors.append(teardown.call())

    teardown, errors = Teardown(on("ack")), []
    teardown.call("reader")
    teardown.box.advance(30)
    teardown.call(before_request=fail_beside_it, wait=False)
    assert ([type(each) for each in errors], teardown.balancers()) == ([BlockedError], set())

    teardown.call()
    assert teardown.balancers() == WEB


def test_a_lease_from_a_later_release_blocks(gke):
    gke.scene.api("PATCH", RECORD, {"metadata": {"annotations": {"nodepools/lease-0": "v2.x"}}})
    error = gke.call()
    assert isinstance(error, BlockedError)
    assert [each.code for each in error.findings if each.blocking] == ["unreadable-record"]


def test_a_user_who_may_only_read_the_record_goes_on_with_a_warning(gke, told):
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]
    assert "take turns" in told(gke.scene.as_user(rules).delete(), "missing-right")
