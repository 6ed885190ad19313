"""The version and the image of a new pool, and how a pool is compared with them."""

import pickle

import pytest

from nodepools import BlockedError, InvalidInputError, OperationFailedError, PoolSpec
from tests.inside import emulated_pool, inside

OTHER_IMAGE = {
    "eks": "bottlerocket_x86_64",
    "gke": "ubuntu_containerd",
    "aks": "azurelinux",
    "ack": "containeros",
}


def minor(box, offset=0):
    """Return the control plane's minor version, or one beside it."""
    return f"1.{int(box.open_cluster().describe().version.split('.')[1]) + offset}"


def runs(box, name):
    """Return the minor versions that a pool's nodes report."""
    nodes = inside(box).kubernetes.nodes()
    ours = [node for node in nodes if node["metadata"]["name"] in box.machines(name)]
    return {node["status"]["nodeInfo"]["kubeletVersion"][1:5] for node in ours}


def by_code(holder):
    return {finding.code: finding for finding in holder.findings}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("1.34", "1.34"),
        (" V1.34\n", "1.34"),
        (1.34, "1.34"),
        ("1.34.x", "1.34"),
        ("v1.34.2", "1.34.2"),
        ("1.34.2-gke.100", "1.34.2-gke.100"),
        ("v1.34.1-eks-113cf36", "1.34.1-eks-113cf36"),
    ],
)
def test_a_version_is_read_as_people_type_it(typed, meant):
    spec = PoolSpec(version=typed)
    assert spec == PoolSpec(version=meant) == pickle.loads(pickle.dumps(spec))
    assert spec.version == meant


@pytest.mark.parametrize("typed", [1.30, "1.3"])
def test_a_version_that_has_lost_its_zero_is_refused(typed):
    with pytest.raises(InvalidInputError, match=r'as text, such as "1\.30"'):
        PoolSpec(version=typed)


@pytest.mark.parametrize("typed", ["", "latest", "34", 1, True, "1,34", "1.34.", ["1.34"]])
def test_what_is_no_version_is_refused(typed):
    with pytest.raises(InvalidInputError, match="takes a Kubernetes version"):
        PoolSpec(version=typed)


@pytest.mark.parametrize("cloud", ["eks", "aks", "ack"])
def test_each_refresh_gets_a_newer_image(sandbox, cloud):
    box = sandbox(cloud)
    pool = box.add_pool("blue", size=0)
    images = [pool.describe().image]
    for _ in range(2):
        result = box.open_pool(pool.name).replace()
        assert by_code(result).keys().isdisjoint({"newer-version", "same-image"})
        pool = box.open_pool(result.successor)
        images.append(pool.describe().image)
        box.advance(30 * 86400)
    assert images[0] < images[1] < images[2]


def test_on_gke_the_image_comes_with_the_patch(gke):
    result = gke.add_pool("blue", size=0, version=minor(gke)).replace()
    assert "patch upgrade" in by_code(result)["newer-version"].message
    new = gke.open_pool(result.successor)
    assert new.describe().version == gke.open_cluster().describe().version
    assert "no newer image" in by_code(new.plan("replace"))["same-image"].message


def test_a_refresh_upgrades_only_where_the_cloud_insists_and_says_so(box):
    blue = box.add_pool("blue", size=1, version=minor(box, -1))
    plan = by_code(blue.plan("replace"))
    new = blue.replace().successor
    if box.cloud in ("gke", "aks"):
        assert (runs(box, new), "newer-version" in plan) == ({minor(box, -1)}, False)
        assert f"version='{minor(box)}'" in plan["older-version"].fix
    else:
        assert runs(box, new) == {minor(box)}
        assert "no way back" in plan["newer-version"].message


def test_a_version_alone_upgrades(box):
    blue = box.add_pool("blue", size=1, version=minor(box, -1))
    spec = PoolSpec(version=f"v{minor(box)}")
    assert "also an upgrade" in by_code(blue.plan("replace", spec))["newer-version"].message
    new = blue.replace(spec).successor
    assert (runs(box, new), box.open_pool(new).diff(spec)) == ({minor(box)}, ())
    assert not blue.replace(spec).changed


def test_a_downgrade_is_named_or_refused(box):
    blue, spec = box.add_pool("blue", size=1), PoolSpec(version=minor(box, -1))
    plan = by_code(blue.plan("replace", spec))
    if box.cloud in ("gke", "aks"):
        assert "downgrade" in plan["older-version"].message
        assert runs(box, blue.replace(spec).successor) == {spec.version}
    else:
        assert plan["version-skew"].blocking


def test_a_version_newer_than_the_control_plane_is_refused(box, spec):
    blue, ahead = box.add_pool("blue", size=1), minor(box, +1)
    for call in (
        lambda: blue.replace(PoolSpec(version=ahead)),
        lambda: blue.replace(PoolSpec("green", version=ahead)),
        lambda: blue.cluster.ensure_pool(spec("green", version=ahead)),
    ):
        with pytest.raises(BlockedError, match=r"version-skew.*newer than its control plane"):
            call()
    assert box.writes() == []


@pytest.mark.parametrize("version", ["1.33.6", "1.33.10", "1.33.5-gke.1080001", "1.100"])
def test_versions_are_compared_by_their_numbers(gke, version):
    assert gke.add_pool("blue").plan("replace", PoolSpec(version=version)).blocked


def test_a_withdrawn_version_is_not_left_without_a_word(gke):
    blue = gke.add_pool("blue", version="1.30")
    with pytest.raises(OperationFailedError, match=r"(?s)unsupported.*version='1\.33'"):
        blue.replace()
    assert gke.pools() == ["blue"]


