"""The names by which people call a machine, and the pool that has it."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from nodepools._engine.nodes import machine_key
from nodepools._engine.pool_scope import PoolScope
from nodepools._kube import Node
from nodepools._model.errors import InvalidInputError
from nodepools._model.lookup import host_name
from nodepools._model.values import listed
from nodepools.provider import Machine


def checked_name(given: object) -> str:
    if not (isinstance(given, str) and (name := _plain(given))):
        raise InvalidInputError(f"Give a node's name or an instance id, not {given!r}.")
    return name


def checked_names(given: object) -> tuple[str, ...]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        example = given if isinstance(given, str) else "ip-10-0-1-7"
        raise InvalidInputError(f"nodes takes a list such as [{example!r}], not {given!r}.")
    return tuple(dict.fromkeys(map(checked_name, given)))


def names_of(machine: Machine | None, node: Node | None) -> set[str]:
    """Return its node's name and UID, its host name, and its instance id."""
    names = {machine.id, machine.provider_id} if machine else set()
    if node:
        names |= {node.name, node.uid, node.provider_id, node.provider_id.rpartition(".")[2]}
        names.add(host_name(node.name))
    # Each scale set has a machine 0.
    return {name for name in map(_plain, names) if name and not name.isdecimal()}


def machine_named(name: str, machines: Iterable[Machine], nodes: Iterable[Node]) -> Machine | None:
    node_of = {machine_key(node): node for node in nodes}
    found = [m for m in machines if name in names_of(m, node_of.get(machine_key(m) or "-"))]
    if len(found) > 1:
        raise InvalidInputError(f"{name} fits {listed(m.id for m in found)}. Give one in full.")
    return found[0] if found else None


def pool_with(name: str, pools: Sequence[PoolScope], nodes: Collection[Node]) -> PoolScope | None:
    found = [pool for pool in pools if machine_named(name, (*pool.machines, *pool.stopped), nodes)]
    if len(found) > 1:
        names = listed(pool.ref.name for pool in found)
        raise InvalidInputError(f"{name} fits machines of {names}. Give the node's full name.")
    return found[0] if found else None


def _plain(given: str) -> str:
    """Take it as kubectl's `-o name`, a providerID, an ARN and Azure's portal give it."""
    name = re.sub(r"(?<=-vmss)_(?=\d+$)", "/virtualmachines/", given.strip().casefold())
    parts = name.rstrip("/").split("/")
    return "/".join(parts[-3:]) if parts[-1].isdecimal() else parts[-1]
