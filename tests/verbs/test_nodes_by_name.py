"""`replace_nodes` and `remove_nodes`, on every cloud."""

import itertools
import json

import pytest

from nodepools import (
    Autoscaling,
    BlockedError,
    DeadlineError,
    DrainPolicy,
    InvalidInputError,
    NotFoundError,
    OperationFailedError,
)
from nodepools.events import Changed, NodeCordoned
from tests.inside import CLOUDS, before_each_request, emulated_pool, inside, together

VERBS = ("replace_nodes", "remove_nodes")
LOG = "/api/v1/namespaces/kube-system/configmaps/nodepools-machines"
QUIRKS = [
    ("eks", "decrements-twice"),
    ("eks", "stale-desired-size"),
    ("aks", "keeps-count"),
    ("aks", "strict-sizing"),
    ("ack", "unjoined-unlisted"),
    ("ack", "autoscaler-drops-size"),
]


def assert_gone(box, before, gone, size, bounds=Autoscaling(1, 5)):  # noqa: B008
    """Exactly these went, now and once the cloud has had time to think again."""
    box.advance(1800)
    after, info = box.machines("blue"), box.open_pool("blue").describe()
    assert set(before) - set(after) == set(gone)
    assert (len(after), info.size, info.autoscaling, info.parked) == (size, size, bounds, None)
    assert (box.casualties(), box.cordoned()) == ([], [])
    assert (box.ready_pods("web"), box.fewest_ready("web") >= 2) == (3, True)


def step_until(box, step, is_reached):
    for _ in range(60):
        step()
        if is_reached(box.open_pool("blue").describe()):
            return
        box.advance(5)
    pytest.fail(f"It got no further than {box.open_pool('blue').describe()}")


def size_after(verb, count=1):
    return 3 if verb == "replace_nodes" else 3 - count


@pytest.mark.parametrize(
    ("verb", "index"), [("replace_nodes", 0), ("replace_nodes", 2), ("remove_nodes", 1)]
)
def test_exactly_the_named_machine_goes_and_a_repeat_changes_nothing(box, blue, verb, index, codes):
    before = box.machines("blue")
    assert getattr(blue, verb)([before[index]]).changed
    assert_gone(box, before, [before[index]], size_after(verb))

    writes = box.writes()
    repeat = getattr(box.open_pool("blue"), verb)([before[index]])
    assert (repeat.changed, repeat.done, codes(repeat)) == (False, True, ["node-absent"])
    assert box.writes() == writes


@pytest.mark.parametrize("bounds", [None, Autoscaling(1, 3)])
def test_the_successor_is_ready_first_even_above_the_maximum(box, bounds):
    blue = box.add_pool("blue", autoscaling=bounds)
    box.add_workload("web", replicas=3, max_unavailable=1)
    before, bounds, seen = box.machines("blue"), blue.describe().autoscaling, []

    def count_nodes(event):
        if isinstance(event, NodeCordoned):
            seen.append(len(inside(box).kubernetes.nodes()))

    blue.replace_nodes(before[:1], on_event=count_nodes)
    assert seen[0] >= 4
    assert_gone(box, before, before[:1], 3, bounds)


@pytest.mark.parametrize("at_once", [1, 2, 3])
def test_the_caller_sets_the_pace(gke, at_once):
    blue = gke.add_pool("blue", autoscaling=Autoscaling(1, 5))
    gke.add_workload("web", replicas=3, max_unavailable=1)
    before, sizes = gke.machines("blue"), []
    policy = DrainPolicy(max_nodes=at_once) if at_once > 1 else None
    blue.replace_nodes(
        before, policy=policy, on_event=lambda _: sizes.append(len(gke.machines("blue")))
    )
    assert (min(sizes), max(sizes)) == (3, 3 + at_once)
    assert_gone(gke, before, before, 3)


@pytest.mark.parametrize("verb", VERBS)
def test_it_can_be_taken_step_by_step(box, blue, verb):
    before = box.machines("blue")
    for _ in range(60):
        if getattr(box.open_pool("blue"), verb)(before[1:], wait=False).done:
            break
        box.advance(20)
    else:
        pytest.fail("It never finished.")
    assert_gone(box, before, before[1:], size_after(verb, 2))


