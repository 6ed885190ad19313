"""What runs on a pool, judged as the plan of its deletion judges it."""

import json

import pytest

from nodepools import AccessDeniedError, Autoscaling
from tests.inside import inside

PROTECTED = {"karpenter.sh/do-not-disrupt": "true"}


def blockers_of(rows):
    return {finding for row in rows for finding in row.blockers}


def blocking(plan):
    return {finding for finding in plan.findings if finding.blocking}


def test_replicas_budget_and_requests(box):
    blue = box.add_pool("blue", size=1)
    box.add_pool("green", size=2)
    box.add_workload("web", replicas=6, max_unavailable=2, cpu="250m", memory="1Gi")
    (web,) = blue.list_workloads()
    assert json.loads(json.dumps(web.to_dict())) == {
        "id": "deployment/default/web",
        "kind": "Deployment",
        "namespace": "default",
        "name": "web",
        "pools": ["blue"],
        "replicas_here": 2,
        "replicas": 6,
        "ready": 6,
        "outlook": "moves",
        "cpu": 0.5,
        "memory": 2 * 2**30,
        "gpus": 0,
        "budget": "maxUnavailable: 2",
        "disruptions_allowed": 2,
        "blockers": [],
    }
    (web,) = blue.cluster.list_workloads()
    assert (web.pools, web.replicas_here, web.cpu) == (("blue", "green"), 6, 1.5)
    assert box.writes() == box.cordoned() == []


def test_the_blockers_are_those_of_the_plan(box):
    blue = box.add_pool("blue", labels={"disk": "ssd"})
    box.add_workload("web", replicas=3, max_unavailable=1, cpu="1")
    box.add_workload("db", kind="StatefulSet", replicas=2, min_available=2)
    box.add_workload("picky", replicas=2, node_selector={"disk": "ssd"})
    box.add_workload("debug", kind="Pod")
    box.add_workload("scrap", kind="Pod", annotations={"pod.alpha.kubernetes.io/drain": "force"})
    box.add_workload("report", kind="Job")
    box.add_workload("fragile", kind="Job", spec={"backoffLimit": 0})
    box.add_workload("train", kind="Job", annotations=PROTECTED)
    box.add_workload("logs", kind="DaemonSet")
    box.add_workload("store", kind="DaemonSet", annotations=PROTECTED)
    box.add_pool("green")

    rows = blue.list_workloads()
    assert {row.name: [f.code for f in row.blockers] or row.outlook for row in rows} == {
        "db": ["budget-never"],
        "picky": ["no-capacity"],
        "debug": ["no-controller"],
        "fragile": ["job-fails"],
        "store": ["do-not-disrupt"],
        "web": "moves",
        "scrap": "ends",
        "report": "restarts",
        "train": "finishes",
        "logs": "stays",
    }
    assert blockers_of(rows) == blocking(blue.plan("delete"))
    assert [row.outlook for row in rows[:5]] == ["blocked"] * 5
    assert (rows[5].name, rows[-1].name) == ("web", "logs")
    assert (rows["logs"].replicas_here, rows["logs"].replicas) == (3, 6)
    both = blocking(blue.plan("delete")) | blocking(box.open_pool("green").plan("delete"))
    assert blockers_of(blue.cluster.list_workloads()) == both


@pytest.mark.parametrize("bounds", [None, Autoscaling(0, 5)])
def test_a_pool_that_can_grow_counts_as_room(gke, bounds):
    blue = gke.add_pool("blue", autoscaling=Autoscaling(1, 9))
    gke.add_workload("web", replicas=3)
    gke.add_pool("green", size=0, autoscaling=bounds)
    rows = blue.list_workloads()
    assert rows["web"].outlook == ("moves" if bounds else "blocked")
    assert blockers_of(rows) == blocking(blue.plan("delete"))


