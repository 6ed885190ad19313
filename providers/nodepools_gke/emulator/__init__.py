"""Google Kubernetes Engine, and as much of Compute Engine as its node pools need."""

from nodepools_gke.emulator.emulator import GkeEmulator

__all__ = ["GkeEmulator"]
