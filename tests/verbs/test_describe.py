"""A pool reads the same everywhere, and is described with or without Kubernetes."""

import math
import re
import socket
from contextlib import closing

import pytest

import nodepools
from nodepools import Listing, State
from nodepools.testing._kubernetes.credentials import write_kubeconfig
from tests.inside import inject_when, inside


def readings(pool):
    """Return each word that is given for the pool's condition."""
    info, pools = pool.describe(), pool.cluster.pools()
    table = pool.cluster.describe_pools()
    return {
        info.status,
        info.to_dict()["status"],
        str(info).split()[1],
        re.search(rf"^  {pool.name} +(\S+)", str(table), re.MULTILINE)[1],
        *(each.to_pandas().set_index("name").at[pool.name, "status"] for each in (table, pools)),
    }


def test_a_cordoned_or_parked_pool_reads_the_same_everywhere(box, blue):
    assert readings(blue) == {"ready"}
    node = f"/api/v1/nodes/{box.machines('blue')[0]}"
    inside(box).kubernetes.request("PATCH", node, {"spec": {"unschedulable": True}})
    assert readings(blue) == {"partly-cordoned"}
    blue.drain()
    assert readings(blue) == {"cordoned"}
    assert [(each.state, each.cordoned) for each in blue.cluster.describe_pools()] == [
        (State.READY, 3),
        (State.READY, 0),
    ]
    blue.scale_to_zero()
    assert readings(blue) == {"parked"}
    assert blue.describe().state is State.READY


@pytest.mark.parametrize("old", ["park", "keep"])
def test_a_retired_pool_reads_the_same_everywhere(box, blue, old):
    blue.replace(nodepools.PoolSpec("teal"), old=old)
    assert readings(blue) == {"retired"}
    blue.restore()
    assert readings(blue) == {"ready"}


def test_without_kubernetes_cordons_are_unknown(box, blue):
    blue.drain()
    box.add_pool("empty", size=0)
    box.stop_api_server()
    began = inside(box).timeline.monotonic()
    infos = blue.cluster.describe_pools()
    assert [each.cordoned for each in infos] == [None, 0, None]
    assert blue.describe().cordoned is None
    assert inside(box).timeline.monotonic() - began < 2
    assert "did not tell" in str(infos)
    assert "unknown" in str(infos["blue"])


def test_a_kubeconfig_that_cannot_tell_leaves_cordons_unknown(sandbox, tmp_path):
    box, other = sandbox("gke"), sandbox("eks")
    box.add_pool("blue").drain(), other.add_pool("blue")
    nobody = inside(box).kubernetes.kubeconfig_for("nobody", [])
    for kubeconfig in (nobody, other.kubeconfig, tmp_path / "missing"):
        assert box.open_pool("blue", kubeconfig=kubeconfig).describe().cordoned is None
    assert box.open_pool("blue", kubeconfig=box.kubeconfig).describe().cordoned == 3


@pytest.mark.parametrize(("cloud", "path"), [("aks", "Credential"), ("ack", "user_config")])
def test_a_cloud_that_gives_no_way_in_leaves_cordons_unknown(sandbox, cloud, path):
    box = sandbox(cloud)
    pool = box.add_pool("blue")
    inject_when(box, "denied", math.inf, lambda exchange: path in exchange.summary)
    assert (pool.describe().machines, pool.describe().cordoned) == (3, None)


def test_a_silent_api_server_is_waited_for_once(nodepools_sandbox, tmp_path):
    box = nodepools_sandbox("gke")
    box.add_pool("blue"), box.add_pool("green")
    with closing(socket.create_server(("127.0.0.1", 0))) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        cluster = box.open_cluster(kubeconfig=write_kubeconfig(tmp_path / "config", url, ""))
        assert [pool.describe().cordoned for pool in cluster.pools()] == [None, None]
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_table_of_handles_costs_what_one_description_of_all_does(box):
    for index in range(6):
        box.add_pool(f"p{index}", size=1)
    cluster = box.open_cluster()
    pools = cluster.pools()

    def cost(call):
        before = len(box.requests())
        call()
        return len(box.requests()) - before

    in_bulk = cost(cluster.describe_pools)
    assert cost(pools._repr_html_) == cost(pools.to_pandas) == in_bulk
    assert in_bulk * 2 < cost(lambda: [pool.describe() for pool in pools])