def test_a_hard_spread_is_judged_as_the_plan_judges_it(gke):
    blue = gke.add_pool("blue")
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    gke.add_workload("web", replicas=6, pod_spec={"topologySpreadConstraints": [spread]})
    gke.add_pool("green")
    assert blockers_of(blue.list_workloads()) == blocking(blue.plan("delete"))


def test_a_local_disk_blocks_the_workload_that_uses_it(gke, tmp_path):
    blue = gke.add_pool("blue", size=1)
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": gke.machines("blue")}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = common | {
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/mnt/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        "claimRef": {"namespace": "default", "name": "disk"},
    }
    claim = common | {"volumeName": "disk", "resources": {"requests": {"storage": "1Gi"}}}
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        made = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "disk"}, "spec": spec}
        (tmp_path / f"{kind}.json").write_text(json.dumps(made))
    gke.apply(tmp_path)
    mounted = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "disk"}}]}
    gke.add_workload("db", kind="StatefulSet", pod_spec=mounted)
    gke.add_pool("green")

    rows = blue.list_workloads()
    assert "local-data" in [finding.code for finding in rows["db"].blockers]
    assert blockers_of(rows) == blocking(blue.plan("delete"))


def test_the_static_pods_of_all_nodes_are_one_row(gke):
    blue = gke.add_pool("blue")
    gke.add_pool("green")
    mirror = {"kubernetes.io/config.mirror": "1"}
    for node in gke.machines("blue") + gke.machines("green"):
        gke.add_workload(f"proxy-{node}", kind="Pod", annotations=mirror, spec={"nodeName": node})
    (row,) = blue.list_workloads()
    assert (row.kind, row.name, row.outlook) == ("StaticPod", "proxy", "stays")
    assert (row.replicas_here, row.replicas, row.ready) == (3, 6, 6)


def reader_without(box, *denied):
    """Open `blue` as a user who may list everything else, and write nothing."""
    resources = {"nodes", "pods", "poddisruptionbudgets", "deployments", "statefulsets", "jobs"}
    resources |= {"persistentvolumes", "services", "daemonsets", "ingresses"}
    resources |= {f"{kind}webhookconfigurations" for kind in ("mutating", "validating")}
    rule = {"verbs": ["list"], "apiGroups": ["*"], "resources": sorted(resources - {*denied})}
    return box.open_pool("blue", kubeconfig=inside(box).kubernetes.kubeconfig_for("me", [rule]))


def test_a_missing_right_never_passes_for_a_clean_bill(gke):
    gke.add_pool("blue")
    gke.add_workload("report", kind="Job", spec={"backoffLimit": 0})
    gke.add_pool("green")
    rows = reader_without(gke).list_workloads()
    assert (rows["report"].outlook, rows.findings) == ("blocked", ())

    assert "may not list jobs" in str(reader_without(gke, "jobs").list_workloads()[:1])
    for resource in ("nodes", "pods", "poddisruptionbudgets"):
        with pytest.raises(AccessDeniedError, match=f"may not list {resource}"):
            reader_without(gke, resource).list_workloads()
    with pytest.raises(AccessDeniedError, match="pods"):
        reader_without(gke, "pods").list_nodes()


def test_machines_without_nodes_do_not_pass_for_idle(gke):
    blue = gke.add_pool("blue", size=1)
    inside(gke).kubernetes.remove_node(gke.machines("blue")[0])
    assert "none is a node" in str(blue.list_workloads())


def test_the_workloads_of_every_kind_of_pool_are_listed(sandbox):
    box, kinds = sandbox("eks"), ("asg", "karpenter", "managed")
    pools = {kind: box.add_pool("web", kind=kind, size=1, labels={"on": kind}) for kind in kinds}
    for kind in kinds:
        box.add_workload(kind, node_selector={"on": kind}, annotations=PROTECTED)

    rows = box.open_cluster().list_workloads()

    for kind, pool in pools.items():
        assert (rows[kind].pools, rows[kind].outlook) == ((pool.name,), "blocked")
        assert [row.name for row in pool.list_workloads()] == [kind]
