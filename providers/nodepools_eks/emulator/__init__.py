"""Amazon EKS, with the parts of Auto Scaling and STS that its node groups need."""

from nodepools_eks.emulator.emulator import EksEmulator

__all__ = ["EksEmulator"]
