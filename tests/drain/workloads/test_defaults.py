"""What a call does when it is given no option."""

import pytest

from nodepools import ALL, DrainPolicy, PoolSpec, Taint

EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"

# Surges


def lone_replica(stage, **options):
    blue = stage.pool("blue")
    stage.app("web", pace={"start": 40}, **options)
    stage.pool("green")
    return blue


def assert_moved_without_a_surge(stage, blue, **options):
    replicas = stage.record(lambda: stage.get("Deployment", "web")["spec"]["replicas"])
    blue.delete(**options)
    stage.assert_retired(web=1)
    assert set(replicas) == {1}


def test_a_surge_is_automatic_unless_it_is_set():
    assert DrainPolicy().surge is None


@pytest.mark.parametrize("budget", [{}, {"min_available": 1}], ids=["no budget", "budget"])
def test_a_lone_replica_moves_with_no_gap(stage, budget):
    lone_replica(stage, **budget).delete()
    stage.assert_retired(web=1)
    assert stage.box.fewest_ready("web") == 1
    assert stage.get("Deployment", "web")["spec"]["replicas"] == 1


def test_a_surge_can_be_turned_off(stage):
    assert_moved_without_a_surge(stage, lone_replica(stage), policy=DrainPolicy(surge=False))


@pytest.mark.parametrize(
    "strategy",
    [{"type": "Recreate"}, {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}],
    ids=["Recreate", "maxSurge 0"],
)
def test_no_surge_where_a_rollout_would_have_none(stage, strategy):
    assert_moved_without_a_surge(stage, lone_replica(stage, spec={"strategy": strategy}))


def test_no_surge_with_a_disk_that_one_node_mounts(stage):
    assert_moved_without_a_surge(stage, lone_replica(stage, pod_spec=stage.disk("web")))


