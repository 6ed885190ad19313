"""`list_nodes`: the cloud's machines, each with its node if it has one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from nodepools._drain.plan.usage import Resources
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import checked_nodes
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.reading import (
    machine_behind,
    machines_with_nodes,
    needing_kubernetes,
    read_every_pool,
    read_pool,
)
from nodepools._engine.refs import PoolRef
from nodepools._engine.stopped import has_stopped_machines, nodes_if_reachable
from nodepools._kube import API_SERVER, Node, Object, Pod
from nodepools._kube.listing import PODS, read_pages
from nodepools._kube.needs import ONE
from nodepools._model.contents import NodeInfo, NodeState
from nodepools._model.display import Listing
from nodepools._model.info import Taint
from nodepools._model.usage import Usage
from nodepools.provider import Machine, MachineState

_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"


async def list_nodes(cluster: ClusterScope, only: PoolRef | None = None) -> Listing[NodeInfo]:
    pools = [await read_pool(PoolScope(cluster, only))] if only else await read_every_pool(cluster)
    if any(pool.machines for pool in pools) or (not only and cluster.state.serves_kubernetes):
        with needing_kubernetes(cluster):
            nodes = await checked_nodes(cluster, pools)
    elif any(map(has_stopped_machines, pools)):
        nodes = await nodes_if_reachable(cluster) or []
    else:
        nodes = []
    members: list[tuple[PoolScope | None, Machine, Node | None]]
    members = [(pool, *pair) for pool in pools for pair in machines_with_nodes(pool, nodes)]
    if not only:
        taken = {node.name for _, _, node in members if node}
        others = (node for node in nodes if node.name not in taken)
        members += [(None, machine_behind(node, MachineState.RUNNING), node) for node in others]
    pods = await _pods_on(cluster, {node.name for _, _, node in members if node})
    now = cluster.ctx.clock.time()
    rows = [
        _joined(pool, machine, node, pods[node.name], now) if node else _unjoined(pool, machine)
        for pool, machine, node in members
    ]
    rows.sort(key=lambda row: (row.pool is None, row.pool, row.name))
    return Listing(rows, NodeInfo)


async def _pods_on(cluster: ClusterScope, names: set[str]) -> Mapping[str, list[Pod]]:
    def parse(raw: Object) -> Pod | None:
        return Pod.parse(raw) if raw["spec"].get("nodeName") in names else None

    found = defaultdict(list)
    if names:
        kube = cluster.kube
        listing = await cluster.ctx.fetch(
            API_SERVER, lambda: read_pages(kube, PODS, parse, _UNFINISHED)
        )
        for pod in filter(None, listing.items):
            found[pod.node].append(pod)
    return found


def _joined(
    pool: PoolScope | None, machine: Machine, node: Node, pods: Sequence[Pod], now: float
) -> NodeInfo:
    cpu, memory, gpus = map(Usage, Resources.requested_by(pods), Resources.allocatable_on([node]))
    cordon = node.standing_cordon
    return NodeInfo(
        name=node.name,
        id=machine.id,
        pool=pool.ref.name if pool else None,
        state=_state(machine, node),
        zone=node.zone or machine.zone or None,
        machine_type=node.labels.get(_INSTANCE_TYPE) or _machine_type(pool),
        version=node.kubelet_version or None,
        created=datetime.fromtimestamp(node.created_at, UTC),
        age=timedelta(seconds=max(int(now - node.created_at), 0)),
        pods=len(pods),
        max_pods=node.allocatable.get("pods", 0) // ONE,
        cpu=cpu,
        memory=memory,
        gpus=gpus,
        cordoned=node.unschedulable,
        cordoned_for=str(cordon.purpose) if cordon else None,
        labels=dict(node.labels),
        taints=tuple(Taint(*each) for each in node.taints),
        provider_id=node.provider_id,
    )


def _unjoined(pool: PoolScope | None, machine: Machine) -> NodeInfo:
    return NodeInfo(
        name=_short(machine.id),
        id=machine.id,
        pool=pool.ref.name if pool else None,
        state=_state(machine, None),
        zone=machine.zone or None,
        machine_type=_machine_type(pool),
        provider_id=machine.provider_id,
    )


def _state(machine: Machine, node: Node | None) -> NodeState:
    if machine.state in (MachineState.LEAVING, MachineState.STOPPED):
        return NodeState(machine.state)
    if node is None:
        return (
            NodeState.STARTING if machine.state is MachineState.STARTING else NodeState.NOT_JOINED
        )
    if not node.ready:
        return NodeState.NOT_READY
    return NodeState.CORDONED if node.unschedulable else NodeState.READY


def _machine_type(pool: PoolScope | None) -> str | None:
    return pool.state.spec.machine_type if pool else None


def _short(id: str) -> str:
    """Return the end of a path, unless that is only a machine's number in its scale set."""
    last = id.rpartition("/")[2]
    return id if last.isdecimal() else last
