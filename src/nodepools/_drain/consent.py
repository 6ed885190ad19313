"""What the caller has agreed to."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from nodepools._kube import Ref
from nodepools._model.errors import InvalidInputError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.wording import Advice, Option, allow

CODES = (
    FindingCode.BUDGET_NEVER,
    FindingCode.BUDGET_OVERLAP,
    FindingCode.BUDGET_STARVED,
    FindingCode.BUYS_MACHINES,
    FindingCode.CLAIM_DELETED,
    FindingCode.DISKS_DELETED,
    FindingCode.DO_NOT_DISRUPT,
    FindingCode.IGNORES_CORDON,
    FindingCode.JOB_FAILS,
    FindingCode.LAST_BACKEND,
    FindingCode.LOCAL_DATA,
    FindingCode.LOCKS_UNKNOWN,
    FindingCode.MISSING_RIGHT,
    FindingCode.NO_CAPACITY,
    FindingCode.NO_CONTROLLER,
    FindingCode.NODE_ROLE_UNMAPPED,
    FindingCode.NOT_RECREATED,
    FindingCode.OPERATION_FAILED,
    FindingCode.ORPHANED_LOAD_BALANCERS,
    FindingCode.WORKLOAD_DEGRADED,
    FindingCode.WORKLOAD_UNHEALTHY,
)
EVERY_CODE = "*"
# These are about what may happen on the way, so it is no slip if they are not needed.
_PRECAUTIONS = (
    FindingCode.IGNORES_CORDON,
    FindingCode.OPERATION_FAILED,
    FindingCode.WORKLOAD_UNHEALTHY,
)

_SCOPE = r"([a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)(?:\s*/\s*([a-z0-9](?:[-a-z0-9.]*[a-z0-9])?))?"


@dataclass(frozen=True)
class Consent:
    waivers: frozenset[tuple[str, str, str]] = frozenset()
    """A code, a namespace and a name. An empty namespace or name stands for any."""
    _unused: set[tuple[str, str, str]] = field(default_factory=set, compare=False)

    @classmethod
    def parse(cls, allow: object) -> Self:
        """Read waivers written as `code`, `code:namespace` or `code:namespace/name`.

        With a scope, the code may be `*`.
        """
        if isinstance(allow, str | bytes | Mapping) or not isinstance(allow, Iterable):
            example = allow if isinstance(allow, str) else FindingCode.NO_CONTROLLER
            raise InvalidInputError(
                f"allow takes a set of codes, such as {{{example!r}}}, not {allow!r}."
            )
        waivers = frozenset(map(_waiver, allow))
        return cls(waivers, {each for each in waivers if each[0] not in _PRECAUTIONS})

    def waives(self, code: str, namespace: str = "", *names: str) -> bool:
        """Whether `code` is waived everywhere, in the namespace, or for one of these names."""
        if not self.waivers:
            return False
        scopes = ((each, namespace, name) for each in (code, EVERY_CODE) for name in ("", *names))
        matches = self.waivers.intersection(((code, "", ""), *scopes))
        self._unused.difference_update(matches)
        return bool(matches)

    def unused(self) -> list[Finding]:
        """Name the waivers that nothing has needed so far."""
        return [
            Finding(
                FindingCode.UNUSED_WAIVER,
                f"The waiver {code}{namespace and ':'}{namespace}{name and '/'}{name} "
                "matches nothing.",
                fix="Check its spelling and its scope, or leave it out.",
            )
            for code, namespace, name in sorted(self._unused)
        ]

    def applied(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return findings about whole pools or clusters, with the waived ones not blocking."""
        return [
            _waived(each) if each.blocking and self.waives(each.code) else each for each in findings
        ]

    def plus(self, code: FindingCode, namespace: str = "") -> Self:
        return replace(self, waivers=self.waivers | {(code, namespace, "")})


def waiver_for(code: FindingCode, owner: Ref) -> Option:
    return allow(f"{code}:{owner.namespace}/{owner.name}")


def _waived(finding: Finding) -> Finding:
    """A fix that recommends the waiver has served."""
    parts = finding.fix.parts if isinstance(finding.fix, Advice) else ()
    has_served = any(isinstance(part, Option) and part.name == "allow" for part in parts)
    return replace(finding, blocking=False, fix="" if has_served else finding.fix)


def _waiver(text: object) -> tuple[str, str, str]:
    if not isinstance(text, str):
        raise InvalidInputError(f"Each entry of allow is a string, not {text!r}.")
    code, colon, scope = (part.strip() for part in text.lower().partition(":"))
    if code == EVERY_CODE and not colon:
        raise InvalidInputError('There is no blanket force. Name a namespace, as in "*:pr-7".')
    if (code := code.replace("_", "-")) not in (*CODES, EVERY_CODE):
        close = difflib.get_close_matches(code, CODES, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(CODES)}."
        raise InvalidInputError(f"allow has no code {code!r}. {hint}")
    if not colon:
        return code, "", ""
    if not (parts := re.fullmatch(_SCOPE, scope)):
        raise InvalidInputError(
            f"Cannot read {text!r} in allow. Write {code}, {code}:NAMESPACE or "
            f"{code}:NAMESPACE/NAME."
        )
    return code, parts[1], parts[2] or ""
