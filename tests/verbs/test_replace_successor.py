"""`replace` with no name: which pool is the successor, and what it is called."""

import pytest

from nodepools import Autoscaling, BlockedError, InvalidInputError, NotFoundError, PoolSpec
from nodepools.events import Changed
from tests.inside import emulated_pool, together

BOUNDS = Autoscaling(1, 5)


@pytest.fixture
def blue(box):
    blue = box.add_pool("blue", autoscaling=BOUNDS)
    box.add_workload("web", replicas=2, max_unavailable=1)
    return blue


@pytest.fixture
def nth(box):
    return lambda number: f"blue{number}" if box.cloud == "aks" else f"blue-{number}"


@pytest.mark.parametrize("old", ["park", "keep", "delete"])
def test_a_repeat_finds_the_same_successor(box, blue, nth, sizing, codes, old):
    assert any(step.subject.endswith(nth(2)) for step in blue.plan("replace", old=old).steps)
    assert blue.replace(old=old).successor == nth(2)
    assert sizing(box.open_pool(nth(2))) == (3, 3, BOUNDS, None)
    assert (box.fewest_ready("web"), box.casualties()) == (1, [])

    for handle in (blue, box.open_pool("blue")):
        again = handle.replace(old=old)
        assert (again.changed, again.successor) == (False, nth(2))
        assert "retired" in codes(again)
    assert set(box.pools()) - {"blue"} == {nth(2)}


@pytest.mark.parametrize("old", ["park", "delete"])
def test_each_step_finds_the_same_successor(box, blue, nth, old):
    for _ in range(100):
        result = box.open_pool("blue").replace(old=old, wait=False)
        assert result.successor == nth(2)
        if result.done:
            break
        box.advance(30)
    assert (result.done, set(box.pools()) - {"blue"}) == (True, {nth(2)})


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize("old", ["park", "delete"])
def test_a_rerun_after_any_change_finds_the_same_successor(box, nth, size, old):
    """A pool of a fixed size has no record while it is drained, and an empty one no cordons."""

    def stop(event):
        if isinstance(event, Changed) and (event.subject, event.description) not in seen:
            seen.add((event.subject, event.description))
            raise KeyboardInterrupt

    seen = set()
    box.add_pool("blue", size=size)
    for _ in range(20):
        try:
            result = box.open_pool("blue").replace(old=old, on_event=stop)
            break
        except KeyboardInterrupt:
            box.advance(30)
    assert (result.successor, set(box.pools()) - {"blue"}) == (nth(2), {nth(2)})


@pytest.mark.parametrize("old", ["park", "delete"])
def test_a_pool_that_was_drained_first_gets_one_successor(gke, old):
    blue = gke.add_pool("blue")
    blue.drain()
    for _ in range(40):
        if gke.open_pool("blue").replace(old=old, wait=False).done:
            break
        gke.advance(30)
    assert set(gke.pools()) - {"blue"} == {"blue-2"}
    assert not blue.plan("replace", old=old).steps


def test_twins_make_one_successor(box, blue, nth):
    twins = together(box, box.open_pool("blue").replace, box.open_pool("blue").replace)
    assert {twin.result().successor for twin in twins} == {nth(2)}
    assert box.pools() == ["blue", nth(2)]


def test_a_successor_that_was_given_a_name_is_found_too(gke):
    blue = gke.add_pool("blue")
    blue.replace(PoolSpec("green"), wait=False)
    assert (blue.replace().successor, gke.pools()) == ("green", ["blue", "green"])


def lineage(box, name, months, old="delete", **options):
    names, pool = [], box.add_pool(name, size=0, **options)
    for _ in range(months):
        names.append(pool.replace(old=old).successor)
        pool = box.open_pool(names[-1])
    return names


def test_names_do_not_grow(box, nth):
    assert lineage(box, "blue", 3, old="park") == [nth(2), nth(3), nth(4)]


