"""A node's own way out: the cordon before its pods go, and what it waits for after."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

from nodepools._drain.baseline import key_of, owner_in
from nodepools._drain.plan import health
from nodepools._drain.plan.backends import load_balancer_delay
from nodepools._drain.plan.simulation import Simulation, is_put_there
from nodepools._drain.run.patches import Patch, unsurge
from nodepools._drain.run.queue import WaitReason
from nodepools._kube import Node, Pod, Ref, Workload
from nodepools._kube.nodes import CORDON_FORMAT, EXCLUSION_LABEL, Cordon, cordon_patch
from nodepools._kube.quantities import moment
from nodepools._kube.workloads import Surge, surge_patch
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed
from nodepools.events import Changed, NodeCordoned

# The scheduler may bind a pod that it placed just before it saw the cordon.
_SETTLE = 1.0
_DETACH_PATIENCE = 120.0


def is_recorded(sim: Simulation, node: Node, now: float) -> bool:
    """Whether its cordon has the count of every workload that is to be moved off it."""
    if node.cordon is None or node.cordon.v < CORDON_FORMAT:
        return False
    counts, moving = node.cordon.ready_before, _moving(sim, node, now)
    return all(key_of(owner) in counts and not _has_gained(sim, owner) for owner in moving)


def heirs(sim: Simulation, nodes: list[Node], short: Iterable[Ref]) -> list[Node]:
    """Return a node to take over the counts that have gone with others, as by an autoscaler."""
    homes, present = sim.baseline.homes, sim.snapshot.nodes.items.keys()
    orphans = (owner for owner in short if not present >= homes.get(owner, set()))
    recorded = [node.cordon.ready_before for node in nodes if node.cordon]
    lost = [owner for owner in orphans if not any(key_of(owner) in each for each in recorded)]
    if not (lost and nodes):
        return []
    for owner in lost:
        homes[owner].add(nodes[0].name)
    return [nodes[0]]


def was_short(sim: Simulation, owner: Ref) -> bool:
    """Whether it was counted while some of its pods were not Ready."""
    return owner in sim.baseline.ready and sim.baseline.ready[owner] < sim.replicas(owner)


def _has_gained(sim: Simulation, owner: Ref) -> bool:
    """A pod that was only starting must not stand in for the last one that is moved."""
    return was_short(sim, owner) and _ready_count(sim, owner) > sim.baseline.ready[owner]


def cordons(sim: Simulation, nodes: Iterable[Node], now: float) -> list[Patch]:
    """Cordon nodes, or bring the records on those that are up to date."""
    residents = defaultdict(list)
    for owner, homes in sim.baseline.homes.items():
        for name in homes:
            residents[name].append(owner)
    ready_before = cache(partial(_ready_before, sim))
    return [_cordon(sim, node, residents[node.name], ready_before, now) for node in nodes]


def _cordon(
    sim: Simulation, node: Node, earlier: list[Ref], ready_before: Callable[[Ref], int], now: float
) -> Patch:
    snapshot, baseline = sim.snapshot, sim.baseline
    snapshot.check()
    pods = [pod for pod in snapshot.pods_on(node.name) if not pod.finished]
    once = [pod.uid for pod in pods if sim.may_return(pod)]
    record = Cordon(sim.request.purpose, now, node.unschedulable)
    if node.standing_cordon:
        record = node.standing_cordon
        unlisted = [pod.uid for pod in pods if record.v == 1 and is_put_there(pod)]
        once = [*record.evict_once, *unlisted]
    moving = _moving(sim, node, now)
    owners = sorted({*moving, *earlier})
    record = record._replace(
        evict_once=tuple(once),
        ready_before={key_of(owner): ready_before(owner) for owner in owners},
        unplaced=tuple(key_of(owner) for owner in owners if owner in baseline.unplaced),
        api_versions={
            **record.api_versions,
            **{o.kind: api for o in owners if (api := baseline.api_versions.get(o.kind))},
            **{owner.kind: pod.owner_api for owner, pod in moving.items() if pod.has_operator},
        },
        labelled=bool(node.cordon and node.cordon.labelled),
        v=CORDON_FORMAT,
    )
    return Patch(
        node, cordon_patch(record), None if node.standing_cordon else NodeCordoned(node.name)
    )


def _moving(sim: Simulation, node: Node, now: float) -> dict[Ref, Pod]:
    pods = (pod for pod in sim.snapshot.pods_on(node.name) if sim.must_leave(pod, now))
    return {pod.owner: pod for pod in pods if pod.live and sim.comes_back(pod)}


def _ready_before(sim: Simulation, owner: Ref) -> int:
    earlier = (sim.baseline.ready, sim.others.ready_before)
    return max(_ready_count(sim, owner), *(each.get(owner, 0) for each in earlier))


def _ready_count(sim: Simulation, owner: Ref) -> int:
    snapshot, baseline = sim.snapshot, sim.baseline

    def is_dependable(pod: Pod) -> bool:
        """After the first count, one that flaps or that an operator adds may not last."""
        ready_at = moment(pod.ready_changed) or 0
        is_back = pod.name in snapshot.restarts.stops_of(owner)
        is_expected = is_back or snapshot.workload(owner) or baseline.may_have_counted(pod)
        return ready_at <= baseline.since or bool(is_expected and health.is_first_start(pod))

    pods = (pod for pod in snapshot.replicas_of(owner) if pod.ready and pod.live)
    pods = (pod for pod in pods if not health.is_on_dead_node(snapshot, pod))
    return sum(owner not in baseline.ready or is_dependable(pod) for pod in pods)


def mark_empty(sim: Simulation, node: Node, now: float, *, is_empty: bool = True) -> Patch | None:
    """Note on an emptied node when its waits began.

    A storage driver's own node counts as emptied of volumes while the driver is still there.
    """
    balanced = is_empty and load_balancer_delay(sim) is not None
    if node.cordon is None:
        return None
    if balanced and EXCLUSION_LABEL not in node.labels:
        patch = cordon_patch(node.cordon._replace(emptied_at=now, labelled=True))
        return Patch(node, patch, Changed(node.ref, "take it out of load balancers"))
    if node.cordon.emptied_at is None and (balanced or attached(sim, node)):
        return Patch(node, cordon_patch(node.cordon._replace(emptied_at=now)), None)
    return None


def mark_missing(sim: Simulation, node: Node, *, add: bool) -> Patch | None:
    """Keep on a node since when its workloads lack a pod, for a call that does not wait."""
    if node.cordon is None:
        return None
    keys = node.cordon.ready_before if add else node.cordon.missing_since
    since = sim.baseline.missing_since
    current = {key: since[owner] for key in keys if (owner := owner_in(key)) in since}
    if current == node.cordon.missing_since:
        return None
    return Patch(node, cordon_patch(node.cordon._replace(missing_since=current)), None)


def surge(sim: Simulation, pod: Pod) -> Patch:
    workload = sim.snapshot.workloads["Deployment"].items[pod.owner]
    record = Surge(workload.replicas, sim.snapshot.nodes.items[pod.node].uid)
    event = Changed(workload.ref, "add a replica")
    return Patch(workload, surge_patch(record), event, optional=not sim.policy.surge)


def spent_surges(sim: Simulation, surged: Sequence[Workload], now: float) -> Iterator[Patch]:
    """Take back each added replica that has served its purpose, whichever call added it."""
    if not surged:
        return
    names = {node.uid: node.name for node in sim.snapshot.nodes.items.values()}
    for workload in surged:
        home = names.get(workload.surge.node_uid) if workload.surge else None
        if home is None or (home in sim.departing and not _in_use(sim, workload, home, now)):
            yield unsurge(workload)


def _in_use(sim: Simulation, workload: Workload, home: str, now: float) -> bool:
    if not workload.is_surged or workload.key in sim.snapshot.unsurged:
        return False
    pods = sim.snapshot.pods_of(workload.key)
    first = [pod for pod in pods if pod.node == home and sim.must_leave(pod, now)]
    # Until its ReplicaSet has seen the first pod go, it might choose the second to scale down by.
    has_seen = sum(pod.live for pod in pods) >= workload.replicas
    return any(pod.live or not has_seen for pod in first)


def last_wait(sim: Simulation, node: Node, now: float) -> WaitReason | None:
    """Return what a node that has lost its pods still waits for."""
    if node.cordon is None or not node.unschedulable:
        return WaitReason(FindingCode.NOT_CORDONED, "its cordon")
    if abs(now - node.cordon.at) < _SETTLE:  # Another machine's clock may have set it.
        return WaitReason(FindingCode.SETTLING, "the scheduler to see its cordon")
    for workload in sim.snapshot.surged():
        if workload.surge and workload.surge.node_uid == node.uid:
            return WaitReason(FindingCode.SURGE, f"{workload.key.title} to be scaled back")
    waited = _empty_for(node, now)
    if waited < _DETACH_PATIENCE and (volumes := attached(sim, node)):
        return WaitReason(
            FindingCode.VOLUME_ATTACHED, f"the volume {listed(volumes)} to be detached"
        )
    delay = load_balancer_delay(sim)
    if delay is not None and (mark_empty(sim, node, now) or waited < delay):
        return WaitReason(FindingCode.LOAD_BALANCER, "load balancers to let go of it")
    return None


def detaching(sim: Simulation, now: float) -> str:
    """Return a volume that its driver has yet to take off a departing node."""
    nodes = (n for n in sim.departing_nodes() if _empty_for(n, now) < _DETACH_PATIENCE)
    return next((volume for node in nodes for volume in attached(sim, node)), "")


def _empty_for(node: Node, now: float) -> float:
    emptied_at = node.cordon and node.cordon.emptied_at
    return 0 if emptied_at is None else now - emptied_at


def attached(sim: Simulation, node: Node) -> list[str]:
    """Return the volumes that are attached to a node for no pod that stays there."""
    snapshot = sim.snapshot
    here = snapshot.attached_to(node.name)
    if not here or node.silent:
        return []
    pods = (pod for pod in snapshot.pods_on(node.name) if not pod.finished)
    return sorted(here - {volume.key for pod in pods for volume in snapshot.volumes_of(pod)} - {""})


def still_attached(node: Node, volumes: list[str]) -> Finding:
    return Finding(
        FindingCode.VOLUME_ATTACHED,
        f"The volume {listed(volumes)} was still attached to {node.name} after "
        f"{_DETACH_PATIENCE:g} s. Its next pod may take several minutes to start.",
        (node.ref, *(f"persistentvolume/{name}" for name in volumes)),
        "See to its CSI driver.",
    )
