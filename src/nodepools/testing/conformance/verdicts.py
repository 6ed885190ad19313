"""Running one check or probe, and what came of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum

from nodepools.testing.conformance.checks import Check
from nodepools.testing.conformance.lab import Inconclusive, Lab
from nodepools.testing.conformance.probes import Probe
from nodepools.testing.conformance.scene import Scene


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    AS_ASSUMED = "as assumed"
    OTHERWISE = "otherwise"
    COULD_NOT_TELL = "could not tell"
    NOT_PROBED = "not probed"
    INTERRUPTED = "interrupted"
    NOT_RUN = "not run"


@dataclass
class Verdict:
    name: str
    test: Check | Probe
    outcome: Outcome = Outcome.NOT_RUN
    seconds: float = 0.0
    saw: str | None = None
    error: Exception | None = None
    cleanup_error: Exception | None = None
    leftovers: list[str] = field(default_factory=list)
    """What it made and could not remove. Pools may still be billed."""

    def __post_init__(self) -> None:
        if isinstance(self.test, Probe) and not self.test.ask:
            self.outcome = Outcome.NOT_PROBED

    @property
    def is_probe(self) -> bool:
        return isinstance(self.test, Probe)

    @property
    def is_failure(self) -> bool:
        """A probe may be inconclusive, or find a quirk, with which the adapter is tested too."""
        relied_on = isinstance(self.test, Probe) and not self.test.quirk
        broke = self.cleanup_error or not isinstance(self.error, Inconclusive | None)
        return bool(broke) or (relied_on and self.outcome is Outcome.OTHERWISE)

    def reach(self, scene: Scene) -> None:
        """Run the test. Only an interrupt is raised."""
        self.outcome = Outcome.INTERRUPTED
        try:
            if isinstance(self.test, Check):
                self.test(scene)
                self.outcome = Outcome.PASSED
            elif self.test.ask:
                holds, self.saw = self.test.ask(Lab(scene))
                self.outcome = Outcome.AS_ASSUMED if holds else Outcome.OTHERWISE
        except Exception as error:  # A real cloud may send anything, and the run goes on.
            self.outcome = Outcome.COULD_NOT_TELL if self.is_probe else Outcome.FAILED
            self.error = error

    @contextmanager
    def cleaning_up(self, scene: Scene) -> Iterator[None]:
        """Close the scene afterwards, and note the time and what is left, even if interrupted."""
        clock = scene.open_cluster()._runtime.clock
        started = clock.monotonic()
        try:
            yield
        finally:
            try:
                scene.close()
            except Exception as error:
                self.cleanup_error = error
            finally:
                self.leftovers = [*scene.names, *scene.undoing]
                self.seconds = round(clock.monotonic() - started, 1)
