"""Waiting until a pool's machines are Ready nodes, or have shut down."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nodepools._drain import webhooks_in_the_way
from nodepools._kube import Node, list_nodes
from nodepools._model.errors import OperationFailedError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.values import counted
from nodepools._operations.nodes import machine_key, nodes_of
from nodepools._operations.target import Target
from nodepools._runtime import Polling, Task
from nodepools.provider import Machine, MachineState

_USUAL_START = 15.0
_PATIENCE_WITH_WEBHOOK = 300.0


async def until_ready(
    target: Target,
    *,
    kubernetes: bool,
    each_look: Callable[[list[Node]], Task[None]] | None = None,
) -> None:
    """Without `kubernetes`, a machine counts once the cloud says that it runs."""
    session = target.session
    polling = Polling(session.ctx.clock)
    while True:
        await target.refresh()
        target.refuse_if_deleting()
        ready = [machine for machine in target.machines if machine.state is MachineState.RUNNING]
        size, nodes = target.state.sizing.size, []
        if kubernetes and ready:
            nodes = nodes_of(ready, await list_nodes(session.ctx, session.kube))
            keys = {machine_key(node) for node in nodes if node.ready}
            ready = [machine for machine in ready if machine_key(machine) in keys]
            # While an operation runs, a machine that looks fine may be about to go.
            if each_look and size and not target.busy:
                await each_look(nodes)
        _raise_if_hopeless(target)
        if len(ready) >= size and not target.busy:
            return
        findings = [*await _webhooks(target, nodes), *_unready(target, ready)]
        reason = f"{counted(size, 'node')} of {target.id} to be Ready ({len(ready)} so far)"
        await polling.wait(reason, explain=findings.copy)


async def until_shut_down(target: Target, settled: Callable[[], bool]) -> None:
    polling = Polling(target.session.ctx.clock)
    while True:
        await target.refresh()
        if settled():
            return
        going = len(target.machines) - target.state.sizing.size
        reason = f"{counted(max(going, 1), 'machine')} of {target.id} to shut down"
        await polling.wait(reason, explain=target.problems)


def why_stopped(target: Target) -> list[Finding]:
    """Return a blocker if the cloud has switched the pool off, which no verb undoes."""
    if target.state.state is not State.STOPPED:
        return []
    session = target.session
    stopped = session.id if session.state.state is State.STOPPED else target.id
    fix = f"Start it with {session.cloud}'s own tools."
    return [
        Finding(
            FindingCode.CLOUD_FORBIDS, f"{stopped} is stopped.", (target.id,), fix, blocking=True
        )
    ]


async def _webhooks(target: Target, nodes: Sequence[Node]) -> list[Finding]:
    """A node is not Ready until its network's pod runs, and a webhook may be refusing that pod."""
    session = target.session
    now = session.ctx.clock.time()
    waited = max((now - node.joined_at for node in nodes if not node.ready), default=0)
    if waited < _USUAL_START:
        return []
    findings = await webhooks_in_the_way(session.ctx, session.kube)
    if waited >= _PATIENCE_WITH_WEBHOOK and not any(node.ready for node in nodes):
        refuse_blockers(f"get the nodes of {target.id} Ready", findings)
    return [replace(each, blocking=False) for each in findings]


def _raise_if_hopeless(target: Target) -> None:
    pool = target.state
    if pool.state is State.STOPPED:  # Its size may read 0, which it would meet.
        findings = [*target.problems(), *why_stopped(target)]
        raise OperationFailedError(f"{target.id} is stopped.", findings=findings)
    if pool.state is State.FAILED and len(target.active) < pool.sizing.size:
        raise OperationFailedError(
            f"{target.id} is {pool.state}, with {len(target.active)} of "
            f"{counted(pool.sizing.size, 'machine')}.",
            findings=[*target.problems(), *_way_out(target)],
        )


def _way_out(target: Target) -> list[Finding]:
    fix = "If it failed as it was created, mend the cause, delete() it, and create it again."
    return [
        Finding(FindingCode.POOL_BROKEN, f"{target.id} will not mend by itself.", (target.id,), fix)
    ]


def _unready(target: Target, ready: Sequence[Machine]) -> list[Finding]:
    messages = [
        f"Machine {machine.id} is {machine.state}, and not a Ready node."
        for machine in target.active
        if machine not in ready
    ]
    if (lacking := target.state.sizing.size - len(target.active)) > 0:
        messages.append(f"{target.session.cloud} has yet to start {counted(lacking, 'machine')}.")
    return [
        *target.problems(),
        *(Finding(FindingCode.NOT_READY, text, (target.id,)) for text in messages),
    ]
