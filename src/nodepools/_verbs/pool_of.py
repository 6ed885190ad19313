"""`pool_of`: by the machine behind a node, since labels can be copied."""

import re
from collections.abc import Sequence

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import checked_nodes, machine_key
from nodepools._engine.reading import machines_with_nodes, needing_kubernetes, read_pools
from nodepools._engine.refs import PoolRef
from nodepools._kube import Node
from nodepools._model.errors import InvalidInputError, NotFoundError
from nodepools._model.values import listed
from nodepools.provider import Machine


async def pool_of(cluster: ClusterScope, given: object) -> PoolRef:
    if not (isinstance(given, str) and (name := _plain(given))):
        raise InvalidInputError(f"Give a node's name or an instance id, not {given!r}.")
    pools = await read_pools(cluster)
    # An id needs no Kubernetes, and its machine may have no node.
    found = [p for p in pools if any(_is_id(name, m) for m in (*p.machines, *p.stopped))]
    if not found:
        with needing_kubernetes(cluster):
            node = _node_named(cluster, name, await checked_nodes(cluster, pools))
        found = [p for p in pools if any(own for _, own in machines_with_nodes(p, [node]))]
        if not found:
            raise InvalidInputError(
                f"The node {node.name} is of no pool that {cluster.cloud} manages in {cluster.id}: "
                f"none has a machine with its providerID, {node.provider_id or 'which is empty'}."
            )
    if len(found) > 1:
        names = listed(pool.ref.name for pool in found)
        raise InvalidInputError(f"{name} fits machines of {names}. Give the node's full name.")
    return found[0].ref


def _plain(given: str) -> str:
    """Take it as kubectl's `-o name`, a Node's providerID and Azure's portal give it."""
    name = given.strip().casefold().rpartition("://")[2].strip("/")
    name = re.sub(r"(?<=-vmss)_(?=\d+$)", "/virtualmachines/", name)
    return name.removeprefix("node/").removeprefix("nodes/")


def _is_id(name: str, machine: Machine) -> bool:
    """Either may be the end of the other's path, as an instance id is of its ARN."""
    ids = filter(None, (machine.id.casefold().strip("/"), machine_key(machine)))
    fits = any(f"/{id}".endswith(f"/{name}") or name.endswith(f"/{id}") for id in ids)
    return fits and not name.isdecimal()  # Each scale set has a machine 0.


def _node_named(cluster: ClusterScope, name: str, nodes: Sequence[Node]) -> Node:
    def aliases(node: Node) -> tuple[str, ...]:
        key = machine_key(node)
        return node.name.partition(".")[0], key, key.rpartition("/")[2].rpartition(".")[2]

    found = [node for node in nodes if node.name == name]
    found = found or [node for node in nodes if name in aliases(node) and not name.isdecimal()]
    if not found:
        raise NotFoundError(f"{cluster.id} has no node or machine named {name}.")
    if len(found) > 1:
        raise InvalidInputError(f"{name} fits {listed(n.name for n in found)}. Give one in full.")
    return found[0]
