from urllib.parse import unquote

import pytest
from alibabacloud_cs20151215 import models
from hypothesis import example, given
from hypothesis import strategies as st

import nodepools
from nodepools import InvalidInputError
from nodepools_ack.ids import IDS
from tests.inside import exchanges, inside

CLUSTER = "c" + "0123456789abcdef" * 2
CLUSTER_ID = f"ack://cn-hangzhou/{CLUSTER}"

regions = st.sampled_from(["cn-hangzhou", "ap-southeast-1", "cn-shanghai-finance-1", "us-west-1"])
hex_digits = st.text("0123456789abcdef", min_size=32, max_size=32)
names = st.from_regex(r"[a-zA-Z0-9节点池][a-zA-Z0-9节点池-]{0,30}", fullmatch=True)
padding = st.sampled_from(["", " ", "\t", "\r\n"])
cases = st.sampled_from([str.lower, str.upper])


@given(regions, hex_digits, names, cases, padding, st.sampled_from(["", "/"]))
def test_every_spelling_names_the_same_pool(region, digits, name, case, space, slash):
    cluster = f"ack://{region}/c{digits}"
    address = IDS.parse(f"{space}{case(cluster)}/{name}{slash}{space}")
    assert address == IDS.parse(f"{cluster}/{name}")
    assert str(address) == f"{cluster}/{name}"


def test_a_pools_id_ignores_case_and_its_name_does_not():
    pool_id = f"{CLUSTER_ID}/np{CLUSTER[1:]}"
    assert {nodepools.open_pool(pool_id.upper())} == {nodepools.open_pool(pool_id)}
    assert nodepools.open_pool(f"{CLUSTER_ID}/Blue") != nodepools.open_pool(f"{CLUSTER_ID}/blue")


@pytest.mark.parametrize("account", ["1234567890123456", "*", ""])
def test_a_ram_resource_names_a_cluster(account):
    cluster = nodepools.open_cluster(f"acs:cs:cn-hangzhou:{account}:cluster/{CLUSTER}")
    assert cluster.id == CLUSTER_ID


@given(st.integers(0, 2), st.text(st.sampled_from("./\\?#%:@&= \n\0abc12e-") | st.characters()))
@example(2, "..")
@example(2, "%2e%2e")
@example(0, "cn-hangzhou.example.com")
def test_no_segment_that_parses_can_leave_its_place_in_a_url(position, text):
    segments = ["cn-hangzhou", CLUSTER, "blue"]
    segments[position] = text
    try:
        address = IDS.parse("ack://" + "/".join(segments))
    except InvalidInputError:
        return
    assert "." not in address.parts[0]  # The region becomes part of a host name.
    for segment in filter(None, (*address.parts, address.pool)):
        assert unquote(segment) == segment
        assert segment.strip(".")
        assert not set(segment) & set("/\\?#:@ \n\0")


def test_the_sdk_turns_a_pool_named_dot_dot_into_its_cluster(box, sdk):
    with pytest.raises(Exception, match="InvalidAction"):
        sdk.delete_cluster_nodepool(
            inside(box).emulator.key, "..", models.DeleteClusterNodepoolRequest()
        )
    assert box.writes() == [f"DELETE /clusters/{inside(box).emulator.key}/"]
    exchanges(box).clear()  # That request is outside the model on purpose.
    with pytest.raises(InvalidInputError, match="POOL_ID_OR_NAME"):
        box.open_pool("..")


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        ("ack://cn-hangzhou/prod/blue", "not its name"),
        (f"ack://hangzhou/{CLUSTER}/blue", "REGION"),
        (f"{CLUSTER_ID}/-blue", "POOL_ID_OR_NAME"),
        (f"{CLUSTER_ID}/{'b' * 64}", "POOL_ID_OR_NAME"),
        (f"{CLUSTER_ID}/blue?force=true", "POOL_ID_OR_NAME"),
        (f"{CLUSTER_ID}/blue/nodes", "more parts"),
        (CLUSTER_ID, "a cluster's id"),
    ],
)
def test_a_bad_segment_is_named(text, culprit):
    with pytest.raises(InvalidInputError, match=culprit):
        nodepools.open_pool(text)


@pytest.mark.parametrize("name", ["blue", "Blue", "节点池-1"])
def test_a_name_is_matched_whole(box, name):
    for size, each in enumerate(["blue-2", "blue", "Blue", "节点池-1"]):
        box.add_pool(each, size=size)
    info = box.open_pool(name).describe()
    assert (info.name, info.size) == (name, len(box.machines(name)))
    assert not box.open_pool("blu").exists()


def test_a_handle_follows_its_pool_through_a_rename(box, sdk, ids):
    box.add_pool("blue")
    handle = box.open_pool("blue")
    handle.describe()
    info = models.ModifyClusterNodePoolRequestNodepoolInfo(name="teal")
    sdk.modify_cluster_node_pool(
        *ids("blue"), models.ModifyClusterNodePoolRequest(nodepool_info=info)
    )
    box.advance(60)
    box.add_pool("blue")
    handle.delete()
    assert box.pools() == ["blue"]


def test_a_later_pool_of_the_same_name_is_left_alone(box):
    box.add_pool("blue")
    stale = box.open_pool("blue")
    stale.describe()
    box.remove_pool("blue")
    box.add_pool("blue")
    assert not stale.delete().changed
    with pytest.raises(nodepools.RecreatedError):
        stale.scale_to_zero()
    assert box.writes() == []


def test_a_pool_given_by_both_name_and_id_is_handled_once(box, sent):
    blue = box.add_pool("blue")
    box.add_pool("green")
    assert blue.cluster.delete_pools(["blue", blue]).done
    assert box.pools() == ["green"]
    assert len(sent("DeleteClusterNodepool")) == 1


def astray(box):
    inside(box).emulator.endpoint_region = "cn-beijing"
    return box.open_pool(f"{box.cluster_id}/blue".replace("hangzhou", "beijing"))


def test_a_denied_listing_does_not_make_a_wrong_region_an_absent_cluster(box):
    box.add_pool("blue")
    inside(box).emulator.denied.add("DescribeClustersV1")
    pool = astray(box)
    for call in (pool.delete, pool.exists, pool.cluster.delete, pool.cluster.exists):
        with pytest.raises(nodepools.AccessDeniedError, match=r"region.*needs cs:GetClusters"):
            call()


def test_a_cluster_that_was_seen_needs_no_listing_to_be_gone(box, sent):
    inside(box).emulator.denied.add("DescribeClustersV1")
    cluster = box.add_pool("blue").cluster
    assert cluster.delete().changed
    assert (cluster.exists(), sent("DescribeClustersV1")) == (False, [])


def test_the_central_endpoint_stands_in_for_a_denied_listing(box, connect):
    inside(box).emulator.denied.add("DescribeClustersV1")
    client = connect("ack://cn-beijing", box.endpoint).client
    client.central = box.endpoint
    with pytest.raises(InvalidInputError, match=f"Use {box.cluster_id}"):
        client.rule_out_other_regions(inside(box).emulator.key)
    box.remove_cluster()
    client.rule_out_other_regions(inside(box).emulator.key)


def test_a_wrong_region_is_not_an_absent_cluster(box):
    box.add_pool("blue")
    with pytest.raises(InvalidInputError, match=f"Use {box.cluster_id}"):
        astray(box).delete()
    assert box.writes() == []
