"""What a cluster's controllers made in the cloud. It is removed before the cluster, or named."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from nodepools._drain import Consent
from nodepools._engine import objects
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.objects import Collection, Item
from nodepools._engine.operation import accept
from nodepools._engine.teardown import kinds, rights
from nodepools._engine.teardown.contents import PODS, Contents, annotation, read_contents, right_to
from nodepools._engine.teardown.controllers import why_stranded
from nodepools._engine.teardown.kinds import Kind
from nodepools._engine.teardown.sweep import Sweep, sweep
from nodepools._engine.teardown.undo import Undo
from nodepools._kube.client import lacks_right
from nodepools._kube.quantities import moment
from nodepools._model.errors import AccessDeniedError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.results import Plan
from nodepools._model.values import listed
from nodepools._model.wording import Advice, Step, Verb, allow

ORPHANS = FindingCode.ORPHANED_LOAD_BALANCERS

_LONGEST_WAIT_FOR_ENDPOINT_GROUPS = 300.0
"""GKE collects them every two minutes, but never one that a backend service still uses."""
_MACHINES = (*kinds.MACHINES, kinds.NODE_CLASS)
_AFTERWARDS = "Delete that in the cloud afterwards."
_CLOUD_OPERATORS = {
    r".+\.services\.k8s\.aws": "AWS Controllers for Kubernetes",
    r".+\.cnrm\.cloud\.google\.com": "Config Connector",
    r"resources\.azure\.com": "Azure Service Operator",
    r"pkg\.crossplane\.io": "Crossplane",
    r"infrastructure\.cluster\.x-k8s\.io": "Cluster API",
}


class Leftovers:
    def __init__(self, cluster: ClusterScope, consent: Consent, undo: Undo) -> None:
        self._cluster = cluster
        self._consent = consent
        self._undo = undo
        self._served: set[str] = set()
        self._collections: dict[Kind, Collection | None] = {}
        self._planned: list[Item] = []
        self._spared: set[str] = set()
        """The UIDs of the objects that are left alone, and named."""
        self._unread: dict[Kind, Finding] = {}
        self._machines: list[Item] = []

    # Planning

    async def plan(self, contents: Contents) -> Plan:
        groups = (await objects.get(self._cluster, "/apis")).get("groups") or ()
        self._served = {each["groupVersion"] for group in groups for each in group["versions"]}
        balancers = await self._find(kinds.BALANCERS)
        backends = await self._find(kinds.BACKENDS)
        machines = await self._find(_MACHINES)
        disowned = self._disowned(machines)
        machines = self._machines = self._unspared(machines)
        findings = [
            *disowned,
            *await self._plan_balancers(balancers, backends),
            *await self._plan_machines(machines),
            *self._stranded(contents, [*balancers, *backends]),
            *self._stranded(contents, machines, together=True),
            *self._operators(),
        ]
        self._planned = self._unspared([*balancers, *backends, *machines])
        findings += await self._undo.plan(self._planned)
        steps = tuple(Step(f"delete {item}") for item in self._planned)
        return Plan(steps, (*findings, *self._unread.values()))

    async def snapshots(self) -> tuple[list[Item], list[Finding]]:
        found = await self._find([kinds.SNAPSHOT])
        unread = self._unread.pop(kinds.SNAPSHOT, None)
        return found, [unread] if unread else []

    async def _plan_balancers(self, balancers: list[Item], backends: list[Item]) -> list[Finding]:
        cluster, findings = self._cluster, []
        for right, items in (await rights.lacking(cluster, "delete", balancers)).items():
            why = f"this user may not delete {right.resource}"
            findings.append(self._orphans(items, why, right.missing().fix.rstrip(".")))
        for right, items in (await rights.lacking(cluster, "delete", backends)).items():
            why = f"this user may not delete {right.resource}"
            findings.append(self._named(items, why))
        if kinds.ENDPOINT_GROUP in self._unread:
            services = await objects.items(cluster, kinds.SERVICE.collections()[0])
            if backed := [s for s in services if annotation(s, kinds.ENDPOINT_GROUPS_OF_SERVICE)]:
                names = tuple(map(str, backed))
                message = f"The network endpoint groups of {listed(names)} may outlive the cluster."
                findings.append(Finding(FindingCode.STILL_BILLED, message, names, _AFTERWARDS))
        return findings

    def _disowned(self, machines: Sequence[Item]) -> list[Finding]:
        """Deleting a Node ends its machine only through Karpenter's finalizer or its claim."""
        claimed = {item["status.providerID"] for item in machines} - {None}
        nodes = [
            item
            for item in machines
            if item.collection.kind == kinds.NODE.name
            and "karpenter.sh/termination" not in (item["metadata.finalizers"] or ())
            and item["spec.providerID"] not in claimed
        ]
        return [self._named(nodes, "Karpenter has no hold on it")] if nodes else []

    async def _plan_machines(self, machines: list[Item]) -> list[Finding]:
        """All go or none: while its NodePool stays, Karpenter replaces a machine."""
        if not machines:
            return []
        if not self._unread.keys().isdisjoint(kinds.MACHINES):
            return [self._named(machines, "Karpenter's objects cannot be read")]
        needed = [*machines, Item(PODS, {})]
        if denied := await rights.lacking(self._cluster, "delete", needed):
            why = f"this user may not delete {listed(right.resource for right in denied)}"
            return [self._named(machines, why)]
        return []

    def _stranded(
        self, contents: Contents, items: Iterable[Item], *, together: bool = False
    ) -> list[Finding]:
        by_cause: dict[str, list[Item]] = {}
        for item in (items := self._unspared(items)):
            if why := why_stranded(contents, item):
                by_cause.setdefault(why, []).append(item)
        if together and by_cause:
            by_cause = {next(iter(by_cause)): items}
        fix = Advice(
            "Get it running on a node of a pool, with ", Verb("restore"), " if that is parked"
        )
        return [self._orphans(stuck, why, fix) for why, stuck in by_cause.items()]

    def _operators(self) -> list[Finding]:
        groups = {version.partition("/")[0] for version in self._served}
        return [
            Finding(
                FindingCode.STILL_BILLED,
                f"{name} is installed, and what it has made in the cloud outlives the cluster.",
                (self._cluster.id,),
                "Delete its objects first, unless that is to stay.",
            )
            for pattern, name in _CLOUD_OPERATORS.items()
            if any(re.fullmatch(pattern, group) for group in groups)
        ]

    def _orphans(self, items: Sequence[Item], why: str, fix: str) -> Finding:
        finding = self._named(items, why)
        if self._consent.waives(ORPHANS):
            return replace(finding, code=ORPHANS)
        return replace(
            finding, code=ORPHANS, fix=Advice(fix, ", or ", allow(ORPHANS), "."), blocking=True
        )

    def _named(self, items: Sequence[Item], why: str) -> Finding:
        self._spared |= {item.uid for item in items}
        names = listed(map(_with_cloud_id, items), most=len(items))
        message = f"What is in the cloud for {names} may outlive the cluster: {why}."
        return Finding(FindingCode.STILL_BILLED, message, tuple(map(str, items)), _AFTERWARDS)

    # Acting

    async def rehearse(self) -> None:
        """Meet a webhook's refusal before anything has gone, and not halfway."""
        findings = []
        for item in self._planned:
            if item.terminating or item.uid in self._spared:
                continue
            if said := await rights.refusal_to_delete(self._cluster, item):
                why = f"Kubernetes refuses to delete {item} ({said})"
                stuck = self._machines if item in self._machines else [item]
                findings.append(self._orphans(stuck, why, "See to that"))
        refuse_blockers(f"delete {self._cluster.id}", findings)
        self._cluster.ctx.notice(*findings)

    async def remove_balancers(self) -> None:
        for stage in (kinds.BALANCERS, kinds.BACKENDS):
            await sweep(self._cluster, partial(self._survey, stage))

    async def find_returned(self) -> list[Item]:
        """Return what has been created since the sweeps, or put back, and is to go too."""
        balancers = self._unspared(await self._find(kinds.BALANCERS))
        backends = self._unspared(await self._find(kinds.BACKENDS))
        machines = self._unspared(await self._find(_MACHINES)) if self._takes_machines else []
        if not (balancers or backends or machines):
            return []
        findings = self._disowned(machines)
        machines = self._unspared(machines)
        self._machines += machines
        findings += await self._plan_balancers(balancers, backends)
        findings += await self._plan_machines(machines)
        # Their controller may have gone with the pools, and then no refusal would help.
        contents = await read_contents(self._cluster)
        for group in map(self._unspared, (*([each] for each in balancers + backends), machines)):
            if why := next(filter(None, (why_stranded(contents, item) for item in group)), ""):
                findings.append(self._named(group, why))
        accept(self._cluster.ctx, Plan(findings=tuple(findings)), f"delete {self._cluster.id}")
        return self._unspared([*balancers, *backends, *machines])

    @property
    def _takes_machines(self) -> bool:
        return self._unspared(self._machines) == self._machines

    async def remove_machines(self) -> None:
        if self._machines and self._takes_machines:
            for stage in (kinds.MACHINES, (kinds.NODE_CLASS,)):
                await sweep(self._cluster, partial(self._survey, stage))

    async def _survey(self, stage: Sequence[Kind]) -> Sweep:
        found = await self._find(stage)
        if overdue := [item for item in self._unspared(found) if self._is_overdue(item)]:
            why = "GKE has not removed it, and a backend service may still be using it"
            self._cluster.ctx.notice(self._named(overdue, why))
        found = self._unspared(found)
        await self._undo.keep(found)
        return Sweep(found, found, await self._pods_on(found))

    def _is_overdue(self, item: Item) -> bool:
        since = moment(item["metadata.deletionTimestamp"])
        if item.collection.kind != kinds.ENDPOINT_GROUP.name or since is None:
            return False
        return self._cluster.ctx.clock.time() - since > _LONGEST_WAIT_FOR_ENDPOINT_GROUPS

    async def _pods_on(self, found: Sequence[Item]) -> list[Item]:
        """Karpenter evicts, so a budget or a do-not-disrupt mark could hold a machine for ever."""
        nodes = {n["metadata.name"] for n in found if n.collection.kind == "Node" and n.terminating}
        pods = await objects.items(self._cluster, PODS) if nodes else []
        return [
            pod
            for pod in pods
            if pod["spec.nodeName"] in nodes
            and not any(owner["kind"] in ("DaemonSet", "Node") for owner in pod.owners)
        ]

    # Reading

    def _unspared(self, items: Iterable[Item]) -> list[Item]:
        return [item for item in items if item.uid not in self._spared]

    async def _find(self, wanted: Iterable[Kind]) -> list[Item]:
        found: list[Item] = []
        for kind in wanted:
            if kind in self._unread or not (collection := await self._collection(kind)):
                continue
            try:
                found += filter(kind.counts, await objects.items(self._cluster, collection))
            except AccessDeniedError as error:
                if kind in kinds.BALANCERS or not lacks_right(error):
                    raise
                consequence = ", so what is in the cloud for them goes unseen"
                self._unread[kind] = right_to("list", collection).missing(consequence)
        return found

    async def _collection(self, kind: Kind) -> Collection | None:
        if kind not in self._collections:
            found = None
            for each in kind.collections():
                served = each.api_version in self._served
                if kind.built_in or (served and await objects.has_kind(self._cluster, each)):
                    found = each
                    break
            self._collections[kind] = found
        return self._collections[kind]


def _with_cloud_id(item: Item) -> str:
    cloud_id = item["spec.providerID"] or item["status.providerID"] or item["spec.targetGroupARN"]
    return f"{item} ({cloud_id})" if cloud_id else str(item)
