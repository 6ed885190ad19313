"""A pool's machines are listed whether or not they are nodes, and each leads back to its pool."""

import json
import re
from datetime import timedelta

import pytest

import nodepools
from nodepools import InvalidInputError, NodeState, NotFoundError, Usage
from nodepools.testing._kubernetes.manifests import NodeSpec
from tests.inside import emulated_pool, inside

GIB = 2**30


def test_a_node_tells_what_it_is_and_how_full(box):
    machine_type = box.add_pool("other", size=0).describe().machine_type
    box.add_machine_type(machine_type, cpu="3920m", memory="14Gi", gpus=4)
    pool = box.add_pool("blue", size=1)
    box.add_workload("web", replicas=2, cpu="500m", memory="1Gi", gpus=1)
    box.add_workload("logs", kind="DaemonSet", cpu="250m")
    done = {"sandbox.nodepools.dev/run-seconds": "60"}
    box.add_workload("report", kind="Job", cpu="2", annotations=done)
    box.advance(7200)

    (node,) = pool.list_nodes()
    (machine,) = emulated_pool(box, "blue").machines
    assert (node.name, node.zone, node.provider_id) == (
        machine.node,
        machine.zone,
        machine.provider_id,
    )
    assert (node.pool, node.state, node.machine_type) == ("blue", "ready", machine_type)
    assert node.version.startswith("v1.")
    assert timedelta(hours=2) <= node.age < timedelta(hours=2, minutes=5)
    assert (node.pods, node.max_pods) == (3, 110)
    assert node.cpu == Usage(1.25, 3.92)
    assert (node.memory, node.gpus) == (Usage(2 * GIB, 14 * GIB), Usage(2, 4))
    assert json.loads(json.dumps(node.to_dict()))["gpus"] == {"requested": 2, "allocatable": 4}
    assert re.search(r"ready +3/110 +█+·+ +32% 1.25/3.92 .* 14% 2Gi/14Gi .* 50% 2/4", str(node))
    assert box.writes() == []


def test_sick_and_cordoned_nodes(box, blue):
    sick, by_hand, ours = sorted(box.machines("blue"))
    kube = inside(box).kubernetes
    kube.request("PATCH", f"/api/v1/nodes/{by_hand}", {"spec": {"unschedulable": True}})
    assert [(n.state, n.cordoned_for) for n in blue.list_nodes()] == [
        ("ready", None),
        ("cordoned", None),
        ("ready", None),
    ]

    blue.drain()
    kube.set_node_ready(sick, False)
    nodes = blue.list_nodes()
    assert (nodes[sick].state, nodes[sick].cordoned) == ("not-ready", True)
    assert (nodes[ours].state, nodes[ours].cordoned_for, nodes[ours].pods) == (
        "cordoned",
        "drain",
        0,
    )
    assert "not-ready cordoned for drain" in str(nodes)


def test_machines_that_are_no_nodes_appear(box, blue):
    lost = box.machines("blue")[0]
    inside(box).kubernetes.remove_node(lost)
    (unjoined,) = (node for node in blue.list_nodes() if node.state is not NodeState.READY)
    assert (unjoined.state, unjoined.age, unjoined.cpu) == ("not-joined", None, Usage(0, 0))
    assert blue.cluster.pool_of(unjoined.name) == blue


@pytest.mark.parametrize("cloud", ["eks", "gke", "ack"])
def test_machines_that_come_and_go(sandbox, cloud):
    box = sandbox(cloud)
    pool, emulator = box.add_pool("blue", size=2), inside(box).emulator
    leaving, starting = emulated_pool(box, "blue").machines
    emulator.terminate(emulated_pool(box, "blue"), leaving)
    starting.state = "starting"
    inside(box).kubernetes.remove_node(starting.node)
    assert sorted(node.state for node in pool.list_nodes()) == ["leaving", "starting"]


