"""The part of a teardown that takes place in Kubernetes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nodepools._drain import Consent, caller_inside
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import require_right_cluster
from nodepools._engine.objects import Item
from nodepools._engine.teardown import rights, volumes
from nodepools._engine.teardown.contents import Contents, read_contents
from nodepools._engine.teardown.controllers import why_stranded
from nodepools._engine.teardown.lease import Aim
from nodepools._engine.teardown.leftovers import ORPHANS, Leftovers
from nodepools._engine.teardown.losses import losses, machines_of, stray_disks, unseen_disks
from nodepools._engine.teardown.sweep import COMEBACKS, keeps_returning, sweep
from nodepools._engine.teardown.undo import Undo
from nodepools._kube.client import lacks_right
from nodepools._model.errors import (
    AccessDeniedError,
    NodePoolError,
    OperationFailedError,
    UnreachableError,
    refuse_blockers,
)
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.results import Plan
from nodepools._model.values import listed
from nodepools._model.wording import Advice, Option, Step, Verb, allow
from nodepools._runtime import Polling, Task

_NO_ANSWER = (AccessDeniedError, OperationFailedError, UnreachableError)
_LOOK_AFTERWARDS = "Look for leftovers in the cloud afterwards."


class Inside:
    def __init__(
        self, cluster: ClusterScope, consent: Consent, *, drain: bool, delete_volumes: bool
    ) -> None:
        self._cluster = cluster
        self._consent = consent
        self._drain = drain
        self._delete_volumes = delete_volumes
        self.undo = Undo(cluster)
        self._leftovers = Leftovers(cluster, consent, self.undo)
        self._sweeps = False
        """Whether Kubernetes answers, so that it can clean up after itself."""
        self.has_work = False

    # Planning

    async def plan(self) -> Plan:
        cluster, state = self._cluster, self._cluster.state
        if not self._drain:
            why = Advice(Option("drain", False), " keeps Kubernetes out of it")
            return await self._blind(why, "Let it look in Kubernetes")
        if state.state is State.CREATING and not state.serves_kubernetes:
            return Plan(findings=(self._unswept("the cluster is creating"),))
        # A failed upgrade leaves the API server running. A failed creation does not.
        if not (state.serves_kubernetes or state.state is State.FAILED):
            return await self._blind(f"the cluster is {state.state}", "Start the cluster")
        try:
            await require_right_cluster(cluster)
            contents = await read_contents(cluster)
            inside = await caller_inside(cluster.ctx, cluster.kube)
        except _NO_ANSWER as error:
            return await self._unanswered(error)
        snapshots: list[Item] = []
        try:
            plan = await self._plan_sweeps(contents)
            snapshots, unread = await self._leftovers.snapshots()
            inside += unread
            self._sweeps, self.has_work = True, bool(plan.steps)
        except _NO_ANSWER as error:
            plan = Plan(findings=(self._refusal(error, data_seen=True),))
        found = await losses(
            cluster, self._consent, contents, snapshots, deleting=self._delete_volumes
        )
        found += await stray_disks(cluster, self._consent, contents, snapshots)
        found += volumes.surviving(state, contents.volumes, deleting=self._delete_volumes)
        found += volumes.surviving_snapshots(state, snapshots)
        return Plan(plan.steps, (*plan.findings, *found, *inside))

    async def _plan_sweeps(self, contents: Contents) -> Plan:
        plan = await self._leftovers.plan(contents)
        if not self._delete_volumes:
            return plan
        disks = await volumes.survey(self._cluster)
        denied = await rights.lacking(self._cluster, "delete", disks.doomed)
        findings = [right.missing() for right in denied]
        stuck: dict[str, list[str]] = {}
        for item in disks.awaited:
            if why := why_stranded(contents, item):
                stuck.setdefault(why, []).append(str(item))
        for why, names in stuck.items():
            message = f"{listed(names)} cannot be deleted: {why}."
            fix = Advice(
                "Get it running, with ",
                Verb("restore"),
                " if its pool is parked, or leave the volumes.",
            )
            findings.append(
                Finding(FindingCode.VOLUMES_REMAIN, message, tuple(names), fix, blocking=True)
            )
        steps = (*plan.steps, *(Step(f"delete {item}") for item in disks.doomed))
        return Plan(steps, (*plan.findings, *findings))

    async def _unanswered(self, error: NodePoolError) -> Plan:
        cluster, why = self._cluster, error.message.rstrip(".")
        has_failed = cluster.state.state is State.FAILED and not isinstance(
            error, AccessDeniedError
        )
        # One that failed as it was created has no machine, and so nothing to lose.
        if has_failed and await machines_of(cluster) == []:
            return await self._blind(why, self._way_in(error), has_run=False)
        disks = await unseen_disks(cluster, self._consent, why, self._way_in(error))
        return Plan(findings=(self._refusal(error, data_seen=False), *disks))

    async def _blind(self, why: str, fix: str, *, has_run: bool = True) -> Plan:
        consent = self._consent
        disks = await unseen_disks(self._cluster, consent, why, fix, has_run=has_run)
        return Plan(findings=(self._unswept(why), *disks))

    def _unswept(self, why: str, *, data_seen: bool = False) -> Finding:
        cluster = self._cluster
        risk = f"Any load balancers, volumes and machines made for {cluster.id} may outlive it"
        if not data_seen:
            risk += ", and any data on its nodes goes with it"
        return Finding(ORPHANS, f"{risk}, unseen: " + why + ".", (cluster.id,), _LOOK_AFTERWARDS)

    def _refusal(self, error: NodePoolError, *, data_seen: bool) -> Finding:
        finding = self._unswept(error.message.rstrip("."), data_seen=data_seen)
        if self._consent.waives(ORPHANS):
            return finding
        fix = Advice(f"{self._way_in(error)}, or ", allow(ORPHANS), ".")
        return replace(finding, fix=fix, blocking=True)

    def _way_in(self, error: NodePoolError) -> str:
        if isinstance(error, AccessDeniedError) and lacks_right(error):
            return "Grant that right"
        if self._cluster.access.kubeconfig is None:
            return "Pass a kubeconfig that reaches the API server"
        return "See to that"

    # Acting

    async def remove_balancers(self) -> None:
        if self._sweeps:
            await self._leftovers.rehearse()
            await self._leftovers.remove_balancers()

    async def clear_the_way(self) -> None:
        """Remove what has come back. A lease to delete can then be taken, if nobody interferes."""
        polling = Polling(self._cluster.ctx.clock)
        returns: Counter[str] = Counter()
        while True:
            await self.undo.refresh()
            if self.undo.lease.is_taken_to(Aim.PUT_BACK):
                await polling.wait("another call to finish putting objects back")
            elif returned := await self._leftovers.find_returned():
                returns.update(map(str, returned))
                for name in (name for name, count in returns.items() if count > COMEBACKS):
                    raise keeps_returning(name)
                await self._leftovers.remove_balancers()
                await self.refuse_new_losses()
                await self._leftovers.remove_machines()
            else:
                return

    async def if_it_answers(self, step: Callable[[], Task[None]]) -> None:
        """The way to the API server may have gone with the pools. The last look must then do."""
        cluster = self._cluster
        if not self._sweeps:
            self.undo.lease.observe(None)
            return
        try:
            await step()
        except UnreachableError as error:
            if not cluster.ctx.waits:  # It has had only one try.
                raise
            self._sweeps = False
            self.undo.lease.observe(None)
            await cluster.with_retry(cluster.get)
            if not cluster.is_going:
                message = (
                    "Any load balancer or machine that was made during the teardown may outlive "
                    f"{cluster.id}, unseen: " + error.message
                )
                cluster.ctx.notice(Finding(ORPHANS, message, (cluster.id,), _LOOK_AFTERWARDS))

    async def refuse_new_losses(self) -> None:
        """The workloads have run on since the plan."""
        cluster = self._cluster
        contents = await read_contents(cluster)
        found = await losses(cluster, self._consent, contents, (), deleting=self._delete_volumes)
        refuse_blockers(f"delete {cluster.id}", found)

    async def remove_the_rest(self) -> None:
        """Volumes come first: their driver may run on Karpenter's machines."""
        if self._sweeps:
            if self._delete_volumes:
                await sweep(self._cluster, partial(volumes.survey, self._cluster))
            await self._leftovers.remove_machines()