@pytest.mark.parametrize(
    ("cloud", "names"),
    [
        ("gke", ["k8s-1-33", "k8s-1-33-v2", "k8s-1-33-v3"]),
        ("gke", ["m5-2", "m5-2-v2", "m5-2-v3"]),
        ("gke", ["dev", "dev-2", "dev-3"]),
        ("gke", ["a" * 37 + "-bc", "a" * 37 + "-2", "a" * 37 + "-3"]),
        ("eks", ["Web_A", "Web_A-2", "Web_A-3"]),
        ("eks", ["a" * 63, "a" * 61 + "-2", "a" * 61 + "-3"]),
        ("aks", ["nodepool1", "nodepool1v2", "nodepool1v3"]),
        ("aks", ["dev", "dev2", "dev3"]),
        ("aks", ["applications", "application2", "application3"]),
        ("aks", ["workerszone1", "workerszonv2", "workerszonv3"]),
        ("ack", ["default_pool", "default-pool-2", "default-pool-3"]),
        ("ack", ["默认", "默认-2", "默认-3"]),
    ],
)
def test_a_name_keeps_its_own_number_and_the_clouds_rules(sandbox, cloud, names):
    assert lineage(sandbox(cloud), names[0], 2) == names[1:]


def test_a_windows_pool_on_aks_stays_within_six_characters(sandbox):
    names = lineage(sandbox("aks"), "npwin", 10, properties={"osType": "Windows"})
    assert (names[0], *names[-3:]) == ("npwin2", "npwin9", "npwi10", "npwi11")


def test_a_number_that_a_person_chose_for_a_successor_is_not_counted_on(gke):
    gke.add_pool("gpu-4", size=0).replace(PoolSpec("gpu-8"))
    assert gke.open_pool("gpu-8").replace().successor == "gpu-8-v2"


def test_a_strangers_name_is_passed_over(box, nth):
    stranger = box.add_pool(nth(2), size=1)
    before = stranger.describe()
    assert lineage(box, "blue", 2) == [nth(3), nth(4)]
    assert stranger.describe() == before


@pytest.mark.parametrize("box", ["eks", "ack"], indirect=True)
@pytest.mark.parametrize(("fate", "number"), [("delete", 2), ("scale_to_zero", 3), ("describe", 3)])
def test_after_a_rollback_the_successor_is_a_new_pool(box, blue, nth, fate, number):
    blue.replace()
    blue.restore()
    getattr(box.open_pool(nth(2)), fate)()

    result = blue.replace()

    assert f"{box.cluster_id}/{nth(number)}: create the pool" in result.changes
    again = blue.replace()
    assert (result.successor, again.successor, again.changed) == (nth(number), nth(number), False)


def test_a_kept_pool_that_was_uncordoned_is_back_in_service(gke):
    blue = gke.add_pool("blue")
    blue.replace(old="keep")
    blue.uncordon()
    assert blue.replace().successor == "blue-3"


def test_a_pool_whose_name_came_back_gets_a_successor_of_its_own(box, blue, nth):
    blue.replace(old="delete")
    successor = box.add_pool("blue").replace(old="delete").successor
    assert successor == nth(3)
    assert box.open_pool("blue").replace(old="delete").successor == nth(3)


@pytest.mark.parametrize("first", ["park", "keep"])
@pytest.mark.parametrize("second", ["park", "keep", "delete"])
def test_a_pool_that_was_replaced_long_ago_wakes_nothing(gke, codes, first, second):
    blue = gke.add_pool("blue")
    blue.replace(old=first)
    gke.open_pool("blue-2").replace(old=second)
    before = gke.writes(), gke.cordoned()
    with pytest.raises(BlockedError) as refusal:
        blue.replace()
    assert (codes(refusal.value), (gke.writes(), gke.cordoned())) == (["retired"], before)


def test_a_pool_that_was_renamed_finds_its_successor(sandbox):
    box = sandbox("ack")
    box.add_pool("blue").replace(wait=False)
    emulated_pool(box, "blue").name = "navy"
    assert box.open_pool("navy").replace(old="keep").successor == "blue-2"


def test_a_pool_that_never_was_is_not_found(box):
    with pytest.raises(NotFoundError):
        box.open_pool("blue").replace()


def test_only_replace_and_diff_take_a_spec_without_a_name(gke):
    blue = gke.add_pool("blue")
    assert blue.diff(PoolSpec(size=3)) == ()
    with pytest.raises(InvalidInputError, match="needs the name"):
        blue.cluster.ensure_pool(PoolSpec(size=3))
