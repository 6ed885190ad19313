import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import nodepools
from nodepools import InvalidInputError
from nodepools_aks.ids import IDS, arm_id

SUBSCRIPTION = "0a1b2c3d-0000-4000-8000-00000000abcd"
ID = f"aks://{SUBSCRIPTION}/shop-rg/prod/blue"
ARM_ID = (
    f"/subscriptions/{SUBSCRIPTION}/resourceGroups/Shop-RG"
    "/providers/Microsoft.ContainerService/managedClusters/Prod/agentPools/blue"
)


@pytest.mark.parametrize(
    "spelling",
    [
        ID.upper(),
        f"  {ID}/\n",
        ARM_ID,
        ARM_ID.lower(),
        ARM_ID.upper(),
        f"{ARM_ID[1:]}/",
        f"https://management.azure.com{ARM_ID}",
    ],
)
def test_every_spelling_names_the_same_pool(spelling):
    pool = nodepools.open_pool(spelling)
    assert pool.id == ID
    assert {pool} == {nodepools.open_pool(ID)}


@given(
    st.uuids().map(str),
    st.from_regex(r"[a-zé0-9_().-]{0,20}[a-z)]", fullmatch=True),
    st.from_regex(r"[a-z0-9]([a-z0-9_-]{0,20}[a-z0-9])?", fullmatch=True),
    st.from_regex(r"[a-z][a-z0-9]{0,11}", fullmatch=True),
    st.sampled_from([str, str.upper, str.lower, str.title, str.swapcase]),
)
def test_any_pool_is_the_same_in_any_letter_case(subscription, group, cluster, pool, respell):
    theirs = (
        f"/subscriptions/{subscription}/resourceGroups/{group}"
        f"/providers/Microsoft.ContainerService/managedClusters/{cluster}/agentPools/{pool}"
    )
    address = IDS.parse(respell(theirs))
    assert address == IDS.parse(respell(f"aks://{subscription}/{group}/{cluster}/{pool}"))
    assert arm_id(address) == theirs


@given(st.integers(0, 3), st.text(st.sampled_from("./\\?#%:@ \n\0abc12-") | st.characters()))
@example(3, "..")
@example(1, "..")
@example(1, "%2e%2e")
def test_no_segment_that_parses_can_leave_its_place_in_a_url(position, text):
    segments = [SUBSCRIPTION, "shop-rg", "prod", "blue"]
    segments[position] = text
    try:
        address = IDS.parse("aks://" + "/".join(segments))
    except InvalidInputError:
        return
    for segment in filter(None, (*address.parts, address.pool)):
        assert not segment.endswith(".")
        assert all(character.isalnum() or character in "_-.()" for character in segment)


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        (ID.replace("blue", ".."), "POOL"),
        (ARM_ID.replace("blue", "blue?api-version=1"), "POOL"),
        (ARM_ID.replace("blue", "blue-1"), "POOL"),
        (ARM_ID.replace("blue", "b" * 13), "POOL"),
        (ARM_ID.replace("Prod", ""), "CLUSTER"),
        (ARM_ID.replace("Shop-RG", "shop."), "GROUP"),
        (ARM_ID.replace(SUBSCRIPTION, "Pay-As-You-Go"), "not its name"),
        (ARM_ID.removesuffix("blue"), "not an id"),
        (f"{ARM_ID}/machines/one", "not an id"),
        (f"https://example.com{ARM_ID}", "not an id"),
    ],
)
def test_a_bad_segment_is_named(text, culprit):
    with pytest.raises(InvalidInputError, match=culprit):
        nodepools.open_pool(text)


def test_the_id_that_azure_answers_with_opens_the_same_pool(box):
    blue = box.add_pool("blue")
    answered = blue.describe().raw["id"]
    assert "/resourcegroups/Sandbox-RG/" in answered
    assert box.open_pool(answered) == blue