@pytest.mark.parametrize(("cloud", "option"), [("aks", "deallocate"), ("ack", "recycle")])
def test_stopped_machines_appear_with_or_without_kubernetes(sandbox, cloud, option):
    box = sandbox(cloud)
    box.add_pool("green")
    pool = box.add_pool("blue", size=2, **{option: True})
    names = sorted(box.machines("blue"))
    pool.scale_to_zero()
    assert [(n.name, n.state) for n in pool.list_nodes()] == [(name, "stopped") for name in names]
    assert pool.cluster.pool_of(names[0]) == pool

    box.stop_api_server()
    assert [node.state for node in pool.list_nodes()] == ["stopped"] * 2


def test_only_a_pool_with_machines_needs_kubernetes(box, blue):
    empty = box.add_pool("empty", size=0)
    box.stop_api_server()
    assert empty.list_nodes() == empty.list_workloads() == []
    for read in (blue.list_nodes, blue.list_workloads):
        with pytest.raises(nodepools.UnreachableError, match="Pass a kubeconfig"):
            read()


def test_a_pool_that_is_not_there(box, blue):
    for read in (box.open_pool("red").list_nodes, box.open_pool("red").list_workloads):
        with pytest.raises(NotFoundError, match="blue, green"):
            read()


def test_a_kubeconfig_for_another_cluster_is_refused(sandbox):
    box, other = sandbox("gke"), sandbox("eks")
    box.add_pool("blue"), other.add_pool("blue")
    pool = box.open_pool("blue", kubeconfig=other.kubeconfig)
    for read in (pool.list_nodes, pool.list_workloads, pool.cluster.list_nodes):
        with pytest.raises(InvalidInputError, match="another cluster"):
            read()


def test_a_node_with_copied_labels_is_of_no_pool(box, blue):
    labels = blue.list_nodes()[0].labels
    inside(box).kubernetes.put_node(NodeSpec("impostor", "other://impostor", labels))
    assert "impostor" not in blue.list_nodes()
    nodes = blue.cluster.list_nodes()
    assert [node.pool for node in nodes] == ["blue"] * 3 + ["green"] * 3 + [None]
    with pytest.raises(InvalidInputError, match=r"impostor is of no pool.*other://impostor"):
        blue.cluster.pool_of("impostor")


def test_pool_of_takes_a_node_as_people_paste_it(box, blue):
    cluster = box.open_cluster()
    node = cluster.pool("green").list_nodes()[1]
    spellings = [node.name, f" node/{node.name.upper()}\n", node.id, node.provider_id]
    spellings += {
        "eks": [node.name.partition(".")[0], f"arn:aws:ec2:eu-west-1:1:instance/{node.id}"],
        "gke": [f"https://www.googleapis.com/compute/v1/projects/p/{node.id}"],
        "aks": [node.name.replace("vmss000001", "vmss_1")],
    }.get(box.cloud, [])
    assert [cluster.pool_of(each).name for each in spellings] == ["green"] * len(spellings)

    box.stop_api_server()
    assert cluster.pool_of(node.id).describe().name == "green"


def test_pool_of_never_guesses(box, blue):
    cluster = blue.cluster
    for unknown in ("no-such-node", "0", box.machines("blue")[0][:-1]):
        with pytest.raises(NotFoundError, match="no node or machine"):
            cluster.pool_of(unknown)
    for bad in ("", " ", None, ["a"]):
        with pytest.raises(InvalidInputError, match="node's name"):
            cluster.pool_of(bad)
    for domain in ("a", "b"):
        inside(box).kubernetes.put_node(NodeSpec(f"twin.{domain}"))
    with pytest.raises(InvalidInputError, match=r"twin\.a, twin\.b"):
        cluster.pool_of("twin")


def test_a_node_of_any_kind_is_listed_with_its_pool_and_leads_to_it(sandbox):
    box = sandbox("eks")
    pools = [box.add_pool("web", kind=kind, size=1) for kind in ("asg", "karpenter", "managed")]
    cluster = box.open_cluster()

    rows = cluster.list_nodes()

    assert [(row.pool, [row.name]) for row in rows] == [
        (pool.name, box.machines(pool.name)) for pool in pools
    ]
    for row, pool in zip(rows, pools, strict=True):
        assert [each.name for each in pool.list_nodes()] == [row.name]
        assert {cluster.pool_of(each) for each in (row.name, row.id, row.provider_id)} == {pool}
