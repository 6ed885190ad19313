"""A verb with its arguments. One such value serves both the plan and the call."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import ClassVar, Generic, TypeAlias, TypeVar

from nodepools._drain import Consent, DrainPolicy
from nodepools._engine.scope import Scope
from nodepools._model.errors import InvalidInputError, refuse_blockers
from nodepools._model.info import checked_flag
from nodepools._model.results import Plan
from nodepools._model.wording import Advice, Verb
from nodepools._runtime import Context

ScopeT = TypeVar("ScopeT", bound=Scope)
Allow: TypeAlias = Iterable[str]

RESTORE = Advice(Verb("restore"))


@dataclass(frozen=True, kw_only=True)
class Operation(ABC, Generic[ScopeT]):
    """Making one checks the arguments, with no request. Running one does not change it."""

    allow: Allow | Consent = ()
    """A verb that is a part of another gets that one's `consent`."""
    policy: DrainPolicy | None = None
    drain: bool = True
    consent: Consent = field(init=False)

    can_skip_kubernetes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        consent = self.allow if isinstance(self.allow, Consent) else Consent.parse(self.allow)
        object.__setattr__(self, "consent", consent)
        check_policy(self.policy)
        for flag in (each.name for each in fields(self) if each.type is bool):
            checked_flag(flag, getattr(self, flag))

    @property
    def undo(self) -> str:
        """The call that takes back a run of this one that stopped halfway, if there is one."""
        return ""

    @abstractmethod
    async def plan(self, scope: ScopeT, /) -> Plan:
        """Read, and say what `run` would do."""

    @abstractmethod
    async def run(self, scope: ScopeT, /) -> None:
        """Plan, `accept` the plan, and act."""


def check_policy(policy: object) -> None:
    if not isinstance(policy, DrainPolicy | None):
        raise InvalidInputError(f"policy takes a DrainPolicy, not {policy!r}.")


def accept(ctx: Context, plan: Plan, what: str = "") -> None:
    """Refuse every blocker at once, or else pass on the warnings. `what` completes "Cannot ..."."""
    refuse_blockers(what or ctx.title, plan.findings)
    ctx.notice(*plan.findings)
