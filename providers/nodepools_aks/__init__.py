"""Node pools on Azure Kubernetes Service."""

from nodepools.provider import Provider
from nodepools_aks.ids import IDS

PROVIDER = Provider(
    IDS,
    "nodepools_aks.cluster:AksCluster",
    "nodepools[aks]",
    "nodepools_aks.emulator:AksEmulator",
    "nodepools_aks.conformance:SUITE",
)
