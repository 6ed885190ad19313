import pytest

from nodepools import InvalidInputError, PoolSpec, Taint
from nodepools_eks.emulator import EksEmulator
from tests.inside import exchanges, inside

NEEDED = EksEmulator.POOL_TEMPLATE
ROLE = NEEDED["native"]


def clone(box, spec, **options):
    """Return the result of replacing an empty pool, and the body that created the new one."""
    result = box.add_pool("blue", size=0, **options).replace(spec, old="keep")
    (create,) = [e for e in exchanges(box) if e.write and e.request.path.endswith("node-groups")]
    return result, create.request.json()


def test_a_spec_as_people_write_it_equals_what_eks_reports(box):
    spec = PoolSpec(
        "blue",
        machine_type="M6i.Large, m6a.large",
        size=0,
        spot=True,
        taints=["dedicated:NoExecute"],
        subnets=["subnet-0000000b", "subnet-0000000a"],
        native=ROLE | {"updateConfig": {"maxUnavailable": 2.0}, "remoteAccess": None},
    )
    box.open_cluster().ensure_pool(spec)
    raw = box.open_pool("blue").describe().raw
    assert (raw["instanceTypes"], raw["capacityType"]) == (["m6i.large", "m6a.large"], "SPOT")
    assert box.open_pool("blue").diff(spec) == ()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"subnets": None, "native": {}}, "needs PoolSpec.subnets and native=.*nodeRole"),
        ({"zones": ["eu-west-1a"]}, "subnets decide the zones"),
        ({"native": ROLE | {"node_role": "x"}}, 'Unknown parameter in input: "node_role"'),
        ({"native": ROLE | {"tags": ["a"]}}, "Invalid type for parameter tags"),
        ({"native": ROLE | {"instanceTypes": ["t3.large"]}}, "as PoolSpec.machine_type"),
        ({"native": ROLE | {"tags": {"nodepools-record": "x"}}}, "is reserved"),
        ({"spot": True, "native": ROLE | {"capacityType": "ON_DEMAND"}}, "contradicts"),
        ({"disk_gb": 50, "native": ROLE | {"launchTemplate": {"name": "a"}}}, "in the template"),
    ],
)
def test_a_bad_spec_names_its_cause_and_changes_nothing(box, fields, cause):
    with pytest.raises(InvalidInputError, match=cause):
        box.open_cluster().ensure_pool(PoolSpec("blue", **{**NEEDED, **fields}))
    assert box.writes() == []


def test_settings_and_tags_change_in_place_and_others_stay(box):
    settings = {"updateConfig": {"maxUnavailable": 2, "updateStrategy": "MINIMAL"}}
    blue = box.add_pool("blue", size=0, tags={"owner": "data"}, nodegroup=settings)
    native = {"updateConfig": {"maxUnavailablePercentage": 25}, "tags": {"example.com/a": "b"}}

    box.open_cluster().ensure_pool(PoolSpec("blue", native=native))

    raw = blue.describe().raw
    assert raw["updateConfig"] == {"maxUnavailablePercentage": 25, "updateStrategy": "MINIMAL"}
    assert raw["tags"] == {"owner": "data", "example.com/a": "b"}


@pytest.mark.parametrize("quirks", [(), ("taints-by-key",)])
def test_a_taint_changes_its_effect_or_its_value(sandbox, quirks):
    box = sandbox(*quirks)
    blue = box.add_pool("blue", size=0, taints=[Taint("a", "1"), Taint("b", "1"), Taint("c")])
    taints = (Taint("a", "1", "NoExecute"), Taint("b", "2"))
    box.open_cluster().ensure_pool(PoolSpec("blue", taints=taints))
    assert blue.describe().taints == taints


def test_a_clone_keeps_the_release_and_the_tags_but_not_those_of_aws(box):
    tags = {"owner": "data", "aws:cloudformation:stack-name": "blue"}
    release = {"releaseVersion": "1.34.0-20250901"}
    spec = PoolSpec("green", labels={"new": "yes"})
    _, body = clone(box, spec, tags=tags, labels={"old": "yes"}, nodegroup=release)
    assert (body["releaseVersion"], body["labels"]) == ("1.34.0-20250901", {"new": "yes"})
    assert sorted(body["tags"]) == ["nodepools-record", "nodepools-replaces", "owner"]


def test_a_clone_of_a_lagging_pool_gets_the_clusters_version(box):
    result, _ = clone(box, PoolSpec("green"), nodegroup={"version": "1.33"})
    assert "newer-version" in [finding.code for finding in result.findings]
    assert box.open_pool("green").describe().raw["version"] == "1.34"


