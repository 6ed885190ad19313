"""A node group's `scalingConfig`. EKS has no switch for autoscaling, only bounds."""

from dataclasses import dataclass
from typing import Self

from nodepools import Autoscaling
from nodepools.provider import Json, Sizing


@dataclass(frozen=True)
class Scaling:
    min: int
    desired: int
    max: int

    @classmethod
    def of(cls, sizing: Sizing) -> Self:
        """Without autoscaling, the bounds are pinned to the size as far as EKS allows.

        They never exclude the size: the group would choose machines to remove, undrained.
        """
        bounds = sizing.autoscaling or Autoscaling(sizing.size, sizing.size)
        size = max(sizing.size, bounds.min)
        return cls(bounds.min, size, max(bounds.max, size, 1))

    def config(self) -> Json:
        return {"minSize": self.min, "maxSize": self.max, "desiredSize": self.desired}
