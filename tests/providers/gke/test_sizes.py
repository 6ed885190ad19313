import json

import pytest

from nodepools import (
    AccessDeniedError,
    Autoscaling,
    BlockedError,
    DeadlineError,
    OperationFailedError,
    ParkedRecord,
    Phase,
    PoolSpec,
)
from nodepools.events import Changed
from nodepools.provider import Sizing
from nodepools.provider.marks import with_record
from nodepools_gke.groups import Group
from nodepools_gke.sizing import Detail, read_sizing
from tests.inside import emulated_pool, exchanges, inside

A, B, C = (f"us-central1-{letter}" for letter in "abc")
COMPUTE_WRITES = "compute.instanceGroupManagers.update"


def zones(box, pool="blue"):
    return [group.target for group in emulated_pool(box, pool).groups]


def codes(result):
    return [finding.code for finding in result.findings]


def test_the_size_is_the_groups_total_and_not_the_initial_count(box):
    info = box.add_pool("blue", size=20).describe()
    assert (info.size, info.machines, info.raw["initialNodeCount"]) == (20, 20, 1)


def test_even_zones_are_sized_through_gke_alone(box):
    inside(box).emulator.denied.add(COMPUTE_WRITES)
    blue = box.add_pool("blue", size=6)
    blue.scale_to_zero()
    assert codes(blue.restore()) == []
    sent = [each.request for each in exchanges(box) if each.request.path.endswith(":setSize")]
    assert [request.json() for request in sent] == [{}, {"nodeCount": 2}]
    assert zones(box) == [2, 2, 2]


def test_uneven_zones_come_back_exactly(box):
    box.add_pool("blue", size=3, zones={A: 0, B: 2, C: 1}).scale_to_zero()
    box.open_pool("blue").restore()
    assert zones(box) == [0, 2, 1]
    assert len(box.machines("blue")) == 3


@pytest.mark.parametrize("wait", [True, False])
def test_uneven_zones_are_rounded_up_when_compute_is_read_only(box, wait):
    blue = box.add_pool("blue", size=4)
    blue.scale_to_zero()
    inside(box).emulator.denied.add(COMPUTE_WRITES)
    found, events = [], []
    for _ in range(10):
        found += codes(result := blue.restore(wait=wait, on_event=events.append))
        if result.done:
            break
        box.advance(60)
    assert result.done
    assert found.count("rounded-up") == 1
    assert not [each for each in events if isinstance(each, Changed) and "Compute" in str(each)]
    assert zones(box) == [2, 2, 2]
    assert blue.describe().parked is None


def test_growing_lowers_no_zone(box):
    blue = box.add_pool("blue", size=4, zones={A: 4, B: 0, C: 0})
    before = set(box.machines("blue"))
    blue.scale(6)
    assert zones(box) == [4, 1, 1]
    assert before < set(box.machines("blue"))


def test_a_new_size_is_never_rounded_up(box):
    blue = box.add_pool("blue", size=4, zones={A: 4, B: 0, C: 0})
    inside(box).emulator.denied.add(COMPUTE_WRITES)
    with pytest.raises(AccessDeniedError, match=f"{COMPUTE_WRITES}.* the same size") as raised:
        blue.scale(6)
    assert (raised.value.changed, zones(box), box.cordoned()) == (False, [4, 0, 0], [])


def test_a_group_that_gke_lists_and_compute_has_deleted_counts_as_empty(box):
    blue = box.add_pool("blue", size=3, zones={A: 2, B: 1, C: 0})
    emulated_pool(box, "blue").groups[2].exists = False
    info = blue.describe()
    assert (len(info.raw["instanceGroupUrls"]), info.size, info.machines) == (3, 3, 3)
    assert blue.delete().changed


def test_both_sets_of_groups_count_during_a_blue_green_upgrade():
    groups = [Group("p", zone, name, "1", 2) for zone in (A, B) for name in ("old", "new")]
    assert read_sizing({}, groups) == Sizing(8, None, "v1.a-4.b-4")


def test_scaling_down_deletes_the_drained_instances_and_no_others(box):
    blue = box.add_pool("blue", size=6)
    box.add_workload("web", replicas=6, max_unavailable=1)
    blue.scale(4)
    assert sorted(zones(box)) == [1, 1, 2]
    assert (box.casualties(), box.cordoned()) == ([], [])
    assert not any(write.endswith(("setSize", "resize")) for write in box.writes())


