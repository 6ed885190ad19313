"""`ensure_pool`: create a pool or update it in place, and never replace it."""

from dataclasses import dataclass, replace
from functools import partial

from nodepools._drain import uncordon
from nodepools._engine import changes, record_copy
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.creation import Creation, find_pool
from nodepools._engine.nodes import checked_nodes, still_cordoned
from nodepools._engine.operation import RESTORE, Operation, accept
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.preflight import preflight
from nodepools._engine.readiness import resume_growth, until_ready, why_stopped
from nodepools._engine.record import is_in
from nodepools._engine.removal import until_shut_down
from nodepools._engine.specs import (
    changed_settings,
    running_version,
    setting_differences,
    sizing_differences,
    wanted_sizing,
)
from nodepools._kube import Node, Purpose
from nodepools._model.errors import refuse_blockers
from nodepools._model.findings import FindingCode
from nodepools._model.info import Phase
from nodepools._model.results import Plan
from nodepools._model.spec import PoolSpec
from nodepools._model.wording import Advice, Step, Verb
from nodepools._verbs.scale import Scale
from nodepools.provider import Change, Intent, Sizing
from nodepools.provider.marks import refuse_later_formats


@dataclass(frozen=True)
class EnsurePool(Operation[ClusterScope]):
    spec: PoolSpec

    can_skip_kubernetes = True

    async def run(self, cluster: ClusterScope) -> None:
        pool = await self._find(cluster)
        accept(cluster.ctx, await self._plan(cluster, pool))
        # GKE may begin with fewer machines, to keep its zones even.
        least = 0 if pool else self._first_size
        pool = pool or await self._create(cluster)
        await record_copy.put_back(pool)
        await self._update_settings(pool)
        await self._update_bounds(pool, least)
        while True:
            if scale := self._scale(pool, least):
                await scale.run(cluster)
            await self._until_settled(pool, least)
            # A twin may have begun a resize meanwhile, and may not live to finish it.
            if not (is_in(pool.state, [Phase.ENSURING]) and self._scale(pool, least)):
                return

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await self._plan(cluster, await self._find(cluster))

    async def _find(self, cluster: ClusterScope) -> PoolScope | None:
        cluster.secrets.learn(self.spec)
        pool = await cluster.with_retry(lambda: find_pool(cluster, self.spec.name))
        await record_copy.recover([pool] if pool and self.drain else [])
        return pool

    async def _plan(self, cluster: ClusterScope, pool: PoolScope | None) -> Plan:
        if pool:
            return await self._plan_update(pool, least=0)
        if self.drain and self._first_size:
            await checked_nodes(cluster, [])
        return await self._creation(cluster).plan()

    async def _plan_update(self, pool: PoolScope, least: int) -> Plan:
        pool.refuse_if_deleting()
        refuse_later_formats(pool.state.marks)
        await pool.refresh(listed=pool.state)
        running = await running_version(pool) if self.spec.version and self.drain else None
        differences = setting_differences(pool, self.spec, running)
        fix = Advice("Call ", Verb("replace", on="pool"), " with a spec that has a new name.")
        findings = [
            pool.finding(
                FindingCode.NEEDS_REPLACEMENT,
                f"On {pool.id}, {difference}. Changing that would cost its nodes or their pods.",
                fix,
                blocking=True,
            )
            for difference in differences
            if not difference.in_place
        ]
        if has_record := self._goal(pool, least) is None:
            message = f"{pool.id} has a record, so its size and autoscaling are left alone."
            findings.append(pool.finding(FindingCode.HAS_RECORD, message, "Call " + RESTORE + "."))
        elif stopped := why_stopped(pool):
            return Plan(findings=(*findings, *stopped))
        differences += sizing_differences(pool, self.spec)
        if differences:
            found = await preflight(pool, Intent.UPDATE, ())
            if has_record:  # Its size is left alone, so nothing is bought.
                found = [each for each in found if each.code != FindingCode.BUYS_MACHINES]
            findings += self.consent.applied(found)
            if self.drain:
                await checked_nodes(pool.cluster, [pool])
        rest = await scale.plan(pool.cluster) if (scale := self._scale(pool, least)) else Plan()
        steps = [Step(f"change {d.field}", pool.id) for d in differences if d.field != "size"]
        return Plan(tuple(steps), tuple(findings)) + rest

    @property
    def _first_size(self) -> int:
        if self.spec.size is not None:
            return self.spec.size
        return min(max(bounds.min, 1), bounds.max) if (bounds := self.spec.autoscaling) else 1

    def _creation(self, cluster: ClusterScope) -> Creation:
        spec = replace(self.spec, size=self._first_size, autoscaling=self.spec.autoscaling or False)
        return Creation(cluster, spec, self.consent)

    async def _create(self, cluster: ClusterScope) -> PoolScope:
        pool = await self._creation(cluster).run()
        await pool.reconcile()
        plan = await self._plan_update(pool, self._first_size)
        refuse_blockers(f"ensure {pool.id}", plan.findings)
        return pool

    def _goal(self, pool: PoolScope, least: int) -> Sizing | None:
        goal = wanted_sizing(pool, self.spec)
        return goal and replace(goal, size=max(goal.size, least))

    async def _update_settings(self, pool: PoolScope) -> None:
        async def next_change() -> Change | None:
            if not (settings := changed_settings(pool, self.spec)):
                return None
            return await pool.call(lambda driver: driver.update(pool.state, settings))

        if changed_settings(pool, self.spec):
            await pool.reconcile(next_change)

    async def _update_bounds(self, pool: PoolScope, least: int) -> None:
        async def next_change() -> Change | None:
            """Bounds that exclude the size would have the cloud remove machines undrained."""
            goal = self._goal(pool, least)
            is_due = not self._scale(pool, least)
            return await changes.set_autoscaling(pool, goal) if goal and is_due else None

        if pool.state.held or sizing_differences(pool, self.spec):
            await pool.reconcile(next_change)

    def _scale(self, pool: PoolScope, least: int) -> Scale | None:
        goal = self._goal(pool, least)
        if goal is None or (goal.size == pool.state.sizing.size and not pool.standing_record):
            return None
        return Scale(
            pool.ref,
            size=goal.size,
            ensured=goal,
            drain=self.drain,
            allow=self.consent,
            policy=self.policy,
            title=f"resize {pool.id}",
            reports=False,
        )

    async def _until_settled(self, pool: PoolScope, least: int) -> None:
        if goal := self._goal(pool, least):
            await resume_growth(pool)
            await until_ready(pool, kubernetes=self.drain, on_nodes=partial(_lift_cordons, pool))
            most = goal.autoscaling.max if goal.autoscaling else goal.size
            if len(pool.machines) > most:  # A twin, or an earlier run, began the shrink.
                await until_shut_down(pool)


async def _lift_cordons(pool: PoolScope, nodes: list[Node]) -> None:
    """An abandoned shrink is overruled. Any other cordon was asked for, and stays."""
    if spared := [node for node in nodes if node.cordoned_for is Purpose.SCALE]:
        await uncordon(pool.ctx, pool.cluster.kube, spared)
    pool.ctx.notice(*still_cordoned(pool, (node for node in nodes if node not in spared)))
