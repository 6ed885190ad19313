"""What a call learns about a pool or its workloads."""

from dataclasses import dataclass

from nodepools._model.codes import FindingCode as FindingCode
from nodepools._model.values import Value, printable, shortened

_LONGEST_SHOWN = 4000


@dataclass(frozen=True)
class Finding(Value):
    """Something the caller should know: a blocker, a warning, or the cause of a wait."""

    code: str
    """A `FindingCode`, such as `budget-never`. It is typed so that it compares with a string."""
    message: str
    objects: tuple[str, ...] = ()
    """What it concerns: pool ids, or Kubernetes objects such as `pod/shop/web-0`."""
    fix: str = ""
    blocking: bool = False
    """Whether it stops the call. A blocker that `allow` waives is reported as not blocking."""

    def __str__(self) -> str:
        message = shortened(self.message, _LONGEST_SHOWN)
        return printable(f"[{self.code}] {message}" + (f" Fix: {self.fix}" if self.fix else ""))
