"""How full a node or a pool is."""

from dataclasses import dataclass

from nodepools._model.values import Value


@dataclass(frozen=True)
class Usage(Value):
    """What pods request of a resource, and how much of it is allocatable: cores, bytes or units."""

    requested: float
    allocatable: float

    @property
    def share(self) -> float:
        """From 0 to 1, or above if more is requested than there is."""
        return self.requested / self.allocatable if self.allocatable else 0.0
