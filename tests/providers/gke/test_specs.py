import pytest

from nodepools import Autoscaling, BlockedError, InvalidInputError, OperationFailedError, PoolSpec


def test_a_total_that_does_not_divide_is_still_met(box):
    result = box.open_cluster().ensure_pool(PoolSpec("blue", size=4))
    assert [finding.code for finding in result.findings] == ["uneven-zones"]
    assert len(box.machines("blue")) == 4


def test_what_gke_fills_in_or_respells_is_no_difference(box):
    spec = PoolSpec(
        "blue",
        size=2,
        machine_type="n2-standard-8",
        autoscaling=Autoscaling(1, 5),
        labels={"team": "shop"},
        taints=["team=shop:PreferNoSchedule"],
        spot=True,
        disk_gb=50,
        zones=["us-central1-b", "us-central1-a"],
        subnets=["nodes"],
        native={
            "management": {"auto_repair": False, "autoUpgrade": True},
            "maxPodsConstraint": {"maxPodsPerNode": 32},
            "networkConfig": {"createPodRange": True},
            "config": {"imageType": "ubuntu_containerd", "resourceLabels": {"cost_centre": "7"}},
        },
    )
    cluster = box.open_cluster()
    cluster.ensure_pool(spec)
    assert not cluster.pool("blue").diff(spec)
    assert not cluster.ensure_pool(spec).changed
    assert len(box.writes()) == 1
    assert cluster.pool("blue").diff(PoolSpec("blue", native={"management": {"autoRepair": True}}))


def test_some_native_fields_change_in_place(box):
    blue = box.add_pool("blue")
    before = box.machines("blue")
    native = {
        "management": {"autoRepair": False},
        "upgradeSettings": {"maxUnavailable": 2},
        "config": {"tags": ["web", "ssh"]},
    }
    box.open_cluster().ensure_pool(PoolSpec("blue", native=native))
    raw = blue.describe().raw
    assert raw["management"] == {"autoUpgrade": True}
    assert raw["upgradeSettings"] == {"maxSurge": 1, "maxUnavailable": 2, "strategy": "SURGE"}
    assert raw["config"]["tags"] == ["ssh", "web"]
    assert box.machines("blue") == before


def test_resource_labels_are_never_changed_in_place(box):
    box.add_pool("blue")
    spec = PoolSpec("blue", native={"config": {"resourceLabels": {"team": "shop"}}})
    with pytest.raises(BlockedError, match="resourceLabels"):
        box.open_cluster().ensure_pool(spec)
    assert box.writes() == []


def test_a_clone_inherits_settings_but_not_what_gke_worked_out(box):
    config = {
        "serviceAccount": "nodes@example.com",
        "sandboxConfig": {"type": "GVISOR"},
        "resourceLabels": {"team": "shop"},
        "preemptible": True,
    }
    blue = box.add_pool("blue", autoscaling=Autoscaling(3, 9), per_zone=True, config=config)
    before = blue.describe().raw
    blue.replace(PoolSpec("green", disk_gb=200, spot=True))
    raw = box.open_pool("green").describe().raw
    assert raw["autoscaling"] == before["autoscaling"]
    assert raw["config"]["serviceAccount"] == "nodes@example.com"
    assert raw["config"]["resourceLabels"]["team"] == "shop"
    assert raw["config"]["taints"] == before["config"]["taints"]
    assert (raw["config"]["bootDisk"]["sizeGb"], raw["config"]["spot"]) == ("200", True)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"native": {"config": {"machineTyp": "e2"}}}, "machineTyp"),
        ({"native": {"management": "yes"}}, "not a GKE NodePool"),
        ({"native": {"upgradeSettings": {"strategy": "FAST"}}}, "FAST"),
        ({"native": {"initial_node_count": 3}}, "PoolSpec.size"),
        ({"native": {"config": {"labels": {"a": "b"}}}}, "PoolSpec.labels"),
        ({"subnets": ["one", "two"]}, "one subnet"),
    ],
)
def test_a_spec_that_gke_cannot_take_is_refused_unsent(box, fields, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        box.open_cluster().ensure_pool(PoolSpec("blue", size=3, **fields))
    assert box.writes() == []


def test_a_400_that_is_not_busy_is_final(box):
    with pytest.raises(OperationFailedError, match="not a valid zone"):
        box.open_cluster().ensure_pool(PoolSpec("blue", size=1, zones=["europe-west4-a"]))
    assert len(box.writes()) == 1


@pytest.mark.parametrize(
    "options", [{"mode": "System"}, {"zones": ["mars-1"]}, {"zones": {"us-central1-a": 1}}]
)
def test_the_sandbox_refuses_options_that_make_no_sense(box, options):
    with pytest.raises(InvalidInputError):
        box.add_pool("blue", size=3, **options)
    assert box.pools() == []
