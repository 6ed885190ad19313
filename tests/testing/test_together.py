"""Named sandboxes, several at once, and sandboxes of a third party's cloud."""

import subprocess
import sys
import textwrap

import pytest

import nodepools
from nodepools import InvalidInputError
from nodepools.testing import Sandbox
from tests.inside import CLOUDS


@pytest.mark.parametrize("cloud", CLOUDS)
def test_each_id_reaches_its_own_sandbox_on_one_clock(nodepools_sandbox, cloud):
    dev, prod = (
        nodepools_sandbox(cloud, cluster=each, clock="virtual") for each in ("dev", "prod")
    )
    other = nodepools_sandbox("gke" if cloud == "eks" else "eks", cluster="dev", clock="virtual")
    for box in (dev, prod, other):
        box.add_pool("blue", size=1)
    dev.add_workload("web")
    dev.add_pool("green", size=1)

    nodepools.open_pool(f"{dev.cluster_id}/blue").delete()

    assert (dev.pools(), dev.ready_pods("web")) == (["green"], 1)
    assert prod.requests() == other.requests() == []
    listed = nodepools.clusters(dev.cluster_id.rpartition("/")[0])
    assert {each.id for each in listed} == {dev.cluster_id, prod.cluster_id}
    assert {len(each.pools()) for each in listed} == {1}


def test_a_subprocess_reaches_each(nodepools_sandbox):
    ids = []
    for size, (cloud, name) in enumerate([("gke", "dev"), ("eks", "dev"), ("gke", "prod")], 1):
        ids.append(nodepools_sandbox(cloud, cluster=name).add_pool("blue", size=size).id)
    code = f"from nodepools import *; print(*(open_pool(id).describe().size for id in {ids}))"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"1", b"2", b"3"]


def test_another_spelling_of_an_id_reaches_the_same_sandbox(nodepools_sandbox):
    nodepools_sandbox("gke", cluster="dev").add_pool("blue")
    nodepools_sandbox("gke", cluster="prod")
    assert nodepools.open_pool("gke://123456789012/us-central1/dev/blue").exists()


def test_an_unknown_cluster_stays_in_a_sandbox_of_its_cloud(nodepools_sandbox):
    gke, eks = nodepools_sandbox("gke"), nodepools_sandbox("eks")
    assert not nodepools.open_cluster(f"{gke.cluster_id}2", endpoint=eks.endpoint).exists()
    assert (len(gke.requests()) > 0, eks.requests()) == (True, [])


def test_a_new_id_is_followed(nodepools_sandbox):
    first, _ = (nodepools_sandbox("ack", cluster=name) for name in ("dev", "prod"))
    first.recreate_cluster()
    assert nodepools.open_cluster(first.cluster_id).exists()


def test_one_may_close_before_the_others(nodepools_sandbox):
    first, second, third = (nodepools_sandbox("gke", cluster=c, clock="virtual") for c in "abc")
    blue = second.add_pool("blue")
    first.close()
    third.close()
    nodepools.open_pool(blue.id).delete()
    assert second.pools() == []


def test_two_clocks_are_refused(nodepools_sandbox):
    box = nodepools_sandbox("gke", clock="virtual")
    with pytest.raises(InvalidInputError, match="same clock"):
        nodepools_sandbox("eks")
    assert nodepools.open_cluster(box.cluster_id).exists()


@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_cloud_knows_the_name(sandbox, cloud):
    box = sandbox(cloud, cluster="dev")
    assert box.open_cluster().describe().name == "dev"


def test_on_ack_the_id_may_be_given(sandbox):
    key = "c" + "1a" * 16
    assert sandbox("ack", cluster=key).cluster_id == f"ack://cn-hangzhou/{key}"


@pytest.mark.parametrize("name", ["", "a/b", "..", "two words", "x" * 101, 7])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_name_that_the_cloud_would_refuse(cloud, name):
    with pytest.raises(InvalidInputError, match="not a valid CLUSTER"):
        Sandbox(cloud, cluster=name)


def test_an_installed_provider_brings_its_emulator_to_the_conformance_suite(tmp_path):
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nodepools.providers]\nacme = acme:PROVIDER\n")
    provider = """
        import dataclasses, nodepools_gke, nodepools_gke.emulator

        class AcmeEmulator(nodepools_gke.emulator.GkeEmulator):
            DEFAULT_NAME = "anvil"

        PROVIDER = dataclasses.replace(nodepools_gke.PROVIDER, emulator="acme:AcmeEmulator")
    """
    (tmp_path / "acme.py").write_text(textwrap.dedent(provider))
    suite = """
        from nodepools.testing import Sandbox
        from nodepools.testing.conformance import CHECKS, Scene

        with Sandbox("acme", clock="virtual") as box, Scene(box.open_cluster, box.advance) as scene:
            CHECKS["a_new_pool_is_as_specified"](scene)
            print(box.cluster_id)
    """
    command = [sys.executable, "-c", textwrap.dedent(suite)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip().endswith("/anvil")
