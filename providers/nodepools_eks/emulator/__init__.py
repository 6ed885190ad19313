"""Amazon EKS, with the parts of Auto Scaling and STS that its pools need."""

from nodepools_eks.emulator.emulator import EksEmulator

__all__ = ["EksEmulator"]
