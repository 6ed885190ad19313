"""Node pools on Google Kubernetes Engine."""

from nodepools.provider import Provider
from nodepools_gke.ids import IDS

PROVIDER = Provider(
    IDS,
    "nodepools_gke.cluster:GkeCluster",
    "nodepools[gke]",
    "nodepools_gke.emulator:GkeEmulator",
    "nodepools_gke.conformance:SUITE",
)