def test_nor_if_others_may_only_read_it(stage):
    disk = stage.disk("web")
    stage.patch("PersistentVolume", "web", spec={"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]})
    assert_moved_without_a_surge(stage, lone_replica(stage, pod_spec=disk))


def test_nor_with_a_disk_that_the_pod_names_itself(stage):
    disk = {"volumes": [{"name": "disk", "gcePersistentDisk": {"pdName": "web"}}]}
    assert_moved_without_a_surge(stage, lone_replica(stage, pod_spec=disk))


def test_no_surge_in_a_disposable_namespace(stage):
    assert_moved_without_a_surge(stage, lone_replica(stage), allow={"*:default"})


def test_no_surge_that_a_hard_spread_would_leave_pending(real):
    spread = {"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    blue = real.pool("blue", labels={"rack": "r1"})
    real.app("web", pod_spec={"topologySpreadConstraints": [spread]})
    real.pool("green", labels={"rack": "r1"})
    real.pool("gpu", labels={"rack": "r2"}, taints=[Taint("gpu", "only")])
    assert_moved_without_a_surge(real, blue, timeout=45)


def test_a_disk_that_many_nodes_mount_does_not_prevent_it(stage):
    lone_replica(stage, pod_spec=stage.disk("web", mode="ReadWriteMany")).delete()
    assert stage.box.fewest_ready("web") == 1


def test_no_surge_against_a_pod_autoscaler(stage):
    blue = lone_replica(stage)
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 4}
    stage.create("HorizontalPodAutoscaler", "web", spec=spec)
    assert_moved_without_a_surge(stage, blue)


@pytest.mark.parametrize(
    "marks",
    [
        {"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:default/web"}},
        {"labels": {"kustomize.toolkit.fluxcd.io/name": "shop"}},
    ],
    ids=["Argo CD", "Flux"],
)
def test_no_surge_against_gitops(stage, marks):
    blue = lone_replica(stage)
    stage.patch("Deployment", "web", metadata=marks)
    assert_moved_without_a_surge(stage, blue)


# Load balancers


def seconds_excluded_before_removal(stage):
    """Shrink blue by a node, and return how long the node bore the label until the cloud heard."""
    blue = stage.pool("blue", 3)
    stage.app("web", 3)

    def excluded():
        if any("deleteMachines" in write for write in stage.box.writes()):
            return []
        return [n for n, node in stage.nodes().items() if EXCLUDED in node["metadata"]["labels"]]

    seconds = stage.record(excluded)
    before = set(stage.box.machines("blue"))
    blue.scale(2)
    (gone,) = before - set(stage.box.machines("blue"))
    assert all(nodes in ([], [gone]) for nodes in seconds)
    return seconds.count([gone])


@pytest.mark.parametrize("stage", ["aks"], indirect=True)
def test_a_node_leaves_the_load_balancers_a_minute_before_its_machine_goes(stage):
    stage.box.add_load_balancer("web")
    assert seconds_excluded_before_removal(stage) >= 59


@pytest.mark.parametrize("stage", ["aks"], indirect=True)
def test_a_drained_node_stays_a_target_if_the_only_backend_stays_on_it(stage):
    blue = stage.pool("blue")
    stage.app("edge", labels={"cluster.x-k8s.io/drain": "skip"})
    spec = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": [{"port": 80}]}
    stage.create("Service", "edge", spec=spec | {"selector": {"app": "edge"}})
    stage.pool("green")
    blue.drain()
    assert not any(EXCLUDED in node["metadata"]["labels"] for node in stage.nodes().values())


def test_with_no_load_balancer_it_goes_at_once(stage):
    stage.create("Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
    assert seconds_excluded_before_removal(stage) == 0


# Which machines a shrink takes


@pytest.mark.parametrize("trouble", ["cordon", "break_node"])
def test_a_shrink_takes_idle_nodes_first_even_from_one_zone(stage, trouble):
    blue = stage.pool("blue", 6)
    zones = {
        name: node["metadata"]["labels"]["topology.kubernetes.io/zone"]
        for name, node in stage.nodes().items()
    }
    idle = {name for name, zone in zones.items() if zone == min(zones.values())}
    for node in idle:
        getattr(stage, trouble)(node)
    stage.app("web", 4)
    blue.scale(6 - len(idle))
    assert set(stage.box.machines("blue")) == zones.keys() - idle
    assert stage.box.fewest_ready("web") == 4


@pytest.mark.parametrize("index", [0, -1])
def test_a_shrink_spares_a_node_that_is_marked_to_stay(stage, index):
    blue = stage.pool("blue", 3)
    node = sorted(stage.box.machines("blue"))[index]
    mark = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    stage.patch("Node", node, metadata={"annotations": mark})
    blue.scale(1)
    assert stage.box.machines("blue") == [node]


@pytest.mark.parametrize("index", [0, -1])
def test_a_shrink_spares_the_node_of_a_pod_that_is_marked_to_stay(stage, index):
    blue = stage.pool("blue", 3)
    node = sorted(stage.box.machines("blue"))[index]
    others = set(stage.box.machines("blue")) - {node}
    stage.cordon(*others)
    stage.app("trainer", annotations={"karpenter.sh/do-not-disrupt": "true"})
    stage.cordon(*others, on=False)
    blue.scale(1)
    assert stage.box.machines("blue") == [node]


# Pools that have been replaced


def sizes_after_a_night(box):
    box.open_cluster().scale_to_zero(ALL)
    box.open_cluster().restore(ALL)
    return {pool: len(box.machines(pool)) for pool in box.pools()}


def test_a_replaced_pool_does_not_wake_with_the_others(stage):
    stage.pool("blue", 2).replace(PoolSpec("green"))
    assert sizes_after_a_night(stage.box) == {"blue": 0, "green": 2}


def test_it_wakes_by_name_and_is_then_a_pool_like_any_other(stage):
    stage.pool("blue", 2).replace(PoolSpec("green"))
    stage.box.open_pool("blue").restore()
    assert len(stage.box.machines("blue")) == 2
    assert sizes_after_a_night(stage.box) == {"blue": 2, "green": 2}


def test_a_pool_that_was_only_parked_wakes_with_the_others(stage):
    stage.pool("green", 2)
    stage.pool("blue", 2).scale_to_zero()
    assert sizes_after_a_night(stage.box) == {"blue": 2, "green": 2}