def test_machines_that_never_came_are_called_off_first(box):
    blue = box.add_pool("blue", size=3)
    before = box.machines("blue")
    box.run_out_of_machines()
    with pytest.raises(DeadlineError):
        blue.scale(5, timeout=120)
    info = blue.describe()
    assert (info.size, info.machines) == (5, 3)
    blue.scale(3)
    assert (zones(box), box.machines("blue")) == ([1, 1, 1], before)


@pytest.mark.parametrize("quirks", [(), ("remembers-bounds",), ("autoscaling-locks-cluster",)])
@pytest.mark.parametrize(
    "options",
    [{"per_zone": True}, {"location_policy": "ANY"}, {"per_zone": True, "autoprovisioned": True}],
)
def test_autoscaling_comes_back_in_its_own_terms(sandbox, quirks, options):
    box = sandbox(*quirks)
    blue = box.add_pool("blue", autoscaling=Autoscaling(3, 9), **options)
    before = blue.describe()
    assert before.autoscaling == Autoscaling(3, 9)
    parked = blue.scale_to_zero()
    assert ("auto-provisioned" in codes(parked)) == ("autoprovisioned" in options)
    assert blue.describe().autoscaling is None
    box.open_pool("blue").restore()
    assert blue.describe().raw["autoscaling"] == before.raw["autoscaling"]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (Autoscaling(3, 12), {"minNodeCount": 1, "maxNodeCount": 4}),
        (Autoscaling(2, 10), {"totalMinNodeCount": 2, "totalMaxNodeCount": 10}),
    ],
)
def test_new_bounds_stay_per_zone_if_they_divide(box, bounds, expected):
    blue = box.add_pool("blue", autoscaling=Autoscaling(3, 9), per_zone=True, location_policy="ANY")
    box.open_cluster().ensure_pool(PoolSpec("blue", autoscaling=bounds))
    settings = blue.describe().raw["autoscaling"]
    assert settings == expected | {"enabled": True, "locationPolicy": "ANY"}


@pytest.mark.parametrize("size", [0, 3])
def test_autoscaling_up_to_zero_is_left_as_it_is(box, size):
    blue = box.add_pool("blue", size=size)
    emulated_pool(box, "blue").bounds = {"enabled": True}
    blue.scale_to_zero()
    blue.restore(to=ParkedRecord(size, Autoscaling(0, 0)) if size == 0 else None)
    info = blue.describe()
    assert (info.size, info.parked, info.raw["autoscaling"]) == (size, None, {"enabled": True})


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("parked", [True, False])
def test_a_later_releases_detail_given_to_restore_is_an_error(box, size, parked):
    blue = box.add_pool("blue", size=size)
    if parked:
        blue.scale_to_zero()
    before = box.writes()
    with pytest.raises(BlockedError) as raised:
        blue.restore(to=ParkedRecord(3, detail="v2.a-0.b-0.c-3"))
    assert (codes(raised.value), box.writes()) == (["record-too-new"], before)


def test_a_later_releases_detail_is_refused_before_cordons_are_lifted(box):
    blue = box.add_pool("blue", size=3)
    blue.drain()
    record = ParkedRecord(3, Autoscaling(0, 2), "v2.zone")
    assert codes(blue.plan("restore", to=record))[-1:] == ["record-too-new"]
    with pytest.raises(BlockedError):
        blue.restore(to=record)
    assert len(box.cordoned()) == 3


@pytest.mark.parametrize(
    "call",
    [
        lambda pool: pool.restore(),
        lambda pool: pool.restore(to=ParkedRecord(3)),
        lambda pool: pool.scale(3),
        lambda pool: pool.delete(),
        lambda pool: pool.replace(PoolSpec("green", size=3), old="keep"),
    ],
)
def test_a_later_releases_detail_on_the_pool_is_an_error(box, call):
    record = ParkedRecord(3, detail="v10.a-3", phase=Phase.PARKED)
    blue = box.add_pool("blue", size=0, labels=with_record({}, record))
    with pytest.raises(BlockedError) as raised:
        call(blue)
    assert (codes(raised.value), box.writes()) == (["record-too-new"], [])


