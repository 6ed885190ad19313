"""An autoscaler may remove emptied nodes between two calls, and their cordons' counts with them."""

from functools import partial

import pytest

from nodepools import ALL, Autoscaling, BlockedError, open_nodes
from nodepools.events import NodeCordoned, NodeUncordoned, Noticed, PodEvicted
from tests.drain.workloads.conftest import step_by_step
from tests.inside import together
from tests.support.console import scale_in

DB = "statefulset/default/db"


@pytest.fixture
def blue(stage):
    """Two nodes under an autoscaler. One runs a database that will crash on any other."""
    blue = stage.pool("blue", 2, autoscaling=Autoscaling(0, 2), labels={"pool": "blue"})
    stage.fragile_app("db", kind="StatefulSet")
    stage.pool("green")
    stage.spoil("db", "crashes")
    return blue


def drain_and_die(stage, handle, app="db"):
    """Stop at the first eviction, and return the node that it was on."""

    def die():
        raise KeyboardInterrupt

    (home,) = stage.homes(app)
    with pytest.raises(KeyboardInterrupt):
        handle.drain(on_event=stage.at_first_eviction(die))
    stage.box.advance(60)
    return home


def resize(stage, size):
    stage.box.resize_pool("blue", size)
    stage.box.advance(200)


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
        resize(stage, 0)
    assert_stopped_for_db(stage, getattr(blue, verb))
    stage.mend("db")
    assert getattr(blue, verb)().done
    assert copies(stage) == {}


def test_so_does_a_drain_by_selector(stage, blue):
    kubeconfig = stage.box.kubeconfig
    stage.remove("Node", drain_and_die(stage, open_nodes("pool=blue", kubeconfig=kubeconfig)))
    again = open_nodes("pool = blue", kubeconfig=kubeconfig)
    assert_stopped_for_db(stage, again.drain)
    stage.mend("db")
    assert again.drain().done
    assert copies(stage) == {}


@pytest.mark.parametrize("stage", ["eks", "gke", "aks", "ack"], indirect=True)
def test_so_do_the_steps_of_a_drain_that_has_stopped_the_autoscaler(stage, blue):
    drain_and_die(stage, blue)
    resize(stage, 0)
    assert_stopped_for_db(stage, lambda: step_by_step(stage, partial(blue.drain, stop_growth=True)))


def test_a_call_on_another_node_leaves_the_copy(stage, blue):
    home = drain_and_die(stage, blue)
    blue.remove_nodes(sorted(set(stage.box.machines("blue")) - {home}))
    resize(stage, 0)
    assert_stopped_for_db(stage, blue.delete)


def test_a_call_on_new_nodes_owes_nothing(stage, blue):
    drain_and_die(stage, blue)
    resize(stage, 0)
    resize(stage, 2)
    assert blue.scale(1).done


@pytest.mark.parametrize("stage", ["eks", "gke", "aks"], indirect=True)
def test_nor_does_a_new_pool_of_the_same_name(stage, blue):
    drain_and_die(stage, blue)
    stage.box.remove_pool("blue")
    stage.box.advance(300)
    assert stage.pool("blue", 1, autoscaling=Autoscaling(0, 2)).drain().done


@pytest.mark.parametrize("size", [0, 2])
def test_uncordon_calls_the_drain_off(stage, blue, size):
    drain_and_die(stage, blue)
    resize(stage, size)
    assert list(copies(stage)) == ["blue.drain"]
    blue.uncordon()
    assert copies(stage) == {}


@pytest.mark.parametrize("size", [0, 2])
def test_so_does_restore(stage, blue, size):
    drain_and_die(stage, blue)
    resize(stage, size)
    blue.restore()
    assert copies(stage) == {}


def drain_during_a_restore(stage):
    """Return the node that the database was on."""
    box = stage.box
    stage.pool("red", 1).scale_to_zero()

    def drain_later():
        box.advance(5)
        return drain_and_die(stage, box.open_pool("blue"))

    restore, drain = together(box, lambda: box.open_cluster().restore(ALL), drain_later)
    assert restore.result().done
    return drain.result()


