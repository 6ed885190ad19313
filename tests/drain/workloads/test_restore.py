"""What ran when a pool was parked runs again when `restore` returns."""

import json

import pytest

from nodepools import ALL, BlockedError, DeadlineError, NodePoolError

ZONE = "topology.kubernetes.io/zone"
DB = "statefulset/default/db"
STORED = (
    '{"v":1,"at":1767225600.5,"incarnation":null,'
    '"ready_before":{"StatefulSet/default/db":1},"api_versions":{}}'
)


def parked_with_a_disk(stage, *, wakes_in_its_zone):
    blue = stage.pool("blue", 3)
    node = min(stage.nodes())
    if not wakes_in_its_zone:
        stage.patch("Node", node, metadata={"labels": {ZONE: "sold-out"}})
    zone = stage.get("Node", node)["metadata"]["labels"][ZONE]
    stage.app("db", kind="StatefulSet", pod_spec=stage.disk("db", zone=zone))
    stage.app("web", 2)
    blue.scale_to_zero()
    return blue


def failed_restore(stage, **options):
    with pytest.raises((BlockedError, DeadlineError)) as caught:
        stage.box.open_pool("blue").restore(timeout=900, **options)
    return stage.unhealthy(caught.value)


def test_a_pod_whose_zone_has_no_node_is_reported_each_time(stage):
    parked_with_a_disk(stage, wakes_in_its_zone=False)
    for _ in range(2):
        unhealthy = failed_restore(stage)
        assert list(unhealthy) == [DB]
        assert "node affinity" in unhealthy[DB].message
    assert stage.box.ready_pods("web") == 2


def test_a_waiver_lets_the_restore_end_without_it(stage):
    blue = parked_with_a_disk(stage, wakes_in_its_zone=False)
    assert list(failed_restore(stage, allow={"workload-unhealthy:default/web"})) == [DB]
    assert blue.restore(allow={"workload-unhealthy:default/db"}).done
    assert blue.describe().parked is None


def test_a_pod_whose_zone_has_a_node_comes_back(stage):
    assert parked_with_a_disk(stage, wakes_in_its_zone=True).restore().done
    stage.box.advance(10)
    assert stage.box.ready_pods("db") == 1


def test_restore_returns_only_once_slow_pods_are_ready(stage):
    blue = stage.pool("blue")
    stage.app("db", 2, kind="StatefulSet", pace={"start": 50})
    blue.scale_to_zero()
    blue.restore()
    assert stage.box.ready_pods("db") == 2


@pytest.fixture
def blue(stage):
    blue = stage.pool("blue")
    stage.fragile_app("db", kind="StatefulSet")
    return blue


def test_a_pod_that_crashes_in_the_morning_is_reported_until_it_is_mended(stage, blue):
    blue.scale_to_zero()
    stage.spoil("db", "crashes")
    assert "CrashLoopBackOff" in failed_restore(stage)[DB].message
    stage.mend("db")
    assert blue.restore().done
    assert blue.describe().parked is None


def test_one_that_crashed_the_evening_before_is_not(stage, blue):
    stage.spoil("db", "crashes")
    stage.remove("Pod", "db-0")
    stage.box.advance(30)
    blue.scale_to_zero()
    assert blue.restore().done
    assert stage.box.ready_pods("db") == 0


def test_nor_is_one_that_was_deleted_overnight(stage, blue):
    blue.scale_to_zero()
    stage.remove("StatefulSet", "db")
    assert blue.restore().done


def store(stage, pool, text):
    stage.patch("ConfigMap", "nodepools-parked", namespace="kube-system", data={pool: text})


@pytest.mark.parametrize("stage", ["gke"], indirect=True)
def test_what_a_park_stored_in_version_1_is_read(stage, blue):
    blue.scale_to_zero()
    written = json.loads(stage.get("ConfigMap", "nodepools-parked", "kube-system")["data"]["blue"])
    assert (written["v"], written.keys()) == (1, json.loads(STORED).keys())
    store(stage, "blue", STORED)
    stage.spoil("db", "crashes")
    assert list(failed_restore(stage)) == [DB]


@pytest.mark.parametrize("stage", ["gke"], indirect=True)
@pytest.mark.parametrize("damage", [('"v":1', '"v":2'), (":1}", ':"1"}'), ("}}", "")])
def test_a_damaged_or_newer_entry_is_an_error(stage, blue, damage):
    blue.scale_to_zero()
    store(stage, "blue", STORED.replace(*damage))
    with pytest.raises(BlockedError) as caught:
        blue.restore()
    assert stage.blockers(caught.value) == {"unreadable-record"}


@pytest.mark.parametrize("order", [("blue", "green"), ("green", "blue")])
def test_pools_that_were_parked_together_can_be_restored_in_turn(stage, order):
    stage.pool("blue")
    stage.pool("green")
    stage.app("db", kind="StatefulSet", node_selector={"pool": "green"})
    stage.app("web", 2, cpu="3")  # Each of its pods needs a node to itself.
    stage.box.open_cluster().scale_to_zero(ALL)
    for name in order:
        assert stage.box.open_pool(name).restore().done
    stage.box.advance(10)
    assert (stage.box.ready_pods("db"), stage.box.ready_pods("web")) == (1, 2)


@pytest.mark.parametrize(("policy", "is_named"), [("Fail", True), ("Ignore", False)])
def test_nodes_that_stay_unready_point_to_a_webhook_that_fails_closed(stage, policy, is_named):
    blue = stage.pool("blue", 2)
    stage.fragile_app("admitter", 2)
    stage.webhook("admitter", failurePolicy=policy)
    blue.scale_to_zero()
    stage.spoil("admitter", "hangs")
    stage.until(lambda: blue.restore(wait=False) and stage.box.machines("blue"))
    stage.until(lambda: len(stage.nodes()) == 2)
    for node in stage.nodes():
        stage.break_node(node, "False")
    with pytest.raises(NodePoolError) as caught:
        blue.restore(timeout=400)
    hints = [f"{f.message} {f.objects}" for f in caught.value.findings if f.code == "last-backend"]
    assert any("admitter" in hint for hint in hints) is is_named


def test_an_app_that_crashes_until_another_is_back_is_given_time(stage):
    blue = stage.pool("blue")
    stage.app("broker", pace={"start": 100})
    stage.fragile_app("web", 2)
    blue.scale_to_zero()
    stage.box.advance(3600)  # Its pod's night without a node is no part of a slow start.
    stage.spoil("web", "crashes")

    def restart_after_a_pause():
        if stage.box.ready_pods("broker"):
            stage.box.after(40, lambda: stage.mend("web"))

    stage.keep(restart_after_a_pause, every=10)
    blue.restore()
    assert stage.box.ready_pods("web") == 2


def test_what_a_park_evicted_before_it_stopped_is_checked_too(stage, blue):
    stage.app("slow", pace={"stop": 25})
    for _ in range(2):
        blue.scale_to_zero(wait=False)
        stage.box.advance(4)
    stage.spoil("db", "crashes")
    assert list(failed_restore(stage)) == [DB]
