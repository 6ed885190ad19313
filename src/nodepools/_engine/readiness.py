"""Waiting until a pool's machines are Ready nodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nodepools._drain import webhooks_in_the_way
from nodepools._engine import changes
from nodepools._engine.nodes import machine_key, nodes_of
from nodepools._engine.pool_scope import PoolScope
from nodepools._kube import Node, list_nodes
from nodepools._model.errors import OperationFailedError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.values import counted
from nodepools._model.wording import Advice, Verb
from nodepools._runtime import Task
from nodepools.provider import Change, Machine, MachineState, Sizing

_USUAL_START = 15.0
_LONGEST_WAIT_FOR_WEBHOOK = 300.0


async def until_ready(
    pool: PoolScope, *, kubernetes: bool, on_nodes: Callable[[list[Node]], Task[None]] | None = None
) -> None:
    """Without `kubernetes`, a machine counts once the cloud says that it runs."""
    cluster = pool.cluster
    polling = cluster.polling()
    while True:
        await pool.refresh()
        pool.refuse_if_deleting()
        ready = [machine for machine in pool.machines if machine.state is MachineState.RUNNING]
        size, nodes = pool.state.sizing.size, []
        if kubernetes and ready:
            nodes = nodes_of(ready, await list_nodes(cluster.ctx, cluster.kube))
            keys = {machine_key(node) for node in nodes if node.ready}
            ready = [machine for machine in ready if machine_key(machine) in keys]
            # While an operation runs, a machine that looks fine may be about to go.
            if on_nodes and size and not pool.busy:
                await on_nodes(nodes)
        raise_if_hopeless(pool)
        if _capacity(ready) >= size and not pool.busy:
            return
        pool.raise_if_stalled()
        findings = [*await _webhooks(pool, nodes), *_unready(pool, ready)]
        reason = f"{counted(size, 'node')} of {pool.id} to be Ready ({len(ready)} so far)"
        await polling.wait(reason, explain=findings.copy)


async def resume_growth(pool: PoolScope, *, lacking: Callable[[], int] | None = None) -> None:
    """Ask again for a size that a failed operation has left set, but not reached.

    A removal can leave the size set too. So `lacking` may say how many machines are wanted at most.
    """

    async def next_change() -> Change | None:
        sizing = pool.state.sizing
        again = await changes.resize(pool, sizing) if sizing.size else None
        if again and lacking:
            await pool.list_machines()
            if (enough := len(pool.active) + lacking()) < sizing.size:
                return await changes.resize(pool, Sizing(enough))
        return again

    if pool.state.state is State.FAILED or len(pool.active) < pool.state.sizing.size:
        await pool.reconcile(next_change)


def why_stopped(pool: PoolScope) -> list[Finding]:
    """Return a blocker if the cloud has switched the pool off, which no verb undoes."""
    if pool.state.state is not State.STOPPED:
        return []
    cluster = pool.cluster
    stopped = cluster.id if cluster.state.state is State.STOPPED else pool.id
    fix = f"Start it with {cluster.cloud}'s own tools."
    return [pool.finding(FindingCode.CLOUD_FORBIDS, f"{stopped} is stopped.", fix, blocking=True)]


def _capacity(machines: Sequence[Machine]) -> int:
    return sum(machine.weight for machine in machines)


async def _webhooks(pool: PoolScope, nodes: Sequence[Node]) -> list[Finding]:
    """A node is not Ready until its network's pod runs, and a webhook may be refusing that pod."""
    cluster = pool.cluster
    now = cluster.ctx.clock.time()
    waited = max((now - node.joined_at for node in nodes if not node.ready), default=0)
    if waited < _USUAL_START:
        return []
    findings = await webhooks_in_the_way(cluster.ctx, cluster.kube)
    if waited >= _LONGEST_WAIT_FOR_WEBHOOK and not any(node.ready for node in nodes):
        refuse_blockers(f"get the nodes of {pool.id} Ready", findings)
    return [replace(each, blocking=False) for each in findings]


def raise_if_hopeless(pool: PoolScope) -> None:
    if pool.state.state is State.STOPPED:  # Its size may read 0, which it would meet.
        findings = [*pool.problems(), *why_stopped(pool)]
        raise OperationFailedError(f"{pool.id} is stopped.", findings=findings)
    if pool.state.state is State.FAILED and len(pool.active) < pool.state.sizing.size:
        raise OperationFailedError(
            f"{pool.id} is {pool.state.state}, with {len(pool.active)} of "
            f"{counted(pool.state.sizing.size, 'machine')}.",
            findings=[*pool.problems(), _way_out(pool)],
        )


def _way_out(pool: PoolScope) -> Finding:
    fix = Advice(
        "If it failed as it was created, mend the cause, ",
        Verb("delete"),
        " it, and create it again.",
    )
    return pool.finding(FindingCode.POOL_BROKEN, f"{pool.id} will not mend by itself.", fix)


def _unready(pool: PoolScope, ready: Sequence[Machine]) -> list[Finding]:
    messages = [
        f"Machine {machine.id} is {machine.state}, and not a Ready node."
        for machine in pool.active
        if machine not in ready
    ]
    if (lacking := pool.state.sizing.size - _capacity(pool.active)) > 0:
        messages.append(f"{pool.cloud} has yet to start {counted(lacking, 'machine')}.")
    return [*pool.problems(), *(pool.finding(FindingCode.NOT_READY, text) for text in messages)]
