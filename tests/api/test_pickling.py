"""A handle pickles with the identity that it is bound to, and without credentials."""

import copy
import pickle
import subprocess
import sys

import boto3
import pytest

import nodepools
from nodepools import RecreatedError
from tests.inside import CLOUDS


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_stepping_caller_leaves_a_successor_alone(nodepools_sandbox, cloud):
    box = nodepools_sandbox(cloud, clock="virtual")
    box.add_pool("green")
    box.add_pool("blue", size=1)
    blue = nodepools.open_pool(f"{box.cluster_id}/blue")
    for _ in range(100):
        blue = pickle.loads(pickle.dumps(blue))
        assert not blue.delete(wait=False).done
        if blue.describe().state == "deleting":
            break
        box.advance(5)
    saved = pickle.dumps(blue)
    box.advance(600)
    box.add_pool("blue", size=1)

    result = pickle.loads(saved).delete(wait=False)

    assert (result.done, result.changed, box.pools()) == (True, False, ["blue", "green"])


def test_a_cluster_stays_bound(nodepools_sandbox):
    box = nodepools_sandbox("gke")
    (cluster := box.open_cluster()).describe()
    box.recreate_cluster()
    with pytest.raises(RecreatedError):
        pickle.loads(pickle.dumps(cluster)).describe()


def test_credentials_stay_behind():
    session = boto3.Session("AKIADUMMY", "dummy-secret", region_name="eu-west-1")
    pool = nodepools.open_pool("eks://123456789012/eu-west-1/prod/blue", credentials=session)
    for handle in (pool, pool.cluster):
        saved = pickle.dumps(handle)
        assert pickle.loads(saved) == handle
        assert b"dummy-secret" not in saved
        assert b"boto" not in saved
        assert copy.deepcopy(handle) is handle  # A copy keeps them.


def test_a_sandboxs_handles_reach_it_from_another_process(nodepools_sandbox):
    box = nodepools_sandbox("gke")
    handles = box.add_pool("blue"), nodepools.open_nodes("kubernetes.io/hostname")
    code = (
        "import pickle, sys; pool, nodes = pickle.load(sys.stdin.buffer); "
        "print(pool.describe().size, nodes.plan('uncordon').steps)"
    )
    said = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(handles))
    assert said.split() == [b"3", b"()"]


def test_a_sandboxs_handle_stays_on_its_virtual_time(gke):
    assert pickle.loads(pickle.dumps(gke.add_pool("blue"))).delete(timeout=600).done


def test_other_credentials_do_not_prove_an_ack_cluster_gone(nodepools_sandbox):
    box = nodepools_sandbox("ack", clock="virtual")
    blue = nodepools.open_pool(box.add_pool("blue").id, credentials=object())
    unpickled = pickle.loads(pickle.dumps(blue))
    assert unpickled.exists()
    box.remove_cluster()
    assert not blue.exists()
    with pytest.raises(nodepools.AccessDeniedError, match="pickled without its own"):
        unpickled.delete()
