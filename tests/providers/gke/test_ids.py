import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import nodepools
from nodepools import InvalidInputError
from nodepools_gke.ids import IDS, resource_name
from tests.inside import inside

ID = "gke://my-project/us-central1-a/prod/blue"
NAME = "projects/my-project/locations/us-central1-a/clusters/prod/nodePools/blue"
ZONAL_NAME = NAME.replace("locations", "zones")


@pytest.mark.parametrize(
    "spelling",
    [
        ID,
        f"  {ID}/\n",
        NAME,
        ZONAL_NAME,
        f"/{NAME}/",
        f"//container.googleapis.com/{NAME}",
        f"https://container.googleapis.com/v1/{ZONAL_NAME}",
        f"https://container.googleapis.com/v1beta1/{NAME}",
    ],
)
def test_every_spelling_names_the_same_pool(spelling):
    pool = nodepools.open_pool(spelling)
    assert pool.id == ID
    assert {pool} == {nodepools.open_pool(ID)}


names = st.from_regex(r"[a-z]([a-z0-9-]{0,20}[a-z0-9])?", fullmatch=True)
projects = names | names.map("example.com:{}".format) | st.integers(1, 10**13).map(str)
locations = st.sampled_from(["us-central1", "us-central1-a", "northamerica-northeast2-c"])
prefixes = st.sampled_from(
    ["", " /", "//container.googleapis.com/", "https://container.googleapis.com/v1/"]
)


@given(projects, locations, names, names, prefixes, st.sampled_from(["locations", "zones"]))
def test_any_pool_is_the_same_in_gkes_spelling_and_ours(project, at, cluster, pool, prefix, kind):
    path = f"{at}/clusters/{cluster}/nodePools/{pool}"
    address = IDS.parse(f"{prefix}projects/{project}/{kind}/{path}")
    assert address == IDS.parse(f"gke://{project}/{at}/{cluster}/{pool}")
    assert resource_name(address) == f"projects/{project}/locations/{path}"


@given(st.integers(0, 3), st.text(st.sampled_from("./\\?#%:@ \n\0abc12e-") | st.characters()))
@example(3, "..")
@example(3, "blue:setSize")
@example(1, "-")
def test_no_segment_that_parses_can_leave_its_place_in_a_url(position, text):
    segments = ["my-project", "us-central1", "prod", "blue"]
    segments[position] = text
    try:
        address = IDS.parse("gke://" + "/".join(segments))
    except InvalidInputError:
        return
    for place, segment in enumerate(filter(None, (*address.parts, address.pool))):
        assert segment.strip(".-")  # A lone hyphen is GKE's wildcard.
        assert all(c.isascii() and (c.isalnum() or c in ("-" if place else "-.:")) for c in segment)


@pytest.mark.parametrize("project", ["my-project", "123456789012", "example.com:my-project"])
@pytest.mark.parametrize(
    "spelling", ["projects/{}/locations/europe-west4/clusters/prod", "gke_{}_europe-west4_prod"]
)
def test_a_cluster_is_named_by_resource_name_or_kubeconfig_context(spelling, project):
    cluster = nodepools.open_cluster(spelling.format(project))
    assert cluster.id == f"gke://{project}/europe-west4/prod"


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        (ID.replace("blue", ".."), "POOL"),
        (NAME.replace("blue", "blue:setSize"), "POOL"),
        (NAME.replace("blue", "blue?x=1"), "POOL"),
        (NAME.replace("blue", "Blue"), "POOL"),
        (NAME.replace("blue", "b" * 41), "POOL"),
        (NAME.replace("prod", ""), "CLUSTER"),
        (NAME.replace("us-central1-a", "-"), "LOCATION"),
        (NAME.replace("my-project", "..:x"), "PROJECT"),
        (f"https://example.com/v1/{NAME}", "not an id"),
    ],
)
def test_a_bad_segment_is_named(text, culprit):
    with pytest.raises(InvalidInputError, match=culprit):
        nodepools.open_pool(text)


def test_a_project_number_reaches_the_pool_and_its_nodes(box):
    box.add_pool("blue")
    box.open_pool("gke://123456789012/us-central1/sandbox/blue").drain()
    assert box.cordoned() == sorted(box.machines("blue"))


def test_a_domain_scoped_project_works_in_both_apis(box):
    inside(box).emulator.project = "example.com:shop"
    inside(box).emulator.cluster_id = "gke://example.com:shop/us-central1/sandbox"
    blue = box.add_pool("blue", size=4)
    blue.scale(3)
    assert len(box.machines("blue")) == 3
    assert blue.delete().changed
    assert box.pools() == []