def with_web(box):
    box.add_pool("blue", autoscaling=Autoscaling(1, 5))
    box.add_workload("web", replicas=3, max_unavailable=1)
    return box.machines("blue")


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(("cloud", "quirk"), [*((cloud, None) for cloud in CLOUDS), *QUIRKS])
def test_it_resumes_after_an_interrupt_at_every_change(sandbox, cloud, quirk, verb):
    before = with_web(box := sandbox(cloud, quirks=[quirk] if quirk else []))

    def interrupt(event):
        if isinstance(event, Changed | NodeCordoned):
            raise KeyboardInterrupt

    for attempt in itertools.count():
        try:
            getattr(box.open_pool("blue"), verb)(before[1:], on_event=interrupt)
            break
        except KeyboardInterrupt:
            assert attempt < 60
    assert attempt > 3
    assert_gone(box, before, before[1:], size_after(verb, 2))


@pytest.mark.parametrize("verb", VERBS)
def test_twins_remove_one_machine(box, blue, verb):
    before = box.machines("blue")
    calls = [lambda: getattr(box.open_pool("blue"), verb)(before[2:])] * 2
    assert all(each.result().done for each in together(box, *calls))
    assert_gone(box, before, before[2:], size_after(verb))


@pytest.mark.parametrize(("cloud", "quirk"), QUIRKS)
def test_whichever_way_the_cloud_goes(sandbox, cloud, quirk):
    before = with_web(box := sandbox(cloud, quirks=[quirk]))
    blue = box.open_pool("blue")
    blue.replace_nodes(before[1:])
    blue.remove_nodes(before[:1])
    assert_gone(box, before, before, 2)


@pytest.mark.parametrize("verb", VERBS)
def test_a_plan_changes_nothing_and_names_the_machine(box, blue, verb):
    node = box.machines("blue")[0]
    plan = blue.plan(verb, [node])
    assert not plan.blocked
    assert f"{blue.id}: remove {node}" in plan.steps
    assert {move.node for move in plan.moves} == {node}
    assert (box.writes(), box.cordoned()) == ([], [])
    with pytest.raises(Exception, match="not found"):
        inside(box).kubernetes.request("GET", LOG)


def test_the_plan_counts_on_the_successor_and_on_no_more(box, codes):
    blue = box.add_pool("blue", size=1)
    box.add_workload("web", replicas=2)
    assert "no-capacity" in codes(blue.plan("remove_nodes", box.machines("blue")))
    assert not blue.plan("replace_nodes", box.machines("blue")).blocked

    pin = {"kubernetes.io/hostname": box.machines("blue")[0]}
    box.add_workload("pinned", node_selector=pin)
    with pytest.raises(BlockedError, match=r"no-capacity.*pinned"):
        blue.replace_nodes(box.machines("blue"))
    assert box.writes() == []


def test_a_machine_is_found_by_each_of_its_names(box, blue):
    machine = emulated_pool(box, "blue").machines[1]
    node = inside(box).kubernetes.request("GET", f"/api/v1/nodes/{machine.node}")
    names = [machine.provider_id, f" node/{machine.node.upper()}\n", node["metadata"]["uid"]]
    names += [machine.id] * (box.cloud != "aks")
    names += [machine.node.partition(".")[0]] * (box.cloud == "eks")
    for given in (*([name] for name in names), names):
        assert f"{blue.id}: remove {machine.node}" in blue.plan("remove_nodes", given).steps


@pytest.mark.parametrize("verb", VERBS)
def test_a_stranger_is_an_error_and_nothing_changes(box, blue, verb, codes):
    ours, call = box.machines("blue")[0], getattr(blue, verb)
    with pytest.raises(InvalidInputError, match="is a node of green"):
        call([ours, box.machines("green")[0]], missing_ok=True)
    with pytest.raises(NotFoundError, match=f"has no node typo. It has .*{ours}"):
        call([ours, "typo"])
    for bad in (ours, None, [""], [3]):
        with pytest.raises(InvalidInputError, match="node"):
            call(bad)
    assert codes(call(["typo"], missing_ok=True)) == ["node-absent"]
    assert not call([]).changed
    assert (box.writes(), box.cordoned()) == ([], [])


def reuse_name(box, old):
    """Have the cloud give a removed machine's names to a new one."""
    pool, emulator = emulated_pool(box, "blue"), inside(box).emulator
    with inside(box).timeline.lock:
        emulator.discard(pool, pool.machines[-1])
        emulator.launch(pool, old, at_once=True)


def test_a_name_that_the_cloud_reuses_means_the_old_machine_for_a_day(box, codes):
    blue = box.add_pool("blue")
    old = emulated_pool(box, "blue").machines[0]
    blue.replace_nodes([old.node])
    reuse_name(box, old)

    writes = box.writes()
    repeat = blue.replace_nodes([old.node])
    assert (repeat.changed, codes(repeat), box.writes()) == (False, ["name-reused"], writes)

    uid = repeat.findings[0].fix.rstrip(".").rpartition(" ")[2]
    assert blue.plan("replace_nodes", [uid]).steps
    box.advance(25 * 3600)
    assert blue.plan("replace_nodes", [old.node]).steps


