"""`replace`: blue/green, as a sequence of verbs that each know when they have nothing to do.

The new pool is born with two marks. `nodepools-replaces` stays for good, and tells it from a
stranger's pool. Its record holds the autoscaling that `restore` gives it once the pods have moved.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from nodepools._engine import changes, record_copy
from nodepools._engine.call import is_blocked_by
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.creation import Creation, find_pool
from nodepools._engine.operation import RESTORE, Operation, accept
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.preflight import preflight, side_effects
from nodepools._engine.readiness import why_stopped
from nodepools._engine.record import is_in, is_retired, record_to_keep, within
from nodepools._engine.refs import PoolRef
from nodepools._engine.scope import Reporter
from nodepools._engine.specs import checked_spec, managed, running_version, setting_differences
from nodepools._engine.succession import find_successor, is_in_service, name_successor
from nodepools._kube import Purpose
from nodepools._model.errors import InvalidInputError, NodePoolError, NotFoundError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import ParkedRecord, Phase, State
from nodepools._model.results import Plan, Result
from nodepools._model.spec import LATEST, Difference, Fate, PoolSpec
from nodepools._model.wording import Advice, Option, Step, Verb
from nodepools._verbs.delete import Delete
from nodepools._verbs.drain import Drain
from nodepools._verbs.restore import Restore
from nodepools._verbs.scale_to_zero import ScaleToZero
from nodepools.provider import Intent, NodeTemplate, PoolState
from nodepools.provider.marks import lineage, refuse_later_formats, replaces, with_record


def replacement(
    pool: PoolRef, spec: PoolSpec | None = None, old: Fate = "park", **options: Any
) -> "Replace | Refresh":
    spec = checked_spec(
        managed(pool).cluster, PoolSpec() if spec is None else spec, needs_name=False
    )
    fate: Any = old.strip().lower() if isinstance(old, str) else None
    if fate not in get_args(Fate):
        raise InvalidInputError(f'old is "park", "delete" or "keep", not {old!r}.')
    return (Replace if spec.name else Refresh)(pool, spec, fate, **options)


@dataclass(frozen=True)
class Refresh(Operation[ClusterScope]):
    """A `Replace` on the newest image, once it is known what the successor is called."""

    pool: PoolRef
    spec: PoolSpec
    old: Fate

    undo = RESTORE

    async def run(self, cluster: ClusterScope) -> None:
        named, findings = await self._named(cluster)
        accept(cluster.ctx, Plan(findings=findings))
        await named.run(cluster)

    async def plan(self, cluster: ClusterScope) -> Plan:
        named, findings = await self._named(cluster)
        if (first := Plan(findings=findings)).blocked:
            return first
        plan = await named.plan(cluster)
        return replace(plan, findings=(*findings, *plan.findings))

    async def _named(self, cluster: ClusterScope) -> tuple["Replace", tuple[Finding, ...]]:
        cluster.secrets.learn(self.spec)
        old = PoolScope(cluster, self.pool)
        try:
            await old.refresh()
        except NotFoundError:
            if cluster.absence:
                raise
        listing = await cluster.with_retry(cluster.list_pools)
        if new := await find_successor(old, listing):
            name, generation = new.spec.name, None
        elif old.absence:
            raise NotFoundError(old.absence.message)
        else:
            name, generation = name_successor(old, listing)
        spec = replace(self.spec, name=name, image=self.spec.image or LATEST)
        named = Replace(old.ref, spec, self.old, generation, allow=self.consent, policy=self.policy)
        return named, tuple(await _replaced_before(old, new))


@dataclass(frozen=True)
class Replace(Operation[ClusterScope]):
    pool: PoolRef
    spec: PoolSpec
    old: Fate
    generation: int | None = None
    """The number that ends the spec's name, if that name is of our making."""

    undo = RESTORE

    async def run(self, cluster: ClusterScope) -> None:
        ctx = cluster.ctx
        cluster.reporters.append(_SuccessorReport(self.spec.name))
        old, new = await self._read_pools(cluster)
        accept(ctx, await self._plan(old, new))
        ctx.undo = "" if new else Advice(Verb("delete"), f" on {self.spec.name}")
        new = new or await (await self._creation(old)).run()
        refuse_blockers(f"replace {old.id}", self._why_not(new))
        await self._restore_new(new, f"fill {new.id}", stays_paused=True)
        ctx.undo = "" if old.absence else RESTORE
        await self._drain_old(old)
        await new.refresh()
        if new.standing_record:
            await self._restore_new(new, f"put {new.id} in service", stays_paused=False)
        await self._retire(old)

    async def plan(self, cluster: ClusterScope) -> Plan:
        return await self._plan(*await self._read_pools(cluster))

    async def _read_pools(self, cluster: ClusterScope) -> tuple[PoolScope, PoolScope | None]:
        cluster.secrets.learn(self.spec)
        old = PoolScope(cluster, self.pool)
        new = await cluster.with_retry(lambda: find_pool(cluster, self.spec.name))
        try:
            await old.refresh()
        except NotFoundError:
            if not (new and self._is_successor(new.state)):
                raise
        if not old.absence and self.spec.name in (old.state.key, old.state.spec.name):
            raise InvalidInputError(f"The new pool needs another name than {self.spec.name}.")
        await record_copy.recover([] if old.absence else [old])
        return old, new

    async def _plan(self, old: PoolScope, new: PoolScope | None) -> Plan:
        cluster = old.cluster
        if new and (blockers := self._why_not(new)):
            return Plan(findings=tuple(blockers))
        if old.absence:
            return Plan(findings=(old.absence,))
        is_parked = is_retired(old.state, old.capabilities) and is_in(old.state, [Phase.PARKED])
        if new and not new.standing_record and is_parked and self.old != "delete":
            return Plan()
        # A stopped pool does not tell its size, and takes no change but its deletion.
        knows_size = new or self.spec.size is not None
        if not (knows_size and self.old == "delete") and (stopped := why_stopped(old)):
            return Plan(findings=tuple(stopped))
        if new:
            first, successor = Plan(), new.state
        else:
            creation = await self._creation(old)
            first, successor = await creation.plan(), _future_state(old.state, creation.spec)
        drain = await self._drain(old, expected=[successor]).plan(cluster)
        filled = Plan((Step("wait for Ready nodes", f"{cluster.id}/{self.spec.name}"),))
        steps = (
            Step("wait until the workloads that moved are healthy"),
            Step(f"{self.old} it", old.id),
        )
        last = self.consent.applied(await self._preflight_retirement(old, successor))
        return first + filled + drain + Plan(steps, tuple(last))

    async def _preflight_retirement(self, old: PoolScope, successor: PoolState) -> list[Finding]:
        if self.old == "keep" or old.deleting:
            return []
        listing = await old.cluster.with_retry(old.cluster.list_pools)
        staying = [each for each in listing if each.key not in (old.state.key, successor.key)]
        staying.append(successor)
        if self.old == "park":
            return await preflight(old, Intent.SCALE_TO_ZERO, staying)
        return [*await preflight(old, Intent.DELETE, staying), *await side_effects(old, staying)]

    async def _creation(self, old: PoolScope) -> Creation:
        spec = self.spec
        old.refuse_if_deleting()
        refuse_later_formats(old.state.marks)
        before = record_to_keep(old.state, old.capabilities)
        if spec.size is None and before.size and not old.state.sizing.size:
            fix = Advice("Restore it first, or give the new pool ", Option("size", ...), ".")
            raise InvalidInputError(f"{old.id} is parked. " + fix)
        bounds = before.autoscaling if spec.autoscaling is None else spec.autoscaling or None
        size = within(old.state.sizing.size, bounds) if spec.size is None else spec.size
        if size != within(size, bounds):
            fix = Advice("Give the new pool ", Option("autoscaling", ...), " too.")
            raise InvalidInputError(
                f"A size of {size} is outside the autoscaling of {old.id}, {bounds}. " + fix
            )
        same_zones = spec.zones is None and spec.subnets is None
        record = ParkedRecord(size, bounds, before.detail if same_zones else "", Phase.RESTORING)
        marks = with_record(lineage(old.state.key, old.state.spec.name, self.generation), record)
        first = replace(spec, size=size, autoscaling=False)
        like = replace(old.state.spec, version=await running_version(old))
        return Creation(old.cluster, first, self.consent, marks, replace(old.state, spec=like))

    def _is_successor(self, new: PoolState) -> bool:
        keys = (self.pool.key, self.pool.identity.uid)  # On ACK, a pool may have been renamed.
        return any(replaces(new.marks, key) for key in keys if key)

    def _why_not(self, new: PoolScope) -> list[Finding]:
        """Return why a pool that has the spec's name cannot be the one to move to."""
        refuse_later_formats(new.state.marks)
        record, taken = new.standing_record, FindingCode.NAME_TAKEN
        if not self._is_successor(new.state):
            message = f"{new.id} exists, and was not created to replace {self.pool.id}."
            advice = "Repeat the call." if self.generation else "Give the spec another name."
            return [new.finding(taken, message, advice, blocking=True)]
        if is_retired(new.state, new.capabilities):
            message = f"{new.id}, the successor of {self.pool.id}, has been replaced in turn."
            advice = "Name the pool that is in service now."
            return [new.finding(FindingCode.RETIRED, message, advice, blocking=True)]
        if stopped := why_stopped(new):
            return stopped
        if record and record.phase in (Phase.PARKING, Phase.PARKED, Phase.SHRINKING):
            message = f"{new.id} is {record.phase}, so pods cannot move there."
            fix: str = "Call " + RESTORE + " on it first."
            return [new.finding(FindingCode.OPPOSITE_CALL, message, fix, blocking=True)]
        differences = setting_differences(new, self.spec)
        for name in ("size", "autoscaling") if record else ():
            planned, wanted = getattr(record, name), getattr(self.spec, name)
            if wanted is not None and (wanted or None) != (planned or None):
                differences.append(Difference(name, planned, wanted, in_place=True))
        fix = "Repeat the call with the first spec, or delete that pool."
        if not record:
            fix = Advice("It is in service. To change it, call ", Verb("replace"), " on it.")
        return [
            new.finding(taken, f"{new.id} was made from another spec: {each}.", fix, blocking=True)
            for each in differences
        ]

    async def _restore_new(self, new: PoolScope, title: str, *, stays_paused: bool) -> None:
        await Restore(
            new.ref,
            is_successor=True,
            stays_paused=stays_paused,
            allow=self.consent,
            title=title,
            reports=False,
        ).run(new.cluster)

    def _drain(self, old: PoolScope, expected: Sequence[PoolState] = ()) -> Drain:
        return Drain(
            old.ref,
            purpose=Purpose.REPLACE,
            stop_growth=True,
            may_remove=self.old != "keep",
            expected=expected,
            allow=self.consent,
            policy=self.policy,
            title=f"drain {old.id}",
        )

    async def _drain_old(self, old: PoolScope) -> None:
        is_drained = False
        try:
            if not old.absence:
                await self._drain(old).run(old.cluster)
                is_drained = True
                await self._mark_as_retired(old)
        except NodePoolError as error:
            is_going = is_blocked_by(error, FindingCode.BEING_DELETED)
            if not (is_drained or is_going or isinstance(error, NotFoundError)):
                raise
            try:  # A twin, or an earlier run, may be removing it already.
                await old.refresh()
            except NotFoundError:
                return
            if not old.deleting:
                raise error

    async def _mark_as_retired(self, old: PoolScope) -> None:
        """Before its successor loses its record, or a rerun would make another successor."""
        takes_no_mark = old.state.state in (State.STOPPED, State.FAILED)
        if not (takes_no_mark and self.old == "delete"):
            await old.reconcile(lambda: changes.set_retired(old, True))

    async def _retire(self, old: PoolScope) -> None:
        if self.old != "keep" and not old.absence:
            verb, title = Delete if self.old == "delete" else ScaleToZero, f"{self.old} {old.id}"
            await verb(old.ref, allow=self.consent, policy=self.policy, title=title).run(
                old.cluster
            )