def test_but_not_a_drain_that_began_while_it_waited_for_another_pool(stage, blue):
    stage.remove("Node", drain_during_a_restore(stage))
    assert_stopped_for_db(stage, blue.delete)


def test_nor_one_that_has_added_to_an_older_copy(stage):
    blue = stage.pool("blue", 2, autoscaling=Autoscaling(0, 2))
    stage.app("old", 1)
    stage.pool("green")
    drain_and_die(stage, blue, "old")
    resize(stage, 0)
    resize(stage, 2)
    with stage.closed("green"):
        stage.fragile_app("db", kind="StatefulSet")
    stage.spoil("db", "crashes")
    stage.remove("Node", drain_during_a_restore(stage))
    assert_stopped_for_db(stage, blue.delete)


def test_nor_does_uncordon_call_off_a_drain_that_overtakes_it(stage, blue):
    def stop_at_a_cordon(event):
        if isinstance(event, NodeCordoned):
            raise KeyboardInterrupt

    def overtake(event):
        if isinstance(event, NodeUncordoned) and not (stage.box.cordoned() or homes):
            homes.append(drain_and_die(stage, stage.box.open_pool("blue")))

    homes = []
    with pytest.raises(KeyboardInterrupt):
        blue.drain(on_event=stop_at_a_cordon)
    blue.uncordon(on_event=overtake)
    stage.remove("Node", homes[0])
    assert_stopped_for_db(stage, blue.delete)


def test_so_does_kubectl(stage, blue):
    stage.remove("Node", home := drain_and_die(stage, blue))
    (other,) = set(stage.box.machines("blue")) - {home}
    stage.patch("Node", other, spec={"unschedulable": None})
    with stage.closed("green"):
        stage.app("web", pace={"start": 10})
    step_by_step(stage, blue.drain)
    assert copies(stage) == {}


def test_a_pool_without_an_autoscaler_needs_no_copy(stage):
    blue = stage.pool("blue", 2)
    stage.app("db", kind="StatefulSet")
    stage.pool("green")
    drain_and_die(stage, blue)
    assert copies(stage) == {}


@pytest.mark.parametrize("verb", ["delete", "scale_to_zero", "scale", "remove_nodes"])
@pytest.mark.parametrize("pause", [0, 200], ids=["shutting down", "gone"])
def test_a_self_managed_group_can_shrink_while_it_is_paused(stage, verb, pause):
    blue = stage.box.add_pool("blue", kind="asg", size=2, autoscaling=Autoscaling(0, 2))
    stage.fragile_app("db", 2, kind="StatefulSet")
    stage.pool("green")
    stage.spoil("db", "crashes")
    arguments = {"scale": [1], "remove_nodes": [sorted(stage.homes("db"))[:1]]}.get(verb, [])
    call, evictions = partial(getattr(blue, verb), *arguments), []
    call(wait=False, on_event=evictions.append)
    stage.box.advance(60)
    (emptied,) = {event.node for event in evictions if isinstance(event, PodEvicted)}
    scale_in(stage.box, "asg:blue", emptied)
    stage.box.advance(pause)
    assert_stopped_for_db(stage, call)
    stage.mend("db")
    blue.restore()
    assert not {"drain", "emptying"} & {key.rpartition(".")[2] for key in copies(stage)}


def test_a_repeated_scale_owes_what_ran_on_a_surplus_that_goes_after_its_plan(stage):
    def die():
        raise KeyboardInterrupt

    def remove_it(event):
        if isinstance(event, Noticed) and chosen:
            scale_in(stage.box, "blue", chosen.pop())

    blue = stage.pool("blue", 2)
    stage.fragile_app("db", 2, kind="StatefulSet")
    stage.spoil("db", "crashes")
    with pytest.raises(KeyboardInterrupt):
        blue.scale(1, on_event=stage.at_first_eviction(die))
    stage.box.advance(5)
    chosen = stage.box.cordoned()
    assert_stopped_for_db(stage, partial(blue.scale, 1, on_event=remove_it))
    assert chosen == []
