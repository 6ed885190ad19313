import json

import pytest

from nodepools import Autoscaling, BlockedError, InvalidInputError, PoolSpec, Taint
from tests.inside import emulated_pool, exchanges, inside


def test_a_name_and_a_size_are_enough(box):
    box.open_cluster().ensure_pool(PoolSpec("blue", size=3))
    assert len({machine.zone for machine in emulated_pool(box, "blue").machines}) == 3


def test_what_ack_fills_in_is_no_difference(box):
    spec = PoolSpec(
        "blue",
        size=2,
        machine_type="ecs.c7.2xlarge",
        labels={"team": "shop"},
        taints=["team=shop:PreferNoSchedule"],
        spot=True,
        disk_gb=50,
        subnets=["vsw-bp1sandboxj", "vsw-bp1sandboxi"],
        native={
            "management": {"enable": True},
            "scaling_group": {"tags": [{"key": "z", "value": "1"}, {"key": "a"}]},
        },
    )
    cluster = box.open_cluster()
    cluster.ensure_pool(spec)
    assert not cluster.pool("blue").diff(spec)
    assert not cluster.ensure_pool(spec).changed
    assert len(box.writes()) == 1
    assert cluster.pool("blue").diff(PoolSpec("blue", native={"management": {"enable": False}}))


def test_a_password_that_ack_never_shows_is_no_difference(box):
    spec = PoolSpec("blue", size=1, native={"scaling_group": {"login_password": "Secret-1"}})
    cluster = box.open_cluster()
    cluster.ensure_pool(spec)
    assert emulated_pool(box, "blue").group["login_password"]
    assert not cluster.ensure_pool(spec).changed


@pytest.mark.parametrize("size", [1, 3])
def test_a_size_and_bounds_are_never_sent_together(box, size):
    cluster = box.open_cluster()
    cluster.ensure_pool(PoolSpec("blue", size=size, autoscaling=Autoscaling(1, 5)))
    info = cluster.pool("blue").describe()
    assert (info.machines, info.autoscaling) == (size, Autoscaling(1, 5))


def test_labels_and_taints_change_in_place_and_apart(box):
    blue = box.add_pool("blue", labels={"old": "yes"}, taints=[Taint("gpu")])
    before = box.machines("blue")
    blue.cluster.ensure_pool(PoolSpec("blue", labels={"new": "yes"}))
    assert blue.describe().taints == (Taint("gpu"),)
    blue.cluster.ensure_pool(PoolSpec("blue", taints=[]))
    assert (blue.describe().labels, blue.describe().taints) == ({"new": "yes"}, ())
    assert all("new" in node["metadata"]["labels"] for node in inside(box).kubernetes.nodes())
    assert box.machines("blue") == before


def test_tags_and_management_change_in_place_around_the_record(box):
    blue = box.add_pool("blue", tags={"old": "yes"})
    record = blue.scale_to_zero().record
    tags = [{"key": "new", "value": "yes"}]
    native = {"scaling_group": {"tags": tags}, "management": {"auto_repair": True}}
    blue.cluster.ensure_pool(PoolSpec("blue", native=native))
    truth = emulated_pool(box, "blue")
    assert truth.tags.keys() == {"old", "new", "nodepools-record"}
    assert truth.settings["management"] == {"enable": False, "auto_repair": True}
    assert blue.describe().parked == record


@pytest.mark.parametrize("tag", [{"key": "env", "value": "dev"}, {"key": "env"}])
def test_tags_that_a_spec_does_not_name_are_kept_and_are_no_difference(box, tag):
    blue = box.add_pool("blue", tags={"cost-center": "7"})
    spec = PoolSpec("blue", native={"scaling_group": {"tags": [tag]}})
    assert [each.field for each in blue.diff(spec)] == ["native.scaling_group.tags.env"]
    blue.cluster.ensure_pool(spec)
    assert emulated_pool(box, "blue").tags == {
        "cost-center": "7",
        "env": tag.get("value", ""),
    }
    assert not blue.diff(spec)


def upgrades(name, **policy):
    return PoolSpec(name, native={"management": {"auto_upgrade_policy": policy}})


