"""That a packing exists does not mean that the scheduler finds it, nor the other way round."""

import pytest

from nodepools import DrainPolicy
from nodepools._drain import Consent, DrainRequest
from nodepools._drain.plan.caller import Caller
from nodepools._drain.plan.planner import make_plan
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import Purpose

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
READY = {"conditions": [{"type": "Ready", "status": "True"}]}
DOUBT, NO_ROOM = "capacity-doubt", "no-capacity"


class Cluster:
    """A node is named for its pool and its zone, as `green-a2`. The pool blue is drained."""

    def __init__(self, **cpus):
        self.snapshot = Snapshot(lambda: None)
        self.snapshot.may_surge_in.add("shop")
        for name, cpu in cpus.items():
            name = name.replace("_", "-")
            labels = {HOST: name, ZONE: name.partition("-")[2][0]}
            status = READY | {"allocatable": {"cpu": cpu, "pods": 110}}
            self._add(self.snapshot.nodes, name, {"labels": labels}, status=status)

    def app(self, name, homes, cpu=1, *, labels=(), ports=(), **spec):
        container = {"name": "app", "resources": {"requests": {"cpu": cpu}}, "ports": list(ports)}
        spec["containers"], homes = [container], homes.split()
        deployment = {"replicas": len(homes), "template": {"spec": spec}}
        self._add(self.snapshot.workloads["Deployment"], name, {}, spec=deployment)
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-h"}
        meta = {
            "labels": {"app": name, "pod-template-hash": "h", **dict(labels)},
            "ownerReferences": [owner | {"controller": True}],
        }
        for index, home in enumerate(homes):
            fields = {"spec": spec | {"nodeName": home}, "status": READY | {"phase": "Running"}}
            self._add(self.snapshot.pods, f"{name}-{index}", meta, **fields)

    def findings(self, *, surge=False, **request):
        """Return the plan's findings, other than `single-replica`, as codes with their apps."""

        def is_blue(node):
            return node.name.startswith("blue")

        terms = DrainRequest(Purpose.DRAIN, is_blue, Consent(), DrainPolicy(surge=surge), **request)
        plan, _ = make_plan(Simulation(self.snapshot, terms, 1e9), (), Caller.identify(), 1e9)
        findings = (each for each in plan.findings if each.code != "single-replica")
        return {(f.code, name.rpartition("/")[2]) for f in findings for name in f.objects}

    @staticmethod
    def _add(store, name, meta, **fields):
        meta = {"name": name, "uid": name, "namespace": "shop", "resourceVersion": "1"} | meta
        store.offer(store.parse({"metadata": meta, **fields}))


def rule(kind, app, key=HOST):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def spread(labels, skew=1):
    rule = {"topologyKey": ZONE, "maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": labels}}]}


# Room that the scheduler may not find


@pytest.mark.parametrize(("cpu", "said"), [(4, {(DOUBT, "big")}), (5, set())])
def test_small_pods_may_use_up_the_gap_that_a_large_one_needs(cpu, said):
    cluster = Cluster(blue_a=9, green_a1=cpu, green_a2=cpu)
    cluster.app("big", "blue-a", 3)
    cluster.app("small", "blue-a blue-a blue-a blue-a")
    assert cluster.findings() == said


def test_pods_of_one_size_may_fill_the_nodes_to_the_brim():
    cluster = Cluster(blue_a=9, green_a1=3, green_a2=3)
    cluster.app("web", "blue-a blue-a blue-a")
    cluster.app("api", "blue-a blue-a blue-a")
    assert cluster.findings() == set()


@pytest.mark.parametrize(("cpu", "said"), [(18, {(DOUBT, "big")}), (24, set())])
def test_in_a_large_cluster_the_scheduler_levels_the_gaps_too(cpu, said):
    cluster = Cluster(blue_a=9999, **{f"green_a{n}": cpu for n in range(100)})
    cluster.app("big", "blue-a " * 20, 6)
    for number in range(300):
        cluster.app(f"small{number}", "blue-a " * 5)
    assert cluster.findings() == said


@pytest.mark.parametrize(
    ("priority", "said"), [(0, set()), (1000, {(DOUBT, "big")})], ids=["waits", "preempts"]
)
def test_a_new_node_makes_up_for_that_unless_the_pod_would_preempt(priority, said):
    cluster = Cluster(blue_a=9, green_a1=4, green_a2=4)
    cluster.app("big", "blue-a", 3, priority=priority)
    cluster.app("small", "blue-a blue-a blue-a blue-a")
    assert cluster.findings(provisions_nodes=True) == said


@pytest.mark.parametrize(("zone", "said"), [("a", {(DOUBT, "db")}), ("b", set())])
def test_pods_that_prefer_a_zone_may_fill_it(zone, said):
    cluster = Cluster(blue_a=99, green_a=20, green_b=40)
    cluster.app("db", "blue-a", 2, nodeSelector={ZONE: "a"})
    there = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    preferred = {REQUIRED.replace("required", "preferred"): [{"weight": 1, "preference": there}]}
    cluster.app("web", "blue-a " * 20, affinity={"nodeAffinity": preferred})
    assert cluster.findings() == said


