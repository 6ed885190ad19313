"""Empty machines stay until the workloads have recovered, unless they are the obstacle."""

import itertools

import pytest

from nodepools import Autoscaling, BlockedError, DeadlineError, DrainPolicy, PoolSpec
from nodepools.events import Changed, NodeCordoned
from tests.campaign import topology
from tests.drain.workloads.conftest import ZONE, Stage, hard_spread, step_by_step
from tests.inside import CLOUDS, before_each_request

every_cloud = pytest.mark.parametrize("stage", CLOUDS, indirect=True)


def spread_over_hosts(stage, replicas=4, nodes=2, others=2, apps=("web",), **options):
    blue = stage.pool("blue", nodes, **options)
    for app in apps:
        stage.app(app, replicas, pod_spec=hard_spread(app), max_unavailable=1)
    if others:
        stage.pool("green", others)
    return blue


def codes(holder):
    return {finding.code for finding in holder.findings}


def kept(stage):
    found = stage.get("ConfigMap", "nodepools-machines", "kube-system") or {}
    return [key for key in found.get("data") or () if key.endswith(".workloads")]


@pytest.fixture(params=CLOUDS)
def real_on_each(request, control_plane):
    stage = Stage(request.param, control_plane)
    with stage.box:
        yield stage


# Topology spread, as the real scheduler counts it


def test_a_hard_spread_finishes_within_its_budget(real_on_each):
    stage = real_on_each
    blue = spread_over_hosts(stage)
    plan = blue.plan("delete")
    assert (plan.blocked, "goes-early" in codes(plan)) == (False, True)
    blue.delete(timeout=120)
    stage.assert_retired(web=4)
    assert (stage.box.fewest_ready("web"), kept(stage)) == (3, [])


def test_two_spread_workloads_beside_a_plain_one(real):
    blue = spread_over_hosts(real, apps=("web", "api"), autoscaling=Autoscaling(2, 4))
    with real.closed("green"):
        real.app("plain", 2)
    record = blue.scale_to_zero(timeout=120).record
    assert (record.size, record.autoscaling) == (2, Autoscaling(2, 4))
    assert [real.box.ready_pods(app) for app in ("web", "api", "plain")] == [4, 4, 2]
    assert [real.box.fewest_ready(app) for app in ("web", "api")] == [3, 3]
    assert (real.box.machines("blue"), real.box.casualties()) == ([], [])


def test_a_spread_over_two_pools_that_go_together(real):
    real.pool("red", 1)
    spread_over_hosts(real, 6, others=3)
    real.box.open_cluster().delete_pools(["blue", "red"], timeout=120)
    assert (real.box.pools(), real.box.casualties(), kept(real)) == (["green"], [], [])
    assert (real.box.ready_pods("web"), real.box.fewest_ready("web")) == (6, 5)


def test_a_spread_by_zone_frees_the_machines_of_the_zone_that_goes(real):
    blue = real.pool("blue", 3)
    real.app("web", 3, pod_spec=hard_spread("web", ZONE), max_unavailable=1)
    real.pool("green", 2)
    assert "goes-early" in codes(blue.plan("delete"))
    blue.delete(timeout=120)
    real.assert_retired(web=3)
    assert real.box.fewest_ready("web") == 2


def test_step_by_step_it_is_done_only_once_the_last_pod_is_ready(real):
    spread_over_hosts(real, 6, 3, 3)
    step_by_step(real, lambda **how: real.box.open_pool("blue").delete(**how), pause=0.3)
    real.assert_retired(web=6)
    assert (real.box.fewest_ready("web"), kept(real)) == (5, [])


def test_a_node_with_two_replicas_is_replaced(real):
    blue = spread_over_hosts(real, 6, 3, others=0)
    old = real.box.machines("blue")[0]
    assert "goes-early" in codes(blue.plan("replace_nodes", [old]))
    blue.replace_nodes([old], timeout=120)
    assert old not in real.box.machines("blue")
    assert (len(real.box.machines("blue")), real.box.casualties()) == (3, [])
    assert (real.box.ready_pods("web"), real.box.fewest_ready("web")) == (6, 5)


def test_a_replaced_pool_is_parked_with_its_whole_size(real):
    blue = spread_over_hosts(real, others=0)
    assert "goes-early" in codes(blue.plan("replace", PoolSpec("green")))
    blue.replace(PoolSpec("green"), timeout=120)
    assert (blue.describe().parked.size, real.box.machines("blue")) == (2, [])
    assert (real.box.ready_pods("web"), real.box.fewest_ready("web"), kept(real)) == (4, 3, [])


def test_a_system_pool_takes_its_last_machine_along(control_plane):
    stage = Stage("aks", control_plane)
    with stage.box:
        blue = spread_over_hosts(stage, others=0, mode="System")
        stage.pool("green", 2, mode="System")
        blue.delete(timeout=120)
        stage.assert_retired(web=4)


