"""The report that a user can send us. Each field is named here, and all free text is censored."""

import json
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from nodepools import NodePoolError
from nodepools.provider import Json
from nodepools.testing.conformance.censor import Censor
from nodepools.testing.conformance.probes import Probe
from nodepools.testing.conformance.verdicts import Verdict

_FORMAT = 1
_VERSION = re.compile(r"\d+(?:\.\d+){1,2}")


@dataclass
class Report:
    cloud: str
    own_endpoint: bool
    """Whether requests went to another address than the cloud's usual one, such as a sandbox's."""
    kubernetes: str | None
    packages: Sequence[str]
    verdicts: Sequence[Verdict]
    censor: Censor
    started: datetime = field(default_factory=lambda: datetime.now(UTC))

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(self.to_dict(), indent=2) + "\n")

    def to_dict(self) -> Json:
        versions = {name: _installed(name) for name in ("nodepools", *self.packages)}
        versions |= {"python": platform.python_version(), "kubernetes": self.kubernetes}
        return {
            "format": _FORMAT,
            "started": self.started.isoformat(timespec="seconds"),
            "cloud": self.cloud,
            "own_endpoint": self.own_endpoint,
            "system": platform.system(),
            "versions": {name: _number(version) for name, version in versions.items()},
            "probes": [self._entry(v) for v in self.verdicts if v.is_probe],
            "checks": [self._entry(v) for v in self.verdicts if not v.is_probe],
        }

    def _entry(self, verdict: Verdict) -> Json:
        entry: Json = {"name": verdict.name, "outcome": verdict.outcome, "seconds": verdict.seconds}
        if isinstance(probe := verdict.test, Probe):
            entry |= {"assumption": probe.assumption, "quirk": probe.quirk, "reason": probe.why_not}
        entry |= {
            "saw": self.censor(verdict.saw or ""),
            "error": self._error(verdict.error),
            "cleanup_error": self._error(verdict.cleanup_error),
        }
        return {key: value for key, value in entry.items() if value not in (None, "")}

    def _error(self, error: BaseException | None) -> Json | None:
        if error is None:
            return None
        findings = error.findings if isinstance(error, NodePoolError) else ()
        described = {
            "type": type(error).__name__,
            "findings": sorted({str(each.code) for each in findings}),
            "text": self.censor(str(error)),
            "cause": self._error(error.__cause__),  # The SDK's error has the cloud's own code.
        }
        return {key: value for key, value in described.items() if value}


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _number(version: str | None) -> str | None:
    """A private build's suffix may name its maker."""
    return found[0] if (found := _VERSION.search(version or "")) else None
