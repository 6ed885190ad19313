"""Azure Kubernetes Service, behind Azure Resource Manager."""

from nodepools_aks.emulator.emulator import AksEmulator

__all__ = ["AksEmulator"]