@pytest.mark.parametrize("who_objects", ["web", "db"])
@pytest.mark.parametrize(("replicas", "said"), [(2, {(DOUBT, "db")}), (1, set())])
def test_a_rival_may_come_to_every_node_first(who_objects, replicas, said):
    rules = {who_objects: rule("podAntiAffinity", "db" if who_objects == "web" else "web")}
    cluster = Cluster(blue_a1=9, blue_a2=9, green_a1=9, green_a2=9)
    cluster.app("db", "blue-a1", 2, **rules.get("db", {}))
    cluster.app("web", "blue-a2 " * replicas, **rules.get("web", {}))
    assert cluster.findings() == said


@pytest.mark.parametrize(("cpu", "said"), [(2, {(DOUBT, "web")}), (3, set())])
def test_a_companion_may_land_where_there_is_no_room_beside_it(cpu, said):
    cluster = Cluster(blue_a=9, green_a1=9, green_a2=cpu)
    cluster.app("cache", "blue-a")
    cluster.app("web", "blue-a", 2, **rule("podAffinity", "cache"))
    assert cluster.findings() == said


@pytest.mark.parametrize(("cpu", "said"), [(2, {(DOUBT, "web")}), (4, set())])
def test_others_may_fill_a_zone_that_a_spread_needs(cpu, said):
    cluster = Cluster(blue_a=9, blue_b=9, green_a=5, green_b=cpu)
    cluster.app("web", "blue-a blue-b", 2, **spread({"app": "web"}))
    cluster.app("api", "blue-a blue-b")
    assert cluster.findings() == said


@pytest.mark.parametrize(("cpu", "said"), [(1, {("surge-unsafe", "web")}), (2, set())])
def test_no_surge_if_the_only_room_is_in_the_zone_that_the_first_pod_bars(cpu, said):
    cluster = Cluster(blue_a=9, green_a=9, green_b=cpu)
    cluster.app("web", "blue-a", 2, **rule("podAntiAffinity", "web", ZONE))
    assert cluster.findings(surge=True) == said


@pytest.mark.parametrize(
    ("held", "asked", "clash"),
    [
        ("0.0.0.0", "", True),
        ("", "127.0.0.1", True),
        ("127.0.0.1", "0.0.0.0", True),
        ("127.0.0.1", "127.0.0.1", True),
        ("127.0.0.1", "127.0.0.2", False),
    ],
)
def test_a_host_port_is_taken_on_the_address_that_it_names(held, asked, clash):
    cluster = Cluster(blue_a=9, green_a=9)
    cluster.app("tenant", "green-a", ports=[{"hostPort": 80, "hostIP": held}])
    cluster.app("web", "blue-a", ports=[{"hostPort": 80, "hostIP": asked}])
    assert cluster.findings() == ({(NO_ROOM, "web")} if clash else set())


# Room that it may find after all


@pytest.mark.parametrize(("policy", "said"), [("Always", {(NO_ROOM, "web")}), (None, set())])
def test_of_init_containers_only_a_sidecar_holds_its_port(policy, said):
    cluster = Cluster(blue_a=9, green_a=9)
    cluster.app("tenant", "green-a", ports=[{"hostPort": 80}])
    first = {"name": "first", "ports": [{"hostPort": 80}], "restartPolicy": policy}
    cluster.app("web", "blue-a", initContainers=[first])
    assert cluster.findings() == said


@pytest.mark.parametrize(("priority", "code"), [(-10, DOUBT), (0, NO_ROOM)])
def test_a_placeholder_makes_way_for_a_pod_that_shuns_it(priority, code):
    cluster = Cluster(blue_a=9, green_a=9)
    cluster.app("tenant", "green-a", priority=priority)
    cluster.app("web", "blue-a", **rule("podAntiAffinity", "tenant"))
    assert cluster.findings() == {(code, "web")}


@pytest.mark.parametrize(("home", "blocks"), [("blue-b", False), ("green-a", True)])
def test_a_spread_counts_the_pods_of_others_until_they_have_left(home, blocks):
    front = {"tier": "front"}
    cluster = Cluster(blue_b=9, green_a=9)
    cluster.app("tenant", "green-a", labels=front)
    cluster.app("api", home, labels=front)
    cluster.app("web", "blue-b", labels=front, **spread(front))
    said = cluster.findings()
    assert ((NO_ROOM, "web") in said, (DOUBT, "web") in said) == (blocks, not blocks)


@pytest.mark.parametrize(("skew", "code"), [(2, DOUBT), (1, NO_ROOM)])
def test_a_spread_counts_its_own_old_pods_in_a_zone_that_is_full(skew, code):
    cluster = Cluster(blue_1=9, blue_2=9, blue_3=9, green_1=9, green_2=9, green_3=0)
    cluster.app("web", "blue-1 blue-2 blue-2 blue-3 blue-3", **spread({"app": "web"}, skew))
    assert cluster.findings() == {(code, "web")}
