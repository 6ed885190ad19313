"""Quantities, and how much of a node a pod needs."""

import functools
import re
from collections import Counter
from decimal import Decimal

from nodepools.testing._kubernetes.objects import Object, dig

_UNITS = (
    {"": Decimal(1), "m": Decimal("0.001")}
    | {unit: Decimal(1000**power) for power, unit in enumerate("kMGTPE", 1)}
    | {f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTPE", 1)}
)


@functools.lru_cache(maxsize=256)
def thousandths(quantity: str | float) -> int:
    number, unit = re.split(r"(?=[A-Za-z]*$)", str(quantity), maxsplit=1)
    return int(Decimal(number) * _UNITS[unit] * 1000)


def needs_of(pod: Object) -> Counter[str]:
    needs = Counter({"pods": thousandths(1)})
    for container in pod["spec"]["containers"]:
        asked = dig(container, "resources.limits", {}) | dig(container, "resources.requests", {})
        needs.update({resource: thousandths(value) for resource, value in asked.items()})
    return needs
