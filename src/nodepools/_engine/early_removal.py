"""Removing empty machines before the drain is over, because a pod waits for their Nodes to go."""

from collections.abc import Collection, Sequence

from nodepools._drain import Drainer
from nodepools._engine import changes
from nodepools._engine.nodes import nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.preflight import preflight
from nodepools._runtime import Wait
from nodepools.provider import Change, Impossible, Intent, Machine


async def remove_obstacles(pool: PoolScope, drainer: Drainer, among: Sequence[Machine]) -> None:
    """Remove those of these machines that fresh reads show to be in the way."""
    ids, confirmed = {machine.id for machine in among}, set[str]()

    def machines_of(names: Collection[str]) -> list[Machine]:
        nodes = [node for node in drainer.nodes() if node.name in names]
        return [each for each in pool.active if each.id in ids and nodes_of([each], nodes)]

    async def confirm() -> None:
        nonlocal confirmed
        await pool.refresh()
        ours = nodes_of([each for each in pool.active if each.id in ids], drainer.nodes())
        confirmed = await drainer.confirm_obstacles([node.name for node in ours])
        if confirmed and len(confirmed) >= len(pool.active) and await _must_keep_a_machine(pool):
            drainer.go_with_pool |= confirmed
            confirmed = set()

    async def next_change() -> Change | Wait | None:
        if not (machines := machines_of(confirmed)):
            # On EKS, a removal leaves room below the maximum.
            return await changes.stop_growth(pool)
        change = await changes.remove_machines(pool, machines)
        has_news = not confirmed <= drainer.obstacles()
        return Wait(0, until=lambda: True) if has_news else change

    await pool.reconcile(next_change, precondition=confirm)


async def _must_keep_a_machine(pool: PoolScope) -> bool:
    findings = await preflight(pool, Intent.SCALE_TO_ZERO, ())
    return any(isinstance(each, Impossible) for each in findings)
