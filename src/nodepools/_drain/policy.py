"""The finer points of a drain."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nodepools._model.durations import Duration, checked_seconds
from nodepools._model.errors import InvalidInputError
from nodepools._model.info import checked_flag
from nodepools._model.values import Value
from nodepools._model.wording import Advice, Option

_ASYNC_GATE = "gate must return True or False, and cannot be async."
WAIT_FOR_JOBS = Advice("Pass ", Option("wait_for_jobs", True, in_policy=True))


@dataclass(frozen=True, kw_only=True)
class DrainPolicy(Value):
    """How a drain goes about its work. No setting here overrides a PodDisruptionBudget."""

    max_unavailable: int | str | None = None
    """How many pods of one workload may be down at once, such as `2` or `"10%"`.

    By default its PodDisruptionBudget decides, or else its rolling update's `maxUnavailable`.
    """
    max_nodes: int | None = None
    """How many nodes may be losing pods at once. All are cordoned at the start regardless."""
    grace_period: Duration | None = None
    """How long a pod gets to shut down, in place of its own period. At least a second."""
    wait_for_jobs: bool = False
    """Let the pods of Jobs run to their end, and do not evict them."""
    load_balancer_delay: Duration | None = None
    """Take each emptied node out of the cloud's load balancers, then wait this long.

    By default a minute, if the cluster has a load balancer and a node stays to serve it.
    """
    surge: bool | None = None
    """Give a one-replica Deployment a second Ready pod before its first leaves.

    By default only where its own rollouts do so, and nothing else sets its replicas.
    """
    gate: Callable[[str], bool] | None = None
    """Asked before each eviction, with the pod as `namespace/name`. False holds that pod back."""

    def __post_init__(self) -> None:
        _check_share(self.max_unavailable)
        if self.max_nodes is not None and not _is_positive(self.max_nodes):
            raise InvalidInputError(f"max_nodes must be 1 or more, not {self.max_nodes!r}.")
        if self.grace_period is not None and checked_seconds("grace_period", self.grace_period) < 1:
            raise InvalidInputError(
                "grace_period must be at least a second. With none, Kubernetes forgets a pod "
                "before it has stopped, and two copies of it may run."
            )
        if self.load_balancer_delay is not None:
            checked_seconds("load_balancer_delay", self.load_balancer_delay)
        checked_flag("wait_for_jobs", self.wait_for_jobs)
        if self.surge is not None:
            checked_flag("surge", self.surge)
        if self.gate is not None and not callable(self.gate):
            raise InvalidInputError(f"gate must be callable, not {self.gate!r}.")
        if inspect.iscoroutinefunction(self.gate):
            raise InvalidInputError(_ASYNC_GATE)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain data. Of the gate, it says whether there is one."""
        return super().to_dict() | {"gate": self.gate is not None}


def seconds(duration: Duration) -> float:
    return checked_seconds("duration", duration)


def _is_positive(count: object) -> bool:
    return isinstance(count, int) and not isinstance(count, bool) and count > 0


def _check_share(share: object) -> None:
    is_percentage = isinstance(share, str) and re.fullmatch(r"(100|[1-9][0-9]?)%", share)
    if not (share is None or is_percentage or _is_positive(share)):
        raise InvalidInputError(
            f'max_unavailable takes a count from 1, or a share from "1%" to "100%", not {share!r}.'
        )


def passes_gate(gate: Callable[[str], bool] | None, pod: str) -> bool:
    verdict: object = gate(pod) if gate else True
    if inspect.iscoroutine(verdict):  # Which is truthy, and would let every pod go.
        verdict.close()
        raise InvalidInputError(_ASYNC_GATE)
    return bool(verdict)