@dataclass(frozen=True)
class _SuccessorReport(Reporter):
    name: str

    def amend_result(self, result: Result) -> Result:
        return replace(result, successor=self.name)


async def _replaced_before(old: PoolScope, new: PoolState | None) -> list[Finding]:
    """A monthly job that always names the same pool must not seem to refresh it."""
    if new and not is_in(new, [Phase.RESTORING]):
        message = f"{old.id} has been replaced by {new.spec.name} already."
        fix = Advice("For a newer image, call ", Verb("replace"), f" on {new.spec.name}.")
        return [old.finding(FindingCode.RETIRED, message, fix)]
    if new or not is_retired(old.state, old.capabilities) or await is_in_service(old):
        return []
    message = f"{old.id} has been replaced already, by a pool that is gone."
    fix = "Name the pool that is in service now, or call " + RESTORE + " on this one first."
    return [old.finding(FindingCode.RETIRED, message, fix, blocking=True)]


def _future_state(old: PoolState, spec: PoolSpec) -> PoolState:
    """Return the new pool as it is going to be. What the spec may change is not known yet."""
    given = {k: getattr(spec, k) for k in ("name", "labels", "taints", "size", "machine_type")}
    template = NodeTemplate()
    if not spec.native:
        zones = spec.zones or (() if spec.subnets else old.template.zones)
        same_kind = spec.machine_type is None and spec.spot is None
        taints = old.template.added_taints if same_kind else ()
        os = old.template.os if spec.image in (None, LATEST) else None
        template = NodeTemplate(os=os, zones=tuple(zones), added_taints=taints)
    return replace(
        old,
        key=spec.name,
        spec=replace(old.spec, **{key: v for key, v in given.items() if v is not None}),
        template=template,
        identity_labels=dict.fromkeys(old.identity_labels, spec.name),
    )
