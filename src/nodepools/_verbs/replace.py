"""`replace`: blue/green, as a sequence of verbs that each know when they have nothing to do.

The new pool is born with two marks. `nodepools-replaces` stays for good, and tells it from a
stranger's pool. Its record holds the autoscaling that `restore` gives it once the pods have moved.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.creation import Creation, find_pool
from nodepools._engine.operation import RESTORE, Operation, accept
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.preflight import preflight, side_effects
from nodepools._engine.readiness import why_stopped
from nodepools._engine.record import record_to_keep, within
from nodepools._engine.refs import PoolRef
from nodepools._engine.specs import checked_spec, setting_differences
from nodepools._kube import Purpose
from nodepools._model.errors import InvalidInputError, NodePoolError, NotFoundError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import ParkedRecord, Phase
from nodepools._model.results import Plan
from nodepools._model.spec import Difference, PoolSpec
from nodepools._model.wording import Advice, Step, Verb
from nodepools._verbs.delete import Delete
from nodepools._verbs.drain import Drain
from nodepools._verbs.restore import Restore
from nodepools._verbs.scale_to_zero import ScaleToZero
from nodepools.provider import Intent, NodeTemplate, PoolState
from nodepools.provider.marks import REPLACES, refuse_later_formats, with_record

Fate: TypeAlias = Literal["park", "delete", "keep"]


@dataclass(frozen=True)
class Replace(Operation[ClusterScope]):
    pool: PoolRef
    spec: PoolSpec
    old: Fate = "park"

    undo = RESTORE

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "spec", checked_spec(self.pool.cluster, self.spec))
        if not isinstance(self.old, str) or self.old.strip().lower() not in get_args(Fate):
            raise InvalidInputError(f'old is "park", "delete" or "keep", not {self.old!r}.')
        object.__setattr__(self, "old", self.old.strip().lower())

    async def run(self, cluster: ClusterScope) -> None:
        ctx = cluster.ctx
        old, new = await self._read_pools(cluster)
        accept(ctx, await self._plan(old, new))
        ctx.undo = "" if new else Advice(Verb("delete"), f" on {self.spec.name}")
        new = new or await self._creation(old).run()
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
        return old, new

    async def _plan(self, old: PoolScope, new: PoolScope | None) -> Plan:
        cluster = old.cluster
        if new and (blockers := self._why_not(new)):
            return Plan(findings=tuple(blockers))
        if old.absence:
            return Plan(findings=(old.absence,))
        # A stopped pool does not tell its size, and takes no change but its deletion.
        knows_size = new or self.spec.size is not None
        if not (knows_size and self.old == "delete") and (stopped := why_stopped(old)):
            return Plan(findings=tuple(stopped))
        first = Plan() if new else await self._creation(old).plan()
        successor = new.state if new else _future_state(old.state, self.spec)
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

    def _creation(self, old: PoolScope) -> Creation:
        spec = self.spec
        old.refuse_if_deleting()
        refuse_later_formats(old.state.marks)
        before = record_to_keep(old.state, old.capabilities)
        if spec.size is None and before.size and not old.state.sizing.size:
            raise InvalidInputError(f"{old.id} is parked. Restore it first, or give PoolSpec.size.")
        bounds = before.autoscaling if spec.autoscaling is None else spec.autoscaling or None
        size = within(old.state.sizing.size, bounds) if spec.size is None else spec.size
        if size != within(size, bounds):
            raise InvalidInputError(
                f"PoolSpec.size is {size}, outside the autoscaling of {old.id}, {bounds}. "
                "Give PoolSpec.autoscaling too."
            )
        same_zones = spec.zones is None and spec.subnets is None
        record = ParkedRecord(size, bounds, before.detail if same_zones else "", Phase.RESTORING)
        lineage = f"v1.{_digest(old.state.key)}.{_digest(old.state.spec.name)}"
        marks = with_record({REPLACES: lineage}, record)
        first = replace(spec, size=size, autoscaling=False)
        return Creation(old.cluster, first, self.consent, marks, old.state)

    def _is_successor(self, new: PoolState) -> bool:
        version, *digests = new.marks.get(REPLACES, "").split(".")
        return version == "v1" and _digest(self.pool.key) in digests

    def _why_not(self, new: PoolScope) -> list[Finding]:
        """Return why a pool that has the spec's name cannot be the one to move to."""
        refuse_later_formats(new.state.marks)
        record, taken = new.standing_record, FindingCode.NAME_TAKEN
        if not self._is_successor(new.state):
            message = f"{new.id} exists, and was not created to replace {self.pool.id}."
            return [new.finding(taken, message, "Give the spec another name.", blocking=True)]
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
        try:
            if not old.absence:
                await self._drain(old).run(old.cluster)
        except NodePoolError as error:
            try:  # A twin, or an earlier run, may be removing it already.
                await old.refresh()
            except NotFoundError:
                return
            if not old.deleting:
                raise error

    async def _retire(self, old: PoolScope) -> None:
        if self.old != "delete" and not old.absence:
            await old.reconcile(lambda: old.set_retired(True))
        if self.old != "keep" and not old.absence:
            verb, title = Delete if self.old == "delete" else ScaleToZero, f"{self.old} {old.id}"
            await verb(old.ref, allow=self.consent, policy=self.policy, title=title).run(
                old.cluster
            )


def _future_state(old: PoolState, spec: PoolSpec) -> PoolState:
    """Return the new pool as it is going to be. What the spec may change is not known yet."""
    given = {k: getattr(spec, k) for k in ("name", "labels", "taints", "size", "machine_type")}
    template = NodeTemplate()
    if not spec.native:
        zones = spec.zones or (() if spec.subnets else old.template.zones)
        same_kind = spec.machine_type is None and spec.spot is None
        taints = old.template.added_taints if same_kind else ()
        template = NodeTemplate(os=old.template.os, zones=tuple(zones), added_taints=taints)
    return replace(
        old,
        key=spec.name,
        spec=replace(old.spec, **{key: v for key, v in given.items() if v is not None}),
        template=template,
        identity_labels=dict.fromkeys(old.identity_labels, spec.name),
    )


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:12]