def test_a_drain_succeeds_if_all_nodes_are_empty(real):
    blue = spread_over_hosts(real, 3)
    for _ in range(2):
        assert "left-pending" in codes(blue.drain(timeout=60))
    assert (real.box.ready_pods("web"), len(real.box.machines("blue"))) == (2, 2)
    assert real.box.writes() == []
    blue.delete(timeout=60)
    real.assert_retired(web=3)


def test_otherwise_a_drain_refuses_and_names_delete(real):
    blue = spread_over_hosts(real)
    real.assert_refused(blue, "no-capacity", "drain")
    assert "pool.delete()" in blue.plan("drain").findings[0].fix


def test_a_spread_that_would_deadlock_is_refused(real):
    """The first replacement is Pending while its node still has the second pod."""
    blue = spread_over_hosts(real, 6, 3, others=0)
    real.assert_refused(blue, "no-capacity", "remove_nodes", nodes=real.box.machines("blue")[:1])


def test_no_machine_goes_before_a_replacement_has_been_ready(real):
    blue = spread_over_hosts(real, 3, 3, others=0)
    real.assert_refused(blue, "no-capacity", "remove_nodes", nodes=real.box.machines("blue")[:1])


def test_no_machine_goes_early_while_another_workload_of_it_crashes(real):
    blue = spread_over_hosts(real)
    with real.closed("green"):
        real.fragile_app("api", 2)
    real.spoil("api", "crashes")
    with pytest.raises((BlockedError, DeadlineError), match="api"):
        blue.delete(timeout=20)
    assert len(real.box.machines("blue")) == 2


