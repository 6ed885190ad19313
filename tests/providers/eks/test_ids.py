import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import nodepools
from nodepools import InvalidInputError, RecreatedError
from nodepools_eks.ids import IDS

ID = "eks://012345678901/eu-west-1/Prod/blue"
ARN = "arn:aws:eks:eu-west-1:012345678901:nodegroup/Prod/blue"
UUID = "a8c75f2f-df78-a72f-4063-4b69af3de5b1"


@pytest.mark.parametrize(
    "spelling",
    [f"  {ID}/\n", "EKS://0123-4567-8901/EU-WEST-1/Prod/blue", ARN, f" {ARN}/{UUID}/"],
)
def test_every_spelling_names_the_same_pool(spelling):
    pool = nodepools.open_pool(spelling)
    assert pool.id == ID
    assert {pool} == {nodepools.open_pool(ID)}


names = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_-]{0,20}", fullmatch=True)
accounts = st.integers(0, 10**12 - 1).map("{:012}".format)
places = st.sampled_from(
    [
        ("aws", "ap-southeast-2"),
        ("aws-cn", "cn-northwest-1"),
        ("aws-us-gov", "us-gov-west-1"),
        ("aws-iso-b", "us-isob-east-1"),
        ("aws-eusc", "eusc-de-east-1"),
    ]
)


@given(accounts, places, names, names, st.uuids().map(str))
def test_any_arn_is_the_same_as_our_id(account, place, cluster, pool, uuid):
    partition, region = place
    arn, ours = f"arn:{partition}:eks:{region}:{account}:", f"eks://{account}/{region}/{cluster}"
    address = IDS.parse(f"{arn}nodegroup/{cluster}/{pool}/{uuid}")
    assert (str(address), address.uid) == (f"{ours}/{pool}", uuid)
    assert str(IDS.parse(f"{arn}cluster/{cluster}")) == ours


@given(st.integers(0, 3), st.text(st.sampled_from("./\\?#%:@ \n\0abc12-") | st.characters()))
@example(3, "..")
@example(3, "blue/update-config")
@example(1, "eu-west-1.example.com")
def test_no_segment_that_parses_can_leave_its_place_in_a_url(position, text):
    segments = ["012345678901", "eu-west-1", "prod", "blue"]
    segments[position] = text
    try:
        address = IDS.parse("eks://" + "/".join(segments))
    except InvalidInputError:
        return
    for segment in filter(None, (*address.parts, address.pool)):
        assert re.fullmatch(r"[A-Za-z0-9_-]+", segment)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("eks://12345678901/eu-west-1/prod/blue", "leading zeros"),
        ("eks://012345678901/eu-west-1a/prod/blue", "not a zone"),
        ("eks://012345678901/eu-west-1//blue", "CLUSTER"),
        ("arn:aws:eks:eu-west-1:012345678901:cluster/prod", "is a cluster's id"),
        ("arn:aws:eks:eu-west-1:012345678901:cluster/prod/blue", "is not an id"),
        (f"arn:aws:eks:eu-west-1:012345678901:fargateprofile/prod/blue/{UUID}", "is not an id"),
        (f"{ARN}/{UUID[:-1]}", "is not an id"),
    ],
)
def test_a_bad_id_names_its_cause(text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        nodepools.open_pool(text)


def test_an_arn_names_one_incarnation_even_to_a_fresh_handle(box):
    arn = box.add_pool("blue").describe().raw["nodegroupArn"]
    assert box.open_pool(arn).describe().size == 3
    box.remove_pool("blue")
    box.add_pool("blue")

    assert [each.code for each in box.open_pool(arn).delete().findings] == ["recreated"]
    with pytest.raises(RecreatedError):
        box.open_pool(arn).scale_to_zero()
    assert box.writes() == []


def test_a_recreated_cluster_is_told_from_the_old_though_its_arn_is_the_same(box):
    old = box.open_cluster()
    arn = old.describe().raw["arn"]
    box.recreate_cluster()

    assert box.open_cluster().describe().raw["arn"] == arn
    assert [each.code for each in old.delete().findings] == ["recreated"]
    assert box.writes() == []
