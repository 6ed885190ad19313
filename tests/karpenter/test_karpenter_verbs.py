"""What each verb does to a NodePool."""

import pickle
import re
from contextlib import suppress

import pytest

import nodepools
from nodepools import (
    BlockedError,
    DeadlineError,
    InvalidInputError,
    NotFoundError,
    PoolSpec,
    State,
    Taint,
)
from nodepools.events import NodeUncordoned, PodEvicted
from tests.inside import inside
from tests.support.karpenter import Karpenter

OWN = {"karpenter.sh/nodepool": "default"}
NO_NODES = {"nodes": "0"}


def test_a_park_and_a_restore_leave_no_trace(either, busy, settings):
    pool, karpenter = busy(either, consolidate_after="Never")
    before = settings(karpenter)

    result = pool.scale_to_zero()

    assert karpenter.claims("default") == either.machines(pool.name) == []
    assert (karpenter.evicted, either.casualties(), len(result.moves)) == ([], [], 3)
    assert (either.ready_pods("web"), either.fewest_ready("web")) == (3, 2)
    assert settings(karpenter)[0] == before[0] | {"limits": {"cpu": "0"}}
    assert pool.describe().status == "parked"
    assert not pool.scale_to_zero().changed

    either.open_pool(pool.id).restore()
    assert settings(karpenter) == before


def test_it_works_on_every_cloud(box, busy, settings):
    pool, karpenter = busy(box)
    before = settings(karpenter)

    pool.scale_to_zero()
    pool.restore()
    assert settings(karpenter) == before
    pool.delete()

    assert (box.pools(), box.casualties(), box.writes()) == (["green"], [], [])


@pytest.mark.parametrize(
    "limits", [{}, {"cpu": "1k"}, {"cpu": "1Ki"}, {"memory": "9Gi"}, {"cpu": 0}]
)
def test_any_limits_come_back_as_they_were(eks, busy, settings, limits):
    pool, karpenter = busy(eks, limits=limits, budgets=[{"nodes": "20%"}, NO_NODES])
    before = settings(karpenter)

    pool.scale_to_zero()
    pool.scale_to_zero()
    pool.restore()

    spec, marks = settings(karpenter)
    assert spec == before[0]
    assert marks == ({"nodepools-empty": "v1"} if limits == {"cpu": 0} else {})


def test_restore_waits_for_the_pods_that_only_it_can_run(either):
    pool = either.add_pool("default", kind="karpenter", size=1)
    either.add_workload("web", replicas=2, node_selector=OWN)
    pool.scale_to_zero()
    either.advance(1)
    assert either.ready_pods("web") == 0

    pool.restore()

    assert either.ready_pods("web") == 2


def test_pods_that_were_pending_all_night_get_time_for_a_machine(eks):
    pool = eks.add_pool("default", kind="karpenter", size=1)
    eks.add_pool("system", size=1)
    eks.add_workload("web", replicas=2, node_selector=OWN)
    pool.scale_to_zero()
    eks.advance(8 * 3600)

    pool.restore()

    assert eks.ready_pods("web") == 2


def test_restore_keeps_a_limit_that_was_set_since(eks, busy, settings):
    pool, karpenter = busy(eks)
    pool.scale_to_zero()
    karpenter.patch("default", {"spec": {"limits": {"cpu": 8}}})
    assert pool.describe().status == "ready"

    pool.restore()

    spec, marks = settings(karpenter)
    assert (spec["limits"], marks) == ({"cpu": 8}, {})


def test_a_pool_that_was_woken_by_hand_is_recorded_afresh(eks, busy, settings):
    pool, karpenter = busy(eks)
    pool.scale_to_zero()
    karpenter.patch("default", {"spec": {"limits": {"cpu": 8}}})

    assert pool.scale_to_zero().record.detail == "v1.limit-8"
    pool.restore()

    assert settings(karpenter)[0]["limits"] == {"cpu": 8}


def test_the_limit_outlives_the_annotations(eks, busy, settings):
    pool, karpenter = busy(eks)
    pool.scale_to_zero()
    karpenter.patch("default", {"metadata": {"annotations": dict.fromkeys(settings(karpenter)[1])}})

    pool.restore()

    spec, marks = settings(karpenter)
    assert (spec["limits"], marks) == ({"cpu": "100"}, {})


@pytest.mark.parametrize("saved", [False, True])
def test_a_park_without_a_record_is_restored(eks, busy, settings, saved):
    pool, karpenter = busy(eks)
    before, described = settings(karpenter), pool.describe().to_dict()
    pool.scale_to_zero(record=False)
    assert not pool.uncordon().changed

    pool.restore(to=described if saved else None)

    assert settings(karpenter) == before


