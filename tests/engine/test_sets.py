import pytest

from nodepools import ALL, BlockedError, DeadlineError, OperationFailedError, PartialFailureError
from nodepools.events import NodeCordoned, PodEvicted
from tests.inside import together

NAMES = ["one", "two", "three"]


@pytest.fixture
def cluster(box):
    for name in NAMES:
        box.add_pool(name, size=2)
    box.add_workload("web", replicas=6, max_unavailable=2)
    box.add_pool("spare")
    return box.open_cluster()


def test_three_pools_go_in_one_call_and_no_pod_moves_twice(box, cluster):
    events = []

    result = cluster.delete_pools(NAMES, on_event=events.append)

    kinds = [type(event) for event in events if isinstance(event, NodeCordoned | PodEvicted)]
    assert kinds == [NodeCordoned] * 6 + [PodEvicted] * 6
    assert (box.pools(), box.casualties(), box.fewest_ready("web")) == (["spare"], [], 4)
    assert [(name, own.changed, own.done) for name, own in result.results.items()] == [
        (name, True, True) for name in NAMES
    ]
    assert sum(len(own.moves) for own in result.results.values()) == 6


def test_a_set_is_parked_and_restored(box, cluster, codes):
    cluster.scale_to_zero(NAMES)
    assert [len(box.machines(name)) for name in NAMES] == [0, 0, 0]

    result = box.open_cluster().restore(ALL)

    assert [len(box.machines(name)) for name in NAMES] == [2, 2, 2]
    assert codes(result.results["spare"]) == ["no-record"]


def test_a_set_is_planned_as_one(box, cluster, codes):
    assert not any(cluster.plan("delete_pools", [name]).blocked for name in (*NAMES, "spare"))
    with pytest.raises(BlockedError) as refusal:
        cluster.delete_pools([*NAMES, "spare"])
    assert "no-capacity" in codes(refusal.value)
    assert (box.writes(), box.cordoned()) == ([], [])


def test_one_failure_does_not_abandon_the_rest(box, cluster):
    box.fail_next_operation("the disk is locked")

    with pytest.raises(PartialFailureError) as failure:
        cluster.scale_to_zero(NAMES, record=False)

    results = failure.value.results
    [failed] = [name for name in NAMES if results[name].error]
    assert isinstance(results[failed].error, OperationFailedError)
    assert all(results[name].done and not box.machines(name) for name in NAMES if name != failed)
    assert "the disk is locked" in str(failure.value)


def test_two_callers_at_once_both_succeed(box, cluster):
    twins = together(
        box,
        lambda: cluster.delete_pools(NAMES),
        lambda: box.open_cluster().delete_pools(NAMES[::-1]),
    )
    assert [call.result().done for call in twins] == [True, True]
    assert (box.pools(), box.casualties()) == (["spare"], [])


def test_a_missing_pool_is_reported_beside_the_others(box, cluster, codes):
    result = cluster.delete_pools(["one", "nosuch"])
    assert (codes(result.results["nosuch"]), result.results["one"].changed) == (
        ["pool-absent"],
        True,
    )


def test_all_skips_what_the_cloud_forbids_and_a_named_set_is_refused(sandbox, codes):
    box = sandbox("aks")
    box.add_pool("system", size=1, mode="System")
    box.add_pool("user", size=1)
    cluster = box.open_cluster()
    with pytest.raises(BlockedError):
        cluster.scale_to_zero(["system", "user"])
    assert box.writes() == []

    result = cluster.scale_to_zero(ALL)

    assert codes(result.results["system"]) == ["cloud-forbids"]
    assert [len(box.machines(name)) for name in ("system", "user")] == [1, 0]


def test_an_empty_list_does_nothing(gke):
    result = gke.open_cluster().delete_pools([])
    assert (result.changed, result.done, gke.requests()) == (False, True, [])


@pytest.mark.parametrize("box", ["eks", "gke", "aks"], indirect=True)
def test_a_busy_pool_does_not_hold_up_the_others(box, cluster):
    box.occupy(10_000, "one")
    with pytest.raises(DeadlineError) as timeout:
        cluster.scale_to_zero(NAMES, timeout=900)
    assert [timeout.value.results[name].done for name in NAMES] == [False, True, True]


def test_all_fails_for_a_pool_that_only_its_owner_holds(sandbox):
    box = sandbox("eks")
    box.add_pool("blue", size=2, instances={"ProtectedFromScaleIn": True})
    box.add_pool("green", size=1)
    with pytest.raises(PartialFailureError, match="from scale-in"):
        box.open_cluster().scale_to_zero(ALL)
    assert (len(box.machines("blue")), box.machines("green")) == (2, [])


def test_all_passes_over_a_pool_that_can_never_be_parked(sandbox):
    box = sandbox("aks")
    box.add_pool("system", size=1, mode="System")
    box.add_pool("green", size=1)
    assert box.open_cluster().scale_to_zero(ALL).done
    assert (len(box.machines("system")), box.machines("green")) == (1, [])
