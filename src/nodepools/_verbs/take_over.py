"""`take_over`: the second half of a replacement whose new pool another tool has created."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from nodepools._engine import record_copy
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import checked_nodes, nodes_of
from nodepools._engine.operation import RESTORE, Operation, accept
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.readiness import until_ready, why_stopped
from nodepools._engine.refs import PoolRef
from nodepools._model.errors import InvalidInputError, NodePoolError, NotFoundError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import MANAGED, Phase, State
from nodepools._model.results import Plan
from nodepools._model.values import listed
from nodepools._model.wording import Advice, Step
from nodepools._verbs.drain import Drain
from nodepools._verbs.restore import Restore
from nodepools.provider import PoolState

_NARROW_IT = "Give each pool that is to stay a name that the other's pattern does not match."


@dataclass(frozen=True)
class TakeOver(Operation[ClusterScope]):
    pool: PoolRef
    patterns: str | Iterable[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "patterns", _checked_patterns(self.patterns))

    async def run(self, cluster: ClusterScope) -> None:
        ctx = cluster.ctx
        new, old = await self._read_pools(cluster)
        accept(ctx, Plan(findings=await _objections(new, old)))
        await until_ready(new, kubernetes=True)
        new, old = await self._read_pools(cluster)  # That wait may have been long.
        accept(ctx, Plan(findings=await _objections(new, old)))
        ctx.undo = Advice(RESTORE, f" on {listed(each.spec.name for each in old)}")
        await self._drain(cluster, old).run(cluster)
        await self._back_out_if_taken_over(new, old)

    async def plan(self, cluster: ClusterScope) -> Plan:
        new, old = await self._read_pools(cluster)
        first = Plan((Step("wait for Ready nodes", new.id),), await _objections(new, old))
        is_filling = new.busy or len(new.active) < new.state.sizing.size
        drain = replace(self._drain(cluster, old), expected=[new.state] if is_filling else ())
        return first + await drain.plan(cluster)

    async def _read_pools(self, cluster: ClusterScope) -> tuple[PoolScope, list[PoolState]]:
        new = PoolScope(cluster, self.pool)
        await new.refresh()
        new.refuse_if_deleting()
        await record_copy.recover([new])
        listing = await cluster.list_kinds(dict.fromkeys((MANAGED, self.pool.kind)))
        others = [each for each in listing if each.key != new.state.key]
        old = [each for each in others if any(_matches(each, p) for p in self.patterns)]
        # After a slip, the pool that was meant would be deleted undrained.
        idle = [p for p in self.patterns if not any(_matches(e, p) for e in (new.state, *others))]
        if idle and len(old) < len(others):
            names = listed(sorted(each.spec.name for each in listing), most=20)
            raise NotFoundError(
                f"No pool of {cluster.id} matches {listed(map(repr, idle))}. It has {names}."
            )
        return new, old

    def _drain(self, cluster: ClusterScope, old: Sequence[PoolState]) -> Drain:
        return Drain(
            _refs(cluster, old),
            stop_growth=True,
            missing_ok=True,
            allow=self.consent,
            policy=self.policy,
        )

    async def _back_out_if_taken_over(self, new: PoolScope, old: Sequence[PoolState]) -> None:
        """Two pools that match each other's pattern must not both end up cordoned."""
        if not old:
            return
        await new.refresh()
        if found := await _why_out_of_service(new):
            with suppress(NodePoolError):  # The refusal matters more.
                running = _refs(new.cluster, [each for each in old if each.sizing.size])
                await Restore(running, reports=False).run(new.cluster)
                new.ctx.undo = ""
            accept(new.ctx, Plan(findings=tuple(found)))


def _matches(pool: PoolState, pattern: str) -> bool:
    return fnmatchcase(pool.spec.name, pattern)


def _refs(cluster: ClusterScope, pools: Sequence[PoolState]) -> Mapping[str, PoolRef]:
    return {each.spec.name: cluster.ref.listed_pool(each) for each in pools}


async def _objections(new: PoolScope, old: Sequence[PoolState]) -> tuple[Finding, ...]:
    if not old:
        message = f"No other pool matches, so {new.id} has nothing to take over."
        fix = "If it replaces a pool that was named in another way, add that name."
        return (new.finding(FindingCode.POOL_ABSENT, message, fix),)
    found = [*why_stopped(new), *await _why_out_of_service(new)]
    for pool in old:
        if pool.state is State.CREATING:
            message = f"{pool.spec.name} is still being created, so {new.id} does not replace it."
            found.append(new.finding(FindingCode.OPPOSITE_CALL, message, _NARROW_IT, blocking=True))
    return tuple(found)


async def _why_out_of_service(new: PoolScope) -> list[Finding]:
    record = new.standing_record
    is_parked = record is not None and record.phase in (Phase.PARKING, Phase.PARKED)
    nodes = nodes_of(new.active, await checked_nodes(new.cluster, [new])) if new.active else ()
    if not (is_parked or (nodes and all(node.cordoned_for for node in nodes))):
        return []
    message = f"Another call has drained or parked {new.id}, so pods cannot move there."
    fix = Advice("Call ", RESTORE, " on it first. ", _NARROW_IT)
    return [new.finding(FindingCode.OPPOSITE_CALL, message, fix, blocking=True)]


def _checked_patterns(given: object) -> tuple[str, ...]:
    patterns = [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not patterns or not all(isinstance(each, str) and each.strip() for each in patterns):
        raise InvalidInputError(f'Name the pools to take over from, as in "web-*", not {given!r}.')
    return tuple(str(each).strip() for each in patterns)