def test_empty_machines_are_not_consolidated_while_they_are_the_way_back(eks, settings):
    pool = eks.add_pool("default", kind="karpenter", size=1, consolidate_after="Never")
    eks.add_workload("web", replicas=2)
    eks.add_pool("green")
    karpenter = Karpenter(eks)
    karpenter.patch("default", {"spec": {"disruption": {"consolidateAfter": "0s"}}})
    before, machines = settings(karpenter), eks.machines(pool.name)

    pool.drain()
    eks.advance(900)

    assert eks.machines(pool.name) == eks.cordoned() == machines
    assert "paused" in pool.describe().problems[0]
    assert not pool.drain().changed
    pool.uncordon()
    assert settings(karpenter) == before
    eks.advance(900)
    assert eks.machines(pool.name) == []


@pytest.mark.parametrize("stop_growth", [False, True])
def test_uncordon_leaves_the_pause_of_a_call_that_overtakes_it(eks, busy, settings, stop_growth):
    pool, karpenter = busy(eks)
    pool.drain()
    results = []

    def overtake(event):
        if isinstance(event, NodeUncordoned) and not results:
            results.append(eks.open_pool(pool.id).drain(stop_growth=stop_growth))

    warned = {each.code for each in pool.uncordon(on_event=overtake).findings}
    assert results[0].done
    assert "opposite-call" in warned or stop_growth
    assert settings(karpenter)[0]["limits"] == {"cpu": "0"}


def test_a_drain_sends_no_pod_to_a_new_machine_of_the_same_pool(eks, codes):
    pool = eks.add_pool("default", kind="karpenter", size=1)
    eks.add_workload("web", replicas=2, node_selector=OWN)

    with pytest.raises(BlockedError) as caught:
        pool.drain()

    assert "no-capacity" in codes(caught.value)
    assert not caught.value.changed


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("verb", ["scale_to_zero", "delete"])
def test_restore_undoes_a_call_that_stopped_halfway(eks, busy, settings, interrupt, verb, static):
    pool, karpenter = busy(eks, static=static)
    before, machines = settings(karpenter), eks.machines(pool.name)
    with pytest.raises(KeyboardInterrupt):
        getattr(pool, verb)(on_event=interrupt)
    assert NO_NODES in settings(karpenter)[0]["disruption"]["budgets"]

    eks.open_pool(pool.id).restore()

    assert (settings(karpenter), eks.machines(pool.name), eks.cordoned()) == (before, machines, [])


@pytest.mark.parametrize("size", [0, 2])
def test_a_late_claim_goes_too(eks, size):
    pool = eks.add_pool("default", kind="karpenter", size=size)
    karpenter = Karpenter(eks)
    karpenter.one_late_claim("default", after=8)

    result = pool.scale_to_zero()
    eks.advance(600)

    assert karpenter.claims("default") == []
    deletes = (re.match(r"delete (\d) NodeClaim", each.description) for each in result.changes)
    assert sum(int(each[1]) for each in deletes if each) == size + 1


def test_delete_returns_once_the_machines_are_gone(either, busy, codes):
    pool, karpenter = busy(either)

    pool.delete()

    assert (karpenter.pool("default"), karpenter.claims(), either.pools()) == (None, [], ["green"])
    assert (karpenter.evicted, either.casualties(), either.fewest_ready("web")) == ([], [], 2)
    assert codes(either.open_pool(pool.id).delete()) == ["pool-absent"]


def test_a_pool_that_answers_404_is_not_gone_while_its_machines_run(eks, busy):
    pool, karpenter = busy(eks)
    karpenter.delete("default")
    fresh = eks.open_pool(pool.id)

    assert karpenter.pool("default") is None
    assert (fresh.exists(), fresh.describe().state) == (True, State.DELETING)
    assert [each.name for each in fresh.cluster.pools(kind="karpenter")] == [pool.name]
    fresh.wait_until_gone()
    assert eks.pools() == ["green"]


def test_delete_drains_and_ends_the_machines_of_an_orphaning_delete(eks, busy):
    pool, karpenter = busy(eks)
    karpenter.delete("default", propagationPolicy="Orphan")
    eks.advance(60)
    assert eks.open_pool(pool.id).describe().state is State.FAILED

    eks.open_pool(pool.id).delete()

    assert (eks.pools(), karpenter.evicted, eks.fewest_ready("web")) == (["green"], [], 2)


