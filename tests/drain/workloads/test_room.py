"""Room counts only if the scheduler would use it, and is not denied where it would."""

from collections import Counter

import pytest

from nodepools import Autoscaling, BlockedError, PoolSpec, Taint

HOST = "kubernetes.io/hostname"
GPU = {"nvidia.com/gpu": "1"}
HERE, THERE = "us-central1-a", "us-central1-c"
on_gke = pytest.mark.parametrize("stage", ["gke"], indirect=True)


def rule(kind, app, topology=HOST):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


# Pools that may grow


def full_pool_that_may_grow(stage, need, *, suits):
    """Green's one node is full, so db needs a second of the same make."""
    blue = stage.pool("blue", zones=[HERE])
    spec, green = stage.asking({"cpu": "3"}), {"zones": [HERE]}
    if need == "zone":
        spec |= stage.disk("db", zone=HERE)
        green["zones"] = [HERE if suits else THERE]
    elif need == "gpu":
        spec = stage.asking({"cpu": "3"} | GPU)
        stage.give_gpu(*stage.box.machines("blue"))
        card = {"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": "1"}
        green["config"] = {"accelerators": [card]} if suits else {}
    elif need == "taint":
        spec["tolerations"] = [{"key": "team", "value": "search" if suits else "ads"}]
        green["taints"] = [Taint("team", "search")]
    elif not suits:
        green["config"] = {"imageType": "WINDOWS_LTSC_CONTAINERD"}
    stage.app("db", kind="StatefulSet", pod_spec=spec)
    stage.pool("green", autoscaling=Autoscaling(1, 3), **green)
    if need == "os" and not suits:
        stage.label_nodes("green", {"kubernetes.io/os": "windows"})
    if need == "gpu" and suits:
        stage.keep(lambda: [stage.give_gpu(node) for node in stage.box.machines("green")])
    tolerant = {"tolerations": [{"key": "team", "operator": "Exists"}]}
    stage.app("tenant", cpu="3", node_selector={"pool": "green"}, pod_spec=tolerant)
    return blue


@on_gke
@pytest.mark.parametrize("need", ["zone", "os", "gpu", "taint"])
def test_growth_is_no_room_if_the_new_nodes_would_not_suit(stage, need):
    blue = full_pool_that_may_grow(stage, need, suits=False)
    stage.assert_refused(blue, "no-capacity")
    stage.assert_waivable(blue, "no-capacity", "default/db")


@on_gke
@pytest.mark.parametrize("need", ["zone", "os", "gpu", "taint"])
def test_growth_is_room_if_they_would(stage, need):
    blue = full_pool_that_may_grow(stage, need, suits=True)
    stage.autoscaler("green")
    blue.delete()
    stage.assert_retired(db=1)


WINDOWS_POOLS = {
    "eks": {"nodegroup": {"amiType": "WINDOWS_CORE_2022_x86_64"}},
    "gke": {"config": {"imageType": "WINDOWS_LTSC_CONTAINERD"}},
    "aks": {"properties": {"osType": "Windows"}},
}
GPU_MACHINES = {
    "eks": "g5.xlarge",
    "gke": "g2-standard-4",
    "aks": "Standard_NC6s_v3",
    "ack": "ecs.gn7i-c8g1.2xlarge",
}


@pytest.mark.parametrize(("stage", "windows"), WINDOWS_POOLS.items(), indirect=["stage"])
def test_a_cloud_tells_the_os_of_a_pool_that_has_no_node(stage, windows):
    blue = stage.pool("blue")
    stage.app("web", 2)
    stage.pool("win", 0, autoscaling=Autoscaling(0, 3), **windows)
    assert "no-capacity" in stage.blockers(blue.plan("delete"))
    stage.pool("green", 0, autoscaling=Autoscaling(0, 3))
    assert not blue.plan("delete").blocked


@pytest.mark.parametrize("stage", ["ack"], indirect=True)
@pytest.mark.parametrize(("image", "blocks"), [("WindowsCore", True), ("AliyunLinux3", False)])
def test_ack_tells_it_by_the_image(stage, image, blocks):
    blue = stage.pool("blue")
    stage.app("web", 2)
    native = {"scaling_group": {"image_type": image}}
    spec = PoolSpec("other", size=0, autoscaling=Autoscaling(0, 3), native=native)
    blue.cluster.ensure_pool(spec)
    assert blue.plan("delete").blocked is blocks