@pytest.mark.parametrize(
    ("change", "sent"),
    [
        (None, {"id": "lt-custom", "version": "7"}),
        ({"version": "8"}, {"id": "lt-custom", "version": "8"}),
        ({"name": "other"}, {"name": "other"}),
    ],
)
def test_a_clone_names_its_launch_template_once_and_leaves_the_image_to_it(box, change, sent):
    template = {"launchTemplate": {"name": "custom", "version": "7"}}
    _, body = clone(box, PoolSpec("green", native={"launchTemplate": change}), nodegroup=template)
    assert body["launchTemplate"] == sent
    assert not body.keys() & {"amiType", "version", "releaseVersion", "diskSize"}


def codes(outcome):
    return [finding.code for finding in outcome.findings]


@pytest.mark.parametrize(
    ("image", "machine_type", "suited"),
    [
        ("AL2023_x86_64_STANDARD", "m7g.large", "AL2023_ARM_64_STANDARD"),
        ("AL2023_ARM_64_STANDARD", "g4dn.xlarge", "AL2023_x86_64_NVIDIA"),
        ("AL2023_x86_64_NVIDIA", "inf2.xlarge", "AL2023_x86_64_NEURON"),
        ("BOTTLEROCKET_x86_64_FIPS", "g5g.xlarge", "BOTTLEROCKET_ARM_64_NVIDIA_FIPS"),
        ("AL2_x86_64", None, "AL2023_x86_64_STANDARD"),
    ],
)
def test_a_clone_gets_an_image_that_suits_its_machines_and_version(
    box, image, machine_type, suited
):
    spec = PoolSpec("green", machine_type=machine_type)
    result, body = clone(box, spec, nodegroup={"amiType": image})
    assert (body["amiType"], "releaseVersion" in body) == (suited, False)
    assert "other-image" in codes(result)


def test_amazon_linux_2_stays_where_the_version_has_it(box):
    inside(box).emulator.cluster["version"] = "1.32"
    _, body = clone(box, PoolSpec("green"), nodegroup={"amiType": "AL2_x86_64"})
    assert body["amiType"] == "AL2_x86_64"


@pytest.mark.parametrize(
    ("nodegroup", "cause"),
    [
        ({"launchTemplate": {"name": "typed"}}, "sets the instance type"),
        ({"amiType": "WINDOWS_CORE_2022_x86_64"}, "Arm processors"),
    ],
)
def test_a_machine_type_that_a_clone_cannot_have_is_refused_at_once(box, nodegroup, cause):
    blue = box.add_pool("blue", size=0, nodegroup=nodegroup)
    with pytest.raises(InvalidInputError, match=cause):
        blue.replace(PoolSpec("green", machine_type="m7g.large"))
    assert box.writes() == []


@pytest.mark.parametrize(
    ("template", "dropped"),
    [
        ("plain", set()),
        ("custom", {"amiType", "version", "releaseVersion"}),
        ("typed", {"instanceTypes"}),
    ],
)
def test_a_clone_leaves_to_a_new_template_just_what_that_holds(box, template, dropped):
    _, body = clone(box, PoolSpec("green", native={"launchTemplate": {"name": template}}))
    assert {"amiType", "version", "releaseVersion", "instanceTypes"} - body.keys() == dropped


@pytest.mark.parametrize("quirks", [(), ("custom-ami-type-refused",)])
def test_the_spec_can_say_that_a_template_which_cannot_be_read_has_an_image(sandbox, quirks):
    box = sandbox(*quirks)
    inside(box).emulator.denied.add("ec2:DescribeLaunchTemplateVersions")
    native = {"launchTemplate": {"name": "custom"}, "amiType": "CUSTOM"}
    result, _ = clone(box, PoolSpec("green", native=native))
    assert box.open_pool("green").describe().raw["amiType"] == "CUSTOM"
    assert "missing-right" in codes(result)


def test_the_clone_of_an_eksctl_pool_is_not_taken_for_it_and_needs_its_stack(box):
    named = {"alpha.eksctl.io/nodegroup-name": "blue", "alpha.eksctl.io/cluster-name": "sandbox"}
    blue = box.add_pool("blue", size=0, labels=named, tags=named | {"owner": "data"})

    result = blue.replace(PoolSpec("green"), old="delete")

    green = box.open_pool("green").describe()
    assert green.labels == named | {"alpha.eksctl.io/nodegroup-name": "green"}
    assert sorted(green.raw["tags"]) == ["nodepools-empty", "nodepools-replaces", "owner"]
    fixes = [each.fix for each in result.findings if each.code == "stack-remains"]
    assert {fix.partition(",")[0] for fix in fixes} == {"Keep the stack"}
