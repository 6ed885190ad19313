"""Which Kubernetes nodes are which machines. Labels can be copied, so only provider ids count."""

from collections.abc import Collection, Iterable

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.same_cluster import are_nodes, plain_provider_id
from nodepools._kube import Node, list_nodes
from nodepools._kube.nodes import unreadable_record
from nodepools._model.errors import InvalidInputError, UnreachableError, refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.values import counted, listed
from nodepools._model.wording import Advice, Option, Verb
from nodepools.provider import Machine, MachineState


def machine_key(holder: Machine | Node) -> str:
    return plain_provider_id(holder.provider_id)


def nodes_of(machines: Iterable[Machine], nodes: Iterable[Node]) -> list[Node]:
    keys = {machine_key(machine) for machine in machines} - {""}
    return [node for node in nodes if machine_key(node) in keys]


def zone_of(machine: Machine, node: Node | None) -> str:
    """Some clouds leave it to the Node to tell."""
    return machine.zone or (node.zone if node else "")


async def checked_nodes(cluster: ClusterScope, pools: Iterable[PoolScope]) -> list[Node]:
    """Return the cluster's nodes, having refused a kubeconfig that leads to another cluster."""
    nodes = await list_nodes(cluster.ctx, cluster.kube)
    if not any(nodes_of(pool.machines, nodes) for pool in pools):
        await is_right_cluster(cluster, nodes)
    return nodes


async def require_right_cluster(cluster: ClusterScope) -> None:
    """Refuse to delete objects through a kubeconfig that may lead anywhere."""
    kubeconfig = cluster.access.kubeconfig
    if kubeconfig is not None:
        nodes = await list_nodes(cluster.ctx, cluster.kube)
        if not await is_right_cluster(cluster, nodes):
            raise UnreachableError(
                f"{cluster.id} has no machine by which to tell that {kubeconfig} leads to it. "
                "Open the cluster without a kubeconfig.",
                retryable=False,
            )


async def is_right_cluster(cluster: ClusterScope, nodes: Collection[Node]) -> bool:
    """Return False if there is no machine to tell by. Raise if it is the wrong cluster."""
    kubeconfig = cluster.access.kubeconfig
    if kubeconfig is None:
        return True
    machines: list[Machine] = []
    for state in await cluster.with_retry(cluster.list_pools):
        sibling = PoolScope(cluster, cluster.ref.pool(state.key))
        sibling.observe(state)
        machines += await cluster.with_retry(sibling.list_machines)
        if are_nodes(machines, nodes):
            return True
    if are_nodes(machines, nodes) is False:
        raise InvalidInputError(
            f"The kubeconfig {kubeconfig} leads to another cluster: none of its "
            f"{counted(len(nodes), 'node')} is a machine of {cluster.id}."
        )
    return False


def still_cordoned(pool: PoolScope, nodes: Iterable[Node]) -> list[Finding]:
    """Name the cordons that a call leaves. One that it cannot read is an error."""
    nodes = list(nodes)
    unreadable = (unreadable_record(node) for node in nodes if node.unreadable)
    refuse_blockers(f"put {pool.id} in service", unreadable)
    if not (names := [node.name for node in nodes if node.cordoned_for]):
        return []
    message = f"An earlier call has left {listed(names)} of {pool.id} cordoned."
    return [
        pool.finding(FindingCode.STILL_CORDONED, message, Advice("Call ", Verb("uncordon"), "."))
    ]


def missing_nodes(pool: PoolScope, nodes: Collection[Node]) -> list[Finding]:
    """Object to a pool with running machines and no node: a drain would find nothing to do."""
    running = [machine for machine in pool.machines if machine.state is MachineState.RUNNING]
    if not running or not pool.state.sizing.size or nodes_of(pool.machines, nodes):
        return []
    labels = pool.state.identity_labels.items()
    labelled = any(node.labels.get(key) == value for node in nodes for key, value in labels)
    never_joined = pool.state.state in (State.FAILED, State.DEGRADED) and not labelled
    way_out = Advice("pass ", Option("drain", False))
    if not pool.cluster.can_skip_kubernetes:
        way_out = Advice("call ", Verb("delete", options=(Option("drain", False),)))
    finding = pool.finding(
        FindingCode.NO_NODES,
        f"{pool.id} has {counted(len(running), 'running machine')}, but none is a node.",
        "Try again once they have joined. If they never will, " + way_out + ".",
        blocking=not never_joined,
    )
    return [finding]
