"""The examples of docs/pulumi.md, run from the page's own text.

The providers' packages are large, so stand-ins with the real type names take their place.
"""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pulumi
import pytest

from tests.pulumi.looks import pods_on, untouched
from tests.pulumi.states import aws, gcp

PAGE = Path(__file__).parents[2] / "docs/pulumi.md"
EXAMPLES = re.findall(r"^```py\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)
ONE_LINE, CHOOSING, TEARDOWN = EXAMPLES


def node_pool(name, opts=None, **inputs):
    return pulumi.CustomResource("gcp:container/nodePool:NodePool", name, inputs, opts)


def managed_node_group(name, cluster, node_role_arn):
    inputs = {"cluster": cluster, "nodeRoleArn": node_role_arn}
    return pulumi.ComponentResource("eks:index:ManagedNodeGroup", name, inputs, remote=True)


def cluster(name):
    return pulumi.ComponentResource("eks:index:Cluster", name)


@pytest.fixture
def run(engines, monkeypatch):
    """Runs an example as a program, after the imports of the page."""
    gcp = SimpleNamespace(container=SimpleNamespace(NodePool=node_pool))
    eks = SimpleNamespace(Cluster=cluster, ManagedNodeGroup=managed_node_group)
    monkeypatch.setitem(sys.modules, "pulumi_gcp", gcp)
    monkeypatch.setitem(sys.modules, "pulumi_eks", eks)

    def run(example):
        earlier = "".join(EXAMPLES[: EXAMPLES.index(example)])
        imports = re.findall(r"^(?:import|from) .*\n", earlier, re.MULTILINE)
        return engines().run(lambda: exec("".join([*imports, example]), {}))

    return run


@pytest.mark.parametrize(
    ("cloud", "state", "name"), [("gke", gcp, "workers"), ("eks", aws, "web-group")]
)
def test_the_one_line(run, scene, cloud, state, name):
    _, blue = scene(cloud)
    engine = run(ONE_LINE)
    assert engine.delete(*state(blue), stored=engine.state[name]) == ""
    assert pods_on(blue) == []


def test_choosing_pools(run):
    state = run(CHOOSING).state
    assert (state["workers"].hooks, state["runners"].hooks) == (
        ["nodepools-drain"],
        ["drain-batch"],
    )


@pytest.mark.parametrize("switch", ["yes", "no"])
def test_destroying_a_stack(run, scene, monkeypatch, switch):
    box, blue = scene(spare=False)
    monkeypatch.setenv("TEARDOWN", switch)
    objection = run(TEARDOWN).delete(*gcp(blue))
    assert (objection == "") if switch == "yes" else ("[no-capacity]" in objection)
    assert untouched(box)