def test_clusters_are_described_side_by_side(nodepools_sandbox):
    boxes = [nodepools_sandbox("gke", cluster=f"c{n}", clock="virtual") for n in range(5)]
    pools = Listing(box.add_pool("blue") for box in boxes)
    for box in boxes:
        box.set_latency(0.5)

    def seconds(rows):
        began = inside(boxes[0]).timeline.monotonic()
        assert rows.to_pandas()["cordoned"].tolist() == [0] * len(rows)
        return inside(boxes[0]).timeline.monotonic() - began

    assert seconds(pools) < 1.5 * seconds(pools[:1])


def test_a_fleets_table_names_each_cluster_and_each_failure(nodepools_sandbox):
    boxes = [nodepools_sandbox(cloud, clock="virtual") for cloud in ("eks", "gke", "aks", "ack")]
    pools = Listing(box.add_pool("blue") for box in boxes)
    assert pools.to_pandas()["cluster_id"].tolist() == [box.cluster_id for box in boxes]
    assert pools["gke://sandbox-project/blue"] is pools[1]

    boxes[0].inject("denied", times=math.inf)
    boxes[1].inject("throttle", times=math.inf)
    drawn = pools._repr_html_()
    assert "2 pools" in drawn
    assert all(box.cluster_id in drawn for box in boxes)
    assert f"blue of {boxes[1].cluster_id}: Timed out" in drawn
    with pytest.raises(nodepools.AccessDeniedError):
        pools.to_pandas(timeout=5)


def test_every_cloud_tells_version_image_zones_and_spot(box):
    info = box.add_pool("blue").describe()
    assert re.match(r"1\.\d+", info.version)
    assert (bool(info.image), bool(info.zones), info.spot) == (True, True, False)


def test_a_kept_pool_that_takes_pods_again_is_not_called_retired(gke):
    blue = gke.add_pool("blue")
    blue.replace(old="keep")
    assert blue.describe().status == "retired"
    blue.uncordon()
    assert blue.describe().status == "ready"


@pytest.mark.parametrize("read", ["pools", "describe_pools"])
def test_only_kind_widens_a_listing(sandbox, read):
    box = sandbox("eks")
    for kind in ("managed", "karpenter", "asg"):
        box.add_pool("web", kind=kind, size=1)

    def listed(**kind):
        return [(each.name, each.kind) for each in getattr(box.open_cluster(), read)(**kind)]

    assert listed() == listed(kind="managed") == [("web", "managed")]
    assert listed(kind="asg") == [("asg:web", "asg")]
    assert listed(kind="karpenter") == [("karpenter:web", "karpenter")]
    assert listed(kind="any") == listed(kind="asg") + listed(kind="karpenter") + listed()

    box.stop_api_server()
    assert listed(kind="asg") == [("asg:web", "asg")]
    with pytest.raises(nodepools.UnreachableError):
        listed(kind="any", timeout="10m")


@pytest.mark.parametrize("read", ["pools", "describe_pools"])
@pytest.mark.parametrize("kind", ["asg", "fargate", None])
def test_a_kind_that_the_cloud_lacks_is_refused(gke, read, kind):
    with pytest.raises(nodepools.InvalidInputError, match="one of 'managed', 'karpenter', 'any'"):
        getattr(gke.open_cluster(), read)(kind=kind)
    assert gke.requests() == []


def test_a_cluster_without_karpenter_has_none_of_its_pools(box):
    box.add_pool("blue", size=1)
    cluster = box.open_cluster()
    assert cluster.pools(kind="karpenter") == cluster.describe_pools(kind="karpenter") == []
    assert [pool.name for pool in cluster.pools(kind="any")] == ["blue"]
