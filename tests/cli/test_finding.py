"""`list` and `find`, with as little as people have at first."""

import math

import pytest

from tests.inside import CLOUDS, inside

every_cloud = pytest.mark.parametrize("box", CLOUDS, indirect=True)
AWS = "https://eu-west-1.console.aws.amazon.com/eks/clusters/sandbox"


@every_cloud
def test_list_needs_no_id_and_prints_the_one_that_it_found(cli, box, blue):
    for flags in ([], ["--context", "sandbox"], ["--kubeconfig", box.kubeconfig]):
        assert cli("list", *flags).out == cli("list", box.cluster_id).out
    assert box.cluster_id in cli("list").out
    listed = cli("list", "--json")
    assert ([pool["name"] for pool in listed.json], box.cluster_id in listed.err) == (
        box.pools(),
        True,
    )


@every_cloud
def test_list_adds_to_describe_pools_only_a_look_for_self_managed_groups(cli, box, blue):
    box.open_cluster().describe_pools()
    by_python = len(box.requests())
    assert cli("list", box.cluster_id).code == 0
    assert len(box.requests()) <= 2 * by_python + (box.cloud == "eks")


def test_list_says_what_to_type(cli, box):
    ran = cli("list")
    assert ran.code == 2
    assert "gke://PROJECT/LOCATION/CLUSTER" in ran.err
    assert "`nodepools drain --selector`" in ran.err
    assert cli("list", "").code == cli("list", "gke://shop", "--context", "sandbox").code == 2


@pytest.mark.parametrize("box", ["eks"], indirect=True)
def test_only_a_read_takes_the_account_of_a_url_from_the_credentials(cli, box, blue):
    assert box.cluster_id in cli("list", AWS).out
    assert box.cluster_id in cli("list", AWS.removesuffix("/sandbox")).out
    assert cli("describe", f"{AWS}/nodegroups/blue", "--json").json["id"] == blue

    refused = cli("delete", f"{AWS}/nodegroups/blue", "--yes")
    assert (refused.code, box.writes()) == (2, [])
    assert "eks://ACCOUNT/eu-west-1/sandbox/blue" in refused.err


@pytest.mark.parametrize("box", ["ack"], indirect=True)
def test_a_read_looks_up_the_region_that_a_url_lacks(cli, box, blue):
    cluster, pool = blue.split("/")[-2:]
    url = f"https://cs.console.aliyun.com/#/k8s/cluster/{cluster}/v2/nodePool/{pool}/info"
    assert cli("describe", url, "--json").json["id"] == blue
    box.remove_cluster()
    assert f"Give ack://REGION/{cluster}/{pool}" in cli("describe", url).err


def test_a_short_list_of_clusters_is_shown_and_fails(cli, box):
    inside(box).emulator.missing_zones.append("us-east1-b")
    ran = cli("list", "gke://sandbox-project")
    assert (ran.code, box.cluster_id in ran.out, "us-east1-b" in ran.err) == (9, True, True)
    assert cli("list", "gke://sandbox-project", "--json").json["found"] == [box.cluster_id]


def test_find(cli, box, nodepools_sandbox):
    other = nodepools_sandbox("ack", clock="virtual")
    ids = [each.add_pool("batch", tags={"env": "dev"}).id for each in (other, box)]
    box.add_pool("bank", tags={"env": "prod"})
    command = (
        "find",
        "gke://sandbox-project",
        other.cluster_id,
        "--tag",
        "env=dev",
        "--name",
        "b*",
    )

    assert [line.split() for line in cli(*command).out.splitlines()[2:]] == [
        ["batch", "sandbox", id] for id in ids
    ]
    assert [pool["id"] for pool in cli(*command, "--json").json] == ids

    other.inject("denied", times=math.inf)
    ran = cli(*command)
    assert (ran.code, ids[1] in ran.out, other.cluster_id in ran.err) == (9, True, True)
    error = cli(*command, "--json").json
    assert (error["found"], list(error["failures"])) == (ids[1:], [other.cluster_id])


@pytest.mark.parametrize("tags", [["env"], ["=dev"], ["env=a", "env=b"], ["env=a,team=b"]])
def test_a_tag_that_cannot_be_meant(cli, box, tags):
    assert cli("find", box.cluster_id, *(f"--tag={each}" for each in tags)).code == 2
    assert box.requests() == []