def test_a_pool_is_parked_only_if_its_labels_leave_room_to_restore_it(box):
    def labels(length):
        return {f"key{n:02}": "v" * 45 for n in range(18)} | {"x": "v" * (length - 901)}

    roomy = box.add_pool("roomy", labels=labels(953))
    full = box.add_pool("full", labels=labels(954))
    with pytest.raises(OperationFailedError, match="Shorten its own by 1"):
        full.scale_to_zero()
    with pytest.raises(OperationFailedError, match="Shorten"):
        full.plan("replace", PoolSpec("green"))
    assert (box.writes(), box.cordoned()) == ([], [])
    roomy.scale_to_zero()
    roomy.restore()
    assert len(box.machines("roomy")) == 3
    assert full.scale_to_zero(record=False).record.size == 3


def test_the_stored_detail_keeps_its_format(box):
    options = {"per_zone": True, "location_policy": "ANY", "autoprovisioned": True}
    blue = box.add_pool("blue", autoscaling=Autoscaling(0, 9), zones={A: 2, B: 1, C: 0}, **options)
    blue.scale_to_zero()
    assert blue.describe().parked.detail == "v1.zone.any.nap.a-2.b-1.c-0"


def test_a_detail_too_long_for_a_label_drops_the_zones():
    many = {f"ai{number}a": 100 for number in range(8)}
    assert str(Detail("total", "any", zones=many)) == "v1.total.any"


@pytest.mark.parametrize("detail", ["", "v1.a-9.b-0.c-0", "v1.x-4", "v1.c-x"])
def test_a_detail_that_does_not_fit_gives_even_zones(box, detail):
    box.add_pool("blue", size=0).restore(to=ParkedRecord(4, detail=detail))
    assert zones(box) == [2, 1, 1]


def test_the_record_goes_in_kubernetes_labels_and_recreates_no_node(box):
    blue = box.add_pool("blue", size=4, labels={"team": "shop"})
    before = set(box.machines("blue"))
    blue.scale_to_zero(wait=False)
    box.advance(60)
    (put,) = [each.request for each in exchanges(box) if each.request.method == "PUT"]
    body = json.loads(put.body)
    assert body.keys() == {"labels", "etag"}
    assert body["labels"]["labels"].keys() == {"team", "nodepools-record", "nodepools-detail"}
    assert set(box.machines("blue")) == before


def test_a_label_that_someone_adds_meanwhile_is_kept(box):
    blue = box.add_pool("blue")

    def race(exchange):
        if exchange.request.method == "PUT":
            emulated_pool(box, "blue").labels.setdefault("late", "yes")

    box.inject("reset")
    inside(box).gateway.injections[0].applies = race
    blue.scale_to_zero()
    assert blue.describe().labels == {"late": "yes"}
    assert 409 in [each.response.status for each in exchanges(box)]


@pytest.mark.parametrize("quirks", [(), ("forgets-added-labels",)])
def test_labels_and_taints_that_gke_adds_are_hidden_and_kept(sandbox, quirks):
    box = sandbox(*quirks)
    blue = box.add_pool("blue", config={"sandboxConfig": {"type": "GVISOR"}})
    assert not blue.diff(PoolSpec("blue", labels={}, taints=[]))
    box.open_cluster().ensure_pool(PoolSpec("blue", labels={"a": "b"}, taints=["c=d:NoSchedule"]))
    blue.scale_to_zero()
    blue.restore()
    truth = emulated_pool(box, "blue")
    assert truth.labels == {"a": "b", "sandbox.gke.io/runtime": "gvisor"}
    assert {taint.key for taint in truth.taints} == {"c", "sandbox.gke.io/runtime"}


def test_a_reservation_is_reported_as_still_billed(box):
    affinity = {"consumeReservationType": "SPECIFIC_RESERVATION", "values": ["gpus"]}
    blue = box.add_pool("blue", config={"reservationAffinity": affinity})
    (finding,) = blue.scale_to_zero().findings
    assert (finding.code, finding.objects) == ("still-billed", (blue.id,))
    assert "gpus" in finding.message
