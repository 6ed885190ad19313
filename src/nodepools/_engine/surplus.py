"""Which machines go when a pool shrinks."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from nodepools._engine.nodes import machine_key, zone_of
from nodepools._kube import Node, Purpose
from nodepools.provider import Machine


def choose_surplus(
    machines: Sequence[Machine], nodes: Iterable[Node], keep: int, protected: Collection[str]
) -> list[Machine]:
    """Return all but `keep` machines, the same ones for a twin call and for a rerun.

    First go those that an earlier run chose, then broken ones, then cordoned ones, then whichever
    leave the zones most even. Marked nodes go last, as do working ones that are `protected`.
    """
    node_of = {machine_key(node): node for node in nodes}
    staying = list(machines)
    zones = {machine: zone_of(machine, node_of.get(machine_key(machine))) for machine in machines}
    per_zone = Counter(zones.values())

    def urgency(machine: Machine) -> tuple[object, ...]:
        node = node_of.get(machine_key(machine))
        return (
            node is not None and node.cordoned_for is Purpose.SCALE,
            node is None or not node.spared,
            node is None or not node.ready,
            node is None or node.name not in protected,
            node is not None and node.unschedulable,
            per_zone[zones[machine]],
            machine_key(machine),
        )

    chosen = []
    while len(staying) > keep:
        chosen.append(machine := max(staying, key=urgency))
        staying.remove(machine)
        per_zone[zones[machine]] -= 1
    return chosen