@pytest.mark.parametrize(("stage", "machine_type"), GPU_MACHINES.items(), indirect=["stage"])
def test_each_cloud_tells_whether_such_a_pool_has_gpus(stage, machine_type):
    blue = stage.pool("blue")
    stage.give_gpu(*stage.box.machines("blue"))
    stage.app("model", pod_spec=stage.asking(GPU))
    stage.pool("plain", 0, autoscaling=Autoscaling(0, 3))
    assert "no-capacity" in stage.blockers(blue.plan("delete"))
    stage.pool("cards", 0, autoscaling=Autoscaling(0, 3), machine_type=machine_type)
    assert not blue.plan("delete").blocked


def test_a_parked_pool_is_no_room(stage):
    stage.pool("green", autoscaling=Autoscaling(0, 3)).scale_to_zero()
    blue = stage.pool("blue")
    stage.app("web", 2)
    stage.assert_refused(blue, "no-capacity")


def test_an_empty_pool_that_is_not_parked_is_room(stage):
    stage.pool("green", 0, autoscaling=Autoscaling(0, 3))
    blue = stage.pool("blue")
    stage.app("web", 2)
    stage.autoscaler("green")
    blue.delete()
    stage.assert_retired(web=2)


def one_of_two_pools_parked(stage, **budget):
    blue, green = stage.pool("blue"), stage.pool("green")
    dns = {"namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}}
    stage.app("coredns", 2, max_unavailable=1, **dns)
    stage.app("web", 2, **budget)
    green.scale_to_zero()
    return blue


def test_a_budget_cannot_count_on_the_pool_that_was_parked_before(stage):
    blue = one_of_two_pools_parked(stage, max_unavailable=1)
    stage.assert_refused(blue, "budget-starved", "scale_to_zero")


def test_with_no_such_budget_the_last_pool_is_parked_too(stage):
    one_of_two_pools_parked(stage).scale_to_zero(timeout=500)
    assert stage.nodes() == {}


def autoscaler_on(stage, pool):
    """Web can go only to green, which is empty."""
    blue = stage.pool("blue")
    stage.pool("system", taints=[Taint("system", "only")])
    spec = {"tolerations": [{"key": "system", "operator": "Exists"}]} if pool == "system" else {}
    with stage.closed("blue" if pool == "system" else "system"):
        labels = {"app.kubernetes.io/name": "cluster-autoscaler"}
        stage.app("cluster-autoscaler", namespace="kube-system", labels=labels, pod_spec=spec)
    stage.app("web", 2)
    stage.pool("green", 0, autoscaling=Autoscaling(0, 3))
    return blue


def test_growth_is_no_room_if_the_autoscaler_would_have_no_node(stage):
    stage.assert_refused(autoscaler_on(stage, "blue"), "no-capacity")


def test_growth_is_room_if_the_autoscaler_stays(stage):
    blue = autoscaler_on(stage, "system")
    stage.autoscaler("green")
    blue.delete()
    stage.assert_retired(web=2)


# Nodes that stay


def green_runs(stage, system):
    blue = stage.pool("blue")
    stage.app("web", 2)
    stage.pool("green", 2)
    stage.label_nodes("green", {"kubernetes.io/os": system})
    return blue


def test_windows_is_no_room_for_a_pod_that_runs_on_linux(stage):
    stage.assert_refused(green_runs(stage, "windows"), "no-capacity")


def test_linux_is(stage):
    green_runs(stage, "linux").delete()
    stage.assert_retired(web=2)


def test_a_waiver_keeps_the_pace_while_replacements_find_nodes(stage):
    blue = stage.pool("blue", labels={"disk": "fast"})
    stage.app("web", 4, node_selector={"disk": "fast"})
    stage.pool("green")
    relabel = stage.at_first_eviction(lambda: stage.label_nodes("green", {"disk": "fast"}))
    blue.delete(allow={"no-capacity"}, on_event=relabel)
    stage.assert_retired(web=4)
    assert stage.box.fewest_ready("web") == 3


def spread_over_hosts(real, replicas, otherwise):
    blue = real.pool("blue", 2)
    spread = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": otherwise}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    real.app("web", replicas, pod_spec={"topologySpreadConstraints": [spread]})
    real.pool("green", 2)
    return blue


@pytest.mark.parametrize(("replicas", "otherwise"), [(2, "DoNotSchedule"), (4, "ScheduleAnyway")])
def test_a_spread_that_can_be_met_or_ignored_is_no_obstacle(real, replicas, otherwise):
    spread_over_hosts(real, replicas, otherwise).delete(timeout=60)
    real.assert_retired(web=replicas)


def beside_a_daemon(real, daemon_on):
    blue = real.pool("blue")
    real.app("agent", kind="DaemonSet", node_selector=daemon_on)
    real.app("web", 2, pod_spec=rule("podAffinity", "agent"))
    real.pool("green")
    real.until_ready("agent", 1 if daemon_on else 2)
    return blue


def test_a_pod_cannot_leave_a_companion_that_runs_nowhere_else(real):
    real.assert_refused(beside_a_daemon(real, {"pool": "blue"}), "no-capacity")


def test_a_pod_finds_a_companion_that_runs_everywhere(real):
    beside_a_daemon(real, None).delete(timeout=60)
    real.assert_retired(web=2)


def replicas_in_one_rack(real, greens_rack):
    blue = real.pool("blue", labels={"rack": "r1"})
    real.app("web", 2, pod_spec=rule("podAffinity", "web", "rack"))
    real.pool("green", labels={"rack": greens_rack})
    return blue


def test_replicas_that_must_stay_together_cannot_change_racks_one_by_one(real):
    real.assert_refused(replicas_in_one_rack(real, "r2"), "no-capacity")


def test_they_can_move_within_their_rack(real):
    replicas_in_one_rack(real, "r1").delete(timeout=60)
    real.assert_retired(web=2)


@pytest.mark.parametrize("priority", ["system-cluster-critical", None])
def test_a_pod_follows_a_companion_that_moves_too(real, priority):
    blue = real.pool("blue")
    real.app("broker", kind="StatefulSet", pod_spec={"priorityClassName": priority})
    real.app("web", 2, pod_spec=rule("podAffinity", "broker"))
    real.pool("green")
    blue.delete(timeout=45)
    real.assert_retired(web=2, broker=1)


def rivals(real, who_objects, green_nodes):
    specs = {who_objects: rule("podAntiAffinity", "tenant" if who_objects == "web" else "web")}
    blue = real.pool("blue")
    real.app("web", 2, pod_spec=specs.get("web"))
    real.pool("green", green_nodes)
    real.app("tenant", node_selector={"pool": "green"}, pod_spec=specs.get("tenant"))
    return blue


@pytest.mark.parametrize("who_objects", ["web", "tenant"])
def test_a_rivals_node_is_no_room(real, who_objects):
    real.assert_refused(rivals(real, who_objects, 1), "no-capacity")


@pytest.mark.parametrize("who_objects", ["web", "tenant"])
def test_the_node_next_to_it_is(real, who_objects):
    rivals(real, who_objects, 2).delete(timeout=60)
    real.assert_retired(web=2, tenant=1)


def two_disks(real, slots):
    blue = real.pool("blue")
    for app in ("ledger", "index"):
        real.app(app, kind="StatefulSet", pod_spec=real.disk(app))
    real.pool("green")
    (node,) = real.box.machines("green")
    driver = {"name": "block.test", "nodeID": node, "allocatable": {"count": slots}}
    real.create("CSINode", node, spec={"drivers": [driver]})
    return blue


def test_a_node_takes_no_more_disks_than_it_can_attach(real):
    real.assert_refused(two_disks(real, slots=1), "no-capacity")


def test_it_takes_as_many(real):
    two_disks(real, slots=2).delete(timeout=60)
    real.assert_retired(ledger=1, index=1)


def outranking_a_tenant(real, green_nodes):
    real.create("PriorityClass", "urgent", value=500)
    blue = real.pool("blue")
    real.app("db", kind="StatefulSet", cpu="2500m", pod_spec={"priorityClassName": "urgent"})
    real.pool("green", green_nodes)
    real.app("tenant", cpu="2500m", min_available=1)
    return blue


@pytest.mark.parametrize("verb", ["delete", "scale_to_zero"])
def test_preempting_a_bystander_is_no_room(real, verb):
    real.assert_refused(outranking_a_tenant(real, 1), "no-capacity", verb)


def test_a_high_priority_does_no_harm_where_there_is_room(real):
    outranking_a_tenant(real, 2).delete(timeout=60)
    real.assert_retired(db=1)
    assert real.box.fewest_ready("tenant") == 1


# What a pod really asks for


def resize(real, app, *, wants, holds):
    ((name, pod),) = real.pods(app).items()
    held = {"cpu": holds}
    container = {"name": "app", "image": "app", "imageID": "", "ready": True, "restartCount": 0}
    container |= {"state": {"running": {}}, "allocatedResources": held}
    status = {"containerStatuses": [container | {"resources": {"requests": held}}]}
    if wants != holds:
        refusal = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
        status["conditions"] = [*pod["status"]["conditions"], refusal]
    real.patch("Pod", name, status=status)
    pod = real.get("Pod", name)
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = wants
    real.call("PUT", "Pod", name, pod, part="/resize")


@pytest.fixture
def half_full(real):
    """Db takes one of blue's four CPUs, and a tenant two of green's."""
    blue = real.pool("blue")
    real.app("db", kind="StatefulSet", cpu="1")
    real.pool("green")
    real.app("tenant", cpu="2", node_selector={"pool": "green"})
    return blue


@pytest.mark.parametrize(
    ("app", "wants", "holds"),
    [("tenant", "32", "2"), ("db", "3500m", "3500m")],
    ids=["a neighbour was refused more", "the mover grew past its template"],
)
def test_a_resize_that_takes_no_room_is_no_obstacle(real, half_full, app, wants, holds):
    resize(real, app, wants=wants, holds=holds)
    half_full.delete(timeout=60)
    real.assert_retired(db=1, tenant=1)


def test_a_neighbour_that_did_grow_takes_the_room(real, half_full):
    resize(real, "tenant", wants="3500m", holds="3500m")
    real.assert_refused(half_full, "no-capacity")


def test_a_resource_that_no_node_lists_is_left_to_whoever_hands_it_out(real):
    def schedule():
        nodes = sorted(real.nodes().keys() - set(real.box.cordoned()))
        for name, pod in real.pods("model").items():
            if nodes and not pod["spec"].get("nodeName"):
                binding = {"metadata": {"name": name}, "target": {"name": nodes[0]}}
                real.call("POST", "Pod", name, binding, part="/binding", unless=[404, 409])

    blue = real.pool("blue")
    real.keep(schedule)
    real.app("model", 2, pod_spec=real.asking({"slices.test/vram": "8"}) | {"schedulerName": "own"})
    real.pool("green")
    blue.delete(timeout=60)
    real.assert_retired(model=2)


def test_a_resource_that_only_the_departing_node_lists_is_missed(stage):
    blue = stage.pool("blue")
    stage.give_gpu(*stage.box.machines("blue"))
    stage.app("model", pod_spec=stage.asking(GPU))
    stage.pool("green")
    stage.assert_refused(blue, "no-capacity")


# New nodes


def prepare_nodes(stage, prepare, delay):
    """Do what a node's agent does: at once for the present nodes, and later for new ones."""
    ages = Counter(dict.fromkeys(stage.nodes(), delay))

    def step():
        for node in stage.nodes():
            if ages[node] == delay:
                prepare(node)
            ages[node] += 1

    stage.keep(step)


@pytest.mark.parametrize("delay", [0, 75])
def test_a_new_node_is_given_time_to_lose_its_start_up_taint(stage, delay):
    blue = stage.pool("blue", 2, taints=[Taint("network.test/not-ready", "true")])
    prepare_nodes(stage, lambda node: stage.patch("Node", node, spec={"taints": None}), delay)
    stage.app("web", 2)
    blue.replace(PoolSpec("green"), old="delete")
    stage.assert_retired(web=2)
    assert stage.box.fewest_ready("web") == 1


@pytest.mark.parametrize("delay", [0, 75])
def test_a_new_node_is_given_time_to_list_its_gpu(stage, delay):
    blue = stage.pool("blue", 2, machine_type="g4dn.xlarge")
    prepare_nodes(stage, stage.give_gpu, delay)
    stage.app("model", 2, pod_spec=stage.asking(GPU))
    blue.replace(PoolSpec("green"), old="delete")
    stage.assert_retired(model=2)
    assert stage.box.fewest_ready("model") == 1


# Rules that only look like obstacles


def test_a_high_priority_preempts_nobody_for_the_sake_of_anti_affinity(stage):
    blue = stage.pool("blue", 2)
    spec = rule("podAntiAffinity", "ctl") | {"priorityClassName": "high", "priority": 1000}
    stage.app("ctl", 2, pod_spec=spec)
    stage.pool("green", autoscaling=Autoscaling(1, 5))
    stage.app("web", node_selector={"pool": "green"})
    assert [finding.code for finding in blue.plan("delete").findings] == ["needs-growth"]


@on_gke
@pytest.mark.parametrize("key", ["topology.ebs.csi.aws.com/zone", "topology.gke.io/zone"])
@pytest.mark.parametrize(("zone", "blocks"), [(HERE, False), (THERE, True)])
def test_a_storage_drivers_own_label_is_read_as_the_zone(stage, key, zone, blocks):
    blue = stage.pool("blue", zones=[HERE])
    stage.label_nodes("blue", {key: HERE})
    stage.app("db", kind="StatefulSet", pod_spec=stage.disk("db", zone=HERE, zone_key=key))
    stage.pool("green", 0, autoscaling=Autoscaling(0, 3), zones=[zone])
    assert blue.plan("delete").blocked is blocks


# Budgets of pods that stay Pending


def members_in_two_zones(stage, stranded):
    """One member of `db` has its disk where no node stays."""
    blue = stage.pool("blue", 2, zones=[HERE, THERE])
    for ordinal in range(2):
        stage.disk(f"data-db-{ordinal}", zone=THERE if ordinal == stranded else HERE)
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {}}]}
    stage.app("db", 2, kind="StatefulSet", spec=claims, max_unavailable=1)
    stage.pool("green", zones=[HERE])
    return blue