def test_a_name_that_comes_back_before_the_call_is_resumed(gke, codes):
    blue = gke.add_pool("blue")
    old = emulated_pool(gke, "blue").machines[0]

    def interrupt(event):
        if isinstance(event, Changed) and event.description == f"remove {old.node}":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        blue.replace_nodes([old.node], on_event=interrupt)
    gke.advance(600)
    reuse_name(gke, old)
    assert "name-reused" in codes(blue.replace_nodes([old.node]))
    assert old.node in gke.machines("blue")
    assert (len(gke.machines("blue")), blue.describe().parked) == (3, None)


def test_with_no_successor_nothing_is_drained_and_the_advice_undoes_it(box, blue):
    before = box.machines("blue")
    box.run_out_of_machines()
    with pytest.raises((DeadlineError, OperationFailedError), match=r"scale\(3\) to go back"):
        blue.replace_nodes(before[:1], timeout=1800)
    assert box.cordoned() == []
    box.advance(3600)
    blue.scale(3)
    assert_gone(box, before, [], 3)


def test_an_unfinished_call_on_another_node_is_named_and_can_be_ended(box, blue, interrupt):
    first, second, _ = before = box.machines("blue")
    with pytest.raises(KeyboardInterrupt):
        blue.remove_nodes([first], on_event=interrupt)
    with pytest.raises(BlockedError, match=f"other-call.*{first}"):
        blue.replace_nodes([second])
    blue.restore()
    blue.replace_nodes([second])
    assert_gone(box, before, [second], 3)


def test_an_unfinished_call_can_be_taken_up_with_more_nodes(box, blue, interrupt):
    before = box.machines("blue")
    with pytest.raises(KeyboardInterrupt):
        blue.remove_nodes(before[:1], on_event=interrupt)
    blue.remove_nodes(before[:2])
    assert_gone(box, before, before[:2], 1)


@pytest.mark.parametrize(("first", "second"), [VERBS, VERBS[::-1]])
def test_a_call_never_removes_the_node_of_a_later_one(sandbox, first, second):
    box = sandbox("eks")
    blue = box.add_pool("blue")
    (a, b, _), refusals = box.machines("blue"), []

    def call_beside(event):
        if isinstance(event, Changed) and event.description.startswith("remove i-"):
            with pytest.raises(BlockedError, match="other-call") as caught:
                getattr(box.open_pool("blue"), second)([b], wait=False)
            refusals.append(caught.value)

    getattr(blue, first)([a], on_event=call_beside)
    assert refusals
    assert (b in box.machines("blue"), len(box.machines("blue"))) == (True, size_after(first))


def test_a_job_that_has_no_record_yet_locks_nobody_out(gke):
    blue = gke.add_pool("blue")
    a, b, _ = gke.machines("blue")
    blue.remove_nodes([a], wait=False)
    blue.restore()
    blue.replace_nodes([b])
    assert (a in gke.machines("blue"), b in gke.machines("blue")) == (True, False)


def test_machines_that_someone_adds_meanwhile_stay(box, blue, interrupt):
    old = box.machines("blue")[2]
    with pytest.raises(KeyboardInterrupt):
        blue.replace_nodes([old], on_event=interrupt)
    before = set(box.machines("blue"))
    box.resize_pool("blue", len(before) + 1)
    box.advance(300)
    added = set(box.machines("blue")) - before
    blue.replace_nodes([old])
    assert added < set(box.machines("blue"))
    assert len(box.machines("blue")) == 4


def test_a_repeat_that_overtakes_a_restore_buys_no_second_successor(box, blue):
    before = box.machines("blue")
    step_until(box, lambda: blue.replace_nodes(before[2:], wait=False), lambda now: now.size == 4)
    step_until(box, lambda: blue.restore(wait=False), lambda now: now.parked.phase == "restoring")

    blue.replace_nodes(before[2:])

    assert_gone(box, before, before[2:], 3)


@pytest.mark.parametrize(
    ("verb", "size", "phase"),
    [("scale", (2,), "shrinking"), ("scale_to_zero", (), "parking")],
)
def test_nor_does_one_that_overtakes_a_shrink(box, blue, verb, size, phase):
    before = box.machines("blue")
    step_until(box, lambda: blue.replace_nodes(before[2:], wait=False), lambda now: now.size == 4)
    other = getattr(blue, verb)
    step_until(box, lambda: other(*size, wait=False), lambda now: now.parked.phase == phase)

    blue.replace_nodes(before[2:])

    after = box.machines("blue")
    assert (len(after), set(before) - set(after), box.casualties()) == (3, {before[2]}, [])


