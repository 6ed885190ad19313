"""Pools and clusters as callers see them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from nodepools._model.display import Printed
from nodepools._model.errors import InvalidInputError
from nodepools._model.values import Value

MANAGED = "managed"
"""The kind of the pools that the cloud's Kubernetes service itself manages."""
ANY_KIND = "any"

_DETAIL = r"(?:[a-z0-9](?:[a-z0-9.-]{0,61}[a-z0-9])?)?"


def checked_count(what: str, count: object) -> int:
    """Return `count` as an int. Whole floats pass, since Pulumi and pandas hand them out."""
    if isinstance(count, float) and count.is_integer():
        count = int(count)
    if isinstance(count, bool) or not hasattr(count, "__index__") or count.__index__() < 0:
        raise InvalidInputError(f"{what} must be a whole number, 0 or more, not {count!r}.")
    return int(count.__index__())


def checked_flag(what: str, flag: object) -> bool:
    """Refuse what is merely truthy, such as "false" from an environment variable."""
    if not isinstance(flag, bool):
        raise InvalidInputError(f"{what} must be True or False, not {flag!r}.")
    return flag


class State(StrEnum):
    """The condition of a pool or a cluster, in the same words on every cloud."""

    CREATING = "creating"
    READY = "ready"
    UPDATING = "updating"
    """Some operation is under way. A state that is new to us counts as this one."""
    DEGRADED = "degraded"
    """It has a problem, and no operation is running. It still accepts changes."""
    FAILED = "failed"
    """An operation has failed, and none is running."""
    STOPPED = "stopped"
    DELETING = "deleting"


@dataclass(frozen=True)
class Autoscaling(Value):
    """The autoscaler's minimum and maximum for a pool, as totals over all zones."""

    min: int
    max: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "min", checked_count("Autoscaling.min", self.min))
        object.__setattr__(self, "max", checked_count("Autoscaling.max", self.max))
        if self.min > self.max:
            raise InvalidInputError(f"Autoscaling.min ({self.min}) is above max ({self.max}).")

    def __str__(self) -> str:
        return f"{self.min}-{self.max}"


@dataclass(frozen=True, order=True)
class Taint(Value):
    """A node taint, spelled as in Kubernetes."""

    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def __post_init__(self) -> None:
        if self.effect not in ("NoSchedule", "PreferNoSchedule", "NoExecute"):
            raise InvalidInputError(
                f"A taint's effect is NoSchedule, PreferNoSchedule or NoExecute, "
                f"not {self.effect!r}."
            )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read kubectl's form: `key=value:Effect` or `key:Effect`."""
        if not (parts := re.fullmatch(r"([^=:\s]+)(?:=([^=:\s]*))?:(\w+)", text.strip())):
            raise InvalidInputError(f"{text!r} is not a taint. Write key=value:NoSchedule.")
        return cls(parts[1], parts[2] or "", parts[3])

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}"


class Phase(StrEnum):
    """The progress of the call that saved a pool's `ParkedRecord`."""

    PARKING = "parking"
    PARKED = "parked"
    RESTORING = "restoring"
    ENSURING = "ensuring"
    """`ensure_pool` is resizing it."""
    SHRINKING = "shrinking"
    """`scale` is removing some of its machines."""
    REMOVING = "removing"
    """`remove_nodes` or `replace_nodes` is at work on it."""


@dataclass(frozen=True)
class ParkedRecord(Value):
    """How a pool was sized before its machines were removed: what `restore` brings back."""

    size: int
    autoscaling: Autoscaling | None = None
    detail: str = ""
    """What else its cloud needs for an exact return, such as the size of each zone."""
    phase: Phase = Phase.PARKED

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checked_count("ParkedRecord.size", self.size))
        fits = {
            "autoscaling": isinstance(self.autoscaling, Autoscaling | None),
            "detail": isinstance(self.detail, str) and re.fullmatch(_DETAIL, self.detail),
            "phase": isinstance(self.phase, Phase),
        }
        for name in (name for name, is_fine in fits.items() if not is_fine):
            raise InvalidInputError(f"ParkedRecord.{name} cannot be {getattr(self, name)!r}.")

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Read what `to_dict` wrote."""
        if not isinstance(saved, Mapping):
            raise InvalidInputError(f"{saved!r} is not a parked record. Write ParkedRecord(size).")
        try:
            bounds = saved.get("autoscaling")
            return cls(
                saved["size"],
                Autoscaling(**bounds) if bounds else None,
                saved.get("detail") or "",
                Phase(saved.get("phase", Phase.PARKED)),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidInputError(f"{saved!r} is not a parked record ({error}).") from error


@dataclass(frozen=True)
class PoolInfo(Value, Printed):
    """A pool at one moment. Sizes are totals over all zones."""

    id: str
    name: str
    state: State
    size: int
    """How many machines the cloud aims for."""
    machines: int
    """How many it has, counting those that are starting or leaving but not stopped ones."""
    autoscaling: Autoscaling | None
    machine_type: str | None
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    parked: ParkedRecord | None
    problems: tuple[str, ...]
    """What is wrong with the pool, if anything."""
    raw: Mapping[str, Any] = field(repr=False)
    """The cloud's own description."""
    detail: str = field(default="", repr=False)
    """What `restore(to=...)` needs besides size and autoscaling, as in `ParkedRecord`."""
    kind: str = MANAGED
    """`managed`, `asg` or `karpenter`. The last two are also the prefix of its `name`."""
    tags: Mapping[str, str] = field(default_factory=dict)
    """The cloud's tags on it, without those of nodepools. On GKE, its resource labels."""
    version: str | None = None
    """The Kubernetes version of its next node. Where the cloud keeps none, of its oldest."""
    image: str | None = None
    zones: tuple[str, ...] = ()
    spot: bool | None = None
    retired: bool = False
    """Whether `replace` has taken it out of service."""
    cordoned: int | None = None
    """How many of its nodes are cordoned, by anyone. None if Kubernetes did not tell."""
    on_demand: bool = False
    """Whether it has no size of its own, as most of Karpenter's. `size` then counts machines."""

    @property
    def cluster_id(self) -> str:
        """The id of its cluster."""
        return (
            self.id.partition(f"/{self.kind}:")[0]
            if ":" in self.name
            else self.id.rpartition("/")[0]
        )

    @property
    def status(self) -> str:
        """What tables say of it: its `state`, unless that is `ready` and it is out of service.

        Then it is `retired`, its record's phase such as `parked`, `cordoned` or `partly-cordoned`.
        """
        if self.state is not State.READY:
            return str(self.state)
        if self.retired:
            return "retired"
        if self.parked:
            return str(self.parked.phase)
        if self.cordoned:
            return "cordoned" if self.cordoned >= self.machines else "partly-cordoned"
        return str(self.state)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, `status` and `cluster_id` as plain data, ready for `json.dumps`."""
        return super().to_dict() | {"status": self.status, "cluster_id": self.cluster_id}


@dataclass(frozen=True)
class ClusterInfo(Value, Printed):
    """A cluster at one moment."""

    id: str
    name: str
    state: State
    version: str | None
    raw: Mapping[str, Any] = field(repr=False)
    """The cloud's own description."""
