"""The caller's choices, checked before any request."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any, Self, TypeAlias

from nodepools._calls import checked_flag
from nodepools._drain import Consent, DrainPolicy
from nodepools._model.errors import InvalidInputError
from nodepools._model.info import Autoscaling
from nodepools._operations.saved import Saved
from nodepools.provider import PoolState

Allow: TypeAlias = Iterable[str]


@dataclass(kw_only=True)
class Options:
    allow: InitVar[Allow] = ()
    consent: Consent = field(init=False)
    policy: DrainPolicy | None = None
    drain: bool = True
    record: bool = True
    missing_ok: bool = True
    stop_growth: bool = False
    size: int = 0
    bounds: Autoscaling | None = None
    to: Saved | None = None
    delete_volumes: bool = False
    among_all: bool = False
    """The caller has named no pool, but asked for `ALL`."""
    with_cluster: bool = False
    """The pools are deleted only so that their cluster can be."""
    expected: Sequence[PoolState] = ()
    """Pools that will have room for pods by the time of the drain."""

    def __post_init__(self, allow: Allow) -> None:
        self.consent = Consent.parse(allow)
        if not isinstance(self.policy, DrainPolicy | None):
            raise InvalidInputError(f"policy takes a DrainPolicy, not {self.policy!r}.")
        for name in ("drain", "record", "missing_ok", "stop_growth", "delete_volumes"):
            checked_flag(name, getattr(self, name))

    def but(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed
