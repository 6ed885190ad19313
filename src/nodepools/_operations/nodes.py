"""Which Kubernetes nodes are which machines. Labels can be copied, so only provider ids count."""

from collections.abc import Collection, Iterable

from nodepools._kube import Node, list_nodes
from nodepools._kube.nodes import unreadable_record
from nodepools._model.errors import InvalidInputError, UnreachableError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.values import counted, listed
from nodepools._operations.session import Session
from nodepools._operations.target import Target
from nodepools.provider import Machine, MachineState


def machine_key(holder: Machine | Node) -> str:
    return holder.provider_id.rpartition("://")[2].strip("/").casefold()


def nodes_of(machines: Iterable[Machine], nodes: Iterable[Node]) -> list[Node]:
    keys = {machine_key(machine) for machine in machines} - {""}
    return [node for node in nodes if machine_key(node) in keys]


async def checked_nodes(session: Session, targets: Iterable[Target]) -> list[Node]:
    """Return the cluster's nodes, having refused a kubeconfig that leads to another cluster."""
    nodes = await list_nodes(session.ctx, session.kube)
    if not any(nodes_of(target.machines, nodes) for target in targets):
        await is_right_cluster(session, nodes)
    return nodes


async def require_right_cluster(session: Session) -> None:
    """Refuse to delete objects through a kubeconfig that may lead anywhere."""
    kubeconfig = session.cluster._access.kubeconfig
    if kubeconfig is not None:
        nodes = await list_nodes(session.ctx, session.kube)
        if not await is_right_cluster(session, nodes):
            raise UnreachableError(
                f"{session.id} has no machine by which to tell that {kubeconfig} leads to it. "
                "Open the cluster without a kubeconfig.",
                retryable=False,
            )


async def is_right_cluster(session: Session, nodes: Collection[Node]) -> bool:
    """Return False if there is no machine to tell by. Raise if it is the wrong cluster."""
    kubeconfig = session.cluster._access.kubeconfig
    if kubeconfig is None:
        return True
    running = 0
    for state in await session.look(session.list_pools):
        sibling = Target(session, session.cluster.pool(state.key))
        sibling.adopt(state)
        machines = await session.look(sibling.read_machines)
        if nodes_of(machines, nodes):
            return True
        running += sum(machine.state is MachineState.RUNNING for machine in machines)
    if running:
        raise InvalidInputError(
            f"The kubeconfig {kubeconfig} leads to another cluster: none of its "
            f"{counted(len(nodes), 'node')} is a machine of {session.id}."
        )
    return False


def still_cordoned(target: Target, nodes: Iterable[Node]) -> list[Finding]:
    """Name the cordons that a call leaves. One that it cannot read is an error."""
    nodes = list(nodes)
    unreadable = (unreadable_record(node) for node in nodes if node.unreadable)
    refuse_blockers(f"put {target.id} in service", unreadable)
    if not (names := [node.name for node in nodes if node.cordoned_for]):
        return []
    message = f"An earlier call has left {listed(names)} of {target.id} cordoned."
    return [Finding(FindingCode.STILL_CORDONED, message, (target.id,), "Call uncordon().")]


def missing_nodes(
    target: Target, nodes: Collection[Node], *, can_skip_drain: bool
) -> list[Finding]:
    """Object to a pool with running machines and no node: a drain would find nothing to do."""
    running = [machine for machine in target.machines if machine.state is MachineState.RUNNING]
    if not running or not target.state.sizing.size or nodes_of(target.machines, nodes):
        return []
    labels = target.state.identity_labels.items()
    labelled = any(node.labels.get(key) == value for node in nodes for key, value in labels)
    never_joined = target.state.state in (State.FAILED, State.DEGRADED) and not labelled
    way_out = "pass drain=False" if can_skip_drain else "call delete(drain=False)"
    finding = Finding(
        FindingCode.NO_NODES,
        f"{target.id} has {counted(len(running), 'running machine')}, but none is a node.",
        (target.id,),
        f"Try again once they have joined. If they never will, {way_out}.",
        blocking=not never_joined,
    )
    return [finding]
