"""The library's main job, through each real SDK, on a real Kubernetes control plane."""

import subprocess
import sys

import pytest

import nodepools
from tests.inside import CLOUDS, inside, on_control_plane


@pytest.mark.parametrize("cloud", CLOUDS)
def test_drain_park_restore_and_delete(cloud, control_plane, nodepools_sandbox):
    box = on_control_plane(control_plane, nodepools_sandbox, cloud)
    bounds = nodepools.Autoscaling(1, 5)
    pool_id = box.add_pool("blue", size=3, autoscaling=bounds).id
    box.add_workload("web", replicas=4, max_unavailable=1)
    box.add_pool("green", size=3)
    pool = nodepools.open_pool(pool_id)

    assert len(pool.drain().moves) == 4
    assert box.cordoned() == sorted(box.machines("blue"))

    pool.scale_to_zero()
    assert box.machines("blue") == []

    restore = f"import nodepools; nodepools.open_pool({pool_id!r}).restore()"
    subprocess.run([sys.executable, "-c", restore], check=True)
    info = pool.describe()
    assert (info.size, info.machines, info.autoscaling, info.parked) == (3, 3, bounds, None)
    assert box.cordoned() == []

    assert (pool.delete().changed, pool.delete().changed) == (True, False)
    assert pool.wait_until_gone().done
    assert (box.pools(), box.casualties(), box.fewest_ready("web")) == (["green"], [], 3)


def test_replace_then_tear_down(control_plane, nodepools_sandbox):
    box = on_control_plane(control_plane, nodepools_sandbox, "gke")
    blue = box.add_pool("blue")
    box.add_workload("web", replicas=4, max_unavailable=1)
    box.add_load_balancer("web")

    blue.replace(nodepools.PoolSpec("green", machine_type="n2-standard-8"), old="delete")
    assert (box.pools(), box.fewest_ready("web"), box.ready_pods("web")) == (["green"], 3, 4)

    blue.cluster.delete_object("apps/v1", "Deployment", "web", namespace="default")
    assert [
        pod for node in box.machines("green") for pod in inside(box).kubernetes.pods_on(node)
    ] == []

    with pytest.raises(nodepools.InvalidInputError, match="serves no API"):
        blue.cluster.delete_object("example.com/v1", "Widget", "one")

    blue.cluster.delete()
    assert (box.pools(), box.load_balancers()) == ([], set())