@pytest.mark.parametrize("quirks", [(), ["upgrades-described"]])
def test_upgrade_settings_that_ack_does_not_describe_are_sent_once_and_cloned(box):
    blue = box.add_pool("blue", size=1)
    for policy in ({"auto_upgrade_os": True}, {"auto_upgrade_runtime": True}):
        assert blue.cluster.ensure_pool(upgrades("blue", **policy)).changed
        assert not blue.cluster.ensure_pool(upgrades("blue", **policy)).changed
    assert blue.cluster.ensure_pool(upgrades("blue", auto_upgrade_runtime=False)).changed
    blue.replace(PoolSpec("green"))
    for pool in inside(box).emulator.pools.values():
        policy = pool.settings["management"]["auto_upgrade_policy"]
        assert policy == {"auto_upgrade_os": True, "auto_upgrade_runtime": False}
    assert not box.open_pool("green").diff(upgrades("green", auto_upgrade_os=True))
    exchanges(box).clear()  # With the quirk, replies are outside the model on purpose.


@pytest.mark.parametrize("has_role", [True, False])
@pytest.mark.parametrize("quirks", [(), ["autoscaler-churns"]])
def test_a_pool_is_created_with_bounds_only_if_it_cannot_have_a_size(box, has_role):
    inside(box).emulator.has_lifecycle_role = has_role
    box.open_cluster().ensure_pool(PoolSpec("blue", autoscaling=Autoscaling(3, 8)))
    truth = emulated_pool(box, "blue")
    assert (len(truth.machines), truth.autoscaling) == (3, Autoscaling(3, 8))
    assert truth.desired_size == (3 if has_role else None)


def test_a_setting_that_only_future_machines_would_get_takes_replace(box):
    cluster = box.add_pool("blue").cluster
    with pytest.raises(BlockedError, match="machine_type"):
        cluster.ensure_pool(PoolSpec("blue", machine_type="ecs.c7.large"))
    assert box.writes() == []


def test_a_clone_inherits_settings_but_not_ids_or_the_password(box, sent):
    blue = box.add_pool("blue", tags={"team": "shop"}, autoscaling=Autoscaling(1, 5))
    truth = emulated_pool(box, "blue")
    truth.group.update(login_password="encrypted", data_disks=[{"size": 500}])
    truth.settings["kubernetes_config"]["user_data"] = "ZWNobyBoaQ=="
    result = blue.replace(PoolSpec("green", machine_type="ecs.c7.large"))
    assert "login-not-cloned" in [finding.code for finding in result.findings]
    green = emulated_pool(box, "green")
    assert (green.machine_type, green.autoscaling) == ("ecs.c7.large", Autoscaling(1, 5))
    assert (green.tags["team"], green.group["data_disks"]) == ("shop", [{"size": 500}])
    assert green.settings["kubernetes_config"]["user_data"] == "ZWNobyBoaQ=="
    (request,) = sent("CreateClusterNodePool")
    for stale in ("asg-", "encrypted", "ack.aliyun.com"):
        assert stale not in json.dumps(request.json())


@pytest.mark.parametrize(
    ("name", "fields", "complaint"),
    [
        ("blue", {"zones": ["cn-hangzhou-i"]}, "PoolSpec.subnets"),
        ("blue", {"subnets": []}, "vSwitch"),
        ("blue", {"native": {"scaling_group": {"tags": {"a": "b"}}}}, "list of"),
        ("blue", {"native": {"scaling_group": {"tags": [{"key": 7}]}}}, "list of"),
        ("blue", {"native": {"scaling_group": {"tags": [{"key": "nodepools-x"}]}}}, "are ours"),
        ("blue", {"native": {"scaling_group": "big"}}, "scaling_group"),
        ("blue", {"native": {"scalingGroup": {}}}, "scalingGroup"),
        ("blue", {"native": {"scaling_group": {"system_disk_sise": 9}}}, "system_disk_sise"),
        ("blue", {"native": {"scaling_group": {"desired_size": 9}}}, "PoolSpec.size"),
        ("blue", {"native": {"kubernetes_config": {"labels": []}}}, "PoolSpec.labels"),
        ("np" + "0" * 32, {}, "needs a name"),
    ],
)
def test_a_spec_that_ack_cannot_take_is_refused_unsent(box, name, fields, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        box.open_cluster().ensure_pool(PoolSpec(name, size=3, **fields))
    assert box.writes() == []


@pytest.mark.parametrize("options", [{"mode": "System"}, {"hand_added": 4}, {"hand_added": -1}])
def test_the_sandbox_refuses_options_that_make_no_sense(box, options):
    with pytest.raises(InvalidInputError):
        box.add_pool("blue", size=3, **options)
    assert box.pools() == []
