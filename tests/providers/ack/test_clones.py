"""A clone has what suits its own machines and the cluster's version, and is as hardened."""

import pytest

from nodepools import Autoscaling, InvalidInputError, PoolSpec
from tests.inside import emulated_pool


@pytest.fixture
def clone(box):
    """Replaces a pool that has these settings. Gives the new scaling group and the findings."""

    def replace(group, config=(), native=(), **fields):
        box.add_pool("blue", size=1, machine_type="ecs.g6.large", tags={"team": "shop"})
        old = emulated_pool(box, "blue")
        old.group.update(group)
        old.settings["kubernetes_config"].update(config)
        spec = PoolSpec("green", native={"scaling_group": dict(native)}, **fields)
        result = box.open_pool("blue").replace(spec, old="keep")
        return emulated_pool(box, "green").group, [each.code for each in result.findings]

    return replace


def test_hardening_that_the_listing_leaves_out_is_cloned_and_is_no_difference(box, clone):
    hardening = {
        "instance_metadata_options": {"http_tokens": "required"},
        "security_hardening_os": True,
        "system_disk_encrypted": True,
        "login_as_non_root": True,
        "ram_role_name": "narrow",
    }
    group, _ = clone(hardening, machine_type="ecs.g8y.large")
    assert hardening.items() <= group.items()
    assert not box.open_pool("blue").diff(PoolSpec("blue", native={"scaling_group": hardening}))


@pytest.mark.parametrize("runtime", [("containerd", "1.5.13"), ("docker", "19.03.5")])
def test_the_runtime_and_a_stock_image_follow_the_cluster(box, clone, runtime):
    config = dict(zip(("runtime", "runtime_version"), runtime, strict=True))
    group, _ = clone({"image_id": "aliyun_3_x64_20G_alibase_20220101.vhd"}, config)
    assert "2022" not in group["image_id"]
    assert emulated_pool(box, "green").settings["kubernetes_config"]["runtime"] == "containerd"


@pytest.mark.parametrize("image", ["m-bp1golden", "aliyun_3_x64_20G_dengbao_alibase_1.vhd"])
def test_a_custom_or_hardened_image_is_kept(clone, image):
    assert clone({"image_id": image})[0]["image_id"] == image


def test_another_architecture_gets_the_same_system_built_for_it(clone):
    assert clone({}, machine_type="ecs.g8y.large")[0]["image_type"] == "AliyunLinux3Arm64"


@pytest.mark.parametrize("group", [{"image_id": "m-bp1golden"}, {"image_type": "ContainerOS"}])
def test_an_image_with_no_known_twin_is_refused_unsent(box, clone, group):
    with pytest.raises(InvalidInputError, match="another architecture"):
        clone(group, machine_type="ecs.g8y.large")
    assert box.writes() == []


@pytest.mark.parametrize(("family", "category"), [("g7", "cloud_essd"), ("c6", "cloud_ssd")])
def test_disks_are_of_a_category_that_the_machines_take(clone, family, category):
    disk = {"category": "cloud_ssd", "encrypted": "true"}
    old = {"system_disk_category": "cloud_ssd", "data_disks": [disk]}
    group, _ = clone(old, machine_type=f"ecs.{family}.large")
    assert group["system_disk_category"] == category
    assert group["data_disks"] == [{"category": category, "encrypted": "true"}]


def test_a_price_limit_for_another_type_is_dropped_and_named(clone):
    limit = {"instance_type": "ecs.g6.large", "price_limit": "0.3"}
    old = {"spot_strategy": "SpotWithPriceLimit", "spot_price_limit": [limit]}
    group, codes = clone(old, machine_type="ecs.c6.large")
    assert (group["spot_strategy"], codes) == ("SpotAsPriceGo", ["not-inherited"])


@pytest.mark.parametrize(
    ("fields", "kept"),
    [({}, True), ({"machine_type": "ecs.c6.large"}, False), ({"subnets": ["vsw-other"]}, False)],
)
def test_a_reservation_stays_with_its_type_and_zones(clone, fields, kept):
    old = {"private_pool_options": {"match_criteria": "Target", "id": "crp-1"}}
    group, codes = clone(old, **fields)
    assert ("private_pool_options" in group, "not-inherited" in codes) == (kept, not kept)


def test_a_spot_clone_of_a_prepaid_pool_is_no_subscription(box, clone):
    old = {"instance_charge_type": "PrePaid", "period": 1, "period_unit": "Month"}
    group, _ = clone(old, spot=True)
    assert (group["instance_charge_type"], "period" in group) == ("PostPaid", False)
    assert emulated_pool(box, "green").settings["auto_scaling"]["type"] == "spot"


def test_what_the_spec_says_displaces_its_inherited_rival(clone, sent):
    clone({"key_pair": "old"}, native={"security_group_id": "sg-new", "login_password": "Secret-1"})
    group = sent("CreateClusterNodePool")[0].json()["scaling_group"]
    assert group.keys().isdisjoint({"security_group_ids", "key_pair"})


def test_tags_in_the_spec_are_added_to_the_inherited_ones(box, clone):
    clone({}, native={"tags": [{"key": "env", "value": "dev"}]})
    assert emulated_pool(box, "green").tags.keys() == {"team", "env", "nodepools-replaces"}


@pytest.mark.parametrize(("tags", "fits"), [(11, True), (12, False)])
def test_a_clone_with_no_room_to_autoscale_is_refused_before_pods_move(box, tags, fits):
    many = {f"tag-{number}": "" for number in range(tags)}
    labels = {"a": "1", "b": "2"}
    blue = box.add_pool("blue", tags=many, labels=labels, autoscaling=Autoscaling(1, 5))
    if fits:
        assert blue.replace(PoolSpec("green")).done
    else:
        with pytest.raises(InvalidInputError, match=r"have 13 tags.*Remove 1"):
            blue.replace(PoolSpec("green"))
        assert box.writes() == []
