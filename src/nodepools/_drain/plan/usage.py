"""What pods request of CPU, memory and GPUs, as the scheduler counts it."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from nodepools._kube import Node, Pod
from nodepools._kube.needs import ONE

_GPU = re.compile(r"[^/]+/(gpu|mig-.+|gpu\.shared|i915|xe)")


class Resources(NamedTuple):
    """Cores, bytes and GPUs."""

    cpu: float = 0
    memory: float = 0
    gpus: float = 0

    @classmethod
    def requested_by(cls, pods: Iterable[Pod]) -> Self:
        return cls._sum(each for pod in pods if not pod.finished for each in pod.holds)

    @classmethod
    def allocatable_on(cls, nodes: Iterable[Node]) -> Self:
        return cls._sum(each for node in nodes for each in node.allocatable.items())

    @classmethod
    def _sum(cls, amounts: Iterable[tuple[str, int]]) -> Self:
        cpu = memory = gpus = 0
        for key, amount in amounts:
            if key == "cpu":
                cpu += amount
            elif key == "memory":
                memory += amount
            elif "/" in key and _GPU.fullmatch(key):
                gpus += amount
        return cls(cpu / ONE, memory / ONE, gpus / ONE)
