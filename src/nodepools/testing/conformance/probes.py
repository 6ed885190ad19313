"""What an adapter assumes of its cloud, each with a way to ask the cloud whether it is so."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from nodepools import Cluster
from nodepools.provider import Json
from nodepools.provider.registry import resolve
from nodepools.testing.conformance.lab import Lab, Seen
from nodepools.testing.conformance.scene import IMAGE

Ask: TypeAlias = Callable[[Lab[Any]], Seen]


@dataclass(frozen=True)
class Probe:
    name: str
    assumption: str
    quirk: str | None
    """Makes the sandbox do otherwise. If there is one, the adapter works either way."""
    ask: Ask | None = None
    why_not: str = ""
    """Why no client can ask safely, if there is no `ask`."""


@dataclass
class CloudSuite:
    """One cloud's part of the suite. `Provider.conformance` names it."""

    packages: tuple[str, ...] = ()
    """The distributions of its SDK, whose versions go in the report."""
    image: str = IMAGE
    """A pause image that its nodes can pull."""
    template: Callable[[Cluster, Json], Json] = lambda cluster, given: given
    """Adds to the user's fields of a `PoolSpec` those that a new pool cannot do without."""
    probes: dict[str, Probe] = field(default_factory=dict)

    def probe(self, assumption: str, quirk: str | None = None) -> Callable[[Ask], Probe]:
        return lambda ask: self._add(Probe(ask.__name__, assumption, quirk, ask))

    def cannot_probe(self, name: str, assumption: str, why: str, quirk: str | None = None) -> None:
        self._add(Probe(name, assumption, quirk, why_not=why))

    def _add(self, probe: Probe) -> Probe:
        self.probes[probe.name] = probe
        return probe


def suite_for(cluster_id: str) -> CloudSuite:
    provider = resolve(cluster_id)[0]
    provider.load()  # If the SDK is missing, this says what to install.
    return pkgutil.resolve_name(provider.conformance) if provider.conformance else CloudSuite()
