"""Managed node groups on Amazon Elastic Kubernetes Service."""

from nodepools.provider import Provider
from nodepools_eks.ids import IDS

PROVIDER = Provider(
    IDS,
    "nodepools_eks.cluster:EksCluster",
    "nodepools[eks]",
    "nodepools_eks.emulator:EksEmulator",
    "nodepools_eks.conformance:SUITE",
)
