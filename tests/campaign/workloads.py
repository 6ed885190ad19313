"""What runs in a cluster. Each function of `WEIGHTS` adds one workload to the pools there are."""

from dataclasses import dataclass

from nodepools.testing._kubernetes.kinds import manifest, path_of
from nodepools.testing._kubernetes.objects import dig
from tests.campaign.world import FOREIGN_LABELS

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


@dataclass(frozen=True)
class App:
    name: str
    replicas: int
    floor: int
    """The fewest Ready pods that its budget, or else its pace, allows."""
    is_choosy: bool = False
    """Whether nodes that have room for the others may have none for it."""
    has_operator: bool = False
    has_budget: bool = False


def add(world, name, replicas, *, floor=None, is_choosy=False, **options):
    world.box.add_workload(name, replicas=replicas, **options)
    has_budget = not options.keys().isdisjoint(("max_unavailable", "min_available"))
    floor = replicas - 1 if floor is None else floor
    world.apps[name] = App(name, replicas, floor, is_choosy, has_budget=has_budget)
    world.tell(f"{name}: {replicas} {options}")


def web(world):
    add(world, "web", 3, max_unavailable=1)


def unbudgeted(world):
    add(world, "api", world.dice.choice([2, 4]))


def zonal_stateful_set(world):
    claim = {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}
    claim["spec"]["resources"] = {"requests": {"storage": "1Gi"}}
    spec = {
        "volumeClaimTemplates": [claim],
        "podManagementPolicy": world.dice.choice(["OrderedReady", "Parallel"]),
    }
    replicas, budget = world.dice.choice([2, 3]), world.dice.choice([None, 1])
    add(world, "db", replicas, is_choosy=True, kind="StatefulSet", spec=spec, **_budget(budget))
    for pod in world.pods_of("db"):
        zone = world.store.get("Node", "", pod.node).labels[ZONE]
        volume = world.store.get("PersistentVolumeClaim", "default", f"data-{pod.name}")
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        world.kubernetes.request(
            "PATCH",
            f"/api/v1/persistentvolumes/{volume['spec']['volumeName']}",
            {"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}},
        )


def operators_pods(world):
    owner = {"apiVersion": "example.com/v1", "kind": "Broker", "name": "broker", "uid": "broker"}
    metadata = {"labels": {"app": "broker"}, "ownerReferences": [owner | {"controller": True}]}
    names, lag = (
        [f"broker-{index}" for index in range(3)],
        world.seconds(world.dice.choice([1, 20])),
    )

    def create(name):
        if "broker" in world.apps:
            pod = manifest("Pod", name, "default", spec={"containers": [{"name": "app"}]})
            pod["metadata"] |= metadata
            world.store.create(pod)

    def reconcile(change):
        if change.before and change.after.name in names:
            _report_a_stop(world, change.before, change.after)
        if change.gone and change.after.name in names:
            world.box.after(lag, lambda: create(change.after.name))

    world.apps["broker"] = App("broker", 3, 2, has_operator=True)
    with world.timeline.lock:
        for name in names:
            create(name)
    world.store.listeners.append(reconcile)
    world.timeline.wait_for(lambda: world.serving("broker") == 3, "the operator's pods")


def _report_a_stop(world, before, pod):
    """As its kubelet would. The sandbox's kubelets record no events."""
    if pod.node and pod.is_terminating and not before.is_terminating:
        about = {"involvedObject": {"name": pod.name, "uid": pod.uid}, "source": {"host": pod.node}}
        event = manifest("Event", f"{pod.name}.{pod.uid}", "default", reason="Killing", **about)
        world.box.after(0, lambda: world.store.create(event))


def job(world):
    """It is no app: nobody waits for it."""
    seconds = world.dice.choice(["never", f"{world.seconds(100):.1f}"])
    annotations = {"sandbox.nodepools.dev/run-seconds": seconds}
    world.box.add_workload("report", kind="Job", replicas=2, annotations=annotations)


def daemon_set(world):
    world.box.add_workload("agent", kind="DaemonSet")


def lone_replica(world):
    recreates = {"spec": {"strategy": {"type": "Recreate"}}}
    add(world, "cart", 1, floor=1, **world.dice.choice([{}, {"min_available": 1}, recreates]))


def spread(world):
    rule = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **_alike(world, "search")}
    options = _budget(world.dice.choice([None, 1]))
    add(
        world,
        "search",
        4,
        is_choosy=True,
        pod_spec={"topologySpreadConstraints": [rule]},
        **options,
    )


def anti_affinity(world):
    rule = _alike(world, "cache") | {"topologyKey": HOSTNAME}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}
    add(world, "cache", 2, is_choosy=True, pod_spec={"affinity": apart})


def tight_room(world):
    """Each pod needs a node of its own."""
    nodes = len(world.store.all("Node"))
    add(world, "batch", min(nodes, world.dice.choice([2, 3, 4])), is_choosy=True, cpu="2100m")


def pinned(world):
    if any(FOREIGN_LABELS.items() <= node.labels.items() for node in world.store.all("Node")):
        add(world, "etl", 2, is_choosy=True, node_selector=FOREIGN_LABELS)


WEIGHTS = {
    unbudgeted: 2,
    zonal_stateful_set: 4,
    operators_pods: 3,
    job: 2,
    daemon_set: 1,
    lone_replica: 4,
    spread: 3,
    anti_affinity: 1,
    tight_room: 3,
    pinned: 2,
}
BY_TOPOLOGY = (spread, anti_affinity)


def _budget(max_unavailable):
    return {"max_unavailable": max_unavailable} if max_unavailable else {}


def _alike(world, app):
    key = world.dice.choice([HOSTNAME, ZONE])
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


class FailingReplacements:
    """Makes the kubelets fail the new pods of some apps, until that is mended."""

    def __init__(self, world):
        self._world, self._reasons = world, {}
        self._kubelets = world.kubernetes._stand_ins.kubelets
        self._start, self._kubelets._start = self._kubelets._start, self._start_or_fail

    @property
    def are_failing(self):
        return bool(self._reasons)

    def spoil(self, app, reason):
        self._reasons[app] = reason

    def mend(self):
        with self._world.timeline.lock:
            apps, self._reasons = self._reasons, {}
            for pod in (pod for app in apps for pod in self._world.pods_of(app) if pod.node):
                self._report(pod, None)

    def _start_or_fail(self, pod):
        if not (reason := self._reasons.get(pod.labels.get("app"))):
            self._start(pod)
        elif pod.is_active and not dig(pod, "status.containerStatuses"):
            self._report(pod, [{"name": "app", "state": {"waiting": {"reason": reason}}}])

    def _report(self, pod, containers):
        patch = {"status": {"containerStatuses": containers}}
        self._world.kubernetes.request("PATCH", f"{path_of(pod)}/status", patch)
        if not containers:
            self._kubelets.observe(pod)
