"""Pausing a NodePool, by edits to fields that are outside its template and so replace no node.

What they overwrite is noted in an annotation, in the same patch.
"""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Self, TypeAlias

from nodepools._kube import Object
from nodepools._kube.quantities import thousandths
from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding, FindingCode
from nodepools.provider import at

ANNOTATION = "nodepools/pause"
Quantity: TypeAlias = str | int

_FORMAT = 1
_NO_DISRUPTION = {"nodes": "0"}
_UNLIMITED, _LIMIT = "v1.unlimited", "v1.limit-"


@dataclass(frozen=True)
class Note:
    limited: bool = False
    """Whether we have set its limit to 0."""
    limit: Quantity | None = None
    """What that was before."""
    budgeted: bool = False
    """Whether we have added a disruption budget of no nodes."""
    emptied: bool = False
    """Whether we have set its replicas to 0."""
    at: float = field(default=0, compare=False)
    """When we last set that limit to 0."""

    @classmethod
    def on(cls, pool: Object) -> Self:
        if (text := pool["metadata"].get("annotations", {}).get(ANNOTATION)) is None:
            return cls()
        with suppress(ValueError):
            match json.loads(text):
                case {
                    "v": 1,
                    "limited": bool(limited),
                    "limit": str() | int() | None as limit,
                    "budgeted": bool(budgeted),
                    "emptied": bool(emptied),
                    "at": int() | float() as when,
                }:
                    return cls(limited, limit, budgeted, emptied, when)
        name = pool["metadata"]["name"]
        message = f"{ANNOTATION} on the NodePool {name} is damaged, or from a newer nodepools."
        fix = "Upgrade nodepools, or set its limits and budgets by hand and remove the annotation."
        finding = Finding(FindingCode.UNREADABLE_RECORD, message, fix=fix, blocking=True)
        raise BlockedError(message, findings=[finding])

    def encode(self) -> str | None:
        stored = {"v": _FORMAT, **asdict(self)}
        return None if self == Note() else json.dumps(stored, separators=(",", ":"))


@dataclass(frozen=True)
class Settings:
    """All that we ever change in a NodePool's spec. Each method returns them as they should be."""

    replicas: int | None
    limit: Quantity | None
    budgets: list[Object]
    note: Note

    @classmethod
    def of(cls, pool: Object, note: Note) -> Self:
        replicas = at(pool, "spec.replicas")
        limit = at(pool, f"spec.limits.{_brake(replicas)}")
        return cls(replicas, limit, at(pool, "spec.disruption.budgets") or [], note)

    @property
    def limit_path(self) -> str:
        return f"spec.limits.{_brake(self.replicas)}"

    @property
    def is_shut(self) -> bool:
        return self.limit is not None and not thousandths(str(self.limit))

    @property
    def own_limit(self) -> Quantity | None:
        """The one that its owner means it to have. One that was set since our pause is newer."""
        return self.note.limit if self.note.limited and self.is_shut else self.limit

    @property
    def detail(self) -> str:
        """That limit as a record can hold it, in case the annotation is lost."""
        if self.own_limit is None:
            return _UNLIMITED
        is_plain = re.fullmatch(r"[0-9.]{0,20}[0-9][mk]?", str(self.own_limit))
        return f"{_LIMIT}{self.own_limit}" if is_plain else ""

    def shut(self, now: float) -> Self:
        if self.is_shut:
            return self
        note = replace(self.note, limited=True, limit=self.limit, emptied=False, at=now)
        return replace(self, limit="0", note=note)

    def reopened(self, detail: str = "") -> Self:
        limit = self.own_limit
        is_lost = self.is_shut and not self.note.limited and detail != self.detail
        if is_lost and detail.startswith((_UNLIMITED, _LIMIT)):
            limit = None if detail == _UNLIMITED else detail.removeprefix(_LIMIT)
        return replace(self, limit=limit, note=replace(self.note, limited=False, limit=None))

    def undisrupted(self) -> Self:
        if _NO_DISRUPTION in self.budgets:
            return self
        budgets = [*self.budgets, _NO_DISRUPTION]  # The strictest counts.
        return replace(self, budgets=budgets, note=replace(self.note, budgeted=True))

    def disruptable(self) -> Self:
        budgets = [b for b in self.budgets if not (self.note.budgeted and b == _NO_DISRUPTION)]
        return replace(self, budgets=budgets, note=replace(self.note, budgeted=False))

    def resized(self, replicas: int) -> Self:
        emptied = not replicas and bool(self.replicas or self.note.emptied)
        return replace(self, replicas=replicas, note=replace(self.note, emptied=emptied))

    def resumed(self, detail: str) -> Self:
        return replace(self.reopened(detail).disruptable(), note=Note())

    def patch_to(self, wanted: Self) -> Object:
        spec: Object = {}
        if wanted.replicas != self.replicas:
            spec["replicas"] = wanted.replicas
        if wanted.limit != self.limit:
            spec["limits"] = {_brake(self.replicas): wanted.limit}
        if wanted.budgets != self.budgets:
            spec["disruption"] = {"budgets": wanted.budgets or None}
        return {"metadata": {"annotations": {ANNOTATION: wanted.note.encode()}}, "spec": spec}


def _brake(replicas: int | None) -> str:
    """A static pool takes no other limit. On a dynamic one, that on nodes is not reliable."""
    return "cpu" if replicas is None else "nodes"
