"""A machine whose kubelet registers a new Node while its pool is being retired."""

from dataclasses import replace

import pytest

from nodepools.events import Changed, PodEvicted
from tests.inside import inside, set_tick

VERBS = ["drain", "delete", "scale_to_zero"]


def register_again(box, name):
    kubernetes = inside(box).kubernetes
    spec = kubernetes._registered[name]
    kubernetes.request("DELETE", f"/api/v1/nodes/{name}")
    kubernetes.put_node(spec)


@pytest.mark.parametrize("verb", VERBS)
def test_a_new_node_of_the_same_name_is_drained_too(box, blue, verb):
    names = box.machines("blue")[-1:]

    def on_event(event):
        if isinstance(event, PodEvicted) and names:
            register_again(box, names.pop())

    getattr(blue, verb)(on_event=on_event)

    assert set(box.cordoned()) >= set(box.machines("blue") if verb == "drain" else ())
    assert (names, box.casualties(), box.ready_pods("web")) == ([], [], 3)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("old_name", ["a-old", "z-old"])
def test_a_node_that_is_left_over_from_its_old_name_holds_nothing_up(box, blue, verb, old_name):
    kubernetes = inside(box).kubernetes
    kubernetes.put_node(replace(kubernetes._registered[box.machines("blue")[0]], name=old_name))
    kubernetes.set_node_ready(old_name, False)

    assert getattr(blue, verb)().done
    assert (box.casualties(), box.fewest_ready("web")) == ([], 2)


def test_other_pools_pods_do_not_move_to_a_machine_that_is_shutting_down(gke):
    set_tick(gke, 1)
    gke.add_pool("red")
    gke.add_workload("web", replicas=12, max_unavailable=1)
    gke.add_pool("blue", size=1)
    gke.add_pool("green")
    (name,) = gke.machines("blue")

    def on_event(event):
        if isinstance(event, Changed) and str(event).endswith("blue: resize to 0"):
            gke.after(1, lambda: register_again(gke, name))

    gke.open_cluster().scale_to_zero(["blue", "red"], on_event=on_event)

    assert (gke.casualties(), gke.fewest_ready("web")) == ([], 11)
