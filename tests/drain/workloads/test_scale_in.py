"""An autoscaler may remove emptied nodes between two calls, and their cordons' counts with them."""

import pytest

from nodepools import Autoscaling, BlockedError, open_nodes

DB = "statefulset/default/db"


@pytest.fixture
def blue(stage):
    """Two nodes under an autoscaler. One runs a database that will crash on any other."""
    blue = stage.pool("blue", 2, autoscaling=Autoscaling(0, 2), labels={"pool": "blue"})
    stage.fragile_app("db", kind="StatefulSet")
    stage.pool("green")
    stage.spoil("db", "crashes")
    return blue


def drain_and_die(stage, handle):
    """Stop at the first eviction, and return the node that it was on."""

    def die():
        raise KeyboardInterrupt

    (home,) = stage.homes("db")
    with pytest.raises(KeyboardInterrupt):
        handle.drain(on_event=stage.at_first_eviction(die))
    stage.box.advance(60)
    return home


def copies(stage):
    return (stage.get("ConfigMap", "nodepools-machines", "kube-system") or {}).get("data") or {}


def assert_stopped_for_db(stage, verb):
    with pytest.raises(BlockedError) as caught:
        verb()
    assert list(stage.unhealthy(caught.value)) == [DB]


@pytest.mark.parametrize("verb", ["drain", "delete", "scale_to_zero"])
@pytest.mark.parametrize("left", [0, 1])
def test_a_later_call_still_owes_what_ran_on_them(stage, blue, verb, left):
    home = drain_and_die(stage, blue)
    if left:
        stage.remove("Node", home)
    else:
        stage.box.resize_pool("blue", 0)
        stage.box.advance(120)
    assert_stopped_for_db(stage, getattr(blue, verb))
    stage.mend("db")
    assert getattr(blue, verb)().done
    assert copies(stage) == {}


def test_so_does_a_drain_by_selector(stage, blue):
    stage.create("ConfigMap", "cluster-autoscaler-status", namespace="kube-system")
    kubeconfig = stage.box.kubeconfig
    stage.remove("Node", drain_and_die(stage, open_nodes("pool=blue", kubeconfig=kubeconfig)))
    again = open_nodes("pool = blue", kubeconfig=kubeconfig)
    assert_stopped_for_db(stage, again.drain)
    stage.mend("db")
    assert again.drain().done
    assert copies(stage) == {}


def test_uncordon_calls_the_drain_off(stage, blue):
    drain_and_die(stage, blue)
    assert list(copies(stage)) == ["blue.drain"]
    blue.uncordon()
    assert copies(stage) == {}


def test_so_does_kubectl(stage, blue):
    stage.remove("Node", home := drain_and_die(stage, blue))
    (other,) = set(stage.box.machines("blue")) - {home}
    stage.patch("Node", other, spec={"unschedulable": None})
    assert blue.drain().done


def test_a_pool_without_an_autoscaler_needs_no_copy(stage):
    blue = stage.pool("blue", 2)
    stage.app("db", kind="StatefulSet")
    stage.pool("green")
    drain_and_die(stage, blue)
    assert copies(stage) == {}