def test_the_way_back_leaves_size_and_bounds_as_they_were(box, interrupt):
    blue = box.add_pool("blue", autoscaling=Autoscaling(1, 3))
    box.add_workload("web", replicas=3, max_unavailable=1)
    with pytest.raises(KeyboardInterrupt) as caught:
        blue.replace_nodes(box.machines("blue")[2:], on_event=interrupt)
    assert "uncordon() and then scale(3) to go back" in caught.value.__notes__[-1]
    blue.uncordon()
    blue.scale(3)
    assert_gone(box, [], [], 3, Autoscaling(1, 3))


def test_a_pool_whose_growth_was_stopped_stays_so(box, blue):
    blue.drain(stop_growth=True)
    for node in box.machines("blue")[:2]:
        blue.remove_nodes([node])
    info = blue.describe()
    assert (info.size, info.autoscaling, info.status) == (1, None, "parking")
    blue.restore()
    assert_gone(box, [], [], 3)


def test_a_park_takes_it_over_with_the_recorded_bounds(box, blue, interrupt):
    with pytest.raises(KeyboardInterrupt):
        blue.replace_nodes(box.machines("blue")[:1], on_event=interrupt)
    record = blue.scale_to_zero().record
    assert (box.machines("blue"), record.autoscaling) == ([], Autoscaling(1, 5))


def test_the_autoscalers_minimum_is_kept(box, codes):
    blue = box.add_pool("blue", autoscaling=Autoscaling(3, 5))
    assert "outside-bounds" in codes(blue.plan("remove_nodes", box.machines("blue")[:1]))


def test_a_machine_that_is_leaving_already_is_waited_for(gke):
    blue = gke.add_pool("blue")
    pool = emulated_pool(gke, "blue")
    old = pool.machines[0]
    with inside(gke).timeline.lock:
        inside(gke).emulator.set_target(pool, pool.groups[0], 0)
    assert old.state == "leaving"
    blue.remove_nodes([old.node])
    assert (old.node in gke.machines("blue"), blue.describe().size) == (False, 2)
    assert not blue.remove_nodes([old.node]).changed


def test_the_last_machine_can_go(box):
    blue = box.add_pool("blue", size=1)
    blue.remove_nodes(box.machines("blue"))
    assert (blue.describe().size, box.machines("blue")) == (0, [])


def test_a_machine_whose_node_was_deleted_is_replaced_by_its_id(box):
    blue = box.add_pool("blue", size=1)
    old = emulated_pool(box, "blue").machines[0]
    inside(box).kubernetes.request("DELETE", f"/api/v1/nodes/{old.node}")
    blue.replace_nodes([old.provider_id])
    assert len(box.machines("blue")) == 1
    assert old.node not in box.machines("blue")


@pytest.mark.parametrize("text", ["{", json.dumps({"v": 2, "removed": []})])
def test_a_log_that_cannot_be_read_stops_the_call(gke, text):
    blue = gke.add_pool("blue")
    body = {"metadata": {"name": "nodepools-machines"}, "data": {"blue.removals": text}}
    inside(gke).kubernetes.request("POST", LOG.rpartition("/")[0], body)
    with pytest.raises(BlockedError, match="unreadable-record"):
        blue.remove_nodes(gke.machines("blue")[:1])
    assert gke.writes() == []


def test_a_prepaid_successor_takes_consent(sandbox):
    box = sandbox("ack")
    blue = box.add_pool("blue", prepaid=True)
    with pytest.raises(BlockedError, match="buys-machines"):
        blue.replace_nodes(box.machines("blue")[:1])
    assert blue.replace_nodes(box.machines("blue")[:1], allow={"buys-machines"}).done


@pytest.mark.parametrize("reads", range(4))
def test_a_pool_that_vanishes_just_after_the_plan_has_had_no_node_replaced(gke, reads):
    blue = gke.add_pool("blue", size=1)
    nodes, before = gke.machines("blue"), len(gke.requests())
    gke.open_pool("blue").plan("replace_nodes", nodes)
    left = itertools.count(len(gke.requests()) - before + reads, -1)
    before_each_request(gke, lambda _: next(left) or gke.remove_pool("blue"))

    with pytest.raises(NotFoundError):
        blue.replace_nodes(nodes)