def test_an_old_handle_waits_for_its_own_machines_and_spares_the_new_pool(eks, busy, codes):
    pool, karpenter = busy(eks)
    pool.describe()
    karpenter.self_heal(recreate=True)
    karpenter.delete("default")
    eks.advance(10)
    assert karpenter.pool("default")
    old = {each.name for each in karpenter.claims() if "deletionTimestamp" in each["metadata"]}
    assert len(old) == 3

    result = pool.delete()

    assert (old & {claim.name for claim in karpenter.claims()}, result.changed) == (set(), False)
    assert codes(pool.delete()) == ["recreated"]
    assert karpenter.pool("default")


def test_the_pods_of_a_removed_node_may_get_a_new_one_in_the_same_pool(either, settings):
    pool = either.add_pool("default", kind="karpenter", size=2, limits={"cpu": 100})
    either.add_workload("web", replicas=2, cpu="3", max_unavailable=1, node_selector=OWN)
    karpenter = Karpenter(either)
    before, (going, staying) = settings(karpenter), either.machines(pool.name)

    pool.remove_nodes([going])

    machines = either.machines(pool.name)
    assert (going in machines, staying in machines, len(machines)) == (False, True, 2)
    assert (either.ready_pods("web"), karpenter.evicted, settings(karpenter)) == (2, [], before)
    assert not pool.remove_nodes([going]).changed


def test_a_pool_at_its_limit_has_no_machine_for_them(eks, codes):
    pool = eks.add_pool("default", kind="karpenter", size=2, limits={"cpu": 8})
    eks.add_workload("web", replicas=2, cpu="3", node_selector=OWN)
    eks.advance(30)

    assert "no-capacity" in codes(pool.plan("remove_nodes", eks.machines(pool.name)[:1]))


def test_a_static_pool_scales_parks_and_loses_the_named_node(either, busy, settings):
    pool, karpenter = busy(either, static=True, limits={"nodes": 5})
    before = settings(karpenter)

    pool.scale(4)
    assert len(either.machines(pool.name)) == 4
    going, *staying = either.machines(pool.name)
    pool.remove_nodes([going])
    assert either.machines(pool.name) == staying
    assert settings(karpenter) == before
    pool.scale(2)
    pool.scale_to_zero()
    assert settings(karpenter)[0] == before[0] | {"replicas": 0}
    pool.restore()

    assert settings(karpenter) == (before[0] | {"replicas": 2}, {})
    assert (len(either.machines(pool.name)), karpenter.evicted, either.casualties()) == (2, [], [])


def test_a_static_pool_does_not_grow_past_its_limit(eks, busy, codes):
    pool, _ = busy(eks, static=True, limits={"nodes": 4})

    assert codes(pool.plan("scale", 5)) == ["outside-bounds"]
    assert not pool.plan("scale", 4).blocked


def test_what_makes_no_sense_is_refused(eks, busy, settings):
    pool, karpenter = busy(eks)
    before = settings(karpenter)

    with pytest.raises(BlockedError, match="dynamic NodePool"):
        pool.scale(2)
    with pytest.raises(BlockedError, match="remove_nodes"):
        pool.replace_nodes(eks.machines(pool.name)[:1])
    for call in (
        pool.replace,
        lambda: pool.diff(PoolSpec()),
        lambda: pool.cluster.ensure_pool(PoolSpec("karpenter:new", size=1)),
        lambda: pool.cluster.pool("green").replace(PoolSpec("karpenter:new")),
    ):
        with pytest.raises(InvalidInputError, match="managed pool"):
            call()

    assert (settings(karpenter), eks.writes()) == (before, [])


@pytest.mark.parametrize("static", [False, True])
def test_calls_that_never_wait_finish_the_job(eks, busy, settings, static):
    pool, karpenter = busy(eks, static=static)
    before = settings(karpenter)

    def step_by_step(verb):
        for _ in range(100):
            if getattr(eks.open_pool(pool.id), verb)(wait=False).done:
                return
            eks.advance(10)
        pytest.fail(f"{verb} never ends")

    step_by_step("scale_to_zero")
    assert eks.machines(pool.name) == []
    step_by_step("restore")
    assert settings(karpenter) == before
    step_by_step("delete")
    assert (eks.pools(), karpenter.evicted) == (["green"], [])


def test_a_plan_changes_nothing(eks, busy, settings):
    pool, karpenter = busy(eks)
    before = settings(karpenter)

    steps = [step.description for step in pool.plan("delete").steps]

    assert steps == [
        "record its limits",
        "stop it from starting or ending machines by itself",
        "cordon 3 nodes",
        "evict 3 pods",
        "remove 3 machines",
        "delete it, and wait until it is gone",
    ]
    assert (settings(karpenter), eks.cordoned()) == (before, [])


