"""The workloads on some nodes, each with what a drain of those nodes would hold against it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from nodepools._drain.baseline import Baseline
from nodepools._drain.plan import annotations, blockers
from nodepools._drain.plan.caller import Caller
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._drain.plan.usage import Resources
from nodepools._drain.request import DrainRequest
from nodepools._kube import Pod, Ref
from nodepools._model.contents import Outlook, WorkloadInfo
from nodepools._model.findings import Finding

_STATIC = "StaticPod"
_URGENCY = {outlook: rank for rank, outlook in enumerate(Outlook)}


@dataclass
class _Presence:
    pods: list[Pod] = field(default_factory=list)
    pools: list[str] = field(default_factory=list)
    outlooks: set[Outlook] = field(default_factory=set)
    blockers: dict[Finding, None] = field(default_factory=dict)


class Census:
    """Takes one pool at a time, as if that alone were to go."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._snapshot = snapshot
        self._now = now
        self._caller = Caller.identify()
        self._found: dict[Ref, _Presence] = defaultdict(_Presence)

    def add(self, pool: str, nodes: Collection[str], request: DrainRequest) -> None:
        snapshot = self._snapshot
        snapshot.baseline = Baseline()  # A simulation leaves its judgements there.
        sim = Simulation(snapshot, request, self._now)
        against: dict[str, list[Finding]] = defaultdict(list)
        for finding in dict.fromkeys(each for each in self._objections(sim) if each.blocking):
            for subject in finding.objects:
                against[subject].append(finding)
        pods = (pod for node in nodes for pod in snapshot.pods_on(node) if not pod.finished)
        for key, here in _by_workload(pods).items():
            snapshot.check()
            presence = self._found[key]
            presence.pods += here
            presence.pools.append(pool)
            presence.outlooks.add(_outlook(sim, max(here, key=lambda pod: pod.live)))
            for subject in self._subjects(here):
                presence.blockers |= dict.fromkeys(against.get(subject, ()))

    def rows(self) -> list[WorkloadInfo]:
        """Return the blocked first and those that stay last, and otherwise the largest first."""
        snapshot = self._snapshot
        static = _by_workload(filter(annotations.is_mirror, snapshot.pods.items.values()))
        rows = [
            self._row(key, presence, static.get(key) or snapshot.pods_of(key))
            for key, presence in self._found.items()
        ]
        return sorted(rows, key=_importance)

    def _objections(self, sim: Simulation) -> Iterator[Finding]:
        yield from blockers.to_emptying(sim, self._caller)
        for pods in sim.evictees.values():
            for pod in {_likeness(pod): pod for pod in pods}.values():
                sim.snapshot.check()
                yield from blockers.to_evicting(sim, pod, sim.snapshot.budgets_of(pod))
        if not all(node.standing_cordon for node in sim.departing_nodes()):
            yield from blockers.to_taking_room(sim)

    def _subjects(self, pods: Iterable[Pod]) -> list[str]:
        """Return what a finding about these pods may name. One about a disk names no workload."""
        owners = map(str, dict.fromkeys(pod.owner for pod in pods))
        volumes = (
            volume for pod in pods if pod.claims for volume in self._snapshot.volumes_of(pod)
        )
        return [*owners, *(f"persistentvolume/{volume.key}" for volume in volumes)]

    def _row(self, key: Ref, presence: _Presence, everywhere: Collection[Pod]) -> WorkloadInfo:
        snapshot = self._snapshot
        snapshot.check()
        workload, live = snapshot.workload(key), [pod for pod in everywhere if pod.live]
        unlike = {tuple(pod.labels.items()): pod for pod in presence.pods}.values()
        budgets = {each.key: each for pod in unlike for each in snapshot.budgets_of(pod)}.values()
        outlook = min(presence.outlooks, key=_URGENCY.__getitem__)
        requested = Resources.requested_by(presence.pods)
        return WorkloadInfo(
            id=str(key),
            kind=key.kind,
            namespace=key.namespace,
            name=key.name,
            pools=tuple(presence.pools),
            replicas_here=len(presence.pods),
            replicas=workload.replicas if workload else len(live),
            ready=sum(pod.ready for pod in live),
            outlook=Outlook.BLOCKED if presence.blockers else outlook,
            cpu=requested.cpu,
            memory=requested.memory,
            gpus=requested.gpus,
            budget=", ".join(sorted(each.rule for each in budgets)) or None,
            disruptions_allowed=min((each.allowed for each in budgets), default=None),
            blockers=tuple(presence.blockers),
        )


def _by_workload(pods: Iterable[Pod]) -> Mapping[Ref, list[Pod]]:
    """A kubelet names a static pod after its node, and those of all nodes are one workload."""
    found = defaultdict(list)
    for pod in pods:
        if annotations.is_mirror(pod):
            found[Ref(_STATIC, pod.namespace, pod.name.removesuffix(f"-{pod.node}"))].append(pod)
        else:
            found[pod.owner].append(pod)
    return found


def _likeness(pod: Pod) -> tuple[object, ...]:
    """What tells the pods of one workload apart, as far as a blocker of their eviction goes."""
    marks = (*pod.labels.items(), *pod.annotations.items(), pod.critical)
    return marks, pod.ready, pod.phase, pod.finite, pod.ordinal, pod.claims, pod.local_volumes


def _outlook(sim: Simulation, pod: Pod) -> Outlook:
    if sim.belongs_to_node(pod) or annotations.is_skipped(pod):
        return Outlook.STAYS
    if sim.runs_to_its_end(pod):
        return Outlook.FINISHES
    if sim.comes_back(pod):
        return Outlook.MOVES
    return Outlook.RESTARTS if pod.finite and sim.is_replaced(pod) else Outlook.ENDS


def _importance(row: WorkloadInfo) -> tuple[object, ...]:
    stays = row.outlook is Outlook.STAYS
    return not row.blockers, stays, -row.gpus, -row.cpu, -row.memory, -row.replicas_here, row.id
