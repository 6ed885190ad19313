"""The names by which people call a machine, and the pool that has it."""

from collections.abc import Collection, Iterable, Mapping

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import machine_key
from nodepools._engine.pool_scope import PoolScope
from nodepools._kube import Node
from nodepools._model.errors import InvalidInputError
from nodepools._model.values import listed
from nodepools.provider import Machine


def checked_name(given: object) -> str:
    """Take a name as it is typed or pasted, or a row of `list_nodes`."""
    name = given if isinstance(given, str) else getattr(given, "name", None)
    if not (isinstance(name, str) and name.strip()):
        raise InvalidInputError(f"A node is given by its name or its instance id, not {given!r}.")
    return name.strip().casefold().removeprefix("node/").removeprefix("nodes/")


def checked_names(given: object) -> tuple[str, ...]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        example = given if isinstance(given, str) else "ip-10-0-1-7"
        raise InvalidInputError(f"nodes takes a list such as [{example!r}], not {given!r}.")
    return tuple(dict.fromkeys(map(checked_name, given)))


def names_of(machine: Machine | None, node: Node | None) -> set[str]:
    """Return its node's name and UID, its host name, and its instance id in each spelling."""
    names = {node.name, node.uid, node.provider_id} if node else set()
    if node and not node.name.partition(".")[2][:1].isdigit():  # On ACK an address follows.
        names.add(node.name.partition(".")[0])
    if machine:
        names |= {machine.id, machine.id.rpartition("/")[2], machine.provider_id}
    return {name.casefold() for name in names if name}


def machine_named(name: str, machines: Iterable[Machine], nodes: Iterable[Node]) -> Machine | None:
    node_of = {machine_key(node): node for node in nodes}
    found = [m for m in machines if name in names_of(m, node_of.get(machine_key(m) or "-"))]
    if len(found) > 1:
        raise InvalidInputError(f"{name} may be any of {listed(each.id for each in found)}.")
    return found[0] if found else None


async def pool_with(cluster: ClusterScope, name: str, nodes: Collection[Node]) -> PoolScope | None:
    """Return the pool that has this machine. Labels can be copied, so they are only a hint."""
    labels = [node.labels.items() for node in nodes if name in names_of(None, node)]
    listing = await cluster.with_retry(cluster.list_pools)
    for state in sorted(
        listing, key=lambda s: not any(s.identity_labels.items() & each for each in labels)
    ):
        pool = PoolScope(cluster, cluster.ref.listed_pool(state))
        await pool.refresh(listed=state)
        if machine_named(name, (*pool.machines, *pool.stopped), nodes):
            return pool
    return None