def test_it_is_described(eks):
    taint = Taint("gpu", "yes")
    pool = eks.add_pool(
        "a.b", kind="karpenter", size=2, labels={"team": "ml"}, taints=[taint], tags={"env": "dev"}
    )

    info = pickle.loads(pickle.dumps(pool)).describe()

    assert (info.name, info.kind, info.cluster_id) == ("karpenter:a.b", "karpenter", eks.cluster_id)
    assert (info.size, info.machines, info.on_demand, info.autoscaling) == (2, 2, True, None)
    assert (info.labels, info.taints, info.tags) == ({"team": "ml"}, (taint,), {"env": "dev"})
    assert isinstance(pool, nodepools.NodePool)
    assert eks.open_pool(" Karpenter:A.b ") == pool


def test_a_name_with_a_dot_keeps_its_own_notes(either):
    pool = either.add_pool("a.b", kind="karpenter", size=1)
    either.add_workload("web", node_selector={"karpenter.sh/nodepool": "a.b"})
    other = either.add_pool("a", size=1)
    pool.scale_to_zero()
    other.scale_to_zero()
    other.delete()

    pool.restore()

    assert either.ready_pods("web") == 1
    path = "/api/v1/namespaces/kube-system/configmaps/nodepools-parked"
    assert not inside(either).kubernetes.request("GET", path).get("data")


@pytest.mark.parametrize("name", ["karpenter:", "karpenter:a/b", "karpenter:..", "karpenter:a,b=c"])
def test_a_bad_name_reaches_no_url(name):
    with pytest.raises(InvalidInputError, match="not a valid NAME"):
        nodepools.open_pool(f"gke://acme-dev/us-east1/prod/{name}")


def test_only_eks_has_self_managed_groups():
    with pytest.raises(InvalidInputError, match="karpenter:NAME"):
        nodepools.open_pool("gke://acme-dev/us-east1/prod/asg:workers")


@pytest.mark.parametrize("size", [0, 1])
def test_a_name_without_its_kind_is_not_gone(eks, size):
    pool = eks.add_pool("default", kind="karpenter", size=size)
    eks.add_pool("green")

    with pytest.raises(BlockedError, match=pool.id):
        pool.cluster.pool("default").delete()
    with pytest.raises(NotFoundError, match="The cluster has karpenter:default"):
        pool.cluster.pool("karpenter:green").describe()


def test_it_goes_with_its_cluster(eks, busy, codes):
    pool, _ = busy(eks)
    eks.remove_cluster()

    assert (pool.exists(), codes(pool.delete())) == (False, ["cluster-absent"])


def test_a_node_that_karpenter_takes_meanwhile_is_no_failure(eks, busy):
    pool, karpenter = busy(eks)
    claims = karpenter.claims("default")

    def expire(event):
        if isinstance(event, PodEvicted) and len(claims) == 3:
            path = f"/apis/karpenter.sh/v1/nodeclaims/{claims.pop().name}"
            inside(eks).kubernetes.request("DELETE", path)

    pool.scale_to_zero(on_event=expire)

    assert (eks.machines(pool.name), eks.ready_pods("web")) == ([], 3)


@pytest.mark.parametrize("first", [{"wait": False}, {"timeout": 3}])
def test_a_repeat_waits_for_a_late_claim_too(eks, first):
    pool = eks.add_pool("default", kind="karpenter", size=0)
    karpenter = Karpenter(eks)
    karpenter.one_late_claim("default", after=8)
    with suppress(DeadlineError):
        pool.scale_to_zero(**first)

    eks.open_pool(pool.id).scale_to_zero()
    eks.advance(600)

    assert karpenter.claims("default") == []


@pytest.mark.parametrize("static", [False, True])
def test_removing_one_drained_node_leaves_the_others_as_the_way_back(eks, busy, settings, static):
    pool, karpenter = busy(eks, static=static)
    before = settings(karpenter)
    pool.drain()

    pool.scale(2) if static else pool.remove_nodes(eks.machines(pool.name)[:1])

    assert NO_NODES in settings(karpenter)[0]["disruption"]["budgets"]
    pool.uncordon()
    assert settings(karpenter) == (before[0] | ({"replicas": 2} if static else {}), {})


def test_a_restore_that_stopped_while_pods_were_pending_is_repeated(eks):
    pool = eks.add_pool("default", kind="karpenter", size=1)
    eks.add_workload("web", replicas=2)
    pool.scale_to_zero()
    eks.run_out_of_machines()
    with pytest.raises(DeadlineError):
        pool.restore(timeout=20)
    for claim in Karpenter(eks).claims():
        inside(eks).kubernetes.request("DELETE", f"/apis/karpenter.sh/v1/nodeclaims/{claim.name}")
    assert pool.describe().size == 0
    eks.heal()

    eks.open_pool(pool.id).restore()

    assert eks.ready_pods("web") == 2