def test_restore_brings_back_a_fixed_pool_that_lost_a_machine_early(real):
    blue = spread_over_hosts(real)

    def interrupt(event):
        if isinstance(event, Changed) and event.description.startswith("remove i-"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        blue.delete(on_event=interrupt)
    blue.restore(timeout=60)
    info = blue.describe()
    assert (info.size, info.autoscaling, real.box.cordoned()) == (2, None, [])


# Dead nodes


def one_member_is_on_a_dead_node(stage, index=0, ready="Unknown", **options):
    blue = stage.pool("blue", 3)
    stage.app("db", 3, kind="StatefulSet", **options)
    stage.pool("green", 3)
    dead = stage.pods("db")[f"db-{index}"]["spec"]["nodeName"]
    stage.break_node(dead, ready)
    stage.box.advance(5)
    return blue, dead


@every_cloud
@pytest.mark.parametrize("budget", [{}, {"max_unavailable": 1}])
def test_a_stateful_member_on_a_dead_node_comes_back_first(stage, budget):
    blue, _ = one_member_is_on_a_dead_node(stage, **budget)
    assert "goes-early" in codes(blue.plan("delete"))
    blue.delete()
    assert (stage.box.pools(), kept(stage)) == (["green"], [])
    assert (stage.box.ready_pods("db"), stage.box.fewest_ready("db")) == (3, 2)


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("ready", ["Unknown", "False"])
def test_whichever_member_it_is_step_by_step(stage, index, ready):
    one_member_is_on_a_dead_node(stage, index, ready)
    step_by_step(stage, lambda **how: stage.box.open_pool("blue").scale_to_zero(**how))
    assert stage.box.open_pool("blue").describe().parked.size == 3
    assert (stage.box.ready_pods("db"), stage.box.fewest_ready("db")) == (3, 2)


def test_on_the_real_control_plane_too(real):
    blue, _ = one_member_is_on_a_dead_node(real, max_unavailable=1)
    blue.delete(timeout=120, policy=DrainPolicy(grace_period=1))
    assert (real.box.ready_pods("db"), real.box.fewest_ready("db")) == (3, 2)


def test_a_drain_cannot_wait_for_that_and_names_the_verbs_that_can(stage):
    blue, _ = one_member_is_on_a_dead_node(stage)
    stage.assert_refused(blue, "workload-degraded", "drain")
    fix = blue.plan("drain").findings[0].fix
    assert "remove_nodes()" in fix
    assert "delete()" in fix


@every_cloud
def test_a_dead_node_is_replaced(stage):
    blue, dead = one_member_is_on_a_dead_node(stage, max_unavailable=1)
    others = set(stage.box.machines("blue")) - {dead}
    blue.replace_nodes([dead])
    assert others < set(stage.box.machines("blue"))
    assert (len(stage.box.machines("blue")), dead in stage.box.machines("blue")) == (3, False)
    stage.until_ready("db", 3)
    assert stage.box.fewest_ready("db") == 2


def test_a_dead_node_is_replaced_before_the_others(stage):
    blue, dead = one_member_is_on_a_dead_node(stage, max_unavailable=1)
    healthy = min(set(stage.box.machines("blue")) - {dead})
    blue.replace_nodes([healthy, dead])
    assert {healthy, dead}.isdisjoint(stage.box.machines("blue"))
    assert (len(stage.box.machines("blue")), stage.box.fewest_ready("db")) == (3, 2)


def test_a_successor_is_not_taken_to_be_as_sick_as_its_node(stage):
    blue = stage.pool("blue", 1)
    (node,) = stage.box.machines("blue")
    stage.give_gpu(node)
    stage.app("model", pod_spec=stage.asking({"nvidia.com/gpu": "1"}))
    stage.patch("Node", node, spec={"taints": [{"key": "sick", "effect": "NoSchedule"}]})
    stage.patch("Node", node, status={"allocatable": {"nvidia.com/gpu": "0"}})
    assert not blue.plan("replace_nodes", [node]).blocked


@pytest.mark.parametrize("way_back", [lambda pool: pool.restore(), lambda pool: pool.scale(3)])
def test_the_counts_of_a_call_that_was_undone_are_dropped(stage, way_back):
    blue, _ = one_member_is_on_a_dead_node(stage)

    def interrupt(event):
        if isinstance(event, Changed) and event.description.startswith("remove i-"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        blue.scale_to_zero(on_event=interrupt)
    assert kept(stage) == ["blue.workloads"]
    way_back(blue)
    assert kept(stage) == []


# Zones


@pytest.mark.parametrize("stage", ["aks", "ack"], indirect=True)
def test_the_last_node_of_a_zone_is_replaced_there(stage):
    def zones():
        return sorted(node["metadata"]["labels"][ZONE] for node in stage.nodes().values())

    blue = stage.pool("blue", 3)
    before = zones()
    blue.replace_nodes(stage.box.machines("blue")[1:2])
    assert zones() == before


@every_cloud
@pytest.mark.parametrize("index", range(3))
def test_the_successor_is_in_the_zone_of_a_disk(stage, index):
    blue = stage.pool("blue", 3)
    old = stage.box.machines("blue")[index]
    zone = stage.nodes()[old]["metadata"]["labels"][ZONE]
    others = set(stage.box.machines("blue")) - {old}
    stage.cordon(*others)
    stage.app("db", kind="StatefulSet", pod_spec=stage.disk("data", zone=zone))

    blue.replace_nodes([old])
    (new,) = set(stage.box.machines("blue")) - others
    assert (stage.homes("db"), stage.nodes()[new]["metadata"]["labels"][ZONE]) == ({new}, zone)
    assert (stage.box.ready_pods("db"), blue.describe().size, stage.box.casualties()) == (1, 3, [])


@pytest.mark.parametrize("stage", ["eks", "aks", "ack"], indirect=True)
def test_an_extra_machine_in_a_zone_of_its_own_is_gone_before_a_spread_pod_moves(stage):
    def zones():
        return sorted(node["metadata"]["labels"][ZONE] for node in stage.nodes().values())

    blue = stage.pool("blue", 2)
    stage.app("web", 4, pod_spec=hard_spread("web", ZONE))
    before, seen = zones(), []

    blue.replace_nodes(
        stage.box.machines("blue")[:1],
        on_event=stage.at_first_eviction(lambda: seen.extend(zones())),
    )

    assert (set(seen), zones()) == (set(before), before)
    assert (stage.box.ready_pods("web"), stage.box.casualties()) == (4, [])


@pytest.mark.parametrize("stage", ["eks", "aks", "ack"], indirect=True)
def test_a_successor_that_fails_while_an_extra_machine_goes_is_waited_for(stage):
    blue = stage.pool("blue", 2)
    stage.app("web", 4, pod_spec=hard_spread("web", ZONE))
    old, _ = first = stage.box.machines("blue")

    def zone(node):
        return stage.nodes()[node]["metadata"]["labels"][ZONE]

    def break_the_successor(event):
        if isinstance(event, NodeCordoned) and event.node not in first:
            for node in set(stage.nodes()) - {*first}:
                if zone(node) == zone(old):
                    stage.break_node(node)

    with pytest.raises(DeadlineError, match="a Ready successor"):
        blue.replace_nodes([old], on_event=break_the_successor, timeout=900)

    assert (stage.box.cordoned(), stage.box.fewest_ready("web")) == ([], 4)


@pytest.mark.parametrize("stage", ["aks", "ack"], indirect=True)
def test_the_bounds_outlast_an_early_removal_of_machines_that_came_after_the_plan(stage):
    blue = stage.pool("blue", 2, autoscaling=Autoscaling(1, 5))
    requests = itertools.count()

    def autoscale(_):
        if next(requests) == 5:
            stage.box.resize_pool("blue", 4)
            stage.until(lambda: len(stage.nodes()) == 4)
            stage.app("web", 4, pod_spec=hard_spread("web"), max_unavailable=1)
            stage.pool("green")

    before_each_request(stage.box, autoscale)
    with topology.enforced():
        blue.scale(2)

    assert (blue.describe().size, blue.describe().autoscaling) == (2, Autoscaling(1, 5))
    assert (stage.box.ready_pods("web"), stage.box.casualties()) == (4, [])