def test_a_resumed_call_with_another_version_is_refused(box):
    blue = box.add_pool("blue", size=1)
    blue.replace(wait=False)
    with pytest.raises(BlockedError, match="another spec: version is"):
        blue.replace(PoolSpec(version=minor(box, +1)))


def test_a_version_never_changes_in_place(box):
    blue = box.add_pool("blue", size=1, version=minor(box, -1))
    assert not blue.cluster.ensure_pool(PoolSpec("blue", version=minor(box, -1))).changed
    newer = PoolSpec("blue", version=minor(box))
    assert [(each.field, each.in_place) for each in blue.diff(newer)] == [("version", False)]
    with pytest.raises(BlockedError, match="needs-replacement"):
        blue.cluster.ensure_pool(newer)


def test_a_pool_is_ensured_with_a_version_and_a_type_of_image(box, spec):
    wanted = spec("blue", version=minor(box), image=OTHER_IMAGE[box.cloud])
    assert box.open_cluster().ensure_pool(wanted).changed
    assert not box.open_cluster().ensure_pool(wanted).changed


def test_another_type_of_image_takes_a_replacement(box):
    blue, spec = box.add_pool("blue", size=0), PoolSpec(image=OTHER_IMAGE[box.cloud])
    assert [(each.field, each.in_place) for each in blue.diff(spec)] == [("image", False)]
    assert box.open_pool(blue.replace(spec).successor).diff(spec) == ()


def test_what_a_pool_says_of_itself_is_no_difference(box):
    blue = box.add_pool("blue")
    info = blue.describe()
    assert (bool(info.image), info.spot) == (True, False)
    if box.cloud != "ack":  # It tells neither.
        assert (info.version[:4], len(info.zones)) == (minor(box), 3)
    assert blue.diff(PoolSpec(version=info.version, image=info.image)) == ()
    assert blue.diff(PoolSpec(image="Latest")) == ()


@pytest.mark.parametrize("cloud", ["eks", "ack"])
def test_a_build_can_be_pinned(sandbox, cloud):
    box = sandbox(cloud)
    blue = box.add_pool("blue", size=0)
    image = blue.describe().image
    assert box.open_pool(blue.replace(PoolSpec(image=image)).successor).describe().image == image


def test_a_named_clone_on_eks_keeps_its_release_unless_told(sandbox):
    box = sandbox("eks")
    blue = box.add_pool("blue", size=0)
    blue.replace(PoolSpec("green"))
    box.open_pool("green").replace(PoolSpec("red", image="latest"))
    images = [box.open_pool(name).describe().image for name in ("blue", "green", "red")]
    assert images[0] == images[1] < images[2]


def test_a_custom_ami_cannot_be_unpinned(sandbox):
    box = sandbox("eks")
    blue = box.add_pool("blue", size=0, nodegroup={"launchTemplate": {"name": "custom"}})
    assert "ami-0123" in by_code(blue.plan("replace"))["same-image"].message
    for spec in (PoolSpec(version="1.33"), PoolSpec(image="AL2023_x86_64_STANDARD")):
        with pytest.raises(InvalidInputError, match="custom AMI"):
            blue.replace(spec)
    newer = PoolSpec(native={"launchTemplate": {"version": "2"}})
    assert "same-image" not in by_code(blue.replace(newer))


def test_a_custom_image_on_ack_cannot_be_unpinned(sandbox):
    box = sandbox("ack")
    blue = box.add_pool("blue", size=0)
    emulated_pool(box, "blue").group["image_id"] = "m-bp1golden"
    assert "m-bp1golden" in by_code(blue.plan("replace"))["same-image"].message
    result = blue.replace(PoolSpec(image="m-bp1newer"))
    assert "same-image" not in by_code(result)
    assert box.open_pool(result.successor).describe().image == "m-bp1newer"


def test_a_custom_image_on_gke_keeps_its_version_and_a_stock_one_drops_it(gke):
    config = {"imageType": "CUSTOM_CONTAINERD", "nodeImageConfig": {"image": "golden"}}
    blue = gke.add_pool("blue", size=0, version="1.33.1-gke.1", config=config)
    result = blue.replace()
    assert "custom" in by_code(result)["same-image"].message
    new = gke.open_pool(result.successor)
    assert new.describe().version == "1.33.1-gke.1"
    stock = gke.open_pool(new.replace(PoolSpec(image="cos_containerd")).successor).describe()
    assert "nodeImageConfig" not in stock.raw["config"]


@pytest.mark.parametrize(
    ("cloud", "fields", "cause"),
    [
        ("eks", {"image": "ami-0abc"}, "only in a launch template"),
        ("eks", {"image": "al2023"}, "one of AL2023_x86_64_STANDARD"),
        ("eks", {"version": "1.34", "native": {"version": "1.34"}}, "not both"),
        ("gke", {"image": "gke-1348-cos-125"}, "a type such as"),
        ("gke", {"image": "COS", "native": {"config": {"image_type": "COS"}}}, "not both"),
        ("aks", {"image": "AKSUbuntu-2204gen2containerd-202509.11.0"}, "newest image"),
        ("aks", {"image": "debian"}, "one of Ubuntu"),
        ("ack", {"image": "m-a", "native": {"scaling_group": {"image_id": "m-b"}}}, "not both"),
    ],
)
def test_an_image_that_cannot_be_had_is_refused_unsent(sandbox, cloud, fields, cause):
    box = sandbox(cloud)
    with pytest.raises(InvalidInputError, match=cause):
        box.add_pool("blue").replace(PoolSpec(**fields))
    assert box.writes() == []
