"""Self-managed groups and Karpenter's pools read truthfully, whatever their names."""

import math
import re

import pytest

from nodepools import ALL, Autoscaling, Listing, Result
from nodepools._display.text import split_id
from nodepools._model.wording import Step
from tests.display.test_tables import Page, in_notebook, on_terminal

ODD = "asg:my team/<img src=x> [bold]"
CLUSTER = "eks://123456789012/eu-west-1/sandbox"


@pytest.fixture
def box(sandbox):
    box = sandbox("eks")
    box.add_pool("system", size=1)
    box.add_pool(ODD.removeprefix("asg:"), kind="asg", size=1, autoscaling=Autoscaling(1, 4))
    box.add_pool("default", kind="karpenter", size=2, consolidate_after="Never")
    box.add_pool("fixed", kind="karpenter", size=1, static=True)
    return box


def cells(shown):
    rows = (re.split(r"  +", line.strip()) for line in str(shown).splitlines())
    return {first: rest for first, *rest in rows}


@pytest.mark.parametrize(
    ("home", "name"),
    [
        (CLUSTER, "blue"),
        (CLUSTER, "karpenter:default"),
        (CLUSTER, "asg:a/b/c"),
        ("gke://example.com:shop/us-central1/prod", "blue"),
        ("gke://example.com:shop/us-central1/prod", "karpenter:default"),
    ],
)
def test_an_id_ends_in_its_pools_whole_name(home, name):
    assert split_id(f"{home}/{name}") == (home, name)


@pytest.mark.parametrize("draw", [in_notebook, on_terminal])
def test_handles_of_mixed_kinds_draw_as_text(box, draw):
    pools = box.open_cluster().pools(kind="any")
    shown = draw(pools)
    assert all(words in shown for words in ("4 pools", ODD, "karpenter:fixed", "on demand"))
    assert "img" not in Page(pools).tags


def test_a_pool_with_no_size_grows_on_demand_and_says_so_when_parked(box):
    cluster, pool = box.open_cluster(), box.open_pool("karpenter:default")
    table = cells(cluster.describe_pools(kind="any"))
    assert table["karpenter:default"][:3] == ["ready", "on demand", "2"]
    assert "off" not in table["karpenter:default"]
    assert table["karpenter:fixed"][:4] == ["ready", "1", "1", "off"]
    card = cells(pool.describe())
    assert (card["Size"], "Autoscaling" in card) == (["on demand"], False)

    result = cluster.scale_to_zero([pool, "karpenter:fixed"]).results

    for shown in (result[pool.name], pool.describe()):
        assert cells(shown)["Restores to"] == ["growing on demand, within its earlier limits"]
    assert cells(result["karpenter:fixed"])["Restores to"] == ["size 1, autoscaling off"]
    table = cells(cluster.describe_pools(kind="karpenter"))
    assert table["karpenter:default"][:2] == ["parked", "0 (was on demand)"]
    assert table["karpenter:fixed"][:2] == ["parked", "0 (was 1)"]


def test_data_tells_the_kind_and_whether_there_is_a_size(box):
    pools = box.open_cluster().pools(kind="any")
    wanted = [["asg", False], ["karpenter", True], ["karpenter", False], ["managed", False]]
    frame, infos = pools.to_pandas(), [pool.describe().to_dict() for pool in pools]
    assert frame[["kind", "on_demand"]].to_numpy().tolist() == wanted
    assert [[info["kind"], info["on_demand"]] for info in infos] == wanted
    assert {*frame["cluster_id"], *(info["cluster_id"] for info in infos)} == {CLUSTER}


def test_a_pool_that_cannot_be_described_keeps_its_name(box):
    pool = box.open_cluster().pool(ODD)
    box.inject("denied", times=math.inf)
    assert on_terminal(pool).startswith(f"{ODD}  ")
    assert f"{ODD} of {CLUSTER}: " in on_terminal(Listing([pool]))


def test_changes_to_several_pools_are_under_their_cluster():
    changes = tuple(Step("resize to 0", f"{CLUSTER}/{name}") for name in (ODD, "blue"))
    heading, *lines = str(Result(True, True, changes=changes)).splitlines()
    assert heading.endswith(CLUSTER)
    assert [line[11:] for line in lines] == [f"{ODD}: resized to 0", "blue: resized to 0"]


def test_a_note_that_names_a_pool_does_not_repeat_its_id(box):
    shown = str(box.open_cluster().plan("scale_to_zero", ALL))
    assert f"{ODD} is no managed pool" in shown
    assert f"{CLUSTER}/{ODD}" not in shown