@on_gke
@pytest.mark.parametrize("stranded", [0, 1])
def test_a_park_moves_the_member_that_has_a_place_before_the_one_that_has_none(stage, stranded):
    blue = members_in_two_zones(stage, stranded)

    blue.scale_to_zero(timeout=900)

    assert (stage.box.machines("blue"), stage.box.fewest_ready("db")) == ([], 1)


@on_gke
def test_a_budget_that_a_pod_with_no_place_keeps_shut_is_not_waited_for(stage):
    blue = members_in_two_zones(stage, stranded=1)
    stage.cordon(*stage.homes("db"))
    stage.remove("Pod", "db-1")
    stage.until(lambda: None in stage.homes("db"))
    stage.box.advance(60)

    with pytest.raises(BlockedError) as caught:
        blue.scale_to_zero(timeout=900)
    assert "budget-starved" in stage.blockers(caught.value)

    blue.scale_to_zero(timeout=900, allow={"budget-starved"})
    assert (stage.box.machines("blue"), stage.box.casualties()) == ([], [])


# Nodes that are yet to come


@pytest.mark.parametrize(
    "need", [rule("podAntiAffinity", "db"), {"cpu": "3"}], ids=["anti-affinity", "requests"]
)
def test_a_successor_that_is_too_small_is_refused_before_it_is_created(stage, need):
    blue = stage.pool("blue", 3)
    stage.app("db", 3, pod_spec=need if "affinity" in need else stage.asking(need))

    assert stage.blockers(blue.plan("replace", PoolSpec("green", size=2))) == {"no-capacity"}
    assert not blue.plan("replace", PoolSpec("green", size=3)).blocked


def test_a_successor_of_another_machine_type_may_be_large_enough(stage):
    blue = stage.pool("blue", 3)
    stage.app("db", 3, cpu="3")
    assert not blue.plan("replace", PoolSpec("green", size=1, machine_type="larger")).blocked


def test_a_node_that_someone_else_has_cordoned_holds_a_spread_to_one_pod_on_each_new_node(stage):
    blue = stage.pool("blue", 2)
    spread = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    stage.app("web", 4, pod_spec={"topologySpreadConstraints": [spread]})
    stage.pool("spare", 2)
    assert not blue.plan("replace").blocked

    stage.cordon(stage.box.machines("spare")[0])
    assert stage.blockers(blue.plan("replace")) == {"no-capacity"}


@pytest.mark.parametrize(("most", "blockers"), [(2, {"no-capacity"}), (3, set())])
def test_an_autoscaler_needs_room_for_a_node_for_each_pod_that_keeps_apart(stage, most, blockers):
    blue = stage.pool("blue", 3)
    stage.app("db", 3, pod_spec=rule("podAntiAffinity", "db"))
    stage.pool("green", 1, autoscaling=Autoscaling(1, most))
    assert stage.blockers(blue.plan("delete")) == blockers


@pytest.mark.parametrize(("least", "most", "is_blocked"), [(4, 8, False), (1, 2, True)])
def test_a_successor_is_as_large_as_its_bounds_make_it(stage, least, most, is_blocked):
    blue = stage.pool("blue", 3)
    stage.app("db", 3 if is_blocked else 4, cpu="3", wait=False)
    stage.box.advance(30)
    spec = PoolSpec("green", autoscaling=Autoscaling(least, most))
    assert blue.plan("replace", spec).blocked == is_blocked
